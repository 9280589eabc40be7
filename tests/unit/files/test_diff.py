import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.files.diff import unified

LINES = st.lists(st.sampled_from("abcdefgh"), max_size=40)


def patched(old, diff):
    new, at = [], 0
    for line in diff:
        if head := re.match(r"@@ -(\d+)(?:,(\d+))?", line):
            start = int(head[1]) - (head[2] != "0")
            new, at = new + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[at:]


@given(LINES, LINES)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    assert patched(old, unified(old, new)) == new


@pytest.mark.timeout(60)
def test_lines_that_would_take_difflib_hours_are_no_trouble():
    old = [str(n % 101) for n in range(60_000)]
    new = [str(n * 7 % 101) for n in range(60_000)]
    assert patched(old, unified(old, new)) == new
