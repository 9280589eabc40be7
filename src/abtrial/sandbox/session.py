"""One trial's sandbox, whichever kind made it."""

import base64
import json
import queue
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter

from abtrial.errors import InputError
from abtrial.model.experiment import Experiment, Limits
from abtrial.registry import Registry
from abtrial.sandbox.disk import DiskWatch
from abtrial.sandbox.layout import Recipe
from abtrial.sandbox.pauses import awake_time
from abtrial.sandbox.relay import Pipe, RelayConnection, SandboxLost

GRACE_S = 5
"""Between the interrupt, which lets an agent write its totals, and the kill."""
PATIENCE_S = 120
"""For the steward to carry out an order that runs none of the agent's code."""
MAX_REPLY_BYTES = 512 << 20
CHUNK_BYTES = 1 << 20

Sink = Callable[[bytes], object]
Enter = Callable[[Sequence[str], Mapping[str, str]], int]
"""Runs a command with these variables in the workspace, on our terminal. Gives its exit code."""
Result = TypeVar("Result")


class ExecServerDied(Exception):
    """The container lives but its steward is gone or stuck, which only the agent can cause."""


class ExecFailed(Exception):
    """The steward could not do as asked, such as start a program that is not there."""


@dataclass(frozen=True)
class SandboxPaths:
    """Paths as the agent sees them. None holds the variant's name."""

    workspace: str
    home: str
    plugins: tuple[str, ...]
    program: str
    """The folder of the agent's executable."""
    python: str
    original_home: str = ""
    """A copy of the home as it was before the trial."""


class Entry(NamedTuple):
    """Something to make in a box. `more` adds to the file before it, and `absent` removes."""

    kind: Literal["folder", "file", "more", "link", "absent"]
    path: str
    mode: int = 0o755
    data: str = ""

    @classmethod
    def file(cls, path: str, content: bytes, mode: int = 0o644) -> "Entry":
        return cls("file", path, mode, base64.b64encode(content).decode())


def entries_of(files: Mapping[str, Path]) -> Iterator[Entry]:
    """Copies of frozen files, folders and links, by their paths in a box."""
    for path, source in files.items():
        if source.is_symlink():
            yield Entry("link", path, data=str(source.readlink()))
        elif source.is_dir():
            yield Entry("folder", path)
        else:
            mode = source.stat().st_mode & 0o777
            with source.open("rb") as file:
                yield Entry.file(path, file.read(CHUNK_BYTES), mode)
                while chunk := file.read(CHUNK_BYTES):
                    yield Entry.file(path, chunk, mode)._replace(kind="more")


@dataclass(frozen=True)
class CleanEnvironment:
    """Where a command is safe from the start-up files and programs that the agent left."""

    home: str
    path: str
    programs: dict[str, str]
    """Those on PATH that the agent made or changed, by name."""
    hiding: list[str]
    """The names among them that hid an older program, which `path` puts first again."""


_SHELTER = TypeAdapter(CleanEnvironment)


class _Steward:
    def __init__(self, start: Callable[[], Pipe]) -> None:
        self.start, self.pipe = start, start()
        self.replies = queue.Queue[tuple[bytes, int, bytes] | None](64)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(queue.Full):  # nobody is reading any more
            for frame in self.pipe.frames(MAX_REPLY_BYTES):
                self.replies.put(frame, timeout=PATIENCE_S)
            self.replies.put(None, timeout=PATIENCE_S)


