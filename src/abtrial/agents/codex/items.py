"""What Codex's event stream and its rollout have in common: items that are calls, and totals."""

from abtrial.model.transcript import Usage, total
from abtrial.transcript.draft import Draft, split_input
from abtrial.transcript.source import (
    Event,
    as_json,
    content_text,
    mapping,
    parse_count,
    parse_number,
    string,
)

UNFINISHED = "The record ends before the turn does."

_NOT_ARGUMENTS = {
    *("id", "call_id", "type", "item_type", "status", "aggregated_output", "exit_code"),
    *("result", "error", "tool", "agents_states", "sender_thread_id", "receiver_thread_ids"),
}


def add_call(
    draft: Draft, item_id: str, kind: str, item: Event, done: bool, **fields: str
) -> Event:
    name = kind
    given: object = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    if kind == "mcp_tool_call":
        name = f"mcp__{string(item.get('server'))}__{string(item.get('tool'))}"
        given = item.get("arguments")
    elif kind == "collab_tool_call":
        name = string(item.get("tool")) or kind
    step = draft.call(item_id, name, given, **fields)
    result, states = mapping(item.get("result")), item.get("agents_states")
    step["text"] = (
        string(item.get("aggregated_output"))
        or string(mapping(item.get("error")).get("message"))
        or content_text(result.get("content") or result.get("structured_content"))
        or (as_json(states) if states else "")
    )
    status = item.get("status", "completed")
    if kind == "todo_list" or (done and status != "in_progress"):
        failed = parse_number(item.get("exit_code") or 0) != 0 or item.get("error")
        step["ok"] = status == "completed" and not failed
    return step


def usage_of(reported: object) -> Usage | None:
    if not isinstance(reported, dict) or parse_number(reported.get("output_tokens")) is None:
        return None
    return split_input(
        parse_count(reported.get("input_tokens")),
        parse_count(reported.get("cached_input_tokens")),
        parse_count(reported.get("cache_write_input_tokens")),
        parse_count(reported.get("output_tokens")),
    )


class TokenTotals:
    """Adds up Codex's running totals. A repeated reading changes nothing."""

    def __init__(self) -> None:
        self._closed: list[Usage] = []
        self._open: dict[str, Usage] = {}

    def read(self, thread: str, reported: object) -> None:
        if (usage := usage_of(reported)) is None:
            return
        if usage.output_tokens < self._open.get(thread, usage).output_tokens:
            self._closed.append(self._open[thread])  # the count began again, as after a resume
        self._open[thread] = usage

    def total(self) -> Usage | None:
        return total([*self._closed, *self._open.values()]) if self._open else None
