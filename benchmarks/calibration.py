"""Error rates of every statistical method, by simulation, beside their thresholds.

python benchmarks/calibration.py [PART ...] [--runs N] [--fits N] [--jobs N]
"""

import argparse
import math
import os
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from abtrial.planning.power import Design
from abtrial.stats.frequentist import interval, tasks_test
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.posterior import closed_form
from abtrial.stats.screening import reconciled, screen
from abtrial.stats.stopping import reason_to_stop
from abtrial.stats.verdict import Criteria, GatedCheck, decide

BINARY, THREE_LEVEL = Scale("binary"), Scale("three_level")
ORDINAL, COST = Scale("ordinal", True, (1, 2, 3, 4, 5)), Scale("positive", higher=False)
CUTS = {ORDINAL: (-2.5, -1.6, -0.6, 0.9), THREE_LEVEL: (-1.6, -0.8)}
X = np.array([-0.5, 0.5])[:, None, None]


class Figure(NamedTuple):
    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def met(self):
        return self.low <= self.value <= self.high


def show(figures):
    """Print each figure beside its threshold, and return how many missed theirs."""
    missed = 0
    for figure in figures:
        ends = (("≥", figure.low), ("≤", figure.high))
        target = ", ".join(f"{sign} {end:g}" for sign, end in ends if math.isfinite(end))
        mark = "" if figure.met else "MISSED"
        print(f"{figure.name:<72}{figure.value:6.1f}   {target:<14}{mark}", flush=True)
        missed += not figure.met
    return missed


class Scenario(NamedTuple):
    scale: Scale
    truth: float
    draw: object
    """From a generator, seeds and repeats, to values by arm, seed and repeat."""


def logistic(mu, sigma, delta, tau):
    def draw(rng, seeds, repeats):
        z, w = rng.standard_normal((2, seeds, 1))
        return rng.random((2, seeds, repeats)) < special.expit(
            mu + sigma * z + X * (delta + tau * w)
        )

    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    rates = special.expit(mu + X[:, 0] * delta + math.hypot(sigma, tau / 2) * nodes) @ weights
    return Scenario(BINARY, (rates[1] - rates[0]) / weights.sum(), draw)


def rates(control, usual, share=0.0, unusual=0.0):
    """The variant's pass rate is `unusual` on a share of the seeds."""

    def draw(rng, seeds, repeats):
        variant = np.where(rng.random((seeds, 1)) < share, unusual, usual)
        return rng.random((2, seeds, repeats)) < np.array([np.full((seeds, 1), control), variant])

    return Scenario(BINARY, usual * (1 - share) + unusual * share - control, draw)


def latent(rng, seeds, repeats, delta, tau, noise):
    z, w = rng.standard_normal((2, seeds, 1))
    return 0.8 * z + X * (delta + tau * w) + noise * rng.standard_normal((2, seeds, repeats))


def cut(scale, values):
    return np.take(scale.levels, np.digitize(values, CUTS[scale]))


def graded(scale, delta, tau):
    above = special.ndtr((X[:, 0] * delta - CUTS[scale]) / math.sqrt(1.64 + tau**2 / 4))
    truth = (above[1] - above[0]) @ np.diff(scale.levels)
    return Scenario(scale, truth, lambda *size: cut(scale, latent(*size, delta, tau, 1)))


def costs(tau):
    return Scenario(COST, 0, lambda *size: np.exp(latent(*size, 0, tau, 0.5)))


SCENARIOS = {
    "no effect": logistic(1, 1.5, 0, 0),
    "interaction": logistic(1, 1.5, 0, 2.5),
    "lopsided": rates(0.85, 0.94, 0.1, 0.04),
    "uniform gain": logistic(1, 1.5, 1.5, 0),
    "uneven gain": logistic(1, 1.5, 1.6, 1.5),
    "large gain": logistic(0.5, 1.5, 2.5, 1),
    "rare failure": rates(1, 0.89),
    "breakage": rates(1, 1, 0.13),
    "both at 90%": rates(0.9, 0.9),
    "2% to 98%": rates(0.02, 0.98),
    "a tenth of tasks break": rates(1, 1, 0.1),
    "80% to 70%": rates(0.8, 0.7),
    "ordinal, no effect": graded(ORDINAL, 0, 0),
    "ordinal interaction": graded(ORDINAL, 0, 1),
    "ordinal gain": graded(ORDINAL, 0.6, 0.5),
    "three-level interaction": graded(THREE_LEVEL, 0, 1),
    "cost, no effect": costs(0),
    "cost interaction": costs(0.5),
}


