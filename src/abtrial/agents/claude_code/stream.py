"""Claude Code's `--output-format stream-json`, and `json`, which holds the same events."""

import re

from abtrial.agents.claude_code.events import Messages
from abtrial.model.transcript import Offered, Transcript, Usage, total
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    as_json,
    content_text,
    mapping,
    mappings,
    parse_count,
    parse_number,
    sequence,
    string,
)
from abtrial.transcript.tools import canonical

# Progress reports, and fragments of messages that also arrive whole.
_QUIET = (
    *("stream_event", "rate_limit_event", "tool_progress", "keep_alive", "tool_use_summary"),
    *("control_request", "control_response", "control_cancel_request", "auth_status"),
    "prompt_suggestion",
)
_QUIET_SYSTEM = (
    *("status", "thinking_tokens", "hook_progress", "background_tasks_changed"),
    *("task_started", "task_progress", "task_updated", "task_notification"),
    *("permission_denied", "session_state_changed", "files_persisted", "commands_changed"),
    *("notification", "post_turn_summary", "memory_recall", "plugin_install"),
)
_SLASH = re.compile(r"\s*/(\S+)")


def is_stream(event: Event) -> bool:
    kind = event.get("type")
    if "sessionId" in event or "parentUuid" in event:
        return False
    if kind == "result":
        return "subtype" in event and ("is_error" in event or "num_turns" in event)
    if kind == "system":
        return "subtype" in event and ("session_id" in event or event["subtype"] == "init")
    in_stream = "session_id" in event or "parent_tool_use_id" in event
    return kind in ("user", "assistant") and "message" in event and in_stream


def read_stream(source: TranscriptSource) -> Transcript:
    stream = _Stream()
    for event in stream.events(source):
        stream.take(event)
    stream.conclude()
    return stream.finish("claude-code")


