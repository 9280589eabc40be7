"""How one experiment's night went."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from abtrial.analysis.gate import night_gate
from abtrial.comparing.between import STORED_BASELINE
from abtrial.errors import InputError, RunStopped
from abtrial.model.comparison import Comparison
from abtrial.model.redaction import redact_text
from abtrial.model.results import NightOutcome
from abtrial.nightly.baseline import against_baseline
from abtrial.report.night import night_commands, night_lines
from abtrial.store.lake import Lake

Outcome = Literal[NightOutcome, "failed", "skipped", "crashed"]


@dataclass(frozen=True)
class NightResult:
    """One experiment's night. It starts as a failure with no lines, and is then filled in."""

    experiment: str
    rehearsal: bool
    webhook_env: str
    outcome: Outcome = "failed"
    exit_code: int = InputError.exit_code
    """The code that `gate` would give."""
    lines: tuple[str, ...] = ()
    run_id: str | None = None
    comparison: Comparison | None = None
    """Set if the night got as far as a report."""
    against_baseline: tuple[Comparison, ...] = ()

    def ended(self, outcome: Outcome, why: str, exit_code: int) -> "NightResult":
        """Return this result for a night that ended before it could be gated."""
        return replace(self, outcome=outcome, lines=(redact_text(why),), exit_code=exit_code)

    def after_run(
        self, lake: Lake, *, run_id: str, comparison: Comparison | None, summary: str
    ) -> "NightResult":
        """Return this result with the outcome of the night's run.

        `summary` says why the run stopped, and is used only if it is unfinished.
        """
        result = replace(self, run_id=run_id, comparison=comparison)
        if not comparison or comparison.night[0].outcome == "unfinished":
            return result.ended("unfinished", summary, RunStopped.exit_code)

        gate = night_gate(comparison.night)
        baselines = against_baseline(lake, run_id, comparison.night)
        lines = [*comparison.caveats, gate.lines[0], *night_lines(comparison.night)]
        if baselines:
            lines.append(STORED_BASELINE)
        for step in night_commands(comparison):
            lines.append(f"{step.why}: {step.command}")
        lines.append(f"Run {run_id}.")
        return replace(
            result,
            outcome=comparison.night[0].outcome,
            exit_code=gate.exit_code,
            lines=tuple(lines),
            against_baseline=tuple(baselines.values()),
        )

    @property
    def warned(self) -> bool:
        if not self.comparison:
            return False
        return any(row.status == "warning" for row in self.comparison.night)

    @property
    def alarming(self) -> bool:
        """Tell whether someone should hear of this night."""
        return self.warned or self.outcome not in ("passed", "skipped")

    @property
    def headline(self) -> str:
        headline = f"{self.experiment}: {self.outcome}"
        if self.warned:
            headline += ", with a warning"
        return headline

    def as_json(self) -> dict[str, Any]:
        """Return this night's entry in the document that `nightly --json` prints."""
        rows = self.comparison.night if self.comparison else ()
        return {
            "experiment": self.experiment,
            "rehearsal": self.rehearsal,
            "outcome": self.outcome,
            "exit_code": self.exit_code,
            "warned": self.warned,
            "run_id": self.run_id,
            "reasons": self.lines,
            "gates": [row.model_dump(mode="json") for row in rows],
        }
