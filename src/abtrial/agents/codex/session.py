"""The record that Codex keeps of a session: a `rollout-*.jsonl` file, and one per subagent."""

import heapq
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from abtrial.agents.codex.items import UNFINISHED, TokenTotals, add_call, usage_of
from abtrial.model.transcript import Transcript, Usage, total
from abtrial.transcript.draft import Draft
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    content_text,
    mapping,
    parse,
    parse_count,
    parse_number,
    sequence,
    string,
)
from abtrial.transcript.tools import output_failed

MAX_NESTING = 16

_HARNESS_TEXT = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|skill|subagent_notification)>"
    r"|# AGENTS\.md instructions)"
)
_SKILL = re.compile(r"\s*<skill>\s*<name>([^<]+)</name>")
_THREAD = re.compile(r"[\w-]{1,80}", re.ASCII)
_TIMED_ID = re.compile(r"[\da-f]{8}-[\da-f]{4}-7[\da-f-]{21}")
_FOLDERS = ("", "subagents/", "sessions/*/*/*/")
# The calls that a script makes are recorded only as events: their kind, and the arguments.
_SCRIPTED = {
    "CommandExecution": ("command_execution", ("command", "aggregated_output", "exit_code")),
    "FileChange": ("file_change", ("changes",)),
    "McpToolCall": ("mcp_tool_call", ("server", "tool", "arguments", "result", "error")),
    "CollabAgentToolCall": ("collab_tool_call", ("tool", "prompt", "agents_states")),
}
_UNRECORDED_TOOL = re.compile(
    r"\btools\.(?!exec_command|write_stdin|apply_patch|mcp__|\w*_agent\b)\w+\(|\btools\["
)


def is_rollout(row: Event) -> bool:
    if row.get("record_type") == "state":  # the earliest files have items with no envelope
        return True
    return "payload" in row and row.get("type") in ("session_meta", "response_item", "event_msg")


def read_rollout(source: TranscriptSource) -> Transcript:
    rollout = Rollout(source, source, 0)
    rollout.facts["usage"] = rollout.usage()
    if rollout.times:
        rollout.facts["duration_s"] = (max(rollout.times) - min(rollout.times)).total_seconds()
    return rollout.finish("codex-session")


def find_rollout(source: TranscriptSource, thread: str, depth: int = 0) -> "Rollout | None":
    """A thread's rollout, if it lies near the source. Its file is named after the thread."""
    if source.path is None or not _THREAD.fullmatch(thread) or depth > MAX_NESTING:
        return None
    for folder in _FOLDERS:
        for path in sorted(source.path.parent.glob(f"{folder}rollout-*-{thread}.jsonl")):
            if text := source.read_nearby(path):
                return Rollout(TranscriptSource([(None, text)]), source, depth)
    return None


def _running_total(event: Event) -> Event:
    return mapping(mapping(event.get("info")).get("total_token_usage"))


def _less(counts: Event, taken: Event) -> Event:
    return {key: parse_count(n) - parse_count(taken.get(key)) for key, n in counts.items()}


