"""Where the lake's files lie, and how one is read or written in flat memory."""

import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from abtrial.errors import DamagedFile, InputError
from abtrial.model.results import FORMAT_VERSION, TrialResult
from abtrial.store.schema import (
    FINDINGS,
    NEWER_FORMAT,
    PER_TRIAL,
    SCORES,
    STEPS,
    TRIALS,
    UNPUBLISHED,
    Row,
    Table,
)

GROUP_BYTES = 4 * 2**20
"""A row group is the most that is held in memory, and the least that is read for one trial."""


@dataclass(frozen=True)
class Layout:
    """The paths under one data folder."""

    data: Path

    @property
    def lake(self) -> Path:
        return self.data / "lake"

    def published(self, table: Table, run_id: str, revision: int) -> Path:
        return self.data / f"lake/{table.name}/{run_id}.{revision:04}.parquet"

    def revisions(self) -> dict[str, int]:
        """The newest committed revision of each run."""
        newest: dict[str, int] = {}
        folder = self.lake / "runs"
        for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208 (a tenth of the time)
            if name.endswith(".parquet"):
                run_id, _, number = name.removesuffix(".parquet").rpartition(".")
                if number.isdecimal():
                    newest[run_id] = max(int(number), newest.get(run_id, 0))
                elif not name.startswith("."):
                    read_columns(folder / name, [])  # a newer format may name its files otherwise
        return newest

    @property
    def flat(self) -> Path:
        """A copy of the `results` view. It is replaced, so it lies outside the lake."""
        return self.data / "results.parquet"

    def draft(self, run_id: str) -> Path:
        """Inside the lake, so that publishing is a rename on one file system."""
        return self.lake / ".drafts" / run_id

    def staging(self, run_id: str) -> Path:
        return self.data / "runs" / run_id / "staged"

    def staged(self, run_id: str) -> dict[str, Path]:
        """The newest staged file of each trial, in the order of their ids."""
        folder = self.staging(run_id)
        paths = sorted(folder.glob("*.parquet")) if folder.exists() else []
        return dict(sorted({staged_trial(path): path for path in paths}.items()))


def run_of(path: Path) -> str:
    return path.name.rsplit(".", 2)[0]


def revision_of(path: Path) -> int:
    return int(path.name.rsplit(".", 2)[1])


def staged_trial(path: Path) -> str:
    return unquote(path.stem.rpartition(".")[0])


def staged_ending(path: Path) -> str:
    """In the name, so that progress can be counted without opening a file."""
    return path.stem.rpartition("-")[2]


def write_staged(folder: Path, run_id: str, result: TrialResult) -> None:
    """One file of one row, with a list of rows for each table, so a trial lands whole or not."""
    trial_id, ending = result.trial.trial_id, result.trial.ending
    keys = {"run_id": run_id, "revision": UNPUBLISHED, "trial_id": trial_id}
    rows = {
        TRIALS: [TRIALS.store(result.trial, steps_revision=UNPUBLISHED, **keys)],
        STEPS: [STEPS.store(step, **keys) for step in result.steps],
        SCORES: [SCORES.store(score, **keys) for score in result.scores],
        FINDINGS: [FINDINGS.store(finding, **keys) for finding in result.findings],
    }
    nested = pa.table(
        {t.name: pa.array([rows[t]], pa.list_(pa.struct(t.schema))) for t in PER_TRIAL}
    )
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    pq.write_table(nested, draft, use_dictionary=False, write_statistics=False, store_schema=False)
    flush(draft)
    draft.replace(folder / f"{quote(trial_id, safe='')}.{time.time_ns()}-{ending}.parquet")


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except (pa.ArrowInvalid, OSError):
        if path.parent.name == "staged" and not path.exists():
            raise  # it has just been published: the reader starts again
        raise DamagedFile(path) from None


def _footer(path: Path) -> pq.FileMetaData:
    with _open(path) as file:
        return file.metadata


