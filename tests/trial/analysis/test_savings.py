"""A cost, time or count as a gated check: its tolerance, and that giving up is no saving."""

import pytest

from abtrial.analysis.gate import gate
from abtrial.comparing.runs import compare_run
from abtrial.model.checks import Analysis
from abtrial.model.results import Score
from abtrial.report.summary import plain_lines, summarise
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run, trials_of
from helpers.results import compare_rows, rows_of
from helpers.schedulers import early_stop


def costs(factor, seeds=15, repeats=3):
    control = [[(0.2 + s / 50) * (1 + r / 1000) for r in range(repeats)] for s in range(seeds)]
    return rows_of("cost_usd", a=control, b=[[factor * c for c in seed] for seed in control])


def told(comparison):
    return " ".join(plain_lines(summarise(comparison)))


def test_a_saving_that_is_mostly_on_a_few_tasks_ships(tmp_path):
    control = [[cost] * 3 for cost in [0.06] * 13 + [0.3, 0.6, 0.7]]
    rows = rows_of("cost_usd", a=control, b=[[0.05] * 3] * 16)
    found = compare_rows(tmp_path, rows, primary="cost_usd")
    assert found.rows[0].p_value > 0.05 and found.verdicts["b"] == "ship"
    assert "Quality was not measured" in told(found)


def test_a_higher_bill_never_ships_however_many_tasks_got_cheaper(tmp_path):
    rows = rows_of("cost_usd", a=[[0.1]] * 14 + [[1]], b=[[0.05]] * 14 + [[2.2]])
    assert compare_rows(tmp_path, rows, primary="cost_usd").verdicts["b"] == "inconclusive"


@pytest.mark.parametrize(
    ("factor", "better", "verdict"),
    [
        (0.9, "lower", "ship"),
        (0.96, "lower", "inconclusive"),
        (1.005, "lower", "inconclusive"),
        (1.04, "lower", "inconclusive"),
        (1.1, "lower", "regression"),
        (1.1, "higher", "ship"),
        (1.04, "higher", "inconclusive"),
        (0.96, "higher", "inconclusive"),
        (0.9, "higher", "regression"),
    ],
)
def test_under_five_percent_counts_as_no_difference(tmp_path, factor, better, verdict):
    checks = {"cost_usd": {"type": "positive", "better": better}}
    found = compare_rows(tmp_path, costs(factor), checks, primary="cost_usd")
    assert found.verdicts["b"] == verdict
    assert gate(found).exit_code == (verdict == "regression")
    assert ("differs by under 5%" in told(found)) == (verdict == "inconclusive")


def test_a_margin_replaces_the_tolerance(tmp_path):
    guardrails = [{"check": "cost_usd", "margin": 0.001}]
    assert compare_rows(tmp_path, costs(1.04), guardrails=guardrails).verdicts["b"] == "regression"


@pytest.mark.parametrize("guardrails", [[], ["passed"]])
@pytest.mark.parametrize(
    ("failing", "repeats", "verdict"),
    [(15, 1, "regression"), (4, 1, "inconclusive"), (0, 1, "inconclusive"), (0, 3, "ship")],
)
def test_a_saving_needs_quality_within_a_tenth(tmp_path, guardrails, failing, repeats, verdict):
    variant = ["0" * repeats] * failing + ["1" * repeats] * (15 - failing)
    rows = costs(0.3, repeats=repeats) + rows_of(a=["1" * repeats] * 15, b=variant)
    found = compare_rows(tmp_path, rows, primary="cost_usd", guardrails=guardrails)
    assert found.verdicts["b"] == verdict
    assert "not measured" not in told(found)


def test_a_score_without_a_range_needs_a_stated_margin(tmp_path):
    scores = [[0.7 + s / 100] * 3 for s in range(15)]
    rows = costs(0.3) + rows_of("score", a=scores, b=scores)
    found = compare_rows(tmp_path, rows, primary="cost_usd")
    assert found.verdicts["b"] == "inconclusive" and "margin" in found.decisions["b"].next_step
    guardrails = [{"check": "score", "margin": 0.05}]
    found = compare_rows(tmp_path, rows, primary="cost_usd", guardrails=guardrails)
    assert found.verdicts["b"] == "ship"


