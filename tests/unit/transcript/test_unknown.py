"""What a reader did not understand, or was not given, is null and flagged: never zero."""

import json

import pytest

from abtrial.agents.transcripts import read_attempt, read_transcript
from abtrial.errors import InputError
from abtrial.model.evidence import AttemptFolder
from abtrial.model.failures import is_own_fault
from abtrial.model.run import Attempt, Exchange
from abtrial.scoring.metrics import metrics_of
from helpers.transcripts import (
    acts,
    answer,
    exec_stream,
    reply,
    result,
    rollout,
    session,
    stream,
    trajectory,
    use,
    user,
    write,
)

FORMATS = {
    "claude-code": stream("Read"),
    "claude-session": session(user("Go."), reply("a", "Done.")),
    "codex": exec_stream(),
    "codex-session": rollout(),
    "atif": [trajectory(acts("Read", tokens=1))],
}
CURSOR = [
    {"type": "system", "subtype": "init", "session_id": "s"},
    {"type": "tool_call", "subtype": "started", "tool_call": {"shellToolCall": {}}},
    {"type": "result", "subtype": "success", "is_error": False, "usage": {"inputTokens": 1}},
]


def calls_and_tokens(transcript):
    metrics = metrics_of(transcript)
    return metrics["tool_calls"], metrics["output_tokens"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("line", "hides_calls"),
    [
        ('{"type": "tool.invoked", "name": "Write"}', True),
        ('{"type": "novel", "detail": {"file": "a"}}', True),
        ('{"type": "novel", "detail": "{}"}', True),
        ('{"type": "novel", "theme": "dark"}', False),
        ('{"type": "assistant", "mess', True),
        ('ge": {"name": "Write"}}', True),
        ("\0\0\0", True),
        ('[agent:odd_model] {"model": "m"}', False),
        ('2026-01-01T00:00:00Z ERROR api: {"error": {"type": "server_error"}}', False),
        ('[agent] slow{"type": "assistant", "message": {}}', True),
        ("npm warn: an update is available", False),
    ],
)
def test_a_line_that_could_hide_a_call(tmp_path, format, line, hides_calls):
    lines = [*map(json.dumps, FORMATS[format])]
    lines.insert(1, line)
    (tmp_path / "t").write_text("\n".join(lines))
    transcript = read_transcript(tmp_path / "t")
    assert (calls_and_tokens(transcript)[0] is None) == hides_calls
    assert transcript.flags or not hides_calls


@pytest.mark.parametrize(
    "events",
    [
        [stream()[0], answer("never made"), *stream()[1:]],
        [stream()[0], reply("a", {"type": "computer_action", "x": 1}), *stream()[1:]],
        stream("Task"),
        exec_stream({"type": "novel"}),
        exec_stream({"type": "collab_tool_call", "tool": "wait"}),
        rollout({"type": "novel"}),
        [trajectory(acts("Agent", results=[{"content": "Done."}]))],
        [trajectory(acts(), continued_trajectory_ref="gone.json")],
        [trajectory(acts(tool_calls={"name": "Write"}))],
    ],
    ids=range(9),
)
def test_other_signs_of_an_unseen_call(read, events):
    assert read(*events).steps_missing


def test_a_subagent_that_called_nothing_hides_nothing(read):
    events = stream("Task")
    events[2] |= {"tool_use_result": {"totalToolUseCount": 0}}
    assert calls_and_tokens(read(*events)) == (1, 10)


def test_tokens_that_were_not_understood(read):
    assert calls_and_tokens(read(*stream(), {"type": "novel", "output_tokens": 7})) == (0, None)
    for usage in ({"completion_tokens": 7}, {"outputTokens": 7, "cachedTokens": 9}):
        assert calls_and_tokens(read(*stream(modelUsage={"m": usage}))) == (0, None)


def test_only_a_later_total_makes_up_for_a_damaged_line(tmp_path):
    for format, tokens in (("claude-code", 10), ("claude-session", None)):
        first, *rest = map(json.dumps, FORMATS[format])
        (tmp_path / "t").write_text("\n".join([first, '{"type": "assist', *rest]))
        assert calls_and_tokens(read_transcript(tmp_path / "t")) == (None, tokens)


@pytest.mark.parametrize(("last", "calls"), [(result(), 1), (reply("b", use("d", "Write")), None)])
def test_a_cut_last_line(tmp_path, last, calls):
    path = write(tmp_path / "t", *stream("Read")[:-1], last)
    path.write_text(path.read_text()[:-20])
    assert calls_and_tokens(read_transcript(path)) == (calls, None)


