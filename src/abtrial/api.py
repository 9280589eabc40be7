"""The functions that `abtrial` exports."""

import asyncio
import os
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from abtrial.analysis.choices import CompareOptions
from abtrial.comparing.sources import compare_sources
from abtrial.errors import InputError
from abtrial.files.places import data_folder
from abtrial.loading import experiment as loading
from abtrial.model.budget import Budget, budget_notice
from abtrial.model.comparison import Bayes
from abtrial.model.experiment import Experiment
from abtrial.report.notebook import ShownComparison

if TYPE_CHECKING:
    import duckdb

    from abtrial.running.create import RunResult


def load(path: str | os.PathLike[str]) -> Experiment:
    """Read and validate an experiment, given its file or folder. Raises `InputError`."""
    return loading.load(Path(path))


def run(
    experiment: Experiment | str | os.PathLike[str],
    *,
    rehearse: bool = False,
    seeds: Sequence[str] = (),
    repeats: int | None = None,
    budget: Budget | None = None,
    until_decided: bool = False,
    max_trials: int | None = None,
    data: str | os.PathLike[str] | None = None,
) -> "RunResult":
    """Do what `abtrial run` does. An unfinished run is returned too, with `stopped` set.

    `budget` is in US dollars. With none given or in the experiment, a default cap is set and
    printed; `budget="none"` lifts it.
    """
    from abtrial.flows.launch import launch
    from abtrial.running.create import create_run

    loaded = experiment if isinstance(experiment, Experiment) else load(experiment)
    chosen = loading.select(
        loaded,
        [seeds] if isinstance(seeds, str) else seeds,
        repeats,
        budget,
        until_decided,
        max_trials,
    )
    with (
        _apart_from_caller(),
        create_run(chosen, data_folder(data), rehearse, warnings.warn) as folder,
    ):
        if notice := budget_notice(folder.read().experiment):
            print(notice, file=sys.stderr)
        return launch(folder)


@contextmanager
def _apart_from_caller() -> Iterator[None]:
    """Undo our settings for Prefect afterwards, and hide the caller's event loop meanwhile.

    Prefect hands its waits to any running loop, such as a notebook's, which this call blocks.
    A thread of our own would avoid that too, but Ctrl-C would not reach it.
    """
    from abtrial.flows.runtime.server import NO_TELEMETRY, QUIET

    before = {name: os.environ.get(name) for name in (*NO_TELEMETRY, *QUIET, "no_proxy")}
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def compare(
    source: str | os.PathLike[str] | object,
    candidate: str | os.PathLike[str] | None = None,
    *,
    control: str | None = None,
    variant: str | None = None,
    plan: str | os.PathLike[str] | None = None,
    primary: str | None = None,
    margin: float | None = None,
    guardrails: Collection[str] | Mapping[str, float | None] = (),
    lower: Collection[str] = (),
    higher: Collection[str] = (),
    cluster_by: str | None = None,
    columns: Mapping[str, str] | None = None,
    by: Collection[str] = (),
    where: Collection[str] = (),
    bayes: Bayes = "pymc",
    experiment: str | None = None,
    data: str | os.PathLike[str] | None = None,
) -> ShownComparison:
    """Compare the variants of a run, results file or data frame, or two arms as `RUN:VARIANT`.

    The options are those of `abtrial compare`; `guardrails` may map checks to margins, and
    `columns` maps roles to columns. `data` is the data folder. Raises `InputError`.
    """
    if bayes not in ("auto", "pymc", "closed-form"):
        raise InputError(f"`bayes` is pymc, auto or closed-form, not `{bayes}`.")
    choices = CompareOptions(
        control=control,
        variant=variant,
        plan=Path(plan) if plan else None,
        primary=primary,
        margin=margin,
        guardrails=guardrails
        if isinstance(guardrails, Mapping)
        else dict.fromkeys(_all(guardrails)),
        lower=_all(lower),
        higher=_all(higher),
        cluster_by=cluster_by,
        columns=columns or {},
        by=_all(by),
        where=_all(where),
        bayes=bayes,
    )
    folder = data_folder(data) if data else None
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    second = os.fspath(candidate) if candidate else None
    found = compare_sources(source, second, choices, experiment, folder)
    return ShownComparison.model_construct(found.model_fields_set, **dict(found))


def open_lake(
    data: str | os.PathLike[str] | None = None,
) -> "AbstractContextManager[duckdb.DuckDBPyConnection]":
    """For a `with` block: a DuckDB connection that has the views over all that is published."""
    from abtrial.store.lake import Lake

    folder = data_folder(data)
    if not any((folder / "lake" / "runs").glob("*.parquet")) and not any(folder.glob("runs/*/")):
        raise InputError(
            f"{folder} holds no runs. Name the folder that holds `lake`, or set ABTRIAL_DATA."
        )
    return Lake(folder).snapshot(live=False).connect()


def _all(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
