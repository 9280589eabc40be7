"""Streamed replies, of models and of a team's own bot, and what a bot reports."""

import json
import time

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.agents.transcripts import read_attempt
from abtrial.model.conversation import Http
from abtrial.model.results import StepRow
from abtrial.model.script import Move
from abtrial.providers import sse
from abtrial.providers.bot_reply import BotStream, whole_reply
from helpers.running import run_one
from helpers.talking import APIS, CHAT, Bot, spoken

SSE, LINES = "text/event-stream", "application/x-ndjson"
OWN = {"agent": "chat", "stream": True, "http": {"reply": "text"}}
BRIEF = {"attempts": 1, "idle_s": 1, "timeout_s": 4}


def event(document):
    return f"data: {json.dumps(document)}\n\n".encode()


def stream(*parts, kind=SSE):
    """An answer for `Bot`: bytes are sent, and numbers are slept."""

    def write(wire):
        wire.write(f"HTTP/1.0 200 OK\r\ncontent-type: {kind}\r\n\r\n".encode())
        for part in parts:
            wire.write(part) if isinstance(part, bytes) else time.sleep(part)

    return write


def passed_on(content, kind=SSE, size=1000, **http):
    chunks = [content[n : n + size] for n in range(0, len(content), size)]
    sent = b"".join(BotStream(Http(**http), httpx2.Response(200, content=iter(chunks)), kind))
    events = [json.loads(line[6:]) for line in sent.split(b"\n") if line.startswith(b"data: {")]
    return "".join(e["choices"][0]["delta"].get("content", "") for e in events), events[-1]


@pytest.mark.parametrize("api", APIS)
def test_a_streamed_model_gives_the_same_trial_as_a_whole_reply(api, tmp_path, model):
    model.moves = [Move(tool="look", input={"id": "A é"}), Move(say="It is on its way.")]
    tools = {"look": {"description": "Look.", "fixtures": [{"when": {"id": "A é"}, "result": "1"}]}}
    variants = {"a": {}, "b": {"stream": True}}
    done = run_one(tmp_path, CHAT | {"api": api, "tools": tools}, variants=variants)
    whole, streamed = (
        [(s.kind, s.input, s.ok) for s in done.rows(StepRow, trial_id=t.trial_id)]
        + spoken(done, trial_id=t.trial_id)
        + [done.score(t, "output_tokens"), done.score(t, "first_token_s") > 0]
        for t in done.rows()
    )
    assert whole == streamed and "It is on its way." in whole and not done.disagreements
    assert {request["body"]["stream"] for request in model.requests} == {True, False}


def test_the_first_token_is_the_first_text_and_not_the_first_byte(tmp_path):
    answer = stream(
        b": hello\n\n", event({"text": ""}), 0.4, event({"text": "Hi"}), 1, b"data: [DONE]\n\n"
    )
    with Bot(lambda body: answer) as bot:
        done = run_one(tmp_path, OWN | {"base_url": bot.url})
    assert 0.4 <= done.scores["first_token_s"] <= done.scores["turn_latency_s"] - 0.5
    assert done.trial.first_tokens_s == (done.scores["first_token_s"],)


@pytest.mark.parametrize("own", [True, False], ids=["bot", "model"])
@pytest.mark.parametrize(
    ("rest", "ending"),
    [
        pytest.param([5], "infra_error", id="stalls"),
        pytest.param([b"data: {"], "infra_error", id="breaks"),
        pytest.param([event({"error": {"message": "down"}})], "infra_error", id="errs"),
        pytest.param([b": alive\n\n", 0.1] * 80, "infra_error", id="only-keeps-alive"),
        pytest.param(["more", 0.1] * 80, "timeout", id="never-ends"),
    ],
)
def test_a_bad_stream_has_a_clear_ending_and_keeps_its_text(own, rest, ending, tmp_path):
    def text(words):
        return event({"text": words} if own else {"choices": [{"delta": {"content": words}}]})

    answer = stream(text("Your order"), 0.1, *(text(".") if p == "more" else p for p in rest))
    with Bot(lambda body: answer) as bot:
        setup = OWN if own else CHAT | {"api": "openai", "stream": True}
        done = run_one(tmp_path, setup | {"base_url": bot.url}, limits=BRIEF)
    assert done.trial.ending == ending and done.trial.reason
    [attempt] = done.attempts
    assert read_attempt(attempt, attempt.read(), "chat").steps[1].text.rstrip(".") == "Your order"
    assert len(done.trial.first_tokens_s) == 1 and len(done.exchanges) == 1


