import json
import shutil

import pytest

from abtrial.agents.transcripts import read_transcript
from abtrial.model.transcript import Usage
from helpers.running import run_one
from helpers.transcripts import CAPTURES, exec_stream, rollout, write

CODEX = CAPTURES / "codex"


def records(folder):
    """The stream, and the main thread's rollout."""
    return read_transcript(folder / "stream.jsonl"), read_transcript(min(folder.glob("rollout-*")))


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def counted(total, last):
    info = {
        "total_token_usage": {"output_tokens": total},
        "last_token_usage": {"output_tokens": last},
    }
    return event("token_count", info=info)


def call(name, output, kind="function_call", given="{}"):
    return (
        {"type": kind, "call_id": output, "name": name, "input": given},
        {"type": f"{kind}_output", "call_id": output, "output": output},
    )


@pytest.mark.parametrize("case", ["subagent", "subagent-forked"])
def test_a_subagents_own_steps_and_tokens_are_added(case):
    for transcript in records(CODEX / case):
        first, spawn, *later = transcript.calls
        (inner,) = [call for call in later if call.subagent]
        assert (first.input["command"], spawn.tool, len(later)) == ("echo first", "Agent", 2)
        assert (inner.subagent, inner.input["command"][:10]) == (spawn.call_id, "echo child")
        assert transcript.usage == Usage(input_tokens=600, output_tokens=60)
        assert (transcript.skills, transcript.final, transcript.flags) == (("tidy",), "Done.", ())


@pytest.mark.parametrize("case", ["subagent", "subagent-forked"])
def test_a_subagent_whose_rollout_is_lost(case, tmp_path):
    folder = shutil.copytree(CODEX / case, tmp_path / "trial")
    max(folder.glob("rollout-*")).unlink()
    for transcript in records(folder):
        assert (transcript.steps_missing, transcript.usage) == (True, None)


def test_a_scripts_calls_are_read_where_they_were_recorded():
    for transcript in records(CODEX / "script"):
        assert [(call.tool, call.ok) for call in transcript.calls][:2] == [
            ("Bash", False),
            ("Write", True),
        ]
        assert not transcript.steps_missing


def test_a_scripts_calls_are_unknown_where_they_were_not(read):
    script = call("exec", "Script completed", "custom_tool_call", "await tools.exec_command({})")
    transcript = read(*rollout(*script))
    assert (transcript.steps_missing, transcript.flags) == (True, ("script_calls",))


def test_compaction_is_paid_for(read):
    def request(name, tokens):
        payload = {"response_id": name, "usage": {"output_tokens": tokens}}
        return {"type": "token_usage_record", "payload": payload}

    rows = request("a", 100), counted(100, 100), request("b", 700), request("b", 700)
    assert read(*rollout(*rows, counted(100, 0))).usage.output_tokens == 800


def test_a_fork_counts_only_its_own(read):
    def timed(n):
        return f"0000000{n}-0000-7000-8000-000000000000"

    meta, *own = rollout(counted(150, 50), id=timed(2), forked_from_id="parent")
    parent = rollout(event("task_started", turn_id=timed(1)), *call("shell", ""), counted(100, 100))
    begun, done = event("task_started", turn_id=timed(3)), event("task_complete")
    for rows in (own, [*parent, begun, *own, done]):
        transcript = read(meta, *rows)
        assert (transcript.usage.output_tokens, transcript.calls, transcript.flags) == (50, [], ())
    unmarked = read(meta, *parent, *own)
    assert (unmarked.steps_missing, unmarked.usage) == (True, None)


def test_a_spawn_that_names_no_agent_failed(read):
    rows = *call("spawn_agent", "Leave `model` out."), *call("spawn_agent", '{"agent_id": "a"}')
    assert [call.ok for call in read(*rollout(*rows)).calls] == [False, True]


def test_a_turn_ends_with_its_task(read):
    rows = rollout(event("task_started"))
    assert read(*rows).ending == "interrupted"
    assert read(*rows, event("task_complete")).ending == "completed"


def test_a_skill_that_fails_to_load_breaks_the_variant(tmp_path):
    path = write(tmp_path / "t", *exec_stream())
    log = "2026-01-01T00:00:00Z ERROR codex_core::codex: failed to load skill tidy/SKILL.md: bad\n"
    path.write_text(log + path.read_text())
    transcript = read_transcript(path)
    assert transcript.ending == "variant_error" and "tidy/SKILL.md" in transcript.reason


def test_a_live_trial_keeps_the_rollouts_that_tell_of_skills(tmp_path, model):
    files = {
        "seeds/one.md": "Use $tidy on it.",
        "workspace/.agents/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidy.\n---\n",
        "rules.yaml": json.dumps(
            [{"name": "first", "jq": 'before(is_skill("tidy"); runs("echo"))'}]
        ),
    }
    setup = {"agent": "codex", "model": "gpt-5.5", "workspace": "workspace"}
    done = run_one(tmp_path, setup, seeds="seeds", rules="rules.yaml", files=files)
    assert (done.scores["first"], done.scores["tool_calls"]) == (1, 1)
    assert (done.trial.flags, done.disagreements) == ((), [])
