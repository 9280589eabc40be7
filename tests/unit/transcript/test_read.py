import copy
import json
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abtrial.agents.transcripts import detect, formats, read_attempt, read_transcript
from abtrial.errors import InputError
from abtrial.model.evidence import AttemptFolder
from abtrial.model.run import Attempt, Turn
from abtrial.transcript.draft import MAX_STEPS
from abtrial.transcript.render import render_step
from abtrial.transcript.source import MAX_BYTES, TranscriptSource
from helpers.transcripts import CAPTURES, acts, events_of, stream, trajectory, user, write

SUCCESS = CAPTURES / "claude-code" / "success" / "stream.jsonl"


def attempt(tmp_path, format, *turns):
    """Read the attempt in which each `(prompt, output)` was one turn."""
    folder, output, told = AttemptFolder(tmp_path), b"", []
    for prompt, said in turns:
        told.append(Turn(prompt=prompt, said=prompt.removesuffix("!"), offset=len(output)))
        lines = said if isinstance(said, str) else "".join(json.dumps(e) + "\n" for e in said)
        output += lines.encode()
    folder.stdout.write_bytes(output)
    return read_attempt(
        folder, Attempt(ending="completed", format=format, turns=tuple(told)), "command"
    )


def test_turns_are_put_in_at_their_byte_offsets(tmp_path):
    transcript = attempt(tmp_path, "text", ("Où?", "Là.\n"), ("Again!", "Ici."))
    assert [(step.kind, step.text, step.input) for step in transcript.steps] == [
        ("user", "Où?", {}),
        ("assistant", "Là.", {}),
        ("user", "Again!", {"said": "Again"}),
        ("assistant", "Ici.", {}),
    ]


def test_a_turn_that_the_output_repeats_appears_once(tmp_path):
    asked = {"source": "user", "message": "Go!"}
    for format, events in (("claude-code", [user("Go!")]), ("atif", [trajectory(asked, acts())])):
        (step,) = attempt(tmp_path, format, ("Go!", events)).steps
        assert (step.text, step.input) == ("Go!", {"said": "Go"})


@pytest.mark.parametrize(
    ("format", "first"),
    [("claude-code", stream()), ("codex", [{"type": "turn.completed", "usage": {}}])],
)
def test_a_turn_with_no_output_is_unfinished(tmp_path, format, first):
    assert attempt(tmp_path, format, ("One", first)).ending == "completed"
    assert attempt(tmp_path, format, ("One", first), ("Two", "")).ending == "interrupted"


@pytest.mark.parametrize(
    ("prompt", "skill"),
    [
        ("/standards:frontend-standards go", "frontend-standards"),
        ("/backend-standards", "backend-standards"),
        ("/other:frontend-standards go", ""),
        ("Use /standards:frontend-standards", ""),
    ],
)
def test_a_prompt_loads_only_a_skill_that_was_offered(tmp_path, prompt, skill):
    assert attempt(tmp_path, "claude-code", (prompt, SUCCESS.read_text())).steps[0].skill == skill


def test_a_live_agent_cannot_point_us_to_other_files(tmp_path):
    write(tmp_path / "nearby" / "other.json", trajectory(acts("Secret")))
    pointing = trajectory(acts(), continued_trajectory_ref="other.json")
    assert attempt(tmp_path, "atif", ("Go", [pointing])).calls == []


@pytest.mark.parametrize("format", formats())
def test_no_output_at_all(tmp_path, format):
    transcript = read_attempt(
        AttemptFolder(tmp_path), Attempt(ending="timeout", format=format), "command"
    )
    assert (transcript.steps, transcript.usage) == ((), None)
    assert transcript.ending == ("completed" if format in ("text", "gateway") else "interrupted")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: json.dumps([*map(json.loads, text.splitlines())], indent=2),
        lambda text: "\n".join(json.dumps(json.loads(x), indent=2) for x in text.splitlines()),
    ],
)
def test_other_ways_of_saving_a_file_change_nothing(tmp_path, save):
    (tmp_path / "saved").write_bytes(save(SUCCESS.read_text()).encode())
    assert read_transcript(tmp_path / "saved") == read_transcript(SUCCESS)


