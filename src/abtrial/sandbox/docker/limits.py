"""Trying whether an engine keeps the limits that it accepts. Some report one and ignore it."""

from contextlib import suppress
from typing import Any

import docker
from docker.types import LogConfig

from abtrial.sandbox.docker.engine import ENGINE_ERRORS

_EXCEEDING_SCRIPTS = {
    "memory": "held=$(head -c 100000000 /dev/zero | tr '\\0' x); [ ${#held} = 100000000 ]",
    "processes": "for n in $(seq 64); do sleep 9 & done; [ $n = 64 ]",
}
_LIMITS: dict[str, dict[str, Any]] = {
    "memory": {"mem_limit": 32 << 20, "memswap_limit": 32 << 20, "pids_limit": 512},
    "processes": {"pids_limit": 16},
}


def ignored_limits(client: docker.DockerClient, image: str) -> list[str]:
    """Return the limits that a container can exceed, and `CPU` if the engine has no such limit."""
    ignored = []
    for name, script in _EXCEEDING_SCRIPTS.items():
        if _succeeds(client, image, script, _LIMITS[name]):
            ignored.append(name)
    if not client.info().get("CpuCfsQuota"):
        ignored.append("CPU")
    return ignored


def _succeeds(client: docker.DockerClient, image: str, script: str, limits: dict[str, Any]) -> bool:
    container = client.containers.create(
        image,
        [script],
        entrypoint=["sh", "-c"],
        network_mode="none",
        use_config_proxy=False,
        log_config=LogConfig(type="none"),
        **limits,
    )
    try:
        container.start()
        return bool(container.wait(timeout=60)["StatusCode"] == 0)
    finally:
        with suppress(*ENGINE_ERRORS):
            container.remove(force=True)
