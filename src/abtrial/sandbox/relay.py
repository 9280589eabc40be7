"""Our end of the pipes to a sandbox's relay and steward."""

import socket
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

HEAD = struct.Struct(">cII")
MAX_DATA, MAX_CONNECTIONS = 1 << 16, 256
"""The most that a relay sends in a frame, and keeps open."""
STALL_S = 120
"""For the gateway to read from a connection, before that connection is dropped."""


class SandboxLost(Exception):
    """The sandbox failed, through no fault of the agent."""


@dataclass
class Pipe:
    """The stdio of a process in a sandbox."""

    chunks: Iterable[bytes]
    write: Callable[[bytes], object]
    close: Callable[[], object]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, data: bytes) -> None:
        """A closed pipe is noticed by its reader, so writers need not care."""
        with self._lock, suppress(OSError, ValueError):
            self.write(data)

    def frames(self, limit: int) -> Iterator[tuple[bytes, int, bytes]]:
        """Kind, number and payload of each frame, until the pipe closes or one is over `limit`."""
        held = bytearray()
        with suppress(OSError, ValueError):
            for chunk in self.chunks:
                held += chunk
                while len(held) >= HEAD.size:
                    kind, number, size = HEAD.unpack_from(held)
                    if size > limit:
                        return
                    if len(held) < HEAD.size + size:
                        break
                    yield kind, number, bytes(held[HEAD.size : HEAD.size + size])
                    del held[: HEAD.size + size]


class RelayConnection:
    """Hands each connection made to the relay's port to `serve`, as a socket.

    A frame that no relay would send cuts it.
    """

    def __init__(self, pipe: Pipe, serve: Callable[[socket.socket], None]) -> None:
        self._pipe, self._serve = pipe, serve
        self._ready = threading.Event()
        self._port = 0
        self.cut = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def port(self) -> int:
        self._ready.wait(120)
        if not self._port:
            raise SandboxLost("the sandbox's relay did not start")
        return self._port

    def close(self) -> None:
        self._pipe.close()

    def _listen(self) -> None:
        ends: dict[int, socket.socket] = {}
        try:
            for kind, number, payload in self._pipe.frames(MAX_DATA):
                if kind == b"R" and not self._port and 0 < number < 1 << 16:
                    self._port = number
                    self._ready.set()
                elif kind == b"O" and number not in ends and len(ends) < MAX_CONNECTIONS:
                    ends[number] = self._connect(number)
                elif kind == b"D" and number in ends:
                    try:
                        ends[number].sendall(payload)
                    except OSError:
                        _hang_up(ends[number])
                elif kind == b"C" and number in ends:
                    _hang_up(ends.pop(number))
                else:
                    break
        except (OSError, RuntimeError):  # we are out of sockets or threads
            pass
        finally:
            self.cut.set()
            self._ready.set()
            for end in ends.values():
                _hang_up(end)

    def _connect(self, number: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", STALL_S, 0))
        threading.Thread(target=self._serve, args=[theirs], daemon=True).start()
        threading.Thread(target=self._answer, args=(number, ours), daemon=True).start()
        return ours

    def _answer(self, number: int, end: socket.socket) -> None:
        with end, suppress(OSError):
            while data := end.recv(1 << 16):
                self._pipe.send(HEAD.pack(b"D", number, len(data)) + data)
        self._pipe.send(HEAD.pack(b"C", number, 0))


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
