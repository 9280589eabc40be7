"""A table of results, long or wide, as trials and numbers, however a spreadsheet wrote them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from abtrial.analysis.dataset import LARGEST, Mask, TrialKey
from abtrial.comparing.files.table import KEYS, ResultsTable, suggestion
from abtrial.comparing.files.totals import summary_seeds
from abtrial.errors import InputError
from abtrial.model.checks import check_name
from abtrial.stats.paired import Counts, Floats
from abtrial.text import pluralize, some

MAX_VALUES = 20_000_000
_BOOKKEEPING = ("run_id", "trial_id", "revision", "format_version", "attempts", "rehearsal")
"""Columns of an export from the lake that measure nothing."""
_UNSCORED = ("error", "errored", "infra_error", "interrupted", "variant_error")
"""In a column `ending` or `status`: the row's values, often zeros, measure nothing."""
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "falsch", "faux", "falso"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "error"), math.nan),
    "partial": 0.5,
}
_DRESS = re.compile(r"[$€£¥]|(?<=\d)[\s'’](?=\d{3})")
_POINTED = re.compile(r"-?\d+\.(?:\d{1,2}|\d{4,})")
_STYLES = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Results:
    """A file's trials, each a variant and a seed, with a value for every check."""

    table: ResultsTable
    trials: list[TrialKey]
    values: dict[str, Floats]
    rows: dict[str, Counts]
    """The row of the table that each value is from."""
    tags: dict[str, dict[str, str]]
    """By seed: the other columns that hold one value for it."""
    notes: tuple[str, ...]
    """What was left out, and why."""
    rehearsal: bool
    damaged: tuple[str, ...]
    """The columns that are mostly numbers, and were left out for a cell that is none."""


class _Cells(NamedTuple):
    """Where one check's values are."""

    column: str
    rows: Counts
    texts: list[str]


def read_results(table: ResultsTable, checks: Collection[str], tags: Collection[str]) -> Results:
    """`checks` and `tags` are known to be such. Anything else is a check if it is all numbers."""
    keys, trial_of = _trials(table)
    long = "check" in table.columns
    rest = [name for name in table.columns if name not in (*KEYS, "check", *_BOOKKEEPING)]
    found = (
        _long(table) if long else _wide(table, [n for n in rest if n in checks or n not in tags])
    )
    if len(keys) * len(found) > MAX_VALUES:
        limit = f"{MAX_VALUES:,} trials × checks"
        raise InputError(f"{table.source} is over the limit of {limit}. Split it.")
    textual = [n for n, cells in found.items() if n not in checks and _is_text(cells.texts, long)]
    mixed = [name for name in textual if _mostly_numbers(found[name].texts)]
    if len(textual) == len(found):  # With nothing else to compare, a typo is worth an error.
        textual, mixed = [name for name in textual if name not in mixed], []
    read = {name: cells for name, cells in found.items() if name not in textual}
    if not read:
        said = f"{table.source} has no numbers, nor true and false, to compare."
        raise InputError(" ".join([said, *table.notes]))

    untyped = {name: _untyped_texts(table, cells) for name, cells in read.items()}
    marks = _decimal_marks(map(_readings, set().union(*untyped.values())))
    unscored, notes = _unscored(table)
    values, rows = {}, {}
    for name, cells in read.items():
        trials = trial_of[cells.rows]
        _refuse_duplicates(table, cells.rows, trials)
        values[name], rows[name] = np.full(len(keys), np.nan), np.zeros(len(keys), dtype=np.int64)
        numbers = read_numbers(untyped[name], table.separator, marks)
        values[name][trials] = np.where(
            unscored[cells.rows], np.nan, _values(table, cells, numbers)
        )
        rows[name][trials] = cells.rows

    if totals := summary_seeds(keys, values):
        notes.append(f"Left out as summing up the other seeds: {some(totals)}.")
        kept = np.array([seed not in totals for _, seed, _ in keys])
        keys = list(compress(keys, kept))
        values = {name: own[kept] for name, own in values.items()}
        rows = {name: own[kept] for name, own in rows.items()}

    others = {name for name in rest if name != "value"} if long else set(rest) - read.keys()
    tagged = _tags(table.columns, sorted(others))
    tag_names = {tag for own in tagged.values() for tag in own}
    unread = [
        _with_first_text(table, name, found[name]) if name in mixed else name
        for name in textual
        if any(found[name].texts) and (name in mixed or name not in tag_names)
    ]
    if unread:
        notes.append(f"Not read as checks, as they hold text: {some(unread)}.")
    scripted = read_numbers(set(table.columns.get("rehearsal", ())), table.separator)
    is_rehearsal = 1 in scripted.values()
    notes = [*table.notes, *notes]
    return Results(table, keys, values, rows, tagged, tuple(notes), is_rehearsal, tuple(mixed))


