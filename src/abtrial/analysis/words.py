"""Numbers and verdicts in words. "Not significant" is never worded as "the same"."""

import math
from collections.abc import Callable, Mapping, Sequence

from abtrial.model.checks import CheckType
from abtrial.model.comparison import Decision, Estimate, Interval
from abtrial.stats.amounts import TOLERANCE
from abtrial.stats.frequentist import ALPHA, suite_gain
from abtrial.stats.paired import Paired
from abtrial.stats.screening import reconciled
from abtrial.stats.verdict import (
    MIN_SEEDS,
    MIN_TASKS_GAINED,
    Criteria,
    Obstacle,
    Ruling,
    can_regress,
    gain_is_too_thin,
    large_loss,
    too_small_to_judge,
)
from abtrial.text import pluralize, some


def format_value(value: float | None, type: CheckType, signed: bool = False) -> str:
    """In the check's own units, as margins and thresholds are written."""
    if value is None:
        return "–"
    size = abs(value)
    if not size:
        text = "0" if type in ("positive", "score") else "0.00"
    elif type not in ("positive", "score"):
        text = f"{size:.2f}" if size >= 0.005 else f"{size:.1g}"
    elif not 1e-4 <= size < 1e9:
        text = f"{size:.1e}"
    elif size >= 1e6:
        text = f"{size / 1e6:.3g}M"
    elif size >= 1e4:
        text = f"{size / 1e3:.1f}k" if size < 1e5 else f"{size / 1e3:.0f}k"
    else:
        decimals = min(2 - math.floor(math.log10(size)), 3 if size >= 0.01 else 4)
        text = f"{size:.{max(0, decimals)}f}"
    return ("-" if value < 0 else "+" if signed and value else "") + text


def span(interval: Interval | None, type: CheckType, open_at_zero: bool = False) -> str:
    return spanned(interval, lambda end: format_value(end, type, signed=True), open_at_zero)


def spanned(interval: Interval | None, spell: Callable[[float], str], open_at_zero: bool) -> str:
    if interval is None:
        return "–"
    low, high = map(spell, interval)
    if open_at_zero:
        return f"above 0 to {high}" if interval[1] > 0 else f"{low} to below 0"
    return f"{low} to {high}"


def p_text(p: float | None) -> str:
    if p is None:
        return "–"
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def chance(share: float | None) -> str:
    """Never 0% or 100%: no sample gives certainty."""
    if share is None:
        return "–"
    return ">99%" if share > 0.99 else "<1%" if share < 0.01 else f"{share:.0%}"


def by_arm(counts: Mapping[str, int]) -> str:
    return some([f"{n:,} in {variant}" for variant, n in counts.items()], 12)


def quoted(text: str, most: int = 240) -> str:
    """Someone else's words, on one line."""
    line = " ".join(text.split())
    return f'"{line[:most]}…"' if len(line) > most else f'"{line}"'


def decision(
    ruling: Ruling, gated: Mapping[str, tuple[Estimate, Paired]], control: str, criteria: Criteria
) -> Decision:
    """Word one variant's ruling."""
    rows = [row for row, _ in gated.values()]
    primary = next((row for row in rows if row.role == "primary"), None)
    reasons = [
        _obstacle(found, *gated[found.check], control, criteria)
        for found in ruling.obstacles
        if found.check
    ]
    checks = tuple(dict.fromkeys(found.check for found in ruling.obstacles if found.check))
    more = f" (and {pluralize(len(reasons) - 1, 'more finding')})" if len(reasons) > 1 else ""
    if ruling.verdict == "invalid":
        sentence = f"Nothing can be concluded: {reasons[0]}{more}"
    elif ruling.verdict == "regression":
        sentence = reasons[0] + more
    elif primary is None:
        tested = f"No regression was found on {pluralize(len(rows), 'gated check')}"
        if not rows:
            tested = "No check is gated, so nothing was decided"
        elif not any(can_regress(paired) for _, paired in gated.values()):
            tested = "These trials are too few to show a regression"
        sentence = f"{tested}, and with no primary check nothing is shown to be as good or better"
        sentence += f"; {reasons[0]}{more}" if reasons else ""
    elif ruling.verdict == "ship":
        guarded = [row for row in rows if row is not primary]
        sentence = _shown(primary, control) + _of_guardrails(guarded)
        reasons = [_guardrail_reason(row, control) for row in guarded]
        if quality_unmeasured(rows):
            sentence += "; quality was not measured"
    elif primary.check in checks:
        sentence = reasons[0] + more
    else:
        shown = primary.superior or primary.non_inferior
        opening = f"{_shown(primary, control)}, but " if shown else ""
        sentence = f"{opening}{reasons[0]}{more}"
    return Decision(
        verdict=ruling.verdict,
        sentence=sentence + ".",
        reasons=tuple(reason + "." for reason in reasons),
        checks=checks,
        open_harm=tuple(found.check for found in ruling.obstacles if found.cause == "too_small"),
    )


