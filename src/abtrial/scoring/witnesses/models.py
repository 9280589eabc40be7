"""Compare the model that a variant declares with the models that answered."""

import re

from abtrial.agents.transcripts import format_of
from abtrial.model.evidence import Evidence
from abtrial.model.results import Finding
from abtrial.scoring.witnesses.gateway import GATEWAY_LOG, main_exchanges

_DECORATION = re.compile(
    r"^.*(/|anthropic\.)|\[.*\]$|([-@]\d{8}|-\d{4}-\d\d-\d\d|[-:]latest|@main)?(-v\d+:\d+)?$"
)


def model_findings(evidence: Evidence) -> list[Finding]:
    """Check that the transcript and the gateway's log each name one model, the variant's."""
    if evidence.attempt.imported:
        return []
    declared = evidence.variant.model
    names_by_witness = {}
    if not format_of(evidence.transcript.format, evidence.variant.agent).from_gateway:
        names_by_witness["transcript"] = [step.model for step in evidence.transcript.replies]
    names_by_witness[GATEWAY_LOG] = [
        exchange.served_model or exchange.model for exchange in main_exchanges(evidence)
    ]
    findings = []
    for witness, names in names_by_witness.items():
        models = list(dict.fromkeys(filter(None, names)))
        if not models:
            continue
        expected = declared or models[0]
        # An alias matches a whole family, so the models are also compared with each other.
        agree = all(same_model(name, expected) and same_model(name, models[-1]) for name in models)
        said = ", then ".join(models)
        findings.append(
            Finding.of_variant("model", "", declared or "one model", witness, said, agree)
        )
    return findings


def same_model(one: str, other: str) -> bool:
    """Return whether two names mean one model.

    A provider's prefix and a snapshot's date are ignored. An alias matches its whole family.
    """
    bare_names = [_DECORATION.sub("", one.lower()), _DECORATION.sub("", other.lower())]
    shorter, longer = sorted(bare_names, key=len)
    return shorter == longer or (shorter.isalpha() and shorter in longer.split("-"))