def _wide(table: ResultsTable, names: list[str]) -> dict[str, _Cells]:
    rows = np.arange(len(table.lines))
    return {name: _Cells(name, rows, table.columns[name]) for name in names}


def _long(table: ResultsTable) -> dict[str, _Cells]:
    spelt = {text: check_name(text) for text in set(table.columns["check"])}
    rows: dict[str, list[int]] = {}
    for row, text in enumerate(table.columns["check"]):
        rows.setdefault(spelt[text], []).append(row)
    if "" in rows:
        raise table.error(rows[""][0], "a check's name needs a letter or digit.")
    texts = table.columns["value"]
    return {
        name: _Cells("value", np.array(own), [texts[row] for row in own])
        for name, own in rows.items()
    }


def _typed(table: ResultsTable, cells: _Cells) -> Floats:
    """Return the values that the source typed as numbers, with NaN for the other cells."""
    if cells.column not in table.numbers:
        return np.full(len(cells.rows), np.nan)
    return table.numbers[cells.column][cells.rows]


def _untyped_texts(table: ResultsTable, cells: _Cells) -> set[str]:
    return set(compress(cells.texts, np.isnan(_typed(table, cells)).tolist()))


def _values(table: ResultsTable, cells: _Cells, numbers: dict[str, float | str]) -> Floats:
    values = _typed(table, cells).tolist()
    for place, text in enumerate(cells.texts):
        if math.isnan(values[place]):
            values[place] = numbers[text]
        if isinstance(values[place], str):
            raise table.error(
                cells.rows[place],
                f"`{text[:40]}` under `{cells.column}` {values[place]}. "
                "Correct it, or leave it empty for a missing trial.",
            )
    return np.array(values, dtype=float)


def _with_first_text(table: ResultsTable, name: str, cells: _Cells) -> str:
    place = next(place for place, text in enumerate(cells.texts) if not _readings(text))
    return f"{name} ({table.unit} {table.lines[cells.rows[place]]} has `{cells.texts[place][:40]}`)"


def _unscored(table: ResultsTable) -> tuple[Mask, list[str]]:
    """The rows that say of themselves that they failed to run, and a note on them."""
    rows, notes = np.zeros(len(table.lines), dtype=bool), []
    for name in sorted({"ending", "status"} & table.columns.keys()):
        failed = np.array([cell.lower() in _UNSCORED for cell in table.columns[name]])
        if failed.any():
            rows |= failed
            notes.append(
                f"Counted as missing, as `{name}` says error: {pluralize(int(failed.sum()), 'row')}. "
                "If those are the agent's own failures, rename that column."
            )
    return rows, notes


def _trials(table: ResultsTable) -> tuple[list[TrialKey], Counts]:
    """The distinct trials, and which of them each row is about."""
    columns = table.columns
    repeats = columns.get("repeat", ["1"] * len(table.lines))
    same = {  # 1 and 1.0 are the same repeat
        text: int(number) if isinstance(number, float) and number.is_integer() else text
        for text, number in read_numbers(set(repeats), table.separator).items()
    }
    found: dict[TrialKey, int] = {}
    keys = zip(columns["variant"], columns["seed"], map(same.get, repeats), strict=True)
    trial_of = np.array([found.setdefault(key, len(found)) for key in keys])
    return list(found), trial_of


