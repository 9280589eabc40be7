"""A transcript from an agent's model requests, as the gateway recorded them.

Each line is an answered request. `new` holds the blocks that no earlier request had, numbered from
`first`; `request` lists all of its blocks as ranges of those numbers; `reply` holds the model's.
A tool's definition is a `system` block with a `name`.
"""

import re

from abtrial.model.transcript import Offered, Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import (
    Event,
    TranscriptSource,
    mappings,
    parse_count,
    sequence,
    string,
)
from abtrial.transcript.tools import canonical

EVENT = "abtrial.request"

_EXIT_CODE = re.compile(r"(?:exit|return|exited with)[ _]?code\W{1,5}?(-?\d+)", re.IGNORECASE)
_ERROR = re.compile(r"\s*(<tool_(use_)?error>|error\b|\[an error occurred)", re.IGNORECASE)
_SCRIPT_TOOLS = ("run_typescript", "exec")
"""They run code that may call other tools, out of our sight."""


def is_request(event: Event) -> bool:
    return event.get("type") == EVENT


class _Reader(Draft):
    """Requests that go on with one history are a thread, known by its opening block's number."""

    def __init__(self, entries: list[Event]) -> None:
        """`entries` are all that will be read, since whose a request is shows only later."""
        super().__init__()
        self.tools: dict[str, None] = {}
        self.context: list[str] = []
        self._has_tools = any(entry.get("tools") for entry in entries)
        self._waiting: list[Event] = []
        self._system: set[int] = set()
        self._ids: set[str] = set()
        self._threads = [self._thread(entry) for entry in entries]
        self._last = {
            self._threads[position]: position
            for position, entry in enumerate(entries)
            if not self._is_aside(entry)
        }
        self._subagents: dict[int, str] = {}
        if entries and not self._has_tools:
            self.flag("no_tools_offered")

    def _thread(self, entry: Event) -> int:
        for number, block in enumerate(mappings(entry.get("new")), parse_count(entry.get("first"))):
            if block.get("kind") == "system":
                self._system.add(number)
        spans = [span for span in sequence(entry.get("request")) if len(sequence(span)) == 2]
        numbers = (n for start, end in spans for n in range(parse_count(start), parse_count(end)))
        return next((n for n in numbers if n not in self._system), -1)

    def _is_aside(self, entry: Event) -> bool:
        """Such as a request for a title or a summary: the model can do nothing in it."""
        acts = _holds(entry, "new", "result") or _holds(entry, "reply", "call", "unknown")
        return self._has_tools and not entry.get("tools") and not acts

    def take(self, position: int, entry: Event) -> None:
        if self._is_aside(entry):
            self.context += [string(block.get("text")) for block in mappings(entry.get("new"))]
            return
        place = {"subagent": self._subagent(position, entry)}
        for block in mappings(entry.get("new")):
            self._asked(block, place)
        message_id = string(entry.get("id"))
        if not message_id or message_id in self._ids:  # some servers give every reply the same
            message_id += f"#{position + 1}"
        self._ids.add(message_id)
        place |= {"message_id": message_id, "model": string(entry.get("model"))}
        for block in mappings(entry.get("reply")):
            self._replied(block, place)
        if entry.get("stop") == "cut_short":
            self.flag("reply_cut")

    def _subagent(self, position: int, entry: Event) -> str:
        """A thread that begins during a call of one that is yet to go on is a subagent's."""
        thread = self._threads[position]
        if thread not in self._subagents:
            caller = (self._waiting[-1]["call_id"] or "subagent") if self._waiting else ""
            resumes = caller and any(self._last[begun] > position for begun in self._subagents)
            marked = entry.get("subagent") is True
            self._subagents[thread] = (caller or "subagent") if resumes or marked else ""
        return self._subagents[thread]

    def _asked(self, block: Event, place: Event) -> None:
        kind, text = block.get("kind"), string(block.get("text"))
        if kind in ("system", "user"):
            self.context.append(text)
        if kind == "system" and block.get("name"):
            self.tools[canonical(string(block["name"]))] = None
        elif kind == "result":
            self._result(block)
        elif kind == "user" and all(text.strip() != t["text"].strip() for t in self.runners_turns):
            self.say("system" if self.runners_turns else "user", text, **place)

    def _replied(self, block: Event, place: Event) -> None:
        kind, name = string(block.get("kind")), string(block.get("name"))
        if kind in ("assistant", "thinking"):
            self.say(kind, string(block.get("text")), **place)
        elif kind == "call":
            self.calls.clear()  # some servers give every call the same id
            call = self.call(string(block.get("id")), name, block.get("input"), **place)
            self._waiting.append(call)
            if name in _SCRIPT_TOOLS:
                self.lacks_steps("script_calls")
        elif kind == "result":
            self._result(block)
        else:
            self.unread(block, **place)

    def _result(self, block: Event) -> None:
        """One for no waiting call is an old result, which the agent has shortened."""
        text = string(block.get("text"))
        for place, call in enumerate(self._waiting):
            if call["call_id"] in (string(block.get("id")), ""):
                call.update(
                    text=text, ok=not (block.get("failed") or _tells_of_failure(call, text))
                )
                del self._waiting[place]
                return


def _tells_of_failure(call: Event, result: str) -> bool:
    """Only the Messages API marks a failure. Elsewhere, agents say so at an end of the text."""
    if call["tool"] == "Bash" and (code := _EXIT_CODE.search(f"{result[:100]} {result[-200:]}")):
        return code[1] != "0"
    return bool(_ERROR.match(result))


def _holds(entry: Event, part: str, *kinds: str) -> bool:
    return any(block.get("kind") in kinds for block in mappings(entry.get(part)))


def read_requests(source: TranscriptSource) -> Transcript:
    reader, position = _Reader(list(filter(is_request, Draft().events(source)))), 0
    for event in reader.events(source):
        if is_request(event):
            reader.take(position, event)
            position += 1
        else:
            reader.unknown(event)
    if position:
        reader.facts["offered"] = Offered(tools=tuple(reader.tools), sent="\n".join(reader.context))
    else:
        reader.lacks_steps("no_requests")
    return reader.finish("gateway")
