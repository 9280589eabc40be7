"""Holding a trial to its share of the disk."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SILENCE_S = 10
"""The time with no report of the free space after which the trial is measured anyway."""


class DiskWatch:
    """Measuring a trial can take seconds, so it waits until the free space has fallen enough."""

    def __init__(self, limit_mb: int, measure: Callable[[], int]) -> None:
        self.limit_mb = limit_mb
        self._measure = measure
        self._allowed_bytes = limit_mb << 20
        self._written_bytes = 0
        self._free_bytes = 0
        self._fallen_bytes = 0
        """How far the free space has fallen since the last measurement."""
        self._reported_at: float | None = None

    @property
    def full(self) -> bool:
        return self._written_bytes > self._allowed_bytes

    def renew(self) -> None:
        """Allow as much again, so that an agent that overran can still be verified."""
        self._allowed_bytes = self._written_bytes + (self.limit_mb << 20)

    def note(self, free_bytes: int | None) -> None:
        """Measure the trial if it may be over its limit.

        Call this often, with the disk's free bytes whenever they are known.
        """
        now = time.monotonic()
        if free_bytes is not None:
            self._fallen_bytes += max(self._free_bytes - free_bytes, 0)
            self._free_bytes = free_bytes
            self._reported_at = now
        silent = self._reported_at is not None and now - self._reported_at > SILENCE_S
        may_be_full = self._written_bytes + self._fallen_bytes > self._allowed_bytes
        if not self.full and (silent or may_be_full):
            self._written_bytes = self._measure()
            self._fallen_bytes = 0
            self._reported_at = time.monotonic()


def size_of(folder: Path) -> int:
    size = 0
    with suppress(RecursionError):
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError):
                    size += Path(parent, name).lstat().st_size
    return size
