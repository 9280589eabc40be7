"""A percentile of values that come in clusters, as a seed's turns do."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from abtrial.model.comparison import Percentile
from abtrial.stats.frequentist import TAIL


def percentile(clusters: Sequence[Sequence[float]], share: float) -> Percentile:
    """Return a percentile of all the values, with an interval from their order statistics."""
    values = np.sort(np.concatenate(clusters))
    value = float(np.quantile(values, share, method="inverted_cdf"))
    # Few values lie in a tail, so the middle tells better how alike a cluster's values are.
    median = float(np.median(values))
    count = min(_effective_count(clusters, value), _effective_count(clusters, median))
    if not count:
        return Percentile(value=value)
    # This is the chance that the k-th of `count` values lies below the true percentile.
    ranks = np.arange(1, len(values) + 1) * (count + 1) / (len(values) + 1)
    below = special.betainc(ranks, count + 1 - ranks, share)
    usable = (ranks >= 1 - 1e-9) & (ranks <= count + 1e-9)
    lows = values[usable & (below >= 1 - TAIL)].tolist()
    highs = values[usable & (below <= TAIL)].tolist()
    return Percentile(value=value, low=max(lows, default=None), high=min(highs, default=None))


def _effective_count(clusters: Sequence[Sequence[float]], value: float) -> float:
    """Return how many independent values would place the percentile as well (Korn, Graubard)."""
    seeds = len(clusters)
    if seeds < 2:
        return 0
    sizes = np.array([len(cluster) for cluster in clusters], float)
    above = np.array([np.count_nonzero(np.greater(cluster, value)) for cluster in clusters], float)
    total = sizes.sum()
    share_above = above.sum() / total
    least = total**2 / (sizes**2).sum()  # This supposes that a seed's values are all alike.
    if not share_above:
        return float(least)
    variance = seeds / (seeds - 1) * math.fsum((above - share_above * sizes) ** 2) / total**2
    count = total
    if variance:
        count = min(total, share_above * (1 - share_above) / variance)
    t = special.stdtrit([total - 1, seeds - 1], 1 - TAIL)
    return float(max(least, count * (t[0] / t[1]) ** 2))
