"""The current tables, one file each, in a form that is safe to read naively."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow.parquet as pq
import yaml

from abtrial.errors import InputError
from abtrial.model.redaction import redact_definition
from abtrial.model.results import FORMAT_VERSION
from abtrial.store.destination import deliver
from abtrial.store.lake import Lake
from abtrial.store.remote import RemoteFolder
from abtrial.store.schema import (
    COMPARISONS,
    FINDINGS,
    GATES,
    JSON,
    RUNS,
    SCORES,
    STEPS,
    TEXT,
    TRIALS,
    Column,
    Table,
)

_BOOKKEEPING = ("revision", "steps_revision", "format_version")
_ADDED = {
    "experiment": "The experiment's name.",
    "rehearsal": "Whether a scripted model played the agent. A rehearsal is never evidence.",
    "started_on": "The day on which the run began, in UTC.",
    "instrument_value": "What the rule or judge read, where a reviewer has overridden it.",
    "reviewed_at": "When a reviewer gave the score.",
}
_STARTED_ON = "started_at::DATE AS started_on"
_FINAL_SCORES = """(
    SELECT *, CASE WHEN source = 'human' THEN max(value) FILTER (source <> 'human')
        OVER (PARTITION BY trial_id, check_name) END AS instrument_value
    FROM scores WHERE trial_id {} (SELECT trial_id FROM trials WHERE chase)
    QUALIFY row_number() OVER (
        PARTITION BY trial_id, check_name ORDER BY value IS NULL, source <> 'human', source) = 1
)"""


class Exported(NamedTuple):
    name: str
    description: str
    key: tuple[str, ...]
    """The columns that tell its rows apart. Empty if none do."""
    sql: str
    described_by: tuple[Table, ...]


def _clean(column: Column) -> str:
    """The lake stores absent text as empty, which `count` would count."""
    name = f't."{column.name}"'
    if column.name == "reviewed_at":
        return f"try_cast({name} AS TIMESTAMPTZ) AS reviewed_at"
    if column.name == "chase":  # the first release had no chases, and no such column
        return f"coalesce({name}, false) AS chase"
    if column.name == "definition":
        return f"redact_definition({name}) AS definition"
    if column.kind is JSON:
        return f"CASE WHEN {name} <> '{{}}' THEN {name} END AS \"{column.name}\""
    return f"nullif({name}, '') AS \"{column.name}\"" if column.kind is TEXT else name


def _of_runs(table: Table, source: str = "", *more: str) -> str:
    columns = [_clean(column) for column in table.columns if column.name not in _BOOKKEEPING]
    return (
        f"SELECT {', '.join([*columns, *more])}, r.experiment, r.rehearsal "
        f"FROM {source or table.name} t JOIN runs r USING (run_id)"
    )


def _tables() -> Iterator[Exported]:
    runs = ", ".join(_clean(c) for c in RUNS.columns if c.name != "format_version")
    trial, check = ("trial_id",), ("trial_id", "check_name")
    yield Exported(
        "results",
        "One row per trial, and a column per check with the score that counts. Without chases.",
        trial,
        f"SELECT * EXCLUDE (revision, format_version), {_STARTED_ON} FROM results",
        (TRIALS, RUNS),
    )
    yield Exported(
        "runs",
        "One row per run.",
        ("run_id",),
        f"SELECT {runs}, {_STARTED_ON} FROM runs t",
        (RUNS,),
    )
    yield Exported(
        "trials", "One row per trial, chases too: for spend.", trial, _of_runs(TRIALS), (TRIALS,)
    )
    yield Exported("steps", STEPS.record.__doc__ or "", (*trial, "step"), _of_runs(STEPS), (STEPS,))
    for name, description, among in (
        ("scores", "One row per trial and check: the score that counts. Without chases.", "NOT IN"),
        ("chase_scores", "The same for chases, which no mean may take in.", "IN"),
    ):
        sql = _of_runs(SCORES, _FINAL_SCORES.format(among), "t.instrument_value")
        yield Exported(name, description, check, sql, (SCORES,))
    keys = {COMPARISONS: ("run_id", "variant", "check_name")}
    for table in (FINDINGS, COMPARISONS, GATES):
        description = table.record.__doc__ or ""
        yield Exported(table.name, description, keys.get(table, ()), _of_runs(table), (table,))


def export(lake: Lake, out: RemoteFolder) -> dict[str, Any]:
    """Write the tables, then `manifest.json`, and return the manifest."""
    if out.is_local and (
        Path(out.root) == lake.data or Path(out.root).is_relative_to(lake.data / "lake")
    ):
        raise InputError("The export would be mixed with the lake's own files. Name another --out.")
    snapshot = lake.snapshot(live=False)
    if not snapshot.files[RUNS]:
        raise InputError(f"{lake.data} has no published run to export. Check ABTRIAL_DATA.")
    with tempfile.TemporaryDirectory() as scratch, snapshot.connect() as connection:
        folder = Path(scratch)
        connection.create_function("redact_definition", redact_definition)
        tables = {table.name: _write(connection, table, folder) for table in _tables()}
        manifest = {
            "abtrial": version("abtrial"),
            "format_version": FORMAT_VERSION,
            "exported_at": datetime.now(UTC).isoformat(),
            "revisions": dict(
                connection.sql("SELECT run_id, revision FROM runs ORDER BY 1").fetchall()
            ),
            "tables": tables,
        }
        sources = yaml.safe_dump(_dbt_sources(tables, out), sort_keys=False, allow_unicode=True)
        (folder / "sources.yml").write_text(sources, encoding="utf-8")
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        names = [table["file"] for table in tables.values()]
        deliver(folder, [*names, "sources.yml", "manifest.json"], out)
    return manifest


def _write(connection: duckdb.DuckDBPyConnection, table: Exported, folder: Path) -> dict[str, Any]:
    path, rows = folder / f"{table.name}.parquet", connection.sql(table.sql)
    rows.to_parquet(str(path), compression="zstd")
    said = {c.name: " ".join(c.description.split()) for t in table.described_by for c in t.columns}
    if table.name == "results":
        fixed = ("run_id", "trial_id", "variant", "seed", "repeat", "ending", "tags", "started_at")
        said = {name: said[name] for name in fixed}
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "file": path.name,
        "description": table.description,
        "key": list(table.key),
        "rows": pq.read_metadata(path).num_rows,
        "sha256": digest,
        "columns": [
            {
                "name": name,
                "data_type": str(kind),
                "description": (said | _ADDED).get(name, "A check."),
            }
            for name, kind in zip(rows.columns, rows.types, strict=True)
        ],
    }


def _dbt_sources(tables: dict[str, dict[str, Any]], out: RemoteFolder) -> dict[str, Any]:
    """`external_location` is how dbt-duckdb finds the files. Other adapters pass over it."""
    location = out.root if out.is_local else out.shown.partition("?")[0].rstrip("/")
    listed = [
        {
            "name": name,
            "description": table["description"],
            "columns": [
                column
                | (
                    {"data_tests": ["unique", "not_null"]}
                    if [column["name"]] == table["key"]
                    else {}
                )
                for column in table["columns"]
            ],
        }
        for name, table in tables.items()
    ]
    config = {"meta": {"external_location": f"{location}/{{name}}.parquet"}}
    return {"version": 2, "sources": [{"name": "abtrial", "config": config, "tables": listed}]}
