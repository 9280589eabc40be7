"""What is under test reaches no other arm, and nothing else is taken away."""

import io
import json
import zipfile

import pytest

from abtrial.authoring.scaffold import scaffold
from abtrial.errors import InputError
from abtrial.files.trees import scan_folder
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from helpers.experiments import commit, seed_file, write_experiment, write_files, write_plugin

BODY = (
    "Put the total last, after every line item. Round each amount to whole cents before adding.\n"
    "Name the customer in the first line. Give the due date in words, as forms.md explains.\n"
)
SKILL = f"---\nname: tax\ndescription: How we bill.\n---\n{BODY}"
OLD = "---\nname: tax\ndescription: How we billed.\n---\nPut the total first.\n"
FILES = {
    "SKILL.md": SKILL,
    "forms.md": "Dates are written as 3 May 2024.\n",
    "references/rates.md": "The standard rate is twenty per cent.\n",
    "scripts/total.py": "print(sum(range(10)))\n",
    "assets/logo.svg": "<svg>the company's logo</svg>\n",
    "LICENSE": "Permission is hereby granted to anyone.\n",
}


@pytest.fixture(autouse=True)
def skill(tmp_path):
    return write_files(tmp_path / "tax", FILES)


def compare(folder, bare=None, variant=None, defaults=None, **keys):
    variants = {"bare": bare or {}, "with": variant or {"plugins": "tax"}}
    return load(write_experiment(folder, variants=variants, defaults=defaults or {}, **keys))


def given(experiment, folder, arm="bare", seed=None):
    """Return the names of the files that one arm's trial starts with, from the frozen inputs."""
    freeze(experiment, folder / "inputs")
    variant = experiment.variant_on(arm, seed or next(iter(experiment.seeds)))
    return {
        name
        for tree in variant.trees
        for name in scan_folder(folder / "inputs" / tree.digest).files
    }


def write_eval(skill, prompt, files):
    evals = [{"id": 1, "prompt": prompt, "files": files, "expectations": ["The sum is right."]}]
    return write_files(skill, {"evals/evals.json": evals})


def archive():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as packed:
        packed.writestr("tax/SKILL.md", OLD)
    return content.getvalue()


COPIES = {
    "installed": {".claude/skills/tax/SKILL.md": SKILL},
    "another version": {".claude/skills/tax/SKILL.md": OLD, ".claude/skills/tax/old.md": "Old."},
    "another folder name": {"api/.agents/skills/billing/SKILL.md": OLD},
    "renamed": {".claude/skills/bills/SKILL.md": SKILL.replace("name: tax", "name: bills")},
    "another file name": {"docs/guide.bak": SKILL, "tools/sum.py": FILES["scripts/total.py"]},
    "rewrapped": {"notes.txt": "# Notes\r\n\r\n" + BODY.replace(", ", ",\r\n")},
    "a document that it points to": {"docs/dates.md": FILES["forms.md"]},
    "a command": {".claude/commands/tax.md": "Bill them."},
    "packed": {"dist/tax.skill": archive()},
}
INNOCENT = {
    "main.py": "",
    "LICENSE": FILES["LICENSE"],
    "public/logo.svg": FILES["assets/logo.svg"],
    "tax/rates.py": "RATE = 0.2",
    ".claude/skills/style/SKILL.md": "---\ndescription: Style.\n---\nBe brief.\n",
}


@pytest.mark.parametrize("route", ["workspace", "overlay", "seed", "dockerfile", "seed's image"])
def test_every_kind_of_copy_is_left_out_on_every_route(tmp_path, route):
    innocent = INNOCENT | {"Dockerfile": "FROM x"}
    write_files(tmp_path / "app", innocent)
    for kind, files in COPIES.items():
        write_files(tmp_path / "app" / ("" if kind == "installed" else kind), files)
    if route.startswith("seed"):
        environment = {"workspace" if route == "seed" else "dockerfile": "../app"}
        experiment = compare(tmp_path, files={"seeds/s1.md": seed_file(environment=environment)})
    else:
        experiment = compare(tmp_path, defaults={route: "app"})
    assert given(experiment, tmp_path) == set(innocent)
    assert given(experiment, tmp_path, "with") == {*innocent, *FILES}
    assert "tax" not in experiment.variants["bare"].skills
    assert any("because it is under test" in note for note in experiment.notes)


