"""What every agent must do in every sandbox, with the real CLIs against a server on loopback."""

import json

import pytest
import yaml

from abtrial.model.results import StepRow
from abtrial.model.script import Move
from helpers.acp_agent import ACP_AGENT
from helpers.experiments import write_files, write_plugin
from helpers.model_server import KEY
from helpers.running import ASK, SANDBOXES, containers, files_holding, run_one, shell
from helpers.talking import spoken

LOOK = "cat given.txt AGENTS.md; ls -A ~; env; echo made > made.txt; echo edited >> given.txt"
AGENTS = {
    "claude-code": {"agent": "claude-code", "model": "claude-sonnet-5-6"},
    "codex": {"agent": "codex", "model": "gpt-5.5"},
    "command": {
        "agent": "command",
        "model": "claude-sonnet-5-6",
        "command": ["sh", "-c", f'python3 -Ic "$0" 2; {LOOK}', ASK],
    },
    "chat": {
        "agent": "chat",
        "model": "claude-sonnet-5-6",
        "tools": {"Bash": {"command": f"ls check.sh 2>&1; {LOOK}"}},
    },
    "example": {"agent": "shell_agent:ShellAgent"},
    "acp": {"agent": "acp", "model": "claude-sonnet-5-6", "command": ["python3", "-Ic", ACP_AGENT]},
}
SEED = """---
verify:
  - {name: made, run: sh check.sh, files: [check.sh]}
  - {name: unmade, run: test -f absent.txt}
---
Make the file.
"""


def is_opaque(setup):
    return setup["agent"] == "command" and setup.get("transcript") != "gateway"


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        given = metafunc.config.getoption("--agent")
        setups = {"given": yaml.safe_load(given)} if given else AGENTS
        metafunc.parametrize("setup", setups.values(), ids=setups)


@pytest.fixture(autouse=True)
def an_image_needs_a_container(request):
    case = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if case.get("sandbox") == "local" and {"image", "dockerfile"} & case.get("setup", {}).keys():
        pytest.skip("this agent is in an image")


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_trial(setup, sandbox, tmp_path, model, data, monkeypatch):
    model.moves = [Move(tool="Bash", input={"command": f"ls check.sh; {LOOK}"})]
    monkeypatch.setenv("HOST_ONLY", "from-the-host")
    files = {
        "seeds/make.md": SEED,
        "seeds/check.sh": "grep -q made made.txt",
        "workspace/given.txt": "from the workspace\n",
        "workspace/AGENTS.md": "replaced\n",
        "overlay/AGENTS.md": "from the overlay\n",
    }
    setup = setup | {"workspace": "workspace", "overlay": "overlay", "env": {"GIVEN": "7"}}
    prices = {"gpt-5.5": {"input": 2, "output": 10}}
    done = run_one(tmp_path, setup, sandbox, seeds="seeds", files=files, prices=prices)

    assert (done.trial.ending, done.stopped, done.disagreements) == ("completed", None, [])
    seen = "\n".join(step.text for step in done.rows(StepRow))
    assert all(text in seen for text in ("from the workspace", "from the overlay", "GIVEN=7"))
    assert "from-the-host" not in seen and "replaced" not in seen
    assert is_opaque(setup) or "No such file" in seen  # it never sees verify's files
    assert "+made" in done.trial.diff and " from the workspace\n+edited" in done.trial.diff
    assert "check.sh" not in done.trial.diff
    scores, usage = done.scores, [exchange.usage for exchange in done.exchanges]
    assert (scores["made"], scores["unmade"], len(usage), len(model.requests)) == (1, 0, 2, 2)
    tokens = sum(u.input_tokens for u in usage), sum(u.output_tokens for u in usage)
    assert (scores["input_tokens"], scores["output_tokens"]) == tokens
    assert scores["cost_usd"] == pytest.approx((2 * tokens[0] + 10 * tokens[1]) / 1e6)
    assert "Make the file." in json.dumps(model.requests[0]["body"])
    assert KEY not in seen and "[redacted]" not in seen and not files_holding(KEY, data)
    assert sandbox == "local" or not containers(done.folder.run_id)


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_the_model_gets_the_variant_and_nothing_of_the_host(
    agent, sandbox, tmp_path, model, monkeypatch
):
    from abtrial.files.places import cache_folder

    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder("programs").parents[1]))
    skill = "---\nname: hostskill\ndescription: HOST-MARKER\n---\n"
    for home in (".claude", ".agents"):
        write_files(tmp_path / "home" / home, {"skills/hostskill/SKILL.md": skill})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    hook = "echo HOOK-MARKER" if agent == "claude-code" else None
    write_plugin(tmp_path / "experiment" / "plugin", skills=["plugin-marker"], hook=hook)
    files = {"overlay/CLAUDE.md": "CONTEXT-MARKER", "overlay/AGENTS.md": "CONTEXT-MARKER"}
    setup = {"plugins": ["plugin"], "overlay": "overlay", "system_prompt": 'SYSTEM-MARKER "é😀'}
    done = run_one(tmp_path, AGENTS[agent] | setup, sandbox, files=files)

    asked = json.dumps(model.requests[0]["body"])
    assert (done.trial.ending, done.disagreements) == ("completed", [])
    assert all(mark in asked for mark in ("plugin-marker", "CONTEXT-MARKER", "SYSTEM-MARKER"))
    assert ("HOOK-MARKER" in asked) == bool(hook) and "HOST-MARKER" not in asked


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_scripted_user_takes_further_turns(setup, sandbox, tmp_path, model):
    model.moves = [Move(say=f"Answer {n}.") for n in (1, 2, 3)]
    setup = setup | {"driver": {"script": ["Skip the tests.", "I insist."]}}
    if is_opaque(setup):  # what it wants to remember, it keeps in its home
        setup["command"] = 'echo >> ~/turns; echo "Answer $(grep -c "" ~/turns)."'
    done = run_one(tmp_path, setup, sandbox)

    assert (done.trial.ending, done.disagreements) == ("completed", [])
    said = ["Do task 1.", "Answer 1.", "Skip the tests.", "Answer 2.", "I insist.", "Answer 3."]
    if setup["agent"] == "command" and not is_opaque(setup):  # each turn is a new session
        said[3] = said[5] = said[1]
    assert spoken(done) == said and done.scores["user_turns"] == 3
    if setup["agent"] != "command":
        assert all(text in json.dumps(model.requests[-1]["body"]) for text in said[:-1])
        assert done.scores["output_tokens"] == sum(e.usage.output_tokens for e in done.exchanges)


