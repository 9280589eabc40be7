"""The parts of a trial's page that need more than a template: nesting, attachments, the diff."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from abtrial.model.transcript import Step

MAX_DEPTH = 6
MAX_CHARS = 100_000
"""Of one text on a page. The lake holds it in full."""

_MEDIA = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".webp"), "image"),
    **dict.fromkeys((".wav", ".mp3", ".ogg", ".opus", ".flac", ".m4a"), "audio"),
}
_TELLING = ("skill", "description", "command", "file_path", "path", "pattern", "url", "query")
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
    def gist(self) -> str:
        """The argument, or the text, that best tells this step from its neighbours."""
        given = self.step.input if self.step.kind == "call" else {}
        texts = [*(given.get(key) for key in _TELLING), *given.values(), self.step.text]
        return " ".join(next((t for t in texts if t and isinstance(t, str)), "")[:400].split())[
            :160
        ]

    @property
    def arguments(self) -> list[tuple[str, str]]:
        return [
            (
                key,
                value
                if isinstance(value, str)
                else json.dumps(value, ensure_ascii=False, indent=1),
            )
            for key, value in self.step.input.items()
        ]


def nest(steps: Sequence[Step], attachments: dict[str, list[Attachment]]) -> list[Node]:
    """A subagent's steps go under the call that started it; attachments go with what was heard."""
    top: list[Node] = []
    calls: dict[str, Node] = {}
    turn = replies = 0
    for step in steps:
        parent = calls.get(step.subagent)
        node = Node(step)
        if parent and parent.depth < MAX_DEPTH:
            node.depth = parent.depth + 1
            parent.children.append(node)
        else:
            top.append(node)
        if step.kind == "call" and step.call_id:
            calls[step.call_id] = node
        if step.kind == "user" and not step.subagent:
            turn += 1
            node.attachments = attachments.get(str(turn), ())
        elif step.kind == "system" and "user_heard" in step.input:
            replies += 1
            node.attachments = attachments.get(f"reply{replies}", ())
    return top


def copy_attachments(source: Path, pages: Path, page: str) -> dict[str, list[Attachment]]:
    """By turn. All but images and audio are renamed `.bin`, so that no browser opens them."""
    found: dict[str, list[Attachment]] = {}
    for number, path in enumerate(sorted(source.glob("*-*")), 1):
        turn, _, name = path.name.partition("-")
        if not turn.removeprefix("reply").isdecimal() or path.is_symlink() or not path.is_file():
            continue
        kind = _MEDIA.get(path.suffix.lower(), "file")
        href = f"{page}/{number}{'.bin' if kind == 'file' else path.suffix.lower()}"
        (pages / page).mkdir(exist_ok=True)
        shutil.copyfile(path, pages / href)
        found.setdefault(turn, []).append(Attachment(name, href, kind))
    return found


def clip(text: str) -> str:
    """Keep both ends: a command's verdict is usually at the bottom of its output."""
    if len(text) <= MAX_CHARS:
        return text
    gap = f"\n\n[{len(text) - MAX_CHARS:,} characters are left out here; the lake has them]\n\n"
    return text[: MAX_CHARS // 2] + gap + text[-MAX_CHARS // 2 :]


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with its tone."""
    for line in clip(diff).rstrip("\n").split("\n"):
        heading = line.startswith(("diff ", "+++ ", "--- "))
        yield "file" if heading else _DIFF_TONES.get(line[:1], "same"), line.removesuffix("\r")
