"""Write, read and apply the diff that is kept of a trial's workspace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from abtrial.files.diff import diff_lines, split_lines

ABSENT = "/dev/null"

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_NOT_KEPT = re.compile(r"Binary or large files (/dev/null|a/.*) and (/dev/null|b/.*) differ")
_OMITTED = re.compile(r"[\d,]+ more files differ")
_FILE_START = re.compile(
    r"^(?=--- .*\n\+\+\+ |Binary or large files .* differ$|[\d,]+ more files differ$)", re.MULTILINE
)


def format_file(old_name: str, new_name: str, old_text: str, new_text: str) -> str:
    """Return the part of a diff that describes one text file."""
    lines = [f"--- {old_name}", f"+++ {new_name}", *diff_lines(old_text, new_text)]
    return "\n".join(lines) + "\n"


def format_not_kept(old_name: str, new_name: str) -> str:
    """Return the line that stands for a file whose content the diff does not hold."""
    return f"Binary or large files {old_name} and {new_name} differ\n"


def format_omitted(count: int) -> str:
    """Return the last line of a diff that has too many files to name them all."""
    return f"{count:,} more files differ\n"


def split_files(diff: str) -> list[str]:
    """Split a diff into the text of each file, for display."""
    return [part for part in _FILE_START.split(diff) if part]


def omits_files(diff: str) -> bool:
    """Return whether more files changed than the diff names."""
    last_line = diff.removesuffix("\n").rpartition("\n")[2]
    return _OMITTED.fullmatch(last_line) is not None


class Hunk(NamedTuple):
    """One run of changed lines, with its context."""

    start: int
    """The number of old lines before it."""
    lines: list[str]


@dataclass
class Patch:
    """The change to one file."""

    name: str
    existed: bool
    exists: bool
    kept: bool = True
    """Whether the diff holds its content."""
    hunks: list[Hunk] = field(default_factory=list)

    def applied_to(self, content: bytes) -> bytes | None:
        """Return the file's new content, or None if the patch does not fit.

        A diff does not record line ends, so added lines get the kind that the file already has.
        """
        exact = content.decode(errors="surrogateescape")
        readable = content.decode(errors="replace")
        line_end = "\r\n" if b"\r\n" in content else "\n"
        patched = self._apply(split_lines(exact, keep_ends=True), split_lines(readable), line_end)
        if patched is None:
            # Earlier releases stored diffs whose lines also ended at form feeds and the like.
            patched = self._apply(exact.splitlines(keepends=True), readable.splitlines(), line_end)
        if patched is None:
            return None
        return patched.encode(errors="surrogateescape")

    def _apply(self, old: list[str], as_diffed: Sequence[str], line_end: str) -> str | None:
        """Patch the `old` lines. `as_diffed` holds the same lines as the diff shows them."""
        new: list[str] = []
        position = 0
        lacks_end = False
        for hunk in self.hunks:
            new += old[position : hunk.start]
            position = hunk.start
            for line in hunk.lines:
                if line.startswith("+"):
                    if lacks_end:
                        new[-1] += line_end
                        lacks_end = False
                    new.append(line[1:] + line_end)
                    continue
                if position >= len(old) or as_diffed[position] != line[1:]:
                    return None
                if line.startswith(" "):
                    new.append(old[position])
                    lacks_end = position == len(old) - 1 and not old[position].endswith("\n")
                position += 1
        return "".join(new + old[position:])


def patches(diff: str) -> Iterator[Patch]:
    """Yield the patch of each file that a diff names."""
    lines = iter(diff.split("\n"))
    patch = None
    for line in lines:
        if patch:
            header = _HUNK_HEADER.fullmatch(line)
            if header:
                patch.hunks.append(_read_hunk(header, lines))
                continue
            yield patch
        patch = _read_heading(line, lines)
    if patch:
        yield patch


def _read_heading(line: str, following: Iterator[str]) -> Patch | None:
    """Return an empty patch for the file that this line introduces, if it introduces one."""
    if line.startswith("--- "):
        second = next(following, "")
        if second.startswith("+++ "):
            return _empty_patch(line[4:], second[4:], kept=True)
    not_kept = _NOT_KEPT.fullmatch(line)
    if not_kept:
        return _empty_patch(not_kept[1], not_kept[2], kept=False)
    return None


def _read_hunk(header: re.Match[str], following: Iterator[str]) -> Hunk:
    """Read as many lines as the header counts, so that content cannot pose as a heading."""
    start = int(header[1])
    old_left = int(header[2] or 1)
    new_left = int(header[3] or 1)
    hunk = Hunk(start - 1 if old_left else start, [])
    while old_left > 0 or new_left > 0:
        line = next(following, "")
        if not line:
            break
        hunk.lines.append(line)
        if not line.startswith("+"):
            old_left -= 1
        if not line.startswith("-"):
            new_left -= 1
    return hunk


def _empty_patch(old_name: str, new_name: str, kept: bool) -> Patch:
    existed = old_name != ABSENT
    prefixed = old_name if existed else new_name
    return Patch(name=prefixed[2:], existed=existed, exists=new_name != ABSENT, kept=kept)
