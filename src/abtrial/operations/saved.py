"""A finished run as `rescore` and `review` find it.

Its steps are the lake's, so step numbers always hold.
"""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Generic, Self, TypeVar

from abtrial.model.checks import Dimension, label_of, levels_of
from abtrial.model.evidence import AttemptFolder, Evidence
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.flags import code_of
from abtrial.model.redaction import redact
from abtrial.model.results import FindingRow, ScoreRow, StepRow, TrialRow
from abtrial.model.run import Attempt, Run, Trial
from abtrial.model.transcript import Step, Transcript
from abtrial.scoring.expectations import HIDE_SKILLS
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.snapshot import Snapshot

INSTRUMENTS = ("definitions", "rules", "rubric", "expectations", "judge", "analysis", "prices")
"""The parts of an experiment that `rescore` replaces."""


def current_run(lake: Lake, run_id: str) -> Run:
    """As a resume would find it. A lake may have been copied without its run folders.

    Instruments are committed with their scores, so on those the lake outranks the folder.
    """
    folder = RunFolder(lake.data, run_id)
    if not folder.exists:
        return lake.run(run_id)
    run = folder.read()
    if not lake.revision(run_id):
        return run
    committed = lake.run(run_id)
    instruments = {name: getattr(committed.experiment, name) for name in INSTRUMENTS}
    if committed.experiment.judge == redact(run.experiment).judge:
        del instruments["judge"]  # only the folder has its credentials
    return run.model_copy(
        update={
            "experiment": run.experiment.model_copy(update=instruments),
            "post_hoc": tuple(dict.fromkeys((*committed.post_hoc, *run.post_hoc))),
            "night": committed.night,
        }
    )


@contextmanager
def owning(folder: RunFolder) -> Iterator[list[Path]]:
    """Be the one process that changes a stored run, once what a crash left is in order.

    Gives the damaged files that were set aside.
    """
    with folder.owned():
        yield Lake(folder.data).recover(folder.run_id)


def saved_evidence(folder: RunFolder, run: Run, row: TrialRow, steps: Iterable[Step]) -> Evidence:
    """Enough for rules, the judge and a reviewer. Other witnesses are not read again."""
    trial = Trial(run_id=run.run_id, variant=row.variant, seed=row.seed, repeat=row.repeat)
    attempts = folder.attempts(trial) or [AttemptFolder(folder.path / "trials" / trial.key)]
    attempt = attempts[-1].read() or Attempt(ending=row.ending, format="text")
    return Evidence(
        trial=trial,
        variant=run.experiment.variants[row.variant],
        seed=run.experiment.seeds[row.seed],
        folder=attempts[-1],
        attempt=attempt.model_copy(update={"ending": row.ending}),
        transcript=Transcript(
            format=attempt.format,
            steps=tuple(sorted(steps, key=lambda step: step.step)),
            steps_missing="no_steps" in row.flags,
            flags=tuple(flag for flag in row.flags if code_of(flag) in HIDE_SKILLS),
        ),
    )


def steps_by_trial(
    snapshot: Snapshot, wanted: Mapping[str, object]
) -> Iterator[tuple[str, list[StepRow]]]:
    """The steps of each wanted trial, with one trial in memory at a time."""
    left = dict.fromkeys(wanted)
    if len(left) > 20:
        for trial_id, steps in groupby(snapshot.rows(StepRow), lambda row: row.trial_id):
            if trial_id in wanted:
                del left[trial_id]
                yield trial_id, list(steps)
    for trial_id in left:
        yield trial_id, list(snapshot.rows(StepRow, trial_id=trial_id))


def human_instrument(dimension: Dimension) -> str:
    """A hash of what a reviewer is shown. Changing the judge or another dimension leaves it."""
    return fingerprint(
        dimension.name, dimension.description, dimension.rubric, levels_of(dimension)
    )


def with_reviews(
    experiment: Experiment, scores: Sequence[ScoreRow], given: Iterable[ScoreRow] = ()
) -> list[ScoreRow]:
    """One trial's scores with its human ones brought up to date, and those `given` added.

    A review stands while its dimension is unchanged. The twin rule measures the same thing, so a
    review that contradicts it overrides it too; else the loser of a dispute could decide a verdict.
    """
    kept = [score for score in scores if score.source != "human"]
    reviews = {s.check_name: s for s in (*scores, *given) if s.source == "human"}
    own = {score.check_name: score for score in kept}
    rules = {rule.name: rule for rule in experiment.rules}
    added: dict[str, ScoreRow] = {}
    for dimension in experiment.rubric:
        review, judged = reviews.get(dimension.name), own.get(dimension.name)
        if review is None or review.instrument != human_instrument(dimension):
            continue
        if judged and judged.status == "not_applicable":
            continue
        added[dimension.name] = review
        rule, ruled = rules.get(dimension.twin or ""), own.get(dimension.twin or "")
        contradicted = ruled and ruled.status != "not_applicable" and ruled.value != review.value
        if rule and contradicted and review.value in levels_of(rule):
            update = {"check_name": rule.name, "label": label_of(rule, review.value)}
            added[rule.name] = review.model_copy(update=update)
    return [*kept, *added.values()]


R = TypeVar("R", bound=TrialRow | ScoreRow | FindingRow)


class Spool(Generic[R]):
    """For one thread. Its file has no name, and is gone when the `with` block ends."""

    def __init__(self, rows: Iterable[R]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[str, int] = {}
        for trial_id, group in groupby(rows, lambda row: row.trial_id):
            self[trial_id] = [*self[trial_id], *group]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __getitem__(self, trial_id: str) -> list[R]:
        if trial_id not in self._offsets:
            return []
        self._file.seek(self._offsets[trial_id])
        rows: list[R] = pickle.load(self._file)
        return rows

    def __setitem__(self, trial_id: str, rows: list[R]) -> None:
        self._offsets[trial_id] = self._file.seek(0, os.SEEK_END)
        pickle.dump(rows, self._file)

    def __iter__(self) -> Iterator[R]:
        for trial_id in self._offsets:
            yield from self[trial_id]
