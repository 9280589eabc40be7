"""Run jq in a child process, under limits of CPU time and memory."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

CPU_S = 5.0
MEMORY_MB = 1024


class JqFailed(Exception):
    """The program did not compile, or its process ended."""


class JqProcess:
    """Runs jq for one thread at a time. It ends when its input closes."""

    def __init__(self, cpu_s: float = CPU_S) -> None:
        spec = importlib.util.find_spec("jq")
        assert spec and spec.origin
        worker = Path(__file__).with_name("jq_worker.py")
        arguments = [worker, Path(spec.origin).parent, cpu_s, MEMORY_MB << 20]
        env = {}
        # Some builds of Python need this variable to start. The child clears it.
        if "LD_LIBRARY_PATH" in os.environ:
            env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._cpu_s = cpu_s
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,  # Otherwise Ctrl-C would look like a rule's failure.
        )

    def compile(self, program: str) -> str:
        """Run this program from now on. Return jq's error if it does not compile."""
        self.send(json.dumps(program).encode())
        return str(self.receive())

    def send(self, line: bytes) -> None:
        """Send one line of JSON. If the process has ended, `receive` will say why."""
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.write(line + b"\n")
            self._child.stdin.flush()

    def receive(self) -> Any:
        """Read one line of JSON, or raise `JqFailed` if the process has ended."""
        assert self._child.stdout
        line = self._child.stdout.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
        code = self._child.wait()
        self.close()
        if code == -signal.SIGPROF:
            raise JqFailed(f"it ran for more than {self._cpu_s:g} s of CPU")
        if code in (-signal.SIGABRT, -signal.SIGSEGV):
            raise JqFailed(f"it needed more than {MEMORY_MB} MB of memory, or crashed jq")
        raise JqFailed(f"jq's process ended with status {code}")

    def close(self) -> None:
        self._child.kill()
        with contextlib.suppress(BrokenPipeError):
            self._child.__exit__(None, None, None)
