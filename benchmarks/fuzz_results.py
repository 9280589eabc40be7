"""Mutated results files must give a result or a clear refusal, never a traceback or a hang.

python benchmarks/fuzz_results.py [--seconds N] [--first N]
"""

import argparse
import io
import itertools
import random
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from abtrial.cli.main import main as abtrial

HANG_S = 30
CELLS = [
    *["", " ", "NA", "nan", "inf", "-inf", "1e100", "-1e100", "1e-320", "1e999", "-0", "0.5", "2"],
    *["1,234", "1.234,5", "12%", "%", "$", "€ 3", "٣", "²", "9" * 400, "0" * 5000 + "1", "-1"],
    *["true", "partial", "error", "Total", "mean", "```", "---", '"', '""', "'", "\t", ";", "|"],
    *["a", "A", "b", "c", "s1", "variant", "seed", "repeat", "check", "value", "passed", "status"],
    *["rehearsal", "check_name", "task", "=1+1", "\x1b[2J", "\u202e", "\ufeff", "ß", "[red]", "😀"],
]
FLAGS = [
    *["--primary passed", "--primary cost", "--primary cost --margin 0.5", "--guardrail cost=0.2"],
    *["--guardrail passed", "--higher cost", "--lower passed", "--variant b", "--cluster-by task"],
    *["--primary passed --margin 0.3", "--column seed=task", "--json"],
]
ONLY = {
    "compare": ["--by task", "--where passed", "--out {folder}/page"],
    "gate": ["--min passed=0.5", "--max cost=2", "--release", "--markdown {folder}/gate.md"],
}


def table(rng):
    trials = itertools.product(
        "abc"[: rng.choice([1, 2, 2, 2, 3])], range(rng.choice([1, 2, 8])), range(rng.randint(1, 3))
    )
    rows = [
        [arm, f"s{seed}", str(repeat), f"t{seed // 2}", rng.choice("01"), f"{3 * rng.random():.2f}"]
        for arm, seed, repeat in trials
    ]
    keys = ["variant", "seed", "repeat", "task"]
    if rng.random() < 0.5:
        return [[*keys, "passed", "cost"], *rows]
    long = ([*r[:4], name, r[at]] for r in rows for name, at in (("passed", 4), ("cost", 5)))
    return [[*keys, "check", "value"], *long]


def mutate(rng, rows):
    row, column = rng.choice(rows), rng.randrange(6)
    match rng.randrange(7):
        case 0 | 1 | 2:
            row[column : column + 1] = [rng.choice(CELLS)]
        case 3:
            rows[1:] = [each for each in rows[1:] if rng.random() < 0.8]
        case 4:
            rows.insert(rng.randint(0, len(rows)), rng.choices(CELLS, k=rng.choice([1, 6, 6, 9])))
        case 5:
            some = rng.sample(CELLS, rng.randint(1, 2))
            for each in rows[1:]:
                each[column : column + 1] = [rng.choice(some)]
        case 6:
            for each in rows:
                del each[column : column + 1]


def write(rng, rows, folder):
    if rng.random() < 0.15:
        columns = itertools.zip_longest(*rows)
        file, buffer = folder / "results.parquet", io.BytesIO()
        pq.write_table(pa.table({name or "": cells for name, *cells in columns}), buffer)
        content = bytearray(buffer.getvalue())
    else:
        separator = rng.choice(",,,;\t|")
        file, text = folder / "results.csv", "\n".join(map(separator.join, rows))
        content = bytearray(text.encode())
    while rng.random() < 0.15:
        at = rng.randint(0, len(content))
        content[at : at + rng.choice([0, 1, 1, 50])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    file.write_bytes(content)
    return file


def play(number, folder):
    rng = random.Random(number)
    rows = table(rng)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
        mutate(rng, rows)
    command = rng.choice(list(ONLY))
    flags = " ".join(rng.sample(FLAGS + ONLY[command], rng.randint(0, 3))).format(folder=folder)
    if command == "gate":  # with nothing gated, it would only refuse
        flags = f"--primary passed {flags}"
    else:
        flags += " --bayes closed-form"
    arguments = [command, str(write(rng, rows, folder)), "--control", "a", *flags.split()]
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        return CliRunner().invoke(abtrial, arguments)


def is_clean(result):
    """Exit 1 must be a gate's own, and no control character may reach the terminal."""
    if result.exit_code == 1:
        return "gate failed" in result.output
    return result.exit_code in (0, 2, 3) and "\x1b" not in result.output


def hung(*_):
    raise TimeoutError(f"no end after {HANG_S} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0)
    options, exits, faults = parser.parse_args(), Counter(), 0
    signal.signal(signal.SIGVTALRM, hung)
    end, numbers = time.monotonic() + options.seconds, itertools.count(options.first)
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_S)
            result = play(number := next(numbers), Path(folder))
            exits[result.exit_code] += 1
            if not is_clean(result):
                faults += 1
                print(f"case {number}: exit {result.exit_code}\n{result.output[-700:]}", flush=True)
    print(f"{exits.total():,} files; by exit code {dict(sorted(exits.items()))}; {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
