"""A run's progress: a live table on a terminal, and an occasional line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from abtrial.report.live import current_activity
from abtrial.running.dispatch import Progress, Watch
from abtrial.store.folder import RunFolder
from abtrial.text import printable

LOG_EVERY_S = 15
DRAW_EVERY_S = 0.5
MAX_ROWS = 16


@contextmanager
def showing_progress(console: Console, folder: RunFolder) -> Iterator[Watch]:
    """Yield the function that shows the run's progress on this console."""
    if console.is_terminal:
        table = _LiveTable(console, folder)
        with table.live:
            yield table.show
    else:
        yield _LogLines(console, folder).show


class _LiveTable:
    """A bar, and under it a row for each trial that is running."""

    def __init__(self, console: Console, folder: RunFolder) -> None:
        self._folder = folder
        self._rehearsal = folder.read().rehearsal
        description = TextColumn("{task.description}", markup=False)
        self._bar = Bar(SpinnerColumn(), BarColumn(20), description)
        self._task = self._bar.add_task("Preparing images and starting Prefect", total=None)
        self._drawn_at = 0.0
        self.live = Live(self._bar, console=console, transient=True)

    def show(self, progress: Progress) -> None:
        self._bar.update(
            self._task,
            total=progress.planned,
            completed=progress.finished,
            description=_status_line(progress, self._rehearsal),
        )
        if time.monotonic() - self._drawn_at > DRAW_EVERY_S or not progress.under_way:
            self.live.update(Group(self._bar, _trials_table(self._folder, progress)))
            self._drawn_at = time.monotonic()


class _LogLines:
    """A line every so often, and whenever the evidence changes."""

    def __init__(self, console: Console, folder: RunFolder) -> None:
        self._console = console
        self._rehearsal = folder.read().rehearsal
        self._printed_at = 0.0
        self._evidence = ""

    def show(self, progress: Progress) -> None:
        due = time.monotonic() - self._printed_at > LOG_EVERY_S
        if progress.running and (due or progress.evidence != self._evidence):
            self._printed_at = time.monotonic()
            self._evidence = progress.evidence
            self._console.print(_status_line(progress, self._rehearsal))


def _status_line(progress: Progress, rehearsal: bool) -> str:
    parts = [
        f"{progress.scored}/{progress.planned} done",
        f"{progress.running} running",
        f"{progress.lost} failed",
        f"${progress.spent_usd:.2f} {'simulated' if rehearsal else 'spent'}",
    ]
    if progress.evidence:
        parts.append(progress.evidence)
    elif progress.seconds_left:
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    return printable(", ".join(parts))


def _trials_table(folder: RunFolder, progress: Progress) -> Table:
    table = Table.grid(padding=(0, 2), expand=True)
    table.add_column(no_wrap=True, style="cyan", max_width=50)
    table.add_column(no_wrap=True, justify="right", min_width=6)
    table.add_column(no_wrap=True, ratio=1)
    for trial in progress.under_way:
        if table.row_count == MAX_ROWS:
            break
        attempts = folder.attempts(trial)
        if not attempts:
            continue
        doing, usd = current_activity(attempts[-1])
        name, _, _ = trial.key.rpartition("-")
        spend = "$?" if usd is None else f"${usd:.2f}"
        table.add_row(Text(printable(name)), Text(spend), Text(printable(doing)))
    return table
