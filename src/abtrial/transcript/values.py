"""Reading values from JSON that another tool wrote, where any value may have the wrong type.

None of these functions raises. A value of the wrong type reads as empty.
"""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from abtrial.text import storable

Event = dict[str, Any]

MAX_DEPTH = 32
MAX_CONTAINERS = 3_000_000

_MAX_NUMBER = 10**15
_DOCUMENT_START = re.compile(r"\s*(?=[\[{])")


def has_too_many_values(text: str) -> bool:
    """Tell whether parsing the text as JSON might exhaust memory.

    Size alone cannot tell, because an empty object takes 30 times the room of its text.
    """
    return len(text) > MAX_CONTAINERS and sum(map(text.count, "{[\n")) > MAX_CONTAINERS


def parse(text: str) -> Any:
    """Parse JSON, or return `None` if it is invalid or has too many values."""
    if has_too_many_values(text):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def parse_documents(text: str) -> list[Event] | None:
    """Return the objects in JSON lines, indented objects or arrays.

    Return `None` unless the text is JSON from start to end.
    """
    if has_too_many_values(text):
        return None
    objects: list[Event] = []
    decoder = json.JSONDecoder()
    position = 0
    while start := _DOCUMENT_START.match(text, position):
        try:
            value, position = decoder.raw_decode(text, start.end())
        except (ValueError, RecursionError):
            return None
        if isinstance(value, dict):
            objects.append(value)
        else:
            objects += mappings(value)
    if text[position:].strip():
        return None
    return objects


def string(value: object) -> str:
    """Return the value as storable text if it is a string, and otherwise an empty string."""
    if isinstance(value, str):
        return storable(value)
    return ""


def mapping(value: object) -> Event:
    """Return the value if it is a JSON object, and otherwise an empty one."""
    if isinstance(value, dict):
        return value
    return {}


def sequence(value: object) -> list[Any]:
    """Return the value if it is a list, and otherwise an empty one."""
    if isinstance(value, list):
        return value
    return []


def mappings(value: object) -> list[Event]:
    """Return the items of a list that are JSON objects."""
    return [item for item in sequence(value) if isinstance(item, dict)]


def parse_number(value: object) -> float | None:
    """Return a plausible count, price or duration, even one written in quotes, or else `None`."""
    if isinstance(value, str):
        value = parse(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if 0 <= value < _MAX_NUMBER:
        return float(value)
    return None


def parse_count(value: object) -> int:
    """Return a plausible count, or else zero."""
    return int(parse_number(value) or 0)


def parse_time(value: object) -> datetime | None:
    """Parse an ISO 8601 time into UTC. One that names no zone is taken to be in UTC."""
    try:
        time = datetime.fromisoformat(string(value))
        if time.tzinfo:
            return time.astimezone(UTC)
        return time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def parse_arguments(value: object) -> Event:
    """Read a call's arguments, which may come as an object, as JSON in a string or as bare text."""
    parsed = value
    if isinstance(value, str):
        parsed = parse(value)
    if isinstance(parsed, dict):
        return parsed
    if value in (None, ""):
        return {}
    return {"input": value}


def clean(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Return a copy of a JSON value that strict JSON, Parquet and jq can all hold."""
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
    """Serialize a value as strict JSON."""
    return json.dumps(clean(value), ensure_ascii=False)


def content_text(content: object) -> str:
    """Return the text of a string or a list of content parts. Media appear by name only."""
    if content is None:
        return ""
    if isinstance(content, list):
        return "\n".join(map(_part_text, content))
    return _part_text(content)


def _part_text(part: object) -> str:
    if isinstance(part, str):
        return storable(part)
    fields = mapping(part)
    if isinstance(fields.get("text"), str):
        return string(fields["text"])
    kind = string(fields.get("type"))
    if kind not in ("image", "input_image", "audio", "document"):
        return as_json(part)
    path = string(mapping(fields.get("source")).get("path"))
    if path:
        return f"[{kind}: {path}]"
    return f"[{kind}]"
