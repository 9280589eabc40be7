"""The commits that lie between two nights."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from abtrial.errors import InputError
from abtrial.files.git import git, is_remote, write_history
from abtrial.model.run import Run

MAX_COMMITS = 20


class _Source(NamedTuple):
    origin: str
    commit: str


def commits_between(good: Run, bad: Run, tonight: Run, variant: str) -> tuple[str, ...]:
    """Return a range for each of the variant's repositories that moved, and then their commits.

    Repositories are looked for where `tonight` found them, as the others may have run elsewhere.
    """
    old = _sources_of(good, variant)
    new = _sources_of(bad, variant)
    current = _sources_of(tonight, variant)
    origins: dict[tuple[str, str], str] = {}
    for role in sorted(old.keys() & new.keys() & current.keys()):
        if old[role].commit != new[role].commit:
            origins.setdefault((old[role].commit, new[role].commit), current[role].origin)

    ranges = []
    subjects = []
    for (start, end), origin in origins.items():
        ranges.append(f"{start[:10]}..{end[:10]}")
        subjects += _commit_subjects(origin, start, end)
    return (*ranges, *dict.fromkeys(subjects))


def _sources_of(run: Run, name: str) -> dict[str, _Source]:
    """Return the repositories that a variant was made from, by their role in the experiment."""
    sources = {}
    variant = run.experiment.variants.get(name)
    if variant:
        trees = {"overlay": variant.overlay, "workspace": variant.workspace}
        for number, plugin in enumerate(variant.plugins):
            trees[f"plugin {number}"] = plugin
        for role, tree in trees.items():
            if tree and tree.commit:
                sources[role] = _Source(tree.origin, tree.commit)
    if run.night and run.night.commit:
        folder = Path(run.experiment.file).parent
        sources["with the experiment"] = _Source(str(folder), run.night.commit)
    return sources


def _commit_subjects(origin: str, start: str, end: str) -> list[str]:
    """Return the commits in a range, newest first, or none if the repository lacks them."""
    arguments = (
        "log",
        f"--max-count={MAX_COMMITS}",
        "--format=%h %s",
        "--end-of-options",
        f"{start}..{end}",
    )
    try:
        if not is_remote(origin):
            return git(Path(origin), *arguments).splitlines()
        with tempfile.TemporaryDirectory() as folder:
            write_history(origin, end, Path(folder))
            return git(Path(folder), *arguments).splitlines()
    except (InputError, OSError):
        return []
