"""Our end of the pipes to a sandbox's relay and exec server."""

import socket
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

HEAD = struct.Struct(">cII")
"""The start of a frame: its kind, its connection's number and its payload's length."""
MAX_DATA = 1 << 16
"""The most that a relay sends in one frame."""
MAX_CONNECTIONS = 256
STALL_S = 120
"""The time that the gateway has to read from a connection, before the connection is dropped."""

# The kinds of frame.
_READY = b"R"
_OPEN = b"O"
_DATA = b"D"
_CLOSE = b"C"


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
        """Write the data. A closed pipe is no error here, since its reader notices it."""
        with self._lock, suppress(OSError, ValueError):
            self.write(data)

    def frames(self, limit: int) -> Iterator[tuple[bytes, int, bytes]]:
        """Yield each frame's kind, number and payload, until the end or one over `limit` bytes."""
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
        self._pipe = pipe
        self._serve = serve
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
                if kind == _READY and not self._port and 0 < number < 1 << 16:
                    self._port = number
                    self._ready.set()
                elif kind == _OPEN and number not in ends and len(ends) < MAX_CONNECTIONS:
                    ends[number] = self._connect(number)
                elif kind == _DATA and number in ends:
                    _send_or_hang_up(ends[number], payload)
                elif kind == _CLOSE and number in ends:
                    _hang_up(ends.pop(number))
                else:
                    break
        except (OSError, RuntimeError):  # We are out of sockets or threads.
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
        threading.Thread(target=self._forward_replies, args=(number, ours), daemon=True).start()
        return ours

    def _forward_replies(self, number: int, end: socket.socket) -> None:
        with end, suppress(OSError):
            while data := end.recv(1 << 16):
                self._pipe.send(HEAD.pack(_DATA, number, len(data)) + data)
        self._pipe.send(HEAD.pack(_CLOSE, number, 0))


def _send_or_hang_up(end: socket.socket, data: bytes) -> None:
    try:
        end.sendall(data)
    except OSError:
        _hang_up(end)


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
