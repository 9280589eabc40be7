"""The Prefect server for a command: the configured one, or one of our own for as long as it lasts.

Importing this module does not import Prefect, so that the server can start while we do.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

from abtrial.errors import InputError, RunStopped

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
BATCHING = {  # unbatched, a task costs the server eight times the CPU
    f"PREFECT_SERVER_SERVICES_{name}": value
    for name, value in {
        "TASK_RUN_RECORDER_BATCH_SIZE": "300",
        "TASK_RUN_RECORDER_READ_BATCH_SIZE": "300",
        "TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "EVENT_PERSISTER_BATCH_SIZE": "300",
        "EVENT_PERSISTER_READ_BATCH_SIZE": "300",
    }.items()
}
RECORDING_ONLY = {
    # The event feed and automations are half of a batched server's work.
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
    # Block types are a sixth of its start. A server with a UI registers them.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
LOGIN_VARIABLES = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")

_starting: ContextVar[Callable[[], str] | None] = ContextVar("starting", default=None)


def set_defaults(settings: dict[str, str]) -> None:
    """Call it before Prefect is imported. The user's own variables win."""
    os.environ.update({**settings, **os.environ})


@cache
def generated_login() -> str:
    """Return NAME:PASSWORD for the servers that this process starts.

    Every user of the machine can reach loopback, and Prefect's API runs programs.
    """
    return f"abtrial:{secrets.token_urlsafe(18)}"


@contextmanager
def own_server(
    settings: dict[str, str], login: str, *ui_socket: int
) -> Iterator[Callable[[], str]]:
    """Start a server. Give a function that waits for it, and returns its API's address."""

    @cache
    def address() -> str:
        assert server.stdout
        if url := server.stdout.readline().strip():
            return str(url)
        log.seek(0)
        raise RunStopped(
            "Prefect's server did not start. Point PREFECT_HOME at an empty folder, or "
            f"PREFECT_API_URL at a server:\n{log.read()[-1000:].decode(errors='replace')}"
        )

    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-Pm", "abtrial.flows.runtime.server_process", *map(str, ui_socket)],
            env=BATCHING | settings | dict(os.environ) | dict.fromkeys(LOGIN_VARIABLES, login),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            pass_fds=ui_socket,
            start_new_session=True,  # it outlasts Ctrl-C, to record how the flow ended
        ) as server,
    ):
        bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = ",".join(filter(None, (bypassed, "127.0.0.1")))
        try:
            yield address
        finally:
            server.kill()  # its database is safe at any moment


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the server that `prefect_server` will need, since that outlasts all our imports."""
    set_defaults(NO_TELEMETRY | QUIET)
    with ExitStack() as stack:
        if not (_starting.get() or os.environ.get("PREFECT_API_URL")):
            address = stack.enter_context(own_server(RECORDING_ONLY, generated_login()))
            token = _starting.set(address)
            stack.callback(_starting.reset, token)
        yield


@contextmanager
def prefect_server(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Flows called in the block are recorded. `meanwhile` runs while a server starts."""
    with head_start(), ExitStack() as stack:
        meanwhile()
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        url = os.environ.get("PREFECT_API_URL") or PREFECT_API_URL.value()
        if not url and (address := _starting.get()):
            url = address()
            stack.enter_context(temporary_settings({PREFECT_API_AUTH_STRING: generated_login()}))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        _require_answer()
        stack.callback(_flush)
        yield


def _require_answer() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"The Prefect server at {client.api_url} does not answer ({error}). Start it, or "
                "unset PREFECT_API_URL and abtrial will start its own."
            )


def _flush() -> None:
    """The only use of Prefect's background workers, which are not among its public names."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def await_records(flow_run_id: object) -> None:
    """A server records task runs in batches, and loses the last if it is stopped too soon."""
    from prefect.client.orchestration import get_client

    _flush()
    wanted = {
        "flow_runs": {"id": {"any_": [str(flow_run_id)]}},
        "task_runs": {"name": {"any_": ["analyze"]}, "state": {"type": {"any_": ["COMPLETED"]}}},
    }
    due = time.monotonic() + 20
    with get_client(sync_client=True) as client:
        while time.monotonic() < due:
            if client.request("POST", "/task_runs/count", json=wanted).json():
                return
            time.sleep(0.05)
