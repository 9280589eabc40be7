import json

import pytest

from abtrial.agents.transcripts import read_transcript
from abtrial.model.transcript import Step, Usage
from abtrial.transcript.render import render_step
from abtrial.transcript.tools import canonical, canonical_call
from helpers.transcripts import (
    CAPTURES,
    acts,
    answer,
    events_of,
    reply,
    result,
    session,
    stream,
    trajectory,
    use,
    user,
    write,
)


def item(kind, phase="completed", **fields):
    return {"type": f"item.{phase}", "item": {"id": kind, "type": kind, **fields}}


def turn(tokens):
    return {"type": "turn.completed", "usage": {"output_tokens": tokens}}


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"is_error": True, "result": "API Error: Rate limit reached"}, "infra_error"),
        ({"is_error": True, "result": "Prompt is too long"}, "agent_error"),
        ({"subtype": "error_max_turns"}, "max_turns"),
        ({"subtype": "error_during_execution"}, "agent_error"),
        ({"num_turns": 0}, "agent_error"),
        ({"result": "I fixed the API Error: rate limit message."}, "completed"),
    ],
)
def test_endings_of_versions_that_give_no_terminal_reason(read, fields, ending):
    assert read(*stream(**fields)).ending == ending


def test_an_api_error_outranks_a_result_that_claims_success(read):
    error = reply("e", "API Error: 529 Overloaded")
    error["message"]["model"] = "<synthetic>"
    *work, end = stream()
    assert read(*work, error, end).ending == "infra_error"
    assert read(*work, error, reply("again", "Done."), end).ending == "completed"


def test_an_earlier_turns_total_is_not_the_sessions(read):
    transcript = read(*stream(), reply("more", use("c", "Bash")))
    assert (transcript.ending, transcript.usage) == ("interrupted", None)


def test_a_message_counts_once_at_its_largest_with_or_without_a_request_id(read):
    rows = [reply("a", "Hm", tokens=3), reply("a", use("c", "Bash"), tokens=90, requestId="r")]
    transcript = read(*session(*rows, *rows, reply("b", "Done.", tokens=7)))
    assert (transcript.usage.output_tokens, len(transcript.steps)) == (97, 3)


def test_subagents_that_left_no_steps_are_flagged(read):
    transcript = read(*stream("Task", tokens=500))
    assert (transcript.calls[0].tool, transcript.calls[0].raw_tool) == ("Agent", "Task")
    assert transcript.usage.output_tokens == 500
    assert transcript.flags == ("subagent_missing",)


@pytest.mark.parametrize("folder", ["session/subagents", "subagents", "."])
def test_a_subagents_file_is_found_and_interleaved(read, tmp_path, folder):
    def at(second):
        return {"timestamp": f"2026-01-01T00:00:0{second}Z"}

    side = [reply("s", use("inner", "Write"), agentId="x1", **at(2))]
    write(tmp_path / folder / "agent-x1.jsonl", *session(*side))
    write(tmp_path / "agent-other.jsonl", *session(reply("o", use("foreign", "Bash"))))
    main = session(
        reply("a", use("outer", "Task"), **at(1)),
        answer("outer", toolUseResult={"agentId": "x1"}, **at(3)),
        reply("b", use("later", "Skill", skill="p:s"), **at(4)),
    )
    calls = [(call.call_id, call.subagent) for call in read(*main).calls]
    assert calls == [("outer", ""), ("inner", "outer"), ("later", "")]


def test_parallel_sidechains_are_told_apart_by_their_prompts(read):
    side = {"isSidechain": True}
    transcript = read(
        *session(
            reply("a", use("one", "Task", prompt="first"), use("two", "Task", prompt="second")),
            user("second", uuid="u2", **side),
            user("first", uuid="u1", **side),
            reply("b", use("x", "Read"), parentUuid="u2", **side),
            reply("c", use("y", "Read"), parentUuid="u1", **side),
        )
    )
    assert [call.subagent for call in transcript.calls] == ["", "", "two", "one"]


def test_a_slash_prompt_loads_a_skill_without_a_call():
    prompt = read_transcript(CAPTURES / "slash-skill" / "session.jsonl").steps[0]
    assert (prompt.kind, prompt.skill, prompt.ok) == ("user", "frontend-standards", True)
    assert prompt.text == "/standards:frontend-standards do it"


