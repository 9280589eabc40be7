"""Telling which tool wrote a JSON file, and joining several files into one set of rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abtrial.comparing.files import inspect_log, plugin_eval, promptfoo
from abtrial.comparing.files.rows import MAX_MB, Rows, parse_results_json
from abtrial.errors import InputError
from abtrial.files.text import read_text
from abtrial.transcript.values import parse_documents

SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval")
_INDEXES = ("logs.json", "listing.json", "eval-set.json")
"""What Inspect keeps beside its logs."""


def read_file(path: Path) -> Rows:
    """Read one file of results, in whichever of the known formats it is."""
    if path.suffix.lower() == ".eval":
        return inspect_log.read_archive(path)
    document, line_numbers = _read_json(path)
    if inspect_log.is_log(document):
        return inspect_log.read_log(document, path)
    if plugin_eval.is_result(document):
        return plugin_eval.read_result(document, path)
    results = promptfoo.results_of(document)
    if results:
        return promptfoo.read_results(results)
    return Rows(_records(document, path), lines=line_numbers)


def _read_json(path: Path) -> tuple[Any, list[int] | None]:
    """Return the file's document or, for JSON lines, a list of them and the line of each."""
    text = read_text(path, MAX_MB)
    is_one_document = path.suffix.lower() == ".json" and len(parse_documents(text) or ()) < 2
    if is_one_document or text.lstrip().startswith("["):
        return parse_results_json(text, path), None
    records = []
    line_numbers = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            records.append(parse_results_json(line, f"{path}, line {number}"))
            line_numbers.append(number)
    return records, line_numbers


def _records(document: Any, path: Path) -> list[dict[str, Any]]:
    """Return the list of objects that the document is, or the only such list that it holds."""
    values = document.values() if isinstance(document, dict) else [document]
    lists: list[list[dict[str, Any]]] = []
    for value in values:
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            lists.append(value)
    if len(lists) != 1:
        raise InputError(
            f"{path} is JSON, but not an object for each trial, nor the results of Inspect, "
            "promptfoo or `claude plugin eval`. Save the results as one of those, or as CSV."
        )
    return lists[0]


def read_folder(folder: Path) -> Rows:
    """Read a folder of logs, such as one for each model and task."""
    paths = []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in SUFFIXES and path.name not in _INDEXES:
            paths.append(path)
    if not paths:
        raise InputError(f"{folder} is a folder with no logs. Name a results file.")
    logs = list(map(read_file, paths))
    if len(logs) == 1:
        return logs[0]
    if len(_variants_of(*logs)) == 1 and _are_tasks_over_one_dataset(logs):
        for log in logs:
            _rename_variant(log, log.inspect_task)
            _name_seeds_by_sample(log)
    _refuse_overlap(logs, paths)
    return _join(logs, paths)


def _refuse_overlap(logs: Sequence[Rows], paths: Sequence[Path]) -> None:
    """Refuse two logs of a tool that both have the same variant on the same seed."""
    first_path: dict[tuple[str, str], Path] = {}
    for path, log in zip(paths, logs, strict=True):
        if not log.tasks:
            continue
        for row in log.rows:
            variant = str(row["variant"])
            seed = str(row["seed"])
            earlier = first_path.setdefault((variant, seed), path)
            if earlier != path:
                raise InputError(
                    f"{earlier} and {path} both have {variant} on {seed}. To compare the two, "
                    "name them both, the control first. If one is a retry, move the other away."
                )


def read_pair(paths: Sequence[Path]) -> Rows:
    """Read two files or folders with one variant each. The first is the control."""
    logs = []
    for path in paths:
        if path.is_dir():
            logs.append(read_folder(path))
        else:
            logs.append(read_file(path))
    labels = _labels_of_pair(logs, paths)
    tasks = {log.inspect_task for log in logs}
    for log, label in zip(logs, labels, strict=True):
        _rename_variant(log, label)
        if len(tasks) == 2 and None not in tasks:
            _name_seeds_by_sample(log)  # Joining refuses samples whose inputs differ.
    joined = _join(logs, paths)
    joined.control = labels[0]
    return joined


def _labels_of_pair(logs: Sequence[Rows], paths: Sequence[Path]) -> list[str]:
    """Name two arms by their variants, file names or paths: the first of these that differ."""
    variants: list[str] = []
    stems = []
    for path, log in zip(paths, logs, strict=True):
        names = _variants_of(log)
        if len(names) != 1:
            raise InputError(f"{path} has several variants. Give it alone, with --control.")
        variants += names
        stems.append(path.stem)
    for labels in (variants, stems, list(map(str, paths))):
        if all(labels) and labels[0] != labels[1]:
            return labels
    raise InputError(f"{paths[0]} is given twice. Name two files, the control first.")


def _variants_of(*logs: Rows) -> set[str]:
    variants = set()
    for log in logs:
        for row in log.rows:
            variants.add(str(row.get("variant", "")))
    return variants


def _rename_variant(log: Rows, name: str | None) -> None:
    for row in log.rows:
        row["variant"] = name


def _are_tasks_over_one_dataset(logs: Sequence[Rows]) -> bool:
    """Tell whether each log is an Inspect task of its own, and they share their samples.

    Then the task is what varies, as when it adds a skill or another solver.
    """
    names = {log.inspect_task for log in logs}
    if None in names or len(names) < len(logs):
        return False
    first, *others = map(_inputs_by_sample, logs)
    for other in others:
        shared = first.keys() & other.keys()
        if not shared or any(first[sample] != other[sample] for sample in shared):
            return False
    return True


def _inputs_by_sample(log: Rows) -> dict[str, str]:
    return {seed.removeprefix(f"{log.inspect_task}/"): text for seed, text in log.tasks.items()}


def _name_seeds_by_sample(log: Rows) -> None:
    log.tasks = _inputs_by_sample(log)
    for row in log.rows:
        row["seed"] = row["seed"].removeprefix(f"{log.inspect_task}/")


def _join(logs: Sequence[Rows], paths: Sequence[Path]) -> Rows:
    joined = Rows([])
    for log, path in zip(logs, paths, strict=True):
        for seed, task in log.tasks.items():
            if joined.tasks.setdefault(seed, task) != task:
                raise InputError(
                    f"In {path}, {seed} is another task than in the file before, so they cannot be "
                    "paired. Give each task an id of its own, and run both on the same ones."
                )
        joined.rows += log.rows
        joined.scored_by |= log.scored_by
        for note in log.notes:
            joined.notes.append(f"{path.name}: {note}")
    return joined
