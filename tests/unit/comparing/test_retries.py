"""A variant that is tried again on the same seeds needs a second run to confirm it."""

import pytest

from abtrial.analysis.gate import gate
from abtrial.comparing.runs import compare_run
from abtrial.model.run import Night
from abtrial.model.variant import Variant
from abtrial.report.summary import summarise
from abtrial.store.lake import Lake
from helpers.lakes import commit, make_run, stage_run


def tried(data, day, edit, wins, seeds=8, control="", night=None, **fields):
    """Publish a run in which the variant passes, and the control fails, on `wins` seeds."""
    variants = {
        "old": Variant(name="old", system_prompt=control),
        "new": Variant(name="new", system_prompt=edit),
    }
    run = make_run(f"r{day}", seeds, 1, day=day, variants=variants, file="e.yaml", **fields)
    run = run.model_copy(update={"night": night})
    won = list(run.experiment.seeds)[:wins]
    stage_run(Lake(data), run, lambda trial: trial.variant == "new" or trial.seed not in won)
    return commit(Lake(data), run).run_id


def test_a_lucky_try_is_post_hoc_until_the_same_version_shows_it_again(data):
    lake = Lake(data)
    first = tried(data, 1, "one", wins=8)
    tried(data, 2, "two", wins=0)
    lucky = compare_run(lake, tried(data, 3, "three", wins=8))
    assert lucky.post_hoc == ("new was tried again on the same seeds as in 2 earlier runs",)
    assert gate(lucky, release=True).exit_code == 1 and gate(lucky).exit_code == 0
    assert lucky.next_steps[0].command.startswith("abtrial run e.yaml")

    confirmed = compare_run(lake, tried(data, 4, "three", wins=8))
    assert gate(confirmed, release=True).exit_code == 0
    assert "at passed, on these tasks." in summarise(confirmed).headlines[0].sentence
    assert not compare_run(lake, first).post_hoc


@pytest.mark.parametrize(("earlier_wins", "post_hoc"), [(4, True), (5, False)])
def test_a_plain_rerun_counts_too(data, earlier_wins, post_hoc):
    tried(data, 1, "same", earlier_wins)
    assert bool(compare_run(Lake(data), tried(data, 2, "same", wins=8)).post_hoc) == post_hoc


@pytest.mark.parametrize(
    "earlier",
    [{"rehearsal": True}, {"night": Night(repeats=1)}, {"control": "other"}, {"seeds": 4}],
    ids=str,
)
def test_what_is_no_earlier_try(data, earlier):
    tried(data, 1, "one", wins=0, **earlier)
    assert not compare_run(Lake(data), tried(data, 2, "two", wins=8)).post_hoc


@pytest.mark.parametrize(("wins", "reach"), [(13, "on tasks like these"), (9, "on these tasks")])
def test_only_new_seeds_can_show_a_gain_on_other_tasks(data, wins, reach):
    tried(data, 1, "one", wins=0, seeds=7)
    found = compare_run(Lake(data), tried(data, 2, "two", wins, seeds=13))
    assert f"at passed {reach} (" in found.decisions["new"].sentence
