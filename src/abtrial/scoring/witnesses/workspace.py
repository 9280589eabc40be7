"""Compare the seed's tests with those that the agent left in the workspace."""

from abtrial.model.evidence import Evidence
from abtrial.model.results import Finding


def workspace_findings(evidence: Evidence) -> list[Finding]:
    """Return a disagreement for each `verify` command whose tests the agent changed."""
    findings = []
    for outcome in evidence.attempt.verified:
        if not outcome.touched:
            continue
        findings.append(
            Finding(
                kind="tests",
                subject=outcome.name,
                witness_a="seed",
                said_a="its tests and their configuration",
                witness_b="workspace",
                said_b=f"the agent changed {', '.join(outcome.touched)}",
                agree=False,
            )
        )
    return findings
