"""Correcting a judge by reviewers' labels, so that a biased one cannot ship a variant."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from abtrial.analysis.dataset import Dataset, scale_of
from abtrial.analysis.readings import unclear
from abtrial.analysis.words import format_value, span
from abtrial.model.comparison import Comparison, Correction, Decision, Estimate, Notice
from abtrial.model.fingerprint import fingerprint
from abtrial.model.identity import original_trial_id
from abtrial.model.run import Trial
from abtrial.model.stored import StoredRun, StoredTrial
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.stats.correction import LABELS_PER_ARM, Audit, corrected
from abtrial.text import pluralize


def drawing_order(trial_ids: Iterable[str]) -> list[str]:
    """Random, the same each time, and blind to arm and score. A sample is a start of it."""
    return sorted(trial_ids, key=fingerprint)


def audited(comparison: Comparison, stored: StoredRun, data: Dataset) -> Comparison:
    """The corrected interval stands beside the judge's, and `ship` needs both."""
    rows, decisions, notices = [], dict(comparison.decisions), list(comparison.notices)
    for row in comparison.rows:
        judged = data.checks[row.check].source == "judge" and row.paired_seeds >= 2
        reviewed = judged and any(row.check in trial.reviewed for trial in stored.trials)
        found = _correction(row, stored, data) if reviewed else None
        ships = decisions[row.variant].verdict == "ship"
        if found:
            row = row.model_copy(update={"corrected": found})
            said = (
                f"Corrected by {pluralize(found.labels, 'random label')}, {row.variant} differs at "
                f"{row.check} by {format_value(found.estimate, row.type, signed=True)} "
                f"({span(found.interval, row.type)})."
            )
            notices.append(Notice(code="corrected", sentence=said))
            if found.meets_goal is False and row.reading.finding == "better":
                row = row.model_copy(update={"reading": unclear(row)})
            if found.meets_goal is False and ships:
                decisions[row.variant] = _vetoed(row, stored.run.run_id, found.labels)
        elif reviewed and ships and _judge_flatters(row, stored, data):
            decisions[row.variant] = _needs_sample(row, stored.run.run_id)
        rows.append(row)
    update = {"rows": tuple(rows), "decisions": decisions, "notices": tuple(notices)}
    return comparison.model_copy(update=update)


def _vetoed(row: Estimate, run_id: str, labels: int) -> Decision:
    return Decision(
        verdict="inconclusive",
        sentence=f"By the judge's scores {row.variant} meets its goal at {row.check}, but not once "
        "reviewers' labels of a random sample correct them.",
        checks=(row.check,),
        next_step=f"More labels narrow the interval: abtrial review {run_id} --sample {2 * labels}",
    )


def _judge_flatters(row: Estimate, stored: StoredRun, data: Dataset) -> bool:
    """Tell whether labels too few for a correction show a bias that could explain the result.

    Labels of disputed trials do not count, since the judge is expected to be wrong there.
    """
    if row.role != "primary" and row.margin is None:
        return False
    sign = scale_of(data.checks[row.check]).sign
    overrated = {}
    for arm in (data.control, row.variant):
        errors = [
            sign * (trial.measured[row.check] - trial.reviewed[row.check])
            for trial in stored.of(arm).trials
            if row.check in trial.reviewed and not trial.in_dispute(row.check)
        ]
        overrated[arm] = float(np.mean(errors)) if errors else 0.0
    bias = overrated[row.variant] - overrated[data.control]
    least_gain = min(sign * end for end in row.margin_interval or row.interval or (0,))
    return bias > 0 and least_gain - bias <= -(row.margin or 0)


def _needs_sample(row: Estimate, run_id: str) -> Decision:
    return Decision(
        verdict="inconclusive",
        sentence=f"By the judge's scores {row.variant} meets its goal, but the labels so far show "
        f"that the judge favours it at {row.check}.",
        checks=(row.check,),
        next_step=f"Label enough to correct the judge: abtrial review {run_id} "
        f"--sample {2 * LABELS_PER_ARM}",
    )


def _correction(row: Estimate, stored: StoredRun, data: Dataset) -> Correction | None:
    audits, counted = [], set()
    for arm in (data.control, row.variant):
        among = data.alongside.get(row.variant, np.ones(len(stored.trials), dtype=bool))
        trials = [
            trial
            for trial, took_part in zip(stored.trials, among, strict=True)
            if took_part
            and trial.variant == arm
            and trial.ending in SCORED_ENDINGS
            and trial.seed not in data.skipped.get(row.check, ())
        ]
        if (found := _audit(trials, row.check, stored.run.run_id)) is None:
            return None
        audits.append(found[0])
        counted |= found[1]
    # Any other label may have been chosen by its score, which would bias the correction.
    values = [
        (trial.values if id(trial) in counted else trial.measured).get(row.check, np.nan)
        for trial in stored.trials
    ]
    paired = replace(data, values={row.check: np.array(values)}).paired(row.variant, row.check)
    estimate, half = corrected(paired, *audits)
    has_goal = row.role == "primary" or row.margin is not None
    return Correction(
        labels=sum(len(audit.errors) for audit in audits),
        estimate=estimate,
        interval=(estimate - half, estimate + half),
        meets_goal=paired.scale.sign * estimate - half > -(row.margin or 0) if has_goal else None,
    )


def _audit(trials: Sequence[StoredTrial], check: str, run_id: str) -> tuple[Audit, set[int]] | None:
    """One arm's sample, and the trials whose labels count; none if the sample is too small.

    A trial that the reviewer skipped ends the sample, since skipping is not random.
    """
    disputed = {id(trial) for trial in trials if trial.in_dispute(check)}
    rest = {}
    for trial in trials:
        if id(trial) not in disputed:
            own = Trial(run_id=run_id, variant=trial.variant, seed=trial.seed, repeat=trial.repeat)
            # A reused trial keeps its place in the draw, as it keeps its labels.
            rest[original_trial_id(own.id, trial.flags)] = trial
    drawn = (rest[trial_id] for trial_id in drawing_order(rest))
    sample = list(takewhile(lambda trial: check in trial.reviewed, drawn))
    if len(sample) < min(LABELS_PER_ARM, len(rest)) or not trials:
        return None
    errors = [trial.reviewed[check] - trial.measured[check] for trial in sample]
    return Audit(len(trials), len(rest), errors), disputed | set(map(id, sample))
