"""The files that no agent may see, and finding them again in a folder or a checkout."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from abtrial.files.git import commit_of, repository_of
from abtrial.files.trees import Listing

Twins = list[tuple[Path, Path]]
"""Pairs of a folder elsewhere and the folder of ours that it is a copy of."""


class Hidden:
    """An experiment's file, seeds, instruments, tests and solutions, and the data folder."""

    def __init__(self, file: Path, folders: Iterable[Path]) -> None:
        """`folders` are left out of any tree that holds them, but a tree may lie within one."""
        self._file = file
        self._paths = {str(folder) for folder in folders}
        self._hard_links: set[tuple[int, int]] = set()
        self._repository_of = cache(repository_of)
        self._repositories: set[Path] = set()
        self.add(file)

    def add(self, path: Path) -> None:
        real = path.resolve()
        if str(real) in self._paths and real.is_file():
            return
        if repository := self._repository_of(real.parent):
            self._repositories.add(repository)
        self._paths.add(str(real))
        for file in real.rglob("*") if real.is_dir() else [real]:
            self._paths.add(str(file))
            with suppress(OSError):
                if file.is_file() and (status := file.stat()).st_nlink > 1:
                    self._hard_links.add((status.st_dev, status.st_ino))

    def twins(self, listing: Listing, checkout: Path | None, commit: str | None) -> Twins:
        """Copies of the experiment or its repository: clones, work trees and other commits."""
        found = [(Path("/"), Path("/"))]
        if checkout and commit:
            found += [(checkout, ours) for ours in self._repositories if commit_of(ours, commit)]
        ours = self._repository_of(self._file.parent)
        candidates = [path for path in listing.files.values() if path.name == self._file.name]
        if ours and (theirs := self._repository_of(listing.root)):
            candidates.append(theirs / self._file.relative_to(ours))
        for copy in candidates:
            if copy == self._file or not (copy.is_file() and self._file.is_file()):
                continue
            theirs = self._repository_of(copy.parent)
            if ours and theirs and copy.relative_to(theirs) == self._file.relative_to(ours):
                found.append((theirs, ours))
            elif copy.read_bytes() == self._file.read_bytes():
                found += zip(copy.parents, self._file.parents, strict=False)
        return found

    def under(self, root: Path, twins: Twins) -> set[str]:
        """The paths from `root` at which something hidden would be."""
        names, inside = set(), _with_slash(root)
        for theirs, ours in twins:
            before, after = _with_slash(ours), _with_slash(theirs)
            moved = (after + p[len(before) :] for p in self._paths if p.startswith(before))
            names |= {path[len(inside) :] for path in moved if path.startswith(inside)}
        return names

    def among(self, listing: Listing, twins: Twins) -> tuple[str, ...]:
        """The listing's hidden entries. A hidden folder stands for all that it holds."""
        names = self.under(listing.root, twins) & {*listing.files, *listing.folders}
        for name, path in listing.files.items() if self._hard_links else ():
            if ((status := path.stat()).st_dev, status.st_ino) in self._hard_links:
                names.add(name)
        return tuple(sorted(n for n in names if names.isdisjoint(map(str, Path(n).parents))))


def _with_slash(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"
