"""How a night went, and telling people of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from abtrial.analysis.gate import night_gate
from abtrial.comparing.between import STORED_BASELINE
from abtrial.errors import RunStopped
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import Experiment
from abtrial.model.redaction import redact_text
from abtrial.model.results import NightOutcome
from abtrial.model.schedule import WEBHOOK_ENV
from abtrial.nightly.delivery import post, report_url
from abtrial.nightly.gate import against_baseline
from abtrial.report.night import night_commands, night_lines
from abtrial.report.summary import plain_lines, summarise
from abtrial.running.create import RunResult
from abtrial.store.lake import Lake

Outcome = Literal[NightOutcome, "failed", "skipped", "crashed"]
Secrets = Callable[[str], str | None]
"""Gives a variable's value."""


@dataclass(frozen=True)
class NightResult:
    """One experiment's."""

    experiment: str
    rehearsal: bool
    webhook_env: str
    outcome: Outcome = "failed"
    exit_code: int = 2
    """As `gate` would give."""
    lines: tuple[str, ...] = ()
    run_id: str | None = None
    comparison: Comparison | None = None
    """Set if it got as far as a report."""
    against_baseline: tuple[Comparison, ...] = ()

    def ended(self, outcome: Outcome, why: str, exit_code: int) -> "NightResult":
        return replace(self, outcome=outcome, lines=(redact_text(why),), exit_code=exit_code)

    @property
    def warned(self) -> bool:
        return bool(self.comparison and any(r.status == "warning" for r in self.comparison.night))

    @property
    def alarming(self) -> bool:
        return self.warned or self.outcome not in ("passed", "skipped")

    @property
    def headline(self) -> str:
        return f"{self.experiment}: {self.outcome}{', with a warning' if self.warned else ''}"

    @property
    def story(self) -> Iterator[str]:
        """The summary of each comparison that did not pass."""
        for each in filter(None, (self.comparison, *self.against_baseline)):
            if {"regression", "invalid"} & {*each.verdicts.values()}:
                alone = each.model_copy(update={"night": ()})
                yield from plain_lines(summarise(alone).shortened(3, 1))

    def as_json(self) -> dict[str, Any]:
        names = ("experiment", "rehearsal", "outcome", "exit_code", "warned", "run_id")
        rows = self.comparison.night if self.comparison else ()
        gates = [row.model_dump(mode="json") for row in rows]
        return {name: getattr(self, name) for name in names} | {
            "reasons": self.lines,
            "gates": gates,
        }


def webhook_of(experiment: Experiment, otherwise: str = WEBHOOK_ENV) -> str:
    return experiment.schedule.webhook_env if experiment.schedule else otherwise


def result_of(lake: Lake, result: RunResult, blank: NightResult) -> NightResult:
    own = result.comparison
    blank = replace(blank, run_id=result.run_id, comparison=own)
    if not own or own.night[0].outcome == "unfinished":
        return blank.ended("unfinished", result.summary, RunStopped.exit_code)
    gate, pairs = night_gate(own.night), against_baseline(lake, result.run_id, own.night)
    lines = (
        *own.caveats,
        gate.lines[0],
        *night_lines(own.night),
        *([STORED_BASELINE] if pairs else []),
        *(f"{step.why}: {step.command}" for step in night_commands(own)),
        f"Run {result.run_id}.",
    )
    return replace(
        blank,
        outcome=own.night[0].outcome,
        exit_code=gate.exit_code,
        lines=lines,
        against_baseline=tuple(pairs.values()),
    )


def alert(nights: Sequence[NightResult], secrets: Secrets) -> list[str]:
    """One post to each webhook that has something to hear. Gives whether anyone was told."""
    variables = dict.fromkeys(night.webhook_env for night in nights if night.alarming)
    return [_post([n for n in nights if n.webhook_env == v], v, secrets) for v in variables]


def _post(nights: Sequence[NightResult], variable: str, secrets: Secrets) -> str:
    try:
        address = secrets(variable)
    except Exception as error:
        return f"Nobody was told: the Secret block could not be read ({type(error).__name__})."
    if not address:
        return f"Nobody was told: {variable} is not set."
    alarming = [night for night in nights if night.alarming]
    links = [report_url(n.run_id) for n in alarming if n.run_id and n.comparison]
    fault = post(address, _message(nights), "\n".join(filter(None, links)) or None)
    return f"Nobody was told: the webhook in {variable} {fault}." if fault else "An alert was sent."


def _message(nights: Sequence[NightResult]) -> list[str]:
    """A long message is cut, so what matters most comes first."""
    kind = f"abtrial {'rehearsal' if nights[0].rehearsal else 'nightly'}"
    if len(nights) == 1:
        [night] = nights
        return list(dict.fromkeys([f"{kind}, {night.headline}", *night.lines, *night.story]))
    counts = ", ".join(f"{n} {word}" for word, n in Counter(n.outcome for n in nights).items())
    alarming = [night for night in nights if night.alarming]
    details = (f"{night.experiment}: {line}" for night in alarming for line in night.lines)
    return [f"{kind}: {counts}", *(night.headline for night in alarming), *details]
