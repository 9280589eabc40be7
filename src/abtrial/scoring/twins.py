"""Compare each rubric dimension with its twin, the rule that measures the same thing."""

from collections.abc import Iterable

from abtrial.model.checks import Dimension, format_exact
from abtrial.model.results import Finding, Score


def twin_findings(rubric: Iterable[Dimension], scores: Iterable[Score]) -> list[Finding]:
    """Return a finding for each dimension that both the judge and its twin rule scored."""
    values = {}
    for score in scores:
        if score.status == "scored":
            values[score.source, score.check_name] = score.value
    findings = []
    for dimension in rubric:
        rule_value = values.get(("rule", dimension.twin or ""))
        judge_value = values.get(("judge", dimension.name))
        if rule_value is None or judge_value is None:
            continue
        findings.append(
            Finding(
                kind="twin",
                subject=dimension.name,
                witness_a="rule",
                said_a=format_exact(rule_value),
                witness_b="judge",
                said_b=format_exact(judge_value),
                agree=rule_value == judge_value,
            )
        )
    return findings
