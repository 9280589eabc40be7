"""Building each thing once, however many trials ask for it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from abtrial.errors import RunStopped

Built = TypeVar("Built")


class Builds:
    """A build has a thread of its own, so that those who wait for it can be interrupted."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._results: dict[Hashable, Future[Any]] = {}

    def once(self, key: Hashable, build: Callable[[], Built]) -> Built:
        """Return what `build` returned, or raise what it raised, when the key was first used."""
        new_future = Future[Built]()
        future: Future[Built] = self._results.setdefault(key, new_future)

        def run_build() -> None:
            try:
                future.set_result(build())
            except BaseException as error:
                future.set_exception(error)

        if future is new_future and not self.closed.is_set():
            threading.Thread(target=run_build, daemon=True).start()
        while not wait([future], timeout=0.2).done:
            if self.closed.is_set():
                raise RunStopped("The run was interrupted.")
        return future.result()

    def close(self) -> None:
        self.closed.set()
