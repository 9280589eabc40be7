"""A bot's reply, whole or streamed, as Chat Completions gives one. Its calls go in `bot_calls`."""

import codecs
import uuid
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import httpx2

from abtrial.model.conversation import Http
from abtrial.providers import sse
from abtrial.providers.messages import first_present
from abtrial.providers.provider import Json
from abtrial.transcript.values import as_json, mapping, mappings, parse, parse_number

MAX_REPLY_MB = 16
STREAM_TYPES = (sse.CONTENT_TYPE, "application/x-ndjson", "application/jsonl")

_Event = tuple[str, str]
"""The name and the data of one piece of a bot's stream."""


def whole_reply(http: Http, reply: httpx2.Response) -> Json:
    content = "".join(_text_chunks(reply))
    builder = _ReplyBuilder(http)
    text = builder.add_document(parse(content))
    return builder.finish({"message": {"role": "assistant", "content": text}}, quoted=content)


class BotStream(httpx2.SyncByteStream):
    """Server-sent events, JSON lines or plain text. Each piece of text is passed on at once."""

    def __init__(self, http: Http, reply: httpx2.Response, content_type: str) -> None:
        self._http = http
        self._reply = reply
        self._content_type = content_type

    def close(self) -> None:
        self._reply.close()

    def __iter__(self) -> Iterator[bytes]:
        builder = _ReplyBuilder(self._http)
        last_document = ""
        is_last = False
        for event in self._events():
            if event is None:
                yield sse.KEEP_ALIVE  # The gateway checks its timeouts between chunks.
                continue
            name, data = event
            document = self._parse_event(name, data)
            is_last = self._is_last_event(name, data, document)
            text = ""
            if isinstance(document, dict):
                text = builder.add_document(document, is_last=is_last)
                last_document = data
            elif not is_last:
                text = builder.add_text(document)
            if text:
                delta = {"delta": {"content": text}}
                yield sse.encode_json({"id": builder.id, "choices": [delta]})
            if is_last:
                break
        if not (is_last or self._may_end_without_event()):
            raise httpx2.ReadError(
                "the reply ended before its last event. If it has none, set `http.done: close`"
            )
        ending = builder.finish({"delta": {}}, quoted=last_document)
        yield sse.encode_json(ending) + sse.encode(sse.DONE)

    def _parse_event(self, name: str, data: str) -> Json | str:
        """Return the event's JSON object, or else its text. Raises if it reports an error."""
        document = None
        if self._content_type != "text/plain":
            document = parse(data)
        if name == "error" or mapping(document).get("error"):
            raise httpx2.ReadError(f"the bot sent an error: {data}")
        if isinstance(document, dict):
            return document
        if not self._content_type.startswith("text/"):
            raise httpx2.DecodingError(f"a line of the reply is no JSON object: {data}")
        return document if isinstance(document, str) else data

    def _is_last_event(self, name: str, data: str, document: Json | str) -> bool:
        if name in ("done", "end") or data.strip() == "[DONE]":
            return True
        return bool(_value_at(self._http.done or "done", mapping(document)))

    def _may_end_without_event(self) -> bool:
        """Return whether the end of the body is the end of the reply.

        Where HTTP marks the end, a break is an error. Where it does not, the two look alike.
        """
        headers = self._reply.headers
        framed = "content-length" in headers or "chunked" in headers.get("transfer-encoding", "")
        return self._http.done == "close" or (framed and not self._http.done)

    def _events(self) -> Iterator[_Event | None]:
        """Yield each event, and `None` for bytes that complete none."""
        chunks = _text_chunks(self._reply)
        if self._content_type == "text/plain":
            for text in chunks:
                yield "", text
        elif self._content_type == sse.CONTENT_TYPE:
            yield from _server_sent_events(chunks)
        else:
            yield from _json_lines(chunks)


def _server_sent_events(chunks: Iterator[str]) -> Iterator[_Event | None]:
    decoder = sse.EventDecoder()
    for text in chunks:
        for event in decoder.feed(text.encode()):
            name = event.name.strip()
            if name or event.data is not None:
                yield name, (event.data or b"").decode()
        yield None
    rest = decoder.finish()
    last_line = rest.raw.rpartition(b"\n")[2]
    if rest.payload:
        yield rest.name.strip(), _require_whole(rest.payload)
    elif last_line.removeprefix(b"data:").strip():
        yield rest.name.strip(), _require_whole(last_line)


