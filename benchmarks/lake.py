"""The lake at 10,000 trials: querying many runs, staging, and publishing in flat memory.

    python benchmarks/lake.py

The query is the pass rate by variant, over 100 runs of 100 trials of 200 steps. Each way of asking
opens a fresh connection; its time is the least CPU time of seven tries. One run is staged and
published, and the other 99 are copies of its files under other ids.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import pyarrow.compute as pc
import pyarrow.parquet as pq

from abtrial.store.files import Layout
from abtrial.store.lake import Lake
from abtrial.store.schema import TABLES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.lakes import commit, rich_result, rich_run, trials_of

QUERY = "SELECT variant, round(avg(passed), 9) FROM {} GROUP BY ALL ORDER BY ALL"
QUERY_RATIO, STAGE_MS, MEMORY_GROWTH = 3, 10, 1.25


def stage(lake: Lake, run, steps: int) -> float:
    """Returns the CPU milliseconds that a trial took to stage, after the first."""
    spent = []
    for trial in trials_of(run):
        result = rich_result(run, trial, more_steps=steps - 8)
        start = time.process_time()
        lake.stage(run.run_id, result)
        spent.append(time.process_time() - start)
    return 1000 * sum(spent[1:]) / len(spent[1:])


def copy_run(layout: Layout, old: str, new: str) -> None:
    for table in reversed(TABLES):
        rows = pq.read_table(layout.published(table, old, 1))
        for name in {"run_id", "trial_id"} & set(rows.column_names):
            renamed = pc.replace_substring(rows[name], old, new)
            rows = rows.set_column(rows.column_names.index(name), name, renamed)
        pq.write_table(rows, layout.published(table, new, 1), compression="zstd")


def least_ms(ask, expected) -> float:
    spent = []
    for _ in range(7):
        start = time.process_time()
        assert ask() == expected
        spent.append(time.process_time() - start)
    return 1000 * min(spent)


def query(folder: Path) -> list[bool]:
    lake = Lake(folder)
    first, last = (rich_run(name, seeds=25, repeats=2) for name in ("r000", "r099"))
    stage_ms = stage(lake, first, 200)
    commit(lake, first)
    for number in range(1, 99):
        copy_run(Layout(folder), "r000", f"r{number:03}")
    stage(lake, last, 200)
    commit(lake, last)
    views, one = (folder / "lake/views.sql").read_text(), folder / "one.parquet"
    db = duckdb.connect().execute(views)
    db.sql("FROM results").to_parquet(str(one))
    assert db.sql(f"SELECT count(*), (SELECT count(*) FROM steps) FROM '{one}'").fetchall() == [
        (10_000, 2_000_000)
    ]

    def on_file(path: Path):
        return duckdb.connect().sql(QUERY.format(f"'{path}'")).fetchall()

    sql, expected = QUERY.format("results"), on_file(one)
    base = least_ms(lambda: on_file(one), expected)
    print(f"staging a trial of 200 steps       {stage_ms:7.1f} ms  (target {STAGE_MS})")
    print(f"pass rate from one Parquet file    {base:7.1f} ms")
    ways = {
        "abtrial": lambda: [tuple(row.values()) for row in lake.query(sql).to_pylist()],
        "DuckDB, results.parquet": lambda: on_file(folder / "results.parquet"),
    }
    met = [stage_ms <= STAGE_MS]
    for name, ask in ways.items():
        ms = least_ms(ask, expected)
        print(f"  {name:<32} {ms:7.1f} ms  {ms / base:.1f}×  (target {QUERY_RATIO}×)")
        met.append(ms <= QUERY_RATIO * base)
    ms = least_ms(lambda: duckdb.connect().execute(views).sql(sql).fetchall(), expected)
    print(f"  {'DuckDB, loading views.sql':<32} {ms:7.1f} ms  {ms / base:.1f}×  (no target)")
    return met


def publish(folder: Path, trials: int) -> tuple[float, float]:
    """In a process of its own: the CPU seconds of publishing, and peak memory in MB."""
    lake, run = Lake(folder), rich_run(seeds=50, repeats=trials // 100)
    stage(lake, run, 30)
    start = time.process_time()
    commit(lake, run)
    assert len(lake.trial_ids(run.run_id)) == trials and not lake.staged(run.run_id)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name).resolve(), []
        for trials in (1_000, 10_000):  # first: a child's peak starts at its parent's size
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak = pool.submit(publish, folder / str(trials), trials).result()
            print(
                f"publishing {trials:>6,} trials of 30 steps {seconds:5.1f} s   peak {peak:.0f} MB"
            )
            peaks.append(peak)
        growth = peaks[1] / peaks[0]
        print(f"memory for ten times the trials    {growth:7.2f}×    (target {MEMORY_GROWTH}×)")
        return 0 if all([growth <= MEMORY_GROWTH, *query(folder / "runs")]) else 1


if __name__ == "__main__":
    sys.exit(main())
