"""Each check over an experiment's earlier runs, and what changed between them."""

from dataclasses import dataclass
from datetime import datetime

import duckdb

from abtrial.explain.changes import input_changes
from abtrial.model.catalog import checks_of
from abtrial.model.run import Run
from abtrial.store.lake import Lake
from abtrial.store.views import check_column, check_columns

MAX_RUNS = 30

Means = dict[str, dict[str, dict[str, float]]]
"""The mean of seed means, by check, variant and run."""

_MEANS = """
WITH by_seed AS (
  SELECT run_id, variant, seed, name, avg(value) AS mean
  FROM results UNPIVOT (value FOR name IN ({columns})) GROUP BY ALL
)
SELECT name, variant, run_id, avg(mean) FROM by_seed GROUP BY ALL
"""
_INPUTS = """
SELECT *
FROM (SELECT run_id, started_at, finished_trials, planned_trials,
             seeds_hash, rules_hash, rubric_hash, variant_hashes FROM runs)
JOIN (SELECT run_id,
             string_agg(DISTINCT model, ', ' ORDER BY model) AS model,
             string_agg(DISTINCT version, ', ' ORDER BY version) AS version
      FROM (SELECT *, coalesce(cli_version, agent_version) AS version FROM trials)
      GROUP BY ALL) USING (run_id)
ORDER BY started_at, run_id
"""


@dataclass(frozen=True)
class PastRun:
    run_id: str
    started_at: datetime
    finished: int
    planned: int
    changes: list[str]
    """What changed since the run before."""


@dataclass(frozen=True)
class Trend:
    runs: list[PastRun]
    """Oldest first, ending with the run that the report is about."""
    means: Means


def trend_of(lake: Lake, run: Run) -> Trend | None:
    """Read the run's means and those of its predecessors, or return `None` if it has none."""
    earlier = _earlier_run_ids(lake, run)
    if not earlier:
        return None
    snapshot = lake.snapshot([*earlier[1 - MAX_RUNS :], run.run_id])
    with snapshot.connect(_MEANS + _INPUTS) as connection:
        means = _read_means(connection, run)
        rows = connection.sql(_INPUTS).to_arrow_table().to_pylist()
    if len(rows) < 2:
        return None
    runs = []
    previous = None
    for row in rows:
        past_run = PastRun(
            run_id=row["run_id"],
            started_at=row["started_at"],
            finished=row["finished_trials"],
            planned=row["planned_trials"],
            changes=input_changes(previous, row, lake.run) if previous else [],
        )
        runs.append(past_run)
        previous = row
    return Trend(runs, means)


def _earlier_run_ids(lake: Lake, run: Run) -> list[str]:
    """List the experiment's finished runs before this one. Rehearsals and real runs never mix."""
    run_ids = []
    for other in lake.runs(run.experiment.name):
        is_earlier = (other.started_at, other.run_id) < (run.started_at, run.run_id)
        if is_earlier and other.rehearsal == run.rehearsal and other.revision and other.finished:
            run_ids.append(other.run_id)
    return run_ids


def _read_means(connection: duckdb.DuckDBPyConnection, run: Run) -> Means:
    existing_columns = connection.table("results").columns
    check_by_column = {}
    for check in checks_of(run.experiment):
        if check_column(check) in existing_columns:
            check_by_column[check_column(check)] = check
    if not check_by_column:
        return {}
    columns = ", ".join(check_columns(check_by_column.values()).values())
    means: Means = {}
    for column, variant, run_id, mean in connection.sql(_MEANS.format(columns=columns)).fetchall():
        means_by_variant = means.setdefault(check_by_column[column], {})
        means_by_variant.setdefault(variant, {})[run_id] = mean
    return means
