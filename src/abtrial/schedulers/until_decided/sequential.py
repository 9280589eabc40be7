"""Running until decided: which pairs of trials come next, and when there is an answer.

Seeds are numbered in the order of the pool. Nothing here is random, and no threshold depends on
the cap, so the same scores always give the same rounds and a cap can be raised at any time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from abtrial.stats.amounts import harm_p
from abtrial.stats.paired import Cells, Counts, Floats, Mask, Paired, Scale, Scope
from abtrial.stats.verdict import GATE_Q, Criteria, GatedCheck, Obstacle, invalid, unproven

Route = Literal["ship", "gate", "settle"]
"""`gate` looks only for harm. `settle` does the same after a fixed run, which is its one sweep."""
State = Literal[
    "sweeping",
    "chasing",
    "regression",
    "ship",
    "no_harm_seen",
    "dropped",
    "needs_seeds",
    "invalid",
]

SWEEP_PAIRS, CHASE_PAIRS, GATE_PAIRS = 15, 4, 30
CHECKPOINTS = {
    45: 0.02,
    **dict.fromkeys((90, 135, 180), 0.014),
    **dict.fromkeys((270, 360, 540, 720), 0.003),
}
"""The level for `ship`, by the number of sweep pairs. Together they spend 2.44%, one-sided."""
MOST_REPEATS = 6
"""Past this, a gain on most seeds that a few large losses offset passes too often for a gain."""
SEEDS_TO_SHIP = 30
"""For a goal of superiority. With fewer, a fixed design has more power."""
DEARER = 1.25
"""A round starts only if the budget would cover it at this much above the mean cost so far."""


_BETS = np.array([1.0, 0.6, 0.3])
_STAKES = np.array([1 / 2, 1 / 4, 1 / 4])
"""Three bets that the variant is worse: how much of its stake each risks, and the stakes."""


class Tally:
    """What a variant lost and won against the control, as shares of each check's range."""

    def __init__(self, seeds: int, checks: int) -> None:
        self.lost = np.zeros((seeds, checks))
        self.won = np.zeros((seeds, checks))
        self.pairs = np.zeros((seeds, checks), dtype=np.int64)
        self.pairs_lost = np.zeros(checks, dtype=np.int64)
        self.pairs_won = np.zeros(checks, dtype=np.int64)
        self.chase_pairs = np.zeros(checks, dtype=np.int64)
        self._log_growth = np.zeros((len(_BETS), checks))

    def add(self, seeds: Counts, losses: Floats, chase: bool = False) -> None:
        """Add a row of losses, from -1 to 1, for each pair. NaN is no pair."""
        paired = ~np.isnan(losses)
        losses = np.where(paired, losses, 0)
        np.add.at(self.lost, seeds, np.maximum(losses, 0))
        np.add.at(self.won, seeds, np.maximum(-losses, 0))
        np.add.at(self.pairs, seeds, paired)
        self.pairs_lost += (losses > 0).sum(axis=0)
        self.pairs_won += (losses < 0).sum(axis=0)
        if chase:
            self.chase_pairs += paired.sum(axis=0)
        with np.errstate(divide="ignore"):  # a win by the whole range takes all of the first bet
            self._log_growth += np.log1p(np.multiply.outer(_BETS, losses)).sum(axis=1)

    @property
    def evidence(self) -> Floats:
        """By check, what the bets have made of a stake of 1.

        If no seed's mean is worse under the variant, this ever reaches 40 in under 1 run of 40.
        """
        return np.asarray(_STAKES @ np.exp(np.minimum(self._log_growth, 700)))

    @property
    def behind(self) -> Mask:
        """Seeds weigh equally, however often they were chased."""
        shares = (self.lost - self.won) / np.maximum(self.pairs, 1)
        return np.asarray(shares.sum(axis=0) > 1e-9)

    @property
    def doubtful(self) -> Mask:
        """Only so many sweep pairs count, or a large suite would excuse its losses."""
        sweep_pairs = self.pairs.sum(axis=0) - self.chase_pairs
        pairs = np.minimum(sweep_pairs, GATE_PAIRS) + self.chase_pairs
        excess = 150 * self.lost.sum(axis=0) - 200 * self.won.sum(axis=0) - 3 * pairs
        return np.asarray(self.behind & (excess > 1e-9))

    def telling_seeds(self, check: int) -> list[int]:
        """Of those that have run, the likeliest to tell the arms apart again."""
        pairs = self.pairs[:, check]
        untied = (self.lost[:, check] + self.won[:, check] + 0.5) / (pairs + 1)
        order = np.argsort(-untied, kind="stable")
        return [int(seed) for seed in order[pairs[order] > 0][:CHASE_PAIRS]]


