"""Reading and writing server-sent events.

`httpx2.EventSource` hides keep-alives and the original bytes, which the gateway has to pass on.
`containers/chat.py` can import nothing from here, so it has a small reader of its own.
"""

import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import httpx2

CONTENT_TYPE = "text/event-stream"
KEEP_ALIVE = b":\n\n"
DONE = b"[DONE]"
"""The data of the last event in a stream of Chat Completions."""


class ServerEvent(NamedTuple):
    """An event, or a comment or blank line between events, which has neither name nor data."""

    name: str
    data: bytes | None
    raw: bytes
    """The bytes that it was read from. Those of all events, joined, are the whole stream."""

    @property
    def payload(self) -> bytes:
        """Return the data without surrounding space, or nothing if there is none."""
        return (self.data or b"").strip()


class LineSplitter:
    """Cuts chunks into lines, which end with LF, CRLF or CR."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that the chunk completes, with their ends."""
        may_end_line = b"\n" in chunk or b"\r" in chunk or self._held.endswith(b"\r")
        self._held += chunk
        if not may_end_line:
            return []
        lines = self.finish().splitlines(keepends=True)
        if not lines[-1].endswith(b"\n"):  # A last CR may be the first half of a CRLF.
            self._held += lines.pop()
        return lines

    def finish(self) -> bytes:
        """Return the last line, which no LF has ended."""
        rest = bytes(self._held)
        self._held.clear()
        return rest


class EventDecoder:
    """Turns the chunks of a stream into events."""

    def __init__(self) -> None:
        self._splitter = LineSplitter()
        self._at_start = True
        self._name = ""
        self._data: list[bytes] = []
        self._raw: list[bytes] = []

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that the chunk completes."""
        events = []
        for line in self._splitter.feed(chunk):
            if self._add_line(line):
                events.append(self._take_event())
        return events

    def finish(self) -> ServerEvent:
        """Return what is left at the end of the stream, which may be an event that was cut off."""
        self._add_line(self._splitter.finish())
        return self._take_event()

    def _add_line(self, raw: bytes) -> bool:
        """Add a line to the current event, and return whether that ends the event."""
        self._raw.append(raw)
        line = raw.rstrip(b"\r\n")
        if self._at_start:
            line = line.removeprefix(BOM_UTF8)
            self._at_start = False
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
            return len(self._data) == 1 and self._is_whole(value)
        if field == b"event":
            self._name = value.decode(errors="replace")
        is_between_events = not (self._name or self._data)
        return not line or is_between_events

    def _is_whole(self, first_data: bytes) -> bool:
        """Return whether an event is known to be over after its first line of data."""
        return False

    def _take_event(self) -> ServerEvent:
        data = b"\n".join(self._data) if self._data else None
        event = ServerEvent(self._name, data, b"".join(self._raw))
        self._name = ""
        self._data = []
        self._raw = []
        return event


class JsonEventDecoder(EventDecoder):
    """For a model's stream, in which the data of each event is a JSON object or `[DONE]`.

    An event ends as soon as its one line is a whole object. Some servers send no blank lines, and
    some clients act on a line at once, so the gateway must not wait for the blank line either.
    """

    def _is_whole(self, first_data: bytes) -> bool:
        data = first_data.strip()
        if not data.endswith(b"}"):
            return data == DONE
        try:
            json.loads(data)
        except (ValueError, RecursionError):
            return False
        return True


def json_events(chunks: Iterable[bytes]) -> Iterator[ServerEvent]:
    """Yield the events of a model's stream, and last whatever is left at its end."""
    decoder = JsonEventDecoder()
    for chunk in chunks:
        yield from decoder.feed(chunk)
    yield decoder.finish()


def encode(data: bytes, name: str = "") -> bytes:
    """Return one event as it is sent."""
    lines = []
    if name:
        lines.append(f"event: {name}\n".encode())
    for line in data.split(b"\n"):
        lines.append(b"data: " + line + b"\n")
    return b"".join(lines) + b"\n"


def encode_json(document: object, name: str = "") -> bytes:
    return encode(json.dumps(document).encode(), name)


def is_event_stream(response: httpx2.Response) -> bool:
    return "event-stream" in response.headers.get("content-type", "")
