"""Nothing passes on what is absent: in a results file, an import or a run."""

import itertools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from abtrial.analysis.absent import absent_trials
from abtrial.analysis.gate import gate
from abtrial.comparing.between import compare_runs
from abtrial.comparing.runs import compare_run
from abtrial.model.checks import Analysis, Rule
from abtrial.model.experiment import Limits
from abtrial.model.results import Score
from abtrial.model.variant import Variant
from abtrial.stats.frequentist import suite_harm
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.verdict import Criteria
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run, stage_run, trials_of
from helpers.results import compare_rows, rows_of

MATRIX = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "fault_matrix_files.py"))
WIN = rows_of(a=["000"] * 15, b=["111"] * 15)


def test_no_fault_in_a_file_buys_a_pass(tmp_path):
    played = [MATRIX["play"](number, tmp_path) for number in range(len(MATRIX["MATRIX"]))]
    assert [MATRIX["bought"](*pair) for pair in played] == [[]] * len(played)
    assert sum(not whole.gate_passes for whole, _ in played) > 10
    assert sum(damaged.ships for _, damaged in played) > 2


@pytest.mark.parametrize("arm", "ab")
@pytest.mark.parametrize("cell", [None, "", "ERROR"])
def test_a_clear_gain_with_one_lost_trial_ships(tmp_path, arm, cell):
    rows = WIN + rows_of("safe", a=["111"] * 15, b=["111"] * 15)
    lost = [row for row in rows if row[:3] == (arm, "s07", 2)]
    rows = [row for row in rows if row not in lost]
    rows += [(*row[:4], cell) for row in lost if cell is not None]
    plan = {"primary": "passed", "guardrails": "safe", "thresholds": {"safe": {"min": 0.9}}}
    found = compare_rows(tmp_path, rows, **plan)
    assert gate(found, release=True).exit_code == 0
    assert found.notices[0].trials == {"a": 0, "b": 0} | {arm: 1}


@pytest.mark.parametrize(
    ("failed", "blank", "verdict"), [(3, 1, "ship"), (4, 1, "inconclusive"), (4, 4, "invalid")]
)
def test_a_guardrail_must_survive_its_gaps(tmp_path, failed, blank, verdict):
    safe = (["110"] * failed + ["11-"] * blank + ["111"] * 15)[:15]
    rows = WIN + rows_of("safe", a=["111"] * 15, b=safe)
    found = compare_rows(tmp_path, rows, primary="passed", guardrails="safe")
    assert found.verdicts["b"] == verdict
    assert gate(found).exit_code == (3 if verdict == "invalid" else 0)
    assert ("could hide" in found.decisions["b"].sentence) == (verdict != "ship")


def test_gaps_in_the_control_can_hide_a_regression_too(tmp_path):
    rows = rows_of(a=["1"] * 19 + ["-"], b=["1"] * 14 + ["0"] * 6)
    assert gate(compare_rows(tmp_path, rows, primary="passed")).exit_code == 3


@pytest.mark.parametrize(
    ("bound", "status"),
    [({"min": 1}, "invalid"), ({"min": 0.9}, "passed"), ({"max": 0.95}, "failed")],
)
def test_a_threshold_must_survive_its_gaps(tmp_path, bound, status):
    found = compare_rows(tmp_path, rows_of(a=["1"] * 9 + ["-"]), thresholds={"passed": bound})
    assert found.thresholds[0].status == status


@pytest.mark.parametrize(
    ("arms", "absent"),
    [
        ({"a": "123 123 123", "b": "123 123 12"}, ["b23"]),
        ({"a": "123 123 123", "b": "1 1 1"}, []),  # unequal by design
        ({"a": "123 123 1234", "b": "123 123 123"}, []),  # one more
        ({"a": "123 1 12", "b": "1 123 1234"}, []),  # no usual number
        ({"a": "123 123 123", "b": "12 12 123"}, ["b03", "b13"]),
        ({"a": "13 23 123", "b": "13 23 123"}, ["a02", "a11", "b02", "b11"]),
        ({"a": "12 34 56", "b": "12 34 56"}, []),  # numbered through the file
        ({"a": "12 12 12", "b": "1 1"}, ["b21"]),
    ],
)
def test_the_plan_that_a_file_implies(arms, absent):
    found = [
        (arm, str(seed), int(repeat))
        for arm, seeds in arms.items()
        for seed, repeats in enumerate(seeds.split())
        for repeat in repeats
    ]
    assert ["".join(map(str, trial)) for trial in absent_trials(found)] == absent