def test_rules_see_the_calls_and_tokens_that_a_bot_reports(tmp_path):
    calls = [
        {"name": "find", "arguments": '{"id": 1}', "result": "sent"},
        {"tool": "refund", "error": "no"},
    ]
    http = {"tool_calls": "trace", "input_tokens": "used.in", "output_tokens": "used.out"}
    rules = [
        {
            "name": "looked_first",
            "jq": '[.calls[] | .tool, .input.id, .ok] == ["find", 1, true, "refund", null, false]',
        }
    ]
    with Bot(
        lambda body: (200, {"reply": "No.", "trace": calls, "used": {"in": 900, "out": 50}})
    ) as bot:
        setup = {"agent": "chat", "base_url": bot.url, "http": http, "model": "m"}
        keys = {"prices": {"m": {"input": 1, "output": 2}}, "rules": "r.yaml"}
        done = run_one(tmp_path, setup, files={"r.yaml": json.dumps(rules)}, **keys)
    names = ("looked_first", "tool_calls", "tool_errors", "output_tokens", "cost_usd")
    assert [done.scores[name] for name in names] == [1, 2, 1, 50, pytest.approx(0.001)]
    assert not done.disagreements


def test_a_list_of_calls_that_is_absent_is_not_an_empty_one():
    def reply(path):
        return whole_reply(Http(tool_calls=path), httpx2.Response(200, json={"reply": "Hi"}))

    with pytest.raises(httpx2.DecodingError, match="no list at `calls`"):
        reply("calls")
    assert reply("calls?")["bot_calls"] == [] and reply("calls?")["usage"] is None


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=5),
    st.integers(1, 40),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_a_stream_reads_the_same_however_it_is_split(pieces, size, newline, lines):
    documents = [json.dumps({"reply": piece}, ensure_ascii=False) for piece in pieces]
    documents.append('{"done": true}')
    content = "".join(f"{d}{newline}" if lines else f"data: {d}{newline * 2}" for d in documents)
    assert passed_on(content.encode(), LINES if lines else SSE, size)[0] == "".join(pieces)


@given(
    st.binary() | st.text('data: {}"reply\n\r[DONE]').map(str.encode),
    st.sampled_from([SSE, LINES, "text/plain"]),
)
def test_any_stream_is_read_or_refused(content, kind):
    try:
        last = passed_on(content, kind, done="close")[1]
    except httpx2.HTTPError as error:
        assert str(error)
    else:
        assert last["choices"][0]["finish_reason"] == "stop"


def test_a_last_event_that_repeats_the_reply_adds_nothing():
    call = {"name": "find"}
    content = event({"reply": "Hi", "c": [call]}) + event(
        {"reply": "Hi there", "c": [call], "done": 1}
    )
    text, last = passed_on(content, tool_calls="c")
    assert (text, len(last["bot_calls"])) == ("Hi there", 1)


@pytest.mark.parametrize("second", [(200, {"text": ""}), (400, {"error": "No."})])
def test_a_turn_with_no_text_is_not_a_fast_one(second, tmp_path):
    answers = [(200, {"text": "Hello."}), second]
    with Bot(lambda body: answers.pop(0)) as bot:
        done = run_one(tmp_path, OWN | {"base_url": bot.url, "driver": {"script": "More."}})
    assert done.scores["first_token_s"] is None and len(done.trial.first_tokens_s) == 1


def test_a_stall_that_was_tried_again_still_counts(tmp_path):
    answers = [stream(5), (200, {"text": "Hello."})]
    with Bot(lambda body: answers.pop(0)) as bot:
        done = run_one(tmp_path, OWN | {"base_url": bot.url}, limits=BRIEF | {"attempts": 2})
    assert done.trial.ending == "completed"
    assert max(done.trial.first_tokens_s) >= 1 and done.scores["first_token_s"] >= 0.5


def test_a_model_may_spread_an_event_over_several_lines(tmp_path):
    reply = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    answer = stream(sse.encode(json.dumps(reply, indent=1).encode()), sse.encode(sse.DONE))
    with Bot(lambda body: answer) as bot:
        done = run_one(tmp_path, CHAT | {"api": "openai", "stream": True, "base_url": bot.url})
    assert done.trial.ending == "completed" and "Hi" in spoken(done)
