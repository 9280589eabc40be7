import json

import pytest

from abtrial.gateway.token import RandomToken


@pytest.mark.parametrize("prompt", ["Fix it.", "/etc/hosts is wrong", "Use /review"])
def test_it_ends_an_ordinary_prompt_and_requests_are_left_alone(prompt):
    token = RandomToken()
    assert token.add_to_prompt(prompt, calls_model=True) == f"{prompt}\n\n[ref {token.value}]"
    body = b'{"messages": [{"role": "user", "content": "x"}]}'
    assert token.add_to_request(body) == body


@pytest.mark.parametrize(
    ("field", "history", "kind"),
    [
        (
            "messages",
            [{"role": "system", "content": "s"}, {"role": "user", "content": "x"}],
            "text",
        ),
        (
            "input",
            [{"role": "user", "content": [{"type": "input_text", "text": "x"}]}],
            "input_text",
        ),
        ("input", "x", "input_text"),
    ],
)
def test_after_a_slash_command_it_goes_in_the_requests(field, history, kind):
    token = RandomToken()
    assert token.add_to_prompt("/p:review a.py", calls_model=True) == "/p:review a.py"
    sent = json.loads(token.add_to_request(json.dumps({field: history}).encode()))
    blocks = [{"type": kind, "text": "x"}, {"type": kind, "text": f"[ref {token.value}]"}]
    assert sent[field][-1] == {"role": "user", "content": blocks}


@pytest.mark.parametrize("body", [b"", b"[]", b'{"messages": 1}', b'{"messages": [1, {}]}'])
def test_a_malformed_request_is_passed_on_for_the_gateway_to_judge(body):
    token = RandomToken()
    token.add_to_prompt("/review", calls_model=True)
    assert token.add_to_request(body) == body


def test_a_bots_slash_command_stays_as_it_is():
    token = RandomToken()
    assert token.add_to_prompt("/start", calls_model=False) == "/start"
    body = b'{"messages": [{"role": "user", "content": "/start"}]}'
    assert token.add_to_request(body) == body
