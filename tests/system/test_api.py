"""`abtrial.run` as a notebook calls it."""

import asyncio
import os

import pytest

import abtrial
from abtrial.flows.runtime.server import NO_TELEMETRY
from helpers.experiments import write_experiment
from helpers.running import shell


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_run_inside_an_event_loop_leaves_no_trace(tmp_path, prefect, monkeypatch):
    keys = {"defaults": shell("echo done"), "variants": {"a": {}}, "sandbox": "local"}
    path = write_experiment(tmp_path / "experiment", seed_count=1, repeats=1, **keys)
    monkeypatch.delenv(next(name for name in NO_TELEMETRY if "PROMOTIONAL" in name))
    before = dict(os.environ)

    async def cell():
        result = abtrial.run(path)
        await asyncio.sleep(0.01)
        return result

    assert asyncio.run(cell()).finished == 1
    assert dict(os.environ) == before
