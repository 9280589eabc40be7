"""Cross-checks of one trial's witnesses. A check that lacks a witness gives no finding."""

from collections.abc import Iterable, Iterator, Sequence

from abtrial.agents.agent import AGENTS
from abtrial.agents.transcripts import format_of
from abtrial.model.checks import Dimension, spell
from abtrial.model.evidence import Evidence
from abtrial.model.results import Finding, Score
from abtrial.model.run import Exchange
from abtrial.model.transcript import Usage, total
from abtrial.scoring.witnesses.offered import same_model, variant_findings

_GATEWAY = "gateway log"


def twin_findings(rubric: Iterable[Dimension], scores: Iterable[Score]) -> list[Finding]:
    """Each dimension against its twin rule, where both were scored."""
    values = {(s.source, s.check_name): s.value for s in scores if s.status == "scored"}
    findings = []
    for dimension in rubric:
        rule, judge = (
            values.get(("rule", dimension.twin or "")),
            values.get(("judge", dimension.name)),
        )
        if rule is not None and judge is not None:
            findings.append(
                Finding(
                    kind="twin",
                    subject=dimension.name,
                    witness_a="rule",
                    said_a=spell(rule),
                    witness_b="judge",
                    said_b=spell(judge),
                    agree=rule == judge,
                )
            )
    return findings


def witness_findings(evidence: Evidence) -> list[Finding]:
    """The transcript against the variant, the gateway's log and the agent's other witnesses."""
    if evidence.attempt.imported:
        return []
    independent = not format_of(evidence.transcript.format, evidence.variant.agent).from_gateway
    return [
        *variant_findings(evidence.variant, evidence.transcript),
        *_model(evidence, independent),
        *(_gateway(evidence) if independent else ()),
        *AGENTS.find(evidence.variant.agent).cross_checks(evidence),
    ]


def _main_exchanges(evidence: Evidence) -> list[Exchange]:
    """Those that the main agent's replies came from, as opposed to hooks' and subagents'."""
    answered = [e for e in evidence.exchanges if e.status == 200 and not e.subagent]
    ids = {step.message_id for step in evidence.transcript.replies}
    return [e for e in answered if e.message_id and e.message_id in ids] or [
        e for e in answered if e.call_ids
    ]


def _model(evidence: Evidence, independent: bool) -> Iterator[Finding]:
    main = _main_exchanges(evidence)
    heard = {
        "transcript": [step.model for step in evidence.transcript.replies if independent],
        _GATEWAY: [e.served_model or e.model for e in main],
    }
    for witness, said in heard.items():
        if models := list(dict.fromkeys(filter(None, said))):
            expected = evidence.variant.model or models[0]
            agree = all(same_model(m, expected) and same_model(m, models[-1]) for m in models)
            declared = evidence.variant.model or "one model"
            yield Finding.of_variant("model", "", declared, witness, ", then ".join(models), agree)


def _gateway(evidence: Evidence) -> Iterator[Finding]:
    transcript, exchanges = evidence.transcript, evidence.exchanges
    if not exchanges:
        return
    main = _main_exchanges(evidence)
    if transcript.session_id and (ids := {e.session_id for e in main} - {""}):
        ours = transcript.session_id
        yield Finding.against(_GATEWAY, "session_id", ours, ", ".join(sorted(ids)), ids == {ours})
    broken = any(e.error and e.status == 200 for e in exchanges)
    whole = evidence.attempt.whole and not broken
    if format_of(transcript.format, evidence.variant.agent).keeps_call_ids:
        yield _gateway_calls(evidence, main, whole)
    if transcript.usage and whole:
        # Hooks and helpers make requests that the agent's total may leave out.
        least, most = total(e.usage for e in main), total(e.usage for e in exchanges)
        if most != Usage():
            agree = transcript.usage.within(least, most)
            yield Finding.against(_GATEWAY, "tokens", str(transcript.usage), str(most), agree)


def _gateway_calls(evidence: Evidence, main: Sequence[Exchange], whole: bool) -> Finding:
    calls = evidence.transcript.calls
    served = {call_id for e in evidence.exchanges for call_id in e.call_ids}
    cut = {e.message_id for e in evidence.exchanges if e.error}
    invented = [c for c in calls if c.call_id not in served and c.message_id not in cut]
    models, sessions = {e.model for e in main}, {e.session_id for e in main}
    own = [
        call_id
        for e in evidence.exchanges
        if not e.subagent and e.model in models and e.session_id in sessions
        for call_id in e.call_ids
    ]
    hidden = set(own) - {call.call_id for call in calls} if whole else set()
    theirs = f"{len(own)} calls"
    if invented:
        theirs += f"; the model never made the call at step {invented[0].step}"
    if hidden:
        theirs += f"; {len(hidden)} are not in the transcript"
    ours = f"{sum(not call.subagent for call in calls)} calls"
    return Finding.against(_GATEWAY, "calls", ours, theirs, not invented and not hidden)
