"""`abtrial rescore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from abtrial.cli.common import (
    budget_option,
    console,
    experiment_option,
    json_option,
    notify,
    print_json,
)

if TYPE_CHECKING:
    from abtrial.model.results import Score
    from abtrial.review.rescore import Rescored

_FILE = click.Path(path_type=Path)
_MOVES_SHOWN = 20


@click.command("rescore")
@click.argument("run")
@click.option("--rules", type=_FILE, metavar="FILE", help="Apply these rules.")
@click.option("--rubric", type=_FILE, metavar="FILE", help="Apply this rubric, or ready dimension.")
@click.option("--dry-run", is_flag=True, help="Try the changes on a few trials; save no scores.")
@click.option(
    "--trials", type=click.IntRange(min=1), metavar="N", help="How many a dry run tries [6]."
)
@budget_option("Cap on the run's whole spend, for this command.")
@experiment_option
@json_option
def rescore_command(
    run: str, dry_run: bool, trials: int | None, experiment: str | None, as_json: bool, **given: Any
) -> None:
    """Apply changed rules or rubric to saved transcripts.

    Without --rules or --rubric, it reads the rules, rubric, judge and analysis from the
    experiment's file again. Only what changed is redone, and the judge's errors are retried.
    """
    from abtrial.files.places import data_folder
    from abtrial.review.rescore import rescore
    from abtrial.store.lake import Lake

    if trials and not dry_run:
        raise click.UsageError("--trials goes with --dry-run: a run is re-scored whole.")
    lake = Lake(data_folder())
    run_id = lake.resolve(run, experiment)
    with console(stderr=True).status("Re-scoring") as status:
        result = rescore(
            lake,
            run_id,
            dry_run=(trials or 6) if dry_run else 0,
            progress=lambda done, due: status.update(f"Re-scored {done} of {due} trials"),
            notify=notify,
            **given,
        )
    if as_json:
        print_json(_document(result, lake.revision(run_id), dry_run))
    else:
        _print(result, lake.revision(run_id), dry_run)


def _document(result: "Rescored", revision: int, dry_run: bool) -> dict[str, Any]:
    return {
        **(result.comparison.as_json() if result.comparison else {}),
        "run_id": result.run.run_id,
        "revision": revision,
        "dry_run": dry_run,
        "saved": result.comparison is not None,
        "rescored": {
            name: {"redone": n, "moved": result.moved[name], "errors": result.failed[name]}
            for name, n in result.redone.items()
        },
        "moves": [
            {
                "trial_id": trial_id,
                "check": after.check_name,
                "before": before.value if before else None,
                "after": after.value,
                **after.model_dump(include={"status", "rationale", "cited_steps"}),
            }
            for trial_id, before, after in result.moves
        ],
        "notes": result.notes,
    }


def _reading(score: "Score | None") -> str:
    if score is None:
        return "new"
    return (
        score.status.replace("_", " ") if score.value is None else score.label or f"{score.value:g}"
    )


def _print(result: "Rescored", revision: int, dry_run: bool) -> None:
    from abtrial.report.terminal import grid, print_summary, say

    out, run_id = console(), result.run.run_id
    if result.redone:
        say(out, f"{'Tried' if dry_run else 'Re-scored'} {result.trials} trials of {run_id}.")
        counts = (result.redone, result.moved, result.failed)
        rows = ([name, *(str(count[name]) for count in counts)] for name in result.redone)
        grid(out, ("Check", "Redone", "Moved", "Errors"), rows)
    else:
        say(out, f"Every score of {run_id} is from the current instruments: none to redo.")
    shown = result.moves if dry_run else result.moves[:_MOVES_SHOWN]
    for index, (trial_id, before, after) in enumerate(shown):
        if not index or shown[index - 1].trial_id != trial_id:
            say(out, trial_id, "bold")
        steps = (
            f" (steps {', '.join(map(str, after.cited_steps[:12]))})" if after.cited_steps else ""
        )
        move = f"{_reading(before)} -> {_reading(after)}{steps}"
        say(out, f"{after.check_name}: {move} {after.rationale}".strip(), indent=2, hang=2)
    if not dry_run and (more := result.moved.total() - len(shown)):
        say(out, f"{more} more moved.")
    for note in (*result.failures.values(), *result.notes):
        say(out, note, "yellow")
    if result.comparison:
        say(out, f"Saved as revision {revision}.\n")
        print_summary(out, result.comparison)
    elif dry_run:
        say(out, "Dry run: no score was saved.")