class SequentialCheck(NamedTuple):
    """A gated check."""

    name: str
    scale: Scale
    primary: bool = False
    margin: float | None = None
    quality: bool = False
    skipped: frozenset[int] = frozenset()
    """The seeds that it does not apply to."""


@dataclass(frozen=True)
class SequentialPlan:
    """All that is fixed before the first trial."""

    checks: Sequence[SequentialCheck]
    units: Sequence[int]
    """For each seed, what it counts as in a claim about tasks: itself, or its cluster."""
    treatments: int = 1
    scope: Scope = "tasks"
    wanted: Route = "ship"

    @property
    def shares(self) -> int:
        """Return how many tests of harm share the error rate."""
        return len(self.checks) * self.treatments

    @property
    def bar(self) -> float:
        """Return the evidence that shows a regression."""
        return self.shares / GATE_Q

    @property
    def criteria(self) -> Criteria:
        """Those of a fixed design."""
        return Criteria(self.treatments, self.scope)

    @cached_property
    def primary(self) -> SequentialCheck | None:
        return next((check for check in self.checks if check.primary), None)

    @cached_property
    def checkpoints(self) -> dict[int, float]:
        """Empty when `ship` is out of this design's reach."""
        if self.wanted != "ship" or not self.primary:
            return {}
        superior = self.primary.margin is None
        tasks = len({u for seed, u in enumerate(self.units) if seed not in self.primary.skipped})
        if superior and tasks < SEEDS_TO_SHIP:
            return {}
        most = (
            MOST_REPEATS * len(set(self.units)) if superior or self.scope == "tasks" else math.inf
        )
        return {pairs: level for pairs, level in CHECKPOINTS.items() if pairs <= most}

    @property
    def fewest_pairs(self) -> int:
        """Before which nothing but a regression can be said."""
        if self.wanted == "settle":
            return 0
        pairs = min(self.checkpoints, default=max(GATE_PAIRS, len(self.units)))
        return SWEEP_PAIRS * math.ceil(pairs / SWEEP_PAIRS)

    @cached_property
    def applies(self) -> Mask:
        """By seed and check."""
        seeds = range(len(self.units))
        return np.array([[seed not in check.skipped for check in self.checks] for seed in seeds])


def hopeless(paired: Paired, checkpoint: int) -> bool:
    """For a primary that has just missed its level at this checkpoint, counted from 0."""
    if not paired.error:
        return paired.gain <= 0
    return paired.gain / paired.error <= min(1.5, checkpoint / 2)


