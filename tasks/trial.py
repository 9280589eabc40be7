"""A trial's five stages as tasks. `flows/trial.py` calls them in order.

No task is cached or persisted, because Prefect would answer a trial's repeats with one sample.
Each takes a `label`, which names the trial in Prefect's UI.
"""

from typing import Generic, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE

from abtrial.model.evidence import Evidence, Scored
from abtrial.model.results import TrialResult
from abtrial.model.run import Trial
from abtrial.trial import score
from abtrial.trial.context import RunContext
from abtrial.trial.provision import Provisioned, provision
from abtrial.trial.run_trial import run_trial as run_agent
from abtrial.trial.score import Scorer

RecordType = TypeVar("RecordType")


class Handoff(Generic[RecordType]):
    """One stage's record on its way to the next, in a wrapper that Prefect does not look into.

    Prefect draws an edge from the task that returned an object to each task that is given it. It
    would identify a record's tuples and dicts by their addresses, and draw false edges once
    Python used those addresses again.
    """

    def __init__(self, record: RecordType) -> None:
        self.record = record


@task(
    name="provision-container",
    task_run_name="provision-container · {label}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def provision_container(
    label: str, context: RunContext, trial: Handoff[Trial]
) -> Handoff[Provisioned]:
    """Start a fresh sandbox with the variant in it. The caller must close its `resources`."""
    return Handoff(provision(context, trial.record))


@task(
    name="run-trial",
    task_run_name="run-trial · {label}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def run_trial(label: str, context: RunContext, sandbox: Handoff[Provisioned]) -> Handoff[Evidence]:
    """Run the agent and the seed's `verify` commands, and save what they leave behind."""
    return Handoff(run_agent(context, sandbox.record))


@task(
    name="extract-metrics",
    task_run_name="extract-metrics · {label}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def extract_metrics(label: str, scorer: Scorer, evidence: Handoff[Evidence]) -> Handoff[Scored]:
    """Score the rules, the `verify` commands and the metrics."""
    return Handoff(score.extract_metrics(scorer, evidence.record))


@task(
    name="judge",
    task_run_name="judge · {label}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def judge(label: str, scorer: Scorer, measured: Handoff[Scored]) -> Handoff[Scored]:
    """Have a model score the rubric and the seed's statements from the blinded transcript."""
    return Handoff(score.judge(scorer, measured.record))


@task(
    name="reconcile",
    task_run_name="reconcile · {label}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def reconcile(label: str, scorer: Scorer, judged: Handoff[Scored]) -> Handoff[TrialResult]:
    """Check the witnesses against each other, and turn the trial into rows for the lake."""
    return Handoff(score.reconcile(scorer, judged.record))
