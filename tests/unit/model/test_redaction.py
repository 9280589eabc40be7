"""What of a definition may leave its run's folder."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.model.redaction import (
    has_hidden_values,
    redact,
    redact_file,
    redact_text,
    written_credentials,
)
from abtrial.model.variant import Variant

PLACES = [
    {"env": {"ANY_NAME": "MARK"}},
    {"headers": {"X-Team": "MARK ${TEAM}"}},
    {"base_url": "https://example.org/v1?key=MARK"},
    {"base_url": "https://example.org/v1?MARK"},
    {"base_url": "https://example.org/hook/MARK0123456789abcdefgh/chat"},
    {"key_command": "echo MARK"},
    {"mcp": {"s": {"command": "npx", "args": ["MARK"], "env": {"A": "MARK"}}}},
    {"mcp": {"s": {"type": "http", "url": "https://example.org/MARK", "headers": {"A": "MARK"}}}},
    {"settings": {"env": {"A": "MARK"}, "apiKeyHelper": "echo MARK"}},
    {"settings": {"mcp_servers": {"s": {"url": "https://example.org/MARK"}}}},
    {"settings": {"model_providers": {"p": {"http_headers": {"A": "MARK"}}}}},
    {"settings": {"hooks": [{"command": "curl -u me:MARK https://example.org"}]}},
    {"setup": ["pip install --index-url https://me:MARK@example.org/simple x"]},
    {"setup": ["export NPM_TOKEN=MARK", "DB_PASSWORD='a MARK' make", "login --api-key MARK"]},
    {"command": ["agent", "--token", "MARK", "--password=MARK"]},
    {"command": "curl -H 'Authorization: Bearer MARK12345' example.org"},
    {"system_prompt": "Use ghp_MARK0123456789abcdef."},
    {"system_prompt": "Use hf_MARK0123456789abcdefghijklmnopqrst."},
    {"setup": ["login npm_MARK0123456789abcdefghijklmnopqrst", "login ya29.MARK0123456789"]},
    {"tools": {"look": {"command": "API_KEY=MARK look"}}},
    {"http": {"body": {"message": "${message}", "api_key": "MARK"}}},
    {"driver": {"model": "m", "headers": {"A": "MARK"}, "settings": {"user_token": "MARK"}}},
    {"augment": {"env": {"A": "MARK"}, "reply": {"env": {"B": "MARK"}}}},
    {"workspace": {"digest": "d", "origin": "https://MARK@example.org/a.git"}},
]


def variant(settings, mark="MARK"):
    return Variant.model_validate(
        json.loads(json.dumps(settings).replace("MARK", mark)) | {"name": "a"}
    )


@pytest.mark.parametrize("settings", PLACES, ids=str)
def test_a_value_is_hidden_but_a_change_of_it_still_shows(settings):
    hidden = redact(variant(settings))
    assert "MARK" not in hidden.model_dump_json()
    assert has_hidden_values(hidden) and not has_hidden_values(variant(settings))
    assert hidden != redact(variant(settings, "OTHER"))
    stored = Variant.model_validate_json(hidden.model_dump_json())
    assert redact(stored) == hidden


def test_names_and_ordinary_settings_stay():
    plain = variant(
        {
            "base_url": "https://example.org/v1",
            "headers": {"X-Team": "${TEAM}"},
            "command": ["agent", "--max-tokens", "100", "--token-file", "/run/t"],
            "setup": ["pip install -e .", "export TOKEN=$OTHER"],
            "system_prompt": "The key: be brief. Basic principles apply.",
            "settings": {"max_tokens": 5, "permissions": {"deny": ["Bash(rm:*)"]}},
            "workspace": {"digest": "d", "origin": "ssh://git@example.org/a.git"},
        }
    )
    assert redact(plain) == plain
    hidden = redact(variant({"env": {"A": "x", "B": "x"}, "headers": {"H": "k ${TEAM}"}}))
    assert hidden.env["A"] != hidden.env["B"]
    assert hidden.header_variables == ["TEAM"]


def test_keys_written_in_an_endpoint_are_found():
    headers = {"Authorization": "Bearer one", "X-Team": "platform", "X-Key": "${KEY}"}
    url = "https://example.org/v1?api-version=2026-01-01&key=t%2Fwo"
    found = written_credentials(variant({"headers": headers, "base_url": url}))
    assert set(found) == {"one", "t/wo", "t%2Fwo"}


def test_a_configuration_file_keeps_its_layout():
    text = '{"mcpServers": {"db": {"command": "serve",\n  "env": {"DSN": "MARKED"}}}}'
    hidden = redact_file(text, json.loads(text))
    assert "MARKED" not in hidden
    assert hidden.startswith('{"mcpServers": {"db": {"command": "serve",\n  "env": {"DSN": "[hid')


PIECES = ["https://", "a", "1b2c3d4e", ": ", "TOKEN", "--key", "Bearer ", "ghp_0123456789abc"]
PIECES += list("@/?&#= \"'")


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), min_size=20))
def test_redacting_twice_changes_nothing(texts):
    for once in map(redact_text, texts):
        assert redact_text(once) == once