def test_another_guardrail_does_not_hide_a_fall_in_the_outcome(tmp_path):
    rows = costs(0.3) + rows_of("safe", a=["111"] * 15, b=["111"] * 15)
    rows += rows_of(a=["111"] * 15, b=["000"] * 15)
    found = compare_rows(tmp_path, rows, primary="cost_usd", guardrails="safe")
    assert (found.verdicts["b"], found.decisions["b"].checks) == ("inconclusive", ("passed",))


def staged_costs(data, new=None, passes=1, uncached=None, cost=0.1, repeats=3, **plan):
    """`old` costs 0.4 and passes. `new` are the fields of the other arm's trials."""
    lake = Lake(data)
    run = make_run(seeds=12, repeats=repeats, analysis=Analysis(primary="cost_usd", **plan))
    RunFolder(data, run.run_id).write(run)
    for trial in trials_of(run):
        is_new = trial.variant == "new"
        spent = {"value": cost, "second_reading": uncached} if is_new else {"value": 0.4}
        scores = [
            Score(check_name="passed", source="rule", value=passes if is_new else 1),
            Score(check_name="cost_usd", source="metric", **spent),
        ]
        fields = new if is_new and new else {}
        lake.stage("r1", make_result(run, trial, scores=scores, **fields))
    return run


@pytest.mark.parametrize("ending", ["agent_error", "timeout", "max_turns", "budget"])
def test_a_variant_that_ends_badly_does_not_ship_on_cost(data, ending):
    staged_costs(data, new={"ending": ending})
    found = compare_run(Lake(data), "r1")
    assert found.verdicts["new"] == "inconclusive"
    assert f"Trials that ended as {ending}: 0 in old, 36 in new." in found.caveats


@pytest.mark.parametrize(("passes", "verdict"), [(1, "ship"), (0, "inconclusive")])
def test_a_rule_that_is_not_gated_still_shows_that_no_work_was_done(data, passes, verdict):
    staged_costs(data, passes=passes)
    assert compare_run(Lake(data), "r1").verdicts["new"] == verdict


@pytest.mark.parametrize("arm", ["old", "new"])
@pytest.mark.parametrize(
    ("seeds", "verdict"), [(12, "inconclusive"), (6, "inconclusive"), (1, "ship")]
)
def test_a_rule_that_fails_in_one_arm_cannot_hide_worse_work(data, arm, seeds, verdict):
    run = make_run(seeds=12, repeats=3, analysis=Analysis(primary="cost_usd"))
    RunFolder(data, run.run_id).write(run)
    for trial in trials_of(run):
        is_lost = trial.variant == arm and int(trial.seed[1:]) < seeds
        reading = {"status": "error"} if is_lost else {"value": 1}
        cost = 0.1 if trial.variant == "new" else 0.4
        scores = [
            Score(check_name="passed", source="rule", **reading),
            Score(check_name="cost_usd", source="metric", value=cost),
        ]
        Lake(data).stage("r1", make_result(run, trial, scores=scores))
    assert compare_run(Lake(data), "r1").verdicts["new"] == verdict


@pytest.mark.parametrize(
    ("cost", "uncached", "verdict", "finding", "code"),
    [
        (0.1, 0.2, "ship", "better", 0),
        (0.1, 0.4, "inconclusive", "unclear", 0),
        (0.1, 0.8, "inconclusive", "unclear", 3),
        (0.5, 0.4, "inconclusive", "unclear", 3),
        (0.5, 0.6, "regression", "worse", 1),
    ],
)
def test_a_verdict_on_cost_holds_without_a_shared_cache(
    data, cost, uncached, verdict, finding, code
):
    staged_costs(data, cost=cost, uncached=uncached)
    found = compare_run(Lake(data), "r1")
    assert (found.verdicts["new"], found.rows[0].reading.finding) == (verdict, finding)
    assert gate(found).exit_code == code


def test_an_early_stop_waits_until_quality_is_shown(data):
    run = staged_costs(data, repeats=5, guardrails="passed", early_stop=True)
    assert early_stop(Lake(data), run, 2) is None
    assert "the difference was clear" in early_stop(Lake(data), run, 3)