def known(part: pa.Table) -> pa.Table:
    """The rows, unless their format is newer than ours."""
    if part.num_rows and pc.max(part["format_version"]).as_py() > FORMAT_VERSION:
        raise InputError(NEWER_FORMAT)
    return part


def read_staged(path: Path, *tables: Table) -> list[pa.Table]:
    names = [table.name for table in tables]
    with _open(path) as file:
        nested = file.read(names, use_threads=False).select(names)
    return [known(pa.Table.from_struct_array(rows.chunk(0).flatten())) for rows in nested.columns]


def read_columns(path: Path, columns: list[str]) -> pa.Table:
    with _open(path) as file:
        found = file.read([*columns, "format_version"], use_threads=False)
    return known(found).select(columns)


def read_groups(path: Path, trial_id: str | None = None) -> Iterator[pa.Table]:
    """A file's row groups, less those that cannot hold `trial_id`."""
    with _open(path) as file:
        position = file.schema.names.index("trial_id") if trial_id else 0
        for group in range(file.num_row_groups):
            bounds = file.metadata.row_group(group).column(position).statistics
            bounded = bounds and bounds.has_min_max
            if not (trial_id and bounded) or bounds.min <= trial_id <= bounds.max:
                yield known(file.read_row_group(group, use_threads=False))


class ByTrial:
    """Finds a trial's rows in some files. Taken in the files' order, each group is read once."""

    def __init__(self, paths: list[Path]) -> None:
        self._places: dict[tuple[str, int], list[tuple[Path, int]]] = {}
        self._footers = {path: _footer(path) for path in paths}
        self._group = lru_cache(maxsize=4)(self._read)
        for path, footer in self._footers.items():
            for group in range(footer.num_row_groups):
                keys = self._read(path, group, ["trial_id", "revision", "format_version"])
                for trial_id in keys["trial_id"].unique().to_pylist():
                    key = (trial_id, keys["revision"][0].as_py())
                    self._places.setdefault(key, []).append((path, group))

    def rows(self, trial_id: str, revision: int) -> list[Row]:
        groups = (self._group(*place) for place in self._places.get((trial_id, revision), ()))
        parts = (group.filter(pc.equal(group["trial_id"], trial_id)) for group in groups)
        return [row for part in parts for row in part.to_pylist()]

    def _read(self, path: Path, group: int, columns: list[str] | None = None) -> pa.Table:
        with pq.ParquetFile(path, metadata=self._footers[path]) as file:
            return known(file.read_row_group(group, columns, use_threads=False))


def flush(path: Path) -> None:
    """Put a file or folder on the disk, so that a power cut cannot undo the order of writes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Writer:
    """Writes one table's file, and stamps its rows with the run and the revision."""

    def __init__(self, path: Path, table: Table, run_id: str, revision: int) -> None:
        self.path, self.table = path, table
        self.stamps = {"run_id": run_id, "revision": revision}
        self._file = pq.ParquetWriter(path, table.schema, compression="zstd")
        self._parts: list[pa.Table] = []
        self._bytes = 0

    def add_rows(self, rows: list[Row]) -> None:
        self.add(pa.Table.from_pylist(rows, self.table.schema))

    def add(self, part: pa.Table, **given: object) -> None:
        """Columns that `part` lacks are null. `given` sets columns to one value."""
        if not part.num_rows:
            return
        given, held = self.stamps | given, dict(zip(part.column_names, part.columns, strict=True))
        columns = [
            held[field.name]
            if field.name in held and field.name not in given
            else pa.repeat(pa.scalar(given.get(field.name), field.type), part.num_rows)
            for field in self.table.schema
        ]
        self._parts.append(pa.Table.from_arrays(columns, schema=self.table.schema))
        self._bytes += part.get_total_buffer_size() + 1024 * len(columns)  # an array's own weight
        if self._bytes >= GROUP_BYTES:
            self._write()

    def _write(self) -> None:
        if self._parts:
            self._file.write_table(pa.concat_tables(self._parts))
        self._parts, self._bytes = [], 0

    def close(self) -> None:
        self._write()
        self._file.close()
        flush(self.path)
