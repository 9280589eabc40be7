"""Passing on a Chat Completions stream whose token counts only the gateway asked for."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing

from abtrial.providers.provider import Meter


def without_usage(chunks: Generator[bytes], meter: Meter) -> Iterator[bytes]:
    """Yield the stream as the agent asked for it: without the event that holds only counts.

    That event has no choices, which crashes clients that do not expect it. It also comes after the
    reply's end, so that end is held back until the counts are in: the agent may hang up on it.
    """
    unfinished = b""
    ready = b""
    dropped = False
    with closing(chunks):
        for chunk in chunks:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                ends_dropped_event = dropped and not line.strip()
                dropped = _holds_only_usage(line)
                if not (dropped or ends_dropped_event):
                    ready += line + b"\n"
            counts_are_due = meter.complete and not meter.counts and b"[DONE]" not in ready
            if ready and not counts_are_due:
                yield ready
                ready = b""
    if not _holds_only_usage(unfinished):
        ready += unfinished
    if ready:
        yield ready


def _holds_only_usage(line: bytes) -> bool:
    if not line.startswith(b"data:") or b'"usage"' not in line:
        return False
    try:
        event = json.loads(line[5:])
    except (ValueError, RecursionError):
        return False
    if not isinstance(event, dict) or event.get("choices") or event.get("error"):
        return False
    return bool(event.get("usage"))
