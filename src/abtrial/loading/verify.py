"""From a seed's `verify` as written to its checks, with their files."""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.text import beside, missing, read_text
from abtrial.loading.schema import VerifyFile
from abtrial.loading.sources import Sources
from abtrial.model.checks import Verify, VerifySettings
from abtrial.model.tree import Tree

MAX_TEXT_MB = 5


def read_verify(
    written: VerifyFile, file: Path, sources: Sources, fixtures: set[Path]
) -> list[Verify]:
    """One check, or one for each of `scores`. Its files, found beside `file`, join `fixtures`."""
    if not written.run.strip():
        raise InputError(f"`{written.name}` needs a command.")
    if not written.score_file and (written.type != "binary" or written.scores):
        raise InputError(f"`{written.name}` is one binary check unless it has a `score_file`.")
    if written.type == "ordinal" and len(written.levels) < 2:
        raise InputError(f"`{written.name}` needs `levels`, such as [1, 2, 3, 4, 5].")

    def found(source: str) -> Path:
        path = beside(file, source)
        if not path.exists():
            raise InputError(missing(path))
        real = path.resolve()
        fixtures.update({*(real.rglob("*") if real.is_dir() else [real])} - {file.resolve()})
        sources.hide(path)
        return path

    files: dict[str, str] = {}
    trees: dict[str, Tree] = {}
    for target, source in written.files.items():
        place, path = _place(target, beside(file, source)), found(source)
        texts = None if place.startswith("/") else _texts(place, path, sources)
        if texts is None:
            trees[place] = sources.fixture(path)
        files |= texts or {}
    solution_files = {}
    for target, source in (written.solution_files or _named_by_solution(written, file)).items():
        path = found(source)
        solution_files[_place(target, path)] = sources.fixture(path)
    settings = written.model_dump(include=set(VerifySettings.model_fields))
    settings["score_file"] = [_place(path) for path in written.score_file]
    if written.score_file and "type" not in written.model_fields_set:
        settings["type"] = "ordinal" if written.levels else "score"
    check = Verify(**settings, files=files, trees=trees, solution_files=solution_files)
    return [check.model_copy(update={"name": name}) for name in written.scores or [check.name]]


def _place(target: str, source: Path | None = None) -> str:
    """A path in the sandbox. A file that is sent to `.` keeps its name."""
    path = re.sub("^//", "/", posixpath.normpath(target))
    if path.partition("/")[0] == ".." or path == "/" or "\0" in path:
        raise InputError(
            f"`{target}` would land outside the workspace. Write a path within it, or an "
            "absolute one such as /tests: `files: {PATH_IN_SANDBOX: PATH_BESIDE_SEED}`."
        )
    return source.name if path == "." and source and not source.is_dir() else path


def _texts(place: str, path: Path, sources: Sources) -> dict[str, str] | None:
    """Text is kept in the seed itself. `None` if any file is binary or large."""
    files = sorted(sources.folder(path).files.items()) if path.is_dir() else [("", path)]
    with suppress(InputError):
        return {
            posixpath.normpath(posixpath.join(place, name)): read_text(found, MAX_TEXT_MB)
            for name, found in files
            if "__pycache__/" not in name and found.name != ".DS_Store"
        }
    return None


def _named_by_solution(written: VerifyFile, file: Path) -> dict[str, str]:
    """As `fix.patch` in `git apply fix.patch`."""
    return {
        word: word
        for word in re.findall(r"[\w./-]+", written.solution)
        if not word.startswith(("/", "..")) and os.path.isfile(file.parent / word)  # noqa: PTH113 (a word may be too long for a name)
    }
