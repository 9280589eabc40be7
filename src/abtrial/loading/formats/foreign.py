"""Recognising the tasks of tools that are not read, so that the Markdown near them is no seed."""

import re
from collections.abc import Sequence
from pathlib import Path

from abtrial.errors import InputError

_FORMATS = (
    ("a promptfoo configuration", r"promptfooconfig.*\.(ya?ml|json|[cm]?[jt]s)", ()),
    ("a Terminal-Bench 1 task", r"task\.ya?ml", (rb"^(instruction|descriptions):",)),
    ("a waza suite", r"eval\.ya?ml", (rb"^skill:", rb"^tasks:")),
    ("an Inspect task", r".*\.py", (rb"^(from|import) inspect_ai\b", rb"^@task\b")),
    ("a DeepEval test", r".*\.py", (rb"^(from|import) deepeval\b",)),
    ("another tool's task in YAML", r".*\.ya?ml", (rb"^[ \t-]*(prompt|instruction|question):",)),
)
"""What a format is called, the name of its file, and the lines that such a file has."""
_OUR_FILE = re.compile(rb"^variants:", re.MULTILINE)
_MAX_BYTES = 100_000


def foreign_task(paths: Sequence[Path]) -> tuple[Path, str] | None:
    """Return one of the files that is in a format which is not read, and what it is."""
    for what, name, lines in _FORMATS:
        for path in paths:
            if re.fullmatch(name, path.name) and path.is_file() and _has_lines(path, lines):
                return path, what
    return None


def refuse_foreign_tasks(paths: Sequence[Path]) -> None:
    if found := foreign_task(paths):
        path, what = found
        raise InputError(
            f"{path} is {what}, a format that is not read. Write its prompts as .md files or as "
            "a .jsonl list. If the Markdown near it is your prompts, name it with a glob: `*.md`."
        )


def _has_lines(path: Path, lines: Sequence[bytes]) -> bool:
    with path.open("rb") as file:
        start = file.read(_MAX_BYTES)
    has_all = all(re.search(line, start, re.MULTILINE) for line in lines)
    return has_all and not _OUR_FILE.search(start)
