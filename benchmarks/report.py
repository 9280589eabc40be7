"""The HTML report: quick for a usual run, linear in the trials, and with a small index.

    python benchmarks/report.py

Trials have 13 checks and 20 steps. The large runs have one repeat, which gives the most seeds and
so the largest grid. Times are the CPU seconds of `write_report` in a fresh process that has just
published the run, as at the end of `abtrial run`.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from abtrial.store.lake import Lake

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.lakes import publish_rich, rich_run

TINY_S, USUAL_S, GROWTH, INDEX_MB = 1, 3, 1.25, 5


def measure(seeds: int, repeats: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake(folder)
        run = rich_run(seeds=[f"forms/labelled-field-{n}" for n in range(seeds)], repeats=repeats)
        comparison = publish_rich(lake, run, more_steps=12)
        start = time.process_time()
        from abtrial.running.reports import write_report

        index = write_report(lake, run.run_id, Path(folder, "report"), comparison)
        spent = time.process_time() - start
        assert len(list(index.parent.glob("trials/*.html"))) == 2 * seeds * repeats
        return spent, index.stat().st_size / 1e6


def main() -> int:
    seconds = {}
    for seeds, repeats in ((2, 1), (15, 3), (1_000, 1), (5_000, 1)):
        trials = 2 * seeds * repeats
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds[trials], size = pool.submit(measure, seeds, repeats).result()
        print(f"{trials:>6,} trials  {seconds[trials]:6.2f} s   index.html {size:.2f} MB")
    growth = (seconds[10_000] / 10_000) / (seconds[2_000] / 2_000)
    figures = {
        "seconds for 4 trials": (seconds[4], TINY_S),
        "seconds for 90 trials": (seconds[90], USUAL_S),
        "time per trial, 10,000 against 2,000": (growth, GROWTH),
        "MB of index.html at 10,000 trials": (size, INDEX_MB),
    }
    for name, (figure, target) in figures.items():
        print(f"{name:<38} {figure:5.2f}  (target {target})")
    return 0 if all(figure <= target for figure, target in figures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
