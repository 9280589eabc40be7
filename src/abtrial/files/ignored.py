"""Decide which files of a folder a trial gets: those that git does not ignore."""

import os
import tempfile
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

from abtrial.files.git import git_names, repository_of, run_git
from abtrial.files.trees import Listing, scan_folder

_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--directory")


def list_source(
    folder: Path,
    skip: Collection[Path] = (),
    include: Collection[str] = (),
    named: Collection[str] = (),
) -> Listing:
    """List a user's folder without the entries that git ignores, which go in `ignored`.

    An entry of `include` is listed with all that it holds. One of `named` is listed as if it were
    a source of its own, so the rules still apply inside it.
    """
    if not folder.is_dir():
        # This raises the error that says what is wrong.
        return scan_folder(folder)
    rules = _IgnoreRules(folder.resolve(), include=include, named=named)
    return scan_folder(folder, skip=skip, ignores=rules.ignores)


class _IgnoreRules:
    """What git ignores under one root. Ask about a folder before asking about its entries."""

    def __init__(self, root: Path, include: Collection[str], named: Collection[str]) -> None:
        self._included = {root / name for name in include}
        self._named = {root / name for name in named}
        self._parents_of_wanted: set[Path] = set()
        for path in self._included | self._named:
            self._parents_of_wanted.update(path.parents)
        # These are ignored, and are entered only because a wanted entry lies inside.
        self._entered: set[Path] = set()
        self._ignored = _ignored_under(root)

    def ignores(self, path: Path, is_folder: bool) -> bool:
        """Return whether to leave out this entry, and note what applies inside it."""
        if path in self._included or path.parent in self._included:
            if is_folder:
                self._included.add(path)
            return False
        ignored = path in self._ignored or path.parent in self._entered
        if ignored and path not in self._named:
            if path not in self._parents_of_wanted:
                return True
            self._entered.add(path)
        elif is_folder and (ignored or os.path.lexists(path / ".git")):
            self._ignored |= _ignored_under(path)
        return False


def _ignored_under(folder: Path) -> set[Path]:
    """Return the files and topmost folders that git ignores in `folder`.

    A folder that is in no repository, or is itself ignored, has only patterns to go by.
    """
    top = repository_of(folder)
    if top and _is_in_repository(folder, top):
        names = git_names(folder, *_LIST_IGNORED, "--exclude-standard")
        return {folder / name for name in names} - {folder}
    inherited = []
    if top:
        inherited = _inherited_patterns(folder, top)
    if not inherited and not any(".gitignore" in files for _, _, files in os.walk(folder)):
        return set()
    with tempfile.TemporaryDirectory(prefix="abtrial-git-") as scratch:
        git_names(Path(scratch), "init", "--quiet", "--template=")
        names = git_names(
            folder,
            f"--git-dir={scratch}/.git",
            "--work-tree=.",
            *_LIST_IGNORED,
            "--exclude-per-directory=.gitignore",
            *(f"--exclude={pattern}" for pattern in inherited if not pattern.startswith("!")),
        )
    return {folder / name for name in names} - {folder}


def _is_in_repository(folder: Path, top: Path) -> bool:
    """Return whether `top` is a working repository that does not ignore `folder` as a whole."""
    done = run_git(top, "check-ignore", "--quiet", "--", f"./{folder.relative_to(top)}")
    if b"not a git repository" in done.stderr:
        return False
    return folder == top or done.returncode != 0


def _inherited_patterns(folder: Path, top: Path) -> list[str]:
    """Return the patterns above an ignored folder that hold at any depth, such as `.env`.

    Those that match the folder itself are left out, because the user asked for it by name.
    """
    steps = folder.relative_to(top).parts
    patterns = []
    for depth in range(len(steps)):
        file = top.joinpath(*steps[:depth], ".gitignore")
        if not file.is_file():
            continue
        for line in file.read_text("utf-8", errors="replace").splitlines():
            name = line.strip().removeprefix("**/").rstrip("/")
            if not name or name.startswith("#") or "/" in name:
                continue
            if not any(fnmatch(step, name) for step in steps):
                patterns.append(line.strip())
    return patterns
