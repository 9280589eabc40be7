"""What a design can detect, found by simulating runs and applying the real decision rule."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from abtrial.schedulers.until_decided.sequential import (
    Route,
    SequentialCheck,
    SequentialPlan,
    simulate,
)
from abtrial.stats.amounts import harm_p
from abtrial.stats.paired import Cells, Floats, Paired, Scale
from abtrial.stats.verdict import MIN_SEEDS, Criteria, GatedCheck, can_regress, decide

RUNS = 4000
SEQUENTIAL_RUNS = 200
WANTED = 0.8
"""The power at which an effect counts as detectable."""
SIGMA, TAU = 1.5, 1.0
"""On the logit scale: how much seeds differ in difficulty, and in the variant's effect."""
COST_SIGMA, COST_TAU, COST_NOISE = 0.8, 0.2, 0.5
"""The same on the log scale for costs and counts, and the spread between a seed's repeats."""
MAX_SEEDS = 10_000
_MAX_DRAWS = 1_000_000


@dataclass(frozen=True)
class Design:
    """One check of one variant. A bounded check is simulated at its two extremes only."""

    seeds: int
    repeats: int
    scale: Scale
    baseline: float
    """The control's mean."""
    margin: float | None = None
    criteria: Criteria = Criteria()  # noqa: RUF009 (a tuple)

    @property
    def headroom(self) -> float:
        """The largest gain there could be. For an unbounded check, as much as the baseline."""
        if not self.scale.levels:
            return self.baseline
        return abs(self.scale.worst_and_best()[1] - self.baseline)

    @property
    def can_regress(self) -> bool:
        arm = Cells(np.zeros((self.seeds, self.repeats)))
        return can_regress(Paired(arm, arm, self.scale))

    def power(self, gain: float, runs: int = RUNS) -> float:
        """The chance of `ship`, when the variant's true mean is better by `gain`."""

        def ships(paired: Paired) -> bool:
            claims = {"": [GatedCheck("", paired, True, self.margin)]}
            met = paired.seeds >= MIN_SEEDS and self.criteria.met(paired, self.margin)
            return met and decide(claims, self.criteria)[""].verdict == "ship"

        return float(np.mean([ships(paired) for paired in self._simulate(gain, runs)]))

    def alarm(self, loss: float, gated: int, runs: int = RUNS) -> float:
        """The chance of `regression`, when this is the only one of `gated` rows that got worse."""
        alarms = [
            self.criteria.regressed(paired, gated * harm_p(paired, self.margin), self.margin)
            for paired in self._simulate(-loss, runs)
        ]
        return float(np.mean(alarms))

    def until_decided(
        self, gain: float, gated: int, route: Route, cap: int, runs: int = SEQUENTIAL_RUNS
    ) -> tuple[Counter[str], float]:
        """How many runs end in each state, and their mean trials. No other check ever moves."""
        checks = [
            SequentialCheck("", self.scale, True, self.margin),
            *[SequentialCheck("", self.scale)] * (gated - 1),
        ]
        criteria, rng = self.criteria, np.random.default_rng(0)
        rules = SequentialPlan(
            checks, range(self.seeds), criteria.treatments, criteria.scope, route
        )
        low, high = self.scale.extremes()
        means = (self.baseline, self.baseline + self.scale.sign * gain)
        logits = [logit_for((mean - low) / (high - low)) for mean in means]
        endings: Counter[str] = Counter()
        trials = 0
        for _ in range(runs):
            z, w = rng.standard_normal((2, self.seeds))
            chances = [
                special.expit(logits[arm] + SIGMA * z + TAU * (arm - 0.5) * w) for arm in (0, 1)
            ]

            def draw(arm: int, seeds: list[int], chances: list[Floats] = chances) -> Floats:
                values = np.full((len(seeds), gated), float(high))
                values[rng.random(len(seeds)) >= chances[min(arm, 1)][seeds], 0] = low
                return values

            contests, spent = simulate(rules, draw, cap)
            endings[contests[0].state] += 1
            trials += spent
        return endings, trials / runs

    def detectable(self, runs: int = RUNS // 8) -> float | None:
        """The smallest gain with the wanted power. Absent if not even the largest has it."""
        if self.power(self.headroom, runs) < WANTED:
            return None
        if self.margin is not None and self.power(0, runs) >= WANTED:
            return 0.0
        gains = np.linspace(0, self.headroom, 65).tolist()
        return float(gains[bisect_left(gains, WANTED, 1, 64, key=lambda g: self.power(g, runs))])

    def fewest_seeds(self) -> int | None:
        """With which the best outcome meets the goal: all seeds gain or, with a margin, all tie."""

        worst, best = self.scale.worst_and_best(np.array([1.0, 2.0]))

        def enough(seeds: int) -> bool:
            control = Cells(np.full((seeds, self.repeats), float(best if self.margin else worst)))
            variant = Cells(np.full((seeds, self.repeats), float(best)))
            return self.criteria.met(Paired(control, variant, self.scale), self.margin)

        if not enough(MAX_SEEDS):
            return None
        return bisect_left(range(MAX_SEEDS), True, lo=MIN_SEEDS, key=enough)

    def scaled(self, seeds: int = 1, repeats: int = 1) -> "Design":
        return replace(self, seeds=self.seeds * seeds, repeats=self.repeats * repeats)

    def _simulate(self, gain: float, runs: int) -> Iterator[Paired]:
        """Every call draws the same random numbers, so that nearby designs compare smoothly."""
        runs = max(50, min(runs, _MAX_DRAWS // (self.seeds * self.repeats)))
        rng = np.random.default_rng(0)
        z, w = rng.standard_normal((2, runs, self.seeds, 1))
        means = (self.baseline, self.baseline + self.scale.sign * gain)
        control, variant = (
            self._draw(rng, mean, z, x * w) for x, mean in zip((-0.5, 0.5), means, strict=True)
        )
        for ours, theirs in zip(control, variant, strict=True):
            yield Paired(Cells(ours), Cells(theirs), self.scale)

    def _draw(self, rng: np.random.Generator, mean: float, z: Floats, w: Floats) -> Floats:
        shape = (*z.shape[:2], self.repeats)
        if not self.scale.levels:
            logs = COST_SIGMA * z + COST_TAU * w + COST_NOISE * rng.standard_normal(shape)
            variance = COST_SIGMA**2 + COST_TAU**2 / 4 + COST_NOISE**2
            return np.asarray(max(mean, 0) * np.exp(logs - variance / 2))
        low, high = self.scale.extremes()
        chances = special.expit(logit_for((mean - low) / (high - low)) + SIGMA * z + TAU * w)
        return np.where(rng.random(shape) < chances, float(high), float(low))


def logit_for(rate: float, spread: float = math.hypot(SIGMA, TAU / 2)) -> float:
    """The central logit at which seeds, spread normally about it, average to this rate."""
    nodes, weights = special.roots_hermitenorm(41)
    share, rate = weights / weights.sum(), np.clip(rate, 1e-12, 1 - 1e-12)
    return float(
        optimize.brentq(lambda mu: special.expit(mu + spread * nodes) @ share - rate, -60, 60)
    )
