"""Compress an attempt's bulky raw output once its run is published, and find what can be pruned."""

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
"""Compressing a smaller file would save one disk block at most."""
_BULKY = ("stdout", "stderr", "output", "session", "nearby")
"""How the names of the agent's own output and records begin."""


def compress(folder: RunFolder) -> None:
    """Compress the bulky files of every attempt. Only the run's owner may call this.

    A crash leaves each file whole, in one form or in both.
    """
    for attempt in _attempts(folder):
        for path in _list_files(attempt, _BULKY):
            if path.suffix != SUFFIX and path.stat().st_size >= MIN_BYTES:
                _convert(attempt, source=path, target=path.with_name(path.name + SUFFIX))


def decompress(attempt: AttemptFolder) -> None:
    """Put the files back as the agent left them. A damaged one stays, and reads as lost."""
    for path in _list_files(attempt.path, _BULKY):
        if path.suffix == SUFFIX:
            with suppress(DamagedFile):
                _convert(attempt.path, source=path, target=path.with_suffix(""))


def has_output(attempt: AttemptFolder) -> bool:
    """Return whether the agent's `stdout` is still kept, compressed or not."""
    return _output_file(attempt).is_file()


def read_output(attempt: AttemptFolder) -> bytes:
    """Read the agent's `stdout`, compressed or not."""
    return _read(_output_file(attempt))


def prunable(folder: RunFolder) -> list[Path]:
    """List the files that pruning removes.

    Each attempt's record, requests and diff stay, so that re-scoring is blinded and priced alike.
    """
    paths = []
    for attempt in _attempts(folder):
        paths += _list_files(attempt, (*_BULKY, "script", "attachments"))
    return paths


def _attempts(folder: RunFolder) -> Iterator[Path]:
    return folder.path.glob("trials/*/attempt-*")


def _list_files(attempt: Path, prefixes: tuple[str, ...]) -> list[Path]:
    """List the files whose names start with a prefix, and all files in folders whose names do."""
    if not attempt.is_dir():
        return []
    paths: list[Path] = []
    for entry in attempt.iterdir():
        if not entry.name.startswith(prefixes):
            continue
        if entry.is_dir():
            paths += filter(Path.is_file, entry.rglob("*"))
        else:
            paths.append(entry)
    return paths


def _output_file(attempt: AttemptFolder) -> Path:
    if attempt.stdout.is_file():
        return attempt.stdout
    return attempt.stdout.with_suffix(SUFFIX)


def _convert(attempt: Path, source: Path, target: Path) -> None:
    """Replace `source` with `target`, compressing or decompressing as their suffixes say."""
    draft = attempt / "converting.tmp"
    with pa.output_stream(draft, compression=_codec(target)) as file:
        file.write(_read(source))
    flush(draft)
    draft.replace(target)
    source.unlink()


def _read(path: Path) -> bytes:
    try:
        with pa.input_stream(path, compression=_codec(path)) as file:
            return bytes(file.read())
    except OSError:
        raise DamagedFile(path) from None


def _codec(path: Path) -> str | None:
    return "zstd" if path.suffix == SUFFIX else None
