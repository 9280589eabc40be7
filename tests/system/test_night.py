"""Nights with real trials, and without Prefect."""

import json
import os
import re
import shutil
import subprocess
from functools import partial

import pytest

from abtrial.comparing.between import STORED_BASELINE
from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.running.night import NightSuite
from abtrial.running.publish import analyze
from abtrial.store.lake import Lake
from helpers.experiments import commit, write_experiment
from helpers.running import asking, conduct, run, shell
from helpers.serving import Webhook, write_gated

RARELY = "$(grep -q 'task 1' && echo good)"
SCHEDULE = {"cron": "0 2 * * *"}


@pytest.fixture
def hook(monkeypatch):
    with Webhook() as server:
        monkeypatch.setenv("ABTRIAL_WEBHOOK_URL", server.url)
        yield server


@pytest.fixture
def suite(data):
    return partial(NightSuite, data, conduct=conduct, notify=print, secrets=os.environ.get)


@pytest.fixture
def night(suite, tmp_path):
    def one(answers, baseline, rehearse=False, afresh=False, **keys):
        file = write_gated(
            tmp_path / "x", answers, schedule=SCHEDULE | {"baseline": baseline}, **keys
        )
        [result], _ = suite(rehearse=rehearse, new_baseline=afresh).run([file])
        return result

    return one


def baselines(night):
    return [comparison.control for comparison in night.against_baseline]


def test_last_passing_skips_failed_nights_and_rehearsals(night):
    first = night({"a": "good"}, "last_passing")
    assert first.outcome == "passed" and "No stored run was compared with this one." in first.lines
    rehearsed = night({"a": RARELY}, "last_passing", rehearse=True)
    assert rehearsed.outcome == "passed" and not baselines(rehearsed)
    assert "REHEARSAL" in rehearsed.lines[0]
    for _ in range(2):
        worse = night({"a": "bad"}, "Last passing")
        assert (worse.outcome, baselines(worse)) == ("regression", [f"{first.run_id}:a"])
        assert STORED_BASELINE in worse.lines


def test_alert_report_runs_gate_and_lake_agree_with_the_lake_alone(night, data, hook, abtrial):
    first = night({"a": "good"}, "last_passing")
    assert (abtrial("gate", first.run_id).exit_code, hook.posts) == (0, [])
    for name in ("runs", "cache", "nights"):
        shutil.rmtree(data / name)
    worse = night({"a": "bad"}, "last_passing")
    assert hook.posts[0]["text"].startswith("abtrial nightly, small: regression")
    report = data / "runs" / worse.run_id / "report"
    assert "Nightly gate: REGRESSION" in (report / "index.html").read_text()
    assert "no verdict" not in (report / "index.html").read_text()
    assert "is worse than" in next(report.glob("against/*/index.html")).read_text()
    assert re.findall(r"night: (\w+)", abtrial("runs").stdout) == ["passed", "regression"]
    assert json.loads(abtrial("runs", "--json").stdout)[1]["verdicts"] == {"a": "regression"}
    assert abtrial("gate", "latest").exit_code == worse.exit_code == 1
    assert abtrial("gate", "latest", "--max", "good=0.5").exit_code == 1
    sql = "SELECT outcome, against_run, regressed FROM gates WHERE kind = 'baseline'"
    assert Lake(data).query(sql).to_pylist() == [
        {"outcome": "regression", "against_run": first.run_id, "regressed": ["good"]}
    ]

    assert abtrial("acknowledge", first.run_id).exit_code == 2
    assert abtrial("acknowledge", "latest", "--note", "On purpose").exit_code == 0
    assert abtrial("gate", "latest").exit_code == 1
    assert "Acknowledged: On purpose" in (report / "index.html").read_text()
    assert baselines(night({"a": RARELY}, "last_passing")) == [f"{worse.run_id}:a"]


def test_a_first_releases_mark_counts_and_its_loss_is_no_pass(night, data, abtrial, tmp_path):
    schedule = SCHEDULE | {"baseline": "last_passing"}
    old = run(write_gated(tmp_path / "x", {"a": "good"}, schedule=schedule)).folder
    analyze(Lake(data), old.read(), "run", bayes="closed-form")
    shutil.rmtree(data / "lake/gates")
    shutil.rmtree(data / "cache")
    (old.path / "passed-nightly").touch()
    assert "night: passed" in abtrial("runs").stdout
    assert baselines(night({"a": "bad"}, "last_passing")) == [f"{old.run_id}:a"]
    shutil.rmtree(old.path)
    refused = night({"a": "bad"}, "last_passing")
    assert refused.exit_code == 2 and f"Whether {old.run_id} passed is unknown" in refused.lines[0]


