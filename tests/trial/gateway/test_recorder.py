"""`transcript: gateway`: real requests through the gateway, recorded and read again."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.gateway.recorder import Recorder
from abtrial.model.script import Move
from abtrial.providers.messages import reply_blocks, request_blocks
from abtrial.transcript.requests import read_requests
from abtrial.transcript.source import TranscriptSource
from helpers.model_server import KEY

ROUTES = ["/v1/messages", "/v1/responses", "/v1/chat/completions"]
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


class Talk:
    """An agent's side of one history, in the wire format of a route."""

    def __init__(self, session, route, prompt="Go."):
        self.session, self.route, self.history = (
            session,
            route,
            [{"role": "user", "content": prompt}],
        )

    def ask(self, tools=True):
        tool = {
            "name": "bash",
            "input_schema" if "messages" in self.route else "parameters": SCHEMA,
        }
        tool = {"type": "function", "function": tool} if "chat" in self.route else tool
        body = {"input" if "responses" in self.route else "messages": self.history}
        reply = self.session.post(self.route, tools=[tool] * tools, **body).json()
        if "choices" in reply:
            self.history.append(reply["choices"][0]["message"])
        else:
            self.history += reply.get("output") or [
                {"role": "assistant", "content": reply["content"]}
            ]
        return self

    def result(self, text):
        last = self.history[-1]
        if "chat" in self.route:
            said = {"role": "tool", "tool_call_id": last["tool_calls"][0]["id"], "content": text}
        elif "responses" in self.route:
            said = {"type": "function_call_output", "call_id": last["call_id"], "output": text}
        else:
            part = {
                "type": "tool_result",
                "tool_use_id": last["content"][-1]["id"],
                "content": text,
            }
            said = {"role": "user", "content": [part]}
        self.history.append(said)
        return self


@pytest.fixture
def recording(connect, tmp_path):
    def start(route):
        session = connect(api="anthropic" if "messages" in route else "openai")
        session.file = tmp_path / "requests.jsonl"
        session.recorder = Recorder(session.file, session.gateway.redact)
        session.read = lambda: read_requests(TranscriptSource([(None, session.file.read_text())]))
        return session

    return start


def bash(command):
    return Move(tool="Bash", input={"command": command})


@pytest.mark.parametrize("route", ROUTES)
def test_each_wire_format_gives_the_same_steps(route, recording, model):
    model.moves, session = [bash("ls"), bash("ls"), bash("make")], recording(route)
    talk = Talk(session, route).ask().result(f"exit code 0\n{KEY}").ask().result("exit code 0")
    Talk(session, route, "Give this a title.").ask(tools=False)
    talk.ask().result('{"returncode": 2}').ask()
    steps = [(s.kind, s.tool, s.input.get("command"), s.ok) for s in session.read().steps]
    assert steps == [
        ("user", "", None, None),
        ("call", "Bash", "ls", True),
        ("call", "Bash", "ls", True),
        ("call", "Bash", "make", False),
        ("assistant", "", None, None),
    ]
    assert KEY not in session.file.read_text()


def test_a_history_begun_during_a_call_is_a_subagents(recording, model):
    route = ROUTES[2]
    model.moves, session = [bash("ls")], recording(route)
    main = Talk(session, route).ask()
    Talk(session, route, "Look around.").ask().result("a").ask()
    main.result("b").ask()
    outer, inner = session.read().calls
    assert (outer.subagent, outer.text, inner.subagent, inner.text) == ("", "b", outer.call_id, "a")


def test_what_is_stored_grows_with_the_session_and_not_with_its_square(recording, model):
    model.moves, session, sizes = [bash("ls")] * 40, recording(ROUTES[2]), []
    talk = Talk(session, ROUTES[2])
    for _ in range(40):
        talk.ask().result("x" * 1000)
        sizes.append(session.file.stat().st_size)
    assert sizes[-1] < 2.1 * sizes[19] and len(session.read().calls) == 40


def test_an_agent_that_asked_nothing_has_no_steps_to_pass_on(recording):
    session = recording(ROUTES[0])
    session.file.touch()
    assert "no_requests" in session.read().flags


VOCABULARY = """
type role content messages input output choices delta message tool_calls function index id name
arguments text tool_use tool_result assistant tool content_block item response new request reply
kind call result first tools abtrial.request
"""
WORDS = st.sampled_from(VOCABULARY.split())
ANY = st.recursive(
    WORDS | st.none() | st.integers(-1, 10**12) | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=6),
)


@given(st.lists(st.dictionaries(WORDS, ANY), max_size=4), st.sampled_from(ROUTES))
def test_no_json_makes_a_reader_raise(events, route):
    blocks = reply_blocks(route, events) + [b for event in events for b in request_blocks(event)]
    assert all(isinstance(block.text, str) for block in blocks)
    lines = "\n".join(json.dumps(event | {"type": "abtrial.request"}) for event in events)
    assert read_requests(TranscriptSource([(None, lines)])).format == "gateway"
