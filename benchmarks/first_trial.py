"""From `git clone` to the first trial of `make demo`, with empty package caches.

Usage: python benchmarks/first_trial.py [--ref COMMIT] [--whole]
For a cold engine too, run `abtrial clean --days 0` first. `--ref` measures another release.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def measure(ref, whole):
    with tempfile.TemporaryDirectory() as scratch:
        clone, began = Path(scratch, "clone"), time.monotonic()
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run(["git", "-C", clone, "checkout", "--quiet", ref], check=True)
        env = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache", "PREFECT_HOME": f"{scratch}/p"}
        for name in ("ABTRIAL_DATA", "PYTHONDONTWRITEBYTECODE", "UV_CACHE_DIR", "PIP_CACHE_DIR"):
            env.pop(name, None)
        with (
            Path(scratch, "log").open("w+") as log,
            subprocess.Popen(
                ["make", "demo"], cwd=clone, env=env, stdout=log, stderr=log, process_group=0
            ) as make,
        ):
            for step, pattern in (("run begun", "runs/*"), ("first trial", "runs/*/trials/*")):
                while not any((clone / "data").glob(pattern)):
                    if make.poll() is not None:
                        log.seek(0)
                        sys.exit(log.read()[-3000:])
                    time.sleep(0.2)
                seconds = time.monotonic() - began
                print(f"{ref}: {step} after {seconds:.0f} s", flush=True)
            if not whole:
                os.killpg(make.pid, signal.SIGTERM)
        size = subprocess.check_output(["du", "-sm", clone / ".venv"], text=True).split()[0]
        print(f"{ref}: {size} MB installed, ended after {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--ref", default="HEAD")
    parser.add_argument("--whole", action="store_true", help="let the demo finish")
    options = parser.parse_args()
    measure(options.ref, options.whole)