class _Stream(Messages):
    harmless = frozenset({*_QUIET, *(f"system/{subtype}" for subtype in _QUIET_SYSTEM)})
    closing = frozenset({"result"})

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Event] = []
        self.answered_turn: int | None = None
        """The turn of the last result, unless the main thread has gone on since."""
        self.replied = False
        self.spoke = False
        self.hooks: dict[str, Event] = {}

    def take(self, event: Event) -> None:
        kind = string(event.get("type"))
        if session_id := string(event.get("session_id")):
            self.facts.setdefault("session_id", session_id)
        if kind in ("user", "assistant"):
            subagent = string(event.get("parent_tool_use_id"))
            self.message(event, subagent)
            self.replied |= kind == "assistant"
            if not subagent:
                self.answered_turn = None
        elif kind == "result":
            self._result_event(event)
        elif kind == "system":
            self._system(string(event.get("subtype")), event)
        else:
            self.unknown(event)

    def _result_event(self, event: Event) -> None:
        if self.results[-1:] != [event]:
            self.results.append(event)
        self.answered_turn = self.turn
        if event.get("modelUsage"):
            self.lines_lost = False
        self._end_with(event)
        if self.facts["ending"] == "completed" and not self.spoke:
            self.spoke = any(step["kind"] == "assistant" for step in reversed(self.steps))
            if not self.spoke:
                self.say("assistant", string(event.get("result")))

    def _end_with(self, result: Event) -> None:
        """Neither `subtype: success` nor `is_error: false` alone means that the agent finished."""
        subtype, cause = string(result.get("subtype")), string(result.get("terminal_reason"))
        answer, failed = string(result.get("result")), result.get("is_error")
        said = answer or content_text(result.get("errors")) or cause or subtype
        if subtype == "error_max_turns" or cause == "max_turns":
            self.end("max_turns", said)
        elif subtype == "error_max_budget_usd" or cause == "budget_exhausted":
            self.end("budget", said)
        elif cause.startswith("aborted"):
            self.end("interrupted", "The agent was interrupted.")
        elif cause in ("prompt_too_long", "blocking_limit"):
            self.end("agent_error", said, own_fault=True)
        elif self.failure or cause == "api_error" or (failed and subtype == "success"):
            status = parse_count(result.get("api_error_status")) or self.failure_status
            refused = result.get("stop_reason") == "refusal"
            self.fail(self.failure or said, status, "refusal" if refused else self.failure_type)
        elif mapping(result.get("prompt_ending")).get("kind") == "blocked_by_hook":
            self.end("agent_error", said, own_fault=True)
        elif failed or subtype.startswith("error"):
            self.end("agent_error", said)
        elif result.get("num_turns") == 0:
            blocked = any(s["kind"] == "hook" and s.get("ok") is False for s in self.steps[-20:])
            self.end("agent_error", f"The model was never asked. {answer}".strip(), blocked)
        else:
            self.end("completed")

    def _system(self, subtype: str, event: Event) -> None:
        if subtype == "init":
            self.facts.setdefault("offered", _offered(event))
            self.facts["agent_version"] = string(event.get("claude_code_version")) or None
        elif subtype in ("hook_started", "hook_response"):
            self._hook(event, finished=subtype == "hook_response")
        elif subtype == "api_retry":
            status, error = as_json(event.get("error_status")), content_text(event.get("error"))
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

    def _hook(self, event: Event, finished: bool) -> None:
        hook_id, name = string(event.get("hook_id")), string(event.get("hook_name"))
        tool = string(event.get("hook_event")) or name.partition(":")[0]
        step = self.hooks.pop(hook_id, None) or self.add("hook", tool=tool, raw_tool=name)
        if not finished:
            self.hooks[hook_id] = step
            return
        output = string(event.get("stdout")) + string(event.get("stderr"))
        code, outcome = event.get("exit_code"), event.get("outcome")
        step["text"] = output or string(event.get("output"))
        step["ok"] = outcome == "success" if outcome else not code
        step["input"] = {"exit_code": code}

    def conclude(self) -> None:
        self._mark_slash_skills()
        self.flag_unseen_subagents()
        if self.answered_turn != self.turn:
            if self.failure:
                self.fail(self.failure, self.failure_status, self.failure_type)
            else:
                self.end("interrupted", "The stream ends with no result event.")
            return
        last = self.results[-1]
        if not self.calls and not self.replied and parse_count(last.get("num_turns")) > 1:
            self.lacks_steps()
        usage = self.model_usage(last)
        if not last.get("modelUsage") and all(
            isinstance(r.get("usage"), dict) for r in self.results
        ):
            usage = total(self.usage_of(result["usage"]) for result in self.results)
            if any(call["tool"] == "Agent" for call in self.calls.values()):
                self.flag("subagent_tokens_missing")
                usage = None
        if (
            usage == Usage()
            and self.usage_by_message
            and any(counted != usage for counted in self.usage_by_message.values())
        ):
            usage = None  # a result that an error cut short holds zeros
        times = [parse_number(result.get("duration_ms")) for result in self.results]
        self.facts |= {
            "usage": usage,
            "cost_usd": parse_number(last.get("total_cost_usd", last.get("cost_usd"))),
            "duration_s": None if None in times else sum(filter(None, times)) / 1000,
        }

    def _mark_slash_skills(self) -> None:
        """A prompt that starts with an offered skill's name loads it, and leaves no other trace."""
        offered = self.facts.get("offered", Offered()).skills
        names = {*offered, *map(bare_skill, offered)}
        for step in self.steps:
            slash = _SLASH.match(step["text"]) if step["kind"] == "user" else None
            if slash and slash[1] in names:
                step |= {"skill": bare_skill(slash[1]), "ok": True}


def _offered(init: Event) -> Offered:
    def names(key: str) -> tuple[str, ...]:
        listed = (mapping(item).get("name", item) for item in sequence(init.get(key)))
        return tuple(filter(None, map(string, listed)))

    plugins = (p for p in mappings(init.get("plugins")) if p.get("path") != "builtin")
    servers = mappings(init.get("mcp_servers"))
    return Offered(
        model=string(init.get("model")),
        tools=tuple(dict.fromkeys(map(canonical, names("tools")))),
        skills=names("skills"),
        plugins=tuple(string(plugin.get("name")) for plugin in plugins),
        mcp={string(server.get("name")): string(server.get("status")) for server in servers},
        errors=tuple(map(_plugin_error, sequence(init.get("plugin_errors")))),
    )


def _plugin_error(error: object) -> str:
    plugin, message = (string(mapping(error).get(key)) for key in ("plugin", "message"))
    return f"{plugin}: {message}" if plugin and message else message or content_text(error)
