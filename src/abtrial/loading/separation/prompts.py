"""Find the paths that a prompt names, and take out those of files that a trial will not have."""

import re
from collections.abc import Collection, Mapping

_INPUT_FILES = re.compile(r"\n\nInput files: (.*)\Z")
"""The line that the reader of evals adds for the files that a prompt does not name itself."""
_START = r"(?<![\w./-])(?:\./|/workspace/)?"
_END = r"(?![\w/-]|\.\w)"


def mentions(text: str, path: str) -> bool:
    """Return whether the text names this path, alone or as the end of a longer one."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(path)}/?{_END}", text))


def without_inputs(text: str, gone: Collection[str] | None = None) -> str:
    """Take these files, or else all of them, off a prompt's list of input files."""
    line = _INPUT_FILES.search(text)
    if not line:
        return text
    kept = [name for name in line[1].split(", ") if gone is not None and name not in gone]
    if not kept:
        return text[: line.start()]
    return text[: line.start(1)] + ", ".join(kept)


def without_pointers(text: str, titles: Mapping[str, str]) -> str:
    """Replace each of these paths with the title of the skill that it belongs to.

    A file that the agent is asked to make, as in "write a SKILL.md", is no pointer.
    """
    paths = sorted((path for path in titles if path in text), key=len, reverse=True)
    if not paths:
        return text
    choices = "|".join(map(re.escape, paths))
    pointer = re.compile(
        rf"(?P<article>\b(?i:an?|new|the) )?(?P<quote>[`'\"]?)@?{_START}"
        rf"(?P<path>{choices})/?{_END}(?P=quote)(?: file\b)?"
    )

    def title(found: re.Match[str]) -> str:
        if (found["article"] or "the ").lower() != "the ":
            return found[0]
        return f"{titles[found['path']]} (if you have it)"

    return pointer.sub(title, text)
