"""`--dask`, with a scheduler and workers that are processes of their own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import cloudpickle
import pytest
from distributed import Client

from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from helpers.experiments import write_experiment
from helpers.model_server import KEY, ModelServer
from helpers.running import ABTRIAL, Done, asking, containers, files_holding, shell, wait_until
from helpers.serving import free_port, popen, started

PREFECT_KEY = "pnu-the-submitters-own-key"


@pytest.fixture
def dask(prefect, tmp_path):
    """Only the workers have the model's key, and only the submitter has Prefect's."""
    address, log = f"tcp://127.0.0.1:{free_port()}", tmp_path / "dask.log"
    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())

        def start(*arguments, **env):
            command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            return stack.enter_context(started(command, log, env=os.environ | env, cwd=tmp_path))

        def add_workers(count, **env):
            options = ["--nthreads", 4, "--no-nanny", "--host", "127.0.0.1"]
            before = len(client.nthreads())
            made = [start("worker", address, *options, **env) for _ in range(count)]
            client.wait_for_workers(before + count, timeout=120)
            return made

        def submit(*arguments):
            env = {"PREFECT_API_KEY": PREFECT_KEY, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
            command = [*ABTRIAL, *arguments, "--dask", address, "--json"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = popen(command, env=os.environ | env, **pipes)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--host", address)
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        yield SimpleNamespace(
            model=model, client=client, scheduler=scheduler, add_workers=add_workers, submit=submit
        )


class Held:
    """Lets so many requests through, and holds the rest until `go` is set."""

    def __init__(self, free):
        self.free, self.go, self.waiting = free, threading.Event(), []

    def __call__(self, number, body):
        if number > self.free and not self.go.is_set():
            self.waiting.append(number)
            self.go.wait(120)


def finish(process):
    out, err = process.communicate(timeout=240)
    return SimpleNamespace(code=process.returncode, json=out and json.loads(out), err=err)


def the_run(data):
    return Done(RunFolder(data, Lake(data).resolve("latest")))


def open_workers(dask):
    threads = dask.client.run(lambda: [thread.name for thread in threading.enumerate()])
    return sum(names.count("abtrial-lease") for names in threads.values())


@pytest.mark.full
def test_two_workers_finish_although_one_is_killed(dask, data, tmp_path):
    workers = dask.add_workers(2, **dask.model.environment)
    dask.model.fault = held = Held(free=4)
    keys = {"defaults": asking(), "sandbox": "local", "limits": {"concurrency": 3}}
    run = dask.submit("run", write_experiment(tmp_path / "x", seed_count=6, **keys))
    wait_until(lambda: len(held.waiting) >= 3 or run.poll() is not None)
    assert run.poll() is None, finish(run).err
    time.sleep(1)
    busy = {worker: len(tasks) for worker, tasks in dask.client.processing().items()}
    assert len(held.waiting) == sum(busy.values()) == 3  # of eight threads
    sent = dask.client.run_on_scheduler(
        lambda dask_scheduler: [
            cloudpickle.dumps(task.run_spec) for task in dask_scheduler.tasks.values()
        ]
    )
    assert any(os.environ["PREFECT_API_URL"].encode() in task for task in sent)
    assert not any(key.encode() in task for task in sent for key in (KEY, PREFECT_KEY))
    victim = max(busy, key=busy.get)
    pid = dask.client.run(os.getpid)[victim]
    next(worker for worker in workers if worker.pid == pid).kill()
    held.go.set()

    done = finish(run)
    assert (done.code, done.json["trials"]) == (0, {"planned": 12, "finished": 12}), done.err
    rows, attempts = the_run(data).rows(), the_run(data).attempts
    assert len({row.trial_id for row in rows}) == len(rows) == 12
    endings = Counter(record.ending if (record := a.read()) else "lost" for a in attempts)
    assert endings == {"completed": 12, "lost": busy[victim]}
    assert len(dask.model.requests) == 12 + busy[victim]
    wait_until(lambda: not open_workers(dask), 20)
    assert not files_holding(KEY, tmp_path)


@pytest.mark.full
@pytest.mark.docker
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_command_ends_the_workers_trials(dask, data, tmp_path, stop):
    dask.add_workers(2, **dask.model.environment)
    dask.model.fault = held = Held(free=2)
    run = dask.submit("run", write_experiment(tmp_path / "x", seed_count=3, defaults=asking()))
    wait_until(lambda: len(held.waiting) == 4, 240)
    run_id = the_run(data).folder.run_id
    assert len(containers(run_id)) == 4
    run.send_signal(stop)
    done = finish(run)
    if stop == signal.SIGINT:
        assert done.code == 3 and f"resume {run_id} --dask" in done.err
        assert "Traceback" not in done.err
    wait_until(lambda: not containers(run_id) and not open_workers(dask), 15)
    held.go.set()
    assert finish(dask.submit("resume", run_id)).code == 0
    assert the_run(data).endings == ["completed"] * 6 and len(dask.model.requests) == 2 + 4 + 4


def test_the_budget_holds_across_workers(dask, data, tmp_path):
    dask.add_workers(2, **dask.model.environment)
    price = {"claude-sonnet-5-6": {"input": 0, "output": 1000}}
    keys = {"defaults": asking(3), "sandbox": "local", "prices": price}
    file = write_experiment(tmp_path / "x", seed_count=8, **keys)
    pilot = finish(dask.submit("run", file, "--seeds", "s1"))
    each = pilot.json["spent_usd"] / 6
    done = finish(dask.submit("run", file, "--budget", 12 * each))
    assert done.code == 3 and "budget" in done.err
    assert 12 <= round(done.json["spent_usd"] / each) == len(dask.model.requests) - 6 <= 12 + 4
    assert finish(dask.submit("resume", "latest", "--budget", 100 * each)).code == 0
    assert the_run(data).endings == ["completed"] * 16


@pytest.mark.full
def test_a_worker_without_a_key_is_named_before_anything_runs(dask, data, tmp_path):
    dask.add_workers(1, **dask.model.environment)
    dask.add_workers(1, ANTHROPIC_BASE_URL=dask.model.url)
    file = write_experiment(tmp_path / "x", defaults=asking(), sandbox="local")
    done = finish(dask.submit("run", file))
    assert done.code == 2 and "worker at tcp://" in done.err and "ANTHROPIC_API_KEY" in done.err
    assert not dask.model.requests and not Lake(data).runs()


@pytest.mark.full
def test_a_lost_scheduler_stops_the_run(dask, data, tmp_path):
    dask.add_workers(1, **dask.model.environment)
    dask.model.fault = held = Held(free=2)
    file = write_experiment(tmp_path / "x", defaults=asking(), sandbox="local")
    run = dask.submit("run", file)
    wait_until(lambda: len(held.waiting) == 2)
    dask.scheduler.kill()
    done = finish(run)
    held.go.set()
    assert done.code == 3 and "scheduler" in done.err and "Traceback" not in done.err, done.err
    done = finish(dask.submit("resume", "latest"))
    assert done.code == 2 and "No Dask scheduler answers" in done.err
    assert "Traceback" not in done.err and the_run(data).endings.count("completed") == 2


@pytest.mark.full
def test_workers_chase_a_doubt_to_a_regression(dask, data, tmp_path):
    dask.add_workers(2, **dask.model.environment)
    path = write_experiment(
        tmp_path / "x",
        seed_count=15,
        sandbox="local",
        variants={"a": shell("echo ok"), "b": shell("grep -q 'task [12]\\.' || echo ok")},
        rules="rules.yaml",
        files={"rules.yaml": [{"name": "ok", "jq": '.final == "ok"'}]},
        analysis={"primary": "ok"},
    )
    done = finish(dask.submit("run", path, "--until-decided", "--max-trials", "200"))
    assert done.json["verdicts"] == {"b": "regression"}, done.err
    assert "evidence that b harms ok" in done.err and the_run(data).rows(chase=True)
