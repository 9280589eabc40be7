"""Saved trials, and a judge on loopback, for tests of scoring."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from abtrial.gateway.gateway import Gateway
from abtrial.loading.experiment import load
from abtrial.model.run import Attempt, Run, Turn
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.trial import score
from abtrial.trial.score import Scorer
from helpers.experiments import write_experiment
from helpers.lakes import START, trials_of

MODEL = "claude-sonnet-5-6"
SKILL = ("Skill", {"skill": "house:style"})
WRITE = ("Write", {"file_path": "/workspace/a.txt", "content": "a"})
RULES = {
    "rules": [
        {"name": "skill_first", "type": "binary", "jq": "before(is_skill; is_write)"},
        {"name": "writes", "type": "positive", "better": "lower", "jq": "count(is_write)"},
    ]
}
RUBRIC = [
    {"name": "prepared", "type": "binary", "rubric": "Read first?", "twin": "skill_first"},
    {"name": "quality", "type": "ordinal", "levels": [1, 2, 3], "rubric": "How good?"},
]


def stream(*calls, final="Done."):
    """Claude Code's output for these `(tool, input[, result])`, each in a reply of its own."""
    tools = ["Skill", "Task", "Read", "Write", "Bash"]
    events = [{"type": "system", "subtype": "init", "tools": tools, "model": MODEL}]

    def reply(number, block):
        message = {"id": f"m{number}", "model": MODEL, "content": [block]}
        events.append({"type": "assistant", "message": message})

    for n, (tool, given, *result) in enumerate(calls):
        reply(n, {"type": "tool_use", "id": f"c{n}", "name": tool, "input": given})
        block = {"type": "tool_result", "tool_use_id": f"c{n}", "content": "".join(result)}
        events.append({"type": "user", "message": {"content": [block]}})
    reply(len(calls), {"type": "text", "text": final})
    events.append({"type": "result", "subtype": "success", "is_error": False})
    return "".join(json.dumps(event | {"session_id": "session-1"}) + "\n" for event in events)


def save_attempt(folder, trial, stdout, **fields):
    attempt = folder.new_attempt(trial)
    attempt.stdout.write_text(stdout)
    token = f"tok{trial.key[-8:]}"
    defaults = {
        "ending": "completed",
        "format": "claude-code",
        "token": token,
        "turns": [Turn(prompt=f"Do {trial.seed}. {token}")],
    }
    attempt.record.write_text(Attempt(**defaults | fields).model_dump_json())
    return attempt


def score_trial(folder, run, trial):
    """All stages of scoring, with the judge behind the real gateway."""
    with Gateway(folder, run, roles=["judge"]) as gateway, Scorer(folder, run, gateway) as scorer:
        measured = score.extract_metrics(scorer, scorer.evidence(trial))
        return score.reconcile(scorer, score.judge(scorer, measured))


def scored_run(path, data, judge, stdout=None, judge_keys=(), **keys):
    """Publish run `r1` of variants `alpha`, which loads its skill, and `beta`, which does not."""
    keys = {
        "variants": {"alpha": {}, "beta": {}},
        "rules": "rules.yaml",
        "rubric": "rubric.yaml",
        "judge": {"model": MODEL, "base_url": judge.url, **dict(judge_keys)} if judge else None,
        "analysis": {"primary": "skill_first"},
        "files": {"rules.yaml": RULES, "rubric.yaml": RUBRIC},
    } | keys
    experiment = load(write_experiment(path, **keys))
    experiment = experiment.model_copy(update={} if judge else {"judge": None})
    run = Run(
        run_id="r1", experiment=experiment, started_at=START, rehearsal=False, sandbox="local"
    )
    lake, folder = Lake(data), RunFolder(data, "r1")
    folder.write(run)
    for trial in trials_of(run):
        usual = stream(SKILL, WRITE) if trial.variant == "alpha" else stream(WRITE)
        save_attempt(folder, trial, stdout or usual)
        lake.stage("r1", score_trial(folder, run, trial))
    analyze(lake, run, "run", bayes="closed-form")
    return lake


class LoopbackJudge(BaseHTTPRequestHandler):
    """Gives the top score on everything, after any of the server's `replies`.

    A reply is a status, `(text, stop reason)`, or fields to change in every dimension's answer.
    """

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.requests.append(body := json.loads(raw))
        self.server.raw.append(f"{self.path}\n{self.headers}\n{raw}")
        reply = self.server.replies.pop(0) if self.server.replies else {}
        if isinstance(reply, int):
            return self.answer(reply, {"error": {"type": "error", "message": "planted"}})
        openai = "response_format" in body
        wanted = (
            body["response_format"]["json_schema"] if openai else body["output_config"]["format"]
        )
        if isinstance(reply, dict):
            answer = {
                name: {"score": one["properties"]["score"]["enum"][-1], "rationale": "It did."}
                | {"steps": [2], **reply}
                for name, one in wanted["schema"]["properties"].items()
            }
            reply = json.dumps(answer), "stop" if openai else "end_turn"
        text, stop = reply
        if openai:
            said = {"choices": [{"message": {"content": text}, "finish_reason": stop}]}
            usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        else:
            said = {
                "type": "message",
                "content": [{"type": "text", "text": text}],
                "stop_reason": stop,
            }
            usage = {"input_tokens": 1000, "output_tokens": 100}
        return self.answer(200, said | {"id": "j", "model": body["model"], "usage": usage})

    def answer(self, status, document):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextmanager
def loopback_judge():
    with ThreadingHTTPServer(("127.0.0.1", 0), LoopbackJudge) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.raw, server.replies = [], [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
