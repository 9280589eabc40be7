"""Comparing a variant of one stored run with a variant of another."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from abtrial.analysis.actions import Action
from abtrial.analysis.choices import Choices, find_variant, roles
from abtrial.analysis.contrast import differences
from abtrial.analysis.explain import explained
from abtrial.analysis.features import Conduct
from abtrial.analysis.model import Comparison
from abtrial.analysis.runs import compare_planned, compare_run, conduct_of, load_run, setups_of
from abtrial.analysis.stored import StoredRun
from abtrial.errors import InputError
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Measured
from abtrial.model.run import Run
from abtrial.store.lake import Lake
from abtrial.text import count, some

Side = tuple[str, str | None]
"""A run's id and one of its variants, which a run with only one need not name."""

STORED_BASELINE = (
    "The arms come from different runs. A stored baseline repeats its luck in every comparison, "
    "and whatever drifted between the runs counts as an effect. Run both arms fresh to be sure."
)


class RunArm(NamedTuple):
    stored: StoredRun
    variant: str
    conduct: Conduct


def compare_runs(
    lake: Lake, baseline: Side, candidate: Side, choices: Choices | None = None
) -> Comparison:
    """Under the candidate's plan, on the seeds that both ran. Arms are named `RUN:VARIANT`."""
    choices = choices or Choices()
    if choices.control or choices.variant:
        raise InputError("Of two runs, the first is the control. Drop --control and --variant.")
    old, new = arm_of(lake, *baseline), arm_of(lake, *candidate)
    if baseline[0] == candidate[0]:
        return compare_run(
            lake, baseline[0], replace(choices, control=old.variant, variant=new.variant)
        )
    return compare_arms(old, new, choices, lake.data)


def compare_arms(baseline: RunArm, candidate: RunArm, choices: Choices, folder: Path) -> Comparison:
    (old, was, _), (new, now, _) = baseline, candidate
    seeds = _shared_seeds(old.run, new.run)
    checks = _shared_checks(old.run, new.run, seeds)
    before, after = old.of(was), new.of(now)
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
    data = replace(joint.dataset(), control=names[0], variants=names, checks=checks)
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
    if reworded := sorted(seed for seed in shared if before[seed].text != after[seed].text):
        raise InputError(
            f"The text of {some(reworded)} differs between the runs, so they were not given the "
            "same task. `abtrial rescore` cannot mend that: run the baseline again on these seeds."
        )
    return shared


def _shared_checks(old: Run, new: Run, seeds: set[str]) -> dict[str, Measured]:
    before, after = (
        checks_of(
            run.experiment.model_copy(
                update={"seeds": {seed: run.experiment.seeds[seed] for seed in sorted(seeds)}}
            )
        )
        for run in (old, new)
    )
    plan = new.experiment.analysis
    needed = {*roles(after, plan), *plan.thresholds}
    changed = [
        name
        for name, check in after.items()
        if (before[name].instrument != check.instrument if name in before else name in needed)
    ]
    if changed:
        raise InputError(
            f"The runs do not define {some(changed)} alike, so the scores cannot be compared. "
            f"Apply the same rules and rubric to both with `abtrial rescore {old.run_id}`."
        )
    return {name: check for name, check in after.items() if name in before}


def _circumstances(
    old: Run, new: Run, seeds: set[str], checks: dict[str, Measured]
) -> Iterator[str]:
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
        yield f"left out, as only one run has them: {count(len(alone), 'seed')} ({some(alone)})"
    if alone := sorted({*checks_of(before), *checks_of(after)} - checks.keys()):
        yield f"left out, as only one run measures them: {some(alone)}"
