"""Options and output that commands share."""

import json
from collections.abc import Callable
from pathlib import Path

import click
from rich.console import Console

from abtrial.errors import InputError
from abtrial.text import printable

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document; all else goes to stderr."
)
experiment_option = click.option(
    "--experiment", metavar="NAME", help="Look only among the runs of this experiment."
)


def budget_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--budget", metavar="USD", callback=_parse_budget, help=f"{help} `none` lifts the cap."
    )


def _parse_budget(context: click.Context, option: click.Parameter, given: str | None) -> object:
    if given is None:
        return None
    from abtrial.model.budget import parse_budget

    return parse_budget(given)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, the code of a failed gate.


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup or emoji codes out of the text it is given."""
    out = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = max(out.width, 100)
    return out


def notify(message: str) -> None:
    """Print a message on stderr, where it cannot mix with a command's result."""
    console(stderr=True).print(printable(message), soft_wrap=True)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=str, allow_nan=False))


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another place.") from None
