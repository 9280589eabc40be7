"""A night's outcome in words, from its rows of `gates`."""

import re
from collections.abc import Iterator, Sequence

from abtrial.model.comparison import Comparison, NextStep
from abtrial.model.results import GateRow

MAX_SUBJECTS = 8


def night_title(rows: Sequence[GateRow], rehearsal: bool) -> str:
    labels = {
        "rehearsal": rehearsal,
        "with a warning": any(row.status == "warning" for row in rows),
        "acknowledged": rows[0].acknowledged,
    }
    said = ", ".join(label for label, applies in labels.items() if applies)
    return f"Nightly gate: {rows[0].outcome.upper()}{f' ({said})' if said else ''}"


def night_lines(rows: Sequence[GateRow]) -> Iterator[str]:
    """Each case that did not pass, when it began, and what a pass rests on."""
    alarms = [row for row in rows if row.status != "passed"]
    for row in alarms or [row for row in rows if row.kind in ("baseline", "run")]:
        yield f"{'Warning: ' if row.status == 'warning' else ''}{row.sentence}"
    yield from (row.sentence for row in rows if row.verdict == "mended")
    for began_in, commits in dict.fromkeys((r.began_in, r.commits) for r in alarms if r.began_in):
        ranges = [line for line in commits if " " not in line]
        subjects = commits[len(ranges) :]
        since = f" Commits since the night before it: {', '.join(ranges)}." if ranges else ""
        yield f"It most likely began in {_dated(began_in or '')}.{since}"
        yield from subjects[:MAX_SUBJECTS]
        if subjects[MAX_SUBJECTS:]:
            yield "`git log` with that range lists the rest."
    if rows and rows[0].acknowledged:
        yield f"Acknowledged: {rows[0].acknowledged}"


def _dated(run_id: str) -> str:
    day = re.match(r"r(\d{4})(\d\d)(\d\d)-", run_id)
    return f"the night of {'-'.join(day.groups())}, {run_id}" if day else f"the night {run_id}"


def night_commands(comparison: Comparison) -> list[NextStep]:
    rows = comparison.night
    if not any(row.began_in for row in rows) or rows[0].acknowledged:
        return []
    command = f"abtrial acknowledge {comparison.run_id}"
    return [NextStep(why="To accept this, and count nights anew", command=command)]
