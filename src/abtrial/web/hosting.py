"""Serving the home page and the reports over HTTP, and nothing else of the data folder."""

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
    "cache-control": "no-cache",  # a resume or a re-scoring rewrites a page
    "x-content-type-options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def credentials_for(host: str) -> str | None:
    """Beyond loopback there must be some."""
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
    """Reports hold what agents made, so they get a port, and an origin, apart from Prefect's."""
    app = _pages(data)
    # Any web page can have its own name resolve to loopback. It cannot also know a password.
    local = ["127.0.0.1", "localhost", listener.getsockname()[0]]
    guarded = _with_password(app, credentials) if credentials else TrustedHostMiddleware(app, local)
    config = uvicorn.Config(guarded, log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    serving.start()
    try:
        yield
    finally:
        server.should_exit = True
        serving.join(5)


def _pages(data: Path) -> ASGIApp:
    one_at_a_time = threading.Lock()

    def home(_: Request) -> Response:
        entries = read_catalog(Layout(data), skip_damaged=True)
        return HTMLResponse(home_page(entries, served=True), headers=_HEADERS)

    def compare(request: Request) -> Response:
        from abtrial.analysis.choices import CompareOptions
        from abtrial.comparing.between import compare_runs
        from abtrial.report.html import comparison_page

        lake = Lake(data)
        asked = (request.query_params.get(key, "") for key in ("baseline", "candidate"))
        try:
            old, new = (
                (lake.resolve(a), b or None) for a, _, b in (t.partition(":") for t in asked)
            )
            with one_at_a_time:
                page = comparison_page(
                    compare_runs(lake, old, new, CompareOptions(bayes="closed-form"))
                )
        except AbtrialError as error:
            return PlainTextResponse(str(error), 400, _HEADERS)
        return HTMLResponse(page, headers=_HEADERS)

    async def report(request: Request) -> Response:
        run_id, path = request.path_params["run"], request.path_params["path"]
        if run_id.startswith("."):
            return Response(status_code=404)
        files = StaticFiles(directory=data / "runs" / run_id / "report", check_dir=False)
        response = await files.get_response(path, request.scope)
        response.headers.update(_HEADERS)
        return response

    routes = [Route("/", home), Route("/index.html", home), Route("/compare", compare)]
    reports = ("/runs/{run}/report/{path:path}", "/{run}/report/{path:path}")
    return Starlette(routes=[*routes, *(Route(path, report) for path in reports)])


def _with_password(app: ASGIApp, credentials: str) -> ASGIApp:
    expected = b"Basic " + base64.b64encode(credentials.encode())
    challenge = {"www-authenticate": 'Basic realm="abtrial", charset="UTF-8"'}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if secrets.compare_digest(given, expected):
            await app(scope, receive, send)
        else:
            await PlainTextResponse("A password is needed.", 401, challenge)(scope, receive, send)

    return guarded
