"""What is saved of a trial. Scoring reads nothing else."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from abtrial.errors import DamagedFile
from abtrial.model.expect import Produced
from abtrial.model.experiment import Seed, Variant
from abtrial.model.results import Score
from abtrial.model.run import Attempt, Exchange, Trial, Turn
from abtrial.model.transcript import SCORED_ENDINGS, Transcript


@dataclass(frozen=True)
class AttemptFolder:
    """The raw witnesses of one attempt."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "attempt.json"

    @property
    def stdout(self) -> Path:
        return self.path / "stdout"

    @property
    def stderr(self) -> Path:
        return self.path / "stderr"

    @property
    def output(self) -> Path:
        """What the agent printed, if `stdout` holds a transcript that the gateway wrote."""
        return self.path / "output"

    @property
    def gateway_log(self) -> Path:
        """Every exchange made for this attempt, the judge's included."""
        return self.path / "gateway.jsonl"

    @property
    def session(self) -> Path:
        """The agent's own record. Its subagents' files are in `session/subagents` beside it."""
        return self.path / "session.jsonl"

    @property
    def diff(self) -> Path:
        return self.path / "workspace.diff"

    @property
    def produced(self) -> Path:
        """The files that the seed's graders look at."""
        return self.path / "produced.json"

    @property
    def attachments(self) -> Path:
        """Made by `augment`: `TURN-NAME` for a user's turn, and `replyN-NAME` for a reply."""
        return self.path / "attachments"

    @property
    def script_log(self) -> Path:
        """In a rehearsal, what the scripted model did."""
        return self.path / "script.jsonl"

    def read_produced(self) -> Produced | None:
        with suppress(OSError, ValidationError):
            return Produced.model_validate_json(self.produced.read_bytes())
        return None

    def read(self) -> Attempt | None:
        if not self.record.exists():
            return None
        try:
            return Attempt.model_validate_json(self.record.read_bytes())
        except ValidationError:
            raise DamagedFile(self.record) from None


def read_log(path: Path) -> list[Exchange]:
    """The exchanges logged so far. A line cut short by a crash is passed over."""
    exchanges = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValidationError):
            exchanges.append(Exchange.model_validate_json(line))
    return exchanges


class Lost(NamedTuple):
    """An earlier attempt, which the infrastructure failed."""

    turns: tuple[Turn, ...]
    exchanges: tuple[Exchange, ...]


@dataclass(frozen=True)
class Evidence:
    """The last attempt at a trial."""

    trial: Trial
    variant: Variant
    seed: Seed
    folder: AttemptFolder
    attempt: Attempt
    transcript: Transcript
    exchanges: tuple[Exchange, ...] = ()
    """The agent's requests for a reply, from the gateway's log."""
    lost: tuple[Lost, ...] = ()

    @property
    def first_tokens_s(self) -> tuple[float, ...]:
        """With lost attempts, or an endpoint that stalls would be timed only when it did not."""
        turns = (*(turn for each in self.lost for turn in each.turns), *self.attempt.turns)
        return tuple(turn.first_token_s for turn in turns if turn.first_token_s is not None)

    @property
    def scorable(self) -> bool:
        return self.attempt.ending in SCORED_ENDINGS


@dataclass(frozen=True)
class Scored:
    """A trial's evidence, with the scores and flags that it has been given so far."""

    evidence: Evidence
    scores: tuple[Score, ...]
    flags: tuple[str, ...]
