"""What Codex's event stream and its rollout have in common: items that are calls, and totals."""

from abtrial.model.transcript import Usage, sum_usage
from abtrial.transcript.draft import Draft, usage_from_totals
from abtrial.transcript.values import (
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
    "id",
    "call_id",
    "type",
    "item_type",
    "status",
    "aggregated_output",
    "exit_code",
    "result",
    "error",
    "tool",
    "agents_states",
    "sender_thread_id",
    "receiver_thread_ids",
}
"""The keys of an item that identify it or give its outcome. All others are its arguments."""


def add_call(
    draft: Draft, item_id: str, kind: str, item: Event, *, done: bool, **fields: str
) -> Event:
    """Add or update the call that an item stands for, and return its step."""
    name = kind
    arguments: object = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    if kind == "mcp_tool_call":
        name = f"mcp__{string(item.get('server'))}__{string(item.get('tool'))}"
        arguments = item.get("arguments")
    elif kind == "collab_tool_call":
        name = string(item.get("tool")) or kind
    step = draft.call(item_id, name, arguments, **fields)
    step["text"] = _output_of(item)
    status = item.get("status", "completed")
    # A to-do list stays open until the turn ends, but it takes effect at once.
    if kind == "todo_list" or (done and status != "in_progress"):
        failed = parse_number(item.get("exit_code") or 0) != 0 or item.get("error")
        step["ok"] = status == "completed" and not failed
    return step


def _output_of(item: Event) -> str:
    result = mapping(item.get("result"))
    output = (
        string(item.get("aggregated_output"))
        or string(mapping(item.get("error")).get("message"))
        or content_text(result.get("content") or result.get("structured_content"))
    )
    if not output and item.get("agents_states"):
        return as_json(item["agents_states"])
    return output


def parse_usage(reported: object) -> Usage | None:
    """Read Codex's token counts, or return `None` if there is no count of output tokens."""
    counts = mapping(reported)
    if parse_number(counts.get("output_tokens")) is None:
        return None
    return usage_from_totals(
        prompt=parse_count(counts.get("input_tokens")),
        cache_read=parse_count(counts.get("cached_input_tokens")),
        cache_write=parse_count(counts.get("cache_write_input_tokens")),
        output=parse_count(counts.get("output_tokens")),
    )


class TokenTotals:
    """Adds up Codex's running totals. A repeated reading changes nothing."""

    def __init__(self) -> None:
        self._finished: list[Usage] = []
        self._running: dict[str, Usage] = {}

    def update(self, thread: str, reported: object) -> None:
        """Take a thread's latest running total."""
        usage = parse_usage(reported)
        if usage is None:
            return
        previous = self._running.get(thread, usage)
        if usage.output_tokens < previous.output_tokens:
            # The count began again, as it does after a resume.
            self._finished.append(previous)
        self._running[thread] = usage

    def total(self) -> Usage | None:
        """Return the sum over all threads, or `None` if there was no reading."""
        if not self._running:
            return None
        return sum_usage([*self._finished, *self._running.values()])
