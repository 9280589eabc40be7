"""`abtrial runs`: list the runs in the data folder."""

import click
from rich.table import Table

from abtrial.cli.common import console, experiment_option, json_option, print_json
from abtrial.text import printable


@click.command("runs")
@experiment_option
@json_option
def runs_command(experiment: str | None, as_json: bool) -> None:
    """List runs, oldest first, with those that are unfinished or were never published."""
    from abtrial.files.places import data_folder
    from abtrial.store.catalog import outcome_of
    from abtrial.store.lake import Lake

    lake = Lake(data_folder())
    runs = lake.runs(experiment)
    # A verdict that staged trials have overtaken is not shown.
    current = {e.run_id: e for e in lake.catalog() if not lake.staged(e.run_id)}
    verdicts = {run.run_id: dict[str, str]() for run in runs}
    verdicts |= {run_id: entry.verdicts for run_id, entry in current.items()}
    nights = {run_id: outcome_of(lake.data, entry) for run_id, entry in current.items()}
    if as_json:
        print_json(
            [
                run.model_dump(mode="json")
                | {"verdicts": verdicts[run.run_id], "night": nights.get(run.run_id)}
                for run in runs
            ]
        )
        return
    if not runs:
        among = f" of experiment {experiment!r}" if experiment else ""
        click.echo(printable(f"No runs{among} in {lake.data}. `abtrial demo` makes one."))
        return
    table = Table(box=None, pad_edge=False)
    table.add_column("run", no_wrap=True)
    for heading in ("experiment", "kind", "trials", "state", "verdict"):
        table.add_column(
            heading, overflow="fold", justify="right" if heading == "trials" else "left"
        )
    for run in runs:
        said = [f"{variant}: {verdict}" for variant, verdict in verdicts[run.run_id].items()]
        if night := nights.get(run.run_id):  # which weighs more than tonight's own comparison
            said = [f"night: {night}{current[run.run_id].remarks}"]
        cells = (
            run.run_id,
            run.experiment,
            "rehearsal" if run.rehearsal else "real",
            f"{run.finished}/{run.planned}",
            run.state,
            "\n".join(said),
        )
        table.add_row(*map(printable, cells))
    console().print(table)
    if any(run.state != "finished" for run in runs):
        click.echo("`abtrial resume RUN` finishes and publishes a run that has stopped.", err=True)
