"""The two PyMC models. Importing this module takes seconds, so import it only to fit."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from abtrial.stats.paired import Counts, Floats, Paired
from abtrial.stats.posterior import Posterior, summarise

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version.
    import arviz
    import pymc as pm
    import pytensor

CHAINS = 2
TUNE = 300
DRAWS = 1000
TARGET_ACCEPT = 0.9
RNG = 1
MAX_R_HAT = 1.02
MIN_EFFECTIVE = 400
MAX_DIVERGENT = 0.01
_ARMS = (-0.5, 0.5)
"""The control's and the variant's share of the effect."""
_VARIANCE_FLOOR = 1e-4

Draws = dict[str, Floats]
"""By parameter, an array whose first axes are chain and draw."""


class Sampled(NamedTuple):
    """A posterior, with the diagnostics of its draws of the difference."""

    posterior: Posterior
    r_hat: float
    effective: float
    divergent: float

    @property
    def fault(self) -> str | None:
        """Return why the fit cannot be used, if it cannot. A diagnostic that is NaN fails."""
        if not self.divergent <= MAX_DIVERGENT:
            return f"{self.divergent:.1%} of the draws diverged"
        if not self.r_hat <= MAX_R_HAT:
            return f"R-hat was {self.r_hat:.3f}"
        if not self.effective >= MIN_EFFECTIVE:
            return f"the effective sample size was {self.effective:.0f}"
        if not np.isfinite(self.posterior.shortfall + self.posterior.excess):
            return "overflow"
        return None


def sample_posterior(paired: Paired) -> Sampled:
    """Fit the model for the check's type, and summarise the difference in means on new seeds."""
    if paired.scale.levels:
        draws, divergent = _sample(_levels_model(paired))
        difference = _levels_difference(draws, np.diff(paired.scale.levels))
    else:
        data = _log_means(paired)
        draws, divergent = _sample(_amounts_model(data.sums))
        difference = _amounts_difference(draws, data, paired.seeds)
    return Sampled(
        posterior=summarise(difference.ravel()),
        r_hat=float(arviz.rhat(difference)),
        effective=float(arviz.ess(difference)),
        divergent=divergent,
    )


def _sample(model: Any) -> tuple[Draws, float]:
    """Return the draws, and the share of them that diverged."""
    with pytensor.config.change_flags(cxx=""):  # nutpie compiles with Numba, and needs no C.
        trace = pm.sample(
            model=model,
            nuts_sampler="nutpie",
            chains=CHAINS,
            tune=TUNE,
            draws=DRAWS,
            target_accept=TARGET_ACCEPT,
            random_seed=RNG,
            progressbar=False,
            compute_convergence_checks=False,
        )
    draws = {variable.name: trace.posterior[variable.name].values for variable in model.free_RVs}
    return draws, float(trace.sample_stats["diverging"].values.mean())


class _Steps(NamedTuple):
    """An entry for each arm, seed and step between levels that some trial reached."""

    arm: Floats
    seed: Counts
    step: Counts
    reached: Counts
    passed: Counts


def _count_steps(paired: Paired) -> _Steps:
    by_arm = []
    for cells in (paired.control, paired.variant):
        by_arm.append((cells.values[:, :, None] >= paired.scale.levels).sum(axis=1))
    at_least = np.array(by_arm)
    arm, seed, step = np.nonzero(at_least[:, :, :-1])
    return _Steps(
        arm=np.take(_ARMS, arm),
        seed=seed,
        step=step,
        reached=at_least[arm, seed, step],
        passed=at_least[arm, seed, step + 1],
    )


