"""A healthy trial's witnesses agree, and each planted fault makes one of them disagree."""

import json

import pytest

from abtrial.model.checks import Rule, Verify
from abtrial.model.run import Exchange, Verified
from abtrial.model.seed import Seed
from abtrial.model.transcript import Offered, Step, Transcript, Usage
from abtrial.model.variant import DeclaredHook, Plugin, Variant
from abtrial.scoring.named_tools import named_tools, tool_flags, tool_warnings
from abtrial.scoring.witnesses.models import same_model
from abtrial.scoring.witnesses.offered import variant_faults, variant_findings
from abtrial.store.folder import RunFolder
from helpers.lakes import make_run, trials_of
from helpers.scoring import MODEL, SKILL, WRITE, save_attempt, score_trial, stream

TOTALS = {"modelUsage": {MODEL: {"inputTokens": 30, "outputTokens": 3}}, "total_cost_usd": 9}
STDOUT = stream(SKILL, WRITE).replace('"is_error": false', json.dumps(TOTALS)[1:-1])
SESSION = "".join(STDOUT.splitlines(keepends=True)[1:-1]).replace("session_id", "sessionId")
SESSION = SESSION.replace('{"type": "assistant"', '{"parentUuid": null, "type": "assistant"')


def exchange(n, **fields):
    usual = {
        "target": "/v1/messages",
        "status": 200,
        "model": MODEL,
        "served_model": f"{MODEL}-20261001",
        "session_id": "session-1",
        "message_id": f"m{n}",
        "call_ids": [f"c{n}"] if n < 2 else [],
        "usage": Usage(input_tokens=10, output_tokens=1),
        "cost_usd": 0.5,
    }
    return Exchange(**usual | fields)


LOG = [exchange(n) for n in range(3)]


@pytest.fixture
def scored(data):
    def score(stdout=STDOUT, session=SESSION, log=LOG, verify=(), **attempt):
        seeds = {"s": Seed(id="s", text="Do it.", verify=verify)}
        run = make_run(variants={"old": Variant(name="old", model=MODEL)})
        experiment = run.experiment.model_copy(update={"seeds": seeds})
        run = run.model_copy(update={"experiment": experiment})
        folder, trial = RunFolder(data, run.run_id), trials_of(run)[0]
        saved = save_attempt(folder, trial, stdout, **attempt)
        saved.gateway_log.write_text("".join(f"{e.model_dump_json()}\n" for e in log))
        if session is not None:
            saved.session.write_text(session)
        return score_trial(folder, run, trial)

    return score


def disputes(findings):
    return {(finding.kind, finding.witness_b) for finding in findings if not finding.agree}


def values(result):
    return {score.check_name: score.value for score in result.scores}


def test_a_healthy_trial_is_cross_checked_and_undisputed(scored):
    findings = scored().findings
    assert not disputes(findings)
    assert {f.kind for f in findings} == {"offered", "model", "session_id", "calls", "tokens"}
    assert {f.witness_b for f in findings} == {"transcript", "gateway log", "session record"}


@pytest.mark.parametrize(
    ("planted", "kind", "witness"),
    [
        ({"log": [*LOG[:2], exchange(2, served_model="other-1")]}, "model", "gateway log"),
        ({"log": [*LOG[:2], exchange(2, session_id="else")]}, "session_id", "gateway log"),
        ({"log": [exchange(0, call_ids=[]), *LOG[1:]]}, "calls", "gateway log"),
        ({"log": [*LOG, exchange(9, call_ids=["hidden"])]}, "calls", "gateway log"),
        ({"log": [*LOG[:2], exchange(2, usage=Usage(input_tokens=99))]}, "tokens", "gateway log"),
        ({"session": SESSION.replace("a.txt", "b.txt")}, "calls", "session record"),
        ({"session": SESSION.replace("Done.", "All tests pass.")}, "calls", "session record"),
        ({"session": SESSION.partition("\n")[2]}, "calls", "session record"),
        ({"session": SESSION.replace("session-1", "else")}, "session_id", "session record"),
        ({"session": ""}, "calls", "session record"),
        ({"session": None}, "calls", "session record"),
    ],
)
def test_a_planted_fault_is_caught(scored, planted, kind, witness):
    assert disputes(scored(**planted).findings) == {(kind, witness)}


