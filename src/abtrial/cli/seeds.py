"""`abtrial seeds`, and its command `validate`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from abtrial.cli.common import json_option, notify, print_json
from abtrial.cli.run import sandbox_option, seeds_option
from abtrial.cli.seeds_draft import from_git_command, from_sessions_command
from abtrial.text import printable

if TYPE_CHECKING:
    from abtrial.authoring.validate import Tried, Validation

OUTPUT_LINES = 6


@click.command("validate")
@click.argument("experiment", type=click.Path(path_type=Path))
@seeds_option
@sandbox_option
@json_option
def validate_command(
    experiment: Path, seeds: tuple[str, ...], sandbox: str | None, as_json: bool
) -> None:
    """Check that each seed's `verify` fails untouched and passes with its solution.

    Both are tried twice, in the control's set-up. No agent or model runs. The exit code is 1 unless
    every seed that has a `verify` is valid.
    """
    from abtrial.authoring.validate import validate
    from abtrial.loading.experiment import load
    from abtrial.loading.seed_filters import select_seeds

    chosen = select_seeds(load(experiment), seeds)
    if sandbox:
        chosen = chosen.model_copy(update={"sandbox": sandbox})
    found = []
    for each in validate(chosen, notify):
        found.append(each)
        click.echo(printable(_describe(each)), err=as_json)
    valid = sum(each.finding == "valid" for each in found)
    click.echo(f"Valid: {valid} of {len(found)}.", err=as_json)
    if as_json:
        print_json({"seeds": [each.model_dump(mode="json") for each in found]})
    if valid < len(found):
        raise click.exceptions.Exit(1)


def _describe(each: "Validation") -> str:
    from abtrial.authoring.validate import MEANINGS

    values = f"untouched {_values(each.untouched)}"
    if each.solved:
        values += f"; solved {_values(each.solved)}"
    lines = [f"{each.finding.replace('_', ' '):<14}{each.seed}  ({values})"]
    if each.finding != "valid":
        lines.append(f"  {MEANINGS[each.finding]}")
    if each.finding in ("cannot_pass", "broken", "flaky"):
        lines += [f"  | {line[:200]}" for line in each.output.splitlines()[-OUTPUT_LINES:]]
    return "\n".join(lines)


def _values(tries: "tuple[Tried, ...]") -> str:
    def spelled(tried: "Tried") -> str:
        return "/".join("none" if v is None else f"{v:g}" for v in tried.values.values())

    return ", ".join(map(spelled, tries))


seeds_command = click.Group(
    "seeds",
    [validate_command, from_git_command, from_sessions_command],
    help="Validate seeds, or make them from commits or saved sessions.",
)