def _levels_model(paired: Paired) -> Any:
    """Build the model for binary, three-level and ordinal checks.

    A trial that reached one level passes on to the next with a chance that depends on the step,
    the seed and the arm. The arm's effect varies by seed.
    """
    steps = _count_steps(paired)
    coords = {"seeds": range(paired.seeds), "steps": range(len(paired.scale.levels) - 1)}
    with pm.Model(coords=coords, check_bounds=False) as model:
        # As data and not as constants, these let one compiled function serve every check.
        arm = pm.Data("arm", steps.arm)
        seed = pm.Data("seed", steps.seed)
        step = pm.Data("step", steps.step)
        reached = pm.Data("reached", steps.reached.astype(float))
        passed = pm.Data("passed", steps.passed.astype(float))

        delta = pm.Normal("delta", 0, 2)
        sigma = pm.HalfNormal("sigma", 2)
        tau = pm.HalfNormal("tau", 2)
        mu = pm.Normal("mu", 0, 2.5, dims="steps")
        z = pm.Normal("z", 0, 1, dims="seeds")
        w = pm.Normal("w", 0, 1, dims="seeds")
        logit = mu[step] + sigma * z[seed] + arm * (delta + tau * w[seed])
        # This is the binomial likelihood without its constant, which is slow to compile.
        pm.Potential("binomial", pm.math.sum(passed * logit - reached * pm.math.log1pexp(logit)))
    return model


def _levels_difference(draws: Draws, gaps: Floats) -> Floats:
    """Return the difference of the arms' means over new seeds, by Gauss-Hermite quadrature."""
    nodes, weights = special.roots_hermitenorm(31)
    spread = np.sqrt(draws["sigma"] ** 2 + draws["tau"] ** 2 / 4)[..., None] * nodes
    means = []
    for arm in _ARMS:
        offset = arm * draws["delta"][..., None] + spread
        chances = special.expit(offset[..., None] + draws["mu"][..., None, :])
        means.append(chances.cumprod(axis=-1) @ gaps)
    control, variant = means
    return np.asarray((variant - control) @ weights / weights.sum())


class _LogMeans(NamedTuple):
    """The data of the model for amounts, and what is needed to return to the check's units."""

    sums: Floats
    """The degrees of freedom, and three sums of products of deviations."""
    level: float
    ratio: float
    unit: float


def _log_means(paired: Paired) -> _LogMeans:
    means = np.array([paired.control.means, paired.variant.means])
    shift = 0 if means.all() else means.mean() / 4
    unit = means.mean() + shift
    control, variant = np.log((means + shift) / unit)
    levels = (control + variant) / 2
    ratios = variant - control
    freedom = paired.seeds - 1
    products = np.cov(levels, ratios) * freedom
    sums = np.array([freedom, products[0, 0], products[0, 1], products[1, 1]])
    return _LogMeans(sums, levels.mean(), ratios.mean(), unit)


def _amounts_model(sums: Floats) -> Any:
    """Build the model for costs and counts: a seed's mean log and log ratio are jointly normal.

    Their flat means are integrated out, which leaves only the four numbers in `sums`.
    """
    with pm.Model(check_bounds=False) as model:
        data = pm.Data("sums", sums)
        freedom = data[0]
        level_squares = data[1]
        cross_products = data[2]
        ratio_squares = data[3]

        beta = pm.Normal("beta", 0, 0.5)
        level_variance = pm.HalfNormal("level_sd", 1) ** 2 + _VARIANCE_FLOOR
        ratio_variance = pm.HalfNormal("ratio_sd", 1) ** 2 + _VARIANCE_FLOOR
        residuals = ratio_squares - 2 * beta * cross_products + beta**2 * level_squares
        misfit = level_squares / level_variance + residuals / ratio_variance
        log_determinant = pm.math.log(level_variance * ratio_variance)
        pm.Potential("normal", -(freedom * log_determinant + misfit) / 2)
    return model


def _amounts_difference(draws: Draws, data: _LogMeans, seeds: int) -> Floats:
    """Return the difference of the arms' means, with the two that were integrated out redrawn."""
    beta = draws["beta"]
    level_variance = draws["level_sd"] ** 2 + _VARIANCE_FLOOR
    ratio_variance = draws["ratio_sd"] ** 2 + _VARIANCE_FLOOR
    noise = np.random.default_rng(RNG).standard_normal((2, *beta.shape))
    mu = data.level + noise[0] * np.sqrt(level_variance / seeds)
    delta = data.ratio + noise[1] * np.sqrt(ratio_variance / seeds) + beta * (mu - data.level)
    means = []
    for arm in _ARMS:
        variance = (1 + arm * beta) ** 2 * level_variance + ratio_variance / 4
        means.append(np.exp(mu + arm * delta + variance / 2))
    control, variant = means
    return np.asarray(data.unit * (variant - control))