def test_init_leaves_out_an_installed_copy_and_its_link(tmp_path, skill):
    app = write_files(tmp_path / "app", {"a.csv": "", ".agents/skills/tax/SKILL.md": OLD})
    (app / ".claude/skills").mkdir(parents=True)
    (app / ".claude/skills/tax").symlink_to("../../.agents/skills/tax")
    write_files(tmp_path, {"prompts.txt": "Bill them."})
    experiment = scaffold(tmp_path / "trial", [str(skill)], tmp_path / "prompts.txt", app)
    assert given(experiment, tmp_path, "no-plugin") == {"a.csv"}
    assert experiment.variants["no-plugin"].skills == ()


def test_an_eval_keeps_its_inputs_and_loses_the_skills_files(tmp_path, skill):
    inputs = {"evals/files/a.csv": "1,2", "data/b.csv": "3,4", "evals/files/copy.md": SKILL}
    write_eval(write_files(skill, inputs), "Add up.", [*inputs, *list(FILES)[:5], "references"])
    experiment = scaffold(tmp_path / "trial", [str(skill)], None)
    assert given(experiment, tmp_path, "no-plugin") == {"evals/files/a.csv", "data/b.csv"}
    (seed,) = experiment.seeds.values()
    assert seed.text == "Add up.\n\nInput files: evals/files/a.csv, data/b.csv"


def test_an_eval_with_only_the_skills_files_runs_in_the_variants_workspace(tmp_path, skill):
    write_files(tmp_path, {"app/main.py": ""})
    write_eval(skill, "Add up.", ["SKILL.md"])
    experiment = compare(tmp_path, defaults={"workspace": "app"}, seeds="tax/evals/evals.json")
    assert given(experiment, tmp_path) == {"main.py"}
    assert experiment.seeds["tax/1"].text == "Add up."


def test_an_evals_files_may_be_of_a_version_that_no_arm_has(tmp_path, skill):
    write_files(tmp_path / "old", {"SKILL.md": OLD})
    write_eval(skill, "Add up.", list(FILES)[:5])
    experiment = compare(tmp_path, variant={"plugins": "old"}, seeds="tax/evals/evals.json")
    assert given(experiment, tmp_path) == set()


def test_a_prompt_keeps_the_asset_that_it_needs_and_points_at_nothing_missing(tmp_path, skill):
    prompt = "Follow the `SKILL.md` file and use rates.md. Resize assets/logo.svg."
    write_eval(skill, prompt, ["SKILL.md", "references/rates.md", "assets/logo.svg"])
    experiment = compare(tmp_path, seeds="tax/evals/evals.json")
    assert given(experiment, tmp_path) == {"assets/logo.svg"}
    title = "the tax skill (if you have it)"
    assert experiment.seeds["tax/1"].text == (
        f"Follow {title} and use {title}. Resize assets/logo.svg."
    )


def test_a_prompt_stops_pointing_at_a_copy_in_the_variants_workspace(tmp_path):
    write_files(tmp_path / "app/tax", {"SKILL.md": SKILL})
    seeds = {"seeds/s1.md": "Read ./tax/SKILL.md, then add the tax."}
    experiment = compare(tmp_path, defaults={"workspace": "app"}, files=seeds)
    assert experiment.seeds["s1"].text == "Read the tax skill (if you have it), then add the tax."


@pytest.mark.parametrize("variant", [{"plugins": "app/CLAUDE.md"}, {"overlay": "over"}])
def test_instructions_under_test_leave_a_shared_workspace(tmp_path, variant):
    write_files(tmp_path, {"app/CLAUDE.md": BODY, "app/AGENTS.md": BODY, "over/CLAUDE.md": BODY})
    experiment = compare(tmp_path, variant=variant, defaults={"workspace": "app"})
    assert given(experiment, tmp_path) == set()
    assert given(experiment, tmp_path, "with") == {"CLAUDE.md"}
    seeds = {"seeds/s1.md": "Shorten CLAUDE.md."}
    with pytest.raises(InputError, match=r"`s1` names CLAUDE\.md, which is under test"):
        compare(tmp_path, variant=variant, defaults={"workspace": "app"}, files=seeds)


