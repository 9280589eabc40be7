"""Serve the home page and the reports over HTTP, and nothing else of the data folder."""

import base64
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from abtrial.errors import AbtrialError, InputError
from abtrial.report.home import home_page
from abtrial.store.catalog import read_catalog
from abtrial.store.files import Layout
from abtrial.store.lake import Lake

AUTH = "ABTRIAL_REPORTS_AUTH"
"""The variable that holds NAME:PASSWORD."""
_HEADERS = {
    "cache-control": "no-cache",  # A resume or a re-scoring rewrites a page.
    "x-content-type-options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def credentials_for(host: str) -> str | None:
    """Read NAME:PASSWORD from the environment. Any host but loopback must have them."""
    given = os.environ.get(AUTH, "")
    if given and not all(given.partition(":")):
        raise InputError(f"{AUTH} should be NAME:PASSWORD, with neither part empty.")
    if not given and not is_loopback(host):
        raise InputError(
            f"On {host}, other machines could read every transcript. Set {AUTH} to NAME:PASSWORD, "
            "or leave out --host."
        )
    return given or None


@contextmanager
def hosting_reports(data: Path, listener: socket.socket, credentials: str | None) -> Iterator[None]:
    """Serve the pages in a thread for the length of the block.

    Reports hold what agents made, so they get a port, and thus an origin, apart from Prefect's.
    """
    app = _create_app(data)
    if credentials:
        app = _require_password(app, credentials)
    else:
        # Any web page can have its own name resolve to loopback, so the Host header is checked.
        # With a password there is no need, since such a page cannot also know that.
        app = TrustedHostMiddleware(app, ["127.0.0.1", "localhost", listener.getsockname()[0]])
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(timeout=5)


def _create_app(data: Path) -> ASGIApp:
    comparison_lock = threading.Lock()

    def home(_: Request) -> Response:
        entries = read_catalog(Layout(data), skip_damaged=True)
        return HTMLResponse(home_page(entries, served=True), headers=_HEADERS)

    def compare(request: Request) -> Response:
        baseline = request.query_params.get("baseline", "")
        candidate = request.query_params.get("candidate", "")
        try:
            with comparison_lock:
                page = _compare_page(Lake(data), baseline, candidate)
        except AbtrialError as error:
            return PlainTextResponse(str(error), status_code=400, headers=_HEADERS)
        return HTMLResponse(page, headers=_HEADERS)

    async def report(request: Request) -> Response:
        run_id = request.path_params["run"]
        if run_id.startswith("."):
            return Response(status_code=404)
        files = StaticFiles(directory=data / "runs" / run_id / "report", check_dir=False)
        response = await files.get_response(request.path_params["path"], request.scope)
        response.headers.update(_HEADERS)
        return response

    routes = [
        Route("/", home),
        Route("/index.html", home),
        Route("/compare", compare),
        Route("/runs/{run}/report/{path:path}", report),
        Route("/{run}/report/{path:path}", report),
    ]
    return Starlette(routes=routes)


def _compare_page(lake: Lake, baseline: str, candidate: str) -> bytes:
    """Compare two arms, each named `RUN` or `RUN:VARIANT`, and render the result."""
    # The statistics are slow to import, and most servers are never asked for a comparison.
    from abtrial.analysis.choices import CompareOptions
    from abtrial.comparing.between import compare_runs
    from abtrial.report.html import comparison_page

    def resolve(arm: str) -> tuple[str, str | None]:
        run, _, variant = arm.partition(":")
        return lake.resolve(run), variant or None

    options = CompareOptions(bayes="closed-form")
    return comparison_page(compare_runs(lake, resolve(baseline), resolve(candidate), options))


def _require_password(app: ASGIApp, credentials: str) -> ASGIApp:
    expected = b"Basic " + base64.b64encode(credentials.encode())
    challenge = {"www-authenticate": 'Basic realm="abtrial", charset="UTF-8"'}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if secrets.compare_digest(given, expected):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse("A password is needed.", status_code=401, headers=challenge)
            await refusal(scope, receive, send)

    return guarded
