"""Parquet schemas derived from the records, and the conversion of rows both ways."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pyarrow as pa
from pydantic_core import to_jsonable_python

from abtrial.model.record import Record
from abtrial.model.results import (
    FORMAT_VERSION,
    ComparisonRow,
    FindingRow,
    GateRow,
    RunRow,
    ScoreRow,
    StepRow,
    TrialRow,
)
from abtrial.text import storable

Row = dict[str, Any]
UNPUBLISHED = 0
"""The `revision` of rows that are only staged."""
NEWER_FORMAT = (
    f"This lake holds data in a format newer than {FORMAT_VERSION}. Upgrade abtrial to read it."
)


@dataclass(frozen=True)
class Kind:
    """How a Python type is stored."""

    arrow: pa.DataType
    sql: str
    store: Callable[[Any], Any] = lambda value: value
    load: Callable[[Any], Any] = lambda value: value


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    description: str


def _json(value: object) -> str:
    return storable(json.dumps(value, ensure_ascii=False, default=to_jsonable_python))


TEXT = Kind(pa.string(), "VARCHAR", storable)
INTEGER = Kind(pa.int64(), "BIGINT")
JSON = Kind(pa.string(), "VARCHAR", _json, json.loads)
_SIMPLE = {
    str: TEXT,
    int: INTEGER,
    float: Kind(pa.float64(), "DOUBLE"),
    bool: Kind(pa.bool_(), "BOOLEAN"),
    datetime: Kind(pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
}


def kind_of(annotation: Any) -> Kind:
    """Tuples are lists, dictionaries of simple values are maps, and all else is JSON text."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        (only,) = {kind_of(arg) for arg in args if arg is not NoneType}
        return only
    if origin is Literal:
        return _SIMPLE[type(args[0])]
    if origin is tuple and (item := kind_of(args[0])) in _SIMPLE.values():
        return Kind(pa.list_(item.arrow), f"{item.sql}[]", lambda xs: [item.store(x) for x in xs])
    if origin is dict and (item := kind_of(args[1])) in _SIMPLE.values():
        key = kind_of(args[0])
        return Kind(
            pa.map_(key.arrow, item.arrow),
            f"MAP({key.sql}, {item.sql})",
            lambda pairs: list({key.store(k): item.store(v) for k, v in pairs.items()}.items()),
            dict,
        )
    return _SIMPLE.get(annotation, JSON)


@dataclass(frozen=True)
class Table:
    """A record's fields, between the columns that the lake adds."""

    name: str
    record: type[Record]
    extra: tuple[Column, ...] = ()

    @cached_property
    def fields(self) -> list[Column]:
        found = sorted(self.record.model_fields.items(), key=lambda item: item[0] != "trial_id")
        return [Column(name, kind_of(f.annotation), f.description or "") for name, f in found]

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column("run_id", TEXT, "The run."),
            Column("revision", INTEGER, "Counts the run's publications from 1."),
            *self.fields,
            *self.extra,
            Column("format_version", INTEGER, "The version of the lake's format."),
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.kind.arrow) for column in self.columns])

    def store(self, record: Record, **given: Any) -> Row:
        """The record as a row. `given` adds columns that it lacks."""
        values = vars(record)
        row = {
            column.name: column.kind.store(value)
            for column in self.fields
            if (value := values.get(column.name)) is not None
        }
        return {**row, **given, "format_version": FORMAT_VERSION}

    def load(self, row: Row) -> Record:
        """A column that an older file lacks takes its field's default."""
        values = dict.fromkeys(self._required)
        for column in self.fields:
            if (value := row.get(column.name)) is not None:
                values[column.name] = column.kind.load(value)
        return self.record.model_validate(values)

    @cached_property
    def _required(self) -> list[str]:
        return [name for name, field in self.record.model_fields.items() if field.is_required()]


_STEPS_REVISION = Column("steps_revision", INTEGER, "The revision that holds the trial's steps.")

RUNS = Table("runs", RunRow)
TRIALS = Table("trials", TrialRow, (_STEPS_REVISION,))
STEPS = Table("steps", StepRow)
SCORES = Table("scores", ScoreRow)
FINDINGS = Table("findings", FindingRow)
COMPARISONS = Table("comparisons", ComparisonRow)
GATES = Table("gates", GateRow)
"""A revision of the first release has no file of it."""
TABLES = (RUNS, TRIALS, STEPS, SCORES, FINDINGS, COMPARISONS, GATES)
PER_TRIAL = (TRIALS, STEPS, SCORES, FINDINGS)
TABLE_OF = {table.record: table for table in TABLES}
