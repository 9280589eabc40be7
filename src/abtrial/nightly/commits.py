"""The commits that lie between two nights."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.git import git, is_remote, write_history
from abtrial.model.run import Run

MAX_COMMITS = 20


def commits_between(good: Run, bad: Run, tonight: Run, variant: str) -> tuple[str, ...]:
    """A range for each of the variant's repositories that moved, and then the commits in them.

    Repositories are looked for where `tonight` found them: the others may have run elsewhere.
    """
    old, new, here = (dict(_sources(run, variant)) for run in (good, bad, tonight))
    ranges: dict[tuple[str, str], str] = {}
    for place in sorted(old.keys() & new.keys() & here.keys()):
        if old[place][1] != new[place][1]:
            ranges.setdefault((old[place][1], new[place][1]), here[place][0])
    subjects = [line for ends, origin in ranges.items() for line in _log(origin, *ends)]
    return (*(f"{a[:10]}..{b[:10]}" for a, b in ranges), *dict.fromkeys(subjects))


def _sources(run: Run, name: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Origin and commit, by their place in the experiment."""
    if variant := run.experiment.variants.get(name):
        trees = {"overlay": variant.overlay, "workspace": variant.workspace}
        trees |= {f"plugin {n}": plugin for n, plugin in enumerate(variant.plugins)}
        yield from ((k, (t.origin, t.commit)) for k, t in trees.items() if t and t.commit)
    if run.night and run.night.commit:
        yield "with the experiment", (str(Path(run.experiment.file).parent), run.night.commit)


def _log(origin: str, good: str, bad: str) -> list[str]:
    """Newest first. Empty if the repository is gone or too shallow: the range is still told."""
    log = (
        "log",
        f"--max-count={MAX_COMMITS}",
        "--format=%h %s",
        "--end-of-options",
        f"{good}..{bad}",
    )
    try:
        if not is_remote(origin):
            return git(Path(origin), *log).splitlines()
        with tempfile.TemporaryDirectory() as folder:
            write_history(origin, bad, Path(folder))
            return git(Path(folder), *log).splitlines()
    except (InputError, OSError):
        return []
