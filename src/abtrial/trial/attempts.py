"""What happens between a trial's stages: which attempt counts, and when the run must stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from abtrial.errors import AbtrialError, RunStopped, remedy_for
from abtrial.model.endings import Ending
from abtrial.model.evidence import Evidence, read_log
from abtrial.model.results import TrialResult
from abtrial.model.run import Attempt, Trial
from abtrial.sandbox.relay import SandboxLost
from abtrial.sandbox.session import ExecServerDied
from abtrial.trial.context import INTERRUPTED, RunContext
from abtrial.trial.run_trial import save_attempt
from abtrial.trial.score import extract_metrics, judge, reconcile

SANDBOX_FAILURES = (SandboxLost, ExecServerDied)
"""The errors that cost one attempt, and leave the rest of the run alone."""


@dataclass(frozen=True)
class Outcome:
    """What the flow needs to know of a trial. Its results are in the lake."""

    ending: Ending
    reason: str = ""
    stop: str | None = None
    """Why the whole run must stop."""


@contextmanager
def stopping_run_on_error(context: RunContext, trial: Trial) -> Iterator[None]:
    """Turn an error that would fail every trial into a stop of the run.

    However the trial ends, the others that wait for it are released.
    """
    try:
        yield
    except AbtrialError as error:
        context.gateway.stop(str(error))
    except OSError as error:
        context.gateway.stop(f"A file could not be written or read: {error}. {remedy_for(error)}")
    finally:
        context.block.leave(trial)


def earlier_evidence(context: RunContext, trial: Trial) -> Evidence | None:
    """Return an attempt that only has to be scored: this run's own, or a reused run's."""
    if context.earlier and not context.folder.attempts(trial):
        context.reuse(trial)
    if not context.folder.attempts(trial):
        return None
    evidence = context.scorer.evidence(trial)
    if not evidence.scorable:
        return None
    context.block.leave(trial)
    return evidence


def record_sandbox_failure(context: RunContext, trial: Trial, error: Exception) -> Evidence:
    """Save the record of an attempt whose sandbox failed, and return its evidence."""
    ending: Ending = "infra_error"
    reason = str(error) or "the sandbox did not start"
    if context.aborted:
        ending = "interrupted"
        reason = INTERRUPTED
    attempt = Attempt(ending=ending, reason=reason, format="text", started_at=datetime.now(UTC))
    save_attempt(context, context.folder.attempts(trial)[-1], attempt)
    context.sandbox.check()
    return context.scorer.evidence(trial)


def stop_if_variant_is_broken(context: RunContext, evidence: Evidence) -> None:
    attempt = evidence.attempt
    if attempt.ending == "variant_error":
        context.gateway.stop(f"Variant {evidence.trial.variant} is broken: {attempt.reason}")


def require_judge_answered(evidence: Evidence) -> None:
    """Raise `RunStopped` if every request to the judge failed, and not for its content."""
    requests = [entry for entry in read_log(evidence.folder.gateway_log) if entry.role == "judge"]
    if not requests:
        return
    for request in requests:
        # That the judge will not take one transcript says nothing of the others.
        if not request.error or request.failure in ("too_long", "filtered"):
            return
    raise RunStopped(f"The judge does not answer: {requests[-1].error}. Check `judge`.")


def stage_scored(context: RunContext, result: TrialResult) -> None:
    """Put a scored trial's rows in the lake, unless the run was aborted while it was scored."""
    if context.aborted:
        # The abort may have killed the processes that ran its rules.
        raise RunStopped(INTERRUPTED)
    context.lake.stage(context.run.run_id, result)


def stage_unscored(context: RunContext, evidence: Evidence) -> None:
    """Put the rows of a trial that cannot be scored in the lake, with every score absent."""
    scorer = context.scorer
    result = reconcile(scorer, judge(scorer, extract_metrics(scorer, evidence)))
    # A trial's steps are written only once, and `resume` will run this one again.
    context.lake.stage(context.run.run_id, result.model_copy(update={"steps": ()}))
