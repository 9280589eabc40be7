"""P-values and intervals. None uses random numbers, and all need at least two paired seeds."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from abtrial.stats.paired import Floats, Interval, Paired, Scope

ALPHA = 0.05
EXACT_WORK = 400_000_000
"""Additions that one sign-flip test may take before differences are rounded to a coarser grid."""
TAIL = 0.025
WIDE_GAP = 0.25


class TestResult(NamedTuple):
    test: Literal["sign_flip", "paired_t", "zero_variance"]
    p: float


def tasks_test(paired: Paired) -> TestResult:
    """Two-sided: do the arms differ on tasks like these seeds?"""
    if paired.scale.type == "binary":
        return TestResult("sign_flip", sign_flip(paired))
    return paired_t(paired)


def paired_t(paired: Paired) -> TestResult:
    if not paired.error:
        return TestResult("zero_variance", 2.0 ** (1 - paired.seeds) if paired.diff else 1.0)
    tail = special.stdtr(paired.seeds - 1, -abs(paired.diff) / paired.error)
    return TestResult("paired_t", _probability(2 * tail))


def sign_flip(paired: Paired) -> float:
    """The share of sign assignments whose sum is as far from 0. With one repeat, exact McNemar.

    Cell sizes so varied that their common multiple is out of reach get the same test on
    rounded differences, which is as valid: rounding treats both signs alike.
    """
    d = paired.d[paired.d != 0]
    if not len(d):
        return 1.0
    exact = math.lcm(*{*paired.control.n.tolist(), *paired.variant.n.tolist()})
    affordable = max(100, int(EXACT_WORK / (len(d) * np.abs(d).sum())))
    steps = np.rint(d * min(exact, affordable, 1_000_000)).astype(np.int64)
    steps //= max(1, np.gcd.reduce(steps))
    # The sum is as extreme when the steps on its lighter side weigh no more than they did.
    lighter = int(min(steps[steps > 0].sum(), -steps[steps < 0].sum()))
    mass = np.zeros(lighter + 1)
    mass[0] = 1
    for step in np.sort(np.abs(steps[steps != 0])).tolist():
        if step <= lighter:
            mass[step:] += mass[:-step]
        mass *= 0.5
    return _probability(2 * mass.sum())


def suite_harm(paired: Paired) -> float:
    """One-sided: is the variant worse on exactly these seeds? Labels permute within a seed."""
    control, variant = paired.control, paired.variant
    if paired.scale.type == "binary":
        good = [
            np.rint(arm.totals if paired.scale.higher else arm.n - arm.totals).astype(int).tolist()
            for arm in (control, variant)
        ]
        return fewer_passes(control.n.tolist(), good[0], variant.n.tolist(), good[1])
    if not paired.repeated:
        if not paired.differing:
            return 1.0
        half = paired_t(paired).p / 2
        return half if paired.gain < 0 else 1 - half
    trials = control.n + variant.n
    weights = control.n * variant.n / trials
    pooled = (control.squares + variant.squares + weights * paired.d**2) / (trials - 1)
    spread = math.sqrt(math.fsum(weights * pooled))
    if spread <= paired.noise:
        return 1.0
    return _probability(special.ndtr(paired.scale.sign * math.fsum(weights * paired.d) / spread))


def suite_gain(paired: Paired) -> float:
    """The same test the other way round: is the variant better on exactly these seeds?"""
    return suite_harm(paired.swapped())


def fewer_passes(
    trials_a: Sequence[int],
    passes_a: Sequence[int],
    trials_b: Sequence[int],
    passes_b: Sequence[int],
) -> float:
    """The exact chance of so few passes in B, given each stratum's. For one, Fisher's test."""
    passes = [a + b for a, b in zip(passes_a, passes_b, strict=True)]
    mass, floor = np.ones(1), 0
    for stratum, times in sorted(Counter(zip(trials_a, trials_b, passes, strict=True)).items()):
        least, chances = _hypergeometric(*stratum)
        floor += least * times
        if len(chances) > 1:
            for _ in range(times):
                mass = np.convolve(mass, chances)
    return _probability(mass[: sum(passes_b) - floor + 1].sum())


@lru_cache(maxsize=4096)
def _hypergeometric(n_a: int, n_b: int, passes: int) -> tuple[int, Floats]:
    """The fewest of the passes that B can hold, and the chances of each number from there."""
    held = range(max(0, passes - n_a), min(n_b, passes) + 1)
    ways = [math.comb(n_b, k) * math.comb(n_a, passes - k) for k in held]
    total = sum(ways)
    return held[0], np.array([each / total for each in ways])


def adjust(p_values: Sequence[float]) -> list[float]:
    """Benjamini-Hochberg, in the order given."""
    adjusted, least = list(p_values), 1.0
    ascending = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank, index in reversed(list(enumerate(ascending, 1))):
        least = min(least, p_values[index] * (len(p_values) / rank))
        adjusted[index] = _probability(least)
    return adjusted


def _probability(p: float) -> float:
    """Rounded, since exact tests land on thresholds such as 1/40 and must not miss by one bit."""
    return min(1.0, float(f"{p:.12g}"))


def interval(paired: Paired, scope: Scope = "tasks") -> Interval | None:
    """The 95% interval that tables show. Absent for an unbounded check without variance."""
    levels = paired.scale.levels
    steps = [high - low for low, high in pairwise(levels)]
    # One point on the usual scales; a whole step on coarser ones, such as 0, 25, ... 100.
    unit = max([*steps, min(1, sum(steps))])
    return _interval(paired, scope, unit, TAIL)


def margin_interval(paired: Paired, scope: Scope, tail: float) -> Interval | None:
    """The stricter interval that decides a margin: it allows for a fall through the whole scale."""
    return _interval(paired, scope, paired.scale.range or 0, tail)


def _interval(paired: Paired, scope: Scope, unit: float, tail: float) -> Interval | None:
    control, variant, diff = paired.control, paired.variant, paired.diff
    n, freedom, error = paired.seeds, paired.seeds - 1, paired.error
    if scope == "suite" and min(control.n.min(), variant.n.min()) > 1:
        n = min(control.trials, variant.trials)
        freedom = n - paired.seeds
        variances = [math.fsum(arm.squares / (arm.n - 1) / arm.n) for arm in (control, variant)]
        error = math.sqrt(sum(variances)) / paired.seeds
        error = error if error > paired.noise else 0.0
    half = float(special.stdtrit(freedom, 1 - tail)) * error
    reach = paired.scale.range
    if reach is None:
        return (diff - half, diff + half) if half else None

    def rare(size: float) -> float:
        """Clopper-Pearson's allowance for events that happened a few times."""
        x = min(max(n * size / unit, 0), n)
        return unit * (float(special.betaincinv(x + 1, n - x, 1 - tail)) - x / n) if x < n else 0

    unseen = max(unit, 2 * abs(diff)) * (1 - tail ** (1 / n))
    return (
        max(-reach, diff - max(half, unseen, rare(-diff))),
        min(reach, diff + max(half, unseen, rare(diff))),
    )


def kappa(readings: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Cohen's kappa. Absent when both instruments always gave one and the same value."""
    n = len(readings)
    first, second = Counter(a for a, _ in readings), Counter(b for _, b in readings)
    by_chance = sum(first[value] * second[value] for value in first)
    if by_chance == n * n:
        return None
    return (n * sum(a == b for a, b in readings) - by_chance) / (n * n - by_chance)


def rates_differ(agreed_a: int, trials_a: int, agreed_b: int, trials_b: int) -> bool:
    """By Fisher's one-sided test or, since a warning need not wait for proof, by a wide gap."""
    a, b = ([trials_a], [agreed_a]), ([trials_b], [agreed_b])
    gap = abs(agreed_a / trials_a - agreed_b / trials_b)
    return gap >= WIDE_GAP or min(fewer_passes(*a, *b), fewer_passes(*b, *a)) <= ALPHA
