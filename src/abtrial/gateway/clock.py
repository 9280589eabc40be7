"""A trial's own time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from abtrial.sandbox.pauses import awake_time


class Wait:
    """A turn's wait for its first text, as the user feels it: failed requests and retries count."""

    def __init__(self) -> None:
        self._asked: float | None = None
        self._heard: float | None = None

    def ask(self) -> None:
        self._asked = self._asked or awake_time()

    def hear(self, text: bool) -> None:
        if text:
            self._heard = self._heard or awake_time()

    def seconds(self, silence_s: float) -> float | None:
        """With no text, only a wait of `silence_s` counts: failing fast is not being fast."""
        waited = self._asked and (self._heard or awake_time()) - self._asked
        return waited if self._heard or (waited and waited >= silence_s) else None


class Clock:
    """Seconds since it was made, less the gateway's holds, the API's failures and any pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._origin = self._held_since = self._counted_to = awake_time()
        self._holders = 0

    def now(self) -> float:
        with self._lock:
            return (self._held_since if self._holders else awake_time()) - self._origin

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
