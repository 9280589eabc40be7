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


def without_inputs(text: str, removed: Collection[str] | None = None) -> str:
    """Take these files, or else all of them, off a prompt's list of input files."""
    line = _INPUT_FILES.search(text)
    if not line:
        return text
    kept = []
    if removed is not None:
        kept = [name for name in line[1].split(", ") if name not in removed]
    if not kept:
        return text[: line.start()]
    return text[: line.start(1)] + ", ".join(kept)


def without_pointers(text: str, titles: Mapping[str, str]) -> str:
    """Replace each of these paths with the title of the skill that it belongs to.

    A file that the agent is asked to make, as in "write a SKILL.md", is no pointer.
    """
    paths = [path for path in titles if path in text]
    if not paths:
        return text
    paths.sort(key=len, reverse=True)  # A file must match before the folder that holds it.
    choices = "|".join(map(re.escape, paths))
    pointer = re.compile(
        rf"(?P<article>\b(?i:an?|new|the) )?(?P<quote>[`'\"]?)@?{_START}"
        rf"(?P<path>{choices})/?{_END}(?P=quote)(?: file\b)?"
    )

    def replacement(match: re.Match[str]) -> str:
        article = match["article"]
        if article and article.lower() != "the ":
            return match[0]
        return f"{titles[match['path']]} (if you have it)"

    return pointer.sub(replacement, text)
