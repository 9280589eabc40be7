"""Claude Code's `--output-format stream-json`, and `json`, which holds the same events."""

import re

from abtrial.agents.claude_code.events import MessageReader
from abtrial.model.transcript import Offered, Transcript, Usage, sum_usage
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.tools import canonical
from abtrial.transcript.values import (
    Event,
    as_json,
    content_text,
    mapping,
    mappings,
    parse_count,
    parse_number,
    sequence,
    string,
)

_PROGRESS_EVENTS = (
    "stream_event",
    "rate_limit_event",
    "tool_progress",
    "keep_alive",
    "tool_use_summary",
    "control_request",
    "control_response",
    "control_cancel_request",
    "auth_status",
    "prompt_suggestion",
    "system/status",
    "system/thinking_tokens",
    "system/hook_progress",
    "system/background_tasks_changed",
    "system/task_started",
    "system/task_progress",
    "system/task_updated",
    "system/task_notification",
    "system/permission_denied",
    "system/session_state_changed",
    "system/files_persisted",
    "system/commands_changed",
    "system/notification",
    "system/post_turn_summary",
    "system/memory_recall",
    "system/plugin_install",
)
"""Progress reports, and fragments of messages that also arrive whole."""
_SLASH_COMMAND = re.compile(r"\s*/(\S+)")


def is_stream(event: Event) -> bool:
    if "sessionId" in event or "parentUuid" in event:
        # Only the session record has these keys.
        return False
    kind = event.get("type")
    if kind == "result":
        return "subtype" in event and ("is_error" in event or "num_turns" in event)
    if kind == "system":
        return "subtype" in event and ("session_id" in event or event["subtype"] == "init")
    has_stream_key = "session_id" in event or "parent_tool_use_id" in event
    return kind in ("user", "assistant") and "message" in event and has_stream_key


def read_stream(source: TranscriptSource) -> Transcript:
    """Read the events that headless Claude Code prints."""
    reader = _StreamReader()
    for event in reader.events(source):
        reader.take(event)
    reader.conclude()
    return reader.finish("claude-code")


