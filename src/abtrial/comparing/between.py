"""Comparing a variant of one stored run with a variant of another."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from abtrial.analysis.choices import CompareOptions, find_variant, roles
from abtrial.comparing.runs import compare_planned, compare_run, conduct_of, load_run, setups_of
from abtrial.comparing.stored import StoredRun, StoredTrial
from abtrial.errors import InputError
from abtrial.explain.actions import Action
from abtrial.explain.contrast import differences
from abtrial.explain.explainers import explained
from abtrial.explain.features import ActionsByTrial
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Analysis, Measured
from abtrial.model.comparison import Comparison, Decision
from abtrial.model.experiment import Experiment
from abtrial.model.identity import task_changes
from abtrial.model.run import Run
from abtrial.store.lake import Lake
from abtrial.text import pluralize, some

Side = tuple[str, str | None]
"""A run's id and one of its variants, which a run with only one need not name."""

STORED_BASELINE = (
    "The arms come from different runs. A stored baseline repeats its luck in every comparison, "
    "and whatever drifted between the runs counts as an effect. Run both arms fresh to be sure."
)
_REDEFINED = "the runs define them differently"
_REWORDED = "the hypothesis, which the judge reads, differs between the runs"


class SharedChecks(NamedTuple):
    kept: dict[str, Measured]
    changed: dict[str, str]
    """By check, why the baseline's scores cannot be compared with the candidate's."""


class RunArm(NamedTuple):
    stored: StoredRun
    variant: str
    conduct: ActionsByTrial


def compare_runs(
    lake: Lake, baseline: Side, candidate: Side, choices: CompareOptions | None = None
) -> Comparison:
    """Under the candidate's plan, on the seeds that both ran. Arms are named `RUN:VARIANT`."""
    choices = choices or CompareOptions()
    if choices.control or choices.variant:
        raise InputError("Of two runs, the first is the control. Drop --control and --variant.")
    old, new = arm_of(lake, *baseline), arm_of(lake, *candidate)
    if baseline[0] == candidate[0]:
        return compare_run(
            lake, baseline[0], replace(choices, control=old.variant, variant=new.variant)
        )
    return compare_arms(old, new, choices, lake.data)


def compare_arms(
    baseline: RunArm, candidate: RunArm, choices: CompareOptions, folder: Path
) -> Comparison:
    (old, was, _), (new, now, _) = baseline, candidate
    seeds = _shared_seeds(old.run, new.run)
    checks = _shared_checks(old.run, new.run, seeds, choices)
    before = old.of(was)
    after = new.of(now)
    if checks.changed:
        before = replace(before, trials=[_without_scores(t, checks.changed) for t in before.trials])
    gaps = before.lacking(after), after.lacking(before)
    counted = seeds | {trial.seed for trial in chain(*gaps)}
    arms = {
        f"{old.run.run_id}:{was}": [*before.trials, *gaps[0]],
        f"{new.run.run_id}:{now}": [*after.trials, *gaps[1]],
    }
    names = tuple(arms)
    experiment = new.run.experiment
    joint = StoredRun(
        new.run.model_copy(
            update={
                "post_hoc": tuple(dict.fromkeys(old.run.post_hoc + new.run.post_hoc)),
                "stopped_early": new.run.stopped_early or old.run.stopped_early,
                "rounds": (),
                "growing": False,
            }
        ),
        [
            replace(trial, variant=name)
            for name, trials in arms.items()
            for trial in trials
            if trial.seed in counted
        ],
    )
    data = replace(joint.dataset(), control=names[0], variants=names, checks=checks.kept)
    comparison = compare_planned(joint, data, choices, folder, [])
    conduct: dict[tuple[str, str, int], Mapping[Action, int]] = {}
    setups = {}
    for name, (stored, arm, own) in zip(names, (baseline, candidate), strict=True):
        conduct |= {(name, seed, n): did for (v, seed, n), did in own.items() if v == arm}
        if setup := setups_of(folder, stored.run).get(arm):
            setups[name] = setup
    comparison = explained(comparison, joint, conduct, setups)
    other = [
        *differences(old.run.experiment.variants[was], experiment.variants[now]),
        *_circumstances(old.run, new.run, seeds, checks),
    ]
    return comparison.model_copy(
        update={
            "source": f"{names[1]} against {names[0]}",
            "decisions": {
                name: _with_cause(decision, checks.changed, new.run.run_id)
                for name, decision in comparison.decisions.items()
            },
            "differences": tuple(other),
            "warnings": (STORED_BASELINE, *comparison.warnings),
        }
    )


def arm_of(lake: Lake, run_id: str, variant: str | None) -> RunArm:
    stored = load_run(lake, run_id)
    variants = list(stored.run.experiment.variants)
    if variant is None and len(variants) > 1:
        raise InputError(f"Run {run_id} has {some(variants)}. Name one, as {run_id}:{variants[0]}.")
    found = find_variant(variant or variants[0], variants, f"Run {run_id}")
    return RunArm(stored, found, conduct_of(lake, stored.run))


