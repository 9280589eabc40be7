"""What requests and replies hold, in Messages, Responses and Chat Completions alike."""

import json
from collections.abc import Iterator, Sequence
from typing import Literal

from abtrial.model.transcript import Block
from abtrial.transcript.source import (
    Event,
    arguments,
    as_json,
    clean,
    content_text,
    mapping,
    mappings,
    sequence,
    string,
)

Speaker = Literal["system", "user", "assistant"]

_SPEAKERS: dict[str, Speaker] = {"user": "user", "assistant": "assistant"}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_OPAQUE = ("redacted_thinking", "compaction", "item_reference", "mcp_list_tools")
"""They hold nothing to read, and no call."""
_JOINED = {"text", "thinking", "partial_json"}


def request_blocks(body: Event) -> list[Block]:
    """In order: the system prompt, and then the history."""
    system = content_text(body.get("system") or body.get("instructions"))
    history = body.get("messages") or body.get("input") or []
    items = [{"role": "user", "content": history}] if isinstance(history, str) else history
    blocks = [block for item in mappings(items) for block in _blocks(item)]
    return [Block(kind="system", text=system), *blocks] if system else blocks


def tools_of(body: Event) -> dict[str, Event]:
    """The definition of each tool on offer, by its name."""
    tools = [mapping(tool.get("function")) or tool for tool in mappings(body.get("tools"))]
    return {string(tool.get("name") or tool.get("type")): tool for tool in tools}


def reply_blocks(route: str, events: Sequence[Event]) -> list[Block]:
    """`events` are those of a stream, or the one reply that came whole."""
    if route.endswith("completions"):
        return chat_reply(events)
    if route.endswith("compact"):  # its output is the old history
        return []
    return responses_reply(events) if "responses" in route else messages_reply(events)


def has_text(route: str, event: Event) -> bool:
    """Whether one event holds words for the user: thinking, calls and blanks are none."""
    if event.get("type") == "response.output_text.delta":
        return bool(string(event.get("delta")).strip())
    return any(b.kind == "assistant" and b.text.strip() for b in reply_blocks(route, [event]))


def messages_reply(events: Sequence[Event]) -> list[Block]:
    whole: list[Event] = []
    streamed: dict[str, Event] = {}
    for event in events:
        whole += mappings(event.get("content") or mapping(event.get("message")).get("content"))
        if "content_block" in event:
            streamed[str(event.get("index"))] = dict(mapping(event["content_block"]))
        for key in _JOINED & mapping(event.get("delta")).keys():
            block = streamed.setdefault(str(event.get("index")), {"type": "text"})
            block[key] = string(block.get(key)) + string(event["delta"][key])
    for block in streamed.values():
        block["input"] = block.pop("partial_json", None) or block.get("input")
    return list(_blocks({"role": "assistant", "content": [*whole, *streamed.values()]}))


def responses_reply(events: Sequence[Event]) -> list[Block]:
    done = [mapping(e.get("item")) for e in events if e.get("type") == "response.output_item.done"]
    outputs = [mappings((mapping(e.get("response")) or e).get("output")) for e in events]
    items = next(filter(None, reversed(outputs)), done)
    return [block for item in items for block in _blocks(item)]


def chat_reply(events: Sequence[Event]) -> list[Block]:
    message: Event = {"role": "assistant"}
    calls: list[Event] = []
    for choice in (c for event in events for c in mappings(event.get("choices"))):
        if choice.get("index"):
            continue
        if "message" in choice and not choice.get("delta"):
            return list(_blocks(mapping(choice["message"]) | {"role": "assistant"}))
        delta = mapping(choice.get("delta"))
        for key in ("content", "reasoning_content", "reasoning", "refusal"):
            message[key] = message.get(key, "") + content_text(delta.get(key))
        for piece in mappings(delta.get("tool_calls")):
            _extend(calls, piece)
    return list(_blocks(message | {"tool_calls": calls}))


def _extend(calls: list[Event], piece: Event) -> None:
    """Some servers give every call the index 0, so a new id also begins a new call."""
    call = next((c for c in reversed(calls) if c["index"] == piece.get("index")), None)
    if call is None or piece.get("id") not in (None, "", call["id"]):
        call = {"index": piece.get("index"), "id": piece.get("id"), "name": "", "arguments": ""}
        calls.append(call)
    given = mapping(piece.get("function") or piece.get("custom"))
    more = given.get("arguments") or given.get("input") or ""
    call["name"] = call["name"] or string(given.get("name"))
    call["arguments"] += more if isinstance(more, str) else json.dumps(more)


def _blocks(item: Event) -> Iterator[Block]:
    """Those of a message, or of an item of the Responses API."""
    role = string(item.get("role"))
    if not role:
        yield from _part(item, "assistant")
        return
    if role in ("tool", "function"):
        text = content_text(item.get("content"))
        yield Block(kind="result", id=string(item.get("tool_call_id")), text=text)
        return
    if thought := string(item.get("reasoning_content") or item.get("reasoning")):
        yield Block(kind="thinking", text=thought)
    content = item.get("content") or item.get("refusal")
    for part in sequence(content) or [content]:
        whole = part if isinstance(part, dict) else {"type": "text", "text": part}
        yield from _part(whole, _SPEAKERS.get(role, "system"))
    for call in mappings(item.get("tool_calls") or [item.get("function_call")]):
        named = mapping(call.get("function") or call.get("custom")) or call
        yield _call(call.get("id"), named.get("name"), named.get("arguments", named.get("input")))


def _part(part: Event, speaker: Speaker) -> Iterator[Block]:
    kind = string(part.get("type"))
    if kind in _TEXTS:
        if text := string(part.get("text") or part.get("refusal")):
            yield Block(kind=speaker, text=text)
    elif kind in ("thinking", "reasoning"):
        thought = part.get("thinking") or part.get("summary") or part.get("content")
        if text := content_text(thought or None):
            yield Block(kind="thinking", text=text)
    elif kind.endswith(("tool_use", "_call")):
        given = next((part[k] for k in ("input", "arguments", "action") if k in part), None)
        name = part.get("name") or kind.removesuffix("_call")
        yield _call(part.get("call_id") or part.get("id"), name, given)
    elif kind.endswith(("tool_result", "_output")):
        yield Block(
            kind="result",
            id=string(part.get("tool_use_id") or part.get("call_id")),
            text=content_text(part.get("content", part.get("output"))),
            failed=part.get("is_error") is True,
        )
    elif speaker != "assistant":  # such as an image, which holds no call
        yield Block(kind=speaker, text=f"[{kind}]")
    elif kind not in _OPAQUE:
        yield Block(kind="unknown", text=as_json(part))


def _call(call_id: object, name: object, given: object) -> Block:
    return Block(kind="call", id=string(call_id), name=string(name), input=clean(arguments(given)))
