"""A trial container's main process: it carries loopback connections over stdio to the gateway.

A frame is a kind, a connection number and a length, then the bytes. When stdin closes, because
abtrial is done or dead, the relay exits and the container removes itself. It starts no threads,
so it keeps working when the agent has used up the process limit.

Usage: relay.py PORT [HOST:PORT ...]. Each HOST:PORT is a loopback address of the host machine. The
relay listens there too, and asks the gateway for a tunnel, since clients use no proxy for loopback.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import sys
from contextlib import suppress

HEAD = struct.Struct(">cII")
MAX_CONNECTIONS = 256
STDIN = 0


def send(kind: bytes, number: int, payload: bytes = b"") -> None:
    sys.stdout.buffer.write(HEAD.pack(kind, number, len(payload)) + payload)
    sys.stdout.buffer.flush()


def listen_for(target: str) -> list[socket.socket]:
    """Listen wherever a client may look for a loopback HOST:PORT."""
    host, _, port = target.partition(":")
    addresses = [(host, socket.AF_INET)]
    if host in ("localhost", "127.0.0.1"):
        addresses = [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)]
    listeners = []
    for address, family in addresses:
        with suppress(OSError):  # There is no IPv6, or another entry names the same address.
            listeners.append(socket.create_server((address, int(port)), family=family))
    return listeners


class Relay:
    def __init__(self, port: int, targets: list[str]) -> None:
        self.listener = socket.create_server(("127.0.0.1", port), backlog=MAX_CONNECTIONS)
        self.targets: dict[socket.socket, str] = {}
        for target in targets:
            for listener in listen_for(target):
                self.targets[listener] = target
        self.tunnel_replies: dict[int, bytes] = {}
        """For each tunnel that is not open yet, what has come of the gateway's reply."""
        self.sockets: dict[int, socket.socket] = {}
        self.unsent: dict[int, bytearray] = {}
        self.closing: set[int] = set()
        self.inbox = bytearray()
        self.opened = 0

    def run(self) -> None:
        send(b"R", self.listener.getsockname()[1])
        while True:
            numbers = {end: number for number, end in self.sockets.items()}
            listening = []
            if len(numbers) < MAX_CONNECTIONS:
                listening = [self.listener, *self.targets]
            waiting = [end for end, number in numbers.items() if self.unsent[number]]
            watched: list[int | socket.socket] = [STDIN, *listening, *numbers]
            readable, writable, _ = select.select(watched, waiting, [])
            if STDIN in readable and not self.read_from_host():
                return
            for listener in listening:
                if listener in readable and len(self.sockets) < MAX_CONNECTIONS:
                    self.accept(listener)
            for end, number in numbers.items():
                self.transfer(number, readable=end in readable, writable=end in writable)

    def transfer(self, number: int, readable: bool, writable: bool) -> None:
        """Move what is ready on one of the agent's connections, and drop it if it is over."""
        unsent = self.unsent[number]
        try:
            if writable:
                sent = self.sockets[number].send(unsent)
                del unsent[:sent]
            alive = not readable or self.read_from_agent(number)
        except OSError:
            alive = False
        if not alive or (number in self.closing and not unsent):
            self.drop(number)

    def accept(self, listener: socket.socket) -> None:
        try:
            end = listener.accept()[0]
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:  # The other end has gone already.
            return
        self.opened += 1
        self.sockets[self.opened] = end
        self.unsent[self.opened] = bytearray()
        send(b"O", self.opened)
        if listener in self.targets:
            self.tunnel_replies[self.opened] = b""
            send(b"D", self.opened, f"CONNECT {self.targets[listener]} HTTP/1.1\r\n\r\n".encode())

    def read_from_agent(self, number: int) -> bool:
        """Forward what the agent has sent, and return whether its connection is still open."""
        data = self.sockets[number].recv(1 << 16)
        if data:
            send(b"D", number, data)
        return bool(data)

    def read_from_host(self) -> bool:
        """Act on the frames that the host has sent, and return whether stdin is still open."""
        data = os.read(STDIN, 1 << 16)
        self.inbox += data
        while len(self.inbox) >= HEAD.size:
            kind, number, size = HEAD.unpack_from(self.inbox)
            if len(self.inbox) < HEAD.size + size:
                break
            if number in self.sockets:
                self.pass_on(number, bytes(self.inbox[HEAD.size : HEAD.size + size]))
                if kind == b"C":
                    self.closing.add(number)
            del self.inbox[: HEAD.size + size]
        return bool(data)

    def pass_on(self, number: int, data: bytes) -> None:
        """Queue bytes for the agent, less the gateway's reply to a request for a tunnel."""
        if number in self.tunnel_replies:
            self.tunnel_replies[number] += data
            head, ended, data = self.tunnel_replies[number].partition(b"\r\n\r\n")
            if not ended or not head.startswith(b"HTTP/1.1 200"):
                return  # After a refusal, the gateway hangs up.
            del self.tunnel_replies[number]
        self.unsent[number] += data

    def drop(self, number: int) -> None:
        self.sockets.pop(number).close()
        del self.unsent[number]
        self.closing.discard(number)
        self.tunnel_replies.pop(number, None)
        send(b"C", number)


if __name__ == "__main__":
    Relay(int(sys.argv[1]), sys.argv[2:]).run()
