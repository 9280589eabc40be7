"""The parts of a trial's page that need more than a template: nesting, attachments, the diff."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from abtrial.model.transcript import Step

MAX_DEPTH = 6
MAX_CHARS = 100_000
"""The most of one text that a page shows. The lake holds it in full."""

_MEDIA_KINDS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".webp"), "image"),
    **dict.fromkeys((".wav", ".mp3", ".ogg", ".opus", ".flac", ".m4a"), "audio"),
}
_PREVIEW_KEYS = ("skill", "description", "command", "file_path", "path", "pattern", "url", "query")
_DIFF_TONES = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class Attachment:
    name: str
    href: str
    kind: str
    """`image`, `audio` or `file`."""


@dataclass
class Node:
    """A step, with the steps of the subagent that it started."""

    step: Step
    depth: int = 0
    children: list["Node"] = field(default_factory=list)
    attachments: Sequence[Attachment] = ()

    @property
    def preview(self) -> str:
        """Return the start of the argument or text that best tells this step from the others."""
        candidates: list[object] = []
        if self.step.kind == "call":
            candidates.extend(map(self.step.input.get, _PREVIEW_KEYS))
            candidates.extend(self.step.input.values())
        candidates.append(self.step.text)
        for candidate in candidates:
            if candidate and isinstance(candidate, str):
                return " ".join(candidate[:400].split())[:160]
        return ""

    @property
    def arguments(self) -> list[tuple[str, str]]:
        """Return each argument's name, and its value as text."""
        arguments = []
        for name, value in self.step.input.items():
            if not isinstance(value, str):
                value = json.dumps(value, ensure_ascii=False, indent=1)
            arguments.append((name, value))
        return arguments


def nest(steps: Sequence[Step], attachments: dict[str, list[Attachment]]) -> list[Node]:
    """Put each subagent's steps under the call that started it, and attachments on their turns."""
    roots: list[Node] = []
    calls: dict[str, Node] = {}
    user_turns = 0
    spoken_replies = 0
    for step in steps:
        parent = calls.get(step.subagent)
        node = Node(step)
        if parent and parent.depth < MAX_DEPTH:
            node.depth = parent.depth + 1
            parent.children.append(node)
        else:
            roots.append(node)
        if step.kind == "call" and step.call_id:
            calls[step.call_id] = node
        if step.kind == "user" and not step.subagent:
            user_turns += 1
            node.attachments = attachments.get(str(user_turns), ())
        elif step.kind == "system" and "user_heard" in step.input:
            spoken_replies += 1
            node.attachments = attachments.get(f"reply{spoken_replies}", ())
    return roots


def copy_attachments(source: Path, pages: Path, page: str) -> dict[str, list[Attachment]]:
    """Copy a trial's attachments next to its page, and return them by turn.

    All but images and audio are renamed `.bin`, so that no browser opens them.
    """
    attachments: dict[str, list[Attachment]] = {}
    for number, path in enumerate(sorted(source.glob("*-*")), 1):
        turn, _, name = path.name.partition("-")
        if not turn.removeprefix("reply").isdecimal() or path.is_symlink() or not path.is_file():
            continue
        suffix = path.suffix.lower()
        kind = _MEDIA_KINDS.get(suffix, "file")
        if kind == "file":
            suffix = ".bin"
        href = f"{page}/{number}{suffix}"
        (pages / page).mkdir(exist_ok=True)
        shutil.copyfile(path, pages / href)
        attachments.setdefault(turn, []).append(Attachment(name, href, kind))
    return attachments


def clip(text: str) -> str:
    """Cut the middle out of a long text, since a command's result is usually at the end."""
    if len(text) <= MAX_CHARS:
        return text
    gap = f"\n\n[{len(text) - MAX_CHARS:,} characters are left out here; the lake has them]\n\n"
    return text[: MAX_CHARS // 2] + gap + text[-MAX_CHARS // 2 :]


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Yield the CSS class and the text of each line of a diff."""
    for line in clip(diff).rstrip("\n").split("\n"):
        if line.startswith(("diff ", "+++ ", "--- ")):
            tone = "file"
        else:
            tone = _DIFF_TONES.get(line[:1], "same")
        yield tone, line.removesuffix("\r")
