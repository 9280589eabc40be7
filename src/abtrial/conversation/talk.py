"""A trial's conversation: the user's turns, one after another, until someone ends it."""

import re
from statistics import fmean

from abtrial.agents.transcripts import read_last_turn
from abtrial.conversation.channel import Channel, Listened
from abtrial.conversation.driver import (
    UserFailed,
    UserRefused,
    model_line,
    scripted_line,
    turn_limit,
)
from abtrial.conversation.session import AgentSession
from abtrial.gateway.gateway import Gateway
from abtrial.gateway.session import ModelSession
from abtrial.gateway.token import RandomToken
from abtrial.model.flags import flag
from abtrial.model.run import Trial, Turn

CUE = "(A user has joined, and is waiting for you to speak first.)"
INTERRUPTION = '(The user interrupted you, having heard only: "{heard}")\n\n'


class Conversation:
    """Without a driver, it is the seed and one answer. Failures go into `model.faults`."""

    def __init__(
        self, session: AgentSession, gateway: Gateway, trial: Trial, token: RandomToken
    ) -> None:
        self._session, self._gateway, self._trial, self._token = session, gateway, trial, token
        self._experiment = gateway.run.experiment
        self._seed, self._variant = self._experiment.seeds[trial.seed], session.variant
        self._driver, self._line = self._variant.driver, Channel(gateway, trial, session.folder)
        self._speaks = bool(self._variant.augment and self._variant.augment.reply)
        self._dialogue: list[tuple[str, str]] = []
        self._completed = False
        self.note = ""
        """Why a conversation that completed went no further, if the user had more to say."""

    def run(self) -> None:
        try:
            self._completed = self._converse()
        except UserFailed as error:
            stopped, faults = self._gateway.stopped, self._session.model.faults
            if stopped:
                faults["interrupted"] = stopped
            elif isinstance(error, UserRefused) and self._session.turns:
                faults["agent_error"] = str(error)  # another try would choose among its answers
            else:
                faults["infra_error"] = str(error)

    def metrics(self) -> dict[str, float]:
        """Latency is the agent's alone: the driver and `augment` work between its turns."""
        turns = self._session.turns
        if not (turns and self._experiment.conversational):
            return {}
        seconds = [turn.seconds or 0 for turn in turns]
        return {
            "user_turns": sum(not turn.cue for turn in turns),
            "turn_latency_s": fmean(seconds),
            "max_turn_latency_s": max(seconds),
            **self._line.metrics(self._completed),
        }

    @property
    def flags(self) -> tuple[str, ...]:
        return (
            (flag("not_interrupted"),) if self._completed and self._line.never_interrupted else ()
        )

    def _converse(self) -> bool:
        """False if the agent could take no more."""
        driver, limit, before = self._driver, turn_limit(self._driver), Listened("")
        for number in range(0 if driver and driver.first == "agent" else 1, limit + 1):
            turn = self._user_turn(number, before.said) if number else Turn(prompt=CUE, cue=True)
            if turn is None:
                return True
            reply = self._send(turn)
            self._line.note_answer(before, reply or "")
            if reply is None:
                return False
            stops = bool(number and driver and driver.stop and re.search(driver.stop, reply, re.I))
            before = self._listen(reply, number, goes_on=number < limit and not stops)
            if stops and number < limit:
                return True
        if driver and driver.model:
            self.note = f"The conversation ended at the driver's limit of turns, {limit}."
        return True

    def _user_turn(self, number: int, heard: str | None) -> Turn | None:
        if (said := self._next_line(number)) is None:
            return None
        self._dialogue.append(("user", said))
        prompt = self._line.to_agent(said, number)
        return Turn(prompt=prompt, said=None if prompt == said else said, heard=heard)

    def _listen(self, reply: str, number: int, goes_on: bool) -> Listened:
        turns = self._session.turns
        listened = self._line.to_user(reply, turns[-1], number, goes_on)
        self._dialogue.append(("agent", listened.heard))
        if self._speaks:
            turns[-1] = turns[-1].model_copy(update={"reply_heard": listened.heard})
        return listened

    def _next_line(self, number: int) -> str | None:
        said = scripted_line(self._driver, self._seed, number)
        if said is not None or self._driver is None:
            return said
        model = ModelSession(self._gateway, self._trial, self._session.folder, "driver")
        try:
            with model.client() as http:
                return model_line(self._driver, self._seed, self._dialogue, http)
        except UserFailed:
            if cause := model.faults.get("infra_error"):
                raise UserFailed(f"the driver failed: {cause}") from None
            if model.rejection and model.rejection.kind in ("too_long", "filtered"):
                raise UserRefused(f"the driver was refused: {model.rejection.error}") from None
            raise
        finally:
            model.close()

    def _send(self, turn: Turn) -> str | None:
        """The agent's reply, where anyone hears it; `None` when it can take no more."""
        session, prompt = self._session, turn.prompt
        if turn.heard is not None and not session.agent.rewinds:
            prompt = INTERRUPTION.format(heard=turn.heard) + prompt
        if not session.turns and self._variant.random_token:  # last, so that nothing alters it
            prompt = self._token.add_to_prompt(prompt, calls_model=not self._variant.http)
        if not session.say(turn.model_copy(update={"prompt": prompt})):
            return None
        if not (self._driver or self._speaks):
            return ""
        answer = read_last_turn(session.folder, session.format, session.turns[-1])
        return answer.final if answer.ending == "completed" else None