class _StreamReader(MessageReader):
    harmless = frozenset(_PROGRESS_EVENTS)
    closing = frozenset({"result"})

    def __init__(self) -> None:
        super().__init__()
        self._results: list[Event] = []
        self._answered_turn: int | None = None
        """The turn of the last result, unless the main thread has gone on since."""
        self._saw_assistant_event = False
        self._has_assistant_text = False
        self._running_hooks: dict[str, Event] = {}
        """The step of each hook that has started and not yet responded, by hook id."""

    def take(self, event: Event) -> None:
        session_id = string(event.get("session_id"))
        if session_id:
            self.facts.setdefault("session_id", session_id)
        kind = string(event.get("type"))
        if kind in ("user", "assistant"):
            subagent = string(event.get("parent_tool_use_id"))
            self.take_message(event, subagent)
            if kind == "assistant":
                self._saw_assistant_event = True
            if not subagent:
                self._answered_turn = None
        elif kind == "result":
            self._take_result_event(event)
        elif kind == "system":
            self._take_system_event(event)
        else:
            self.unknown(event)

    def _take_result_event(self, result: Event) -> None:
        if not self._results or self._results[-1] != result:
            self._results.append(result)
        self._answered_turn = self.turn
        if result.get("modelUsage"):
            # This running total includes the tokens of any line that was lost.
            self.lines_lost = False
        self._end_with(result)
        if self.facts["ending"] == "completed" and not self._has_assistant_text:
            self._has_assistant_text = any(
                step["kind"] == "assistant" for step in reversed(self.steps)
            )
            if not self._has_assistant_text:
                # Without `--verbose`, the `json` format holds the answer only here.
                self.say("assistant", string(result.get("result")))

    def _end_with(self, result: Event) -> None:
        """Set the ending from a result event.

        Neither `subtype: success` nor `is_error: false` alone means that the agent finished.
        """
        subtype = string(result.get("subtype"))
        cause = string(result.get("terminal_reason"))
        answer = string(result.get("result"))
        is_error = result.get("is_error")
        reason = answer or content_text(result.get("errors")) or cause or subtype
        if subtype == "error_max_turns" or cause == "max_turns":
            self.end("max_turns", reason)
        elif subtype == "error_max_budget_usd" or cause == "budget_exhausted":
            self.end("budget", reason)
        elif cause.startswith("aborted"):
            self.end("interrupted", "The agent was interrupted.")
        elif cause in ("prompt_too_long", "blocking_limit"):
            self.end("agent_error", reason, own_fault=True)
        elif self.failure.message or cause == "api_error" or (is_error and subtype == "success"):
            self._end_with_api_error(result, reason)
        elif mapping(result.get("prompt_ending")).get("kind") == "blocked_by_hook":
            self.end("agent_error", reason, own_fault=True)
        elif is_error or subtype.startswith("error"):
            self.end("agent_error", reason)
        elif result.get("num_turns") == 0:
            # A prompt that a hook blocks can end as a success with no turns.
            reason = f"The model was never asked. {answer}".strip()
            self.end("agent_error", reason, own_fault=self._hook_just_failed())
        else:
            self.end("completed")

    def _end_with_api_error(self, result: Event, reason: str) -> None:
        status = parse_count(result.get("api_error_status")) or self.failure.status
        error_type = self.failure.error_type
        if result.get("stop_reason") == "refusal":
            error_type = "refusal"
        self.fail(self.failure.message or reason, status, error_type)

    def _hook_just_failed(self) -> bool:
        return any(step["kind"] == "hook" and step.get("ok") is False for step in self.steps[-20:])

    def _take_system_event(self, event: Event) -> None:
        subtype = string(event.get("subtype"))
        if subtype == "init":
            # The event is repeated for each turn. The first shows what was offered at start-up.
            self.facts.setdefault("offered", _read_offered(event))
            self.facts["agent_version"] = string(event.get("claude_code_version")) or None
        elif subtype in ("hook_started", "hook_response"):
            self._take_hook_event(event, finished=subtype == "hook_response")
        elif subtype == "api_retry":
            status = as_json(event.get("error_status"))
            error = content_text(event.get("error"))
            self.add("error", f"API request failed ({status} {error}); retrying.")
        elif subtype == "compact_boundary":
            self.add("system", "Conversation compacted")
        elif subtype == "informational":
            self.say("system", string(event.get("content")))
        elif subtype == "model_fallback":
            self.flag("model_changed")
            self.add("system", "The agent fell back to another model.")
        else:
            self.unknown(event)

    def _take_hook_event(self, event: Event, finished: bool) -> None:
        hook_id = string(event.get("hook_id"))
        step = self._running_hooks.pop(hook_id, None)
        if step is None:
            name = string(event.get("hook_name"))
            hook_event = string(event.get("hook_event")) or name.partition(":")[0]
            step = self.add("hook", tool=hook_event, raw_tool=name)
        if not finished:
            self._running_hooks[hook_id] = step
            return
        output = string(event.get("stdout")) + string(event.get("stderr"))
        step["text"] = output or string(event.get("output"))
        exit_code = event.get("exit_code")
        step["input"] = {"exit_code": exit_code}
        if event.get("outcome"):
            step["ok"] = event["outcome"] == "success"
        else:
            step["ok"] = not exit_code

    def conclude(self) -> None:
        """Record the totals, and what only the end of the stream shows."""
        self._mark_slash_skills()
        self.flag_unseen_subagents()
        if self._answered_turn != self.turn:
            if self.failure.message:
                self.end_on_failure()
            else:
                self.end("interrupted", "The stream ends with no result event.")
            return
        last = self._results[-1]
        saw_activity = self.calls or self._saw_assistant_event
        if not saw_activity and parse_count(last.get("num_turns")) > 1:
            # The agent took several turns, and only their result was printed.
            self.mark_steps_missing()
        self.facts["usage"] = self._total_usage()
        # The cost is a running total, so the last result has all of it.
        self.facts["cost_usd"] = parse_number(last.get("total_cost_usd", last.get("cost_usd")))
        self.facts["duration_s"] = self._total_duration_s()

    def _total_usage(self) -> Usage | None:
        """Return the session's tokens, or `None` if the results do not hold all of them.

        The last result's `modelUsage` is a running total. Older versions give only each result's
        own `usage`, which leaves out subagents.
        """
        last = self._results[-1]
        usage = self.read_model_usage(last)
        reported = [result.get("usage") for result in self._results]
        if not last.get("modelUsage") and len(mappings(reported)) == len(reported):
            usage = sum_usage(map(self.read_usage, reported))
            if any(call["tool"] == "Agent" for call in self.calls.values()):
                self.flag("subagent_tokens_missing")
                return None
        if usage == Usage() and sum_usage(self.usage_by_message.values()) != usage:
            # A result that an error cut short holds zeros.
            return None
        return usage

    def _total_duration_s(self) -> float | None:
        durations_ms = []
        for result in self._results:
            duration_ms = parse_number(result.get("duration_ms"))
            if duration_ms is None:
                return None
            durations_ms.append(duration_ms)
        return sum(durations_ms) / 1000

    def _mark_slash_skills(self) -> None:
        """Mark each prompt that starts with `/` and the name of an offered skill.

        Such a prompt loads the skill, and leaves no other trace in the stream.
        """
        offered = self.facts.get("offered", Offered()).skills
        names = {*offered, *map(bare_skill, offered)}
        for step in self.steps:
            if step["kind"] != "user":
                continue
            command = _SLASH_COMMAND.match(step["text"])
            if command and command[1] in names:
                step.update(skill=bare_skill(command[1]), ok=True)


def _read_offered(init: Event) -> Offered:
    plugins = []
    for plugin in mappings(init.get("plugins")):
        if plugin.get("path") != "builtin":
            plugins.append(string(plugin.get("name")))
    server_statuses = {}
    for server in mappings(init.get("mcp_servers")):
        server_statuses[string(server.get("name"))] = string(server.get("status"))
    tools = map(canonical, _read_names(init.get("tools")))
    return Offered(
        model=string(init.get("model")),
        tools=tuple(dict.fromkeys(tools)),
        skills=tuple(_read_names(init.get("skills"))),
        plugins=tuple(plugins),
        mcp=server_statuses,
        errors=tuple(map(_describe_plugin_error, sequence(init.get("plugin_errors")))),
    )


def _read_names(items: object) -> list[str]:
    """Read a list whose items are names, or objects with a `name`."""
    names = []
    for item in sequence(items):
        name = string(mapping(item).get("name", item))
        if name:
            names.append(name)
    return names


def _describe_plugin_error(error: object) -> str:
    plugin = string(mapping(error).get("plugin"))
    message = string(mapping(error).get("message"))
    if plugin and message:
        return f"{plugin}: {message}"
    return message or content_text(error)
