"""Passing on a Chat Completions stream whose token counts only the gateway asked for."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing

from abtrial.providers import sse
from abtrial.providers.meter import Meter


def without_usage(chunks: Generator[bytes], meter: Meter) -> Iterator[bytes]:
    """Yield the stream as the agent asked for it: without the event that holds only counts.

    That event has no choices, which crashes clients that do not expect it. It also comes after the
    reply's end, so that end is held back until the counts are in: the agent may hang up on it.
    """
    decoder = sse.JsonEventDecoder()
    ready = b""
    dropped_previous = False
    with closing(chunks):
        for chunk in chunks:
            for event in decoder.feed(chunk):
                # The blank line after an event comes separately, and goes with that event.
                ends_dropped_event = dropped_previous and not event.raw.strip()
                dropped_previous = _holds_only_usage(event.payload)
                if not (dropped_previous or ends_dropped_event):
                    ready += event.raw
            counts_are_due = meter.complete and not meter.counts and sse.DONE not in ready
            if ready and not counts_are_due:
                yield ready
                ready = b""
    rest = decoder.finish()
    if not _holds_only_usage(rest.payload):
        ready += rest.raw
    if ready:
        yield ready


def _holds_only_usage(payload: bytes) -> bool:
    if b'"usage"' not in payload:
        return False
    try:
        event = json.loads(payload)
    except (ValueError, RecursionError):
        return False
    if not isinstance(event, dict) or event.get("choices") or event.get("error"):
        return False
    return bool(event.get("usage"))
