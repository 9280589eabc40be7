"""`abtrial query`: SQL over the lake's views."""

import shutil
import sys
import tempfile
from pathlib import Path

import click

from abtrial.cli.common import console, json_option
from abtrial.errors import InputError
from abtrial.text import storable

FORMATS = ("table", "csv", "json", "parquet")


@click.command("query")
@click.argument("sql")
@click.option(
    "--format",
    "format_",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default the suffix of --out, or else a table.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write to this file instead of stdout.",
)
@json_option
def query_command(sql: str, format_: str | None, out: Path | None, as_json: bool) -> None:
    """Run SQL, or with `-` the SQL on stdin, over the lake and the runs in progress.

    The views are results, runs, trials, steps, scores, findings, comparisons and gates.
    """
    from abtrial.files.places import data_folder
    from abtrial.sharing.query import TABLE_ROWS, print_answer, write_answer
    from abtrial.store.lake import Lake

    if as_json and format_ not in (None, "json"):
        raise InputError(f"--json and --format {format_} disagree. Keep one.")
    format_ = "json" if as_json else format_ or (out.suffix[1:].lower() if out else "table")
    if out and format_ not in FORMATS[1:]:
        raise InputError(
            "--out takes a .csv, .json or .parquet file, or --format with one of those."
        )
    if format_ == "parquet" and not out and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Add --out FILE, or redirect the output.")
    lake, sql = Lake(data_folder()), storable(sys.stdin.read() if sql == "-" else sql)
    if format_ == "table":
        if print_answer(console(), lake, sql):
            click.echo(
                f"These are the first {TABLE_ROWS:,} rows. --format csv gives all.", err=True
            )
        return
    # A query that fails midway must leave neither half an answer nor a damaged file.
    with tempfile.TemporaryDirectory() as folder:
        write_answer(lake, sql, format_, whole := Path(folder, "answer"))
        try:
            with whole.open("rb") as answer, click.open_file(out or "-", "wb") as file:
                shutil.copyfileobj(answer, file)
        except OSError as error:
            if out is None:
                raise
            raise InputError(f"Cannot write {out}: {error.strerror}. Name another file.") from None
