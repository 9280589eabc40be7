"""A fixed list of files, read as records or through SQL."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from abtrial.errors import DamagedFile, InputError, is_interrupt
from abtrial.model.record import Record
from abtrial.model.results import TrialResult
from abtrial.store.files import (
    ByTrial,
    Layout,
    read_columns,
    read_groups,
    read_staged,
    revision_of,
    run_of,
    staged_ending,
)
from abtrial.store.schema import (
    FINDINGS,
    GATES,
    NEWER_FORMAT,
    PER_TRIAL,
    RUNS,
    SCORES,
    STEPS,
    TABLE_OF,
    TABLES,
    TRIALS,
    Row,
    Table,
)
from abtrial.store.views import (
    KNOWN_FORMAT,
    STEPS_FOLLOW,
    connect,
    declared,
    literal,
    path_literal,
    results_sql,
    scan,
    steps_sql,
)

R = TypeVar("R", bound=Record)
Params = Sequence[Any] | Mapping[str, Any] | None


@dataclass
class Snapshot:
    """Some runs as they stood at one moment. A staged trial hides a published one of its id."""

    files: dict[Table, list[Path]]
    """Each run's newest revision, and all its revisions of `steps`."""
    staged: dict[str, Path] = field(default_factory=dict)
    unpublished: list[Row] = field(default_factory=list)
    """Rows of `runs` that no file holds yet."""
    flat: Path | None = None
    """A copy of `results`, which answers for the runs that have not changed since it was made."""

    @classmethod
    def published(cls, layout: Layout, revisions: Mapping[str, int]) -> "Snapshot":
        files = {
            table: [
                layout.published(table, run_id, number)
                for run_id, newest in sorted(revisions.items())
                for number in (range(1, newest + 1) if table is STEPS else [newest])
            ]
            for table in TABLES
        }
        return cls(files | {GATES: [path for path in files[GATES] if path.exists()]})

    def parts(self, table: Table, trial_id: str | None = None) -> Iterator[pa.Table]:
        """The published rows, a group at a time."""
        hidden = pa.array(self.staged if table in PER_TRIAL else [], pa.string())
        for path in self.files[table]:
            for part in read_groups(path, trial_id):
                if trial_id:
                    part = part.filter(pc.equal(part["trial_id"], trial_id))
                if len(hidden):
                    part = part.filter(pc.invert(pc.is_in(part["trial_id"], hidden)))
                if table is STEPS and part.num_rows and len(self.files[STEPS]) > 1:
                    # A trial that ran again has newer steps in a later file.
                    here = pc.equal(self.trials["steps_revision"], part["revision"][0])
                    current = self.trials["trial_id"].filter(here)
                    part = part.filter(pc.is_in(part["trial_id"], current))
                yield part

    @cached_property
    def trials(self) -> pa.Table:
        """The `trial_id`, `steps_revision` and `ending` of the published trials."""
        columns = ["trial_id", "steps_revision", "ending"]
        found = [read_columns(path, columns) for path in self.files[TRIALS]]
        return pa.concat_tables([TRIALS.schema.empty_table().select(columns), *found])

    def endings(self) -> dict[str, str]:
        """By trial, staged or published."""
        found = self.trials.to_pydict()
        staged = {trial_id: staged_ending(path) for trial_id, path in self.staged.items()}
        return dict(zip(found["trial_id"], found["ending"], strict=True)) | staged

    def rows(self, record: type[R], **equal: object) -> Iterator[R]:
        """Stream the rows whose columns have the given values. A trial's rows come together."""
        table, trial_id = TABLE_OF[record], cast(str | None, equal.get("trial_id"))
        staged = (
            read_staged(path, table)[0]
            for staged_id, path in self.staged.items()
            if table in PER_TRIAL and trial_id in (None, staged_id)
        )
        unpublished = [pa.Table.from_pylist(self.unpublished, RUNS.schema)] if table is RUNS else []
        for part in chain(self.parts(table, trial_id), staged, unpublished):
            for column, value in equal.items():
                part = part.filter(pc.equal(part[column], value))
            for batch in part.to_batches(max_chunksize=1000):
                yield from (cast(R, table.load(row)) for row in batch.to_pylist())

    def results(self) -> Iterator[TrialResult]:
        """Stream whole trials, in linear time and flat memory."""
        others = (STEPS, SCORES, FINDINGS)
        found = [ByTrial(self.files[table]) for table in others]
        for part in self.parts(TRIALS):
            for row in part.to_pylist():
                revisions = (row["steps_revision"], row["revision"], row["revision"])
                tables = (f.rows(row["trial_id"], r) for f, r in zip(found, revisions, strict=True))
                yield _result([row], *tables)
        for path in self.staged.values():
            yield _result(*(part.to_pylist() for part in read_staged(path, TRIALS, *others)))

    def query(self, sql: str, params: Params = None) -> pa.Table:
        with self.connect(sql) as connection:
            return connection.sql(sql, params=params).to_arrow_table()

    @contextmanager
    def connect(self, sql: str = "") -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection with the views that `sql` needs: making a view opens all its files."""
        names = [*(table.name for table in TABLES), "results"]
        words = set(re.findall(r"\w+", sql.lower()))
        if words.isdisjoint(names) or words & {"show", "information_schema", "duckdb_columns"}:
            words |= set(names)
        with connect() as connection, self._explained():
            connection.execute("SET parquet_metadata_cache = true")
            if self.staged or self.unpublished:
                connection.execute("ATTACH ':memory:' AS live")
            if self.staged:
                ids = pa.table({"trial_id": list(self.staged)})
                connection.from_arrow(ids).create("live.staged")
            if self.unpublished:
                rows = pa.Table.from_pylist(self.unpublished, RUNS.schema)
                connection.from_arrow(rows).create("live.runs")
            for table in TABLES:
                if table.name in words:
                    connection.execute(f"CREATE VIEW {table.name} AS {self._view(table)}")
            if "results" in words:
                connection.execute(f"CREATE VIEW results AS {self._select_results(connection)}")
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn DuckDB's complaint into ours, if the fault lies in one of our files."""
        try:
            yield
        except (duckdb.Error, OSError) as error:
            if NEWER_FORMAT in str(error):
                raise InputError(NEWER_FORMAT) from None
            staged = filter(Path.exists, self.staged.values())  # the others were just published
            for path in chain(*self.files.values(), staged):
                if f"{path.parent.name}/{path.name}" in str(error).partition("\n")[0]:
                    raise DamagedFile(path) from None
            raise
        except RuntimeError as error:
            if is_interrupt(error):
                raise KeyboardInterrupt from None
            raise

    def _select_results(self, connection: duckdb.DuckDBPyConnection) -> str:
        held, unchanged = self._in_flat(connection)
        parts = []
        if self.flat and unchanged:
            ids = ", ".join(map(literal, unchanged))
            only = "" if len(unchanged) == held else f" WHERE run_id IN ({ids})"
            parts.append(f"FROM {_scan([self.flat])}{only}")
        files = {t: [p for p in self.files[t] if run_of(p) not in unchanged] for t in TABLES}
        rest = replace(self, files=files)
        if files[RUNS] or self.staged or not parts:
            names = f"SELECT DISTINCT check_name FROM ({rest._select(SCORES)})"
            checks = [name for (name,) in connection.execute(names).fetchall()]
            tables = ", ".join(f"{t.name} AS ({rest._select(t)})" for t in (RUNS, TRIALS, SCORES))
            select = results_sql(checks, "trials t USING (run_id)", "scores")
            parts.append(f"(WITH {tables} {select})")
        return " UNION ALL BY NAME ".join(parts)

    def _in_flat(self, connection: duckdb.DuckDBPyConnection) -> tuple[int, set[str]]:
        """How many runs the flat copy holds, and those for which it is up to date."""
        if not self.flat:
            return 0, set()
        try:
            made = self.flat.stat().st_mtime_ns
            sql = f"SELECT DISTINCT run_id, revision FROM {_scan([self.flat])} WHERE {KNOWN_FORMAT}"
            held = dict(connection.execute(sql).fetchall())
        except (OSError, duckdb.Error):
            return 0, set()  # it is only a copy
        changed = {path.parent.parent.name for path in self.staged.values()}
        for path in (*self.files[RUNS], *self.files[TRIALS], *self.files[SCORES]):
            if held.get(run_of(path)) != revision_of(path) or path.stat().st_mtime_ns > made:
                changed.add(run_of(path))
        return len(held), set(map(run_of, self.files[RUNS])) - changed

    def _view(self, table: Table) -> str:
        if table is TRIALS:
            return f"SELECT * REPLACE ({STEPS_FOLLOW}) FROM ({self._select(TRIALS)})"
        return self._select(table)

    def _select(self, table: Table) -> str:
        """The declared columns come first, so that they exist whichever files do."""
        parts = [declared(table)]
        live = self.staged and table in PER_TRIAL
        if self.files[table]:
            select = f"SELECT * FROM {_scan(self.files[table])} WHERE {KNOWN_FORMAT}"
            if table is STEPS:
                select = steps_sql(f"({self._select(TRIALS)}) t", f"({select})")
            elif live:
                select += " AND trial_id NOT IN (FROM live.staged)"
            parts.append(select)
        if live:
            staged = _scan(self.staged.values())
            parts.append(f"SELECT unnest({table.name}, max_depth := 2) FROM {staged}")
        if table is RUNS and self.unpublished:
            parts.append("FROM live.runs")
        return " UNION ALL BY NAME ".join(parts)


def _scan(paths: Iterable[Path]) -> str:
    return scan(f"[{', '.join(map(path_literal, paths))}]")


def _result(
    trial: list[Row], steps: list[Row], scores: list[Row], findings: list[Row]
) -> TrialResult:
    return TrialResult.model_validate(
        {
            "trial": TRIALS.load(trial[0]),
            "steps": [STEPS.load(row) for row in steps],
            "scores": [SCORES.load(row) for row in scores],
            "findings": [FINDINGS.load(row) for row in findings],
        }
    )
