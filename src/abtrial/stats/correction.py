"""A judged difference, corrected by a person's labels of a random sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from abtrial.stats.paired import Paired

LABELS_PER_ARM = 20
"""With fewer, the interval is too wide to be worth the labels."""


class Audit(NamedTuple):
    """One arm's sample."""

    trials: int
    undisputed: int
    """The trials that the sample was drawn from."""
    errors: Sequence[float]
    """The person's score less the judge's, for each sampled trial."""

    @property
    def correction(self) -> float:
        """Return the correction of the arm's mean for the trials that nobody has looked at."""
        unseen = self.undisputed - len(self.errors)
        if not unseen:
            return 0.0
        return unseen * float(np.mean(self.errors)) / self.trials

    def variance(self, reach: float) -> float:
        """Return its variance, with one error as large as `reach` for those the sample missed."""
        sampled = len(self.errors)
        if sampled == self.undisputed:
            return 0.0
        squares = sampled * float(np.var(self.errors)) + reach**2
        return (
            self.undisputed * (self.undisputed - sampled) * squares / (sampled * self.trials) ** 2
        )


def corrected(paired: Paired, control: Audit, variant: Audit) -> tuple[float, float]:
    """Return the estimate and half its 95% interval. `paired` has the labels in place."""
    reach = paired.scale.range or 1
    variance = paired.error**2 + control.variance(reach) + variant.variance(reach)
    half = float(special.stdtrit(paired.seeds - 1, 0.975)) * math.sqrt(variance)
    return paired.diff + variant.correction - control.correction, half
