"""Small transcripts, each with a quirk of some agent's version that could mislead a count."""

import json

import pytest

from helpers.transcripts import acts, answer, reply, result, session, trajectory, use, user, write

INIT = {"type": "system", "subtype": "init", "session_id": "s", "tools": ["Task", "Read"]}
WRITES = ("Write", "Edit", "NotebookEdit")


def side(row, uuid, parent):
    return row | {"isSidechain": True, "uuid": uuid, "parentUuid": parent}


def progress(row):
    data = {"type": "agent_progress", "agentId": "helper", "message": row}
    return {"type": "progress", "parentToolUseID": "task", "data": data}


def item(stage, item_id, kind, **fields):
    return {"type": f"item.{stage}", "item": {"id": item_id, "type": kind, **fields}}


def codex(*items):
    started = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]
    return [*started, *items, {"type": "turn.completed", "usage": {"output_tokens": 60}}]


def editing(command):
    call = {"tool_call_id": command, "function_name": "str_replace_editor"}
    return acts(tokens=20, tool_calls=[call | {"arguments": {"command": command, "path": "a"}}])


# name: (events, calls in order, position of the first write, of the first skill, output tokens).
# A call is its raw name, after the id of the call that started its subagent, if any.
CASES = {
    "subagents inline, running at once": (
        session(
            user("Go."),
            reply("m1", use("one", "Task", prompt="Look."), use("two", "Task", prompt="Mend.")),
            side(user("Mend."), "b1", None),
            side(user("Look."), "a1", None),
            side(reply("m2", use("c1", "Glob"), tokens=10), "a2", "a1"),
            side(reply("m3", use("c2", "Edit"), tokens=100), "b2", "b1"),
            side(answer("c1"), "a3", "a2"),
            side(answer("c2", failed=True), "b3", "b2"),
            answer("one"),
            answer("two"),
            reply("m4", use("c3", "TodoWrite"), tokens=1000),
        ),
        ("Task Task one/Glob two/Edit TodoWrite", 4, None, 1111),
    ),
    "a reply's early rows hold placeholder tokens": (
        session(
            user("Go."),
            reply("m1", "First a look.", tokens=2),
            reply("m1", use("c1", "Read"), tokens=2),
            reply("m1", use("c2", "MultiEdit"), tokens=300),
            answer("c1"),
            answer("c2"),
            reply("m2", "Done.", tokens=40),
        ),
        ("Read MultiEdit", 2, None, 340),
    ),
    "the only write is refused": (
        session(
            user("Go."),
            reply("m1", use("c1", "Write"), tokens=7),
            answer("c1", "Not allowed.", failed=True),
            user("[Request interrupted by user for tool use]"),
        ),
        ("Write", 1, None, 7),
    ),
    "a subagent's calls lie in progress rows": (
        session(
            user("Go."),
            reply("m1", use("c1", "Skill", skill="notes")),
            answer("c1"),
            reply("m2", use("task", "Task", prompt="Write it."), tokens=10),
            progress(user("Write it.")),
            progress(reply("m3", use("c2", "Write"), tokens=100)),
            progress(answer("c2")),
            answer("task"),
        ),
        ("Skill Task task/Write", 3, 1, 111),
    ),
    "a skill fails after the first edit": (
        session(
            user("Go."),
            reply("m1", use("c1", "Edit")),
            answer("c1"),
            reply("m2", use("c2", "Skill", skill="notes")),
            answer("c2", "No such skill.", failed=True),
        ),
        ("Edit Skill", 1, 2, 2),
    ),
    "a stream gives three token counts": (
        [
            INIT,
            reply("m1", use("one", "Task"), use("two", "Task")),
            reply("m2", use("c1", "Grep"), parent_tool_use_id="two"),
            reply("m3", use("c2", "Read"), parent_tool_use_id="one"),
            answer("c1", failed=True, parent_tool_use_id="two"),
            answer("c2", parent_tool_use_id="one"),
            answer("one"),
            answer("two"),
            result(
                usage={"output_tokens": 50},
                modelUsage={"large": {"outputTokens": 400}, "small": {"outputTokens": 30}},
            ),
        ],
        ("Task Task two/Grep one/Read", None, None, 430),
    ),
    "Task is offered and Agent is called": (
        [
            INIT,
            {"type": "rate_limit_event"},
            {"type": "system", "subtype": "thinking_tokens"},
            reply("m1", use("task", "Agent")),
            {"type": "system", "subtype": "task_started", "tool_use_id": "task"},
            reply("m2", use("c1", "Bash"), parent_tool_use_id="task"),
            answer("c1", parent_tool_use_id="task"),
            {"type": "system", "subtype": "task_notification", "tool_use_id": "task"},
            answer("task"),
            result(25),
        ],
        ("Agent task/Bash", None, None, 25),
    ),
    "a Codex command starts and fails under one id": (
        codex(
            item("started", "i1", "command_execution", command="false", status="in_progress"),
            item("completed", "i1", "command_execution", command="false", exit_code=1),
        ),
        ("command_execution", None, None, 60),
    ),
    "Codex writes through the shell before it changes a file": (
        codex(
            item("completed", "i1", "web_search", query="rain"),
            item("completed", "i2", "command_execution", command="echo a > a", exit_code=0),
            item("completed", "i3", "file_change", changes=[{"path": "a", "kind": "update"}]),
        ),
        ("web_search command_execution file_change", 3, None, 60),
    ),
    "an ATIF editor views before it creates": (
        [trajectory(editing("view"), editing("create"), acts("finish", tokens=5))],
        ("str_replace_editor str_replace_editor finish", 2, None, 45),
    ),
    "ATIF's totals exceed those of its steps": (
        [
            trajectory(
                acts("bash_command", tokens=30), final_metrics={"total_completion_tokens": 55}
            )
        ],
        ("bash_command", None, None, 55),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_calls_and_tokens_are_counted_once(abtrial, tmp_path, case):
    events, expected = CASES[case]
    shown = json.loads(abtrial("show", write(tmp_path / "record.jsonl", *events), "--json").stdout)
    calls = [step for step in shown["steps"] if step["kind"] == "call"]
    assert (
        " ".join(f"{call['subagent']}/{call['raw_tool']}".lstrip("/") for call in calls),
        next((n for n, call in enumerate(calls, 1) if call["tool"] in WRITES), None),
        next((n for n, call in enumerate(calls, 1) if call["skill"]), None),
        shown["metrics"]["output_tokens"],
    ) == expected
    assert not [step for step in shown["steps"] if step["kind"] == "unknown"]
