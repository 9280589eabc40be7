"""What every rendering says about a row of a comparison."""

import math
from functools import partial

from abtrial.analysis.words import format_value, p_text, span, spanned
from abtrial.model.comparison import Comparison, Estimate
from abtrial.stats.amounts import TOLERANCE
from abtrial.text import pluralize, some


def figures(row: Estimate) -> list[str]:
    """The columns that every table has: both means, the difference, its interval and p-values."""
    return [
        format_value(row.control_mean, row.type),
        format_value(row.variant_mean, row.type),
        format_value(row.diff, row.type, signed=True),
        span(row.interval, row.type),
        p_text(row.p_value),
        p_text(row.p_adjusted),
    ]


def focus(comparison: Comparison, variant: str) -> Estimate:
    """The row that a variant's story is about: the first that regressed, or else the first."""
    own = [row for row in comparison.rows if row.variant == variant]
    return next((row for row in own if row.regressed), own[0])


def mean(row: Estimate, control: bool = False) -> str:
    """A pass rate is a count, or a percentage where seeds have unequal numbers of trials."""
    value, trials = row.variant_mean, row.variant_trials
    if control:
        value, trials = row.control_mean, row.control_trials
    if row.type != "binary" or value is None:
        return format_value(value, row.type)
    if trials % row.paired_seeds == 0 and math.isclose(value * trials, round(value * trials)):
        return f"{round(value * trials):,}/{trials:,}"
    return f"{value:.0%}" if 0.01 <= value <= 0.99 or value in (0, 1) else f"{value:.2%}"


def _points(share: float) -> str:
    points = 100 * share
    return "0" if not points else f"{points:+.0f}" if abs(points) >= 1 else f"{points:+.1g}"


def change(row: Estimate) -> str:
    """The difference, with the interval of its finding."""
    if row.diff is None:
        return "–"
    spell = _points if row.type == "binary" else partial(format_value, type=row.type, signed=True)
    said, reading = spell(row.diff) + (" points" if row.type == "binary" else ""), row.reading
    if reading.interval is None:
        return said
    return f"{said} ({spanned(reading.interval, spell, reading.open_at_zero)})"


def with_p(text: str, p: float | None) -> str:
    return text if p is None else f"{text}, p {p_text(p).replace('<', '< ')}"


def finding(row: Estimate) -> str:
    reading, harm = row.reading, row.harm
    if row.diff is None:
        return "not measured"
    if reading.finding == "worse" and harm:
        evidence = f"evidence {harm.evidence:.3g}, needed {harm.needed:g}"
        return f"worse: lost {pluralize(harm.lost, 'pair')}, won {harm.won}; {evidence}"
    if row.margin is not None and reading.finding != "worse":
        size = f"{100 * row.margin:g}-point" if row.type == "binary" else f"{row.margin:g}"
        within = reading.finding == "within_margin"
        return f"within the {size} margin" if within else f"unclear against the {size} margin"
    if reading.finding == "within_margin":
        return f"differs by under {TOLERANCE:.0%}"
    if row.constant:
        return "never varied"
    return with_p(reading.finding, reading.p)


def tone(row: Estimate) -> str:
    """`good`, `bad`, or empty where nothing is shown or nobody said which way is good."""
    if row.reading.finding == "differs" and not row.direction_assumed:
        return "good" if (row.gain or 0) > 0 else "bad"
    return {"worse": "bad", "better": "good", "within_margin": "good"}.get(row.reading.finding, "")


def risk(value: float | None, row: Estimate) -> str:
    """A risk far below the interval's own precision is shown as a bound."""
    low, high = row.credible_interval or (0, 0)
    floor = 0.01 if row.type not in ("positive", "score") else float(f"{(high - low) / 100:.0e}")
    return f"<{floor:g}" if value is not None and value < floor else format_value(value, row.type)


def mark(row: Estimate) -> str:
    """The released column, which follows the adjusted p for tasks like these."""
    if row.regressed and row.mark != "worse":
        return "n.s. !"
    if row.direction_assumed and row.significant:
        return row.moved
    short = {"not significant": "n.s.", "no estimate": "–"}
    return "const." if row.constant else short.get(row.mark, row.mark)


def failing_rows(comparison: Comparison) -> list[Estimate]:
    """The rows with failures that are worth reading, whatever the p-value."""
    return [row for row in comparison.rows if row.only_failures or row.broken_seeds]


def failures(row: Estimate, control: str, name_seeds: bool = True) -> str:
    said = []
    if only := row.only_failures:
        other = row.variant if only.arm == control else control
        said.append(
            f"{only.arm} failed {row.check} in {only.failed:,} of {pluralize(only.trials, 'trial')}"
            f" and {other} in none{f', on {some(only.seeds)}' if name_seeds else ''}."
        )
    if row.broken_seeds:
        said.append(
            f"On {some(row.broken_seeds)}, {control} always passed {row.check} and {row.variant}"
            " never did."
        )
    return " ".join(said)
