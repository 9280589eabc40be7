"""A bot's reply, whole or streamed, as Chat Completions gives one. Its calls go in `bot_calls`."""

import codecs
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import httpx2

from abtrial.model.conversation import Http
from abtrial.providers.provider import Json
from abtrial.transcript.source import as_json, mapping, mappings, parse, parse_number

MAX_REPLY_MB = 16
STREAM_TYPES = ("text/event-stream", "application/x-ndjson", "application/jsonl")
_LINE_END = re.compile(r"\r\n|\n|\r(?!\Z)")
_ALIVE = b":\n\n"


def whole_reply(http: Http, reply: httpx2.Response) -> Json:
    content, said = "".join(_text_of(reply)), _ReplyBuilder(http)
    text = said.take(parse(content))
    return said.ending(content, {"message": {"role": "assistant", "content": text}})


class BotStream(httpx2.SyncByteStream):
    """Server-sent events, JSON lines or plain text. Each piece of text is passed on at once."""

    def __init__(self, http: Http, reply: httpx2.Response, kind: str) -> None:
        self._http, self._reply, self._kind = http, reply, kind

    def close(self) -> None:
        self._reply.close()

    def __iter__(self) -> Iterator[bytes]:
        said, last, over = _ReplyBuilder(self._http), "", False
        for event in self._events():
            if event is None:
                yield _ALIVE  # so that the gateway can lose patience
                continue
            name, data = event
            document = parse(data) if self._kind != "text/plain" else None
            if name == "error" or mapping(document).get("error"):
                raise httpx2.ReadError(f"the bot sent an error: {data}")
            over = name in ("done", "end") or data.strip() == "[DONE]"
            over |= bool(_at(self._http.done or "done", mapping(document)))
            if isinstance(document, dict):
                text, last = said.take(document, last=over), data
            elif self._kind.startswith("text/"):
                text = (
                    "" if over else said.take_text(document if isinstance(document, str) else data)
                )
            else:
                raise httpx2.DecodingError(f"a line of the reply is no JSON object: {data}")
            if text:
                yield _event({"id": said.id, "choices": [{"delta": {"content": text}}]})
            if over:
                break
        if not (over or self._ends_by_itself()):
            raise httpx2.ReadError(
                "the reply ended before its last event. If it has none, set `http.done: close`"
            )
        yield _event(said.ending(last, {"delta": {}})) + b"data: [DONE]\n\n"

    def _ends_by_itself(self) -> bool:
        """Where HTTP marks the end, a break is an error. Where it does not, they look alike."""
        headers = self._reply.headers
        framed = "content-length" in headers or "chunked" in headers.get("transfer-encoding", "")
        return self._http.done == "close" or (framed and not self._http.done)

    def _events(self) -> Iterator[tuple[str, str] | None]:
        """Each one's name and data; `None` for bytes that complete none."""
        held, name, lines = "", "", list[str]()
        for text in _text_of(self._reply):
            if self._kind == "text/plain":
                yield "", text
                continue
            *whole, held = _LINE_END.split(held + text)
            for line in whole:
                field, _, value = line.partition(":")
                if self._kind != "text/event-stream":
                    yield ("", line) if line.strip() else None
                elif field == "data":
                    lines.append(value.removeprefix(" "))
                elif field == "event":
                    name = value.strip()
                elif not line:
                    yield (name, "\n".join(lines)) if lines or name else None
                    name, lines = "", []
            yield None
        if rest := "\n".join([*lines, held.removeprefix("data:")]).strip():
            if rest != "[DONE]" and not isinstance(parse(rest), dict):
                raise httpx2.ReadError("the reply ended within an event")
            yield name, rest


class _ReplyBuilder:
    """What a reply has held so far."""

    def __init__(self, http: Http) -> None:
        self.id, self._http = uuid.uuid4().hex, http
        self._texts: list[str] = []
        self._calls: list[Json] | None = None
        self._tokens: dict[str, int] = {}

    def take(self, document: Any, last: bool = False) -> str:
        """Gives its new text. A stream's `last` event may repeat all that came before."""
        http = self._http
        for name, path in (("prompt", http.input_tokens), ("completion", http.output_tokens)):
            if path and (tokens := parse_number(_at(path, document))) is not None:
                self._tokens[f"{name}_tokens"] = int(tokens)
        if http.tool_calls and (found := _at(http.tool_calls.rstrip("?"), document)) is not None:
            listed, before = found if isinstance(found, list) else [found], self._calls or []
            if listed != mappings(listed):
                raise httpx2.DecodingError(
                    f"`http.tool_calls` leads to no objects: {as_json(found)}"
                )
            repeats = last and listed[: len(before)] == before
            self._calls = listed if repeats else before + listed
        text = _at(http.reply, document)
        if not isinstance(text, str):
            return ""
        return self.take_text(text.removeprefix("".join(self._texts)) if last else text)

    def take_text(self, text: str) -> str:
        self._texts.append(text)
        return text

    def ending(self, shown: str, choice: Json) -> Json:
        """The gateway redacts what is `shown` of a faulty reply, and then cuts it."""
        http = self._http
        if not self._texts:
            raise httpx2.DecodingError(
                f"the reply has no text at `{http.reply}` (`http.reply`): {shown}"
            )
        if http.tool_calls and self._calls is None and not http.tool_calls.endswith("?"):
            raise httpx2.DecodingError(
                f"the reply has no list at `{http.tool_calls}` (`http.tool_calls`; end it with ? "
                f"if the bot leaves an empty one out): {shown}"
            )
        return {
            "id": self.id,
            "choices": [choice | {"finish_reason": "stop"}],
            "usage": self._tokens if len(self._tokens) == 2 else None,
            "bot_calls": [_call(made) for made in self._calls or ()],
        }


def _call(made: Json) -> Json:
    """In the spellings of the usual frameworks. The bot has made it, so it did not fail unsaid."""
    named = mapping(made.get("function")) or made
    name = next((named[key] for key in ("name", "tool") if isinstance(named.get(key), str)), None)
    if not name:
        raise httpx2.DecodingError(f"a call in `http.tool_calls` has no `name`: {as_json(made)}")
    given = next((named[key] for key in ("arguments", "input", "args") if key in named), None)
    result = next(
        (made[key] for key in ("result", "output", "error") if made.get(key) is not None), ""
    )
    failed = made.get("ok") is False or made.get("error") or made.get("is_error")
    text = result if isinstance(result, str) else as_json(result)
    return {"id": uuid.uuid4().hex, "name": name, "input": given, "text": text, "ok": not failed}


def _text_of(reply: httpx2.Response) -> Iterator[str]:
    size, decoder = 0, codecs.getincrementaldecoder("utf-8-sig")("replace")
    with closing(reply):
        for chunk in reply.iter_bytes():
            if (size := size + len(chunk)) > MAX_REPLY_MB << 20:
                raise httpx2.DecodingError(f"the reply is larger than {MAX_REPLY_MB} MB")
            yield decoder.decode(chunk)


def _at(path: str, found: Any) -> Any:
    try:
        for part in filter(None, path.split(".")):
            found = found[int(part) if isinstance(found, list) else part]
    except (ValueError, LookupError, TypeError):
        return None
    return found


def _event(document: Json) -> bytes:
    return f"data: {json.dumps(document)}\n\n".encode()
