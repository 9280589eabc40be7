"""A run's progress: a live table on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from abtrial.report.live import glance
from abtrial.running.dispatch import Progress
from abtrial.store.folder import RunFolder
from abtrial.text import printable

LOG_EVERY_S, DRAW_EVERY_S = 15, 0.5
MAX_ROWS = 16


def _words(now: Progress, rehearsal: bool) -> str:
    spend = f"${now.spent_usd:.2f} {'make-believe' if rehearsal else 'spent'}"
    parts = [f"{now.finished}/{now.planned} done", f"{now.running} running", f"{now.failed} failed"]
    left = [f"{timedelta(seconds=round(now.seconds_left))} left"] if now.seconds_left else []
    return printable(", ".join([*parts, spend, *([now.evidence] if now.evidence else left)]))


def _trials(folder: RunFolder, now: Progress) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="cyan", max_width=50)
    table.add_column(no_wrap=True, justify="right", min_width=6)
    table.add_column(no_wrap=True, ratio=1)
    table.expand = True
    begun = ((trial, last) for trial in now.under_way for last in folder.attempts(trial)[-1:])
    for trial, attempt in islice(begun, MAX_ROWS):
        doing, usd = glance(attempt)
        cells = trial.key.rpartition("-")[0], "$?" if usd is None else f"${usd:.2f}", doing
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


@contextmanager
def showing_progress(console: Console, folder: RunFolder) -> Iterator[Callable[[Progress], None]]:
    rehearsal = folder.read().rehearsal
    bar = Bar(SpinnerColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    task = bar.add_task("Preparing images and starting Prefect", total=None)
    live = Live(bar, console=console, transient=True)
    shown, evidence = 0.0, ""

    def draw(now: Progress) -> None:
        nonlocal shown
        words = _words(now, rehearsal)
        bar.update(task, total=now.planned, completed=now.finished + now.failed, description=words)
        if time.monotonic() - shown > DRAW_EVERY_S or not now.under_way:
            live.update(Group(bar, _trials(folder, now)))
            shown = time.monotonic()

    def log(now: Progress) -> None:
        nonlocal shown, evidence
        if now.running and (now.evidence != evidence or time.monotonic() - shown > LOG_EVERY_S):
            shown, evidence = time.monotonic(), now.evidence
            console.print(_words(now, rehearsal))

    with live if console.is_terminal else nullcontext():
        yield draw if console.is_terminal else log