def test_hooks_and_what_was_offered():
    transcript = read_transcript(CAPTURES / "claude-code" / "hook_block" / "stream.jsonl")
    hook = transcript.steps[0]
    assert (hook.kind, hook.tool, hook.ok) == ("hook", "UserPromptSubmit", False)
    assert hook.input == {"exit_code": 2}
    assert transcript.offered.plugins == ("standards",)
    assert "Agent" in transcript.offered.tools


def test_unknown_events_are_kept(read):
    novel = {"type": "novel", "detail": 1}
    for events in (stream(), session(user("Hi")), [turn(1)], [trajectory(acts())]):
        assert json.loads(read(*events, novel).steps[-1].text) == novel


def test_codex_totals_run_on_and_repeats_change_nothing(read):
    other = {"type": "thread.started", "thread_id": "other"}
    assert read(turn(10), turn(10), turn(25)).usage.output_tokens == 25
    assert read(turn(10), other, turn(25)).usage.output_tokens == 35
    assert (read(turn("10")).usage.output_tokens, read(turn("many")).usage) == (10, None)
    assert read(turn(10), turn(4)).usage.output_tokens == 14
    assert read(turn(10), {"type": "turn.started"}).usage is None


def test_codex_session_repeats_and_replays_change_nothing(read):
    rows = events_of(CAPTURES / "codex" / "resumed-session.jsonl")
    counts = [row for row in rows if row["payload"].get("type") == "token_count"]
    assert read(*rows, counts[-1], counts[-1]).usage.output_tokens == 70
    resumed = [r for r in rows if r["payload"].get("type") == "task_started"][-1]["ordinal"]
    rows[0]["payload"]["subagent_history_start_ordinal"] = resumed
    child = read(*rows)
    assert ([call.call_id for call in child.calls], child.usage.output_tokens) == (["c3"], 20)


def test_codex_items(read):
    mcp = {"server": "db", "tool": "ask", "arguments": {"q": 1}, "status": "failed"}
    transcript = read(
        item("reasoning", text="Hm"),
        item("mcp_tool_call", **mcp, error={"message": "down"}),
        item("command_execution", "started", command="sleep 9", status="in_progress"),
        {"type": "item.completed", "item": {"item_type": "assistant_message", "text": "Old."}},
        {"type": "turn.failed", "error": {"message": "Ran out of room in the context window."}},
    )
    assert [(c.tool, c.input, c.text, c.ok) for c in transcript.calls] == [
        ("mcp__db__ask", {"q": 1}, "down", False),
        ("Bash", {"command": "sleep 9"}, "", None),
    ]
    assert (transcript.steps[0].kind, transcript.final) == ("thinking", "Old.")
    assert transcript.ending == "agent_error"


def test_codex_before_items(read):
    messages = [
        {"type": "task_started"},
        {"type": "exec_command_begin", "call_id": "a", "command": ["bash", "-lc", "ls -a"]},
        {"type": "exec_command_end", "call_id": "a", "stdout": "no", "exit_code": 1},
        {"type": "patch_apply_begin", "call_id": "b", "changes": {"f": {"add": {"content": ""}}}},
        {"type": "patch_apply_end", "call_id": "b", "success": True},
        {"type": "agent_message", "message": "Done."},
        {"type": "token_count", "info": {"total_token_usage": {"output_tokens": 9}}},
    ]
    transcript = read({"prompt": "Go"}, *({"id": "0", "msg": msg} for msg in messages))
    shell, patch = transcript.calls
    assert (shell.input["command"], shell.text, shell.ok) == ("ls -a", "no", False)
    assert (patch.tool, patch.input["file_path"], patch.ok) == ("Write", "f", True)
    assert (transcript.ending, transcript.usage.output_tokens) == ("completed", 9)


def test_atif_parts_results_and_cached_tokens(read):
    parts = [{"type": "text", "text": "See"}, {"type": "image", "source": {"path": "a.png"}}]
    refusal = {"source_call_id": "Skill", "content": "no", "extra": {"tool_result_is_error": True}}
    totals = {"total_prompt_tokens": 100, "total_cached_tokens": 60, "total_completion_tokens": 5}
    transcript = read(
        trajectory(
            {"source": "user", "message": parts},
            acts("Skill", "finish", results=[refusal]),
            acts("Skill", "b", results=[{"content": "screen"}]),
            final_metrics=totals,
        )
    )
    assert transcript.steps[0].text == "See\n[image: a.png]"
    assert [(call.text, call.ok) for call in transcript.calls] == [
        ("no", False),
        ("", None),
        ("", True),
        ("screen", True),
    ]
    assert transcript.usage == Usage(input_tokens=40, cache_read_tokens=60, output_tokens=5)


