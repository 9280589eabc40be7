import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.nightly import delivery
from helpers.serving import Webhook, free_port

PIECES = ["<!channel>", "@here", "<http://x.test|y>", "[a](b)", "www.x.test", "&", "\n", "\ud800"]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text()).map("".join)))
def test_text_can_neither_mention_nor_link(lines):
    text = delivery.alert_message(lines, None)["text"]
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)|@\w|://|\]\(|www\.", text)
    assert text.encode().count(b"\n") <= max(len(lines) - 1, 0)


def test_a_long_message_is_cut_and_keeps_its_link():
    text = delivery.alert_message(["x" * 10_000] * 500, "http://127.0.0.1/r")["text"]
    assert len(text) < 15_000 and text.endswith("and 465 more\nhttp://127.0.0.1/r")


@pytest.mark.parametrize(
    ("statuses", "fault", "posts"),
    [((), None, 1), ((503,), None, 2), ((404,), "answered HTTP 404", 1)],
)
def test_only_a_passing_fault_is_retried(statuses, fault, posts, caplog):
    with Webhook(*statuses) as hook, caplog.at_level("DEBUG"):
        assert delivery.post(f" {hook.url}\n", ["Hello"]) == fault
    assert [post["text"] for post in hook.posts] == ["Hello"] * posts
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "address", ["secret", "http://127.0.0.1:{}/secret", "http://127.0.0.1:{}/a secret"]
)
def test_no_fault_repeats_the_address(address, monkeypatch):
    monkeypatch.setattr(delivery, "WAITS_S", (0,))
    assert "secret" not in delivery.post(address.format(free_port()), ["Hello"])
