"""One attempt's requests to one model: admitted, forwarded, retried, charged and logged."""

import random
import threading
import time
from collections.abc import Generator
from typing import Any

import httpx2

from abtrial.errors import remedy_for
from abtrial.gateway import log
from abtrial.gateway.bill import bill, estimate
from abtrial.gateway.call import Admitted, Call, admit, is_stream
from abtrial.gateway.clock import Clock, Wait
from abtrial.gateway.gateway import Gateway, endpoints
from abtrial.gateway.hidden_usage import without_usage
from abtrial.gateway.recorder import Recorder
from abtrial.gateway.request_hash import request_hash
from abtrial.gateway.scripted import ScriptedModel
from abtrial.model.endpoint import first_party_id
from abtrial.model.evidence import AttemptFolder
from abtrial.model.failures import Failure, classify, is_denial
from abtrial.model.run import OWN_FAILURES, FailureKind, Role, Trial
from abtrial.model.transcript import Ending

TRIES = 8
"""For a request that the endpoint fails; half as many if the endpoint has never answered."""
UNANSWERED_TRIES = 2
"""For a request that met silence, and may be billed each time."""
CUTS_IN_A_ROW = 20
"""The agent sends a request again when its stream is cut, and its clock stands meanwhile."""
OUTAGE_PATIENCE_S = 120
RATE_LIMIT_PATIENCE_S = 1800
MAX_LOGGED = 20_000
"""Requests and connections of one attempt."""
MAX_RECORDED_MB = 64
ABANDONED = "the agent stopped listening"

_RETRIED: tuple[FailureKind, ...] = ("key", "rate_limit", "outage", "unanswered")
"""The caller never sees these. After `key` the run has stopped, and it is told that."""


