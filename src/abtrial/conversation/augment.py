"""Changes to what is said: typos, interruptions, and the `augment` command."""

import json
import math
import os
import random
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from abtrial.conversation.driver import UserFailed
from abtrial.model.checks import check_name
from abtrial.model.conversation import Hearing
from abtrial.sandbox.pauses import awake_time

_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def mistype(text: str, chance: float, rng: random.Random) -> str:
    """Give words of three letters or more one slip each. Numbers and codes are left alone.

    Every word takes the same draws, so a higher chance only adds to the slips of a lower one.
    """

    def slip(found: re.Match[str]) -> str:
        word, (roll, kind, place, side) = found[0], (rng.random() for _ in range(4))
        if roll >= chance:
            return word
        at = int(place * (len(word) - 1))
        head, letter, after, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
        dropped = after
        ways = (after + letter, dropped, letter * 2 + after, _neighbour(letter, side) + after)
        typed = ways[int(kind * len(ways))]
        return head + (dropped if typed == letter + after else typed) + tail

    return re.sub(r"\b[^\W\d_]{3,}\b", slip, text)


def _neighbour(letter: str, side: float) -> str:
    """A key beside it on a QWERTY keyboard, if it is on one."""
    for row in _ROWS:
        if (at := row.find(letter.lower())) >= 0:
            beside = row[max(at - 1, 0) : at] + row[at + 1 : at + 2]
            key = beside[int(side * len(beside))]
            return key.upper() if letter.isupper() else key
    return letter


def cut_short(reply: str, chance: float, rng: random.Random) -> str | None:
    """The words that the user hears before breaking in; `None` if they hear the reply out."""
    roll, share = rng.random(), rng.random()
    ends = [word.end() for word in re.finditer(r"\S+", reply)][:-1]
    return reply[: ends[int(share * len(ends))]] if ends and roll < chance else None


MAX_OUTPUT_MB = 5
MAX_ATTACHMENTS, MAX_ATTACHMENTS_MB = 20, 50
"""In one turn."""


@dataclass(frozen=True)
class Heard:
    text: str
    metrics: dict[str, float]
    attachments: dict[str, bytes]


def hear(
    augment: Hearing, said: str, folder: Path, env: Mapping[str, str], stop: Callable[[], object]
) -> Heard:
    """Run the command in `folder`. `stop` is asked several times a second."""
    with tempfile.TemporaryDirectory(prefix="abtrial-") as scratch:
        out, stdin, stdout, stderr = (Path(scratch, name) for name in ("out", "0", "1", "2"))
        out.mkdir()
        stdin.write_bytes(said.encode(errors="replace"))
        with stdin.open("rb") as source, stdout.open("wb") as sink, stderr.open("wb") as log:
            try:
                process = subprocess.Popen(
                    augment.command,
                    cwd=folder,
                    env={**env, **augment.env, "ABTRIAL_OUT": str(out)},
                    stdin=source,
                    stdout=sink,
                    stderr=log,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise _failed(f"could not be started: {error}") from None
        if code := _wait(process, augment.timeout_s, (stdout, stderr), stop):
            last = stderr.read_bytes()[-500:].decode(errors="replace").strip()
            raise _failed(f"exited with code {code}: {last}".removesuffix(": "))
        files = _files(out)
        metrics = _metrics(augment, files.pop("metrics.json", b"{}"))
        return Heard(stdout.read_bytes().decode(errors="replace").strip(), metrics, files)


def _failed(how: str) -> UserFailed:
    return UserFailed(f"the augment command {how}")


def _wait(
    process: "subprocess.Popen[bytes]",
    timeout_s: float,
    outputs: tuple[Path, ...],
    stop: Callable[[], object],
) -> int:
    due = awake_time() + timeout_s
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if sum(path.stat().st_size for path in outputs) > MAX_OUTPUT_MB << 20:
                raise _failed(f"printed more than {MAX_OUTPUT_MB} MB")
            if process.returncode is not None:
                return process.returncode
            if stop():
                raise _failed("was stopped")
            if awake_time() > due:
                raise _failed(f"ran for more than {timeout_s:g} s (`augment.timeout_s`)")
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _files(out: Path) -> dict[str, bytes]:
    found = sorted(path for path in out.glob("*") if path.is_file() and not path.is_symlink())
    size = sum(path.stat().st_size for path in found)
    if len(found) > MAX_ATTACHMENTS or size > MAX_ATTACHMENTS_MB << 20:
        raise _failed(f"left more than {MAX_ATTACHMENTS} files or {MAX_ATTACHMENTS_MB} MB")
    return {path.name: path.read_bytes() for path in found}


def _metrics(augment: Hearing, content: bytes) -> dict[str, float]:
    try:
        given = json.loads(content, parse_int=float)
        values = {check_name(name): value for name, value in given.items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        raise _failed("wrote a metrics.json that is not a JSON object") from None
    for name, value in values.items():
        if name not in augment.metrics:
            raise _failed(f"reported `{name}`, which is not in `augment.metrics`. Declare it")
        number = isinstance(value, float | bool) and math.isfinite(value)
        if not number or (value < 0 and augment.metrics[name].type == "positive"):
            raise _failed(f"reported {str(value)[:40]} for `{name}`, which that check cannot be")
    return {name: float(value) for name, value in values.items()}
