"""Trying again after an edit: with some variants, on the seeds that failed, or with old trials."""

from collections import Counter
from collections.abc import Callable, Sequence

from abtrial.analysis.choices import find_variant, roles
from abtrial.analysis.words import by_arm
from abtrial.comparing.runs import compare_run, load_run
from abtrial.errors import InputError
from abtrial.loading.experiment import select
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run, all_rounds
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.text import some
from abtrial.trial.reuse import ReuseSource


def with_variants(experiment: Experiment, names: Sequence[str]) -> Experiment:
    """Only these, and the control."""
    known = list(experiment.variants)
    chosen = {experiment.control, *(find_variant(name, known, experiment.name) for name in names)}
    if not names or len(chosen) == len(known):
        return experiment
    kept = {name: variant for name, variant in experiment.variants.items() if name in chosen}
    return select(experiment.model_copy(update={"variants": kept, "narrowed": True}))


def on_failed_seeds(experiment: Experiment, lake: Lake, run_id: str) -> Experiment:
    """Those on which a variant failed a gated pass/fail check, or fell on one that regressed."""
    stored, comparison = load_run(lake, run_id), compare_run(lake, run_id, bayes="closed-form")
    arms = comparison.variants or (comparison.control,)
    arms = tuple(arm for arm in arms if arm in experiment.variants) or arms
    plan, failed = comparison.analysis, set[str]()
    for name in {*roles(comparison.checks, plan), *plan.thresholds}:
        check = comparison.checks[name]
        if check.type in ("binary", "three_level"):
            passing = 1 if check.better == "higher" else 0
            failed |= {
                trial.seed
                for trial in (*stored.trials, *stored.chases)
                if trial.variant in arms and trial.values.get(name, passing) != passing
            }
    for row in comparison.rows:
        if row.regressed and row.variant in arms:
            failed |= {*row.worse_seeds, *(row.harm.seeds if row.harm else ())}
    if not failed:
        raise InputError(
            f"In run {run_id}, {some(arms)} failed no gated pass/fail check and regressed on "
            "none. Drop --failed-in, or choose seeds with --seeds."
        )
    if not (seeds := sorted(failed & experiment.seeds.keys())):
        raise InputError(
            f"The seeds that failed in run {run_id} are not among this run's: "
            f"{some(sorted(failed))}. Drop --failed-in or --seeds."
        )
    return select(experiment, seeds)


def check_reusable(source: RunFolder, rehearse: bool) -> None:
    if not source.exists:
        raise InputError(f"{source.path} is gone, and with it its trials. Drop --reuse.")
    run = source.read()
    if run.imported:
        raise InputError(
            f"Run {run.run_id} was imported, so its set-ups are unknown. Drop --reuse, and set "
            "the two runs side by side with `abtrial compare`."
        )
    if run.rehearsal != rehearse:
        kind, remedy = ("a rehearsal", "add") if run.rehearsal else ("no rehearsal", "drop")
        raise InputError(f"Run {run.run_id} is {kind}. Drop --reuse, or {remedy} --rehearse.")


def reusable(source: RunFolder, run: Run) -> dict[str, int]:
    """By variant, how many of the planned trials can be kept if their images are unchanged."""
    earlier, planned = (
        ReuseSource.at(source),
        (trial for batch in all_rounds(run) for trial in batch),
    )
    found = Counter(trial.variant for trial in planned if earlier.attempts_for(run, trial))
    return {variant: found[variant] for variant in run.experiment.variants}


def with_reuse(run: Run, source: RunFolder, notify: Callable[[str], object]) -> Run:
    kept = reusable(source, run)
    if not any(kept.values()):
        notify(
            f"No trial of {source.run_id} can be kept: the variants, seeds, limits, prices or "
            "sandbox have changed. All are run anew."
        )
        return run
    notify(f"Trials to keep from {source.run_id}, if their images are unchanged: {by_arm(kept)}.")
    why = f"trials of {source.run_id} were reused"
    return run.model_copy(update={"reuse": source.run_id, "post_hoc": (*run.post_hoc, why)})
