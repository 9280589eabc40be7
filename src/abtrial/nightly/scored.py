"""One night's scores and gate, as evidence for the nights after it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from abtrial.analysis.dataset import Dataset
from abtrial.analysis.doubt import Rereading, rereadings
from abtrial.analysis.run_data import dataset_of
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Measured
from abtrial.model.doubt import Doubt
from abtrial.model.identity import seed_hash, setup_content
from abtrial.model.results import GateRow
from abtrial.model.run import Run
from abtrial.model.stored import StoredRun
from abtrial.nightly.monitor import Trials, values_by_seed


@dataclass
class ScoredNight:
    """A night's trials, with its rows of `gates`."""

    stored: StoredRun
    rows: Sequence[GateRow]

    @property
    def run(self) -> Run:
        return self.stored.run

    @cached_property
    def checks(self) -> dict[str, Measured]:
        return checks_of(self.run.experiment)

    @cached_property
    def seed_hashes(self) -> dict[str, str]:
        return {name: seed_hash(seed) for name, seed in self.run.experiment.seeds.items()}

    @cached_property
    def planned(self) -> StoredRun:
        """Return the run without the repeats that were added after results had been seen."""
        assert self.run.night
        if self.run.experiment.analysis.until_decided:
            return self.stored
        repeats = self.run.night.repeats
        trials = [trial for trial in self.stored.trials if trial.repeat <= repeats]
        return replace(self.stored, trials=trials)

    @cached_property
    def data(self) -> Dataset:
        return dataset_of(self.planned)

    @cached_property
    def rereadings(self) -> list[Rereading]:
        return rereadings(self.planned, self.data, self.run.experiment.analysis)

    def values(
        self,
        variant: str,
        check: str,
        doubts: Collection[Doubt],
        seeds_of: "ScoredNight | None" = None,
    ) -> Trials:
        """Return an arm's values by seed, using second readings wherever one of `doubts` applies.

        With `seeds_of`, only the seeds that are the same in that night are kept.
        """
        data = self._reread(check, doubts)
        if seeds_of and seeds_of.seed_hashes != self.seed_hashes:
            shared = set(self.seeds_shared_with(seeds_of))
            data = data.only([seed in shared for _, seed in data.trials])
        return values_by_seed(data.seeds, data.cells(variant, check))

    def _reread(self, check: str, doubts: Collection[Doubt]) -> Dataset:
        if not self.rereadings:
            return self.data
        values = self.data.values[check].copy()
        for rereading in self.rereadings:
            doubted = set()
            for change in rereading.changes:
                if change.check == check and change.doubt in doubts:
                    doubted.add(id(change.trial))
            for index, trial in enumerate(self.planned.trials):
                if id(trial) in doubted:
                    values[index] = rereading.data.values[check][index]
        return replace(self.data, values={check: values})

    def seeds_shared_with(self, other: "ScoredNight") -> list[str]:
        """Return the seeds that the other night has too, unchanged."""
        theirs = other.seed_hashes
        return [seed for seed, digest in self.seed_hashes.items() if theirs.get(seed) == digest]

    def matching_row(self, row: GateRow) -> GateRow | None:
        """Return this night's row for the same case as a row of another night."""
        case = (row.kind, row.variant, row.check_name)
        for own in self.rows:
            if (own.kind, own.variant, own.check_name) == case:
                return own
        return None

    def failed_alone(self, variant: str, check: str) -> bool:
        """Tell whether this night's own trials showed the variant to be worse at the check."""
        for row in self.rows:
            needs_no_history = row.kind in ("verdict", "baseline", "threshold")
            if needs_no_history and row.variant == variant and check in row.regressed:
                return True
        return False

    def shows_fix(self, row: GateRow) -> bool:
        """Tell whether this night found an earlier break in the row's case to be fixed."""
        own = self.matching_row(row)
        return own is not None and own.verdict == "mended"

    def comparable_with(self, tonight: "ScoredNight", row: GateRow) -> bool:
        """Tell whether this night measured the row's case as tonight does, against the same."""
        assert row.variant and row.check_name
        if not self._scored_like(tonight, row.check_name):
            return False
        control = tonight.run.experiment.control
        if self.run.experiment.control != control or row.variant not in self.data.variants:
            return False
        if row.kind != "history":
            # What both arms share may change, such as their model, since the control keeps step.
            control_changes = self._setup_changes(tonight, control)
            variant_changes = self._setup_changes(tonight, row.variant)
            return all(variant_changes.get(key) == move for key, move in control_changes.items())

        if self.run.sandbox != tonight.run.sandbox:
            return False
        if self.run.experiment.limits.of_one_trial != tonight.run.experiment.limits.of_one_trial:
            return False
        # An only variant's commits are what its history is there to judge.
        return not tonight.data.treatments or not self._setup_changes(tonight, control)

    def _setup_changes(self, later: "ScoredNight", variant: str) -> dict[str, object]:
        """Return the old and new value of each of the variant's settings that has changed."""
        old = setup_content(self.run.experiment.variants[variant])
        new = setup_content(later.run.experiment.variants[variant])
        changes: dict[str, object] = {}
        for key in old | new:
            if old.get(key) != new.get(key):
                changes[key] = (old.get(key), new.get(key))
        return changes

    def _scored_like(self, tonight: "ScoredNight", check: str) -> bool:
        """Tell whether a check is defined alike. Adding or editing a seed does not redefine it."""
        old = self.checks.get(check)
        new = tonight.checks[check]
        if old is None or (old.type, old.better) != (new.type, new.better):
            return False
        if old.instrument == new.instrument:
            return True
        seeds = self.seeds_shared_with(tonight)
        instrument = self._instrument_on(seeds, check)
        return instrument is not None and instrument == tonight._instrument_on(seeds, check)

    def _instrument_on(self, seeds: Sequence[str], check: str) -> str | None:
        """Return the hash of how the check is scored on these seeds."""
        experiment = self.run.experiment
        chosen = {seed: experiment.seeds[seed] for seed in sorted(seeds)}
        checks = checks_of(experiment.model_copy(update={"seeds": chosen}))
        if check not in checks:
            return None
        return checks[check].instrument
