"""A comparison's one story, which terminal, HTML, Markdown, Prefect and webhook all tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from abtrial.analysis.words import chance, format_value, is_loose, quality_unmeasured
from abtrial.explain.activation import HEADERS, activation_table
from abtrial.model.comparison import (
    BehaviourDifference,
    Comparison,
    Estimate,
    NextStep,
    Verdict,
)
from abtrial.model.section import Line, Section
from abtrial.report import latency
from abtrial.report.night import night_commands, night_lines, night_title
from abtrial.report.wording import change, finding, focus, mean, risk, tone, with_p
from abtrial.text import pluralize, some

MAX_ROWS = 12
"""Of checks, when none is gated."""
MAX_DETAILED = 3
"""With more variants than this, only a verdict that calls for action gets a sentence."""


class Headline(NamedTuple):
    variant: str
    verdict: Verdict
    title: str
    """`Verdict on NAME: WORD`, which scripts match."""
    sentence: str
    more: Sequence[str]


class SummaryRow(NamedTuple):
    cells: Sequence[str]
    tone: str = ""


class SummaryTable(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[SummaryRow]
    notes: Sequence[str] = ()
    left: Sequence[int] = (0,)
    """The columns that hold words."""


@dataclass(frozen=True)
class Summary:
    lead: str
    """A night's outcome or, with several variants or none, what the table comes to."""
    night: Sequence[str]
    """The reasons for that outcome."""
    headlines: Sequence[Headline]
    caveats: Sequence[str]
    tables: Sequence[SummaryTable]
    sections: Sequence[Section]
    commands: Sequence[NextStep]

    def shortened(self, most: int, warnings: int) -> "Summary":
        """A verdict, its caveats and a broken threshold are never left out."""
        limits = {"warnings": warnings, "thresholds": 1000}
        sections = [each.shortened(limits.get(each.kind, most)) for each in self.sections]
        return replace(self, sections=sections)


def summarise(comparison: Comparison) -> Summary:
    c, steps = comparison, list(comparison.next_steps)
    if c.night and c.night[0].outcome != "passed":  # a night that failed is not to be released
        steps = [step for step in steps if "--release" not in step.command]
    sections = [*_thresholds(c)]
    if variant := _subject(c):
        sections += [*_failures(c, variant), *_others(c, variant), *_features(c, variant)]
        sections += _changes(c, variant)
    sections.append(Section("between", "Also different between the runs", _lines(c.differences)))
    sections.append(Section("warnings", "Reasons for doubt", _lines(c.warnings)))
    tables = [_main_table(c)]
    if c.activation:
        cells, legend = activation_table(c.activation)
        unknown = any(row.unknown for row in c.activation)
        tables.append(
            SummaryTable(HEADERS, [*map(SummaryRow, cells)], [legend] if unknown else [], (0, 1))
        )
    for name in [*latency.measures(c.latency)][:1] if latency.matters(c) else ():
        headers, *waits = latency.table(c.latency, name)
        tables.append(SummaryTable(headers, [*map(SummaryRow, waits)], [latency.LEGEND]))
    return Summary(
        lead=night_title(c.night, c.rehearsal) if c.night else _lead(c),
        night=[*night_lines(c.night), *([_lead(c)] if c.night and c.ranking else [])],
        headlines=[_headline(c, variant) for variant in _in_order(c)],
        caveats=c.caveats,
        tables=[table for table in tables if table.rows],
        sections=[section for section in sections if section.lines],
        commands=steps[:1]
        + [step for step in steps[1:] if "abtrial run" in step.command]
        + night_commands(c),
    )


def plain_lines(summary: Summary) -> Iterator[str]:
    """For a message that has no tables."""
    yield from filter(None, [summary.lead, *summary.night])
    for headline in summary.headlines:
        yield from filter(None, (headline.title, headline.sentence, *headline.more))
    yield from summary.caveats
    for table in summary.tables[:1]:
        for name, *cells in (row.cells for row in table.rows):
            pairs = zip(table.headers[1:], cells, strict=True)
            yield f"{name}: {'; '.join(f'{header} {cell}' for header, cell in pairs if cell)}"
    for section in summary.sections:
        yield f"{section.title}: {'; '.join(map(str, section.lines))}"
    yield from (f"{step.why}: {step.command}" for step in summary.commands)


def _lines(texts: Sequence[str]) -> list[Line]:
    return [Line(text) for text in texts]


def _in_order(c: Comparison) -> list[str]:
    return [rank.variant for rank in c.ranking if rank.variant != c.control] or [*c.variants]


def _subject(c: Comparison) -> str | None:
    """The variant that is explained: the worst that regressed, or else the best."""
    regressed = [name for name in _in_order(c) if c.verdicts[name] == "regression"]
    return regressed[-1] if regressed else next(iter(_in_order(c)), None)


