"""The cap holds whatever a reply reports, and the vendors' extra charges are counted."""

import json

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.gateway.hidden_usage import without_usage
from abtrial.model.transcript import Usage
from abtrial.providers.openai import CHAT_ROUTE, OpenAI

PRICES = {"ours": {"input": 0, "output": 10}}
COUNTS = {"prompt_tokens": 30, "completion_tokens": 20_000}
TEXT = {"choices": [{"delta": {"content": "Hi."}}]}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
USAGE = {"choices": [], "usage": COUNTS}
SAID = {"type": "message", "content": [{"type": "text", "text": "Hi."}]}


def events(*documents):
    return b"".join(f"data: {json.dumps(document)}\n\n".encode() for document in documents)


def streamed(*documents):
    chunks = [*map(events, documents), b"data: [DONE]\n\n"]
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(chunks))


def like_openai(body):
    asked = body.get("stream_options", {}).get("include_usage")
    return streamed(TEXT, END, USAGE) if asked else streamed(TEXT, END)


@pytest.fixture
def served(connect):
    """Gives a session whose endpoint answers with `answer(body)`."""

    def make(answer, **options):
        session = connect(**{"api": "openai", "model": "ours", "prices": PRICES} | options)
        session.gateway.send = lambda request: answer(json.loads(request.content))
        return session

    return make


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": False}}])
def test_the_gateway_asks_for_usage_and_keeps_it_from_the_agent(options, served):
    session = served(like_openai)
    reply = session.post(CHAT_ROUTE, model="ours", stream=True, **options)
    assert reply.content == events(TEXT, END) + b"data: [DONE]\n\n"
    assert session.logged()[0].cost_usd == session.gateway.ledger.total() == pytest.approx(0.2)


def test_an_agent_that_asked_for_usage_gets_it(served):
    asking = {"stream": True, "stream_options": {"include_usage": True}}
    assert events(USAGE) in served(like_openai).post(CHAT_ROUTE, **asking).content


def test_an_agent_that_hangs_up_at_the_last_word_is_billed_in_full(served):
    session = served(like_openai)
    body = {"model": "ours", "stream": True}
    with session.client().stream("POST", f"http://gateway{CHAT_ROUTE}", json=body) as reply:
        next(chunk for chunk in reply.iter_bytes() if b"finish_reason" in chunk)
    session.close()
    assert session.logged()[0].cost_usd == pytest.approx(0.2)


def test_a_server_that_refuses_the_question_is_not_the_agents_fault(served):
    def strict(body):
        return httpx2.Response(422, text="No.") if "stream_options" in body else like_openai(body)

    session = served(strict)
    assert session.post(CHAT_ROUTE, model="ours", stream=True).status_code == 200
    assert [(e.failure, e.cost_usd) for e in session.logged()] == [(None, None)]


@given(st.integers(1, 60), st.sampled_from([b"\n", b"\r\n"]))
def test_only_the_counts_are_left_out_however_the_stream_is_cut(size, newline):
    kept = events(TEXT, END | {"usage": None}).replace(b"\n", newline)
    whole = kept + events(USAGE).replace(b"\n", newline) + b"data: [DONE]"
    meter = OpenAI.meter(CHAT_ROUTE)

    def chunks():
        for start in range(0, len(whole), size):
            meter.feed(whole[start : start + size])
            yield whole[start : start + size]

    assert b"".join(without_usage(chunks(), meter)) == kept + b"data: [DONE]"


@pytest.mark.parametrize(
    ("asked", "usage", "most"),
    [
        ({}, None, 1.28),
        ({"max_completion_tokens": 50_000}, None, 0.5),
        ({"max_tokens": 50_000, "n": 3}, None, 1.5),
        ({}, {"prompt_tokens": 0, "completion_tokens": 0}, 1.28),
        ({}, {"prompt_tokens": 30}, 1.28),
    ],
)
def test_a_reply_without_counts_costs_the_most_that_it_could_have(asked, usage, most, served):
    session = served(lambda body: streamed(TEXT, END | {"usage": usage}))
    session.post(CHAT_ROUTE, model="ours", stream=True, **asked)
    assert session.gateway.ledger.total() == pytest.approx(most)
    assert (session.logged()[0].cost_usd, session.logged()[0].usage) == (None, Usage())


def test_a_trials_cap_holds_without_counts_but_a_guess_is_not_scored(served):
    session = served(lambda body: streamed(TEXT, END), limits={"trial_budget_usd": 1})
    statuses = [session.post(CHAT_ROUTE, model="ours", stream=True).status_code for _ in range(2)]
    assert statuses == [200, 400] and list(session.faults) == ["infra_error"]


def test_the_count_that_opens_a_stream_is_not_its_output(served):
    opening = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": 9, "output_tokens": 1}},
    }
    text = {"type": "content_block_delta", "delta": {"text": "Hi."}}
    session = served(
        lambda body: streamed(opening, text, {"type": "message_stop"}), api="anthropic"
    )
    session.post(model="ours", stream=True, max_tokens=50_000)
    assert (session.logged()[0].cost_usd, session.gateway.ledger.total()) == (None, 0.5)


def test_the_cap_holds_without_counts_and_says_how_it_counted(served):
    session = served(lambda body: streamed(TEXT, END), limits={"budget_usd": 2})
    statuses = [session.post(CHAT_ROUTE, model="ours", stream=True).status_code for _ in range(3)]
    assert statuses == [200, 200, 402] and "without token counts" in session.gateway.stopped


@pytest.mark.parametrize(
    ("tier", "name", "usd"),
    [
        ("default", "ours", 1),
        ("flex", "ours", 0.5),
        ("priority", "ours", 2),
        ("priority", "gpt-5.5-2026-04-23", 2.5),
    ],
)
def test_the_tier_that_served_a_request_sets_its_price(tier, name, usd, served):
    reply = {"model": name, "output": [], "service_tier": tier}
    reply["usage"] = {"input_tokens": 1, "output_tokens": 100_000}
    session = served(lambda body: httpx2.Response(200, json=reply))
    session.post("/v1/responses", model="ours", service_tier="priority")
    [exchange] = session.logged()
    assert exchange.cost_usd == exchange.uncached_cost_usd == pytest.approx(usd)


def test_each_search_is_priced_once_and_opening_a_page_is_free(served):
    actions = enumerate(("search", "open_page", "search"))
    items = [{"type": "web_search_call", "id": f"ws{n}", "action": {"type": a}} for n, a in actions]
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    response = {"output": items, "usage": {"input_tokens": 5, "output_tokens": 1000}}
    end = {"type": "response.completed", "response": response}
    session = served(lambda body: streamed(*done, end))
    session.post("/v1/responses", model="ours", stream=True)
    assert session.logged()[0].cost_usd == pytest.approx(0.03)


def test_fast_mode_is_not_given_the_standard_price(served):
    reply = SAID | {"usage": {"input_tokens": 1, "output_tokens": 100_000, "speed": "fast"}}
    session = served(lambda body: httpx2.Response(200, json=reply), api="anthropic")
    session.post()
    assert session.logged()[0].cost_usd is None and session.gateway.ledger.total() > 6
    session.post(model="ours")
    assert session.logged()[1].cost_usd == 1
