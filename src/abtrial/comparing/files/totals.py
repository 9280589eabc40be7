"""Finding the rows of a results file that sum up the other seeds."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from abtrial.analysis.absent import TrialKey
from abtrial.stats.paired import Floats

SUMMARY = re.compile(
    r"\W*((grand|overall|sub)\W*)?(totals?|sum|mean|average|avg|median|overall|all)"
    r"(\W+(tasks|seeds|cases|tests))?\W*",
    re.IGNORECASE,
)


def summary_seeds(trials: Sequence[TrialKey], values: Mapping[str, Floats]) -> list[str]:
    """Return the seeds that are named like a total and whose values are one.

    The name alone is not enough, since a task may well be called `sum` or `median`.
    """
    seed_names = [seed for _, seed, _ in trials]
    candidates = sorted(filter(SUMMARY.fullmatch, set(seed_names)))
    if not candidates:
        return []
    variants = np.array([variant for variant, _, _ in trials])
    seeds = np.array(seed_names)
    is_task = ~np.isin(seeds, candidates)
    summaries = []
    for seed in candidates:
        groups = []
        for column in values.values():
            known = ~np.isnan(column)
            for variant in np.unique(variants[known & (seeds == seed)]):
                rows = known & (variants == variant)
                groups.append((column[rows & (seeds == seed)], column[rows & is_task]))
        if _sums_up(groups):
            summaries.append(seed)
    return summaries


def _sums_up(groups: list[tuple[Floats, Floats]]) -> bool:
    """Tell whether a seed's values sum up the tasks'. There is a pair per check and variant."""
    matches = []
    for own, tasks in groups:
        if len(tasks) < 2:
            continue
        if np.isin(tasks, (0, 1)).all() and len(tasks) > 4 and not np.isin(own, (0, 1)).all():
            return True  # Every task's value is a pass or a fail, and this one is neither.
        # With a row for each repeat, the rows add up to the total or average to the mean.
        summaries = (tasks.sum(), tasks.mean(), 100 * tasks.mean(), np.median(tasks))
        close = np.isclose([[own.sum()], [own.mean()]], summaries, rtol=0.01, atol=0.005)
        matches.append(close.any())
    return bool(matches) and all(matches)
