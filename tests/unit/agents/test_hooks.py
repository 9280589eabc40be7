"""Which of a hook's outputs give a trial the flag `hook_failed`."""

import json

import pytest

from abtrial.agents.transcripts import read_transcript
from helpers.transcripts import reply, result, write


def told(message, **more):
    return json.dumps({"systemMessage": message, **more})


def flags_after(tmp_path, code, output, ending=None):
    hook = {"type": "system", "subtype": "hook_response", "session_id": "s", "hook_event": "Stop"}
    hook |= {"exit_code": code, "stdout": output, "outcome": "error" if code else "success"}
    said = reply("m", {"type": "text", "text": "Done."})
    path = tmp_path / "stream.jsonl"
    write(path, said, hook, result(**(ending or {})))
    return read_transcript(path, "claude-code").flags


@pytest.mark.parametrize(
    ("code", "output", "quoted"),
    [
        (0, told("guard is off: No module named 'guard'"), "guard is off: No module named 'guard'"),
        (0, told("Guard error: bad rule"), "Guard error: bad rule"),
        (0, "{}Traceback (most recent call last):\n  File x\nKeyError: 'a'", "KeyError: 'a'"),
        (0, "jq: error (at <stdin>:0): no input", "jq: error (at <stdin>:0): no input"),
        (0, "cat: a.md: No such file or directory", "cat: a.md: No such file or directory"),
        (1, "starting\nit went wrong", "it went wrong"),
        (1, "", "it failed or timed out, and printed nothing"),
        (2, "python3: can't open file 'x.py'", "python3: can't open file 'x.py'"),
        (2, 'x.sh: 3: Syntax error: "(" unexpected', 'x.sh: 3: Syntax error: "(" unexpected'),
    ],
)
def test_a_hook_that_prints_an_error_is_flagged(code, output, quoted, tmp_path):
    assert flags_after(tmp_path, code, output) == (f"hook_failed: Stop: {quoted}",)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        (0, ""),
        (0, "Handle every error, and raise ValueError for bad input."),
        (0, told("Lint: 0 errors")),
        (0, told("The tests gave an error.", decision="block")),
        (0, json.dumps({"hookSpecificOutput": {"additionalContext": "TypeError: in your code"}})),
        (2, "The tests fail.\nAssertionError: 1 != 2"),
    ],
)
def test_a_hook_that_does_its_job_is_not_flagged(code, output, tmp_path):
    assert flags_after(tmp_path, code, output) == ()


def test_a_hook_that_is_stopped_with_the_agent_is_not_flagged(tmp_path):
    assert flags_after(tmp_path, 1, "", ending={"terminal_reason": "aborted_tools"}) == ()
