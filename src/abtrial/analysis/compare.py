"""From a dataset and a plan to the comparison: its table, its verdicts and its slices."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abtrial.analysis import words
from abtrial.analysis.choices import CompareOptions, direction_assumed, find_check, roles
from abtrial.analysis.claims import claims_of
from abtrial.analysis.dataset import Dataset, Pairs, scale_of
from abtrial.analysis.fitting import Fit, fit_all
from abtrial.analysis.gate import check_thresholds
from abtrial.analysis.notices import design_notices
from abtrial.analysis.readings import Estimates, ranking, with_readings
from abtrial.analysis.trust import design_warnings
from abtrial.analysis.vetoes import veto
from abtrial.errors import InputError
from abtrial.model.checks import Analysis, check_name
from abtrial.model.comparison import (
    Arm,
    Comparison,
    Conditional,
    Decision,
    Estimate,
    Failures,
    PassK,
    Slice,
    ThresholdResult,
)
from abtrial.schedulers.until_decided.decision import advised, conclude, with_harm
from abtrial.schedulers.until_decided.sequential import SequentialTest
from abtrial.stats.frequentist import (
    ALPHA,
    adjust,
    interval,
    suite_harm,
    tasks_test,
)
from abtrial.stats.paired import Paired
from abtrial.stats.posterior import MIN_DIFFERING, closed_form
from abtrial.stats.verdict import MIN_SEEDS, Criteria, GatedCheck, can_regress, decide, gain_p
from abtrial.text import pluralize

MAX_PASS_K = 20
MAX_SLICES = 100
UNTAGGED = "(none)"


class Sequential(NamedTuple):
    """What a run until decided adds to its sweeps."""

    contests: Mapping[str, SequentialTest]
    pool: Sequence[str]


class Rulings(NamedTuple):
    """All that decides a gate."""

    rows: Estimates
    decisions: dict[str, Decision]
    thresholds: tuple[ThresholdResult, ...]


def compare_dataset(
    data: Dataset,
    analysis: Analysis,
    choices: CompareOptions,
    alpha: float = ALPHA,
    folder: Path | None = None,
    sequence: Sequential | None = None,
) -> Comparison:
    """`analysis` already has the choices applied. PyMC's fits are kept in the data `folder`."""
    gated = roles(data.checks, analysis)
    checks = {name: data.checks[name] for name in gated} | data.checks
    data = replace(data, checks=checks, cluster_by=analysis.cluster_by)
    sliced = tuple(part for tag in choices.by for part in slices(data, tag))
    selected = tuple(part for check in choices.where for part in conditionals(data, check))
    pairs = data.pairs()
    criteria = Criteria(max(1, len(data.treatments)), analysis.scope, alpha)
    rows, decisions, thresholds = _rule(data, pairs, analysis, criteria, sequence)
    rows = with_readings(rows, data, decisions)
    wanted = {key: paired for key, paired in pairs.items() if paired.differing >= MIN_DIFFERING}
    fits = dict(zip(wanted, fit_all(list(wanted.values()), choices.bayes, folder), strict=True))
    return Comparison(
        control=data.control,
        variants=data.treatments,
        checks=data.checks,
        analysis=analysis,
        rows=tuple(with_posterior(row, pairs[key], fits.get(key)) for key, row in rows.items()),
        arms=arms_of(data),
        decisions=decisions,
        ranking=tuple(ranking(rows, data, decisions)),
        thresholds=thresholds,
        can_regress=bool(data.treatments)
        and all(any(can_regress(pairs[v, check]) for check in gated) for v in data.treatments),
        seed_means={check: _seed_means(data, check) for check in data.checks},
        notices=tuple(design_notices(data, analysis)),
        warnings=tuple(dict.fromkeys(design_warnings(data, pairs, rows, criteria))),
        slices=sliced,
        conditionals=selected,
    )


def decisions_of(data: Dataset, analysis: Analysis, criteria: Criteria) -> dict[str, Decision]:
    """Return the verdicts alone."""
    return rulings_of(data, analysis, criteria).decisions


def rulings_of(
    data: Dataset, analysis: Analysis, criteria: Criteria, sequence: Sequential | None = None
) -> Rulings:
    """Return what a gate needs, without the rows of the checks that are not gated."""
    data = replace(data, cluster_by=analysis.cluster_by)
    pairs = {
        (variant, check): data.paired(variant, check)
        for variant in data.treatments
        for check in roles(data.checks, analysis)
    }
    return _rule(data, pairs, analysis, criteria, sequence)


