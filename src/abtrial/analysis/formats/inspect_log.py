"""Inspect's logs: a `.eval` archive, or the same as one JSON document."""

import sys
import zlib
from pathlib import Path
from typing import Any

from abtrial.analysis.formats.rows import MAX_ROWS, Rows, parse, too_large
from abtrial.errors import InputError
from abtrial.text import count
from abtrial.transcript.source import Event, amount, content_text, mapping, mappings, sequence

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # newer logs are compressed with Zstandard
    from backports.zstd import ZstdError, zipfile

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
"""Correct, partial, incorrect and no answer, as Inspect counts them."""


def is_log(document: Any) -> bool:
    return {"task", "model"} <= mapping(mapping(document).get("eval")).keys()


def read_archive(path: Path) -> Rows:
    """A log that was cut off has no header, and has its samples' summaries in a journal."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            headers = [name for name in ("header.json", "_journal/start.json") if name in names]
            if not headers:
                raise InputError(f"{path} is a zip, but no Inspect log: it has no header.json.")
            journal = [name for name in names if name.startswith("_journal/summaries/")]
            parts = ["summaries.json"] if "summaries.json" in names else journal
            too_large(path, sum(archive.getinfo(name).file_size for name in (headers[0], *parts)))
            header = mapping(parse(archive.read(headers[0]), path))
            samples = [each for name in parts for each in mappings(parse(archive.read(name), path))]
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, ZstdError) as error:
        raise InputError(f"Cannot read {path} as an Inspect log: {error}. Copy it again.") from None
    return read_log(header | {"samples": samples}, path)


def read_log(log: Event, path: Path) -> Rows:
    """The variant is the model. A sample that failed, or never ran, has a row with no values."""
    spec, status = mapping(log.get("eval")), log.get("status", "started")
    config, model = mapping(spec.get("config")), str(spec.get("model"))
    samples = {(str(s.get("id")), str(s.get("epoch", 1))): s for s in mappings(log.get("samples"))}
    if not samples:
        raise InputError(f"{path} holds no samples. Log them, or give a log that has some.")
    ids, epochs = sequence(mapping(spec.get("dataset")).get("sample_ids")), config.get("epochs")
    if status != "success" and not ids:
        raise InputError(
            f"{path} ended as `{status}`, and does not say which samples it lacks. "
            "Finish it with `inspect eval-retry`."
        )
    repeats = range(1, int(amount(epochs) or 1) + 1)
    if len(ids) * len(repeats) > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} samples × epochs. Split it.")
    planned = [(str(sample), str(epoch)) for sample in ids for epoch in repeats]
    found, errors = Rows([]), 0
    for key in dict.fromkeys([*planned, *samples]):
        sample, seed = samples.get(key, {}), f"{spec.get('task')}/{key[0]}"
        errors += bool(sample.get("error"))
        row = {"variant": model, "seed": seed, "repeat": key[1]}
        row |= {"rehearsal": "true"} if model.startswith("mockllm/") else {}
        found.rows.append(({} if sample.get("error") else _values(sample)) | row)
        if sample:
            found.tasks[seed] = _task(sample.get("input"))
    if errors:
        found.notes.append(
            f"Counted as missing, as Inspect logged an error: {count(errors, 'sample')}."
        )
    if {*map(str, sequence(config.get("epochs_reducer")))} - {"mean"}:
        found.notes.append("Epochs are averaged here, whichever reducer Inspect applied.")
    return found


def _values(sample: Event) -> Event:
    values: Event = {}
    for scorer, score in mapping(sample.get("scores")).items():
        value = mapping(score).get("value")
        name = f"{scorer}_score" if scorer in ("variant", "seed", "repeat", "check") else scorer
        values[name] = (
            {k: _number(v) for k, v in value.items()} if isinstance(value, dict) else _number(value)
        )
    used = [
        amount(mapping(u).get("total_tokens")) for u in mapping(sample.get("model_usage")).values()
    ]
    tokens = sum(filter(None, used)) if used and None not in used else None
    return {"total_tokens": tokens, "working_time": amount(sample.get("working_time"))} | values


def _number(value: Any) -> Any:
    return _GRADES.get(value, value) if isinstance(value, str) else value


def _task(given: Any) -> str:
    """Only its beginning, since a summary cuts a long input short."""
    asked = [content_text(m.get("content")) for m in mappings(given) if m.get("role") == "user"]
    return " ".join((given if isinstance(given, str) else " ".join(asked)).split())[:100]
