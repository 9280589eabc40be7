"""Compare the transcript with the other records that the agent keeps, such as its session file."""

from abtrial.agents.agent import AGENTS
from abtrial.model.evidence import Evidence
from abtrial.model.results import Finding


def agent_findings(evidence: Evidence) -> list[Finding]:
    """Return the cross-checks that the agent's adapter makes."""
    if evidence.attempt.imported:
        return []
    return list(AGENTS.find(evidence.variant.agent).cross_checks(evidence))
