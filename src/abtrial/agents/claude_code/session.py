"""The record that Claude Code keeps of a session, with its subagents wherever they are kept."""

import heapq
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from abtrial.agents.claude_code.events import MessageReader
from abtrial.model.transcript import Transcript, sum_usage
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.values import (
    Event,
    content_text,
    mapping,
    mappings,
    parse,
    parse_number,
    parse_time,
    string,
)

_BOOKKEEPING = (
    "summary",
    "file-history-snapshot",
    "queue-operation",
    "last-prompt",
    "custom-title",
    "ai-title",
    "tag",
    "agent-name",
    "agent-color",
    "agent-setting",
    "permission-mode",
    "mode",
    "pr-link",
    "attribution-snapshot",
    "content-replacement",
    "worktree-state",
    "atis-latch",
    "api-request",
    "api-request-route",
    "api-request-shape",
    "api-request-blob",
    "call-started",
    "tools-used",
    "bridge-session",
    "frame-link",
    "relocated",
    "file-history-delta",
    "system/turn_duration",
    "system/stop_hook_summary",
    "system/compact_boundary",
    "system/microcompact_boundary",
    "system/memory_saved",
)
_MESSAGE_TYPES = ("user", "assistant")
_AGENT_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)
_MAX_COMMAND_TAGS = 10
"""Each tag that is never closed costs `_COMMAND` a scan to the end of the text."""
_SKILL_BODY = "Base directory for this skill:"
_UNANSWERED = "The record ends before the agent's answer."


class _TimedRow(NamedTuple):
    time: datetime
    parent: str
    """The call that started the row's subagent, if its file says."""
    row: Event


class _Prompt(NamedTuple):
    uuid: str
    step: Event


def is_session(row: Event) -> bool:
    has_session_key = "sessionId" in row or "parentUuid" in row or "isSidechain" in row
    kind = string(row.get("type"))
    return has_session_key and kind in ("user", "assistant", "system", "attachment", "progress")


def read_session(source: TranscriptSource) -> Transcript:
    """Read a session record, and merge in its subagents' files by time."""
    reader = _SessionReader()
    rows = list(reader.events(source))
    if _is_subagent_file(rows):
        rows = _with_sidechain(rows, False)
        reader.flag("subagent_only")
    threads = [_timed_rows(rows, parent="")]
    for path in _subagent_files(source, rows):
        text = source.read_nearby(path)
        if not text:
            continue
        meta = mapping(parse(source.read_nearby(path.with_suffix(".meta.json"))))
        subagent_rows = _with_sidechain(reader.events(TranscriptSource([(None, text)])), True)
        reader.link_agents(subagent_rows)
        threads.append(_timed_rows(subagent_rows, parent=string(meta.get("toolUseId"))))
    reader.link_agents(rows)
    for timed in heapq.merge(*threads, key=attrgetter("time")):
        reader.take(timed.row, timed.parent)
    reader.conclude()
    return reader.finish("claude-session")


def _is_subagent_file(rows: list[Event]) -> bool:
    messages = [row for row in rows if row.get("type") in _MESSAGE_TYPES]
    return bool(messages) and all(row.get("isSidechain") for row in messages)


def _with_sidechain(rows: Iterable[Event], is_sidechain: bool) -> list[Event]:
    return [row | {"isSidechain": is_sidechain} for row in rows]


def _started_agent(row: Event) -> str:
    """Return the id of the subagent that a call's result names, or an empty string."""
    return string(mapping(row.get("toolUseResult")).get("agentId"))


def _subagent_files(source: TranscriptSource, rows: list[Event]) -> list[Path]:
    """Return the paths where a session's subagents may be, in the layouts of all versions."""
    if source.path is None:
        return []
    paths = sorted((source.path.with_suffix("") / "subagents").rglob("agent-*.jsonl"))
    found_names = {path.name for path in paths}
    # The other folders may be shared by many sessions, so the session must name the agent.
    folder = source.path.parent
    for agent in sorted(set(map(_started_agent, rows))):
        name = f"agent-{agent}.jsonl"
        if _AGENT_ID.fullmatch(agent) and name not in found_names:
            paths += [folder / "subagents" / name, folder / name]
    return paths


def _timed_rows(rows: Iterable[Event], parent: str) -> Iterator[_TimedRow]:
    """Give each row a time that never runs backwards, so that threads can be interleaved."""
    time = datetime.min.replace(tzinfo=UTC)
    for row in rows:
        if row.get("type") in _MESSAGE_TYPES:
            time = max(time, parse_time(row.get("timestamp")) or time)
        yield _TimedRow(time, parent, row)


