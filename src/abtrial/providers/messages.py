"""What requests and replies hold, in Messages, Responses and Chat Completions alike."""

import json
from collections.abc import Iterator, Sequence
from typing import Literal

from abtrial.model.transcript import Block
from abtrial.transcript.values import (
    Event,
    as_json,
    clean,
    content_text,
    mapping,
    mappings,
    parse_arguments,
    sequence,
    string,
)

Speaker = Literal["system", "user", "assistant"]

_SPEAKERS: dict[str, Speaker] = {"user": "user", "assistant": "assistant"}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_OPAQUE = ("redacted_thinking", "compaction", "item_reference", "mcp_list_tools")
"""The types of block that hold nothing to read, and no call."""
_STREAMED_FIELDS = {"text", "thinking", "partial_json"}


def request_blocks(body: Event) -> list[Block]:
    """Return the blocks of a request: its system prompt, and then its history."""
    blocks = []
    system = content_text(body.get("system") or body.get("instructions"))
    if system:
        blocks.append(Block(kind="system", text=system))
    history = body.get("messages") or body.get("input") or []
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    for item in mappings(history):
        blocks.extend(_item_blocks(item))
    return blocks


def tools_of(body: Event) -> dict[str, Event]:
    """Return the definition of each tool that a request offers, by its name."""
    tools = {}
    for entry in mappings(body.get("tools")):
        tool = mapping(entry.get("function")) or entry
        tools[string(tool.get("name") or tool.get("type"))] = tool
    return tools


def reply_blocks(route: str, events: Sequence[Event]) -> list[Block]:
    """Return the blocks of a reply, given a stream's events or the one reply that came whole."""
    if route.endswith("completions"):
        return chat_reply(events)
    if route.endswith("compact"):  # Its output is the old history.
        return []
    if "responses" in route:
        return responses_reply(events)
    return messages_reply(events)


def has_text(route: str, event: Event) -> bool:
    """Return whether an event holds words for the user. Thinking, calls and blanks do not count."""
    if event.get("type") == "response.output_text.delta":
        return bool(string(event.get("delta")).strip())
    blocks = reply_blocks(route, [event])
    return any(block.kind == "assistant" and block.text.strip() for block in blocks)


def messages_reply(events: Sequence[Event]) -> list[Block]:
    whole: list[Event] = []
    streamed: dict[str, Event] = {}
    for event in events:
        whole += mappings(event.get("content") or mapping(event.get("message")).get("content"))
        if "content_block" in event:
            streamed[str(event.get("index"))] = dict(mapping(event["content_block"]))
        for key in _STREAMED_FIELDS & mapping(event.get("delta")).keys():
            block = streamed.setdefault(str(event.get("index")), {"type": "text"})
            block[key] = string(block.get(key)) + string(event["delta"][key])
    for block in streamed.values():
        block["input"] = block.pop("partial_json", None) or block.get("input")
    return list(_item_blocks({"role": "assistant", "content": [*whole, *streamed.values()]}))


def responses_reply(events: Sequence[Event]) -> list[Block]:
    """Return the blocks of the last whole output, or else of the items that were finished."""
    finished_items = []
    last_output: list[Event] = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            finished_items.append(mapping(event.get("item")))
        response = mapping(event.get("response")) or event
        last_output = mappings(response.get("output")) or last_output
    blocks: list[Block] = []
    for item in last_output or finished_items:
        blocks.extend(_item_blocks(item))
    return blocks


def chat_reply(events: Sequence[Event]) -> list[Block]:
    """Return the blocks of the first choice of a reply in Chat Completions."""
    message: Event = {"role": "assistant"}
    calls: list[Event] = []
    for event in events:
        for choice in mappings(event.get("choices")):
            if choice.get("index"):
                continue
            if "message" in choice and not choice.get("delta"):
                return list(_item_blocks(mapping(choice["message"]) | {"role": "assistant"}))
            delta = mapping(choice.get("delta"))
            for key in ("content", "reasoning_content", "reasoning", "refusal"):
                message[key] = message.get(key, "") + content_text(delta.get(key))
            for piece in mappings(delta.get("tool_calls")):
                _add_call_piece(calls, piece)
    return list(_item_blocks(message | {"tool_calls": calls}))


