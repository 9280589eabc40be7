"""What a reader should know before trusting a verdict: warnings, and the judge's agreement."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from abtrial.analysis.choices import roles
from abtrial.analysis.dataset import Dataset, Pairs
from abtrial.analysis.words import format_value, quoted
from abtrial.model.comparison import Agreement, Comparison, Estimate
from abtrial.model.stored import StoredRun, StoredTrial
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.scoring.witnesses.offered import tool_warnings
from abtrial.stats.frequentist import kappa, rates_differ
from abtrial.stats.paired import Paired
from abtrial.stats.verdict import Criteria, can_regress
from abtrial.text import pluralize, some


def design_warnings(
    data: Dataset, pairs: Pairs, rows: Mapping[tuple[str, str], Estimate], criteria: Criteria
) -> Iterator[str]:
    gated = {row.check for row in rows.values() if row.gated}
    for variant in data.treatments:
        own = {check: pairs[variant, check] for check in data.checks}
        yield from _unequal(variant, data.control, own)
        blind = [c for c in own if c in gated and own[c].seeds > 1 and not can_regress(own[c])]
        if blind:
            yield f"{variant} has too few trials ever to show a regression at {some(blind)}."
        for check in (check for check in own if check in gated and own[check].seeds > 1):
            yield from _gated(rows[variant, check], own[check], data.control, criteria)
    watched = [name for name, check in data.checks.items() if check.source != "metric"]
    if flat := [
        name for name in data.checks if name in {*gated, *watched} and data.is_constant(name)
    ]:
        yield (
            f"Never varied in any trial of any variant: {some(flat, 12)}. Such a check names no "
            "winner; see that it can give another value."
        )


def _unequal(variant: str, control: str, pairs: Mapping[str, Paired]) -> Iterator[str]:
    for paired in pairs.values():
        ours, theirs = (arm.planned[paired.kept] for arm in paired.whole)
        lean = int((ours > theirs).sum()) - int((ours < theirs).sum())
        if 2 * abs(lean) > paired.seeds:
            fewer, more = (variant, control) if lean > 0 else (control, variant)
            yield (
                f"{fewer} has fewer repeats than {more} on most seeds. The p-value is then too "
                "ready to find a difference, so `ship` also needs a gain on exactly these seeds."
            )


def _gated(row: Estimate, paired: Paired, control: str, criteria: Criteria) -> Iterator[str]:
    needed = criteria.fewest_differing
    if row.p_threshold and row.test != "paired_t" and 0 < paired.differing < needed:
        yield (
            f"{row.variant} and {control} differ at {row.check} on "
            f"{pluralize(paired.differing, 'seed')}. Fewer than {needed} differing seeds can never "
            f"reach p ≤ {criteria.p_threshold:.3g}."
        )
    if paired.missing and not any(arm.too_many_missing for arm in paired.whole):
        lost, kept = (
            format_value(each.diff, row.type, True) for each in (paired.worst_case, paired)
        )
        yield (
            f"{row.check} is missing in {pluralize(paired.whole[0].missing, 'trial')} of {control} and "
            f"{paired.whole[1].missing} of {row.variant}. The difference is {kept} without them, "
            f"and {lost} had they all gone against {row.variant}."
        )
    if row.margin and not paired.scale.levels:
        yield (
            f"A margin on {row.check} is weak against rare runaway values. Also gate a binary "
            "check, such as whether a trial went over budget; or, if this one has fixed levels, "
            "declare them."
        )


def agreement(stored: StoredRun, variants: Sequence[str]) -> Iterator[Agreement]:
    arms = {variant: stored.of(variant).trials for variant in variants}
    for dimension in stored.run.experiment.rubric:
        check = dimension.name
        for against, readings in ((dimension.twin, _with_rule), ("human", _with_reviewer)):
            for variant, trials in arms.items():
                if against and (pairs := readings(trials, check)):
                    yield Agreement(
                        check=check,
                        against=against,
                        variant=variant,
                        trials=len(pairs),
                        agreed=sum(a == b for a, b in pairs),
                        kappa=kappa(pairs),
                    )


def _with_rule(trials: Sequence[StoredTrial], check: str) -> list[tuple[object, object]]:
    """Reconciliation decides what counts as agreeing, where the two scales differ."""
    twins = [twin for trial in trials for twin in trial.twins if twin.check == check]
    return [(twin.rule, twin.rule if twin.agree else twin.judge) for twin in twins]


def _with_reviewer(trials: Sequence[StoredTrial], check: str) -> list[tuple[object, object]]:
    both = [trial for trial in trials if check in trial.measured and check in trial.reviewed]
    return [(trial.reviewed[check], trial.measured[check]) for trial in both]


def run_warnings(comparison: Comparison, stored: StoredRun) -> Iterator[str]:
    control = comparison.control
    base = {(a.check, a.against): a for a in comparison.agreement if a.variant == control}
    for own in comparison.agreement:
        other = base.get((own.check, own.against))
        if other and rates_differ(own.agreed, own.trials, other.agreed, other.trials):
            whom = "reviewers" if own.against == "human" else own.against
            yield (
                f"The judge's {own.check} agrees with {whom} in {own.agreed} of "
                f"{pluralize(own.trials, 'trial')} of {own.variant}, but {other.agreed} of "
                f"{other.trials} of {control}. An error that depends on the variant does not "
                "cancel: read the disputed trials."
            )
    yield from tool_warnings([t.flags for t in stored.trials if t.ending in SCORED_ENDINGS])
    for check, measured in comparison.checks.items():
        if measured.source == "metric" or check in roles(comparison.checks, comparison.analysis):
            continue  # A gated check's errors stand beside the verdict.
        errors = [trial.errors[check] for trial in stored.trials if check in trial.errors]
        if errors and not any(check in trial.values for trial in stored.trials):
            commonest = quoted(Counter(errors).most_common(1)[0][0])
            yield f"{check} gave no value in any trial. Most often: {commonest}"
