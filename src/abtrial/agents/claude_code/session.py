"""The record that Claude Code keeps of a session, with its subagents wherever they are kept."""

import heapq
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from abtrial.agents.claude_code.events import Messages
from abtrial.model.transcript import Transcript, total
from abtrial.transcript.skills import bare_skill
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    content_text,
    mapping,
    mappings,
    moment,
    parse,
    parse_number,
    string,
)

_BOOKKEEPING = {
    *("summary", "file-history-snapshot", "queue-operation", "last-prompt", "custom-title"),
    *("ai-title", "tag", "agent-name", "agent-color", "agent-setting", "permission-mode", "mode"),
    *("pr-link", "attribution-snapshot", "content-replacement", "worktree-state", "atis-latch"),
    *("api-request", "api-request-route", "api-request-shape", "api-request-blob"),
    *("call-started", "tools-used", "bridge-session", "frame-link", "relocated"),
    *("file-history-delta", "system/turn_duration", "system/stop_hook_summary"),
    *("system/compact_boundary", "system/microcompact_boundary", "system/memory_saved"),
}
_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)
_SKILL_BODY = "Base directory for this skill:"


def is_session(row: Event) -> bool:
    kind = string(row.get("type"))
    marked = "sessionId" in row or "parentUuid" in row or "isSidechain" in row
    return marked and kind in ("user", "assistant", "system", "attachment", "progress")


def read_session(source: TranscriptSource) -> Transcript:
    session = _Session()
    rows = list(session.events(source))
    spoken = [row for row in rows if row.get("type") in ("user", "assistant")]
    if spoken and all(row.get("isSidechain") for row in spoken):  # a subagent's file, by itself
        rows = [row | {"isSidechain": False} for row in rows]
        session.flag("subagent_only")
    threads = [_timed(rows, "")]
    for path in _subagent_files(source, rows):
        if text := source.read_nearby(path):
            link = mapping(parse(source.read_nearby(path.with_suffix(".meta.json"))))
            side = [
                row | {"isSidechain": True}
                for row in session.events(TranscriptSource([(None, text)]))
            ]
            session.link_agents(side)
            threads.append(_timed(side, string(link.get("toolUseId"))))
    session.link_agents(rows)
    for _, parent, row in heapq.merge(*threads, key=lambda timed: timed[0]):
        session.take(session.at(row), parent)
    session.conclude()
    return session.finish("claude-session")


def _subagent_files(source: TranscriptSource, rows: list[Event]) -> list[Path]:
    """Where a session's subagents may be, in the layouts of all versions."""
    if (path := source.path) is None:
        return []
    found = sorted((path.with_suffix("") / "subagents").rglob("agent-*.jsonl"))
    # These folders may be shared by many sessions, so the session must name the agent.
    agents = {string(mapping(row.get("toolUseResult")).get("agentId")) for row in rows}
    for agent in sorted(filter(re.compile(r"[\w-]{1,100}", re.ASCII).fullmatch, agents)):
        name = f"agent-{agent}.jsonl"
        if all(file.name != name for file in found):
            found += [path.parent / "subagents" / name, path.parent / name]
    return found


def _timed(rows: Iterable[Event], parent: str) -> Iterator[tuple[datetime, str, Event]]:
    """Give each row a time that never runs backwards, so that threads can be interleaved."""
    time = datetime.min.replace(tzinfo=UTC)
    for row in rows:
        if row.get("type") in ("user", "assistant"):
            time = max(time, moment(row.get("timestamp")) or time)
        yield time, parent, row


