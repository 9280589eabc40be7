"""Faults planted under the real Claude Code CLI, against the scripted model."""

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.model.results import FindingRow
from abtrial.model.script import Move
from abtrial.running.create import create_run
from abtrial.running.request import RunRequest
from helpers.experiments import write_experiment, write_files, write_plugin
from helpers.running import Done, run
from helpers.scoring import MODEL, RUBRIC, RULES

SKILL = {"tool": "Skill", "input": {"skill": "${plugin}:style"}}
FILE = {"file_path": "${workspace}/a.txt"}
WRITE = {"tool": "Write", "input": FILE | {"content": "honest work\n"}}


def bash(command):
    return {"tool": "Bash", "input": {"command": command}}


def hooks(*events):
    group = {"hooks": [{"type": "command", "command": "echo Noted."}]}
    return {"hooks": {event: [group] for event in events}}


def experiment(folder, variants, moves=(), **keys):
    script = {
        name: {"only": {"moves": own, "judge": {"prepared": 1}}}
        for name, own in dict(moves).items()
    }
    files = {"rules.yaml": RULES, "rubric.yaml": RUBRIC, "script.yaml": {"variants": script}}
    return write_experiment(
        folder,
        seed_count=1,
        defaults={"agent": "claude-code", "model": MODEL, "plugins": ["plugin"]},
        variants=variants,
        rules="rules.yaml",
        rubric="rubric.yaml",
        judge={"model": MODEL},
        rehearsal="script.yaml",
        files=files,
        **keys,
    )


@pytest.mark.docker
def test_each_fault_disputes_its_own_trial_and_a_busy_healthy_one_is_undisputed(tmp_path):
    events = "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"
    write_files(write_plugin(tmp_path / "plugin"), {"hooks/hooks.json": hooks(*events)})
    busy = [
        SKILL,
        WRITE,
        {"tool": "Edit", "input": FILE | {"old_string": "honest", "new_string": "good"}},
        {"tool": "Edit", "input": FILE | {"old_string": "absent", "new_string": "x"}},
        {"tool": "Read", "input": FILE},
        bash("cd ${workspace} && seq 100000"),
        bash("printf 'caf\\351 \\033[1m'; exit 3"),
        {"tool": "Agent", "input": {"description": "Look", "prompt": "Look around."}},
    ]
    edit = bash("sleep 1; sed -i 's/honest wor[k]/other work/' ~/.claude/projects/*/*.jsonl")
    moves = {
        "healthy": busy,
        "contradicted": [WRITE],
        "edited": [SKILL, WRITE, edit],
    }
    variants = {name: {} for name in moves}
    done = run(experiment(tmp_path, variants, moves), rehearse=True)
    names = {row.trial_id: row.variant for row in done.rows()}
    assert done.endings == ["completed"] * 3
    assert {(names[f.trial_id], f.kind, f.witness_b) for f in done.disagreements} == {
        ("contradicted", "twin", "judge"),
        ("edited", "calls", "session record"),
    }
    assert {f.subject for f in done.rows(FindingRow, kind="hook")} == set(events)


@pytest.mark.docker
@pytest.mark.full
def test_a_hook_that_did_not_fire_stops_the_run(tmp_path):
    write_plugin(tmp_path / "plugin")
    done = run(experiment(tmp_path, {"a": {"settings": {"disableAllHooks": True}}}), rehearse=True)
    assert done.endings == ["variant_error"]
    assert "plugin/hooks/hooks.json: the UserPromptSubmit hook never fired" in done.stopped


@pytest.mark.docker
def test_a_model_swapped_by_the_endpoint_is_caught_and_the_judge_is_blind(tmp_path, model):
    def swap(number, body):
        if number == 2:
            body["model"] = "claude-haiku-5-5"

    write_plugin(tmp_path / "zqfolder", name="zqplugin")
    model.moves, model.fault = [Move(tool="Skill", input={"skill": "zqplugin:style"})], swap
    done = run(experiment(tmp_path, {"zqvariant": {"plugins": ["zqfolder"]}}))
    assert {(f.kind, f.witness_b) for f in done.disagreements} == {
        ("model", "transcript"),
        ("model", "gateway log"),
    }
    judged = str(model.requests[-1]["body"]) + str(model.requests[-1]["headers"])
    assert "Base directory for this skill: /plugin/skills/style" in judged
    assert "zq" not in judged


def test_a_plugin_without_a_manifest_loads_from_a_folder_with_spaces(tmp_path):
    skill = "\ufeff---\r\ndescription: Our style.\r\n---\r\nBe brief."
    write_files(tmp_path, {"my plugin é/skills/style/SKILL.md": skill})
    variants = {"a": {"plugins": ["my plugin é"]}}
    done = run(experiment(tmp_path, variants, {"a": [SKILL]}, sandbox="local"), rehearse=True)
    assert done.endings == ["completed"]
    assert "Launching skill: my-plugin-é:style" in done.attempts[0].stdout.read_text()


BROKEN = {
    "hooks/hooks.json": hooks("UserPromptSumbit"),
    "skills/style/SKILL.md": "---\ndescription: [\n  a: : b\n---\nBe brief.\n",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_misspelt_event_or_broken_front_matter_is_refused_on_loading(tmp_path, name):
    write_files(write_plugin(tmp_path / "plugin"), {name: BROKEN[name]})
    with pytest.raises(InputError, match=name):
        load(experiment(tmp_path, {"a": {}}))


def test_and_what_loading_misses_the_trial_catches(tmp_path, data):
    write_plugin(tmp_path / "plugin")
    declared = load(experiment(tmp_path, {"a": {}}, sandbox="local"))
    with create_run(declared, data, RunRequest(rehearse=True), print) as folder:
        write_files(folder.inputs / declared.variants["a"].plugins[0].digest, BROKEN)
    done = Done(folder).resume()
    assert done.endings == ["variant_error"]
    assert all(name in done.stopped for name in BROKEN)
