"""PyMC, and what is shown without it."""

import sys

import numpy as np
import pytest

from abtrial.analysis.fitting import Fit, fit
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.posterior import closed_form
from helpers.results import compare_rows, rows_of

pytestmark = pytest.mark.pymc
BINARY = Scale("binary")


def pair(scale=BINARY, seeds=15, repeats=3, swap=1):
    rng = np.random.default_rng(4)
    latent = rng.normal(size=(seeds, 1)) + rng.normal(size=(2, seeds, repeats))
    latent[1] += 0.4
    cuts = np.linspace(-1.5, 1.5, len(scale.levels) + 1)[1:-1]
    values = (
        np.take(scale.levels, np.digitize(latent, cuts)) if scale.levels else np.exp(latent / 3)
    )
    return Paired(*(Cells(arm * 1.0) for arm in values[::swap]), scale)


def test_closed_forms_serve_what_the_models_do_not():
    for paired in (pair(repeats=1), pair(seeds=65), pair(Scale("score"))):
        assert fit(paired, "pymc", None) == Fit(closed_form(paired), "closed-form")


@pytest.fixture
def broken_pymc(monkeypatch):
    monkeypatch.setitem(sys.modules, "abtrial.stats.hierarchical", None)


def test_a_broken_pymc_falls_back_and_says_so(data, broken_pymc):
    reason = "PyMC failed with ModuleNotFoundError"
    assert fit(pair(), "pymc", data) == Fit(closed_form(pair()), "closed-form", reason)
    assert not data.exists()


@pytest.mark.parametrize(("primary", "tried"), [("passed", [True, False]), (None, [True, True])])
def test_pymc_is_asked_about_the_gated_checks_or_else_all(tmp_path, broken_pymc, primary, tried):
    arms = {"a": ["100"] * 8, "b": ["110"] * 8}
    rows = rows_of(**arms) + rows_of("safe", **arms)
    found = compare_rows(tmp_path, rows, options={"bayes": "pymc"}, primary=primary)
    assert [bool(row.bayes_fallback) for row in found.rows] == tried


def assert_near_closed_form(found, paired):
    low, high = closed_form(paired).interval
    assert (found.method, found.fallback) == ("pymc", "")
    assert found.posterior.interval == pytest.approx((low, high), abs=(high - low) / 4)


def test_a_pass_rate_is_fitted_once_and_stored_for_either_order_of_arms(data):
    paired = pair(seeds=40)
    found = fit(paired, "pymc", data)
    assert_near_closed_form(found, paired)
    assert fit(paired, "auto", data) == found
    swapped = fit(pair(seeds=40, swap=-1), "auto", data)
    assert (swapped.method, swapped.posterior.shortfall) == ("pymc", found.posterior.excess)


@pytest.mark.full
@pytest.mark.parametrize(
    "scale", [Scale("ordinal", True, (1, 2, 3, 4, 5, 6, 7)), Scale("positive")]
)
def test_ratings_and_costs_are_fitted(scale):
    paired = pair(scale, seeds=40)
    assert_near_closed_form(fit(paired, "pymc", None), paired)


@pytest.mark.full
def test_degenerate_data_and_the_diagnostics():
    from abtrial.stats.hierarchical import sample_posterior

    ones = np.ones((15, 3))
    perfect = sample_posterior(Paired(Cells(ones), Cells(ones), BINARY))
    assert perfect.fault is None and 0.45 < perfect.posterior.above_zero < 0.55
    amount = Scale("positive")
    for control, scale in ((0 * ones, BINARY), (0 * ones, amount), (ones / 2, amount)):
        found = sample_posterior(Paired(Cells(control), Cells(ones), scale))
        assert found.fault is None and found.posterior.above_zero > 0.99
    for poor in ({"r_hat": 1.03}, {"r_hat": np.nan}, {"effective": 399}, {"divergent": 0.011}):
        assert perfect._replace(**poor).fault
