"""Every request that left is counted, and what is not known is null."""

import json
import subprocess
import sys

import httpx2
import pytest

from abtrial.gateway import session as gateway_session
from abtrial.gateway.money import SpendLedger, price_of, rates_for
from abtrial.model.transcript import Transcript, Usage
from abtrial.providers.openai import OpenAI
from abtrial.scoring.metrics import metrics_of
from abtrial.store.folder import RunFolder
from helpers.talking import Bot

MILLION = 1_000_000


def metrics(session):
    return metrics_of(Transcript(format="text"), None, session.logged())


def billed(connect, usage, **options):
    reply = {"type": "message", "content": [], "model": "claude-sonnet-5-6", "usage": usage}
    with Bot(lambda body: (200, reply)) as bot:
        session = connect(base_url=bot.url, **options)
        session.post()
    return session.logged()[0]


def test_a_reply_that_never_came_counts_toward_the_cap_and_has_no_cost(connect, model):
    model.fault = lambda number, body: "hang" if number == 1 else None
    session = connect(limits={"idle_s": 1})
    assert session.post(max_tokens=100_000).status_code == 200
    assert session.gateway.ledger.total() == pytest.approx(1, abs=0.01)
    assert metrics(session)["cost_usd"] is None


def test_silence_is_not_bought_past_the_cap(connect, model):
    model.fault = lambda number, body: "hang"
    session = connect(limits={"idle_s": 0.5, "budget_usd": 0.5})
    assert session.post(max_tokens=100_000).status_code == 402 and len(model.requests) == 1


def test_a_request_that_never_left_or_was_turned_away_is_free(connect, model, monkeypatch):
    monkeypatch.setattr(gateway_session, "TRIES", 1)
    with Bot(None) as closed:
        pass
    model.fault = lambda number, body: 503
    for session in (connect(base_url=closed.url), connect()):
        session.post()
        assert (session.logged()[0].cost_usd, session.gateway.ledger.total()) == (0, 0)


def test_a_cut_stream_counts_toward_the_runs_cap_only(connect, model):
    model.fault = lambda number, body: "cut" if number == 1 else None
    session = connect(limits={"trial_budget_usd": 1e-9})
    session.post(stream=True), session.post(stream=True)
    cut, whole = session.logged()
    assert (cut.failure, session.failure, session.faults) == ("cut", None, {})
    assert metrics(session)["cost_usd"] == whole.cost_usd < session.gateway.ledger.total()
    assert metrics(session)["input_tokens"] == whole.usage.input_tokens


def test_a_request_is_reserved_before_it_is_sent(session, model):
    held = []
    model.fault = lambda number, body: held.extend(session.folder.path.glob("spend/*.held"))
    session.post()
    assert len(held) == 1 and not held[0].exists()
    assert SpendLedger(session.folder).total() == session.logged()[0].cost_usd


def test_what_a_killed_process_had_in_flight_is_counted_once(data):
    program = (
        "import sys, pathlib; from abtrial.gateway.money import *\n"
        "ledger = SpendLedger(RunFolder(pathlib.Path(sys.argv[1]), 'r'))\n"
        "ledger.reserve('a', 2); ledger.reserve('b', 4); ledger.add(1, 'a')\n"
        "print(flush=True); input()"
    )
    pipes, folder = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, RunFolder(data, "r")
    with subprocess.Popen([sys.executable, "-c", program, data], **pipes) as process:
        process.stdout.readline()
        assert SpendLedger(folder).total() == 1
        process.kill()
    assert [SpendLedger(folder).total() for _ in range(2)] == [5, 5]


def test_an_advisor_is_counted_at_its_own_price(connect):
    rounds = [
        {"type": "message", "output_tokens": MILLION},
        {"type": "advisor_message", "model": "claude-opus-5-6", "output_tokens": MILLION},
    ]
    exchange = billed(connect, {"output_tokens": MILLION, "iterations": rounds})
    assert (exchange.usage.output_tokens, exchange.cost_usd) == (2 * MILLION, 30)
    assert exchange.prices["claude-opus-5-6"].output == 20
    rounds[1]["model"] = "unheard-of"
    assert billed(connect, {"output_tokens": MILLION, "iterations": rounds}).cost_usd is None


