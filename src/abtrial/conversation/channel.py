"""The line between user and agent: what each side hears, and what that comes to for the caller."""

import os
import random
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from abtrial.conversation.augment import Heard, cut_short, hear, mistype
from abtrial.conversation.driver import SILENCE, UserFailed
from abtrial.conversation.speech import TIMINGS, Speech, read_timings, repeated_words
from abtrial.files.places import write_whole
from abtrial.gateway.gateway import Gateway, endpoints
from abtrial.loading.variants import changed_program
from abtrial.model.conversation import Augment, Hearing
from abtrial.model.evidence import AttemptFolder
from abtrial.model.run import Trial, Turn
from abtrial.providers.provider import key_variables


class Listened(NamedTuple):
    """How a reply reached the user."""

    heard: str
    said: str | None = None
    """If they cut in: as much as had been said."""
    meant_to_cut_in: bool = False
    """Whether or not the reply lasted that long, so that it is alike in all arms."""


@dataclass
class _Tally:
    reported: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    wait_s: float = 0
    listen_s: float = 0
    timed: bool = True
    """Whether every reply had words, and their timings."""
    interruptions: int = 0
    repeated: int = 0
    answers: list[bool] = field(default_factory=list)
    """For each time that the user meant to cut in."""


class Channel:
    """Raises `UserFailed` if a command does."""

    def __init__(self, gateway: Gateway, trial: Trial, folder: AttemptFolder) -> None:
        self._gateway, self._trial, self._folder = gateway, trial, folder
        self._experiment = experiment = gateway.run.experiment
        self._seed, self._variant = experiment.seeds[trial.seed], experiment.variants[trial.variant]
        self._augment, self._tally = self._variant.augment or Augment(), _Tally()
        self._replies = 0

    def to_agent(self, said: str, number: int) -> str:
        """The user's turn of this number, as the agent gets it."""
        augment = self._augment
        if augment.typos:
            said = mistype(said, augment.typos, self._rng("typos", number))
        if not augment.command:
            return said
        heard = self._run(augment, said, number, "command")
        self._keep(heard, heard, str(number))
        return heard.text or SILENCE

    def to_user(self, reply: str, turn: Turn, number: int, goes_on: bool) -> Listened:
        """The reply to the user's turn `number`. They cut in only if the talk goes on."""
        augment, barge_in = self._augment, self._augment.barge_in
        said = cut_short(reply, augment.interrupt * goes_on, self._rng("interrupt", number + 1))
        if not augment.reply:
            return Listened(reply if said is None else said, said)
        self._replies += 1
        rng = self._rng("barge-in", number)
        meant = bool(barge_in and goes_on and rng.random() < barge_in.chance)
        waited = turn.seconds if turn.first_token_s is None else turn.first_token_s
        self._tally.wait_s += waited or 0
        if not _has_words(reply):
            self._tally.timed = False
            return Listened("", None, meant)
        whole = heard = self._run(augment.reply, reply, number, "reply")
        if speech := self._speech(reply, whole):
            moment = speech.moment(barge_in, self._seed, rng) if barge_in and meant else None
            said = said if moment is None else speech.said_by(moment).rstrip()
            if moment is None:
                ends = (w.end_s for w in speech.words if w.upto >= len(said or reply))
                moment = next(ends, speech.end_s)
            self._tally.wait_s += min(speech.start_s, moment)
            self._tally.listen_s += max(0, moment - speech.start_s)
        if said is not None:  # spoken again, so that no word that was never said is heard
            heard = Heard("", {}, {})
            if _has_words(said):
                heard = self._run(augment.reply, said, number, "reply")
        self._keep(whole, heard, f"reply{self._replies}")
        return Listened(heard.text, said, meant)

    def note_answer(self, before: Listened, reply: str) -> None:
        """`reply` followed the user's turn after `before`. It is empty if the agent failed."""
        barge_in, tally = self._augment.barge_in, self._tally
        if before.said is not None:
            tally.interruptions += 1
            tally.repeated += repeated_words(before.said, reply)
        if before.meant_to_cut_in and barge_in and barge_in.answer:
            tally.answers.append(bool(re.search(self._seed.fill(barge_in.answer), reply, re.I)))

    def metrics(self, completed: bool) -> dict[str, float]:
        """An agent that failed has answered nothing, and earns no short wait by its silence."""
        augment, tally = self._augment, self._tally
        found = {name: fmean(values) for name, values in tally.reported.items()}
        if augment.reply and tally.timed and completed:
            found |= {"caller_wait_s": tally.wait_s, "caller_listen_s": tally.listen_s}
        if augment.barge_in:
            found["interruptions"] = tally.interruptions
            if completed:
                found["repeated_words"] = tally.repeated
            if augment.barge_in.answer and (tally.answers or not completed):
                found["answered_interruption"] = completed and all(tally.answers)
        return found

    @property
    def never_interrupted(self) -> bool:
        return bool(self._augment.barge_in) and not self._tally.interruptions

    def _speech(self, reply: str, spoken: Heard) -> Speech | None:
        if TIMINGS in spoken.attachments:
            return read_timings(reply, spoken.attachments[TIMINGS])
        if self._augment.barge_in:
            raise UserFailed(f"the augment command wrote no {TIMINGS}, which `barge_in` needs")
        self._tally.timed = False
        return None

    def _rng(self, purpose: str, number: int) -> random.Random:
        """Never by variant, so that the arms of a pair meet the same typos and the same noise."""
        trial = self._trial
        return random.Random(
            f"{self._experiment.rng}/{trial.seed}/{trial.repeat}/{number}/{purpose}"
        )

    def _run(self, side: Hearing, said: str, number: int, purpose: str) -> Heard:
        gateway, folder = self._gateway, Path(self._experiment.file).parent
        if changed := changed_program(self._variant.augment_files, folder):
            gateway.stop(
                f"{changed} is not as it was when the run began, and `augment` runs it. "
                "Put it back, or start a new run."
            )
            raise UserFailed
        used = endpoints(self._experiment).values()
        named = (name for one in used for name in (one.key_env, *one.header_variables))
        keys = {*key_variables(), *named}
        env = {name: value for name, value in os.environ.items() if name not in keys}
        env["ABTRIAL_RNG"] = str(self._rng(purpose, number).getrandbits(31))
        env["ABTRIAL_TURN"] = str(number)
        return hear(side, said, folder, env, stop=lambda: gateway.stopped)

    def _keep(self, whole: Heard, heard: Heard, prefix: str) -> None:
        """Metrics are of the whole text, so that a cut does not move them."""
        redact = self._gateway.redact
        for name, value in whole.metrics.items():
            self._tally.reported[name].append(value)
        for name, content in heard.attachments.items():
            path = self._folder.attachments / f"{prefix}-{redact.text(name)[-60:]}"
            write_whole(path, redact(content))


def _has_words(text: str) -> bool:
    """A reply of `...` is the agent's silence, and must not be lost as a fault of the voice."""
    return bool(re.search(r"\w", text))
