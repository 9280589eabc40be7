"""Track the files that no agent may see, and find them again in a folder or a checkout."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abtrial.files.git import commit_of, repository_of
from abtrial.files.trees import Listing


class FolderCopy(NamedTuple):
    """A folder that mirrors one of the experiment's: a clone, a work tree or another commit."""

    copy: Path
    original: Path


class HiddenFiles:
    """An experiment's file, seeds, rules, rubric, tests and solutions, and the data folder."""

    def __init__(self, experiment_file: Path, folders: Iterable[Path]) -> None:
        """Hide the file, and hide `folders` from any tree that holds them.

        A tree may still lie within one of the folders.
        """
        self._file = experiment_file
        self._paths = {str(folder) for folder in folders}
        self._hard_links: set[tuple[int, int]] = set()
        self._repository_of = cache(repository_of)
        self._repositories: set[Path] = set()
        self.add(experiment_file)

    def add(self, path: Path) -> None:
        """Hide a file, or a folder and everything in it."""
        real = path.resolve()
        if str(real) in self._paths and real.is_file():
            return
        repository = self._repository_of(real.parent)
        if repository:
            self._repositories.add(repository)
        self._paths.add(str(real))
        contents = real.rglob("*") if real.is_dir() else [real]
        for file in contents:
            self._paths.add(str(file))
            with suppress(OSError):
                if file.is_file() and file.stat().st_nlink > 1:
                    self._hard_links.add(_inode(file))

    def find_copies(
        self, listing: Listing, checkout: Path | None, commit: str | None
    ) -> list[FolderCopy]:
        """Return the folders in or around a listing that mirror the experiment or its repository.

        The first maps the file system to itself, so that the originals are found too.
        """
        copies = [FolderCopy(Path("/"), Path("/"))]
        if checkout and commit:
            for repository in self._repositories:
                if commit_of(repository, commit):
                    copies.append(FolderCopy(checkout, repository))

        candidates = [path for path in listing.files.values() if path.name == self._file.name]
        our_repository = self._repository_of(self._file.parent)
        if our_repository:
            their_repository = self._repository_of(listing.root)
            if their_repository:
                candidates.append(their_repository / self._file.relative_to(our_repository))
        for candidate in candidates:
            copies += self._copies_around(candidate)
        return copies

    def _copies_around(self, file: Path) -> list[FolderCopy]:
        """Return the folders that mirror ours, if this file is a copy of the experiment's."""
        if file == self._file or not (file.is_file() and self._file.is_file()):
            return []
        ours = self._repository_of(self._file.parent)
        theirs = self._repository_of(file.parent)
        if ours and theirs and file.relative_to(theirs) == self._file.relative_to(ours):
            return [FolderCopy(theirs, ours)]
        if file.read_bytes() == self._file.read_bytes():
            return list(map(FolderCopy, file.parents, self._file.parents))
        return []

    def paths_under(self, root: Path, copies: list[FolderCopy]) -> set[str]:
        """Return the paths from `root` at which a hidden file would be, whether or not it is."""
        root_prefix = _with_slash(root)
        names = set()
        for copy, original in copies:
            original_prefix = _with_slash(original)
            copy_prefix = _with_slash(copy)
            for path in self._paths:
                if not path.startswith(original_prefix):
                    continue
                mirrored = copy_prefix + path.removeprefix(original_prefix)
                if mirrored.startswith(root_prefix):
                    names.add(mirrored.removeprefix(root_prefix))
        return names

    def entries_in(self, listing: Listing, copies: list[FolderCopy]) -> tuple[str, ...]:
        """Return a listing's hidden entries. A hidden folder stands for all that it holds."""
        names = self.paths_under(listing.root, copies) & {*listing.files, *listing.folders}
        if self._hard_links:
            for name, path in listing.files.items():
                if _inode(path) in self._hard_links:
                    names.add(name)
        outermost = [name for name in names if names.isdisjoint(map(str, Path(name).parents))]
        return tuple(sorted(outermost))


def _inode(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino


def _with_slash(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"
