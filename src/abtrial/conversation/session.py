"""The agent's part of an attempt: its turns, under the limits of time and output."""

import os
import time
import uuid
from collections.abc import Callable

from abtrial.agents.agent import AGENTS
from abtrial.agents.transcripts import format_of
from abtrial.conversation.choice import watch_choice
from abtrial.gateway.clock import Wait
from abtrial.gateway.gateway import Gateway
from abtrial.gateway.recorder import Recorder
from abtrial.gateway.session import ModelSession
from abtrial.model.evidence import AttemptFolder
from abtrial.model.run import Turn
from abtrial.sandbox import proxy
from abtrial.sandbox.pauses import longest_pause
from abtrial.sandbox.session import ExecFailed, ExecServerDied, SandboxSession

MAX_OUTPUT_MB = 64
"""Stdout and stderr together."""
LINGER_S = 10
"""For an agent to exit after its last event."""
LONG_PAUSE_S = 30
"""After a longer pause, the timeouts of the agent's own tools and hooks may have run out."""


class AgentSession:
    """Whatever cuts it short goes into `model.faults`."""

    def __init__(
        self, box: SandboxSession, model: ModelSession, gateway: Gateway, folder: AttemptFolder
    ) -> None:
        self.box, self.model, self.folder = box, model, folder
        self.variant = model.variant
        self.agent = AGENTS.find(self.variant.agent)(
            variant=model.variant,
            place=box.place,
            gateway_url=box.gateway_url,
            session_id=str(uuid.uuid4()),
            rehearsal=gateway.run.rehearsal,
            subscription=model.provider.subscribed,
        )
        self.format = format_of(self.agent.format, self.variant.agent)
        self.turns: list[Turn] = []
        self.exit_code: int | None = None
        self.unstartable: str | None = None
        self._redact, self._limits = gateway.redact, model.limits
        self._output = 0
        self._opened_at = time.monotonic()
        folder.stdout.touch()
        if self.format.from_gateway:
            model.recorder = Recorder(folder.stdout, gateway.redact)
        self._choice = watch_choice(gateway.run.experiment, model.seed, folder, self.format)
        place = box.place
        trusted = proxy.authority() if self.variant.network != "none" else ""
        self._authority = {f"{place.home}/.config/authority.pem": trusted} if trusted else {}
        model.paths = {path: f"<plugin {n}>" for n, path in enumerate(place.plugins)}
        model.paths |= {place.workspace: "<workspace>", place.home: "<home>"}
        model.paths[box.gateway_url] = "<gateway>"
        if model.script:
            model.script.values["workspace"] = box.place.workspace
            model.script.values["plugin_root"] = next(iter(box.place.plugins), "")

    @property
    def seconds(self) -> float:
        return sum(turn.seconds or 0 for turn in self.turns)

    def pause_fault(self) -> str | None:
        """Return why the attempt must be run again, if a long pause has fallen within it."""
        pause_s = longest_pause(self._opened_at)
        if pause_s > LONG_PAUSE_S:
            return f"abtrial or its machine was paused for {pause_s:.0f} s during the trial"
        return None

    def env(self) -> dict[str, str]:
        """For the agent and for `verify`."""
        variant, env = self.variant, {"LANG": "C.UTF-8"}
        if not isinstance(variant.network, str):
            via = self.box.gateway_url
            env |= {"HTTP_PROXY": via, "HTTPS_PROXY": via, "NO_PROXY": "127.0.0.1,localhost"}
            env |= {name.lower(): value for name, value in env.items() if "PROXY" in name}
        for path in self._authority:
            env |= proxy.authority_env(path)
        return env | variant.env | {name: os.environ.get(name, "") for name in variant.secrets}

    def say(self, turn: Turn) -> bool:
        """Run one user turn. False when the agent can take no more."""
        clock, faults = self.model.clock, self.model.faults
        finish = self.format.finish() if self.format.finish else None
        began = heard = clock.now()
        lingered, self.model.wait = False, Wait()

        def keep(write: Callable[[bytes], None], follow: bool) -> Callable[[bytes], None]:
            def sink(chunk: bytes) -> None:
                nonlocal heard
                heard, self._output = clock.now(), self._output + len(chunk)
                if self._output > MAX_OUTPUT_MB << 20:
                    faults["agent_error"] = f"it printed more than {MAX_OUTPUT_MB} MB"
                    return
                write(chunk)
                if follow and finish:
                    finish.feed(chunk)

            return sink

        def stop() -> bool:
            nonlocal heard, lingered
            now, limits = clock.now(), self._limits
            heard = now if self.model.busy else max(heard, self.model.active_at)
            late = self.seconds + now - began > limits.timeout_s
            if paused := self.pause_fault():
                faults["infra_error"] = paused
            elif self.box.disk.full:
                faults["agent_error"] = f"it wrote more than {limits.disk_mb} MB (`limits.disk_mb`)"
            elif finish and finish.reached:
                lingered = late or now - heard > min(LINGER_S, limits.idle_s)
            elif late and not self.model.stalled:  # a hang is the endpoint's fault, if it is one
                faults["timeout"] = f"it ran for more than {limits.timeout_s:g} s"
            elif now - heard > limits.idle_s:
                faults["timeout"] = f"it was silent for more than {limits.idle_s:g} s"
            elif self._choice and (plain := self._choice.is_plain(turn)):
                faults["completed"] = plain
            return lingered or bool(faults)

        turn = turn.model_copy(update={"offset": self.folder.stdout.stat().st_size})
        printed = self.folder.output if self.format.from_gateway else self.folder.stdout
        with printed.open("ab", 0) as stdout, self.folder.stderr.open("ab", 0) as stderr:
            out, err = self._redact.stream(stdout.write), self._redact.stream(stderr.write)
            try:
                self.box.write({} if self.turns else self.agent.files() | self._authority)
                self.exit_code = self.box.run(
                    self.agent.argv(len(self.turns) + 1),
                    env=self.agent.env() | self.env(),
                    stdin=self.agent.stdin(turn.prompt, turn.heard),
                    stdout=keep(out, follow=True),
                    stderr=keep(err, follow=False),
                    stop=stop,
                )
            except ExecFailed as error:
                self.unstartable = faults["agent_error"] = f"it could not be started: {error}"
            except ExecServerDied:
                faults["agent_error"] = "it killed or stalled the process that supervises it"
                self.box.revive()
            finally:
                out(b"")
                err(b"")
        if lingered:
            self.exit_code = 0
        seconds = (heard if lingered else clock.now()) - began
        timed = {"seconds": seconds, "first_token_s": self.model.wait.seconds(self.model.silence_s)}
        self.turns.append(turn.model_copy(update=timed))
        return not (faults or self.model.failure) and self.exit_code == 0
