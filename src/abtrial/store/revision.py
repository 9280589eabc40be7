"""Publishing: every table is drafted out of sight, then renamed into place, `runs` last."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock

from abtrial.errors import InputError
from abtrial.files.data_folder import claim
from abtrial.files.places import write_whole
from abtrial.model.fingerprint import fingerprint
from abtrial.model.identity import variant_hash
from abtrial.model.record import Record
from abtrial.model.redaction import redact
from abtrial.model.results import ComparisonRow, GateRow, RunRow
from abtrial.model.run import Run
from abtrial.model.transcript import FINISHED_ENDINGS
from abtrial.store.catalog import update_catalog
from abtrial.store.destination import may_replace
from abtrial.store.files import (
    Layout,
    Writer,
    flush,
    read_columns,
    read_groups,
    read_staged,
    staged_trial,
)
from abtrial.store.remote import local
from abtrial.store.schema import (
    COMPARISONS,
    GATES,
    PER_TRIAL,
    RUNS,
    SCORES,
    STEPS,
    TABLES,
    TRIALS,
    Table,
)
from abtrial.store.snapshot import Params, R, Snapshot
from abtrial.store.views import FROM_RUNS, FROM_TRIALS, check_columns, views_sql

SEAL = "sealed.json"
"""Marks a draft as whole. It names the revision and the staged files that went into it."""


class Revision:
    """A run's next revision. It can be read at once; nobody else sees it until `commit`."""

    def __init__(
        self,
        layout: Layout,
        run: Run,
        reason: str,
        base: Snapshot,
        replaced: Mapping[Table, Iterable[Record]],
    ) -> None:
        self.run = run
        self.number = layout.revisions().get(run.run_id, 0) + 1
        self._layout, self._draft = layout, layout.draft(run.run_id)
        self._consumed = [  # with the files that newer ones of the same trial hide
            path.name
            for path in layout.staging(run.run_id).glob("*.parquet")
            if (newest := base.staged.get(staged_trial(path))) and path <= newest
        ]
        self._draft.mkdir(parents=True)
        self._write_trials(base, replaced)
        checks: set[str] = set()
        for part in read_groups(self._path(SCORES)):
            checks.update(pc.unique(part["check_name"]).to_pylist())
        endings = read_columns(self._path(TRIALS), ["ending"])["ending"].to_pylist()
        row = run_row(run, endings).model_copy(
            update={"checks": sorted(checks), "reason": reason, "published_at": datetime.now(UTC)}
        )
        row = _with_earlier_hashes(row, run, base)
        with closing(self._writer(RUNS)) as writer:
            writer.add_rows([RUNS.store(row)])
        files = {table: [self._path(table)] for table in TABLES}
        files |= {STEPS: [*base.files[STEPS], self._path(STEPS)], COMPARISONS: [], GATES: []}
        self.snapshot = Snapshot(files)

    def query(self, sql: str, params: Params = None) -> pa.Table:
        """SQL over views of this revision alone."""
        return self.snapshot.query(sql, params)

    def rows(self, record: type[R], **equal: object) -> Iterator[R]:
        return self.snapshot.rows(record, **equal)

    def commit(self, comparisons: Iterable[ComparisonRow], gates: Iterable[GateRow] = ()) -> None:
        for table, rows in ((COMPARISONS, comparisons), (GATES, gates)):
            with closing(self._writer(table)) as writer:
                writer.add_rows([table.store(row) for row in rows])
        seal = self._draft / "seal.tmp"
        seal.write_text(json.dumps({"revision": self.number, "staged": self._consumed}))
        flush(seal)
        seal.replace(self._draft / SEAL)
        flush(self._draft)
        settle(self._layout, self.run.run_id)

    def _path(self, table: Table) -> Path:
        return self._draft / f"{table.name}.tmp"

    def _writer(self, table: Table) -> Writer:
        return Writer(self._path(table), table, self.run.run_id, self.number)

    def _write_trials(self, base: Snapshot, replaced: Mapping[Table, Iterable[Record]]) -> None:
        steps_at = {row["trial_id"]: row["steps_revision"] for row in base.trials.to_pylist()}
        steps_at |= dict.fromkeys(base.staged, self.number)
        kept = [table for table in PER_TRIAL if table not in replaced]
        with ExitStack() as stack:
            writers = {t: stack.enter_context(closing(self._writer(t))) for t in PER_TRIAL}
            for table in kept:
                for part in base.parts(table) if table is not STEPS else ():
                    writers[table].add(part)
            for path in base.staged.values():
                for table, part in zip(kept, read_staged(path, *kept), strict=True):
                    writers[table].add(part, steps_revision=self.number)
            for table, records in replaced.items():
                rows = map(table.store, records)
                while batch := list(islice(rows, 500)):
                    for row in batch:
                        row["steps_revision"] = steps_at.get(row["trial_id"], self.number)
                    writers[table].add_rows(batch)