def quality_unmeasured(rows: Sequence[Estimate]) -> bool:
    """Tell whether a variant's gated rows are all costs, times or counts."""
    gated = [row for row in rows if row.gated]
    return bool(gated) and all(row.type == "positive" for row in gated)


def is_loose(row: Estimate) -> bool:
    """Tell whether harm to a guardrail was neither found nor ruled out."""
    return row.role == "guardrail" and row.margin is None and not row.superior


def _of_guardrails(rows: Sequence[Estimate]) -> str:
    if loose := [row.check for row in rows if is_loose(row)]:
        return f"; harm to {some(loose, 3)} was neither found nor ruled out"
    if any(row.superior for row in rows):
        return "; every guardrail is better or within its margin"
    return "; every guardrail is within its margin" if rows else ""


def _guardrail_reason(row: Estimate, control: str) -> str:
    if is_loose(row):
        return f"no harm was found on {row.check} ({_effect(row)}), which does not rule it out"
    return _shown(row, control)


def _p(p: float | None, name: str = "p") -> str:
    return f"{name} < 0.001" if p is not None and p < 0.001 else f"{name} = {p_text(p)}"


def _effect(row: Estimate, suite: bool = False, shown: bool = False) -> str:
    """`shown` is whether the sentence says that there is a difference."""
    ends, around = row.suite_interval if suite else row.interval, "with no variance"
    if ends:
        ends, cut = reconciled(ends, row.diff or 0, shown)
        around = f"95% interval {span(ends, row.type, cut)}"
    return f"{format_value(row.diff, row.type, signed=True)}, {around}"


def _against_margin(row: Estimate) -> str:
    """The interval quoted is the one that decided, which can be wider than the table's."""
    ends = row.margin_interval
    around = f"interval {span(ends, row.type)}" if ends else "with no variance"
    return f"{format_value(row.diff, row.type, signed=True)}, {around}"


def _reach(row: Estimate) -> str:
    return "on these tasks" if row.scope == "suite" else "on tasks like these"


def _shown(row: Estimate, control: str) -> str:
    if row.margin is None:
        evidence = f"{_effect(row, shown=True)}, {_p(row.goal_p)}"
        return f"{row.variant} beats {control} at {row.check} {_reach(row)} ({evidence})"
    beyond = ", which says nothing of other tasks" if row.scope == "suite" else ""
    return (
        f"{row.variant} is no more than {row.margin:g} worse than {control} at {row.check} "
        f"{_reach(row)} ({_against_margin(row)}){beyond}"
    )


