"""After the agent has stopped: its own record, and what it changed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from abtrial.conversation.session import AgentSession
from abtrial.files.diff import unified
from abtrial.files.places import write_whole
from abtrial.gateway.secrets import Redactor
from abtrial.sandbox.session import SandboxSession

NOT_DIFFED = (".git", "node_modules", "__pycache__", ".venv", ".pytest_cache", ".mypy_cache")
MAX_DIFF_FILES, MAX_DIFF_FILE_KB, MAX_DIFF_MB = 1000, 256, 4
MAX_RECORD_MB = 64

Listing = Mapping[str, list[int]]


def list_workspace(box: SandboxSession) -> Listing:
    return box.scan(box.place.workspace, NOT_DIFFED)


def save_record(session: AgentSession, redact: Redactor) -> None:
    box, agent = session.box, session.agent
    if not agent.record_folder:
        return
    root, targets = f"{box.place.home}/{agent.record_folder}", {}
    for name in box.scan(root):
        if suffix := agent.record_suffix(name):
            targets[f"{root}/{name}"] = session.folder.path / f"session{suffix}"
    for path, content in box.read(list(targets)[:1000], MAX_RECORD_MB << 20).items():
        write_whole(targets[path], redact(content))


@dataclass(frozen=True)
class Change:
    """A file of the workspace. A content is empty where it is absent, and `None` if unknown."""

    name: str
    existed: bool
    exists: bool
    old: bytes | None
    new: bytes | None
    looks_alike: bool
    """Only its ctime moved: a new mode or owner, or an edit that was covered up."""
    original: Path | bytes | None = None
    """What can put it back, whatever its size: the frozen file, or a copy taken beforehand."""


def changes_in(
    box: SandboxSession,
    before: Listing,
    frozen: Mapping[str, Path],
    saved: Mapping[str, bytes] | None = None,
) -> list[Change]:
    """List the files that differ from `before`. Contents are read for the first, up to a size.

    `saved` holds copies of files that the image or `setup` made, and so are not among the `frozen`.
    """
    after, root = list_workspace(box), box.place.workspace
    alike = {name for name in before if before[name][:2] == after.get(name, [])[:2]}
    changed = [name for name in {*before, *after} if before.get(name) != after.get(name)]
    changed.sort(key=lambda name: (name in alike, name))
    first = changed[:MAX_DIFF_FILES]
    small = [name for name in first if name in after and after[name][0] <= MAX_DIFF_FILE_KB << 10]
    contents = box.read([f"{root}/{name}" for name in small], MAX_DIFF_MB << 20)
    changes, room = [], MAX_DIFF_MB << 20
    for name in changed:
        old: bytes | None = b""
        original: Path | bytes | None = None
        if name in before:
            original = frozen_original(frozen, name, before) or (saved or {}).get(name)
            old = _small_content(original) if room > 0 else None
            room -= len(old or b"")
        new = contents.get(f"{root}/{name}") if name in after else b""
        if old is None or old != new or (name in before) != (name in after):
            change = Change(name, name in before, name in after, old, new, name in alike, original)
            changes.append(change)
    return changes


def diff_of(changes: Sequence[Change], redact: Redactor) -> str:
    sure = [c for c in changes if not (c.looks_alike and None in (c.old, c.new))]
    parts: list[str] = []
    for change in sure[:MAX_DIFF_FILES]:
        old, new = change.old, change.new
        names = (
            f"a/{change.name}" if change.existed else "/dev/null",
            f"b/{change.name}" if change.exists else "/dev/null",
        )
        if old is None or new is None or b"\0" in old + new:
            parts.append(f"Binary or large files {names[0]} and {names[1]} differ\n")
        else:
            parts += _unified(redact(old), redact(new), *names)
    if len(sure) > MAX_DIFF_FILES:
        parts.append(f"{len(sure) - MAX_DIFF_FILES:,} more files differ\n")
    return redact.text("".join(parts))


def frozen_original(frozen: Mapping[str, Path], name: str, before: Listing) -> Path | None:
    """Return our copy of a workspace file, or None if the image or `setup` made or resized it."""
    path = frozen.get(name)
    if path is None or not (path.is_symlink() or path.is_file()):
        return None
    return path if path.lstat().st_size == before[name][0] else None


def _small_content(original: Path | bytes | None) -> bytes | None:
    """Return the content of an ordinary file that is small enough to show in a diff."""
    limit = MAX_DIFF_FILE_KB << 10
    if isinstance(original, Path):
        if original.is_symlink() or original.stat().st_size > limit:
            return None
        return original.read_bytes()
    return original if original is not None and len(original) <= limit else None


def _unified(old: bytes, new: bytes, old_name: str, new_name: str) -> Iterator[str]:
    was, now = (text.decode(errors="replace").splitlines() for text in (old, new))
    yield f"--- {old_name}\n+++ {new_name}\n"
    yield from (f"{line}\n" for line in unified(was, now))