class SandboxSession:
    """Runs commands and moves files. Nothing that comes out is ever used as a path of ours."""

    def __init__(
        self,
        place: SandboxPaths,
        image: str,
        tether: RelayConnection,
        disk: DiskWatch,
        steward: Callable[[], Pipe],
        root_steward: Callable[[], Pipe] | None = None,
        enter: Enter | None = None,
    ) -> None:
        """With no `root_steward`, the agent's own is as near to root as this box has."""
        self.place, self.image, self.disk, self._tether = place, image, disk, tether
        self.enter = enter
        self._steward = _Steward(steward)
        self._start_root, self._stewards = root_steward, [self._steward]
        self._root: _Steward | None = None

    @property
    def gateway_url(self) -> str:
        return f"http://127.0.0.1:{self._tether.port()}"

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        stdin: str = "",
        stdout: Sink,
        stderr: Sink,
        stop: Callable[[], object],
    ) -> int:
        """The exit code, negative for a signal. `stop` is asked several times a second."""
        self._send(do="run", argv=argv, cwd=self.place.workspace, env=env, stdin=stdin)
        signals, due = [signal.SIGKILL, signal.SIGINT], None
        while True:
            kind, payload = self._next()
            if kind == b"=":
                return _result(payload, int)
            if kind in (b"1", b"2"):
                (stdout if kind == b"1" else stderr)(payload)
            self.disk.note(int(payload[:20]) if kind == b"F" and payload.isdigit() else None)
            if stop() if due is None else awake_time() > due:
                if not signals:
                    raise ExecServerDied
                self._send(signal=signals.pop())
                due = awake_time() + (GRACE_S if signals else 4 * GRACE_S)

    def kill_processes(self) -> None:
        """End all of the agent's processes."""
        self._order(object, do="kill_processes")

    sweep = kill_processes  # TEMPORARY

    def write(self, files: Mapping[str, str]) -> None:
        if files:
            self._order(object, do="write", files=files)

    def read(self, paths: Sequence[str], limit: int) -> dict[str, bytes]:
        """Those of the paths that are regular files and fit, in order, into `limit` bytes."""
        found = self._order(dict, do="read", paths=paths, limit=limit) if paths else {}
        texts = {path: text for path in paths if isinstance(text := found.get(path), str)}
        return {path: text.encode("latin-1", "replace") for path, text in texts.items()}

    def scan(self, folder: str, skip: Sequence[str] = ()) -> dict[str, list[int]]:
        """Size, mtime and ctime by relative path."""
        return self._order(dict, do="scan", folder=folder, skip=skip, limit=200_000)

    def clock(self) -> int:
        """A time, to give as `since`, that parts what is in the box now from what comes later."""
        return self._order(int, do="clock")

    def put(self, entries: Iterable[Entry], since: int = 0) -> None:
        """Make the entries, whatever is in their way. No link made after `since` is followed."""
        batch, size = [], 0
        for entry in entries:
            batch.append(entry)
            size += len(entry.data) + 1000
            if size > CHUNK_BYTES:
                self._order(object, do="place", entries=batch, since=since)
                batch, size = [], 0
        if batch:
            self._order(object, do="place", entries=batch, since=since)

    def shelter(self, search: str | None, since: int) -> CleanEnvironment:
        """`search` is the PATH that the agent had, if not the box's own."""
        place = self.place
        folders = {"home": place.home, "original": place.original_home, "cwd": place.workspace}
        made = self._order(dict, do="shelter", search=search, since=since, **folders)
        try:
            return _SHELTER.validate_python(made)
        except ValueError:
            raise ExecServerDied from None

    @contextmanager
    def as_root(self) -> Iterator[None]:
        """Within it, orders go to a second steward, which the agent's processes cannot signal."""
        if not self._start_root or self._steward is self._root:
            yield
            return
        if not self._root:
            self._root = _Steward(self._start_root)
            self._stewards.append(self._root)
        usual, self._steward = self._steward, self._root
        try:
            yield
        finally:
            self._root, self._steward = self._steward, usual

    def revive(self) -> None:
        """Replace a killed steward, so that the evidence can still be collected."""
        self._steward.pipe.close()
        self._steward = _Steward(self._steward.start)
        self._stewards.append(self._steward)

    def close(self) -> None:
        for steward in self._stewards:
            steward.pipe.close()
        self._tether.close()

    def _send(self, **order: object) -> None:
        self._steward.pipe.send(json.dumps(order).encode() + b"\n")

    def _next(self) -> tuple[bytes, bytes]:
        try:
            frame = self._steward.replies.get(timeout=0.1)
        except queue.Empty:
            frame = (b"", 0, b"")
        # A dying container takes the steward first, so give the relay's end time to show.
        if self._tether.cut.wait(0 if frame else 3):
            raise SandboxLost("the sandbox went away during the trial")
        if frame is None:
            raise ExecServerDied
        return frame[0], frame[2]

    def _order(self, expected: type[Result], **order: object) -> Result:
        self._send(**order)
        due = awake_time() + PATIENCE_S
        while awake_time() < due:
            kind, payload = self._next()
            if kind == b"=":
                return _result(payload, expected)
        raise ExecServerDied


def _result(payload: bytes, expected: type[Result]) -> Result:
    """A reply that no steward would give means that something else has taken its place."""
    with suppress(ValueError, RecursionError):
        match json.loads(payload):
            case {"error": str(error)}:
                raise ExecFailed(error)
            case {"result": result} if isinstance(result, expected):
                return result
    raise ExecServerDied


class BuildFailed(InputError):
    """A Dockerfile or `setup` is at fault."""


class Unavailable(InputError):
    """This kind of sandbox cannot be had here."""


class Sandbox:
    """Makes a fresh box for each trial."""

    takes_images: ClassVar[bool] = False
    """Whether it honours `image`, `dockerfile`, `user`, `workdir` and absolute paths."""

    def __init__(self, inputs: Path, run_id: str, limits: Limits) -> None:
        """`inputs` holds each of the run's frozen folders under its digest."""

    @classmethod
    def versions(cls, experiment: Experiment) -> dict[str, str]:
        """What a run records of it. Raises `Unavailable` if it could not run the experiment."""
        return {}

    def prepare(self, recipe: Recipe) -> None:
        """Do once what the recipe's trials share. Threads may call it together."""

    def image(self, recipe: Recipe) -> str:
        """What `Box.image` will be. A trial is reused only while that stays the same."""
        return ""

    def open(
        self, recipe: Recipe, serve: Callable[[socket.socket], None]
    ) -> AbstractContextManager[SandboxSession]:
        """A box whose connections to `gateway_url` reach `serve`. Leaving it destroys it."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise `RunStopped` if no box can be had any more."""

    def close(self) -> None:
        """Destroy the boxes that are still open."""


SANDBOXES = Registry(
    Sandbox,
    "abtrial.sandboxes",
    {
        "docker": "abtrial.sandbox.docker.sandbox:DockerSandbox",
        "local": "abtrial.sandbox.local:LocalSandbox",
    },
)
