"""A run's scores as the lake holds them, and whether they are enough to stop early."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from abtrial.analysis.claims import claims_of
from abtrial.analysis.dataset import LARGEST, Dataset, Mask, absent_trials
from abtrial.analysis.gate import FUTILE
from abtrial.errors import DamagedFile
from abtrial.explain.activation import loaded_skills
from abtrial.model.catalog import applies, checks_of
from abtrial.model.comparison import TrialCount
from abtrial.model.flags import coded
from abtrial.model.identity import copies_of
from abtrial.model.redaction import redact
from abtrial.model.run import Run
from abtrial.model.transcript import FINISHED_ENDINGS, SCORED_ENDINGS
from abtrial.stats.frequentist import ALPHA
from abtrial.stats.verdict import Criteria, interim_alpha, reason_to_stop
from abtrial.store.files import read_groups
from abtrial.store.lake import Lake
from abtrial.store.snapshot import Snapshot

_TRIALS = """
    SELECT variant, seed, repeat, ending, reason, attempts, flags, first_request,
        first_tokens_s, turn_latencies_s,
        agent_spend_usd + coalesce(judge_spend_usd, 0) + coalesce(driver_spend_usd, 0) AS usd,
        names, readings, second_readings, errors, disagreements, twins
    FROM trials
    LEFT JOIN (
        SELECT trial_id,
            list([check_name, source]) AS names,
            list(CASE WHEN status = 'scored' THEN value END) AS readings,
            list(second_reading) AS second_readings,
            list(CASE WHEN status = 'error' THEN rationale END) AS errors
        FROM scores GROUP BY trial_id
    ) USING (trial_id)
    LEFT JOIN (
        SELECT trial_id,
            list([kind, subject]) FILTER (NOT agree) AS disagreements,
            list([subject, said_a, said_b, agree::VARCHAR]) FILTER (kind = 'twin') AS twins
        FROM findings GROUP BY trial_id
    ) USING (trial_id)
