"""A transcript from an agent's model requests, as the gateway recorded them.

Each line is an answered request. `new` holds the blocks that no earlier request had, numbered from
`first`; `request` lists all of its blocks as ranges of those numbers; `reply` holds the model's.
A tool's definition is a `system` block with a `name`.
"""

import re

from abtrial.model.transcript import Offered, Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.tools import canonical
from abtrial.transcript.values import Event, mappings, parse_count, sequence, string

EVENT = "abtrial.request"

_EXIT_CODE = re.compile(r"(?:exit|return|exited with)[ _]?code\W{1,5}?(-?\d+)", re.IGNORECASE)
_ERROR = re.compile(r"\s*(<tool_(use_)?error>|error\b|\[an error occurred)", re.IGNORECASE)
_SCRIPT_TOOLS = ("run_typescript", "exec")
"""Tools that run code, which may call other tools without any request showing it."""


def is_request(event: Event) -> bool:
    return event.get("type") == EVENT


def read_requests(source: TranscriptSource) -> Transcript:
    """Read the gateway's record of an agent's requests."""
    # Only later requests show whether one is a subagent's, so the source is read twice.
    reader = _RequestReader(list(filter(is_request, Draft().events(source))))
    position = 0
    for event in reader.events(source):
        if is_request(event):
            reader.take(position, event)
            position += 1
        else:
            reader.unknown(event)
    if position:
        reader.facts["offered"] = Offered(tools=tuple(reader.tools), sent="\n".join(reader.context))
    else:
        reader.mark_steps_missing("no_requests")
    return reader.finish("gateway")


class _RequestReader(Draft):
    """Requests that continue one history form a thread, known by the number of its first block."""

    def __init__(self, requests: list[Event]) -> None:
        """Work out the threads of all the `requests` that `take` will be given."""
        super().__init__()
        self.tools: dict[str, None] = {}
        self.context: list[str] = []
        """All the text that the agent told the model."""
        self._has_tools = any(request.get("tools") for request in requests)
        self._pending_calls: list[Event] = []
        self._system_blocks: set[int] = set()
        self._message_ids: set[str] = set()
        self._threads: list[int] = []
        """The thread of each request, by position."""
        self._last_positions: dict[int, int] = {}
        """The position of each thread's last request."""
        self._subagents: dict[int, str] = {}
        """The call that started each thread so far, which is empty for the main agent."""
        for position, request in enumerate(requests):
            self._note_system_blocks(request)
            thread = self._thread_of(request)
            self._threads.append(thread)
            if not self._is_side_request(request):
                self._last_positions[thread] = position
        if requests and not self._has_tools:
            self.flag("no_tools_offered")

    def _note_system_blocks(self, request: Event) -> None:
        first = parse_count(request.get("first"))
        for number, block in enumerate(mappings(request.get("new")), first):
            if block.get("kind") == "system":
                self._system_blocks.add(number)

    def _thread_of(self, request: Event) -> int:
        """Return the number of a request's first block that is not a system block, or -1."""
        for span in sequence(request.get("request")):
            if len(sequence(span)) != 2:
                continue
            start, end = span
            for number in range(parse_count(start), parse_count(end)):
                if number not in self._system_blocks:
                    return number
        return -1

    def _is_side_request(self, request: Event) -> bool:
        """Tell whether the model could not act in a request, as in one for a title or a summary."""
        if not self._has_tools or request.get("tools"):
            return False
        has_result = _has_block(request.get("new"), "result")
        has_call = _has_block(request.get("reply"), "call", "unknown")
        return not (has_result or has_call)

    def take(self, position: int, request: Event) -> None:
        """Add the steps for a request's new blocks and its reply."""
        new_blocks = mappings(request.get("new"))
        if self._is_side_request(request):
            for block in new_blocks:
                self.context.append(string(block.get("text")))
            return
        subagent = self._subagent_of(position, request)
        for block in new_blocks:
            self._take_request_block(block, subagent)
        message_id = string(request.get("id"))
        if not message_id or message_id in self._message_ids:
            # Some servers give every reply the same id.
            message_id += f"#{position + 1}"
        self._message_ids.add(message_id)
        model = string(request.get("model"))
        fields = {"subagent": subagent, "message_id": message_id, "model": model}
        for block in mappings(request.get("reply")):
            self._take_reply_block(block, fields)
        if request.get("stop") == "cut_short":
            self.flag("reply_cut")

    def _subagent_of(self, position: int, request: Event) -> str:
        """Return the call that started a request's thread, or an empty string on the main thread.

        A thread is a subagent's if it begins during a call, and an earlier thread goes on later.
        """
        thread = self._threads[position]
        if thread in self._subagents:
            return self._subagents[thread]
        caller = "subagent"
        is_subagent = request.get("subagent") is True
        if self._pending_calls:
            caller = self._pending_calls[-1]["call_id"] or caller
            if any(self._last_positions[earlier] > position for earlier in self._subagents):
                is_subagent = True
        self._subagents[thread] = caller if is_subagent else ""
        return self._subagents[thread]

    def _take_request_block(self, block: Event, subagent: str) -> None:
        kind = block.get("kind")
        text = string(block.get("text"))
        if kind in ("system", "user"):
            self.context.append(text)
        if kind == "system" and block.get("name"):
            self.tools[canonical(string(block["name"]))] = None
        elif kind == "result":
            self._take_result(block)
        elif kind == "user" and not self.runner_turns:
            self.say("user", text, subagent=subagent)
        elif kind == "user" and not self._is_runner_turn(text):
            # The runner knows all that the user said, so the agent added this text itself.
            self.say("system", text, subagent=subagent)

    def _is_runner_turn(self, text: str) -> bool:
        text = text.strip()
        return any(turn["text"].strip() == text for turn in self.runner_turns)

    def _take_reply_block(self, block: Event, fields: Event) -> None:
        kind = string(block.get("kind"))
        if kind in ("assistant", "thinking"):
            self.say(kind, string(block.get("text")), **fields)
        elif kind == "call":
            # Some servers give every call the same id.
            self.calls.clear()
            name = string(block.get("name"))
            call = self.call(string(block.get("id")), name, block.get("input"), **fields)
            self._pending_calls.append(call)
            if name in _SCRIPT_TOOLS:
                self.mark_steps_missing("script_calls")
        elif kind == "result":
            self._take_result(block)
        else:
            self.unread(block, **fields)

    def _take_result(self, block: Event) -> None:
        """Give a result to the call that waits for it.

        A result that no call waits for is an old one that the agent has shortened, and is dropped.
        """
        text = string(block.get("text"))
        call_id = string(block.get("id"))
        for index, call in enumerate(self._pending_calls):
            if call["call_id"] in (call_id, ""):
                failed = block.get("failed") or _reports_failure(call, text)
                call.update(text=text, ok=not failed)
                del self._pending_calls[index]
                return


def _reports_failure(call: Event, result: str) -> bool:
    """Tell whether a result's text reports a failure.

    Only the Messages API marks one. Elsewhere, agents say so at the start or the end of the text.
    """
    if call["tool"] == "Bash":
        exit_code = _EXIT_CODE.search(f"{result[:100]} {result[-200:]}")
        if exit_code:
            return exit_code[1] != "0"
    return bool(_ERROR.match(result))


def _has_block(blocks: object, *kinds: str) -> bool:
    return any(block.get("kind") in kinds for block in mappings(blocks))
