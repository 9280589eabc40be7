"""The examples, by their one command: rehearsed, and with the real models."""

import base64
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from abtrial.loading.experiment import load
from abtrial.store.folder import RunFolder
from helpers.running import Done
from helpers.talking import Bot, spoken

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, data, *options):
    command = [sys.executable, EXAMPLES / "run.py", name, "--json", *options]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    rows = {row["check"]: row for row in result["comparisons"]}
    return result, rows, Done(RunFolder(data, result["run_id"]))


@pytest.mark.full
def test_the_support_bot_can_be_rehearsed(data, prefect):
    result, rows, _ = example("support-bot", data, "--rehearse", "--seeds=2", "--repeats=1")
    assert result["rehearsal"] and result["trials"] == {"planned": 4, "finished": 4}
    assert (rows["gives_the_fact"]["variant_mean"], rows["user_turns"]["variant_mean"]) == (0, 1)


def test_every_answer_is_in_the_prompt_and_none_in_its_question():
    import jq

    experiment = load(EXAMPLES / "support-bot")
    facts = experiment.variants[experiment.control].system_prompt
    matches = jq.compile('.[1] as $answer | .[0] | test($answer; "i")')
    assert len(experiment.seeds) >= 20
    for seed in experiment.seeds.values():
        found = [matches.input([text, seed.meta["answer"]]).first() for text in (facts, seed.text)]
        assert found == [True, False], seed.id


def test_the_speech_command_reaches_the_report(data, prefect, abtrial, monkeypatch):
    wav = base64.b64encode(b"RIFF").decode()

    def stand_in(order):
        rate = 0.5 if "tiny" in order["RECOGNISER"] else 0.25
        return 200, {
            "heard": order["said"].upper(),
            "word_error_rate": rate,
            "wav": wav,
            "words": [],
        }

    with Bot(stand_in) as server:
        monkeypatch.setenv("SPEECH_URL", server.url)
        options = ("--rehearse", "--seeds=carrier", "--repeats=1", "--json")
        result = json.loads(abtrial("run", EXAMPLES / "speech", *options).stdout)
    [row] = [row for row in result["comparisons"] if row["check"] == "word_error_rate"]
    assert (row["control_mean"], row["variant_mean"]) == (0.5, 0.25)
    assert {asked["body"]["said"] for asked in server.requests} == {
        "Which carrier will bring my parcel?"
    }
    pages = [page.read_text() for page in Path(result["report"]).parent.glob("trials/*.html")]
    assert len(pages) == 2
    assert all(text in page for page in pages for text in ("<audio", "WHICH CAR", "Which car"))


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_two_real_language_models(data):
    result, rows, done = example("support-bot", data)
    assert not result["rehearsal"] and done.endings == ["completed"] * 144
    assert result["verdicts"]["smollm2-360m"] != "invalid" and not done.disagreements
    assert len({exchange.served_model for exchange in done.exchanges}) == 2
    assert len(set(spoken(done, ["assistant"]))) > 48  # so the repeats are samples
    assert rows["gives_the_fact"]["paired_seeds"] == 24
    assert rows["gives_the_fact"]["variant_mean"] > 0


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_two_real_recognisers(data):
    result, rows, done = example("speech", data)
    assert not result["rehearsal"] and done.endings == ["completed"] * 144
    assert result["verdicts"]["whisper-base"] != "invalid" and not done.disagreements
    rate = rows["word_error_rate"]
    assert rate["paired_seeds"] == 24 and 0 < rate["control_mean"] + rate["variant_mean"] < 1
    plays = Counter((a.attachments / "1-line.wav").read_bytes() for a in done.attempts)
    assert list(plays.values()) == [2] * 72  # each recording, once to each recogniser


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_two_real_voices(data):
    result, rows, done = example("voices", data, "--seeds=6", "--repeats=1")
    assert not result["rehearsal"] and done.endings == ["completed"] * 12
    assert rows["word_error_rate"]["paired_seeds"] == 6 and rows["caller_listen_s"]["diff"]
    assert len({(a.attachments / "reply1-line.wav").read_bytes() for a in done.attempts}) == 12


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_a_real_barge_in(data):
    result, rows, done = example("barge-in", data, "--seeds=4", "--repeats=1")
    assert not result["rehearsal"] and done.endings == ["completed"] * 8
    assert rows["interruptions"]["control_mean"] > 0 and rows["first_token_s"]["paired_seeds"] == 4


@pytest.mark.parametrize(
    ("status", "code"),
    [("Submitted", 0), ("LimitsExceeded", 98), ("RepeatedFormatError", 1), (None, 1)],
)
def test_minis_recipe_succeeds_only_if_mini_submitted(status, code, tmp_path):
    (tmp_path / "mini").symlink_to("/bin/true")
    if status:
        (tmp_path / "trajectory.json").write_text(json.dumps({"info": {"exit_status": status}}))
    path = f"{tmp_path}:{Path(sys.executable).parent}:/usr/bin:/bin"
    env = {"HOME": str(tmp_path), "PATH": path}
    done = subprocess.run([EXAMPLES / "agents/mini/start"], env=env, input=b"A task.")
    assert done.returncode == code
