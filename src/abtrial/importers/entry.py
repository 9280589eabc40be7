"""One recorded trial, wherever it was found."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from abtrial.model.endings import Ending


@dataclass(frozen=True)
class RecordedTrial:
    """A transcript with its variant and seed, and what its surroundings say about it."""

    variant: str
    seed: str
    path: Path
    """The transcript, or with `text` the place that it was made from."""
    text: str | None = None
    """The transcript, if no one file holds it."""
    ending: Ending | None = None
    """The ending that the manifest or harness gives. It outranks the transcript's own account."""
    reason: str = ""
    own_fault: bool = False
    """The ending is known to be the variant's doing, even if the model never answered."""
    lost: str = ""
    """Why nothing can be read of this trial. It still counts, as an absent one."""
    identity: str | None = None
    """A value that only a copy of this trial would share. If `None`, the transcript is hashed."""
    prompt: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    blank_rewards: tuple[str, ...] = ()
    """The rewards that are named, but have no number."""
    started_at: datetime | None = None
    duration_s: float | None = None


@dataclass
class FoundTrials:
    """Entries, with each seed's repeats in order, and what the user should know about them."""

    entries: list[RecordedTrial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def natural_key(name: object) -> list[tuple[int, str]]:
    """Return a sort key that puts `run-2` before `run-10`."""
    key = []
    for index, part in enumerate(re.split(r"([0-9]+)", str(name))):
        if index % 2:
            # Digits are compared by length and then as text, since they may be too many for `int`.
            digits = part.lstrip("0")
            key.append((len(digits), digits))
        else:
            key.append((0, part))
    return key
