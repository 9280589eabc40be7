"""Inspect's logs: a `.eval` archive, or the same as one JSON document."""

import sys
import zlib
from pathlib import Path
from typing import Any

from abtrial.comparing.files.rows import MAX_ROWS, Rows, parse_results_json, refuse_too_large
from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.model.checks import check_name
from abtrial.transcript.values import (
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
else:  # Newer logs are compressed with Zstandard.
    from backports.zstd import ZstdError, zipfile

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
"""Correct, partial, incorrect and no answer, as Inspect counts them."""
_NO_RULING = ("grader_failed", "scoring_failed", "excluded")
"""The `reason` of a score that says nothing of the answer."""
_NO_GRADE = "Grade not found in model output"
"""How the explanation begins where an older version records a failed judge as incorrect."""
_RESERVED = ("variant", "seed", "repeat", "check")
_KNOWN_KEYS = (
    "id epoch input scores error invalidation model_usage working_time choices target description "
    "sandbox files setup messages output metadata store events events_data timelines attachments "
    "role_usage model_fallbacks sentinel_stats started_at completed_at total_time uuid retries "
    "error_retries completed limit limit_reason message_count turn_count token_limit "
    "token_limit_type token_limit_usage message_limit time_limit"
)


def is_log(document: Any) -> bool:
    return {"task", "model"} <= mapping(mapping(document).get("eval")).keys()


def read_archive(path: Path) -> Rows:
    """Read a `.eval` file, from its samples' summaries."""
    try:
        with zipfile.ZipFile(path) as archive:
            log = _log_in(archive, path)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, ZstdError) as error:
        raise InputError(f"Cannot read {path} as an Inspect log: {error}. Copy it again.") from None
    return read_log(log, path)


def _log_in(archive: zipfile.ZipFile, path: Path) -> Event:
    """Assemble the log. One that was cut off has its header and summaries in a journal."""
    names = archive.namelist()
    header_name = "header.json" if "header.json" in names else "_journal/start.json"
    if header_name not in names:
        raise InputError(f"{path} is a zip, but no Inspect log: it has no header.json.")
    if "summaries.json" in names:
        summary_names = ["summaries.json"]
    else:
        summary_names = [name for name in names if name.startswith("_journal/summaries/")]
    size = sum(archive.getinfo(name).file_size for name in (header_name, *summary_names))
    refuse_too_large(path, size)

    header = mapping(parse_results_json(archive.read(header_name), path))
    samples = []
    for name in summary_names:
        for summary in mappings(parse_results_json(archive.read(name), path)):
            samples.append(_with_explanations(summary, archive, path))
    return header | {"samples": samples}


def _with_explanations(summary: Event, archive: zipfile.ZipFile, path: Path) -> Event:
    """Return the summary, with the sample's full scores if it omits why a judge failed it."""
    name = f"samples/{summary.get('id')}_epoch_{summary.get('epoch')}.json"
    for scorer, score in mapping(summary.get("scores")).items():
        is_unexplained = mapping(score).get("value") == "I" and not score.get("explanation")
        if is_unexplained and "grade" in scorer and name in archive.NameToInfo:
            refuse_too_large(path, archive.getinfo(name).file_size)
            sample = mapping(parse_results_json(archive.read(name), path))
            return summary | {"scores": sample.get("scores")}
    return summary


def read_log(log: Event, path: Path) -> Rows:
    """Make a row of each sample and epoch, with the model as the variant.

    A sample that failed, or never ran, gets a row with no values.
    """
    spec = mapping(log.get("eval"))
    model = str(spec.get("model"))
    task = str(spec.get("task"))
    samples = {}
    for sample in mappings(log.get("samples")):
        samples[str(sample.get("id")), str(sample.get("epoch", 1))] = sample
    if not samples:
        raise InputError(f"{path} holds no samples. Log them, or give a log that has some.")

    table = Rows([], inspect_task=task)
    for sample_id, epoch in dict.fromkeys([*_planned_samples(log, path), *samples]):
        sample = samples.get((sample_id, epoch), {})
        seed = f"{task}/{sample_id}"
        row = {} if _failed(sample) else _values_of(sample, table.scored_by)
        row |= {"variant": model, "seed": seed, "repeat": epoch}
        if model.startswith("mockllm/"):
            row["rehearsal"] = "true"
        table.rows.append(row)
        if sample:
            table.tasks[seed] = _start_of_input(sample.get("input"))
    _note_gaps(table, list(samples.values()))
    reducers = sequence(mapping(spec.get("config")).get("epochs_reducer"))
    if set(map(str, reducers)) - {"mean"}:
        table.notes.append("Epochs are averaged here, whichever reducer Inspect applied.")
    return table


