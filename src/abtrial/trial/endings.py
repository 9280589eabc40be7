"""How an attempt ended: one table over what the gateway and the sandbox saw.

Only a failure that they saw, and that no request's content caused, is the infrastructure's, and
only that is tried again. The agent's own account comes last, and can never buy another attempt.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from abtrial.conversation.session import AgentSession
from abtrial.model.evidence import read_log
from abtrial.model.failures import Failure
from abtrial.model.flags import flag
from abtrial.model.run import Exchange
from abtrial.model.transcript import SCORED_ENDINGS, Ending, Transcript
from abtrial.scoring.witnesses.offered import variant_faults

MAX_TURNS_EXIT = 98
"""How an agent reports that ending when the gateway writes its transcript."""


@dataclass(frozen=True)
class AttemptFacts:
    """The facts of one attempt."""

    proven: bool
    """Whether the variant has had a healthy trial."""
    answered: bool
    """Whether the model replied to any request."""
    failure: Failure | None = None
    """The infrastructure's, with no answer after it."""
    rejection: Failure | None = None
    """The latest that a request's own content caused."""
    faults: Mapping[Ending, str] = field(default_factory=dict)
    """Why the gateway, the sandbox or the conversation stopped the agent."""
    wiring: Sequence[str] = ()
    """What of the variant did not reach the agent."""
    own: Ending = "completed"
    """The transcript's account, once the exit code has had its say."""
    own_reason: str = ""

    @property
    def all_failed(self) -> bool:
        return not self.answered and bool(self.failure or self.rejection)


class EndingRule(NamedTuple):
    ending: Ending
    when: str
    reason: Callable[[AttemptFacts], str | None]
    """`None` if the row does not apply."""


def _stopped_as(ending: Ending) -> Callable[[AttemptFacts], str | None]:
    return lambda seen: seen.faults.get(ending)


def _reported_as(ending: Ending) -> Callable[[AttemptFacts], str | None]:
    return lambda seen: seen.own_reason if seen.own == ending else None


def _not_wired(seen: AttemptFacts) -> str | None:
    return "\n".join(seen.wiring) if seen.wiring and not seen.proven else None


def _never_accepted(seen: AttemptFacts) -> str | None:
    last = seen.failure or seen.rejection
    if seen.proven or seen.answered or not last or last.kind not in ("rejected", "unavailable"):
        return None
    return f"its request was refused: {last.error}. Check `model`, `settings` and `headers`."


def _left_failed(seen: AttemptFacts) -> str | None:
    """Also if the agent finished: it may have taken the error, or half a reply, for an answer."""
    return f"the model endpoint failed: {seen.failure.error}" if seen.failure else None


def _all_rejected(seen: AttemptFacts) -> str | None:
    if seen.answered or not seen.rejection:
        return None
    return f"the endpoint refused the request: {seen.rejection.error}"


TABLE = (
    EndingRule(
        "interrupted", "You stopped the run, or its budget or key did", _stopped_as("interrupted")
    ),
    EndingRule(
        "variant_error",
        "Before the variant's first healthy trial: a plugin, skill, hook or command did not start",
        _not_wired,
    ),
    EndingRule(
        "variant_error",
        "Before its first healthy trial: every request was malformed, or its model is not served",
        _never_accepted,
    ),
    EndingRule("budget", "The agent reached `limits.trial_budget_usd`", _stopped_as("budget")),
    EndingRule(
        "infra_error",
        "The gateway gave up on a request, the simulated user or `augment` failed, "
        "or the run was paused for more than 30 s",
        _stopped_as("infra_error"),
    ),
    EndingRule(
        "infra_error",
        "A request failed through no fault of its content, and no later one was answered",
        _left_failed,
    ),
    EndingRule(
        "completed", "`limits.trigger_turns`: its choice was plain", _stopped_as("completed")
    ),
    EndingRule("timeout", "`limits.timeout_s` or `limits.idle_s` ran out", _stopped_as("timeout")),
    EndingRule(
        "agent_error",
        "The agent broke a limit of its sandbox, or said what the simulated user's model refuses",
        _stopped_as("agent_error"),
    ),
    EndingRule("agent_error", "Every request was malformed, too long or filtered", _all_rejected),
    EndingRule(
        "max_turns", "The agent reports that it reached `max_turns`", _reported_as("max_turns")
    ),
    EndingRule(
        "budget", "The agent reports that it reached a budget of its own", _reported_as("budget")
    ),
    EndingRule("completed", "The agent finished, and exited with 0", _reported_as("completed")),
    EndingRule(
        "agent_error",
        "Anything else: a crash, a blocking hook, an API error that only the agent reports",
        lambda seen: seen.own_reason,
    ),
)
"""The first row that applies gives the ending."""


