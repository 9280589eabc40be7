"""Decide whether to stop a fixed design early, by O'Brien and Fleming's boundary."""

import math
from collections.abc import Sequence
from typing import Literal

from abtrial.stats.amounts import harm_p
from abtrial.stats.frequentist import ALPHA, paired_t
from abtrial.stats.verdict import MIN_SEEDS, Criteria, GatedCheck, too_small, unproven

_OBRIEN_FLEMING = (1.98, 2.00, 2.03, 2.04, 2.05, 2.06, 2.07, 2.08, 2.09)
"""The boundary's constant for 2 to 10 rounds."""
FUTILE_P = 0.5


def interim_alpha(done: int, rounds: int) -> float:
    """Return the p-value to reach after `done` of `rounds`, for an overall error rate of 5%."""
    if rounds == 1:
        return ALPHA
    if rounds <= 10:
        constant = _OBRIEN_FLEMING[rounds - 2]
    else:  # This curve passes through the table's end, and rises to the limit for endless looks.
        constant = 2.242 - 0.48 / math.sqrt(rounds)
    return math.erfc(constant * math.sqrt(rounds / done / 2))


def reason_to_stop(
    claims: Sequence[GatedCheck],
    done: int,
    rounds: int,
    criteria: Criteria,
    futility: bool = False,
) -> Literal["difference", "futility"] | None:
    """Return a reason to stop after `done` of `rounds`, if the verdict would bear one out."""
    primary = next(claim for claim in claims if claim.primary)
    paired = primary.paired
    if paired.seeds < MIN_SEEDS or paired.too_many_missing:
        return None
    criteria = criteria._replace(alpha=interim_alpha(done, rounds))
    if criteria.superior(paired):
        # Further rounds could still show a guardrail's margin, or outweigh the missing trials.
        if any(unproven(claims, criteria)) or any(too_small(claims)):
            return None
        return "difference"
    if criteria.superior(paired.swapped()):
        gate_q = len(claims) * criteria.treatments * harm_p(paired, primary.margin)
        return "difference" if criteria.regressed(paired, gate_q, primary.margin) else None
    if futility and 2 * done >= rounds and paired_t(paired).p >= FUTILE_P:
        return "futility"
    return None
