"""`agent: chat`, against model APIs and a team's own bot on loopback."""

import json

import pytest

from abtrial.agents.chat import first_request
from abtrial.gateway import session as line
from abtrial.model.results import ScoreRow, StepRow
from abtrial.model.script import Move
from abtrial.model.variant import Variant
from helpers.model_server import KEY
from helpers.running import files_holding, run_one
from helpers.talking import APIS, CHAT, Bot, completion, spoken, without_token

TOOLS = {
    "order": {
        "description": "Look up an order.",
        "parameters": {"type": "object", "properties": {"id": {"type": "string"}}},
        "fixtures": [
            {"when": {"id": "007"}, "result": {"status": "sent"}},
            {"when": {"id": 7}, "result": "No such order.", "ok": False},
        ],
    },
    "refund": {"command": "tee refund.json | grep -o 007 || { echo refused >&2; exit 1; }"},
}


@pytest.fixture(autouse=True)
def one_try(monkeypatch):
    monkeypatch.setattr(line, "TRIES", 1)


@pytest.mark.parametrize("api", APIS)
def test_tools_answer_from_fixtures_and_commands(api, tmp_path, model):
    asked = [("order", "007"), ("order", 7), ("order", "8"), ("refund", "8"), ("refund", "007")]
    model.moves = [Move(tool=tool, input={"id": id_}) for tool, id_ in asked]
    setup = {"api": api, "tools": TOOLS, "system_prompt": "Be é😀.", "settings": {"top_p": 0.5}}
    done = run_one(tmp_path, CHAT | setup)

    assert [(call.text, call.ok) for call in done.rows(StepRow, kind="call")] == [
        ('{"status": "sent"}', True),
        ("No such order.", False),
        ("There is no result for these arguments.", False),
        ("refused", False),
        ("007", True),
    ]
    assert (done.trial.ending, done.disagreements) == ("completed", [])
    assert (done.scores["turns"], done.scores["tool_errors"]) == (6, 3)
    assert '+{"id": "007"}' in done.trial.diff and spoken(done) == ["Do task 1.", "Done."]
    last = model.requests[-1]["body"]
    sent = json.dumps(last, ensure_ascii=False)
    assert last["top_p"] == 0.5
    assert all(text in sent for text in ("Be é😀.", "Look up an order.", "No such order."))


@pytest.mark.parametrize("stream", [False, True])
def test_a_reasoning_model_gets_its_tools_through_responses(stream, tmp_path, model):
    model.moves = [Move(tool="order", input={"id": "007"})]
    settings = {"reasoning_effort": "low", "max_completion_tokens": 900}
    setup = {"api": "openai", "model": "gpt-5.6-terra", "tools": TOOLS, "settings": settings}
    setup |= {"stream": stream, "system_prompt": "Be brief.", "driver": {"script": "More."}}
    done = run_one(tmp_path, CHAT | setup)

    assert (done.trial.ending, done.disagreements) == ("completed", [])
    assert spoken(done) == ["Do task 1.", "Done.", "More.", "Done."]
    assert {request["path"] for request in model.requests} == {"/v1/responses"}
    last = model.requests[-1]["body"]
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "low"}, 900)
    assert (last["instructions"], last["tools"][0]["name"]) == ("Be brief.", "order")
    assert last["input"][2]["output"] == '{"status": "sent"}' and not settings.keys() & last.keys()


@pytest.mark.parametrize(
    ("name", "setup", "route"),
    [
        ("gpt-5.6-terra", {}, "responses"),
        ("gpt-6", {}, "responses"),
        ("gpt-5.4", {"settings": {"reasoning_effort": "low"}}, "responses"),
        ("gpt-5.4", {}, "completions"),
        ("gpt-5.6-terra", {"settings": {"reasoning_effort": "none"}}, "completions"),
        ("gpt-5.6-terra", {"tools": None}, "completions"),
        ("gpt-35-turbo", {}, "completions"),
        ("llama-5.6", {}, "completions"),
    ],
)
def test_responses_is_spoken_only_where_chat_completions_refuses(name, setup, route):
    tools = {"refund": TOOLS["refund"]}
    variant = Variant(**{"name": "a", "api": "openai", "model": name, "tools": tools} | setup)
    assert first_request(variant, "Hi.")[0].endswith(route)


def test_a_model_that_never_stops_calling_ends_at_max_turns(tmp_path, model):
    model.moves = [Move(tool="order", input={"id": "007"})] * 5
    done = run_one(tmp_path, CHAT | {"tools": TOOLS, "max_turns": 2, "driver": {"script": "More."}})
    assert (done.trial.ending, len(model.requests)) == ("max_turns", 2)


def test_a_careless_model_and_server_lose_no_step(tmp_path):
    def call(name, arguments):
        return {"id": "call_0", "function": {"name": name, "arguments": arguments}}

    replies = [
        completion(None, tool_calls=[call("order", "{oops"), call("guess", "{}")]),
        completion("Wait.", tool_calls=[call("order", '{"id": "007"}')]),
        completion("It was sent."),
        completion(""),
    ]
    with Bot(lambda body: replies.pop(0)) as bot:
        setup = {"api": "openai", "base_url": bot.url, "tools": TOOLS, "driver": {"script": "And?"}}
        rules = {"rules": "r.yaml", "files": {"r.yaml": [{"name": "mute", "jq": '.final == ""'}]}}
        done = run_one(tmp_path, CHAT | setup, **rules)
    assert spoken(done, ["call", "assistant"]) == [
        "The arguments are not a JSON object.",
        "There is no such tool.",
        "Wait.",
        '{"status": "sent"}',
        "It was sent.",
        "",
    ]
    assert (done.trial.ending, done.scores["turns"], done.scores["mute"]) == ("completed", 4, 1)


