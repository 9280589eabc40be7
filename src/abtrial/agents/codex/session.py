"""The record that Codex keeps of a session: a `rollout-*.jsonl` file, and one per subagent."""

import heapq
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from abtrial.agents.codex.items import UNFINISHED, TokenTotals, add_call, parse_usage
from abtrial.model.transcript import Transcript, Usage, sum_usage
from abtrial.transcript.draft import Draft
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.tools import output_failed
from abtrial.transcript.values import (
    Event,
    content_text,
    mapping,
    parse,
    parse_count,
    parse_number,
    sequence,
    string,
)

MAX_NESTING = 16

_HARNESS_TEXT = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|skill|subagent_notification)>"
    r"|# AGENTS\.md instructions)"
)
_SKILL = re.compile(r"\s*<skill>\s*<name>([^<]+)</name>")
_THREAD_ID = re.compile(r"[\w-]{1,80}", re.ASCII)
_UUID7 = re.compile(r"[\da-f]{8}-[\da-f]{4}-7[\da-f-]{21}")
_FOLDERS = ("", "subagents/", "sessions/*/*/*/")
_SCRIPTED_CALLS = {
    "CommandExecution": ("command_execution", ("command", "aggregated_output", "exit_code")),
    "FileChange": ("file_change", ("changes",)),
    "McpToolCall": ("mcp_tool_call", ("server", "tool", "arguments", "result", "error")),
    "CollabAgentToolCall": ("collab_tool_call", ("tool", "prompt", "agents_states")),
}
"""A script's calls are recorded only as events. Each has a kind of item, and keys to keep."""
_UNRECORDED_TOOL = re.compile(
    r"\btools\.(?!exec_command|write_stdin|apply_patch|mcp__|\w*_agent\b)\w+\(|\btools\["
)
"""A script's use of a tool for which Codex writes no event."""


def is_rollout(row: Event) -> bool:
    if row.get("record_type") == "state":
        # The earliest files have these rows, and items with no envelope.
        return True
    return "payload" in row and row.get("type") in ("session_meta", "response_item", "event_msg")


def read_rollout(source: TranscriptSource) -> Transcript:
    """Read a rollout, and merge in its subagents' rollouts by time."""
    rollout = Rollout(source, root=source, depth=0)
    rollout.facts["usage"] = rollout.usage()
    if rollout.times:
        rollout.facts["duration_s"] = (max(rollout.times) - min(rollout.times)).total_seconds()
    return rollout.finish("codex-session")


def find_rollout(source: TranscriptSource, thread: str, depth: int = 0) -> "Rollout | None":
    """Read a thread's rollout, if a file named after the thread lies near the source."""
    if source.path is None or not _THREAD_ID.fullmatch(thread) or depth > MAX_NESTING:
        return None
    for folder in _FOLDERS:
        for path in sorted(source.path.parent.glob(f"{folder}rollout-*-{thread}.jsonl")):
            text = source.read_nearby(path)
            if text:
                return Rollout(TranscriptSource([(None, text)]), root=source, depth=depth)
    return None


class _RolloutTokens:
    """One thread's own tokens, from its running total and from its rows for single requests."""

    def __init__(self) -> None:
        self._totals = TokenTotals()
        self._by_request: dict[str, Usage] = {}
        self._inherited: Event = {}
        """The parent's token count at the fork, from which this thread's may run on."""

    def take_replayed(self, row: Event) -> None:
        """Take a row that a fork copied from its parent."""
        self._inherited = _running_total(mapping(row.get("payload"))) or self._inherited

    def take_request(self, record: Event) -> None:
        usage = parse_usage(record.get("usage"))
        if usage:
            key = string(record.get("response_id")) or str(len(self._by_request))
            self._by_request[key] = usage

    def take_count(self, event: Event, is_fork: bool) -> None:
        running = _running_total(event)
        if not running:
            return
        last = mapping(mapping(event.get("info")).get("last_token_usage"))
        if is_fork and last and not self._inherited and self._totals.total() is None:
            # Whatever the first total holds beyond its own request is the parent's.
            self._inherited = _subtract(running, last)
        own = _subtract(running, self._inherited)
        if own.get("output_tokens", 0) < 0:
            # The count did not run on from the parent's after all.
            self._inherited = {}
            own = running
        self._totals.update("", own)

    def usage(self) -> Usage | None:
        """Return the larger of the two counts.

        The running total leaves out compaction, and only later versions have rows for requests.
        """
        running = self._totals.total()
        if not self._by_request:
            return running
        summed = sum_usage(self._by_request.values())
        if running and running.output_tokens >= summed.output_tokens:
            return running
        return summed


