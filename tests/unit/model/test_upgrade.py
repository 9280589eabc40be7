"""What earlier releases stored reads as today's records."""

import pytest

from abtrial.model.results import Score, TrialRow
from abtrial.model.upgrade import upgrade_night_outcome, upgrade_score
from abtrial.model.variant import Variant


@pytest.mark.parametrize(
    ("rationale", "cause", "reported_by"),
    [
        ("The command could not be run, or ran out of time. More.", "not_run", None),
        ("The command gave no score. The file is empty.", "no_number", None),
        ("From the score file of tests", None, "tests"),
        ("It printed: The command gave no score.", None, None),
    ],
)
def test_a_verify_score_gets_its_codes_from_its_rationale(rationale, cause, reported_by):
    score = upgrade_score(Score(check_name="c", source="verify", rationale=rationale))
    assert (score.cause, score.reported_by) == (cause, reported_by)


@pytest.mark.parametrize("fields", [{"source": "judge"}, {"source": "verify", "cause": "not_run"}])
def test_any_other_score_is_left_alone(fields):
    score = Score(check_name="c", rationale="The command gave no score.", **fields)
    assert upgrade_score(score) == score


def test_a_flag_that_was_a_sentence_becomes_a_code():
    flags = ("The model refused a request.", "The agent could not load a skill: x", "Unknown.")
    row = TrialRow(trial_id="t", variant="a", seed="s", repeat=1, ending="completed", flags=flags)
    assert row.flags == ("model_refused", "skill_broken: x", "Unknown.")


def test_only_a_chat_agent_was_conversational():
    assert Variant(name="a", agent="chat").conversational
    assert not Variant(name="a").conversational


def test_a_mark_in_the_folder_counts_only_without_an_outcome(tmp_path):
    assert upgrade_night_outcome(None, tmp_path) is None
    (tmp_path / "passed-nightly").touch()
    assert upgrade_night_outcome(None, tmp_path) == "passed"
    assert upgrade_night_outcome("regression", tmp_path) == "regression"
