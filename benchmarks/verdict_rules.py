"""Error rates of the rules that guard a verdict, through the product's own code.

python benchmarks/verdict_rules.py [PART ...] [--share X]
`--share 0.1` plays a tenth of the runs.
"""

import argparse
import sys
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import numpy as np
from calibration import (
    BINARY,
    COST,
    ORDINAL,
    SCENARIOS,
    Figure,
    generator,
    logistic,
    pair,
    percent,
    show,
)
from scipy import special
from until_decided import gated, latent, ordinal, rates, runs_of

from abtrial.analysis.choices import CompareOptions
from abtrial.analysis.gate import gate
from abtrial.analysis.run_data import dataset_of
from abtrial.comparing.runs import compare_planned
from abtrial.model.checks import Analysis, Dimension, Rule
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run
from abtrial.model.seed import Seed
from abtrial.model.stored import StoredRun, StoredTrial, Twin
from abtrial.model.variant import Variant
from abtrial.planning.power import logit_for
from abtrial.stats.paired import Scale
from abtrial.stats.verdict import Criteria, GatedCheck, decide, supports_goal

SHARE = Scale("ordinal", True, tuple(np.linspace(0, 1, 101).tolist()))
QUARTERS = Scale("ordinal", True, (0, 0.25, 0.5, 0.75, 1))


def ruling(*checks):
    """Decide on checks that are each a pair of arms and a scale. The first is the primary."""
    claims = [GatedCheck(str(n), pair(*check), primary=n == 0) for n, check in enumerate(checks)]
    return decide({"b": claims}, Criteria())["b"]


# Until decided. Each truth takes a generator and the number of seeds, as in until_decided.py.


def mixtures(control, variant):
    """Each arm draws its values, with their chances, alike on every seed."""

    def truth(rng, pool):
        arms = (control, variant)
        return lambda arm, seeds: rng.choice(list(arms[arm]), len(seeds), p=[*arms[arm].values()])

    return truth


def statements(wiped, rate=0.9):
    """Four statements, each met at this rate over all seeds. The variant sometimes meets none."""
    usual = logit_for(rate, 1.5)

    def truth(rng, pool):
        chances = special.expit(usual + 1.5 * rng.standard_normal(pool))

        def draw(arm, seeds):
            met = rng.binomial(4, chances[seeds]) / 4
            return np.where(rng.random(len(seeds)) < arm * wiped, 0, met)

        return draw

    return truth


def until_decided(share):
    steady, spiky = {0.8: 1}, {0.85: 0.75, 0: 0.25}
    cases = [
        ("identical arms, a score", latent(special.expit, 0, 0), SHARE, 0, 2.5),
        ("identical arms, a rating", latent(ordinal, 0, 0), ORDINAL, 0, 2.5),
        ("identical arms, four statements", statements(0), QUARTERS, 0, 2.5),
        ("a score rises from 0.64 to 0.80", mixtures(spiky, steady), SHARE, 0, 2.5),
        (
            "equal means, the control sometimes scores 0",
            mixtures({0.85: 16 / 17, 0: 1 / 17}, steady),
            SHARE,
            0,
            2.5,
        ),
        ("a score falls from 0.80 to 0.64", mixtures(steady, spiky), SHARE, 93, 100),
        ("statements met at 90% fall to 0 in 11% of trials", statements(0.11), QUARTERS, 75, 100),
        ("the same from 75%", statements(0.11, 0.75), QUARTERS, 0, 100),
        ("a rating falls evenly", latent(ordinal, -0.6, 0), ORDINAL, 76, 100),
        (
            "a rating falls from 4 to 3.7, by 1s and 5s",
            mixtures({4: 1}, {5: 0.675, 1: 0.325}),
            ORDINAL,
            0,
            100,
        ),
    ]
    runs = int(2000 * share)
    for name, truth, scale, low, high in cases:
        endings, _ = runs_of(name, runs, [truth], gated(1, scale), 15, "gate")
        yield Figure(f"regressions: {name}", round(endings["regression"], 6), low, high)
    for name, truth, low, high in (
        ("2 of 100 seeds always fail", rates(1, 1, exactly=2), 99, 100),
        ("identical arms at 90%, 100 seeds", rates(0.9, 0.9), 0, 1),
    ):
        endings, _ = runs_of(name, runs, [truth], gated(1), 100, "gate")
        yield Figure(f"regressions: {name}", round(endings["regression"], 6), low, high)


