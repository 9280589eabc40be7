"""The SQL of the views, shared by abtrial's own queries and `views.sql`."""

import glob
import re
import tempfile
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import duckdb

from abtrial.model.results import FORMAT_VERSION
from abtrial.store.schema import GATES, NEWER_FORMAT, RUNS, SCORES, STEPS, TABLES, TRIALS, Table

FROM_RUNS = ("experiment", "rehearsal", "started_at")
FROM_TRIALS = (
    "run_id",
    "revision",
    "trial_id",
    "variant",
    "seed",
    "repeat",
    "ending",
    "tags",
    "format_version",
)
KNOWN_FORMAT = (
    f"CASE WHEN format_version > {FORMAT_VERSION} THEN error('{NEWER_FORMAT}') ELSE true END"
)
STEPS_FOLLOW = "revision AS steps_revision"
"""In the views, steps bear their trial's revision, so that any join on it finds them."""


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that downloads nothing, and whose answers do not depend on the machine."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(tempfile.gettempdir(), f"abtrial-{uuid.uuid4().hex}")),
            "python_enable_replacements": False,
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """DuckDB reads every path as a pattern, in which `m[1]` means `m1`."""
    return literal(glob.escape(str(path)))


def scan(files: str) -> str:
    """A folder named like `seed=1` above the lake must not be taken for a column."""
    return f"read_parquet({files}, union_by_name = true, hive_partitioning = false)"


@cache
def _keywords() -> frozenset[str]:
    with connect() as connection:
        found = connection.execute(
            "SELECT keyword_name FROM duckdb_keywords()"
            " WHERE keyword_category IN ('reserved', 'type_function')"
        ).fetchall()
    return frozenset(name for (name,) in found)


def check_column(check: str) -> str:
    """A check's column in `results`: its name, or `check_NAME` if SQL or the view has that name.

    `check_NAME` is then taken too, so no two checks ever share a column.
    """
    stem = re.sub("^(check_)+", "", check)
    return f"check_{check}" if stem in (*FROM_RUNS, *FROM_TRIALS) or stem in _keywords() else check


def check_columns(checks: Iterable[str]) -> dict[str, str]:
    """Quoted, by check."""
    return {name: '"' + check_column(name).replace('"', '""') + '"' for name in sorted(set(checks))}


def results_sql(checks: Iterable[str], trials: str, scores: str) -> str:
    """A row per trial and a column per check. A human's score overrides. Chases are left out.

    `trials` joins the trials, as `t`, to their runs; `scores` is where the scores are read.
    """
    columns = check_columns(checks)
    pivot = "".join(
        f",\n    arg_max(value, source = 'human') FILTER (check_name = {literal(check)})"
        f" AS {column}"
        for check, column in columns.items()
    )
    chosen = [
        *(f"t.{name}" for name in FROM_TRIALS),
        *(f"r.{name}" for name in FROM_RUNS),
        *(f"s.{column}" for column in columns.values()),
    ]
    return (
        f"SELECT {', '.join(chosen)}\n"
        f"FROM runs r\nJOIN {trials}\n"
        f"LEFT JOIN (\n  SELECT trial_id, revision{pivot}\n  FROM {scores} GROUP BY ALL\n"
        ") s ON s.trial_id = t.trial_id AND s.revision = t.revision\n"
        "WHERE t.chase IS NOT TRUE"
    )


def steps_sql(trials: str, steps: str) -> str:
    """`trials` gives the stored trials, as `t`; `steps` is where the steps are read."""
    return (
        f"SELECT s.* REPLACE (t.revision AS revision) FROM {trials}\n"
        f"JOIN {steps} s\nON s.trial_id = t.trial_id AND s.revision = t.steps_revision"
    )


def declared(table: Table) -> str:
    """No rows, and every column."""
    columns = ", ".join(f'NULL::{c.kind.sql} AS "{c.name}"' for c in table.columns)
    return f"SELECT {columns} WHERE false"


def views_sql(lake: Path, checks: Iterable[str]) -> str:
    """The views for people without abtrial. They follow later publications by themselves.

    DuckDB lists files from left to right, and each view names `runs` first and once. So whatever
    revision it finds committed, that revision's other files are there when they are listed.
    """

    def stored(table: Table) -> str:
        folder = f"coalesce(getvariable('lake'), {path_literal(lake)})"
        files = scan(f"\n  {folder} || '/{table.name}/*.parquet'")
        return f"(FROM {files}\n  WHERE {KNOWN_FORMAT})"

    committed = "t USING (run_id, revision)"
    trials = f"runs\nJOIN {stored(TRIALS)} {committed}"
    views = {
        table.name: f"SELECT t.* FROM runs\nJOIN {stored(table)} {committed}" for table in TABLES
    } | {
        "runs": f"FROM {stored(RUNS)}\nQUALIFY revision = max(revision) OVER (PARTITION BY run_id)",
        "trials": f"SELECT t.* REPLACE (t.{STEPS_FOLLOW}) FROM {trials}",
        "steps": steps_sql(trials, stored(STEPS)),
        "results": results_sql(checks, f"{stored(TRIALS)} {committed}", stored(SCORES)),
    }
    if not any((lake / GATES.name).glob("*.parquet")):  # a pattern must match a file
        views[GATES.name] = declared(GATES)
    return (
        "-- DuckDB views of each run's newest committed revision. Every publish rewrites this\n"
        "-- file. If the lake has moved, first run: SET VARIABLE lake = 'path/to/lake';\n"
    ) + "".join(f"\nCREATE OR REPLACE VIEW {name} AS\n{sql};\n" for name, sql in views.items())
