"""The input files of an eval: those that it lists, and those that its prompt names."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from abtrial.errors import InputError
from abtrial.loading.formats.task import Task
from abtrial.model.tree import Shape, Tree

INPUT_FOLDERS = ("files", "fixtures", "inputs")
_PATH = re.compile(r"[\w./~@+-]*\w", re.ASCII)
_ANSWERS = re.compile(
    r"(targets?|expected|solutions?|golden|answers?|grade|grader|grading|results|readme|eval)"
    r"(?![a-z])",
    re.IGNORECASE,
)
"""What lies beside the evals for their grader. A prompt that names it asks for one like it."""
_STAGING = "/workspace/input"
"""Where NVIDIA's evaluator puts the contents of `evals/files`."""


def add_files(task: Task, listed: list[Any], home: Path, evals: Collection[Path]) -> None:
    """Give the task a workspace with its files, and name in the prompt those that it does not.

    `home` is the folder that the files must lie in. The files of `evals` hold the answers.
    """
    take: dict[str, str] = {}
    write: dict[str, str] = {}
    for item in listed:
        name = item.get("path") or item.get("name") if isinstance(item, dict) else item
        if not isinstance(name, str):
            raise InputError(f"one of its files has no path: {str(item)[:100]}")
        place = os.path.normpath(name.strip().replace("\\", "/"))
        place = _without_authors_path(place, task.file.parent, home)
        if place.startswith(("/", "..")) or place == "." or not place.isprintable():
            raise InputError(f"its file `{name}` lies outside the skill's folder")
        if isinstance(item, dict) and isinstance(item.get("content"), str):
            write[place] = item["content"]
        elif found := _find(place, task.file.parent, home):
            take[_staged(found, task) or place] = found.relative_to(home).as_posix()
        else:
            raise InputError(f"its file `{name}` is not in {home}")
    mentions = list(dict.fromkeys(_PATH.findall(task.text)))
    for mention in mentions:
        place, found = _mentioned(mention, task.file.parent, home)
        if found is None or found in evals or (listed and found.is_dir()):
            continue
        path = found.relative_to(home).as_posix()
        if place not in write and not any(Path(path).is_relative_to(t) for t in take.values()):
            take[place] = path
    if take or write:
        answers = sorted(path.relative_to(home).as_posix() for path in evals)
        shape = Shape(take=take, write=write, drop=tuple(answers))
        task.workspace = Tree(digest="", origin=str(home), shape=shape)
    # An absolute path is right in some sandboxes only, so it does not count as naming a file.
    named = _PATH.sub(lambda path: "" if path[0].startswith(("/", "~")) else path[0], task.text)
    if unnamed := [place for place in (*take, *write) if place not in named]:
        task.text = f"{task.text.rstrip()}\n\nInput files: {', '.join(unnamed)}"


def _without_authors_path(path: str, folder: Path, home: Path) -> str:
    """Return a path such as `/home/me/pdf/evals/a.pdf` from the skill's folder, if it is there."""
    _, marker, inner = path.rpartition(f"/{folder.name}/")
    if marker and not _find(path, folder, home) and _find(marker[1:] + inner, folder, home):
        return marker[1:] + inner
    return path


def _find(path: str, folder: Path, home: Path) -> Path | None:
    """Look for a path from the skill's folder, from that of the evals, and among their inputs."""
    for base in (home, folder, *(folder / name for name in INPUT_FOLDERS)):
        # Unlike `Path.exists`, this does not raise for a name that is too long.
        if os.path.exists(base / path):  # noqa: PTH110
            return base / path if (base / path).resolve().is_relative_to(home.resolve()) else None
    return None


def _staged(found: Path, task: Task) -> str | None:
    """Return the place of a listed file, if the prompt looks for it in the staging folder."""
    inputs = task.file.parent / "files"
    if _STAGING in task.text and found.is_relative_to(inputs):
        return ("input" / found.relative_to(inputs)).as_posix()
    return None


def _mentioned(mention: str, folder: Path, home: Path) -> tuple[str, Path | None]:
    """Return a place for the input that a word of the prompt names, and the input, if any.

    The word may have the author's own path in front, as in `skills/pdf/evals/files/a.pdf`.
    """
    path = os.path.normpath(mention)
    if ".." in path.split("/") or not re.search(r"\w[./]\w", path):
        return "", None
    tail = re.search(rf"(?:^|/)({re.escape(folder.name)}/.+)", path)
    within = path.removeprefix(f"{_STAGING}/").removeprefix("/workspace/")
    if tail:
        within = tail[1].partition("/")[2]
    if within.startswith(("/", "~")):
        return "", None
    # Only a folder of evals holds nothing but theirs. Elsewhere, the neighbours are no inputs.
    bases = [folder / name for name in INPUT_FOLDERS]
    if (folder != home and "eval" in folder.name) or within.partition("/")[0] in INPUT_FOLDERS:
        bases.append(folder)
    for base in bases:
        found = base / within
        if os.path.exists(found) and found.resolve().is_relative_to(home.resolve()):  # noqa: PTH110
            if _ANSWERS.match(found.relative_to(folder).as_posix()):
                break
            place = path.removeprefix("/workspace/")
            return (tail[1] if tail and place.startswith(("/", "~")) else place), found
    return "", None
