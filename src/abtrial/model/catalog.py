"""Every check of an experiment, with its source and the hash of its instrument."""

from collections.abc import Iterator, Mapping
from typing import Any

from abtrial.model.checks import (
    ANSWERED_INTERRUPTION,
    BARGE_IN_METRICS,
    CONVERSATION_METRICS,
    FIRST_TOKEN,
    LOAD_METRICS,
    MAX_LEVELS,
    METRICS,
    SPEECH_METRICS,
    Check,
    CheckSource,
    Dimension,
    Measured,
    check_name,
)
from abtrial.model.expect import (
    GRADERS_PASSED,
    PLUGIN_GRADERS_PASSED,
    RIGHT_SKILLS,
    SKILL_STATEMENTS_MET,
    STATEMENTS_MET,
    Expect,
    Expected,
    Grader,
    share,
)
from abtrial.model.experiment import Experiment, Seed
from abtrial.model.fingerprint import fingerprint, hashed

_SCALE = {"name", "type", "levels", "not_applicable"}
_SHARES = {
    STATEMENTS_MET: "The share of the seed's statements that the judge upholds.",
    SKILL_STATEMENTS_MET: "The share upheld of the statements that name the skill under test.",
    GRADERS_PASSED: "The weighted share of the case's graders that pass.",
    PLUGIN_GRADERS_PASSED: "The same for graders that only an arm with the plugin can pass.",
}

PRELUDE_VERSION = 1
"""Raise it when a change to `scoring/prelude.jq` can move a rule's score."""
JUDGE_VERSION = 1
"""Raise it when a change to the judge's prompt can move its scores."""

UNCACHED_COST = Measured(
    name="uncached_cost_usd",
    type="positive",
    better="lower",
    description="The agent's spend if no prompt were cached, so that no trial gains from another.",
    source="metric",
    declared=False,
    instrument="built-in",
)


def checks_of(experiment: Experiment) -> dict[str, Measured]:
    """Rules, verify commands, rubric dimensions and metrics, in that order.

    An instrument hash covers all that can change a score, and nothing else. The judge scores the
    whole rubric in one call, so its dimensions share one hash.
    """
    found = [
        _measured(
            rule,
            "rule",
            _versioned(
                PRELUDE_VERSION, experiment.definitions, hashed(rule, include=_SCALE | {"jq"})
            ),
        )
        for rule in experiment.rules
    ]
    commands: dict[str, dict[str, object]] = {}
    first: dict[str, Check] = {}
    for seed in experiment.seeds.values():
        for verify in seed.verify:
            first.setdefault(verify.name, verify)
            commands.setdefault(verify.name, {})[seed.id] = hashed(
                verify, exclude={"better", "description", "solution", "solution_files"}
            )
    found += [_measured(first[name], "verify", fingerprint(by)) for name, by in commands.items()]
    judged = _versioned(
        JUDGE_VERSION,
        [hashed(d, include=_SCALE | {"description", "rubric"}) for d in experiment.rubric],
        experiment.hypothesis,
        _judge_content(experiment),
    )
    found += [_measured(dimension, "judge", judged) for dimension in experiment.rubric]
    found += [*expectation_checks(experiment), *augment_checks(experiment), *built_in(experiment)]
    return {check.name: check for check in found}


def expectation_checks(experiment: Experiment) -> list[Expected]:
    """Those that some seed's expectations call for, unless a check of the user's has the name."""
    expects = {s: e for s, e in experiment.expectations.items() if s in experiment.seeds}
    if not expects:
        return []
    found = []
    if skills := {s: (e.skills, e.among) for s, e in expects.items() if e.skills is not None}:
        instrument = fingerprint(skills, experiment.limits.trigger_turns)
        description = "Every skill that the seed expects was loaded, and no other."
        found.append(
            Expected(
                name=RIGHT_SKILLS,
                description=description,
                source="rule",
                instrument=instrument,
                declared=not any(lacking_skills(experiment).values()),
            )
        )
    found += [_share(name, expects, experiment) for name in _SHARES if _used(name, expects)]
    taken = _users_names(experiment)
    return [check for check in found if check.name not in taken]


def lacking_skills(experiment: Experiment) -> dict[str, set[str]]:
    """Return, by variant, the expected skills that only other variants are offered."""
    wanted: set[str] = set()
    for seed in experiment.seeds:
        wanted.update(map(str.casefold, experiment.expectations.get(seed, Expect()).skills or ()))
    offered = {name: variant.skill_names for name, variant in experiment.variants.items()}
    anywhere = wanted & set().union(*offered.values())
    return {name: anywhere - skills for name, skills in offered.items()}


def _users_names(experiment: Experiment) -> set[str]:
    verified = (verify for seed in experiment.seeds.values() for verify in seed.verify)
    own = (*experiment.rules, *experiment.rubric, *verified, *augment_checks(experiment))
    return {check.name for check in own}


