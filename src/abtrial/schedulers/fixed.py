"""The fixed design, which every other scheduler builds on."""

from typing import NamedTuple

from abtrial.analysis.dataset import Dataset
from abtrial.analysis.rulings import Rulings, rule
from abtrial.model.checks import Analysis
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run
from abtrial.model.stored import StoredRun
from abtrial.stats.frequentist import ALPHA


class Replanned(NamedTuple):
    """A run after its scheduler has seen the scores so far."""

    run: Run
    """With a round added, with its remaining rounds dropped, or with neither."""
    progress: str = ""
    """How things stand, for a progress line."""


class Scheduler:
    """Chooses a run's trials, and decides it: how trials were chosen says which test is valid.

    This one runs every repeat of every seed, whatever the scores.
    """

    def validate(self, experiment: Experiment, planned: int = 0) -> list[str]:
        """Raise `InputError` if the experiment cannot run this way, and return notes for the user.

        `planned` counts the trials of a run that is being resumed.
        """
        return []

    def start(self, run: Run) -> Run:
        """Return a new or resumed run, ready for its planned rounds."""
        return run

    def looks_after(self, run: Run, rounds_done: int) -> bool:
        """Tell whether the first `rounds_done` rounds must finish, and `next_round` see them."""
        return False

    def next_round(self, run: Run, stored: StoredRun, rounds_done: int, spent: float) -> Replanned:
        """Change the plan in the light of the scores. `spent` is in US dollars."""
        return Replanned(run)

    def alpha(self, experiment: Experiment, planned_repeats: int | None = None) -> float:
        """Return the level for superiority."""
        return ALPHA

    def decide(self, stored: StoredRun, data: Dataset, analysis: Analysis) -> Rulings:
        """Decide each variant. `data` holds the stored trials, under the checks of `analysis`."""
        return rule(data, analysis, self.alpha(stored.run.experiment, stored.run.planned_repeats))

    def describe(self, comparison: Comparison, stored: StoredRun, data: Dataset) -> Comparison:
        """Add to the comparison how the run ended, and how much of it is left."""
        update = {"unfinished": stored.unfinished, "stopped_early": stored.run.stopped_early}
        return comparison.model_copy(update=update)


def follows_plan(stored: StoredRun, data: Dataset) -> bool:
    """Tell whether `data` sets a run's own variants against its own control."""
    return data.control == stored.run.experiment.control and not stored.run.imported
