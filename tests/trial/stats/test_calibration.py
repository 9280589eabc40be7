"""A quick, seeded part of the calibration benchmark."""

import runpy
from pathlib import Path

import pytest

from abtrial.planning.power import Design
from abtrial.stats.paired import Scale
from abtrial.stats.verdict import Criteria

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "calibration.py"))
RUNS = {
    "gate": 100,
    "stopping": 200,
    "verdicts": 200,
    "posterior": 200,
    "unequal": 50,
    "losses": 100,
}


@pytest.mark.parametrize("part", BENCHMARK["PARTS"])
def test_thresholds_hold_within_the_simulations_error(part):
    runs = RUNS.get(part, 300)
    for name, value, low, high in BENCHMARK["PARTS"][part](runs):
        share = min(abs(low), high) / 100
        slack = 200 * (share * (1 - share) / runs) ** 0.5
        assert low - slack <= value <= high + slack, name


@pytest.mark.parametrize(
    ("margin", "scope", "treatments", "seeds"),
    [(0.1, "tasks", 1, 36), (0.05, "tasks", 1, 72), (0.1, "suite", 1, 12), (None, "tasks", 4, 8)],
)
def test_fewest_seeds(margin, scope, treatments, seeds):
    design = Design(15, 3, Scale("binary"), 0.7, margin, Criteria(treatments, scope))
    assert design.fewest_seeds() == seeds


def test_more_seeds_beat_more_repeats_in_either_direction():
    for scale, baseline in ((Scale("binary"), 0.7), (Scale("binary", higher=False), 0.3)):
        wide, deep = (Design(*size, scale, baseline).power(0.2, 400) for size in ((45, 1), (9, 5)))
        assert (wide, deep) == pytest.approx((0.65, 0.22), abs=0.06)
