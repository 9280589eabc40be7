"""PyMC in its child process, and what is shown without it."""

import threading

import numpy as np
import pytest

from abtrial.analysis import fitting
from abtrial.analysis.fitting import fit_all, warm_up
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.posterior import closed_form
from helpers.lakes import make_run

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
    pairs = [pair(repeats=1), pair(seeds=65), pair(Scale("score"))]
    assert fit_all(pairs, "pymc", None) == [(closed_form(p), "closed-form") for p in pairs]


@pytest.mark.parametrize("size", [(4, 3), (15, 1), (65, 3)])
def test_a_design_with_nothing_to_fit_starts_no_process(size):
    with warm_up(make_run("r1", *size).experiment):
        assert not fitting._warm


def test_a_short_run_neither_waits_for_compilation_nor_leaves_it_behind(data):
    with warm_up(make_run(seeds=15).experiment):
        child = fitting._warm[0]._process
        (fit,) = fit_all([pair()], "auto", data)
    assert fit == (closed_form(pair()), "closed-form (PyMC was still compiling)")
    assert child.returncode is not None and not data.exists()


def test_the_child_ends_when_its_parent_does():
    child = fitting.SamplerProcess(background=True)
    child._process.stdin.close()
    assert child._process.wait(60) == 0


def test_a_broken_pymc_falls_back_and_says_so(data, tmp_path, monkeypatch):
    (tmp_path / "arviz.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fits = fit_all([pair(), pair(seeds=9)], "pymc", data)
    assert {fit.method for fit in fits} == {"closed-form (PyMC failed with ImportError)"}
    assert fits[0].posterior == closed_form(pair()) and not data.exists()


def test_pymc_fits(data):
    """The smaller model. This also fails if PyTensor moves the function that we unwrap."""
    paired = pair(Scale("positive"), seeds=40)
    (fit,) = fit_all([paired], "pymc", data)
    low, high = closed_form(paired).interval
    assert fit.method == "pymc"
    assert fit.posterior.interval == pytest.approx((low, high), abs=(high - low) / 4)
    assert fit_all([paired], "auto", data) == [fit]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_nutpies_thread_keeps_its_state_between_gradients():
    from abtrial.stats.hierarchical import CHAINS, _sample

    local, fresh_states = threading.local(), []

    def standard_normal(position):
        if not hasattr(local, "seen"):
            local.seen = True
            fresh_states.append(threading.get_ident())
        return -position @ position / 2, -position

    draws, _ = _sample(standard_normal, 1)
    assert draws.std() == pytest.approx(1, abs=0.1)
    assert len(fresh_states) <= CHAINS and threading.get_ident() not in fresh_states


@pytest.mark.full
def test_both_models_are_fitted_in_the_background_and_stored(data):
    scales = [BINARY, Scale("ordinal", True, (1, 2, 3, 4, 5, 6, 7)), Scale("positive")]
    pairs = [pair(scale, seeds=40) for scale in scales]
    with warm_up(make_run(seeds=15).experiment):
        assert fitting._warm[0].compiled.wait(500)
        fits = fit_all(pairs, "auto", data)
    for fit, paired in zip(fits, pairs, strict=True):
        low, high = closed_form(paired).interval
        assert fit.method == "pymc"
        assert fit.posterior.interval == pytest.approx((low, high), abs=(high - low) / 4)
    assert fit_all(pairs, "auto", data) == fits
    (swapped,) = fit_all([pair(seeds=40, swap=-1)], "auto", data)
    assert (swapped.method, swapped.posterior.shortfall) == ("pymc", fits[0].posterior.excess)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_degenerate_data_and_the_diagnostics():
    from abtrial.stats.hierarchical import Sampler

    sampler, ones = Sampler(), np.ones((15, 3))
    perfect = sampler.fit(Paired(Cells(ones), Cells(ones), BINARY))
    assert perfect.fault is None and 0.45 < perfect.posterior.above_zero < 0.55
    for control, scale in (
        (0 * ones, BINARY),
        (0 * ones, Scale("positive")),
        (ones / 2, Scale("positive")),
    ):
        found = sampler.fit(Paired(Cells(control), Cells(ones), scale))
        assert found.fault or found.posterior.above_zero > 0.99
    assert sampler.compilations == 2
    for poor in ({"r_hat": 1.03}, {"r_hat": np.nan}, {"effective": 399}, {"divergent": 0.011}):
        assert perfect._replace(**poor).fault
