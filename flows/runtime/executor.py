"""Who carries out a flow's trials."""

from collections.abc import Sequence
from typing import Any, Protocol

from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from abtrial.model.run import Trial
from abtrial.tasks.trial import local_trial
from abtrial.trial.attempts import Outcome
from abtrial.trial.provision import RunContext


class Executor(Protocol):
    window: int
    """How many trials it is given at a time."""

    def task_runner(self) -> TaskRunner[Any]: ...

    def submit(self, what: Trial, first: bool) -> PrefectFuture[Outcome]: ...

    def line_up(self, block: Sequence[Trial]) -> None:
        """Have these trials, which are submitted next, begin together."""

    def check(self) -> None:
        """Raise `RunStopped` if nobody is left to do the work."""

    def abort(self) -> None:
        """End the running trials now."""


class Threads:
    """This process."""

    def __init__(self, worker: RunContext) -> None:
        self._worker = worker
        # The spare trials are judged, or wait for a container, while the others run.
        self.window = worker.run.experiment.most_at_once * 2

    def task_runner(self) -> TaskRunner[Any]:
        return ThreadPoolTaskRunner()

    def submit(self, what: Trial, first: bool) -> PrefectFuture[Outcome]:
        data = str(self._worker.folder.data)
        return local_trial.submit(
            data, what.run_id, what.variant, what.seed, what.repeat, what.chase, first
        )

    def line_up(self, block: Sequence[Trial]) -> None:
        self._worker.block.line_up(block)

    def check(self) -> None:
        """Threads are not lost."""

    def abort(self) -> None:
        self._worker.abort()
