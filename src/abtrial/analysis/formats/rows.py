"""What a reader of JSON results gives."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abtrial.errors import InputError
from abtrial.files.text import MB
from abtrial.model.checks import check_name
from abtrial.text import storable

MAX_MB, MAX_DEPTH = 500, 4
MAX_ROWS = 2_000_000


@dataclass
class Rows:
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)
    tasks: dict[str, str] = field(default_factory=dict)
    """What each seed asked, so that two files are not paired on names alone."""
    lines: list[int] | None = None


def parse(text: str | bytes, where: object) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{where} is nested too deeply to be results.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}. Save it again.") from None


def too_large(path: Path, size: int) -> None:
    if size > MAX_MB * MB:
        raise InputError(f"{path} is over the limit of {MAX_MB} MB for results. Split it.")


def cells(row: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    """By column, as text. `{"a": {"b": 1}}` has the column `a_b`; lists are left out."""
    for key, value in row.items():
        name = f"{prefix}_{key}" if prefix else key
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from cells(value, name, depth + 1)
        elif isinstance(value, str):
            yield check_name(name), storable(value).strip()
        elif not isinstance(value, dict | list):
            yield check_name(name), "" if value is None else json.dumps(value)
