"""Serving the deployments, with a Prefect server of our own unless one is configured.

Importing this module does not import Prefect, which reads its settings as it loads.
"""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from abtrial.errors import InputError
from abtrial.files.places import cache_folder
from abtrial.flows.runtime.server import (
    LOGIN_VARIABLES,
    NO_TELEMETRY,
    QUIET,
    generated_login,
    own_server,
    prefect_server,
    set_defaults,
)
from abtrial.nightly.delivery import REPORTS_URL
from abtrial.running.served import Served
from abtrial.web.hosting import credentials_for, hosting_reports

if TYPE_CHECKING:
    from prefect.runner import Runner

    from abtrial.flows.runtime.deployments import Deployments

SERVING = {"PREFECT_RUNNER_POLL_FREQUENCY": "2"}
RESCAN_S = 3


def serve(served: Served, host: str, port: int, say: Callable[[str], object]) -> None:
    """Until Ctrl-C or SIGTERM. Prefect stays on loopback; results are on `host`, a port higher."""
    with ExitStack() as stack:
        results = stack.enter_context(hosting_results(served, host, port + 1))
        set_defaults(NO_TELEMETRY | QUIET | SERVING | {REPORTS_URL: results})
        from prefect.runner import Runner
        from prefect.settings import get_current_settings

        from abtrial.flows.orphans import settle_orphans
        from abtrial.flows.runtime.deployments import Deployments

        runner = Runner(name="abtrial", limit=None)
        deployments, settings = Deployments(served, runner, say), get_current_settings()
        ui = settings.ui_url
        sign_in = ""
        if not settings.api.url:
            chosen = next(filter(None, map(os.environ.get, LOGIN_VARIABLES)), None)
            login = chosen or generated_login()
            ui = stack.enter_context(_server_with_ui(port, login))
            sign_in = f"Prefect's password: {'the one that you set' if chosen else login}\n"
        stack.enter_context(prefect_server(lambda: None))
        deployments.update()
        for line in settle_orphans(served.data):
            say(line)
        ready = f"Data: {served.data}\nResults: {results}\n{sign_in}Serving at {ui} until Ctrl-C."
        asyncio.run(_run(runner, deployments, lambda: say(ready)))


async def _run(runner: "Runner", deployments: "Deployments", ready: Callable[[], object]) -> None:
    """`ready` is called once the runner takes flow runs, and a signal would end it in order."""
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.wait([running], timeout=0.02)
    if runner.started:
        signal.signal(signal.SIGINT, runner.handle_sigterm)  # or its flow runs would stay Running
        ready()
    while not (await asyncio.wait([running], timeout=RESCAN_S))[0]:
        if not runner.stopping:
            await asyncio.to_thread(deployments.try_update)
    await running


@contextmanager
def hosting_results(served: Served, host: str, port: int) -> Iterator[str]:
    """Gives the address to put in links."""
    credentials = credentials_for(host)
    with _listen(port, host) as listener, hosting_reports(served.data, listener, credentials):
        name = socket.gethostname() if host == "0.0.0.0" else host
        yield os.environ.get(REPORTS_URL) or f"http://{name}:{port}"


def _listen(port: int, host: str = "127.0.0.1") -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port "
            "(it and the next are used), or set PREFECT_API_URL to use a server that is running."
        ) from None


@contextmanager
def _server_with_ui(port: int, login: str) -> Iterator[str]:
    from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

    url = f"http://127.0.0.1:{port}"
    settings = {
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(cache_folder("prefect-ui")),
    }
    with (
        _listen(port) as listener,
        own_server(settings, login, listener.fileno()) as address,
        temporary_settings({PREFECT_API_AUTH_STRING: login}),
    ):
        # Each flow run is a process of its own, which reads these.
        os.environ["PREFECT_API_URL"] = address()
        os.environ["PREFECT_API_AUTH_STRING"] = login
        yield url
