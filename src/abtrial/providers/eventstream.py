"""Between Amazon's binary event streams and the server-sent events that the gateway reads."""

import base64
import json
import struct
import zlib
from collections.abc import Iterable, Iterator

import httpx2

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_ERROR_TYPES = {
    "accessdeniedexception": "permission_error",
    "resourcenotfoundexception": "not_found_error",
    "servicequotaexceededexception": "rate_limit_error",
    "throttlingexception": "rate_limit_error",
    "validationexception": "invalid_request_error",
}


def as_error(exception: str, message: str) -> dict[str, object]:
    """One of Amazon's exceptions, as the Messages API would report it."""
    name = exception.partition(":")[0]
    kind = _ERROR_TYPES.get(name.lower(), "api_error")
    return {"type": "error", "error": {"type": kind, "message": f"{name}: {message}"}}


def to_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    from botocore.eventstream import EventStreamBuffer, ParserError

    frames = EventStreamBuffer()
    for chunk in chunks:
        frames.add_data(chunk)
        try:
            yield b"".join(_event(each.headers, each.payload) for each in frames)
        except (ParserError, ValueError, LookupError, TypeError, struct.error):
            raise httpx2.DecodingError("the event stream is damaged") from None


def _event(headers: dict[str, str], payload: bytes) -> bytes:
    if headers.get(":message-type") == "event":
        event = json.loads(base64.b64decode(json.loads(payload)["bytes"]))
    else:
        name = headers.get(":exception-type") or headers.get(":error-code", "")
        event = as_error(
            name, payload.decode(errors="replace") or headers.get(":error-message", "")
        )
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def to_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        *lines, held = (held + chunk).split(b"\n")
        for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            payload = json.dumps({"bytes": base64.b64encode(data).decode()})
            yield frame({":message-type": "event", ":event-type": "chunk"}, payload.encode())


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    """botocore can only decode them."""
    head = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in (headers | {":content-type": "application/json"}).items()
    )
    lengths = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    start = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + payload
    return start + struct.pack(">I", zlib.crc32(start))
