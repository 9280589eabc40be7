"""For each seed that got worse: a passing and a failing trial, and the step where they diverge."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from abtrial.explain.actions import Actions
from abtrial.model.comparison import Comparison, Estimate
from abtrial.model.results import TrialResult, by_precedence
from abtrial.model.transcript import Step
from abtrial.report.grid import Mark
from abtrial.report.wording import main_row

MAX_REASON_CHARS = 2000


class Side(NamedTuple):
    """One of two trials, at the step where they diverge."""

    page: str
    step: int
    reason: str
    """The output of `verify`, or why the judge or rule scored it so."""


class Divergence(NamedTuple):
    """Where the control's best trial of a seed and a variant's worst first differ."""

    check: str
    sides: tuple[Side, Side]
    """The control's, then the variant's."""


class _Pair(NamedTuple):
    check: str
    control_page: str
    variant_page: str


class _Move(NamedTuple):
    step: int
    content: object


class _Trace(NamedTuple):
    moves: list[_Move]
    last_step: int
    reason: str


class DivergenceFinder:
    """Takes every trial in turn, keeps little of a few, and then gives each seed's divergence."""

    def __init__(self, comparison: Comparison, actions: Actions, marks: Iterable[Mark]) -> None:
        self._actions = actions
        self._pairs = _pairs_by_seed(comparison, marks)
        self._traces: dict[str, _Trace] = {}
        self._unshared_skills: set[str] = set()
        for changes in comparison.changes.values():
            self._unshared_skills |= changes.control_skills.keys() ^ changes.variant_skills.keys()

    def add_trial(self, page: str, result: TrialResult) -> None:
        """Remember what the trial did, if it is one of its seed's pair."""
        pair = self._pairs.get(result.trial.seed)
        if pair is None or page not in (pair.control_page, pair.variant_page):
            return
        scores = [score for score in result.scores if score.check_name == pair.check]
        reason = by_precedence(scores)[0].rationale[-MAX_REASON_CHARS:]
        last_step = max((step.step for step in result.steps), default=1)
        self._traces[page] = _Trace(self._moves(result.steps), last_step, reason)

    def for_seed(self, seed: str) -> Divergence | None:
        """Return where the seed's pair diverges, or `None` if the seed did not get worse."""
        pair = self._pairs.get(seed)
        if pair is None:
            return None
        control = self._traces[pair.control_page]
        variant = self._traces[pair.variant_page]
        control_step, variant_step = _first_different_steps(control, variant)
        control_side = Side(pair.control_page, control_step, control.reason)
        variant_side = Side(pair.variant_page, variant_step, variant.reason)
        return Divergence(pair.check, (control_side, variant_side))

    def _moves(self, steps: Sequence[Step]) -> list[_Move]:
        """List a trial's calls or, if it made none, its replies.

        Skills that only one arm has are ignored, since the arms must differ in those.
        """
        moves = []
        for step in steps:
            if step.kind == "call":
                actions = self._actions.of_step(step)
                shared = [action for action in actions if action.name not in self._unshared_skills]
                moves.append(_Move(step.step, shared))
        if moves:
            return moves
        return [_Move(step.step, hash(step.text)) for step in steps if step.kind == "assistant"]


def _pairs_by_seed(comparison: Comparison, marks: Iterable[Mark]) -> dict[str, _Pair]:
    """Pair the control's best trial with a variant's worst, on each seed that got worse."""
    cells = defaultdict(list)
    for mark in marks:
        cells[mark.variant, mark.seed].append(mark)
    rows = [main_row(comparison, variant) for variant in comparison.variants]
    pairs: dict[str, _Pair] = {}
    # A seed has one pair, so the variants that regressed choose first.
    for row in sorted(rows, key=lambda row: not row.regressed):
        seeds = list(row.worse_seeds)
        if row.harm:
            seeds += row.harm.seeds
        for seed in seeds:
            control_pages = _pages_best_first(cells[comparison.control, seed], row)
            variant_pages = _pages_best_first(cells[row.variant, seed], row)
            if control_pages and variant_pages:
                pairs.setdefault(seed, _Pair(row.check, control_pages[0], variant_pages[-1]))
    return pairs


def _pages_best_first(marks: Iterable[Mark], row: Estimate) -> list[str]:
    """Return the pages of the trials that have a value for the row's check, best first."""
    sign = -1 if row.better == "higher" else 1
    scored = []
    for mark in marks:
        value = mark.value(row.check)
        if mark.page and not isinstance(value, str):
            scored.append((sign * value, mark.page))
    return [page for _, page in sorted(scored)]


def _first_different_steps(control: _Trace, variant: _Trace) -> tuple[int, int]:
    """Find the first moves that differ. A trial that has no such move gives its last step."""
    for control_move, variant_move in zip_longest(control.moves, variant.moves):
        if control_move is None:
            return control.last_step, variant_move.step
        if variant_move is None:
            return control_move.step, variant.last_step
        if control_move.content != variant_move.content:
            return control_move.step, variant_move.step
    return control.last_step, variant.last_step
