import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.model.checks import Rule
from abtrial.model.seed import Seed
from abtrial.model.transcript import Step, Transcript
from abtrial.scoring.rules import RuleRunner, compile_errors
from abtrial.transcript.shell import effects_of

SEED = Seed(id="s", text="Do it.", meta={"docs": ["a.md", "b.md"]})


def call(tool, ok=True, message="", text="", **given):
    skill = given.get("skill", "")
    return {
        "tool": tool,
        "ok": ok,
        "message_id": message,
        "text": text,
        "input": given,
        "skill": skill,
    }


def transcript(steps):
    made = [Step(**{"step": n, "kind": "call"} | step) for n, step in enumerate(steps, 1)]
    return Transcript(format="claude-code", steps=made)


def scores(programs, *steps, type="score", definitions="", cpu_s=5):
    rules = [Rule(name=f"r{n}", type=type, jq=jq) for n, jq in enumerate(programs)]
    with closing(RuleRunner(definitions, rules, cpu_s)) as runner:
        return runner.score(transcript(steps), SEED, {rule.name: "hash" for rule in rules})


def score(program, *steps, **options):
    return scores([program], *steps, **options)[0]


SKILL, WRITE, BASH = call("Skill", skill="style"), call("Write"), call("Bash", command="ls")


@pytest.mark.parametrize(
    ("steps", "value", "cited"),
    [
        ([BASH, SKILL, WRITE], 1, (2, 3)),
        ([WRITE, SKILL], 0, (1, 2)),
        ([SKILL], 1, (1,)),
        ([], 0, ()),
        ([call("Skill", ok=False, skill="style"), WRITE], 0, (2,)),
        ([call("Skill", ok=None, skill="style"), WRITE], 0, (2,)),
        ([call("Skill", message="m", skill="style"), call("Write", message="m")], 0, (1, 2)),
        ([call("Skill", message="m", skill="style"), call("Write", message="n")], 1, (1, 2)),
        ([{"kind": "user", "text": "/style", "skill": "style", "ok": True}, WRITE], 1, (1, 2)),
    ],
)
def test_a_skill_before_the_first_write(steps, value, cited):
    found = score("before(is_skill; is_write)", *steps, type="binary")
    assert (found.value, found.cited_steps) == (value, cited)


def test_two_acts_in_one_message_keep_their_order():
    steps = call("Write", message="m"), call("Bash", message="m", command="make test")
    found = scores(['before(is_write; runs("test"))', 'after(runs("test"); is_write)'], *steps)
    assert [s.value for s in found] == [1, 1]


@pytest.fixture(scope="module")
def shell():
    programs = {"write": "ever(is_shell_write)", "read": r'ever(reads("rules\\.md$"))'}
    rules = [Rule(name=name, jq=jq) for name, jq in programs.items()]
    with closing(RuleRunner("", rules)) as runner:
        yield lambda command: [
            s.value
            for s in runner.score(transcript([call("Bash", command=command)]), SEED, programs)
        ]


@pytest.mark.parametrize(
    ("command", "writes", "reads"),
    [
        ("echo hi > a.txt", 1, 0),
        ("echo hi >>'a b.txt'", 1, 0),
        ("cat > rules.md <<'E'\nhi\nE", 1, 0),
        ("cat a.md > rules.md", 1, 0),
        ("cat <<E >rules.md\nhi\nE", 1, 0),
        ("cd src\nsed -i 's/a/b/' rules.md", 1, 0),
        ("ls && cp a b", 1, 0),
        ("make | tee -a log", 1, 0),
        ("make 2>&1 >/dev/null | tee /dev/stderr", 0, 0),
        ("ls 2> /dev/null", 0, 0),
        ("grep 'a > b' x; node -e \"x => y > 1\"", 0, 0),
        ("echo cp a b", 0, 0),
        ("python - <<'PY'\nprint(1 > 0)\ncat rules.md\nPY", 0, 0),
        ("cat docs/rules.md", 0, 1),
        ("cd docs\nsed -n '1,40p' 'rules.md' | head", 0, 1),
        ("cat a.md rules.md 2>/dev/null", 0, 1),
        ("cat a.md; ls rules.md", 0, 0),
    ],
)
def test_reads_and_writes_through_the_shell(shell, command, writes, reads):
    assert shell(command) == [writes, reads]


@given(st.text("a >|;&'\"\\\n#<(", max_size=30))
def test_quoted_text_is_never_a_command(text):
    assert effects_of(f"echo {shlex.quote(text)}; cat a.md") == (["a.md"], False, ["echo", "cat"])


def test_every_helper_that_was_asked_cites_its_steps():
    reads = [call("Read", file_path=f"/x/{name}") for name in ("b.md", "c.md", "a.md")]
    found = score(".seed.docs | all(. as $doc | ever(reads($doc)))", *reads)
    assert (found.value, found.cited_steps) == (1, (1, 3))


