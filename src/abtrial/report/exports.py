"""Results for other programs: CSV that a spreadsheet never runs, and JUnit XML for CI."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from abtrial.analysis.gate import Gate
from abtrial.analysis.words import format_value, p_text, span
from abtrial.model.comparison import Comparison
from abtrial.text import printable

# Where the locale's separator is a semicolon or a tab, a cell also starts after one of those.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[^\S\t\n]*\"*[=+\-@＝＋－＠])")


def cell(value: object) -> str:
    """Numbers stay numbers. Text that would be read as a formula gets an apostrophe."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return _FORMULA.sub("'", printable(value)) if isinstance(value, str) else str(value)


def csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(cell, values))
    return line.getvalue()


_ESTIMATES = (
    "variant check role type better paired_seeds control_mean variant_mean diff test p_value "
    "p_adjusted mark suite_p_harm gate_q margin non_inferior seeds_better seeds_worse "
    "chance_to_beat risk_to_ship risk_to_keep bayes_method note"
)
_INTERVALS = ("interval", "suite_interval", "credible_interval")


def comparison_rows(comparison: Comparison) -> list[list[object]]:
    """A header, then the table; with one variant, its means. Each row has the caveats."""
    caveats = " ".join(comparison.caveats)
    header, *rows = _rows(comparison) if comparison.variants else _arms(comparison)
    lines = [[comparison.run_id, *row, comparison.rehearsal, caveats] for row in rows]
    return [["run_id", *header, "rehearsal", "caveats"], *lines]


def comparison_csv(comparison: Comparison) -> str:
    return "".join(map(csv_line, comparison_rows(comparison)))


def _rows(comparison: Comparison) -> Iterator[Sequence[object]]:
    names = _ESTIMATES.split()
    ends = [f"{name}_{end}" for name in _INTERVALS for end in ("low", "high")]
    yield ["control", *names, *ends, "verdict"]
    for row in comparison.rows:
        yield [
            comparison.control,
            *(getattr(row, name) for name in names),
            *(end for name in _INTERVALS for end in getattr(row, name) or (None, None)),
            comparison.verdicts[row.variant],
        ]


def _arms(comparison: Comparison) -> Iterator[Sequence[object]]:
    names = ["variant", "check", "mean", "seeds", "trials", "missing"]
    yield names
    yield from ([getattr(arm, name) for name in names] for arm in comparison.arms)


def junit(comparison: Comparison, gate: Gate) -> str:
    """A failed case is a failure and an invalid one an error. Each names its gated checks."""
    statuses = [case.status for case in gate.cases]
    totals = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("invalid")),
    }
    title = f"abtrial {comparison.experiment or comparison.source}"
    if comparison.rehearsal:
        title += " (rehearsal)"
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, name=title)
    for case in gate.cases:
        test = SubElement(suite, "testcase", classname=f"{title}.{case.group}", name=case.name)
        details = [case.sentence]
        if case.name == "verdict" and case.group in comparison.decisions:
            details += comparison.decisions[case.group].reasons
            details += [
                f"{row.check}: {format_value(row.diff, row.type, signed=True)} "
                f"({span(row.interval, row.type)}), p {p_text(row.p_value)}, "
                f"adjusted harm p {p_text(row.gate_q)}"
                for row in comparison.rows
                if row.variant == case.group and row.gated
            ]
        tag = {"failed": "failure", "invalid": "error"}.get(case.status)
        child = (
            SubElement(test, tag, message=case.sentence) if tag else SubElement(test, "system-out")
        )
        child.text = "\n".join(details)
    said = (*comparison.caveats, *gate.lines, *comparison.warnings)
    SubElement(suite, "system-out").text = "\n".join(said)
    indent(root)
    text = printable(tostring(root, encoding="unicode"))  # XML cannot hold control characters
    return '<?xml version="1.0" encoding="utf-8"?>\n' + re.sub("[\ufffe\uffff]", "", text) + "\n"
