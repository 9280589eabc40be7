"""What loads, and under which name, is as Claude Code 2.1.358 was seen to have it."""

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from helpers.experiments import write_experiment, write_files, write_plugin

SKILL = "---\nname: inner\ndescription: x\n---\nBody."
MANIFEST = ".claude-plugin/plugin.json"
HOOK = {"type": "command", "command": "true"}


def variant(folder, **keys):
    return load(write_experiment(folder, defaults=keys)).variants["a"]


@pytest.mark.parametrize(
    ("files", "name", "skills"),
    [
        ({"skills/a b/SKILL.md": SKILL, "skills/x/deep/SKILL.md": SKILL}, "p", ("a-b",)),
        ({"SKILL.md": SKILL, MANIFEST: '\ufeff{"name": "My_P", "extra": 1}'}, "My_P", ("inner",)),
        (
            {
                MANIFEST: {"name": "n", "skills": ["./more/", "./one"]},
                **{f"{folder}/SKILL.md": SKILL for folder in ("skills/a", "more/b", "one")},
            },
            "n",
            ("a", "b", "inner"),
        ),
        ({"commands/go.md": "Go."}, "p", ()),
    ],
)
def test_layouts(tmp_path, files, name, skills):
    write_files(tmp_path / "p", files)
    (plugin,) = variant(tmp_path, plugins="p").plugins
    assert (plugin.name, plugin.skills) == (name, skills)


@pytest.mark.parametrize(
    ("front", "listed"),
    [
        ("description: Use when: a, b: c", True),
        ("description: [unclosed", True),
        ("description: x\r\nargument-hint: [a] [b]", True),
        ("description: x\ndescription: y", True),
        ("description: x\nmetadata:\n\ta: b", True),
        ("when_to_use: x", True),
        ("description: x\nuser-invocable: false", False),
    ],
)
def test_loose_front_matter_loads(tmp_path, front, listed):
    write_files(tmp_path, {"p/skills/s/SKILL.md": f"\ufeff---\n{front}\n---\nBody."})
    (plugin,) = variant(tmp_path, plugins="p").plugins
    assert (plugin.skills, plugin.skill_folders) == (("s",) * listed, ("skills/s",))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (MANIFEST, "{", "not valid JSON"),
        (MANIFEST, {"name": "two words"}, "needs a name"),
        (MANIFEST, {"name": "../up"}, "needs a name"),
        (MANIFEST, {"name": "n", "skills": "./gone"}, "exists in the plugin"),
        ("hooks/hooks.json", "// note\n{}", "not valid JSON"),
        ("hooks/hooks.json", '\ufeff{"hooks": {}}', "BOM"),
        ("hooks/hooks.json", {"Stop": []}, "put the events inside"),
        ("hooks/hooks.json", {"hooks": {"UserPromptSumbit": []}}, "`UserPromptSubmit`"),
        ("hooks/hooks.json", {"hooks": {"Stop": [HOOK]}}, "would never fire"),
        ("hooks/hooks.json", {"hooks": {"Stop": [{"hooks": [HOOK | {"timeout": "5"}]}]}}, "never"),
        ("skills/s/SKILL.md", '---\ndescription: "open\n---\n', "not valid YAML"),
        ("skills/s/SKILL.md", "---\ndescription: x\n", "never ends"),
        ("skills/s/SKILL.md", "# No front matter", "no `description`"),
        ("skills/s/skill.md", SKILL, "Rename it SKILL.md"),
    ],
)
def test_what_the_agent_would_skip_is_refused(tmp_path, name, content, message):
    write_files(write_plugin(tmp_path / "p"), {name: content})
    with pytest.raises(InputError, match=f"p/{name}.*{message}"):
        variant(tmp_path, plugins="p")


def test_skills_and_hooks_come_from_every_layer(tmp_path):
    def hooks(event):
        return {"hooks": {event: [{"matcher": "m", "hooks": [HOOK]}], "Zebra": []}}

    write_plugin(tmp_path / "p")
    files = {
        "w/.claude/settings.json": "hidden by the overlay's",
        "w/.claude/skills/a/SKILL.md": SKILL,
        "w/.claude/skills/plain/SKILL.md": "Offered, but not listed at start-up.",
        "o/.claude/settings.json": hooks("PreToolUse"),
        "o/.claude/skills/b/SKILL.md": SKILL,
        "o/.agents/skills/c/SKILL.md": SKILL,
    }
    write_files(tmp_path, files)
    keys = {"workspace": "w", "overlay": "o", "plugins": "p"}
    claude = variant(tmp_path, **keys, settings=hooks("Stop"))
    assert claude.skills == ("a", "b")
    assert [(h.event, h.matcher, h.file.removeprefix(f"{tmp_path}/")) for h in claude.hooks] == [
        ("PreToolUse", "m", "o/.claude/settings.json"),
        ("Stop", "m", "experiment.yaml"),
        ("UserPromptSubmit", "", "p/hooks/hooks.json"),
    ]
    codex = variant(tmp_path, **keys, agent="codex", model="gpt-5")
    assert (codex.skills, codex.hooks) == (("c",), ())
    with pytest.raises(InputError, match=r"w/\.claude/settings\.json is not valid JSON"):
        variant(tmp_path, workspace="w")


def test_a_folder_of_other_things_is_no_plugin(tmp_path):
    write_plugin(tmp_path / "all/plugins/one")
    with pytest.raises(InputError, match="all is not a plugin"):
        variant(tmp_path, plugins="all")
