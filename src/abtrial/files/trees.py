"""Folders of input files: what belongs to them, their digest, and copies of them."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from abtrial.errors import InputError
from abtrial.files.text import describe_missing
from abtrial.model.fingerprint import fingerprint

MAX_BYTES = 2_000_000_000
MAX_ENTRIES = 200_000


@dataclass
class Listing:
    """The entries of a folder, by relative path. No link is ever followed."""

    root: Path
    files: dict[str, Path] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """Links that stay inside, each with a relative target."""
    left_out: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Entries that were not listed because git ignores them. A folder's name ends in a slash."""

    def digest(self) -> str:
        """Hash the names, contents and executable bits of the entries."""
        contents = {}
        for name, path in self.files.items():
            try:
                with path.open("rb") as file:
                    sha = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from None
            contents[name] = (sha, _is_executable(path))
        return fingerprint(contents, sorted(self.folders), self.links)

    def copy_to(self, target: Path) -> None:
        """Copy the entries into `target`, keeping only the executable bit of each file's mode."""
        target.mkdir(parents=True, exist_ok=True)
        for name in sorted(self.folders):
            (target / name).mkdir()
        for name, path in self.files.items():
            shutil.copyfile(path, target / name)
            (target / name).chmod(0o755 if _is_executable(path) else 0o644)
        for name, destination in self.links.items():
            (target / name).symlink_to(destination)

    def drop(self, names: Collection[str]) -> None:
        """Remove these entries from the listing, with all that they hold."""
        dropped = set(names)
        if not dropped:
            return

        def is_kept(name: str) -> bool:
            return name not in dropped and dropped.isdisjoint(map(str, PurePosixPath(name).parents))

        self.files = {name: path for name, path in self.files.items() if is_kept(name)}
        self.links = {name: target for name, target in self.links.items() if is_kept(name)}
        self.folders = list(filter(is_kept, self.folders))
        self.left_out = list(filter(is_kept, self.left_out))

    @property
    def entries(self) -> set[str]:
        return {*self.files, *self.folders, *self.links}

    def real(self, name: str) -> str:
        """Return the entry that a relative path leads to, through any links."""
        return os.path.relpath(os.path.realpath(self.root / name), self.root)

    def file(self, name: str) -> Path | None:
        """Return the listed file that a relative path leads to, if there is one."""
        return self.files.get(self.real(name))

    def children(self, folder: str) -> list[str]:
        """List the names in a folder, or none if the folder is absent or outside the listing."""
        real = self.real(folder)
        if real != "." and real not in self.folders:
            return []
        return sorted(entry.name for entry in (self.root / real).iterdir())


def scan_folder(
    folder: Path,
    skip: Collection[Path] = (),
    ignores: Callable[[Path, bool], bool] | None = None,
) -> Listing:
    """List a folder, without `.git`, special files and the folders in `skip`.

    `ignores` is asked about each entry, and told whether it is a folder. For a folder that a user
    named, call `ignored.list_source` instead.
    """
    if not folder.exists():
        raise InputError(describe_missing(folder))
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    listing = Listing(folder.resolve())
    total_bytes = 0
    entry_count = 0
    pending = [listing.root]
    while pending:
        for path, status in _stat_entries(pending.pop()):
            if path.name == ".git" or path in skip:
                continue
            name = path.relative_to(listing.root).as_posix()
            is_folder = stat.S_ISDIR(status.st_mode)
            if ignores and ignores(path, is_folder):
                listing.ignored.append(f"{name}/" if is_folder else name)
                continue
            entry_count += 1
            total_bytes += _add_entry(listing, name, path, status)
            if is_folder:
                pending.append(path)
        if total_bytes > MAX_BYTES or entry_count > MAX_ENTRIES:
            raise InputError(
                f"{folder} is over the limit of {MAX_BYTES / 1e9:g} GB or {MAX_ENTRIES:,} files. "
                "Use {git: PATH} to take tracked files only, and install dependencies with `setup`."
            )
    listing.left_out.sort()
    return listing


def _stat_entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    try:
        return [(path, path.lstat()) for path in folder.iterdir()]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _add_entry(listing: Listing, name: str, path: Path, status: os.stat_result) -> int:
    """Add a link, folder or regular file to the listing, and return the bytes that it adds."""
    if stat.S_ISLNK(status.st_mode):
        target = Path(os.path.realpath(path))
        if target.is_relative_to(listing.root):
            listing.links[name] = os.path.relpath(target, path.parent)
        else:
            listing.left_out.append(name)
    elif stat.S_ISDIR(status.st_mode):
        listing.folders.append(name)
    elif stat.S_ISREG(status.st_mode):
        listing.files[name] = path
        return status.st_size
    return 0


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)
