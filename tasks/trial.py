"""One parent task per trial, and its five stages as child tasks."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from abtrial.model.run import Trial
from abtrial.running.lease import Lease, complete_leased
from abtrial.store.folder import RunFolder
from abtrial.text import printable
from abtrial.trial.attempts import Outcome, complete_trial
from abtrial.trial.provision import RunContext, provision
from abtrial.trial.run_trial import run_trial
from abtrial.trial.score import extract_metrics, judge, reconcile

TRIAL_NAME = "{variant} · {seed} · {repeat}"


class Handoff:
    """A stage's record, which Prefect does not look into.

    It would know the record's tuples and dicts by their addresses, and draw false edges once
    those were used again.
    """

    def __init__(self, record: Any) -> None:
        self.record = record


def _task(name: str, stage: Callable[[Any, Any], Any]) -> Task[..., Any]:
    # Nothing is cached or persisted: Prefect would answer equal calls with one sample.
    @task(name=name, task_run_name=name + " · {label}", cache_policy=NO_CACHE, persist_result=False)
    def stage_task(label: str, context: Any, given: Handoff) -> Handoff:
        return Handoff(stage(context, given.record))

    stage_task.task_key = name
    return stage_task


TASKS: dict[object, Task[..., Any]] = {
    provision: _task("provision-container", provision),
    run_trial: _task("run-trial", run_trial),
    extract_metrics: _task("extract-metrics", extract_metrics),
    judge: _task("judge", judge),
    reconcile: _task("reconcile", reconcile),
}
_TASK_NAMES = {"trial", *(each.name for each in TASKS.values())}


def _worth_logging(record: logging.LogRecord) -> bool:
    """Prefect logs each task's success, which its state shows already. Six a trial are slow."""
    ours = getattr(record, "task_name", "") in _TASK_NAMES
    return not (ours and record.msg == "Finished in state Completed()")


logging.getLogger("prefect.task_runs").addFilter(_worth_logging)


class AsTasks:
    """Calls a trial's stages as tasks. Prefect draws an edge from the one that made a record."""

    def __init__(self, trial: Trial) -> None:
        self._label, self._last = TRIAL_NAME.format(**dict(trial)), Handoff(None)

    def __call__(self, stage: Callable[[Any, Any], Any], context: Any, record: Any) -> Any:
        given = self._last if self._last.record is record else Handoff(record)
        self._last = TASKS[stage](self._label, context, given)
        return self._last.record


def _logged(trial: Trial, outcome: Outcome) -> Outcome:
    ending = ": ".join(filter(None, (outcome.ending, outcome.reason)))
    get_run_logger().info("%s", printable(f"Trial {trial.id} ended as {ending}"))
    return outcome


@task(name="trial", task_run_name=TRIAL_NAME, cache_policy=NO_CACHE, persist_result=False)
def local_trial(
    data: str, run_id: str, variant: str, seed: str, repeat: int, chase: bool, first: bool
) -> Outcome:
    """A container's whole life stays within this task, which takes and gives plain data."""
    worker = RunContext.of(RunFolder(Path(data), run_id))
    trial = Trial(run_id=run_id, variant=variant, seed=seed, repeat=repeat, chase=chase)
    return _logged(trial, complete_trial(worker, trial, first, AsTasks(trial)))


@task(name="trial", task_run_name=TRIAL_NAME, cache_policy=NO_CACHE, persist_result=False)
def remote_trial(
    lease: Lease, variant: str, seed: str, repeat: int, chase: bool, first: bool
) -> Outcome:
    """The same on a Dask worker."""
    trial = Trial(run_id=lease.run_id, variant=variant, seed=seed, repeat=repeat, chase=chase)
    return _logged(trial, complete_leased(lease, trial, first, AsTasks(trial)))
