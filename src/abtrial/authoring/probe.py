"""One small real request to each model of an experiment, through the gateway that trials use."""

import json
import tempfile
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import httpx2

from abtrial.agents.agent import AGENTS
from abtrial.agents.chat import Chat, first_request
from abtrial.errors import RunStopped
from abtrial.gateway.gateway import Gateway, endpoints
from abtrial.gateway.session import ModelSession
from abtrial.model.budget import given_budget, with_budget
from abtrial.model.endpoint import Endpoint
from abtrial.model.evidence import read_log
from abtrial.model.expect import questions
from abtrial.model.experiment import Experiment, Judge, Variant
from abtrial.model.run import Exchange, Role, Run, Trial
from abtrial.providers.provider import GATEWAY_URL, Json, NoAnswer, Question, provider_of, refused
from abtrial.scoring.blinding import Excerpt
from abtrial.scoring.judge import JudgeClient
from abtrial.store.folder import RunFolder

BUDGET_USD = 1
"""For each probe, with its retries."""
PATIENCE_S = 120
"""For a rate limit to lift."""
_PROMPT, _ROOM = "Answer with one word.", 16
_TRANSCRIPT = Excerpt("[1] user\n  Hello.\n[2] assistant\n  Hello.", frozenset({1, 2}), False)


class Probe(NamedTuple):
    who: str
    status: Literal["ok", "note", "failed"]
    detail: str


def probe_models(experiment: Experiment) -> Iterator[Probe]:
    """Try each endpoint. Variants that would send it the same request share one."""
    users: dict[tuple[Role, str, str], list[str]] = {}
    for (role, name), endpoint in endpoints(experiment).items():
        if endpoint.model or (isinstance(endpoint, Variant) and endpoint.http):
            shared = endpoint.model_dump_json(include={*Endpoint.model_fields, "http"})
            request = json.dumps(_agents_request(endpoint))
            users.setdefault((role, request, shared), []).append(name)
    for (role, _, _), names in users.items():
        who = role if role == "judge" else f"{role} of {', '.join(names)}"
        yield _probe(experiment, role, names[0], who)


def _agents_request(endpoint: Endpoint) -> tuple[str, Json] | None:
    """Return a route and a body like the agent's own, where a plain question would differ."""
    if not isinstance(endpoint, Variant) or endpoint.http:
        return None
    agent = AGENTS.find(endpoint.agent)
    if issubclass(agent, Chat):
        return first_request(endpoint, f"Hello. {_PROMPT}")
    if agent.route:
        return agent.route, {"model": endpoint.model, "input": _PROMPT, "max_output_tokens": _ROOM}
    return None


def _probe(experiment: Experiment, role: Role, variant: str, who: str) -> Probe:
    run = Run(
        run_id="probe",
        experiment=with_budget(experiment, min(BUDGET_USD, given_budget(experiment) or BUDGET_USD)),
        started_at=datetime.now(UTC),
        rehearsal=False,
        sandbox=experiment.sandbox,
    )
    trial = Trial(run_id=run.run_id, variant=variant, seed=next(iter(experiment.seeds)), repeat=1)
    with tempfile.TemporaryDirectory() as data:
        folder = RunFolder(Path(data), run.run_id)
        attempt = folder.new_attempt(trial)
        with Gateway(folder, run, [role]) as gateway:
            model = ModelSession(gateway, trial, attempt, role)
            if model.provider.subscribed:
                return Probe(who, "note", "Not tried: only Claude Code may use a subscription.")
            timer = threading.Timer(PATIENCE_S, gateway.stop, ["The rate limit does not lift."])
            timer.start()
            try:
                with model.client() as http:
                    _ask(experiment, endpoints(experiment)[role, variant], http)
            except (NoAnswer, RunStopped) as error:
                return Probe(who, "failed", gateway.redact.text(str(error)))
            finally:
                timer.cancel()
        return _answered(who, [e for e in read_log(attempt.gateway_log) if not e.error])


def _ask(experiment: Experiment, endpoint: Endpoint, http: httpx2.Client) -> None:
    provider, model = provider_of(endpoint), endpoint.model or ""
    if isinstance(endpoint, Judge):
        judged = next((e.judged for e in experiment.expectations.values() if e.judged), ())
        judge = endpoint.model_copy(update={"votes": 1})
        panel = JudgeClient(judge, experiment.hypothesis, instrument="", cache=None, endpoint="")
        score = panel.scores(experiment.rubric or questions(judged), _TRANSCRIPT, http)[0]
        if score.value is None:
            raise NoAnswer(score.rationale)
    elif request := _agents_request(endpoint):
        route, body = request
        reply = http.post(GATEWAY_URL + route, json=body, headers=provider.client_headers())
        if reply.status_code != 200:
            raise refused(reply)
    else:
        said = [{"role": "user", "content": "Hello."}]
        provider.ask(Question(model, _PROMPT, said, _ROOM), http)


def _answered(who: str, exchanges: list[Exchange]) -> Probe:
    last, costs = exchanges[-1], [exchange.cost_usd for exchange in exchanges]
    said = f"{last.served_model or last.model or 'It'} answered in {last.seconds:.1f} s"
    if not last.model:  # a team's own bot
        return Probe(who, "ok", said)
    if not last.usage.output_tokens:
        return Probe(who, "note", f"{said}, and reported no tokens. Costs will be unknown.")
    if None in costs:
        return Probe(who, "note", f"{said}. Its price is unknown: give it under `prices`.")
    return Probe(who, "ok", f"{said}, for ${sum(filter(None, costs)):.4f}")
