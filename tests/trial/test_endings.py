"""No fault of ours, or of the API, may look like a fault of a variant; nor the reverse."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abtrial.conversation import session
from abtrial.gateway import session as model_session
from abtrial.model.endings import SCORED_ENDINGS
from abtrial.model.failures import Failure
from abtrial.model.results import ScoreRow
from abtrial.model.run import OWN_FAILURES
from abtrial.model.script import Move
from abtrial.trial.endings import TABLE, AttemptFacts, decide
from helpers.experiments import write_plugin
from helpers.model_server import KEY
from helpers.running import ASK, SANDBOXES, asking, containers, files_holding, run_one, shell

CLAUDE = {"agent": "claude-code", "model": "claude-sonnet-5-6"}
VERIFIED = {"seeds": "seeds", "files": {"seeds/s.md": "---\nverify: test -f made\n---\nMake it."}}


def test_a_crash_is_scored_and_never_retried(tmp_path):
    done = run_one(tmp_path, shell("touch made; echo oops >&2; exit 3"), **VERIFIED)
    assert (done.trial.ending, done.trial.attempts, done.scores["verify"]) == ("agent_error", 1, 1)
    assert done.trial.reason == "it exited with code 3: oops"


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize(
    ("script", "limits", "reason"),
    [
        ("while :; do echo .; sleep 0.2; done", {"timeout_s": 2}, "ran for more than 2 s"),
        ("sleep 600", {"idle_s": 2}, "silent for more than 2 s"),
    ],
)
def test_a_timeout_interrupts_first_and_scores_the_partial_work(
    sandbox, script, limits, reason, tmp_path
):
    agent = shell(f"trap 'echo totals; exit' INT; touch made; {script}")
    done = run_one(tmp_path, agent, sandbox, limits=limits, **VERIFIED)
    assert (done.trial.ending, done.scores["verify"]) == ("timeout", 1)
    assert reason in done.trial.reason and done.stdout.endswith("totals\n")


@pytest.mark.full
def test_claude_code_keeps_its_totals_through_a_timeout(tmp_path, model):
    model.moves = [Move(tool="Bash", input={"command": "tail -f /dev/null"})]
    done = run_one(tmp_path, CLAUDE, limits={"timeout_s": 12})
    assert (done.trial.ending, done.scores["tool_calls"]) == ("timeout", 1)
    assert json.loads(done.stdout.splitlines()[-1])["modelUsage"]


def test_an_agent_that_ignores_the_interrupt_is_killed_with_its_children(tmp_path):
    beat = tmp_path / "beat"
    script = f"trap '' INT; setsid sh -c 'while :; do touch {beat}; sleep 0.05; done' & sleep 600"
    done = run_one(tmp_path, shell(script), limits={"timeout_s": 1})
    beat.unlink()
    run_one(tmp_path, shell("sleep 0.3"))
    assert done.trial.ending == "timeout" and not beat.exists()


def test_an_agent_that_lingers_after_its_result_is_complete(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "LINGER_S", 1)
    result = json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": "Hi"})
    done = run_one(tmp_path, shell(f"echo '{result}'; sleep 600", transcript="claude-code"))
    assert done.trial.ending == "completed"


def test_rate_limits_burn_no_attempt_and_none_of_the_trials_time(tmp_path, model):
    model.retry_after = "1"
    model.fault = lambda number, body: {1: 429, 2: 529, 3: 429, 4: 429, 5: 529}.get(number)
    done = run_one(tmp_path, asking(), limits={"timeout_s": 4})
    assert (done.trial.ending, done.trial.attempts) == ("completed", 1)
    assert [e.status for e in done.exchanges] == [429, 529, 429, 429, 529, 200]


def test_a_rate_limit_that_never_lifts_leaves_the_run_resumable(tmp_path, model):
    model.retry_after, model.fault = "86400", lambda number, body: 429
    done = run_one(tmp_path, asking())
    assert "rate limit" in done.stopped and done.endings == ["interrupted"]


@pytest.mark.parametrize("fault", [500, "cut", "junk", "hang"])
def test_a_failing_endpoint_is_retried_with_every_attempt_kept(fault, tmp_path, model, monkeypatch):
    monkeypatch.setattr(model_session, "TRIES", 1)
    model.fault = lambda number, body: fault if number == 1 else None
    done = run_one(tmp_path, asking(), limits={"idle_s": 3})
    assert [attempt.read().ending for attempt in done.attempts] == ["infra_error", "completed"]
    assert (done.trial.attempts, done.stopped) == (2, None)


def test_a_trial_that_the_api_always_fails_is_missing_until_resumed(tmp_path, model, monkeypatch):
    monkeypatch.setattr(model_session, "TRIES", 1)
    model.fault = lambda number, body: 500 if number > 1 else None
    done = run_one(tmp_path, asking(), seed_count=2)
    [lost] = done.rows(ending="infra_error")
    assert (lost.attempts, done.stopped) == (3, None)
    assert {score.status for score in done.rows(ScoreRow, trial_id=lost.trial_id)} == {"error"}
    model.fault = lambda number, body: None
    assert done.resume().endings == ["completed"] * 2 and len(model.requests) == 5


def test_claude_code_reporting_success_on_an_api_failure_is_an_infra_error(
    tmp_path, model, monkeypatch
):
    monkeypatch.setattr(model_session, "TRIES", 1)
    model.fault = lambda number, body: 503
    done = run_one(tmp_path, CLAUDE, seed_count=5, limits={"attempts": 1})
    assert done.endings == ["infra_error"] and "HTTP 503" in done.stopped


@pytest.mark.parametrize(
    ("fault", "ending", "attempts"),
    [
        ((400, "prompt is too long: 1000001 tokens"), "agent_error", 1),
        ((413, "Too big."), "agent_error", 1),
        ((200, "context_length_exceeded"), "agent_error", 1),
        ((400, "You have reached your specified workspace API usage limits."), "interrupted", 1),
        ((200, "insufficient_quota"), "interrupted", 1),
        ((400, "Something that nobody has seen before."), "agent_error", 1),
        ((404, "model: claude-sonnet-5-6"), "infra_error", 3),
    ],
)
def test_a_refused_request_is_scored_only_if_the_agent_caused_it(
    fault, ending, attempts, tmp_path, model
):
    model.fault = lambda number, body: fault if number > 1 else None
    strict = asking()
    strict["command"][2] = strict["command"][2].replace(")).read()", ")).read().index(b'_stop')")
    [row] = run_one(tmp_path, strict, seed_count=2).rows(ending=ending)
    assert row.attempts == attempts


def test_a_hang_just_before_the_time_limit_is_not_a_timeout(tmp_path, model, monkeypatch):
    monkeypatch.setattr(model_session, "TRIES", 1)
    model.fault = lambda number, body: "hang"
    late = asking()
    late["command"][2] = f"import time; time.sleep(3.2){late['command'][2]}"
    done = run_one(tmp_path, late, limits={"timeout_s": 6, "attempts": 1})
    assert done.trial.ending == "infra_error"


def test_an_agent_that_gives_up_during_a_rate_limit_is_not_blamed(tmp_path, model):
    model.retry_after, model.fault = "60", lambda number, body: 429
    impatient = asking()
    impatient["command"][2] = f"import socket; socket.setdefaulttimeout(2){impatient['command'][2]}"
    assert run_one(tmp_path, impatient, limits={"attempts": 1}).trial.ending == "infra_error"


def test_an_api_error_that_only_the_agent_reports_is_scored(tmp_path):
    result = {"type": "result", "subtype": "success", "is_error": True, "api_error_status": 429}
    said = json.dumps(result | {"result": "API Error: Rate limit reached"})
    done = run_one(tmp_path, shell(f"echo '{said}'", transcript="claude-code"))
    assert (done.trial.ending, done.trial.attempts) == ("agent_error", 1)
    assert "api_error_unseen" in done.trial.flags


def swallowing(times=1):
    """Like `curl`, it exits with 0 whatever the API says."""
    agent = asking(times)
    agent["command"][2] = f"import os, sys; sys.excepthook = lambda *_: os._exit(0){ASK}"
    return agent


@pytest.mark.parametrize("status", [400, 404])
def test_an_arm_that_is_never_answered_stops_the_run(status, tmp_path, model):
    model.fault = lambda number, body: status
    done = run_one(tmp_path, swallowing(), seed_count=6)
    assert done.endings == ["variant_error"] and f"HTTP {status}" in done.stopped


@pytest.mark.parametrize(
    ("fault", "ending", "flags"),
    [
        (404, "infra_error", ()),
        ("cut", "infra_error", ()),
        ((429, "Used up.", {"x-should-retry": "false"}), "infra_error", ()),
        (400, "agent_error", ("request_rejected: malformed",)),
        ((400, "Output blocked by content filtering policy"), "agent_error", ("content_filtered",)),
        ((200, "Output blocked by content filtering policy"), "agent_error", ("content_filtered",)),
        ("refusal", "completed", ("model_refused",)),
    ],
)
def test_a_swallowed_fault_after_a_healthy_trial(fault, ending, flags, tmp_path, model):
    model.fault = lambda number, body: fault if number > 1 else None
    done = run_one(tmp_path, swallowing(), seed_count=2, limits={"attempts": 2})
    last = max(done.rows(), key=lambda row: row.started_at)
    assert (last.ending, last.flags) == (ending, flags)
    assert last.attempts == (2 if ending == "infra_error" else 1)


def test_a_key_that_is_denied_after_a_healthy_trial_stops_the_run(tmp_path, model):
    model.fault = lambda number, body: 403 if number > 1 else None
    done = run_one(tmp_path, swallowing(), seed_count=2, limits={"attempts": 2})
    assert done.endings == ["completed", "interrupted"] and "refused the key" in done.stopped


def test_a_swallowed_outage_after_an_answer_is_not_the_agents(tmp_path, model):
    model.fault = lambda number, body: 404 if number > 1 else None
    assert run_one(tmp_path, swallowing(2), limits={"attempts": 1}).trial.ending == "infra_error"


def test_a_swallowed_outage_in_one_turn_is_not_mended_by_the_next(tmp_path, model):
    model.fault = lambda number, body: "cut" if number == 1 else None
    done = run_one(tmp_path, swallowing() | {"driver": {"script": "More."}})
    assert [attempt.read().ending for attempt in done.attempts] == ["infra_error", "completed"]


def test_a_failure_that_the_agent_got_over_is_flagged(tmp_path, model):
    model.fault = lambda number, body: "cut" if number == 1 else None
    row = run_one(tmp_path, asking(2)).trial
    assert (row.ending, row.flags) == ("completed", ("request_lost",))


def test_an_agent_that_tires_of_a_silent_endpoint_is_not_complete(tmp_path, model):
    model.fault, agent = lambda number, body: "hang", swallowing()
    agent["command"][2] = f"import socket; socket.setdefaulttimeout(1); {agent['command'][2]}"
    assert run_one(tmp_path, agent, limits={"attempts": 1}).trial.ending == "infra_error"


def test_one_arm_that_keeps_being_lost_stops_the_run(tmp_path, model):
    model.fault = lambda number, body: 404 if number > 2 and "lost" in str(body) else None
    lost = swallowing()
    lost["command"][2] = lost["command"][2].replace("sys.stdin.read()", "'lost'")
    limits = {"attempts": 1, "concurrency": 1}
    done = run_one(tmp_path, asking(), variants={"a": lost, "b": {}}, seed_count=9, limits=limits)
    assert len(done.rows(ending="infra_error")) == 5 and "HTTP 404" in done.stopped


@pytest.mark.parametrize(
    ("fault", "flag"),
    [
        ("refusal", "model_refused"),
        ((400, "Output blocked by content filtering policy"), "content_filtered"),
    ],
)
def test_what_claude_code_is_refused_is_scored_once(fault, flag, tmp_path, model):
    model.moves, model.fault = [], lambda number, body: fault
    done = run_one(tmp_path, CLAUDE)
    assert (done.trial.ending, done.trial.attempts, done.stopped) == ("agent_error", 1, None)
    assert flag in done.trial.flags


def failures(kinds):
    return st.none() | st.builds(Failure, st.sampled_from(kinds), st.just("it failed"))


@settings(max_examples=300)
@given(
    st.builds(
        AttemptFacts,
        proven=st.booleans(),
        answered=st.booleans(),
        failure=failures(["outage", "cut", "unavailable", "exhausted", "unanswered"]),
        rejection=failures(OWN_FAILURES),
        faults=st.dictionaries(st.sampled_from(["timeout", "agent_error"]), st.just("stopped")),
        own=st.sampled_from(["completed", "max_turns", "budget", "agent_error"]),
    )
)
def test_the_table_fails_closed(seen):
    ending, _ = decide(seen)
    assert not (seen.all_failed and ending == "completed")
    assert not (seen.failure and ending in SCORED_ENDINGS)
    assert seen.failure or ending != "infra_error"
    assert seen.failure or not seen.proven or ending in SCORED_ENDINGS


def test_the_manual_shows_the_table():
    manual = Path(__file__).parents[2] / "docs" / "running.md"
    rows = "\n".join(f"| {row.when} | `{row.ending}` |" for row in TABLE)
    assert rows in manual.read_text(encoding="utf-8")


def test_our_own_fields_are_never_redacted(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "tests_pass")
    files = {"seeds/s.md": "---\nverify: {name: tests_pass, run: echo $TOKEN}\n---\nGo."}
    done = run_one(tmp_path, shell("true", secrets=["TOKEN"]), seeds="seeds", files=files)
    [verified] = done.attempts[0].read().verified
    assert (done.scores["tests_pass"], verified.output.strip()) == (1, "[redacted]")


def test_a_bad_key_stops_the_run_at_once_and_is_not_stored(tmp_path, model, monkeypatch, data):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-mistyped-0123456789")
    done = run_one(tmp_path, asking(), seed_count=9)
    assert "refused the key (ANTHROPIC_API_KEY)" in done.stopped and len(model.requests) == 1
    assert done.endings == ["interrupted"] and not files_holding("sk-mistyped", data)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert done.resume().endings == ["completed"] * 9


@pytest.mark.parametrize(
    ("setup", "fault", "reason"),
    [
        ({"agent": "command", "command": ["no-such-program"]}, None, "could not be started"),
        (shell("no-such-program"), None, "not found"),
        (asking(), 404, "Check `model`"),
        ({"agent": "codex", "model": "gpt-5.5"}, (400, "model_not_found"), "model_not_found"),
        (CLAUDE | {"plugins": ["plugin"]}, None, "hooks.json"),
    ],
)
def test_a_broken_variant_stops_the_run_after_one_trial(setup, fault, reason, tmp_path, model):
    write_plugin(tmp_path / "experiment" / "plugin", hook="sh /no/such/script.sh")
    model.fault = lambda number, body: fault
    done = run_one(tmp_path, setup, seed_count=9)
    assert done.endings == ["variant_error"] and reason in done.stopped


def test_after_a_healthy_trial_the_same_fault_is_an_outcome(tmp_path):
    mark = tmp_path / "mark"
    done = run_one(tmp_path, shell(f"test -f {mark} && exit 127; touch {mark}"), seed_count=2)
    assert (done.endings, done.stopped) == (["agent_error", "completed"], None)


@pytest.mark.docker
@pytest.mark.parametrize(
    ("script", "ending", "reason"),
    [
        ("yes", "agent_error", "printed more than 1 MB"),
        ("exec python3 -c 'x = b\"x\" * 2**30'", "agent_error", "memory"),
        ("kill -9 -1; sleep 5", "agent_error", "supervises"),
        ("pkill python; pkill -f python[3]; true", "completed", ""),
        (
            "exec python3 -c 'import os, time\nwhile 1:\n try: os.fork()\n except: time.sleep(1)'",
            "timeout",
            "4 s",
        ),
    ],
)
def test_a_runaway_agent_ends_its_own_trial_only(script, ending, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "MAX_OUTPUT_MB", 1)
    variants = {"a": {}, "b": shell(f"echo evidence; touch made; {script}")}
    limits = {"timeout_s": 4, "memory_mb": 128, "pids": 32}
    done = run_one(
        tmp_path, shell("sleep 1"), "docker", variants=variants, limits=limits, **VERIFIED
    )
    [calm], [wild] = done.rows(variant="a"), done.rows(variant="b")
    assert (calm.ending, wild.ending, wild.attempts) == ("completed", ending, 1)
    assert reason in wild.reason and "b/made" in wild.diff
    assert any(a.stdout.read_bytes().startswith(b"evidence") for a in done.attempts)
    assert not containers(done.folder.run_id)
