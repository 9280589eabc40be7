"""`abtrial review`."""

import getpass
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from abtrial.cli.common import console, experiment_option
from abtrial.text import printable

if TYPE_CHECKING:
    from abtrial.review.review import Card, Item, Review, ReviewAnswer

_FILE = click.Path(path_type=Path)
_CARD_CHARS = 6000


@click.command("review")
@click.argument("run")
@click.option(
    "--sample",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    metavar="N",
    help="Undisputed trials to add, drawn at random. 20 for each variant correct the judge.",
)
@click.option("--export", type=_FILE, metavar="FILE", help="Write the items to a CSV file.")
@click.option("--import", "filled", type=_FILE, metavar="FILE", help="Save that file's scores.")
@click.option("--reviewer", metavar="NAME", help="Who is scoring [your login name].")
@experiment_option
def review_command(
    run: str,
    sample: int,
    export: Path | None,
    filled: Path | None,
    reviewer: str | None,
    experiment: str | None,
) -> None:
    """Settle disputed scores, blind to variant.

    Goes through the disputed trials, those that the judge did not score, and a random sample.
    Your score overrides the instrument's, which is kept beside it.
    """
    from abtrial.files.places import data_folder
    from abtrial.review.review import Review, read_answers, write_sheet
    from abtrial.store.folder import RunFolder
    from abtrial.store.lake import Lake
    from abtrial.trial.saved import owning

    if export and filled:
        raise click.UsageError("Give --export or --import, not both.")
    lake = Lake(data_folder())
    run_id = lake.resolve(run, experiment)
    with owning(RunFolder(lake.data, run_id)):
        review = Review(lake, run_id)
        if left := review.kept():
            click.echo("The last review was cut off. Its answers come first.")
            _save(review, left)
            review = Review(lake, run_id)
        if filled:
            _save(review, read_answers(filled, review.items(), reviewer or _login()))
        elif not (queue := review.queue(sample)):
            click.echo("Nothing is left to review. Raise --sample to check more trials.")
        elif export:
            write_sheet(export, review.cards(queue))
            click.echo(
                f"Wrote {len(queue)} items to {export}. Fill in `score` and `why`, then run:"
            )
            click.echo(f"  abtrial review {run_id} --import {export}")
        else:
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                for answer in _interview(review, queue, reviewer or _login()):
                    review.keep(answer)
            except (click.Abort, KeyboardInterrupt):
                click.echo()
            finally:
                signal.signal(signal.SIGTERM, before)
            _save(review, review.kept())


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise click.UsageError("Say who is scoring with --reviewer NAME.") from None


def _interview(
    review: "Review", queue: Sequence["Item"], reviewer: str
) -> Iterator["ReviewAnswer"]:
    from abtrial.model.checks import choices, value_of
    from abtrial.review.review import ReviewAnswer

    for number, card in enumerate(review.cards(queue), 1):
        dimension = card.item.dimension
        click.secho(f"\nItem {number} of {len(queue)}: {dimension.name}", bold=True)
        click.echo(printable(_face(card)))
        ask = f"Score {choices(dimension)}; a: all steps, s: skip, q: save and quit"
        while (reply := click.prompt(ask).strip().lower()) != "s":
            if reply == "q":
                return
            if reply == "a":
                click.echo_via_pager(printable(card.text(card.steps)))
            elif (value := value_of(dimension, reply.replace(",", "."))) is None:
                click.echo("That is not one of the choices.")
            else:
                yield ReviewAnswer(
                    card.item, value, click.prompt("Why", "", show_default=False), reviewer
                )
                break


def _face(card: "Card") -> str:
    from abtrial.scoring.blinding import fit

    dimension = card.item.dimension
    excerpt = fit(card.steps, _CARD_CHARS)
    if excerpt.shortened and len(card.cited) > 1:
        excerpt = fit({number: card.steps[number] for number in card.cited}, _CARD_CHARS)
    heading = f"{len(excerpt.steps)} of {len(card.steps)} steps:"
    parts = (dimension.description, dimension.rubric, f"{heading}\n{excerpt.text}", *card.notes)
    return "\n\n".join(part.strip() for part in parts if part.strip())


def _save(review: "Review", answers: Sequence["ReviewAnswer"]) -> None:
    from abtrial.report.terminal import print_summary

    saved, comparison = review.save(answers)
    if comparison is None:
        click.echo("No new scores to save.")
        return
    revision = review.lake.revision(review.run.run_id)
    click.echo(f"Saved {saved} {'score' if saved == 1 else 'scores'} as revision {revision}.")
    pairs = [agreement for agreement in comparison.agreement if agreement.against == "human"]
    if total := sum(agreement.trials for agreement in pairs):
        agreed = sum(agreement.agreed for agreement in pairs)
        click.echo(
            f"The judge agrees with reviewers on {agreed} of {total} scores. "
            "Disputed ones are over-represented among them."
        )
    click.echo()
    print_summary(console(), comparison)
