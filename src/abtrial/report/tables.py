"""The tables that stand under a comparison's verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from abtrial.analysis.words import chance, format_value
from abtrial.explain.activation import HEADERS, activation_table
from abtrial.model.comparison import Comparison, Estimate
from abtrial.report import latency
from abtrial.report.wording import (
    change,
    control_mean,
    finding,
    format_risk,
    tone,
    variant_mean,
    variants_best_first,
)

MAX_UNGATED_ROWS = 12
"""How many checks the main table shows when none is gated."""

_CHANGE = "Change (95% range)"


class SummaryRow(NamedTuple):
    cells: Sequence[str]
    tone: str = ""


class SummaryTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[SummaryRow]
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)
    """The columns that hold words, and are aligned to the left."""


def summary_tables(comparison: Comparison) -> list[SummaryTable]:
    """Build the main table, and those of skills and of waits if the experiment has them."""
    tables = [_main_table(comparison)]
    if comparison.activation:
        tables.append(_skills_table(comparison))
    measures = list(latency.waits_by_measure(comparison.latency))
    if measures and latency.asks_about_time(comparison):
        headers, *waits = latency.waits_table(comparison.latency, measures[0])
        tables.append(SummaryTable(headers, list(map(SummaryRow, waits)), [latency.LEGEND]))
    return [table for table in tables if table.rows]


def _main_table(comparison: Comparison) -> SummaryTable:
    if not comparison.variants:
        return _means_table(comparison)
    if len(comparison.variants) == 1:
        return _checks_table(comparison)
    if comparison.ranking:
        return _ranking_table(comparison)
    return _unranked_table(comparison)


def _means_table(comparison: Comparison) -> SummaryTable:
    """Describe a run that has only one variant."""
    rows = []
    for arm in comparison.arms:
        if arm.trials or arm.check == comparison.analysis.primary:
            mean = format_value(arm.mean, comparison.checks[arm.check].type)
            cells = (arm.check, mean, str(arm.seeds), str(arm.trials), str(arm.missing))
            rows.append(SummaryRow(cells))
    return SummaryTable(("Check", "Mean", "Seeds", "Trials", "Missing"), rows)


def _checks_table(comparison: Comparison) -> SummaryTable:
    """Show the only variant against the control, with a row for each check that matters."""
    [variant] = comparison.variants
    estimates = [row for row in comparison.rows if row.gated]
    notes = _odds_notes(estimates[0]) if estimates else []
    if not estimates:
        measured = [row for row in comparison.rows if row.diff is not None]
        measured.sort(key=lambda row: row.reading.finding != "differs")
        estimates = measured[:MAX_UNGATED_ROWS]
    elif not comparison.analysis.primary:
        deciding = comparison.decisions[variant].checks
        estimates = [row for row in estimates if row.diff is not None or row.check in deciding]
    rows = []
    for row in estimates:
        cells = (row.check, control_mean(row), variant_mean(row), change(row), finding(row))
        rows.append(SummaryRow(cells, tone(row)))
    headers = ("Check", comparison.control, variant, _CHANGE, "Finding")
    return SummaryTable(headers, rows, notes, text_columns=(0, 3, 4))


def _ranking_table(comparison: Comparison) -> SummaryTable:
    """Show every arm on the first check, the best first."""
    check = next(iter(comparison.checks))
    standings = {True: "behind", False: "cannot be told", None: "invalid"}
    rows = []
    for index, rank in enumerate(comparison.ranking):
        standing = "the best" if index == 0 else standings[rank.behind_best]
        if rank.variant == comparison.control:
            rows.append(SummaryRow((*_control_cells(comparison, check), standing)))
        else:
            row = comparison.row(rank.variant, check)
            rows.append(SummaryRow((*_variant_cells(row), standing), tone(row)))
    headers = ("Variant", check, _CHANGE, "Finding", "From the best")
    best_row = comparison.row(variants_best_first(comparison)[0], check)
    return SummaryTable(headers, rows, _odds_notes(best_row), text_columns=(0, 2, 3, 4))


def _unranked_table(comparison: Comparison) -> SummaryTable:
    """Show each variant on the first check, when none has a valid result to rank."""
    check = next(iter(comparison.checks))
    rows = [SummaryRow(_control_cells(comparison, check))]
    for variant in comparison.variants:
        rows.append(SummaryRow(_variant_cells(comparison.row(variant, check))))
    return SummaryTable(("Variant", check, _CHANGE, "Finding"), rows, text_columns=(0, 2, 3))


def _control_cells(comparison: Comparison, check: str) -> tuple[str, ...]:
    row = comparison.row(comparison.variants[0], check)
    return f"{comparison.control} (control)", control_mean(row), "", ""


def _variant_cells(row: Estimate) -> tuple[str, ...]:
    return row.variant, variant_mean(row), change(row), finding(row)


def _odds_notes(row: Estimate) -> list[str]:
    """State a primary's Bayesian figures, in one note or none."""
    if row.role != "primary" or row.chance_to_beat is None:
        return []
    return [
        f"Chance to Beat at {row.check}: {chance(row.chance_to_beat)}. "
        f"Risk to Ship {format_risk(row.risk_to_ship, row)}, "
        f"Risk to Keep {format_risk(row.risk_to_keep, row)}."
    ]


def _skills_table(comparison: Comparison) -> SummaryTable:
    cells, legend = activation_table(comparison.activation)
    notes = []
    if any(row.unknown for row in comparison.activation):
        notes.append(legend)
    return SummaryTable(HEADERS, list(map(SummaryRow, cells)), notes, text_columns=(0, 1))
