"""A way of writing transcripts."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from abtrial.model.transcript import Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import TranscriptSource
from abtrial.transcript.values import Event

_MAX_PARTIAL_LINE = 1 << 20


class FinishDetector:
    """Follows a stream of events, to notice an agent that is done but has not exited."""

    def __init__(self) -> None:
        self.reached = False
        self._partial_line = b""

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk of the agent's stdout, which may end in the middle of a line."""
        *lines, partial_line = (self._partial_line + chunk).split(b"\n")
        self._partial_line = partial_line[:_MAX_PARTIAL_LINE]
        for line in lines:
            if line.startswith(b"{"):
                with suppress(ValueError, RecursionError):
                    self.take(json.loads(line))

    def take(self, event: Event) -> None:
        """Update `reached` from the next event."""
        raise NotImplementedError


@dataclass(frozen=True)
class Format:
    """How to recognise and read one kind of transcript."""

    recognises: Callable[[Event], bool]
    """Whether an event, or a whole document, can only be of this format."""
    read: Callable[[TranscriptSource], Transcript]
    """The reader. It must not raise, whatever the source holds."""
    finish: type[FinishDetector] | None = None
    keeps_call_ids: bool = False
    """Its calls keep the ids that the model gave them, so the gateway's log can confirm each."""
    from_gateway: bool = False
    """The gateway writes it in place of the agent's stdout, so it cannot check the gateway."""


def read_text(source: TranscriptSource) -> Transcript:
    """Read plain output, taking all that follows each user turn as the agent's answer."""
    draft = Draft()
    for turn, text in source.pieces:
        draft.begin_turn(turn)
        draft.say("assistant", text.replace("\r\n", "\n").strip())
    return draft.finish("text")