def generator(*name):
    return np.random.default_rng(zlib.crc32(repr(name).encode()))


def pair(values, scale):
    return Paired(Cells(values[0].astype(float)), Cells(values[1].astype(float)), scale)


def simulate(name, runs, seeds=15, repeats=3):
    scenario, rng = SCENARIOS[name], generator(name, seeds, repeats)
    return (pair(scenario.draw(rng, seeds, repeats), scenario.scale) for _ in range(runs))


def percent(outcomes):
    return 100 * float(np.mean(list(outcomes)))


def tests(runs):
    def rejected(name):
        return percent(tasks_test(paired).p <= 0.05 for paired in simulate(name, runs))

    for name in ("no effect", "interaction", "lopsided"):
        yield Figure(f"sign-flip false positives, {name}", rejected(name), high=5)
    for name, low in (("uniform gain", 57), ("uneven gain", 44)):
        yield Figure(f"sign-flip power, {name}", rejected(name), low)
    for name in (
        "ordinal, no effect",
        "ordinal interaction",
        "cost, no effect",
        "cost interaction",
    ):
        yield Figure(f"paired t false positives, {name}", rejected(name), high=6.5)


def intervals(runs):
    names = ["no effect", "interaction", "uneven gain", "rare failure", "breakage", "2% to 98%"]
    for name in (*names, "ordinal gain"):
        low, high = np.array([interval(paired) for paired in simulate(name, runs)]).T
        truth = SCENARIOS[name].truth
        yield Figure(f"interval coverage, {name}", percent((low <= truth) & (truth <= high)), 94)
        if name == "no effect":
            yield Figure("interval width in points, no effect", percent(high - low), high=50)


def margins(runs):
    for name in ("a tenth of tasks break", "80% to 70%"):
        for seeds in (15, 50, 100):
            wrong = percent(Criteria().non_inferior(p, 0.1) for p in simulate(name, runs, seeds))
            yield Figure(f"false non-inferiority, {name}, {seeds} seeds", wrong, high=4)


def suite(rng, checks, correlation):
    """Checks that share a part of both the seed's difficulty and the trial's luck."""
    scales = ([BINARY] * 12 + [THREE_LEVEL] * 2 + [ORDINAL] * 2 + [COST] * 4)[:checks]
    parts = 0.9 * rng.standard_normal((checks + 1, 1, 15, 1))
    parts = parts + rng.standard_normal((checks + 1, 2, 15, 3))
    values = math.sqrt(correlation) * parts[0] + math.sqrt(1 - correlation) * parts[1:]
    bars = np.linspace(-2.4, 0, min(checks, 12))
    for index, (scale, own) in enumerate(zip(scales, values, strict=True)):
        if scale == BINARY:
            yield own > bars[index], scale
        else:
            yield (np.exp(own / 2) if scale == COST else cut(scale, own)), scale


def gate(runs):
    def alarms(checks):
        claims = [GatedCheck(str(index), pair(*check)) for index, check in enumerate(checks)]
        return decide({"b": claims}, Criteria())["b"].verdict == "regression"

    rng = generator("gate")
    for correlation in (0, 0.6):
        share = percent(alarms(suite(rng, 20, correlation)) for _ in range(runs))
        yield Figure(f"gate alarms, A/A, 20 checks correlated at {correlation}", share, high=2.5)

    def planted():
        (own, _), *rest = suite(rng, 4, 0.3)
        drop = 0.9 * rng.standard_normal((15, 1)) + rng.standard_normal((15, 3))
        passes = drop > special.ndtri(0.25) * math.hypot(0.9, 1)
        return [(np.array([np.ones_like(own[0]), passes]), BINARY), *rest]

    share = percent(alarms(planted()) for _ in range(runs))
    yield Figure("gate detection, 100% to 75%, 4 checks", share, 88)