def test_noise_is_kept_and_a_cut_last_line_flagged(tmp_path):
    (tmp_path / "cut").write_text("npm warn old\n" + SUCCESS.read_text()[:-50])
    transcript = read_transcript(tmp_path / "cut")
    assert (transcript.steps[0].kind, transcript.steps[0].text) == ("unknown", "npm warn old")
    assert (len(transcript.calls), transcript.ending, transcript.usage) == (8, "interrupted", None)
    assert "last_line_cut" in transcript.flags


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"# Notes\n", "not a transcript"),
        (b'{"type": "user", "name": "x"}\n{"type": "result"}', "not a transcript"),
        (b"[" * 100_000, "not a transcript"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_transcript(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_transcript(tmp_path / "file")


def test_a_format_that_contradicts_the_file():
    with pytest.raises(InputError, match="claude-code, not codex"):
        read_transcript(SUCCESS, "codex")


@pytest.mark.full
def test_size_limits(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="128 MiB"):
        read_transcript(tmp_path / "huge")
    transcript = attempt(tmp_path, "claude-code", ("Go", "{}\n" * (MAX_STEPS + 5)))
    assert (len(transcript.steps), transcript.steps_missing) == (MAX_STEPS, True)


def test_a_flood_of_tiny_values_is_not_parsed(tmp_path):
    flood = "[" + "{}," * 3_000_000 + "{}]"
    assert attempt(tmp_path, "claude-code", ("Go", flood)).steps_missing
    with pytest.raises(InputError, match="3,000,000 lines and brackets"):
        read_transcript(tmp_path / "stdout")


def test_a_session_trimmed_to_its_messages(tmp_path):
    assert read_transcript(write(tmp_path / "t", user("Hi"))).format == "claude-session"


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


ODD = [None, True, -1, 10**400, 1e308, float("nan"), float("inf"), "", " ", "\ud800", "\0", "/"]
ODD += [[], [[]], [{}], [None, 1], {}, {"\udfff": "\ud800"}, {"type": []}, nested(300)]
SAMPLES = [
    events_of(path)
    for pattern in (
        "claude-code/s*/s*.jsonl",
        "claude-code/auth_401/s*",
        "codex/**/*.jsonl",
        "slash*/s*",
    )
    for path in sorted(CAPTURES.glob(pattern))
] + [
    [
        trajectory(
            {"source": "user", "message": "Go", "timestamp": "2026-01-01T00:00:00"},
            acts("apply_patch", results=[{"subagent_trajectory_ref": [{"trajectory_id": "k"}]}]),
            subagent_trajectories=[trajectory(acts("shell", tokens=3), trajectory_id="k")],
            final_metrics={"total_cost_usd": 1, "total_prompt_tokens": 2},
            continued_trajectory_ref="next.json",
        )
    ],
    [
        {"type": "chat.started", "session_id": "s", "tools": ["order"]},
        {"type": "chat.reply", "id": "r", "model": "m", "text": "", "cut": False},
        {"type": "chat.call", "id": "c", "name": "order", "input": {"id": "7"}},
        {"type": "chat.result", "text": "sent", "ok": True},
        {"type": "chat.ended", "ending": "max_turns", "reason": "why"},
    ],
]


def assert_storable(format, text):
    transcript = formats()[format].read(
        TranscriptSource([(Turn(prompt="/x"), text)], CAPTURES / "none")
    )
    transcript.model_dump_json()
    json.dumps(
        transcript.model_dump(), default=datetime.isoformat, allow_nan=False, ensure_ascii=False
    ).encode()
    assert [step.step for step in transcript.steps] == list(range(1, len(transcript.steps) + 1))
    for step in transcript.steps:
        render_step(step).encode()


@settings(max_examples=200)
@given(st.sampled_from(range(len(SAMPLES))), st.randoms(use_true_random=True))
def test_no_value_anywhere_can_break_a_reader(sample, rng):
    events = copy.deepcopy(SAMPLES[sample])
    format = detect(json.dumps(events))
    for event in events:
        *path, last = rng.choice(list(places(event))[1:])
        for key in path:
            event = event[key]
        event[last] = rng.choice(ODD)
    text = "\n".join(map(json.dumps, events))
    detect(text)
    assert_storable(format, text)


@given(st.sampled_from(list(formats())), st.text('{}[]":,\\ \n\0adu1') | st.just('{"a":' * 50_000))
def test_no_text_can_break_a_reader(format, text):
    assert_storable(format, text)
