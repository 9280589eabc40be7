"""Explaining a run: quick for a usual one, and linear in the trials.

    python benchmarks/explanation.py

Each trial makes 30 calls, on files and programs drawn from 300. Times are the CPU seconds of
reading the steps and screening the behaviours.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from abtrial.comparing.stored import load_run
from abtrial.explain.actions import Actions, read_actions
from abtrial.explain.explainers import apply_explainers
from abtrial.model.transcript import Step
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run, publish_rich

USUAL_S, GROWTH = 2, 1.25


def result(run, trial):
    rng = random.Random(trial.id)
    names = [int(300 * rng.random() ** 2) for _ in range(30)]
    names += [301] * (trial.variant == "new" and rng.random() < 0.5)
    calls = [
        ("Read", {"file_path": f"src/{n}.py"})
        if n % 3
        else ("Bash", {"command": f"t{n} {rng.random()}"})
        for n in names
    ]
    steps = [
        Step(step=n, kind="call", tool=t, input=i, ok=True) for n, (t, i) in enumerate(calls, 1)
    ]
    return make_result(run, trial, steps=steps)


def measure(seeds, repeats):
    with tempfile.TemporaryDirectory() as folder:
        lake, run = Lake(folder), make_run(seeds=seeds, repeats=repeats)
        comparison, stored = publish_rich(lake, run, result), load_run(lake, run.run_id)
        start = time.process_time()
        conduct = lake.read(lambda snapshot: read_actions(snapshot, Actions(run)), run.run_id)
        first = apply_explainers(comparison, stored, conduct, {}).features[0]
        spent = time.process_time() - start
    assert (first.what, first.differs) == ("read src/301.py", True)
    print(f"{2 * seeds * repeats:>6,} trials  {spent:5.2f} s", flush=True)
    return spent


def main():
    usual, middle, large = measure(15, 3), measure(500, 2), measure(2500, 2)
    growth = large / middle / 5
    print(f"seconds for 90 trials: {usual:.2f} (target {USUAL_S})")
    print(f"time per trial, 10,000 against 2,000: {growth:.2f} (target {GROWTH})")
    return usual > USUAL_S or growth > GROWTH


if __name__ == "__main__":
    sys.exit(main())
