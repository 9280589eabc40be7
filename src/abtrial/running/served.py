"""The experiments that `serve` offers, as their files stand now."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.yamlfile import YamlFile
from abtrial.loading.experiment import default_name, find_file, load
from abtrial.model.budget import Budget
from abtrial.model.schedule import Schedule

_PATTERNS = ("experiment.y*ml", "experiments/*/experiment.y*ml")


@dataclass(frozen=True)
class Offer:
    """An experiment's file. One that has a fault keeps its schedule, so that each night alerts."""

    file: Path
    name: str
    schedule: Schedule | None
    fault: str = ""


@dataclass
class Served:
    places: Sequence[Path]
    """Files, and folders that hold experiments."""
    data: Path
    rehearse: bool = False
    suite: bool = False
    """Experiments with the same schedule are one night."""
    budget: Budget | None = None
    concurrency: int | None = None
    _read: dict[Path, tuple[int | None, Offer]] = field(default_factory=dict)

    def offers(self) -> list[Offer]:
        """A file is read again when it has changed."""
        before, self._read = self._read, {}
        for file in dict.fromkeys(file.resolve() for file in self._files()):
            stamp = file.stat().st_mtime_ns if file.is_file() else None
            known = before.get(file)
            same = known and known[0] == stamp
            self._read[file] = (
                known if known and same else (stamp, _offer(file, known and known[1]))
            )
        return [offer for _, offer in self._read.values()]

    def _files(self) -> Iterator[Path]:
        for place in self.places:
            yield from experiments_in(place) or sorted(place.glob("*/experiment.y*ml")) or [place]


def experiments_in(folder: Path) -> list[Path]:
    return sorted(file for pattern in _PATTERNS for file in folder.glob(pattern))


def _offer(file: Path, before: Offer | None) -> Offer:
    try:
        experiment = load(file)
    except InputError as error:
        name, schedule = (before.name, before.schedule) if before else (default_name(file), None)
        with suppress(InputError):
            document = YamlFile(find_file(file))
            written = document.data if isinstance(document.data, dict) else {}
            name = str(written.get("name") or name)[:200]
            schedule = (
                document.validate(Schedule, written["schedule"])
                if written.get("schedule")
                else schedule
            )
        return Offer(file, name, schedule, str(error))
    return Offer(file, experiment.name, experiment.schedule)
