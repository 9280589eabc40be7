"""The second reading of `cost_usd`: no trial gains from a cache that others paid for."""

import json

import pytest

from abtrial.agents.transcripts import read_transcript
from abtrial.model.checks import METRICS
from abtrial.model.evidence import AttemptFolder, Evidence
from abtrial.model.prices import Price
from abtrial.model.run import Attempt, Exchange, Trial
from abtrial.model.seed import Seed
from abtrial.model.transcript import Transcript, Usage
from abtrial.model.variant import Variant
from abtrial.scoring.metrics import metric_scores

PRICES = {"m": Price(input=100, output=0)}
"""10,000 tokens cost $1, or $0.10 to read from the cache, or $1.25 to write to it."""
READ = {"usage": Usage(cache_read_tokens=10_000), "cost_usd": 0.1, "uncached_cost_usd": 1}
WRITE = {"usage": Usage(cache_write_tokens=10_000), "cost_usd": 1.25, "uncached_cost_usd": 1}
PLAIN = {"usage": Usage(input_tokens=10_000), "cost_usd": 1, "uncached_cost_usd": 1}


def readings(tmp_path, requests=(), transcript=None, prices=PRICES):
    defaults = {"target": "/v1/messages", "status": 200, "model": "m"}
    evidence = Evidence(
        trial=Trial(run_id="r", variant="a", seed="s", repeat=1),
        variant=Variant(name="a"),
        seed=Seed(id="s", text="Go."),
        folder=AttemptFolder(tmp_path),
        attempt=Attempt(ending="completed", format="text"),
        transcript=transcript or Transcript(format="text"),
        exchanges=tuple(Exchange(**defaults | request) for request in requests),
    )
    [score] = [s for s in metric_scores(evidence, METRICS, prices) if s.check_name == "cost_usd"]
    return score.value, score.second_reading


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([READ, READ], (0.2, 1.1)),
        ([WRITE, READ], (1.35, 1.1)),
        ([PLAIN, READ], (1.1, None)),
        ([{"status": 429, "failure": "rate_limit"}, READ], (0.1, 1)),
        ([PLAIN | {"model": "small"}, READ], (1.1, 2)),
        ([PLAIN, READ | {"subagent": True}], (1.1, 2)),
        ([READ | {"uncached_cost_usd": None}], (0.1, None)),
        ([READ, READ | {"cost_usd": None}], (None, None)),
    ],
)
def test_the_first_request_is_priced_as_uncached(tmp_path, requests, expected):
    assert readings(tmp_path, requests) == pytest.approx(expected)


def test_an_imported_trajectory_is_priced_from_its_steps(tmp_path):
    metrics = {"prompt_tokens": 10_000, "cached_tokens": 10_000, "cost_usd": 0.1}
    step = {"source": "agent", "message": "Done.", "metrics": metrics}
    agent = {"name": "a", "model_name": "m"}
    path = tmp_path / "t.json"
    path.write_text(
        json.dumps({"schema_version": "ATIF-v1.4", "agent": agent, "steps": [step] * 2})
    )
    transcript = read_transcript(path)
    assert readings(tmp_path, transcript=transcript) == pytest.approx((0.2, 1.1))
    assert readings(tmp_path, transcript=transcript, prices={}) == (0.2, None)


@pytest.mark.parametrize(
    ("usage", "paid"),
    [
        ({"cache_read_input_tokens": 10_000}, 0.1),
        ({"cache_creation_input_tokens": 10_000}, 1.25),
        (
            {
                "cache_creation_input_tokens": 10_000,
                "cache_creation": {"ephemeral_1h_input_tokens": 10_000},
            },
            2,
        ),
    ],
)
def test_an_imported_claude_code_stream_is_priced_from_its_first_reply(tmp_path, usage, paid):
    usage = {"input_tokens": 0, "output_tokens": 1} | usage
    message = {"id": "1", "model": "m", "content": "Done.", "usage": usage}
    events = [
        {"type": "system", "subtype": "init", "model": "m", "tools": []},
        {"type": "assistant", "message": message},
        {"type": "result", "subtype": "success", "usage": usage, "total_cost_usd": paid},
    ]
    path = tmp_path / "t.jsonl"
    path.write_text("".join(json.dumps(event | {"session_id": "s"}) + "\n" for event in events))
    assert readings(tmp_path, transcript=read_transcript(path)) == pytest.approx((paid, 1))
