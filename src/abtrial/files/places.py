"""Where abtrial keeps its files, and writing one whole."""

import os
import re
import uuid
from pathlib import Path

from platformdirs import user_cache_path

from abtrial.errors import InputError
from abtrial.files.data_folder import default_folder

BUNDLED = Path(__file__).resolve().parents[1] / "bundled"
CONTAINERS = BUNDLED / "containers"


def cache_folder(name: str) -> Path:
    folder = user_cache_path("abtrial") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def is_url(place: str) -> bool:
    """Also after `Path` has dropped one of its slashes."""
    return bool(re.match(r"[a-z][a-z0-9+]+:/", place.strip(), re.IGNORECASE))


def data_folder(given: str | os.PathLike[str] | None = None) -> Path:
    place = os.fspath(given or os.environ.get("ABTRIAL_DATA") or default_folder())
    if is_url(place):
        raise InputError(
            f"The data folder must be on this machine, and `{place}` is an address. Name a local "
            "folder, and mirror it with `abtrial pull URL` and `abtrial push URL`."
        )
    return Path(place).expanduser().resolve()


def shortest(path: Path) -> str:
    """As a user would type it in the current folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def write_whole(path: Path, content: str | bytes, private: bool = False) -> None:
    """Write a file so that a reader, or a crash, finds all of it or none.

    Only its owner can read a `private` file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if private:
            draft.touch(mode=0o600)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
