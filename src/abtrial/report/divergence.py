"""For each seed that got worse: a passing and a failing trial, and the step at which they part."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from abtrial.explain.actions import Actions
from abtrial.model.comparison import Comparison, Estimate
from abtrial.model.results import TrialResult
from abtrial.model.transcript import Step
from abtrial.report.grid import Mark
from abtrial.report.wording import focus

MAX_REASON = 2000


class Side(NamedTuple):
    page: str
    step: int
    reason: str
    """The output of `verify`, or why the judge or rule scored it so."""


class Divergence(NamedTuple):
    check: str
    sides: tuple[Side, Side]
    """The control's, then the variant's."""


class _Trace(NamedTuple):
    moves: list[tuple[int, object]]
    last_step: int
    reason: str


class Partings:
    """Give it every trial, and then ask for each seed's."""

    def __init__(self, comparison: Comparison, actions: Actions, marks: Iterable[Mark]) -> None:
        self._actions = actions
        cells: dict[tuple[str, str], list[Mark]] = {}
        for mark in marks:
            cells.setdefault((mark.variant, mark.seed), []).append(mark)
        self._pairs: dict[str, tuple[Estimate, str, str]] = {}
        rows = [focus(comparison, variant) for variant in comparison.variants]
        for row in sorted(rows, key=lambda row: not row.regressed):
            for seed in (*row.worse_seeds, *(row.harm.seeds if row.harm else ())):
                ours, theirs = (
                    _best_first(cells.get((arm, seed), ()), row)
                    for arm in (comparison.control, row.variant)
                )
                if ours and theirs:
                    self._pairs.setdefault(seed, (row, ours[0], theirs[-1]))
        self._unshared = {
            name
            for changes in comparison.changes.values()
            for name in changes.control_skills.keys() ^ changes.variant_skills.keys()
        }
        self._traces: dict[str, _Trace] = {}

    def add(self, page: str, result: TrialResult) -> None:
        row, *pages = self._pairs.get(result.trial.seed, (None,))
        if isinstance(row, Estimate) and page in pages:
            own = [score for score in result.scores if score.check_name == row.check]
            reason = min(own, key=lambda score: score.source != "human").rationale
            last = max((step.step for step in result.steps), default=1)
            self._traces[page] = _Trace(self._moves(result.steps), last, reason[-MAX_REASON:])

    def of(self, seed: str) -> Divergence | None:
        if seed not in self._pairs:
            return None
        row, *pages = self._pairs[seed]
        ours, theirs = (self._traces[page] for page in pages)
        steps = ours.last_step, theirs.last_step
        for one, other in zip_longest(ours.moves, theirs.moves):
            if not (one and other) or one[1] != other[1]:
                steps = one[0] if one else steps[0], other[0] if other else steps[1]
                break
        sides = Side(pages[0], steps[0], ours.reason), Side(pages[1], steps[1], theirs.reason)
        return Divergence(row.check, sides)

    def _moves(self, steps: Sequence[Step]) -> list[tuple[int, object]]:
        """Calls, but for the names of skills that one arm lacks. With no call, what was said."""
        moves: list[tuple[int, object]] = [
            (step.step, [a for a in self._actions.of_step(step) if a.name not in self._unshared])
            for step in steps
            if step.kind == "call"
        ]
        return moves or [(step.step, hash(step.text)) for step in steps if step.kind == "assistant"]


def _best_first(marks: Iterable[Mark], row: Estimate) -> list[str]:
    """The pages of those that have a value."""
    sign = -1 if row.better == "higher" else 1
    scored = [
        (sign * value, mark.page)
        for mark in marks
        if mark.page and not isinstance(value := mark.value(row.check), str)
    ]
    return [page for _, page in sorted(scored)]