def test_the_cases_are_as_bad_as_any_way_to_fill_the_gaps():
    """Against every filling. Extreme values alone would fall short."""
    scale, criteria = Scale("ordinal", True, (1, 2, 3, 4, 5)), Criteria()
    rng, beyond_extremes = np.random.default_rng(0), 0
    for _ in range(12):
        values = rng.integers(2, 5, (8, 1)) + rng.choice([0, 0, 0, 1.0], (2, 8, 2))
        values[1] += rng.choice([-1, 0], (8, 2))
        holes, planned = (np.array([0, 1]), rng.choice(8, 2), np.array([0, 1])), np.full(8, 2)
        fillings = []
        for filling in (*itertools.product(scale.levels, repeat=2), np.nan):
            values[holes] = filling
            fillings.append(Paired(*(Cells(arm, planned) for arm in values), scale))
        paired = fillings.pop()
        least = min(map(suite_harm, fillings))
        assert min(map(suite_harm, paired.cases())) <= 1.02 * least
        beyond_extremes += suite_harm(paired.worst_case) > 1.02 * least
        for margin in (2, 2.2, 2.4):
            if criteria.withstands_gaps(paired, margin):
                assert all(criteria.non_inferior(each, margin) for each in fillings)
    assert beyond_extremes


def new_wins(trial):
    return float(trial.variant == "new")


def test_trials_left_out_of_an_import_are_missing(data):
    lake, run = Lake(data), make_run(seeds=10, repeats=3).model_copy(update={"sandbox": "imported"})
    left_out = [t for t in trials_of(run) if (t.variant, t.repeat) == ("new", 2) and t.seed < "s04"]
    stage_run(lake, run, new_wins, [t for t in trials_of(run) if t not in left_out])
    found = compare_run(lake, "r1")
    assert (found.verdicts["new"], found.unfinished) == ("invalid", 0)
    assert (found.trial_counts["new"].planned, found.trial_counts["new"].lost) == (30, 4)


def test_seeds_left_out_of_an_import_are_missing_against_another_run(data):
    lake = Lake(data)
    for run_id, seeds, sandbox in (("r1", 10, "local"), ("r2", 8, "imported"), ("r3", 8, "local")):
        stage_run(lake, make_run(run_id, seeds).model_copy(update={"sandbox": sandbox}))
    for sides, code in (("r1 r2", 3), ("r2 r1", 3), ("r1 r3", 0)):
        found = compare_runs(lake, *((run_id, "new") for run_id in sides.split()))
        assert (gate(found).exit_code, found.unfinished) == (code, 0)


def test_losses_retries_and_flags_stand_beside_every_verdict(abtrial, data, tmp_path):
    lake = Lake(data)
    run = stage_run(lake, make_run(seeds=10, repeats=2), new_wins)
    first, second, third = [trial for trial in trials_of(run) if trial.variant == "new"][:3]
    lake.stage("r1", make_result(run, first, ending="infra_error", reason="Overloaded", attempts=3))
    lake.stage("r1", make_result(run, second, attempts=2, flags=("model_refused",)))
    lake.stage("r1", make_result(run, third, flags=("request_rejected: too long",)))
    notices = json.loads(abtrial("gate", "r1", "--json").stdout)["notices"]
    assert {notice["code"]: notice["trials"]["new"] for notice in notices} == {
        "lost": 1,
        "retried": 2,
        "model_refused": 1,
        "request_rejected": 1,
    }
    abtrial("report", "r1", "--out", tmp_path)
    for shown in (
        abtrial("gate", "r1").output.partition("Change (95% range)")[0],
        abtrial("report", "r1", "--format", "markdown").output.partition("<details>")[0],
        (tmp_path / "index.html").read_text().partition('id="trust"')[0],
    ):
        assert "Trials lost: 0 in old, 1 in new. Most often: " in shown and "Overloaded" in shown
        assert "Trials retried: 0 in old, 2 in new." in shown
        assert "The model refused a request. Trials: 0 in old, 1 in new." in shown


def test_a_rule_that_fails_in_every_trial_shows_its_error(data):
    broken = [
        Score(check_name=name, source="rule", status="error", rationale=f"jq: {name} is no number")
        for name in ("passed", "other")
    ]
    rules = [Rule(name=score.check_name, jq=".") for score in broken]
    stage_run(Lake(data), make_run(rules=rules), scores=broken)
    found = compare_run(Lake(data), "r1")
    assert found.verdicts["new"] == "invalid" and "jq: passed is no number" in found.caveats[0]
    assert any("jq: other is no number" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("check", "other_host", "concurrency", "warned"),
    [
        ("duration_s", "gpu:8001", 4, True),
        ("duration_s", "gpu:8001", 1, False),
        ("duration_s", "other:8000", 4, False),
        ("turns", "gpu:8001", 4, False),
    ],
)
def test_arms_that_are_timed_on_one_server(data, check, other_host, concurrency, warned):
    hosts = {"old": "gpu:8000", "new": other_host}
    run = make_run(
        variants={name: Variant(name=name, base_url=f"http://{at}") for name, at in hosts.items()},
        limits=Limits(concurrency=concurrency),
        analysis=Analysis(primary=check),
    )
    stage_run(Lake(data), run)
    assert ("shared_server" in [n.code for n in compare_run(Lake(data), "r1").notices]) == warned
