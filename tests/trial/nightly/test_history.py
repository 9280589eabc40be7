"""Evidence across the nights of a lake, whose trials are invented."""

import shutil

import pytest

from abtrial.analysis.gate import gate
from abtrial.comparing.runs import compare_run
from abtrial.model.checks import Analysis, Rule, Verify
from abtrial.model.results import Score
from abtrial.model.run import Night
from abtrial.model.schedule import Schedule
from abtrial.model.seed import Seed
from abtrial.model.tree import Tree
from abtrial.model.variant import Variant
from abtrial.running.night import acknowledge
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from helpers.lakes import make_result, make_run, publish_night, stage_run, trials_of

SLIPPING = range(5)
"""40 of 45, which one night cannot tell from chance."""


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    monkeypatch.setattr("abtrial.running.publish.write_report", lambda *_: None)


def row(night, kind):
    return next(each for each in night if each.kind == kind)


def arms(old, new):
    return {"variants": {"old": Variant(name="old", **old), "new": Variant(name="new", **new)}}


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("drifting"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("abtrial.running.publish.write_report", lambda *_: None)
        return lake, [publish_night(lake, day, SLIPPING if day > 1 else ()) for day in range(4)]


@pytest.fixture
def lake(drifting, data):
    return Lake(shutil.copytree(drifting[0].data, data))


def test_a_drift_is_found_with_its_onset_and_stands_until_acknowledged(drifting, lake, abtrial):
    nights = drifting[1]
    assert [night[0].outcome for night in nights] == ["passed"] * 3 + ["regression"]
    assert (row(nights[-1], "verdict").status, row(nights[-1], "trend").began_in) == (
        "passed",
        "r002",
    )
    assert row(nights[-1], "trend").p_value == pytest.approx(2**-10)
    assert abtrial("gate", "r003").exit_code == 1
    standing = row(publish_night(lake, 4), "trend")
    assert (standing.status, standing.verdict, standing.began_in) == ("failed", "drift", "r002")
    acknowledge(lake, "r004", "Known")
    anew = row(publish_night(lake, 5, SLIPPING), "trend")
    assert (anew.status, anew.against_run) == ("passed", "r005")


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (arms({}, {"system_prompt": "A new commit."}), "regression"),
        (arms({"model": "next"}, {"model": "next"}), "regression"),
        (arms({"system_prompt": "A new release."}, {}), "passed"),
        ({"rules": (Rule(name="passed", jq="1 == 1"),)}, "passed"),
        ({"afresh": True}, "passed"),
        ({"rehearsal": True}, "passed"),
    ],
)
def test_what_starts_the_count_anew(lake, change, outcome):
    assert publish_night(lake, 4, SLIPPING, **change)[0].outcome == outcome


def test_an_earlier_night_that_cannot_be_read_is_no_pass(lake):
    (lake.data / "lake/scores/r002.0001.parquet").write_bytes(b"cut")
    night = publish_night(lake, 4)
    assert night[0].outcome == "invalid" and "r002.0001.parquet" in night[-1].sentence


def test_an_alarm_whose_gates_are_lost_is_no_pass(lake):
    (lake.data / "lake/gates/r003.0001.parquet").unlink()
    shutil.rmtree(lake.data / "cache")
    night = publish_night(lake, 4)
    assert night[0].outcome == "invalid" and "r003.0001.parquet" in night[-1].sentence
    assert publish_night(lake, 5, afresh=True)[0].outcome == "passed"
    assert publish_night(lake, 6)[0].outcome == "passed"


def test_the_history_of_a_control_warns_and_never_gates(data):
    lake = Lake(data)
    for day in range(8):
        night = invented_night(lake, day, range(5) if day == 7 else (), arms({}, {}))
    history = row(night, "history")
    assert (night[0].outcome, history.status, history.began_in) == ("passed", "warning", "r007")


def invented_night(lake, day, failing, fields, failing_arms=("old", "new"), baseline=None):
    """Publish a night of 8 seeds × 2, in which the `failing` seeds always fail."""
    run = make_run(f"r{day:03}", **{"seeds": 8, "day": day} | fields)
    run = run.model_copy(update={"night": Night(repeats=2, baseline=baseline or {})})
    seeds = {f"s{n:02}" for n in failing}
    stage_run(lake, run, lambda t: float(t.variant not in failing_arms or t.seed not in seeds))
    return analyze(lake, run, "run", bayes="closed-form").night