def gate_passes(found):
    too_small = any(obstacle.cause == "too_small" for obstacle in found.obstacles)
    return found.verdict in ("ship", "inconclusive") and not too_small


def small_gates(share):
    runs = range(int(600 * share))
    designs = ((6, 1), (5, 2), (10, 2), (8, 3), (15, 3))
    for name, chances in (("identical at 90%", (0.9, 0.9)), ("100% to 50%", (1, 0.5))):
        for design in designs:
            rng = generator("small gates", name, design)
            draws = (rng.random((2, *design)) < np.reshape(chances, (2, 1, 1)) for _ in runs)
            passed = percent(gate_passes(ruling((values, BINARY))) for values in draws)
            yield Figure("the gate passes: {}, {} × {}".format(name, *design), passed)
    for (seeds, spread), checks in product((("alike", 0), ("differing", 1.5)), (1, 4)):
        rng = generator("small gates", checks, spread)
        draw = logistic(logit_for(0.7, spread), spread, 0, 0).draw
        rulings = [ruling(*[(draw(rng, 8, 3), BINARY) for _ in range(checks)]) for _ in runs]
        undecided = (r.verdict == "inconclusive" and not gate_passes(r) for r in rulings)
        name = f"exit 3: identical at 70%, 8 × 3, seeds {seeds}, {checks} gated"
        yield Figure(name, percent(undecided))


def bills(factor=1.0, runaway_arm=None, slope=0.0, noise=0.5):
    """The variant's mean bill is `factor` times the control's.

    With a `slope`, its tasks' costs spread more than the control's, or less.
    """

    def draw(rng):
        z = rng.standard_normal((15, 1))
        spreads = np.array([0.8, 0.8 + slope]).reshape(2, 1, 1)
        values = np.exp(spreads * z - spreads**2 / 2 + noise * rng.standard_normal((2, 15, 3)))
        values[1] *= factor
        if runaway_arm is not None:
            values[runaway_arm] *= np.where(rng.random((15, 3)) < 0.05, 5, 15 / 19)
        return values

    return draw


def costs(share):
    cases = [
        ("ship", "identical", bills(), 2.5),
        ("ship", "equal bills, rare runaways in the variant", bills(runaway_arm=1), 6),
        ("ship", "equal bills, cheap tasks cheaper and dear ones dearer", bills(slope=0.4), 100),
        ("ship", "a saving of 26%", bills(0.74), 100),
        ("ship", "a saving of 60%, mostly on a few tasks", bills(0.4, slope=-0.4), 100),
        ("regression", "a steady rise of 1%", bills(1.01, noise=0.01), 2.5),
        ("regression", "equal bills, rare runaways in the control", bills(runaway_arm=0), 6),
        ("regression", "a rise of 25%", bills(1.25), 100),
        ("regression", "a rise of 50%", bills(1.5), 100),
    ]
    for verdict, name, draw, high in cases:
        rng = generator("costs", name)
        verdicts = (ruling((draw(rng), COST)).verdict for _ in range(int(4000 * share)))
        yield Figure(f"{verdict}: {name}", percent(v == verdict for v in verdicts), high=high)


JUDGED = Run(
    run_id="simulated",
    started_at=datetime.now(UTC),
    rehearsal=False,
    sandbox="local",
    experiment=Experiment(
        name="simulated",
        control="old",
        variants={name: Variant(name=name) for name in ("old", "new")},
        seeds={str(n): Seed(id=str(n), text=f"Task {n}") for n in range(15)},
        rules=(Rule(name="ruled", jq="."),),
        rubric=(Dimension(name="judged", rubric="Done?", twin="ruled"),),
        analysis=Analysis(primary="judged"),
    ),
)