def _obstacle(
    found: Obstacle, row: Estimate, paired: Paired, control: str, criteria: Criteria
) -> str:
    check, variant = row.check, row.variant
    match found.cause:
        case "missing":
            arms = zip((control, variant), paired.whole, strict=True)
            gaps = " and ".join(f"{a.missing} of {a.planned.sum()} in {name}" for name, a in arms)
            return f"{check} lacks over 10% of an arm's planned trials ({gaps})"
        case "unpaired":
            return f"{check} has {pluralize(paired.seeds, 'seed')} scored in both arms, and needs 2"
        case "nothing_passed":
            return f"at {check}, in both arms, nothing passed; check the instrument"
        case "regressed" if row.harm:
            harm = row.harm
            return (
                f"{variant} is worse than {control} at {check} on these seeds: it lost "
                f"{pluralize(harm.lost, 'pair')} of trials and won {harm.won} (evidence "
                f"{harm.evidence:.3g}, where {harm.needed:g} is needed), most on "
                f"{some(harm.seeds, 3)}"
            )
        case "regressed":
            general = row.p_value is not None and row.p_value <= ALPHA and paired.gain < 0
            effect = f"{_effect(row, suite=True, shown=True)}, " if paired.gain < 0 else ""
            return (
                f"{variant} is worse than {control} at {check} on these seeds "
                f"({effect}{_p(row.gate_q, 'adjusted harm p')}); a loss on "
                f"tasks like these is {'shown too' if general else 'not proven'}"
            )
        case "hidden_regression" | "hidden_harm":
            hidden = "a regression" if found.cause == "hidden_regression" else "harm"
            trials = (
                pluralize(paired.missing, "missing trial") if paired.missing else "missing trials"
            )
            worst = format_value(paired.worst_case.diff, row.type, signed=True)
            return (
                f"{trials} could hide {hidden} at {check} ({format_value(row.diff, row.type, True)} as "
                f"scored, and {worst} had all that is missing gone against {variant})"
            )
        case "few_seeds":
            exact = row.margin is None and row.test != "paired_t"
            needed = max(MIN_SEEDS, criteria.fewest_differing) if exact else MIN_SEEDS
            return (
                f"{pluralize(paired.seeds, 'seed')} cannot show that {variant} meets its goal at "
                f"{check} ({_effect(row)}); that takes at least {needed}"
            )
        case "outside_margin":
            return (
                f"{variant} is not shown to be within {row.margin:g} of {control} at {check} "
                f"{_reach(row)} ({_against_margin(row)}){_no_loss_proven(row, criteria)}"
            )
        case "no_margin":
            return (
                f"{check} has no range, so without a margin nothing shows that {variant} does its "
                f"work as well as {control}"
            )
        case "too_small":
            return _too_small(row, paired, control)
        case "possible_harm":
            return (
                f"{variant} may be worse at {check} on these seeds "
                f"({_effect(row, suite=True)}, {_p(row.suite_p_harm, 'unadjusted harm p')})"
            )
        case "fragile":
            worst = format_value(paired.worst_case.diff, row.type, signed=True)
            return (
                f"{variant} meets its goal at {check} ({_effect(row, shown=row.superior)}) only if "
                f"{pluralize(paired.missing, 'missing trial')} did not go against it (then {worst})"
            )
    return _not_superior(row, paired, control, criteria)


def _too_small(row: Estimate, paired: Paired, control: str) -> str:
    loss = format_value(large_loss(paired, row.margin), row.type)
    if too_small_to_judge(paired, row.margin):
        behind = f"{row.variant} is behind {control} at {row.check}"
        behind += f" ({format_value(row.diff, row.type, signed=True)})"
    else:
        behind = f"{pluralize(paired.missing, 'missing trial')} could put {row.variant} behind "
        behind += f"{control} at {row.check}"
    return f"{behind}, and there are too few trials to rule out a loss of {loss}"


def _not_superior(row: Estimate, paired: Paired, control: str, criteria: Criteria) -> str:
    by = f" by more than {TOLERANCE:.0%}" if paired.scale.is_amount else ""
    opening = f"{row.variant} is not shown to beat {control}{by} at {row.check}"
    p = row.p_value if row.goal_p is None else row.goal_p
    if paired.gain <= 0:
        return f"{opening} ({_effect(row)}){_no_loss_proven(row, criteria)}"
    if p is None or p > criteria.p_threshold:
        return (
            f"{opening} ({_effect(row)}, {_p(p)} where {criteria.p_threshold:.3g} is needed)"
            f"{_no_loss_proven(row, criteria)}"
        )
    if gain_is_too_thin(paired):
        return (
            f"{opening} ({_effect(row)}): its gains add up to {paired.gain * paired.seeds:.2g} "
            f"tasks, where {MIN_TASKS_GAINED} are needed, since one task that breaks would "
            "cancel them"
        )
    return (
        f"{opening} ({_effect(row)}): with unequal repeats the gain must also show on these "
        f"seeds ({_p(suite_gain(paired))} where {ALPHA} is needed)"
    )


def _no_loss_proven(row: Estimate, criteria: Criteria) -> str:
    if row.constant:
        return "; the check never varied, so it cannot tell them apart"
    if (row.gain or 0) >= 0:
        return "" if row.margin else "; that does not show them to be equally good"
    if row.p_value is not None and row.p_value <= criteria.p_threshold:
        return "; the difference points the other way" if not row.margin else "; it is worse"
    return "; a general loss is not proven either"
