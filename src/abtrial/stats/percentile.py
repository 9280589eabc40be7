"""A percentile of values that come in clusters, as a seed's turns do."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from abtrial.model.comparison import Percentile  # MOVED
from abtrial.stats.frequentist import TAIL


def percentile(clusters: Sequence[Sequence[float]], share: float) -> Percentile:
    """Every value counts once. The interval is that of order statistics, for an effective count."""
    values = np.sort(np.concatenate(clusters))
    value = float(np.quantile(values, share, method="inverted_cdf"))
    # Few values lie in a tail, so the middle tells better how alike a cluster's values are.
    count = min(_effective_count(clusters, at) for at in (value, float(np.median(values))))
    if not count:
        return Percentile(value=value)
    # The chance that the k-th of `count` values lies below the true percentile.
    ranks = np.arange(1, len(values) + 1) * (count + 1) / (len(values) + 1)
    below = special.betainc(ranks, count + 1 - ranks, share)
    usable = (ranks >= 1 - 1e-9) & (ranks <= count + 1e-9)
    lows, highs = values[usable & (below >= 1 - TAIL)], values[usable & (below <= TAIL)]
    return Percentile(
        value=value,
        low=float(lows[-1]) if len(lows) else None,
        high=float(highs[0]) if len(highs) else None,
    )


def _effective_count(clusters: Sequence[Sequence[float]], value: float) -> float:
    """Korn and Graubard's: how many independent values would place the percentile as well."""
    sizes = np.array([len(each) for each in clusters], float)
    above = np.array([sum(one > value for one in each) for each in clusters], float)
    total, seeds = sizes.sum(), len(sizes)
    if seeds < 2:
        return 0
    seen = above.sum() / total
    least = total**2 / (sizes**2).sum()  # as if a seed's values were all one
    if not seen:
        return float(least)
    variance = seeds / (seeds - 1) * math.fsum((above - seen * sizes) ** 2) / total**2
    count = min(total, seen * (1 - seen) / variance) if variance else total
    t = special.stdtrit([total - 1, seeds - 1], 1 - TAIL)
    return float(max(least, count * (t[0] / t[1]) ** 2))
