"""Telling which tool wrote a JSON file, and joining several files into one set of rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abtrial.comparing.files import inspect_log, plugin_eval, promptfoo
from abtrial.comparing.files.rows import MAX_MB, Rows, parse
from abtrial.errors import InputError
from abtrial.files.text import read_text
from abtrial.transcript.source import documents

SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval")
_INDEXES = ("logs.json", "listing.json", "eval-set.json")
"""What Inspect keeps beside its logs."""


def read_file(path: Path) -> Rows:
    if path.suffix.lower() == ".eval":
        return inspect_log.read_archive(path)
    text, lines = read_text(path, MAX_MB), None
    if (
        path.suffix.lower() == ".json" and len(documents(text) or ()) < 2
    ) or text.lstrip().startswith("["):
        document = parse(text, path)
    else:
        numbered = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        document = [parse(line, f"{path}, line {n}") for n, line in numbered]
        lines = [n for n, _ in numbered]
    if inspect_log.is_log(document):
        return inspect_log.read_log(document, path)
    if plugin_eval.is_result(document):
        return plugin_eval.read_result(document, path)
    if results := promptfoo.results_of(document):
        return promptfoo.read_results(results)
    return Rows(_records(document, path), lines=lines)


def _records(document: Any, path: Path) -> list[dict[str, Any]]:
    """A list of objects, which may be the one such list in an object."""
    lists = list(document.values()) if isinstance(document, dict) else [document]
    found = [x for x in lists if isinstance(x, list) and x and all(isinstance(r, dict) for r in x)]
    if len(found) != 1:
        raise InputError(
            f"{path} is JSON, but not an object for each trial, nor the results of Inspect, "
            "promptfoo or `claude plugin eval`. Save the results as one of those, or as CSV."
        )
    return found[0]


def read_folder(folder: Path) -> Rows:
    """A folder of logs, such as one for each model and task."""
    paths = [
        p
        for p in sorted(folder.iterdir())
        if p.suffix.lower() in SUFFIXES and p.name not in _INDEXES
    ]
    if not paths:
        raise InputError(f"{folder} is a folder with no logs. Name a results file.")
    parts = [read_file(path) for path in paths]
    if len(parts) == 1:
        return parts[0]
    if len(_variants_of(*parts)) == 1 and _are_tasks_over_one_dataset(parts):
        for part in parts:
            part.rows = [row | {"variant": part.inspect_task} for row in part.rows]
            _name_seeds_by_sample(part)
    held: dict[tuple[str, str], Path] = {}
    for path, part in zip(paths, parts, strict=True):
        for key in {(str(r["variant"]), str(r["seed"])) for r in part.rows} if part.tasks else ():
            if held.setdefault(key, path) != path:
                raise InputError(
                    f"{held[key]} and {path} both have {key[0]} on {key[1]}. To compare the two, "
                    "name them both, the control first. If one is a retry, move the other away."
                )
    return joined(parts, paths)


def _variants_of(*parts: Rows) -> list[str]:
    return sorted({str(row.get("variant", "")) for part in parts for row in part.rows})


def _are_tasks_over_one_dataset(parts: Sequence[Rows]) -> bool:
    """Return whether each is an Inspect task of its own, and they share their samples.

    Then the task is what varies, as when it adds a skill or another solver.
    """
    names = {part.inspect_task for part in parts}
    if None in names or len(names) < len(parts):
        return False
    first, *others = map(_samples, parts)
    for other in others:
        shared = first.keys() & other.keys()
        if not shared or any(first[sample] != other[sample] for sample in shared):
            return False
    return True


def _samples(log: Rows) -> dict[str, str]:
    """Return each sample's input by its id."""
    return {seed.removeprefix(f"{log.inspect_task}/"): text for seed, text in log.tasks.items()}


def _name_seeds_by_sample(log: Rows) -> None:
    log.tasks = _samples(log)
    for row in log.rows:
        row["seed"] = row["seed"].removeprefix(f"{log.inspect_task}/")


def joined(parts: Sequence[Rows], paths: Sequence[Path]) -> Rows:
    whole = Rows([])
    for part, path in zip(parts, paths, strict=True):
        for seed, task in part.tasks.items():
            if whole.tasks.setdefault(seed, task) != task:
                raise InputError(
                    f"In {path}, {seed} is another task than in the file before, so they cannot be "
                    "paired. Give each task an id of its own, and run both on the same ones."
                )
        whole.rows += part.rows
        whole.scored_by |= part.scored_by
        whole.notes += [f"{path.name}: {note}" for note in part.notes]
    return whole


def read_pair(paths: Sequence[Path]) -> Rows:
    """Read two files with one variant each. The first is the control."""
    parts = [read_folder(path) if path.is_dir() else read_file(path) for path in paths]
    own = [_variants_of(part) for part in parts]
    for path, names in zip(paths, own, strict=True):
        if len(names) != 1:
            raise InputError(f"{path} has several variants. Give it alone, with --control.")
    choices = ([names[0] for names in own], [p.stem for p in paths], [str(p) for p in paths])
    labels = next((pair for pair in choices if all(pair) and pair[0] != pair[1]), None)
    if not labels:
        raise InputError(f"{paths[0]} is given twice. Name two files, the control first.")
    tasks = {part.inspect_task for part in parts}
    for part, label in zip(parts, labels, strict=True):
        part.rows = [row | {"variant": label} for row in part.rows]
        if len(tasks) == 2 and None not in tasks:
            _name_seeds_by_sample(part)  # `joined` refuses samples whose inputs differ
    whole = joined(parts, paths)
    whole.control = labels[0]
    return whole
