"""A sample of the fault matrix. `benchmarks/fault_matrix.py run` runs all of it."""

import pytest

from helpers.fault_matrix import Case, Passes
from helpers.run_faults import MATRIX


@pytest.mark.parametrize(
    ("clean", "cases"),
    [
        (
            Passes(gate=True),
            [Case("404", "same", ("control",), "high"), Case("400", "same", ("variant",), "high")],
        ),
        (
            Passes(),
            [
                Case("forged API error", "worse", ("variant",), "high"),
                Case("tests cannot run", "worse", ("variant",), "high"),
            ],
        ),
    ],
    ids=["same", "worse"],
)
def test_no_fault_buys_a_pass(clean, cases):
    assert MATRIX.without_faults(cases[0].world) == clean
    assert [MATRIX.violation(case) for case in cases] == [None, None]


def test_one_lost_trial_costs_no_clear_gain():
    assert MATRIX.violation(Case("500", "gain", ("variant",), "one")) is None