"""


class Twin(NamedTuple):
    """What a rule and the judge said of the same thing."""

    check: str
    rule: str
    judge: str
    agree: bool


@dataclass(frozen=True)
class StoredTrial:
    """A planned trial. One that never finished has no ending."""

    variant: str
    seed: str
    repeat: int
    ending: str | None
    waiting: bool
    """`resume` has yet to give it an outcome. No trial of an import waits."""
    reason: str
    attempts: int
    usd: float | None
    flags: Sequence[str]
    disagreements: dict[str, str]
    """The subject of a finding whose witnesses disagree, by its kind."""
    measured: dict[str, float]
    """By check, what its own instrument read."""
    reviewed: dict[str, float]
    errors: dict[str, str]
    """By check, why its instrument gave no value."""
    judge_failed: bool
    """On a check that no reviewer has scored since."""
    twins: Sequence[Twin]
    disputed: bool
    """Two witnesses disagree, and no reviewer has settled it."""
    first_request: str | None = None
    skills: Sequence[str] = ()
    """Those that it loaded, if seeds expect any."""
    first_tokens_s: Sequence[float] = ()
    """Even of a trial that was lost: its user waited too."""
    turn_latencies_s: Sequence[float] = ()
    second_readings: Mapping[str, float] = field(default_factory=dict)
    """By check, the value when it was measured again without what made it doubtful."""

    @property
    def lost(self) -> bool:
        return self.ending not in SCORED_ENDINGS and not self.waiting

    @cached_property
    def flag_details(self) -> dict[str, str]:
        """By code."""
        parts = (coded(flag).partition(": ") for flag in self.flags)
        return {code: detail for code, _, detail in parts}

    def in_dispute(self, check: str) -> bool:
        """Whether `review` asks for this judged check whatever the sample."""
        twin = any(twin.check == check and not twin.agree for twin in self.twins)
        unseen = check not in self.measured or "shortened_for_judge" in self.flag_details
        return twin or unseen or bool(self.disagreements.keys() - {"twin"})

    @property
    def values(self) -> dict[str, float]:
        """What counts: a reviewer's score overrides the instrument's."""
        return self.measured | self.reviewed


@dataclass(frozen=True)
class StoredRun:
    run: Run
    trials: Sequence[StoredTrial]
    chases: Sequence[StoredTrial] = ()
    """Kept apart, so that no estimate can take them in."""

    @property
    def usd_per_trial(self) -> float | None:
        bought = [trial for trial in self.trials if "reused" not in trial.flag_details]
        spent = [t.usd for t in bought if t.ending in SCORED_ENDINGS and t.usd is not None]
        return sum(spent) / len(spent) if any(spent) else None

    @property
    def alpha(self) -> float:
        """The level for superiority: below 0.05 when the run was free to stop early."""
        experiment = self.run.experiment
        if not experiment.analysis.early_stop:
            return ALPHA
        rounds = max(experiment.repeats, self.run.planned_repeats or 0)
        return interim_alpha(experiment.repeats, rounds)

    @property
    def unfinished(self) -> int:
        return sum(trial.waiting for trial in (*self.trials, *self.chases))

    def of(self, *variants: str) -> "StoredRun":
        return replace(
            self,
            trials=[trial for trial in self.trials if trial.variant in variants],
            chases=[trial for trial in self.chases if trial.variant in variants],
        )

    def lacking(self, others: "StoredRun") -> list[StoredTrial]:
        """For an import, a gap for each of their trials on a seed that it does not have.

        A run chose its seeds beforehand. An import may have lost some, or left out the failures.
        """
        if not self.run.imported:
            return []
        absent = [trial for trial in others.trials if trial.seed not in self.run.experiment.seeds]
        return [_trial(self.run, ("", trial.seed, trial.repeat), {}) for trial in absent]

    def dataset(self) -> Dataset:
        experiment = self.run.experiment
        checks = checks_of(experiment)
        scores = [trial.values for trial in self.trials]
        present = {trial.variant for trial in self.trials}
        return Dataset(
            control=experiment.control,
            variants=tuple(variant for variant in experiment.variants if variant in present),
            checks=checks,
            trials=[(trial.variant, trial.seed) for trial in self.trials],
            values={c: np.array([own.get(c, np.nan) for own in scores], float) for c in checks},
            tags={seed.id: seed.tags for seed in experiment.seeds.values()},
            skipped={
                name: {s.id for s in experiment.seeds.values() if not applies(check, s, experiment)}
                for name, check in checks.items()
                if check.not_applicable or check.source == "verify" or experiment.expectations
            },
            cluster_by=experiment.analysis.cluster_by,
            alongside=self._alongside() if self.run.rounds else {},
            endings=[t.ending if t.ending in SCORED_ENDINGS else "" for t in self.trials],
            copies={} if self.run.imported else copies_of(experiment),
        )

    def _alongside(self) -> dict[str, Mask]:
        ran: dict[str, set[tuple[str, int]]] = {}
        for trial in self.trials:
            ran.setdefault(trial.variant, set()).add((trial.seed, trial.repeat))
        return {
            variant: np.array([(t.seed, t.repeat) in pairs for t in self.trials], dtype=bool)
            for variant, pairs in ran.items()
        }

    def counts(self) -> dict[str, TrialCount]:
        counts = {}
        for variant in dict.fromkeys(trial.variant for trial in self.trials):
            arm = self.of(variant)
            own = StoredRun(self.run, [*arm.trials, *arm.chases])
            endings = Counter(trial.ending for trial in own.trials if trial.ending)
            finished = len(own.trials) - own.unfinished
            counts[variant] = TrialCount(
                planned=len(own.trials),
                finished=finished,
                lost=sum(trial.lost for trial in own.trials),
                chases=len(arm.chases),
                retried=sum(trial.attempts > 1 for trial in own.trials),
                judge_errors=sum(trial.judge_failed for trial in own.trials),
                disputed=sum(trial.disputed for trial in own.trials),
                endings=dict(sorted(endings.items())),
            )
        return counts


def read_run(snapshot: Snapshot, run: Run) -> StoredRun:
    """Every planned trial, from a snapshot of this run alone. An import's plan is inferred."""
    run = redact(run)  # so that it compares equal to the lake's runs, and no report shows a key
    found = {}
    for batch in _query(snapshot).to_batches(256):
        for row in batch.to_pylist():
            key = row["variant"], row["seed"], row["repeat"]
            found[key] = _trial(run, key, row)
    experiment = run.experiment
    for key, skills in loaded_skills(snapshot, experiment).items():
        found[key] = replace(found[key], skills=skills)
    planned = [
        (variant, seed, repeat)
        for variant in experiment.variants
        for seed in experiment.seeds
        for repeat in range(1, experiment.fixed_repeats + 1)
    ]
    chases: list[tuple[str, str, int]] = []
    for added in run.rounds:
        arms = (experiment.control, *added.variants)
        keys = [(arm, *pair) for arm in arms for pair in added.pairs]
        (chases if added.chase else planned).extend(keys)
    if run.imported:
        planned = sorted([*found, *absent_trials(found)])
    trials = {key: found.get(key) or _trial(run, key, {}) for key in (*planned, *chases)}
    return StoredRun(run, [trials[key] for key in planned], [trials[key] for key in chases])


