"""A way of writing transcripts."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from abtrial.model.transcript import Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import Event, TranscriptSource


class Finish:
    """Follows a stream of events, to tell an agent that is done but has not exited."""

    def __init__(self) -> None:
        self.reached = False
        self._held = b""

    def feed(self, chunk: bytes) -> None:
        *lines, held = (self._held + chunk).split(b"\n")
        self._held = held[: 1 << 20]
        for line in lines:
            if line.startswith(b"{"):
                with suppress(ValueError, RecursionError):
                    self.see(json.loads(line))

    def see(self, event: Event) -> None:
        """Set `reached`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Format:
    recognises: Callable[[Event], bool]
    """Whether an event, or a whole document, can only be of this format."""
    read: Callable[[TranscriptSource], Transcript]
    """Must not raise, whatever the source holds."""
    finish: type[Finish] | None = None
    keeps_call_ids: bool = False
    """Its calls bear the ids that the model gave them, so the gateway's log can confirm each."""
    from_gateway: bool = False
    """The gateway writes it in place of the agent's stdout, so it is no witness to the gateway."""


def read_text(source: TranscriptSource) -> Transcript:
    draft = Draft()
    for turn, text in source.pieces:
        draft.begin(turn)
        draft.say("assistant", text.replace("\r\n", "\n").strip())
    return draft.finish("text")
