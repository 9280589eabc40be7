"""Comparing the variants of a stored run."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from abtrial.analysis.choices import CompareOptions, arms_compared, margins, roles
from abtrial.analysis.compare import Sequential, compare_dataset, decisions_of, rulings_of
from abtrial.analysis.dataset import Dataset, clusters, off_scale
from abtrial.analysis.notices import run_notices
from abtrial.analysis.trust import agreement, run_warnings
from abtrial.comparing.audit import audited
from abtrial.comparing.doubt import held_to, rereadings
from abtrial.comparing.retries import Tries, earlier_tries
from abtrial.comparing.stored import StoredRun, read_run
from abtrial.errors import InputError
from abtrial.explain.actions import Actions
from abtrial.explain.activation import activation
from abtrial.explain.changes import SetupFiles
from abtrial.explain.explainers import explained, next_steps
from abtrial.explain.features import ActionsByTrial, read_conduct
from abtrial.explain.latency import latencies
from abtrial.model.checks import Analysis
from abtrial.model.comparison import Bayes, Comparison, Decision
from abtrial.model.results import GateRow
from abtrial.model.run import Run
from abtrial.schedulers.until_decided.rounds import pool_of, replay, rules_of
from abtrial.schedulers.until_decided.sequential import DEARER, SequentialTest, next_round
from abtrial.stats.verdict import Criteria
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.text import pluralize, some

MORE_TRIALS = 200
"""Enough to settle most doubts: a fall from 100% to 89% takes about 70 after a fixed run."""
UNGATED = GateRow(
    outcome="unfinished",
    kind="run",
    status="invalid",
    sentence="The night has not been gated. `abtrial resume` or the next `nightly` finishes it.",
)


def compare_run(
    lake: Lake,
    run_id: str,
    choices: CompareOptions | None = None,
    *,
    by: Collection[str] = (),
    bayes: Bayes = "auto",
) -> Comparison:
    """The run as it stands, staged trials included. `choices` stands in for the other options."""
    stored, choices = load_run(lake, run_id), choices or CompareOptions(by=by, bayes=bayes)
    comparison = compare_stored(stored, conduct_of(lake, stored.run), choices, lake.data)
    if not stored.run.night:
        return comparison
    gated = lake.revision(run_id) and not lake.staged(run_id)
    return comparison.model_copy(
        update={"night": tuple(lake.gates(run_id) if gated else [UNGATED])}
    )


def conduct_of(lake: Lake, run: Run) -> ActionsByTrial:
    actions = Actions(run)
    return lake.read(lambda snapshot: read_conduct(snapshot, actions), run.run_id)


def setups_of(data: Path, run: Run) -> dict[str, SetupFiles]:
    inputs, variants = RunFolder(data, run.run_id).inputs, run.experiment.variants
    return (
        {} if run.imported else {name: SetupFiles(each, inputs) for name, each in variants.items()}
    )


def load_run(lake: Lake, run_id: str) -> StoredRun:
    # Trials that are staged belong to the plan in the run's folder, which may have been extended.
    folder = RunFolder(lake.data, run_id)
    live = lake.staged(run_id) and folder.exists
    run = folder.read() if live else lake.run(run_id)
    stored = lake.read(lambda snapshot: read_run(snapshot, run), run_id)
    if not any(trial.ending for trial in stored.trials):
        raise NothingYet(f"Run {run_id} has no finished trial. Try `abtrial resume {run_id}`.")
    return stored


class NothingYet(InputError):
    """Zero trials never make a table. The exit code is that of an unfinished run."""

    exit_code = 3


def compare_stored(
    stored: StoredRun, conduct: ActionsByTrial, choices: CompareOptions, folder: Path
) -> Comparison:
    """Choices that depart from the run's own plan make the verdict post hoc."""
    experiment = stored.run.experiment
    control = choices.control or experiment.control
    variants = arms_compared(
        control, choices.variant, experiment.variants, f"Run {stored.run.run_id}"
    )
    changes = []
    if variants[0] != experiment.control:
        changes.append(f"the control was changed to {variants[0]}")
    if len(variants) < len(experiment.variants):
        changes.append(f"{variants[1]} was singled out")
    stored = stored.of(*variants)
    data = stored.dataset()
    present = (variants[0], *(variant for variant in variants[1:] if variant in data.variants))
    data = replace(data, control=variants[0], variants=present)
    comparison = compare_planned(stored, data, choices, folder, changes)
    if tries := _tries_of_shipped(comparison, stored.run, folder):
        data = replace(data, tried={variant: own.seeds for variant, own in tries.items()})
        for variant, own in tries.items():
            if own.runs and not own.confirmed:
                earlier = pluralize(len(own.runs), "earlier run")
                changes.append(f"{variant} was tried again on the same seeds as in {earlier}")
        comparison = compare_planned(stored, data, choices, folder, changes)
    comparison = explained(comparison, stored, conduct, setups_of(folder, stored.run))
    return comparison.model_copy(update={"next_steps": tuple(next_steps(comparison, stored.run))})


