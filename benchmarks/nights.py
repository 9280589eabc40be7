"""The monitor's error rates, and what a long history costs a night.

    python benchmarks/nights.py [monitor|decline|scale]

`monitor` simulates nights of 15 seeds × 3, at the level for four gated checks. `decline` does so
for the history of an only variant, with one gated check. `scale` times a
night's decision, the home page's update and a push of one new run, in lakes of 100 and 1,000 runs.
Each timing is made in a fresh process, after its imports, and is the least of five.
"""

import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import optimize, special

from abtrial.comparing.runs import actions_of, compare_run
from abtrial.comparing.stored import load_run
from abtrial.nightly.baseline import choose_baseline
from abtrial.nightly.gate import gate_night
from abtrial.report.home import write_home
from abtrial.sharing.export import export
from abtrial.sharing.mirror import Mirror
from abtrial.store.catalog import update_catalog
from abtrial.store.files import Layout
from abtrial.store.lake import Lake
from abtrial.store.remote import local_folder
from abtrial.store.schema import TABLES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.lakes import START, publish_night
from helpers.nights import first_alarm_alone, watched

RUNS, LEAD_IN, CHECKS = 1000, 16, 4
DECLINE_RUNS = 500
GROWTH, QUERY_RATIO = 2, 1.5


def seeds_at(rng, means: tuple[float, ...], spread: float) -> list[np.ndarray]:
    """Each seed's pass rate before and after. Seeds differ by `spread` on the logit scale."""
    if not spread:
        return [np.full(15, mean) for mean in means]
    z, grid = rng.standard_normal(15), special.ndtri((np.arange(999) + 0.5) / 999)
    centres = (
        optimize.brentq(lambda c, m=mean: special.expit(c + spread * grid).mean() - m, -9, 9)
        for mean in means
    )
    return [special.expit(centre + spread * z) for centre in centres]


def caught(
    rng, means: tuple[float, float], spread: float, fresh: bool
) -> tuple[list[float], float]:
    """The percent caught by nights 1, 3, 7 and 14, and of those with an onset within 2 nights."""
    lead_in, firsts, near = LEAD_IN if fresh else 28, [], []
    while len(firsts) < RUNS:
        before, after = seeds_at(rng, means, spread)
        rates = [before] * lead_in + [after] * 14
        nights = enumerate(watched(rng, before, rates, CHECKS, fresh), 1 - lead_in)
        night, found = next(((n, f) for n, f in nights if f.onset), (99, None))
        if night > 0:  # else it was a false alarm, which `false_alarms` counts
            firsts.append(night)
            near += [abs(night - found.onset) <= 2] if found else []
    return [100 * np.mean(np.array(firsts) <= k) for k in (1, 3, 7, 14)], 100 * np.mean(near)


def false_alarms(rng, fresh: bool, nights: int = 30_000) -> float:
    """For 100 nights of four checks. Each alarm is acknowledged at once."""
    alarms = done = 0
    while done < nights:
        for found in watched(rng, [0.9] * 15, [[0.9] * 15] * (nights - done), CHECKS, fresh):
            done += 1
            if found.onset:
                alarms += 1
                break
    return 100 * CHECKS * alarms / nights


def monitor() -> list[bool]:
    rng, met = np.random.default_rng(18), []
    for fresh, means, spread, place, least in (
        (True, (1, 0.89), 0, 1, 86),
        (True, (0.9, 0.8), 1.5, 2, 67),
        (True, (0.9, 0.8), 0, 2, 0),
        (False, (1, 0.89), 0, 1, 0),
        (False, (0.9, 0.8), 1.5, 2, 0),
    ):
        by_night, near = caught(rng, means, spread, fresh)
        mode, shown = "trend" if fresh else "history", ", ".join(f"{p:.0f}" for p in by_night)
        print(f"{mode} {means}, spread {spread}: by night 1, 3, 7, 14: {shown}; onset {near:.0f}")
        met.append(by_night[place] >= least)
    fresh_rate, history_rate = false_alarms(rng, True), false_alarms(rng, False, 14_000)
    print(f"false alarms in 100 nights: trend {fresh_rate:.2f}, history {history_rate:.2f}")
    return [*met, fresh_rate <= 1]


def alarmed_alone(rng, means: np.ndarray, spread: float, night_sd: float, runs: int) -> np.ndarray:
    """Return the night of each run's first alarm, or infinity.

    Whole nights vary by `night_sd`, and seeds by `spread`, on the logit scale.
    """
    firsts = []
    for _ in range(runs):
        logits = special.logit(seeds_at(rng, tuple(means), spread))
        logits += night_sd * rng.standard_normal((len(means), 1))
        firsts.append(first_alarm_alone(rng, special.expit(logits)) or np.inf)
    return np.array(firsts)


