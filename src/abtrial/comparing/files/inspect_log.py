"""Inspect's logs: a `.eval` archive, or the same as one JSON document."""

import sys
import zlib
from pathlib import Path
from typing import Any

from abtrial.comparing.files.rows import MAX_ROWS, Rows, parse, too_large
from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.model.checks import check_name
from abtrial.text import pluralize
from abtrial.transcript.source import (
    Event,
    content_text,
    mapping,
    mappings,
    parse_number,
    sequence,
    string,
)

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # newer logs are compressed with Zstandard
    from backports.zstd import ZstdError, zipfile

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
"""Correct, partial, incorrect and no answer, as Inspect counts them."""
_NO_RULING = ("grader_failed", "scoring_failed", "excluded")
"""The `reason` of a score that says nothing of the answer."""
_NO_GRADE = "Grade not found in model output"
"""How the explanation begins where an older version records a failed judge as incorrect."""
_KNOWN = (
    "id epoch input scores error invalidation model_usage working_time choices target description "
    "sandbox files setup messages output metadata store events events_data timelines attachments "
    "role_usage model_fallbacks sentinel_stats started_at completed_at total_time uuid retries "
    "error_retries completed limit limit_reason message_count turn_count token_limit "
    "token_limit_type token_limit_usage message_limit time_limit"
)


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
            samples = [_explained(sample, archive, path) for sample in samples]
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, ZstdError) as error:
        raise InputError(f"Cannot read {path} as an Inspect log: {error}. Copy it again.") from None
    return read_log(header | {"samples": samples}, path)


def _explained(summary: Event, archive: zipfile.ZipFile, path: Path) -> Event:
    """Return the summary, with the sample's full scores if it omits why a judge failed it."""
    for scorer, score in mapping(summary.get("scores")).items():
        is_bare = mapping(score).get("value") == "I" and not score.get("explanation")
        name = f"samples/{summary.get('id')}_epoch_{summary.get('epoch')}.json"
        if is_bare and "grade" in scorer and name in archive.NameToInfo:
            too_large(path, archive.getinfo(name).file_size)
            return summary | {"scores": mapping(parse(archive.read(name), path)).get("scores")}
    return summary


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
    repeats = range(1, int(parse_number(epochs) or 1) + 1)
    if len(ids) * len(repeats) > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} samples × epochs. Split it.")
    planned = [(str(sample), str(epoch)) for sample in ids for epoch in repeats]
    found = Rows([])
    for key in dict.fromkeys([*planned, *samples]):
        sample = samples.get(key, {})
        seed = f"{spec.get('task')}/{key[0]}"
        row = {"variant": model, "seed": seed, "repeat": key[1]}
        row |= {"rehearsal": "true"} if model.startswith("mockllm/") else {}
        found.rows.append(({} if _failed(sample) else _values(sample, found)) | row)
        if sample:
            found.tasks[seed] = _task(sample.get("input"))
    found.inspect_task = str(spec.get("task"))
    _note_gaps(list(samples.values()), found)
    if {*map(str, sequence(config.get("epochs_reducer")))} - {"mean"}:
        found.notes.append("Epochs are averaged here, whichever reducer Inspect applied.")
    return found


def _failed(sample: Event) -> bool:
    return bool(sample.get("error") or sample.get("invalidation"))


def _is_unruled(score: Event) -> bool:
    """Return whether the scorer or its judge failed, whatever value was recorded."""
    return (
        score.get("reason") in _NO_RULING
        or bool(mapping(score.get("metadata")).get("unscored_reason"))
        or string(score.get("explanation")).startswith(_NO_GRADE)
    )


def _note_gaps(samples: list[Event], found: Rows) -> None:
    unruled = 0
    unread = []
    for sample in samples:
        unruled += sum(_is_unruled(mapping(s)) for s in mapping(sample.get("scores")).values())
        keys = Keys(sample)
        keys.ignore(*_KNOWN.split())
        unread += keys.unread()
    if errors := sum(map(_failed, samples)):
        found.notes.append(
            f"Counted as missing, as Inspect logged an error: {pluralize(errors, 'sample')}."
        )
    if unruled:
        found.notes.append(
            f"Counted as missing, as Inspect's scorer failed: {pluralize(unruled, 'score')}."
        )
    found.note_unread(unread)


def _values(sample: Event, found: Rows) -> Event:
    """Return a sample's scores and usage, and record in `found` which scores are grades."""
    values: Event = {}
    for scorer, score in mapping(sample.get("scores")).items():
        value = mapping(score).get("value")
        name = f"{scorer}_score" if scorer in ("variant", "seed", "repeat", "check") else scorer
        parts = {name: value}
        if isinstance(value, dict):
            parts = {f"{name}_{key}": part for key, part in value.items()}
        for column, part in parts.items():
            values[column] = None if _is_unruled(mapping(score)) else _number(part)
            if isinstance(part, str) and part in _GRADES:
                found.scored_by[check_name(column)] = "inspect"
    used = [
        parse_number(mapping(u).get("total_tokens"))
        for u in mapping(sample.get("model_usage")).values()
    ]
    tokens = sum(filter(None, used)) if used and None not in used else None
    return {
        "total_tokens": tokens,
        "working_time": parse_number(sample.get("working_time")),
    } | values


def _number(value: Any) -> Any:
    return _GRADES.get(value, value) if isinstance(value, str) else value


def _task(given: Any) -> str:
    """Only its beginning, since a summary cuts a long input short."""
    asked = [content_text(m.get("content")) for m in mappings(given) if m.get("role") == "user"]
    return " ".join((given if isinstance(given, str) else " ".join(asked)).split())[:100]
