"""The events of `codex exec --json`: threads, turns and items, and the `msg` events before them."""

import re
from collections import defaultdict, deque

from abtrial.agents.codex.items import UNFINISHED, TokenTotals, add_call
from abtrial.agents.codex.session import find_rollout
from abtrial.model.transcript import Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    as_json,
    content_text,
    mapping,
    string,
)

_TEXT_ITEMS = {
    "agent_message": "assistant",
    "assistant_message": "assistant",
    "plan": "assistant",
    "reasoning": "thinking",
    "agent_reasoning": "thinking",
    "error": "error",
    "stream_error": "error",
}
_CALL_ITEMS = (
    *("command_execution", "file_change", "mcp_tool_call"),
    *("collab_tool_call", "web_search", "todo_list"),
)
_OLD_CALLS = {
    "exec_command": "command_execution",
    "patch_apply": "file_change",
    "mcp_tool_call": "mcp_tool_call",
    "web_search": "web_search",
}
_QUIET = (
    *("turn_diff", "background_event", "agent_reasoning_raw_content", "user_message"),
    *("shutdown_complete", "mcp_startup_update", "mcp_startup_complete", "mcp_list_tools_response"),
)
_MENTION = re.compile(r"(?<![\w$])\$[a-z][a-z\d-]+\b")
BROKEN_SKILL = re.compile(r"\bcodex_core\S{0,80} [Ff]ailed to load skill (.{1,300})")


def is_exec(event: Event) -> bool:
    kind = string(event.get("type"))
    if kind in ("item.started", "item.updated", "item.completed"):
        return "item" in event
    if kind in ("thread.started", "session.created", "turn.completed", "turn.failed"):
        return any(key in event for key in ("thread_id", "session_id", "usage", "error"))
    old = string(mapping(event.get("msg")).get("type"))
    return old in ("session_configured", "task_started", "agent_message", "exec_command_begin")


def read_exec(source: TranscriptSource) -> Transcript:
    thread = _Thread()
    for event in thread.events(source):
        thread.take(event)
    if thread.finished_turn != thread.turn:
        thread.end("interrupted", UNFINISHED)
    elif thread.facts["ending"] == "completed":
        thread.facts["usage"] = thread.meter.total()
    thread.complete(source)
    for step in thread.steps:
        for broken in BROKEN_SKILL.findall(step["text"] if step["kind"] == "unknown" else ""):
            thread.flag("skill_broken", broken.strip())
    return thread.finish("codex")


