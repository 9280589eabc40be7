import json

import pytest

from abtrial.model.results import StepRow
from abtrial.model.script import Move
from helpers.acp_agent import ACP_AGENT
from helpers.running import run_one

OVERLAY = {
    "overlay/AGENTS.md": "Run the tests before you answer.\n",
    "overlay/.agents/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: On order.\n---\nTidy.\n",
}


def run_acp(tmp_path, quirk="", rehearse=False, hello=None, mcp=None, **keys):
    setup = {"agent": "acp", "model": "claude-sonnet-5-6", "overlay": "overlay"}
    setup |= {"command": ["python3", "-Ic", ACP_AGENT], "mcp": mcp or {}}
    setup["env"] = {"QUIRK": quirk, "HELLO": json.dumps(hello or {})}
    return run_one(
        tmp_path, setup, rehearse=rehearse, files=OVERLAY | keys.pop("files", {}), **keys
    )


def test_calls_failures_and_skills_come_from_the_requests(tmp_path, model):
    commands = ["cat .agents/skills/tidy/SKILL.md", "exit 2"]
    model.moves = [Move(tool="Bash", input={"command": command}) for command in commands]
    done = run_acp(tmp_path)
    calls = [(s.tool, s.input["command"], s.ok, s.skill) for s in done.rows(StepRow, kind="call")]
    assert calls == [("Bash", commands[0], True, "tidy"), ("Bash", commands[1], False, "")]
    assert (done.trial.ending, done.disagreements) == ("completed", [])


def test_a_rehearsal_calls_the_agents_own_tool(tmp_path):
    moves = [{"tool": "Bash", "input": {"command": "echo made > made.txt"}}]
    files = {"script.yaml": {"variants": {"a": {"makes": {"moves": moves}}}}}
    assert (
        "+made" in run_acp(tmp_path, rehearse=True, files=files, rehearsal="script.yaml").trial.diff
    )


def test_instructions_that_never_reach_the_model_stop_the_run(tmp_path, model):
    done = run_acp(tmp_path, "untrusting")
    assert done.trial.ending == "variant_error" and "AGENTS.md did not reach" in done.stopped
    done = run_acp(tmp_path / "skill", "untrusting", files={"overlay/AGENTS.md": ""})
    assert done.trial.ending == "variant_error" and "tidy was not offered" in done.stopped


def test_the_protocols_events_are_the_second_witness(tmp_path, model):
    [finding] = run_acp(tmp_path, "secretive").disagreements
    assert (finding.kind, finding.said_b) == ("calls", "0 calls")


@pytest.mark.parametrize(
    ("quirk", "said"), [("dying", "the agent exited"), ("unconfigured", "Authentication required")]
)
def test_an_agent_that_breaks_off_never_completes(quirk, said, tmp_path, model):
    done = run_acp(tmp_path, quirk)
    assert done.trial.ending != "completed" and said in done.attempts[-1].stderr.read_text()


def test_the_agents_own_limit_of_turns_is_its_ending(tmp_path, model):
    assert run_acp(tmp_path, "tired").trial.ending == "max_turns"


@pytest.mark.parametrize(
    ("kind", "ending"), [("sse", "variant_error"), ("streamable-http", "completed")]
)
def test_a_server_must_be_of_a_type_that_the_agent_takes(kind, ending, tmp_path, model):
    hello = {"agentCapabilities": {"mcpCapabilities": {"http": True}}}
    done = run_acp(tmp_path, hello=hello, mcp={"docs": {"type": kind, "url": model.url}})
    assert done.trial.ending == ending
    assert ("takes no MCP server of the type sse" in done.trial.reason) == (kind == "sse")


def test_another_version_of_the_protocol_stops_the_run(tmp_path, model):
    done = run_acp(tmp_path, hello={"protocolVersion": 2})
    assert done.trial.ending == "variant_error" and "speaks version 2" in done.stopped


@pytest.mark.parametrize("quirk", ["unconfigured", "locked"])
def test_it_authenticates_when_asked_and_tries_keys_first(quirk, tmp_path, model):
    methods = [
        {"id": "tui", "name": "Log in", "type": "terminal"},
        {"id": "works", "name": "Another way"},
        {"id": "never", "name": "A browser"},
        {"id": "wrong", "name": "An API key"},
    ]
    done = run_acp(tmp_path, quirk, hello={"authMethods": methods})
    printed = done.attempts[-1].output.read_text().splitlines()
    tried = [line for line in printed if line.startswith("authenticate")]
    assert tried == ["authenticate wrong", "authenticate works"]
    assert done.trial.ending == "completed"
