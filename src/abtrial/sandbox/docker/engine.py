"""Reaching the Docker engine, and removing what we left in it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import docker
from docker.errors import DockerException

from abtrial.sandbox.session import Unavailable

RUN_LABEL = "abtrial.run"
OWNER_LABEL = "abtrial.owner"
DEFAULT_SOCKET = "unix:///var/run/docker.sock"
ENGINE_ERRORS = (DockerException, OSError)


def connect() -> docker.DockerClient:
    """Return a client of the engine, or raise `Unavailable` with the cause and its fix."""
    address = ""
    try:
        address = _address()
        if address.startswith("ssh://"):
            raise Unavailable(
                f"abtrial cannot attach to containers through {address}. Forward the engine's "
                "socket with `ssh -nNT -L /tmp/docker.sock:/var/run/docker.sock HOST`, and set "
                "DOCKER_HOST=unix:///tmp/docker.sock."
            )
        client = docker.from_env(max_pool_size=256, timeout=120)
    except ENGINE_ERRORS as error:
        if _is_permission_error(error) and not address.startswith(("tcp:", "http:", "https:")):
            raise Unavailable(
                f"Permission denied on the Docker socket {address or DEFAULT_SOCKET}. Join the "
                "group that owns it, usually with `sudo usermod -aG docker $USER`, and log in "
                "again. Or set DOCKER_HOST to an engine that you may use, such as a rootless one."
            ) from None
        raise Unavailable(
            f"No Docker engine answers at {os.environ.get('DOCKER_HOST', 'the default socket')} "
            f"({str(error)[-120:]}). Install and start Docker "
            "(https://docs.docker.com/get-docker/), or set DOCKER_HOST."
        ) from None
    return client


def _is_permission_error(error: BaseException | None) -> bool:
    """Return whether a `PermissionError` caused the error. docker-py wraps it three times."""
    while error is not None:
        if isinstance(error, PermissionError):
            return True
        error = error.__cause__ or error.__context__
    return False


def _address() -> str:
    """Return the engine's address from DOCKER_HOST, or else from the current context."""
    address = os.environ.get("DOCKER_HOST")
    if address:
        return address
    contexts: Any = docker.ContextAPI  # Its stubs lack the method.
    return str(contexts.kwargs_from_context().get("base_url", ""))


def is_podman(client: docker.DockerClient) -> bool:
    return any("Podman" in part["Name"] for part in client.version().get("Components") or ())


def remove_all(client: docker.DockerClient, label: str) -> None:
    """Remove the containers that carry the label, and wait up to ten seconds for them to go."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        containers = client.api.containers(all=True, quiet=True, filters={"label": label})
        if not containers:
            return
        for container in containers:
            with suppress(*ENGINE_ERRORS):  # It may be removing itself.
                client.api.remove_container(container["Id"], force=True, v=True)
        time.sleep(0.05)


def start_janitor(owner: str) -> "subprocess.Popen[bytes]":
    """Start a process that removes the owner's containers if we are killed.

    A running trial's container ends with its relay connection. One that was created but not yet
    started, or that runs `setup`, has no such connection.
    """
    program = (
        "import sys; sys.stdin.read()\n"
        "from abtrial.sandbox.docker.engine import _remove_containers_of\n"
        "_remove_containers_of(sys.argv[1])"
    )
    return subprocess.Popen(
        [sys.executable, "-c", program, owner],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _remove_containers_of(owner: str) -> None:
    for _ in range(3):  # A container that was being created shows up late.
        remove_all(connect(), f"{OWNER_LABEL}={owner}")
        time.sleep(1.5)
