"""A Dask cluster as a flow's executor."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client
from prefect.client.orchestration import get_client
from prefect.context import SettingsContext
from prefect.futures import PrefectFuture
from prefect.settings import Profile, Settings, get_current_settings
from prefect.settings.models.api import APISettings
from prefect.task_runners import TaskRunner
from prefect_dask import DaskTaskRunner

from abtrial.errors import AbtrialError, InputError, RunStopped
from abtrial.flows.runtime.server import generated_login
from abtrial.model.run import Trial
from abtrial.running import lease as leases
from abtrial.store.folder import RunFolder
from abtrial.tasks.trial import remote_trial
from abtrial.trial.attempts import Outcome

CONNECT_S = 10
NO_WORKER_S = 120
"""How long a cluster may be empty, which leaves time for a lost worker to be replaced."""
ABORT_S = 20


@contextmanager
def cluster(folder: RunFolder, address: str) -> Iterator["Cluster"]:
    """Raises `InputError`, before anything is spent, if a worker could not carry out a trial."""
    for handler in logging.getLogger("distributed").handlers:
        handler.setLevel(logging.CRITICAL)  # it logs tracebacks of faults that it raises too
    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    with client, leases.lend(folder) as lease:
        executor = Cluster(client, address, lease)
        executor.prepare()
        yield executor


class Cluster:
    """Dask gives a lost worker's trials to another, which takes each up where it was left."""

    def __init__(self, client: Client, address: str, lease: leases.Lease) -> None:
        self._client, self._address, self._lease = client, address, lease
        self._running: set[PrefectFuture[Outcome]] = set()
        self._staffed_at = time.monotonic()
        self._api = _api_for_workers()
        # With no spare trials out, no count of running ones has to be shared between workers.
        self.window = lease.folder.read().experiment.limits.concurrency

    def prepare(self) -> None:
        while not self._staffed():
            time.sleep(0.2)
        answers = self._client.run(_prepare, self._lease, self._api, on_error="return")
        for worker, fault in sorted(answers.items()):
            if isinstance(fault, Exception) and not isinstance(fault, OSError):
                fault = f"{fault!r}. Install abtrial[dask] {self._lease.version} there."
            if isinstance(fault, str):  # an OSError is a worker that has left since
                raise InputError(f"The Dask worker at {worker} cannot take part. {fault}")

    def task_runner(self) -> TaskRunner[Any]:
        runner: TaskRunner[Any] = DaskTaskRunner(address=self._address)
        return runner

    def submit(self, what: Trial, first: bool) -> PrefectFuture[Outcome]:
        with _only(self._api):
            future = remote_trial.submit(
                self._lease, what.variant, what.seed, what.repeat, what.chase, first
            )
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def line_up(self, block: Sequence[Trial]) -> None:
        """Workers cannot wait for each other, so a block's trials begin as each is ready."""

    def check(self) -> None:
        self._staffed()

    def _staffed(self) -> bool:
        try:
            workers = self._client.nthreads()
        except Exception:  # a client that has closed itself fails in several ways
            raise RunStopped(f"The Dask scheduler at {self._address} stopped answering.") from None
        if workers:
            self._staffed_at = time.monotonic()
        elif time.monotonic() - self._staffed_at > NO_WORKER_S:
            raise RunStopped(
                f"The Dask cluster has had no worker for {NO_WORKER_S} s. "
                f"Start one: dask worker {self._address}"
            )
        return bool(workers)

    def abort(self) -> None:
        leases.end(self._lease)
        due = time.monotonic() + ABORT_S
        with suppress(RunStopped):
            while self._running and time.monotonic() < due and self._staffed():
                time.sleep(0.1)


def _api_for_workers() -> dict[str, Any]:
    """Return the server's address, and its password only if this command generated it."""
    api = get_current_settings().api
    shared: dict[str, Any] = {"url": str(api.url)}
    if api.auth_string and api.auth_string.get_secret_value() == generated_login():
        shared["auth_string"] = api.auth_string
    return shared


def _only(api: dict[str, Any]) -> SettingsContext:
    """Prefect sends its settings with each task, passwords and all. Workers have their own."""
    settings = Settings.model_construct(api=APISettings.model_construct(**api))
    return SettingsContext(profile=Profile(name="abtrial"), settings=settings)


async def _prepare(lease: leases.Lease, api: dict[str, Any]) -> str | None:
    """Runs in a worker's event loop, which must stay free to answer the scheduler."""
    return await asyncio.to_thread(_fault, lease, api)


def _fault(lease: leases.Lease, api: dict[str, Any]) -> str | None:
    settings = Settings(api=APISettings(**api))
    try:
        with (
            SettingsContext(profile=Profile(name="abtrial"), settings=settings),
            get_client(sync_client=True) as client,
        ):
            client.request("POST", "/flows/count")
    except Exception as error:
        return (
            f"Prefect at {api['url']} does not answer it ({type(error).__name__}). Point "
            "PREFECT_API_URL at a server that all workers reach, and give them its credentials."
        )
    try:
        leases.prepare(lease)
    except (AbtrialError, OSError) as error:
        return str(error)
    return None