def test_a_break_is_named_with_its_commits_and_mends_by_itself(suite, tmp_path, hook):
    repository = tmp_path / "repository"
    good = commit(repository, {"answer": "good"})
    variants = {
        "a": shell("cat answer", workspace={"git": str(repository), "ref": good}),
        "b": shell("cat answer", workspace={"git": str(repository), "ref": "main"}),
    }
    file = write_gated(tmp_path / "x", {}, schedule=SCHEDULE, variants=variants)
    nights = []
    for answer in ("", "bad", "bad still", "good again"):
        if answer:
            commit(repository, {"answer": answer}, f"Say {answer}")
        nights += suite().run([file])[0]
    assert [night.exit_code for night in nights] == [0, 1, 1, 0]
    assert len(hook.posts) == 2
    for post in hook.posts:
        assert (
            f", {nights[1].run_id}. Commits since the night before it: {good[:10]}.."
            in post["text"]
        )
        assert re.search(r"(?m)^\w+ Say bad$", post["text"]) and "Say bad still" not in post["text"]
    assert "Across nights, b is worse than a at good" in hook.posts[1]["text"]


def test_a_suite_has_one_budget_and_one_alert_and_outlasts_a_broken_member(suite, tmp_path, hook):
    def spending(name):
        bounds = {"thresholds": {"cost_usd": {"max": 100}}}
        keys = {"name": name, "sandbox": "local", "analysis": bounds, "seed_count": 1}
        return write_experiment(tmp_path / name, variants={"a": asking()}, **keys)

    [alone], _ = (first := suite(rehearse=True)).run([spending("alone")])
    assert alone.outcome == "passed" and first.spent > 0
    worse = write_gated(tmp_path / "worse", {"a": "good", "b": "bad"}, name="worse")
    paths = [tmp_path / "gone.yaml", worse, spending("one"), spending("two"), worse]
    nights, told = suite(rehearse=True, budget=first.spent * 0.9, concurrency=1).run(paths)
    outcomes = [(night.outcome, night.exit_code) for night in nights]
    assert outcomes[:2] == [("failed", 2), ("regression", 1)]
    assert outcomes[3:] == [("unfinished", 3), ("failed", 2)]
    assert "budget" in nights[3].lines[0] and "Two experiments are named" in nights[4].lines[0]
    assert Lake(first.data).run(nights[1].run_id).experiment.limits.concurrency == 1
    [post] = hook.posts
    assert told == ["An alert was sent."] and "\nworse: regression\n" in post["text"]


@pytest.mark.parametrize("edited", [False, True])
def test_a_killed_night_is_resumed_and_never_speaks_for_other_inputs(
    suite, data, tmp_path, hook, abtrial, edited
):
    def killed(owning):
        with owning:
            raise KeyboardInterrupt

    file = write_gated(tmp_path / "x", {"a": "good", "b": "bad"})
    with pytest.raises(KeyboardInterrupt):
        suite(conduct=killed).run([file])
    [begun] = Lake(data).runs()
    assert abtrial("gate", "latest").exit_code == 3
    if edited:
        write_gated(tmp_path / "x", {"a": "good", "b": "very good"})
    nights, _ = suite().run([file])
    assert (nights[0].run_id, nights[0].outcome) == (begun.run_id, "regression")
    assert [night.outcome for night in nights[1:]] == ["passed"] * edited
    assert len(hook.posts) == 1 and not list(data.glob("nights/*.open"))


def test_a_gate_that_cannot_fail_is_wrong_input_for_nightly_and_gate(suite, tmp_path, abtrial):
    [night], _ = suite().run([write_experiment(tmp_path, sandbox="local")])
    assert (night.outcome, night.exit_code, abtrial("gate", "latest").exit_code) == (
        "invalid",
        2,
        2,
    )


@pytest.mark.full
def test_changed_rules_are_invalid_until_a_new_baseline(night):
    night({"a": "good"}, "last_passing")
    rule = {"name": "good", "type": "binary", "better": "higher", "jq": '.final | test("g")'}
    changed = {"files": {"rules.yaml": {"rules": [rule]}}}
    refused = night({"a": "good"}, "last_passing", **changed)
    assert refused.outcome == "invalid" and "--new-baseline" in " ".join(refused.lines)
    fresh = night({"a": "good"}, "last_passing", afresh=True, **changed)
    after = night({"a": "good"}, "last_passing", **changed)
    assert after.outcome == "passed" and baselines(after) == [f"{fresh.run_id}:a"]


