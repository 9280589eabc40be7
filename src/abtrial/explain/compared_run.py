"""What every explainer is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass

from abtrial.explain.actions import ActionsByTrial
from abtrial.explain.setups import SetupFiles
from abtrial.model.comparison import Comparison
from abtrial.model.stored import StoredRun

ComparisonFields = dict[str, object]
"""An explainer's records, by the field of `Comparison` that holds them."""


@dataclass(frozen=True)
class ComparedRun:
    """A stored run whose verdicts have been reached."""

    comparison: Comparison
    stored: StoredRun
    actions: ActionsByTrial
    setups: Mapping[str, SetupFiles]
    """By arm. An imported arm has none."""

    @property
    def arms(self) -> tuple[str, ...]:
        """Return the names of the arms, the control first."""
        return (self.comparison.control, *self.comparison.variants)

    def setup_pair(self, variant: str) -> tuple[SetupFiles, SetupFiles] | None:
        """Return the set-ups of the control and the variant, if both are known."""
        control = self.comparison.control
        if control not in self.setups or variant not in self.setups:
            return None
        return self.setups[control], self.setups[variant]