def decide(seen: AttemptFacts) -> tuple[Ending, str]:
    reasons = ((row.ending, row.reason(seen)) for row in TABLE)
    return next((ending, reason) for ending, reason in reasons if reason is not None)


class Ended(NamedTuple):
    ending: Ending
    reason: str
    flags: tuple[str, ...]
    healthy: bool
    """Whether it proves the variant's wiring. From then on, its faults are outcomes."""


def ending_of(session: AgentSession, transcript: Transcript, proven: bool) -> Ended:
    model, own = session.model, transcript.ending
    if model.recorder and session.exit_code == MAX_TURNS_EXIT:
        own, own_reason = "max_turns", "it reached its own limit of turns"
    elif own in ("max_turns", "budget") or (own == "completed" and session.exit_code == 0):
        own_reason = transcript.reason
    else:
        told = own in ("agent_error", "infra_error") and transcript.reason
        own, own_reason = "agent_error", told or _exit(session)
    seen = AttemptFacts(
        proven=proven,
        answered=model.answered,
        failure=model.failure,
        rejection=model.rejection,
        faults=dict(model.faults),
        wiring=() if proven else _wiring_faults(session, transcript),
        own=own,
        own_reason=own_reason,
    )
    ending, reason = decide(seen)
    flags = _flags(read_log(session.folder.gateway_log), ending in SCORED_ENDINGS)
    if transcript.ending == "infra_error" and ending == "agent_error" and not flags:
        flags = (flag("api_error_unseen"),)
    return Ended(ending, reason, flags, ending in SCORED_ENDINGS and not seen.all_failed)


def _flags(exchanges: Sequence[Exchange], scored: bool) -> tuple[str, ...]:
    """The failures that reached the agent, whether or not it recovered."""
    flags = []
    for exchange in exchanges:
        if exchange.kind != "model":
            continue
        if exchange.stop == "refused":
            flags.append(flag("model_refused"))
        elif "filtered" in (exchange.stop, exchange.failure):
            flags.append(flag("content_filtered"))
        elif exchange.failure == "too_long":
            flags.append(flag("request_rejected", "too long"))
        elif exchange.failure == "rejected":
            flags.append(flag("request_rejected", "malformed"))
        elif scored and exchange.failure in ("cut", "exhausted", "unavailable"):
            flags.append(flag("request_lost"))
    return tuple(dict.fromkeys(flags))


def _wiring_faults(session: AgentSession, transcript: Transcript) -> list[str]:
    model, variant = session.model, session.variant
    faults = variant_faults(variant, transcript)
    crashed = session.exit_code and not (model.faults or model.failure or model.rejection)
    cannot_run = session.exit_code in (126, 127)
    telling = cannot_run or not session.agent.may_fail_silently
    if session.unstartable:
        faults.append(session.unstartable)
    elif crashed and telling and not session.folder.stdout.stat().st_size:
        faults.append(f"the agent did not start: {_exit(session)}")
    elif model.recorder and not (
        model.answered or model.faults or model.failure or model.rejection
    ):
        variable = next(iter(model.provider.client_env("", None)))
        faults.append(
            "its transcript comes from the gateway, but it sent no request there "
            f"({_exit(session)}). Have its `command` take the model's address from ${variable}."
        )
    return faults


def _exit(session: AgentSession) -> str:
    if session.exit_code in (-9, 137):
        return "it was killed, most likely for want of memory (`limits.memory_mb`)"
    if not session.turns:
        return "it was never spoken to"
    said = session.folder.stderr.read_bytes()[-500:].decode(errors="replace").strip()
    how = f"it exited with code {session.exit_code}" if session.exit_code else "it gave no result"
    return f"{how}: {said}" if said else how
