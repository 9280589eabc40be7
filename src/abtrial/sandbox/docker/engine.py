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
ENGINE_ERRORS = (DockerException, OSError)


def connect() -> docker.DockerClient:
    try:
        if (address := _address()).startswith("ssh://"):
            raise Unavailable(
                f"abtrial cannot attach to containers through {address}. Forward the engine's "
                "socket with `ssh -nNT -L /tmp/docker.sock:/var/run/docker.sock HOST`, and set "
                "DOCKER_HOST=unix:///tmp/docker.sock."
            )
        client = docker.from_env(max_pool_size=256, timeout=120)
    except ENGINE_ERRORS as error:
        raise Unavailable(
            f"No Docker engine answers at {os.environ.get('DOCKER_HOST', 'the default socket')} "
            f"({str(error)[-120:]}). Install and start Docker "
            "(https://docs.docker.com/get-docker/), or set DOCKER_HOST."
        ) from None
    return client


def _address() -> str:
    """That of DOCKER_HOST, or else of the current context."""
    if named := os.environ.get("DOCKER_HOST"):
        return named
    contexts: Any = docker.ContextAPI  # its stubs lack the method
    return str(contexts.kwargs_from_context().get("base_url", ""))


def is_podman(client: docker.DockerClient) -> bool:
    return any("Podman" in part["Name"] for part in client.version().get("Components") or ())


def remove_all(client: docker.DockerClient, label: str) -> None:
    """Remove the containers that carry the label, and wait up to ten seconds for them to go."""
    due = time.monotonic() + 10
    while time.monotonic() < due and (
        found := client.api.containers(all=True, quiet=True, filters={"label": label})
    ):
        for container in found:
            with suppress(*ENGINE_ERRORS):  # it may be removing itself
                client.api.remove_container(container["Id"], force=True, v=True)
        time.sleep(0.05)


def start_janitor(owner: str) -> "subprocess.Popen[bytes]":
    """A process that removes the owner's containers if we are killed.

    A running trial's container ends with its tether. One that was created but not yet started,
    or that runs `setup`, has none.
    """
    program = (
        "import sys; sys.stdin.read()\nfrom abtrial.sandbox.docker.engine import _tidy\n"
        "_tidy(sys.argv[1])"
    )
    return subprocess.Popen(
        [sys.executable, "-c", program, owner],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _tidy(owner: str) -> None:
    for _ in range(3):  # a container that was being created shows up late
        remove_all(connect(), f"{OWNER_LABEL}={owner}")
        time.sleep(1.5)
