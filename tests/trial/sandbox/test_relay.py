"""A sample of `benchmarks/fuzz_relay.py`."""

import random

import pytest

from helpers.framing import try_host, try_relay


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(("end", "cases"), [(try_host, 100), (try_relay, 10)])
def test_random_frames_neither_hang_nor_crash_an_end(end, cases):
    for number in range(cases):
        end(random.Random(number))