def stopping_round(values, scale):
    rounds = values.shape[-1]
    for done in range(1, rounds + 1):
        claims = [GatedCheck("", pair(values[..., :done], scale), primary=True)]
        if reason_to_stop(claims, done, rounds, Criteria()):
            return done
    return None


def stopping(runs):
    def play(name, rounds):
        """For each run: whether a difference was declared, and the share of trials saved."""
        scenario, rng = SCENARIOS[name], generator("stopping", name, rounds)
        for _ in range(runs):
            values = scenario.draw(rng, 15, rounds)
            done = stopping_round(values, scenario.scale)
            yield done is not None, 1 - (done or rounds) / rounds

    for name in ("ordinal, no effect", "interaction"):
        for rounds in (3, 5):
            share = percent(found for found, _ in play(name, rounds))
            yield Figure(
                f"early stopping false positives, {name}, {rounds} rounds", share, high=6.5
            )
    saved = percent(saved for _, saved in play("large gain", 5))
    yield Figure("early stopping savings, large gain, 5 rounds", saved, 34)


def verdicts(runs):
    yield Figure("planner, 70% to 90%", 100 * Design(15, 3, BINARY, 0.7).power(0.2, runs), 43, 51)
    rng = generator("verdicts")

    def any_ships():
        arms = SCENARIOS["ordinal, no effect"].draw(rng, 15, 9).reshape(2, 15, 3, 3)
        control, *treatments = (arms[arm, :, part] for arm in (0, 1) for part in range(3))
        claims = {
            str(index): [GatedCheck("", pair([control, rival], ORDINAL), primary=True)]
            for index, rival in enumerate(treatments)
        }
        return any(r.verdict == "ship" for r in decide(claims, Criteria(len(treatments))).values())

    yield Figure(
        "false ships, any of 5 variants", percent(any_ships() for _ in range(runs)), high=3
    )

    def hides_failures():
        control, variant = SCENARIOS["no effect"].draw(rng, 50, 3).astype(float)
        variant[(variant == 0) & (rng.random(variant.shape) < 0.3)] = np.nan
        paired = Paired(Cells(control), Cells(variant, np.full(50, 3)), BINARY)
        return decide({"b": [GatedCheck("", paired, True)]}, Criteria())["b"].verdict == "ship"

    share = percent(hides_failures() for _ in range(runs))
    yield Figure("false ships, 30% of the variant's failures lost, 50 seeds", share, high=2.5)


def verdict_on(control, variant, planned=None):
    arms = (Cells(arm.astype(float), planned) for arm in (control, variant))
    return decide({"b": [GatedCheck("", Paired(*arms, BINARY), True)]}, Criteria())["b"].verdict


def unequal(runs):
    def share(verdict, name, seeds, control, variant):
        rng = generator("unequal", name, seeds, control, variant)
        draws = (SCENARIOS[name].draw(rng, seeds, max(control, variant)) for _ in range(runs))
        return percent(verdict_on(a[:, :control], b[:, :variant]) == verdict for a, b in draws)

    designs = ((15, 10, 1), (15, 1, 10), (50, 3, 1))
    for name, design in product(("both at 90%", "no effect"), designs):
        where = "{} seeds, {} repeats against {}".format(*design)
        for verdict in ("ship", "regression"):
            yield Figure(
                f"false {verdict}s, {name}, {where}", share(verdict, name, *design), high=3
            )
    found = share("ship", "large gain", 15, 5, 3)
    yield Figure("ships, large gain, 15 seeds, 5 repeats against 3", found, 90)


def losses(runs):
    """What failing closed costs, when trials are lost at random."""

    def share(verdict, name, lost):
        rng = generator("losses", name, lost)
        draws = (SCENARIOS[name].draw(rng, 15, 3).astype(float) for _ in range(runs))
        holes = (rng.permutation(90).reshape(2, 15, 3) < lost for _ in range(runs))
        arms = (np.where(gone, np.nan, values) for values, gone in zip(draws, holes, strict=True))
        return percent(verdict_on(*both, np.full(15, 3)) == verdict for both in arms)

    yield Figure("ships, large gain, 1 trial lost", share("ship", "large gain", 1), 88)
    for lost, most in ((1, 5), (4, 20)):
        found = share("invalid", "no effect", lost)
        yield Figure(f"invalid, no effect, {lost} of 90 trials lost", found, high=most)