def _tries_of_shipped(comparison: Comparison, run: Run, folder: Path) -> dict[str, Tries]:
    """Return the earlier tries of each variant that ships and has any."""
    tries = {}
    for variant, verdict in comparison.verdicts.items():
        if verdict == "ship":
            arms = (comparison.control, variant)
            tries[variant] = earlier_tries(Lake(folder), run, *arms, comparison.analysis)
    return {variant: own for variant, own in tries.items() if own.runs}


def compare_planned(
    stored: StoredRun, data: Dataset, choices: CompareOptions, folder: Path, changes: list[str]
) -> Comparison:
    """Compare `data`, which holds the stored trials, under their run's plan and the choices."""
    planned = stored.run.experiment.analysis
    checks, analysis = choices.apply(data.checks, planned)
    for name, check in checks.items():
        if check.not_applicable != data.checks[name].not_applicable:
            raise InputError(
                f"The seeds that `{name}` skips are part of how it is scored. Change them in its "
                "rule or rubric, and use `abtrial rescore`."
            )
        if check != data.checks[name] and off_scale(check, data.values[name]).any():
            raise InputError(
                f"The scores of `{name}` do not fit the type {check.type}. Correct it."
            )
    if choices.columns:
        raise InputError("--column names the columns of a results file. Drop it for a run.")
    if analysis.cluster_by and analysis.cluster_by != planned.cluster_by:
        data.tag_values(analysis.cluster_by)  # refuses a tag that no seed has
    chosen = replace(data, checks=checks)
    if _rule(chosen, analysis) != _rule(data, planned):
        changes = [*changes, "the analysis was changed from the run's own plan"]
    own_plan = data.control == stored.run.experiment.control and not stored.run.imported
    contests = _replayed(stored, chosen, analysis) if own_plan else {}
    comparison = compare_dataset(
        chosen, analysis, choices, stored.alpha, folder, _sequence(stored.run, contests)
    )
    decisions = {
        name: _with_command(decision, stored, contests.get(name))
        for name, decision in comparison.decisions.items()
    }
    comparison = comparison.model_copy(update={"decisions": decisions})
    criteria = Criteria(max(1, len(data.treatments)), analysis.scope, stored.alpha)
    for again in rereadings(stored, chosen, analysis):
        replayed = _replayed(again.stored, again.data, analysis) if own_plan else {}
        second = rulings_of(again.data, analysis, criteria, _sequence(stored.run, replayed))
        comparison = held_to(comparison, again, second)
    unfinished = stored.unfinished
    if own_plan and stored.run.growing and not unfinished:
        due = next_round(contests_of(stored, chosen, analysis))
        unfinished = due.trials if due else 0
    run, units = stored.run, clusters(data.tags, analysis.cluster_by)
    comparison = comparison.model_copy(
        update={
            "source": run.run_id,
            "run_id": run.run_id,
            "experiment": run.experiment.name,
            "hypothesis": run.experiment.hypothesis,
            "rehearsal": run.rehearsal,
            "unfinished": unfinished,
            "post_hoc": (*run.post_hoc, *changes),
            "stopped_early": run.stopped_early or _stopped(run, comparison),
            "trial_counts": stored.counts(),
            "agreement": tuple(agreement(stored, data.variants)),
            "activation": tuple(activation(stored, data.variants)),
            "latency": tuple(latencies(stored, data.variants, units)),
            "notices": (*run_notices(stored, chosen, analysis), *comparison.notices),
        }
    )
    if own_plan or stored.run.imported:
        comparison = audited(comparison, stored, replace(chosen, cluster_by=analysis.cluster_by))
    warnings = (*run_warnings(comparison, stored), *comparison.warnings)
    return comparison.model_copy(update={"warnings": warnings})


