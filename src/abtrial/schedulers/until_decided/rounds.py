"""A run until decided, replayed from its stored rounds and scores, and its next round."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from abtrial.analysis.choices import margins, quality_checks, roles
from abtrial.analysis.dataset import clusters, scale_of
from abtrial.comparing.stored import StoredRun, StoredTrial
from abtrial.errors import InputError
from abtrial.model.budget import given_budget
from abtrial.model.catalog import applies, checks_of
from abtrial.model.checks import Analysis, Measured
from abtrial.model.experiment import Experiment
from abtrial.model.run import Round, Run
from abtrial.schedulers.until_decided.sequential import (
    Route,
    SequentialCheck,
    SequentialPlan,
    SequentialTest,
    next_round,
)
from abtrial.stats.paired import Floats


def pool_of(experiment: Experiment) -> list[str]:
    """The order in which seeds are taken."""
    seeds = sorted(experiment.seeds)
    return random.Random(f"{experiment.rng}/pool").sample(seeds, len(seeds))


def route_of(experiment: Experiment) -> Route:
    """A scheduled experiment is a regression gate, whatever its goal."""
    return "gate" if experiment.schedule else "ship"


def rules_of(
    experiment: Experiment,
    checks: Mapping[str, Measured] | None = None,
    analysis: Analysis | None = None,
) -> SequentialPlan:
    checks, analysis = checks or checks_of(experiment), analysis or experiment.analysis
    pool = [experiment.seeds[name] for name in pool_of(experiment)]
    quality = quality_checks(checks, analysis)
    gated = []
    for name, role in roles(checks, analysis).items():
        check = checks[name]
        skipped = (n for n, seed in enumerate(pool) if not applies(check, seed, experiment))
        gated.append(
            SequentialCheck(
                name=name,
                scale=scale_of(check),
                primary=role == "primary",
                margin=margins(analysis).get(name),
                quality=name in quality,
                skipped=frozenset(skipped),
            )
        )
    unit_of = clusters({seed.id: seed.tags for seed in pool}, analysis.cluster_by)
    numbers = {unit: number for number, unit in enumerate(sorted(set(unit_of.values())))}
    return SequentialPlan(
        checks=gated,
        units=[numbers[unit_of[seed.id]] for seed in pool],
        treatments=len(experiment.variants) - 1,
        scope=analysis.scope,
        wanted=route_of(experiment) if experiment.analysis.until_decided else "settle",
    )


def check_design(experiment: Experiment, planned: int = 0) -> None:
    """Refuse to run until decided when no answer, or no end, could come of it."""
    limits, where = experiment.limits, experiment.file
    if limits.max_trials is None and given_budget(experiment) is None:
        raise InputError(
            f"{where}: running until decided needs a cap. Give --max-trials or --budget, or set "
            "`limits.max_trials` or `limits.budget_usd`."
        )
    if len(experiment.variants) < 2 or len(experiment.seeds) < 2:
        raise InputError(f"{where}: running until decided needs two variants and two seeds.")
    rules = rules_of(experiment)
    if not rules.checks:
        raise InputError(
            f"{where}: no check is gated, so nothing can be decided. Name a `primary`."
        )
    fewest = planned or rules.fewest_pairs * len(experiment.variants)
    if limits.max_trials is not None and limits.max_trials < fewest:
        raise InputError(
            f"The cap of {limits.max_trials} trials counts all of the run's, and it needs at least "
            f"{fewest}. Raise --max-trials."
        )


def replay(
    stored: StoredRun, rules: SequentialPlan, variants: Iterable[str]
) -> dict[str, SequentialTest]:
    """Each variant's contest after the rounds that are finished."""
    run, control = stored.run, stored.run.experiment.control
    number = {seed: index for index, seed in enumerate(pool_of(run.experiment))}
    trials = {(t.variant, t.seed, t.repeat): t for t in (*stored.trials, *stored.chases)}
    contests = {variant: SequentialTest(rules) for variant in variants}

    def values(arm: Sequence[StoredTrial]) -> Floats:
        scores = [trial.values for trial in arm]
        return np.array([[own.get(c.name, np.nan) for c in rules.checks] for own in scores], float)

    for each in _rounds(run):
        present = [variant for variant in each.variants if variant in contests]
        arms = {v: [trials[v, *pair] for pair in each.pairs] for v in (control, *present)}
        if any(trial.waiting for arm in arms.values() for trial in arm):
            break
        seeds, ours = [number[seed] for seed, _ in each.pairs], values(arms[control])
        for variant in present:
            contests[variant].add(seeds, ours, values(arms[variant]), each.chase)
            if run.settling:
                contests[variant].settle_doubts()
    return contests


def _rounds(run: Run) -> list[Round]:
    """A fixed design counts as one sweep, in which repeat i is paired with repeat i."""
    experiment = run.experiment
    repeats = range(1, experiment.fixed_repeats + 1)
    pairs = tuple((seed, repeat) for repeat in repeats for seed in experiment.seeds)
    variants = tuple(name for name in experiment.variants if name != experiment.control)
    return [Round(variants=variants, pairs=pairs), *run.rounds] if pairs else [*run.rounds]


def propose(run: Run, contests: Mapping[str, SequentialTest]) -> Round | None:
    """The next round, whatever the cap; none if every variant is decided."""
    if (due := next_round(contests)) is None:
        return None
    pool, pairs = pool_of(run.experiment), []
    used = Counter(seed for each in _rounds(run) for seed, _ in each.pairs)
    for seed in (pool[index] for index in due.seeds):
        used[seed] += 1
        pairs.append((seed, used[seed]))
    return Round(variants=tuple(due.variants), pairs=tuple(pairs), chase=due.chase)


def evidence_so_far(contests: Mapping[str, SequentialTest]) -> str:
    """For a progress line: the check with the most evidence of harm."""
    strongest = [
        (float(found), name, check.name, contest.rules.bar)
        for name, contest in contests.items()
        for check, found, behind in zip(
            contest.rules.checks, contest.seen.evidence, contest.seen.behind, strict=True
        )
        if behind
    ]
    if not strongest:
        return "no sign of harm"
    found, name, check_name, bar = max(strongest)
    return f"evidence that {name} harms {check_name}: {found:.3g} of {bar:g}"