def test_a_rule_that_catches_errors_keeps_its_value():
    assert score("try count(is_write) catch -1", WRITE, WRITE).value == 2


def test_a_rule_names_its_own_steps_and_invented_ones_are_dropped():
    found = score('{value: 3, steps: [.calls[1], 99], rationale: "Why."}', BASH, WRITE)
    assert (found.value, found.cited_steps, found.rationale) == (3, (2,), "Why.")


def test_the_other_helpers():
    steps = [
        {"kind": "hook", "tool": "Stop", "ok": True},
        call("TaskCreate", subject="Other", text="Task #1 created"),
        call("TaskCreate", subject="Verify it", text="Task #2 created"),
        call("TaskUpdate", taskId="1", status="completed"),
        call("TodoWrite", todos=[{"content": "Lint", "status": "completed"}]),
        call("Edit", file_path="a", changes=[{"path": "a"}, {"path": "b.py"}]),
        {"kind": "assistant", "text": "All DONE."},
    ]
    expected = {
        'todo_created("verify")': 1,
        'todo_completed("verify")': 0,
        'todo_completed("other")': 1,
        'todo_completed("lint")': 1,
        'todo_created("deploy")': 0,
        'hook_fired("Stop")': 1,
        ".hooks | count(.ok)": 1,
        ".steps | count(is_write or is_read)": 1,
        'said("done")': 1,
        'count(is_tool("TaskCreate", "Edit"))': 3,
        'position(writes("py$"))': 5,
        "position(is_skill)": None,
        "never(is_skill)": 1,
        '.final == "All DONE." and .seed.id == "s"': 1,
    }
    found = scores(expected, *steps)
    assert dict(zip(expected, (s.value for s in found), strict=True)) == expected
    assert "error" not in {s.status for s in found}


def test_a_rule_that_fails_is_never_false():
    programs = ["empty", "true, false", ".nothing | test(1)", "halt", "2", '"maybe"', "[]", "nan"]
    found = scores([*programs, "null", "true # comment"], type="binary")
    assert [s.status for s in found] == ["error"] * len(programs) + ["not_applicable", "scored"]
    assert [s.value for s in found[:-1]] == [None] * (len(programs) + 1)
    assert "gave 2, but a binary check takes 0 (false), 1 (true)" in found[4].rationale


def test_a_runaway_rule_costs_one_check():
    hog = '[range(64) | "x" * (. + 600000000)] | length'
    found = scores(["1", "until(false; .)", "2"], cpu_s=0.3) + scores([hog, "3"], cpu_s=30)
    assert [s.value for s in found] == [1, None, 2, None, 3]
    assert "0.3 s of CPU" in found[1].rationale
    assert "memory" in found[3].rationale


def test_rules_see_no_environment_and_no_files(monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", "1")
    (tmp_path / "lib.jq").write_text("def one: 1;")
    found = scores(["$ENV | length", "env | length", f'"{tmp_path}/lib" | modulemeta | 1'])
    assert [s.value for s in found] == [0, 0, None]
    include = f'include "lib" {{search: "{tmp_path}"}};'
    assert "cannot read files" in compile_errors("", [Rule(name="a", jq=f"{include} one")])["a"]
    assert "cannot read files" in compile_errors(include, [Rule(name="a", jq="one")])["a"]


def test_compile_errors_name_the_users_line():
    programs = {"good": "mine", "typo": "1\n| cuont(.ok)", "open": "count(", "escape": "1) + (2"}
    errors = compile_errors("def mine: 1;", [Rule(name=n, jq=jq) for n, jq in programs.items()])
    assert errors.keys() == {"typo", "open", "escape"}
    assert errors["typo"] == "cuont/1 is not defined, on line 2: | cuont(.ok)"
    errors = compile_errors("def a: 1;\ndef b: c;\n", [Rule(name="r", jq="b")])
    assert errors["r"] == "in the definitions, c/0 is not defined, on line 2: def b: c;"


@pytest.fixture(scope="module")
def counting():
    rules = [
        Rule(name="length", type="positive", jq=".final | length"),
        Rule(name="writes", type="positive", jq="count(is_write)"),
    ]
    with closing(RuleRunner("", rules)) as runner:
        yield lambda steps: runner.score(transcript(steps), SEED, {"length": "", "writes": ""})


@given(st.text())
def test_any_text_reaches_a_rule_whole(counting, text):
    assert counting([{"kind": "assistant", "text": text}])[0].value == len(text)


def test_threads_get_their_own_answers(counting):
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: counting([WRITE] * n)[1].value, range(40))
    assert list(found) == list(range(40))