def _json_lines(chunks: Iterator[str]) -> Iterator[_Event | None]:
    splitter = sse.LineSplitter()
    for text in chunks:
        for line in splitter.feed(text.encode()):
            data = line.decode().rstrip("\r\n")
            if data.strip():
                yield "", data
        yield None
    rest = splitter.finish()
    if rest.strip():
        yield "", _require_whole(rest)


def _require_whole(rest: bytes) -> str:
    """Return the data that a stream ended on, or raise if it may have been cut off."""
    data = rest.decode().strip()
    if data != "[DONE]" and not isinstance(parse(data), dict):
        raise httpx2.ReadError("the reply ended within an event")
    return data


class _ReplyBuilder:
    """Collects the text, tool calls and token counts of a reply."""

    def __init__(self, http: Http) -> None:
        self.id = uuid.uuid4().hex
        self._http = http
        self._texts: list[str] = []
        self._calls: list[Json] | None = None
        self._tokens: dict[str, int] = {}

    def add_document(self, document: Any, is_last: bool = False) -> str:
        """Add a JSON document and return its new text. A last event may repeat all before it."""
        self._add_tokens("prompt_tokens", self._http.input_tokens, document)
        self._add_tokens("completion_tokens", self._http.output_tokens, document)
        if self._http.tool_calls:
            self._add_calls(_value_at(self._http.tool_calls.rstrip("?"), document), is_last)
        text = _value_at(self._http.reply, document)
        if not isinstance(text, str):
            return ""
        if is_last:
            text = text.removeprefix("".join(self._texts))
        return self.add_text(text)

    def add_text(self, text: str) -> str:
        self._texts.append(text)
        return text

    def _add_tokens(self, name: str, path: str | None, document: Any) -> None:
        if path:
            tokens = parse_number(_value_at(path, document))
            if tokens is not None:
                self._tokens[name] = int(tokens)

    def _add_calls(self, reported: Any, is_last: bool) -> None:
        if reported is None:
            return
        calls = reported if isinstance(reported, list) else [reported]
        if calls != mappings(calls):
            raise httpx2.DecodingError(
                f"`http.tool_calls` leads to no objects: {as_json(reported)}"
            )
        earlier = self._calls or []
        if is_last and calls[: len(earlier)] == earlier:
            self._calls = calls
        else:
            self._calls = earlier + calls

    def finish(self, choice: Json, quoted: str) -> Json:
        """Return the reply's last document, or raise if the reply lacks its text or its calls.

        The error holds all of `quoted`, since the gateway has to redact it before it is cut.
        """
        http = self._http
        if not self._texts:
            raise httpx2.DecodingError(
                f"the reply has no text at `{http.reply}` (`http.reply`): {quoted}"
            )
        if http.tool_calls and self._calls is None and not http.tool_calls.endswith("?"):
            raise httpx2.DecodingError(
                f"the reply has no list at `{http.tool_calls}` (`http.tool_calls`; end it with ? "
                f"if the bot leaves an empty one out): {quoted}"
            )
        return {
            "id": self.id,
            "choices": [choice | {"finish_reason": "stop"}],
            "usage": self._tokens if len(self._tokens) == 2 else None,
            "bot_calls": [_normalize_call(call) for call in self._calls or ()],
        }


def _normalize_call(call: Json) -> Json:
    """Read a call as the usual frameworks spell it. It succeeded unless the bot says otherwise."""
    function = mapping(call.get("function")) or call
    name = function.get("name")
    if not isinstance(name, str):
        name = function.get("tool")
    if not (name and isinstance(name, str)):
        raise httpx2.DecodingError(f"a call in `http.tool_calls` has no `name`: {as_json(call)}")
    result = ""
    for key in ("result", "output", "error"):
        if call.get(key) is not None:
            result = call[key]
            break
    failed = call.get("ok") is False or call.get("error") or call.get("is_error")
    return {
        "id": uuid.uuid4().hex,
        "name": name,
        "input": first_present(function, "arguments", "input", "args"),
        "text": result if isinstance(result, str) else as_json(result),
        "ok": not failed,
    }


def _text_chunks(reply: httpx2.Response) -> Iterator[str]:
    size = 0
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    with closing(reply):
        for chunk in reply.iter_bytes():
            size += len(chunk)
            if size > MAX_REPLY_MB << 20:
                raise httpx2.DecodingError(f"the reply is larger than {MAX_REPLY_MB} MB")
            yield decoder.decode(chunk)


def _value_at(path: str, document: Any) -> Any:
    """Return the value at a dotted path of keys and indexes, or `None` if there is none."""
    value = document
    try:
        for part in filter(None, path.split(".")):
            value = value[int(part) if isinstance(value, list) else part]
    except (ValueError, LookupError, TypeError):
        return None
    return value
