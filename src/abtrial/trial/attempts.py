"""One trial, through its five stages. Each leaves its results on disk before the next begins."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, TypeVar

from abtrial.errors import AbtrialError, RunStopped, remedy_for
from abtrial.model.evidence import Evidence, read_log
from abtrial.model.run import Attempt, Trial
from abtrial.model.transcript import Ending
from abtrial.sandbox.relay import SandboxLost
from abtrial.sandbox.session import ExecServerDied
from abtrial.trial.provision import INTERRUPTED, RunContext, provision
from abtrial.trial.run_trial import run_trial, save_attempt
from abtrial.trial.score import extract_metrics, judge, reconcile

Context = TypeVar("Context")
Given = TypeVar("Given")
Made = TypeVar("Made")


class Caller(Protocol):
    """How a stage is called: directly, or as a Prefect task."""

    def __call__(
        self, stage: Callable[[Context, Given], Made], context: Context, record: Given, /
    ) -> Made: ...


def directly(stage: Callable[[Context, Given], Made], context: Context, record: Given) -> Made:
    return stage(context, record)


@dataclass(frozen=True)
class Outcome:
    """What the flow needs to know of a trial. Its results are in the lake."""

    ending: Ending
    reason: str = ""
    stop: str | None = None
    """Why the whole run must stop."""


def complete_trial(
    worker: RunContext, trial: Trial, first: bool, call: Caller = directly
) -> Outcome:
    """Run the agent unless an earlier attempt finished, then score. Failures are data.

    In a variant's `first` trial, a judge that does not answer stops the run.
    """
    gateway = worker.gateway
    try:
        if evidence := _attempt_until_ended(worker, trial, call):
            _score(worker, evidence, first, call if evidence.scorable else directly)
            return Outcome(evidence.attempt.ending, evidence.attempt.reason, gateway.stopped)
    except AbtrialError as error:
        gateway.stop(str(error))
    except OSError as error:
        gateway.stop(f"A file could not be written or read: {error}. {remedy_for(error)}")
    finally:
        worker.block.leave(trial)
    return Outcome("interrupted", stop=gateway.stopped)


def _attempt_until_ended(worker: RunContext, trial: Trial, call: Caller) -> Evidence | None:
    if worker.earlier and not worker.folder.attempts(trial):
        worker.reuse(trial)
    if worker.folder.attempts(trial) and (earlier := worker.scorer.evidence(trial)).scorable:
        worker.block.leave(trial)
        return earlier
    evidence = None
    for _ in range(worker.run.experiment.limits.attempts):
        with worker.slots:
            if worker.gateway.must_stop():
                break
            evidence = _attempt(worker, trial, call)
        if evidence.attempt.ending == "variant_error":
            worker.gateway.stop(f"Variant {trial.variant} is broken: {evidence.attempt.reason}")
        if evidence.attempt.ending != "infra_error":
            break
    return evidence


def _attempt(worker: RunContext, trial: Trial, call: Caller) -> Evidence:
    try:
        ready = call(provision, worker, trial)
        with ready.resources:
            return call(run_trial, worker, ready)
    except (SandboxLost, ExecServerDied) as error:
        ending: Ending = "interrupted" if worker.aborted else "infra_error"
        reason = INTERRUPTED if worker.aborted else str(error) or "the sandbox did not start"
        lost = Attempt(ending=ending, reason=reason, format="text", started_at=datetime.now(UTC))
        save_attempt(worker, worker.folder.attempts(trial)[-1], lost)
        worker.sandbox.check()
        return worker.scorer.evidence(trial)


def _score(worker: RunContext, evidence: Evidence, first: bool, call: Caller) -> None:
    measured = call(extract_metrics, worker.scorer, evidence)
    judged = call(judge, worker.scorer, measured)
    if first:
        asked = [e for e in read_log(evidence.folder.gateway_log) if e.role == "judge"]
        # A transcript that it will not take says nothing of the others.
        if asked and all(e.error and e.failure not in ("too_long", "filtered") for e in asked):
            raise RunStopped(f"The judge does not answer: {asked[-1].error}. Check `judge`.")
    result = call(reconcile, worker.scorer, judged)
    if not evidence.scorable:  # steps are written once, and `resume` will run it again
        result = result.model_copy(update={"steps": ()})
    elif worker.aborted:  # the rules' processes may have been ended under it
        raise RunStopped(INTERRUPTED)
    worker.lake.stage(evidence.trial.run_id, result)
