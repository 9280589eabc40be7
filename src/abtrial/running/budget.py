"""The cap that each command sets when the user has set none."""

from abtrial.gateway.money import SpendLedger
from abtrial.model.budget import Budget, given_budget, with_budget, with_default_budget
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run
from abtrial.running.cost import estimate_judging, estimate_run, newest_real_run
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake


def with_run_cap(experiment: Experiment, lake: Lake, growing: bool, spent: float = 0) -> Experiment:
    """Return the experiment with the default cap for its size, unless the user has chosen.

    The size of a run that is `growing`, round by round, is its cap on trials.
    """
    if given_budget(experiment) or experiment.budget_origin == "lifted":
        return experiment
    estimate = estimate_run(experiment, lake, newest_real_run(experiment, lake)).toward_caps
    if growing and experiment.limits.max_trials:
        fixed_trials = len(experiment.variants) * len(experiment.seeds) * experiment.repeats
        estimate *= experiment.limits.max_trials / fixed_trials
    return with_default_budget(experiment, estimate, spent)


def with_resumed_cap(
    experiment: Experiment, run: Run, folder: RunFolder, growing: bool
) -> Experiment:
    """Return the experiment that `run` goes on with. A default cap grows only with the plan."""
    lake = Lake(folder.data)
    if experiment.budget_origin != "default":
        # A run of an older release may have no cap at all.
        return with_run_cap(experiment, lake, growing, spent=SpendLedger(folder).total())
    before = run.experiment
    same_trials = experiment.limits.max_trials == before.limits.max_trials
    if same_trials and experiment.repeats == before.repeats:
        return experiment
    resized = with_run_cap(experiment, lake, growing)
    if (resized.limits.budget_usd or 0) > (experiment.limits.budget_usd or 0):
        return resized
    return experiment


def with_judging_cap(
    experiment: Experiment, budget: Budget | None, trials: int, spent: float = 0
) -> Experiment:
    """Return the experiment capped for judging so many trials, on top of what it has `spent`."""
    if budget is not None or given_budget(experiment):
        return with_budget(experiment, budget)
    return with_default_budget(experiment, estimate_judging(experiment, trials), spent)
