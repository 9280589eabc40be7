"""Whose fault a failure is, how long it is waited for, and what it may not leak."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from abtrial.errors import InputError
from abtrial.gateway import session as gateway_session
from abtrial.importers.harbor_trial import trial_entry
from abtrial.model.endpoint import Endpoint
from abtrial.model.failures import classify, is_own_fault
from abtrial.model.run import OWN_FAILURES
from abtrial.providers.anthropic import Anthropic
from abtrial.providers.eventstream import as_error
from abtrial.providers.openai import OpenAI
from helpers.model_server import KEY, drip
from helpers.running import files_holding
from helpers.talking import Bot

BAD = "invalid_request_error"


def amazon(exception, message):
    return as_error(exception, json.dumps({"Message": message}))["error"]


ERRORS = [
    (400, {"type": BAD, "message": "Words that nobody has seen."}, "rejected"),
    (422, {"message": "`q` is required"}, "rejected"),
    (404, {"type": BAD, "param": "input", "message": "No such item."}, "rejected"),
    (200, {"type": BAD}, "rejected"),
    (400, {"type": BAD, "message": "Output blocked by content filtering policy"}, "filtered"),
    (200, {"type": BAD, "message": "Output blocked by content filtering policy"}, "filtered"),
    (400, {"code": "content_filter"}, "filtered"),
    (400, {"code": "context_length_exceeded"}, "too_long"),
    (413, {}, "too_long"),
    (429, {"message": "Request too large for this model's tokens per minute"}, "too_long"),
    (429, {"message": "Extra usage is required for long context requests"}, "too_long"),
    (429, {"type": "rate_limit_error", "message": "It would exceed the limit"}, "rate_limit"),
    (400, {"type": "overloaded_error"}, "rate_limit"),
    (200, {"type": "overloaded_error", "message": "See our usage policy."}, "rate_limit"),
    (200, {"code": 502}, "outage"),
    (500, {"message": "the context window service is down"}, "outage"),
    (301, {}, "outage"),
    (404, {"type": "not_found_error", "message": "model: old"}, "unavailable"),
    (400, {"code": "model_not_found"}, "unavailable"),
    (400, {"message": "The model `old` has been deprecated"}, "unavailable"),
    (429, {"code": "insufficient_quota"}, "key"),
    (400, {"type": BAD, "message": "Your credit balance is too low"}, "key"),
    (401, {"message": "prompt is too long"}, "key"),
    (400, {"type": BAD, "message": "This organization has been disabled."}, "key"),
    (400, {"type": BAD, "message": "The anthropic-workspace-id header is required."}, "key"),
    (400, {"type": BAD, "message": "API key expired. Please renew the API key."}, "key"),
    (400, {"type": BAD, "message": "You have reached your specified API usage limits"}, "key"),
    (429, {"message": "Slow down, or add billing details to raise your limit."}, "rate_limit"),
    (400, {"type": BAD, "message": "tools.0: no such field `billing`"}, "rejected"),
    (400, {"message": "1 error: [{'input': 'Why is my API key invalid?'}]"}, "rejected"),
    (400, {"type": "budget_exceeded", "message": "Budget has been exceeded!"}, "key"),
    (403, amazon("AccessDeniedException", "Bearer Token has expired"), "key"),
    (403, amazon("UnrecognizedClientException", "Who?"), "key"),
    (400, amazon("ServiceQuotaExceededException", "Try again later."), "rate_limit"),
    (400, amazon("ValidationException", "max_tokens: too large"), "rejected"),
    (400, amazon("ValidationException", "Use with on-demand throughput isn't on"), "unavailable"),
    (200, {"code": "bio_policy"}, "filtered"),
    (200, {"code": "misalignment_policy_violation"}, "filtered"),
    (400, {"type": BAD, "code": "image_content_policy_violation"}, "filtered"),
]


@pytest.mark.parametrize(("status", "error", "kind"), ERRORS)
def test_status_and_type_come_before_wording(status, error, kind):
    assert classify(status, json.dumps({"error": error}), {}) == kind


@pytest.mark.parametrize(("status", "error", "kind"), [row for row in ERRORS if row[0] >= 400])
def test_a_transcripts_error_is_blamed_as_the_gateway_would_blame_it(status, error, kind):
    message = f"API Error: {status} {json.dumps({'type': 'error', 'error': error})}"
    assert is_own_fault(message) == (kind in OWN_FAILURES)


@pytest.mark.parametrize(
    ("exception", "message", "ending"),
    [
        ("BadRequestError", "This organization has been disabled.", "infra_error"),
        ("BadRequestError", "messages: roles must alternate", "agent_error"),
        ("UnknownApiError", 'API Error: 400 {"type": "overloaded_error"}', "infra_error"),
        ("NotFoundError", "No such model.", "infra_error"),
        ("ContextWindowExceededError", "It printed: credit balance", "agent_error"),
        ("FileNotFoundError", "It printed: credit balance", "agent_error"),
    ],
)
def test_so_is_an_error_that_harbor_recorded(exception, message, ending, tmp_path):
    fault = {"exception_type": exception, "exception_message": message}
    result = {"exception_info": fault, "reward_valid": True}
    assert trial_entry("a", "s", tmp_path, result).ending == ending


@given(st.sampled_from([500, 502, 503, 504]), st.text() | st.just('{"error": [{"code": {}}]}'))
def test_no_words_make_an_outage_the_variants(status, body):
    assert classify(status, body, {}) == "outage"


@pytest.mark.parametrize(
    ("provider", "reply", "stop"),
    [
        (Anthropic, {"type": "message_delta", "delta": {"stop_reason": "refusal"}}, "refused"),
        (OpenAI, {"choices": [{"message": {"refusal": "No"}, "finish_reason": "stop"}]}, "refused"),
        (OpenAI, {"choices": [{"delta": {}, "finish_reason": "content_filter"}]}, "filtered"),
        (OpenAI, {"output": [{"content": [{"type": "refusal"}]}]}, "refused"),
        (OpenAI, {"output": [], "incomplete_details": {"reason": "content_filter"}}, "filtered"),
    ],
)
def test_a_refusal_is_read_from_the_stop_reason(provider, reply, stop):
    meter = provider.meter()
    meter.read(json.dumps(reply).encode())
    assert (meter.stop, meter.error) == (stop, "")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ((429, "Limit reached.", {"x-should-retry": "false"}), "exhausted"),
        ((429, "Request too large for the limit per minute."), "too_long"),
    ],
)
def test_a_429_that_cannot_lift_is_passed_on_and_pauses_nobody(fault, kind, session, model):
    model.fault = lambda number, body: fault
    reply = session.post()
    assert (reply.status_code, reply.headers["x-should-retry"]) == (429, "false")
    assert [e.failure for e in session.logged()] == [kind] and not session.gateway.resume_at


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_count_of_tokens_that_fails_is_that_routes_failure(status, session, model, monkeypatch):
    monkeypatch.setattr(gateway_session, "TRIES", 1)
    model.fault = lambda number, body: status if number == 1 else None
    assert session.post("/v1/messages/count_tokens").is_error
    assert not (session.gateway.stopped or session.failure or session.faults)
    assert session.post().status_code == 200


@pytest.mark.parametrize("first", [429, 500])
def test_a_passing_failure_does_not_excuse_a_malformed_request(first, session, model):
    model.fault = lambda number, body: first if number == 1 else 400
    session.post()
    assert (session.failure, session.rejection.kind) == (None, "rejected")


def test_a_count_of_tokens_mends_no_failure(session, model):
    model.fault = lambda number, body: 404 if number == 1 else None
    session.post(), session.post("/v1/messages/count_tokens")
    assert session.failure.kind == "unavailable" and not session.answered


def test_a_403_blames_the_key_only_if_it_never_worked(connect, model):
    model.fault = lambda number, body: None if number == 2 else 403
    refused, working = connect(), connect()
    assert refused.post().status_code == 402 and "refused the key" in refused.gateway.stopped
    assert [working.post().status_code for _ in range(2)] == [200, 403]
    assert not working.gateway.stopped


def test_a_403_ends_the_attempt_and_stops_the_run_if_the_next_attempt_meets_it(session, model):
    model.fault = lambda number, body: None if number == 1 else 403
    session.post(), session.post()
    assert list(session.faults) == ["infra_error"] and not session.gateway.stopped
    session.next_attempt().post()
    assert "refused the key" in session.gateway.stopped


def test_a_firewall_that_refuses_some_content_does_not_stop_the_run(session, model):
    model.fault = lambda number, body: 403 if body["messages"] else None
    for attempt in (session, session.next_attempt()):
        assert [attempt.post(messages=said).status_code for said in ([], ["x"])] == [200, 403]
    assert not session.gateway.stopped


def test_a_denial_is_not_the_agents_fault_before_the_key_is_known_to_work(session, model):
    model.fault = lambda number, body: 403
    session.post(model="its-own-choice")
    assert (session.failure.kind, session.rejection) == ("unavailable", None)


def test_a_model_that_the_agent_made_up_is_its_own_fault(session, model):
    model.fault = lambda number, body: 404
    session.post(model="made-up"), session.post()
    assert [e.failure for e in session.logged()] == ["rejected", "unavailable"]


@pytest.mark.parametrize(
    ("opening", "beat"),
    [
        (b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n", b"\n"),
        (b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n", b": alive\n\n"),
        (b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n", b'data: {"type":"ping"}\n'),
        (b"HTTP/1.0 500 Oops\r\n\r\n", b" "),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
    ],
)
def test_keep_alive_bytes_do_not_keep_a_request_alive(opening, beat, connect, model, monkeypatch):
    monkeypatch.setattr(gateway_session, "TRIES", 1)
    model.fault = lambda number, body: drip(opening, beat)
    session, began = connect(limits={"idle_s": 0.3}), time.monotonic()
    session.post()
    assert time.monotonic() - began < 5 and session.failure.kind in ("unanswered", "cut")


def test_streams_that_are_always_cut_end_the_attempt(session, model, monkeypatch):
    monkeypatch.setattr(gateway_session, "CUTS_IN_A_ROW", 3)
    model.fault = lambda number, body: "cut"
    for _ in range(3):
        assert not session.faults
        session.post(stream=True)
    assert list(session.faults) == ["infra_error"]


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("padding", [0, 150, 440])
def test_a_quoted_key_reaches_neither_agent_nor_log(status, padding, session, model, data):
    model.fault = lambda number, body: (status, "x" * padding + KEY)
    told = session.post().text
    assert "[redacted]" in told and KEY[:10] not in told and not files_holding(KEY[:10], data)


def test_headers_are_sent_and_their_variables_are_kept_secret(connect, model, monkeypatch, data):
    monkeypatch.setenv("TENANT", "tenant-0123456789")
    session = connect(headers={"X-Tenant": "id ${TENANT}", "anthropic-beta": "ours"})
    model.fault = lambda number, body: (400, "No such tenant-0123456789.")
    reply = session.client().post(
        "http://gateway/v1/messages", json={}, headers={"anthropic-beta": "theirs"}
    )
    sent = model.requests[0]["headers"]
    assert (sent["x-tenant"], sent["anthropic-beta"]) == ("id tenant-0123456789", "theirs,ours")
    assert "tenant-0" not in reply.text and not files_holding("tenant-0", data)
    monkeypatch.delenv("TENANT")
    with pytest.raises(InputError, match="`headers` names TENANT, which is not set"):
        connect(headers={"X-Tenant": "${TENANT}"})


def test_a_bot_gets_its_headers(connect):
    with Bot(lambda body: (200, {"reply": "Hi."})) as bot:
        session = connect(agent="chat", http={}, base_url=bot.url, headers={"X-Team": "a"})
        session.post("/v1/chat/completions", messages=[{"role": "user", "content": "Hi."}])
    assert bot.requests[0]["headers"]["x-team"] == "a"


@pytest.mark.parametrize(
    "headers", [{"a": "b\r\nc: d"}, {"a: b": "c"}, {"Host": "other"}, {"a": "${NOT CLOSED"}]
)
def test_a_header_that_cannot_be_sent_is_refused(headers):
    with pytest.raises(ValidationError, match="header"):
        Endpoint(headers=headers)


def test_a_key_that_needs_a_workspace_is_told_of_headers(session, model):
    model.fault = lambda number, body: (400, "This key needs the anthropic-workspace-id header.")
    session.post()
    assert "`headers: {anthropic-workspace-id: ID}`" in session.gateway.stopped


@pytest.mark.parametrize("value", ["test", "2026", "Password", "a1"])
def test_a_secret_that_is_ordinary_text_is_refused(value, connect, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", value)
    with pytest.raises(InputError, match="DB_PASSWORD, whose value is a word"):
        connect(secrets=["DB_PASSWORD"])
