"""Text and tables in the terminal, and a comparison's summary, laid out for 100 columns."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from abtrial.model.comparison import Comparison
from abtrial.report.summary import Summary, SummaryRow, summarise
from abtrial.text import printable

MAX_LINES = 35
_SIZES = ((3, 9), (3, 2), (3, 1), (2, 1), (1, 1))
"""Lines for each section and for the warnings, from which the first that fits is taken."""
_COLOURS = {"ship": "green", "regression": "red", "inconclusive": "yellow", "invalid": "magenta"}
_TONES = {"good": "green", "bad": "red"}


def say(console: Console, text: str, style: str = "", indent: int = 0, hang: int = 0) -> None:
    """Names come from users and files, so they are printed as text, never as markup or codes."""
    width = max(20, console.width - indent - hang)
    for number, line in enumerate(Text(printable(text), style).wrap(console, width)):
        line.rstrip()
        margin = indent + hang if number else indent
        console.print(Text(" " * margin) + line, soft_wrap=True)


def grid(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Only the first column gives way to a narrow terminal, so that no figure is ever cut."""
    cells = [[c if isinstance(c, Text) else Text(printable(c)) for c in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    widths = [
        max([*map(len, printable(header).split("\n")), *(row[i].cell_len for row in cells)])
        for i, header in enumerate(headers)
    ]
    if sum(widths) + 2 * (len(widths) - 1) > console.width:
        table.padding = 0
    widths[0] = min(widths[0], max(16, console.width - sum(widths[1:]) - len(widths) + 1))
    for index, (header, width) in enumerate(zip(headers, widths, strict=True)):
        name = Text(printable(header))
        table.add_column(name, width=width, justify="right" if index else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    console.print()
    console.print(table)


def section(console: Console, title: str, lines: Sequence[str], style: str = "") -> None:
    if lines:
        heading(console, title, style)
    for line in lines:
        say(console, line, indent=2, hang=2)


def heading(console: Console, title: str, style: str = "") -> None:
    console.print()
    say(console, title, f"bold {style}")


def print_summary(
    console: Console, comparison: Comparison, last: Sequence[str] = (), whole: bool = False
) -> None:
    """`last` are lines to end with. Unless it is `whole`, it gives way to fit a screen."""
    summary = summarise(comparison)
    if not whole:
        source = " ".join(reversed(comparison.source.split(" against ")))
        how = f"{source} --all" if comparison.run_id else "--all, with the same file and plan"
        last = [f"Every check: abtrial compare {how}", *last]
        for size in _SIZES:
            shortened = summary.shortened(*size)
            with console.capture() as trial:
                _print(console, shortened, last)
            if trial.get().count("\n") <= MAX_LINES:
                break
        summary = shortened
    _print(console, summary, last)


def _print(console: Console, summary: Summary, last: Sequence[str]) -> None:
    if summary.lead:
        say(console, summary.lead, "bold")
    for line in summary.night:
        say(console, line, indent=2, hang=2)
    for headline in summary.headlines:
        console.print(
            Text(printable(headline.title), f"bold {_COLOURS[headline.verdict]}"), soft_wrap=True
        )
        for line in filter(None, (headline.sentence, *headline.more)):
            say(console, line, indent=2 if summary.lead else 0, hang=2)
    for caveat in summary.caveats:
        say(console, caveat, "yellow", hang=2)
    for table in summary.tables:
        _columns(console, [SummaryRow(table.headers), *table.rows], table.left)
        for note in table.notes:
            say(console, note, hang=2)
    for each in summary.sections:
        title = f"{each.title} ({each.omitted} more)" if each.omitted else each.title
        style = "yellow" if each.kind == "warnings" else ""
        width = min(45, max((len(line.text) for line in each.lines if line.figures), default=0))
        lines = [str(line._replace(text=line.text.ljust(width))) for line in each.lines]
        section(console, title, lines, style)
    steps = [f"{step.why}: {step.command}" for step in summary.commands]
    console.print()
    for line in (*(f"Next: {step}" for step in steps[:1]), *steps[1:], *last):
        console.print(Text(printable(line)), soft_wrap=True)  # unbroken, so that it can be copied


def _columns(console: Console, rows: Sequence[SummaryRow], left: Sequence[int]) -> None:
    """A long name gets a line of its own, and a long row runs on, so that no figure is cut."""
    cells = [[Text(" ".join(printable(cell).split())) for cell in row.cells] for row in rows]
    widths = [min(40, max(cell.cell_len for cell in column)) for column in zip(*cells, strict=True)]
    console.print()
    for number, (row, own) in enumerate(zip(rows, cells, strict=True)):
        if own[0].cell_len > widths[0]:
            say(console, own[0].plain, _TONES.get(row.tone, ""))
            own[0] = Text()
        for index, cell in enumerate(own):
            pad = cell.pad_right if index in left else cell.pad_left
            pad(max(0, widths[index] - cell.cell_len))
        line = Text("  ", _TONES.get(row.tone, "") if number else "dim").join(own)
        line.rstrip()
        console.print(line, soft_wrap=True)