def _lead(c: Comparison) -> str:
    if not c.variants:
        return f"There is one variant, {c.control}, so this is a description with no verdict."
    if not c.ranking:
        return ""
    best, *others = c.ranking
    alike = [rank.variant for rank in others if rank.behind_best is False]
    lead = f"{best.variant} ranks first at {next(iter(c.checks))}"
    if alike:
        return f"{lead}, but {some(alike, 4)} cannot be told from it."
    return f"{lead}, clearly ahead of every arm with a valid result."


def _headline(c: Comparison, variant: str) -> Headline:
    decision = c.decisions[variant]
    kinds = {"rehearsal": c.rehearsal, "post hoc": c.post_hoc}
    labels = ", ".join(kind for kind, applies in kinds.items() if applies)
    title = f"Verdict on {variant}: {decision.verdict.upper()}{f' ({labels})' if labels else ''}"
    sentence = _sentence(c, variant)
    more = [decision.sentence] if decision.verdict == "inconclusive" else []
    if decision.next_step:
        more.append(f"What would settle it: {decision.next_step}")
    crowded = len(c.variants) > MAX_DETAILED and variant != _subject(c)
    if crowded and decision.passes_gate:
        sentence, more = "", []
    return Headline(variant, decision.verdict, title, sentence, more)


def _sentence(c: Comparison, variant: str) -> str:
    """With no figures, but for an invalid verdict, which needs its exact reason."""
    decision, row = c.decisions[variant], focus(c, variant)
    found = row.reading.finding
    if decision.verdict == "regression":
        said = f"{variant} is worse than {c.control} at {some(decision.checks, 3)}"
        return f"{said} on these {pluralize(row.paired_seeds, 'task')}."
    if decision.verdict == "ship":
        reach = "tasks like these" if row.reading.scope == "tasks" else "these tasks"
        claim = "is better than" if found == "better" else "is within the margin of"
        claim = "is equivalent to" if decision.outcome == "equivalent" else claim
        own = [each for each in c.rows if each.variant == variant]
        loose = [each.check for each in own if is_loose(each)]
        rest = f" Harm to {some(loose, 3)} was neither found nor ruled out." if loose else ""
        if quality_unmeasured(own):
            rest += " Quality was not measured, so it may simply do less."
        return f"{variant} {claim} {c.control} at {row.check}, on {reach}.{rest}"
    if decision.verdict == "invalid":
        return decision.sentence
    if decision.doubtful_trials:
        return f"The result for {variant} rests on doubtful scores of {some(decision.checks, 3)}."
    if decision.open_harm:
        return f"{variant} may be worse than {c.control} at {some(decision.open_harm, 3)}."
    if decision.outcome == "no_harm_seen":
        return f"No harm was seen from {variant}, and no gain was looked for."
    if row.role != "primary":
        return f"Nothing was decided about {variant}."
    if found == "within_margin" and row.margin is None:
        return f"{variant} and {c.control} differ too little at {row.check} to count."
    if found != "unclear":
        looks = "better" if found == "better" else "no worse"
        return f"{variant} looks {looks} at {row.check}, but doubts remain."
    goal = "better than" if row.margin is None else "as good as"
    return f"These trials do not show that {variant} is {goal} {c.control} at {row.check}."


def _main_table(c: Comparison) -> SummaryTable:
    if not c.variants:
        return _means(c)
    if len(c.variants) == 1:
        return _checks(c)
    return _ranking(c) if c.ranking else _unranked(c)


def _unranked(c: Comparison) -> SummaryTable:
    """Show each variant on the first check, when none has a valid result to rank."""
    check = next(iter(c.checks))
    estimates = [c.row(variant, check) for variant in c.variants]
    rows = [SummaryRow((f"{c.control} (control)", mean(estimates[0], control=True), "", ""))]
    rows += [SummaryRow((row.variant, mean(row), change(row), finding(row))) for row in estimates]
    return SummaryTable(("Variant", check, "Change (95% range)", "Finding"), rows, left=(0, 2, 3))


def _checks(c: Comparison) -> SummaryTable:
    [variant] = c.variants
    rows = [row for row in c.rows if row.gated]
    measured = [row for row in c.rows if row.diff is not None]
    notes = [*_odds(rows[0])] if rows else []
    if not rows:
        rows = sorted(measured, key=lambda row: row.reading.finding != "differs")[:MAX_ROWS]
    elif not c.analysis.primary:
        rows = [
            row for row in rows if row.diff is not None or row.check in c.decisions[variant].checks
        ]
    cells = [
        SummaryRow((r.check, mean(r, control=True), mean(r), change(r), finding(r)), tone(r))
        for r in rows
    ]
    return SummaryTable(
        ("Check", c.control, variant, "Change (95% range)", "Finding"), cells, notes, (0, 3, 4)
    )


def _odds(row: Estimate) -> Iterator[str]:
    if row.role == "primary" and row.chance_to_beat is not None:
        yield (
            f"Chance to Beat at {row.check}: {chance(row.chance_to_beat)}. Risk to Ship "
            f"{risk(row.risk_to_ship, row)}, Risk to Keep {risk(row.risk_to_keep, row)}."
        )


