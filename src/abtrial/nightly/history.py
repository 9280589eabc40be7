"""Which earlier nights count as evidence for tonight's gate."""

from collections.abc import Iterator
from itertools import islice

from abtrial.comparing.stored import load_run
from abtrial.model.results import GateRow
from abtrial.model.run import Run
from abtrial.nightly.monitor import HISTORY, WINDOWS
from abtrial.nightly.scored import ScoredNight
from abtrial.store.catalog import CatalogEntry
from abtrial.store.lake import Lake


class EarlierNights:
    """The nights before tonight, of the same experiment and kind. Each is read when it is needed.

    A history is the run of nights whose evidence adds up. An acknowledgement or `--new-baseline`
    ends one, and so does a change in what is measured.
    """

    def __init__(self, lake: Lake, tonight: ScoredNight) -> None:
        self._lake = lake
        self._tonight = tonight
        self._loaded: dict[str, ScoredNight] = {}
        self._entries = [entry for entry in lake.catalog() if self._is_earlier_night(entry)]

    def _is_earlier_night(self, entry: CatalogEntry) -> bool:
        run = self._tonight.run
        if entry.experiment != run.experiment.name or entry.rehearsal != run.rehearsal:
            return False
        started_at = run.started_at.isoformat(timespec="microseconds")
        if (entry.started_at, entry.run_id) >= (started_at, run.run_id):
            return False
        if entry.outcome in ("passed", "regression", "invalid"):
            return True
        # A night that lost its `gates` may have raised an alarm, so it cannot be passed over.
        return not entry.has_gates and self._lake.run(entry.run_id).night is not None

    def last(self) -> ScoredNight | None:
        """Return the night before tonight, unless the history was reset since."""
        return next(self._newest_first(), None)

    def run_before(self, run_id: str) -> Run | None:
        """Return the last night that counts before the given one, which may be tonight."""
        earlier = []
        for entry in self._entries:
            if entry.run_id == run_id:
                break
            earlier.append(entry)
        for entry in reversed(earlier):
            if self._is_evidence(entry):
                return self._lake.run(entry.run_id)
        return None

    def latest_for(self, row: GateRow) -> list[ScoredNight]:
        """Return the latest nights whose evidence counts for the row, oldest first."""
        limit = WINDOWS[-1] - 1
        if row.kind == "history":
            limit += HISTORY
        nights = []
        for night in self._comparable(row, limit):
            nights.append(night)
            if night.shows_fix(row):
                break
        return nights[::-1]

    def first_and_latest_for(self, row: GateRow) -> list[ScoredNight]:
        """Return the nights that an only variant's history needs, oldest first.

        These are the first of the history, and those of the longest window. A break that was fixed
        costs only its own nights.
        """
        assert row.variant and row.check_name
        limit = WINDOWS[-1] - 1
        latest = list(self._comparable(row, limit))
        kept = []
        fixed_since = False
        for night in latest:
            if not (fixed_since and night.failed_alone(row.variant, row.check_name)):
                kept.append(night)
            if night.shows_fix(row):
                fixed_since = True
        kept.reverse()
        if len(latest) < limit:
            return kept

        last_row = latest[0].matching_row(row)
        first_run = last_row.against_run if last_row else None
        entries = self._entries_before(latest[-1], first_run)
        return [*islice(self._sound_nights(entries, row), HISTORY), *kept]

    def _entries_before(self, night: ScoredNight, first_run: str | None) -> list[CatalogEntry]:
        """Return the entries from the history's first night, or a later reset, up to `night`.

        Each night stores its history's first, so that the nights between need not be read.
        """
        run_ids = [entry.run_id for entry in self._entries]
        end = run_ids.index(night.run.run_id)
        start = max(0, end - HISTORY)
        if first_run in run_ids:
            start = run_ids.index(first_run)
        entries: list[CatalogEntry] = []
        for entry in self._entries[start:end]:
            if entry.acknowledged:
                entries.clear()
            else:
                entries.append(entry)
        return entries

    def _sound_nights(self, entries: list[CatalogEntry], row: GateRow) -> Iterator[ScoredNight]:
        """Yield those of the nights that are comparable with tonight and did not fail."""
        assert row.variant and row.check_name
        tonight = self._tonight
        suite_reached = False
        for entry in entries:
            if not self._is_evidence(entry):
                continue
            night = self._load(entry)
            # Early nights that lack most of tonight's seeds are the history of another suite.
            if 2 * len(night.seeds_shared_with(tonight)) >= len(tonight.seed_hashes):
                suite_reached = True
            if not suite_reached or not night.comparable_with(tonight, row):
                continue
            if not night.failed_alone(row.variant, row.check_name):
                yield night

    def _comparable(self, row: GateRow, limit: int) -> Iterator[ScoredNight]:
        """Yield up to `limit` nights, newest first, until one measured something else."""
        for night in islice(self._newest_first(), limit):
            if not night.comparable_with(self._tonight, row):
                return
            yield night

    def _newest_first(self) -> Iterator[ScoredNight]:
        """Yield the nights that count, back to an acknowledgement or a fresh start."""
        night = self._tonight
        for entry in reversed(self._entries):
            if entry.acknowledged or (night.run.night and night.run.night.afresh):
                return
            if self._is_evidence(entry):
                night = self._load(entry)
                yield night

    def _is_evidence(self, entry: CatalogEntry) -> bool:
        """Tell whether a night counts. An invalid one does if its own gate used the history."""
        if entry.outcome != "invalid" or entry.run_id in self._loaded:
            return True
        return any(row.kind in ("trend", "history") for row in self._lake.gates(entry.run_id))

    def _load(self, entry: CatalogEntry) -> ScoredNight:
        if entry.run_id not in self._loaded:
            stored = load_run(self._lake, entry.run_id)
            self._loaded[entry.run_id] = ScoredNight(stored, self._lake.gates(entry.run_id))
        return self._loaded[entry.run_id]
