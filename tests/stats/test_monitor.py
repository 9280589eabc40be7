"""The monitor against its reference cases, and in quick simulations."""

import json
from pathlib import Path

import numpy as np
import pytest

from abtrial.stats import monitor
from abtrial.stats.monitor import LEVEL, Monitor
from abtrial.stats.paired import Scale
from abtrial.stats.verdict import Criteria
from helpers.nights import BINARY, watched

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
    cheap, dear = ([{str(s): [c + s, c + s + 0.01] for s in range(15)}] * 4 for c in (1, 1.1))
    lower = Scale("positive", higher=False)
    assert Monitor(lower).evidence(dear, cheap).onset
    assert not Monitor(lower).evidence(cheap, dear).onset
    assert not Monitor(lower, LEVEL, 0.25, Criteria()).evidence(dear, cheap).onset
    assert Monitor(lower, LEVEL, 0.05, Criteria()).evidence(dear, cheap).onset