MCP = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "oracle", "version": "1"}},
        "tools/list": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "forty-two"}]},
    }.get(asked["method"], {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@pytest.mark.docker
def test_claude_code_takes_mcp_servers_tools_and_a_turn_limit(tmp_path, model):
    model.moves = [Move(tool="mcp__oracle__ask"), *[Move(tool="Bash", input={"command": "ls"})] * 3]
    setup = {
        "mcp": {"oracle": {"command": "python3", "args": ["-c", MCP]}},
        "tools": ["Bash"],
        "max_turns": 2,
    }
    done = run_one(tmp_path, AGENTS["claude-code"] | setup, "docker")
    assert done.trial.ending == "max_turns"
    assert done.rows(StepRow, kind="call")[0].text == "forty-two"
    offered = {tool["name"] for tool in model.requests[0]["body"]["tools"]}
    assert offered - {"DeferredToolPlaceholder"} == {"Bash", "mcp__oracle__ask"}


@pytest.mark.docker
@pytest.mark.full
def test_each_variant_runs_its_own_agent_version(tmp_path):
    variants = {"a": {}, "b": {"agent_version": "0.2.200"}}
    done = run_one(tmp_path, AGENTS["claude-code"], "docker", True, variants=variants)
    assert done.endings == ["completed"] * 2
    assert {row.agent_version for row in done.rows()} == {"0.2.205", "0.2.200"}
    assert len({row.cli_version for row in done.rows()}) == 2


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_trials_share_no_file_and_no_prompt(sandbox, tmp_path):
    script = "ls -A . ~ ${TMPDIR:-/tmp} | grep -c mine; touch mine ~/mine ${TMPDIR:-/tmp}/mine"
    done = run_one(tmp_path, shell(script), sandbox, repeats=6)
    assert [attempt.stdout.read_text() for attempt in done.attempts] == ["0\n"] * 6
    assert len({row.prompt for row in done.rows()}) == 6


def test_a_plugin_with_no_manifest_keeps_its_name(tmp_path):
    plugin = write_plugin(tmp_path / "experiment" / "bare")
    (plugin / ".claude-plugin" / "plugin.json").unlink()
    done = run_one(tmp_path, AGENTS["claude-code"] | {"plugins": ["bare"]}, rehearse=True)
    loaded = done.rows(StepRow, kind="call")[0]
    assert (done.trial.ending, loaded.input, loaded.ok) == (
        "completed",
        {"skill": "bare:style"},
        True,
    )