def _query(snapshot: Snapshot) -> pa.Table:
    try:
        return snapshot.query(_TRIALS)
    except (duckdb.Error, OSError):
        # DuckDB does not name a file that is damaged inside, so each is read until one fails.
        for path in chain(*snapshot.files.values()):
            try:
                for _ in read_groups(path):
                    pass
            except (pa.ArrowException, OSError):
                raise DamagedFile(path) from None
        raise


def _trial(run: Run, key: tuple[str, str, int], row: dict[str, Any]) -> StoredTrial:
    variant, seed, repeat = key
    ending, flags = row.get("ending"), row.get("flags") or ()
    reason, attempts = row.get("reason") or "", row.get("attempts") or 0
    first_tokens_s = row.get("first_tokens_s") or ()
    if ending not in SCORED_ENDINGS:
        row = {}  # Whatever was recorded, an outage is not the agent's score.
    disagreements = row.get("disagreements") or ()
    errors: dict[str, str] = {}
    measured: dict[str, float] = {}
    reviewed: dict[str, float] = {}
    second_readings: dict[str, float] = {}
    failed = set()
    columns = (row.get(name) or () for name in ("names", "readings", "second_readings", "errors"))
    for (check, source), value, second, error in zip(*columns, strict=True):
        if second is not None and abs(second) <= LARGEST:
            second_readings[check] = second
        if value is not None and abs(value) <= LARGEST:
            (reviewed if source == "human" else measured)[sys.intern(check)] = value
        elif error is not None:
            errors[check] = error
            if source == "judge":
                failed.add(check)
    return StoredTrial(
        variant=variant,
        seed=seed,
        repeat=repeat,
        ending=ending,
        waiting=ending not in FINISHED_ENDINGS and not run.imported,
        reason=reason,
        attempts=attempts,
        usd=row.get("usd"),
        flags=flags,
        first_request=row.get("first_request"),
        first_tokens_s=first_tokens_s,
        turn_latencies_s=row.get("turn_latencies_s") or (),
        disagreements=dict(disagreements),
        errors=errors,
        measured=measured,
        reviewed=reviewed,
        second_readings=second_readings,
        judge_failed=bool(failed - reviewed.keys()),
        twins=[Twin(c, a, b, agree == "true") for c, a, b, agree in row.get("twins") or ()],
        disputed=any(kind != "twin" or subject not in reviewed for kind, subject in disagreements),
    )


def early_stop(lake: Lake, run: Run, rounds_done: int) -> str | None:
    """Why to drop the remaining rounds, once every variant has a reason to.

    Futility never stops a scheduled experiment, which is a regression gate, nor one that aims
    at non-inferiority, where no difference is the hoped-for result.
    """
    experiment = run.experiment
    plan, rounds = experiment.analysis, experiment.repeats
    if not (plan.early_stop and plan.primary and 0 < rounds_done < rounds):
        return None
    stored = lake.read(lambda snapshot: read_run(snapshot, run), run.run_id)
    stored = replace(stored, trials=[t for t in stored.trials if t.repeat <= rounds_done])
    data = stored.dataset()
    futility = plan.futility and plan.goal == "superior" and experiment.schedule is None
    criteria = Criteria(len(data.treatments), plan.scope)
    reasons = {
        reason_to_stop(claims_of(data, plan, variant), rounds_done, rounds, criteria, futility)
        for variant in data.treatments
    }
    if not reasons or None in reasons or stored.unfinished:
        return None
    found = FUTILE if "futility" in reasons else "the difference was clear"
    return f"{found} at {plan.primary} after round {rounds_done} of {rounds}"
