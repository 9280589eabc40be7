"""Reuse an earlier run's trials, where nothing that they depend on has changed."""

import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from abtrial.errors import DamagedFile
from abtrial.files.places import write_atomically
from abtrial.model.endings import SCORED_ENDINGS
from abtrial.model.evidence import AttemptFolder, read_log
from abtrial.model.identity import trial_hash
from abtrial.model.results import ScoreRow
from abtrial.model.run import Attempt, Run, Trial, all_rounds
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.witnesses import has_output


@dataclass(frozen=True)
class ReuseSource:
    """A run to take trials from."""

    folder: RunFolder
    run: Run
    keys: frozenset[str]
    """The keys of its trials, except chases, whose seeds were chosen by their outcomes."""

    @classmethod
    def at(cls, folder: RunFolder) -> "ReuseSource":
        """Read the run in a folder."""
        run = folder.read()
        keys: set[str] = set()
        for trials in all_rounds(run):
            keys.update(trial.key for trial in trials if not trial.chase)
        return cls(folder, run, frozenset(keys))

    def attempts_for(self, run: Run, trial: Trial) -> list[AttemptFolder]:
        """Return the earlier attempts at a trial, if it was scored under the same conditions."""
        if trial.key not in self.keys:
            return []
        earlier_hash = trial_hash(self.run, trial.variant, trial.seed)
        if earlier_hash != trial_hash(run, trial.variant, trial.seed):
            return []
        attempts = self.folder.attempts(trial)
        if attempts and _can_be_scored(attempts[-1]):
            return attempts
        return []

    def copy(self, run: Run, trial: Trial, image: str, folder: RunFolder) -> None:
        """Copy a trial into `folder`, to be scored again, unless it ran in another image."""
        attempts = self.attempts_for(run, trial)
        if not attempts:
            return
        last = attempts[-1].read()
        if not last or (last.image or "") != image:
            return
        # The copies are built aside and then moved, so that a kill leaves no half of an attempt.
        scratch = folder.path / "reusing" / trial.key
        shutil.rmtree(scratch, ignore_errors=True)
        copies = [_copy_unjudged(attempt, scratch) for attempt in attempts]
        marked = last.model_copy(update={"reused_from": last.reused_from or self.run.run_id})
        write_atomically(copies[-1].record, marked.model_dump_json())
        target = folder.path / "trials" / trial.key
        target.mkdir(parents=True, exist_ok=True)
        # The scored attempt moves first, so that a kill never leaves only failed ones.
        for copy in reversed(copies):
            copy.path.rename(target / copy.path.name)
        scratch.rmdir()


def _can_be_scored(folder: AttemptFolder) -> bool:
    try:
        attempt = folder.read()
        return attempt is not None and attempt.ending in SCORED_ENDINGS and has_output(folder)
    except DamagedFile:
        return False


class EarlierReviews:
    """The scores that reviewers gave a run's reused trials. Threads may share it."""

    def __init__(self, data: Path, run: Run) -> None:
        self._data = data
        self._source = run.reuse
        self._by_run: dict[str, dict[str, list[ScoreRow]]] = {}
        self._reading = threading.Lock()

    def for_trial(self, trial: Trial, attempt: Attempt) -> list[ScoreRow]:
        """Return a trial's reviews, oldest first.

        They come from the run that paid for the trial, and from the run that it was copied from.
        """
        if not attempt.reused_from:
            return []
        rows = []
        for run_id in dict.fromkeys([attempt.reused_from, self._source or attempt.reused_from]):
            earlier = trial.model_copy(update={"run_id": run_id})
            rows += self._read(run_id).get(earlier.id, [])
        return sorted(rows, key=lambda row: row.reviewed_at or "")

    def _read(self, run_id: str) -> dict[str, list[ScoreRow]]:
        with self._reading:
            if run_id not in self._by_run:
                lake = Lake(self._data)
                by_trial: dict[str, list[ScoreRow]] = {}
                if lake.revision(run_id):
                    for row in lake.rows(ScoreRow, run_id, source="human"):
                        by_trial.setdefault(row.trial_id, []).append(row)
                self._by_run[run_id] = by_trial
            return self._by_run[run_id]


def _copy_unjudged(attempt: AttemptFolder, into: Path) -> AttemptFolder:
    """Copy an attempt's folder, leaving the judge's requests out of its log."""
    copy = AttemptFolder(Path(shutil.copytree(attempt.path, into / attempt.path.name)))
    if copy.gateway_log.exists():
        lines = []
        for exchange in read_log(copy.gateway_log):
            if exchange.role != "judge":
                lines.append(f"{exchange.model_dump_json()}\n")
        write_atomically(copy.gateway_log, "".join(lines))
    return copy
