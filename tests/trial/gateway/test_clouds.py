"""Bedrock, Vertex and Foundry, against stand-ins on loopback. No vendor is called."""

import json
import sys
from contextlib import ExitStack

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.errors import InputError
from abtrial.model.script import Move
from abtrial.providers import eventstream
from abtrial.providers.anthropic import Anthropic
from abtrial.providers.bedrock_ids import profiles_for
from abtrial.providers.provider import Question
from helpers.clouds import AWS_ID, AWS_SECRET, CLOUDS, FOUNDRY_KEY, Cloud, frame
from helpers.experiments import write_files
from helpers.model_server import KEY
from helpers.running import files_holding, run_one

RUBRIC = {
    "dimensions": [
        {"name": "clear", "type": "binary", "description": "Is it clear?", "rubric": "Read it."}
    ]
}
JUDGED = {"rubric": "rubric.yaml", "files": {"rubric.yaml": RUBRIC}}


@pytest.fixture
def open_cloud(model, tmp_path, monkeypatch):
    def start(kind):
        cloud = stack.enter_context(Cloud(kind, model, tmp_path))
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        for name, value in cloud.environment.items():
            monkeypatch.setenv(name, value)
        return cloud

    with ExitStack() as stack:
        yield start


@pytest.mark.docker
@pytest.mark.parametrize("kind", CLOUDS)
def test_claude_code_and_the_judge_finish_a_trial(kind, open_cloud, model, tmp_path, data):
    cloud = open_cloud(kind)
    model.moves = [Move(tool="Bash", input={"command": "env; echo made > made.txt"})]
    setup = {"agent": "claude-code", "provider": kind}
    done = run_one(tmp_path, setup, "docker", judge={"provider": kind}, **JUDGED)

    assert (done.trial.ending, done.disagreements, cloud.refusals) == ("completed", [], [])
    assert "+made" in done.trial.diff and done.scores["clear"] is not None
    answered = [e for e in done.exchanges if e.kind == "model"]
    assert [(e.role, e.request_id) for e in answered] == [
        ("agent", "req-1"),
        ("agent", "req-2"),
        ("judge", "req-3"),
    ]
    assert done.scores["cost_usd"] == pytest.approx(sum(e.cost_usd for e in answered[:2])) != 0
    assert f"CLAUDE_CODE_USE_{kind.split('-')[-1].upper()}=1" in done.stdout
    assert "[redacted]" not in done.stdout
    for secret in (AWS_ID, AWS_SECRET, FOUNDRY_KEY, "ya29.", "made-up-session-token"):
        assert not files_holding(secret, data)


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_chat_agent_and_its_driver_need_no_dialect(kind, open_cloud, model, tmp_path):
    cloud, model.moves = open_cloud(kind), [Move(say="Hello.")]
    endpoint = {"model": "claude-haiku-4-5-20251001", "provider": kind}
    done = run_one(tmp_path, {"agent": "chat", "driver": endpoint | {"max_turns": 2}} | endpoint)
    assert (done.trial.ending, cloud.refusals) == ("completed", [])
    assert {e.role for e in done.exchanges} == {"agent", "driver"} and done.scores["cost_usd"] > 0
    named = {"bedrock": "/eu.anthropic.claude-haiku-4-5-20251001-v1:0/", "vertex": "-4-5@20251001:"}
    assert named.get(kind, "/anthropic/v1/messages") in cloud.paths[0]


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_rehearsal_needs_no_credential(kind, tmp_path):
    setup = {"agent": "chat", "model": "claude-sonnet-5-6", "provider": kind}
    done = run_one(tmp_path, setup, rehearse=True, judge={"provider": kind}, **JUDGED)
    assert done.trial.ending == "completed" and done.scores["clear"] is not None


@pytest.mark.parametrize("kind", CLOUDS)
def test_tokens_are_counted_and_the_cap_holds(kind, open_cloud, connect):
    cloud, session = open_cloud(kind), connect({"trial_budget_usd": 1e-6}, provider=kind)
    assert session.post("/v1/messages/count_tokens").json() == {"input_tokens": 7}
    assert [session.post(stream=True).status_code for _ in range(2)] == [200, 400]
    assert len(cloud.paths) == 2 and "budget" in session.faults


def test_an_inference_profile_is_signed_with_its_slash(open_cloud, connect):
    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2"
    cloud, session = open_cloud("bedrock"), connect(provider="bedrock", model=arn)
    assert session.post(model=arn).status_code == 200 and cloud.paths == [f"/model/{arn}/invoke"]


