"""How a trial can end, and which endings count as scored, lost and finished."""

from typing import Literal

Ending = Literal[
    "completed",
    "timeout",
    "max_turns",
    "budget",
    "agent_error",
    "infra_error",
    "interrupted",
    "variant_error",
]
SCORED_ENDINGS = ("completed", "timeout", "max_turns", "budget", "agent_error")


def scored(ending: str | None) -> bool:
    """Return whether the ending is the variant's own outcome, so that the trial has scores."""
    return ending in SCORED_ENDINGS


def lost(ending: str | None) -> bool:
    """Return whether the infrastructure failed the trial in all of its attempts."""
    return ending == "infra_error"


def finished(ending: str | None) -> bool:
    """Return whether the trial was scored or lost. Any other trial has still to be run."""
    return scored(ending) or lost(ending)
