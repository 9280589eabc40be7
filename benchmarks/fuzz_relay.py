"""Random frames for both ends of the relay: never a traceback, a hang or a mixed-up connection.

Usage: python benchmarks/fuzz_relay.py [MINUTES]. Exits 1 on any failure.
"""

import random
import sys
import threading
import time
import traceback
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.framing import try_host, try_relay


def main(minutes):
    due, failures = time.monotonic() + 60 * minutes, []
    threading.excepthook = lambda raised: failures.append(repr(raised.exc_value))
    for number in count():
        if time.monotonic() > due:
            break
        try:
            (try_host if number % 10 else try_relay)(random.Random(number))
        except Exception:
            failures.append(f"case {number}: {traceback.format_exc()}")
    print(*failures[:5], f"{len(failures)} failures in {number:,} cases (target: none)", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if len(sys.argv) > 1 else 10))