@pytest.mark.parametrize(
    ("agent", "events"),
    [
        ("Cursor", CURSOR),
        ("Cursor", stream(usage={"cacheReadTokens": 4})),
        ("Amp", stream(session="T-1")),
        ("qwen_code", [stream()[0] | {"qwen_code_version": "1"}]),
        ("Qwen Code", session({"type": "user", "message": {"parts": []}})),
        ("Droid", [stream()[0], {"type": "completion", "finalText": "Done."}]),
    ],
)
def test_a_look_alike_is_refused(read, agent, events):
    with pytest.raises(InputError, match=f"output of {agent}"):
        read(*events)


def attempt(path, format, ending="agent_error"):
    return read_attempt(AttemptFolder(path), Attempt(ending=ending, format=format), "command")


def test_a_live_look_alike_is_not_scored(tmp_path):
    write(tmp_path / "stdout", *CURSOR)
    assert calls_and_tokens(attempt(tmp_path, "claude-code")) == (None, None)


def test_a_trial_is_not_scored_without_a_subagent_that_it_started(tmp_path):
    spawn = {"type": "function_call", "call_id": "c", "name": "spawn_agent"}
    started = {"type": "function_call_output", "call_id": "c", "output": '{"agent_id": "a"}'}
    write(tmp_path / "stdout", *rollout(spawn, started))
    assert calls_and_tokens(attempt(tmp_path, "codex-session")) == (None, None)


@pytest.mark.parametrize("format", ["text", "claude-code"])
def test_lost_output_is_not_silence(tmp_path, format):
    assert attempt(tmp_path, format).steps_missing
    write(tmp_path / "stdout")
    assert not attempt(tmp_path, format).steps_missing


def test_output_that_another_witness_knows_to_be_longer(tmp_path):
    write(tmp_path / "stdout", *stream("Read")[:-2])
    assert attempt(tmp_path, "claude-code", "completed").steps_missing
    assert not attempt(tmp_path, "claude-code", "timeout").steps_missing
    write(tmp_path / "stdout")
    write(tmp_path / "gateway.jsonl", Exchange(target="", status=200, call_ids=("c",)).model_dump())
    assert attempt(tmp_path, "claude-code", "timeout").steps_missing


@pytest.mark.parametrize(
    ("message", "status", "error_type", "own"),
    [
        ("Rate limit", 400, "", True),
        ("API Error: 429 long context window", None, "", False),
        ("unexpected status 413", None, "", True),
        ("No such model", 404, "invalid_request", False),
        ("Your credit balance is too low", 400, "", False),
        ("The context window is busy", None, "server_overloaded", False),
        ("Reworded", None, "refusal", True),
        ('{"error": {"type": "invalid_request_error"}}', None, "", True),
        ("Output blocked by content filtering policy", None, "", True),
        ("Something else", None, "", False),
    ],
)
def test_status_and_type_come_before_wording(message, status, error_type, own):
    assert is_own_fault(message, status, error_type) == own


def test_an_api_error_that_harbor_wrote_as_a_reply(read):
    transcript = read(trajectory(acts(message="API Error: 529", model_name="<synthetic>")))
    assert (transcript.ending, transcript.answered) == ("infra_error", False)


def test_an_advisors_tokens_count(read):
    said = reply("a", "Use a queue.", tokens=100)
    said["message"]["usage"]["iterations"] = [
        {"type": "message", "output_tokens": 100},
        {"type": "advisor_message", "input_tokens": 5000, "output_tokens": 900},
    ]
    usage = read(*session(user("Pick."), said)).usage
    assert (usage.input_tokens, usage.output_tokens) == (5000, 1000)


def test_a_rewound_branch_is_left_out_but_paid_for(read):
    def row(event, uuid, parent):
        return event | {"uuid": uuid, "parentUuid": parent}

    transcript = read(
        *session(
            row(user("Hello."), "1", None),
            row(reply("a", "Hi."), "2", "1"),
            row(user("Tidy."), "3", "2"),
            row(reply("b", use("c", "Skill", skill="tidy")), "4", "3"),
            row(answer("c"), "5", "4"),
            row(user("Just write."), "6", "2"),
            row(reply("d", use("e", "Write")), "7", "6"),
        )
    )
    assert [s.tool or s.text for s in transcript.steps] == ["Hello.", "Hi.", "Just write.", "Write"]
    assert (transcript.flags, transcript.usage.output_tokens) == (("rewound",), 3)
