"""What Claude Code's stream and session record have in common: messages, usage and failures."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from abtrial.agents.claude_code.hooks import hook_error
from abtrial.model.flags import make_flag
from abtrial.model.transcript import Transcript, Usage, sum_usage
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.values import (
    Event,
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
"""What the API's `usage` and Claude Code's `modelUsage` call each field of `Usage`."""
_HARNESS_MARKS = ("isSynthetic", "isMeta", "isCompactSummary")
_HARNESS_TEXT = re.compile(
    r"\s*(<(task-notification|local-command-\w+|bash-std\w+)>|\[Request interrupted by user)"
)
_API_ERROR_MARKS = ("error", "isApiErrorMessage", "is_api_error_message")
_VERSION_KEY = re.compile(r"(\w{1,30})_version")


class _ApiFailure(NamedTuple):
    """A request that failed. With no message, it stands for no failure."""

    message: str = ""
    status: int | None = None
    error_type: str = ""


class MessageReader(Draft):
    """A draft that takes messages in the shape of Anthropic's API."""

    def __init__(self) -> None:
        super().__init__()
        self.usage_by_message: dict[str, Usage] = {}
        self.failure = _ApiFailure()
        """The API error that the main thread last saw, until a reply follows it."""
        self._seen_uuids: set[str] = set()
        self._seen_texts: set[tuple[str, str, str]] = set()
        self._idle_subagents: set[str] = set()
        """The ids of the calls whose subagent is reported to have called nothing."""
        self._imitator = ""
        self._is_genuine = False

    def events(self, source: TranscriptSource) -> Iterator[Event]:
        """Yield the events, watching for signs that another agent wrote them."""
        for event in super().events(source):
            if "claude_code_version" in event:
                self._is_genuine = True
            if not self._is_genuine and not self._imitator:
                self._imitator = _imitator_of(event)
            yield event

    def finish(self, format: str) -> Transcript:
        if self._imitator and not self._is_genuine:
            self.mark_steps_missing("look_alike", self._imitator)
            self.tokens_unread = True
        return _flag_failed_hook(super().finish(format))

    def end_on_failure(self) -> None:
        """End the session on the API error that the main thread last saw."""
        self.fail(self.failure.message, self.failure.status, self.failure.error_type)

    def flag_unseen_subagents(self) -> None:
        """Mark steps as missing if a subagent was started and none of its steps were read."""
        seen = self._idle_subagents | {step.get("subagent") for step in self.steps}
        for step in self.steps:
            if step.get("tool") == "Agent" and step.get("ok") and step.get("call_id") not in seen:
                self.mark_steps_missing("subagent_missing")
                return

    # Tokens.

    def read_usage(self, reported: object) -> Usage:
        """Read the API's `usage`, or one model's entry in `modelUsage`."""
        fields = mapping(reported)
        usage = _parse_usage(fields)
        if _has_unread_counts(fields, usage):
            self.tokens_unread = True
        # An advisor's request, or a compaction, is counted only among the iterations.
        iterations = mappings(fields.get("iterations"))
        if iterations:
            return _max_usage(usage, sum_usage(map(_parse_usage, iterations)))
        return usage

    def read_model_usage(self, event: Event) -> Usage | None:
        """Read the session's running total, which includes subagents and compaction."""
        by_model = event.get("modelUsage")
        if not isinstance(by_model, dict):
            return None
        return sum_usage(map(self.read_usage, by_model.values()))

    def _count_tokens(self, reported: Event, message_id: str, model: str, subagent: str) -> None:
        """Keep the largest counts for a reply.

        Each block of a reply repeats its usage, and the early ones hold placeholders.
        """
        usage = self.read_usage(reported)
        key = message_id or str(len(self.usage_by_message))
        earlier = self.usage_by_message.setdefault(key, usage)
        if earlier != usage:
            self.usage_by_message[key] = _max_usage(earlier, usage)
        cache_writes = mapping(reported.get("cache_creation"))
        hour_writes = parse_count(cache_writes.get("ephemeral_1h_input_tokens"))
        self.note_request(model, subagent, usage, hour_writes=hour_writes)

    # Messages.

    def take_message(self, event: Event, subagent: str) -> None:
        """Take a `user` or `assistant` event. One that is repeated changes nothing."""
        uuid = string(event.get("uuid"))
        if uuid in self._seen_uuids:
            return
        if uuid:
            self._seen_uuids.add(uuid)
        message = mapping(event.get("message"))
        blocks = message.get("content")
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        if not isinstance(blocks, list):
            self.unread(event, subagent=subagent)
        elif event.get("type") == "user":
            self._take_user_message(event, mappings(blocks), subagent)
        elif message.get("model") == "<synthetic>":
            self._take_synthetic_reply(event, content_text(blocks), subagent)
        else:
            self._take_reply(message, blocks, subagent)

    def _take_reply(self, message: Event, blocks: list[object], subagent: str) -> None:
        for block in blocks:
            if not isinstance(block, dict):
                self.unread(block, subagent=subagent)
        message_id = string(message.get("id"))
        model = string(message.get("model"))
        if not subagent:
            self.failure = _ApiFailure()
        if isinstance(message.get("usage"), dict):
            self._count_tokens(message["usage"], message_id, model, subagent)
        fields = {"message_id": message_id, "model": model, "subagent": subagent}
        for block in mappings(blocks):
            self._take_reply_block(block, fields)

    def _take_reply_block(self, block: Event, fields: dict[str, str]) -> None:
        kind = string(block.get("type"))
        if kind == "text":
            self._say_once("assistant", string(block.get("text")), fields)
        elif kind == "thinking":
            self._say_once("thinking", string(block.get("thinking")), fields)
        elif kind.endswith("tool_use"):
            name = string(block.get("name"))
            self.call(string(block.get("id")), name, block.get("input"), **fields)
        elif kind.endswith("tool_result"):
            self._take_result(block, {}, fields["subagent"])
        elif kind != "redacted_thinking":
            self.unknown(block, **fields)

    def _say_once(self, kind: str, text: str, fields: dict[str, str]) -> None:
        """Add a reply's text, unless an earlier event of the same reply held it too."""
        key = (fields["message_id"], kind, text)
        if fields["message_id"] and key in self._seen_texts:
            return
        self._seen_texts.add(key)
        self.say(kind, text, **fields)

    def _take_synthetic_reply(self, event: Event, text: str, subagent: str) -> None:
        """Take a reply that Claude Code wrote itself, which is how it reports an API error."""
        if not any(map(event.get, _API_ERROR_MARKS)) and not text.startswith("API Error"):
            self.say("system", text, subagent=subagent)
            return
        self.say("error", text, subagent=subagent)
        if subagent:
            return
        status = event.get("api_error_status", event.get("apiErrorStatus"))
        error_type = string(event.get("error"))
        if mapping(event.get("message")).get("stop_reason") == "refusal":
            error_type = "refusal"
        self.failure = _ApiFailure(text or "The API failed.", parse_count(status), error_type)

    def _take_user_message(self, event: Event, blocks: list[Event], subagent: str) -> None:
        """Take a `user` event, which may hold results, the harness's text or a real prompt."""
        details = mapping(event.get("tool_use_result", event.get("toolUseResult")))
        has_results = False
        other_blocks = []
        for block in blocks:
            if block.get("type") == "tool_result":
                self._take_result(block, details, subagent)
                has_results = True
            else:
                other_blocks.append(block)
        text = content_text(other_blocks)
        if has_results or any(map(event.get, _HARNESS_MARKS)) or _HARNESS_TEXT.match(text):
            self.add_harness_text(text, subagent)
        elif subagent:
            # This is the subagent's brief, which the user did not write.
            self.say("system", text, subagent=subagent)
        else:
            self.add_prompt(text)

    def add_harness_text(self, text: str, subagent: str) -> None:
        """Add text that Claude Code sent to the model in the user's role."""
        self.say("system", text, subagent=subagent)

    def add_prompt(self, text: str) -> None:
        """Add text that the user wrote."""
        self.add_user_turn(text)

    def _take_result(self, block: Event, details: Event, subagent: str) -> None:
        call = self.calls.get(string(block.get("tool_use_id")))
        if call is None:
            self.unread(block, subagent=subagent)
            return
        skill_refused = call["tool"] == "Skill" and details.get("success") is False
        call["text"] = content_text(block.get("content"))
        call["ok"] = not (block.get("is_error") or skill_refused)
        if details.get("totalToolUseCount") == 0:
            self._idle_subagents.add(call["call_id"])


