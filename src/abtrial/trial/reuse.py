"""Keeping an earlier run's trials, where nothing that they depend on has changed."""

import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from abtrial.errors import DamagedFile
from abtrial.files.places import write_whole
from abtrial.model.evidence import AttemptFolder, read_log
from abtrial.model.identity import trial_hash
from abtrial.model.results import ScoreRow
from abtrial.model.run import Attempt, Run, Trial, all_rounds
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.witnesses import has_output


@dataclass(frozen=True)
class ReuseSource:
    """A run to take trials from."""

    folder: RunFolder
    run: Run
    keys: frozenset[str]
    """Of its trials, but for chases, whose seeds were chosen by their outcomes."""

    @classmethod
    def at(cls, folder: RunFolder) -> "ReuseSource":
        run = folder.read()
        keys = (trial.key for batch in all_rounds(run) for trial in batch if not trial.chase)
        return cls(folder, run, frozenset(keys))

    def attempts_for(self, run: Run, trial: Trial) -> list[AttemptFolder]:
        """Those at the same trial, if it was scored under the same conditions."""
        if trial.key not in self.keys:
            return []
        old, new = (trial_hash(each, trial.variant, trial.seed) for each in (self.run, run))
        attempts = self.folder.attempts(trial) if old == new else []
        with suppress(DamagedFile):
            if attempts and (last := attempts[-1].read()) and last.ending in SCORED_ENDINGS:
                return attempts if has_output(attempts[-1]) else []
        return []

    def copy(self, run: Run, trial: Trial, image: str, folder: RunFolder) -> None:
        """Give the run this trial, unless its image is no longer `image`. It is scored anew."""
        attempts = self.attempts_for(run, trial)
        last = attempts[-1].read() if attempts else None
        if not last or (last.image or "") != image:
            return
        # Built aside and then moved, so that a kill leaves no half of an attempt.
        scratch = folder.path / "reusing" / trial.key
        shutil.rmtree(scratch, ignore_errors=True)
        copies = [_copy_unjudged(attempt, scratch) for attempt in attempts]
        marked = last.model_copy(update={"reused_from": last.reused_from or self.run.run_id})
        write_whole(copies[-1].record, marked.model_dump_json())
        target = folder.path / "trials" / trial.key
        target.mkdir(parents=True, exist_ok=True)
        for copy in reversed(copies):  # the scored one first
            copy.path.rename(target / copy.path.name)
        scratch.rmdir()


class EarlierReviews:
    """The scores that reviewers gave a run's reused trials. Threads may share it."""

    def __init__(self, data: Path, run: Run) -> None:
        self._data = data
        self._source = run.reuse
        self._by_run: dict[str, dict[str, list[ScoreRow]]] = {}
        self._reading = threading.Lock()

    def of(self, trial: Trial, attempt: Attempt) -> list[ScoreRow]:
        """Return those from the run that paid for it and the run it came from, oldest first."""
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
    copy = AttemptFolder(Path(shutil.copytree(attempt.path, into / attempt.path.name)))
    if copy.gateway_log.exists():
        kept = (each for each in read_log(copy.gateway_log) if each.role != "judge")
        write_whole(copy.gateway_log, "".join(f"{each.model_dump_json()}\n" for each in kept))
    return copy