class Rollout(Draft):
    """One thread, read whole, with the subagents that it started."""

    harmless = frozenset(
        {"world_state", "ghost_snapshot", "compaction", "inter_agent_communication_metadata"}
    )

    def __init__(self, own: TranscriptSource, neighbours: TranscriptSource, depth: int) -> None:
        super().__init__()
        self.meter = TokenTotals()
        self.requests: dict[str, Usage] = {}
        self.times: list[datetime] = []
        self.time = datetime.min.replace(tzinfo=UTC)
        self.step_times: dict[int, datetime] = {}
        """By the identity of the step."""
        self.model = ""
        self.replies = 1
        self.in_task = False
        self.records_items = False
        self.script: Event | None = None
        """The last script that the model wrote, until a call that it made takes its place."""
        self.forked = False
        self.inherited: Event = {}
        """The parent's token count at the fork, from which this thread's may run on."""
        self.spawned: dict[str, str] = {}
        """The call that started each subagent, by the subagent's thread."""
        self.subagents_unread = False
        self.subagent_usages: list[Usage | None] = []
        self.end("interrupted", UNFINISHED)
        for row in self._own_rows(own):
            self._take(row)
        self._add_subagents(neighbours, depth)

    def add(self, kind: str, text: str = "", /, **fields: object) -> Event:
        step = super().add(kind, text, **fields)
        self.step_times[id(step)] = self.time
        return step

    def usage(self) -> Usage | None:
        """The running total leaves out compaction; the rows per request are a late addition."""
        counted = [self.meter.total(), total(self.requests.values()) if self.requests else None]
        own = max(filter(None, counted), key=lambda usage: usage.output_tokens, default=None)
        parts = [own, *self.subagent_usages]
        if None in parts or self.tokens_unread or self.lines_lost:
            return None
        return total(filter(None, parts))

    def _own_rows(self, source: TranscriptSource) -> Iterator[Event]:
        """A fork begins by replaying its parent, up to a stated ordinal or to its first turn."""
        own_from, thread = 0.0, ""
        replay: list[Event] | None = None
        for row in self.events(source):
            payload, ordinal = mapping(row.get("payload")), parse_number(row.get("ordinal"))
            if row.get("type") == "session_meta" and not thread:
                thread = string(payload.get("id"))
                own_from = parse_number(payload.get("subagent_history_start_ordinal")) or 0
            elif ordinal is not None and ordinal < own_from:
                self.inherited = _running_total(payload) or self.inherited
                continue
            elif row.get("type") == "session_meta" and payload.get("id") != thread and self.forked:
                replay = replay or []
            if replay is not None and _begins_own_turn(payload, thread):
                for replayed in replay:
                    counts = _running_total(mapping(replayed.get("payload")))
                    self.inherited = counts or self.inherited
                replay = None
            if replay is None:
                yield row
            else:
                replay.append(row)
        if replay is not None:
            self.lacks_steps("fork_replayed")
            self.tokens_unread = True
            yield from replay

    def _take(self, row: Event) -> None:
        kind, payload = string(row.get("type")), mapping(row.get("payload"))
        self.at(row)
        if self.now:
            self.times.append(self.now)
            self.time = max(self.time, self.now)
        if kind == "session_meta" or (not kind and "id" in row):
            self._meta(payload or row)
        elif kind == "turn_context":
            self.model = string(payload.get("model"))
        elif kind == "event_msg":
            self._event(string(payload.get("type")), payload)
        elif kind == "token_usage_record":
            if usage := usage_of(payload.get("usage")):
                self.requests[string(payload.get("response_id")) or str(len(self.requests))] = usage
        elif kind == "compacted":
            self.add("system", f"Conversation compacted\n{string(payload.get('message'))}".strip())
        elif kind == "response_item":
            self._item(payload)
        elif "payload" not in row and (kind in ("message", "reasoning") or "_call" in kind):
            self._item(row)
        elif row.get("record_type") != "state":
            self.unknown(row)

    def _meta(self, meta: Event) -> None:
        if "session_id" not in self.facts:
            self.facts["session_id"] = string(meta.get("id")) or None
            self.facts["agent_version"] = string(meta.get("cli_version")) or None
            self.forked = bool(meta.get("forked_from_id"))
            self.records_items = meta.get("history_mode") == "paginated"
            if "subagent" in mapping(meta.get("source")):
                self.flag("subagent_only")

    def _event(self, kind: str, event: Event) -> None:
        """All other events repeat what the items say."""
        if kind == "token_count":
            self._count(event)
        elif kind == "item_completed":
            self._completed(mapping(event.get("item")))
        elif kind == "task_started":
            self.in_task = True
            self.end("interrupted", UNFINISHED)
        elif kind == "turn_aborted":
            self.in_task = False
            self.end("interrupted", "The agent was interrupted.")
        elif kind == "error" or (kind == "task_complete" and event.get("error")):
            error = mapping(event.get("error", event))
            self.add("error", string(error.get("message")))
            self.fail(string(error.get("message")), None, string(error.get("codex_error_info")))
        elif kind == "task_complete":
            self.in_task = False
            if self.facts["reason"] == UNFINISHED:
                self.end("completed")
        elif kind == "thread_rolled_back":
            self._roll_back(parse_count(event.get("num_turns")))

    def _count(self, event: Event) -> None:
        if not (running := _running_total(event)):
            return
        last = mapping(mapping(event.get("info")).get("last_token_usage"))
        if self.forked and last and not self.inherited and self.meter.total() is None:
            self.inherited = _less(running, last)
        own = _less(running, self.inherited)
        runs_on = own.get("output_tokens", 0) >= 0
        self.inherited = self.inherited if runs_on else {}
        self.meter.read("", own if runs_on else running)

    def _roll_back(self, turns: int) -> None:
        while turns and self.steps:
            turns -= self.steps.pop()["kind"] == "user"
            self.flag("rewound")

    def _completed(self, item: Event) -> None:
        kind, call_id = string(item.get("type")), string(item.get("id"))
        if kind in _SCRIPTED and call_id not in self.calls:
            if self.steps and self.steps[-1] is self.script:
                self.steps.pop()
            name, keys = _SCRIPTED[kind]
            given = {key: item[key] for key in (*keys, "status") if key in item}
            add_call(self, call_id, name, given, True, **self._reply())
        if kind == "SubAgentActivity" and item.get("kind") == "started":
            self.spawned.setdefault(string(item.get("agent_thread_id")), call_id)
        elif item.get("tool") == "spawn_agent":
            for thread in sequence(item.get("receiver_thread_ids")):
                self.spawned.setdefault(string(thread), call_id)

    def _reply(self) -> dict[str, str]:
        return {"model": self.model, "message_id": f"reply-{self.replies}"}

    def _item(self, item: Event) -> None:
        kind, call_id = string(item.get("type")), string(item.get("call_id") or item.get("id"))
        if kind == "message" and item.get("role") == "assistant":
            self.say("assistant", content_text(item.get("content")), **self._reply())
            if item.get("phase") != "commentary" and not self.in_task:
                self.end("completed")
        elif kind in ("message", "agent_message"):
            self._heard(content_text(item.get("content")), item.get("role") == "user")
        elif kind == "reasoning":
            text = content_text(item.get("summary") or item.get("content"))
            self.say("thinking", text, **self._reply())
        elif kind.endswith("_call"):
            self._call(call_id, kind, item)
        elif kind.endswith("_output") and call_id in self.calls:
            self._output(self.calls[call_id], content_text(item.get("output")))
        elif kind not in self.harmless:
            self.unread(item)

    def _heard(self, text: str, from_user: bool) -> None:
        self.replies += 1
        if from_user and (skill := _SKILL.match(text)):  # what `$name` in a prompt brings
            loaded = {"skill": bare_skill(skill[1]), "ok": True}
            prompt = self.steps[-1] if self.steps else {}
            body = self.add("system", text)
            (prompt if prompt.get("kind") == "user" else body).update(loaded)
        elif not from_user or _HARNESS_TEXT.match(text):
            self.say("system", text)
        else:
            self.user(text)
            self.end("interrupted", UNFINISHED)

    def _call(self, call_id: str, kind: str, item: Event) -> None:
        name = string(item.get("name")) or kind.removesuffix("_call")
        if (space := string(item.get("namespace"))).startswith("mcp__"):
            name = f"{space.removesuffix('__')}__{name}"
        given = item.get("arguments", item.get("input", item.get("action")))
        step = self.call(call_id, name, given, **self._reply())
        if kind == "web_search_call":
            step["ok"] = item.get("status") != "failed"
        elif kind == "custom_tool_call" and name == "exec":
            self.script = step
            if "tools" in string(given) and not self.records_items:
                self.lacks_steps("script_calls")
        self.end("interrupted", UNFINISHED)

    def _output(self, call: Event, output: str) -> None:
        call |= {"text": output, "ok": not output_failed(output)}
        self.replies += 1
        if call["raw_tool"] == "spawn_agent":
            started = mapping(parse(output))
            call["ok"] = "agent_id" in started or "task_name" in started
            if thread := string(started.get("agent_id")):
                self.spawned.setdefault(thread, call["call_id"])
            elif call["ok"] and call["call_id"] not in self.spawned.values():
                self.spawned[f"unnamed {call['call_id']}"] = call["call_id"]
        script = string(call["input"].get("input")) if call is self.script and call["ok"] else ""
        if _UNRECORDED_TOOL.search(script):
            self.lacks_steps("script_calls")

    def _add_subagents(self, neighbours: TranscriptSource, depth: int) -> None:
        threads = [self.steps]
        for thread, call_id in self.spawned.items():
            child = find_rollout(neighbours, thread, depth + 1)
            if child is None:
                self.flag("subagent_missing")
                self.subagent_usages.append(None)
            else:
                threads.append([_as_subagent(step, call_id) for step in child.steps])
                self.step_times |= child.step_times
                self.subagent_usages.append(child.usage())
            self.subagents_unread |= child is None or not child.is_whole
        self.steps = list(heapq.merge(*threads, key=lambda step: self.step_times[id(step)]))
        # Until the thread hears from a subagent, all that is known is that it was started.
        if self.subagents_unread and (len(threads) > 1 or any(map(_hears_subagent, self.steps))):
            self.lacks_steps("subagent_missing")


def _as_subagent(step: Event, call_id: str) -> Event:
    if not step.get("subagent"):
        step["subagent"] = call_id or "unknown"
        if step["kind"] == "user":  # its brief: the user did not write it
            step["kind"] = "system"
    if step.get("message_id"):
        step["message_id"] = f"{call_id}/{step['message_id']}"
    return step


def _hears_subagent(step: Event) -> bool:
    asked = step.get("raw_tool", "") in ("wait", "wait_agent", "close_agent", "list_agents")
    return asked or step["text"].startswith(("<subagent_notification>", "Message Type:"))


def _begins_own_turn(event: Event, thread: str) -> bool:
    """Codex's ids begin with their time, so a turn that is younger than the thread is its own."""
    turn = string(event.get("turn_id"))
    timed = _TIMED_ID.fullmatch(turn) and _TIMED_ID.fullmatch(thread)
    return event.get("type") == "task_started" and bool(timed) and turn[:13] >= thread[:13]
