"""The rows that every reader of JSON results returns, and the limits on them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abtrial.errors import InputError
from abtrial.files.text import MB
from abtrial.model.checks import check_name
from abtrial.text import pluralize, short_list

MAX_MB = 500
MAX_DEPTH = 4
MAX_ROWS = 2_000_000


@dataclass
class Rows:
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)
    tasks: dict[str, str] = field(default_factory=dict)
    """What each seed asked, so that two files are not paired on names alone."""
    lines: list[int] | None = None
    """For JSON lines, the line of each row."""
    scored_by: dict[str, str] = field(default_factory=dict)
    """By column, the tool whose score it is. Such a score is better when higher."""
    control: str | None = None
    """The variant that the format itself makes the control."""
    inspect_task: str | None = None
    """For one log of Inspect, the task with which each seed's name begins."""

    def note_missing(self, count: int, noun: str, reason: str) -> None:
        """Note how many results are counted as missing, unless none is."""
        if count:
            self.notes.append(f"Counted as missing, as {reason}: {pluralize(count, noun)}.")

    def note_unread(self, keys: Iterable[str]) -> None:
        """Note the keys that the reader does not know, unless there are none."""
        names = sorted(set(keys))
        if names:
            self.notes.append(f"Keys that are not read: {short_list(names, 20)}.")


def parse_results_json(text: str | bytes, where: object) -> Any:
    """Parse JSON, naming `where` it came from if it is invalid."""
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{where} is nested too deeply to be results.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}. Save it again.") from None


def refuse_too_large(path: Path, size: int) -> None:
    if size > MAX_MB * MB:
        raise InputError(f"{path} is over the limit of {MAX_MB} MB for results. Split it.")


def flatten_row(row: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield each column's name and value. `{"a": {"b": 1}}` has the column `a_b`."""
    for key, value in row.items():
        name = f"{prefix}_{key}" if prefix else key
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from flatten_row(value, name, depth + 1)
            continue
        column = check_name(name)
        if column:
            yield column, value