def _judge_content(experiment: Experiment) -> object:
    """Where its key comes from changes no score."""
    return experiment.judge and hashed(experiment.judge, exclude={"key_env", "key_command"})


def _used(name: str, expects: Mapping[str, Expect]) -> dict[str, list[Grader]]:
    """By seed, the conditions that count toward a share."""
    found = {s: [c for c in e.conditions if c.check == name] for s, e in expects.items()}
    return {seed: conditions for seed, conditions in found.items() if conditions}


def _share(name: str, expects: Mapping[str, Expect], experiment: Experiment) -> Expected:
    """Its levels are all the shares that can occur, which bounds it for the statistics."""
    used, levels = _used(name, expects), set()
    for weights in {tuple(c.weight for c in conditions) for conditions in used.values()}:
        sums = {0.0}
        for weight in weights:
            sums |= {total + weight for total in sums} if len(sums) <= MAX_LEVELS else set()
        levels |= {share([total], weights) for total in sums}
    scale: dict[str, Any] = {"type": "ordinal", "levels": sorted(levels)}
    if not 2 < len(levels) <= MAX_LEVELS:
        scale = {"type": "binary" if len(levels) == 2 else "score"}
    judged = any(c.type == "llm" for conditions in used.values() for c in conditions)
    judge = _judge_content(experiment) if judged else None
    return Expected(
        name=name,
        **scale,
        description=_SHARES[name],
        source="judge" if judged else "rule",
        declared=name not in (PLUGIN_GRADERS_PASSED, SKILL_STATEMENTS_MET),
        instrument=_versioned(JUDGE_VERSION, {seed: expects[seed] for seed in used}, judge),
    )


def _versioned(version: int, *parts: object) -> str:
    """Version 1 is left out of the hash, as it was in the first release."""
    return fingerprint(*parts) if version == 1 else fingerprint(*parts, version)


def built_in(experiment: Experiment) -> tuple[Measured, ...]:
    """`uncached_cost_usd` is there when `analysis` names it, and no check of the user's has."""
    metrics = (*METRICS, *(CONVERSATION_METRICS if experiment.conversational else ()))
    metrics += tuple(_voice_and_load(experiment))
    analysis, name = experiment.analysis, UNCACHED_COST.name
    named = (
        analysis.primary,
        *(guard.check for guard in analysis.guardrails),
        *analysis.thresholds,
    )
    if name not in named or name in _users_names(experiment):
        return metrics
    return (*metrics, UNCACHED_COST)


def _voice_and_load(experiment: Experiment) -> Iterator[Measured]:
    variants = experiment.variants.values()
    augments = [variant.augment for variant in variants if variant.augment]
    chatting = any(variant.conversational for variant in variants)
    if any(variant.stream for variant in variants) or (experiment.sets_load and chatting):
        yield FIRST_TOKEN
    if experiment.sets_load:
        yield from LOAD_METRICS
    if any(augment.reply for augment in augments):
        yield from SPEECH_METRICS
    if barging := [augment.barge_in for augment in augments if augment.barge_in]:
        yield from BARGE_IN_METRICS
        if answers := sorted({each.answer for each in barging if each.answer}):
            yield ANSWERED_INTERRUPTION.model_copy(update={"instrument": fingerprint(answers)})


def augment_checks(experiment: Experiment) -> list[Measured]:
    """The metrics that `augment` commands declare, once for each variant that does."""
    return [
        Measured(name=name, **metric.model_dump(), source="metric", instrument="built-in")
        for variant in experiment.variants.values()
        for side in (variant.augment.sides if variant.augment else ())
        for name, metric in side.metrics.items()
    ]


def applies(check: Check, seed: Seed, experiment: Experiment) -> bool:
    """False when the check skips one of the seed's tags, or rests on what the seed lacks."""
    if check.name != RIGHT_SKILLS and experiment.stops_at_choice(seed.id):
        return False
    if isinstance(check, Expected):
        expect = experiment.expectations.get(seed.id, Expect())
        if check.name == RIGHT_SKILLS:
            return expect.skills is not None
        return any(condition.check == check.name for condition in expect.conditions)
    tags = {
        check_name(tag): value.casefold() for tag, value in ({"id": seed.id} | seed.tags).items()
    }
    for tag, values in check.not_applicable.items():
        if tags.get(check_name(tag)) in {value.casefold() for value in values}:
            return False
    if any(verify.name == check.name for verify in seed.verify):
        return True
    if isinstance(check, Measured) and check.source not in (None, "human"):
        return check.source != "verify"
    if any(check.name == other.name for other in (*experiment.rules, *experiment.rubric)):
        return True
    return not any(v.name == check.name for s in experiment.seeds.values() for v in s.verify)


def _measured(check: Check, source: CheckSource, instrument: str) -> Measured:
    shared = check.model_dump(include=set(Check.model_fields))
    neutral = isinstance(check, Dimension) and check.neutral
    return Measured(**shared, source=source, instrument=instrument, declared=not neutral)
