"""The transcript that a reader builds up."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, ClassVar

from abtrial.model.failures import is_own_fault
from abtrial.model.flags import flag
from abtrial.model.run import Turn
from abtrial.model.transcript import Ending, Step, Transcript, Usage
from abtrial.text import storable
from abtrial.transcript.skills import bare_skill, with_skill_reads
from abtrial.transcript.source import (
    MAX_CONTAINERS,
    Event,
    TranscriptSource,
    arguments,
    as_json,
    clean,
    crowded,
    documents,
    mapping,
    moment,
    parse,
    string,
)
from abtrial.transcript.tools import canonical_call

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

    It keeps account of what was not understood. If that may hold a call, the transcript has
    `steps_missing`; if it may hold tokens, no totals.
    """

    harmless: ClassVar[frozenset[str]] = frozenset()
    """Events known to add neither calls nor tokens, as `TYPE` or `TYPE/SUBTYPE`."""
    closing: ClassVar[frozenset[str]] = frozenset()
    """The types of event that end a turn, and hold no call."""

    def __init__(self) -> None:
        self.steps: list[Event] = []
        self.calls: dict[str, Event] = {}
        self.facts: Event = {}
        """`Transcript`'s other fields."""
        self.flags: dict[str, None] = {}
        self.turn = 0
        """How many of the runner's user turns have begun."""
        self.runners_turns: list[Event] = []
        """The steps that they became."""
        self.lines_lost = False
        """A line was damaged, and no running total has come since to make up for its tokens."""
        self.tokens_unread = False
        self.now: datetime | None = None
        """The time of the event that is being read, which its steps get."""
        self._unread: dict[str, None] = {}
        self._unheard: Event | None = None
        self._reply_heard: str | None = None

    def flag(self, code: str, detail: str = "") -> None:
        self.flags[flag(code, detail)] = None

    def end(self, ending: Ending, reason: str = "", own_fault: bool = False) -> None:
        self.facts |= {"ending": ending, "reason": storable(reason)[:500], "own_fault": own_fault}

    def fail(self, message: str, status: int | None = None, error_type: str = "") -> None:
        """End on a model request that failed."""
        own = is_own_fault(message, status, error_type)
        self.end("agent_error" if own else "infra_error", message, own)

    def lacks_steps(self, code: str = "steps_not_recorded", detail: str = "") -> None:
        self.facts["steps_missing"] = True
        self.flag(code, detail)

    @property
    def is_whole(self) -> bool:
        """Whether no call can have been missed so far."""
        return not self._unread and not self.facts.get("steps_missing")

    def add(self, kind: str, text: str = "", /, **fields: Any) -> Event:
        step = {"kind": kind, "text": text, "time": self.now, **fields}
        if len(self.steps) < MAX_STEPS:
            self.steps.append(step)
        else:
            self.lacks_steps("too_many_steps", f"{MAX_STEPS:,}")
        return step

    def say(self, kind: str, text: str, **fields: Any) -> None:
        """Add a step of text, unless it is blank."""
        if text.strip():
            self.add(kind, text, **fields)

    def unknown(self, event: object, **fields: Any) -> None:
        """Take an event that the reader has no use for.

        Unless it is listed as harmless it is kept, and taken to hold a call. The one exception is
        a plain notice: single values only, under names that do not speak of tools.
        """
        if {string(mapping(event).get("type")), _name(event)} & self.harmless:
            return
        if _is_notice(event):
            self._keep(event, fields)
        else:
            self.unread(event, **fields)

    def unread(self, event: object, **fields: Any) -> None:
        """Keep something that was not understood, and that stands where a call could."""
        self._keep(event, fields)
        self._unread[_name(event)] = None

    def _keep(self, event: object, fields: Event) -> None:
        text = as_json(event)
        self.add("unknown", text, **fields)
        self.tokens_unread |= bool(_TOKEN_WORDS.search(text))

    def call(self, call_id: str, name: str, given: object, **fields: Any) -> Event:
        """Add a tool call. An id that was seen before updates that call."""
        tool, args = canonical_call(name, arguments(given))
        skill = string(args.get("skill")) if tool == "Skill" else ""
        known = {"tool": tool, "raw_tool": name, "input": args, "skill": bare_skill(skill)}
        if call_id in self.calls:
            self.calls[call_id].update(known)
            return self.calls[call_id]
        step = self.add("call", call_id=call_id, **known, **fields)
        if call_id:
            self.calls[call_id] = step
        return step

    def begin(self, turn: Turn | None) -> None:
        """Add the user's turn as the runner knows it."""
        self._add_reply_heard()
        if turn is not None:
            self._reply_heard = turn.reply_heard
            self.turn, self.now = self.turn + 1, None
            said = {} if turn.said in (None, turn.prompt) else {"said": turn.said}
            if turn.heard is not None:
                note = f"The user interrupted, having heard only: {turn.heard}"
                self.add("system", note, input={"heard": turn.heard})
            self._unheard = self.add("system" if turn.cue else "user", turn.prompt, input=said)
            self.runners_turns.append(self._unheard)

    def _add_reply_heard(self) -> None:
        if (heard := self._reply_heard) is not None:
            self.add("system", f"The user heard: {heard}", input={"user_heard": heard}, time=None)
        self._reply_heard = None

    def user(self, text: str, **fields: Any) -> None:
        """Add a user turn that the output records, unless the runner has told of it."""
        if self._unheard and self._unheard["text"].strip() == text.strip():
            self._unheard["time"], self._unheard = self.now, None
        else:
            self.say("user", text, **fields)

    def events(self, source: TranscriptSource) -> Iterator[Event]:
        """The events of JSON lines, or of a JSON array. Turns and stray text become steps."""
        for turn, text in source.pieces:
            self.begin(turn)
            if crowded(text):
                self.lacks_steps("too_many_values", f"{MAX_CONTAINERS:,}")
                self.lines_lost = True
                continue
            if (whole := documents(text)) is not None:
                yield from map(self.at, whole)
                continue
            stray: list[str] = []
            any_event = False
            for line in filter(str.strip, text.split("\n")):
                event = parse(line) if line.lstrip().startswith("{") else None
                if isinstance(event, dict):
                    self._stray(stray)
                    any_event = True
                    yield self.at(event)
                else:
                    stray.append(line.rstrip("\r"))
            if stray and stray[-1].lstrip().startswith("{"):
                self._cut(stray.pop())
            elif stray and not any_event:  # it is in some other format
                self.lacks_steps()
            self._stray(stray)

    def at(self, event: Event) -> Event:
        """Note the time of the event that is read next."""
        self.now = moment(event.get("timestamp"))
        return event

    def _cut(self, line: str) -> None:
        self.flag("last_line_cut")
        kind = _LEADING_TYPE.match(line)
        if not kind or kind[1] not in self.harmless | self.closing:
            self.lacks_steps("last_line_cut")
        self.lines_lost |= not kind or kind[1] not in self.harmless

    def _stray(self, lines: list[str]) -> None:
        if lines:
            self.add("unknown", "\n".join(lines))
            self.flag("stray_lines")
            if any(map(_is_damaged, lines)):
                self.lacks_steps("damaged_lines")
                self.lines_lost = True
            lines.clear()

    def finish(self, format: str) -> Transcript:
        self._add_reply_heard()
        if self._unread:
            self.lacks_steps("unread_events", ", ".join(list(self._unread)[:5]))
        counted = any(self.facts.get(total) is not None for total in ("usage", "cost_usd"))
        if self.tokens_unread or (self.lines_lost and counted):
            self.facts |= {"usage": None, "cost_usd": None}
            self.flag("unread_tokens")
        marked = enumerate(with_skill_reads(self.steps), 1)
        steps = tuple(Step(step=n, **clean(step)) for n, step in marked)
        return Transcript(format=format, steps=steps, flags=tuple(self.flags), **self.facts)


def _name(event: object) -> str:
    parts = (string(mapping(event).get(key))[:40] for key in ("type", "subtype"))
    return "/".join(filter(None, parts)) or "no type"


def _is_damaged(line: str) -> bool:
    """Whether a line may be what is left of an event. A log's line may quote other JSON."""
    return bool((_QUOTED_EVENT if _LOG_LINE.match(line) else _PIECE_OF_JSON).search(line))


def _is_notice(event: object) -> bool:
    if not isinstance(event, dict) or _CALL_WORDS.search(" ".join([_name(event), *event])):
        return False
    nested = (value for value in event.values() if isinstance(value, dict | list))
    return not any(nested) and not any("{" in string(value) for value in event.values())


def split_input(whole: int, read: int, written: int, output: int) -> Usage:
    """Usage from a count of input tokens that includes the cached ones."""
    return Usage(
        input_tokens=max(whole - read - written, 0),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
