"""The tests against enumeration and SciPy."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abtrial.stats.frequentist import (
    adjust,
    fewer_passes,
    interval,
    kappa,
    margin_interval,
    rates_differ,
    suite_harm,
    tasks_test,
)
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.posterior import closed_form
from abtrial.stats.stopping import interim_alpha, reason_to_stop
from abtrial.stats.verdict import Criteria, GatedCheck

BINARY = Scale("binary")
cell = st.lists(st.integers(0, 1), min_size=1, max_size=3)


def paired(control, variant, scale=BINARY):
    return Paired(Cells.of(control), Cells.of(variant), scale)


@given(st.lists(st.tuples(cell, cell), min_size=2, max_size=8))
def test_sign_flip_equals_enumeration(seeds):
    d = [Fraction(sum(b), len(b)) - Fraction(sum(a), len(a)) for a, b in seeds]
    sums = [sum(signed) for signed in itertools.product(*((x, -x) for x in d))]
    share = np.mean([abs(total) >= abs(sum(d)) for total in sums])
    assert tasks_test(paired(*zip(*seeds, strict=True))).p == pytest.approx(share)


@given(st.lists(st.tuples(cell, cell), min_size=2, max_size=3), st.booleans())
def test_suite_harm_equals_relabelling(seeds, higher):
    ways = [[sum(pick) for pick in itertools.combinations(a + b, len(b))] for a, b in seeds]
    totals = np.array([sum(choice) for choice in itertools.product(*ways)])
    seen = sum(sum(b) for _, b in seeds)
    share = np.mean(totals <= seen if higher else totals >= seen)
    found = suite_harm(paired(*zip(*seeds, strict=True), Scale("binary", higher)))
    assert found == pytest.approx(share)


def test_one_repeat_is_mcnemar_at_any_size():
    control = [[0]] * 1100 + [[1]] * 1000 + [[1]] * 500
    variant = [[1]] * 1100 + [[0]] * 1000 + [[1]] * 500
    assert tasks_test(paired(control, variant)).p == pytest.approx(
        stats.binomtest(1100, 2100).pvalue
    )
    assert suite_harm(paired(variant, control)) == pytest.approx(stats.binom.cdf(1000, 2100, 0.5))


def test_cell_sizes_without_a_usable_common_multiple():
    rng = np.random.default_rng(0)
    control, variant = ([rng.random(n) < p for n in range(1, 61)] for p in (0.5, 0.55))
    pair = paired(control, variant)
    flips = rng.choice([-1, 1], (50_000, 60)) @ pair.d
    assert tasks_test(pair).p == pytest.approx(np.mean(abs(flips) >= abs(pair.d.sum())), abs=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_paired_t_and_its_posterior_in_any_unit(unit):
    control, variant = np.random.default_rng(1).lognormal(size=(2, 9, 3)) * unit
    pair = paired(control, variant, Scale("positive"))
    expected = stats.ttest_rel(variant.mean(axis=1), control.mean(axis=1))
    assert tasks_test(pair) == ("paired_t", pytest.approx(expected.pvalue))
    assert interval(pair) == pytest.approx(tuple(expected.confidence_interval()), rel=1e-9, abs=0)
    shortfall = stats.t(8).expect(lambda t: max(-expected.statistic - t, 0)) * pair.error
    assert closed_form(pair).shortfall == pytest.approx(shortfall, rel=1e-4, abs=0)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_adjustment_is_benjamini_hochberg(p_values):
    assert adjust(p_values) == pytest.approx(stats.false_discovery_control(p_values))


def test_one_stratum_is_fishers_test():
    expected = stats.fisher_exact([[30, 15], [40, 5]], alternative="less").pvalue
    assert fewer_passes([45], [40], [45], [30]) == pytest.approx(expected)


@pytest.mark.parametrize("seeds", [6, 400])
def test_the_binary_posterior_equals_its_draws(seeds):
    rng = np.random.default_rng(2)
    pair = paired(rng.random((seeds, 3)) < 0.6, rng.random((seeds, 3)) < 0.63)
    points, counts = np.unique(pair.d.round(9), return_counts=True)
    draws = rng.dirichlet([*counts, 0.5, 0.5, 0.5], 200_000) @ [*points, -1, 0, 1]
    found, close = closed_form(pair, quantiles=True), {"abs": draws.std() / 40}
    assert found.above_zero == pytest.approx((draws > 0).mean(), abs=0.005)
    assert found.interval == pytest.approx(np.quantile(draws, [0.025, 0.975]), **close)
    assert found.shortfall == pytest.approx(np.maximum(-draws, 0).mean(), **close)
    assert found.quantiles[12] == pytest.approx(np.quantile(draws, 0.25), **close)


def test_a_margin_allows_for_the_whole_range_and_for_rivals():
    fives = paired([[5]] * 15, [[5]] * 15, Scale("ordinal", True, (1, 2, 3, 4, 5)))
    assert interval(fives)[0] == pytest.approx(0.025 ** (1 / 15) - 1)
    assert margin_interval(fives, "tasks", 0.025)[0] == pytest.approx(4 * (0.025 ** (1 / 15) - 1))
    assert margin_interval(fives, "tasks", 0.005)[0] == pytest.approx(4 * (0.005 ** (1 / 15) - 1))


def test_the_floor_grows_with_a_coarse_scale():
    tops = paired([[100]] * 15, [[100]] * 15, Scale("ordinal", True, (0, 25, 50, 75, 100)))
    assert interval(tops)[1] == pytest.approx(25 * (1 - 0.025 ** (1 / 15)))


@pytest.mark.parametrize("rounds", [2, 5, 10, 11, 30])
def test_all_looks_together_spend_five_percent(rounds):
    walks = np.random.default_rng(3).standard_normal((100_000, rounds)).cumsum(axis=1)
    looks = np.arange(1, rounds + 1)
    bounds = stats.norm.isf([interim_alpha(done, rounds) / 2 for done in looks]) * np.sqrt(looks)
    assert (abs(walks) >= bounds).any(axis=1).mean() == pytest.approx(0.05, abs=0.003)


def test_futility_waits_for_half_the_rounds():
    claims = [GatedCheck("c", paired([[0, 1]] * 8, [[1, 0]] * 8), primary=True)]
    assert reason_to_stop(claims, 2, 5, Criteria(), futility=True) is None
    assert reason_to_stop(claims, 3, 5, Criteria(), futility=True) == "futility"
    assert reason_to_stop(claims, 3, 5, Criteria()) is None


def test_kappa_and_differing_rates():
    readings = [(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15
    assert kappa(readings) == pytest.approx(0.4)
    assert kappa([(1, 1)] * 9) is None
    assert rates_differ(45, 45, 39, 45) and not rates_differ(44, 45, 42, 45)
