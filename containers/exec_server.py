"""Runs commands and moves files in a trial's sandbox, as the agent's user, on orders from stdin.

An order is a line of JSON. Replies are framed like the relay's: `1` and `2` carry a command's
output, `F` the disk's free bytes while it runs, and `=` ends each order with its JSON result. One
steward serves a whole trial, since each `docker exec` costs as much as the rest of a short trial.

What the agent made or changed is told by its ctime, which no process can set back.
"""

# ruff: noqa: PTH  # Importing pathlib would slow the start of every trial.

from __future__ import annotations

import binascii
import json
import os
import select
import signal
import stat
import struct
import subprocess
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

HEAD = struct.Struct(">cII")
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_CAP_AMBIENT, CLEAR_ALL = 4, 36, 47, 4
groups: list[int] = []


def send(kind: bytes, payload: bytes) -> None:
    sys.stdout.buffer.write(HEAD.pack(kind, 0, len(payload)) + payload)
    sys.stdout.buffer.flush()


def next_order() -> dict[str, Any]:
    """Orders never overlap, so nothing is read past the end of one."""
    line = bytearray()
    while not line.endswith(b"\n"):
        data = os.read(0, 1 << 20)
        if not data:
            raise EOFError
        line += data
    order: dict[str, Any] = json.loads(line.splitlines()[-1])
    return order


def attempt(action: Callable[..., object], *arguments: object) -> None:
    with suppress(OSError):
        action(*arguments)


def run(argv: list[str], cwd: str, env: dict[str, str], stdin: str) -> int:
    """Stream a command's output until it exits, even if its children keep the pipes open."""
    (feed_out, feed), (out, out_in), (err, err_in) = os.pipe(), os.pipe(), os.pipe()
    child = subprocess.Popen(
        argv,
        cwd=cwd if os.path.isdir(cwd) else "/",
        env={**os.environ, **env},
        stdin=feed_out,
        stdout=out_in,
        stderr=err_in,
        start_new_session=True,
    )
    groups.append(child.pid)
    attempt(write, {f"/proc/{child.pid}/oom_score_adj": "1000"}, False)
    for end in (feed_out, out_in, err_in):
        os.close(end)
    os.set_blocking(feed, False)
    unsent, feeding, pipes = stdin.encode(), [feed], {out: b"1", err: b"2"}
    reads_left = 32  # after the exit: enough to empty a pipe, but not to follow a stray writer
    told = -1.0
    while reads_left:
        if time.monotonic() - told > 0.5:
            told, disk = time.monotonic(), os.statvfs(sys.argv[-1])
            send(b"F", b"%d" % (disk.f_bfree * disk.f_frsize))
        exited = child.poll() is not None
        pause = 0 if exited else 0.1 if pipes else 0.002
        readable, writable, _ = select.select([0, *pipes], feeding, [], pause)
        if exited:
            reads_left = reads_left - 1 if readable else 0
        if writable:
            try:
                unsent = unsent[os.write(feed, unsent) :]
            except BrokenPipeError:
                unsent = b""
            if not unsent:
                os.close(feeding.pop())
        for end in readable:
            if end == 0:
                attempt(os.killpg, child.pid, next_order().get("signal", signal.SIGKILL))
                continue
            data = os.read(end, 1 << 16)
            if data:
                send(pipes[end], data)
            else:
                os.close(end)
                del pipes[end]
    for end in (*pipes, *feeding):
        os.close(end)
    return child.wait()


def kill_processes() -> None:
    """End everything that the commands left running."""
    if sys.argv[1] == "container" and os.getppid() == 0:
        attempt(os.kill, -1, signal.SIGKILL)  # all of this user's processes but ourselves
    while groups:
        attempt(os.killpg, groups.pop(), signal.SIGKILL)
    adopted = f"/proc/self/task/{os.getpid()}/children"
    while True:
        orphans = (read([adopted], 1 << 20).get(adopted) or "").split()
        if not orphans:
            return
        for pid in orphans:
            attempt(os.kill, int(pid), signal.SIGKILL)
            attempt(os.waitpid, int(pid), 0)


def write(files: dict[str, str], replace: bool = True) -> None:
    for path, text in files.items():
        if replace:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            attempt(os.unlink, path)
        with open(path, "w", encoding="utf-8", newline="") as file:
            file.write(text)


def read(paths: list[str], limit: int) -> dict[str, str | None]:
    """Regular files as Latin-1 text, `limit` bytes in all. Other files read as null."""
    found: dict[str, str | None] = dict.fromkeys(paths)
    for path in paths:
        try:
            if stat.S_ISREG(os.lstat(path).st_mode):
                with open(path, "rb") as file:
                    data = file.read(limit + 1)
                if len(data) <= limit:
                    found[path], limit = data.decode("latin-1"), limit - len(data)
        except OSError:
            pass
    return found


