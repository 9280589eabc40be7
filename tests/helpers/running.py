"""Carrying out runs in tests: with real sandboxes and gateway, and without Prefect's start."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pytest

from abtrial.files.places import data_folder
from abtrial.flows.runtime.server import BATCHING, NO_TELEMETRY
from abtrial.loading.experiment import load
from abtrial.model.evidence import read_log
from abtrial.model.results import FindingRow, ScoreRow, TrialRow
from abtrial.model.run import all_rounds
from abtrial.running.create import create_run, reopen
from abtrial.running.dispatch import Dispatcher
from abtrial.running.publish import analyze
from abtrial.running.request import RunRequest
from abtrial.running.result import read_result
from abtrial.sandbox.docker import engine
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.trial.context import RunContext
from helpers.experiments import write_experiment

ABTRIAL = [sys.executable, "-m", "abtrial"]
SANDBOXES = ["local", pytest.param("docker", marks=pytest.mark.docker)]

ASK = """
import json, os, sys, urllib.request
prompt = sys.stdin.read()
for _ in range(int(sys.argv[1])):
    body = {"model": "claude-sonnet-5-6", "stream": True, "messages": [{"role": "user", "content": prompt}]}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key)).read()
print("answered")
"""  # noqa: E501


def asking(times=1):
    """A command agent that calls the model so many times."""
    command = ["python3", "-Ic", ASK, str(times)]
    return {"agent": "command", "command": command, "model": "claude-sonnet-5-6"}


def shell(script, **setup):
    return {"agent": "command", "command": ["sh", "-c", script], **setup}


@dataclass
class Done:
    folder: RunFolder
    stopped: str | None = None

    def rows(self, record=TrialRow, **equal):
        return list(Lake(self.folder.data).rows(record, self.folder.run_id, **equal))

    @property
    def trial(self):
        [row] = self.rows()
        return row

    @property
    def endings(self):
        return sorted(row.ending for row in self.rows())

    @property
    def scores(self):
        return {score.check_name: score.value for score in self.rows(ScoreRow)}

    def score(self, trial, check):
        [score] = self.rows(ScoreRow, trial_id=trial.trial_id, check_name=check)
        return score.value

    @property
    def disagreements(self):
        return self.rows(FindingRow, agree=False)

    @property
    def attempts(self):
        rounds = all_rounds(self.folder.read())
        return [a for batch in rounds for trial in batch for a in self.folder.attempts(trial)]

    @property
    def stdout(self):
        return self.attempts[-1].stdout.read_text()

    @property
    def exchanges(self):
        return [e for attempt in self.attempts for e in read_log(attempt.gateway_log)]

    def resume(self, **options):
        with reopen(self.folder, RunRequest(**options), print) as folder:
            return complete(folder)


def run(path, rehearse=False):
    with create_run(load(path), data_folder(), RunRequest(rehearse=rehearse), print) as folder:
        return complete(folder)


def run_one(folder, setup, sandbox="local", rehearse=False, seed_count=1, **keys):
    """A run of one variant, by default on one seed."""
    keys = {"defaults": setup, "variants": {"a": {}}, "sandbox": sandbox} | keys
    return run(write_experiment(folder / "experiment", seed_count=seed_count, **keys), rehearse)


def complete_trial(context, trial, first):
    """The flow's own `complete_trial`, with no Prefect server."""
    return _trial_flow().complete_trial(context, trial, first)


@cache
def _trial_flow():
    """Substitute each task's `.fn`, except within a real flow, which other tests here may run."""
    from prefect.context import TaskRunContext

    from abtrial.flows import trial
    from abtrial.tasks import trial as tasks

    def substitute(task):
        return lambda *args: (task if TaskRunContext.get() else task.fn)(*args)

    for name in ("provision_container", "run_trial", "extract_metrics", "judge", "reconcile"):
        setattr(trial, name, substitute(getattr(tasks, name)))
    return trial


def complete(folder):
    failures = []
    _trial_flow()  # Prefect is imported here, and not in a trial's thread.
    with RunContext.of(folder) as worker:
        worker.prepare()

        def submit(trial, first, done):
            def work():
                try:
                    done(complete_trial(worker, trial, first))
                except BaseException as error:
                    failures.append(error)

            threading.Thread(target=work, daemon=True).start()

        def watch(progress):
            if failures:
                raise failures[0]

        dispatcher = Dispatcher(
            folder, submit, worker.run.experiment.most_at_once, watch, worker.block.line_up
        )
        dispatcher.run()
    return Done(folder, dispatcher.stopped)


def conduct(owning):
    """What a flow does with a run that it is given, to the report."""
    with owning as folder:
        done, run = complete(folder), folder.read()
        comparison = analyze(Lake(folder.data), run, "run", bayes="closed-form")
    return read_result(folder, comparison, done.stopped, spent_usd=0)


@contextmanager
def prefect_server(export=False):
    """The address of a real server with an empty database. `export` makes it the configured one."""
    command = [sys.executable, "-m", "abtrial.flows.runtime.server_process"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as home:
        env = {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"}
        env |= BATCHING | NO_TELEMETRY | {"PREFECT_HOME": home}
        with subprocess.Popen(command, env=env, **pipes) as server:
            url = server.stdout.readline().strip()
            if export:
                os.environ["PREFECT_API_URL"] = url
            yield url


def containers(run_id):
    return engine.connect().api.containers(all=True, filters={"label": f"abtrial.run={run_id}"})


def wait_until(condition, seconds=120):
    due = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < due, "gave up waiting"
        time.sleep(0.05)
    return found


def files_holding(text, folder):
    def content(path):
        with pa.input_stream(path, "zstd" if path.suffix == ".zst" else None) as file:
            return file.read()

    return [p for p in folder.rglob("*") if p.is_file() and text.encode() in content(p)]
