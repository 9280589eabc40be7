"""What a reader is given: an agent's output, the files that belong with it, and its JSON values."""

import json
import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from abtrial.model.run import Turn
from abtrial.text import storable

Event = dict[str, Any]

MAX_DEPTH = 32
MAX_CONTAINERS = 3_000_000
_LARGEST = 10**15


def crowded(source: str) -> bool:
    """Whether parsing might exhaust memory: an empty object takes 30 times the room of its text."""
    return len(source) > MAX_CONTAINERS and sum(map(source.count, "{[\n")) > MAX_CONTAINERS


def parse(source: str) -> Any:
    """The JSON value, or `None` if there is none."""
    try:
        return None if crowded(source) else json.loads(source)
    except (ValueError, RecursionError):
        return None


def string(value: object) -> str:
    return storable(value) if isinstance(value, str) else ""


def mapping(value: object) -> Event:
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def mappings(value: object) -> list[Event]:
    return [item for item in sequence(value) if isinstance(item, dict)]


def parse_number(value: object) -> float | None:
    """A believable count, price or duration, even if it was written in quotes."""
    value = parse(value) if isinstance(value, str) else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < _LARGEST else None


def parse_count(value: object) -> int:
    return int(parse_number(value) or 0)


def moment(value: object) -> datetime | None:
    """An ISO 8601 time; UTC unless it says otherwise."""
    try:
        read = datetime.fromisoformat(string(value))
        return read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def clean(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy that strict JSON, Parquet and jq can all hold."""
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict | list) and depth == 0:
        return "[nested too deeply]"
    if isinstance(value, dict):
        return {storable(key): clean(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [clean(item, depth - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return value


def as_json(value: object) -> str:
    return json.dumps(clean(value), ensure_ascii=False)


def arguments(value: object) -> Event:
    """A call's arguments, which may come as an object, as JSON in a string, or as bare text."""
    read = parse(value) if isinstance(value, str) else value
    if isinstance(read, dict):
        return read
    return {} if value in (None, "") else {"input": value}


def content_text(content: object) -> str:
    """The text of a string or a list of content parts. Media are named, and their data dropped."""
    if content is None:
        return ""
    parts = content if isinstance(content, list) else [content]
    return "\n".join(_part_text(part) for part in parts)


def _part_text(part: object) -> str:
    if isinstance(part, str):
        return storable(part)
    fields = mapping(part)
    if isinstance(fields.get("text"), str):
        return string(fields["text"])
    kind = string(fields.get("type"))
    if kind in ("image", "input_image", "audio", "document"):
        path = string(mapping(fields.get("source")).get("path"))
        return f"[{kind}: {path}]" if path else f"[{kind}]"
    return as_json(part)


MAX_BYTES = 128 * 2**20

_START = re.compile(r"\s*(?=[\[{])")


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


@dataclass
class TranscriptSource:
    """An agent's output, in pieces that each follow a user turn that the output may not record."""

    pieces: list[tuple[Turn | None, str]]
    path: Path | None = None
    """Where the output lies, or is taken to lie. It can point us to files in that folder only."""
    nearby: dict[Path, int] = field(default_factory=dict)
    """The sizes of the other files that were read, by path within the transcript's folder."""

    def read_nearby(self, path: Path) -> str:
        """Read a subagent's file, once. Empty if it is absent, elsewhere, or past the limit."""
        if self.path is None:
            return ""
        try:
            path, folder = path.resolve(), self.path.parent.resolve()
            name, size = path.relative_to(folder), path.stat().st_size
            if name in self.nearby or path == self.path.resolve() or not path.is_file():
                return ""
            if size + sum(self.nearby.values()) > MAX_BYTES:
                return ""
            text = decode(path.read_bytes())
        except (OSError, ValueError, RuntimeError):
            return ""
        self.nearby[name] = size
        return text


def documents(text: str) -> list[Event] | None:
    """The objects of a text that is JSON from start to end: lines, indented objects or arrays."""
    if crowded(text):
        return None
    found: list[Event] = []
    decoder, at = json.JSONDecoder(), 0
    while start := _START.match(text, at):
        try:
            value, at = decoder.raw_decode(text, start.end())
        except (ValueError, RecursionError):
            return None
        found += mappings(value if isinstance(value, list) else [value])
    return None if text[at:].strip() else found