class SequentialTest:
    """One variant against the control."""

    def __init__(self, rules: SequentialPlan) -> None:
        self.rules = rules
        self.state: State = "sweeping"
        self.seen = Tally(len(rules.units), len(rules.checks))
        self.worst = Tally(len(rules.units), len(rules.checks))
        """As if every missing trial had gone against the variant. Whatever passes, passes on it."""
        self.level: float | None = None
        """That of the latest checkpoint."""
        self.goal_met = False
        self.obstacles: tuple[Obstacle, ...] = ()
        """What stood in the way at the latest checkpoint, or ended the contest."""
        self.doubts = np.zeros(len(rules.checks), dtype=bool)
        self._sweeps: list[tuple[Counts, Floats, Floats]] = []
        self._paired: dict[int, Paired] = {}
        self._missing = np.zeros((2, len(rules.checks)), dtype=np.int64)
        scales = [check.scale for check in rules.checks]
        self._signs = np.array([scale.sign for scale in scales])
        # A bet needs a bound on what a pair can lose, so other checks are tested at the end.
        self._bounded = np.array([scale.range is not None for scale in scales])
        self._ranges = np.array([scale.range or math.inf for scale in scales])
        limits = np.array([-1e300, 1e300])
        self._worst, self._best = np.array([scale.worst_and_best(limits) for scale in scales]).T

    @property
    def sweep_pairs(self) -> int:
        return sum(len(seeds) for seeds, _, _ in self._sweeps)

    @property
    def criteria(self) -> Criteria:
        """Those of the latest checkpoint; before one, or with none, the usual ones."""
        if self.level is None:
            return self.rules.criteria
        return Criteria(self.rules.treatments, self.rules.scope, self.level, self.level / 2)

    @property
    def open_doubts(self) -> list[str]:
        doubts = self.doubts if self.state == "chasing" else self.worst.doubtful
        return self._names(self._beyond_margin(doubts, self.worst))

    def _names(self, checks: Mask) -> list[str]:
        return [self.rules.checks[index].name for index in np.flatnonzero(checks).tolist()]

    def chase_open_doubts(self) -> None:
        """Ask of a variant that will not ship whether it does harm."""
        if self.state in ("dropped", "needs_seeds") and self.open_doubts:
            self.state, self.doubts = "chasing", np.ones_like(self.doubts)
            self._advance(chase=True)

    def add(self, seeds: Sequence[int], control: Floats, variant: Floats, chase: bool) -> None:
        """A finished round: for each pair, a row of values by check, with NaN for none."""
        at = np.array(seeds, dtype=np.int64)
        applies = self.rules.applies[at]
        gaps = np.isnan(control), np.isnan(variant)
        self._missing += [(gap & applies).sum(axis=0) for gap in gaps]
        self.seen.add(at, self._losses(control, variant, applies), chase)
        filled = np.where(gaps[0], self._best, control), np.where(gaps[1], self._worst, variant)
        self.worst.add(at, self._losses(*filled, applies), chase)
        if not chase:
            self._sweeps.append((at, control, variant))
            self._paired.clear()
        if self.state != "regression":
            self._advance(chase)

    def _losses(self, control: Floats, variant: Floats, applies: Mask) -> Floats:
        """Return each pair's loss as a share of the range, which is 0 for an unbounded check."""
        losses = np.clip(self._signs * (control - variant) / self._ranges, -1, 1)
        return np.where(applies, losses, np.nan)

    def _advance(self, chase: bool) -> None:
        if (regressed := self._shown(self.seen)).any():
            self.state = "regression"
            self.obstacles = tuple(Obstacle("regressed", name) for name in self._names(regressed))
            return
        if self.state == "sweeping" and not chase and self._swept_enough():
            self.state, self.doubts = "chasing", np.ones_like(self.doubts)
        if self.state == "chasing":  # no check that was struck off rejoins
            self.doubts = self._beyond_margin(self.doubts & self.worst.doubtful, self.worst)
            if not self.doubts.any():
                self.state = "ship" if self.goal_met else "no_harm_seen"
        hidden = self._shown(self.worst)
        if hidden.any() and not (hidden & self.seen.doubtful).any():
            self.obstacles = tuple(Obstacle("hidden_regression", n) for n in self._names(hidden))
            self.state = "invalid"  # more trials would only add gaps

    def _shown(self, tally: Tally) -> Mask:
        return self._beyond_margin(tally.behind & (tally.evidence >= self.rules.bar), tally)

    def _beyond_margin(self, checks: Mask, tally: Tally) -> Mask:
        """Return these checks, less any whose sweeps are within its margin."""
        left = checks.copy()
        for index in np.flatnonzero(left).tolist():
            left[index] = not self._within_margin(index, gaps_too=tally is self.worst)
        return left

    def _within_margin(self, index: int, gaps_too: bool) -> bool:
        margin = self.rules.checks[index].margin
        if margin is None or self.paired(index).seeds < 2:
            return False
        criteria = self.rules.criteria
        test = criteria.withstands_gaps if gaps_too else criteria.non_inferior
        return test(self.paired(index), margin)

    def _swept_enough(self) -> bool:
        checkpoints, pairs = self.rules.checkpoints, self.sweep_pairs
        if not checkpoints:
            return pairs >= self.rules.fewest_pairs
        if pairs not in checkpoints:
            return False
        self.level = checkpoints[pairs]
        claims = [claim for claim in self.claims() if claim.has_goal]
        self.obstacles = tuple(invalid(claims)) or tuple(unproven(claims, self.criteria))
        self.goal_met = not self.obstacles
        primary = next(claim for claim in claims if claim.primary)
        missed = Obstacle("not_superior", primary.check) in self.obstacles
        if missed and hopeless(primary.paired, list(checkpoints).index(pairs)):
            self.state = "dropped"
        elif any(found.cause == "nothing_passed" for found in self.obstacles):
            self.state = "invalid"
        elif self.obstacles and pairs == max(checkpoints):
            self.state = "needs_seeds"
        return self.goal_met

    def claims(self) -> list[GatedCheck]:
        """From the sweeps alone. A chase is chosen by its outcomes, so it would bias them."""
        return [
            GatedCheck(check.name, self.paired(index), check.primary, check.margin, check.quality)
            for index, check in enumerate(self.rules.checks)
        ]

    def paired(self, index: int) -> Paired:
        if index not in self._paired:
            seeds, control, variant = map(np.concatenate, zip(*self._sweeps, strict=True))
            kept = np.flatnonzero(self.rules.applies[seeds, index])
            units = np.asarray(self.rules.units)[seeds[kept]]
            order = kept[np.argsort(units, kind="stable")]
            planned = np.bincount(units, minlength=1)
            ours, theirs = (
                Cells.in_order(arm[order, index], planned) for arm in (control, variant)
            )
            self._paired[index] = Paired(ours, theirs, self.rules.checks[index].scale)
        return self._paired[index]

    def chase_seeds(self) -> list[int]:
        return self.worst.telling_seeds(
            int(np.argmax(np.where(self.doubts, self.worst.evidence, 0)))
        )

    def final(self) -> tuple[State, tuple[Obstacle, ...]]:
        """The state if no more trials run. Unbounded checks are tested here, and only here."""
        if not self._sweeps:
            return self.state, ()
        claims = self.claims()
        too_many = (10 * self._missing > self.worst.pairs.sum(axis=0)).any(axis=0)
        broken = [Obstacle("missing", name) for name in self._names(too_many)]
        if broken := broken or [found for found in invalid(claims) if found.cause != "missing"]:
            return "invalid", tuple(broken)
        worse = [
            Obstacle("regressed", claim.check)
            for claim, bounded in zip(claims, self._bounded, strict=True)
            if not bounded and self._fails_suite_test(claim.paired, claim.margin)
        ]
        if self.state == "regression" or worse:
            return "regression", (*(self.obstacles if self.state == "regression" else ()), *worse)
        hidden = self._shown(self.worst)
        for index in np.flatnonzero(~self._bounded).tolist():
            claim = claims[index]
            cases = claim.paired.cases()
            hidden[index] = any(self._fails_suite_test(case, claim.margin) for case in cases)
        if hidden.any():
            return "invalid", tuple(
                Obstacle("hidden_regression", name) for name in self._names(hidden)
            )
        return self.state, self.obstacles

    def _fails_suite_test(self, paired: Paired, margin: float | None) -> bool:
        if self.rules.wanted == "settle":  # the fixed run has tested them
            return False
        gate_q = self.rules.shares * harm_p(paired, margin)
        return self.rules.criteria.regressed(paired, gate_q, margin)