def _with_earlier_hashes(row: RunRow, run: Run, base: Snapshot) -> RunRow:
    """Keep the last revision's hash of each part of the experiment that has not changed.

    The hashes are of the true values, which a run that was pulled from a mirror does not have.
    """
    previous = next(base.rows(RunRow), None) if base.files[RUNS] else None
    if previous is None:
        return row
    old = redact(Run.model_validate(previous.definition)).experiment
    new = redact(run).experiment
    kept: dict[str, object] = {}
    if old.variants == new.variants:
        kept["variant_hashes"] = previous.variant_hashes
    if old.seeds == new.seeds:
        kept["seeds_hash"] = previous.seeds_hash
    if (old.rubric, old.judge) == (new.rubric, new.judge):
        kept["rubric_hash"] = previous.rubric_hash
    return row.model_copy(update=kept)


def settle(layout: Layout, run_id: str) -> None:
    """Publish the run's draft if it is sealed, and discard it if not.

    Every step can be repeated, so whatever a crash interrupts, the next call finishes. No
    committed file is ever removed or replaced.
    """
    draft = layout.draft(run_id)
    if (draft / SEAL).exists():
        seal = json.loads((draft / SEAL).read_bytes())
        if not layout.published(RUNS, run_id, seal["revision"]).exists():
            _move_into_place(layout, run_id, seal["revision"])
        for name in seal["staged"]:
            (layout.staging(run_id) / name).unlink(missing_ok=True)
        regenerate(layout)
    if draft.exists():
        shutil.rmtree(draft)


def _move_into_place(layout: Layout, run_id: str, revision: int) -> None:
    """Rename the drafted tables, `runs` last, over any that an interrupted `pull` left."""
    for table in reversed(TABLES):
        target = layout.published(table, run_id, revision)
        target.parent.mkdir(exist_ok=True)
        drafted = layout.draft(run_id) / f"{table.name}.tmp"
        if drafted.exists() or not (target.exists() or table is GATES):
            drafted.replace(target)
            flush(target.parent)


def regenerate(layout: Layout) -> None:
    """Rewrite the catalog, `views.sql` and the flat copy of `results`.

    Under a lock, so that of two runs that publish at once, the later writer sees both. All are
    only copies, so a file of the user's that has one of their names stays.
    """
    claim(layout.data)
    here = local(layout.data)
    with FileLock(layout.lake / ".drafts" / "views.lock"):
        snapshot = replace(Snapshot.published(layout, layout.revisions()), flat=layout.flat)
        checks = {check for entry in update_catalog(layout) for check in entry.checks}
        if may_replace(here, "lake/views.sql"):
            write_whole(layout.lake / "views.sql", views_sql(layout.lake, checks))
        if not may_replace(here, layout.flat.name):
            return
        columns = ", ".join([*FROM_TRIALS, *FROM_RUNS, *check_columns(checks).values()])
        draft = layout.flat.with_name(".results.tmp")
        try:
            with snapshot.connect("results") as connection:
                connection.sql(f"SELECT {columns} FROM results").to_parquet(str(draft))
        except (duckdb.Error, InputError):
            # Another run's files are damaged. Its readers will be told; this run is published.
            layout.flat.unlink(missing_ok=True)
        else:
            flush(draft)
            draft.replace(layout.flat)


def run_row(run: Run, endings: Collection[str]) -> RunRow:
    experiment = run.experiment
    planned = run.planned_trials
    finished = sum(ending in FINISHED_ENDINGS for ending in endings)
    if run.imported:  # nothing of an import can be run again
        planned = finished = len(endings)
    return RunRow(
        experiment=experiment.name,
        hypothesis=experiment.hypothesis,
        rehearsal=run.rehearsal,
        started_at=run.started_at,
        sandbox=run.sandbox,
        control=experiment.control,
        variants=tuple(experiment.variants),
        primary_check=experiment.analysis.primary,
        planned_trials=planned,
        finished_trials=finished,
        seeds_hash=fingerprint(experiment.seeds),
        variant_hashes={name: variant_hash(v) for name, v in experiment.variants.items()},
        rules_hash=fingerprint(experiment.definitions, experiment.rules),
        rubric_hash=fingerprint(experiment.rubric, experiment.judge),
        versions=run.versions,
        post_hoc=run.post_hoc,
        stopped_early=run.stopped_early,
        definition=redact(run).model_dump(mode="json"),
    )