def _parse_usage(fields: Event) -> Usage:
    counts = {}
    for name, (api_key, cli_key) in _USAGE_KEYS.items():
        counts[name] = parse_count(fields.get(api_key, fields.get(cli_key)))
    return Usage(**counts)


def _has_unread_counts(fields: Event, usage: Usage) -> bool:
    """Tell whether `fields` report tokens that `usage`, which was parsed from them, leaves out."""
    has_known_key = False
    for keys in _USAGE_KEYS.values():
        for key in fields.keys() & keys:
            has_known_key = True
            if fields[key] is not None and parse_number(fields[key]) is None:
                return True
    has_cached_tokens = usage.cache_read_tokens or usage.cache_write_tokens
    for key, value in fields.items():
        name = key.lower()
        if "token" not in name or not parse_number(value):
            continue
        if not has_known_key or ("cache" in name and not has_cached_tokens):
            return True
    return False


def _max_usage(first: Usage, second: Usage) -> Usage:
    """Return the larger count of each kind of token."""
    return Usage(**{key: max(getattr(first, key), getattr(second, key)) for key in _USAGE_KEYS})


def _imitator_of(event: Event) -> str:
    """Name the agent that wrote an event, if it is one that borrows Claude Code's event types."""
    is_tool_call = event.get("type") == "tool_call"
    if (is_tool_call and "tool_call" in event) or "cacheReadTokens" in mapping(event.get("usage")):
        return "Cursor"
    if (is_tool_call and "toolName" in event) or "finalText" in event:
        return "Droid"
    if "parts" in mapping(event.get("message")) or "systemPayload" in event:
        return "Qwen Code or Gemini CLI"
    if string(event.get("session_id")).startswith("T-"):
        return "Amp"
    if event.get("subtype") == "init":
        # Where Claude Code writes `claude_code_version`, another agent writes its own name.
        for key in event:
            match = _VERSION_KEY.fullmatch(key)
            if match:
                return match[1]
    return ""


def _flag_failed_hook(transcript: Transcript) -> Transcript:
    """Return the transcript with a flag for its first hook that failed, if one did."""
    last_reply = max((reply.step for reply in transcript.replies), default=0)
    for step in transcript.steps:
        if step.kind != "hook":
            continue
        if transcript.ending == "interrupted" and step.step > last_reply and not step.text:
            # The hook was stopped with the agent.
            continue
        error = hook_error(step)
        if error:
            flags = (*transcript.flags, make_flag("hook_failed", f"{step.tool}: {error}"))
            return transcript.model_copy(update={"flags": flags})
    return transcript
