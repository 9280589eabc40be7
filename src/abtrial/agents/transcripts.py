"""Telling a file's format, and reading it."""

import re
from functools import cache
from itertools import islice
from pathlib import Path

from abtrial.agents.agent import AGENTS
from abtrial.errors import InputError
from abtrial.model.evidence import AttemptFolder, read_log
from abtrial.model.flags import flag, sentence
from abtrial.model.run import Attempt, Turn
from abtrial.model.transcript import Transcript
from abtrial.transcript.format import Format
from abtrial.transcript.source import (
    MAX_BYTES,
    MAX_CONTAINERS,
    TranscriptSource,
    crowded,
    decode,
    documents,
    mapping,
    parse,
)

IMPORTED_AS = Path("nearby", "session.jsonl")
"""An imported transcript's other files are kept as if it lay here in its attempt's folder."""
_LIVE_AS = Path("session", "stdout")
_LIMIT = f"{MAX_BYTES // 2**20} MiB"


@cache
def formats() -> dict[str, Format]:
    """Those of every installed agent."""
    found = {name: AGENTS.find(name).formats for name in AGENTS.installed}
    return {name: format for own in found.values() for name, format in own.items()}


def format_of(name: str, agent: str) -> Format:
    """An agent that is named by its import path brings its format along."""
    return AGENTS.find(agent).formats.get(name) or formats()[name]


def detect(text: str) -> str | None:
    """The format of the first event, among the first thousand, that only one format has."""
    lines = (mapping(parse(line[0])) for line in re.finditer(r"(?m)^[ \t]*\{.*", text))
    guess = None
    for event in islice(documents(text) or lines, 1000):
        for name, format in formats().items():
            if format.recognises(event):
                return name
        if event.get("type") in ("user", "assistant") and "content" in mapping(
            event.get("message")
        ):
            guess = "claude-session"  # trimmed of the fields that would tell
    return guess


def read_transcript(path: Path, format: str | None = None) -> Transcript:
    """Read a transcript file. Plain text is never guessed: any file would pass for it."""
    return read_source(open_source(path), format)


def open_source(path: Path) -> TranscriptSource:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {_LIMIT}, the limit for a transcript.")
    return TranscriptSource([(None, decode(data))], path)


def read_source(source: TranscriptSource, format: str | None = None) -> Transcript:
    """Read a file that no runner saw, and so has only its own account of how it ended."""
    if format is not None and format not in formats():
        known = ", ".join(formats())
        raise InputError(f"Unknown transcript format {format!r}. Use one of {known}.")
    if format != "text":
        format = _checked(source.path, source.pieces[0][1], format)
    transcript = formats()[format].read(source)
    broken = list(transcript.offered.errors) if transcript.offered else []
    for stored in transcript.flags:
        code, _, detail = stored.partition(": ")
        if code == "look_alike":
            raise InputError(
                f"{source.path} is output of {detail}, which only imitates Claude Code's and "
                "would be misread. Convert it to ATIF, as Harbor does."
            )
        if code == "skill_broken":
            broken.append(sentence(stored))
    if broken:
        reason = "; ".join(broken)
        return transcript.model_copy(update={"ending": "variant_error", "reason": reason})
    return transcript


def _checked(path: Path | None, text: str, asked: str | None) -> str:
    if crowded(text):
        raise InputError(f"{path} has over {MAX_CONTAINERS:,} lines and brackets, the limit.")
    found = detect(text)
    if found is None:
        if not text.strip():
            raise InputError(f"{path} is empty, so it is no transcript.")
        if "\0" in text[:200]:
            raise InputError(f"{path} is not UTF-8 text. If it is a transcript, save it as UTF-8.")
        known = ", ".join(name for name in formats() if name != "text")
        raise InputError(
            f"{path} is not a transcript in a known format ({known}), "
            "or it is cut too short to tell. To read it as an agent's plain answer, "
            "pass --format text."
        )
    if asked is not None and asked.partition("-")[0] != found.partition("-")[0]:
        raise InputError(f"{path} is in the format {found}, not {asked}. Leave out --format.")
    return found


def read_attempt(folder: AttemptFolder, attempt: Attempt, agent: str) -> Transcript:
    """Read an attempt's stdout, with the user's turns put in. No output makes this raise."""
    data = b""
    if folder.stdout.is_file():
        with folder.stdout.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    turns: list[Turn | None] = [*attempt.turns] or [None]
    cuts = [0, *(turn.offset for turn in attempt.turns[1:]), MAX_BYTES]
    pieces = [(turn, decode(data[cuts[n] : cuts[n + 1]])) for n, turn in enumerate(turns)]
    # A live agent's output can point us only to those of its records that the runner kept.
    source = TranscriptSource(pieces, folder.path / (IMPORTED_AS if attempt.imported else _LIVE_AS))
    transcript = format_of(attempt.format, agent).read(source)
    if len(data) > MAX_BYTES:
        return _without_steps(transcript, flag("too_much_output", _LIMIT))
    if _is_lost(folder, attempt, transcript, len(data)):
        return _without_steps(transcript, flag("output_lost"))
    if "subagent_missing" in transcript.flags:  # even one that was never heard from may have acted
        return transcript.model_copy(update={"steps_missing": True})
    return transcript


def _is_lost(folder: AttemptFolder, attempt: Attempt, transcript: Transcript, size: int) -> bool:
    """Whether another witness knows of output that is not there. An agent may also print none."""
    if not folder.stdout.is_file() or any(turn.offset > size for turn in attempt.turns):
        return True
    if attempt.whole and transcript.ending == "interrupted":
        return True
    if size or attempt.format == "text":
        return False
    log = read_log(folder.gateway_log)
    return any(exchange.role == "agent" and exchange.call_ids for exchange in log)


def _without_steps(transcript: Transcript, why: str) -> Transcript:
    return transcript.model_copy(update={"flags": (*transcript.flags, why), "steps_missing": True})


def read_last_turn(folder: AttemptFolder, format: Format, turn: Turn) -> Transcript:
    """What a running attempt's agent has printed since the turn began."""
    with folder.stdout.open("rb") as file:
        file.seek(turn.offset)
        return format.read(TranscriptSource([(turn, decode(file.read(MAX_BYTES)))]))
