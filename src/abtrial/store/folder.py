"""A run, as it is kept on disk."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from abtrial.errors import InputError
from abtrial.files.data_folder import claim
from abtrial.files.places import write_whole
from abtrial.model.evidence import AttemptFolder
from abtrial.model.run import Run, Trial


def new_run_id() -> str:
    """Sorts by time."""
    return f"r{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunFolder:
    """A run's frozen inputs, raw witnesses, unpublished rows and report."""

    data: Path
    run_id: str

    @property
    def path(self) -> Path:
        return self.data / "runs" / self.run_id

    @property
    def inputs(self) -> Path:
        """Holds each input tree under its digest."""
        return self.path / "inputs"

    @property
    def report(self) -> Path:
        return self.path / "report"

    @property
    def index(self) -> Path:
        """The report's first page. It is written last, so it stands for a whole report."""
        return self.report / "index.html"

    @property
    def passed_mark(self) -> Path:
        """How the first release noted that a night had passed."""
        return self.path / "passed-nightly"

    @property
    def exists(self) -> bool:
        """Whether the run's definition is here. Only its owner may read it."""
        return os.access(self.path / "run.json", os.R_OK)

    @property
    def busy(self) -> bool:
        """Whether a process owns the run."""
        with suppress(Timeout), FileLock(self.path / "lock", blocking=False):
            return False
        return True

    def read(self) -> Run:
        return Run.model_validate_json((self.path / "run.json").read_bytes())

    def write(self, run: Run) -> None:
        claim(self.data)
        write_whole(self.path / "run.json", run.model_dump_json(indent=1), private=True)

    def attempts(self, trial: Trial) -> list[AttemptFolder]:
        """Oldest first. The last is the one that is scored."""
        found = (self.path / "trials" / trial.key).glob("attempt-*")
        return [AttemptFolder(p) for p in sorted(found, key=lambda p: int(p.name.split("-")[1]))]

    def new_attempt(self, trial: Trial) -> AttemptFolder:
        path = self.path / "trials" / trial.key / f"attempt-{len(self.attempts(trial)) + 1}"
        path.mkdir(parents=True)
        return AttemptFolder(path)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Be the one process that changes this run. The system frees the lock if we die."""
        lock = FileLock(self.path / "lock", timeout=0.2, thread_local=False)  # outlasts `busy`
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is working on run {self.run_id}. Wait for it, or stop it first."
            ) from None
        try:
            yield
        finally:
            lock.release()