def test_atif_subagents_embedded_or_in_files_nearby_only(tmp_path):
    write(tmp_path / "in" / "filed.json", trajectory(acts("Edit", tokens=2)))
    write(tmp_path / "outside.json", trajectory(acts("Secret")))
    paths = ("filed.json", "../outside.json", "main.json")
    references = [{"trajectory_id": "kid"}, *({"trajectory_path": path} for path in paths)]
    document = trajectory(
        acts("Agent", results=[{"subagent_trajectory_ref": references}], tokens=1),
        acts("Bash"),
        subagent_trajectories=[trajectory(acts("Write", tokens=4), trajectory_id="kid")],
    )
    transcript = read_transcript(write(tmp_path / "in" / "main.json", document))
    assert [(call.tool, call.subagent) for call in transcript.calls] == [
        ("Agent", ""),
        ("Write", "Agent"),
        ("Edit", "Agent"),
        ("Bash", ""),
    ]
    assert (transcript.usage.output_tokens, len(transcript.flags)) == (7, 1)


def test_atif_subagents_that_no_call_started_are_told_apart(read):
    steps = [acts(results=[{"subagent_trajectory_ref": [{"trajectory_id": n}]}]) for n in "ab"]
    children = [trajectory(acts("Write"), trajectory_id=name) for name in "ab"]
    transcript = read(trajectory(*steps, subagent_trajectories=children))
    assert [c.subagent for c in transcript.calls] == ["subagent-of-step-1", "subagent-of-step-3"]


def test_an_atif_continuation_adds_only_its_own_steps(read, tmp_path):
    steps = acts("Read", is_copied_context=True), acts("Write")
    write(tmp_path / "next.json", trajectory(*steps, final_metrics={"total_completion_tokens": 9}))
    first = trajectory(acts("Read"), final_metrics={"total_completion_tokens": 5})
    transcript = read(first | {"continued_trajectory_ref": "next.json"})
    assert [call.tool for call in transcript.calls] == ["Read", "Write"]
    assert transcript.usage.output_tokens == 9


@pytest.mark.parametrize(
    ("name", "given", "tool", "added"),
    [
        ("str_replace_editor", {"command": "view", "path": "a"}, "Read", {"file_path": "a"}),
        ("str_replace_editor", {"command": "create", "file_text": "x"}, "Write", {"content": "x"}),
        ("str_replace_editor", {"command": "insert", "new_str": "x"}, "Edit", {"new_string": "x"}),
        ("apply_patch", {"input": "*** Update File: a\n"}, "Edit", {"file_path": "a"}),
        ("bash_command", {"keystrokes": "ls\n"}, "Bash", {"command": "ls\n"}),
        ("shell", {"command": ["cat", "a b"]}, "Bash", {"command": "cat 'a b'"}),
        ("shell", {"command": "sh -c 'a' && b"}, "Bash", {"command": "sh -c 'a' && b"}),
        ("Bash", {"command": "sh -c ls"}, "Bash", {"command": "sh -c ls"}),
        ("Skill", {"command": "p:s"}, "Skill", {"skill": "p:s"}),
    ],
)
def test_canonical_calls(name, given, tool, added):
    found, arguments = canonical_call(name, given)
    assert found == tool
    assert added.items() <= arguments.items()


def test_a_tool_with_no_canonical_name_keeps_its_own():
    assert [canonical(n) for n in ("MultiEdit", "TaskCreate")] == ["Edit", "TaskCreate"]


def test_rendering_gives_each_argument_once(read):
    call = {"function_name": "write_file", "arguments": {"path": "a", "content": "x\ny"}}
    (step,) = read(trajectory(acts(results=[{"content": "ok"}], tool_calls=[call]))).steps
    assert render_step(step) == (
        "[1] call Write (ok)\n    content: x\n      y\n    file_path: a\n    => ok"
    )


@pytest.mark.parametrize("gap", ["\n", "\r", "\u2028", "\x0c"])
def test_no_text_can_pose_as_a_step(gap):
    fake = f"x{gap}[2] user"
    step = Step(step=1, kind="call", tool=fake, text=fake, input={fake: [fake], "k": fake})
    assert all(line.startswith(" ") for line in render_step(step).splitlines()[1:])


def test_a_result_without_model_usage(read):
    old = result(usage={"output_tokens": 4}, cost_usd=0.5)
    del old["modelUsage"]
    transcript = read(old)
    assert (transcript.usage.output_tokens, transcript.cost_usd) == (4, 0.5)
