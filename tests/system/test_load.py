"""Load as a variable, against a bot with a known queue."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.comparing.runs import compare_run
from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.model.run import Trial
from abtrial.report.summary import summarise
from abtrial.running.blocks import in_blocks, takes_turns
from abtrial.running.publish import analyze
from abtrial.running.reports import write_report
from abtrial.store.lake import Lake
from helpers.experiments import write_experiment
from helpers.queue_bot import QueueBot
from helpers.running import run_one
from helpers.talking import CHAT

TIMED = {"primary": "first_token_s"}


def compared(done):
    return compare_run(Lake(done.folder.data), done.folder.run_id, bayes="closed-form")


@pytest.mark.browser
def test_a_load_is_held_measured_and_drawn(tmp_path, chromium):
    with QueueBot(workers=1) as bot:
        variants = {f"at{n}": bot.variant(f"at{n}", 0.3) | {"concurrency": n} for n in (1, 6)}
        done = run_one(tmp_path, {}, variants=variants, seed_count=6, analysis=TIMED)
    assert all(len(set(present)) == 1 for present in bot.company)
    assert max(len(present) for present in bot.company if "at1" in present) == 1
    assert max(map(len, bot.company)) > 3
    lake = Lake(done.folder.data)
    found = analyze(lake, done.folder.read(), "run", bayes="closed-form")
    assert found.verdicts == {"at6": "regression"} and not found.notices
    for arm in found.latency:
        measured = [s for row in done.rows(variant=arm.variant) for s in row.first_tokens_s]
        assert all(
            a >= b for a, b in zip(sorted(measured), sorted(bot.waits[arm.variant]), strict=True)
        )
        assert (arm.first_token.median.value, arm.trials_with_errors) == (sorted(measured)[2], 0)
        assert arm.first_token.p95.high is None
    assert summarise(found).tables[1].headers[:2] == ("First token", "At once")
    page = chromium.new_page()
    page.goto(write_report(lake, done.folder.run_id, tmp_path / "report", found).as_uri())
    assert page.locator("#latency svg").count() == 5
    assert "Trials with errors (%)" in page.inner_text("#latency")


def test_arms_that_share_a_server_take_turns_when_time_is_gated(tmp_path):
    with QueueBot(workers=1) as bot:
        variants = {"a": bot.variant("a", 0.02), "heavy": bot.variant("heavy", 0.3)}
        done = run_one(tmp_path, {}, variants=variants, seed_count=4, analysis=TIMED)
    assert done.folder.read().blocks and all(len(set(arms)) == 1 for arms in bot.company)
    assert "shared_server" not in [notice.code for notice in compared(done).notices]


def test_refusals_under_load_are_counted_and_their_wait_is_the_callers(tmp_path):
    with QueueBot(workers=1, most_waiting=1) as bot:
        setup = bot.variant("a", 0.4) | {"concurrency": 3}
        done = run_one(tmp_path, setup, seed_count=3)
    [arm] = compared(done).latency
    assert done.endings == ["completed"] * 3 and arm.trials_with_errors >= 1
    assert arm.first_token.p95.value > 0.8 > min(bot.waits["a"])


def test_the_cap_on_spend_holds_under_load(tmp_path):
    with QueueBot(workers=8) as bot:
        setup = bot.variant("a", 0.5) | {"concurrency": 8, "model": "m"}
        keys = {"prices": {"m": {"input": 0, "output": 1000}}, "limits": {"budget_usd": 0.25}}
        done = run_one(tmp_path, setup, seed_count=8, **keys)
    assert "budget" in done.stopped
    assert 0 < 0.1 * len(bot.waits["a"]) <= 0.25 + 0.1


@pytest.fixture(scope="module")
def two_arms(tmp_path_factory):
    variants = {"a": {}, "b": {}}
    return load(write_experiment(tmp_path_factory.mktemp("x"), defaults=CHAT, variants=variants))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(9, 60))
def test_blocks_hold_each_trial_once_and_both_arms_keep_pace(two_arms, a, b, count):
    loads = {"a": a, "b": b}
    variants = {
        n: v.model_copy(update={"concurrency": loads[n]}) for n, v in two_arms.variants.items()
    }
    trials = [
        Trial(run_id="r", variant=v, seed="s", repeat=n + 1) for n in range(count) for v in "ab"
    ]
    blocks, seen = in_blocks(two_arms.model_copy(update={"variants": variants}), trials), Counter()
    assert Counter(trial for block in blocks for trial in block) == Counter(trials)
    for block in blocks:
        [arm] = {trial.variant for trial in block}
        seen[arm] += len(block)
        assert len(block) == loads[arm] or seen[arm] == count
        assert abs(seen["a"] - seen["b"]) <= max(a, b)


@pytest.mark.parametrize(
    ("urls", "analysis", "turns"),
    [
        (["http://localhost:1", "http://127.0.0.1:2"], {"primary": "turn_latency_s"}, True),
        (["http://one.example", "http://two.example"], {"primary": "turn_latency_s"}, False),
        (["http://localhost:1", "http://localhost:1"], {"primary": "user_turns"}, False),
        (["https://api.anthropic.com"] * 2, {"primary": "turn_latency_s"}, False),
    ],
)
def test_who_takes_turns(urls, analysis, turns, tmp_path):
    variants = {name: {"base_url": url} for name, url in zip("ab", urls, strict=True)}
    file = write_experiment(tmp_path, defaults=CHAT, variants=variants, analysis=analysis)
    assert takes_turns(load(file), rehearsal=False) == turns


def test_a_load_needs_enough_trials(tmp_path):
    file = write_experiment(tmp_path, defaults=CHAT, variants={"a": {"concurrency": 50}})
    with pytest.raises(InputError, match="too few to run 50 at once"):
        load(file)
