"""Faults that show only when an experiment's files are read together."""

import difflib
from collections.abc import Iterator, Mapping
from itertools import product

from abtrial.files.text import nearest
from abtrial.files.yamlfile import Place
from abtrial.model.catalog import augment_checks, built_in
from abtrial.model.checks import Analysis, Check, check_name, choices, levels_of, value_of
from abtrial.model.conversation import pattern_fault
from abtrial.model.experiment import Experiment

MAX_TRIALS = 100_000

Faults = Iterator[tuple[Place, str]]


def size_faults(experiment: Experiment) -> Faults:
    trials = len(experiment.variants) * len(experiment.seeds) * experiment.fixed_repeats
    if trials > MAX_TRIALS:
        yield (
            ("repeats",),
            f"{trials:,} trials are over the limit of {MAX_TRIALS:,} for one run. "
            "Use fewer seeds or repeats.",
        )
    each = len(experiment.seeds) * experiment.fixed_repeats
    for name, variant in experiment.variants.items():
        if variant.concurrency and experiment.analysis.until_decided:
            yield (
                ("variants", name, "concurrency"),
                "the rounds of `until_decided` are too small to hold a load. Drop one of the two.",
            )
        elif variant.concurrency and variant.concurrency > each:
            yield (
                ("variants", name, "concurrency"),
                f"{name} has {each} trials, too few to run {variant.concurrency} at once. "
                "Add seeds or repeats.",
            )


def check_faults(experiment: Experiment) -> Faults:
    """Each fault's place is the experiment's key for the file at fault."""
    verify = {check.name: check for seed in experiment.seeds.values() for check in seed.verify}
    for seed in experiment.seeds.values():
        for check in seed.verify:
            if check.better != verify[check.name].better:
                yield (
                    ("seeds",),
                    f"seeds disagree on `better` for `{check.name}`. Give it one value.",
                )
    owners = {metric.name: "a built-in metric" for metric in built_in(experiment)}
    reported = {check.name: check for check in augment_checks(experiment)}
    for metric in augment_checks(experiment):
        if (metric.type, metric.better) != (
            reported[metric.name].type,
            reported[metric.name].better,
        ):
            yield ("variants",), f"variants disagree on `{metric.name}`. Declare it in `defaults`."
    tags = {"id", *(check_name(tag) for seed in experiment.seeds.values() for tag in seed.tags)}
    for key, kind, checks in (
        ("variants", "a metric of `augment`", reported.values()),
        ("seeds", "a verify command", verify.values()),
        ("rules", "a rule", experiment.rules),
        ("rubric", "a rubric dimension", experiment.rubric),
    ):
        for each in checks:
            if each.name in owners:
                yield (
                    (key,),
                    f"`{each.name}` names both {owners[each.name]} and {kind}. Rename one.",
                )
            owners[each.name] = kind
            for tag in each.not_applicable:
                if check_name(tag) not in tags:
                    yield (
                        (key,),
                        f"`{each.name}` skips seeds by the tag `{tag}`, which no seed has. "
                        f"{nearest(tag, sorted(tags))}",
                    )
    rules = {rule.name: rule for rule in experiment.rules}
    for dimension in experiment.rubric:
        twin = f"the twin of `{dimension.name}`, `{dimension.twin}`,"
        if dimension.twin and dimension.twin not in rules:
            yield ("rubric",), f"{twin} is not a rule. {nearest(dimension.twin, rules)}"
        elif dimension.twin and levels_of(rules[dimension.twin]) != levels_of(dimension):
            yield ("rubric",), f"{twin} has other values. Give both the same `type` and `levels`."


def driver_faults(experiment: Experiment) -> Faults:
    for name, variant in experiment.variants.items():
        driver, barge_in = variant.driver, variant.augment and variant.augment.barge_in
        lines = (driver.persona, *driver.script) if driver else ()
        texts = [("driver", "the driver", line) for line in lines]
        for key in ("cue", "answer") if barge_in else ():
            texts += [("augment", key, getattr(barge_in, key))] if getattr(barge_in, key) else []
        for (place, what, text), seed in product(texts, experiment.seeds.values()):
            at = ("variants", name, place)
            try:
                filled = seed.fill(text)
            except KeyError as key:
                yield (
                    at,
                    f"{what} uses `${{seed.{key.args[0]}}}`, and the seed `{seed.id}` has no "
                    "such value. Give every seed one.",
                )
                continue
            if place == "augment" and (fault := pattern_fault(what, filled)):
                yield at, f"for the seed `{seed.id}`, {fault}"


