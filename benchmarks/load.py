"""Latency and load against a loopback bot with a known queue: python benchmarks/load.py [PART].

`bot` runs the command against it. `coverage` simulates the percentiles' intervals.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from abtrial.stats.percentile import percentile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.experiments import write_experiment
from helpers.queue_bot import QueueBot

SEEDS, WORKERS, SERVICE_S = 16, 4, 0.3
SHARES = {"median": 0.5, "p95": 0.95}


def run(folder: Path, variants: dict) -> dict:
    keys = {"analysis": {"primary": "first_token_s"}, "sandbox": "local", "repeats": 1}
    defaults = {"driver": {"script": ["More.", "And more."]}}
    file = write_experiment(folder, seed_count=SEEDS, defaults=defaults, variants=variants, **keys)
    command = [sys.executable, "-m", "abtrial", "run", file, "--json"]
    env = os.environ | {"ABTRIAL_DATA": str(folder / "data")}
    return json.loads(subprocess.run(command, env=env, capture_output=True).stdout)


def bot() -> list[bool]:
    """`locked` serves one request at a time, and so is slower only under load."""
    cases = {
        "load 1": ({"a": (1, {}), "locked": (1, {"locked": True})}, False),
        "load 8": ({"a": (8, {}), "locked": (8, {"locked": True})}, True),
        "equal arms, load 8": ({"a": (8, {}), "b": (8, {})}, False),
        "the lighter arm": ({"at16": (16, {}), "at2": (2, {})}, False),
        "the heavier arm": ({"at2": (2, {}), "at16": (16, {})}, True),
    }
    met = []
    for title, (arms, worse) in cases.items():
        with QueueBot(WORKERS) as server, tempfile.TemporaryDirectory() as folder:
            variants = {
                arm: server.variant(arm, SERVICE_S, **more) | {"concurrency": load}
                for arm, (load, more) in arms.items()
            }
            result = run(Path(folder), variants)
        [verdict] = result["verdicts"].values()
        print(f"{title}: {verdict}")
        met.append((verdict == "regression") == worse and verdict != "invalid")
        for arm in result["latency"]:
            for name, share in SHARES.items():
                found = arm["first_token"][name]["value"]
                true = np.quantile(server.waits[arm["variant"]], share, method="inverted_cdf")
                print(f"  {arm['variant']:<7} {name:<7} {found:.3f} s, truly {true:.3f} s")
                met.append(abs(found - true) <= max(0.02, 0.1 * true))
    return met


def coverage(runs: int = 2000) -> list[bool]:
    """Log-normal waits. `between` is the seeds' share of the variance."""
    rng, met = np.random.default_rng(19), []
    for seeds, turns in ((8, 6), (24, 9), (100, 6)):
        for between in (0, 0.5, 0.9):
            shown = []
            for share, truth in ((0.5, 1), (0.95, np.exp(1.6449))):
                covered = bounded = 0
                for _ in range(runs):
                    logs = rng.normal(0, (1 - between) ** 0.5, (seeds, turns))
                    logs += rng.normal(0, between**0.5, (seeds, 1))
                    found = percentile(np.exp(logs).tolist(), share)
                    covered += (found.low or 0) <= truth <= (found.high or np.inf)
                    bounded += found.high is not None
                shown.append(f"{covered / runs:.1%} ({bounded / runs:.0%} bounded)")
                met.append(covered >= 0.93 * runs)
            print(f"{seeds} seeds × {turns}, between {between}: median {shown[0]}, p95 {shown[1]}")
    return met


if __name__ == "__main__":
    parts = {"bot": bot, "coverage": coverage}
    results = [ok for part in sys.argv[1:] or parts for ok in parts[part]()]
    sys.exit(0 if all(results) else 1)
