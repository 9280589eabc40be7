"""Which Bayesian method a run is published with."""

import sys

import pytest

from abtrial.model.results import Score
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run, trials_of


@pytest.mark.pymc
@pytest.mark.parametrize("rehearsal", [False, True])
def test_a_real_run_asks_for_pymc_and_a_rehearsal_does_not(data, monkeypatch, rehearsal):
    # With PyMC broken, the row says that it was asked, and the test need not wait for a fit.
    monkeypatch.setitem(sys.modules, "abtrial.stats.hierarchical", None)
    run = make_run(seeds=12, repeats=2, rehearsal=rehearsal)
    RunFolder(data, run.run_id).write(run)
    seeds = list(run.experiment.seeds)
    for trial in trials_of(run):
        passed = trial.variant == "new" and trial.repeat <= seeds.index(trial.seed) % 3
        score = Score(check_name="passed", source="rule", value=int(passed))
        Lake(data).stage(run.run_id, make_result(run, trial, scores=[score]))
    [row] = [row for row in analyze(Lake(data), run, "run").rows if row.check == "passed"]
    assert row.chance_to_beat > 0.9
    assert ("PyMC failed" in row.bayes_fallback) != rehearsal
