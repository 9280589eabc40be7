"""A data folder that the first release wrote, on another machine, opens, resumes and re-scores."""

import json

import pytest

import abtrial
from released.observe import (
    command,
    document,
    fingerprints,
    instruments,
    query,
    scores,
    stored,
)

CONTENTS = stored("contents")
PINNED = stored("fingerprints")
PUBLISHED = list(CONTENTS["verdicts"])
WHOLE = ["finished", "imported", "rehearsed"]


def test_it_lists_every_run_and_score(runs):
    listed = command("runs", "--json")
    assert all(run_id in listed for run_id in runs.values())
    assert {name: len(scores(run_id)) for name, run_id in runs.items()} == CONTENTS["scores"]
    assert fingerprints(runs["finished"]) == PINNED["finished"]
    with abtrial.open_lake() as lake:
        human = lake.sql("SELECT check_name, value FROM scores WHERE source = 'human' ORDER BY 1")
        assert human.fetchall() == [("noted", 0), ("wrote", 0)]  # the review, and its twin rule


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_run_gives_the_same_means_and_verdicts(runs, name):
    found = document("compare", runs[name], "--bayes", "closed-form", exits=(0, 3))
    means = {f"{arm['variant']} {arm['check']}": arm["mean"] for arm in found["arms"]}
    expected = CONTENTS["means"][name]
    assert {key: means[key] for key in expected} == pytest.approx(expected)
    assert found["verdicts"] == CONTENTS["verdicts"][name]


@pytest.mark.parametrize("name", WHOLE)
def test_a_run_gets_its_report(runs, tmp_path, name):
    command("report", runs[name], "--bayes", "closed-form", "--out", tmp_path / "report")
    assert runs[name] in (tmp_path / "report" / "index.html").read_text(encoding="utf-8")


def test_a_trial_shows_its_steps_and_scores(runs):
    shown = command("show", f"{runs['rehearsed']}.plugin")
    assert all(word in shown for word in ("notes:notes", "notes.txt", "noted"))


def test_flags_that_were_stored_as_sentences_are_still_told(runs):
    for trial_id, flags in CONTENTS["flags"].items():
        shown = " ".join(command("show", trial_id).split())
        assert [flag for flag in flags if flag not in shown] == [], trial_id


@pytest.mark.parametrize("name", ["killed", "over_budget"])
def test_an_unfinished_run_resumes_to_the_end(runs, data, model, prefect, name):
    run_id = runs[name]
    evidence = {p: p.read_bytes() for p in (data / "runs" / run_id).glob("trials/*/*/stdout")}
    document("resume", run_id, "--budget", 5)
    endings = query(f"SELECT ending FROM trials WHERE run_id = '{run_id}'")
    assert endings == [{"ending": "completed"}] * 4
    assert {score["status"] for score in scores(run_id)} <= {"scored", "not_applicable"}
    assert fingerprints(run_id) == PINNED["finished"]
    assert {path: path.read_bytes() for path in evidence} == evidence


@pytest.mark.parametrize("name", WHOLE)
def test_rescore_finds_nothing_stale(runs, project, model, name):
    before = scores(runs[name])
    found = document("rescore", runs[name], *instruments(project))
    assert (found["rescored"], found["saved"], model.requests) == ({}, False, [])
    assert scores(runs[name]) == before


def test_rescore_from_the_experiment_file_finds_nothing_stale(runs, data, project, model):
    record = data / "runs" / runs["finished"] / "run.json"
    run = json.loads(record.read_text(encoding="utf-8"))
    run["experiment"]["file"] = str(project / "experiment.yaml")
    record.write_text(json.dumps(run))
    before = scores(runs["finished"])
    found = document("rescore", runs["finished"])
    assert (found["rescored"], found["notes"], model.requests) == ({}, [], [])
    assert scores(runs["finished"]) == before
    assert fingerprints(runs["finished"]) == PINNED["finished"]


@pytest.mark.parametrize("name", WHOLE)
def test_a_reworded_rule_is_redone_alone_and_moves_nothing(runs, project, model, name):
    """This publishes a revision, from rows and flags in their released form."""

    def state():
        flags = query("SELECT trial_id, len(flags) AS flags FROM trials ORDER BY ALL")
        return flags, [score | {"instrument": None} for score in scores(runs[name])]

    before, rules = state(), project / "rules.yaml"
    rules.write_text(rules.read_text().replace("ever(is_any_write)", "ever(is_any_write) | ."))
    found = document("rescore", runs[name], "--rules", rules)
    assert (list(found["rescored"]), found["moves"], model.requests) == (["wrote"], [], [])
    assert state() == before
