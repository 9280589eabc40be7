"""A line for each published run, kept in one file so that a list of runs opens no others.

The file is only a copy. A line counts while the `runs` file that it was made from is unchanged.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from abtrial.errors import DamagedFile
from abtrial.files.places import write_whole
from abtrial.store.destination import may_replace
from abtrial.store.files import Layout, read_columns
from abtrial.store.folder import RunFolder
from abtrial.store.remote import local
from abtrial.store.schema import COMPARISONS, GATES, RUNS, Row, Table

_OF_RUN = "experiment rehearsal control variants checks planned_trials finished_trials"
_OF_COMPARISON = "variant check_name check_type role verdict control_mean variant_mean"
_OF_GATE = "outcome kind variant check_name status verdict mean acknowledged"


class CatalogEntry(NamedTuple):
    """A run's newest revision."""

    started_at: str
    """In ISO 8601, in UTC."""
    run_id: str
    revision: int
    stamp: str
    experiment: str
    rehearsal: bool
    control: str
    variants: list[str]
    checks: list[str]
    planned_trials: int
    finished_trials: int
    verdicts: dict[str, str]
    """By variant, against the control. In a night, any case that failed makes it `regression`."""
    check: str | None
    """The first gated one."""
    means: dict[str, float]
    """On that check, by variant."""
    has_gates: bool
    """False for a revision of the first release."""
    outcome: str | None
    """For a night."""
    warned: bool
    acknowledged: bool

    @property
    def remarks(self) -> str:
        """What is said after a night's outcome."""
        warning = ", warning" if self.warned else ""
        return f"{warning}, acknowledged" if self.acknowledged else warning


def read_catalog(layout: Layout, skip_damaged: bool = False) -> list[CatalogEntry]:
    """Oldest first."""
    known: dict[str, CatalogEntry] = {}
    with suppress(OSError, ValueError, TypeError):
        fields, *lines = json.loads(_file(layout).read_bytes())
        if tuple(fields) == CatalogEntry._fields:
            known = {entry.run_id: entry for entry in map(CatalogEntry._make, lines)}
    entries, folder = [], str(layout.lake / RUNS.name)
    for run_id, revision in layout.revisions().items():
        found = os.stat(f"{folder}/{run_id}.{revision:04}.parquet")  # noqa: PTH116 (for speed)
        stamp, entry = f"{revision} {found.st_size} {found.st_mtime_ns}", known.get(run_id)
        with suppress(*[DamagedFile] if skip_damaged else []):
            current = entry and entry.stamp == stamp
            entries.append(entry if entry and current else _entry(layout, run_id, revision, stamp))
    return sorted(entries)


def update_catalog(layout: Layout) -> list[CatalogEntry]:
    """A damaged run is left out: that is for its own readers to hear."""
    entries = read_catalog(layout, skip_damaged=True)
    if may_replace(local(layout.data), "cache/catalog.json"):
        write_whole(_file(layout), json.dumps([CatalogEntry._fields, *entries]))
    return entries


def outcome_of(data: Path, entry: CatalogEntry) -> str | None:
    """A night's. One of the first release that passed left only a mark in its folder."""
    return entry.outcome or (
        "passed" if RunFolder(data, entry.run_id).passed_mark.exists() else None
    )


def _file(layout: Layout) -> Path:
    return layout.data / "cache" / "catalog.json"


def _entry(layout: Layout, run_id: str, revision: int, stamp: str) -> CatalogEntry:
    def rows(table: Table, columns: str) -> list[Row]:
        path = layout.published(table, run_id, revision)
        return list(read_columns(path, columns.split()).to_pylist())

    [run] = rows(RUNS, f"started_at {_OF_RUN}")
    has_gates = layout.published(GATES, run_id, revision).exists()
    compared, gates = rows(COMPARISONS, _OF_COMPARISON), rows(GATES, _OF_GATE) if has_gates else []
    verdicts = {row["variant"]: row["verdict"] for row in compared}
    for row in gates:
        if row["status"] == "failed" or (
            row["kind"] == "baseline" and row["variant"] not in verdicts
        ):
            verdicts[row["variant"]] = (
                "regression" if row["status"] == "failed" else row["verdict"] or "invalid"
            )
    gated = [row for row in compared if row["role"] != "informational"]
    arms = [(run["control"], row["check_name"], row["control_mean"]) for row in gated]
    arms += [(row["variant"], row["check_name"], row["variant_mean"]) for row in gated]
    arms += [(row["variant"], row["check_name"], row["mean"]) for row in gates if row["check_name"]]
    check = arms[0][1] if arms else None
    return CatalogEntry(
        started_at=run.pop("started_at").isoformat(timespec="microseconds"),
        run_id=run_id,
        revision=revision,
        stamp=stamp,
        verdicts=verdicts,
        check=check,
        means={arm: mean for arm, name, mean in arms if name == check and mean is not None},
        has_gates=has_gates,
        outcome=gates[0]["outcome"] if gates else None,
        warned=any(row["status"] == "warning" for row in gates),
        acknowledged=any(row["acknowledged"] for row in gates),
        **run,
    )
