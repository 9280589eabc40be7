"""A results file or data frame as columns, with a row for each result and no other."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from abtrial.analysis.dataset import LARGEST
from abtrial.comparing.files import find
from abtrial.comparing.files.rows import Rows, cells
from abtrial.comparing.files.totals import SUMMARY
from abtrial.errors import InputError
from abtrial.files.sheet import read_sheet
from abtrial.files.text import nearest
from abtrial.model.checks import check_name
from abtrial.stats.paired import Floats
from abtrial.text import some, storable

KEYS = ("variant", "seed", "repeat")
ROLES = {
    "variant": "arm condition config configuration treatment group model agent system provider",
    "seed": "task task_id case case_id test test_id eval_id sample_id question_id item prompt id",
    "repeat": "repetition rep run run_idx run_number trial attempt epoch",
    "check": "check_name metric scorer measure",
    "value": "score result",
}
"""With other tools' names for each, which are suggested and never assumed."""
MAX_CELLS = 100_000_000
OTHER_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "a workbook"),
    **dict.fromkeys((".zip", ".gz"), "a zip or other archive"),
}


@dataclass(frozen=True)
class ResultsTable:
    """Cells as text, by column."""

    source: str
    unit: str
    """What `lines` counts: `line` or `row`."""
    separator: str
    lines: list[int]
    columns: dict[str, list[str]]
    notes: tuple[str, ...] = ()
    """What was left out."""
    numbers: dict[str, Floats] = field(default_factory=dict)
    """By column, the cells that the source typed as numbers. The others are NaN."""
    scored_by: dict[str, str] = field(default_factory=dict)
    """By column, the tool whose score it is. Such a score is better when higher."""
    control: str | None = None
    """The variant that the source itself makes the control."""

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.source}, {self.unit} {self.lines[row]}: {message}")


def read_table(source: Path | object, roles: Mapping[str, str]) -> ResultsTable:
    """`source` is a path, frame or table. `roles` names the columns that go by another name."""
    for role in roles:
        if role not in ROLES:
            raise InputError(f"A column has no role `{role}`. {nearest(role, ROLES)}")
    if isinstance(source, ResultsTable):
        table = source
    elif not isinstance(source, Path):
        table = _frame(source)
    elif source.is_dir():
        table = table_of(str(source), find.read_folder(source))
    elif source.suffix.lower() in find.SUFFIXES:
        table = table_of(str(source), find.read_file(source))
    elif kind := OTHER_FORMATS.get(source.suffix.lower()):
        raise InputError(
            f"{source} is {kind}, which is not read. Save the results as CSV (UTF-8), JSON lines "
            "or Parquet, and give that."
        )
    elif source.suffix.lower() in (".parquet", ".pq"):
        table = _parquet(source)
    else:
        table = _csv(source, roles)
    table = _results_only(_with_roles(table, roles))
    if not table.lines:
        raise InputError(f"{table.source} has a header and no results. Add a row for each trial.")
    return table


def _with_roles(table: ResultsTable, roles: Mapping[str, str]) -> ResultsTable:
    """A column that merely bears the name of a role given to another is dropped."""
    names = {role: check_name(name) for role, name in roles.items()}
    if (
        "check" not in (*names, *table.columns)
        and "check_name" in table.columns.keys() - names.values()
    ):
        names["check"] = "check_name"
    for role, name in names.items():
        if name not in table.columns:
            remedy = nearest(name, table.columns)
            raise InputError(f"{table.source} has no column `{name}` for the {role}. {remedy}")
    if len(set(names.values())) < len(names):
        raise InputError("One column is given two roles. Name another for one of them.")
    columns = {name: cells for name, cells in table.columns.items() if name not in names.values()}
    columns |= {role: table.columns[name] for role, name in names.items()}
    long = "check" in columns or "value" in names
    needed = ("variant", "seed", "check", "value") if long else ("variant", "seed")
    if lacking := [role for role in needed if role not in columns]:
        flags = [suggestion(role, columns) or f"--column {role}=NAME" for role in lacking]
        if "repeat" not in columns and (repeat := suggestion("repeat", columns)):
            flags.append(repeat)
        raise InputError(
            f"{table.source} has no `{'` or `'.join(lacking)}` column, only: "
            f"{', '.join(list(table.columns)[:40])[:600]}. It needs variant, seed and repeat, and "
            "then either check and value or a column for each check. If they go by other names, "
            f"say so: {' '.join(flags)}"
        )
    origins = {name: names.get(name, name) for name in columns}
    numbers = {name: table.numbers[was] for name, was in origins.items() if was in table.numbers}
    return replace(table, columns=columns, numbers=numbers)


def suggestion(role: str, columns: Mapping[str, object]) -> str | None:
    """The flag that gives this role to a column which often has it."""
    return next(
        (f"--column {role}={name}" for name in ROLES[role].split() if name in columns), None
    )


