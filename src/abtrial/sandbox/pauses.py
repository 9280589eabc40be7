"""A clock that stands still while this process is stopped, as by Ctrl-Z or a paused machine.

A thread reads the time several times a second. A long gap between two readings is a pause.
"""

import threading
import time
from typing import NamedTuple

TICK_S = 0.1
SHORTEST_PAUSE_S = 1.0
"""A shorter gap may be only a busy machine, and counts as ordinary time."""


class Pause(NamedTuple):
    start: float
    """In the time of `time.monotonic`."""
    seconds: float


class PauseWatch:
    """Records the pauses of this process, from its first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pauses: list[Pause] = []
        self._last_reading = 0.0
        self._thread: threading.Thread | None = None

    def awake_time(self, moment: float | None = None) -> float:
        """Return `time.monotonic()`, or an earlier `moment` of it, less the pauses before it."""
        now = self._read()
        if moment is None:
            moment = now
        paused_s = 0.0
        for pause in self._pauses:
            if pause.start < moment:
                paused_s += min(pause.seconds, moment - pause.start)
        return moment - paused_s

    def longest_pause(self, since: float) -> float:
        """Return the seconds of the longest pause that ended after the monotonic time `since`."""
        self._read()
        recent = [pause.seconds for pause in self._pauses if pause.start + pause.seconds > since]
        return max(recent, default=0.0)

    def _read(self) -> float:
        """Read the time and record any pause. Callers do so too, as they may wake up first."""
        with self._lock:
            now = time.monotonic()
            gap_s = now - self._last_reading
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, daemon=True)
                self._thread.start()
            elif gap_s > SHORTEST_PAUSE_S:
                self._pauses.append(Pause(self._last_reading, gap_s))
            self._last_reading = now
            return now

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_S)
            self._read()


_WATCH = PauseWatch()
awake_time = _WATCH.awake_time
longest_pause = _WATCH.longest_pause
