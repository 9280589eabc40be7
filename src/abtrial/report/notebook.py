"""A comparison in a notebook: it shows its summary, and gives its table as a data frame."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from abtrial.errors import InputError
from abtrial.model.comparison import Comparison
from abtrial.report.exports import comparison_rows
from abtrial.report.summary import plain_lines, summarise
from abtrial.text import printable


class ShownComparison(Comparison):
    """What `abtrial.compare` gives."""

    def to_pandas(self) -> Any:
        """A row for each variant and check, with the columns of `abtrial report --format csv`."""
        return self._library("pandas").DataFrame(self._columns())

    def to_polars(self) -> Any:
        return self._library("polars").DataFrame(self._columns(), strict=False)

    def _columns(self) -> dict[str, list[object]]:
        header, *rows = comparison_rows(self)
        return {str(name): [row[n] for row in rows] for n, name in enumerate(header)}

    @staticmethod
    def _library(name: str) -> Any:
        try:
            return __import__(name)
        except ImportError:
            raise InputError(f"That needs {name}. Install it: pip install {name}") from None

    def __str__(self) -> str:
        return printable("\n".join(plain_lines(summarise(self))))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        # Without these classes, Jupyter would typeset whatever stands between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{printable("".join(self._html()))}</div>'
        )

    def _html(self) -> Iterator[str]:
        summary = summarise(self).shortened(5, 5)
        if summary.lead:
            yield Markup("<h3>{}</h3>").format(summary.lead)
        yield from (Markup("<p>{}</p>").format(line) for line in summary.night)
        for headline in summary.headlines:
            yield Markup("<h3>{}</h3><p>{}</p>").format(headline.title, headline.sentence)
        yield from (Markup("<p><b>{}</b></p>").format(caveat) for caveat in summary.caveats)
        for table in summary.tables:
            yield "<table><tr>"
            yield from (Markup("<th>{}</th>").format(header) for header in table.headers)
            for row in table.rows:
                yield "</tr><tr>"
                yield from (Markup("<td>{}</td>").format(cell) for cell in row.cells)
            yield "</tr></table>"
            yield from (Markup("<p>{}</p>").format(note) for note in table.notes)
        for section in summary.sections:
            lines = "; ".join(map(str, section.lines))
            yield Markup("<p><b>{}:</b> {}</p>").format(section.title, lines)
