"""Where a no-op trial's time goes: each line adds one layer to the line before.

Usage: python benchmarks/overhead_profile.py
Wall time a trial at concurrency 4, the median of five rounds that take the layers in turn.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import overhead

from abtrial.loading.experiment import load
from abtrial.model.run import all_rounds
from abtrial.running.create import create_run
from abtrial.running.request import RunRequest
from abtrial.trial.context import RunContext

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.running import complete_trial

TRIALS = 60


def sandbox_alone(worker, trial):
    with worker.sandbox.open(worker.recipe(trial.variant, trial.seed), lambda _: None) as box:
        assert box.gateway_url
        box.run(["true"], env={}, stdout=print, stderr=print, stop=lambda: False)


def stages(worker, trial):
    assert complete_trial(worker, trial, first=False).ending == "completed"


def without_prefect(folder, work):
    experiment = load(overhead.write_experiment(folder, TRIALS))
    with (
        create_run(experiment, folder / "data", RunRequest(), print) as run,
        RunContext.of(run) as worker,
    ):
        worker.prepare()
        began = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(work, worker), all_rounds(run.read())[0]))
    return time.monotonic() - began


def whole_command(folder):
    return overhead.abtrial(folder, TRIALS + 2)[0] - overhead.abtrial(folder, 2)[0]


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    layers = {
        "docker run": partial(overhead.floor, TRIALS),
        "the relay and the exec server": partial(without_prefect, folder, sandbox_alone),
        "the stages": partial(without_prefect, folder, stages),
        "Prefect, the analysis and the report": partial(whole_command, folder),
    }
    overhead.abtrial(folder, 2)  # builds the image and Prefect's database
    rounds = [{name: measure() for name, measure in layers.items()} for _ in range(5)]
    for name in layers:
        seconds = median(each[name] for each in rounds)
        ratio = median(each[name] / each["docker run"] for each in rounds)
        print(f"{name}: {seconds / TRIALS * 1e3:.0f} ms, {ratio:.2f} × on {os.cpu_count()} cores")
