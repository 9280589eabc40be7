"""The transcript that a reader builds up."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, ClassVar

from abtrial.model.endings import Ending
from abtrial.model.failures import is_own_fault
from abtrial.model.flags import make_flag
from abtrial.model.run import Turn
from abtrial.model.transcript import OpeningRequest, Step, Transcript, Usage
from abtrial.text import storable
from abtrial.transcript.skills import bare_skill, with_skill_reads
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.tools import canonical_call
from abtrial.transcript.values import (
    MAX_CONTAINERS,
    Event,
    as_json,
    clean,
    has_too_many_values,
    mapping,
    parse,
    parse_arguments,
    parse_documents,
    parse_time,
    string,
)

MAX_STEPS = 100_000

_CALL_WORDS = re.compile(
    r"tool|call|function|command|cmd|exec|shell|bash|action|arg|patch|edit|write|skill|search",
    re.IGNORECASE,
)
_TOKEN_WORDS = re.compile(r'"\w{0,40}(usage|tokens|token_?count|cost)\w{0,40}": [\d{]', re.I)
_PIECE_OF_JSON = re.compile(r'^\s*\{|"\s?:\s?["\d\[{tfn]|["\]}]\}\s*$|[\0\ufffd]')
_LOG_LINE = re.compile(r"\[[\w:. -]{1,80}\] |\d{4}-\d\d-\d\d[T ]\d\d:")
_QUOTED_EVENT = re.compile(r'"type"\s?:\s?"(?!\w{0,40}error)')
_LEADING_TYPE = re.compile(r'\s*\{\s*"type"\s*:\s*"([^"]+)"')


class Draft:
    """A transcript under construction. A step is a dictionary of `Step`'s fields until the end.

    The draft keeps track of what the reader did not understand. If that may hold a call, the
    transcript gets `steps_missing`. If it may hold tokens, the transcript gets no totals.
    """

    harmless: ClassVar[frozenset[str]] = frozenset()
    """Events known to add neither calls nor tokens, as `TYPE` or `TYPE/SUBTYPE`."""
    closing: ClassVar[frozenset[str]] = frozenset()
    """The types of event that end a turn, and hold no call."""

    def __init__(self) -> None:
        self.steps: list[Event] = []
        self.calls: dict[str, Event] = {}
        """The steps that are calls, by call id."""
        self.facts: Event = {}
        """The other fields of the `Transcript`."""
        self.flags: dict[str, None] = {}
        self.turn = 0
        """How many of the runner's user turns have begun."""
        self.runner_turns: list[Event] = []
        """The steps that were made from the runner's user turns."""
        self.lines_lost = False
        """A line was damaged, and no running total has come since to make up for its tokens."""
        self.tokens_unread = False
        """Something that was not understood may have held tokens."""
        self.now: datetime | None = None
        """The time of the event that is being read, which its steps get."""
        self._unread_names: dict[str, None] = {}
        self._unechoed_turn: Event | None = None
        """The runner's last user turn, until the output repeats it."""
        self._reply_heard: str | None = None

    # Reading the output.

    def events(self, source: TranscriptSource) -> Iterator[Event]:
        """Yield the events in JSON lines or a JSON array.

        The runner's user turns and any stray text are added as steps along the way.
        """
        for turn, text in source.pieces:
            self.begin_turn(turn)
            if has_too_many_values(text):
                self.mark_steps_missing("too_many_values", f"{MAX_CONTAINERS:,}")
                self.lines_lost = True
                continue
            events: Iterable[Event] | None = parse_documents(text)
            if events is None:
                events = self._events_among_stray_lines(text)
            for event in events:
                self.note_time(event)
                yield event

    def _events_among_stray_lines(self, text: str) -> Iterator[Event]:
        """Yield the lines that are JSON objects, and add the other lines as steps."""
        stray_lines: list[str] = []
        found_event = False
        for line in text.split("\n"):
            if not line.strip():
                continue
            event = None
            if line.lstrip().startswith("{"):
                event = parse(line)
            if isinstance(event, dict):
                self._add_stray_lines(stray_lines)
                stray_lines = []
                found_event = True
                yield event
            else:
                stray_lines.append(line.rstrip("\r"))
        if stray_lines and stray_lines[-1].lstrip().startswith("{"):
            self._note_cut_line(stray_lines.pop())
        elif stray_lines and not found_event:
            # The output is in some other format.
            self.mark_steps_missing()
        self._add_stray_lines(stray_lines)

    def _note_cut_line(self, line: str) -> None:
        """Record what may have been lost with a last line that was cut short."""
        self.flag("last_line_cut")
        leading_type = _LEADING_TYPE.match(line)
        if leading_type and leading_type[1] in self.harmless:
            return
        self.lines_lost = True
        if not leading_type or leading_type[1] not in self.closing:
            self.mark_steps_missing("last_line_cut")

    def _add_stray_lines(self, lines: list[str]) -> None:
        if not lines:
            return
        self.add("unknown", "\n".join(lines))
        self.flag("stray_lines")
        if any(map(_is_damaged_event, lines)):
            self.mark_steps_missing("damaged_lines")
            self.lines_lost = True

    def note_time(self, event: Event) -> None:
        """Give the event's time to the steps that are added next."""
        self.now = parse_time(event.get("timestamp"))

    # Adding steps.

    def add(self, kind: str, text: str = "", /, **fields: Any) -> Event:
        """Add a step and return it, so that the reader can fill in more of it later."""
        step = {"kind": kind, "text": text, "time": self.now, **fields}
        if len(self.steps) < MAX_STEPS:
            self.steps.append(step)
        else:
            self.mark_steps_missing("too_many_steps", f"{MAX_STEPS:,}")
        return step

    def say(self, kind: str, text: str, **fields: Any) -> None:
        """Add a step of text, unless it is blank."""
        if text.strip():
            self.add(kind, text, **fields)

    def call(self, call_id: str, name: str, given: object, **fields: Any) -> Event:
        """Add a call of the tool `name` with the `given` arguments, and return its step.

        An id that was seen before updates that call instead.
        """
        tool, arguments = canonical_call(name, parse_arguments(given))
        skill = ""
        if tool == "Skill":
            skill = bare_skill(string(arguments.get("skill")))
        call_fields = {"tool": tool, "raw_tool": name, "input": arguments, "skill": skill}
        if call_id in self.calls:
            self.calls[call_id].update(call_fields)
            return self.calls[call_id]
        step = self.add("call", call_id=call_id, **call_fields, **fields)
        if call_id:
            self.calls[call_id] = step
        return step

    def unknown(self, event: object, **fields: Any) -> None:
        """Take an event that the reader has no use for.

        Unless it is listed as harmless it is kept, and assumed to hold a call. The one exception
        is a plain notice: single values only, under names that do not suggest a tool.
        """
        kind = string(mapping(event).get("type"))
        if kind in self.harmless or _event_name(event) in self.harmless:
            return
        if _is_plain_notice(event):
            self._add_as_json(event, fields)
        else:
            self.unread(event, **fields)

    def unread(self, event: object, **fields: Any) -> None:
        """Keep something that was not understood, and that stands where a call could."""
        self._add_as_json(event, fields)
        self._unread_names[_event_name(event)] = None

    def _add_as_json(self, event: object, fields: Event) -> None:
        text = as_json(event)
        self.add("unknown", text, **fields)
        if _TOKEN_WORDS.search(text):
            self.tokens_unread = True

    # The user's turns.

    def begin_turn(self, turn: Turn | None) -> None:
        """Add a user turn as the runner recorded it."""
        self._add_reply_heard()
        if turn is None:
            return
        self._reply_heard = turn.reply_heard
        self.turn += 1
        self.now = None
        if turn.heard is not None:
            note = f"The user interrupted, having heard only: {turn.heard}"
            self.add("system", note, input={"heard": turn.heard})
        original = {}
        if turn.said not in (None, turn.prompt):
            original["said"] = turn.said
        kind = "system" if turn.cue else "user"
        self._unechoed_turn = self.add(kind, turn.prompt, input=original)
        self.runner_turns.append(self._unechoed_turn)

    def _add_reply_heard(self) -> None:
        """Add what the user heard of the last spoken reply, if there was one."""
        heard = self._reply_heard
        if heard is not None:
            self.add("system", f"The user heard: {heard}", input={"user_heard": heard}, time=None)
        self._reply_heard = None

    def add_user_turn(self, text: str, **fields: Any) -> None:
        """Add a user turn that the output records, unless it only repeats the runner's."""
        if self._unechoed_turn and self._unechoed_turn["text"].strip() == text.strip():
            self._unechoed_turn["time"] = self.now
            self._unechoed_turn = None
        else:
            self.say("user", text, **fields)

    # The session as a whole.

    def flag(self, code: str, detail: str = "") -> None:
        """Add a caveat, once. The codes are in `model.flags`."""
        self.flags[make_flag(code, detail)] = None

    def mark_steps_missing(self, code: str = "steps_not_recorded", detail: str = "") -> None:
        """Record that the steps leave out something the agent did, with a flag that says why."""
        self.facts["steps_missing"] = True
        self.flag(code, detail)

    @property
    def has_all_calls(self) -> bool:
        """Tell whether no call can have been missed so far."""
        return not self._unread_names and not self.facts.get("steps_missing")

    def end(self, ending: Ending, reason: str = "", own_fault: bool = False) -> None:
        """Set how the session ended. A later call replaces this one."""
        self.facts |= {"ending": ending, "reason": storable(reason)[:500], "own_fault": own_fault}

    def fail(self, message: str, status: int | None = None, error_type: str = "") -> None:
        """End the session on a model request that failed."""
        if is_own_fault(message, status, error_type):
            self.end("agent_error", message, own_fault=True)
        else:
            self.end("infra_error", message)

    def note_request(self, model: str, subagent: str, usage: Usage, hour_writes: int = 0) -> None:
        """Keep a request's tokens if it is the first to its model that reports a prompt.

        Only other sessions can have filled the prompt cache for such a request.
        """
        if not (usage.input_tokens or usage.cache_read_tokens or usage.cache_write_tokens):
            return
        key = (storable(model), bool(subagent))
        opening_requests = self.facts.setdefault("opening_requests", {})
        if key not in opening_requests:
            opening_requests[key] = OpeningRequest(usage=usage, hour_writes=hour_writes)

    def finish(self, format: str) -> Transcript:
        """Build the transcript, with its steps numbered. `format` is the name of its format."""
        self._add_reply_heard()
        if self._unread_names:
            self.mark_steps_missing("unread_events", ", ".join(list(self._unread_names)[:5]))
        has_totals = self.facts.get("usage") is not None or self.facts.get("cost_usd") is not None
        if self.tokens_unread or (self.lines_lost and has_totals):
            self.facts |= {"usage": None, "cost_usd": None}
            self.flag("unread_tokens")
        steps = []
        for number, step in enumerate(with_skill_reads(self.steps), 1):
            steps.append(Step(step=number, **clean(step)))
        return Transcript(format=format, steps=tuple(steps), flags=tuple(self.flags), **self.facts)


