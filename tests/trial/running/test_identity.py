"""Tasks and set-ups are the same when their content is, in `compare` and in `--reuse`."""

import pytest

from abtrial.analysis.choices import CompareOptions
from abtrial.comparing.between import compare_runs
from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.model.checks import Analysis, Dimension, Rule
from abtrial.model.conversation import Driver
from abtrial.model.experiment import Judge
from abtrial.model.identity import setup_hash, task_hash
from abtrial.model.results import Score, ScoreRow
from abtrial.model.seed import Environment, Seed
from abtrial.model.tree import Tree
from abtrial.model.variant import Variant
from abtrial.review.items import ReviewAnswer
from abtrial.review.review import Review
from abtrial.running.create import create_run
from abtrial.running.publish import analyze
from abtrial.running.request import RunRequest
from abtrial.store.lake import Lake
from helpers.experiments import commit as commit_files
from helpers.experiments import write_experiment, write_files, write_plugin
from helpers.lakes import commit, make_run, stage_run
from helpers.running import complete, shell

JUDGED = {"rubric": (Dimension(name="good", rubric="Good?"),), "judge": Judge(model="scripted")}


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    monkeypatch.setattr("abtrial.running.publish.write_report", lambda *_: None)


def compared(data, before, after, **choices):
    """Compare two runs of invented trials, whose experiments have these fields."""
    lake = Lake(data)
    for run_id, fields in (("r1", before), ("r2", after)):
        run = make_run(run_id, seeds=6)
        run = run.model_copy(update={"experiment": run.experiment.model_copy(update=fields)})
        scores = [Score(check_name=r.name, source="rule", value=1) for r in run.experiment.rules]
        scores += [Score(check_name=d.name, source="judge", value=1) for d in run.experiment.rubric]
        commit(lake, stage_run(lake, run, scores=scores))
    return compare_runs(
        lake, ("r1", "new"), ("r2", "new"), CompareOptions(bayes="closed-form", **choices)
    )


def with_seed(**fields):
    seeds = make_run(seeds=6).experiment.seeds
    return {"seeds": seeds | {"s02": Seed(id="s02", text="Do s02.", **fields)}}


def workspace(digest, origin="/here"):
    return Environment(workspace=Tree(digest=digest, origin=origin, commit=origin))


@pytest.mark.parametrize("changed", [workspace("b"), None])
def test_a_seed_whose_environment_changed_is_refused_by_name(data, changed):
    with pytest.raises(InputError, match="The environment of s02 differs"):
        compared(data, with_seed(environment=workspace("a")), with_seed(environment=changed))


def test_a_workspace_that_only_moved_is_the_same_task(data):
    moved = with_seed(environment=workspace("a", "/there"))
    comparison = compared(data, with_seed(environment=workspace("a")), moved)
    assert comparison.rows[0].paired_seeds == 6


@pytest.mark.full
def test_front_matter_that_a_simulated_user_speaks_is_part_of_the_task(data):
    driver = Driver(script=["It is ${seed.order}."])
    talking = {"variants": {name: Variant(name=name, driver=driver) for name in ("old", "new")}}
    with pytest.raises(InputError, match="The front matter of s02 differs"):
        compared(
            data, talking | with_seed(meta={"order": 1}), talking | with_seed(meta={"order": 2})
        )


def test_a_new_hypothesis_costs_only_the_judged_checks(data):
    comparison = compared(data, JUDGED, JUDGED | {"hypothesis": "Reworded."})
    assert "passed" in comparison.checks and "good" not in comparison.checks
    assert comparison.verdicts == {"r2:new": "inconclusive"}
    assert any("hypothesis" in line and "good" in line for line in comparison.differences)


def test_a_judged_primary_under_a_new_hypothesis_is_invalid_and_says_why(data):
    judged = JUDGED | {"analysis": Analysis(primary="good")}
    comparison = compared(data, judged, judged | {"hypothesis": "Reworded."})
    decision = comparison.decisions["r2:new"]
    assert decision.verdict == "invalid" and "hypothesis" in decision.sentence
    assert next(row for row in comparison.rows if row.check == "passed").paired_seeds == 6


@pytest.mark.parametrize("primary", ["passed", "other"])
@pytest.mark.full
def test_a_changed_rule_is_refused_only_if_it_decides_the_verdict(data, primary):
    same = Rule(name="passed", jq="true")
    before = {"rules": (same, Rule(name="other", jq="true"))}
    after = {"rules": (same, Rule(name="other", jq="1 == 1"))}
    if primary == "other":
        with pytest.raises(InputError, match="do not define other alike"):
            compared(data, before, after, primary=primary)
    else:
        assert "other" not in compared(data, before, after).checks


def test_hashes_ignore_names_and_places_and_follow_content(tmp_path):
    def hashes(folder, name="a", text="a"):
        write_plugin(tmp_path / folder / "house")
        write_files(tmp_path / folder, {"ws/a.txt": text})
        variants = {name: {"workspace": "ws", "plugins": ["house"]}}
        experiment = load(write_experiment(tmp_path / folder, variants=variants, defaults={}))
        return setup_hash(experiment, name), task_hash(experiment, "s1")

    setup, task = hashes("here")
    assert hashes("there", name="renamed") == (setup, task)
    edited_setup, edited_task = hashes("edited", text="b")
    assert edited_setup != setup and edited_task == task


def run_again(path, data, earlier=None):
    reuse = earlier and earlier.folder.run_id
    with create_run(load(path), data, RunRequest(reuse=reuse), print) as folder:
        done = complete(folder)
    analyze(Lake(data), folder.read(), "run", bayes="closed-form")
    return done


def test_reuse_outlasts_an_unrelated_commit_and_a_move_but_not_an_edit(tmp_path, data):
    def was_reused(earlier, folder):
        source = {"git": "../app", "ref": "main", "path": "ws"}
        keys = {"defaults": shell("cat a"), "variants": {"a": {"workspace": source}}}
        path = write_experiment(tmp_path / folder / "e", seed_count=1, sandbox="local", **keys)
        done = run_again(path, data, earlier)
        return done, any(flag.startswith("reused") for flag in done.trial.flags)

    commit_files(tmp_path / "here/app", {"ws/a": "a"})
    first, _ = was_reused(None, "here")
    commit_files(tmp_path / "here/app", {"README.md": "Outside the workspace."})
    (tmp_path / "here").rename(tmp_path / "there")
    assert was_reused(first, "there")[1]
    commit_files(tmp_path / "there/app", {"ws/a": "b"})
    assert not was_reused(first, "there")[1]


def test_labels_follow_a_reused_trial_while_their_dimension_is_unchanged(tmp_path, data):
    def experiment(wording):
        texts = {"good": "Good?", "brief": wording}
        rubric = [{"name": name, "type": "binary", "rubric": text} for name, text in texts.items()]
        keys = {"rubric": "rubric.yaml", "files": {"rubric.yaml": rubric}, "variants": {"a": {}}}
        return write_experiment(tmp_path / "e", seed_count=1, sandbox="local", **keys)

    def labels(done):
        return {s.check_name: (s.value, s.reviewer) for s in done.rows(ScoreRow, source="human")}

    first = run_again(experiment("Brief?"), data)
    review = Review(Lake(data), first.folder.run_id)
    review.save([ReviewAnswer(item, 0, "No.", "first") for item in review.items()])
    second = run_again(experiment("Under ten words?"), data, first)
    assert labels(second) == {"good": (0, "first")}
