"""The events of `codex exec --json`: threads, turns and items, and the `msg` events before them."""

import re
from collections import defaultdict, deque

from abtrial.agents.codex.items import UNFINISHED, TokenTotals, add_call
from abtrial.agents.codex.session import find_rollout
from abtrial.model.transcript import Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.values import Event, as_json, content_text, mapping, string

_TEXT_ITEMS = {
    "agent_message": "assistant",
    "assistant_message": "assistant",
    "plan": "assistant",
    "reasoning": "thinking",
    "agent_reasoning": "thinking",
    "error": "error",
    "stream_error": "error",
}
"""The kind of step that each item of text becomes."""
_CALL_ITEMS = (
    "command_execution",
    "file_change",
    "mcp_tool_call",
    "collab_tool_call",
    "web_search",
    "todo_list",
)
_ITEM_EVENTS = ("item.started", "item.updated", "item.completed")
_OLD_CALLS = {
    "exec_command": "command_execution",
    "patch_apply": "file_change",
    "mcp_tool_call": "mcp_tool_call",
    "web_search": "web_search",
}
"""The kind of item that stands for each early `NAME_begin` and `NAME_end` event."""
_PROGRESS_EVENTS = (
    "turn_diff",
    "background_event",
    "agent_reasoning_raw_content",
    "user_message",
    "shutdown_complete",
    "mcp_startup_update",
    "mcp_startup_complete",
    "mcp_list_tools_response",
)
_SKILL_MENTION = re.compile(r"(?<![\w$])\$[a-z][a-z\d-]+\b")
BROKEN_SKILL = re.compile(r"\bcodex_core\S{0,80} [Ff]ailed to load skill (.{1,300})")


def is_exec(event: Event) -> bool:
    kind = string(event.get("type"))
    if kind in _ITEM_EVENTS:
        return "item" in event
    if kind in ("thread.started", "session.created", "turn.completed", "turn.failed"):
        return not event.keys().isdisjoint(("thread_id", "session_id", "usage", "error"))
    old_kind = string(mapping(event.get("msg")).get("type"))
    return old_kind in ("session_configured", "task_started", "agent_message", "exec_command_begin")


def read_exec(source: TranscriptSource) -> Transcript:
    """Read the events that `codex exec` prints, and complete them from the thread's rollout."""
    reader = _ExecReader()
    for event in reader.events(source):
        reader.take(event)
    reader.conclude()
    reader.merge_rollout(source)
    reader.flag_broken_skills()
    return reader.finish("codex")