class _Thread(Draft):
    harmless = frozenset(_QUIET)
    closing = frozenset({"turn.completed", "turn.failed"})

    def __init__(self) -> None:
        super().__init__()
        self.meter = TokenTotals()
        self.thread = ""
        self.finished_turn: int | None = None
        self.starts = 0
        self.said: dict[str, Event] = {}
        self.failure = ""
        self.delegated = False

    def take(self, event: Event) -> None:
        kind = string(event.get("type"))
        if kind in ("thread.started", "session.created"):
            self.thread = string(event.get("thread_id") or event.get("session_id"))
            self.facts.setdefault("session_id", self.thread or None)
            self.starts += 1
        elif kind == "turn.started":
            self.finished_turn = None
        elif kind == "turn.completed":
            self.meter.read(self.thread, event.get("usage"))
            self.lines_lost = False
            self._finish_turn("")
        elif kind == "turn.failed":
            failure = string(mapping(event.get("error")).get("message")) or "The turn failed."
            if not self.steps or self.steps[-1]["text"] != failure:
                self.add("error", failure)
            self._finish_turn(failure)
        elif kind == "error":
            self.add("error", content_text(event.get("message")))
        elif kind in ("item.started", "item.updated", "item.completed"):
            self._item(mapping(event.get("item")), done=kind == "item.completed")
        elif "msg" in event:
            self._old_event(mapping(event["msg"]))
        elif not kind and "prompt" in event:
            self.user(string(event["prompt"]))
        elif not kind and "workdir" in event:
            pass  # the early form begins with its settings
        elif not kind.endswith(".delta"):
            self.unknown(event)

    def _finish_turn(self, failure: str) -> None:
        self.finished_turn = self.turn
        if failure:
            self.fail(failure)
        else:
            self.end("completed")

    def complete(self, source: TranscriptSource) -> None:
        """Add what the stream leaves out, from the thread's rollout if that was kept."""
        record = find_rollout(source, self.thread)
        if record is None:
            if self.delegated:
                self.lacks_steps("subagent_missing")
                self.tokens_unread = True
            if any(_MENTION.search(turn["text"]) for turn in self.runners_turns):
                self.flag("mention_unseen")
            return
        self.steps = _merged(self.steps, record.steps)
        if record.subagents_unread or (self.delegated and not record.spawned):
            self.lacks_steps("subagent_missing")
            self.tokens_unread = True
        ours, theirs = self.facts.get("usage"), record.usage()
        if ours and theirs and theirs.output_tokens > ours.output_tokens:
            self.facts["usage"] = theirs  # with subagents and compaction

    def _item(self, item: Event, done: bool) -> None:
        kind = string(item.get("type") or item.get("item_type"))
        item_id = string(item.get("id"))
        if item_id and self.starts > 1:  # each process numbers its items from zero
            item_id = f"{item_id}.{self.starts}"
        if kind in _CALL_ITEMS:
            self._call(item_id, kind, item, done)
        elif kind in _TEXT_ITEMS:
            text = string(item.get("text") or item.get("message"))
            if item_id and item_id in self.said:
                self.said[item_id]["text"] = text
            elif text.strip():
                self.said[item_id] = self.add(_TEXT_ITEMS[kind], text)
        elif done:
            self.unread(item)

    def _call(self, item_id: str, kind: str, item: Event, done: bool) -> None:
        known = self.calls.get(item_id)
        if kind == "todo_list" and known and known["input"].get("items") != item.get("items"):
            self.add("system", f"The to-do list is now: {as_json(item.get('items'))}")
        step = add_call(self, item_id, kind, item, done)
        self.delegated |= kind == "collab_tool_call" and step.get("ok") is True

    def _old_event(self, event: Event) -> None:
        """In early versions each event was `{id, msg}`, and a call had a begin and an end."""
        kind, call_id = string(event.get("type")), string(event.get("call_id"))
        stem, _, phase = kind.rpartition("_")
        if kind == "session_configured":
            self.facts["session_id"] = string(event.get("session_id")) or None
        elif kind == "task_started":
            self.finished_turn = None
        elif kind == "task_complete":
            self._finish_turn(self.failure)
        elif kind == "token_count":
            running = mapping(event.get("info")).get("total_token_usage")
            if "output_tokens" in event:  # the earliest versions counted each request by itself
                self.meter.read(f"request {len(self.steps)}", event)
            self.meter.read("", running)
        elif kind in _TEXT_ITEMS:
            self._item(event, done=True)
            self.failure = string(event.get("message")) if kind == "error" else ""
            if kind in ("error", "agent_message"):  # most versions leave out `task_complete`
                self._finish_turn(self.failure)
        elif kind == "plan_update":
            self.call("", "update_plan", {"plan": event.get("plan")})["ok"] = True
        elif stem in _OLD_CALLS and (phase == "begin" or stem == "web_search"):
            item = event | mapping(event.get("invocation"))
            self._call(call_id, _OLD_CALLS[stem], item, done=phase == "end")
            self.finished_turn = None
        elif phase == "end" and call_id in self.calls:
            output = string(event.get("stdout")) + string(event.get("stderr"))
            failed = event.get("exit_code") or "Err" in mapping(event.get("result"))
            self.calls[call_id] |= {
                "text": output or content_text(event.get("aggregated_output", event.get("result"))),
                "ok": not failed and event.get("success") is not False,
            }
        elif phase not in ("delta", "break"):
            self.unknown(event)


def _merged(stream: list[Event], record: list[Event]) -> list[Event]:
    """The stream's steps, with the subagents and `$name` skills that only the record has.

    The two share no ids, so each addition goes after the last step that both hold.
    """
    places: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for n, step in enumerate(stream):
        places[_likeness(step)].append(n)
    added: dict[int, list[Event]] = defaultdict(list)
    ids: dict[str, str] = {}
    at = -1
    for step in record:
        if subagent := step.get("subagent"):
            added[at].append(step | {"subagent": ids.get(subagent, subagent)})
            continue
        alike = places[_likeness(step)]
        while alike and alike[0] <= at:
            alike.popleft()
        if alike:
            at = alike.popleft()
            ids[step.get("call_id", "")] = stream[at].get("call_id", "")
            if step["kind"] == "user" and step.get("skill"):
                stream[at] |= {"skill": step["skill"], "ok": True}
        elif step.get("tool") == "Agent" or step.get("skill"):
            added[at].append(step)
    return [*added[-1], *(s for n, step in enumerate(stream) for s in (step, *added.get(n, ())))]


def _likeness(step: Event) -> tuple[str, ...]:
    if step["kind"] != "call":
        return step["kind"], step["text"].strip()
    return "call", step["tool"], string(step["input"].get("command"))
