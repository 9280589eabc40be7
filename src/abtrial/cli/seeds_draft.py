"""`abtrial seeds from-git` and `abtrial seeds from-sessions`."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from abtrial.authoring.drafting.drafts import Drafted, Outcome, Skipped
from abtrial.cli.common import json_option, print_json
from abtrial.cli.run import sandbox_option
from abtrial.errors import AbtrialError, RunStopped
from abtrial.text import pluralize, printable

EXAMPLES = 3
"""Shown for each reason. `--json` lists all."""

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)
out_option = click.option(
    "--out", required=True, metavar="DIR", type=_PATH, help="The folder for the seeds."
)


@click.command("from-git")
@click.argument("repo")
@click.option(
    "--test",
    required=True,
    metavar="COMMAND",
    help="Runs the tests. {tests} stands for the test files that the commit changed.",
)
@out_option
@click.option("--image", help="An image with what all commits need.")
@click.option(
    "--setup", multiple=True, metavar="COMMAND", help="Run once in each commit's workspace."
)
@click.option("--history", is_flag=True, help="Give each workspace its earlier commits.")
@click.option("--ref", default="HEAD", help="Where to start, or a range such as v2.0..main.")
@click.option(
    "--test-files",
    multiple=True,
    metavar="GLOB",
    help="Paths that are tests, besides those with the usual names.",
)
@click.option(
    "--limit", type=_COUNT, default=50, show_default=True, help="Stop at this many seeds."
)
@click.option(
    "--max-lines",
    type=_COUNT,
    default=300,
    show_default=True,
    help="Skip commits that change more lines of code.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=_COUNT,
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="Time for one run of the tests.",
)
@sandbox_option
@json_option
def from_git_command(repo: str, out: Path, as_json: bool, **options: Any) -> None:
    """Make validated seeds from commits that changed code and tests.

    REPO is a folder or an address. Each seed starts at a commit's parent, hides the commit's tests
    as the check `verify`, and has its message as a draft prompt. It is kept only if the tests fail
    untouched and pass with the commit's change, twice. Call again to go on after an interruption.
    """
    from abtrial.authoring.drafting.from_git import GitOptions, from_git

    def progress(title: str) -> None:
        click.echo(f"Validating {_line(title)}", err=True)

    _report(from_git(repo, out, GitOptions(**options), progress), "commit", out, as_json)


@click.command("from-sessions")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=_PATH)
@out_option
@json_option
def from_sessions_command(paths: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Draft seeds from the opening requests of saved sessions.

    PATH is a session of Claude Code or Codex, or a folder of them such as ~/.claude/projects or
    ~/.codex/sessions. Read the drafts before you share them: a secret can look like any word.
    """
    from abtrial.authoring.drafting.from_sessions import from_sessions

    _report(from_sessions(paths, out), "file", out, as_json)


def _report(outcomes: Iterable[Outcome], unit: str, out: Path, as_json: bool) -> None:
    """Say what was done even when the work stops early. No seed at all is exit code 1."""
    seeds: list[Drafted] = []
    skipped: list[Skipped] = []
    stopped: AbtrialError | None = None
    try:
        for outcome in outcomes:
            if isinstance(outcome, Drafted):
                seeds.append(outcome)
            else:
                skipped.append(outcome)
    except KeyboardInterrupt:
        stopped = RunStopped("Interrupted. Give the same command again to go on.")
    except AbtrialError as error:
        if not (seeds or skipped):
            raise
        stopped = error
    if as_json:
        listed = {"seeds": [*map(asdict, seeds)], "skipped": [*map(asdict, skipped)]}
        print_json({**listed, "stopped": stopped and str(stopped)})
    else:
        _print_skipped(skipped)
        _print_seeds(seeds, pluralize(len(seeds) + len(skipped), unit), out)
    if stopped:
        raise stopped
    if not seeds:
        raise click.exceptions.Exit(1)
    prompts = _line(shlex.quote(str(out)))
    click.echo(
        f"Read the prompts. Then: abtrial init DIR --prompts {prompts} --plugin WHAT_TO_TEST",
        err=True,
    )


def _print_skipped(skipped: list[Skipped]) -> None:
    by_reason = defaultdict(list)
    for skip in skipped:
        by_reason[skip.reason].append(skip)
    for reason, alike in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        click.echo(f"Skipped {len(alike)}: {reason}")
        for skip in [skip for skip in alike if skip.detail][:EXAMPLES]:
            click.echo(f"  {_line(skip.source)}: {_line(skip.detail)}")


def _print_seeds(seeds: list[Drafted], looked_at: str, out: Path) -> None:
    flagged = [seed for seed in seeds if seed.review]
    if flagged:
        click.echo(f"Review {pluralize(len(flagged), 'prompt')}:")
    for seed in flagged:
        click.echo(f"  {_line(seed.file.name)}: {_line(' '.join(seed.review))}")
    earlier = sum(not seed.new for seed in seeds)
    before = f", {earlier} of them written earlier" if earlier else ""
    click.echo(f"{pluralize(len(seeds), 'seed')} in {_line(str(out))} from {looked_at}{before}.")


def _line(text: str) -> str:
    return printable(" ".join(text.split()))