def test_after_a_fallback_the_rounds_are_the_bill(connect):
    rounds = [
        {"type": "message", "model": "claude-opus-5-6", "output_tokens": MILLION},
        {"type": "fallback_message", "model": "claude-sonnet-5-6", "output_tokens": MILLION},
    ]
    assert billed(connect, {"output_tokens": MILLION, "iterations": rounds}).cost_usd == 30


def test_inference_in_the_us_costs_a_tenth_more(connect):
    exchange = billed(connect, {"output_tokens": MILLION, "inference_geo": "us"})
    assert exchange.cost_usd == pytest.approx(11)


def test_the_uncached_cost_is_the_same_whoever_filled_the_cache(connect):
    first = billed(connect, {"cache_creation_input_tokens": MILLION})
    later = billed(connect, {"cache_read_input_tokens": MILLION})
    assert (first.cost_usd, later.cost_usd) == (2.5, 0.1)
    assert first.uncached_cost_usd == later.uncached_cost_usd == 2


def test_a_run_keeps_the_prices_that_it_began_with(connect):
    prices = {"claude-sonnet-5-6": {"input": 1, "output": 7}}
    assert billed(connect, {"output_tokens": MILLION}, recorded=prices).cost_usd == 7


def test_the_price_given_for_a_deployment_outranks_that_of_the_model_behind_it(connect):
    reply = {"type": "message", "content": [], "model": "claude-opus-5-6"}
    with Bot(lambda body: (200, reply | {"usage": {"output_tokens": MILLION}})) as bot:
        session = connect(base_url=bot.url, prices={"ours": {"input": 1, "output": 7}})
        session.post(model="ours"), session.post()
    assert [exchange.cost_usd for exchange in session.logged()] == [7, 20]


def test_thinking_that_shows_only_in_the_total_is_output():
    meter, usage = OpenAI.meter(), {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 95}
    meter.read(json.dumps({"usage": usage}).encode())
    assert meter.usage == Usage(input_tokens=10, output_tokens=85)


def test_prices_come_from_the_library_with_their_tiers():
    for model in ("gpt-5.5", "o3", "claude-fable-5-1", "us.anthropic.claude-sonnet-4-6"):
        assert price_of(model, {}).output > 0
    assert price_of("claude-haiku-4-5-20251001", {}).input == 1
    haiku = price_of("claude-haiku-5-5", {})
    assert rates_for(haiku, Usage(cache_read_tokens=100_000)).output == 0.5
    assert rates_for(haiku, Usage(cache_read_tokens=100_001)).output == 2.5
    assert price_of("claude-sonnet-9", {}) is price_of("", {}) is None


def test_a_reply_that_reports_no_token_at_all_is_not_free(connect):
    session = connect()
    reply = {"type": "message", "content": [{"type": "text", "text": "A long answer."}]}
    reply["usage"] = {"input_tokens": 0, "output_tokens": 0}
    session.gateway.send = lambda request: httpx2.Response(200, json=reply)
    assert session.post().status_code == 200 and session.logged()[0].cost_usd is None
    assert session.gateway.ledger.total() > 0


@pytest.mark.parametrize(
    ("event", "usage"),
    [
        (
            {"x_groq": {"usage": {"prompt_tokens": 20, "completion_tokens": 7}}},
            Usage(input_tokens=20, output_tokens=7),
        ),
        (
            {
                "usage": {
                    "prompt_tokens": 100,
                    "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 100},
                }
            },
            Usage(cache_write_tokens=100),
        ),
    ],
)
def test_other_servers_tokens_are_each_counted_once(event, usage):
    meter = OpenAI.meter()
    meter.read(json.dumps(event).encode())
    assert meter.usage == usage
