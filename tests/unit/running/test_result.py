"""A run's own result, its comparison and the list of runs say the same of its trials."""

import json

from abtrial.comparing.runs import compare_run
from abtrial.model.run import Round, all_rounds
from abtrial.running.result import read_result
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run


def staged_run(data, endings):
    """Return the folder of a run whose first trials have these endings."""
    run = make_run()
    folder = RunFolder(data, run.run_id)
    folder.write(run)
    for trial, ending in zip(run.trials(), endings, strict=False):
        Lake(data).stage(run.run_id, make_result(run, trial, ending=ending))
    return folder


def test_finished_counts_scored_and_lost_trials_everywhere(data, abtrial):
    folder = staged_run(data, ["completed", "timeout", "infra_error", "interrupted"])
    comparison = compare_run(Lake(data), folder.run_id, bayes="closed-form")
    result = read_result(folder, comparison, stopped="Stopped.", spent_usd=0)
    [listed] = json.loads(abtrial("runs", "--json").stdout)
    compared = sum(count.finished for count in comparison.trial_counts.values())
    assert result.as_json()["trials"]["finished"] == listed["finished"] == compared == 3
    assert "trials are finished, including 1 lost." in result.summary


def test_a_run_that_a_process_owns_is_listed_as_running(data, abtrial):
    folder = staged_run(data, ["completed"])
    with folder.owned():
        assert json.loads(abtrial("runs", "--json").stdout)[0]["state"] == "running"
        assert "resume" not in abtrial("runs").stderr
    assert json.loads(abtrial("runs", "--json").stdout)[0]["state"] == "unfinished"
    assert "resume" in abtrial("runs").stderr


def test_the_trials_that_are_run_are_the_planned_ones():
    added = Round(variants=("new",), pairs=(("s00", 9),), chase=True)
    run = make_run().model_copy(update={"rounds": (added,)})
    in_order = [trial for trials in all_rounds(run) for trial in trials]
    assert len(in_order) == run.planned_trials and set(in_order) == set(run.trials())