def _refuse_duplicates(table: ResultsTable, rows: Counts, trials: Counts) -> None:
    if np.bincount(trials).max() == 1:
        return
    first: dict[int, int] = {}
    for row, trial in zip(rows.tolist(), trials.tolist(), strict=True):
        if first.setdefault(trial, row) != row:
            keys = [key for key in (*KEYS, "check") if key in table.columns]
            said = ", ".join(f"{key} {table.columns[key][row]}" for key in keys)
            remedy = "give it another `repeat`"
            if "repeat" not in keys:
                flag = suggestion("repeat", table.columns)
                remedy = f"say {flag}" if flag else "add a `repeat` column"
            raise table.error(
                row,
                f"duplicate of {table.unit} {table.lines[first[trial]]} ({said}). "
                f"Remove it or, if it is another trial, {remedy}.",
            )


def _tags(columns: dict[str, list[str]], names: Iterable[str]) -> dict[str, dict[str, str]]:
    tags: dict[str, dict[str, str]] = {}
    for name in names:
        pairs = sorted(
            {pair for pair in zip(columns["seed"], columns[name], strict=True) if pair[1]}
        )
        if len({(seed, value.casefold()) for seed, value in pairs}) == len(dict(pairs)):
            for seed, value in pairs:
                tags.setdefault(seed, {})[name] = value
    return tags


def _decimal_marks(readings: Iterable[dict[str, float]]) -> set[str]:
    """Return the marks of the cells that can be read in only one way."""
    return {next(iter(found)) for found in readings if len(found) == 1}


def read_numbers(
    cells: Iterable[str], separator: str, file_marks: Collection[str] = ()
) -> dict[str, float | str]:
    """Each distinct cell's value (NaN if it says that there is none), or what is wrong with it.

    `1,234` and `1.234` can be read two ways. They follow the decimal mark that the other cells
    use; where those are silent, the `file_marks`; and then the one that goes with the separator.
    """
    readings = {cell: _readings(cell) for cell in cells}
    marks = _decimal_marks(readings.values())
    if not marks:
        marks = set(file_marks)
        if marks == {","} and separator == ",":
            marks.add(".")  # Another column's `3,4` may be a list, which settles nothing.
    values: dict[str, float | str] = {}
    for cell, found in readings.items():
        if not found:
            values[cell] = "is neither a number nor true or false"
        elif len(marks) == 1 and (mark := min(marks)) in found:
            values[cell] = found[mark]
        elif len(set(map(repr, found.values()))) == 1:
            values[cell] = next(iter(found.values()))
        elif not marks and ("," if separator == ";" else ".") in cell:
            values[cell] = found["," if separator == ";" else "."]
        elif not marks and "." in cell:
            values[cell] = found["."]
        else:
            values[cell] = "may have decimals or thousands; write it without a thousands separator"
        if isinstance(value := values[cell], float) and abs(value) > LARGEST:
            values[cell] = f"is over the limit of {LARGEST:g}"
    return values


def _is_text(cells: Iterable[str], long: bool) -> bool:
    """Whether some cell is no number. An empty column is no check either, though empty rows are."""
    readings = [_readings(cell) for cell in set(cells)]
    if not all(readings):
        return True
    return not long and all(math.isnan(min(found.values())) for found in readings)


def _mostly_numbers(cells: Iterable[str]) -> bool:
    balance, seen = 0, False
    for cell, times in Counter(cells).items():
        found = _readings(cell)
        if not any(map(math.isnan, found.values())):
            balance, seen = balance + (times if found else -times), True
    return seen and balance >= 0


def _readings(cell: str) -> dict[str, float]:
    """By decimal mark."""
    text = cell.lower()
    if text in _WORDS:
        return dict.fromkeys(".,", _WORDS[text])
    if _POINTED.fullmatch(text):  # Most cells of a large file, and the slow path agrees.
        return {".": float(text)}
    text = _DRESS.sub("", text).replace("−", "-").strip()
    number = text.removesuffix("%").strip()
    return {
        mark: float(number.replace(group, "").replace(mark, ".")) / (100 if "%" in text else 1)
        for mark, group in (".,", ",.")
        if _STYLES[mark].fullmatch(number)
    }
