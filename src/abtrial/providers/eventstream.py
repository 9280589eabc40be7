"""Between Amazon's binary event streams and the server-sent events that the gateway reads."""

import base64
import json
import struct
import zlib
from collections.abc import Iterable, Iterator

import httpx2

from abtrial.providers import sse

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_STRING_HEADER = 7
_ERROR_TYPES = {
    "accessdeniedexception": "permission_error",
    "resourcenotfoundexception": "not_found_error",
    "servicequotaexceededexception": "rate_limit_error",
    "throttlingexception": "rate_limit_error",
    "validationexception": "invalid_request_error",
}


def as_error(exception: str, message: str) -> dict[str, object]:
    """Return one of Amazon's exceptions as the Messages API would report it."""
    name = exception.partition(":")[0]
    kind = _ERROR_TYPES.get(name.lower(), "api_error")
    return {"type": "error", "error": {"type": kind, "message": f"{name}: {message}"}}


def to_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert Amazon's frames to server-sent events."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    frames = EventStreamBuffer()
    for chunk in chunks:
        frames.add_data(chunk)
        try:
            yield b"".join(_to_event(message.headers, message.payload) for message in frames)
        except (ParserError, ValueError, LookupError, TypeError, struct.error):
            raise httpx2.DecodingError("the event stream is damaged") from None


def _to_event(headers: dict[str, str], payload: bytes) -> bytes:
    if headers.get(":message-type") == "event":
        event = json.loads(base64.b64decode(json.loads(payload)["bytes"]))
    else:
        name = headers.get(":exception-type") or headers.get(":error-code", "")
        message = payload.decode(errors="replace") or headers.get(":error-message", "")
        event = as_error(name, message)
    return sse.encode_json(event, name=event["type"])


def to_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert server-sent events to Amazon's frames. An event that was cut off is dropped."""
    decoder = sse.JsonEventDecoder()
    for chunk in chunks:
        for event in decoder.feed(chunk):
            if event.payload:
                payload = json.dumps({"bytes": base64.b64encode(event.payload).decode()})
                yield frame({":message-type": "event", ":event-type": "chunk"}, payload.encode())


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    """Encode one frame, which botocore can only decode."""
    head = b""
    for name, value in (headers | {":content-type": "application/json"}).items():
        head += struct.pack(">B", len(name)) + name.encode()
        head += struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
    lengths = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    content = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + payload
    return content + struct.pack(">I", zlib.crc32(content))