def judged_comparison(judge, rule):
    """Compare a run in which the judge and its twin gave these values, by arm, seed and repeat."""
    trials = []
    for (arm, seed, repeat), value in np.ndenumerate(judge):
        agree = value == rule[arm, seed, repeat]
        trials.append(
            StoredTrial(
                variant=("old", "new")[arm],
                seed=str(seed),
                repeat=repeat + 1,
                ending="completed",
                disagreements={} if agree else {"twin": "judged"},
                measured={"judged": float(value), "ruled": float(rule[arm, seed, repeat])},
                twins=[Twin("judged", "", "", agree)],
                disputed=not agree,
            )
        )
    stored = StoredRun(JUDGED, trials)
    data = dataset_of(stored)
    data = replace(data, checks={"judged": data.checks["judged"]})  # the rest only take time
    return compare_planned(stored, data, CompareOptions(bayes="closed-form"), Path(), [])


def doubts(share):
    """Judge and twin disagree at random in 10% of trials."""
    runs = range(int(1000 * share))

    def play(scenario, errs, fooled=0.0):
        rng = generator("doubts", scenario, errs, fooled)
        for _ in runs:
            truth = SCENARIOS[scenario].draw(rng, 15, 3)
            noisy = truth ^ (rng.random(truth.shape) < 0.1)
            judge, rule = (noisy, truth) if errs == "judge" else (truth.copy(), noisy)
            judge[1] |= rng.random((15, 3)) < fooled
            yield judge, judged_comparison(judge, rule)

    def ships(name, played, high):
        outcomes = [(ruling((j, BINARY)).verdict, c.verdicts["new"]) for j, c in played]
        yield Figure(f"ships as scored: {name}", percent(once == "ship" for once, _ in outcomes))
        yield Figure(f"ships: {name}", percent(twice == "ship" for _, twice in outcomes), high=high)

    invalid = percent(gate(found).exit_code == 3 for _, found in play("no effect", "judge"))
    yield Figure("the gate is invalid: identical arms", invalid, high=3)
    yield from ships("a fooled judge", play("no effect", "judge", fooled=0.8), 3)
    yield from ships("a true gain, where the twin errs", play("uniform gain", "twin"), 100)


def retries(share):
    """Ten edits that change nothing. A post hoc `ship` is run once more, as the output advises."""
    shapes = {
        "pass/fail": (BINARY, lambda rng, z: rng.random((2, 15, 3)) < special.expit(1 + 1.5 * z)),
        "a score": (SHARE, lambda rng, z: special.expit(z + rng.standard_normal((2, 15, 3)))),
    }
    for name, (scale, draw) in shapes.items():
        rng = generator("retries", name)
        any_ship = []
        released = []
        for _ in range(int(2000 * share)):
            z = rng.standard_normal((15, 1))
            tries = [draw(rng, z) for _ in range(10)]
            lucky = [n for n, each in enumerate(tries) if ruling((each, scale)).verdict == "ship"]
            confirmed = (
                supports_goal(pair(tries[n], scale), None, "tasks")
                and ruling((draw(rng, z), scale)).verdict == "ship"
                for n in lucky
            )
            any_ship.append(bool(lucky))
            released.append(0 in lucky or any(confirmed))
        yield Figure(f"any of ten edits ships: {name}", percent(any_ship))
        yield Figure(f"any of ten edits is released: {name}", percent(released), high=4)


def many_repeats(share):
    """Most tasks gain a little and a few break, by nothing on average."""
    for seeds, repeats, high in ((15, 3, 3.5), (15, 10, 3.5), (30, 10, 100), (50, 10, 100)):
        rng = generator("many repeats", seeds, repeats)
        draws = (SCENARIOS["lopsided"].draw(rng, seeds, repeats) for _ in range(int(4000 * share)))
        ships = percent(ruling((values, BINARY)).verdict == "ship" for values in draws)
        yield Figure(f"false ships: {seeds} × {repeats}", ships, high=high)


PARTS = {
    part.__name__: part
    for part in (until_decided, small_gates, costs, doubts, retries, many_repeats)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {' '.join(PARTS)}")
    parser.add_argument("--share", type=float, default=1)
    options = parser.parse_args()
    missed = 0
    for name in options.parts or PARTS:
        missed += show(PARTS[name](options.share))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