class _SessionReader(MessageReader):
    harmless = frozenset(_BOOKKEEPING)
    closing = frozenset({"cost-state"})

    def __init__(self) -> None:
        super().__init__()
        self._parents: dict[str, str] = {}
        """The call that started a subagent, by the subagent's id or the uuid of one of its rows."""
        self._claimed_calls: set[str] = set()
        """The calls that have been matched with a subagent."""
        self._times: list[datetime] = []
        self._totals: Event = {}
        """The last `cost-state` row, unless a reply has followed it."""
        self._budget_usd: float | None = None
        self._prompts: dict[str, _Prompt] = {}
        """Each prompt, by the uuid of the row that it follows."""
        self._followed_uuids: set[str] = set()
        """The rows that another row follows."""
        self.end("interrupted", _UNANSWERED)

    def take(self, row: Event, parent: str) -> None:
        """Take the next row. `parent` is the call that started its subagent, if that is known."""
        self.note_time(row)
        subagent = ""
        if row.get("isSidechain"):
            subagent = parent or self._find_parent(row)
        self._followed_uuids.add(string(row.get("parentUuid")))
        if not subagent:
            self._note_session_and_version(row)
        kind = string(row.get("type"))
        if kind in _MESSAGE_TYPES:
            self._take_message_row(row, subagent)
        elif kind == "progress":
            self._take_progress(row, subagent)
        elif kind == "attachment":
            self._take_attachment(mapping(row.get("attachment")), subagent)
        elif kind == "system":
            self._take_system_row(row, subagent)
        elif kind == "cost-state":
            self._totals = row
        else:
            self.unknown(row, subagent=subagent)

    def conclude(self) -> None:
        """Record the totals, and what only the end of the record shows."""
        self.flag_unseen_subagents()
        usage = self.read_model_usage(self._totals)
        if usage is None and self.usage_by_message:
            usage = sum_usage(self.usage_by_message.values())
        cost = parse_number(self._totals.get("totalCostUSD"))
        over_budget = cost is not None and self._budget_usd is not None and cost >= self._budget_usd
        if over_budget and self.facts["ending"] == "interrupted":
            self.end("budget", "Reached the maximum budget.")
        duration_s = None
        if self._times:
            duration_s = (max(self._times) - min(self._times)).total_seconds()
        self.facts |= {"usage": usage, "cost_usd": cost, "duration_s": duration_s}

    def _note_session_and_version(self, row: Event) -> None:
        for fact, key in (("session_id", "sessionId"), ("agent_version", "version")):
            value = string(row.get(key))
            if value:
                self.facts[fact] = value

    # Subagents.

    def link_agents(self, rows: list[Event]) -> None:
        """Note which call started each subagent that these rows' results name."""
        for row in rows:
            agent = _started_agent(row)
            if not agent:
                continue
            blocks = mappings(mapping(row.get("message")).get("content"))
            if blocks:
                self._parents.setdefault(agent, string(blocks[0].get("tool_use_id")))

    def _find_parent(self, row: Event) -> str:
        """Return the call that started the subagent of a sidechain row."""
        agent = string(row.get("agentId"))
        parent = (
            self._parents.get(agent)
            or self._parents.get(string(row.get("parentUuid")))
            or self._guess_parent(row)
            or agent
            or "unknown"
        )
        self._claimed_calls.add(parent)
        for key in (agent, string(row.get("uuid"))):
            if key:
                self._parents[key] = parent
        return parent

    def _guess_parent(self, first_row: Event) -> str:
        """Match a sidechain's first row with an unclaimed call, or return an empty string.

        The row's text is the prompt of the call that started it. Failing that, the first call
        that has no result yet is taken.
        """
        brief = content_text(mapping(first_row.get("message")).get("content"))
        first_running = ""
        for call_id, call in self.calls.items():
            if call["tool"] != "Agent" or call_id in self._claimed_calls:
                continue
            if call["input"].get("prompt") == brief:
                return call_id
            if not first_running and "ok" not in call:
                first_running = call_id
        return first_running

    # Messages.

    def _take_message_row(self, row: Event, subagent: str) -> None:
        first_new = len(self.steps)
        self.take_message(row, subagent)
        new_steps = self.steps[first_new:]
        if self.now:
            self._times.append(self.now)
        if row.get("type") == "assistant":
            self._totals = {}
        if not subagent:
            stop_reason = mapping(row.get("message")).get("stop_reason")
            for step in new_steps:
                self._update_ending(step, stop_reason)
        if new_steps and new_steps[-1]["kind"] == "user":
            self._rewind_if_replaced(row)

    def _update_ending(self, step: Event, stop_reason: object) -> None:
        """Set the ending as if this step were the last, since the record states none."""
        if step["kind"] == "assistant" and stop_reason != "tool_use":
            self.end("completed")
        elif step["kind"] == "error":
            self.end_on_failure()
        elif step["text"].startswith("[Request interrupted by user"):
            self.end("interrupted", "The agent was interrupted.")
        elif step["kind"] != "system" and not step["text"].startswith("/"):
            # A slash command such as /exit needs no answer.
            self.end("interrupted", _UNANSWERED)

    def _rewind_if_replaced(self, row: Event) -> None:
        """Drop an earlier prompt that followed the same row as this one, and all that came of it.

        That is how the record shows that the user went back and asked something else.
        """
        parent_uuid = string(row.get("parentUuid"))
        earlier = self._prompts.get(parent_uuid)
        self._prompts[parent_uuid] = _Prompt(string(row.get("uuid")), self.steps[-1])
        if not earlier or not earlier.uuid or earlier.uuid not in self._followed_uuids:
            return
        for start in reversed(range(len(self.steps))):
            if self.steps[start] is earlier.step:
                if any(step["kind"] in ("assistant", "call") for step in self.steps[start:]):
                    self.flag("rewound")
                del self.steps[start:-1]
                return

    def add_prompt(self, text: str) -> None:
        """Add a prompt. A slash command is recorded as markup, so restore it as it was typed."""
        if text.lstrip().startswith("<command-") and text.count("<command-") < _MAX_COMMAND_TAGS:
            parts = dict(_COMMAND.findall(text))
            if "name" in parts:
                text = f"/{parts['name'].lstrip('/')} {parts.get('args', '')}".strip()
        self.add_user_turn(text)

    def add_harness_text(self, text: str, subagent: str) -> None:
        """Add the harness's text. A skill's body after a slash command shows that it loaded."""
        if text.startswith(_SKILL_BODY) and self.steps:
            last = self.steps[-1]
            if last["kind"] == "user" and last["text"].startswith("/"):
                last.update(skill=bare_skill(last["text"].split()[0]), ok=True)
        super().add_harness_text(text, subagent)

    # Other rows.

    def _take_progress(self, row: Event, subagent: str) -> None:
        """Take a progress row, which may hold a subagent's message or the start of a hook."""
        data = mapping(row.get("data"))
        message = mapping(data.get("message"))
        if message.get("type") in _MESSAGE_TYPES:
            self.take_message(message, string(row.get("parentToolUseID")) or "unknown")
        elif data.get("type") == "hook_progress":
            self._add_hook(data, subagent)

    def _add_hook(self, hook: Event, subagent: str, text: str = "", ok: bool | None = None) -> None:
        name = string(hook.get("hookName"))
        if ok is not None and self.steps:
            last = self.steps[-1]
            if last.get("raw_tool") == name and last.get("ok", True) is None:
                # This is the outcome of a hook whose start was recorded.
                last.update(text=text, ok=ok)
                return
        event = string(hook.get("hookEvent"))
        self.add("hook", text, tool=event, raw_tool=name, ok=ok, subagent=subagent)

    def _take_attachment(self, attachment: Event, subagent: str) -> None:
        kind = string(attachment.get("type"))
        if kind == "hook_additional_context":
            self.say("system", content_text(attachment.get("content")), subagent=subagent)
        elif kind == "hook_success" or (kind.startswith("hook_") and kind.endswith("error")):
            output = string(attachment.get("stdout")) + string(attachment.get("stderr"))
            if not output:
                output = content_text(attachment.get("content") or attachment.get("blockingError"))
            self._add_hook(attachment, subagent, text=output, ok=kind == "hook_success")
        elif kind == "queued_command":
            self.say("system", content_text(attachment.get("prompt")), subagent=subagent)
        elif kind == "max_turns_reached" and not subagent:
            self.end("max_turns", "Reached the maximum number of turns.")
        elif kind == "budget_usd":
            self._budget_usd = parse_number(attachment.get("total"))

    def _take_system_row(self, row: Event, subagent: str) -> None:
        text = string(row.get("content"))
        if row.get("subtype") == "api_error":
            error = mapping(row.get("error"))
            cause = content_text(error.get("formatted") or error.get("status"))
            self.add("error", f"API request failed ({cause}); retrying.", subagent=subagent)
        elif text:
            self.say("system", text, subagent=subagent)
        else:
            self.unknown(row, subagent=subagent)
        if mapping(row.get("promptHookNotice")).get("kind") == "blocked" and not subagent:
            self.end("agent_error", text, own_fault=True)
