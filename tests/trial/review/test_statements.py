"""A reviewer scores the share of a seed's statements that hold, as the judge does."""

import csv
import json

import pytest

from abtrial.comparing.runs import compare_run
from abtrial.model.expect import Expect, Grader
from abtrial.model.results import ScoreRow
from abtrial.review.items import Item
from abtrial.review.rescore import rescore
from abtrial.running.publish import analyze
from abtrial.scoring.reviews import share_dimension
from abtrial.store.lake import Lake
from helpers.experiments import seed_file
from helpers.running import run_one, shell
from helpers.scoring import MODEL

STATEMENTS = ("The total is 12.", "It is polite.", "It is short.")


@pytest.fixture
def run_id(tmp_path, data, judge):
    """One trial, of whose three statements the judge upheld all."""
    ruling = {"score": "1", "rationale": "The judge's reason.", "steps": [2]}
    answer = {f"statement_{number}": ruling for number in (1, 2, 3)}
    judge.replies = [(json.dumps(answer), "end_turn")]
    done = run_one(
        tmp_path,
        shell("echo $((7 + 5)) euros > total.txt; echo Done"),
        judge={"model": MODEL, "base_url": judge.url},
        seeds="seeds",
        files={"seeds/s.md": seed_file(expect={"statements": list(STATEMENTS)})},
    )
    analyze(Lake(data), done.folder.read(), "run", bayes="closed-form")
    return done.folder.run_id


def share_that_counts(data):
    [share] = Lake(data).query("SELECT statements_met FROM results")["statements_met"].to_pylist()
    return share


def test_the_sheet_has_the_statements_and_files_and_its_score_overrides(
    run_id, abtrial, data, tmp_path
):
    sheet = tmp_path / "review.csv"
    abtrial("review", run_id, "--export", sheet)
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert row["dimension"] == "statements_met" and "+12 euros" in row["transcript"]
    assert all(statement in row["rubric"] for statement in STATEMENTS)
    assert "The judge's reason" not in str(row)

    sheet.write_text(f"item,score\n{row['item']},0.67\n")
    assert abtrial("review", run_id, "--import", sheet, "--reviewer", "kim").exit_code == 0
    assert share_that_counts(data) == 0.666667
    comparison = compare_run(Lake(data), run_id, bayes="closed-form")
    assert comparison.arm(comparison.control, "statements_met").mean == pytest.approx(2 / 3)


def test_a_typed_share_stands_until_the_statements_change(run_id, abtrial, data):
    result = abtrial("review", run_id, "--reviewer", "kim", input="0.5\n1/3\nIt is rude.\n")
    assert "That is not one of the choices." in result.stdout
    assert share_that_counts(data) == 0.333333
    assert "Nothing is left" in abtrial("review", run_id).stdout

    lake = Lake(data)
    experiment = lake.run(run_id).experiment
    other_judge = experiment.judge.model_copy(update={"max_chars": 50_000})
    rescore(lake, run_id, experiment=experiment.model_copy(update={"judge": other_judge}))
    assert share_that_counts(data) == 0.333333

    reworded = {"s": Expect(statements=("The total is 13.", *STATEMENTS[1:]))}
    done = rescore(
        lake, run_id, experiment=experiment.model_copy(update={"expectations": reworded})
    )
    assert not list(lake.rows(ScoreRow, run_id, source="human"))
    assert "statements_met has changed" in done.notes[-1]


@pytest.mark.parametrize(
    ("weights", "typed", "share"),
    [
        ((1,), "yes", 1),
        ((1, 1, 1), "2/3", 0.666667),
        ((1, 1, 1), "0,33", 0.333333),
        ((1, 3), "0.75", 0.75),
        ((1, 1, 1), "2", None),
        ((1, 1, 1), "1/0", None),
        ((1, 1, 1), "nan", None),
        (tuple(2**power for power in range(9)), "1.5", None),
    ],
)
def test_a_share_is_read_as_one_that_the_seed_can_have(weights, typed, share):
    graders = tuple(Grader(name="g", type="llm", weight=weight) for weight in weights)
    item = Item("trial", share_dimension("graders_passed", Expect(graders=graders)))
    assert item.parse_score(typed) == share