class NextRound(NamedTuple):
    """One trial of the control and of each variant, on each of the seeds."""

    seeds: list[int]
    variants: list[str]
    chase: bool

    @property
    def trials(self) -> int:
        return len(self.seeds) * (1 + len(self.variants))


def next_round(contests: Mapping[str, SequentialTest]) -> NextRound | None:
    """Doubts come first. Sweeps go round the pool, so new seeds come before repeats."""
    for name, contest in contests.items():
        if contest.state == "chasing":
            return NextRound(contest.chase_seeds(), [name], chase=True)
    sweeping = {name: c for name, c in contests.items() if c.state == "sweeping"}
    if not sweeping:
        return None
    done = min(contest.sweep_pairs for contest in sweeping.values())
    due = [name for name, contest in sweeping.items() if contest.sweep_pairs == done]
    pool = len(sweeping[due[0]].rules.units)
    return NextRound([(done + step) % pool for step in range(SWEEP_PAIRS)], due, chase=False)


def budget_needed(spent: float, trials: int, more: int) -> float:
    """To start a round of `more` trials, after `trials` that cost `spent`."""
    return spent + DEARER * more * spent / trials


def simulate(
    rules: SequentialPlan,
    draw: Callable[[int, list[int]], Floats],
    cap: int,
    affordable: Callable[[int], bool] = lambda more: True,
) -> tuple[list[SequentialTest], int]:
    """One run, and its trials. `draw(arm, seeds)` gives fresh values; arm 0 is the control."""
    contests = {str(arm): SequentialTest(rules) for arm in range(1, rules.treatments + 1)}
    trials = 0
    while (due := next_round(contests)) and trials + due.trials <= cap and affordable(due.trials):
        trials += due.trials
        control = draw(0, due.seeds)
        for name in due.variants:
            contests[name].add(due.seeds, control, draw(int(name), due.seeds), due.chase)
    return list(contests.values()), trials