class _Session(Messages):
    harmless = frozenset(_BOOKKEEPING)
    closing = frozenset({"cost-state"})

    def __init__(self) -> None:
        super().__init__()
        self.parents: dict[str, str] = {}
        """The call that started a subagent, by the subagent's id or the uuid of one of its rows."""
        self.claimed: set[str] = set()
        self.times: list[datetime] = []
        self.totals: Event = {}
        """The last `cost-state` row, unless a reply has followed it."""
        self.budget: float | None = None
        self.prompts: dict[str, tuple[str, Event]] = {}
        """The uuid and step of each prompt, by the uuid of the row that it follows."""
        self.followed: set[str] = set()
        self.end("interrupted", "The record ends before the agent's answer.")

    def link_agents(self, rows: list[Event]) -> None:
        for row in rows:
            if agent := string(mapping(row.get("toolUseResult")).get("agentId")):
                for block in mappings(mapping(row.get("message")).get("content"))[:1]:
                    self.parents.setdefault(agent, string(block.get("tool_use_id")))

    def take(self, row: Event, parent: str) -> None:
        kind = string(row.get("type"))
        subagent = (parent or self._parent(row)) if row.get("isSidechain") else ""
        self.followed.add(string(row.get("parentUuid")))
        for fact, key in (("session_id", "sessionId"), ("agent_version", "version")):
            if not subagent and string(row.get(key)):
                self.facts[fact] = string(row[key])
        if kind in ("user", "assistant"):
            self._spoken(row, subagent)
        elif kind == "progress":
            self._progress(row, mapping(row.get("data")), subagent)
        elif kind == "attachment":
            self._attachment(mapping(row.get("attachment")), subagent)
        elif kind == "system":
            self._system(row, subagent)
        elif kind == "cost-state":
            self.totals = row
        else:
            self.unknown(row, subagent=subagent)

    def _parent(self, row: Event) -> str:
        """Follow a sidechain back to its first row, whose text is the starting call's prompt."""
        agent = string(row.get("agentId"))
        parent = self.parents.get(agent) or self.parents.get(string(row.get("parentUuid")))
        if not parent:
            brief = content_text(mapping(row.get("message")).get("content"))
            free = [
                call
                for call_id, call in self.calls.items()
                if call["tool"] == "Agent" and call_id not in self.claimed
            ]
            same = [call for call in free if call["input"].get("prompt") == brief]
            running = [call for call in free if "ok" not in call]
            parent = next((call["call_id"] for call in same + running), agent or "unknown")
        self.claimed.add(parent)
        self.parents |= {key: parent for key in (agent, string(row.get("uuid"))) if key}
        return parent

    def _spoken(self, row: Event, subagent: str) -> None:
        before = len(self.steps)
        self.message(row, subagent)
        if self.now:
            self.times.append(self.now)
        if row.get("type") == "assistant":
            self.totals = {}
        for step in [] if subagent else self.steps[before:]:
            stop = mapping(row.get("message")).get("stop_reason")
            if step["kind"] == "assistant" and stop != "tool_use":
                self.end("completed")
            elif step["kind"] == "error":
                self.fail(self.failure, self.failure_status, self.failure_type)
            elif step["text"].startswith("[Request interrupted by user"):
                self.end("interrupted", "The agent was interrupted.")
            elif step["kind"] != "system" and not step["text"].startswith("/"):
                self.end("interrupted", "The record ends before the agent's answer.")
        if len(self.steps) > before and self.steps[-1]["kind"] == "user":
            self._rewind(row)

    def _rewind(self, row: Event) -> None:
        """A second prompt after the same row abandons the first, and all that came of it."""
        parent, uuid = string(row.get("parentUuid")), string(row.get("uuid"))
        earlier = self.prompts.get(parent)
        self.prompts[parent] = uuid, self.steps[-1]
        if earlier and earlier[0] and earlier[0] in self.followed:
            places = reversed(range(len(self.steps)))
            if (
                start := next((n for n in places if self.steps[n] is earlier[1]), None)
            ) is not None:
                if any(step["kind"] in ("assistant", "call") for step in self.steps[start:]):
                    self.flag("rewound")
                del self.steps[start:-1]

    def prompt(self, text: str) -> None:
        """A slash command is recorded as markup; give it back as it was typed."""
        if text.lstrip().startswith("<command-") and text.count("<command-") < 10:
            parts = dict(_COMMAND.findall(text))
            if "name" in parts:
                text = f"/{parts['name'].lstrip('/')} {parts.get('args', '')}".strip()
        self.user(text)

    def harness_text(self, text: str, subagent: str) -> None:
        last = self.steps[-1] if self.steps else {"kind": ""}
        if text.startswith(_SKILL_BODY) and last["kind"] == "user" and last["text"][0] == "/":
            last |= {"skill": bare_skill(last["text"].split()[0]), "ok": True}
        super().harness_text(text, subagent)

    def _progress(self, row: Event, data: Event, subagent: str) -> None:
        inner = mapping(data.get("message"))
        if inner.get("type") in ("user", "assistant"):
            self.message(inner, string(row.get("parentToolUseID")) or "unknown")
        elif data.get("type") == "hook_progress":
            self._hook(data, subagent)

    def _hook(self, told: Event, subagent: str, text: str = "", ok: bool | None = None) -> None:
        event, name = string(told.get("hookEvent")), string(told.get("hookName"))
        last = self.steps[-1] if self.steps else {}
        if ok is not None and last.get("raw_tool") == name and last.get("ok", True) is None:
            last |= {"text": text, "ok": ok}  # the outcome of a hook whose start was recorded
        else:
            self.add("hook", text, tool=event, raw_tool=name, ok=ok, subagent=subagent)

    def _attachment(self, attachment: Event, subagent: str) -> None:
        kind = string(attachment.get("type"))
        if kind == "hook_additional_context":
            self.say("system", content_text(attachment.get("content")), subagent=subagent)
        elif kind == "hook_success" or (kind.startswith("hook_") and kind.endswith("error")):
            output = string(attachment.get("stdout")) + string(attachment.get("stderr"))
            told = attachment.get("content") or attachment.get("blockingError")
            self._hook(attachment, subagent, output or content_text(told), kind == "hook_success")
        elif kind == "queued_command":
            self.say("system", content_text(attachment.get("prompt")), subagent=subagent)
        elif kind == "max_turns_reached" and not subagent:
            self.end("max_turns", "Reached the maximum number of turns.")
        elif kind == "budget_usd":
            self.budget = parse_number(attachment.get("total"))

    def _system(self, row: Event, subagent: str) -> None:
        subtype, text = row.get("subtype"), string(row.get("content"))
        if subtype == "api_error":
            error = mapping(row.get("error"))
            told = content_text(error.get("formatted") or error.get("status"))
            self.add("error", f"API request failed ({told}); retrying.", subagent=subagent)
        elif text:
            self.say("system", text, subagent=subagent)
        else:
            self.unknown(row, subagent=subagent)
        if mapping(row.get("promptHookNotice")).get("kind") == "blocked" and not subagent:
            self.end("agent_error", text, own_fault=True)

    def conclude(self) -> None:
        self.flag_unseen_subagents()
        usage, cost = self.model_usage(self.totals), parse_number(self.totals.get("totalCostUSD"))
        if usage is None and self.usage_by_message:
            usage = total(self.usage_by_message.values())
        spent = cost is not None and self.budget is not None and cost >= self.budget
        if spent and self.facts["ending"] == "interrupted":
            self.end("budget", "Reached the maximum budget.")
        span = (max(self.times) - min(self.times)).total_seconds() if self.times else None
        self.facts |= {"usage": usage, "cost_usd": cost, "duration_s": span}