def _sequence(run: Run, contests: Mapping[str, SequentialTest]) -> Sequential | None:
    return Sequential(contests, pool_of(run.experiment)) if run.sequential else None


def contests_of(stored: StoredRun, data: Dataset, analysis: Analysis) -> dict[str, SequentialTest]:
    """Return the contests that choose the next round.

    A variant that has passed as scored goes on while a second reading leaves a doubt of harm open.
    """
    contests = _replayed(stored, data, analysis)
    for again in rereadings(stored, data, analysis):
        for variant, second in _replayed(again.stored, again.data, analysis).items():
            passed = variant in contests and contests[variant].state in ("ship", "no_harm_seen")
            if passed and second.state == "chasing":
                contests[variant] = second
    return contests


def _replayed(stored: StoredRun, data: Dataset, analysis: Analysis) -> dict[str, SequentialTest]:
    """Replay each variant's contest; of a fixed design, only those that it left inconclusive."""
    experiment, variants = stored.run.experiment, list(data.treatments)
    rules = rules_of(experiment, data.checks, analysis)
    if not (variants and rules.checks):
        return {}
    if rules.wanted == "settle":
        fixed = decisions_of(data, analysis, Criteria(len(variants), analysis.scope, stored.alpha))
        variants = [name for name in variants if fixed[name].verdict == "inconclusive"]
    return replay(stored, rules, variants)


def _stopped(run: Run, comparison: Comparison) -> str | None:
    shipped = run.experiment.analysis.until_decided and "ship" in comparison.verdicts.values()
    return "the run ended as soon as the goal was met" if shipped else None


def _with_command(
    decision: Decision, stored: StoredRun, contest: SequentialTest | None
) -> Decision:
    """What only a run can add to the next step: the command, and the likely cost."""
    run, step = stored.run, decision.next_step
    if decision.verdict != "inconclusive" or not contest:
        return decision

    def price(trials: int) -> str:
        usd = stored.usd_per_trial
        return pluralize(trials, "more trial") + (f" (${trials * usd:,.2f})" if usd else "")

    def resume(trials: int) -> str:
        command, limits = f"abtrial resume {run.run_id}", run.experiment.limits
        if limits.budget_usd and stored.usd_per_trial:
            needed = math.ceil(DEARER * (run.planned_trials + trials) * stored.usd_per_trial)
            command += f" --budget {needed}" if needed > limits.budget_usd else ""
        return f"{command} --max-trials {run.planned_trials + trials}"

    if decision.outcome in ("cap_spent", "cut_short"):
        step = f"Raise the cap by up to {price(MORE_TRIALS)}: {resume(MORE_TRIALS)}"
    elif decision.open_harm and not run.sequential:
        return decision  # its step says how many repeats it takes
    elif doubts := contest.open_doubts if decision.outcome != "no_harm_seen" else []:
        step = (
            f"Settle the doubt about {some(doubts, 3)} with up to {price(MORE_TRIALS)}: "
            f"{resume(MORE_TRIALS)} --until-decided"
        )
    elif decision.more_seeds:
        per_seed = len(stored.trials) // len(run.experiment.seeds) or 1
        step += f" That is {price(decision.more_seeds * per_seed)}."
    elif any(trial.lost for trial in stored.trials) and not decision.outcome:
        step += f" To run the lost trials again: abtrial resume {run.run_id}"
    return decision.model_copy(update={"next_step": step})


def _rule(data: Dataset, analysis: Analysis) -> object:
    """All of a plan that a verdict or a gate depends on."""
    gated = {
        name: (role, data.checks[name].model_dump(include={"type", "better", "levels"}))
        for name, role in roles(data.checks, analysis).items()
    }
    return gated, margins(analysis), analysis.scope, analysis.thresholds, analysis.cluster_by
