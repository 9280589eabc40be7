"""Make the trials of a block talk at the same time, while nothing else of the run happens."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from abtrial.gateway.gateway import Gateway
from abtrial.model.run import Trial


class BlockBarrier:
    """Holds a block's trials until all are ready to talk, and again until all have finished.

    A trial that was not lined up, or is on a later attempt, waits for nobody.
    """

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._changed = threading.Condition()
        self._preparing: set[Trial] = set()
        self._talking: set[Trial] = set()

    def line_up(self, trials: Sequence[Trial]) -> None:
        """Make these trials the next block."""
        with self._changed:
            self._preparing = set(trials)
            self._talking = set(trials)

    @contextmanager
    def together(self, trial: Trial) -> Iterator[None]:
        """Wait for the block's other trials before the `with` block, and again after it."""
        if trial not in self._preparing:
            yield
            return
        self._wait_for_all(self._preparing, trial)
        # A pause that the previous block caused must not count as this block's waiting time.
        while time.monotonic() < self._gateway.resume_at and not self._gateway.stopped:
            time.sleep(0.05)
        yield
        self._wait_for_all(self._talking, trial)

    def leave(self, trial: Trial) -> None:
        """Stop waiting for a trial that is over, whether or not it got to talk."""
        with self._changed:
            self._preparing.discard(trial)
            self._talking.discard(trial)
            self._changed.notify_all()

    def _wait_for_all(self, awaited: set[Trial], trial: Trial) -> None:
        with self._changed:
            awaited.discard(trial)
            self._changed.notify_all()
            while awaited and not self._gateway.stopped:
                self._changed.wait(0.5)
