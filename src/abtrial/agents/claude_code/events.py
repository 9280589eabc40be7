"""What Claude Code's stream and session record have in common: messages, usage and failures."""

import re
from collections.abc import Iterator

from abtrial.agents.claude_code.hooks import hook_error
from abtrial.model.flags import flag
from abtrial.model.transcript import Transcript, Usage, total
from abtrial.transcript.draft import Draft
from abtrial.transcript.opening import note_request
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    content_text,
    mapping,
    mappings,
    parse_count,
    parse_number,
    string,
)

_USAGE_KEYS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
_HARNESS_MARKS = ("isSynthetic", "isMeta", "isCompactSummary")
_HARNESS_TEXT = re.compile(
    r"\s*(<(task-notification|local-command-\w+|bash-std\w+)>|\[Request interrupted by user)"
)


def _counts(fields: Event) -> Usage:
    return Usage(
        **{key: parse_count(fields.get(a, fields.get(b))) for key, (a, b) in _USAGE_KEYS.items()}
    )


def _largest(one: Usage, other: Usage) -> Usage:
    return Usage(**{key: max(getattr(one, key), getattr(other, key)) for key in _USAGE_KEYS})


def _imitator(event: Event) -> str:
    """The agent that wrote this, if it is one of those that borrow Claude Code's event types."""
    kind = event.get("type")
    if (kind == "tool_call" and "tool_call" in event) or "cacheReadTokens" in mapping(
        event.get("usage")
    ):
        return "Cursor"
    if (kind == "tool_call" and "toolName" in event) or "finalText" in event:
        return "Droid"
    if "parts" in mapping(event.get("message")) or "systemPayload" in event:
        return "Qwen Code or Gemini CLI"
    if string(event.get("session_id")).startswith("T-"):
        return "Amp"
    if event.get("subtype") == "init":
        return next((key[:-8] for key in event if re.fullmatch(r"\w{1,30}_version", key)), "")
    return ""


def _flag_failed_hook(transcript: Transcript) -> Transcript:
    """Return the transcript with a flag for its first hook that failed, if one did."""
    last_reply = max((reply.step for reply in transcript.replies), default=0)
    for step in transcript.steps:
        if transcript.ending == "interrupted" and step.step > last_reply and not step.text:
            continue  # it was stopped with the agent
        if step.kind == "hook" and (error := hook_error(step)):
            failed = flag("hook_failed", f"{step.tool}: {error}")
            return transcript.model_copy(update={"flags": (*transcript.flags, failed)})
    return transcript


