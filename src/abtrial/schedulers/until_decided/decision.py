"""How a contest ended, as rows and a verdict; and what would settle an inconclusive one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from abtrial.analysis import words
from abtrial.model.comparison import Decision, Estimate, Harm, Outcome
from abtrial.schedulers.until_decided.sequential import MOST_REPEATS, SEEDS_TO_SHIP, SequentialTest
from abtrial.stats.amounts import TOLERANCE, harm_p
from abtrial.stats.paired import Paired
from abtrial.stats.verdict import (
    MIN_SEEDS,
    MIN_TASKS_GAINED,
    Criteria,
    Obstacle,
    Ruling,
    repeats_to_judge,
)
from abtrial.text import pluralize, some

Gated = Mapping[str, tuple[Estimate, Paired]]
MOST_SEEDS = 2000
"""An estimate of more seeds than this is no plan."""
SATURATED = 0.9
"""The share of seeds, tied at one end of the scale, at which they tell too little."""


def with_harm(row: Estimate, contest: SequentialTest, pool: Sequence[str]) -> Estimate:
    """A gated row as the contest judged it. The fixed design's test of harm does not apply."""
    index = [check.name for check in contest.rules.checks].index(row.check)
    update: dict[str, object] = {
        "regressed": Obstacle("regressed", row.check) in contest.final()[1]
    }
    if contest.rules.wanted != "settle":
        update["gate_q"] = None
    if contest.rules.checks[index].scale.range is None:
        shares = len(contest.rules.checks) * contest.rules.treatments
        if contest.rules.wanted != "settle" and row.suite_p_harm is not None:
            margin = contest.rules.checks[index].margin
            update["gate_q"] = min(1, shares * harm_p(contest.paired(index), margin))
        return row.model_copy(update=update)
    seen = contest.seen
    net = seen.lost[:, index] - seen.won[:, index]
    update["harm"] = Harm(
        lost=int(seen.pairs_lost[index]),
        won=int(seen.pairs_won[index]),
        pairs=int(seen.pairs[:, index].sum()),
        evidence=float(seen.evidence[index]),
        needed=contest.rules.bar,
        seeds=tuple(pool[seed] for seed in np.argsort(-net, kind="stable") if net[seed] > 0),
    )
    return row.model_copy(update=update)


def conclude(contest: SequentialTest, gated: Gated, control: str, fixed: Decision) -> Decision:
    """`fixed` is what a fixed design would say of the sweeps. Settling doubts starts from it."""
    state, obstacles = contest.final()
    rules, criteria = contest.rules, contest.criteria
    if state in ("regression", "invalid"):
        return words.decision(Ruling(state, obstacles, {}), gated, control, criteria)
    if state == "ship":
        shipped = words.decision(Ruling("ship", (), {}), gated, control, criteria)
        row = next(row for row, _ in gated.values() if row.role == "primary")
        if row.margin and row.margin_interval and max(map(abs, row.margin_interval)) < row.margin:
            said = f"{shipped.sentence} The two are equivalent: neither leads by {row.margin:g}."
            return shipped.model_copy(update={"sentence": said, "outcome": "equivalent"})
        return shipped
    base = fixed if rules.wanted == "settle" else Decision(verdict="inconclusive", sentence="")
    if obstacles:
        base = words.decision(Ruling("inconclusive", obstacles, {}), gated, control, criteria)
    pairs = pluralize(int(contest.worst.pairs.sum(axis=0).max()), "pair")
    outcome: Outcome
    if state == "no_harm_seen":
        outcome, said = state, f"No harm seen in {pairs} of trials, and no doubt is left open."
    elif state == "dropped":
        outcome, said = state, f"Dropped after {pairs} of trials, with no gain in sight."
    elif state == "needs_seeds":
        outcome, said = state, f"Undecided after {pairs}: more repeats of these seeds cannot help."
    elif contest.sweep_pairs < rules.fewest_pairs:
        outcome, said = "cut_short", f"Only {pairs} of the first {rules.fewest_pairs} have run."
    else:
        outcome, said = "cap_spent", f"Undecided after {pairs} of trials."
    doubts = contest.open_doubts if state != "no_harm_seen" else []
    if doubts:
        said += f" Harm to {some(doubts)} is neither shown nor ruled out."
    if base.open_harm and contest.seen.chase_pairs.any() and not doubts:
        base = Decision(verdict="inconclusive", sentence="")  # the chases have settled it
    update: dict[str, object] = {
        "sentence": f"{said} {base.sentence}".strip(),
        "outcome": outcome,
        "open_harm": tuple(dict.fromkeys([*doubts, *base.open_harm])),
    }
    if not rules.checkpoints and rules.wanted != "settle":
        update["next_step"] = _why_no_ship(contest)
    elif obstacles:
        return advised(base, obstacles, gated, criteria).model_copy(update=update)
    return base.model_copy(update=update)


