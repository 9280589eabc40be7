"""A comparison as Markdown, for a pull-request comment, a job summary or a Prefect artifact."""

import re
from collections.abc import Iterable, Iterator, Sequence

from abtrial.analysis.words import chance
from abtrial.model.comparison import Comparison, Estimate
from abtrial.report.summary import summarise
from abtrial.report.wording import failing_rows, failures, figures, mark
from abtrial.text import printable

# Markup and emoji codes. An underscore inside a word is no markup, so check names stay as they are.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#$!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|^[-+=]",
    re.IGNORECASE,
)
# Mentions, issue numbers and addresses are linked after unescaping; a zero-width space stops that.
_LINKED = re.compile(r"@|#(?=\d)|:(?=//)|www(?=\.)", re.IGNORECASE)
_NUMBERED = re.compile(r"^(\d+)(?=[.)](?: |$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    """One line that renders as the text it holds: no link, image, mention, tag or table cell."""
    line = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return _LINKED.sub("\\g<0>\u200b", _NUMBERED.sub(r"\1\\", line)).translate(_ENTITIES)


def markdown(comparison: Comparison) -> str:
    """The summary, with the rest folded."""
    folded = ["<details><summary>Every check</summary>", *_details(comparison), "</details>"]
    return "\n\n".join(filter(None, [*_summary(comparison), *folded])) + "\n"


def _summary(comparison: Comparison) -> Iterator[str]:
    summary = summarise(comparison).shortened(5, 3)
    if summary.lead:
        yield f"## {escape(summary.lead)}"
    yield _list(summary.night)
    for headline in summary.headlines:
        yield f"{'###' if summary.lead else '##'} {escape(headline.title)}"
        yield from map(escape, (headline.sentence, *headline.more))
    yield from (f"> **{escape(caveat)}**" for caveat in summary.caveats)
    for table in summary.tables:
        align = "".join("l" if n in table.left else "r" for n in range(len(table.headers)))
        yield _table(table.headers, (row.cells for row in table.rows), align)
        yield from map(escape, table.notes)
    for section in summary.sections:
        rest = [f"and {section.omitted} more"] if section.omitted else []
        yield f"**{escape(section.title)}**\n\n{_list([*map(str, section.lines), *rest])}"
    for step in summary.commands:  # an indented block can hold any text
        yield f"{escape(step.why)}:\n\n    {' '.join(printable(step.command).split())}"


def _details(comparison: Comparison) -> Iterator[str]:
    yield f"## abtrial: {escape(comparison.experiment or comparison.source)}"
    if comparison.hypothesis:
        yield f"Hypothesis: {escape(comparison.hypothesis)}"
    for variant, decision in comparison.decisions.items():
        yield f"### {escape(variant)} against {escape(comparison.control)}: {decision.verdict}"
        yield escape(decision.sentence)
        yield _list(decision.other_reasons)
        if decision.next_step:
            yield f"What would settle it: {escape(decision.next_step)}"
        rows = [row for row in comparison.rows if row.variant == variant]
        yield _table(
            ["Check", comparison.control, variant, *_COLUMNS], map(_cells, rows), "lrrrlrrrl"
        )
    sections = {
        "Thresholds": [f"{bound.status}: {bound.sentence}" for bound in comparison.thresholds],
        "Failures": [failures(row, comparison.control) for row in failing_rows(comparison)],
        "Reasons for doubt": [*comparison.warnings, *comparison.differences],
    }
    yield from (f"**{title}**\n\n{_list(items)}" for title, items in sections.items() if items)
    yield _table(
        ["Variant", "Planned", "Finished", "Lost", "Retried", "Disputed", "Endings"],
        (
            [
                *(variant, n.planned, n.finished, n.lost, n.retried, n.disputed),
                ", ".join(f"{times} {ending}" for ending, times in n.endings.items()),
            ]
            for variant, n in comparison.trial_counts.items()
        ),
        "lrrrrrl",
    )
    yield (
        f"Source: {escape(comparison.source or comparison.run_id or 'unnamed')}. Differences are "
        "variant minus control, paired by seed. These tables speak of tasks like the seeds, with "
        "unadjusted intervals. n.s. is not significant, which does not mean equal, and ! is worse "
        "on exactly these seeds."
    )


_COLUMNS = ("Difference", "95% interval", "p", "Adjusted p", "Chance to beat", "Mark")


def _cells(row: Estimate) -> list[object]:
    check = f"{row.check} ({row.role})" if row.gated else row.check
    return [check, *figures(row), chance(row.chance_to_beat), mark(row)]


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    def line(cells: Sequence[object]) -> str:
        # No block starts inside a cell, so a number's sign needs no escape.
        texts = (re.sub(r"^\\(?=[-+=])", "", escape(str(cell))) for cell in cells)
        return f"| {' | '.join(texts)} |"

    body = [line(row) for row in rows]
    rule = "|" + "|".join("---:" if side == "r" else ":---" for side in align) + "|"
    return "\n".join([line(header), rule, *body]) if body else ""