def cluster_fault(experiment: Experiment) -> str | None:
    """Return an error if no seed has the tag of `cluster_by`."""
    tag = experiment.analysis.cluster_by
    tags = {key for seed in experiment.seeds.values() for key in seed.tags}
    if not tag or check_name(tag) in map(check_name, tags):
        return None
    return f"`cluster_by` names the tag `{tag}`, which no seed has. {nearest(tag, sorted(tags))}"


def analysis_faults(analysis: Analysis, checks: Mapping[str, Check]) -> Faults:
    """Places are within `analysis`."""
    named: list[tuple[Place, str, float | None]] = [
        (("guardrails", index), guardrail.check, guardrail.margin)
        for index, guardrail in enumerate(analysis.guardrails)
    ]
    if analysis.primary:
        named.insert(0, (("primary",), analysis.primary, analysis.margin))
    gated = [name for _, name, _ in named]
    named += [(("thresholds", name), name, None) for name in analysis.thresholds]
    for at, name, margin in named:
        if name not in checks:
            yield (
                at,
                f"`{at[0]}` names `{name}`, but there is no such check. {nearest(name, checks)}",
            )
            continue
        if at[0] == "guardrails" and gated.count(name) > 1:
            yield at, f"`{name}` is already the primary or a guardrail. Name it once."
        levels = levels_of(checks[name])
        if margin is not None and not 0 < margin < (levels[-1] - levels[0] if levels else 1e300):
            yield (
                at,
                f"the margin of `{name}` should be above 0 and less than the check's range. "
                "It is in the check's own units: 0.10 is ten points of a pass rate.",
            )
    for name, bound in analysis.thresholds.items():
        ends = [end for end in (bound.min, bound.max) if end is not None]
        if not ends or ends != sorted(ends):
            yield ("thresholds", name), f"give `{name}` a `min`, a `max`, or both in that order."
        levels = levels_of(checks[name]) if name in checks else ()
        if levels and not all(levels[0] <= end <= levels[-1] for end in ends):
            yield (
                ("thresholds", name),
                f"the mean of `{name}` lies between {levels[0]:g} and {levels[-1]:g}. "
                "Give its bounds in those units.",
            )
    if analysis.goal == "non_inferior" and analysis.margin is None:
        yield (
            ("goal",),
            "`non_inferior` needs the largest harm that you accept. Add `margin: 0.10`.",
        )
    if analysis.goal == "superior" and analysis.margin is not None:
        yield ("margin",), "`goal: superior` ignores `margin`. Remove one of them."
    if not analysis.primary and (analysis.margin is not None or analysis.early_stop):
        yield (), "`margin` and `early_stop` apply to the primary check. Add `primary`."
    if analysis.until_decided and analysis.early_stop:
        yield ("early_stop",), "`until_decided` has its own rule for stopping. Remove `early_stop`."
    if analysis.futility and not analysis.early_stop:
        yield ("futility",), "`futility` works only with `early_stop: true`. Add that."


def script_faults(experiment: Experiment) -> Faults:
    """Places are within the script. Scores of dimensions that were removed do no harm."""
    dimensions = {dimension.name: dimension for dimension in experiment.rubric}
    for variant, behaviours in experiment.rehearsal.variants.items():
        if variant not in experiment.variants:
            yield (
                ("variants", variant),
                f"the experiment has no variant `{variant}`. "
                f"{nearest(variant, experiment.variants)} "
                "Or remove `rehearsal` from the experiment, to get the default session.",
            )
        for name, behaviour in behaviours.items():
            for key, value in behaviour.judge.items():
                at = ("variants", variant, name, "judge", key)
                if key in dimensions and value_of(dimensions[key], value) is None:
                    yield at, f"`{key}` takes {choices(dimensions[key])}, not {value:g}."
                unscored = set(dimensions) - set(behaviour.judge)
                if key not in dimensions and difflib.get_close_matches(key, unscored, cutoff=0.85):
                    yield at, f"the rubric has no dimension `{key}`. {nearest(key, unscored)}"