def _ranking(c: Comparison) -> SummaryTable:
    check, rows = next(iter(c.checks)), []
    for number, rank in enumerate(c.ranking):
        standing = {True: "behind", False: "cannot be told", None: "invalid"}[rank.behind_best]
        standing = standing if number else "the best"
        if rank.variant == c.control:
            own = mean(c.row(c.variants[0], check), control=True)
            rows.append(SummaryRow((f"{c.control} (control)", own, "", "", standing)))
        else:
            row = c.row(rank.variant, check)
            rows.append(
                SummaryRow((row.variant, mean(row), change(row), finding(row), standing), tone(row))
            )
    headers = ("Variant", check, "Change (95% range)", "Finding", "From the best")
    return SummaryTable(headers, rows, [*_odds(c.row(_in_order(c)[0], check))], (0, 2, 3, 4))


def _means(c: Comparison) -> SummaryTable:
    rows = [
        SummaryRow(
            (
                a.check,
                format_value(a.mean, c.checks[a.check].type),
                *map(str, (a.seeds, a.trials, a.missing)),
            )
        )
        for a in c.arms
        if a.trials or a.check == c.analysis.primary
    ]
    return SummaryTable(("Check", "Mean", "Seeds", "Trials", "Missing"), rows)


def _thresholds(c: Comparison) -> Iterator[Section]:
    """One that held is no news beside a regression."""
    shown = [
        f"{bound.status}: {bound.sentence}"
        for bound in c.thresholds
        if bound.status != "passed"
        or (c.verdicts.get(bound.variant) != "regression" and not c.ranking)
    ]
    yield Section("thresholds", "Thresholds", _lines(shown))


def _failures(c: Comparison, variant: str) -> Iterator[Section]:
    row = focus(c, variant)
    if row.type in ("positive", "score") and not row.regressed:
        return
    losses = sorted(row.losses, key=lambda loss: (-loss.failed / loss.trials, -loss.trials))
    lines = [
        Line(f"{failed} of {trials}", [loss.seed for loss in alike])
        for (failed, trials), alike in groupby(losses, lambda loss: (loss.failed, loss.trials))
    ]
    if row.harm and not lines and row.harm.seeds:
        lines = [Line("in chases", row.harm.seeds)]
    verb = "failed" if row.type == "binary" else "did worse at"
    yield Section("failures", f"Where {variant} {verb} {row.check}", lines)


def _others(c: Comparison, variant: str) -> Iterator[Section]:
    own = [row for row in c.rows if row.variant == variant]
    if len(c.variants) == 1 and not any(row.gated for row in own):
        return  # the table has them
    tested = [row for row in own if not row.gated and row.diff is not None]
    differing = [row for row in tested if row.reading.finding == "differs"]
    lines, named = [], set[str]()
    for row in sorted(differing, key=lambda r: (c.checks[r.check].source == "metric", r.reading.p)):
        if row.check not in named:
            named |= {*row.reading.mirrors}
            same = f" (mirrors {some(row.reading.mirrors, 1)})" if row.reading.mirrors else ""
            moved = f"{mean(row, control=True)} → {mean(row)}"
            lines.append(Line(row.check, figures=with_p(moved, row.reading.p) + same))
    whose = f" for {variant}" if len(c.variants) > 1 else ""
    title = (
        f"What else differs{whose} on these tasks (allowing for {pluralize(len(tested), 'check')})"
    )
    yield Section("others", title, lines)


def _features(c: Comparison, variant: str) -> Iterator[Section]:
    own = [feature for feature in c.features if feature.variant == variant]
    if differing := [feature for feature in own if feature.differs]:
        tested = pluralize(c.features_tested[variant], "behaviour")
        title = f"What {variant} did differently on these tasks (allowing for {tested})"
        yield Section("features", title, [*map(feature_line, differing)])
    else:
        title = f"Leads on what {variant} did differently, possibly chance"
        yield Section("leads", title, [*map(feature_line, own)])


def feature_line(feature: BehaviourDifference) -> Line:
    moved = " → ".join(f"{n}/{of}" for n, of in (feature.control_count, feature.variant_count))
    said = with_p(moved, feature.p if feature.differs else None)
    return Line(feature.what, examples=feature.examples, figures=said)


def _changes(c: Comparison, variant: str) -> Iterator[Section]:
    if not (changes := c.changes.get(variant)) or c.differences:
        return
    lines = []
    for status, alike in groupby(sorted(changes.files, key=lambda f: f.status), lambda f: f.status):
        paths = [file.path for file in alike if not file.path.startswith("(")]
        lines += [f"{status} {some(paths, 1)}"] if paths else []
    trees = ("plugins:", "overlay:", "workspace:", "dockerfile:", "skills:") if lines else ()
    lines += [line for line in changes.settings if not line.startswith(trees)]
    yield Section("changes", f"What changed from {c.control} to {variant}", _lines(lines))