def _why_no_ship(contest: SequentialTest) -> str:
    rules = contest.rules
    if not rules.primary:
        return "To be able to ship, name a `primary` check and run again."
    if rules.wanted == "gate":
        return "A scheduled experiment looks only for harm. To ship, run it without `schedule`."
    fewest = SEEDS_TO_SHIP if rules.primary.margin is None else math.ceil(45 / MOST_REPEATS)
    return f"To be able to ship, use a fixed design, or at least {fewest} seeds."


def advised(
    decision: Decision, obstacles: Sequence[Obstacle], gated: Gated, criteria: Criteria
) -> Decision:
    """An inconclusive decision, with what would settle it."""
    causes = {found.cause for found in obstacles}
    goals = ("few_seeds", "not_superior", "outside_margin")
    unmet = [gated[found.check] for found in obstacles if found.cause in goals]
    more = None
    if "too_small" in causes:
        step = _more_repeats([gated[check] for check in decision.open_harm])
    elif "no_margin" in causes:
        check = next(found.check for found in obstacles if found.cause == "no_margin")
        step = f"Name {check} as a guardrail, with the largest loss that you accept as its margin."
    elif "no_primary" in causes:
        step = "To be able to ship, name a `primary` check beforehand and run again."
    elif blunt := next(filter(None, (_too_blunt(*each) for each in unmet)), None):
        step = blunt
    elif unmet:
        needs = [(_seeds_needed(*each, criteria), each[0]) for each in unmet]
        needed, row = max(needs, key=lambda need: need[0])
        if needed > MOST_SEEDS:
            goal = "gain" if row.margin is None else "sign that it is within the margin"
            step = (
                f"At {row.check} there is next to no {goal} so far, so no number of seeds can be "
                "named. Four times as many would halve the interval."
            )
        else:
            more = max(1, math.ceil(needed) - row.paired_seeds)
            step = f"About {pluralize(more, 'more seed')} would settle it, if the effect is as measured."
    elif "possible_harm" in causes:
        step = "More repeats of the seeds that got worse would show whether the harm is real."
    else:
        step = "Scores for the missing trials would settle it."
    return decision.model_copy(update={"next_step": step, "more_seeds": more})


def _more_repeats(too_small: Sequence[tuple[Estimate, Paired]]) -> str:
    needs = [repeats_to_judge(paired, row.margin) for row, paired in too_small]
    if None in needs:
        return "More seeds, or more repeats of them, would show whether the loss is real."
    return f"About {max(filter(None, needs))} repeats would settle it, if they go as these did."


def _too_blunt(row: Estimate, paired: Paired) -> str | None:
    """Ties at the top are just what a margin hopes for."""
    if not paired.scale.levels:
        return None
    worst, best = paired.scale.worst_and_best()
    ends = {"hard": worst} if row.margin else {"hard": worst, "easy": best}
    for word, end in ends.items():
        tied = int(((paired.control.means == end) & (paired.variant.means == end)).sum())
        if tied >= SATURATED * paired.seeds:
            return (
                f"The seeds are too {word} to tell the arms apart: on {tied} of {paired.seeds}, "
                f"both always {'pass' if word == 'easy' else 'fail'} {row.check}. Add "
                f"{'harder' if word == 'easy' else 'easier'} ones."
            )
    return None


def _seeds_needed(row: Estimate, paired: Paired, criteria: Criteria) -> float:
    """For a chance of 80%, by the normal approximation, and no fewer than the exact rules take."""
    room = paired.gain + (row.margin or 0)
    if paired.scale.is_amount and row.margin is None:
        room -= TOLERANCE * (row.control_mean or 0)
    if room <= 0:
        return math.inf
    tail = criteria.margin_tail / criteria.treatments if row.margin else criteria.p_threshold / 2
    spread = paired.error * math.sqrt(paired.seeds)
    needed = float((special.ndtri(1 - tail) + special.ndtri(0.8)) * spread / room) ** 2 + 2
    if row.margin is None:
        exact = row.test != "paired_t"
        fewest = criteria.fewest_differing * paired.seeds / paired.differing if exact else 0
        if paired.scale.type == "binary":
            fewest = max(fewest, MIN_TASKS_GAINED / room)
    else:  # the interval allows for a kind of task that the seeds missed
        fewest = -math.log(tail) * (paired.scale.range or 0) / room
        if row.scope == "suite":  # which counts trials, and not seeds
            fewest *= paired.seeds / paired.variant.trials
    return max(needed, fewest, MIN_SEEDS)
