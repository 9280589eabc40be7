"""Lending a run to workers on other machines, through nothing but its folder.

The owner holds a file lock. Workers watch it and end their trials when it is free, so a finished
run, a Ctrl-C and a `kill -9` all reach them in the same way, and no clocks have to agree.
"""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from abtrial.errors import AbtrialError, InputError, RunStopped
from abtrial.files.places import write_whole
from abtrial.model.run import Trial
from abtrial.store.folder import RunFolder
from abtrial.trial.attempts import Caller, Outcome, complete_trial
from abtrial.trial.provision import INTERRUPTED, RunContext

POLL_S = 0.2

_tenants: dict["Lease", "_Tenant"] = {}
_changing = threading.Condition()


@dataclass(frozen=True)
class Lease:
    """One process's ownership of a run, as plain data."""

    data: str
    run_id: str
    token: str
    version: str

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.data), self.run_id)

    def file(self, kind: str) -> Path:
        return self.folder.path / "leases" / f"{self.token}.{kind}"

    def is_held(self) -> bool:
        try:
            if self.file("open").exists():
                with FileLock(self.file("lock"), timeout=0):
                    self.file("open").unlink()  # or the next worker would mistake us for the owner
        except Timeout:
            return True
        except OSError:
            pass
        return False


@contextmanager
def lend(folder: RunFolder) -> Iterator[Lease]:
    lease = Lease(str(folder.data), folder.run_id, uuid.uuid4().hex, version("abtrial"))
    with FileLock(lease.file("lock"), thread_local=False):
        lease.file("open").touch()
        try:
            yield lease
        finally:
            end(lease)


def end(lease: Lease) -> None:
    """The workers interrupt their trials, and close."""
    lease.file("open").unlink(missing_ok=True)


def prepare(lease: Lease) -> None:
    """On a worker: check folder, version, keys and engine, and build the images."""
    if not lease.file("lock").exists():
        raise InputError(f"It does not see {lease.data}. Mount the data folder at that same path.")
    if not lease.is_held():
        raise InputError(f"File locks in {lease.data} are not shared. Mount it with locking on.")
    with _borrowed(lease) as worker:
        worker.prepare()


def complete_leased(lease: Lease, trial: Trial, first: bool, call: Caller) -> Outcome:
    """On a worker: one trial. A worker given up for lost may still be at it, so they take turns."""
    turn = FileLock(lease.folder.path / "trials" / trial.key / "lock", timeout=POLL_S)
    try:
        with _borrowed(lease) as worker:
            while not worker.aborted:
                with suppress(Timeout), turn:
                    return complete_trial(worker, trial, first, call)
    except AbtrialError as error:
        return Outcome("interrupted", stop=f"On {socket.gethostname()}: {error}")
    return Outcome("interrupted", stop=INTERRUPTED)


@contextmanager
def _borrowed(lease: Lease) -> Iterator[RunContext]:
    if (ours := version("abtrial")) != lease.version:
        raise InputError(f"It has abtrial {ours}. Install {lease.version}, which began the work.")
    with _changing:
        if not lease.is_held():
            raise RunStopped(INTERRUPTED)
        if lease not in _tenants:
            _tenants[lease] = _Tenant(lease)
        tenant = _tenants[lease]
        tenant.users += 1
    try:
        yield tenant.worker
    finally:
        with _changing:
            tenant.users -= 1
            _changing.notify_all()


class _Tenant:
    """This process's worker, for as long as the lease lasts."""

    def __init__(self, lease: Lease) -> None:
        self.worker, self.users, self._lease = RunContext(lease.folder), 0, lease
        threading.Thread(target=self._watch, name="abtrial-lease", daemon=True).start()

    def _watch(self) -> None:
        with self.worker:
            while self._lease.is_held():
                with suppress(OSError):
                    self._share_stop()
                time.sleep(POLL_S)
            self.worker.abort()
            with _changing:
                _changing.wait_for(lambda: not self.users)
                del _tenants[self._lease]

    def _share_stop(self) -> None:
        """A refused key or a broken variant on one worker ends the requests of all."""
        gateway, file = self.worker.gateway, self._lease.file("stop")
        if file.exists():
            gateway.stop(file.read_text(encoding="utf-8"))
        elif gateway.stopped:
            write_whole(file, gateway.stopped.encode(errors="replace"))
