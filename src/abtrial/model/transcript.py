"""An agent session, whatever recorded it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from abtrial.model.record import Record

Ending = Literal[
    "completed",
    "timeout",
    "max_turns",
    "budget",
    "agent_error",
    "infra_error",
    "interrupted",
    "variant_error",
]
SCORED_ENDINGS = ("completed", "timeout", "max_turns", "budget", "agent_error")
"""The variant's own outcomes."""
FINISHED_ENDINGS = (*SCORED_ENDINGS, "infra_error")
"""A trial is finished once it is scored, or lost to the infrastructure in all its attempts."""


class Step(Record):
    """One thing that happened. A tool call and its result are one step."""

    step: int
    """Position in the transcript, from 1."""
    kind: Literal["user", "assistant", "thinking", "call", "hook", "system", "error", "unknown"]
    """`system` is text that the harness added; `unknown` keeps an unrecognised event as JSON."""
    text: str = ""
    """What was said; for a call its result, for a hook its output."""
    tool: str = ""
    """A call's canonical tool name, or a hook's event."""
    raw_tool: str = ""
    """The name as the agent wrote it."""
    input: dict[str, Any] = {}
    """A call's arguments. For a user turn that was altered, `said` holds the original."""
    ok: bool | None = None
    """Whether a call or hook succeeded; absent when no result was recorded."""
    skill: str = ""
    """The skill that this step asked for, without its plugin prefix. It was loaded if `ok`."""
    call_id: str = ""
    message_id: str = ""
    """Shared by the steps of one model reply."""
    subagent: str = ""
    """The id of the call that started the subagent; empty on the main thread."""
    model: str = ""
    time: datetime | None = None
    """When it was recorded, if the transcript says. For a call, when it was asked for."""


class Block(Record):
    """A piece of a model's request or reply, whichever wire format carried it."""

    kind: Literal["system", "user", "assistant", "thinking", "call", "result", "unknown"]
    text: str = ""
    id: str = ""
    """That of a call, also on its result."""
    name: str = ""
    input: Any = None
    failed: bool = False
    """The format itself marks the result as an error."""


class Usage(Record):
    """Tokens by kind."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __str__(self) -> str:
        counts = (f"{n} {kind.removesuffix('_tokens')}" for kind, n in self)
        return ", ".join(counts).replace("_", " ")

    def within(self, least: "Usage", most: "Usage") -> bool:
        return all(getattr(least, kind) <= n <= getattr(most, kind) for kind, n in self)


class OpeningRequest(Record):
    """The tokens of a session's first request to a model."""

    usage: Usage
    hour_writes: int = 0
    """The part of its cache writes that lasts an hour."""


class Offered(Record):
    """What the agent said it had at start-up."""

    model: str = ""
    tools: tuple[str, ...] = ()
    """Canonical names."""
    skills: tuple[str, ...] = ()
    """As listed: `plugin:skill`, or a bare name."""
    plugins: tuple[str, ...] = ()
    mcp: dict[str, str] = {}
    """Status by server."""
    errors: tuple[str, ...] = ()
    sent: str | None = Field(None, exclude=True)
    """Where the requests are known and the agent lists nothing: all that it told the model."""


class Transcript(Record):
    """A session. What its file does not tell is `None`, never zero."""

    format: str
    steps: tuple[Step, ...] = ()
    ending: Ending = "completed"
    """By the transcript's own account. The cause that the runner recorded outranks it."""
    reason: str = ""
    own_fault: bool = False
    """The record names a cause that is the variant's, such as a request that the API refused."""
    session_id: str | None = None
    agent_version: str | None = None
    offered: Offered | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    opening_requests: dict[tuple[str, bool], OpeningRequest] = Field({}, exclude=True)
    """By model, and by whether a subagent sent it. Empty if the record has only totals."""
    duration_s: float | None = None
    steps_missing: bool = False
    """The record leaves out what the agent did, so nothing may be scored from its steps."""
    flags: tuple[str, ...] = ()
    """Caveats, such as a last line that was cut. See `model.flags`."""

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "call"]

    @property
    def shows_calls(self) -> bool:
        """Whether an absence of calls means that there were none."""
        blind = self.format == "text" or "no_tools_offered" in self.flags
        return not (blind or self.steps_missing)

    @property
    def replies(self) -> list[Step]:
        """What the main agent's model said and called."""
        return [s for s in self.steps if s.kind in ("assistant", "call") and not s.subagent]

    @property
    def answered(self) -> bool:
        """Whether there is any sign of a reply from the model: a step, or a token."""
        spoke = any(step.kind in ("assistant", "thinking", "call") for step in self.steps)
        return spoke or self.usage not in (None, Usage())

    @property
    def skills(self) -> tuple[str, ...] | None:
        """The skills whose text reached the model, in order; `None` if the record cannot tell."""
        if not self.shows_calls:
            return None
        return tuple(dict.fromkeys(step.skill for step in self.steps if step.skill and step.ok))

    @property
    def final(self) -> str:
        """The main agent's last text."""
        said = (s.text for s in reversed(self.steps) if s.kind == "assistant" and not s.subagent)
        return next(said, "")


def total(usages: Iterable[Usage]) -> Usage:
    listed = list(usages)
    return Usage(**{key: sum(getattr(u, key) for u in listed) for key in Usage.model_fields})