class ModelSession:
    def __init__(
        self, gateway: Gateway, trial: Trial, attempt: AttemptFolder, role: Role = "agent"
    ) -> None:
        experiment = gateway.run.experiment
        self.provider, self.clock = gateway.providers[role, trial.variant], Clock()
        self.script = None
        if gateway.run.rehearsal:
            self.script = ScriptedModel(experiment, trial, role, attempt.script_log)
        self.seed, self.variant = trial.seed, experiment.variant_on(trial.variant, trial.seed)
        self.faults: dict[Ending, str] = {}
        """Causes that outrank the agent's own account. Any of them ends the attempt."""
        self.failure: Failure | None = None
        """The infrastructure's latest failure, until a later request is answered."""
        self.rejection: Failure | None = None
        """The latest failure that a request's own content caused."""
        self.answered = False
        """Whether the model has replied to any request."""
        self.paths: dict[str, str] = {}
        """The sandbox's paths, each with the name that stands for it in a fingerprint."""
        self.recorder: Recorder | None = None
        self.closed = False
        self.active_at = 0.0
        self.wait = Wait()
        """The current turn's."""
        self._gateway, self._attempt, self._role = gateway, attempt, role
        self._endpoint = endpoints(experiment)[role, trial.variant]
        self.limits = limits = experiment.limits_on(trial.seed)
        self.silence_s = 600 if role == "judge" else min(limits.idle_s, limits.timeout_s / 2)
        self._calls: set[Call] = set()
        self._lock = threading.RLock()
        self._spent = 0.0
        self._unmetered = 0.0
        """The most that its replies without token counts could have cost."""
        self._logged = 0
        self._cuts = 0

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    @property
    def stalled(self) -> bool:
        """Whether a request has been silent for so long that the endpoint may have hung."""
        return any(map(self._is_stalled, list(self._calls)))

    def _is_stalled(self, call: Call) -> bool:
        return time.monotonic() - call.heard > min(120, self.silence_s / 2)

    def client(self) -> httpx2.Client:
        """For callers in this process."""
        return httpx2.Client(transport=httpx2.MockTransport(self.handle), trust_env=False)

    def close(self) -> None:
        """Refuse further requests, and settle those in flight with what they have used so far."""
        with self._lock:
            self.closed = True
            for call in list(self._calls):
                self._abandon(call)

    def handle(self, request: httpx2.Request) -> httpx2.Response:
        try:
            plain = self.provider.accept(request)
            asked = admit(plain, self.provider, web=self.variant.network == "open")
        except ValueError as why:
            target = f"{request.method} {request.url.path}"
            self.log(kind="refused", target=target, status=403, error=str(why))
            if request.method == "POST":
                self.rejection = Failure("rejected", str(why))
            return _error(403, str(why))
        if not self.script:
            self._gateway.client()  # the time to make it is no part of the first user's wait
        self.wait.ask()
        return self.provider.present(request, self._answer(asked))

    def _answer(self, asked: Admitted) -> httpx2.Response:
        failed, limited, began = 0, 0, time.monotonic()
        while not (refusal := self._wait_turn(asked)):
            call = Call(asked, self.provider.meter(asked.request.url.path), self.silence_s)
            if self._role != "agent":  # an agent's requests end with its sandbox
                call.unwanted = self._gateway.past_grace
            call.meter.kept = [] if self.recorder and not asked.counting else None
            answer = self._forward(call)
            if isinstance(answer, httpx2.Response):
                return answer
            with self.clock.held(call.began):
                waited = time.monotonic() - began
                if answer.kind == "rate_limit":
                    wait, limited = call.retry_after or min(2**limited, 60), limited + 1
                    if waited + wait > RATE_LIMIT_PATIENCE_S:
                        self._gateway.stop(f"The rate limit does not lift: {answer.error}")
                    self._gateway.pause(wait * random.uniform(1, 1.2))
                elif answer.kind != "key":
                    failed += 1
                    if failed >= self._tries(answer) or (failed > 1 and waited > OUTAGE_PATIENCE_S):
                        return self._give_up(asked, answer)
                    due = time.monotonic() + min(call.retry_after or 2**failed / 4, 30)
                    while time.monotonic() < due and not (self.closed or self._gateway.stopped):
                        time.sleep(0.05)
        return refusal

    def log(self, **fields: Any) -> None:
        with self._lock:
            self._logged += 1
            self.active_at = self.clock.now()
            if self._logged > MAX_LOGGED:
                self.faults["agent_error"] = f"it made more than {MAX_LOGGED:,} requests"
                if fields["kind"] != "model":
                    return
            try:
                fields["role"] = self._role
                log.append(self._attempt.gateway_log, self._gateway.redact, fields)
            except OSError as error:
                self._cannot_write(error)

    def _tries(self, failure: Failure) -> int:
        tries = TRIES if self._gateway.answering[self.provider.url] else TRIES // 2
        return min(tries, UNANSWERED_TRIES) if failure.kind == "unanswered" else tries

    def _give_up(self, asked: Admitted, failure: Failure) -> httpx2.Response:
        reason = f"the model endpoint failed: {failure.error}"
        if not asked.counting:
            self.faults["infra_error"] = reason
        return _error(502, reason)

    def _wait_turn(self, asked: Admitted) -> httpx2.Response | None:
        """Sit out any pause. Gives the refusal if the request may not go."""
        gateway = self._gateway
        if self.closed or self._is_at_trial_cap() or "agent_error" in self.faults:
            return _error(400, "this trial is over")
        while not (self.closed or gateway.must_stop()) and time.monotonic() < gateway.resume_at:
            if not asked.counting:
                self.failure = Failure("rate_limit", "the agent gave up during a rate limit")
            with self.clock.held():
                time.sleep(0.05)
        if self.provider.key_env and not self.provider.key:
            gateway.stop(f"A trial called the model API, and {self.provider.key_env} is not set.")
        if self.closed:
            return _error(400, "this trial is over")
        if gateway.stopped:
            self.faults["interrupted"] = gateway.stopped
            return _error(402, gateway.stopped, stop=True)
        return None

    def _is_at_trial_cap(self) -> bool:
        """Return whether the trial's own cap allows no more requests, and note the ending if so."""
        cap = self.limits.trial_budget_usd
        if self._role != "agent" or cap is None or self._spent + self._unmetered < cap:
            return False
        if self._spent >= cap:
            self.faults["budget"] = f"it reached the trial's cap of ${cap:g}"
        else:  # it may well be under the cap, so this is no outcome to score
            self.faults["infra_error"] = (
                "the endpoint reported no token counts, so `limits.trial_budget_usd` may have been "
                "reached. Remove that limit, or lower `max_tokens`."
            )
        return True

    def _forward(self, call: Call) -> httpx2.Response | Failure:
        """The reply for the caller, or a failure that is ours to deal with."""
        gateway, meter = self._gateway, call.meter
        with self._lock:
            if self.closed:
                return _error(400, "this trial is over")
            self._calls.add(call)
        try:
            if not gateway.reserve(call, estimate(call.asked, gateway.prices)):
                self._calls.discard(call)
                self.faults["interrupted"] = why = gateway.stopped or ""
                return _error(402, why, stop=True)
            if self._role == "agent":
                gateway.in_flight.add(call)
                call.in_flight = len(gateway.in_flight)
            reply = call.send(self._send)
            headers = {"content-type": reply.headers.get("content-type", "")}
            if is_stream(reply) and self._role == "agent":
                stream = self._stream(call, reply)
                chunks = without_usage(stream, meter) if call.asked.omits_usage else stream
                return httpx2.Response(200, headers=headers, content=chunks)
            content = b"".join(call.receive(reply, gateway.redact_keys))
        except httpx2.HTTPError as error:
            silent = call.left and isinstance(error, httpx2.TimeoutException)
            said = f"{type(error).__name__}: {error}"
            return self._fail(call, "unanswered" if silent else "outage", said)
        except OSError as error:  # from the ledger, or the scripted model's log
            call.left = False
            self._cannot_write(error)
            return self._fail(call, "outage", str(error))
        if call.status == 200:
            if not is_stream(reply):
                meter.read(content)
            if meter.complete and not meter.error:
                self.wait.hear(meter.spoke)
                self._succeed(call)
                return httpx2.Response(200, headers=headers, content=content)
            body = meter.error or "the reply is malformed"
        else:
            body = content.decode(errors="replace")
        kind = self._blame(call, classify(call.status, body, reply.headers), body)
        failure = self._fail(call, kind, f"HTTP {call.status} {body}")
        if kind in _RETRIED:
            return failure
        if kind == "unavailable" and call.status == 403 and self._is_main_request(call):
            self._gateway.denied[self.provider.url] = self
            self._give_up(call.asked, failure)  # Claude Code would send it again for minutes
        status = 400 if call.status == 200 else call.status
        headers["x-should-retry"] = "false"
        return httpx2.Response(status, headers=headers, content=content)

    def _send(self, request: httpx2.Request) -> httpx2.Response:
        if self.script:
            return self.script.answer(request, self.provider)
        try:
            return self.provider.send(request, self._gateway.send)
        finally:
            self._gateway.keep_secret(self.provider)

    def _stream(self, call: Call, reply: httpx2.Response) -> Generator[bytes]:
        """The agent has seen part of a stream that breaks, so only it can try again."""
        broke, meter = "", call.meter
        try:
            for chunk in call.receive(reply, self._gateway.redact_keys):
                self.wait.hear(meter.spoke)
                if meter.error:  # before the agent reads it, and exits
                    self._break(call, meter.error)
                if self.closed:
                    return
                if meter.complete and not meter.error:  # likewise
                    self._record(call)
                yield chunk
            broke = "the stream was cut"
        except httpx2.HTTPError as error:
            broke = f"the stream was cut: {type(error).__name__}: {error}"
        finally:
            reply.close()
            if meter.error or (broke and not meter.complete):
                self._break(call, meter.error or broke)
            else:
                self._abandon(call)

    def _break(self, call: Call, error: str) -> None:
        if call not in self._calls:
            return
        kind = self._blame(call, classify(200, error, {}), error)
        said = f"the reply broke off: {error}"
        if kind in (*OWN_FAILURES, "key", "unavailable"):
            self._fail(call, kind, said)
            return
        with self.clock.held(call.began):
            failure, self._cuts = self._fail(call, "cut", said), self._cuts + 1
        if kind == "rate_limit":
            self._gateway.pause(5)
        if self._cuts >= CUTS_IN_A_ROW:
            self._give_up(call.asked, failure)

    def _abandon(self, call: Call) -> None:
        """The agent has gone. That is the endpoint's doing if it had kept the agent waiting."""
        begun = bool(call.meter.events)
        if call.meter.complete:
            self._succeed(call)
        elif self._is_stalled(call) or not (begun or self.answered or self.faults):
            self._fail(call, "unanswered", "the agent gave up waiting for a reply")
        elif self._settle(call, ABANDONED) and begun:
            self.answered, self.failure = True, None

    def _blame(self, call: Call, kind: FailureKind, body: str) -> FailureKind:
        """Tell apart the causes of a 403 or a 404 by what the run knows of the endpoint."""
        if call.asked.counting:
            return "unavailable" if kind == "key" else kind
        if kind != "unavailable":
            return kind
        answering = self._gateway.answering[self.provider.url]
        denied = call.status == 403 or is_denial(body)
        if not self._is_expected_model(call):  # the agent chose one of its own
            return "unavailable" if denied and not answering else "rejected"
        if not denied:
            return kind
        # A firewall refuses some content. It does not also refuse the next attempt's first request.
        before = self._gateway.denied.get(self.provider.url, self)
        again = before is not self and not self.answered
        return "key" if is_denial(body) or not answering or again else kind

    def _is_expected_model(self, call: Call) -> bool:
        """Return whether the request is for the experiment's model, or one that has answered."""
        asked = call.asked.model
        if asked in self._gateway.answering[self.provider.url]:
            return True
        return first_party_id(asked) == first_party_id(self._endpoint.model or asked)

    def _is_main_request(self, call: Call) -> bool:
        return self._role == "agent" and not call.asked.counting and self._is_expected_model(call)

    def _succeed(self, call: Call) -> None:
        with self._lock:
            self._record(call)
            if self._settle(call) and not call.asked.counting:
                self._gateway.answering[self.provider.url].add(call.asked.model)
                self._gateway.denied.pop(self.provider.url, None)
                self.answered, self.failure, self._cuts = True, None, 0

    def _record(self, call: Call) -> None:
        with self._lock:
            if not self.recorder or call.meter.kept is None or call not in self._calls:
                return
            try:
                self.recorder.add(call)
            except OSError as error:
                self._cannot_write(error)
            call.meter.kept = None
            if self.recorder.written > MAX_RECORDED_MB << 20:
                self.faults["agent_error"] = f"it said more than {MAX_RECORDED_MB} MB to its model"

    def _fail(self, call: Call, kind: FailureKind, error: str) -> Failure:
        failure = Failure(kind, log.quote(error, self._gateway.redact))
        with self._lock:
            if not self._settle(call, failure.error, kind) or call.asked.counting:
                return failure
            if kind in OWN_FAILURES:
                self.rejection = failure
                if self.failure and self.failure.kind in _RETRIED:
                    self.failure = None  # the request got through in the end
            else:
                self.failure = failure
            if kind == "key":
                self.faults["interrupted"] = self.provider.key_advice(failure.error)
                self._gateway.stop(self.faults["interrupted"])
        return failure

    def _settle(self, call: Call, error: str = "", kind: FailureKind | None = None) -> bool:
        """Charge and log a request. False if that has been done."""
        with self._lock:
            if call not in self._calls:
                return False
            self._gateway.in_flight.discard(call)
            charged = bill(call, self._gateway.prices, self._gateway.run.experiment.prices)
            if charged.worst_case:
                self._gateway.unmetered = True
                self._unmetered += charged.toward_caps
            elif kind is None or kind in OWN_FAILURES:  # the API's faults never end it as `budget`
                self._spent += charged.toward_caps
            try:
                self._gateway.ledger.add(charged.toward_caps, call)
            except OSError as failure:
                self._cannot_write(failure)
            request = request_hash(call.asked.request, self._endpoint, self.paths)
            self.log(**log.fields_of(call, charged), error=error, failure=kind, request=request)
            self._calls.remove(call)
            return True

    def _cannot_write(self, error: OSError) -> None:
        reason = f"The data folder cannot be written: {error}. {remedy_for(error)}"
        self.faults["interrupted"] = reason
        self._gateway.stop(reason)


def _error(status: int, message: str, stop: bool = False) -> httpx2.Response:
    headers = {"x-should-retry": "false"} | ({"x-abtrial-stop": "true"} if stop else {})
    body = {"type": "error", "error": {"type": "gateway_error", "message": message}}
    return httpx2.Response(status, headers=headers, json=body)