class _ExecReader(Draft):
    harmless = frozenset(_PROGRESS_EVENTS)
    closing = frozenset({"turn.completed", "turn.failed"})

    def __init__(self) -> None:
        super().__init__()
        self._tokens = TokenTotals()
        self._thread = ""
        self._finished_turn: int | None = None
        self._process_count = 0
        """How many times Codex was started, which is once for each user turn."""
        self._text_steps: dict[str, Event] = {}
        """The step of each item of text, by item id."""
        self._old_failure = ""
        """The message of the last early `error` event, until other text follows it."""
        self._used_subagent = False

    def take(self, event: Event) -> None:
        kind = string(event.get("type"))
        if kind in ("thread.started", "session.created"):
            self._thread = string(event.get("thread_id") or event.get("session_id"))
            self.facts.setdefault("session_id", self._thread or None)
            self._process_count += 1
        elif kind in ("turn.started", "turn.completed", "turn.failed"):
            self._take_turn_event(kind, event)
        elif kind == "error":
            self.add("error", content_text(event.get("message")))
        elif kind in _ITEM_EVENTS:
            self._take_item(mapping(event.get("item")), done=kind == "item.completed")
        elif "msg" in event:
            self._take_old_event(mapping(event["msg"]))
        elif not kind and "prompt" in event:
            self.add_user_turn(string(event["prompt"]))
        elif not kind and "workdir" in event:
            # The early form begins with its settings.
            pass
        elif not kind.endswith(".delta"):
            self.unknown(event)

    def _take_turn_event(self, kind: str, event: Event) -> None:
        if kind == "turn.started":
            self._finished_turn = None
        elif kind == "turn.completed":
            self._tokens.update(self._thread, event.get("usage"))
            # This running total includes the tokens of any line that was lost.
            self.lines_lost = False
            self._finish_turn(failure="")
        else:
            failure = string(mapping(event.get("error")).get("message")) or "The turn failed."
            # An `error` event with the same message may have come just before.
            if not self.steps or self.steps[-1]["text"] != failure:
                self.add("error", failure)
            self._finish_turn(failure)

    def _finish_turn(self, failure: str) -> None:
        self._finished_turn = self.turn
        if failure:
            self.fail(failure)
        else:
            self.end("completed")

    def _take_item(self, item: Event, done: bool) -> None:
        kind = string(item.get("type") or item.get("item_type"))
        item_id = string(item.get("id"))
        if item_id and self._process_count > 1:
            # Each process numbers its items from zero.
            item_id = f"{item_id}.{self._process_count}"
        if kind in _CALL_ITEMS:
            self._take_call(item_id, kind, item, done=done)
        elif kind in _TEXT_ITEMS:
            text = string(item.get("text") or item.get("message"))
            if item_id and item_id in self._text_steps:
                self._text_steps[item_id]["text"] = text
            elif text.strip():
                self._text_steps[item_id] = self.add(_TEXT_ITEMS[kind], text)
        elif done:
            self.unread(item)

    def _take_call(self, item_id: str, kind: str, item: Event, done: bool) -> None:
        earlier = self.calls.get(item_id)
        if kind == "todo_list" and earlier and earlier["input"].get("items") != item.get("items"):
            # The list is one item that changes, so a step of text shows when it did.
            self.add("system", f"The to-do list is now: {as_json(item.get('items'))}")
        step = add_call(self, item_id, kind, item, done=done)
        if kind == "collab_tool_call" and step.get("ok") is True:
            self._used_subagent = True

    # Early versions, in which each event was `{id, msg}` and a call had a begin and an end.

    def _take_old_event(self, event: Event) -> None:
        kind = string(event.get("type"))
        if kind == "session_configured":
            self.facts["session_id"] = string(event.get("session_id")) or None
        elif kind == "task_started":
            self._finished_turn = None
        elif kind == "task_complete":
            self._finish_turn(self._old_failure)
        elif kind == "token_count":
            if "output_tokens" in event:
                # The earliest versions counted each request by itself.
                self._tokens.update(f"request {len(self.steps)}", event)
            self._tokens.update("", mapping(event.get("info")).get("total_token_usage"))
        elif kind in _TEXT_ITEMS:
            self._take_old_text(kind, event)
        elif kind == "plan_update":
            step = self.call("", "update_plan", {"plan": event.get("plan")})
            step["ok"] = True
        else:
            self._take_old_call_event(kind, event)

    def _take_old_text(self, kind: str, event: Event) -> None:
        self._take_item(event, done=True)
        self._old_failure = ""
        if kind == "error":
            self._old_failure = string(event.get("message"))
        if kind in ("error", "agent_message"):
            # Most versions leave out `task_complete`.
            self._finish_turn(self._old_failure)

    def _take_old_call_event(self, kind: str, event: Event) -> None:
        name, _, phase = kind.rpartition("_")
        call_id = string(event.get("call_id"))
        if name in _OLD_CALLS and (phase == "begin" or name == "web_search"):
            item = event | mapping(event.get("invocation"))
            self._take_call(call_id, _OLD_CALLS[name], item, done=phase == "end")
            self._finished_turn = None
        elif phase == "end" and call_id in self.calls:
            output = string(event.get("stdout")) + string(event.get("stderr"))
            if not output:
                output = content_text(event.get("aggregated_output", event.get("result")))
            failed = (
                event.get("exit_code")
                or "Err" in mapping(event.get("result"))
                or event.get("success") is False
            )
            self.calls[call_id].update(text=output, ok=not failed)
        elif phase not in ("delta", "break"):
            self.unknown(event)

    # After the last event.

    def conclude(self) -> None:
        """Record the ending, and the tokens if the last turn completed and so reported them."""
        if self._finished_turn != self.turn:
            self.end("interrupted", UNFINISHED)
        elif self.facts["ending"] == "completed":
            self.facts["usage"] = self._tokens.total()

    def merge_rollout(self, source: TranscriptSource) -> None:
        """Add what the stream leaves out, from the thread's rollout if that was kept."""
        rollout = find_rollout(source, self._thread)
        if rollout is None:
            if self._used_subagent:
                self._mark_subagent_missing()
            # Only the rollout shows whether `$name` in a prompt loaded a skill.
            if any(_SKILL_MENTION.search(turn["text"]) for turn in self.runner_turns):
                self.flag("mention_unseen")
            return
        self.steps = _merge_steps(self.steps, rollout.steps)
        if rollout.subagents_unread or (self._used_subagent and not rollout.spawned):
            self._mark_subagent_missing()
        streamed = self.facts.get("usage")
        recorded = rollout.usage()
        if streamed and recorded and recorded.output_tokens > streamed.output_tokens:
            # Only the rollout counts subagents and compaction.
            self.facts["usage"] = recorded

    def _mark_subagent_missing(self) -> None:
        self.mark_steps_missing("subagent_missing")
        self.tokens_unread = True

    def flag_broken_skills(self) -> None:
        """Flag each skill that failed to load, by the lines of Codex's log among the events."""
        for step in self.steps:
            if step["kind"] == "unknown":
                for error in BROKEN_SKILL.findall(step["text"]):
                    self.flag("skill_broken", error.strip())


def _merge_steps(streamed: list[Event], recorded: list[Event]) -> list[Event]:
    """Return the stream's steps, with the subagents and `$name` skills that only the rollout has.

    The two share no ids, so each addition goes after the last step that both hold.
    """
    positions: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for position, step in enumerate(streamed):
        positions[_match_key(step)].append(position)
    additions: dict[int, list[Event]] = defaultdict(list)
    streamed_ids: dict[str, str] = {}
    last_match = -1
    for step in recorded:
        subagent = step.get("subagent")
        if subagent:
            additions[last_match].append(step | {"subagent": streamed_ids.get(subagent, subagent)})
            continue
        candidates = positions[_match_key(step)]
        while candidates and candidates[0] <= last_match:
            candidates.popleft()
        if candidates:
            last_match = candidates.popleft()
            streamed_ids[step.get("call_id", "")] = streamed[last_match].get("call_id", "")
            if step["kind"] == "user" and step.get("skill"):
                streamed[last_match].update(skill=step["skill"], ok=True)
        elif step.get("tool") == "Agent" or step.get("skill"):
            additions[last_match].append(step)
    merged = additions[-1]
    for position, step in enumerate(streamed):
        merged.append(step)
        merged += additions.get(position, ())
    return merged


def _match_key(step: Event) -> tuple[str, ...]:
    """Return the parts of a step that are the same in the stream and in the rollout."""
    if step["kind"] == "call":
        return "call", step["tool"], string(step["input"].get("command"))
    return step["kind"], step["text"].strip()
