"""An experiment before money is spent: its size, its cost and what it will be able to show."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import Field

from abtrial.analysis.choices import margins, roles
from abtrial.analysis.dataset import clusters, scale_of
from abtrial.analysis.notices import shared_server
from abtrial.analysis.words import chance, format_value
from abtrial.comparing.stored import read_run
from abtrial.errors import InputError
from abtrial.explain.contrast import differences
from abtrial.loading.environments import environment_warnings
from abtrial.loading.expectations import expectation_warnings
from abtrial.model.catalog import applies, checks_of
from abtrial.model.checks import Measured
from abtrial.model.experiment import Experiment
from abtrial.model.identity import copies_of
from abtrial.model.record import Record
from abtrial.planning import power
from abtrial.planning.power import Design
from abtrial.running.cost import estimate_run, newest_real_run
from abtrial.schedulers.until_decided.rounds import check_design, route_of, rules_of
from abtrial.schedulers.until_decided.sequential import MOST_REPEATS, Route
from abtrial.stats.frequentist import ALPHA
from abtrial.stats.verdict import Criteria, interim_alpha
from abtrial.store.lake import Lake
from abtrial.text import pluralize, some

ASSUMED_RATE = 0.7
USUAL_CAP = 200
"""Trials for each variant, when the experiment sets no cap."""
NO_CHANGE = "no net change"
"""The simulated variant still helps some seeds and hurts others."""
_QUICK = power.RUNS // 4


class PowerAnalysis(Record):
    """Simulated for one check. Gains are in its own units, and positive is better."""

    check: str
    baseline: float
    seeds: int
    """Those that the check applies to."""
    fewest_seeds: int | None
    """With which the goal could be met at all; absent if over 10,000."""
    can_be_shown: bool
    effect: float
    """The true gain that the next three figures suppose."""
    power: float
    power_with_twice_the_seeds: float
    power_with_twice_the_repeats: float
    smallest_detectable: float | None
    """The least true gain that ships 80% of the time; absent if there is none."""
    loss: float
    alarm: float
    """The chance that a true loss of `loss` is called a regression."""
    sentences: tuple[str, ...]
    assumptions: str


class Prospect(Record):
    """What each design would make of one truth."""

    truth: str
    finding: str
    fixed: float
    """The chance of the finding, like `until_decided`."""
    until_decided: float
    trials: float
    """The mean, when run until decided."""


class Designs(Record):
    """The fixed design beside running until decided."""

    cap: int
    prospects: tuple[Prospect, ...]
    recommended: Literal["fixed", "until_decided"]
    reason: str


def compare_designs(
    experiment: Experiment, check: Measured, found: PowerAnalysis
) -> Designs | None:
    """Absent for an unbounded check, whose harm is tested alike in both."""
    design = _design(experiment, check, found.baseline)
    if not design.scale.levels or design.seeds < 2:
        return None
    gated, treatments = len(rules_of(experiment).checks), design.criteria.treatments
    route = route_of(experiment) if experiment.analysis.primary else "gate"
    can_ship = bool(replace(rules_of(experiment), wanted=route).checkpoints)
    cap = experiment.limits.max_trials or USUAL_CAP * (1 + treatments)

    def prospect(truth: str, gain: float, finding: str, fixed: float, route: Route) -> Prospect:
        endings, trials = design.until_decided(gain, gated, route, cap)
        share = endings[finding] / endings.total()
        return Prospect(
            truth=truth, finding=finding, fixed=fixed, until_decided=share, trials=trials
        )

    def units(value: float) -> str:
        return format_value(value, check.type)

    quiet = design.alarm(0, gated * treatments, _QUICK)
    prospects = [
        prospect(NO_CHANGE, 0, "regression", quiet, route),
        # A dropped variant's doubts are one command away, so its prospects are the gate's.
        prospect(f"a loss of {units(found.loss)}", -found.loss, "regression", found.alarm, "gate"),
    ]
    if experiment.analysis.primary:
        truth = f"a gain of {units(found.effect)}" if found.effect else NO_CHANGE
        prospects.append(prospect(truth, found.effect, "ship", found.power, route))
    aim = prospects[-1] if route == "ship" else prospects[1]
    if route == "ship" and not can_ship:
        reason = (
            "With so few seeds only a fixed design can ship. If it leaves a doubt about harm, "
            "`resume --until-decided` settles it."
        )
        return Designs(cap=cap, prospects=tuple(prospects), recommended="fixed", reason=reason)
    fixed_trials = len(experiment.variants) * len(experiment.seeds) * experiment.repeats
    better = aim.until_decided > aim.fixed + 0.05
    cheaper = aim.until_decided > aim.fixed - 0.05 and aim.trials < 0.9 * fixed_trials
    reason = "It is about as likely to decide, and its cost is known beforehand."
    if better or cheaper:
        how = "likelier" if better else "as likely, for fewer trials,"
        reason = f"It is {how} to say {aim.finding}."
    recommended: Any = "until_decided" if better or cheaper else "fixed"
    return Designs(cap=cap, prospects=tuple(prospects), recommended=recommended, reason=reason)


def planned_check(experiment: Experiment) -> Measured | None:
    """The primary or, without one, the first gated check."""
    checks = checks_of(experiment)
    gated = roles(checks, experiment.analysis)
    return checks[next(iter(gated))] if gated and len(experiment.variants) > 1 else None


def power_analysis(
    experiment: Experiment, check: Measured, baseline: float | None, effect: float | None
) -> PowerAnalysis | None:
    """Absent for an unbounded check whose size is unknown."""
    design = _design(experiment, check, baseline)
    scale = design.scale
    if not scale.levels and design.baseline <= 0:
        return None
    if scale.levels and not scale.levels[0] <= design.baseline <= scale.levels[-1]:
        raise InputError(
            f"The mean of `{check.name}` lies between {scale.levels[0]:g} and "
            f"{scale.levels[-1]:g}. Give --baseline in those units."
        )
    fifth = (scale.levels[-1] - scale.levels[0] if scale.levels else design.baseline) / 5
    if effect is None:
        effect = 0 if design.margin else min(fifth, design.headroom)
    elif not 0 <= effect <= design.headroom + 1e-9:
        raise InputError(
            f"From a baseline of {design.baseline:g}, `{check.name}` can gain between 0 and "
            f"{design.headroom:.3g}. Give --effect in those units, or another --baseline."
        )
    loss = min(fifth, 5 * fifth - design.headroom) if scale.levels else fifth
    gated = len(roles(checks_of(experiment), experiment.analysis)) * design.criteria.treatments
    fewest = design.fewest_seeds()
    made = PowerAnalysis(
        check=check.name,
        baseline=design.baseline,
        seeds=design.seeds,
        fewest_seeds=fewest,
        can_be_shown=fewest is not None and fewest <= design.seeds,
        effect=effect,
        power=design.power(effect),
        power_with_twice_the_seeds=design.scaled(seeds=2).power(effect, _QUICK),
        power_with_twice_the_repeats=design.scaled(repeats=2).power(effect, _QUICK),
        smallest_detectable=design.detectable(),
        loss=loss,
        alarm=design.alarm(loss, gated, _QUICK),
        sentences=(),
        assumptions=_assumptions(design),
    )
    return made.model_copy(update={"sentences": tuple(_sentences(made, design))})


def obstacles(experiment: Experiment) -> Iterator[str]:
    """What no outcome of this design could get past."""
    plan, checks = experiment.analysis, checks_of(experiment)
    if len(experiment.variants) == 1:
        yield "There is one variant: the run gives description and thresholds, and no verdict."
        return
    designs = {name: _design(experiment, checks[name], None) for name in roles(checks, plan)}
    if not plan.primary:
        yield "No primary check is named, so the run can find a regression but never say `ship`."
    if not any(design.can_regress for design in designs.values()):
        yield "No outcome could show a regression, so `abtrial gate` needs `analysis.thresholds`."
    for name, design in designs.items():
        if design.seeds < 2:
            yield f"{name} applies to {pluralize(design.seeds, 'seed')}: the verdict will be invalid."
        elif name == plan.primary or design.margin:
            fewest = design.fewest_seeds()
            if fewest is None or fewest > design.seeds:
                yield _out_of_reach(name, design, fewest)


def _design(experiment: Experiment, check: Measured, baseline: float | None) -> Design:
    plan, scale = experiment.analysis, scale_of(check)
    if baseline is None and scale.levels:
        worst, best = scale.worst_and_best()
        baseline = worst + ASSUMED_RATE * (best - worst)
    repeats = experiment.repeats
    alpha = interim_alpha(repeats, repeats) if plan.early_stop else ALPHA
    seeds = {s.id: s.tags for s in experiment.seeds.values() if applies(check, s, experiment)}
    units = max(1, len(set(clusters(seeds, plan.cluster_by).values())))
    return Design(
        seeds=units,
        repeats=max(repeats, repeats * len(seeds) // units),
        scale=scale,
        baseline=baseline or 0,
        margin=margins(plan).get(check.name),
        criteria=Criteria(len(experiment.variants) - 1, plan.scope, alpha),
    )


def _out_of_reach(name: str, design: Design, fewest: int | None) -> str:
    needed = f"{fewest:,}" if fewest else f"over {power.MAX_SEEDS:,}"
    have = f"{needed} seeds, and there are {design.seeds}"
    if design.margin is None:
        return f"Superiority at {name} cannot be shown: even a gain on every seed needs {have}."
    said = (
        f"The margin of {design.margin:g} at {name} is out of reach unless the variant is in fact "
        f"better: two perfect arms need {have}."
    )
    narrow = replace(design, criteria=design.criteria._replace(scope="suite")).fewest_seeds()
    if design.criteria.scope == "tasks" and narrow and narrow <= design.seeds:
        said += " `scope: suite` could show it, for these seeds only."
    return said


def _sentences(found: PowerAnalysis, design: Design) -> Iterator[str]:
    def units(value: float) -> str:
        return format_value(value, design.scale.type)

    goal = "superiority" if design.margin is None else f"non-inferiority within {design.margin:g}"
    truth = f"gains {units(found.effect)}" if found.effect else "is exactly as good"
    yield f"If the variant {truth}, the chance of showing {goal} is {chance(found.power)}."
    if found.smallest_detectable is None:
        yield f"No gain, not even {units(design.headroom)}, would be shown 80% of the time."
    elif found.smallest_detectable:
        least = units(found.smallest_detectable)
        yield f"The smallest true gain with an 80% chance of that is about {least}."
    wider, deeper = found.power_with_twice_the_seeds, found.power_with_twice_the_repeats
    if found.power >= power.WANTED:
        advice = "The design is large enough."
    elif max(wider, deeper) < found.power + 0.03:
        advice = "Neither helps much."
    elif 2 * design.repeats > MOST_REPEATS and design.margin is None:
        advice = f"Add seeds: over {MOST_REPEATS} repeats make `ship` come too easily."
    elif abs(wider - deeper) < 0.03:
        advice = "They help alike; seeds also cover more kinds of task."
    else:
        advice = f"More {'seeds' if wider > deeper else 'repeats'} help most."
    yield f"Twice the seeds give {chance(wider)}; twice the repeats, {chance(deeper)}. {advice}"
    yield f"A loss of {units(found.loss)} is called a regression {chance(found.alarm)} of the time."


def _assumptions(design: Design) -> str:
    if not design.scale.levels:
        return (
            f"Simulated as log-normal, with spreads of {power.COST_SIGMA} between seeds, "
            f"{power.COST_TAU} in the effect and {power.COST_NOISE} between repeats. "
            "Guardrails are left out."
        )
    extremes = "" if design.scale.type == "binary" else " Only its best and worst levels occur."
    return (
        f"Simulated with seeds that differ in difficulty (σ = {power.SIGMA}) and in the variant's "
        f"effect (τ = {power.TAU:g}), on the logit scale.{extremes} Guardrails are left out."
    )


class Preset(NamedTuple):
    repeats: int
    seeds: str
    purpose: str


PRESETS = {
    "sanity": Preset(1, "2-4", "does it run at all; gate on thresholds"),
    "pre-deploy": Preset(2, "5-10", "catches outright breakage"),
    "nightly": Preset(3, "8-15", "catches regressions on the suite"),
    "launch": Preset(5, "15 or more", "supports a claim about tasks like these"),
}


class Plan(Record):
    """What `abtrial plan` shows."""

    experiment: str
    hypothesis: str
    control: str
    differences: dict[str, tuple[str, ...]]
    """From the control, by variant."""
    seeds: int
    repeats: int
    trials: int
    checks: tuple[str, ...]
    cost_usd: float | None
    cost_basis: str
    earlier_run: str | None
    """The newest real run of this experiment."""
    baseline_basis: str
    power: PowerAnalysis | None = Field(serialization_alias="outlook")
    designs: Designs | None = None
    warnings: tuple[str, ...]


def plan(
    experiment: Experiment, lake: Lake, baseline: float | None = None, effect: float | None = None
) -> Plan:
    """Base rate and cost come from the newest real run, where it measured the same things."""
    if experiment.analysis.until_decided:
        check_design(experiment)
    earlier = newest_real_run(experiment, lake)
    check, basis = planned_check(experiment), "given"
    if check and baseline is None:
        baseline = _earlier_mean(lake, earlier, experiment, check) if earlier else None
        basis = "assumed" if baseline is None else f"from run {earlier}"
    found = power_analysis(experiment, check, baseline, effect) if check else None
    _, usd, cost_basis = estimate_run(experiment, lake, earlier)
    control = experiment.variants[experiment.control]
    changes = {
        name: tuple(differences(control, variant))
        for name, variant in experiment.variants.items()
        if variant is not control
    }
    warnings = [*obstacles(experiment), *_warnings(experiment, changes, usd)]
    if check and not found:
        warnings.append(f"To simulate {check.name}, give the control's usual mean as --baseline.")
    return Plan(
        experiment=experiment.name,
        hypothesis=experiment.hypothesis,
        control=experiment.control,
        differences=changes,
        seeds=len(experiment.seeds),
        repeats=experiment.repeats,
        trials=len(experiment.variants) * len(experiment.seeds) * experiment.repeats,
        checks=tuple(checks_of(experiment)),
        cost_usd=usd,
        cost_basis=cost_basis,
        earlier_run=earlier,
        baseline_basis=basis,
        power=found,
        designs=compare_designs(experiment, check, found) if check and found else None,
        warnings=tuple(warnings),
    )


def _earlier_mean(lake: Lake, run_id: str, experiment: Experiment, check: Measured) -> float | None:
    run = lake.run(run_id)
    data = lake.read(lambda snapshot: read_run(snapshot, run), run_id).dataset()
    before = data.checks.get(check.name)
    if not before or experiment.control not in data.variants:
        return None
    if (before.type, before.levels) != (check.type, check.levels):
        return None
    return data.cells(experiment.control, check.name).mean


def _warnings(
    experiment: Experiment, changes: dict[str, tuple[str, ...]], usd: float | None
) -> Iterator[str]:
    for name in (name for name, found in changes.items() if not found):
        yield f"{name} is identical to the control: an A/A run, which shows only the noise."
    yield from environment_warnings(experiment)
    yield from expectation_warnings(experiment)
    analysis, seeds = experiment.analysis, {s.id: s.tags for s in experiment.seeds.values()}
    if analysis.cluster_by and set(clusters(seeds, analysis.cluster_by).values()) == set(seeds):
        yield f"No seed has the tag `{analysis.cluster_by}` that `cluster_by` names."
    for notice in shared_server(experiment, [*roles(checks_of(experiment), analysis)]):
        yield notice.sentence
    if verified := sum(bool(seed.verify) for seed in experiment.seeds.values()):
        yield (
            f"A `verify` that always passes, or cannot pass, hides a difference. To try those of "
            f"{pluralize(verified, 'seed')} for free: abtrial seeds validate {experiment.file}"
        )
    budget = experiment.limits.budget_usd
    if budget and usd and usd > budget:
        yield f"The likely cost is over the budget of ${budget:,.2f}, so the run may stop short."
    if copies := copies_of(experiment):
        yield f"Seeds that repeat the task of another, and add none: {some(sorted(copies))}."
    for name, variant in experiment.variants.items():
        trees = (variant.workspace, variant.overlay, variant.dockerfile, *variant.plugins)
        if links := [link for tree in trees if tree for link in tree.left_out]:
            yield f"{name} leaves out links that lead outside its folders: {some(links)}."
