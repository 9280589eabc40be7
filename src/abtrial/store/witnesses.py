"""An attempt's bulky raw witnesses: compressed once their run is published, and later dropped."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from abtrial.errors import DamagedFile
from abtrial.model.evidence import AttemptFolder
from abtrial.store.files import flush
from abtrial.store.folder import RunFolder

SUFFIX = ".zst"
MIN_BYTES = 8192
"""A smaller file would gain a block of the disk at most."""
_BULKY = ("stdout", "stderr", "output", "session", "nearby")
"""How the names of the agent's own output and records begin."""


def _files(attempt: Path, *names: str) -> Iterator[Path]:
    for entry in attempt.iterdir() if attempt.is_dir() else ():
        if entry.name.startswith(names):
            yield from filter(Path.is_file, entry.rglob("*")) if entry.is_dir() else [entry]


def _attempts(folder: RunFolder) -> Iterator[Path]:
    return folder.path.glob("trials/*/attempt-*")


def compress(folder: RunFolder) -> None:
    """For the run's owner. A crash leaves each file whole, in one form or in both."""
    for attempt in _attempts(folder):
        for path in list(_files(attempt, *_BULKY)):
            if path.suffix != SUFFIX and path.stat().st_size >= MIN_BYTES:
                _convert(attempt, path, path.with_name(path.name + SUFFIX))


def decompress(attempt: AttemptFolder) -> None:
    """Put the files back as the agent left them. A damaged one stays, and reads as lost."""
    for path in list(_files(attempt.path, *_BULKY)):
        if path.suffix == SUFFIX:
            with suppress(DamagedFile):
                _convert(attempt.path, path, path.with_suffix(""))


def _convert(attempt: Path, source: Path, target: Path) -> None:
    draft, codec = attempt / "converting.tmp", "zstd" if target.suffix == SUFFIX else None
    with pa.output_stream(draft, codec) as file:
        file.write(_read(source))
    flush(draft)
    draft.replace(target)
    source.unlink()


def _read(path: Path) -> bytes:
    try:
        with pa.input_stream(path, "zstd" if path.suffix == SUFFIX else None) as file:
            return bytes(file.read())
    except OSError:
        raise DamagedFile(path) from None


def _output(attempt: AttemptFolder) -> Path:
    return attempt.stdout if attempt.stdout.is_file() else attempt.stdout.with_suffix(SUFFIX)


def has_output(attempt: AttemptFolder) -> bool:
    return _output(attempt).is_file()


def read_output(attempt: AttemptFolder) -> bytes:
    return _read(_output(attempt))


def prunable(folder: RunFolder) -> list[Path]:
    """An attempt's record, requests and diff stay, so re-scoring is blinded and priced alike."""
    names = (*_BULKY, "script", "attachments")
    return [path for attempt in _attempts(folder) for path in _files(attempt, *names)]