def _planned_samples(log: Event, path: Path) -> list[tuple[str, str]]:
    """Return the id and epoch of each sample that the evaluation set out to run."""
    spec = mapping(log.get("eval"))
    status = log.get("status", "started")
    sample_ids = sequence(mapping(spec.get("dataset")).get("sample_ids"))
    if status != "success" and not sample_ids:
        raise InputError(
            f"{path} ended as `{status}`, and does not say which samples it lacks. "
            "Finish it with `inspect eval-retry`."
        )
    epochs = int(parse_number(mapping(spec.get("config")).get("epochs")) or 1)
    if len(sample_ids) * epochs > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} samples × epochs. Split it.")
    planned = []
    for sample_id in sample_ids:
        for epoch in range(1, epochs + 1):
            planned.append((str(sample_id), str(epoch)))
    return planned


def _failed(sample: Event) -> bool:
    return bool(sample.get("error") or sample.get("invalidation"))


def _scorer_failed(score: Event) -> bool:
    """Tell whether the scorer or its judge failed, whatever value was recorded."""
    return (
        score.get("reason") in _NO_RULING
        or bool(mapping(score.get("metadata")).get("unscored_reason"))
        or string(score.get("explanation")).startswith(_NO_GRADE)
    )


def _note_gaps(table: Rows, samples: list[Event]) -> None:
    failed_scores = 0
    unread = []
    for sample in samples:
        for score in mapping(sample.get("scores")).values():
            failed_scores += _scorer_failed(mapping(score))
        keys = Keys(sample)
        keys.ignore(*_KNOWN_KEYS.split())
        unread += keys.unread()
    table.note_missing(sum(map(_failed, samples)), "sample", "Inspect logged an error")
    table.note_missing(failed_scores, "score", "Inspect's scorer failed")
    table.note_unread(unread)


def _values_of(sample: Event, scored_by: dict[str, str]) -> Event:
    """Return a sample's usage and scores, and record in `scored_by` which scores are grades."""
    values: Event = {
        "total_tokens": _total_tokens(sample),
        "working_time": parse_number(sample.get("working_time")),
    }
    for scorer, score in mapping(sample.get("scores")).items():
        for column, value in _score_columns(scorer, mapping(score).get("value")).items():
            if isinstance(value, str) and value in _GRADES:
                scored_by[check_name(column)] = "inspect"
                value = _GRADES[value]
            values[column] = None if _scorer_failed(mapping(score)) else value
    return values


def _score_columns(scorer: str, value: Any) -> Event:
    """Return a score's value by column. A scorer that gives a mapping has a column for each key."""
    if scorer in _RESERVED:
        scorer = f"{scorer}_score"
    if isinstance(value, dict):
        return {f"{scorer}_{key}": part for key, part in value.items()}
    return {scorer: value}


def _total_tokens(sample: Event) -> float | None:
    """Add up the tokens of every model, or return None unless each of them reports its own."""
    counts = []
    for usage in mapping(sample.get("model_usage")).values():
        count = parse_number(mapping(usage).get("total_tokens"))
        if count is None:
            return None
        counts.append(count)
    if not counts:
        return None
    return sum(counts)


def _start_of_input(sample_input: Any) -> str:
    """Return how a sample's input begins, since a summary cuts a long input short."""
    if isinstance(sample_input, str):
        return " ".join(sample_input.split())[:100]
    words = []
    for message in mappings(sample_input):
        if message.get("role") == "user":
            words += content_text(message.get("content")).split()
    return " ".join(words)[:100]
