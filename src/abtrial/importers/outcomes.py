"""Which imported trials are their variant's outcomes. The others stay, as absent trials.

No gateway saw them, so a trial is an outcome only on the evidence of its own files. Leaving a
doubtful one out, or scoring it 0, would each favour one of the arms.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from abtrial.agents.transcripts import open_source, read_source
from abtrial.errors import InputError
from abtrial.importers.entry import RecordedTrial
from abtrial.model.fingerprint import fingerprint
from abtrial.model.transcript import SCORED_ENDINGS, Ending, Transcript
from abtrial.text import some
from abtrial.transcript.source import TranscriptSource


@dataclass
class ImportedOutcome:
    """What is kept of a transcript once it has been read, since all might not fit in memory."""

    entry: RecordedTrial
    ending: Ending
    reason: str
    format: str = "text"
    own_fault: bool = False
    answered: bool | None = False
    """Whether the model ever replied; `None` if the files tell neither steps nor tokens."""
    identity: str = ""
    asked: str = ""
    session_id: str | None = None
    models: set[str] = field(default_factory=set)
    flags: tuple[str, ...] = ()
    nearby: tuple[Path, ...] = ()


def read_entries(
    entries: list[RecordedTrial], format: str | None
) -> tuple[list[ImportedOutcome], list[str]]:
    """An outcome for each entry, and notes for the user."""
    outcomes = [_read(entry, format) for entry in entries]
    arms = defaultdict(list)
    for outcome in outcomes:
        arms[outcome.entry.variant].append(outcome)
    for variant, arm in arms.items():
        if all(outcome.entry.lost for outcome in arm):
            raise InputError(f"{arm[0].entry.lost} No trial of `{variant}` can be read.")
        _discount_unanswered(arm)
    return outcomes, _discount_copies(outcomes)


def _read(entry: RecordedTrial, format: str | None) -> ImportedOutcome:
    if entry.lost:
        return ImportedOutcome(entry, "interrupted", entry.lost)
    try:
        source = TranscriptSource([(None, entry.text)]) if entry.text else open_source(entry.path)
        if not source.pieces[0][1].strip() and not (format == "text" and entry.ending):
            return ImportedOutcome(entry, "interrupted", "The transcript is empty.")
        transcript = read_source(source, None if entry.text else format)
    except InputError as error:
        return ImportedOutcome(replace(entry, lost=str(error)), "interrupted", str(error))
    answered: bool | None = transcript.answered or transcript.format == "text"
    if not answered and transcript.steps_missing and transcript.usage is None:
        answered = None
    # Without a session id, two trials may well say the same.
    told = fingerprint(transcript.model_dump_json()) if transcript.session_id else ""
    ending, reason, own_fault = _ending(entry, transcript)
    return ImportedOutcome(
        entry=entry,
        ending=ending,
        reason=reason,
        format=transcript.format,
        own_fault=own_fault,
        answered=answered,
        identity=told if entry.identity is None else entry.identity,
        asked=next((step.text for step in transcript.steps if step.kind == "user"), ""),
        session_id=transcript.session_id,
        models={step.model for step in transcript.steps if step.model and not step.subagent},
        flags=transcript.flags,
        nearby=(*source.nearby,),
    )


def _ending(entry: RecordedTrial, transcript: Transcript) -> tuple[Ending, str, bool]:
    """A harness knows of timeouts, but may take an API outage for a clean exit or a crash."""
    vague = entry.ending in ("completed", "agent_error")
    specific = transcript.ending not in ("completed", "interrupted")
    if entry.ending is None or (vague and specific):
        return transcript.ending, transcript.reason, transcript.own_fault or entry.own_fault
    return entry.ending, entry.reason, entry.own_fault


def _discount_unanswered(arm: list[ImportedOutcome]) -> None:
    """A trial that the model never answered is an outcome only if the variant is why.

    As in a run, a variant that never got an answer at all is broken, and so is not compared.
    """
    works = any(outcome.answered for outcome in arm)
    untold = any(outcome.answered is None for outcome in arm)
    broken = not any(outcome.ending in ("completed", "timeout") for outcome in arm)
    for outcome in (o for o in arm if o.ending in SCORED_ENDINGS and not o.answered):
        # Some agents record nothing or have no model, and one that is killed may lose its record.
        if outcome.answered is None and (outcome.ending == "timeout" or not (works or broken)):
            continue
        if not outcome.own_fault:
            said = "The record shows no reply from the model, and no tokens."
            outcome.ending, outcome.reason = "infra_error", f"{said} {outcome.reason}".strip()
        elif not (works or untold):
            outcome.ending = "variant_error"


def _discount_copies(outcomes: list[ImportedOutcome]) -> list[str]:
    """Of one trial's copies one counts, or none if it is unclear which variant and seed it had."""
    copies = defaultdict(list)
    for outcome in outcomes:
        if outcome.identity and outcome.ending in SCORED_ENDINGS:
            copies[outcome.identity].append(outcome)
    dropped = []
    for alike in (alike for alike in copies.values() if len(alike) > 1):
        places = {(outcome.entry.variant, outcome.entry.seed) for outcome in alike}
        for outcome in alike[1:] if len(places) == 1 else alike:
            other = alike[1] if outcome is alike[0] else alike[0]
            outcome.ending = "interrupted"
            outcome.reason = f"It is the same session as {other.entry.path}."
            dropped.append(str(outcome.entry.path))
    note = (
        f"Copies of one session are not independent trials, and count as absent: {some(dropped)}."
    )
    return [note] if dropped else []