def first_present(fields: Event, *keys: str) -> object:
    """Return the value of the first of the keys that is present, or `None`."""
    for key in keys:
        if key in fields:
            return fields[key]
    return None


def _add_call_piece(calls: list[Event], piece: Event) -> None:
    """Add a streamed piece of a tool call to the call that it continues, or begin a new one."""
    call = next((call for call in reversed(calls) if call["index"] == piece.get("index")), None)
    # Some servers give every call the index 0, so a new id also begins a new call.
    if call is None or piece.get("id") not in (None, "", call["id"]):
        call = {"index": piece.get("index"), "id": piece.get("id"), "name": "", "arguments": ""}
        calls.append(call)
    function = mapping(piece.get("function") or piece.get("custom"))
    more_arguments = function.get("arguments") or function.get("input") or ""
    if not isinstance(more_arguments, str):
        more_arguments = json.dumps(more_arguments)
    call["name"] = call["name"] or string(function.get("name"))
    call["arguments"] += more_arguments


def _item_blocks(item: Event) -> Iterator[Block]:
    """Yield the blocks of a message, or of an item of the Responses API."""
    role = string(item.get("role"))
    if not role:
        yield from _part_blocks(item, "assistant")
        return
    if role in ("tool", "function"):
        text = content_text(item.get("content"))
        yield Block(kind="result", id=string(item.get("tool_call_id")), text=text)
        return
    thinking = string(item.get("reasoning_content") or item.get("reasoning"))
    if thinking:
        yield Block(kind="thinking", text=thinking)
    content = item.get("content") or item.get("refusal")
    for part in sequence(content) or [content]:
        if not isinstance(part, dict):
            part = {"type": "text", "text": part}
        yield from _part_blocks(part, _SPEAKERS.get(role, "system"))
    for call in mappings(item.get("tool_calls") or [item.get("function_call")]):
        function = mapping(call.get("function") or call.get("custom")) or call
        tool_input = first_present(function, "arguments", "input")
        yield _call_block(call.get("id"), function.get("name"), tool_input)


def _part_blocks(part: Event, speaker: Speaker) -> Iterator[Block]:
    """Yield the block for one part of a message's content, unless it has nothing to read."""
    kind = string(part.get("type"))
    if kind in _TEXTS:
        text = string(part.get("text") or part.get("refusal"))
        if text:
            yield Block(kind=speaker, text=text)
    elif kind in ("thinking", "reasoning"):
        thinking = part.get("thinking") or part.get("summary") or part.get("content")
        text = content_text(thinking or None)
        if text:
            yield Block(kind="thinking", text=text)
    elif kind.endswith(("tool_use", "_call")):
        tool_input = first_present(part, "input", "arguments", "action")
        name = part.get("name") or kind.removesuffix("_call")
        yield _call_block(part.get("call_id") or part.get("id"), name, tool_input)
    elif kind.endswith(("tool_result", "_output")):
        yield Block(
            kind="result",
            id=string(part.get("tool_use_id") or part.get("call_id")),
            text=content_text(first_present(part, "content", "output")),
            failed=part.get("is_error") is True,
        )
    elif speaker != "assistant":  # It is an image or the like, and holds no call.
        yield Block(kind=speaker, text=f"[{kind}]")
    elif kind not in _OPAQUE:
        yield Block(kind="unknown", text=as_json(part))


def _call_block(call_id: object, name: object, tool_input: object) -> Block:
    parsed_input = clean(parse_arguments(tool_input))
    return Block(kind="call", id=string(call_id), name=string(name), input=parsed_input)