def _results_only(table: ResultsTable) -> ResultsTable:
    """Without rows of units or totals, which leave a key empty. Any other such row is an error."""
    keys = {key: table.columns[key] for key in (*KEYS, "check") if key in table.columns}
    keyless = {row for cells in keys.values() for row, cell in enumerate(cells) if not cell}
    summing = set(filter(SUMMARY.fullmatch, set(keys.get("repeat", ()))))
    keyless.update(row for row, cell in enumerate(keys.get("repeat", ())) if cell in summing)
    if not keyless:
        return table
    for row in sorted(keyless):
        label = " ".join(keys[key][row] for key in KEYS if key in keys).strip()
        is_totals = any(SUMMARY.fullmatch(word) for word in label.split())
        at_an_end = row in (0, len(table.lines) - 1)
        is_units = row == 0 and not any(
            re.search(r"^\d+([.,]\d+)?$", cells[0]) for cells in table.columns.values()
        )
        if not (is_totals or is_units or (at_an_end and not label)):
            empty = next(key for key, cells in keys.items() if not cells[row])
            raise table.error(
                row, f"`{empty}` is empty. Fill it in or, if the row is no trial, remove it."
            )
    kept = [row for row in range(len(table.lines)) if row not in keyless]
    lines = ", ".join(str(table.lines[row]) for row in sorted(keyless)[:12])
    return replace(
        table,
        lines=[table.lines[row] for row in kept],
        columns={name: [cells[row] for row in kept] for name, cells in table.columns.items()},
        numbers={name: values[kept] for name, values in table.numbers.items()},
        notes=(
            *table.notes,
            f"Left out as totals or units: {table.unit} {lines}.",
        ),
    )


def _csv(path: Path, roles: Mapping[str, str]) -> ResultsTable:
    others = [*map(check_name, roles.values()), *" ".join(ROLES.values()).split()]
    sheet = read_sheet(path, ROLES, others)
    lines: list[int] = []
    cells: list[str] = []
    for line, row in sheet.records():
        lines.append(line)
        cells += row
    names = list(map(check_name, sheet.header))
    columns = {name: cells[index :: len(names)] for index, name in enumerate(names) if name}
    return ResultsTable(str(path), "line", sheet.separator, lines, columns)


def table_of(source: str, found: Rows) -> ResultsTable:
    columns: dict[str, list[str]] = {}
    numbers: dict[str, Floats] = {}
    nested: dict[str, None] = {}
    for index, row in enumerate(found.rows):
        for name, value in cells(row):
            if isinstance(value, dict | list):
                nested[name] = None
                continue
            if name not in columns:
                if len(found.rows) * len(columns) >= MAX_CELLS:
                    raise InputError(
                        f"{source} is over the limit of {MAX_CELLS:,} cells. Split it."
                    )
                columns[name] = [""] * len(found.rows)
                numbers[name] = np.full(len(found.rows), np.nan)
            if columns[name][index]:
                raise InputError(f"{source}: two keys are both read as `{name}`. Rename one.")
            if isinstance(value, str):
                columns[name][index] = storable(value).strip()
            elif value is not None:
                columns[name][index] = json.dumps(value)
                numbers[name][index] = value if abs(value) <= LARGEST else np.nan
    lines = found.lines or list(range(1, len(found.rows) + 1))
    notes = (*found.notes, *_nested_note(list(nested)))
    unit = "line" if found.lines else "row"
    return ResultsTable(
        source, unit, ",", lines, columns, notes, numbers, found.scored_by, found.control
    )


def _nested_note(names: list[str]) -> list[str]:
    return [f"Not read, as they hold lists or objects: {some(names)}."] if names else []


def _parquet(path: Path) -> ResultsTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
                raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells. Split it.")
            return _arrow(str(path), file.read())
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _frame(frame: object) -> ResultsTable:
    import pyarrow as pa

    try:
        return _arrow("The data frame", pa.table(frame))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read this {type(frame).__name__} as a table: {error}. Give a run, the path "
            "of a results file, or a data frame with one type in each column."
        ) from None


def _arrow(source: str, table: Any) -> ResultsTable:
    import pyarrow as pa

    columns: dict[str, list[str]] = {}
    numbers: dict[str, Floats] = {}
    nested = []
    for title, column in zip(table.column_names, table.columns, strict=True):
        name = check_name(title)
        if name in columns:
            raise InputError(f"{source}: two columns are named `{name}`. Rename or remove one.")
        if not name or title.startswith("__index_level"):
            continue
        if pa.types.is_nested(column.type):
            nested.append(name)
            continue
        texts = column.cast("string")
        columns[name] = [(cell or "").strip() for cell in texts.to_pylist()]
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            # By its shortest digits, so that a float32 of 0.1 is 0.1 and not 0.10000000149.
            values = texts.cast("float64").to_numpy()
            numbers[name] = np.where(abs(values) <= LARGEST, values, np.nan)
    lines = list(range(1, table.num_rows + 1))
    return ResultsTable(source, "row", ",", lines, columns, tuple(_nested_note(nested)), numbers)