def _shared_seeds(old: Run, new: Run) -> set[str]:
    if old.rehearsal != new.rehearsal:
        scripted, real = (old, new) if old.rehearsal else (new, old)
        raise InputError(
            f"Run {scripted.run_id} is a rehearsal and {real.run_id} is not. A scripted model is "
            "no evidence about a real one: compare two real runs."
        )
    before, after = old.experiment.seeds, new.experiment.seeds
    shared = before.keys() & after.keys()
    if not shared:
        raise InputError(
            f"Runs {old.run_id} and {new.run_id} share no seed, so nothing can be paired. "
            f"One has {some(sorted(before), 3)}; the other {some(sorted(after), 3)}."
        )
    changes = {seed: task_changes(old, new, seed) for seed in sorted(shared)}
    if changed := [seed for seed, parts in changes.items() if parts]:
        parts = " and ".join(dict.fromkeys(chain.from_iterable(changes.values())))
        raise InputError(
            f"The {parts} of {some(changed)} differs between the runs, so they were not given the "
            "same task. `abtrial rescore` cannot fix that: run the baseline again on these seeds."
        )
    return shared


def _shared_checks(old: Run, new: Run, seeds: set[str], choices: CompareOptions) -> SharedChecks:
    """Return the checks to compare. Refuse if one that decides the verdict was redefined."""
    old_experiment = _on_seeds(old.experiment, seeds)
    new_experiment = _on_seeds(new.experiment, seeds)
    before = checks_of(old_experiment)
    after = checks_of(new_experiment)
    rejudged = checks_of(
        old_experiment.model_copy(update={"hypothesis": new_experiment.hypothesis})
    )
    changed = {}
    for name, check in after.items():
        if name not in before or before[name].instrument == check.instrument:
            continue
        if rejudged[name].instrument != check.instrument:
            changed[name] = _REDEFINED
        elif new_experiment.judge:
            changed[name] = _REWORDED
    gated = _gated(*choices.apply(after, new_experiment.analysis))
    refused = [name for name in gated if name not in before or changed.get(name) == _REDEFINED]
    if refused:
        remedy = f"Apply the same rules and rubric to both with `abtrial rescore {old.run_id}`."
        if any(after[name].source == "verify" for name in refused):
            remedy = "`abtrial rescore` cannot run `verify`: run the baseline again on these seeds."
        raise InputError(
            f"The runs do not define {some(refused)} alike, so the scores cannot be compared. "
            + remedy
        )
    named = {*gated, *_gated(after, new_experiment.analysis), *choices.named_checks}
    kept = {}
    for name, check in after.items():
        if name in named or (name in before and name not in changed):
            kept[name] = check
    return SharedChecks(kept, changed)


def _on_seeds(experiment: Experiment, seeds: set[str]) -> Experiment:
    chosen = {seed: experiment.seeds[seed] for seed in sorted(seeds)}
    return experiment.model_copy(update={"seeds": chosen})


def _gated(checks: Mapping[str, Measured], analysis: Analysis) -> list[str]:
    return list(dict.fromkeys([*roles(checks, analysis), *analysis.thresholds]))


def _without_scores(trial: StoredTrial, changed: Mapping[str, str]) -> StoredTrial:
    """Drop a baseline trial's scores on the changed checks. Reviewers never read the hypothesis."""
    return replace(
        trial,
        measured={name: value for name, value in trial.measured.items() if name not in changed},
        reviewed={n: value for n, value in trial.reviewed.items() if changed.get(n) != _REDEFINED},
        twins=[twin for twin in trial.twins if twin.check not in changed],
    )


def _with_cause(decision: Decision, changed: Mapping[str, str], run_id: str) -> Decision:
    """Say why a verdict is invalid, if it is for want of the baseline's judged scores."""
    names = [name for name in decision.checks if name in changed]
    if decision.verdict != "invalid" or not names:
        return decision
    sentence = (
        f"{some(names)} cannot be compared, because {_REWORDED}. Put the earlier hypothesis back "
        f"and run with `--reuse {run_id}`, which pays only for the judge."
    )
    return decision.model_copy(update={"sentence": sentence, "reasons": (sentence,)})


def _circumstances(old: Run, new: Run, seeds: set[str], checks: SharedChecks) -> Iterator[str]:
    before, after = old.experiment, new.experiment
    facts = [
        {
            "started": f"{run.started_at:%Y-%m-%d %H:%M}",
            "sandbox": run.sandbox,
            "repeats": run.experiment.repeats,
            **{f"version of {name}": version for name, version in run.versions.items()},
            **{f"limits.{name}": limit for name, limit in run.experiment.limits},
        }
        for run in (old, new)
    ]
    for name in facts[0] | facts[1]:
        if facts[0].get(name) != facts[1].get(name):
            yield f"{name}: {facts[0].get(name)} → {facts[1].get(name)}"
    if before.prices != after.prices:
        yield "prices differ, and with them cost_usd"
    if retagged := sorted(s for s in seeds if before.seeds[s].meta != after.seeds[s].meta):
        yield f"front matter, which rules can read, differs in {some(retagged)}"
    if alone := sorted(before.seeds.keys() ^ after.seeds.keys()):
        yield f"left out, as only one run has them: {pluralize(len(alone), 'seed')} ({some(alone)})"
    for cause in (_REDEFINED, _REWORDED):
        if names := [name for name, why in checks.changed.items() if why == cause]:
            yield f"not compared, as {cause}: {some(names)}"
    if alone := sorted({*checks_of(before), *checks_of(after)} - {*checks.kept, *checks.changed}):
        yield f"left out, as only one run measures them: {some(alone)}"
