"""The lock and the note by which a night is known to be running, or to have been killed."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from abtrial.files.places import write_atomically
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.store.folder import RunFolder

SAME_NIGHT_S = 12 * 3600


class NightNote(NamedTuple):
    folder: RunFolder
    experiment_hash: str
    began_at: float

    def stands_for(self, experiment: Experiment) -> bool:
        """Tell whether the night had these inputs, and began recently enough to be tonight's."""
        is_recent = time.time() - self.began_at < SAME_NIGHT_S
        return is_recent and self.experiment_hash == fingerprint(experiment)


@dataclass(frozen=True)
class OpenNight:
    """A night's note that it has begun. The note is removed once the outcome has been posted."""

    data: Path
    experiment: str
    rehearsal: bool

    def _file(self, suffix: str) -> Path:
        return self.data / "nights" / f"{fingerprint(self.experiment, self.rehearsal)}.{suffix}"

    @property
    def lock(self) -> FileLock:
        """Return a lock that holds across servers and workers, and cannot outlive a crash."""
        return FileLock(self._file("lock"), timeout=0)

    def write(self, run_id: str, experiment: Experiment) -> None:
        write_atomically(
            self._file("open"), json.dumps([run_id, fingerprint(experiment), time.time()])
        )

    def read(self) -> NightNote | None:
        """Return the note, unless it is missing or unreadable, or its run is gone."""
        with suppress(OSError, ValueError):
            run_id, experiment_hash, began_at = json.loads(self._file("open").read_bytes())
            folder = RunFolder(self.data, run_id)
            if folder.exists:
                return NightNote(folder, experiment_hash, began_at)
        return None

    def is_of(self, run_id: str) -> bool:
        """Tell whether there is a note, and it names this run."""
        note = self.read()
        return note is not None and note.folder.run_id == run_id

    def close(self) -> None:
        self._file("open").unlink(missing_ok=True)


def is_open_night(folder: RunFolder) -> bool:
    """Tell whether the run is a night whose outcome has yet to be posted."""
    run = folder.read()
    return OpenNight(folder.data, run.experiment.name, run.rehearsal).is_of(folder.run_id)