def decline() -> list[bool]:
    rng = np.random.default_rng(19)
    met = []
    for spread in (0, 1.5):
        firsts = alarmed_alone(rng, np.linspace(0.93, 0.62, 30), spread, 0, DECLINE_RUNS)
        by_20 = 100 * np.mean(firsts <= 20)
        by_30 = 100 * np.mean(firsts <= 30)
        print(
            f"93% to 62% in 30 nights, spread {spread}: by night 20, 30: {by_20:.1f}, {by_30:.1f}"
        )
        met.append(by_20 >= 99)
    for night_sd, most in ((0, 13), (0.3, 21)):
        firsts = alarmed_alone(rng, np.full(30, 0.8), 1.5, night_sd, DECLINE_RUNS)
        alarmed = 100 * np.mean(firsts <= 30)
        print(f"steady at 80%, night sd {night_sd}: an alarm within 30 nights in {alarmed:.1f}")
        met.append(alarmed <= most)
    return met


def grow(lake: Lake, runs: int) -> None:
    """Earlier nights are copies of one, under other ids and dates."""
    layout = Layout(lake.data)
    publish_night(lake, 0, run_id="r0000")
    for table in reversed(TABLES):
        rows = pq.read_table(layout.published(table, "r0000", 1))
        for day in range(1, runs - 1):
            copy, run_id = rows, f"r{day:04}"
            for name in {"run_id", "trial_id", "definition"} & set(rows.column_names):
                renamed = pc.replace_substring(rows[name], "r0000", run_id)
                copy = copy.set_column(rows.column_names.index(name), name, renamed)
            if table.name == "runs":
                when = pa.array([START + timedelta(days=day)], rows["started_at"].type)
                copy = copy.set_column(rows.column_names.index("started_at"), "started_at", when)
            pq.write_table(copy, layout.published(table, run_id, 1), compression="zstd")
    update_catalog(layout)
    shutil.copytree(lake.data / "lake", lake.data.with_suffix(".mirror") / "lake")
    publish_night(lake, runs, run_id="tonight")


def decide(lake: Lake) -> None:
    stored = load_run(lake, "tonight")
    choose_baseline(lake, stored.run.experiment, False)
    own = compare_run(lake, "tonight", bayes="closed-form")
    rows = gate_night(lake, stored, actions_of(lake, stored.run), own)
    assert "Over 44 nights" in rows[-1].sentence, rows[-1].sentence


def push(lake: Lake) -> None:
    assert Mirror(lake.data, local_folder(lake.data.with_suffix(".mirror"))).push().copied == [
        "tonight"
    ]


def timed(work, lake: Lake) -> float:
    start = time.perf_counter()
    work(lake)
    return 1000 * (time.perf_counter() - start)


def scale() -> list[bool]:
    met = []
    with tempfile.TemporaryDirectory() as name:
        lakes = [Lake(Path(name, str(runs))) for runs in (100, 1000)]
        for lake in lakes:
            grow(lake, int(lake.data.name))
        for label, work in (("decision", decide), ("home page", write_home), ("push", push)):
            times: list[list[float]] = [[], []]
            for _ in range(5):
                for lake, own in zip(lakes, times, strict=True):
                    mirror = lake.data.with_suffix(".mirror")
                    shutil.rmtree(mirror / "runs", ignore_errors=True)
                    for path in mirror.glob("lake/*/tonight.*"):
                        path.unlink()
                    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                        own.append(pool.submit(timed, work, lake).result())
            few, many = map(min, times)
            print(
                f"{label:<10} {few:7.1f} ms, {many:7.1f} ms: {many / few:.2f}× (target {GROWTH}×)"
            )
            met.append(many <= GROWTH * few)
        out, one = Path(name, "export"), Path(name, "one.parquet")
        print(
            "exporting 1,000 runs "
            f"{timed(lambda lake: export(lake, local_folder(out)), lakes[1]):.0f} ms"
        )
        duckdb.sql(f"FROM '{out}/results.parquet'").to_parquet(str(one))
        query = "SELECT variant, avg(passed) FROM '{}' GROUP BY ALL"
        ours, plain = (
            min(
                timed(lambda _, p=path: duckdb.connect().sql(query.format(p)).fetchall(), lakes[1])
                for _ in range(15)
            )
            for path in (out / "results.parquet", one)
        )
        print(f"export's query {ours:.1f} ms: {ours / plain:.2f}× one file (target {QUERY_RATIO}×)")
    return [*met, ours <= QUERY_RATIO * plain]


if __name__ == "__main__":
    parts = {"monitor": monitor, "decline": decline, "scale": scale}
    results = [ok for part in sys.argv[1:] or parts for ok in parts[part]()]
    sys.exit(0 if all(results) else 1)
