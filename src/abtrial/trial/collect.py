"""Collect what a stopped agent left behind: its own record, and its changes to the workspace."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from abtrial.conversation.session import AgentSession
from abtrial.files.patch import ABSENT, format_file, format_not_kept, format_omitted
from abtrial.files.places import write_atomically
from abtrial.gateway.secrets import Redactor
from abtrial.model.expect import Expect, Produced
from abtrial.sandbox.session import SandboxSession
from abtrial.text import storable

NOT_DIFFED = (".git", "node_modules", "__pycache__", ".venv", ".pytest_cache", ".mypy_cache")
MAX_DIFF_FILES = 1000
MAX_DIFF_FILE_KB = 256
MAX_DIFF_MB = 4
MAX_RECORD_FILES = 1000
MAX_RECORD_MB = 64
MAX_GRADED_FILE_MB = 4

Listing = Mapping[str, list[int]]
"""The size, mtime and ctime of each file, by its path in the workspace."""


@dataclass(frozen=True)
class Change:
    """A changed file of the workspace. A content is empty if absent, and None if unknown."""

    name: str
    existed: bool
    exists: bool
    old: bytes | None
    new: bytes | None
    looks_alike: bool
    """Whether only its ctime moved: a new mode or owner, or an edit that was covered up."""
    original: Path | bytes | None = None
    """What can put it back, whatever its size: the frozen file, or a copy taken beforehand."""


def list_workspace(sandbox: SandboxSession) -> Listing:
    return sandbox.scan(sandbox.place.workspace, NOT_DIFFED)


def save_record(session: AgentSession, redact: Redactor) -> None:
    """Copy the agent's own session files into the attempt's folder."""
    sandbox = session.sandbox
    agent = session.agent
    if not agent.record_folder:
        return
    root = f"{sandbox.place.home}/{agent.record_folder}"
    targets = {}
    for name in sandbox.scan(root):
        suffix = agent.record_suffix(name)
        if suffix:
            targets[f"{root}/{name}"] = session.folder.path / f"session{suffix}"
    contents = sandbox.read(list(targets)[:MAX_RECORD_FILES], MAX_RECORD_MB << 20)
    for path, content in contents.items():
        write_atomically(targets[path], redact(content))


def find_changes(
    sandbox: SandboxSession,
    before: Listing,
    frozen: Mapping[str, Path],
    saved: Mapping[str, bytes],
) -> list[Change]:
    """List the files that differ from `before`, with as many contents as fit in a diff.

    `saved` holds copies of files that the image or `setup` made, which are not among the `frozen`.
    """
    after = list_workspace(sandbox)
    changed, alike = _changed_names(before, after)
    contents = _read_small_files(sandbox, changed[:MAX_DIFF_FILES], after)
    changes = []
    room = MAX_DIFF_MB << 20
    for name in changed:
        existed = name in before
        exists = name in after
        old: bytes | None = b""
        original: Path | bytes | None = None
        if existed:
            original = frozen_original(frozen, name, before) or saved.get(name)
            old = _small_content(original) if room > 0 else None
            room -= len(old or b"")
        new = contents.get(f"{sandbox.place.workspace}/{name}") if exists else b""
        if old is None or old != new or existed != exists:
            changes.append(
                Change(
                    name=name,
                    existed=existed,
                    exists=exists,
                    old=old,
                    new=new,
                    looks_alike=name in alike,
                    original=original,
                )
            )
    return changes


def _changed_names(before: Listing, after: Listing) -> tuple[list[str], set[str]]:
    """Return the files whose listing changed, and those of them with the same size and mtime.

    The latter come last in the list, since they are the least likely to have a new content.
    """
    different = []
    alike = set()
    for name in {*before, *after}:
        old = before.get(name)
        new = after.get(name)
        if old == new:
            continue
        if old and new and old[:2] == new[:2]:
            alike.add(name)
        else:
            different.append(name)
    return sorted(different) + sorted(alike), alike


def _read_small_files(
    sandbox: SandboxSession, names: Sequence[str], listing: Listing
) -> dict[str, bytes]:
    """Read the named files that are small enough for a diff. The keys are full paths."""
    paths = []
    for name in names:
        if name in listing and listing[name][0] <= MAX_DIFF_FILE_KB << 10:
            paths.append(f"{sandbox.place.workspace}/{name}")
    return sandbox.read(paths, MAX_DIFF_MB << 20)


def frozen_original(frozen: Mapping[str, Path], name: str, before: Listing) -> Path | None:
    """Return our copy of a workspace file, or None if the image or `setup` made or resized it."""
    path = frozen.get(name)
    if path is None or not (path.is_symlink() or path.is_file()):
        return None
    if path.lstat().st_size != before[name][0]:
        return None
    return path


def _small_content(original: Path | bytes | None) -> bytes | None:
    """Return the content of an ordinary file that is small enough to show in a diff."""
    limit = MAX_DIFF_FILE_KB << 10
    if isinstance(original, Path):
        if original.is_symlink() or original.stat().st_size > limit:
            return None
        return original.read_bytes()
    if original is None or len(original) > limit:
        return None
    return original


def diff_of(changes: Sequence[Change], redact: Redactor) -> str:
    """Return the redacted diff of the changes, without files that may have only a new ctime."""
    certain = []
    for change in changes:
        contents_known = change.old is not None and change.new is not None
        if contents_known or not change.looks_alike:
            certain.append(change)
    parts = [_file_diff(change, redact) for change in certain[:MAX_DIFF_FILES]]
    if len(certain) > MAX_DIFF_FILES:
        parts.append(format_omitted(len(certain) - MAX_DIFF_FILES))
    return redact.text("".join(parts))


def _file_diff(change: Change, redact: Redactor) -> str:
    old_name = f"a/{change.name}" if change.existed else ABSENT
    new_name = f"b/{change.name}" if change.exists else ABSENT
    if change.old is None or change.new is None or b"\0" in change.old + change.new:
        return format_not_kept(old_name, new_name)
    old_text = redact(change.old).decode(errors="replace")
    new_text = redact(change.new).decode(errors="replace")
    return format_file(old_name, new_name, old_text, new_text)


def names_for_graders(sandbox: SandboxSession, expect: Expect | None) -> set[str]:
    """Return all the workspace's files, even those that no diff shows, if a grader needs them."""
    if expect and _grades_files(expect):
        return set(sandbox.scan(sandbox.place.workspace))
    return set()


def _grades_files(expect: Expect) -> bool:
    for grader in expect.graders:
        if grader.type == "file_exists" or grader.target in ("file", "files"):
            return True
    return False


def save_produced(
    session: AgentSession, expect: Expect, names_before: Collection[str], redact: Redactor
) -> None:
    """Save the names of new files and the files that graders read, if any grader needs them."""
    if not _grades_files(expect):
        return
    sandbox = session.sandbox
    names_after = names_for_graders(sandbox, expect)
    contents: dict[str, str | None] = {}
    for name in {grader.path for grader in expect.graders if grader.target == "file"}:
        path = f"{sandbox.place.workspace}/{name}"
        content = sandbox.read([path], MAX_GRADED_FILE_MB << 20).get(path)
        if content is not None and b"\0" not in content:
            contents[name] = redact(content).decode(errors="replace")
        elif content is None and name not in names_after:
            contents[name] = None
    created = []
    for name in sorted(names_after):
        if name not in names_before:
            created.append(redact.text(storable(name)))
    produced = Produced(created=tuple(created), contents=contents)
    write_atomically(session.folder.produced, produced.model_dump_json())