@pytest.mark.parametrize(("served", "disputed"), [("org/small@main", False), ("org/large", True)])
def test_a_server_that_answers_with_another_model_is_a_finding(served, disputed, tmp_path):
    with Bot(lambda body: (200, completion("Hello.")[1] | {"model": served})) as bot:
        setup = {"model": "org/small", "api": "openai", "base_url": bot.url}
        assert bool(run_one(tmp_path, CHAT | setup).disagreements) == disputed


def test_a_rehearsal_calls_a_tool_and_plays_the_driver(tmp_path):
    setup = CHAT | {"tools": TOOLS, "driver": {"model": "claude-haiku-5-5"}}
    variants = {"a": {}, "b": {"tools": None, "model": None, "http": {}, "base_url": "http://bot"}}
    done = run_one(tmp_path, setup, rehearse=True, variants=variants)
    assert done.endings == ["completed"] * 2
    assert [s.value for s in done.rows(ScoreRow, check_name="user_turns")] == [2, 2]
    assert spoken(done, ["call"]) == ['{"status": "sent"}']


def test_an_own_bot_gets_its_own_body_and_key(tmp_path, monkeypatch, data):
    monkeypatch.setenv("BOT_KEY", KEY)
    body = {"user": {"id": "u-${session}"}, "q": "${message}", "past": "${messages}", "n": 1}
    http = {"body": body, "reply": "out.0.text", "key_header": "X-Bot-Key"}
    with Bot(lambda body: (201, {"out": [{"text": f"Reply {len(body['past'])}"}]})) as bot:
        setup = {"agent": "chat", "base_url": f"{bot.url}/ask/?v=2", "key_env": "BOT_KEY"}
        done = run_one(tmp_path, setup | {"http": http, "driver": {"script": '"${session}'}})

    assert (done.trial.ending, done.disagreements) == ("completed", [])
    assert spoken(done) == ["Do task 1.", "Reply 1", '"${session}', "Reply 3"]
    first, second = bot.requests
    assert (first["path"], first["headers"]["x-bot-key"]) == ("/ask/?v=2", KEY)
    assert without_token(first["body"]["q"]) == "Do task 1." and first["body"]["n"] == 1
    assert second["body"]["q"] == '"${session}'
    assert first["body"]["user"] == second["body"]["user"] == {"id": f"u-{done.trial.session_id}"}
    assert len(done.exchanges) == 2 and not files_holding(KEY, data)
    assert done.scores["cost_usd"] is None and done.scores["output_tokens"] is None
    assert done.scores["tool_calls"] is None and done.scores["tool_errors"] is None


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    "fault", [(500, b"oops"), (200, b"<html>"), (200, {"output": []}), (200, [1]), None, "down"]
)
def test_a_failing_endpoint_is_no_score_and_the_trial_resumes(own, fault, tmp_path):
    healthy = (200, {"reply": "Hello."}) if own else completion("Hello.")
    answers = [healthy, fault, healthy, healthy]
    with Bot(lambda body: answers.pop(0)) as bot:
        setup = {"agent": "chat", "http": {}} if own else CHAT | {"api": "openai"}
        setup |= {"base_url": bot.url, "driver": {"script": "More."}}
        if fault == "down":
            bot.__exit__()
        done = run_one(tmp_path, setup, limits={"attempts": 1, "idle_s": 4, "timeout_s": 4})
        assert (done.trial.ending, done.scores["user_turns"]) == ("infra_error", None)
        assert "endpoint" in done.trial.reason and done.trial.reason in done.stopped
        if fault != "down":
            assert "Hello." in done.stdout
            assert (done.resume().trial.ending, done.scores["user_turns"]) == ("completed", 2)


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        ((404, b"no such page"), "variant_error"),
        ((422, b"`q` is required"), "variant_error"),
        ((400, b"over the context length"), "agent_error"),
    ],
)
def test_a_variant_that_is_refused_outright_stops_the_run(answer, ending, tmp_path):
    with Bot(lambda body: answer) as bot:
        done = run_one(tmp_path, {"agent": "chat", "http": {}, "base_url": bot.url})
    assert done.trial.ending == ending and answer[1].decode() in done.trial.reason


def test_the_judge_can_be_an_openai_compatible_endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    scored = {"kind": {"score": "1", "rationale": "See step 2.", "steps": [2]}}
    rubric = [{"name": "kind", "type": "binary", "rubric": "1 if kind, else 0."}]
    with Bot(lambda body: completion(json.dumps(scored))) as bot:
        done = run_one(
            tmp_path,
            {"agent": "command", "command": "cat", "augment": {"command": "echo garbled"}},
            judge={"model": "m", "api": "openai", "base_url": bot.url, "key_env": "JUDGE_KEY"},
            rubric="rubric.yaml",
            files={"rubric.yaml": rubric},
            prices={"m": {"input": 1, "output": 10}},
        )
    [asked] = bot.requests
    assert (asked["path"], asked["headers"]["authorization"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
    )
    assert "The user said: Do task 1." in json.dumps(asked["body"])
    assert (done.scores["kind"], done.trial.judge_spend_usd) == (1, pytest.approx(0.002))
