"""Change what is said, with typos, interruptions, and the `augment` command."""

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

MAX_OUTPUT_MB = 5
MAX_ATTACHMENTS = 20
"""The most files that the command may leave in one turn."""
MAX_ATTACHMENTS_MB = 50

_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def mistype(text: str, chance: float, rng: random.Random) -> str:
    """Give each word of three letters or more a `chance` of one typo. Numbers and codes stay.

    Every word takes the same draws, so a higher chance only adds to the typos of a lower one.
    """

    def mistype_word(match: re.Match[str]) -> str:
        word = match[0]
        roll = rng.random()
        kind_draw = rng.random()
        position_draw = rng.random()
        side_draw = rng.random()
        if roll >= chance:
            return word
        position = int(position_draw * (len(word) - 1))
        letter = word[position]
        following = word[position + 1]
        swapped = following + letter
        dropped = following
        doubled = letter + letter + following
        missed = _neighbouring_key(letter, side_draw) + following
        typos = (swapped, dropped, doubled, missed)
        typed = typos[int(kind_draw * len(typos))]
        if typed == letter + following:
            typed = dropped
        return word[:position] + typed + word[position + 2 :]

    return re.sub(r"\b[^\W\d_]{3,}\b", mistype_word, text)


def _neighbouring_key(letter: str, side_draw: float) -> str:
    """Return a key beside the letter on a QWERTY keyboard, or the letter if it is not on one."""
    for row in _KEYBOARD_ROWS:
        index = row.find(letter.lower())
        if index < 0:
            continue
        neighbours = row[max(index - 1, 0) : index] + row[index + 1 : index + 2]
        key = neighbours[int(side_draw * len(neighbours))]
        return key.upper() if letter.isupper() else key
    return letter


def cut_short(reply: str, chance: float, rng: random.Random) -> str | None:
    """Return the words that the user hears before interrupting, or None if they hear them all."""
    roll = rng.random()
    position_draw = rng.random()
    word_ends = [word.end() for word in re.finditer(r"\S+", reply)][:-1]
    if not word_ends or roll >= chance:
        return None
    return reply[: word_ends[int(position_draw * len(word_ends))]]


@dataclass(frozen=True)
class Heard:
    """What the `augment` command made of a text."""

    text: str
    metrics: dict[str, float]
    attachments: dict[str, bytes]


def run_augment(
    augment: Hearing, said: str, folder: Path, env: Mapping[str, str], stop: Callable[[], object]
) -> Heard:
    """Run the command in `folder`, with `said` as its input. `stop` is polled while it runs."""
    with tempfile.TemporaryDirectory(prefix="abtrial-") as scratch:
        out = Path(scratch, "out")
        stdin = Path(scratch, "stdin")
        stdout = Path(scratch, "stdout")
        stderr = Path(scratch, "stderr")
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
                raise _command_failed(f"could not be started: {error}") from None
        exit_code = _wait(process, augment.timeout_s, (stdout, stderr), stop)
        if exit_code:
            last_words = stderr.read_bytes()[-500:].decode(errors="replace").strip()
            raise _command_failed(f"exited with code {exit_code}: {last_words}".removesuffix(": "))
        attachments = _read_attachments(out)
        metrics = _read_metrics(augment, attachments.pop("metrics.json", b"{}"))
        return Heard(stdout.read_bytes().decode(errors="replace").strip(), metrics, attachments)


def _command_failed(how: str) -> UserFailed:
    return UserFailed(f"the augment command {how}")


def _wait(
    process: "subprocess.Popen[bytes]",
    timeout_s: float,
    outputs: tuple[Path, ...],
    stop: Callable[[], object],
) -> int:
    """Return the command's exit code. However it ends, kill whatever it left running."""
    deadline = awake_time() + timeout_s
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if sum(path.stat().st_size for path in outputs) > MAX_OUTPUT_MB << 20:
                raise _command_failed(f"printed more than {MAX_OUTPUT_MB} MB")
            if process.returncode is not None:
                return process.returncode
            if stop():
                raise _command_failed("was stopped")
            if awake_time() > deadline:
                raise _command_failed(f"ran for more than {timeout_s:g} s (`augment.timeout_s`)")
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _read_attachments(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in folder.glob("*") if path.is_file() and not path.is_symlink())
    size = sum(path.stat().st_size for path in paths)
    if len(paths) > MAX_ATTACHMENTS or size > MAX_ATTACHMENTS_MB << 20:
        raise _command_failed(f"left more than {MAX_ATTACHMENTS} files or {MAX_ATTACHMENTS_MB} MB")
    return {path.name: path.read_bytes() for path in paths}


def _read_metrics(augment: Hearing, content: bytes) -> dict[str, float]:
    """Parse the command's metrics.json, and check it against `augment.metrics`."""
    try:
        given = json.loads(content, parse_int=float)
        values = {check_name(name): value for name, value in given.items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        raise _command_failed("wrote a metrics.json that is not a JSON object") from None
    metrics = {}
    for name, value in values.items():
        if name not in augment.metrics:
            raise _command_failed(
                f"reported `{name}`, which is not in `augment.metrics`. Declare it"
            )
        is_number = isinstance(value, float | bool) and math.isfinite(value)
        if not is_number or (value < 0 and augment.metrics[name].type == "positive"):
            raise _command_failed(
                f"reported {str(value)[:40]} for `{name}`, which that check cannot be"
            )
        metrics[name] = float(value)
    return metrics
