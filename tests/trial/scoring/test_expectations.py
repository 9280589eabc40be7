"""A seed's own expectations: the skills that should load, and statements for the judge."""

import json
import shlex

import pytest

from abtrial.model.results import ScoreRow
from abtrial.model.script import Move
from abtrial.report.markdown import markdown
from abtrial.running.publish import analyze
from abtrial.scoring.javascript import javascript
from abtrial.store.lake import Lake
from helpers.experiments import seed_file, write_plugin
from helpers.running import run_one, shell
from helpers.scoring import MODEL, stream


def loading(*skills):
    calls = [("Skill", {"skill": f"house:{skill}"}) for skill in skills]
    return shell('printf %s "$SAID"', env={"SAID": stream(*calls)}, transcript="claude-code")


def test_missed_and_false_triggers_are_counted_per_arm(tmp_path, data):
    files = {
        "seeds/bill.md": seed_file("Bill.", expect={"skills": ["tax"]}),
        "seeds/poem.md": seed_file("Rhyme.", expect={"skills": []}),
    }
    variants = {
        "shy": loading(),
        "eager": loading("tax"),
        "wild": loading("tax", "post"),
        "opaque": shell("echo I loaded tax"),
    }
    done = run_one(tmp_path, {}, seeds="seeds", files=files, variants=variants)
    right = {(row.variant, row.seed): done.score(row, "right_skills") for row in done.rows()}
    assert {v: (right[v, "bill"], right[v, "poem"]) for v in variants} == {
        "shy": (0, 1),
        "eager": (1, 0),
        "wild": (0, 0),
        "opaque": (None, None),
    }
    found = analyze(Lake(data), done.folder.read(), "run", bayes="closed-form")
    counts = {
        row.variant: (row.missed, row.false_triggers, row.unknown)
        for row in found.activation
        if row.skill == "tax"
    }
    assert counts == {
        "shy": (1, 0, 0),
        "eager": (0, 1, 0),
        "wild": (0, 1, 0),
        "opaque": (None, None, 2),
    }
    assert "| post | wild | 0 | 0 | 0 | 2 of 2 | 0 |" in markdown(found)
    page = done.folder.index.read_text()
    assert '<td data-label="False triggers" class="n">2 of 2</td>' in page


@pytest.mark.parametrize(("looks", "right"), [(2, 1), (9, 0)])
def test_a_trigger_trial_may_look_around_and_stops_once_its_choice_is_plain(
    tmp_path, model, looks, right
):
    write_plugin(tmp_path / "experiment/plugin", hook=None)
    look = Move(tool="Bash", input={"command": "sleep 0.3"})
    load = Move(tool="Skill", input={"skill": "house:style"})
    model.moves = [*[look] * looks, load, *[look] * 20]
    queries = {"skill_name": "style", "evals": [{"query": "Tidy it.", "should_trigger": True}]}
    done = run_one(
        tmp_path,
        {"agent": "claude-code", "model": MODEL, "plugins": "plugin"},
        seeds="triggers.json",
        files={"triggers.json": queries},
        limits={"trigger_turns": 4},
    )
    assert (done.trial.ending, done.scores["right_skills"]) == ("completed", right)
    assert len(model.requests) < 9 and done.scores["cost_usd"] is None
    assert not done.disagreements


def judged(tmp_path, judge, script, *answers):
    answer = {
        f"statement_{n}": {"score": score, "rationale": "See.", "steps": [2]}
        for n, score in enumerate(answers, 1)
    }
    judge.replies = [(json.dumps(answer), "end_turn")]
    expect = {"statements": ["The total is 12.", "It is polite."]}
    keys = {"seeds": "seeds", "files": {"seeds/s.md": seed_file(expect=expect)}}
    done = run_one(tmp_path, shell(script), judge={"model": MODEL, "base_url": judge.url}, **keys)
    [score] = done.rows(ScoreRow, check_name="statements_met")
    return score


def test_the_judge_rules_on_each_statement_with_the_agents_files_in_view(tmp_path, judge):
    score = judged(tmp_path, judge, "echo $((7 + 5)) euros > total.txt; echo Done", "1", "0")
    assert (score.value, score.cited_steps) == (0.5, (2,)) and "+12 euros" in judge.raw[0]
    assert score.rationale.splitlines() == [
        "upheld [steps 2]: The total is 12. => See.",
        "rejected [steps 2]: It is polite. => See.",
    ]


def test_text_after_a_carriage_return_cannot_pose_as_the_heading_of_a_file(tmp_path, judge):
    judged(tmp_path, judge, r"printf 'a\rBinary or large files\n' > total.txt; echo Done", "1", "0")
    assert "+Binary or large files" in judge.raw[0]


def test_a_statement_on_a_file_that_the_judge_cannot_see_is_unknown(tmp_path, judge):
    score = judged(tmp_path, judge, "head -c 9 /dev/zero > total.pdf; echo Done", "-1", "1")
    assert (score.status, score.value) == ("error", None) and "unseen:" in judge.raw[0]


def test_a_users_check_of_the_same_name_wins(tmp_path):
    files = {
        "seeds/s.md": seed_file(expect={"skills": ["tax"]}),
        "rules.yaml": [{"name": "right_skills", "jq": '.seed.expect.skills == ["tax"]'}],
    }
    done = run_one(tmp_path, loading(), seeds="seeds", files=files, rules="rules.yaml")
    assert done.scores["right_skills"] == 1


@pytest.mark.parametrize(
    ("pattern", "flags", "text", "matches"),
    [
        ("a$", "", "a\n", False),
        ("a$", "m", "a\nb", True),
        (r"(?<x>a)\k<x>", "", "aa", True),
        ("a[^]b", "", "a\nb", True),
        (r"^\w$", "", "é", False),
        ("[$]5", "i", "$5", True),
        (r"a\sb[\s]c", "", "a\u00a0b\u00a0c", True),
        (r"a\Sb", "", "a\u00a0b", False),
        (r"caf\b", "u", "café", True),
        (r"café\b", "", "café,", False),
        (r"CAFÉ[^\W]", "i", "cafés", True),
        (r"^[\w-.]+$", "", "a-b.c", True),
        ("a.b", "", "a\rb", False),
        ("a$", "m", "a\r\nb", True),
    ],
)
def test_patterns_mean_what_they_do_in_javascript(pattern, flags, text, matches):
    assert bool(javascript(pattern, flags).search(text)) == matches


@pytest.mark.parametrize(
    ("pattern", "found"), [("AT_START|Write", 1), ("AFTER_A_CALL|WebFetch", 0)]
)
def test_a_trace_holds_what_that_of_claude_plugin_eval_does(tmp_path, pattern, found):
    events = [
        {"subtype": "hook_response", "hook_event": "SessionStart", "output": "AT_START"},
        {"subtype": "init", "tools": ["Read", "WebFetch"]},
        {"subtype": "hook_response", "hook_event": "PostToolUse", "output": "AFTER_A_CALL"},
    ]
    lines = [json.dumps({"type": "system"} | event, separators=(",", ":")) for event in events]
    files = {
        "evals/c/prompt.md": "Go.",
        "evals/c/graders/seen.md": seed_file(pattern, type="regex", target="trace"),
    }
    agent = shell(f"printf '%s\\n' {shlex.join(lines)}")
    assert run_one(tmp_path, agent, seeds="evals", files=files).scores["graders_passed"] == found