def _rule(
    data: Dataset,
    pairs: Pairs,
    analysis: Analysis,
    criteria: Criteria,
    sequence: Sequential | None,
) -> Rulings:
    claims = {variant: claims_of(data, analysis, variant, pairs) for variant in data.treatments}
    rows = rows_of(data, pairs)
    decisions = {}
    for variant, ruling in decide(claims, criteria).items():
        contest = sequence.contests.get(variant) if sequence else None
        held_to = contest.criteria if contest and contest.level else criteria
        guardrails = sum(not claim.primary for claim in claims[variant])
        for claim in claims[variant]:
            role = "primary" if claim.primary else "guardrail"
            row = amend(rows[variant, claim.check], role=role, margin=claim.goal_margin)
            if claim.check in ruling.gate_q:
                gate_q = ruling.gate_q[claim.check]
                regressed = held_to.regressed(claim.paired, gate_q, claim.margin)
                row = amend(row, gate_q=gate_q, regressed=regressed)
                row = _held_to_goal(row, claim, held_to, guardrails)
            if claim.primary and not _holds_on_new_seeds(data, variant, claim, held_to):
                row = amend(row, scope="suite")
            if sequence and contest:
                row = with_harm(row, contest, sequence.pool)
            rows[variant, claim.check] = row
        own = {claim.check: (rows[variant, claim.check], claim.paired) for claim in claims[variant]}
        decision = words.decision(ruling, own, data.control, criteria)
        if ruling.verdict == "inconclusive":
            decision = advised(decision, ruling.obstacles, own, criteria)
        if contest:
            decision = conclude(contest, own, data.control, decision)
        if decision.verdict == "ship":
            decision = veto(data, analysis, variant, held_to) or decision
        decisions[variant] = decision
    return Rulings(rows, decisions, tuple(check_thresholds(data, analysis)))


def _held_to_goal(
    row: Estimate, claim: GatedCheck, criteria: Criteria, guardrails: int
) -> Estimate:
    paired = claim.paired
    criteria = criteria.for_goal_of(claim)
    if claim.goal_margin is not None:
        return amend(
            row,
            scope=criteria.scope,
            margin_interval=criteria.margin_interval(paired),
            non_inferior=criteria.non_inferior(paired, claim.goal_margin),
        )
    if claim.primary:
        row = amend(row, p_threshold=criteria.p_threshold)
    else:  # a guardrail's gain decides nothing, but is reported, allowing for the other guardrails
        criteria = criteria._replace(alpha=criteria.alpha / guardrails)
    superior = paired.seeds >= MIN_SEEDS and criteria.superior(paired)
    row = amend(row, superior=superior, goal_p=gain_p(paired) if paired.gain > 0 else row.p_value)
    if not row.mark_disagrees:
        return row
    return amend(
        row,
        f"The verdict holds the raw p against {criteria.p_threshold:.3g}, as this check was "
        "named beforehand; the mark follows the adjusted p, and disagrees.",
    )


def _holds_on_new_seeds(data: Dataset, variant: str, claim: GatedCheck, criteria: Criteria) -> bool:
    """Tell whether the goal is met without the seeds that the variant may have been fitted to."""
    if not (tried := data.tried.get(variant)):
        return True
    is_new = [seed not in tried for _, seed in data.trials]
    if not any(is_new):
        return False
    paired = data.only(is_new).paired(variant, claim.check)
    return paired.seeds >= MIN_SEEDS and criteria.withstands_gaps(paired, claim.margin)


def _seed_means(data: Dataset, check: str) -> dict[str, dict[str, float]]:
    arms = {variant: data.cells(variant, check) for variant in data.variants}
    return {
        variant: dict(zip(data.seeds_at(arm.n > 0), arm.means[arm.n > 0].tolist(), strict=True))
        for variant, arm in arms.items()
    }


def rows_of(data: Dataset, pairs: Pairs) -> dict[tuple[str, str], Estimate]:
    rows = {key: _row(data, *key, paired) for key, paired in pairs.items()}
    tested = {key: row.p_value for key, row in rows.items() if row.p_value is not None}
    for key, p in zip(tested, adjust(list(tested.values())), strict=True):
        rows[key] = amend(rows[key], p_adjusted=p, significant=p <= ALPHA)
    return rows


def amend(row: Estimate, note: str = "", **fields: Any) -> Estimate:
    """A copy with these fields, and with `note` added to what it already says."""
    return row.model_copy(update=fields | {"note": f"{row.note} {note}".strip()})


def with_posterior(row: Estimate, paired: Paired, fit: Fit | None) -> Estimate:
    if row.p_value is None:
        return row
    if fit is None:
        differing = row.seeds_better + row.seeds_worse
        return amend(
            row, f"Bayesian columns need {MIN_DIFFERING} differing seeds, not {differing}."
        )
    if (found := fit.posterior) is None:
        return amend(row, "No Bayesian columns: the closed form needs seeds that move unequally.")
    if row.role == "primary" and not found.quantiles:
        found = closed_form(paired, quantiles=True) or found
    higher = row.better == "higher"
    return amend(
        row,
        bayes_method=fit.method,
        chance_to_beat=found.above_zero if higher else 1 - found.above_zero,
        credible_interval=found.interval,
        posterior_quantiles=found.quantiles if row.role == "primary" else (),
        risk_to_ship=found.shortfall if higher else found.excess,
        risk_to_keep=found.excess if higher else found.shortfall,
    )


def arms_of(data: Dataset) -> tuple[Arm, ...]:
    return tuple(_arm(data, variant, check) for check in data.checks for variant in data.variants)


