"""Percentiles of turns, which come in seeds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abtrial.stats.percentile import percentile

CLUSTERS = st.lists(st.lists(st.floats(0, 100), min_size=1, max_size=8), min_size=1, max_size=20)


@pytest.mark.parametrize(("count", "share"), [(6, 0.5), (40, 0.5), (72, 0.95), (300, 0.95)])
def test_one_value_a_seed_gives_the_exact_interval(count, share):
    values = np.random.default_rng(count).exponential(size=count)
    found = percentile([[value] for value in values], share)
    exact = stats.quantile_test(values, p=share).confidence_interval(0.95)
    assert (found.low, found.high) == (exact.low, exact.high)


def test_many_turns_of_few_seeds_are_not_many_seeds():
    assert percentile([[n] * 100 for n in range(10)], 0.95).high is None
    assert percentile([[n] for n in range(71)], 0.95).high is None
    alone = percentile([list(range(1000))], 0.5)
    assert (alone.low, alone.value, alone.high) == (None, 499, None)


@given(CLUSTERS, st.sampled_from([0.5, 0.95]))
def test_the_interval_holds_its_estimate_whatever_the_order(clusters, share):
    found = percentile(clusters, share)
    assert found == percentile([each[::-1] for each in clusters[::-1]], share)
    assert (found.low or 0) <= found.value <= (100 if found.high is None else found.high)


@pytest.mark.parametrize("share", [0.5, 0.95])
@pytest.mark.parametrize("between", [0, 0.5, 0.9])
def test_it_covers_when_seeds_differ(share, between):
    rng, truth, covered = np.random.default_rng(19), stats.norm.ppf(share), 0
    for _ in range(300):
        values = rng.normal(0, between**0.5, (20, 1)) + rng.normal(0, (1 - between) ** 0.5, (20, 9))
        found = percentile(values.tolist(), share)
        covered += (found.low or -9) <= truth <= (found.high or 9)
    assert covered >= 0.92 * 300
