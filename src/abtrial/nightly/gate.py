"""A night's gate: what it is compared with, and its cases as rows of `gates`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from abtrial.analysis.choices import CompareOptions, find_variant, roles
from abtrial.analysis.dataset import scale_of
from abtrial.analysis.gate import gate, night_gate
from abtrial.comparing.between import RunArm, arm_of, compare_arms, compare_runs
from abtrial.comparing.stored import StoredRun
from abtrial.errors import InputError
from abtrial.explain.features import ActionsByTrial
from abtrial.loading.environments import behind_warnings
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import Experiment
from abtrial.model.results import GateRow, NightOutcome
from abtrial.nightly.history import EarlierNights
from abtrial.store.catalog import CatalogEntry, outcome_of
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake

Baseline = dict[str, tuple[str, str]]
"""For each of tonight's variants, the stored run and variant that it is compared with."""
START_AGAIN = "To start again, run the nightly once with --new-baseline (`new_baseline` in a form)."
_OUTCOMES: dict[str, NightOutcome] = {
    "passed": "passed",
    "failed": "regression",
    "invalid": "invalid",
}


def choose_baseline(lake: Lake, experiment: Experiment, rehearsal: bool) -> Baseline:
    """Called before the run, so that a baseline that cannot serve costs nothing."""
    wanted = experiment.schedule and experiment.schedule.baseline
    runs = [
        e for e in lake.catalog() if (e.experiment, e.rehearsal) == (experiment.name, rehearsal)
    ]
    if not wanted:
        return {}
    if wanted != "last_passing":
        return _pinned(lake, experiment, wanted, rehearsal)
    for run in reversed(runs):
        if run.acknowledged or outcome_of(lake.data, run) == "passed":
            found = {v: (run.run_id, v) for v in experiment.variants if v in run.variants}
            if not found:
                raise InputError(
                    f"The last passing run, {run.run_id}, has none of tonight's variants. "
                    + START_AGAIN
                )
            return found
    if lost := next((run for run in reversed(runs) if _outcome_is_lost(lake, run)), None):
        raise InputError(
            f"Whether {lost.run_id} passed is unknown: its `gates` file or, for an old run, "
            f"its folder is gone. Restore it, or pin a run as `schedule.baseline`. {START_AGAIN}"
        )
    return {}


def _outcome_is_lost(lake: Lake, entry: CatalogEntry) -> bool:
    if entry.has_gates:
        return False
    run = lake.run(entry.run_id)
    marked_in_folder = run.experiment.schedule and not RunFolder(lake.data, run.run_id).exists
    return bool(run.night or marked_in_folder)


def _pinned(lake: Lake, experiment: Experiment, wanted: str, rehearsal: bool) -> Baseline:
    where = f"{experiment.file}: `schedule.baseline`"
    prefix, _, arm = wanted.partition(":")
    try:
        run = lake.run(lake.resolve(prefix))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if run.rehearsal != rehearsal:
        kinds = (
            "a rehearsal, and tonight is real" if run.rehearsal else "real, and tonight a rehearsal"
        )
        raise InputError(
            f"{where}: run {run.run_id} is {kinds}. A scripted model is no evidence about a real "
            "one: pin a run of the same kind."
        )
    stored = list(run.experiment.variants)
    only = stored[0] if len(stored) == 1 else None
    return {
        name: (run.run_id, find_variant(arm or only or name, stored, f"{where}: run {run.run_id}"))
        for name in experiment.variants
    }


def gate_night(
    lake: Lake, stored: StoredRun, conduct: ActionsByTrial, own: Comparison
) -> tuple[GateRow, ...]:
    """`own` compares the night's variants with each other. Only earlier nights are read."""
    assert stored.run.night
    if own.unfinished:
        said = f"{own.unfinished} of the planned trials have not run. Resume the run first."
        return (GateRow(outcome="unfinished", kind="run", status="invalid", sentence=said),)
    rows = [*_own_rows(stored, own), *_baseline_rows(lake, stored, conduct)]
    if all(_is_undecided(row) for row in rows if row.status == "invalid"):
        try:
            rows = EarlierNights(lake, stored).weigh(rows)
        except InputError as error:
            said = f"Earlier nights cannot be read. {error}"
            rows.append(GateRow(kind="run", status="invalid", sentence=said))
    if any(row.status == "failed" for row in rows):
        # A failure that is shown outranks a loss that is only possible.
        passed = {"status": "passed"}
        rows = [row.model_copy(update=passed) if _is_undecided(row) else row for row in rows]
    for sentence in behind_warnings(stored.run.experiment):
        rows.append(GateRow(kind="run", status="warning", sentence=sentence))
    whole = {
        "outcome": _OUTCOMES[night_gate(rows).status],
        "acknowledged": stored.run.night.acknowledged,
    }
    return tuple(row.model_copy(update=whole) for row in rows)