def _arm(data: Dataset, variant: str, check: str) -> Arm:
    cells, scale = data.cells(variant, check), scale_of(data.checks[check])
    most = 0
    if scale.type == "binary" and scale.higher and cells.n.any():
        most = min(MAX_PASS_K, int(cells.n[cells.n > 0].min()))
    return Arm(
        variant=variant,
        check=check,
        mean=cells.mean,
        seeds=int(np.count_nonzero(cells.n)),
        trials=cells.trials,
        missing=cells.missing,
        mean_range=data.mean_range(variant, check),
        pass_k=tuple(cells.pass_k(k) for k in range(1, most + 1)),
    )


def _row(data: Dataset, variant: str, name: str, paired: Paired) -> Estimate:
    check, scale = data.checks[name], paired.scale
    planned = paired.whole[0].planned + paired.whole[1].planned > 0
    seeds = data.seeds_at(paired.kept)
    gains = scale.sign * paired.d
    # Rounded, so that seeds that moved alike stay in the order of their names.
    moved = sorted(range(len(seeds)), key=lambda i: -float(f"{abs(gains[i]):.9g}"))
    better = tuple(seeds[i] for i in moved if gains[i] > 0)
    worse = tuple(seeds[i] for i in moved if gains[i] < 0)
    reach = scale.range or math.inf
    row = Estimate(
        variant=variant,
        check=name,
        type=check.type,
        better=check.better,
        direction_assumed=direction_assumed(check),
        paired_seeds=paired.seeds,
        dropped_seeds=data.seeds_at(planned & ~paired.kept),
        control_trials=paired.control.trials,
        variant_trials=paired.variant.trials,
        control_mean=paired.control.mean,
        variant_mean=paired.variant.mean,
        diff=paired.diff if paired.seeds else None,
        seeds_better=len(better),
        seeds_worse=len(worse),
        better_seeds=better,
        worse_seeds=worse,
        broken_seeds=tuple(seeds[i] for i in np.flatnonzero(np.isclose(gains, -reach))),
        only_failures=_only_failures(data, variant, paired),
        constant=data.is_constant(name),
        pass_k=_pass_k(paired),
    )
    if row.direction_assumed:
        row = amend(row, f"{check.better.capitalize()} is assumed to be better.")
    if row.constant:
        row = amend(row, "Never varied: every trial of every variant gave the same value.")
    if paired.seeds < 2:
        return amend(
            row, f"No inference from {pluralize(paired.seeds, 'paired seed')}; it takes 2."
        )
    tested, ends = tasks_test(paired), interval(paired)
    suite_ends = interval(paired, "suite")
    if ends is None or suite_ends is None:
        row = amend(row, f"No {'suite ' if ends else ''}interval: there is no variance.")
    return amend(
        row,
        test=tested.test,
        p_value=tested.p,
        interval=ends,
        suite_interval=suite_ends,
        suite_p_harm=suite_harm(paired),
    )


def _pass_k(paired: Paired) -> PassK | None:
    if paired.scale.type != "binary" or not paired.scale.higher or not paired.seeds:
        return None
    k = int(min(paired.control.n.min(), paired.variant.n.min()))
    return PassK(k=k, control=paired.control.pass_k(k), variant=paired.variant.pass_k(k))


def _only_failures(data: Dataset, variant: str, paired: Paired) -> Failures | None:
    if not paired.scale.levels or not paired.seeds:
        return None
    arms = dict(zip((data.control, variant), paired.whole, strict=True))
    failed = {name: (arm.values == paired.scale.worst).sum(axis=1) for name, arm in arms.items()}
    failing = [name for name in arms if failed[name].any()]
    if len(failing) != 1:
        return None
    name = failing[0]
    return Failures(
        arm=name,
        failed=int(failed[name].sum()),
        trials=arms[name].trials,
        seeds=data.seeds_at(failed[name] > 0),
    )


def slices(data: Dataset, tag: str) -> Iterator[Slice]:
    """The table for each value of a seed tag, whatever its letter case."""
    tagged = data.tag_values(tag)
    values = [tagged.get(seed, UNTAGGED) for _, seed in data.trials]
    if len(set(values)) > MAX_SLICES:
        raise InputError(f"`{tag}` has over {MAX_SLICES} values. Slice by a broader tag.")
    for value in sorted(set(values), key=str.casefold):
        part = data.only([each == value for each in values])
        rows = rows_of(part, part.pairs()).values()
        noted = tuple(amend(row, "Exploratory, and without Bayesian columns.") for row in rows)
        yield Slice(tag=check_name(tag), value=value, rows=noted, arms=arms_of(part))


def conditionals(data: Dataset, where: str) -> Iterator[Conditional]:
    """Means over the trials in which a binary check was true. Variants affect which those are."""
    where = find_check(where, data.checks)
    if data.checks[where].type != "binary":
        raise InputError(f"`{where}` is not a binary check, so it cannot select trials.")
    part = data.only(data.values[where] == 1)
    for check in data.checks:
        if check == where:
            continue
        for variant in data.variants:
            chosen, whole = part.cells(variant, check), data.cells(variant, check)
            yield Conditional(
                where=where,
                variant=variant,
                check=check,
                trials=chosen.trials,
                of_trials=whole.trials,
                mean=chosen.mean,
                overall_mean=whole.mean,
            )
