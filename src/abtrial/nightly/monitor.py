"""Evidence of harm that adds up across nights: the suite test, on windows of the last nights."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from abtrial.stats.amounts import harm_p
from abtrial.stats.frequentist import suite_gain
from abtrial.stats.paired import NOISE, Cells, Paired, Scale
from abtrial.stats.verdict import GATE_Q, Criteria

WINDOWS = (1, 2, 4, 8, 16)
"""While there are fewer nights than a window holds, it holds them all."""
LEVEL = 0.002
"""For each window, shared among gated checks and variants: one false alarm in 100 nights."""
HISTORY, MIN_HISTORY = 28, 7
"""The most nights that a window is compared with, and the nights before the first test."""

Trials = Mapping[str, Sequence[float]]
"""One arm's values in one night, by seed."""


class HarmEvidence(NamedTuple):
    p_by_window: dict[int, float]
    onset: int | None
    """Set if tonight's windows raise the alarm: for how many nights the harm has likely lasted."""
    state: Literal["quiet", "break", "drift", "mended"] = "quiet"
    """An alarm is a `break` while each of its nights fails by itself, and else a `drift`."""


class Monitor(NamedTuple):
    """For one check of one arm. Nights are oldest first, and end with tonight."""

    scale: Scale
    level: float = LEVEL
    margin: float | None = None
    criteria: Criteria = Criteria()
    anchored: bool = False
    """For a history that can fail a night. It is compared with its first nights, so that a slow
    decline cannot become the norm, and the nights' means must show the harm too."""

    def watch(
        self,
        arm: Sequence[Trials],
        control: Sequence[Trials] | None,
        failed: Sequence[bool],
        last_state: str | None,
    ) -> HarmEvidence:
        """`failed` tells which nights failed by themselves. An alarm stays raised.

        But what one night could show broken, one night can show mended. The nights before a
        `mended` one must not be given again; in an anchored history, only those that failed.
        """
        streak = len(list(takewhile(bool, reversed(failed[:-1]))))
        over = streak and not failed[-1] and last_state != "drift"
        if over and self._better(arm[-1], arm[-1 - streak : -1]):
            return HarmEvidence({}, None, "mended")
        found = self.evidence(arm, control)
        if last_state in ("break", "drift"):
            outright = last_state == "break" and failed[-1]
        elif found.onset:
            outright = all(failed[-found.onset :])
        else:
            return found
        return found._replace(state="break" if outright else "drift")

    def evidence(self, arm: Sequence[Trials], control: Sequence[Trials] | None) -> HarmEvidence:
        """Against a control that ran in the same nights or, with none, the arm's own history."""
        if control is None and len(arm) <= MIN_HISTORY:
            return HarmEvidence({}, None)
        p = {}
        for window in {min(w, len(arm)) for w in WINDOWS}:
            p[window] = self._p(arm, control, window)
            if self.anchored:
                earlier = self._earlier(arm, window)
                p[window] = max(p[window], worse_nights(earlier, arm[-window:], self.scale))
        if not any(p[w] <= self.level and not self._within_margin(arm, control, w) for w in p):
            return HarmEvidence(p, None)
        every = range(1, min(WINDOWS[-1], len(arm)) + 1)
        return HarmEvidence(p, min(every, key=lambda w: self._p(arm, control, w)))

    def _better(self, tonight: Trials, broken: Sequence[Trials]) -> bool:
        """By the nightly gate's own standard."""
        paired = self._paired([(_pooled(broken), tonight)])
        return paired is not None and suite_gain(paired) <= GATE_Q

    def _p(self, arm: Sequence[Trials], control: Sequence[Trials] | None, window: int) -> float:
        if control is None:
            paired = self._by_seed(arm, control, window)
        else:  # each seed in each night is a stratum, so drift that both arms share cancels
            paired = self._paired(list(zip(control[-window:], arm[-window:], strict=True)))
        return harm_p(paired, self.margin) if paired else 1.0

    def _within_margin(
        self, arm: Sequence[Trials], control: Sequence[Trials] | None, window: int
    ) -> bool:
        """A seed's nights are pooled, since they say no more of other tasks than one seed does."""
        paired = self._by_seed(arm, control, window)
        return paired is not None and self.criteria.non_inferior(paired, self.margin)

    def _by_seed(
        self, arm: Sequence[Trials], control: Sequence[Trials] | None, window: int
    ) -> Paired | None:
        before = self._earlier(arm, window) if control is None else control[-window:]
        return self._paired([(_pooled(before), _pooled(arm[-window:]))])

    def _earlier(self, arm: Sequence[Trials], window: int) -> Sequence[Trials]:
        """Return the nights of the arm's own history that a window is compared with."""
        before = arm[:-window]
        return before[:HISTORY] if self.anchored else before[-HISTORY:]

    def _paired(self, nights: Sequence[tuple[Trials, Trials]]) -> Paired | None:
        strata = [(a[seed], b[seed]) for a, b in nights for seed in b if b[seed] and a.get(seed)]
        if len(strata) < 2:
            return None
        before, after = zip(*strata, strict=True)
        return Paired(Cells.of(before), Cells.of(after), self.scale)


def worse_nights(before: Sequence[Trials], after: Sequence[Trials], scale: Scale) -> float:
    """Return the one-sided p of a pooled two-sample t, that the later nights' means are worse.

    The night is the unit, so this allows for nights that are good or bad as a whole. Each seed is
    measured from its earlier mean, so that a night which lacks a hard seed is no better for it.
    """
    later = _pooled(after)
    usual = {
        seed: fmean(values)
        for seed, values in _pooled(before).items()
        if values and later.get(seed)
    }
    old = _night_means(before, usual)
    new = _night_means(after, usual)
    freedom = len(old) + len(new) - 2
    if not old or not new or freedom < 1:
        return 1.0
    old_mean = fmean(old)
    new_mean = fmean(new)
    gain = scale.sign * (new_mean - old_mean)
    if abs(gain) <= NOISE * max(map(abs, usual.values())):
        return 1.0
    squares = sum((x - old_mean) ** 2 for x in old) + sum((x - new_mean) ** 2 for x in new)
    error = math.sqrt(squares / freedom * (1 / len(old) + 1 / len(new)))
    if not error:
        return 0.0 if gain < 0 else 1.0
    return float(special.stdtr(freedom, gain / error))


def _night_means(nights: Sequence[Trials], usual: Mapping[str, float]) -> list[float]:
    """Return how far each night lies above the seeds' `usual` means, if it has any of them."""
    means = []
    for night in nights:
        gaps = [fmean(night[seed]) - mean for seed, mean in usual.items() if night.get(seed)]
        if gaps:
            means.append(fmean(gaps))
    return means


def _pooled(nights: Sequence[Trials]) -> Trials:
    pooled: dict[str, list[float]] = {}
    for night in nights:
        for seed, values in night.items():
            pooled.setdefault(seed, []).extend(values)
    return pooled


def trials_in(seeds: Sequence[str], cells: Cells) -> Trials:
    rows = zip(seeds, cells.values, strict=True)
    return {seed: row[~np.isnan(row)].tolist() for seed, row in rows}
