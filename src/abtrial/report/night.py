"""A night's outcome in words, from its rows of `gates`."""

import re
from collections.abc import Iterator, Sequence

from abtrial.model.comparison import Comparison, NextStep
from abtrial.model.results import GateRow

MAX_SUBJECTS = 8


def night_title(rows: Sequence[GateRow], rehearsal: bool) -> str:
    labels = []
    if rehearsal:
        labels.append("rehearsal")
    if any(row.status == "warning" for row in rows):
        labels.append("with a warning")
    if rows[0].acknowledged:
        labels.append("acknowledged")
    title = f"Nightly gate: {rows[0].outcome.upper()}"
    if labels:
        title += f" ({', '.join(labels)})"
    return title


def night_lines(rows: Sequence[GateRow]) -> Iterator[str]:
    """Yield each case that did not pass and when it began, or else what the pass rests on."""
    alarms = [row for row in rows if row.status != "passed"]
    shown = alarms or [row for row in rows if row.kind in ("baseline", "run")]
    for row in shown:
        if row.status == "warning":
            yield f"Warning: {row.sentence}"
        else:
            yield row.sentence
    for row in rows:
        if row.verdict == "mended":
            yield row.sentence
    onsets = set()
    for row in alarms:
        if row.began_in and (row.began_in, row.commits) not in onsets:
            onsets.add((row.began_in, row.commits))
            yield from _onset_lines(row.began_in, row.commits)
    if rows and rows[0].acknowledged:
        yield f"Acknowledged: {rows[0].acknowledged}"


def _onset_lines(run_id: str, commits: Sequence[str]) -> Iterator[str]:
    # The stored list holds ranges first, which have no spaces, and then the commits' subjects.
    ranges = [line for line in commits if " " not in line]
    subjects = commits[len(ranges) :]
    sentence = f"It most likely began in {_name_night(run_id)}."
    if ranges:
        sentence += f" Commits since the night before it: {', '.join(ranges)}."
    yield sentence
    yield from subjects[:MAX_SUBJECTS]
    if len(subjects) > MAX_SUBJECTS:
        yield "`git log` with that range lists the rest."


def _name_night(run_id: str) -> str:
    date = re.match(r"r(\d{4})(\d\d)(\d\d)-", run_id)
    if date:
        return f"the night of {'-'.join(date.groups())}, {run_id}"
    return f"the night {run_id}"


def night_commands(comparison: Comparison) -> list[NextStep]:
    """Return the command that accepts the night's alarm, if it has one that is still open."""
    rows = comparison.night
    if not any(row.began_in for row in rows) or rows[0].acknowledged:
        return []
    command = f"abtrial acknowledge {comparison.run_id}"
    return [NextStep(why="To accept this, and reset the alert's history", command=command)]


def next_steps_after(comparison: Comparison) -> list[NextStep]:
    """Return the comparison's next steps. A night that did not pass is not to be released."""
    if comparison.night and comparison.night[0].outcome != "passed":
        return [step for step in comparison.next_steps if step.kind != "release"]
    return list(comparison.next_steps)
