"""Random bytes for both ends of the relay. Each must keep working or hang up, and never stall."""

import socket
import subprocess
import sys
import threading

from abtrial.files.places import CONTAINERS
from abtrial.sandbox.relay import HEAD, MAX_DATA, Pipe, RelayConnection


def frames(rng):
    """Those of a relay, with some that no relay would send."""
    made, opened, wild = [HEAD.pack(b"R", 4000, 0)], [], rng.choice([0, 0.02, 0.3])
    for number in range(1, rng.randint(2, 40)):
        payload = rng.randbytes(rng.choice([0, 1, 9, 500, MAX_DATA]))
        if rng.random() < wild:
            kind = rng.choice([b"R", b"O", b"D", b"C", rng.randbytes(1)])
            size = rng.choice([len(payload), 0, MAX_DATA + 1, 2**32 - 1])
            made.append(HEAD.pack(kind, rng.choice([0, 1, number, 2**32 - 1]), size) + payload)
        elif not opened or rng.random() < 0.3:
            opened.append(number)
            made.append(HEAD.pack(b"O", number, 0))
        elif rng.random() < 0.2:
            made.append(HEAD.pack(b"C", opened.pop(rng.randrange(len(opened))), 0))
        else:
            made.append(HEAD.pack(b"D", rng.choice(opened), len(payload)) + payload)
    return b"".join(made), bool(wild)


def chunks(rng, data):
    cuts = sorted(rng.randrange(len(data) + 1) for _ in range(rng.choice([0, 5, 200])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def try_host(rng):
    """Our end. From sound frames, each connection gets exactly its own bytes."""
    data, wild = frames(rng)
    got, served = [], threading.Semaphore(0)

    def serve(end):
        with end, end.makefile("rb") as stream:
            got.append(stream.read())
        served.release()

    connection = RelayConnection(Pipe(chunks(rng, data), lambda _: None, lambda: None), serve)
    assert connection.cut.wait(30), "it hangs"
    if not wild:
        sent = {}
        for kind, number, payload in Pipe([data], print, print).frames(MAX_DATA):
            if kind != b"R":
                sent[number] = sent.get(number, b"") + payload
        assert all(served.acquire(timeout=30) for _ in sent), "a connection was left open"
        assert sorted(got) == sorted(sent.values())


def try_relay(rng):
    """The container's end: whatever comes from either side, it ends quietly with its stdin."""
    command = [sys.executable, "-IS", CONTAINERS / "relay.py", "0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as relay:
        _, port, _ = HEAD.unpack(relay.stdout.read(HEAD.size))
        ends = [socket.create_connection(("127.0.0.1", port)) for _ in range(rng.randint(0, 5))]
        for end in ends:
            end.sendall(rng.randbytes(rng.choice([0, 9, 5000])))
            if rng.random() < 0.3:
                end.close()
        output, errors = relay.communicate(frames(rng)[0], timeout=30)
    for end in ends:
        end.close()
    assert (relay.returncode, errors) == (0, b"")
    parsed = list(Pipe([output], print, print).frames(MAX_DATA))
    assert sum(HEAD.size + len(payload) for *_, payload in parsed) == len(output)
