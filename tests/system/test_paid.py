"""The one test that spends money: `pytest -m paid`, with a real key in ABTRIAL_TEST_KEY."""

import json
import os

import pytest

from helpers.experiments import write_experiment, write_plugin

MODEL = "claude-haiku-5-5"


@pytest.mark.paid
@pytest.mark.docker
def test_one_real_trial_and_judgement_for_under_25_cents(abtrial, tmp_path, monkeypatch):
    key = os.environ.get("ABTRIAL_TEST_KEY") or pytest.skip("ABTRIAL_TEST_KEY is not set")
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    if url := os.environ.get("ABTRIAL_TEST_URL"):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    write_plugin(tmp_path / "plugin")
    files = {
        "seeds/make.md": "---\nverify: test -f made.txt\n---\nCreate an empty file, made.txt.",
        "rubric.yaml": [{"name": "made", "type": "binary", "rubric": "1 if it made it, else 0."}],
    }
    path = write_experiment(
        tmp_path,
        defaults={"agent": "claude-code", "model": MODEL, "plugins": ["plugin"]},
        variants={"a": {}},
        seeds="seeds",
        rubric="rubric.yaml",
        judge={"model": MODEL},
        limits={"budget_usd": 0.25},
        files=files,
    )
    assert abtrial("run", path).exit_code == 0
    [row] = json.loads(abtrial("query", "from results", "--json").stdout)
    assert (row["ending"], row["verify"], row["made"]) == ("completed", 1, 1)
    assert 0 < row["cost_usd"] < 0.25
    assert json.loads(abtrial("query", "from findings where not agree", "--json").stdout) == []
