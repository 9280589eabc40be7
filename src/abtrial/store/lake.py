"""The one way into a data folder's results."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

import duckdb
import pyarrow as pa
from filelock import FileLock
from pydantic import ValidationError

from abtrial.errors import DamagedFile, InputError
from abtrial.model.record import Record
from abtrial.model.redaction import redact
from abtrial.model.results import FindingRow, GateRow, RunRow, ScoreRow, TrialResult, TrialRow
from abtrial.model.run import Run
from abtrial.store.catalog import CatalogEntry, read_catalog
from abtrial.store.files import Layout, read_staged, staged_ending, write_staged
from abtrial.store.folder import RunFolder
from abtrial.store.revision import Revision, run_row, settle
from abtrial.store.schema import FINDINGS, GATES, RUNS, SCORES, TRIALS, UNPUBLISHED, Table
from abtrial.store.snapshot import Params, R, Snapshot

T = TypeVar("T")


class RunSummary(Record):
    """A line in the list of runs."""

    run_id: str
    revision: int
    """The newest committed one; 0 if the run was never published."""
    experiment: str
    started_at: datetime
    rehearsal: bool
    planned: int
    finished: int
    """Staged or published, less those that were interrupted or ended in `variant_error`."""
    state: Literal["finished", "unfinished", "unpublished"]
    """`unfinished` lacks trials; `unpublished` has them all, but not all are in the lake."""


class Lake:
    """Published revisions, and the trials staged since. It holds no state, so threads share it."""

    def __init__(self, data: Path | str) -> None:
        self.data = Path(data).resolve()
        self._layout = Layout(self.data)

    def runs(self, experiment: str | None = None) -> list[RunSummary]:
        """Oldest first, with those that were never published."""
        published = {entry.run_id: entry._asdict() for entry in self.catalog()}
        found = []
        for run_id in {*published, *self._begun()}:
            row, staged = published.get(run_id), self.staged(run_id)
            if row is None or staged:
                run = self._as_begun(run_id) or self.run(run_id)
                now = run_row(run, self.snapshot(run_id).endings().values())
                row = {**dict(now), "revision": row["revision"] if row else UNPUBLISHED}
            finished = row["finished_trials"]
            whole = "unpublished" if staged or not row["revision"] else "finished"
            found.append(
                RunSummary(
                    run_id=run_id,
                    planned=row["planned_trials"],
                    finished=finished,
                    state="unfinished" if finished < row["planned_trials"] else whole,
                    **{k: row[k] for k in ("revision", "experiment", "started_at", "rehearsal")},
                )
            )
        found.sort(key=lambda run: (run.started_at, run.run_id))
        return [run for run in found if experiment in (None, run.experiment)]

    def catalog(self) -> list[CatalogEntry]:
        """The published runs, oldest first."""
        return read_catalog(self._layout)

    def gates(self, run_id: str) -> list[GateRow]:
        """Those of the run's newest revision, which a night must have."""
        path = self._layout.published(GATES, run_id, self.revision(run_id))
        return list(Snapshot({GATES: [path]}).rows(GateRow))

    def resolve(self, run: str, experiment: str | None = None) -> str:
        """The id that a run's id, a unique prefix of it or `latest` stands for."""
        if run == "latest" or experiment:
            ids = [summary.run_id for summary in self.runs(experiment)]
        else:  # no other run's files are opened, so damage to them is no obstacle
            ids = sorted({*self._layout.revisions(), *self._begun()})
        among = f" of experiment {experiment!r}" if experiment else ""
        if not ids:
            raise InputError(
                f"There are no runs{among} in {self.data}. List them with `abtrial runs`, make one"
                " with `abtrial run`, or point ABTRIAL_DATA at another folder."
            )
        if run == "latest":
            return ids[-1]
        matches = [run] if run in ids else [id_ for id_ in ids if run and id_.startswith(run)]
        if not matches:
            raise InputError(f"No run{among} matches {run!r}. List them with `abtrial runs`.")
        if len(matches) > 1:
            raise InputError(
                f"{run!r} matches {len(matches)} runs, such as {' and '.join(matches[-2:])}."
                " Give more of the id."
            )
        return matches[0]

    def run(self, run_id: str) -> Run:
        """Return the run as last committed, or as it was begun, with its credentials hidden."""
        # Earlier releases stored the values themselves.
        return redact(Run.model_validate(next(self.rows(RunRow, run_id)).definition))

    def revision(self, run_id: str) -> int:
        """The newest committed revision, or 0."""
        return self._layout.revisions().get(run_id, UNPUBLISHED)

    def rows(self, record: type[R], run_id: str, **equal: object) -> Iterator[R]:
        """Stream a run's rows, staged ones too, whose columns have the given values."""
        return self.snapshot(run_id).rows(record, **equal)

    def query(self, sql: str, params: Params = None, run_id: str | None = None) -> pa.Table:
        """SQL over the views, with runs in progress. `run_id` opens that run's files only."""
        return self.read(lambda snapshot: snapshot.query(sql, params), run_id)

    def read(self, reader: Callable[[Snapshot], T], run_id: str | None = None) -> T:
        """Call `reader`, and again if a publish changed a file under it."""
        while True:
            snapshot, flat = self.snapshot(run_id), self._flat_version()
            snapshot.flat = None if run_id else self._layout.flat
            try:
                answer = reader(snapshot)
                if run_id or flat == self._flat_version():
                    return answer
            except (duckdb.Error, pa.ArrowException, OSError):
                if flat == self._flat_version() and all(map(Path.exists, snapshot.staged.values())):
                    raise

    def _flat_version(self) -> tuple[int, int] | None:
        try:
            found = self._layout.flat.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns

    def snapshot(self, run_id: str | list[str] | None = None, live: bool = True) -> Snapshot:
        """One run, some or all, as they stand now. Without `live`, only what is published."""
        layout, wanted = self._layout, [run_id] if isinstance(run_id, str) else run_id
        while True:
            revisions = layout.revisions()
            ids = sorted({*revisions, *self._begun()}) if wanted is None else wanted
            staged = {id_: layout.staged(id_) if live else {} for id_ in ids}
            if revisions == layout.revisions():  # else a publish may have moved staged trials
                break
        found = Snapshot.published(layout, {id_: revisions[id_] for id_ in ids if id_ in revisions})
        for id_ in ids:
            found.staged |= staged[id_]
            if live and id_ not in revisions and (run := self._as_begun(id_)):
                endings = [staged_ending(path) for path in staged[id_].values()]
                row = run_row(run, endings)
                found.unpublished.append(RUNS.store(row, run_id=id_, revision=UNPUBLISHED))
        return found

    def stage(self, run_id: str, result: TrialResult) -> None:
        """Keep a finished trial until the next revision. It replaces any trial of its id."""
        write_staged(self._layout.staging(run_id), run_id, result)

    def staged(self, run_id: str) -> set[str]:
        return set(self._layout.staged(run_id))

    def finished(self, run_id: str) -> set[str]:
        """The ids of the trials that are staged or published, whatever their ending."""
        return set(self.snapshot(run_id).endings())

    @contextmanager
    def revise(
        self,
        run: Run,
        reason: str,
        *,
        trials: Iterable[TrialRow] | None = None,
        scores: Iterable[ScoreRow] | None = None,
        findings: Iterable[FindingRow] | None = None,
    ) -> Iterator[Revision]:
        """Draft the next revision: the last one, with the staged trials.

        Rows that are given replace the run's whole table. They are consumed in the order of the
        arguments. Leaving the block without `commit` changes nothing.
        """
        given: dict[Table, Iterable[Record] | None] = {
            TRIALS: trials,
            SCORES: scores,
            FINDINGS: findings,
        }
        replaced = {table: rows for table, rows in given.items() if rows is not None}
        read_catalog(self._layout, skip_damaged=True)  # refuses a newer format
        with self._publishing(run.run_id):
            try:
                yield Revision(self._layout, run, reason, self.snapshot(run.run_id), replaced)
            finally:
                settle(self._layout, run.run_id)

    def recover(self, run_id: str) -> list[Path]:
        """For the run's owner: finish a publish that was cut off, and set damaged trials aside.

        Gives the staged files that could not be read. Their trials are scored again.
        """
        damaged = []
        with self._publishing(run_id):
            for path in self._layout.staging(run_id).glob("*.parquet"):
                try:
                    read_staged(path, TRIALS)
                except DamagedFile:
                    damaged.append(path)
                    path.rename(path.with_suffix(".damaged"))
        return damaged

    @contextmanager
    def _publishing(self, run_id: str) -> Iterator[None]:
        with FileLock(RunFolder(self.data, run_id).path / "publish.lock"):
            settle(self._layout, run_id)
            yield

    def _begun(self) -> list[str]:
        names = (path.parent.name for path in self.data.glob("runs/*/run.json"))
        return [name for name in names if RunFolder(self.data, name).exists]

    def _as_begun(self, run_id: str) -> Run | None:
        folder = RunFolder(self.data, run_id)
        try:
            return folder.read()
        except (FileNotFoundError, PermissionError):
            return None
        except ValidationError:
            raise InputError(
                f"{folder.path / 'run.json'} is damaged, or was written by a newer abtrial."
                " Upgrade, or move the run's folder away."
            ) from None
