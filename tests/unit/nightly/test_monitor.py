"""The monitor against its reference cases, and in quick simulations."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from abtrial.nightly import monitor
from abtrial.nightly.monitor import LEVEL, Monitor, worse_nights
from abtrial.stats.paired import Scale
from abtrial.stats.verdict import Criteria
from helpers.nights import BINARY, draw, first_alarm_alone, watched

ORACLE = json.loads(Path(__file__).with_name("monitor-oracle.json").read_text())


def nights(passes, repeats=3):
    return [
        {str(seed): [1.0] * n + [0.0] * (repeats - n) for seed, n in enumerate(night)}
        for night in passes
    ]


@pytest.mark.parametrize("case", ORACLE)
def test_the_reference_cases(case):
    given, expected = case["input"], case["expected"]
    control = nights(given["control"]) if "control" in given else None
    watching = Monitor(BINARY, LEVEL / given.get("G", 1))
    found = watching.evidence(nights(given["variant"]), control)
    assert watching.level == expected["level"]
    p = {window: found.p_by_window[int(window)] for window in expected["p_by_window"]}
    assert p == pytest.approx(expected["p_by_window"], rel=1e-9)
    assert (found.onset and len(given["variant"]) + 1 - found.onset) == expected["onset_night"]


def test_history_waits_for_seven_nights():
    good, bad = [3] * 15, [0] * 15
    early = nights([good] * (monitor.MIN_HISTORY - 1) + [bad])
    assert Monitor(BINARY).evidence(early, None).onset is None
    assert Monitor(BINARY).evidence(nights([good]) + early, None).onset == 1


def test_a_fall_to_89_is_caught_within_three_nights_and_equal_arms_are_not():
    rng, whole = np.random.default_rng(1), [1.0] * 15
    caught = [[*watched(rng, whole, [[0.89] * 15] * 3)][-1].state != "quiet" for _ in range(100)]
    assert sum(caught) >= 80
    assert {found.state for found in watched(rng, [0.9] * 15, [[0.9] * 15] * 60)} == {"quiet"}


def test_only_a_break_mends_by_itself():
    good, slipping, broken = nights([[3] * 15, [2] * 5 + [3] * 10, [0] * 15])
    watch = Monitor(BINARY).watch
    assert watch([broken], [good], [True], None).state == "break"
    assert watch([broken, good], [good] * 2, [True, False], "break").state == "mended"
    assert watch([slipping] * 2, [good] * 2, [False] * 2, "quiet").state == "drift"
    assert watch([broken, good], [good] * 2, [True, False], "drift").state == "drift"
    # A night that merely fails to fail has not shown that anything is mended.
    worse = nights([[2] * 8 + [3] * 7])[0]
    assert watch([worse, slipping], [good] * 2, [True, False], "break").state == "drift"


def test_a_margin_exempts_and_a_direction_is_kept():
    cheap, dear = (
        [{str(s): [c + s / 99, c + s / 99 + 0.01] for s in range(15)}] * 4 for c in (1, 1.1)
    )
    lower = Scale("positive", higher=False)
    assert Monitor(lower).evidence(dear, cheap).onset
    assert not Monitor(lower).evidence(cheap, dear).onset
    assert not Monitor(lower, LEVEL, 0.25, Criteria()).evidence(dear, cheap).onset
    assert Monitor(lower, LEVEL, 0.05, Criteria()).evidence(dear, cheap).onset


def test_the_test_on_nights_is_the_pooled_t_on_their_means():
    rng = np.random.default_rng(2)
    for later in (1, 2, 8):
        arm = [draw(rng, rng.uniform(0.3, 1, 15)) for _ in range(10 + later)]
        means = [np.mean(list(night.values())) for night in arm]
        expected = stats.ttest_ind(means[10:], means[:10], alternative="less").pvalue
        assert worse_nights(arm[:10], arm[10:], BINARY) == pytest.approx(expected)
        lower = Scale("binary", higher=False)
        assert worse_nights(arm[:10], arm[10:], lower) == pytest.approx(1 - expected)


def test_a_bad_night_among_nights_that_vary_as_much_fails_no_anchored_history():
    good, bad = nights([[3] * 15, [1] * 15])
    arm = [good, good, good, bad] * 4
    assert Monitor(BINARY).evidence(arm, None).onset
    assert not Monitor(BINARY, anchored=True).evidence(arm, None).onset


def test_an_anchored_history_does_not_get_used_to_a_fall():
    arm = nights([[3] * 15] * 28 + [[2] * 15] * 50)
    assert not Monitor(BINARY).evidence(arm, None).onset
    assert Monitor(BINARY, anchored=True).evidence(arm, None).onset


def test_a_fall_of_a_point_a_night_is_caught():
    rng = np.random.default_rng(3)
    rates = [[rate] * 15 for rate in np.linspace(0.93, 0.62, 30)]
    assert all(first_alarm_alone(rng, rates) for _ in range(10))


def test_a_steady_rise_of_a_cost_counts_only_above_five_percent():
    def costs(factor):
        return [{str(s): [factor * (1 + s), factor * (1.001 + s)] for s in range(15)}] * 16

    monitor = Monitor(Scale("positive", higher=False))
    assert not monitor.evidence(costs(1.01), costs(1)).onset
    assert monitor.evidence(costs(1.1), costs(1)).onset