def _is_undecided(row: GateRow) -> bool:
    """Tell whether the trials were sound, but left a loss open. Such a night is still evidence."""
    return row.status == "invalid" and row.verdict not in (None, "invalid")


def _own_rows(stored: StoredRun, own: Comparison) -> Iterator[GateRow]:
    run = stored.run
    if own.variants or not (run.experiment.schedule and run.experiment.schedule.baseline):
        yield from _verdict_rows(own, "verdict", (run.run_id, own.control))
    elif run.night and not run.night.baseline:
        yield _first_night(own)
    for bound in own.thresholds:
        yield GateRow(
            kind="threshold",
            variant=bound.variant,
            check_name=bound.check,
            status=bound.status,
            regressed=(bound.check,) if bound.status == "failed" else (),
            mean=bound.mean,
            sentence=bound.sentence,
        )


def _verdict_rows(
    comparison: Comparison, kind: str, against: tuple[str, str], variant: str | None = None
) -> Iterator[GateRow]:
    try:
        cases = gate(comparison, allow_rehearsal=True).cases
    except InputError as error:
        yield GateRow(kind="design", status="invalid", sentence=str(error))
        return
    for case in cases:
        if case.name == "finished":
            said = f"The baseline, {against[0]}, is unfinished. Resume it, or pin another run."
            yield GateRow(kind="run", status="invalid", sentence=said)
        elif case.name == "verdict":
            decision = comparison.decisions[case.group]
            yield GateRow(
                kind=kind,
                variant=variant or case.group,
                against_run=against[0],
                against_variant=against[1],
                status=case.status,
                verdict=decision.verdict,
                regressed=decision.checks if decision.verdict == "regression" else (),
                sentence=case.sentence,
            )


def _first_night(own: Comparison) -> GateRow:
    """One variant and nothing to compare it with. Later nights must be able to fall below it."""
    gated = roles(own.checks, own.analysis)
    gaps = [arm.check for arm in own.arms if arm.missing and arm.check in gated]
    primary, fault = own.analysis.primary, ""
    if gaps:
        fault = f"Scores of {', '.join(gaps)} are missing"
    elif (
        primary
        and primary not in own.analysis.thresholds
        and own.arm(own.control, primary).mean == scale_of(own.checks[primary]).worst
    ):
        fault = f"No trial passed {primary}"
    if fault:
        said = f"{fault}, so this run cannot be the first baseline."
        return GateRow(kind="run", status="invalid", sentence=said)
    return GateRow(
        kind="run", status="passed", sentence="No stored run was compared with this one."
    )


def _baseline_rows(lake: Lake, stored: StoredRun, conduct: ActionsByTrial) -> Iterator[GateRow]:
    run, choices = stored.run, CompareOptions(bayes="closed-form")
    assert run.night
    for variant, side in run.night.baseline.items():
        try:
            arms = arm_of(lake, *side), RunArm(stored, variant, conduct)
            yield from _verdict_rows(
                compare_arms(*arms, choices, lake.data), "baseline", side, variant
            )
        except InputError as error:
            moving = run.experiment.schedule and run.experiment.schedule.baseline == "last_passing"
            yield _as_decided(lake, run.run_id, variant) or GateRow(
                kind="baseline",
                variant=variant,
                against_run=side[0],
                against_variant=side[1],
                status="invalid",
                sentence=f"{error} {START_AGAIN}" if moving else str(error),
            )


def _as_decided(lake: Lake, run_id: str, variant: str) -> GateRow | None:
    """Re-scoring a baseline parts it from its own. That must not undo what its night decided."""
    note = " That was decided before the two runs ceased to be comparable."
    rows: Sequence[GateRow] = lake.gates(run_id) if lake.revision(run_id) else ()
    for row in rows:
        if (row.kind, row.variant) == ("baseline", variant) and row.verdict:
            return row.model_copy(update={"sentence": row.sentence.removesuffix(note) + note})
    return None


def against_baseline(lake: Lake, run_id: str, rows: Sequence[GateRow]) -> dict[str, Comparison]:
    """By variant, the whole comparisons behind these rows, where they can still be made."""
    pairs = {}
    for row in rows:
        if row.kind == "baseline" and row.variant and row.against_run:
            sides = (row.against_run, row.against_variant), (run_id, row.variant)
            with suppress(InputError):
                pairs[row.variant] = compare_runs(lake, *sides, CompareOptions(bayes="closed-form"))
    return pairs
