"""The answer to a user's SQL, as a table, CSV, JSON or Parquet, streamed in flat memory."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from abtrial.errors import InputError
from abtrial.report.exports import csv_line
from abtrial.store.lake import Lake
from abtrial.store.snapshot import Snapshot
from abtrial.text import printable

TABLE_ROWS = 1000
_HELP = "The views are results, runs, trials, steps, scores, findings and comparisons."


def write_answer(lake: Lake, sql: str, format_: str, path: Path) -> None:
    def write(snapshot: Snapshot) -> None:
        with _batches(snapshot, sql) as (names, batches), path.open("wb") as file:
            if format_ == "parquet":
                schema = batches.schema.empty_table().rename_columns(names).schema
                with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                    for batch in batches:
                        writer.write_batch(batch.rename_columns(names))
            else:
                lines = (_csv if format_ == "csv" else _json)(names, _rows(batches))
                file.writelines(line.encode() for line in lines)

    with _explained():
        lake.read(write)


def print_answer(console: Console, lake: Lake, sql: str) -> bool:
    """Print the first `TABLE_ROWS` rows, and return whether there were more."""

    def read(snapshot: Snapshot) -> tuple[list[str], list[list[Any]]]:
        with _batches(snapshot, sql) as (names, batches):
            return names, list(islice(_rows(batches), TABLE_ROWS + 1))

    with _explained():
        names, rows = lake.read(read)
    names = [printable(name) for name in names]
    texts = [[_text(value) for value in row] for row in rows[:TABLE_ROWS]]
    widths = [max(map(cell_len, column)) for column in zip(names, *texts, strict=True)]
    if not console.is_terminal:
        console.width = sum(min(width, 400) + 2 for width in widths)
    if rows and sum(min(width, 24) + 2 for width in widths) > console.width:
        table = Table.grid(padding=(0, 2))  # too wide: a row becomes a block of lines
        table.add_column(style="bold", overflow="fold")
        table.add_column(overflow="fold")
        for row in texts:
            for pair in (*zip(names, row, strict=True), ("", "")):
                table.add_row(*pair)
    else:
        table = Table(box=None, pad_edge=False)
        for place, name in enumerate(names):
            numeric = any(type(row[place]) in (int, float) for row in rows)
            table.add_column(name, justify="right" if numeric else "left", overflow="fold")
        for row in texts:
            table.add_row(*row)
    console.print(table)
    return len(rows) > TABLE_ROWS


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError, OverflowError) as error:
        hint = f"\n{_HELP}" if isinstance(error, duckdb.CatalogException) else ""
        raise InputError(f"The query failed. {error}{hint}") from None


@contextmanager
def _batches(snapshot: Snapshot, sql: str) -> Iterator[tuple[list[str], pa.RecordBatchReader]]:
    """Columns of the same name are numbered, since JSON and Parquet would lose one."""
    with snapshot.connect(sql) as connection:
        kinds = {statement.type.name for statement in connection.extract_statements(sql)}
        if not kinds or kinds & {"LOAD", "UPDATE_EXTENSIONS", "ATTACH", "COPY", "EXPORT"}:
            raise InputError(
                "Give a query, such as `SELECT * FROM results`. To save its answer, add --out; for "
                "extensions or other databases, load lake/views.sql into your own DuckDB."
            )
        relation = connection.sql(sql)
        names: list[str] = []
        for name in relation.columns:
            numbered = (f"{name}_{n}" if n else name for n in range(len(relation.columns)))
            names.append(next(free for free in numbered if free not in names))
        yield names, relation.to_arrow_reader(10_000)


def _rows(batches: pa.RecordBatchReader) -> Iterator[list[Any]]:
    for batch in batches:
        columns = (column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns)
        yield from ([_plain(value) for value in row] for row in zip(*columns, strict=True))


def _plain(value: Any) -> Any:
    """A JSON value. DuckDB gives a sum of integers as a decimal, and JSON has no NaN."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case date() | time():
            return value.isoformat()
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.15g}S"
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
    return str(value)


def _csv(names: list[str], rows: Iterator[list[Any]]) -> Iterator[str]:
    yield csv_line(names)
    yield from map(csv_line, rows)


def _json(names: list[str], rows: Iterator[list[Any]]) -> Iterator[str]:
    yield "["
    for number, row in enumerate(rows):
        yield ("," if number else "") + "\n  " + json.dumps(dict(zip(names, row, strict=True)))
    yield "\n]\n"


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.15g}"
    if value is None:
        return "NULL"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