@pytest.mark.parametrize(
    ("asked", "region", "sent"),
    [
        ("claude-sonnet-5-6", "ap-northeast-1", "jp.anthropic.claude-sonnet-5-6"),
        ("apac.anthropic.claude-sonnet-5-6", "ap-southeast-2", "au.anthropic.claude-sonnet-5-6"),
        ("apac.anthropic.claude-opus-4-6-v1", "ap-south-1", "global.anthropic.claude-opus-4-6-v1"),
        ("claude-opus-4-6", "us-east-1", "us.anthropic.claude-opus-4-6-v1"),
        ("claude-haiku-4-5", "eu-west-1", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-sonnet-4-0", "ap-south-1", "apac.anthropic.claude-sonnet-4-20250514-v1:0"),
        ("global.anthropic.claude-opus-5", "ap-northeast-1", "global.anthropic.claude-opus-5"),
        ("apac.anthropic.claude-declared", "ap-northeast-1", "apac.anthropic.claude-declared"),
    ],
)
def test_bedrocks_ids_are_resolved_on_the_host(asked, region, sent):
    assert profiles_for(asked, region, "apac.anthropic.claude-declared")[0] == sent


@pytest.fixture
def in_tokyo(connect, monkeypatch):
    """Gives a session on Bedrock, which answers with `answer(request)`."""
    monkeypatch.setenv("AWS_REGION", "ap-northeast-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)

    def make(answer, **setup):
        session = connect(provider="bedrock", base_url="http://127.0.0.1:9", **setup)
        session.sent = []
        session.gateway.send = lambda request: session.sent.append(request) or answer(request)
        return session

    return make


def answered(request):
    return httpx2.Response(
        200, json={"type": "message", "content": [], "usage": {"input_tokens": 1}}
    )


def raised(status, exception, message):
    return httpx2.Response(
        status, headers={"x-amzn-errortype": exception}, json={"Message": message}
    )


def test_a_model_with_no_profile_in_the_country_is_asked_for_globally(in_tokyo):
    def only_global(request):
        if "/global." in request.url.path:
            return answered(request)
        return raised(400, "ValidationException", "The provided model identifier is invalid.")

    session = in_tokyo(only_global)
    assert [session.post().status_code for _ in range(2)] == [200, 200]
    areas = [request.url.path.split(".")[0] for request in session.sent]
    assert areas == ["/model/jp", "/model/global", "/model/global"]


@pytest.mark.parametrize(
    ("body", "merged"), [({}, ["header", "ours"]), ({"anthropic_beta": ["body"]}, ["body", "ours"])]
)
def test_the_experiments_betas_join_the_clients_in_the_body(body, merged, in_tokyo):
    session = in_tokyo(answered, headers={"Anthropic-Beta": "ours"})
    url = "http://gateway/model/claude-sonnet-5-6/invoke"
    session.client().post(url, json=body, headers={"anthropic-beta": "header"})
    assert json.loads(session.sent[0].content)["anthropic_beta"] == merged


@pytest.mark.parametrize("message", ["Bearer Token has expired", "Words that nobody has seen."])
@pytest.mark.parametrize("answers", [0, 1])
def test_a_denied_key_stops_the_run_under_claude_codes_id_too(answers, message, in_tokyo):
    def expiring(request):
        denied = raised(403, "AccessDeniedException", message)
        return answered(request) if len(session.sent) <= answers else denied

    session = in_tokyo(expiring)
    for _ in range(answers + 1):
        session.post(model="apac.anthropic.claude-sonnet-5-6")
    assert "refused the key" in session.gateway.stopped and list(session.faults) == ["interrupted"]


@pytest.mark.parametrize("stream", [False, True])
def test_our_own_requests_use_the_api_version_that_agents_use(stream, session, model):
    model.moves = [Move(say="Hello.")]
    said = [{"role": "user", "content": "Hi."}]
    question = Question("claude-haiku-4-5", "", said, settings={"temperature": 0.7}, stream=stream)
    assert Anthropic.ask(question, session.client()) == ("Hello.", "complete")
    [sent] = model.requests
    assert sent["headers"].get_all("anthropic-version") == ["2023-06-01"]
    assert sent["body"]["temperature"] == 0.7


def test_a_wrong_signature_stops_the_run(open_cloud, connect):
    cloud, session = open_cloud("bedrock"), connect(provider="bedrock")
    cloud.secret = "another"
    assert session.post().status_code == 402 and cloud.refusals == ["credential"]
    assert "your AWS credentials" in session.gateway.stopped


def test_a_token_that_google_no_longer_takes_is_renewed(open_cloud, connect):
    cloud, session = open_cloud("vertex"), connect(provider="vertex")
    assert [session.post().status_code for _ in range(2)] == [200, 200] and len(cloud.tokens) == 1
    cloud.tokens.append("someone else's")
    assert session.post().status_code == 200 and len(cloud.tokens) == 3
    assert session.gateway.redact.text(cloud.tokens[-1]) == "[redacted]"


def test_aws_credentials_are_fetched_again_as_they_near_their_end(
    open_cloud, connect, tmp_path, monkeypatch
):
    cloud = open_cloud("bedrock")
    issue = f"""
import datetime, json, pathlib
soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=2)
secret = pathlib.Path(__file__).with_name("secret").read_text()
print(json.dumps(dict(Version=1, AccessKeyId="{AWS_ID}", SecretAccessKey=secret, Expiration=soon.isoformat())))
"""  # noqa: E501
    config = f"[default]\ncredential_process = {sys.executable} {tmp_path}/issue.py\n"
    write_files(tmp_path, {"issue.py": issue, "config": config, "secret": AWS_SECRET})
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    session = connect(provider="bedrock")
    cloud.secret = "the-next-secret-0123456789"
    (tmp_path / "secret").write_text(cloud.secret)
    assert session.post().status_code == 200 and not cloud.refusals


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frames: frames[:-2],
        lambda frames: [*frames[:2], frames[2][:-1] + b"?", *frames[3:]],
        lambda frames: [
            frames[0],
            frame(b"{}", message_type="exception", exception_type="modelStreamErrorException"),
        ],
    ],
    ids=["cut", "damaged", "exception"],
)
def test_a_broken_event_stream_is_the_infrastructures_failure(spoil, open_cloud, connect):
    cloud, session = open_cloud("bedrock"), connect(provider="bedrock")
    cloud.after_frames = spoil
    session.client().post(
        "http://gateway/model/claude-sonnet-5-6/invoke-with-response-stream", json={}
    )
    assert session.failure.kind == "cut" and not session.answered


