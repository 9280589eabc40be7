"""A trial's own time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from abtrial.sandbox.pauses import awake_time


class FirstTokenTimer:
    """A turn's wait for its first text, as the user feels it: failed requests and retries count."""

    def __init__(self) -> None:
        self._started_at: float | None = None
        self._stopped_at: float | None = None

    def start(self) -> None:
        """Start timing, unless an earlier request of the turn has."""
        self._started_at = self._started_at or awake_time()

    def stop_if(self, has_text: bool) -> None:
        if has_text:
            self._stopped_at = self._stopped_at or awake_time()

    def seconds(self, silence_s: float) -> float | None:
        """Return the wait, or `None` if it is unknown.

        With no text, only a wait of at least `silence_s` counts: failing fast is not being fast.
        """
        if not self._started_at:
            return None
        if self._stopped_at:
            return self._stopped_at - self._started_at
        waited_s = awake_time() - self._started_at
        if waited_s < silence_s:
            return None
        return waited_s


class Clock:
    """Seconds since it was made, less the gateway's holds, the API's failures and any pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._origin = awake_time()
        self._held_since = self._origin
        self._counted_to = self._origin
        self._holders = 0

    def now(self) -> float:
        with self._lock:
            if self._holders:
                return self._held_since - self._origin
            return awake_time() - self._origin

    @contextmanager
    def held(self, since: float | None = None) -> Iterator[None]:
        """Stop the clock, back to the monotonic time `since`. Overlapping holds count once."""
        with self._lock:
            if not self._holders:
                self._held_since = max(awake_time(since), self._counted_to)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._counted_to = awake_time()
                    self._origin += self._counted_to - self._held_since
