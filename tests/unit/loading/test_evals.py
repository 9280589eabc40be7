"""Evals as their authors mean them, and other tools' folders that are not read."""

import json
import random

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from abtrial.scoring.javascript import javascript
from helpers.experiments import seed_file, write_experiment, write_files
from helpers.tasks import TEST, write_harbor, write_skill

EVAL = {"id": 1, "prompt": "Total the invoice.", "expectations": ["The total is 12."]}
FILES = {
    "evals/files/a.csv": "10,2",
    "evals/files/app/main.py": "print(12)",
    "evals/fixtures/b.csv": "5,7",
    "evals/beside.csv": "6,6",
    "evals/targets/answer.py": "print(12)",
    "evals/grade.py": "assert total == 12",
    "references/tax.md": "The tax is 2.",
}


def read(folder, seeds, **keys):
    return load(write_experiment(folder, seeds=seeds, **keys))


def read_evals(folder, *evals, **keys):
    write_files(write_skill(folder / "tax", list(evals)), FILES)
    return read(folder, "tax/evals/evals.json", **keys)


def workspace_of(experiment, folder):
    [seed] = freeze(experiment, folder / "inputs").seeds.values()
    if not (seed.environment and seed.environment.workspace):
        return []
    root = folder / "inputs" / seed.environment.workspace.digest
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("keys", "files"),
    [
        ({"fixture": "evals/fixtures/b.csv"}, ["evals/fixtures/b.csv"]),
        ({"input_file": "b.csv", "files": ["a.csv"]}, ["a.csv", "b.csv"]),
        ({"files": {"src/Tax.py": "RATE = 2"}}, ["src/Tax.py"]),
        ({"files": ["/home/me/tax/evals/files/a.csv"]}, ["evals/files/a.csv"]),
        ({"prompt": "Total evals/files/a.csv."}, ["evals/files/a.csv"]),
        ({"prompt": "Total `b.csv` and beside.csv", "files": []}, ["b.csv", "beside.csv"]),
        ({"prompt": "Fix skills/tax/evals/files/app"}, ["skills/tax/evals/files/app/main.py"]),
        ({"prompt": "Total /workspace/input/a.csv"}, ["input/a.csv"]),
        (
            {"prompt": "Fix /workspace/input/app/", "files": ["evals/files/app/main.py"]},
            ["input/app/main.py"],
        ),
        ({"prompt": "Total the files, by references/tax.md and SKILL.md."}, []),
        ({"prompt": "Write evals/targets/answer.py, grade.py and evals/evals.json."}, []),
    ],
)
def test_an_eval_gets_its_inputs_and_nothing_else(tmp_path, keys, files):
    assert workspace_of(read_evals(tmp_path, EVAL | keys), tmp_path) == files


@pytest.mark.parametrize("fixture", ["gone.csv", {"status": "planned"}])
def test_an_input_that_is_not_there_is_refused(tmp_path, fixture):
    with pytest.raises(InputError, match=r"entry 1: .*(gone.csv|has no path)"):
        read_evals(tmp_path, EVAL | {"fixture": fixture})


@pytest.mark.parametrize("nothing", [None, "", "None", []])
def test_no_expected_skill_means_that_the_skill_must_not_load(tmp_path, nothing):
    wanted = EVAL | {"id": "yes", "expected_skill": "tax", "expected_script": "None"}
    unwanted = EVAL | {"id": "no", "prompt": "Write a poem.", "expected_skill": nothing}
    expects = read_evals(tmp_path, wanted, unwanted, EVAL | {"prompt": "Go."}).expectations
    assert expects["tax/yes"].missed([]) == ["tax"]
    assert expects["tax/yes"].statements == ("The total is 12.",)
    assert expects["tax/no"].skills == ()
    assert expects["tax/no"].unwanted(["tax", "poems"]) == ["tax"]
    assert expects["tax/1"].skills is None


def test_an_eval_for_another_skill_is_a_false_trigger_of_this_one(tmp_path):
    [expect] = read_evals(tmp_path, EVAL | {"expected_skill": "poems"}).expectations.values()
    assert expect.unwanted(["tax", "poems"]) == ["tax"]


