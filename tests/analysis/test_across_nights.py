"""Evidence across the nights of a lake, whose trials are invented."""

import shutil

import pytest

from abtrial.model.checks import Analysis, Rule
from abtrial.model.experiment import Variant
from abtrial.operations.nightly import acknowledge
from abtrial.store.lake import Lake
from helpers.lakes import publish_night

SLIPPING = range(5)
"""40 of 45, which one night cannot tell from chance."""


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    monkeypatch.setattr("abtrial.stages.analyze.write_report", lambda *_: None)


def row(night, kind):
    return next(each for each in night if each.kind == kind)


def arms(old, new):
    return {"variants": {"old": Variant(name="old", **old), "new": Variant(name="new", **new)}}


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("drifting"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("abtrial.stages.analyze.write_report", lambda *_: None)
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


def test_its_own_history_warns_and_never_gates(data):
    bound = Analysis(primary="passed", thresholds={"passed": {"min": 0.5}})
    alone, lake = {"variants": {"old": Variant(name="old")}, "analysis": bound}, Lake(data)
    nights = [publish_night(lake, day, SLIPPING if day == 7 else (), **alone) for day in range(8)]
    assert [row(night, "history").status for night in nights] == ["passed"] * 7 + ["warning"]
    assert (nights[-1][0].outcome, row(nights[-1], "history").began_in) == ("passed", "r007")