def test_a_model_swapped_mid_trial_is_caught(scored):
    swapped = STDOUT.replace(f'"m2", "model": "{MODEL}"', '"m2", "model": "claude-haiku-5-5"')
    (finding,) = [f for f in scored(swapped, None, [], ending="timeout").findings if not f.agree]
    assert (finding.kind, finding.said_b) == ("model", f"{MODEL}, then claude-haiku-5-5")


def test_other_models_of_subagents_and_hooks_are_cost_and_no_dispute(scored):
    others = [
        exchange(7, model="other-1", served_model="other-1", subagent=True, call_ids=["x"]),
        exchange(8, model="other-1", served_model="other-1", session_id=""),
        exchange(9, status=429, error="wait", usage=Usage(), cost_usd=0, message_id=""),
        exchange(6, role="judge"),
    ]
    result = scored(log=LOG + others)
    assert not disputes(result.findings)
    assert (values(result)["cost_usd"], values(result)["input_tokens"]) == (2.5, 50)


def test_a_stopped_agent_may_not_have_saved_its_last_steps(scored):
    cut = "".join(SESSION.splitlines(keepends=True)[:3])
    assert not disputes(scored(session=cut, ending="timeout").findings)
    assert disputes(scored(session=cut).findings)


def test_metrics_prefer_the_gateway_and_unknown_is_never_zero(scored):
    expected = {"turns": 3, "tool_calls": 2, "tool_errors": 0, "first_write_call": 2}
    assert values(scored(duration_s=4)).items() >= (expected | {"duration_s": 4}).items()
    assert values(scored())["cost_usd"] == 1.5
    assert values(scored(log=[]))["cost_usd"] == 9
    assert values(scored(log=[exchange(0, cost_usd=None)]))["cost_usd"] is None
    plain = values(scored("Hello.", log=[], format="text", metrics={"user_turns": 2}))
    assert {name for name, value in plain.items() if value is not None} == {"passed", "user_turns"}


def test_rules_do_not_read_missing_steps_as_none_taken(scored):
    only_result = {"type": "result", "subtype": "success", "num_turns": 5, "result": "Done."}
    found = values(scored(json.dumps(only_result), log=[]))
    assert (found["passed"], found["tool_calls"]) == (None, None)


@pytest.mark.parametrize(
    ("code", "output", "value"),
    [
        (0, "", 1),
        (1, "1 failed", 0),
        (127, "sh: 1: ./made-by-the-agent: not found", 0),
        (127, "sh: 1: pytest: not found", None),
        (127, "bash: line 1: pytest: command not found", None),
        (None, "", None),
    ],
)
def test_a_verifier_that_cannot_run_is_unscored(scored, code, output, value):
    ran = Verified(name="verify", exit_code=code, output=output)
    assert values(scored(verify=[Verify(run="x")], verified=[ran]))["verify"] == value


PLUGIN = Plugin(digest="d", origin="/my/plugin", name="house", skills=["style"])
OFFERED = Offered(model=MODEL, tools=["Skill", "Write"], skills=["house:style"], plugins=["house"])


def wiring(*steps, hooks=(), offered=None, **declared):
    hooks = [DeclaredHook(event=event, matcher=m, file=file) for event, m, file in hooks]
    variant = Variant(name="v", model=MODEL, plugins=[PLUGIN], hooks=hooks, **declared)
    transcript = Transcript(
        format="claude-code",
        offered=OFFERED.model_copy(update=offered),
        steps=[Step(step=n, **step) for n, step in enumerate(steps, 1)],
    )
    return variant_faults(variant, transcript), disputes(variant_findings(variant, transcript))