def test_a_sibling_skill_that_no_arm_offers_is_not_expected(tmp_path):
    write_skill(tmp_path / "poems")
    [expect] = read_evals(tmp_path, EVAL | {"expected_skill": "poems"}).expectations.values()
    assert (expect.missed([]), expect.unwanted(["tax"])) == ([], ["tax"])


def test_init_guards_the_patterns_beside_the_statements(abtrial, tmp_path):
    skill = write_skill(tmp_path / "tax", [EVAL | {"must_not_contain": ["TODO"]}])
    assert abtrial("init", tmp_path / "trial", "--plugin", skill).exit_code == 0
    analysis = load(tmp_path / "trial/experiment.yaml").analysis
    assert analysis.primary == "statements_met"
    assert [guardrail.check for guardrail in analysis.guardrails] == ["graders_passed"]


def passes(grader, text):
    found = len(javascript(grader.text, grader.flags).findall(text))
    return found >= grader.least and (grader.most is None or found <= grader.most)


@pytest.mark.parametrize(
    ("assertion", "good", "bad"),
    [
        ({"type": "content", "pattern": "(?i)total"}, "TOTAL", "sum"),
        ({"type": "must_not", "pattern": "TODO"}, "todo", "A TODO."),
        ({"text": "No key", "type": "not_contains_pattern", "pattern": "sk-\\w+"}, "ok", "sk-1"),
        ({"type": "contains_phrase", "phrase": "a.py (new)"}, "A.py (new)", "axpy new"),
        ({"type": "not-contains", "value": ["x", "y"]}, "z", "y"),
        ({"pattern": "(?m)^total$"}, "sum\ntotal\nend", "totals"),
        ({"text": "Both", "check": {"contains_all": ["a", "b"]}}, "b\na", "a"),
        ({"check": {"contains_any": ["a", "b"], "not_matches": ["(?i)c", "D"]}}, "b d", "a C"),
    ],
)
def test_a_pattern_is_scored_on_the_answer_without_a_judge(tmp_path, assertion, good, bad):
    [expect] = read_evals(tmp_path, EVAL | {"assertions": [assertion]}).expectations.values()
    [grader] = expect.graders
    assert expect.statements == ("The total is 12.",)
    assert (grader.type, grader.target) == ("regex", "last_message")
    assert (passes(grader, good), passes(grader, bad)) == (True, False)


def test_any_mix_of_tests_in_one_assertion_holds_when_each_does(tmp_path):
    rng = random.Random(1)
    rules = {
        "contains_all": all,
        "contains_any": any,
        "not_contains": lambda found: not any(found),
    }
    words = ["a.b", "(c", "d e", "f|g"]
    checks = [
        {key: rng.sample(words, 2) for key in rng.sample(sorted(rules), rng.randint(1, 3))}
        for _ in range(30)
    ]
    assertions = [{"text": f"Test {n}", "check": check} for n, check in enumerate(checks)]
    [expect] = read_evals(tmp_path, EVAL | {"assertions": assertions}).expectations.values()
    for check, grader in zip(checks, expect.graders, strict=True):
        for size in (0, 1, 2, 2, 3):
            text = "\n".join(rng.sample(words, size))
            holds = all(rules[key](word in text for word in own) for key, own in check.items())
            assert passes(grader, text.upper()) == holds


def test_a_test_that_is_not_understood_goes_to_the_judge_whole(tmp_path):
    assertions = [
        {"text": "TODO", "type": "not_contains"},
        {"text": "Reads it", "type": "regex", "pattern": "cat", "target": "commands"},
    ]
    written = {"prompt": "Go.", "assertions": assertions, "must_not": ["Round the total."]}
    [expect] = read_evals(tmp_path, written).expectations.values()
    assert expect.graders == ()
    assert expect.statements == (
        'TODO {"type": "not_contains"}',
        'Reads it {"type": "regex", "pattern": "cat", "target": "commands"}',
        "The agent avoids this: Round the total.",
    )