@pytest.mark.full
def test_a_rescored_baseline_still_counts_as_passed(night, abtrial, tmp_path):
    night({"a": "good"}, "last_passing")
    second = night({"a": "good"}, "last_passing")
    rule = {"name": "good", "type": "binary", "better": "higher", "jq": '.final | test("g")'}
    changed = {"files": {"rules.yaml": {"rules": [rule]}}}
    write_gated(tmp_path / "x", {"a": "good"}, schedule=SCHEDULE, **changed)
    assert abtrial("rescore", second.run_id).exit_code == 0
    after = night({"a": "good"}, "last_passing", **changed)
    assert after.outcome == "passed" and baselines(after) == [f"{second.run_id}:a"]


@pytest.mark.full
def test_a_pin_catches_what_both_arms_lose_together(night):
    pinned = night({"a": "good", "b": "good"}, None, repeats=2).run_id
    assert night({"a": RARELY, "b": RARELY}, None).outcome == "passed"
    both = night({"a": RARELY, "b": RARELY}, pinned, repeats=2)
    assert (both.outcome, baselines(both)) == ("regression", [f"{pinned}:a", f"{pinned}:b"])
    assert baselines(night({"new": "good"}, f"{pinned}:b")) == [f"{pinned}:b"]


@pytest.mark.full
def test_thresholds_bind_a_first_night_and_never_a_control(night):
    analysis = {"primary": "good", "thresholds": {"good": {"min": 0.5}}}
    assert night({"a": "bad"}, "last_passing", analysis=analysis).outcome == "regression"
    for compared in (0, 2):
        passed = night({"a": RARELY, "b": "good"}, "last_passing", analysis=analysis)
        assert passed.outcome == "passed" and len(baselines(passed)) == compared


@pytest.mark.parametrize("jq", [".final | tonumber > 1", "false"])
def test_a_first_night_with_missing_scores_or_no_pass_is_no_baseline(night, jq):
    rule = {"name": "good", "type": "binary", "better": "higher", "jq": jq}
    broken = night({"a": "good"}, "last_passing", files={"rules.yaml": {"rules": [rule]}})
    assert broken.outcome == "invalid" and "cannot be the first baseline" in " ".join(broken.lines)


def test_a_pin_that_cannot_serve_is_refused_before_the_run(night, data):
    rehearsal = night({"a": "good"}, "last_passing", rehearse=True).run_id
    assert "is a rehearsal, and tonight is real" in night({"a": "good"}, rehearsal).lines[0]
    assert "No run matches" in night({"a": "good"}, "r1999").lines[0]
    assert "zebra" in night({"a": "good"}, f"{rehearsal}:zebra", rehearse=True).lines[0]
    assert len(Lake(data).runs()) == 1


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"baseline": "latest"}, "may be one that regressed"),
        ({"webhook_env": "https://hooks.test/T0KEN"}, "give the variable's name"),
        ({"webhook": "https://hooks.test/T0KEN"}, "webhook_env"),
    ],
)
def test_a_wrong_schedule_is_refused_without_repeating_a_secret(tmp_path, keys, said):
    with pytest.raises(InputError, match=said) as refused:
        load(write_gated(tmp_path, {"a": "good"}, schedule=SCHEDULE | keys))
    assert "T0KEN" not in str(refused.value)


@pytest.mark.full
def test_the_docs_script_lets_git_bisect_find_the_commit(tmp_path, prefect, docs, on_path):
    repository = tmp_path / "repository"
    commits = [commit(repository, {"answer": text}) for text in ("good", "good!", "bad", "bad!")]
    variants = {
        name: shell("cat answer", workspace={"git": str(repository), "ref": ref})
        for name, ref in (("released", commits[0]), ("head", "HEAD"))
    }
    file = write_gated(tmp_path / "x", {}, variants=variants)
    script = tmp_path / "bisect.sh"
    script.write_text(re.search(r"(?s)```bash\n(#!/bin/sh\n# bisect.*?)```", docs("nightly"))[1])
    git = partial(subprocess.check_output, cwd=repository, text=True)
    git(["git", "bisect", "start", commits[-1], commits[0]])
    assert f"{commits[2]} is the first bad commit" in git(
        ["git", "bisect", "run", "sh", script, file]
    )
