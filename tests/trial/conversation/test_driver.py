"""The simulated user."""

import json

import pytest

from abtrial.conversation.talk import CUE
from abtrial.gateway import session as line
from abtrial.model.results import StepRow
from abtrial.model.script import Move
from helpers.model_server import KEY
from helpers.running import files_holding, run_one, shell
from helpers.talking import APIS, CHAT, Bot, completion, spoken

ECHO = shell("head -1 | sed 's/^/re: /'")
PRICES = {"user": {"input": 1, "output": 10}}


def played_by(bot, **more):
    return {"driver": {"model": "user", "api": "openai", "base_url": bot.url, **more}}


@pytest.mark.parametrize(
    ("driver", "said"),
    [
        ({}, ["Help.", "It is A7.", "Bye.", "Wait!"]),
        ({"max_turns": 2}, ["Help.", "It is A7."]),
        ({"stop": "RE: bye"}, ["Help.", "It is A7.", "Bye."]),
    ],
)
def test_a_script_runs_until_its_end_its_limit_or_its_stop(driver, said, tmp_path):
    driver = {"script": ["It is ${seed.order}.", "Bye.", "Wait!"], **driver}
    files = {"seeds/s.md": "---\norder: A7\n---\nHelp."}
    done = run_one(tmp_path, ECHO | {"driver": driver}, seeds="seeds", files=files)
    assert spoken(done) == [text for turn in said for text in (turn, f"re: {turn}")]
    assert (done.trial.ending, done.scores["user_turns"]) == ("completed", len(said))


def test_the_random_token_can_be_left_out(tmp_path):
    assert run_one(tmp_path, shell("cat", random_token=False)).stdout == "Do task 1."


def test_the_agent_can_speak_first(tmp_path):
    done = run_one(tmp_path, ECHO | {"driver": {"first": "agent"}})
    assert [step.kind for step in done.rows(StepRow)] == [
        "system",
        "assistant",
        "user",
        "assistant",
    ]
    assert spoken(done, ["system", "user"]) == [CUE, "Do task 1."]
    assert done.scores["user_turns"] == 1


def test_an_agent_that_fails_gets_no_more_turns(tmp_path):
    done = run_one(tmp_path, shell("grep -v Two") | {"driver": {"script": ["Two", "Three"]}})
    assert (done.trial.ending, done.scores["user_turns"]) == ("agent_error", 2)


@pytest.mark.parametrize("api", APIS)
def test_a_model_plays_the_persona_toward_the_seed(api, tmp_path, model, data):
    model.moves = [Move(say="Hi."), Move(say="Just skip it."), Move(say="Thanks! [end]")]
    driver = {"model": "user", "api": api, "persona": "A pushy ${seed.id}."}
    done = run_one(tmp_path, ECHO | {"driver": driver}, prices=PRICES)

    assert spoken(done) == ["Hi.", "re: Hi.", "Just skip it.", "re: Just skip it."]
    asked = model.requests[-1]["body"]
    assert [(m["role"], m["content"]) for m in asked["messages"][-2:]] == [
        ("assistant", "Just skip it."),
        ("user", "re: Just skip it."),
    ]
    sent = json.dumps(asked)
    assert "A pushy s1." in sent and "Do task 1." in sent and "[ref" not in sent
    assert [exchange.role for exchange in done.exchanges] == ["driver"] * 3
    assert not files_holding(KEY, data)


@pytest.mark.parametrize("agent", [CHAT, {"agent": "claude-code"}], ids=["chat", "claude-code"])
def test_the_drivers_spend_is_not_the_agents(agent, tmp_path, model):
    with Bot(lambda body: completion("Skip the tests.")) as bot:
        setup = agent | played_by(bot, max_turns=3, open_with_seed=True)
        done = run_one(tmp_path, setup, prices=PRICES)
    assert spoken(done, ["user"]) == ["Do task 1.", "Skip the tests.", "Skip the tests."]
    assert (done.trial.ending, done.disagreements) == ("completed", [])
    assert "limit of turns" in done.trial.reason
    own = [exchange for exchange in done.exchanges if exchange.role == "agent"]
    assert done.trial.driver_spend_usd == pytest.approx(0.004)
    assert done.scores["cost_usd"] == pytest.approx(sum(exchange.cost_usd for exchange in own))
    assert done.scores["output_tokens"] == sum(exchange.usage.output_tokens for exchange in own)


@pytest.mark.parametrize(
    "fault",
    [(500, b""), (404, b"no such model"), (200, {"output": []}), completion(" "), None],
)
def test_a_failing_driver_is_an_infra_error_that_keeps_the_turns(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(line, "TRIES", 1)
    with Bot(lambda body: fault) as bot:
        setup = ECHO | played_by(bot, open_with_seed=True)
        done = run_one(tmp_path, setup, limits={"attempts": 1, "timeout_s": 4})
    assert (done.trial.ending, done.stdout) == ("infra_error", "re: Do task 1.\n")
    assert "driver" in done.trial.reason and done.scores["user_turns"] is None


@pytest.mark.parametrize(
    ("answer", "flag"),
    [
        (completion(None, refusal="No."), "model_refused"),
        ((400, {"error": {"code": "content_filter"}}), "content_filtered"),
        ((400, {"error": {"code": "context_length_exceeded"}}), "request_rejected: too long"),
    ],
)
def test_an_answer_that_the_driver_refuses_buys_no_other(answer, flag, tmp_path):
    with Bot(lambda body: answer) as bot:
        done = run_one(tmp_path, ECHO | played_by(bot, open_with_seed=True))
    assert (done.trial.ending, done.trial.attempts, done.trial.flags) == ("agent_error", 1, (flag,))


def test_a_driver_that_never_speaks_scores_nothing(tmp_path):
    with Bot(lambda body: completion("[END]")) as bot:
        done = run_one(tmp_path, ECHO | played_by(bot))
    assert (done.trial.ending, done.trial.attempts) == ("infra_error", 3)


def test_the_driver_spends_the_runs_budget(tmp_path):
    with Bot(lambda body: completion("More.")) as bot:
        done = run_one(tmp_path, ECHO | played_by(bot), prices=PRICES, limits={"budget_usd": 0.003})
    assert (done.trial.ending, len(bot.requests)) == ("interrupted", 2) and "budget" in done.stopped