def test_a_skill_that_one_workspace_lacks_is_not_left_there_elsewhere(tmp_path):
    write_files(tmp_path / "app", {".claude/skills/tax/SKILL.md": SKILL, "docs/tax.md": SKILL})
    bare = {"workspace": {"path": "app", "without": ".claude"}}
    experiment = compare(tmp_path, bare, {"workspace": "app"})
    assert given(experiment, tmp_path) == set()
    assert given(experiment, tmp_path, "with") == {".claude/skills/tax/SKILL.md"}


def test_a_version_inside_the_other_arms_plugin_is_left_out(tmp_path, skill):
    write_files(skill, {"next/SKILL.md": OLD})
    experiment = compare(tmp_path, {"plugins": "tax"}, {"plugins": "tax/next"})
    assert given(experiment, tmp_path) == set(FILES)


@pytest.mark.parametrize(
    ("bare", "variant"),
    [
        ({"overlay": "old"}, {"overlay": "new"}),
        ({"overlay": "old"}, {"plugins": "tax"}),
        ({"workspace": "old"}, {"workspace": "new"}),
        ({"workspace": "old"}, {"workspace": "old", "overlay": "new"}),
        ({"workspace": {"path": "old", "include": ".claude/skills/tax"}}, None),
    ],
)
def test_an_arm_keeps_the_version_that_it_was_given_on_purpose(tmp_path, bare, variant):
    write_files(tmp_path / "old", {".claude/skills/tax/SKILL.md": OLD})
    write_files(tmp_path / "new", {".claude/skills/tax/SKILL.md": SKILL})
    experiment = compare(tmp_path, bare, variant or bare | {"plugins": "tax"})
    assert given(experiment, tmp_path) == {".claude/skills/tax/SKILL.md"}
    assert "tax" in experiment.variants["with"].skill_names


def test_including_a_whole_folder_does_not_bring_back_the_skill(tmp_path):
    write_files(tmp_path / "app", {".claude/skills/tax/SKILL.md": OLD})
    workspace = {"path": "app", "include": ".claude/**"}
    assert given(compare(tmp_path, defaults={"workspace": workspace}), tmp_path) == set()


@pytest.mark.parametrize(
    ("layer", "name", "text"),
    [
        ("overlay", "docs/guide.md", SKILL),
        ("workspace", "CLAUDE.md", "".join(f"Rule {n} is this.\n" for n in range(20)) + BODY),
    ],
)
def test_a_copy_that_may_be_meant_is_refused_until_the_user_says(tmp_path, layer, name, text):
    write_files(tmp_path / "app", {name: text})
    key = "bare" if layer == "overlay" else "defaults"
    with pytest.raises(InputError, match=f"holds {name}, which repeats the tax skill"):
        compare(tmp_path, **{key: {layer: "app"}})
    experiment = compare(tmp_path, **{key: {layer: {"path": "app", "include": name}}})
    assert given(experiment, tmp_path) == {name}


def test_a_plugins_hook_in_the_workspaces_settings_is_refused(tmp_path):
    hooks = (write_plugin(tmp_path / "house") / "hooks/hooks.json").read_text()
    write_files(tmp_path / "app", {".claude/settings.json": json.loads(hooks) | {"env": {}}})
    with pytest.raises(InputError, match=r"holds \.claude/settings\.json, which repeats"):
        compare(tmp_path, variant={"plugins": "house"}, defaults={"workspace": "app"})


def test_a_history_that_once_held_the_skill_is_refused(tmp_path):
    commit(tmp_path / "app", {"main.py": "", "skills/tax/SKILL.md": OLD})
    (tmp_path / "app/skills/tax/SKILL.md").unlink()
    commit(tmp_path / "app", {})
    with pytest.raises(InputError, match="holds skills/tax, which is under test, and `history`"):
        compare(tmp_path, defaults={"workspace": {"git": "app", "history": True}})
