"""The child process in which jq runs. It is started as a script, and imports nothing of abtrial.

jq holds the interpreter's lock and aborts when memory runs out, so the limits are the system's.
Lines of input are JSON. A string is a program, and is answered by its compile error or "". An
object is a trial, and is answered by one line per rule.
"""

import contextlib
import json
import os
import resource
import signal
import sys


def serve(jq_folder: str, cpu_s: float, memory: int) -> None:
    """Answer lines of input until it closes, with `cpu_s` for each answer and `memory` bytes."""
    os.environ.clear()
    sys.path.append(jq_folder)
    import jq

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))

    def answer(value: object) -> None:
        print(json.dumps(value), flush=True)
        signal.setitimer(signal.ITIMER_PROF, cpu_s)

    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    for line in sys.stdin.buffer:
        if line.startswith(b'"'):
            try:
                program = jq.compile(json.loads(line))
                answer("")
            except ValueError as error:
                answer(str(error))
        else:
            for outcome in program.input_text(line.decode()):
                answer(outcome)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
