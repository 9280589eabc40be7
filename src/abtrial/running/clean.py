"""Removing what no run is using any more."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from docker.errors import APIError

from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.bases import REPOSITORY, last_used
from abtrial.sandbox.docker.images import VOLUME_LABEL
from abtrial.store.folder import RunFolder


def remove_stale(data: Path, days: float, dry_run: bool) -> Iterator[str]:
    """Gives the names of the containers, images and volumes that go. All can be made again."""
    api = engine.connect().api
    doomed: dict[str, Callable[[], object]] = {}
    for container in api.containers(all=True, filters={"label": engine.RUN_LABEL}):
        if _abandoned(RunFolder(data, container["Labels"][engine.RUN_LABEL])):
            remove = partial(api.remove_container, container["Id"], force=True)
            doomed[f"container {container['Id'][:12]}"] = remove
    for image in api.images():
        for tag in image["RepoTags"] or ():
            name = re.sub(r"^(localhost|docker\.io/library)/", "", tag)  # as Podman lists them
            if name.startswith(f"{REPOSITORY}:") and _unused(name, days):
                doomed[f"image {name}"] = partial(api.remove_image, tag)
    for volume in api.volumes({"label": VOLUME_LABEL})["Volumes"] or ():
        if _unused(volume["Name"], days):
            doomed[f"volume {volume['Name']}"] = partial(api.remove_volume, volume["Name"])
    for name, remove_it in doomed.items():
        try:
            if not dry_run:
                remove_it()
        except APIError:  # in use
            continue
        yield name


def _unused(name: str, days: float) -> bool:
    stamp = last_used(name)
    return not stamp.exists() or time.time() - stamp.stat().st_mtime >= days * 86400


def _abandoned(folder: RunFolder) -> bool:
    """Of runs in other data folders we know nothing, so their containers stay."""
    return folder.exists and not folder.busy
