"""A comparison in a notebook: it shows its summary, and gives its table as a data frame."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from markupsafe import Markup

from abtrial.errors import InputError
from abtrial.model.comparison import Comparison
from abtrial.report.exports import comparison_rows
from abtrial.report.summary import Summary, plain_lines, summarise
from abtrial.text import printable


class ShownComparison(Comparison):
    """What `abtrial.compare` gives."""

    def to_pandas(self) -> Any:
        """Return a row for each variant and check, with the columns of `report --format csv`."""
        return _import_optional("pandas").DataFrame(self._columns())

    def to_polars(self) -> Any:
        """Return the table of `to_pandas` as a Polars data frame."""
        return _import_optional("polars").DataFrame(self._columns(), strict=False)

    def _columns(self) -> dict[str, list[object]]:
        header, *rows = comparison_rows(self)
        columns = {}
        for index, name in enumerate(header):
            columns[str(name)] = [row[index] for row in rows]
        return columns

    def __str__(self) -> str:
        return printable("\n".join(plain_lines(summarise(self))))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        summary = summarise(self).shortened(max_lines=5, max_warnings=5)
        body = printable("".join(_html_elements(summary)))
        # Without these classes, Jupyter would typeset whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _import_optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"That needs {name}. Install it: pip install {name}") from None


def _html_elements(summary: Summary) -> Iterator[str]:
    if summary.lead:
        yield Markup("<h3>{}</h3>").format(summary.lead)
    yield _wrap_each("<p>{}</p>", summary.lead_details)
    for headline in summary.headlines:
        yield Markup("<h3>{}</h3><p>{}</p>").format(headline.title, headline.sentence)
    yield _wrap_each("<p><b>{}</b></p>", summary.caveats)
    for table in summary.tables:
        yield f"<table><tr>{_wrap_each('<th>{}</th>', table.headers)}</tr>"
        for row in table.rows:
            yield f"<tr>{_wrap_each('<td>{}</td>', row.cells)}</tr>"
        yield "</table>"
        yield _wrap_each("<p>{}</p>", table.notes)
    for section in summary.sections:
        lines = "; ".join(map(str, section.lines))
        yield Markup("<p><b>{}:</b> {}</p>").format(section.title, lines)


def _wrap_each(element: str, texts: Iterable[str]) -> str:
    """Escape each text, and put it into a copy of the element."""
    return "".join(map(Markup(element).format, texts))