@given(st.lists(st.text(), max_size=5), st.integers(1, 40))
def test_events_survive_framing_however_they_are_cut(texts, size):
    events = [{"type": "content_block_delta", "delta": {"text": text}} for text in texts]
    sent = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()

    def pieces(whole):
        return [whole[start : start + size] for start in range(0, len(whole), size)]

    framed = b"".join(eventstream.to_frames(pieces(sent)))
    assert b"".join(eventstream.to_events(pieces(framed))) == sent


@pytest.mark.parametrize(
    ("kind", "unset", "named"),
    [
        ("bedrock", ["AWS_REGION"], "AWS_REGION"),
        ("bedrock", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "AWS_PROFILE"),
        ("vertex", ["ANTHROPIC_VERTEX_PROJECT_ID"], "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("foundry", ["ANTHROPIC_FOUNDRY_BASE_URL"], "ANTHROPIC_FOUNDRY_RESOURCE"),
        ("foundry", ["ANTHROPIC_FOUNDRY_API_KEY"], "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
def test_what_is_missing_is_named_before_a_run(
    kind, unset, named, open_cloud, tmp_path, monkeypatch
):
    open_cloud(kind)
    for name in unset:
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match=named):
        run_one(tmp_path, {"agent": "claude-code", "provider": kind})


def test_a_key_command_is_run_again_when_its_key_is_refused(connect, model, tmp_path):
    (tmp_path / "key").write_text("an-old-key-0123456789\n")
    command = ["cat", str(tmp_path / "key")]
    session = connect(key_command=command, base_url=f"{model.url}?api-version=7")
    (tmp_path / "key").write_text(KEY)
    assert session.post().status_code == 200 and len(session.logged()) == 1
    assert [request["path"] for request in model.requests] == ["/v1/messages?api-version=7"] * 2
    assert session.gateway.redact.text(KEY) == "[redacted]"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo Sign in first. >&2; exit 3", "exited with 3: Sign in first."),
        ("printf 'Welcome\\nkey'", "nothing else"),
        (["no-such-program"], "cannot be started"),
    ],
)
def test_a_key_command_that_fails_says_why(command, message, connect):
    with pytest.raises(InputError, match=message):
        connect(key_command=command)


def test_the_judge_calls_a_tool_where_a_schema_is_refused(model, tmp_path):
    refusal = (400, "output_config.format: Extra inputs are not permitted")
    model.fault = lambda number, body: refusal if "output_config" in body else None
    done = run_one(tmp_path, {"agent": "command", "command": ["cat"]}, judge={}, **JUDGED)
    assert done.scores["clear"] is not None and len(model.requests) == 2