def _event_name(event: object) -> str:
    """Name an event as `TYPE` or `TYPE/SUBTYPE`."""
    fields = mapping(event)
    kind = string(fields.get("type"))[:40]
    subtype = string(fields.get("subtype"))[:40]
    if kind and subtype:
        return f"{kind}/{subtype}"
    return kind or subtype or "no type"


def _is_damaged_event(line: str) -> bool:
    """Tell whether a stray line may be what is left of an event."""
    if _LOG_LINE.match(line):
        # A log's line may quote other JSON, such as an API's error.
        return bool(_QUOTED_EVENT.search(line))
    return bool(_PIECE_OF_JSON.search(line))


def _is_plain_notice(event: object) -> bool:
    """Tell whether an event is too simple to hold a call, and has no name that suggests one."""
    if not isinstance(event, dict):
        return False
    if _CALL_WORDS.search(" ".join([_event_name(event), *event])):
        return False
    for value in event.values():
        if isinstance(value, dict | list) and value:
            return False
        if "{" in string(value):
            return False
    return True


def usage_from_totals(*, prompt: int, cache_read: int, cache_write: int, output: int) -> Usage:
    """Build a `Usage` from a count of prompt tokens that includes the cached ones."""
    return Usage(
        input_tokens=max(prompt - cache_read - cache_write, 0),
        output_tokens=output,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
