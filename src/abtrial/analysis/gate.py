"""Turn a comparison into an exit code."""

from collections.abc import Sequence
from typing import NamedTuple

from abtrial.analysis.thresholds import can_break
from abtrial.errors import InputError
from abtrial.model.comparison import Comparison
from abtrial.model.results import GateRow, Status
from abtrial.stats.verdict import MIN_RELABELLINGS

_EXIT_CODES = {"passed": 0, "failed": 1, "invalid": 3}


class Case(NamedTuple):
    """One thing that the gate tested."""

    group: str
    """A variant, or `run`."""
    name: str
    status: Status
    sentence: str


class Gate(NamedTuple):
    release: bool
    cases: tuple[Case, ...]

    @property
    def status(self) -> Status:
        """Invalid outranks failed."""
        return max((case.status for case in self.cases), key=_EXIT_CODES.__getitem__)

    @property
    def exit_code(self) -> int:
        if any(case.name == "design" for case in self.cases):
            return InputError.exit_code  # a night whose gate cannot fail
        return _EXIT_CODES[self.status]

    @property
    def lines(self) -> tuple[str, ...]:
        """The outcome, then each reason for not passing."""
        outcome = "could not decide" if self.status == "invalid" else self.status
        return (
            f"The {'release' if self.release else 'regression'} gate {outcome}.",
            *dict.fromkeys(case.sentence for case in self.cases if case.status != "passed"),
        )


def gate(comparison: Comparison, release: bool = False, allow_rehearsal: bool = False) -> Gate:
    """Fails on a regression or a broken threshold; for a release, on anything but `ship`.

    A night is also held to the cases that the lake has of it, whatever else is asked.
    Raises `InputError` for a rehearsal, and for a gate that could not have failed.
    """
    if comparison.rehearsal and not allow_rehearsal:
        raise InputError(
            "This is a rehearsal: its model was scripted, so it is no evidence. Gate a real run, "
            "or add --allow-rehearsal to test the pipeline itself."
        )
    cases = []
    if comparison.unfinished:
        said = f"{comparison.unfinished} of the planned trials have not run. Resume the run first."
        cases.append(Case("run", "finished", "invalid", said))
    if release and comparison.post_hoc:
        said = f"The verdict is post hoc: {'; '.join(comparison.post_hoc)}. Release on a fresh run."
        cases.append(Case("run", "planned beforehand", "failed", said))
    if release and not comparison.variants:
        cases.append(Case("run", "compared", "failed", "One variant alone cannot earn `ship`."))
    bounds = [
        Case(bound.variant, f"{bound.check} threshold", bound.status, bound.sentence)
        for bound in comparison.thresholds
    ]
    verdicts = [_verdict_case(comparison, variant, release) for variant in comparison.decisions]
    stored = night_gate(comparison.night).cases
    statuses = {case.status for case in (*stored, *cases, *verdicts, *bounds)}
    if "invalid" not in statuses and not comparison.night:
        _refuse_if_it_cannot_fail(comparison, release, passed="failed" not in statuses)
    if "failed" not in statuses:  # a failure that is shown outranks a loss that is only possible
        verdicts = [_unless_harm_is_open(case, comparison) for case in verdicts]
    cases += [*verdicts, *bounds]
    return Gate(release, (*stored, *(case for case in cases if case not in stored)))


def _verdict_case(comparison: Comparison, variant: str, release: bool) -> Case:
    decision = comparison.decisions[variant]
    sentence = f"{variant}: {decision.verdict}. {decision.sentence}"
    status: Status = "passed"
    undecided = decision.outcome == "cut_short" or (release and decision.doubtful_trials)
    if decision.verdict == "invalid" or undecided:
        status = "invalid"
    elif decision.verdict == "regression" or (release and decision.verdict != "ship"):
        status = "failed"
    return Case(variant, "verdict", status, sentence)


def _unless_harm_is_open(case: Case, comparison: Comparison) -> Case:
    """Turn a pass into `invalid` if the variant may be worse, and the trials cannot tell."""
    decision = comparison.decisions[case.group]
    unjudged = set(decision.open_harm)
    if not comparison.can_regress:  # so small a run is gated by its thresholds
        unjudged -= _bounded_checks(comparison)
    if not unjudged:
        return case
    return case._replace(status="invalid", sentence=f"{case.sentence} {decision.next_step}".strip())


def night_gate(rows: Sequence[GateRow]) -> Gate:
    cases = (
        Case(
            row.variant or "run",
            f"{row.check_name} {row.kind}" if row.check_name else row.kind,
            "passed" if row.status == "warning" else row.status,
            row.sentence,
        )
        for row in rows
    )
    return Gate(False, tuple(cases))


def _refuse_if_it_cannot_fail(comparison: Comparison, release: bool, passed: bool) -> None:
    remedy = "or set an absolute threshold (--min CHECK=VALUE, or `analysis.thresholds`)"
    bounded = _bounded_checks(comparison)
    if not bounded and not comparison.variants:
        raise InputError(f"This gate cannot fail: there is one variant. Add a baseline, {remedy}.")
    if not bounded and not any(row.gated for row in comparison.rows):
        raise InputError(
            "This gate cannot fail: no check is gated. Name one with --primary, --guardrail or "
            f"a plan, {remedy}."
        )
    if release or not passed:
        return
    if not bounded and not comparison.can_regress:
        raise InputError(
            "This gate cannot fail: the design is too small ever to show a regression, which "
            f"takes {MIN_RELABELLINGS} ways to relabel the trials (6 seeds × 1 repeat, 3 × 2 or "
            f"2 × 3). Run more, {remedy}."
        )
    if comparison.stopped_for_futility:
        raise InputError(
            "This run was stopped for futility, which can hide a regression. Turn `futility` off "
            "in an experiment that is gated."
        )


def _bounded_checks(comparison: Comparison) -> set[str]:
    """Return the checks that have a threshold which could break."""
    checks = comparison.checks
    return {bound.check for bound in comparison.thresholds if can_break(bound, checks[bound.check])}