def alone(day, **fields):
    """Return the fields of an only variant, which has a new commit each day."""
    variant = Variant(name="old", system_prompt=f"Commit {day}.")
    schedule = Schedule(cron="0 2 * * *", baseline="last_passing")
    return {"variants": {"old": variant}, "schedule": schedule} | fields


@pytest.fixture
def short_history(monkeypatch):
    """Scale the monitor down, so that a few nights outgrow its longest window and its history."""
    for module in ("abtrial.nightly.monitor", "abtrial.nightly.history"):
        monkeypatch.setattr(f"{module}.WINDOWS", (1, 2))
        monkeypatch.setattr(f"{module}.HISTORY", 3)
    monkeypatch.setattr("abtrial.nightly.monitor.MIN_HISTORY", 3)


def test_a_slow_decline_over_new_commits_fails_the_night(data, short_history):
    lake = Lake(data)
    nights = []
    for day, failing in enumerate([0, 0, 0, 1, 1, 2, 2]):
        baseline = {"old": (f"r{day - 1:03}", "old")} if day else {}
        nights.append(invented_night(lake, day, range(failing), alone(day), baseline=baseline))
    history = row(nights[-1], "history")
    assert not any(each.kind == "baseline" and each.regressed for n in nights for each in n)
    assert (history.outcome, history.status, history.against_run) == (
        "regression",
        "failed",
        "r000",
    )
    acknowledge(lake, "r006", "Known")
    assert row(invented_night(lake, 7, range(2), alone(7)), "history").against_run == "r007"


def verified_night(day, seed_count, repeats=2):
    """Return a night whose primary is each seed's `verify`."""
    check = Verify(name="works", run="true", timeout_s=5)
    names = [f"s{n:02}" for n in range(seed_count)]
    seeds = {name: Seed(id=name, text=f"Do {name}.", verify=[check]) for name in names}
    analysis = Analysis(primary="works")
    run = make_run(f"r{day}", repeats=repeats, day=day, rules=(), analysis=analysis)
    experiment = run.experiment.model_copy(update={"seeds": seeds})
    return run.model_copy(update={"experiment": experiment, "night": Night(repeats=repeats)})


@pytest.mark.full
def test_a_new_seed_with_its_own_verify_does_not_start_the_count_anew(data):
    lake = Lake(data)
    for day, seed_count in enumerate((6, 7)):
        run = verified_night(day, seed_count)
        stage_run(lake, run, scores=[Score(check_name="works", source="verify", value=1)])
        night = analyze(lake, run, "run", bayes="closed-form").night
    assert row(night, "trend").against_run == "r0"


def test_a_night_says_how_far_its_source_is_behind(data):
    tree = Tree(digest="d", origin="/app", ref="main", behind=2, upstream="origin/main")
    night = invented_night(Lake(data), 0, (), arms({}, {"workspace": tree}))
    [warning] = [each for each in night if each.status == "warning"]
    assert warning.outcome == "passed" and "2 commits behind" in warning.sentence


def test_nights_that_are_too_small_to_judge_a_loss_add_up_to_a_regression(data):
    lake = Lake(data)
    small = {"seeds": 6, "repeats": 1}
    outcomes = []
    for day in range(3):
        outcomes.append(invented_night(lake, day, range(3), small, ["new"])[0].outcome)
    assert outcomes == ["invalid", "invalid", "regression"]
    comparison = compare_run(lake, "r002", bayes="closed-form")
    assert row(comparison.night, "trend").against_run == "r000"
    assert gate(comparison).exit_code == 1


@pytest.mark.full
def test_a_drift_that_changed_tests_hide_does_not_pass(data):
    lake = Lake(data)
    outcomes = []
    for day in range(2):
        run = verified_night(day, 15, repeats=3)
        RunFolder(data, run.run_id).write(run)
        for trial in trials_of(run):
            cheats = (trial.variant, trial.repeat) == ("new", 1) and trial.seed < "s05"
            again = 0 if cheats else None
            score = Score(check_name="works", source="verify", value=1, second_reading=again)
            flags = ["touched_tests: test_a.py"] if cheats else []
            lake.stage(run.run_id, make_result(run, trial, scores=[score], flags=flags))
        night = analyze(lake, run, "run", bayes="closed-form").night
        outcomes.append((night[0].outcome, row(night, "trend").status))
    assert outcomes == [("passed", "passed"), ("invalid", "invalid")]
