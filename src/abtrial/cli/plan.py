"""`abtrial plan`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from abtrial.cli.common import console, json_option, print_json
from abtrial.cli.compare import number
from abtrial.text import pluralize, some

if TYPE_CHECKING:
    from abtrial.planning.plan import Plan


@click.command("plan")
@click.argument("experiment", type=click.Path(path_type=Path))
@click.option("--seeds", multiple=True, help="Plan for these seeds only, as `run` takes them.")
@click.option("--repeats", type=int, help="Plan for this many repeats.")
@click.option(
    "--preset",
    type=click.Choice(["sanity", "pre-deploy", "nightly", "launch"]),
    help="Plan for 1, 2, 3 or 5 repeats.",
)
@click.option("--baseline", type=number, help="The control's mean on the primary check.")
@click.option("--effect", type=number, help="The true gain to plan for, in the check's units.")
@json_option
def plan_command(
    experiment: Path,
    seeds: tuple[str, ...],
    repeats: int | None,
    preset: str | None,
    baseline: float | None,
    effect: float | None,
    as_json: bool,
) -> None:
    """Validate an experiment; show its cost and what it can detect. Nothing is run or spent."""
    from abtrial.files.places import data_folder
    from abtrial.loading.experiment import load, select
    from abtrial.loading.statements import statements_set_apart
    from abtrial.planning.plan import PRESETS, plan
    from abtrial.store.lake import Lake

    if preset and repeats is not None:
        raise click.UsageError("A preset sets the repeats. Give --preset or --repeats, not both.")
    chosen = select(load(experiment), seeds, PRESETS[preset].repeats if preset else repeats, None)
    made = plan(chosen, Lake(data_folder()), baseline, effect)
    apart = statements_set_apart(chosen)
    if as_json:
        presets = {name: each._asdict() for name, each in PRESETS.items()}
        more = {"presets": presets, "skill_statements": apart}
        print_json(made.model_dump(mode="json", by_alias=True) | more)
    else:
        _print(made, apart, is_ready=not chosen.unreachable)


def _print(plan: "Plan", apart: dict[str, list[str]], *, is_ready: bool) -> None:
    from abtrial.analysis.words import chance
    from abtrial.planning.plan import PRESETS
    from abtrial.report.terminal import grid, say, section

    out = console()
    state = "is valid" if is_ready else "has an MCP server that cannot be reached: see Warnings"
    say(out, f"{plan.experiment} {state}.", "bold")
    if plan.hypothesis:
        say(out, f"Hypothesis: {plan.hypothesis.strip()}")
    for variant, changes in plan.differences.items():
        section(out, f"{variant} against {plan.control}", changes or ["no difference"])
    factors = [
        (len(plan.differences) + 1, "variant"),
        (plan.seeds, "seed"),
        (plan.repeats, "repeat"),
    ]
    size = f"{' × '.join(pluralize(*factor) for factor in factors)} = {pluralize(plan.trials, 'trial')}"
    cost = "unknown" if plan.cost_usd is None else f"${plan.cost_usd:,.2f}"
    lines = [
        f"{size}, with {len(plan.checks)} checks.",
        f"Likely cost: {cost} ({plan.cost_basis}).",
    ]
    section(out, "Size", lines)
    if found := plan.power:
        start = f"The control's mean is {found.baseline:.3g} ({plan.baseline_basis})."
        section(out, f"Prospects for {found.check}", [start, *found.sentences, found.assumptions])
    if designs := plan.designs:

        def price(trials: float) -> str:
            usd = f", ${trials * plan.cost_usd / plan.trials:,.0f}" if plan.cost_usd else ""
            return f"{trials:,.0f} trials{usd}"

        out.print()
        rows = [
            [
                each.truth,
                each.finding,
                f"{chance(each.fixed)} ({price(plan.trials)})",
                f"{chance(each.until_decided)} (about {price(each.trials)})",
            ]
            for each in designs.prospects
        ]
        grid(out, ("Truth", "Chance of", "Fixed", f"Until decided, cap {designs.cap}"), rows)
        name = "a fixed design" if designs.recommended == "fixed" else "--until-decided"
        say(out, f"Recommended: {name}. {designs.reason}")
    presets = [
        f"{'>' if each.repeats == plan.repeats else ' '} {name:<11}"
        f"{pluralize(each.repeats, 'repeat'):<11}{each.seeds + ' seeds':<18}{each.purpose}"
        for name, each in PRESETS.items()
    ]
    section(out, "Presets", presets)
    if apart:
        lines = [f"{' '.join(text.split())} ({some(seeds, 2)})" for text, seeds in apart.items()]
        lines.append("To count one all the same, add `skill_statements: {TEXT: false}`.")
        section(out, "Kept out of the primary check, because they need the skill", lines)
    section(out, "Warnings", plan.warnings, "yellow")
