"""One recorded trial, wherever it was found."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from abtrial.model.transcript import Ending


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
    """Outranks the transcript's own account."""
    reason: str = ""
    own_fault: bool = False
    """The ending is known to be the variant's doing, even if the model never answered."""
    lost: str = ""
    """Why nothing can be read of this trial. It still counts, as an absent one."""
    identity: str | None = None
    """What only a copy of this trial would share. If `None`, the transcript tells."""
    prompt: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    blank_rewards: tuple[str, ...] = ()
    """Those that are named, but hold no number."""
    started_at: datetime | None = None
    duration_s: float | None = None


@dataclass
class Found:
    """Entries, with each seed's repeats in order, and what the user should know about them."""

    entries: list[RecordedTrial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def natural(name: object) -> list[tuple[int, str]]:
    """A sort key that puts `run-2` before `run-10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [(len(p.lstrip("0")), p.lstrip("0")) if n % 2 else (0, p) for n, p in enumerate(parts)]
