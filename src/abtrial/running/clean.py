"""Removing what no run is using any more."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from docker import APIClient
from docker.errors import APIError

from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.bases import REPOSITORY, last_used
from abtrial.sandbox.docker.images import VOLUME_LABEL
from abtrial.store.folder import RunFolder

SECONDS_PER_DAY = 86400

Removals = dict[str, Callable[[], object]]
"""By the name that the user is shown, the call that removes something."""


def remove_stale(data: Path, days: float, dry_run: bool) -> Iterator[str]:
    """Remove stale containers, images and volumes, and yield their names.

    All of them can be made again.
    """
    api = engine.connect().api
    removals = _stale_containers(api, data) | _stale_images(api, days) | _stale_volumes(api, days)
    for name, remove in removals.items():
        try:
            if not dry_run:
                remove()
        except APIError:  # It is in use.
            continue
        yield name


def _stale_containers(api: APIClient, data: Path) -> Removals:
    removals: Removals = {}
    for container in api.containers(all=True, filters={"label": engine.RUN_LABEL}):
        folder = RunFolder(data, container["Labels"][engine.RUN_LABEL])
        # We know nothing of runs in other data folders, so their containers stay.
        if folder.exists and not folder.busy:
            remove = partial(api.remove_container, container["Id"], force=True)
            removals[f"container {container['Id'][:12]}"] = remove
    return removals


def _stale_images(api: APIClient, days: float) -> Removals:
    removals: Removals = {}
    for image in api.images():
        for tag in image["RepoTags"] or ():
            # Podman lists a tag with its registry.
            name = re.sub(r"^(localhost|docker\.io/library)/", "", tag)
            if name.startswith(f"{REPOSITORY}:") and _is_unused(name, days):
                removals[f"image {name}"] = partial(api.remove_image, tag)
    return removals


def _stale_volumes(api: APIClient, days: float) -> Removals:
    removals: Removals = {}
    for volume in api.volumes({"label": VOLUME_LABEL})["Volumes"] or ():
        if _is_unused(volume["Name"], days):
            removals[f"volume {volume['Name']}"] = partial(api.remove_volume, volume["Name"])
    return removals


def _is_unused(name: str, days: float) -> bool:
    stamp = last_used(name)
    return not stamp.exists() or time.time() - stamp.stat().st_mtime >= days * SECONDS_PER_DAY