def fired(event, code=0, text=""):
    return {
        "kind": "hook",
        "tool": event,
        "ok": not code,
        "input": {"exit_code": code},
        "text": text,
    }


PROMPT_HOOK = ("UserPromptSubmit", "", "/my/hooks.json")


@pytest.mark.parametrize(
    ("steps", "planted", "words"),
    [
        ([], {"offered": {"skills": ()}}, "/my/plugin/skills/style/SKILL.md"),
        ([], {"offered": {"plugins": ()}}, "/my/plugin/.claude-plugin/plugin.json"),
        ([], {"offered": {"errors": ("bad JSON",)}}, "/my/plugin: the agent reported: bad JSON"),
        ([], {"offered": {"model": "claude-sonnet-5"}}, "the model is claude-sonnet-5,"),
        ([], {"mcp": {"db": {"command": "x"}}}, "MCP server db"),
        ([], {"hooks": [PROMPT_HOOK]}, "/my/hooks.json: the UserPromptSubmit hook never fired"),
        ([], {"hooks": [("SessionStart", "startup", "/f")]}, "SessionStart hook never fired"),
        ([fired("UserPromptSubmit", 127)], {"hooks": [PROMPT_HOOK]}, "could not run"),
        (
            [fired("UserPromptSubmit", 2, "sh: 0: cannot open /x.sh: No such file")],
            {"hooks": [PROMPT_HOOK]},
            "could not run",
        ),
        (
            [fired("UserPromptSubmit")],
            {"hooks": [PROMPT_HOOK, ("UserPromptSubmit", "", "/settings.json")]},
            "fired only 1 of 2",
        ),
    ],
)
def test_a_variant_that_did_not_reach_the_agent_names_its_file(steps, planted, words):
    (fault,), disputed = wiring(*steps, **planted)
    assert words in fault
    assert disputed


def test_a_tool_hook_is_due_only_after_a_matching_call():
    write = {"kind": "call", "tool": "Write", "ok": True}
    hooks = [("PostToolUse", "Write|Edit", "/f"), ("SessionStart", "compact", "/f")]
    assert wiring(write | {"tool": "TodoWrite"}, write | {"ok": False}, hooks=hooks) == ([], set())
    assert wiring(write, fired("PostToolUse"), hooks=hooks) == ([], set())
    assert wiring(write, hooks=hooks) == ([], {("hook", "hook log")})


def test_a_hook_that_blocks_is_at_work_and_one_that_crashes_is_disputed():
    assert wiring(fired("UserPromptSubmit", 2, "No."), hooks=[PROMPT_HOOK]) == ([], set())
    assert wiring(fired("UserPromptSubmit", 1), hooks=[PROMPT_HOOK]) == ([], {("hook", "hook log")})


def test_a_plugin_that_was_not_declared_is_disputed():
    assert wiring(offered={"plugins": ("house", "stray")}) == ([], {("offered", "transcript")})


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (f"{MODEL}[1m]", True),
        (f"us.anthropic.{MODEL}-20261001-v1:0", True),
        (f"anthropic/{MODEL}", True),
        ("claude-sonnet-5", False),
        ("claude-sonnet-5-5", False),
    ],
)
def test_same_model(other, same):
    assert same_model(MODEL, other) == same_model(other, MODEL) == same


def test_a_tool_is_reported_only_when_no_trial_had_it():
    jq = 'count(.name | IN("Glob", "Read")) + count("Grep" == .name) + (todo_created("x") | 0)'
    named, empty = named_tools("", [Rule(name="r", jq=jq)]), Transcript(format="claude-code")
    offers = (Offered(tools=["Read"]), Offered(tools=["Read", "Glob"]))
    flags = [tool_flags(named, Transcript(format="claude-code", offered=o)) for o in offers]
    assert [warning.split(" (")[0] for warning in tool_warnings(flags)] == [
        "No trial was offered the tool Grep",
        "No trial was offered the tool TaskCreate or TodoWrite",
    ]
    assert tool_flags(named, empty) == []
