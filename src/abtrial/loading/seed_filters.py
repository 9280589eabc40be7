"""Narrow an experiment to the seeds that `--seeds` names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from abtrial.errors import InputError
from abtrial.files.text import suggest_choice
from abtrial.loading.consistency import analysis_faults
from abtrial.model.catalog import checks_of
from abtrial.model.checks import check_name
from abtrial.model.experiment import Experiment
from abtrial.model.seed import Seed


def select_seeds(experiment: Experiment, filters: Sequence[str]) -> Experiment:
    """Return the experiment with only the seeds that match a filter, or with all if none is given.

    A filter is an id, a folder, a glob, `TAG=VALUE`, a number of seeds, or several of these
    separated by commas.
    """
    if not filters:
        return experiment
    selected: set[str] = set()
    for text in filters:
        # A seed's id may itself hold a comma.
        patterns = [text] if text in experiment.seeds else text.split(",")
        for pattern in patterns:
            selected.update(_matching_ids(experiment.seeds, pattern.strip()))

    seeds = {seed_id: seed for seed_id, seed in experiment.seeds.items() if seed_id in selected}
    narrowed = experiment.model_copy(update={"seeds": seeds})
    fault = next(analysis_faults(narrowed.analysis, checks_of(narrowed)), None)
    if fault:
        raise InputError(
            f"With only these seeds, {fault.message} Or add a seed that has this check."
        )
    return narrowed


def _matching_ids(seeds: dict[str, Seed], pattern: str) -> list[str]:
    if pattern in seeds:
        return [pattern]
    if pattern.isascii() and pattern.isdigit() and int(pattern) > 0:
        return _evenly_spaced(list(seeds), int(pattern))

    name, equals, value = pattern.casefold().partition("=")
    if equals:
        labels = _tag_labels(seeds)
        globs = [f"{check_name(name)}={value.strip()}"]
    else:
        labels = [(seed_id, seed_id) for seed_id in seeds]
        globs = [name.removesuffix(".md"), f"{name.rstrip('/')}/*"]

    matches = []
    for seed_id, label in labels:
        if any(fnmatchcase(label.casefold(), glob) for glob in globs):
            matches.append(seed_id)
    if not matches:
        known = sorted({label for _, label in labels})
        raise InputError(f"--seeds: no seed matches `{pattern}`. {suggest_choice(pattern, known)}")
    return matches


def _evenly_spaced(ids: list[str], count: int) -> list[str]:
    count = min(count, len(ids))
    return [ids[index * len(ids) // count] for index in range(count)]


def _tag_labels(seeds: dict[str, Seed]) -> list[tuple[str, str]]:
    """Return a seed's id and `TAG=VALUE` for each tag of each seed."""
    labels = []
    for seed_id, seed in seeds.items():
        for tag, value in seed.tags.items():
            labels.append((seed_id, f"{check_name(tag)}={value.casefold()}"))
    return labels
