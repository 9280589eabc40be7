"""A sample of the fault matrix. `benchmarks/fault_matrix.py import` runs all of it."""

import pytest

from helpers.fault_matrix import Case, Passes
from helpers.import_faults import MATRIX


def test_without_faults_there_is_something_to_buy():
    assert MATRIX.without_faults("same") == Passes(ship=False, gate=True, threshold=False)
    assert MATRIX.without_faults("worse") == Passes(ship=False, gate=False, threshold=False)


@pytest.mark.parametrize(
    "case",
    [
        Case("never answered", "same", ("control",), "high"),
        Case("529", "same", ("control",), "high"),
        Case("400", "worse", ("variant",), "high"),
        Case("deleted folder", "worse", ("variant",), "high"),
        Case("unknown event", "worse", rate="high"),
        Case("damaged file", "gain", ("variant",), "one"),
    ],
    ids=lambda case: case.fault,
)
def test_a_fault_buys_no_pass_and_one_costs_no_clear_gain(case):
    assert MATRIX.violation(case) is None
