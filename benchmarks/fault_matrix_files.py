"""No fault in a results file may turn a failed gate, or a withheld `ship`, into a pass.

python benchmarks/fault_matrix_files.py [--cases N] [--first N]

Each case draws complete results, most of them close to a decision's edge, damages the file in one
way, and gates both. Three losses leave no trace in a file, and are not made: a seed gone from every
arm, a repeat gone from every seed of an arm, and the most extreme value of an unbounded check.
"""

import argparse
import csv
import itertools
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import abtrial
from abtrial.analysis.gate import gate

FAULTS = ("deleted rows", "blank values", "error cells", "error rows", "missing seeds")
ARMS = {"control": ("a",), "variant": ("b",), "both": ("a", "b")}
RATES = {"low": 0.03, "under the limit": 0.09, "high": 0.35}
MATRIX = list(itertools.product(FAULTS, ARMS, RATES))
CHECKS = {
    "passed": {"type": "binary"},
    "followed": {"type": "three_level", "better": "higher"},
    "quality": {"type": "ordinal", "levels": [1, 2, 3, 4, 5], "better": "higher"},
    "cost": {"type": "positive", "better": "lower"},
}
MARGINS = {"passed": 0.3, "followed": 0.3, "quality": 1, "cost": 0.15}


class Outcome(NamedTuple):
    ships: bool
    gate_passes: bool
    release_passes: bool
    threshold_holds: bool


def draw(rng):
    """Complete results as a row per trial, and a plan for them."""
    seeds, repeats = int(rng.choice([10, 15, 30])), int(rng.choice([1, 2, 3, 3, 5]))
    primary, guardrail = map(str, rng.choice(list(CHECKS), 2, replace=False))
    edge = 3.3 / np.sqrt(seeds * repeats)  # about the least shift that is significant
    shifts = {primary: rng.choice([-1, 0, 1, 1, 3]) * edge, guardrail: rng.choice([-1, 0]) * edge}
    values = {}
    for check, shift in shifts.items():
        latent = 0.8 * rng.normal(size=(seeds, 1)) + rng.normal(size=(2, seeds, repeats))
        latent[1] += shift
        values[check] = {
            "passed": (latent > -0.3) * 1,
            "followed": np.digitize(latent, [-0.8, 0]) / 2,
            "quality": 1 + np.digitize(latent, [-2, -1, 0, 1]),
            "cost": np.exp(-latent / 4).round(4),
        }[check]
    rows = [
        {"variant": "ab"[at[0]], "seed": f"s{at[1]}", "repeat": at[2] + 1, "status": "ok"}
        | {check: own[at].item() for check, own in values.items()}
        for at in np.ndindex(2, seeds, repeats)
    ]
    bound = float(values[guardrail][1].mean()) * rng.uniform(0.97, 1.03)
    bound = min(bound, {"quality": 5, "cost": np.inf}.get(guardrail, 1))
    analysis = {
        "primary": primary,
        "margin": MARGINS[primary] if rng.random() < 0.3 else None,
        "guardrails": [
            {"check": guardrail, "margin": MARGINS[guardrail] if rng.random() < 0.3 else None}
        ],
        "scope": "suite" if rng.random() < 0.2 else "tasks",
    }
    if rng.random() < 0.3:
        analysis["thresholds"] = {guardrail: {"max" if guardrail == "cost" else "min": bound}}
    return rows, {"checks": {check: CHECKS[check] for check in values}, "analysis": analysis}


def choose(rng, rows, checks, fault, arms, rate):
    """The rows to damage: usually those whose loss flatters the variant most, or else any."""
    check, flattering = rng.choice(checks), rng.random() < 0.8
    costs = [row.get("cost") for row in rows]
    spared = {costs.index(end(costs)) for end in (min, max)} if "cost" in checks else set()
    chosen = set()
    for arm in arms:
        own = [at for at, row in enumerate(rows) if row["variant"] == arm]
        units = [[at] for at in own]
        if fault == "missing seeds":
            units = [list(g) for _, g in itertools.groupby(own, lambda at: rows[at]["seed"])]
        sign = (1 if arm == "b" else -1) * (-1 if check == "cost" else 1)
        rng.shuffle(units)
        if flattering:
            units.sort(key=lambda unit: sign * sum(rows[at][check] for at in unit))
        left = max(1, int(rate * len(units)))
        for unit in units:
            if left and spared.isdisjoint(unit) and leaves_a_trace(rows, chosen | {*unit}):
                chosen |= {*unit}
                left -= 1
    return chosen, check


def leaves_a_trace(rows, gone):
    def present(some):
        return {row["seed"] for row in some}, {(row["variant"], row["repeat"]) for row in some}

    return present([row for at, row in enumerate(rows) if at not in gone]) == present(rows)


def damage(rng, rows, checks, fault, arms, rate):
    chosen, check = choose(rng, rows, checks, fault, arms, rate)
    if fault in ("deleted rows", "missing seeds"):
        return [row for at, row in enumerate(rows) if at not in chosen]
    change = {
        "blank values": {check: ""},
        "error cells": dict.fromkeys(checks, "ERROR"),
        "error rows": {"status": "error"} | dict.fromkeys(checks, 0),
    }[fault]
    return [row | change if at in chosen else row for at, row in enumerate(rows)]


def outcome(folder, rows, plan):
    with (folder / "results.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    (folder / "plan.yaml").write_text(json.dumps(plan))
    found = abtrial.compare(
        folder / "results.csv", control="a", plan=folder / "plan.yaml", bayes="closed-form"
    )
    return Outcome(
        ships=found.verdicts["b"] == "ship",
        gate_passes=gate(found).exit_code == 0,
        release_passes=gate(found, release=True).exit_code == 0,
        threshold_holds=all(bound.status == "passed" for bound in found.thresholds),
    )


def play(number, folder):
    """The outcomes of this case's complete file, and of its damaged one."""
    fault, arms, rate = MATRIX[number % len(MATRIX)]
    rng = np.random.default_rng(number)
    rows, plan = draw(rng)
    damaged = damage(rng, rows, list(plan["checks"]), fault, ARMS[arms], RATES[rate])
    return outcome(folder, rows, plan), outcome(folder, damaged, plan)


def bought(whole, damaged):
    """What passes with the fault, and did not without it."""
    return [name for name in Outcome._fields if getattr(damaged, name) > getattr(whole, name)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=2250)
    parser.add_argument("--first", type=int, default=0)
    options, tally = parser.parse_args(), {rate: Counter() for rate in RATES}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.first, options.first + options.cases):
            whole, damaged = play(number, Path(folder))
            case = MATRIX[number % len(MATRIX)]
            if names := bought(whole, damaged):
                print(f"case {number}, {', '.join(case)}: {', '.join(names)}", flush=True)
            tally[case[2]].update(
                {
                    "cases": 1,
                    "failed gates": not whole.gate_passes,
                    "withheld ships": not whole.ships,
                    "bought": bool(names),
                    "ships": whole.ships,
                    "still ship": whole.ships and damaged.ships,
                    "passes": whole.gate_passes,
                    "still pass": whole.gate_passes and damaged.gate_passes,
                }
            )
    for rate, counts in tally.items():
        print(f"{rate} ({RATES[rate]:.0%}):", ", ".join(f"{n:d} {k}" for k, n in counts.items()))
    return 1 if any(counts["bought"] for counts in tally.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
