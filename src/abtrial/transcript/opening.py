"""The first requests of a session, whose prompt cache only other sessions can have filled."""

from abtrial.model.transcript import OpeningRequest, Usage
from abtrial.text import storable
from abtrial.transcript.draft import Draft


def note_request(
    draft: Draft, model: str, subagent: str, usage: Usage, hour_writes: int = 0
) -> None:
    """Keep a request's tokens if it is the first to its model that reports a prompt."""
    if not (usage.input_tokens or usage.cache_read_tokens or usage.cache_write_tokens):
        return
    name = storable(model)
    opening = draft.facts.setdefault("opening_requests", {})
    if (name, bool(subagent)) not in opening:
        opening[name, bool(subagent)] = OpeningRequest(usage=usage, hour_writes=hour_writes)