class Rollout(Draft):
    """One thread, read whole, with the subagents that it started."""

    harmless = frozenset(
        {"world_state", "ghost_snapshot", "compaction", "inter_agent_communication_metadata"}
    )

    def __init__(self, source: TranscriptSource, root: TranscriptSource, depth: int) -> None:
        """Read the thread in `source`, looking for its subagents' files near `root`."""
        super().__init__()
        self.times: list[datetime] = []
        self.spawned: dict[str, str] = {}
        """The call that started each subagent, by the subagent's thread."""
        self.subagents_unread = False
        self._tokens = _RolloutTokens()
        self._subagent_usages: list[Usage | None] = []
        self._latest_time = datetime.min.replace(tzinfo=UTC)
        self._step_times: dict[int, datetime] = {}
        """A time for each step that never runs backwards, by the `id()` of the step."""
        self._model = ""
        self._reply_number = 1
        self._in_task = False
        self._is_fork = False
        self._records_scripted_calls = False
        self._script: Event | None = None
        """The last script that the model wrote, until a call that it made takes its place."""
        self.end("interrupted", UNFINISHED)
        for row in self._own_rows(source):
            self._take_row(row)
        self._add_subagents(root, depth)

    def add(self, kind: str, text: str = "", /, **fields: object) -> Event:
        step = super().add(kind, text, **fields)
        self._step_times[id(step)] = self._latest_time
        return step

    def usage(self) -> Usage | None:
        """Return the tokens of the thread and its subagents, or `None` if any are unknown."""
        parts = [self._tokens.usage(), *self._subagent_usages]
        if None in parts or self.tokens_unread or self.lines_lost:
            return None
        return sum_usage(filter(None, parts))

    # Rows.

    def _own_rows(self, source: TranscriptSource) -> Iterator[Event]:
        """Yield the thread's rows, without those that a fork replays from its parent.

        The replay runs up to a stated ordinal, or else up to the fork's own first turn.
        """
        thread = ""
        first_own_ordinal = 0.0
        replayed: list[Event] = []
        for row in self.events(source):
            payload = mapping(row.get("payload"))
            ordinal = parse_number(row.get("ordinal"))
            is_meta = row.get("type") == "session_meta"
            starts_replay = False
            if is_meta and not thread:
                thread = string(payload.get("id"))
                first_own_ordinal = parse_number(payload.get("subagent_history_start_ordinal")) or 0
            elif ordinal is not None and ordinal < first_own_ordinal:
                self._tokens.take_replayed(row)
                continue
            else:
                starts_replay = is_meta and self._is_fork and payload.get("id") != thread
            if (starts_replay or replayed) and not _begins_own_turn(payload, thread):
                replayed.append(row)
                continue
            for parent_row in replayed:
                self._tokens.take_replayed(parent_row)
            replayed = []
            yield row
        if replayed:
            # Nothing showed where the replay ends, so these rows may be the parent's.
            self.mark_steps_missing("fork_replayed")
            self.tokens_unread = True
            yield from replayed

    def _take_row(self, row: Event) -> None:
        self.note_time(row)
        if self.now:
            self.times.append(self.now)
            self._latest_time = max(self._latest_time, self.now)
        kind = string(row.get("type"))
        payload = mapping(row.get("payload"))
        if kind == "session_meta" or (not kind and "id" in row):
            self._take_meta(payload or row)
        elif kind == "turn_context":
            self._model = string(payload.get("model"))
        elif kind == "event_msg":
            self._take_event(payload)
        elif kind == "token_usage_record":
            self._tokens.take_request(payload)
        elif kind == "compacted":
            self.add("system", f"Conversation compacted\n{string(payload.get('message'))}".strip())
        elif kind == "response_item":
            self._take_item(payload)
        elif "payload" not in row and (kind in ("message", "reasoning") or "_call" in kind):
            self._take_item(row)
        elif row.get("record_type") != "state":
            self.unknown(row)

    def _take_meta(self, meta: Event) -> None:
        if "session_id" in self.facts:
            return
        self.facts["session_id"] = string(meta.get("id")) or None
        self.facts["agent_version"] = string(meta.get("cli_version")) or None
        self._is_fork = bool(meta.get("forked_from_id"))
        self._records_scripted_calls = meta.get("history_mode") == "paginated"
        if "subagent" in mapping(meta.get("source")):
            self.flag("subagent_only")

    # Events.

    def _take_event(self, event: Event) -> None:
        """Take an `event_msg`. The kinds that are not handled only repeat what the items say."""
        kind = string(event.get("type"))
        if kind == "token_count":
            self._tokens.take_count(event, is_fork=self._is_fork)
        elif kind == "item_completed":
            self._take_completed_item(mapping(event.get("item")))
        elif kind == "task_started":
            self._in_task = True
            self.end("interrupted", UNFINISHED)
        elif kind == "turn_aborted":
            self._in_task = False
            self.end("interrupted", "The agent was interrupted.")
        elif kind == "error" or (kind == "task_complete" and event.get("error")):
            error = mapping(event.get("error", event))
            message = string(error.get("message"))
            self.add("error", message)
            self.fail(message, error_type=string(error.get("codex_error_info")))
        elif kind == "task_complete":
            self._in_task = False
            if self.facts["reason"] == UNFINISHED:
                self.end("completed")
        elif kind == "thread_rolled_back":
            self._roll_back(parse_count(event.get("num_turns")))

    def _roll_back(self, turns: int) -> None:
        while turns and self.steps:
            if self.steps.pop()["kind"] == "user":
                turns -= 1
            self.flag("rewound")

    def _take_completed_item(self, item: Event) -> None:
        """Add a call that a script made, and note any subagent that the item started."""
        kind = string(item.get("type"))
        call_id = string(item.get("id"))
        if kind in _SCRIPTED_CALLS and call_id not in self.calls:
            if self.steps and self.steps[-1] is self._script:
                self.steps.pop()
            name, keys = _SCRIPTED_CALLS[kind]
            kept = {key: item[key] for key in (*keys, "status") if key in item}
            add_call(self, call_id, name, kept, done=True, **self._reply_fields())
        if kind == "SubAgentActivity" and item.get("kind") == "started":
            self.spawned.setdefault(string(item.get("agent_thread_id")), call_id)
        elif item.get("tool") == "spawn_agent":
            for thread in sequence(item.get("receiver_thread_ids")):
                self.spawned.setdefault(string(thread), call_id)

    # Items, which are what the model read and wrote.

    def _reply_fields(self) -> dict[str, str]:
        """Return the fields of the current reply. A rollout has no reply ids, so we count them."""
        return {"model": self._model, "message_id": f"reply-{self._reply_number}"}

    def _take_item(self, item: Event) -> None:
        kind = string(item.get("type"))
        call_id = string(item.get("call_id") or item.get("id"))
        if kind == "message" and item.get("role") == "assistant":
            self.say("assistant", content_text(item.get("content")), **self._reply_fields())
            if item.get("phase") != "commentary" and not self._in_task:
                self.end("completed")
        elif kind in ("message", "agent_message"):
            self._take_input(content_text(item.get("content")), role=item.get("role"))
        elif kind == "reasoning":
            text = content_text(item.get("summary") or item.get("content"))
            self.say("thinking", text, **self._reply_fields())
        elif kind.endswith("_call"):
            self._take_call(call_id, kind, item)
        elif kind.endswith("_output") and call_id in self.calls:
            self._take_output(self.calls[call_id], content_text(item.get("output")))
        elif kind not in self.harmless:
            self.unread(item)

    def _take_input(self, text: str, role: object) -> None:
        """Take a message to the model. Codex also sends its own text in the user's role."""
        self._reply_number += 1
        skill = _SKILL.match(text)
        if role == "user" and skill:
            self._add_skill_body(bare_skill(skill[1]), text)
        elif role != "user" or _HARNESS_TEXT.match(text):
            self.say("system", text)
        else:
            self.add_user_turn(text)
            self.end("interrupted", UNFINISHED)

    def _add_skill_body(self, skill: str, text: str) -> None:
        """Add the text that `$name` in a prompt loads, and credit the skill to that prompt."""
        if self.steps and self.steps[-1]["kind"] == "user":
            self.steps[-1].update(skill=skill, ok=True)
            self.add("system", text)
        else:
            self.add("system", text, skill=skill, ok=True)

    def _take_call(self, call_id: str, kind: str, item: Event) -> None:
        name = string(item.get("name")) or kind.removesuffix("_call")
        namespace = string(item.get("namespace"))
        if namespace.startswith("mcp__"):
            name = f"{namespace.removesuffix('__')}__{name}"
        arguments = item.get("arguments", item.get("input", item.get("action")))
        step = self.call(call_id, name, arguments, **self._reply_fields())
        if kind == "web_search_call":
            step["ok"] = item.get("status") != "failed"
        elif kind == "custom_tool_call" and name == "exec":
            self._script = step
            if "tools" in string(arguments) and not self._records_scripted_calls:
                self.mark_steps_missing("script_calls")
        self.end("interrupted", UNFINISHED)

    def _take_output(self, call: Event, output: str) -> None:
        call.update(text=output, ok=not output_failed(output))
        self._reply_number += 1
        if call["raw_tool"] == "spawn_agent":
            self._take_spawn_output(call, mapping(parse(output)))
        ran_script = call is self._script and call["ok"]
        if ran_script and _UNRECORDED_TOOL.search(string(call["input"].get("input"))):
            self.mark_steps_missing("script_calls")

    # Subagents.

    def _take_spawn_output(self, call: Event, output: Event) -> None:
        call["ok"] = "agent_id" in output or "task_name" in output
        call_id = call["call_id"]
        thread = string(output.get("agent_id"))
        if thread:
            self.spawned.setdefault(thread, call_id)
        elif call["ok"] and call_id not in self.spawned.values():
            # No file has this name, so the subagent will count as missing.
            self.spawned[f"unnamed {call_id}"] = call_id

    def _add_subagents(self, root: TranscriptSource, depth: int) -> None:
        threads = [self.steps]
        for thread, call_id in self.spawned.items():
            child = find_rollout(root, thread, depth + 1)
            if child is None:
                self.flag("subagent_missing")
                self._subagent_usages.append(None)
                self.subagents_unread = True
                continue
            for step in child.steps:
                _assign_to_subagent(step, call_id)
            threads.append(child.steps)
            self._step_times |= child._step_times
            self._subagent_usages.append(child.usage())
            if not child.has_all_calls:
                self.subagents_unread = True
        self.steps = list(heapq.merge(*threads, key=lambda step: self._step_times[id(step)]))
        # Until the thread hears from a subagent, all that is known is that it was started.
        if self.subagents_unread and (len(threads) > 1 or any(map(_hears_subagent, self.steps))):
            self.mark_steps_missing("subagent_missing")


