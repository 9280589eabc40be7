"""What `show` says about a file or a trial: one document, printed as JSON or as text."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from abtrial.agents.transcripts import read_transcript
from abtrial.errors import InputError
from abtrial.model.flags import sentence
from abtrial.model.transcript import Step
from abtrial.scoring.metrics import metrics_of
from abtrial.transcript.render import render_step
from abtrial.transcript.tools import is_write

Document = dict[str, Any]

_SHORT_LINES, _SHORT_WIDTH = 14, 240


def file_document(path: Path, format: str | None) -> Document:
    transcript = read_transcript(path, format)
    return {
        "file": str(path),
        **transcript.model_dump(mode="json", exclude={"steps", "usage", "cost_usd", "duration_s"}),
        "flags": [sentence(flag) for flag in transcript.flags],
        "metrics": metrics_of(transcript),
        "final": transcript.final,
        **_steps(transcript.steps),
    }


def trial_document(data: Path, wanted: str) -> Document:
    from abtrial.model.results import FindingRow, ScoreRow, StepRow, TrialRow
    from abtrial.model.run import Trial
    from abtrial.store.folder import RunFolder
    from abtrial.store.lake import Lake

    lake = Lake(data)
    run_id, trial_id = find_trial(data, wanted)
    snapshot, run = lake.snapshot(run_id), lake.run(run_id)
    row = next(snapshot.rows(TrialRow, trial_id=trial_id))
    steps = sorted(snapshot.rows(StepRow, trial_id=trial_id), key=lambda step: step.step)
    scores = list(snapshot.rows(ScoreRow, trial_id=trial_id))
    findings = snapshot.rows(FindingRow, trial_id=trial_id)
    trial = Trial(run_id=run_id, variant=row.variant, seed=row.seed, repeat=row.repeat)
    folders = RunFolder(data, run_id).attempts(trial)
    attempt = folders[-1].read() if folders else None
    said = [step.text for step in steps if step.kind == "assistant" and not step.subagent]
    return {
        "run_id": run_id,
        "rehearsal": run.rehearsal,
        "format": attempt.format if attempt else None,
        **row.model_dump(mode="json"),
        "flags": [sentence(flag) for flag in row.flags],
        "evidence": str(folders[-1].path) if folders else None,
        "metrics": {s.check_name: _whole(s.value) for s in scores if s.source == "metric"},
        "scores": [s.model_dump(exclude={"trial_id"}) for s in scores if s.source != "metric"],
        "findings": [finding.model_dump(exclude={"trial_id"}) for finding in findings],
        "final": said[-1] if said else "",
        **_steps(steps),
    }


def find_trial(data: Path, wanted: str) -> tuple[str, str]:
    """A trial's id is `RUN.KEY`. Either part may be cut short, and the run left out."""
    from abtrial.store.lake import Lake

    lake, (run, dot, key) = Lake(data), wanted.partition(".")
    if run == "latest":
        run = lake.resolve(run)
    elif not dot and not any(known.run_id.startswith(run) for known in lake.runs()):
        run, key = "", wanted
    matches = lake.query(
        "SELECT run_id, trial_id FROM trials "
        "WHERE starts_with(run_id, ?) AND starts_with(trial_id, run_id || '.' || ?) ORDER BY ALL",
        [run, key],
    ).to_pylist()
    if not matches:
        raise InputError(
            f"{wanted!r} is no file, and no trial in {data} matches it. "
            'List trials with: abtrial query "SELECT trial_id FROM trials"'
        )
    if len(matches) > 1:
        listed = "".join(f"\n  {match['trial_id']}" for match in matches[-8:])
        raise InputError(f"{wanted!r} matches {len(matches)} trials. Give one, such as:{listed}")
    return matches[0]["run_id"], matches[0]["trial_id"]


def _whole(value: float | None) -> float | None:
    return int(value) if value is not None and value == int(value) else value


def _steps(steps: Sequence[Step]) -> Document:
    calls = [
        {
            "step": step.step,
            "id": step.call_id,
            "name": step.tool,
            "raw_name": step.raw_tool,
            "input": step.input,
            "result": step.text,
            "ok": step.ok,
            "write": is_write(step),
            **step.model_dump(include={"skill", "message_id", "subagent"}),
        }
        for step in steps
        if step.kind == "call"
    ]
    dumped = [step.model_dump(mode="json", exclude={"trial_id"}) for step in steps]
    return {"calls": calls, "steps": dumped}


def lines_of(document: Document, full: bool) -> Iterator[str]:
    """The steps first: what a reader wants most is then what stays on the screen."""
    shortened = False
    for step in document["steps"]:
        whole = render_step(Step(**step))
        shown = whole if full else shorten(whole)
        shortened |= shown != whole
        yield shown
    if shortened:
        yield "\nLong steps were shortened; --full shows them whole."
    yield from outcome_lines(document)


def outcome_lines(document: Document) -> Iterator[str]:
    yield ""
    for label, value in _facts(document):
        if value:
            yield f"{label:<9} {' '.join(str(value).split())}"
    if scores := document.get("scores"):
        yield "\nScores"
        yield from map(_score, scores)
    if findings := document.get("findings"):
        disputed = [finding for finding in findings if not finding["agree"]]
        yield f"\nDisagreements: {len(disputed)} in {len(findings)} cross-checks"
        for finding in disputed:
            yield "  " + " ".join([finding["kind"], *finding["subject"].split()])
            for side in "ab":
                yield _indented(f"{finding[f'witness_{side}']}: {finding[f'said_{side}']}")


def shorten(rendered: str) -> str:
    lines = rendered.split("\n")
    if len(lines) > _SHORT_LINES:
        lines[_SHORT_LINES - 4 : -3] = [f"    ... {len(lines) - _SHORT_LINES + 1} more lines"]
    return "\n".join(x if len(x) <= _SHORT_WIDTH else f"{x[:_SHORT_WIDTH]}..." for x in lines)


def _facts(document: Document) -> Iterator[tuple[str, object]]:
    if "trial_id" in document:
        yield "Trial", document["trial_id"]
        yield "Of", "variant {variant}, seed {seed}, repeat {repeat}".format(**document)
        yield "Rehearsal", document["rehearsal"] and "A scripted model played: this is no evidence."
    yield "Format", document["format"]
    yield "Ending", ": ".join(filter(None, (document["ending"], document["reason"])))
    known = {name: value for name, value in document["metrics"].items() if value is not None}
    yield "Metrics", ", ".join(f"{name} {_number(value)}" for name, value in known.items())
    yield "No value", ", ".join(name for name in document["metrics"] if name not in known)
    yield "Evidence", document.get("evidence")
    yield from (("Note", flag) for flag in document["flags"])


def _number(value: float) -> str:
    return str(_whole(round(value, 4)))


def _score(score: Document) -> str:
    value = score["status"].replace("_", " ") if score["value"] is None else _number(score["value"])
    words = [f"  {score['check_name']} = {value}"]
    if score["label"] not in ("", value):
        words.append(f"({score['label']})")
    words.append(f"by {' '.join((score['reviewer'] or score['source']).split())}")
    if score["source"] == "human":
        words.append(f"at {score['reviewed_at']}, overriding")
    if cited := score["cited_steps"]:
        words.append(f"[steps {', '.join(map(str, cited))}]")
    return "\n".join(filter(None, [" ".join(words), _indented(score["rationale"])]))


def _indented(text: str) -> str:
    return textwrap.indent(text.strip(), "      ")
