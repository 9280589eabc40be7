import json
import time

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.gateway.clock import Clock
from abtrial.gateway.money import cost, price_of
from abtrial.gateway.scripted import write_reply
from abtrial.gateway.secrets import Redactor
from abtrial.gateway.server import permitted_address
from abtrial.model.endpoint import Endpoint
from abtrial.model.script import Move
from abtrial.model.transcript import Usage
from abtrial.providers.anthropic import Anthropic
from abtrial.providers.openai import OpenAI
from abtrial.providers.provider import provider_of
from helpers.model_server import KEY

BODY = {"model": "claude-sonnet-5-6", "messages": [{"role": "user", "content": "Hello"}]}


def test_the_key_is_swapped_and_other_credentials_are_dropped(session, model):
    headers = {"x-api-key": "dummy", "cookie": "mine", "anthropic-beta": "b", "host": "elsewhere"}
    reply = session.client().post(
        "http://elsewhere/v1/messages?beta=true", json=BODY, headers=headers
    )
    [request] = model.requests
    assert (reply.status_code, request["path"]) == (200, "/v1/messages?beta=true")
    got = [request["headers"][name] for name in headers]
    assert got == [KEY, None, "b", model.url.removeprefix("http://")]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/messages", BODY),
        ("POST", "/v1/messages/batches", BODY),
        ("POST", "/v1/messages/%2e%2e/files", BODY),
        ("POST", "/v1/organizations/api_keys", BODY),
        ("POST", "/v1/chat/completions", BODY),
        ("POST", "/v1/messages", [1]),
        ("POST", "/v1/messages", BODY | {"tools": [{"type": "web_search_20250305"}]}),
        ("POST", "/v1/messages", BODY | {"mcp_servers": [{"url": "http://localhost"}]}),
    ],
)
def test_only_requests_for_a_reply_are_forwarded(method, path, body, session, model):
    assert session.client().request(method, f"http://gateway{path}", json=body).status_code == 403
    assert not model.requests and [exchange.kind for exchange in session.logged()] == ["refused"]


def test_a_closed_line_forwards_nothing(session, model):
    session.close()
    assert session.client().post("http://gateway/v1/messages", json=BODY).status_code == 400
    assert not model.requests


def test_one_rate_limit_holds_every_request(session):
    session.gateway.pause(0.4)
    session.client().post("http://gateway/v1/messages", json=BODY)
    assert time.monotonic() >= session.gateway.resume_at


def test_an_experiments_own_endpoint_gets_only_the_key_that_it_names(model, monkeypatch):
    monkeypatch.setenv("MINE", "my-key")
    for key_env, sent in ((None, None), ("MINE", "my-key")):
        provider = Anthropic.connect(Endpoint(base_url=model.url, key_env=key_env))
        request = httpx2.Request(
            "POST", "http://gateway/v1/messages", headers={"x-api-key": "x"}, json=BODY
        )
        provider.forward(request, httpx2.Client().send)
        assert model.requests[-1]["headers"]["x-api-key"] == sent


@pytest.mark.parametrize(
    ("api", "base", "address"),
    [
        ("anthropic", "http://localhost/", "http://localhost/v1/x"),
        ("anthropic", "http://localhost/proxy", "http://localhost/proxy/v1/x"),
        ("anthropic", "http://localhost/v1", "http://localhost/v1/x"),
        ("openai", "http://localhost", "http://localhost/v1/x"),
        ("openai", "http://localhost/v1beta/openai/", "http://localhost/v1beta/openai/x"),
    ],
)
def test_base_urls(api, base, address):
    endpoint = Endpoint(api=api, base_url=base)
    assert provider_of(endpoint).connect(endpoint).address("/v1/x") == address


def test_the_allow_list():
    allowed = ["Example.test", "localhost:81", "*.0.0.1"]
    assert permitted_address(allowed, "example.test", 443) == "example.test"
    assert permitted_address(allowed, "localhost", 81) == "localhost"
    for refused in [("example.test", 22), ("an.example.test", 80), ("localhost", 80)]:
        assert permitted_address(allowed, *refused) is None
    assert permitted_address(allowed, "127.0.0.1", 80) is None  # a wildcard never leads inward


def test_cost_equals_claude_codes_own_figure():
    usage = Usage(
        input_tokens=728, output_tokens=168, cache_read_tokens=35028, cache_write_tokens=7028
    )
    assert cost(price_of("claude-sonnet-5-6", {}), usage) == pytest.approx(0.0242088)


@given(
    st.sampled_from(["messages", "responses", "chat/completions"]), st.text(), st.integers(1, 99)
)
def test_the_meter_reads_the_same_from_any_chunking(route, text, size):
    meters, provider = [], Anthropic if route == "messages" else OpenAI
    for stream in (True, False):
        body = BODY | {"stream": stream, "pad": "x" * stream}
        request = httpx2.Request("POST", f"http://gateway/v1/{route}", json=body)
        content = write_reply(provider, request, Move(say=text, tool="Bash")).content
        meters.append(meter := provider.meter())
        for at in range(0, len(content), size) if stream else ():
            meter.feed(content[at : at + size])
        if not stream:
            meter.read(content)
        assert (meter.complete, meter.error, len(meter.call_ids)) == (True, "", 1)
        assert (meter.model, meter.usage.input_tokens) == (BODY["model"], len(request.content) // 4)
    assert meters[0].usage == meters[1].usage


def test_openais_cached_tokens_are_not_counted_twice():
    meter = OpenAI.meter()
    details = {"cached_tokens": 60, "cache_write_tokens": 5}
    usage = {"prompt_tokens": 100, "prompt_tokens_details": details}
    meter.read(json.dumps({"usage": usage}).encode())
    assert meter.usage == Usage(input_tokens=35, cache_read_tokens=60, cache_write_tokens=5)


def test_compaction_on_the_apis_side_is_counted():
    meter, rounds = (
        Anthropic.meter(),
        [{"type": kind, "input_tokens": 7} for kind in ("compaction", "message")],
    )
    meter.read(json.dumps({"usage": {"input_tokens": 7, "iterations": rounds}}).encode())
    assert meter.usage.input_tokens == 14


@given(st.lists(st.sampled_from(["ab", "abab", 'a"bé', "x", "\n", "a"])), st.integers(1, 7))
def test_a_secret_is_redacted_wherever_the_chunks_are_cut(parts, size):
    redact, written = Redactor(["abab", 'a"bé']), []
    text = "".join(parts)
    data, feed = (text + json.dumps(text)).encode(), redact.stream(written.append)
    for at in range(0, len(data) + size, size):
        feed(data[at : at + size])
    assert b"".join(written) == redact(data)
    assert not any(s.encode() in redact(data) for s in ("abab", 'a"bé', 'a\\"b\\u00e9'))


def test_overlapping_holds_stop_the_clock_once():
    clock, began = Clock(), time.monotonic()
    with clock.held():
        stood = clock.now()
        with clock.held(began):
            time.sleep(0.05)
        assert clock.now() == stood
    with clock.held(began):
        assert stood <= clock.now() <= time.monotonic() - began - 0.05