def calibrated(method, name, posteriors, coverage, confident):
    covered = percent(low <= 0 <= high for _, (low, high), *_ in posteriors)
    sure = percent(found.above_zero > 0.95 for found in posteriors)
    yield Figure(f"{method} coverage, {name}", covered, coverage)
    yield Figure(f"{method} chance over 95%, {name}", sure, high=confident)


def posterior(runs):
    found = [closed_form(paired) for paired in simulate("interaction", runs)]
    yield from calibrated("closed form", "interaction", found, 94, 6)


def pymc(name, fits):
    from abtrial.stats.hierarchical import sample_posterior

    found = [sample_posterior(paired) for paired in simulate(name, fits)]
    yield from calibrated("PyMC", name, [each.posterior for each in found], 88, 12)
    yield Figure(f"PyMC fits rejected, {name}", percent(bool(f.fault) for f in found), high=5)
    if name == "interaction":
        perfect = sample_posterior(pair(np.ones((2, 15, 3)), BINARY))
        yield Figure("PyMC divergent draws, all pass", 100 * perfect.divergent, high=1)
        yield Figure("PyMC Chance to Beat, all pass", 100 * perfect.posterior.above_zero, 45, 55)


def features(runs):
    """200 behaviours that follow 10 habits of a trial, and one more that the variant may have."""
    runs, seeds = runs // 4, np.tile(np.repeat(np.arange(15), 3), 2)
    is_variant = np.arange(90) >= 45

    def screened(rate):
        rng = generator("features", rate)
        for _ in range(runs):
            habits = rng.standard_normal((90, 10)) @ rng.normal(0, 0.4, (10, 200))
            chances = special.expit(
                rng.normal(0, 1.5, 200) + rng.normal(0, 1, (15, 200))[seeds] + habits
            )
            chances = np.column_stack([rate * is_variant, chances])
            yield screen((rng.random(chances.shape) < chances).astype(float), seeds, is_variant).p

    yield Figure(
        "features: any found, identical arms",
        percent(p.min() <= 0.05 for p in screened(0)),
        high=7.5,
    )
    yield Figure("features: 0% to 30% found", percent(p[0] <= 0.05 for p in screened(0.3)), low=76)


def findings(runs):
    """Coverage of the interval that is shown beside a primary's finding, for tasks."""
    for name, seeds in product(RECONCILED, (15, 30)):
        truth, covered = SCENARIOS[name].truth, []
        for paired in simulate(name, runs, seeds):
            shown = Criteria().superior(paired)
            (low, high), cut = reconciled(interval(paired), paired.diff, shown)
            covered.append(low <= truth <= high and not (cut and truth == 0))
        yield Figure(f"reconciled coverage: {name}, {seeds} seeds", percent(covered), low=93.5)


RECONCILED = ("no effect", "interaction", "uneven gain", "rare failure", "breakage")
RECONCILED += ("ordinal interaction", "ordinal gain", "cost interaction")
PARTS = {part.__name__: part for part in (tests, intervals, margins, gate, stopping, verdicts)}
PARTS |= {part.__name__: part for part in (unequal, losses, posterior, features, findings)}
PYMC_PARTS = {
    "pymc-binary": partial(pymc, "interaction"),
    "pymc-three-level": partial(pymc, "three-level interaction"),
    "pymc-ordinal": partial(pymc, "ordinal interaction"),
    "pymc-cost": partial(pymc, "cost interaction"),
}


def measure(part, runs, fits):
    return list(PARTS[part](runs) if part in PARTS else PYMC_PARTS[part](fits))


def main():
    names = [*PYMC_PARTS, *PARTS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {' '.join(names)}")
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--fits", type=int, default=150)
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"Percentages, at 15 seeds × 3 repeats unless stated; {options.runs} runs a figure.")
    missed = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        work = partial(measure, runs=options.runs, fits=options.fits)
        for figures in pool.map(work, options.parts or names):
            missed += show(figures)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
