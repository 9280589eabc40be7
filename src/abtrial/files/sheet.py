"""Read CSV as spreadsheets save it: with any separator, and with title rows above the header."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from abtrial.errors import InputError
from abtrial.files.text import MB, read_text
from abtrial.model.checks import check_name

MAX_MB = 500
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_TITLE_ROWS = 30
_FENCE = re.compile(r"```\w*")
_RULE = re.compile(r"(:?-{2,}:?)?")


class SheetRow(NamedTuple):
    """The cells of one row by column, stripped, and the line on which it starts."""

    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Sheet:
    """A table. Iterating gives its rows, without blank ones and repeats of the header."""

    path: Path
    separator: str
    header_line: int
    header: tuple[str, ...]
    """As typed, with unnamed columns."""
    text: str

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the names of the columns that have one, as `check_name` spells them."""
        return tuple(filter(None, map(check_name, self.header)))

    def error(self, line: int, message: str) -> InputError:
        """Build an error that names the file and the line."""
        return InputError(f"{self.path}, line {line}: {message}")

    def __iter__(self) -> Iterator[SheetRow]:
        names = list(map(check_name, self.header))
        for line, cells in self.records():
            by_name = dict(zip(names, cells, strict=True))
            by_name.pop("", None)
            yield SheetRow(line, by_name)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line, and one cell for each title. This is faster than iterating."""
        header = list(self.header)
        width = len(header)
        next_line = self.header_line + 1
        records = _parse_records(self.text, self.separator, strict=True, skip=self.header_line)
        try:
            for start, end, cells in records:
                if len(cells) != width:
                    if any(cells[width:]):
                        raise self.error(
                            start,
                            f"this row has {len(cells)} cells and the header has {width}. "
                            f"Put double quotes around any cell that holds {self.separator!r}.",
                        )
                    cells = (cells + [""] * width)[:width]
                if any(cells) and cells != header and not _is_markdown(cells):
                    yield start, cells
                next_line = end + 1
        except csv.Error as error:
            raise self.error(
                next_line,
                f"a quoted cell is not closed properly ({error}). "
                'End it with ", and double each " inside it.',
            ) from None


def read_sheet(path: Path, expect: Collection[str], others: Collection[str] = ()) -> Sheet:
    """Read a table whose header is the early row that names most of the `expect`ed columns.

    Columns that go by one of the `others` count too, so that the caller can name what it found.
    The caller checks `Sheet.columns` for the ones that it cannot do without.
    """
    text = read_text(path, MAX_MB)
    csv.field_size_limit(MAX_MB * MB)
    sheet = _find_header(path, text, expected=set(expect), others=set(others))
    if sheet is None:
        first_line = text.lstrip()[:80].partition("\n")[0]
        content = f"It begins `{first_line}`" if first_line else "It is empty"
        raise InputError(
            f"{path} has no header row that names any of: {', '.join(expect)}. "
            f"{content}. Start it with a row of such names."
        )
    seen = set()
    for name in sheet.columns:
        if name in seen:
            message = f"two columns are named `{name}`. Rename or remove one."
            raise sheet.error(sheet.header_line, message)
        seen.add(name)
    return sheet


def _find_header(path: Path, text: str, expected: set[str], others: set[str]) -> Sheet | None:
    """Try each separator on the first rows. Prefer more known names, then earlier, then wider."""
    best = None
    best_rank = (0, 0, 0)
    for separator in _SEPARATORS:
        for start, end, cells in islice(_parse_records(text[:MB], separator), _TITLE_ROWS):
            names = set(map(check_name, cells))
            matches = 2 * len(names & expected) + len(names & others)
            rank = (matches, -start, len(cells))
            if matches and rank > best_rank:
                best_rank = rank
                best = Sheet(
                    path=path,
                    separator=separator if len(cells) > 1 else _NO_SEPARATOR,
                    header_line=end,
                    header=tuple(cells),
                    text=text,
                )
    return best


def _is_markdown(cells: list[str]) -> bool:
    """Return whether the row is a code fence or a table's rule, as pasted from a chat."""
    if _FENCE.fullmatch(cells[0]):
        return not any(cells[1:])
    return len(cells) > 1 and all(map(_RULE.fullmatch, cells))


def _parse_records(
    text: str, separator: str, *, strict: bool = False, skip: int = 0
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the first line, last line and cells of each record after the first `skip` lines."""
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    end = skip
    for cells in reader:
        start = end + 1
        end = skip + reader.line_num
        yield start, end, list(map(str.strip, cells))
