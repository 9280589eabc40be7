"""The password of the Prefect server that a run starts for itself."""

import os
import subprocess
import sys

import pytest

from helpers.experiments import write_experiment
from helpers.running import ABTRIAL
from helpers.serving import free_port, started

PROBE = """
from abtrial.flows.runtime.server import prefect_server
with prefect_server(lambda: None):
    import httpx2, prefect
    with prefect.get_client(sync_client=True) as client:
        stranger = httpx2.post(f"{client.api_url}flows/count", trust_env=False)
        print(stranger.status_code, client.request("POST", "/flows/count").status_code)
"""


@pytest.mark.full
def test_only_the_run_can_use_its_own_server():
    assert subprocess.check_output([sys.executable, "-c", PROBE], text=True) == "401 200\n"


@pytest.mark.full
def test_dask_workers_on_the_same_machine_get_the_password(tmp_path):
    from distributed import Client

    address = f"tcp://127.0.0.1:{free_port()}"
    dask = [sys.executable, "-m", "dask"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--no-nanny", "--host", "127.0.0.1", *quiet]
    with (
        started([*dask, "scheduler", "--host", address, *quiet], tmp_path / "log", cwd=tmp_path),
        started(worker, tmp_path / "log", cwd=tmp_path),
        Client(address, timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, timeout=120)
        file = write_experiment(tmp_path / "x", sandbox="local")
        assert "PREFECT_API_URL" not in os.environ
        subprocess.run([*ABTRIAL, "run", file, "--dask", address], check=True)
    assert "401" not in (tmp_path / "log").read_text().split()