class Messages(Draft):
    """A draft that takes messages in the shape of Anthropic's API."""

    def __init__(self) -> None:
        super().__init__()
        self.usage_by_message: dict[str, Usage] = {}
        self.failure = ""
        """The API error that the main thread last saw, until a reply follows it."""
        self.failure_status: int | None = None
        self.failure_type = ""
        self._seen: set[tuple[str, ...]] = set()
        self._idle: set[str] = set()
        """Calls whose subagent is reported to have called nothing."""
        self._imitator = ""
        self._genuine = False

    def events(self, source: TranscriptSource) -> Iterator[Event]:
        for event in super().events(source):
            self._genuine |= "claude_code_version" in event
            if not self._genuine:
                self._imitator = self._imitator or _imitator(event)
            yield event

    def finish(self, format: str) -> Transcript:
        if self._imitator and not self._genuine:
            self.lacks_steps("look_alike", self._imitator)
            self.tokens_unread = True
        return _flag_failed_hook(super().finish(format))

    def usage_of(self, reported: object) -> Usage:
        """Read the API's `usage`, or one model's entry in `modelUsage`."""
        fields = mapping(reported)
        known = [fields[key] for keys in _USAGE_KEYS.values() for key in keys if key in fields]
        usage = _counts(fields)
        counts = [
            key for key, value in fields.items() if "token" in key.lower() and parse_number(value)
        ]
        cached = any("cache" in key.lower() for key in counts)
        if (
            any(value is not None and parse_number(value) is None for value in known)
            or (counts and not known)
            or (cached and not usage.cache_read_tokens + usage.cache_write_tokens)
        ):
            self.tokens_unread = True
        # An advisor's request, or a compaction, is counted only among the iterations.
        if iterations := mappings(fields.get("iterations")):
            return _largest(usage, total(map(_counts, iterations)))
        return usage

    def model_usage(self, event: Event) -> Usage | None:
        """The session's running total, subagents and compaction included."""
        by_model = event.get("modelUsage")
        return total(map(self.usage_of, by_model.values())) if isinstance(by_model, dict) else None

    def message(self, event: Event, subagent: str) -> None:
        """Take a `user` or `assistant` event. One that is repeated changes nothing."""
        if uuid := string(event.get("uuid")):
            if (uuid,) in self._seen:
                return
            self._seen.add((uuid,))
        message = mapping(event.get("message"))
        content = message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not isinstance(blocks, list):
            self.unread(event, subagent=subagent)
        elif event.get("type") == "user":
            self._from_user(event, mappings(blocks), subagent)
        elif message.get("model") == "<synthetic>":
            self._from_harness(event, content_text(blocks), subagent)
        else:
            for block in blocks:
                if not isinstance(block, dict):
                    self.unread(block, subagent=subagent)
            self._from_model(message, mappings(blocks), subagent)

    def _from_model(self, message: Event, blocks: list[Event], subagent: str) -> None:
        message_id = string(message.get("id"))
        model = string(message.get("model"))
        fields = {"message_id": message_id, "model": model, "subagent": subagent}
        if not subagent:
            self.failure, self.failure_status, self.failure_type = "", None, ""
        if isinstance(message.get("usage"), dict):
            usage = self.usage_of(message["usage"])
            self._count(message_id or str(len(self.usage_by_message)), usage)
            cached = mapping(message["usage"].get("cache_creation"))
            hour_writes = parse_count(cached.get("ephemeral_1h_input_tokens"))
            note_request(self, model, subagent, usage, hour_writes)
        for block in blocks:
            kind = string(block.get("type"))
            if kind in ("text", "thinking"):
                text = string(block.get(kind))
                if not message_id or (message_id, kind, text) not in self._seen:
                    self._seen.add((message_id, kind, text))
                    self.say("assistant" if kind == "text" else kind, text, **fields)
            elif kind.endswith("tool_use"):
                name = string(block.get("name"))
                self.call(string(block.get("id")), name, block.get("input"), **fields)
            elif kind.endswith("tool_result"):
                self._result(block, {}, subagent)
            elif kind != "redacted_thinking":
                self.unknown(block, **fields)

    def _count(self, message_id: str, usage: Usage) -> None:
        """Each block of a reply repeats its usage, and the early ones hold placeholders."""
        known = self.usage_by_message.get(message_id, usage)
        self.usage_by_message[message_id] = usage if known == usage else _largest(known, usage)

    def _from_harness(self, event: Event, text: str, subagent: str) -> None:
        marks = ("error", "isApiErrorMessage", "is_api_error_message")
        failed = any(event.get(mark) for mark in marks) or text.startswith("API Error")
        self.say("error" if failed else "system", text, subagent=subagent)
        if failed and not subagent:
            self.failure = text or "The API failed."
            status = event.get("api_error_status", event.get("apiErrorStatus"))
            refused = mapping(event.get("message")).get("stop_reason") == "refusal"
            self.failure_status = parse_count(status)
            self.failure_type = "refusal" if refused else string(event.get("error"))

    def _from_user(self, event: Event, blocks: list[Event], subagent: str) -> None:
        details = mapping(event.get("tool_use_result", event.get("toolUseResult")))
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for block in results:
            self._result(block, details, subagent)
        text = content_text([block for block in blocks if block.get("type") != "tool_result"])
        if results or any(event.get(mark) for mark in _HARNESS_MARKS) or _HARNESS_TEXT.match(text):
            self.harness_text(text, subagent)
        elif subagent:
            self.say("system", text, subagent=subagent)  # its brief: the user did not write it
        else:
            self.prompt(text)

    def harness_text(self, text: str, subagent: str) -> None:
        self.say("system", text, subagent=subagent)

    def prompt(self, text: str) -> None:
        self.user(text)

    def _result(self, block: Event, details: Event, subagent: str) -> None:
        call = self.calls.get(string(block.get("tool_use_id")))
        if call is None:
            self.unread(block, subagent=subagent)
            return
        refused = call["tool"] == "Skill" and details.get("success") is False
        call["text"] = content_text(block.get("content"))
        call["ok"] = not (block.get("is_error") or refused)
        if details.get("totalToolUseCount") == 0:
            self._idle.add(call["call_id"])

    def flag_unseen_subagents(self) -> None:
        seen = {step.get("subagent") for step in self.steps} | self._idle
        started = [s for s in self.steps if s.get("tool") == "Agent" and s.get("ok")]
        if any(call.get("call_id") not in seen for call in started):
            self.lacks_steps("subagent_missing")
