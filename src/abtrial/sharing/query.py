"""The answer to a user's SQL, as a table, CSV, JSON or Parquet, streamed in flat memory."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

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
from abtrial.store.views import VIEW_NAMES
from abtrial.text import printable

MAX_TABLE_ROWS = 1000
_BATCH_ROWS = 10_000
_REFUSED_STATEMENTS = {"LOAD", "UPDATE_EXTENSIONS", "ATTACH", "COPY", "EXPORT"}


def write_answer(lake: Lake, sql: str, format_: str, path: Path) -> None:
    """Run the query, and write all its rows to a file as `csv`, `json` or `parquet`."""

    def write(snapshot: Snapshot) -> None:
        with _run_query(snapshot, sql) as (names, batches), path.open("wb") as file:
            if format_ == "parquet":
                _write_parquet(file, names, batches)
            elif format_ == "csv":
                file.writelines(map(str.encode, _csv_lines(names, _rows(batches))))
            else:
                file.writelines(map(str.encode, _json_lines(names, _rows(batches))))

    with _explaining_errors():
        lake.read(write)


def print_answer(console: Console, lake: Lake, sql: str) -> bool:
    """Print the first `MAX_TABLE_ROWS` rows, and return whether there were more."""

    def read(snapshot: Snapshot) -> tuple[list[str], list[list[Any]]]:
        with _run_query(snapshot, sql) as (names, batches):
            return names, list(islice(_rows(batches), MAX_TABLE_ROWS + 1))

    with _explaining_errors():
        names, rows = lake.read(read)
    names = list(map(printable, names))
    texts = [list(map(_format_cell, row)) for row in rows[:MAX_TABLE_ROWS]]
    widths = [max(map(cell_len, column)) for column in zip(names, *texts, strict=True)]
    if not console.is_terminal:
        console.width = _table_width(widths, max_column=400)
    if rows and _table_width(widths, max_column=24) > console.width:
        console.print(_as_blocks(names, texts))
    else:
        console.print(_as_columns(names, rows, texts))
    return len(rows) > MAX_TABLE_ROWS


def _table_width(widths: Sequence[int], max_column: int) -> int:
    return sum(min(width, max_column) + 2 for width in widths)


def _as_columns(names: list[str], rows: list[list[Any]], texts: list[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(names):
        is_numeric = any(type(row[index]) in (int, float) for row in rows)
        table.add_column(name, justify="right" if is_numeric else "left", overflow="fold")
    for row in texts:
        table.add_row(*row)
    return table


def _as_blocks(names: list[str], texts: list[list[str]]) -> Table:
    """Lay out each row as a block with a line per column, for a table that would be too wide."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for row in texts:
        for name, text in zip(names, row, strict=True):
            table.add_row(name, text)
        table.add_row("", "")
    return table


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError, OverflowError) as error:
        message = f"The query failed. {error}"
        if isinstance(error, duckdb.CatalogException):
            message += f"\nThe views are {', '.join(VIEW_NAMES[:-1])} and {VIEW_NAMES[-1]}."
        raise InputError(message) from None


@contextmanager
def _run_query(snapshot: Snapshot, sql: str) -> Iterator[tuple[list[str], pa.RecordBatchReader]]:
    """Yield the answer's column names, and a reader of its rows."""
    with snapshot.connect(sql) as connection:
        kinds = {statement.type.name for statement in connection.extract_statements(sql)}
        if not kinds or kinds & _REFUSED_STATEMENTS:
            raise InputError(
                "Give a query, such as `SELECT * FROM results`. To save its answer, add --out; for "
                "extensions or other databases, load lake/views.sql into your own DuckDB."
            )
        relation = connection.sql(sql)
        yield _unique_names(relation.columns), relation.to_arrow_reader(_BATCH_ROWS)


def _unique_names(columns: Sequence[str]) -> list[str]:
    """Add numbers to repeated names, since JSON and Parquet would keep only one such column."""
    names: list[str] = []
    for column in columns:
        name = column
        number = 0
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


def _write_parquet(file: BinaryIO, names: list[str], batches: pa.RecordBatchReader) -> None:
    schema = batches.schema.empty_table().rename_columns(names).schema
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(names))


def _rows(batches: pa.RecordBatchReader) -> Iterator[list[Any]]:
    for batch in batches:
        columns = [column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns]
        for row in zip(*columns, strict=True):
            yield list(map(_json_value, row))


def _json_value(value: Any) -> Any:
    """Convert a value from DuckDB into one that JSON can hold."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            # DuckDB gives a sum of integers as a decimal.
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case date() | time():
            return value.isoformat()
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.15g}S"
        case dict():
            return {str(key): _json_value(item) for key, item in value.items()}
        case list():
            return list(map(_json_value, value))
    return str(value)


def _csv_lines(names: list[str], rows: Iterator[list[Any]]) -> Iterator[str]:
    yield csv_line(names)
    yield from map(csv_line, rows)


def _json_lines(names: list[str], rows: Iterator[list[Any]]) -> Iterator[str]:
    yield "["
    separator = ""
    for row in rows:
        yield f"{separator}\n  {json.dumps(dict(zip(names, row, strict=True)))}"
        separator = ","
    yield "\n]\n"


def _format_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.15g}"
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False)
    return printable(value)
