"""The whole comparison in the terminal, as `compare --all` prints it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console

from abtrial.analysis.choices import direction_assumed
from abtrial.analysis.words import chance, format_value, p_text, span
from abtrial.model.comparison import Arm, Comparison, Estimate
from abtrial.report.terminal import grid, heading, say, section
from abtrial.report.wording import figures, mark, risk
from abtrial.stats.posterior import MIN_DIFFERING
from abtrial.text import pluralize, some

_LEGEND = (
    "These figures speak of tasks like these seeds, and the findings above may speak of exactly "
    "these. Diff is variant minus control. The interval and p are unadjusted. Adj. p is corrected "
    "for the whole table and sets the mark; n.s. is not significant, which does not mean the same. "
    "! worse on exactly these seeds, * primary, + guardrail, ↓ lower is better, ? direction "
    "assumed."
)


def print_every_check(console: Console, comparison: Comparison) -> None:
    title = ": ".join(filter(None, (comparison.experiment, comparison.source)))
    heading(console, f"{title} (rehearsal)" if comparison.rehearsal else title)
    if comparison.hypothesis:
        say(console, f"Hypothesis: {comparison.hypothesis.strip()}")
    for line in _trials(comparison):
        say(console, line, "dim")
    for variant, decision in comparison.decisions.items():
        rows = [row for row in comparison.rows if row.variant == variant]
        heading(console, f"{variant} against {comparison.control}")
        for line in (decision.sentence, *decision.other_reasons):
            say(console, line, hang=2)
        if decision.next_step:
            say(console, f"What would settle it: {decision.next_step}", hang=2)
        if other := comparison.undisputed.get(variant):
            say(console, f"With the second reading of each doubtful score: {other.verdict}.")
        _tests(console, rows)
        _posteriors(console, rows)
        console.print()
        for line in _details(rows, comparison.control):
            say(console, line, hang=2)
    if comparison.variants:
        console.print()
        say(console, _LEGEND, "dim")
    else:
        _arms(console, comparison, comparison.arms)
    _agreement(console, comparison)
    section(
        console, "Every threshold", [f"{b.status}: {b.sentence}" for b in comparison.thresholds]
    )


def _trials(comparison: Comparison) -> Iterator[str]:
    for variant, counts in comparison.trial_counts.items():
        facts = {name: n for name, n in counts.endings.items() if name != "completed"}
        facts |= {
            "lost": counts.lost,
            "retried": counts.retried,
            "not judged": counts.judge_errors,
            "disputed": counts.disputed,
        }
        rest = "".join(f", {n} {name}" for name, n in facts.items() if n)
        is_control = variant == comparison.control and comparison.variants
        name = f"{variant} (control)" if is_control else variant
        yield f"{name}: {counts.finished} of {pluralize(counts.planned, 'trial')} finished{rest}"


def _label(row: Estimate) -> str:
    signs = {"primary": "*", "guardrail": "+"}.get(row.role, "")
    return f"{row.check} {signs}{_direction(row.better, row.direction_assumed)}".strip()


def _direction(better: str, assumed: bool) -> str:
    arrow = "↓" if better == "lower" else ""
    return f"{arrow}?" if assumed else arrow


def _tests(console: Console, rows: Sequence[Estimate]) -> None:
    grid(
        console,
        ("Check", "Seeds", "Control", "Variant", "Diff", "95% interval", "p", "Adj. p", "Mark"),
        ((_label(row), str(row.paired_seeds), *figures(row), mark(row)) for row in rows),
    )


def _posteriors(console: Console, rows: Sequence[Estimate]) -> None:
    if shown := [row for row in rows if row.bayes_method]:
        grid(
            console,
            ("Check", "Chance to Beat", "95% credible", "Risk to Ship", "Risk to Keep", "Method"),
            (
                (
                    _label(row),
                    chance(row.chance_to_beat),
                    span(row.credible_interval, row.type),
                    risk(row.risk_to_ship, row),
                    risk(row.risk_to_keep, row),
                    (row.bayes_method or "").partition(" (")[0],
                )
                for row in shown
            ),
        )
    fallbacks: dict[str, list[str]] = {}
    for row in shown:
        if reason := (row.bayes_method or "").partition(" (")[2][:-1]:
            fallbacks.setdefault(reason, []).append(row.check)
    for reason, checks in fallbacks.items():
        remedy = " `abtrial compare` fits them." if reason.startswith("PyMC") else ""
        say(console, f"Closed form for {some(checks, 3)}: {reason}.{remedy}", "dim")
    rest = [row for row in rows if not row.bayes_method]
    if few := [row.check for row in rest if row.seeds_better + row.seeds_worse < MIN_DIFFERING]:
        why = f"fewer than {MIN_DIFFERING} seeds differ"
        say(console, f"No Bayesian columns, as {why}: {some(few, 40)}.", "dim")
    if even := [row.check for row in rest if row.check not in few]:
        say(console, f"No Bayesian columns, as all seeds moved alike: {some(even, 40)}.", "dim")


def _details(rows: Sequence[Estimate], control: str) -> Iterator[str]:
    """Seeds that moved on a check that matters, and every failure that only one arm had."""
    anything_gated = any(row.gated for row in rows)
    for row in rows:
        said = []
        if row.gated and row.p_value is not None:
            said.append(
                f"On these seeds alone: {span(row.suite_interval, row.type)}, "
                f"adjusted harm p {p_text(row.gate_q)}."
            )
        if row.p_threshold is not None:
            said.append(f"The verdict needs raw p ≤ {row.p_threshold:.3g}.")
        if row.mark_disagrees:
            said.append("The mark, which follows the adjusted p, disagrees.")
        if row.non_inferior is not None:
            said.append(f"Margin {row.margin:g}: {'shown' if row.non_inferior else 'not shown'}.")
        if failures := row.only_failures:
            other = row.variant if failures.arm == control else control
            said.append(
                f"{failures.arm} failed {failures.failed} of {pluralize(failures.trials, 'trial')} and "
                f"{other} none ({some(failures.seeds, 12)})."
            )
        if row.broken_seeds:
            said.append(f"From all passing to all failing: {some(row.broken_seeds, 12)}.")
        if row.gated or row.significant or not anything_gated:
            moves = ("Better", "Worse")
            if row.direction_assumed:
                moves = ("Higher", "Lower") if row.better == "higher" else ("Lower", "Higher")
            for word, seeds in zip(moves, (row.better_seeds, row.worse_seeds), strict=True):
                if seeds:
                    said.append(f"{word} on {pluralize(len(seeds), 'seed')} ({some(seeds, 4)}).")
            if (k := row.pass_k) and k.k > 1:
                said.append(f"pass^{k.k} {k.control:.2f} → {k.variant:.2f}.")
        if row.dropped_seeds and (row.gated or said):
            said.append(f"Dropped, unmatched: {some(row.dropped_seeds)}.")
        if said:
            yield f"{row.check}: {' '.join(said)}"


def _arms(console: Console, comparison: Comparison, arms: Sequence[Arm]) -> None:
    grid(
        console,
        ("Check", "Seeds", "Trials", "Missing", "Mean", "pass^1, pass^2, ..."),
        (
            (
                f"{arm.check} {_direction(check.better, direction_assumed(check))}".strip(),
                str(arm.seeds),
                str(arm.trials),
                str(arm.missing),
                format_value(arm.mean, check.type),
                " ".join(f"{share:.3f}" for share in arm.pass_k[:6]),
            )
            for arm, check in ((arm, comparison.checks[arm.check]) for arm in arms)
        ),
    )


def print_parts(console: Console, comparison: Comparison) -> None:
    """What `--by` and `--where` asked for."""
    for part in comparison.slices:
        title = f"{part.tag} = {part.value}"
        for variant, rows in groupby(part.rows, lambda row: row.variant):
            heading(console, f"{title}: {variant} against {comparison.control} (exploratory)")
            _tests(console, list(rows))
        if not part.rows:
            heading(console, title)
            _arms(console, comparison, part.arms)
    for where, found in groupby(comparison.conditionals, lambda each: each.where):
        heading(console, f"Where {where} was true (description only)")
        caution = "Variants affect which trials these are, so the arms are not comparable."
        say(console, caution, "dim")
        grid(
            console,
            ("Check and variant", "Trials", "Mean", "Mean of all trials"),
            (
                (
                    f"{each.check}, {each.variant}",
                    f"{each.trials} of {each.of_trials}",
                    format_value(each.mean, comparison.checks[each.check].type),
                    format_value(each.overall_mean, comparison.checks[each.check].type),
                )
                for each in found
            ),
        )


def _agreement(console: Console, comparison: Comparison) -> None:
    """A line for each pair of instruments, with the arms side by side."""
    lines = [
        f"{check} with {'reviewers' if against == 'human' else against}: "
        + "; ".join(
            f"{a.variant} {a.agreed}/{a.trials}" + ("" if a.kappa is None else f", κ {a.kappa:.2f}")
            for a in found
        )
        for (check, against), found in groupby(comparison.agreement, lambda a: (a.check, a.against))
    ]
    section(console, "The judge's agreement", lines)