def _running_total(event: Event) -> Event:
    return mapping(mapping(event.get("info")).get("total_token_usage"))


def _subtract(counts: Event, other: Event) -> Event:
    return {key: parse_count(count) - parse_count(other.get(key)) for key, count in counts.items()}


def _assign_to_subagent(step: Event, call_id: str) -> None:
    """Mark a step of a child thread as belonging to the subagent that a call started."""
    if not step.get("subagent"):
        step["subagent"] = call_id or "unknown"
        if step["kind"] == "user":
            # This is the subagent's brief, which the user did not write.
            step["kind"] = "system"
    if step.get("message_id"):
        step["message_id"] = f"{call_id}/{step['message_id']}"


def _hears_subagent(step: Event) -> bool:
    """Tell whether a step asks after a subagent, or is a message from one."""
    if step.get("raw_tool") in ("wait", "wait_agent", "close_agent", "list_agents"):
        return True
    return bool(step["text"].startswith(("<subagent_notification>", "Message Type:")))


def _begins_own_turn(event: Event, thread: str) -> bool:
    """Tell whether an event starts a turn of this thread, and not a replayed one of its parent.

    Codex's ids begin with their time, so a turn that is younger than the thread is its own.
    """
    turn = string(event.get("turn_id"))
    if event.get("type") != "task_started" or not _UUID7.fullmatch(turn):
        return False
    return bool(_UUID7.fullmatch(thread)) and turn[:13] >= thread[:13]
