"""A Dask worker's side of a run, without Dask."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.model.run import Trial
from abtrial.running import lease as leases
from abtrial.running.create import create_run
from abtrial.running.request import RunRequest
from helpers.experiments import write_experiment
from helpers.running import Done, asking, complete_trial, shell, wait_until


@contextmanager
def lent(tmp_path, data, setup):
    file = write_experiment(tmp_path / "x", defaults=setup, sandbox="local")
    with create_run(load(file), data, RunRequest(), print) as folder, leases.lend(folder) as lease:
        yield lease


def work(lease):
    trial = Trial(run_id=lease.run_id, variant="a", seed="s1", repeat=1)
    return leases.complete_leased(lease, trial, False, complete_trial)


def test_a_trial_that_is_handed_out_twice_runs_once(tmp_path, data):
    with lent(tmp_path, data, shell("sleep 0.5")) as lease, ThreadPoolExecutor() as pool:
        assert [outcome.ending for outcome in pool.map(work, [lease] * 2)] == ["completed"] * 2
    assert len(Done(lease.folder).attempts) == len(Done(lease.folder).rows()) == 1


def test_nothing_starts_once_the_lease_has_ended(tmp_path, data):
    with lent(tmp_path, data, shell("true")) as lease:
        pass
    assert work(lease).ending == "interrupted" and not Done(lease.folder).attempts


def test_one_workers_stop_reaches_another(tmp_path, data, model):
    model.fault = lambda number, body: 401
    with lent(tmp_path, data, asking()) as lease:
        work(lease)
        wait_until(lease.file("stop").exists, 10)
        other = replace(lease, data=f"{lease.data}/.")  # an unequal lease gets its own worker
        leases.prepare(other)
        wait_until(lambda: leases._shared_contexts[other].context.gateway.stopped, 10)
        assert "refused the key" in work(other).stop and len(model.requests) == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [({"data": "/not/mounted"}, "Mount the data folder"), ({"version": "0.0.1"}, "Install 0.0.1")],
)
def test_an_unfit_worker_says_why(tmp_path, data, change, said):
    with lent(tmp_path, data, shell("true")) as lease, pytest.raises(InputError, match=said):
        leases.prepare(replace(lease, **change))
