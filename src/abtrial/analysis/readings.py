"""One finding for each row of a comparison, where it lost, and the ranking of many arms."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from abtrial.analysis.dataset import Dataset, Mask
from abtrial.analysis.estimates import Estimates
from abtrial.model.comparison import Decision, Estimate, Interval, Rank, Reading, SeedLoss
from abtrial.stats.amounts import TOLERANCE
from abtrial.stats.frequentist import ALPHA
from abtrial.stats.paired import Floats, Paired
from abtrial.stats.screening import Screened, mirrors, reconciled, screen
from abtrial.stats.verdict import MIN_SEEDS, Criteria


def with_readings(rows: Estimates, data: Dataset, decisions: Mapping[str, Decision]) -> Estimates:
    read = {}
    for variant, decision in decisions.items():
        own = [row for row in rows.values() if row.variant == variant]
        ungated = dict(_ungated([row for row in own if not row.gated], data, variant))
        for row in own:
            update: dict[str, object] = {"reading": ungated.get(row.check)}
            if row.gated:
                unusable = decision.verdict == "invalid" and row.check in decision.checks
                update["reading"] = unclear(row) if unusable else gated_reading(row)
                update["losses"] = tuple(_losses(row, data, data.paired(variant, row.check)))
            read[variant, row.check] = row.model_copy(update=update)
    return read


def _reading(row: Estimate, interval: Interval | None, **fields: object) -> Reading:
    reading = Reading.model_validate(fields)
    if interval is None or row.diff is None:
        return reading
    ends, cut = reconciled(interval, row.diff, reading.finding != "unclear")
    return reading.model_copy(update={"interval": ends, "open_at_zero": cut})


def unclear(row: Estimate) -> Reading:
    return _reading(row, row.interval)


def gated_reading(row: Estimate) -> Reading:
    if row.regressed:
        # Chases, or seeds of unequal size, can show harm that the mean of seed means does not.
        has_interval = not row.harm and (row.gain or 0) < 0
        interval, p = row.suite_interval if has_interval else None, None if row.harm else row.gate_q
        return _reading(row, interval, finding="worse", scope="suite", p=p)
    if row.non_inferior:
        return Reading(finding="within_margin", scope=row.scope, interval=row.margin_interval)
    if row.margin is not None:
        return _reading(row, row.margin_interval, scope=row.scope)
    if row.superior:
        return _reading(row, row.interval, finding="better", scope=row.scope, p=row.goal_p)
    if _is_negligible(row):
        return Reading(finding="within_margin", interval=row.interval)
    return unclear(row)


def _is_negligible(row: Estimate) -> bool:
    """Tell whether a cost, time or count moved, and by less than the tolerance."""
    if row.type != "positive" or not row.diff or row.paired_seeds < MIN_SEEDS:
        return False
    ends = row.interval or (row.diff,)
    return max(map(abs, ends)) < TOLERANCE * (row.control_mean or 0)


def among_both(data: Dataset, variant: str) -> Mask:
    """The trials that a variant's comparison with the control rests on."""
    both = np.array([arm in (variant, data.control) for arm, _ in data.trials], dtype=bool)
    return both & data.alongside[variant] if variant in data.alongside else both


def screen_trials(values: Floats, data: Dataset, variant: str, at: Mask) -> Screened:
    """`values` has a row for each trial `at`. The p-values allow for the other variants too."""
    trials = [trial for trial, chosen in zip(data.trials, at, strict=True) if chosen]
    seeds = np.unique([seed for _, seed in trials], return_inverse=True)[1]
    is_variant = np.array([arm == variant for arm, _ in trials], dtype=bool)
    order = np.lexsort((*values.T[:20], is_variant, seeds))  # a file's order must not matter
    z, p = screen(values[order], seeds[order], is_variant[order])
    return Screened(z, np.minimum(1, p * len(data.treatments)))


def _ungated(rows: list[Estimate], data: Dataset, variant: str) -> Iterator[tuple[str, Reading]]:
    if not rows:
        return
    at = among_both(data, variant)
    values = np.column_stack([data.values[row.check] for row in rows])
    for column, row in enumerate(rows):
        if skipped := data.skipped.get(row.check):
            values[[seed in skipped for _, seed in data.trials], column] = np.nan
    z, p = screen_trials(values[at], data, variant, at)
    twins = {column: group for group in mirrors(values[at]) for column in group}
    for column, row in enumerate(rows):
        agrees = row.p_value is not None and z[column] * (row.diff or 0) > 0
        yield (
            row.check,
            _reading(
                row,
                row.suite_interval,
                finding="differs" if agrees and p[column] <= ALPHA else "unclear",
                scope="suite",
                p=float(p[column]) if agrees else None,
                mirrors=[rows[other].check for other in twins.get(column, ()) if other != column],
            ),
        )


def _losses(row: Estimate, data: Dataset, paired: Paired) -> Iterator[SeedLoss]:
    place, sign = {s: n for n, s in enumerate(data.seeds_at(paired.kept))}, paired.scale.sign
    for seed in row.worse_seeds:
        ours, theirs = (sign * arm.values[place[seed]] for arm in (paired.control, paired.variant))
        failed = int((theirs < np.nanmax(ours)).sum())
        yield SeedLoss(seed=seed, failed=failed, trials=int(paired.variant.n[place[seed]]))


def ranking(rows: Estimates, data: Dataset, decisions: Mapping[str, Decision]) -> list[Rank]:
    """The best is tested against each other arm, at a level that they share."""
    if len(data.treatments) < 2:
        return []
    check = next(iter(data.checks))
    gains = {data.control: 0.0} | {
        variant: gain
        for variant in data.treatments
        if (gain := rows[variant, check].gain) is not None
        and decisions[variant].verdict != "invalid"
    }
    best, *others = sorted(gains, key=lambda arm: -round(gains[arm], 12))
    if not others:
        return []
    against_best = replace(data, control=best)

    def is_behind(arm: str) -> bool:
        # An arm that is worse than the control is also behind whichever arm is best.
        if arm != data.control and rows[arm, check].regressed:
            return True
        if arm == data.control and rows[best, check].superior:
            return True
        paired = against_best.paired(arm, check).swapped()
        return paired.seeds > 1 and Criteria(len(others)).superior(paired)

    return [
        Rank(variant=best, behind_best=False),
        *(Rank(variant=arm, behind_best=is_behind(arm)) for arm in others),
        *(Rank(variant=arm, behind_best=None) for arm in data.treatments if arm not in gains),
    ]
