import json
import shutil

import pytest
import yaml

from abtrial.model.results import FindingRow, ScoreRow, TrialRow
from abtrial.scoring.named_tools import tool_warnings
from abtrial.store.folder import RunFolder
from helpers.experiments import write_files
from helpers.scoring import MODEL, RUBRIC, RULES, scored_run


@pytest.fixture
def lake(tmp_path, data, judge):
    return scored_run(tmp_path, data, judge)


@pytest.fixture
def rescore(abtrial):
    def run(*args):
        result = abtrial("rescore", "latest", "--json", *args)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


def edit(path, **keys):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))


def set_rule(folder, name, jq, type="positive"):
    rules = [rule for rule in RULES["rules"] if rule["name"] != name]
    write_files(folder, {"rules.yaml": {"rules": [*rules, {"name": name, "type": type, "jq": jq}]}})


def values(lake, check, source="rule"):
    return sorted(row.value for row in lake.rows(ScoreRow, "r1", check_name=check, source=source))


def test_with_nothing_changed_nothing_is_redone(lake, rescore):
    assert (rescore()["rescored"], lake.revision("r1")) == ({}, 1)


def test_only_the_changed_rule_is_redone(lake, rescore, tmp_path, judge):
    set_rule(tmp_path, "writes", "count(true)")
    asked, before = len(judge.requests), list(lake.rows(ScoreRow, "r1"))
    said = rescore()
    assert said["rescored"] == {"writes": {"redone": 4, "moved": 2, "errors": 0}}
    assert {(m["before"], m["after"], *m["cited_steps"]) for m in said["moves"]} == {(1, 2, 2, 3)}
    assert (lake.revision("r1"), len(judge.requests), lake.run("r1").post_hoc) == (2, asked, ())
    assert values(lake, "writes") == [1, 1, 2, 2]
    after = list(lake.rows(ScoreRow, "r1"))
    assert len(after) == len(before)
    assert all(row in after for row in before if row.check_name != "writes")


def test_a_changed_primary_is_post_hoc_and_is_reconciled_again(lake, abtrial, tmp_path, data):
    assert len(list(lake.rows(FindingRow, "r1", agree=False))) == 2
    set_rule(tmp_path, "skill_first", "true", "binary")
    assert "skill_first: false -> true" in abtrial("rescore", "r1").stdout
    assert lake.run("r1").post_hoc == ("the gated check skill_first was changed",)
    assert RunFolder(data, "r1").read() == lake.run("r1")
    assert [f.agree for f in lake.rows(FindingRow, "r1", kind="twin")] == [True] * 4


def test_a_changed_analysis_is_post_hoc(lake, rescore, tmp_path):
    edit(tmp_path / "experiment.yaml", analysis={"primary": "skill_first", "margin": 0.5})
    assert rescore()["saved"]
    assert lake.run("r1").post_hoc == ("the analysis was changed",)


def test_rules_come_and_go_with_only_the_lake(lake, rescore, tmp_path, data):
    shutil.rmtree(data / "runs")
    new = {"name": "done", "jq": 'said("done")'}
    write_files(tmp_path, {"other.yaml": [RULES["rules"][0], new]})
    rescore("--rules", tmp_path / "other.yaml")
    assert (values(lake, "done"), values(lake, "writes")) == ([1] * 4, [])


def test_a_dry_run_tries_each_variant_and_saves_nothing(lake, rescore, tmp_path, data):
    set_rule(tmp_path, "writes", "count(true)")

    def files():
        return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    before = files()
    said = rescore("--dry-run", "--trials", 2)
    assert [move["after"] for move in said["moves"]] == [2, 1]
    assert files() == before


def test_judge_errors_are_retried_and_nothing_else(tmp_path, data, judge, rescore):
    judge.replies += [400]
    lake = scored_run(tmp_path, data, judge)
    assert rescore()["rescored"]["quality"] == {"redone": 1, "moved": 1, "errors": 0}
    assert values(lake, "quality", "judge") == [3] * 4
    assert sum(row.judge_spend_usd for row in lake.rows(TrialRow, "r1")) == pytest.approx(0.012)


def test_rules_need_no_key_even_after_judge_errors(tmp_path, data, judge, rescore, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "a-key-for-loopback")
    judge.replies += [400]
    scored_run(tmp_path, data, judge, judge_keys={"key_env": "JUDGE_KEY"})
    monkeypatch.delenv("JUDGE_KEY")
    set_rule(tmp_path, "writes", "0")
    said = rescore()
    assert said["rescored"].keys() == {"writes"}
    assert "not retried" in said["notes"][0]


def test_the_judge_sees_the_lakes_steps_as_it_saw_the_transcript(lake, rescore, tmp_path, judge):
    edit(tmp_path / "experiment.yaml", judge={"model": MODEL, "base_url": judge.url, "votes": 2})
    first = [json.dumps(request) for request in judge.requests]
    rescore()
    assert sorted(map(json.dumps, judge.requests[len(first) :])) == sorted(first)


def test_a_stop_leaves_the_run_as_it_was(lake, abtrial, tmp_path, data):
    write_files(tmp_path, {"rubric.yaml": [RUBRIC[0]]})
    result = abtrial("rescore", "r1", "--budget", 0.001)
    assert (result.exit_code, lake.revision("r1")) == (3, 1)
    assert "budget" in result.stderr
    assert RunFolder(data, "r1").read() == lake.run("r1")


def test_an_unpriced_judge_counts_toward_the_budget_as_in_a_run(abtrial, tmp_path, data, judge):
    scored_run(tmp_path, data, judge, limits={"concurrency": 1})
    edit(tmp_path / "experiment.yaml", judge={"model": "unheard-of", "base_url": judge.url})
    assert abtrial("rescore", "r1", "--budget", 0.02).exit_code == 3
    assert judge.requests[-1]["model"] == "unheard-of"


def test_human_scores_stay_until_their_dimension_changes(lake, abtrial, rescore, tmp_path):
    abtrial("review", "r1", "--sample", 9, input="1\n\n" * 8)
    write_files(tmp_path, {"rubric.yaml": [RUBRIC[0], RUBRIC[1] | {"rubric": "How tidy?"}]})
    said = rescore()
    assert (values(lake, "prepared", "human"), values(lake, "quality", "human")) == ([1] * 4, [])
    assert values(lake, "skill_first", "human") == [1, 1]
    assert "quality has changed" in said["notes"][0]


def test_a_rule_that_names_a_tool_nobody_had_is_flagged(lake, rescore, tmp_path):
    def warnings(jq):
        set_rule(tmp_path, "writes", jq)
        rescore()
        return tool_warnings(row.flags for row in lake.rows(TrialRow, "r1"))

    (warning,) = warnings('count(.name == "Task" or is_tool("Bash"))')
    assert "Task (in rule writes; rules call it Agent)" in warning
    assert warnings('count(.name == "Agent")') == []


def test_refusals(lake, abtrial, tmp_path, data):
    def refusal(*args):
        result = abtrial("rescore", "r1", *args)
        assert (result.exit_code, lake.revision("r1")) == (2, 1)
        return result.stderr

    with RunFolder(data, "r1").owned():
        assert "Another process" in refusal()
    set_rule(tmp_path, "writes", "cuont(true)")
    assert "cuont/1 is not defined" in refusal()
    assert "absent.yaml" in refusal("--rules", tmp_path / "absent.yaml")
    (tmp_path / "experiment.yaml").unlink()
    assert "--rules" in refusal()