def test_evals_that_patterns_alone_grade_need_no_judge(tmp_path):
    written = {"prompt": "Go.", "expected_output": "A total.", "must_contain": ["12"]}
    [expect] = read_evals(tmp_path, written).expectations.values()
    assert (len(expect.graders), expect.judged) == (1, ())


@pytest.mark.parametrize("bare", [True, False])
def test_a_task_is_a_prompt_and_one_eval_needs_no_list(tmp_path, bare):
    written = {"id": "only", "task": "Total it.", "ground_truth": "It is 12."}
    write_files(tmp_path, {"one.json": json.dumps(written if bare else [written])})
    experiment = read(tmp_path, "one.json")
    assert experiment.seeds["only"].text == "Total it."
    assert not any("not read" in note for note in experiment.notes)


def test_every_key_is_read_or_known_or_named(tmp_path):
    entry = EVAL | {
        "category": "sums",
        "description": "A small invoice.",
        "timeout_seconds": 90,
        "model": "big",
        "retry": False,
        "expected_script": "evals/targets/answer.py",
        "assertions": [{"type": "regex", "pattern": "12", "ignore_case": True}],
    }
    top = {"version": 1, "system_prompt": "Be brief.", "defaults": {"judge": "x"}, "evals": [entry]}
    write_files(write_skill(tmp_path / "tax"), FILES | {"evals/evals.json": top})
    experiment = read(tmp_path, "tax")
    named = {note.split("`")[1] for note in experiment.notes if note.endswith("is not read.")}
    assert named == {
        "model",
        "retry",
        "expected_script",
        "assertions.ignore_case",
        "system_prompt",
        "defaults.judge",
    }
    assert experiment.limits_on("tax/1").timeout_s == 90
    assert experiment.seeds["tax/1"].tags["category"] == "sums"


def test_harbor_and_plugin_cases_name_their_unread_keys_alike(tmp_path):
    write_harbor(tmp_path / "tasks/sum", "colour = false\n[agent]\npatience = 3")
    case = {"prompt.md": seed_file("Go.", seed=7), "graders/a.md": seed_file("ok", type="regex")}
    write_files(tmp_path / "tasks/case", case)
    assert {
        "In sum, `colour` is not read.",
        "In sum, `agent.patience` is not read.",
        "In case, `seed` is not read.",
    } <= set(read(tmp_path, "tasks").notes)


@pytest.mark.parametrize("dockerfile", [False, True])
def test_harbors_environment_is_the_workspace_unless_it_is_built(tmp_path, dockerfile):
    files = {
        "task.toml": '[environment]\ndocker_image = "base"',
        "instruction.md": "Copy input.txt.",
        "environment/input.txt": "42",
        "tests/test.sh": TEST,
    }
    if dockerfile:
        files["environment/Dockerfile"] = "FROM base"
    write_files(tmp_path / "tasks/sum", files)
    assert workspace_of(read(tmp_path, "tasks"), tmp_path) == ([] if dockerfile else ["input.txt"])


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"sum/task.yaml": "instruction: Add."}, "Terminal-Bench"),
        ({"eval.yaml": "skill: tax\ntasks: [tasks/*.yaml]"}, "waza"),
        ({"promptfooconfig.yaml": "tests: []"}, "promptfoo"),
        ({"sums.py": "from inspect_ai import task\n@task\ndef sums(): ..."}, "Inspect"),
        ({"cases/a.yml": "cases:\n  - prompt: Add."}, "task in YAML"),
    ],
)
def test_markdown_near_tasks_that_are_not_read_is_no_seed(tmp_path, files, name):
    write_files(tmp_path / "theirs", files | {"docs/setup.md": "Install the runner."})
    with pytest.raises(InputError, match=f"{name}.*not read"):
        read(tmp_path, "theirs")
    assert list(read(tmp_path, "theirs/docs/*.md").seeds) == ["setup"]


def test_a_projects_documents_and_a_skills_files_are_no_seeds(tmp_path):
    files = {"security.md": "Audit it.", "CONTRIBUTING.md": "Be kind.", "tax/notes.md": "Tax."}
    write_skill(write_files(tmp_path / "prompts", files) / "tax")
    assert list(read(tmp_path, "prompts").seeds) == ["security"]
