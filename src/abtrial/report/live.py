"""Trials that are still running, as their folders show them."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from abtrial.agents.transcripts import detect, formats
from abtrial.errors import InputError
from abtrial.model.evidence import AttemptFolder, read_log
from abtrial.model.results import TrialRow
from abtrial.model.run import Trial, Turn, all_rounds
from abtrial.model.transcript import Step
from abtrial.scoring.metrics import spend
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.witnesses import has_output, read_output
from abtrial.transcript.render import render_step
from abtrial.transcript.source import MAX_BYTES, TranscriptSource, decode

GLANCE_BYTES = 256 << 10
POLL_S = 0.3


class Glance(NamedTuple):
    doing: str
    usd: float | None


def glance(attempt: AttemptFolder) -> Glance:
    """What the trial is at. The time that this takes does not grow with its output."""
    usd = spend(read_log(attempt.gateway_log))
    if attempt.record.exists():
        return Glance("being scored", usd)
    steps = _steps_so_far(attempt, None, GLANCE_BYTES)
    told = [step for step in steps if step.kind in ("call", "assistant", "thinking", "error")]
    if not told:
        return Glance("starting", usd)
    last = told[-1]
    if last.kind == "call":
        subject = last.input.get("command") or last.input.get("file_path") or last.skill
        said = f"{last.tool} {subject or next(iter(last.input.values()), '')}"
    else:
        said = last.text.strip().rpartition("\n")[2] or last.kind
    return Glance(" ".join(said[:200].split()), usd)


def _steps_so_far(attempt: AttemptFolder, turn: Turn | None, most: int) -> tuple[Step, ...]:
    """Those in the last `most` bytes, up to the last whole line."""
    try:
        with attempt.stdout.open("rb") as file:
            start = file.seek(max(0, attempt.stdout.stat().st_size - most))
            data = file.read(most)
    except FileNotFoundError:  # it has not begun, or has ended and been compressed
        start, data = 0, read_output(attempt)[:most] if has_output(attempt) else b""
    text = decode(data[data.find(b"\n") + 1 if start else 0 : data.rfind(b"\n") + 1])
    return (
        formats()[detect(text) or "text"].read(TranscriptSource([(turn, text)])).steps
        if text
        else ()
    )


def trial_to_follow(lake: Lake, wanted: str) -> Trial:
    """The one planned trial that `RUN.KEY` matches, or else the newest of those that run."""
    prefix, _, key = wanted.partition(".")
    if prefix != "latest" and not key and not any(r.run_id.startswith(prefix) for r in lake.runs()):
        prefix, key = "latest", wanted
    folder = RunFolder(lake.data, lake.resolve(prefix))
    rounds = all_rounds(folder.read()) if folder.exists else []
    matches = [trial for batch in rounds for trial in batch if trial.key.startswith(key)]
    running = [t for t in matches if any(not a.record.exists() for a in folder.attempts(t)[-1:])]
    if len(matches) == 1 or running:
        return (running or matches)[-1]
    if not matches:
        raise InputError(f"No trial of run {folder.run_id} matches {wanted!r}.")
    listed = "".join(f"\n  {trial.id}" for trial in matches[:8])
    raise InputError(f"{wanted!r} matches {len(matches)} trials, and none runs. Name one:{listed}")


def follow(lake: Lake, trial: Trial) -> Iterator[str]:
    """Steps as they come, and a call again with its result. It ends when the trial is scored."""
    folder = RunFolder(lake.data, trial.run_id)
    turn = Turn(prompt=folder.read().experiment.seeds[trial.seed].text)
    shown: dict[int, str] = {}
    seen: tuple[int, int] = (1, -1)
    while True:
        busy = folder.busy  # asked first, so that nothing written before the end is missed
        attempts = folder.attempts(trial)
        ended = attempts and attempts[-1].record.exists()
        rows = lake.rows(TrialRow, trial.run_id, trial_id=trial.id) if ended else ()
        done = any(row.attempts >= len(attempts) for row in rows)
        if attempts:
            stdout = attempts[-1].stdout
            now = len(attempts), stdout.stat().st_size if stdout.exists() else 0
            if now[0] != seen[0]:
                shown = {}
                yield f"Attempt {now[0]}"
            for step in _steps_so_far(attempts[-1], turn, MAX_BYTES) if now != seen else ():
                before, whole = shown.get(step.step), render_step(step)
                if whole != before:
                    shown[step.step] = whole
                    goes_on = before and whole.startswith(before + "\n")
                    yield whole[len(before) + 1 :] if before and goes_on else whole
            seen = now
        if done:
            return
        if not busy:
            raise InputError(f"The run has stopped. To go on: abtrial resume {trial.run_id}")
        time.sleep(POLL_S)