def scan(folder: str, skip: list[str], limit: int) -> dict[str, list[int]]:
    """Size, mtime and ctime of the first `limit` files. Links are not followed."""
    found: dict[str, list[int]] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in skip)
        for name in sorted(names):
            if len(found) == limit:
                return found
            path = os.path.join(parent, name)
            try:
                status = os.lstat(path)
            except OSError:
                continue
            times = status.st_mtime_ns, status.st_ctime_ns
            found[os.path.relpath(path, folder)] = [status.st_size, *times]
    return found


def clock() -> int:
    """A time that is later than every ctime so far, and earlier than all to come."""
    now = time.time_ns()
    time.sleep(0.012)  # files are stamped by a clock that lags by up to one tick
    return now


def unlock(folder: str) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        attempt(os.chmod, folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)


def remove(path: str) -> None:
    unlock(os.path.dirname(path))
    if os.path.isdir(path) and not os.path.islink(path):
        unlock(path)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def make_way(folder: str, since: int, mode: int = 0o755) -> str:
    """The real path of a folder that now exists. Only links older than `since` are followed."""
    if folder == "/":
        return folder
    parent = make_way(os.path.dirname(folder), since)
    path = os.path.join(parent, os.path.basename(folder))
    if os.path.islink(path) and os.lstat(path).st_ctime_ns < since:
        return make_way(os.path.normpath(os.path.join(parent, os.readlink(path))), since, mode)
    if os.path.islink(path) or not os.path.isdir(path):
        remove(path)
        os.mkdir(path)
        os.chmod(path, mode)
    elif not os.access(path, os.R_OK | os.X_OK):
        unlock(path)
    return path


def place(entries: list[tuple[str, str, int, str]], since: int) -> None:
    """Make each entry, in place of whatever is in its way. A file's bytes come in Base64."""
    for kind, path, mode, data in entries:
        if kind == "folder":
            make_way(path, since, mode)
            continue
        real = os.path.join(make_way(os.path.dirname(path), since), os.path.basename(path))
        if kind != "more":
            remove(real)
        if kind == "link":
            os.symlink(data, real)
        elif kind != "absent":
            with open(real, "ab" if kind == "more" else "xb") as file:
                file.write(binascii.a2b_base64(data))
            os.chmod(real, mode)


def is_new(path: str, since: int) -> bool:
    return max(os.lstat(path).st_ctime_ns, os.stat(path).st_ctime_ns) >= since


def shelter(home: str, original: str, cwd: str, search: str | None, since: int) -> dict[str, Any]:
    """A copy of the `original` home, and a PATH on which no new program hides an older one.

    Also gives the new `programs` by name, and the names of those that were `hiding` another.
    """
    import shlex
    import shutil
    import tempfile

    root = tempfile.mkdtemp()
    fresh, older = f"{root}/home", f"{root}/bin"
    shutil.copytree(original, fresh, symlinks=True)
    os.mkdir(older)
    folders = (os.environ.get("PATH", os.defpath) if search is None else search).split(":")
    programs: dict[str, str] = {}
    for index, folder in enumerate(folders):
        real = os.path.join(cwd, folder)
        if f"{real}/".startswith(f"{home}/") and not f"{real}/".startswith(f"{cwd}/"):
            folders[index] = fresh + real[len(home) :]
            continue
        with suppress(OSError):
            for name in os.listdir(real):
                with suppress(OSError):
                    path = os.path.join(real, name)
                    if is_new(path, since):
                        programs.setdefault(name, path)
                    elif name in programs and os.access(path, os.X_OK):
                        with open(f"{older}/{name}", "x") as script:
                            script.write(f'#!/bin/sh\nexec {shlex.quote(path)} "$@"\n')
                        os.chmod(f"{older}/{name}", 0o755)
    hiding = os.listdir(older)
    return {
        "home": fresh,
        "path": ":".join([older, *folders]),
        "programs": programs,
        "hiding": hiding,
    }


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job would hand on its deafness
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # keeps the agent out of our pipes and memory
        prctl(PR_CAP_AMBIENT, CLEAR_ALL, 0, 0, 0)  # some engines hand on what is meant for root
        if sys.argv[1] == "local":
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    known = (run, kill_processes, write, read, scan, clock, place, shelter)
    actions: dict[str, Any] = {do.__name__: do for do in known}
    try:
        while True:
            order = next_order()
            if "signal" in order:
                continue  # for a command that has exited since
            try:
                reply = {"result": actions[order.pop("do")](**order)}
            except (OSError, ValueError, RecursionError) as error:
                reply = {"error": str(error)}
            send(b"=", json.dumps(reply).encode())
    except (EOFError, BrokenPipeError):
        pass
    finally:
        if sys.argv[1] == "local":  # a container ends as a whole
            import shutil

            kill_processes()
            with suppress(OSError, RecursionError):
                remove(sys.argv[2])  # read-only folders too
            shutil.rmtree(sys.argv[2], ignore_errors=True)


if __name__ == "__main__":
    main()
