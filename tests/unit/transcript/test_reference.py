"""The readers against real agents' files, whose contents are known independently."""

import json
from datetime import datetime

import pytest

from abtrial.agents.transcripts import read_transcript
from abtrial.model.transcript import Usage
from helpers.transcripts import CAPTURES

CASES = sorted(path.name for path in (CAPTURES / "claude-code").iterdir())


@pytest.mark.parametrize("record", ["stream", "session"])
@pytest.mark.parametrize("case", CASES)
def test_claude_code_says_what_the_scripted_model_served(case, record):
    folder = CAPTURES / "claude-code" / case
    expected = json.loads((folder / "expected.json").read_text())
    transcript = read_transcript(folder / f"{record}.jsonl")

    assert [(c.call_id, c.raw_tool, c.message_id, bool(c.subagent)) for c in transcript.calls] == [
        (c["id"], c["name"], c["message_id"], c["in_subagent"]) for c in expected["tool_calls"]
    ]
    for call, served in zip(transcript.calls, expected["tool_calls"], strict=True):
        assert served["input"].items() <= call.input.items()
        assert bool(call.ok) == (served["status"] == "ok")
    served = expected["tokens_served"]
    usage = Usage(
        input_tokens=served["input_tokens"],
        output_tokens=served["output_tokens"],
        cache_read_tokens=served["cache_read_input_tokens"],
        cache_write_tokens=served["cache_creation_input_tokens"],
    )
    assert transcript.usage == (None if (case, record) == ("sigterm", "stream") else usage)
    untraced = (case, record) == ("invalid_plugin", "session")  # only `init` lists plugin errors
    assert transcript.ending == ("completed" if untraced else expected["ending"])
    assert transcript.session_id == expected["session_id"]
    assert transcript.flags == ()
    assert not [step for step in transcript.steps if step.kind == "unknown"]
    if record == "session" and case != "hook_block":
        assert [s.text for s in transcript.steps if s.kind == "user"] == expected["prompts"]


@pytest.mark.parametrize("name", ["partial.jsonl", "array.json", "session.jsonl"])
def test_each_of_claude_codes_outputs_tells_the_same(name):
    transcript = read_transcript(CAPTURES / "slash-skill" / name)
    assert [(call.tool, call.input["command"]) for call in transcript.calls] == [("Bash", "ls")]
    assert [step.text for step in transcript.steps if step.kind == "assistant"] == ["Done."]
    assert transcript.usage == Usage(input_tokens=200, output_tokens=20)


def test_a_result_alone_does_not_claim_that_no_tool_was_called():
    transcript = read_transcript(CAPTURES / "slash-skill" / "result.json")
    assert (transcript.steps_missing, transcript.final) == (True, "Done.")


@pytest.mark.parametrize("name", ["resumed.jsonl", "resumed-session.jsonl"])
def test_a_resumed_codex_thread(name):
    transcript = read_transcript(CAPTURES / "codex" / name)
    work = [call for call in transcript.calls if call.tool != "TodoWrite"]
    assert [(c.tool, c.input.get("command"), c.ok) for c in work] == [
        ("Bash", "exit 3", False),
        ("Write", None, True),
        ("Bash", "echo 'a b'", True),
    ]
    assert work[1].input["file_path"].endswith("a.txt")
    todos = [call for call in transcript.calls if call.tool == "TodoWrite"]
    assert todos[-1].input["todos"] == [{"content": "Greet", "status": "completed"}]
    assert transcript.usage == Usage(input_tokens=420, cache_read_tokens=280, output_tokens=70)
    assert (transcript.ending, transcript.final) == ("completed", "Second.")


@pytest.mark.parametrize("name", ["failed.jsonl", "failed-session.jsonl"])
def test_a_refused_key_is_not_codexs_failure(name):
    transcript = read_transcript(CAPTURES / "codex" / name)
    assert (transcript.ending, transcript.usage) == ("infra_error", None)
    assert "401" in transcript.reason


def test_a_step_has_the_time_of_its_own_row():
    file = CAPTURES / "claude-code/success/session.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    calls = read_transcript(file).calls
    written = [
        next(r["timestamp"] for r in rows if call.call_id in json.dumps(r.get("message")))
        for call in calls
    ]
    assert calls and [call.time for call in calls] == list(map(datetime.fromisoformat, written))
