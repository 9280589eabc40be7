"""Applying changed rules or a changed rubric to a run's saved transcripts."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from abtrial.agents.transcripts import read_attempt
from abtrial.analysis.choices import roles
from abtrial.errors import InputError
from abtrial.files.places import shortest
from abtrial.gateway.gateway import Gateway
from abtrial.gateway.money import SpendLedger
from abtrial.loading.consistency import analysis_faults, check_faults
from abtrial.loading.expectations import revised_expectations
from abtrial.loading.experiment import load, load_instruments
from abtrial.model.budget import Budget, budget_notice, parse_budget
from abtrial.model.catalog import checks_of
from abtrial.model.comparison import Bayes, Comparison
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import UNJUDGED, Experiment
from abtrial.model.flags import code_of
from abtrial.model.redaction import has_hidden_values, redact
from abtrial.model.results import FindingRow, Score, ScoreRow, StepRow, TrialRow
from abtrial.model.run import Run
from abtrial.model.transcript import SCORED_ENDINGS, Offered
from abtrial.report.html import write_report
from abtrial.running.budget import with_judging_cap
from abtrial.running.publish import analyze
from abtrial.scoring.reviews import with_reviews
from abtrial.scoring.witnesses.cross_checks import twin_findings
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.snapshot import Snapshot
from abtrial.trial.saved import (
    INSTRUMENTS,
    Spool,
    current_run,
    is_published,
    owning,
    saved_evidence,
    steps_by_trial,
)
from abtrial.trial.score import Scorer, extract_metrics, judge


def read_changes(
    frozen: Experiment, rules: Path | None = None, rubric: Path | None = None
) -> tuple[Experiment, list[str]]:
    """The run's experiment with these files, or else with its own file's instruments; and notes."""
    if rules or rubric:
        changed = load_instruments(frozen, rules, rubric)
        return changed, [UNJUDGED] if rubric and not changed.judge else []
    remedy = "Name the files to apply with --rules or --rubric."
    if not frozen.file:
        raise InputError(f"This run has no experiment file. {remedy}")
    if not Path(frozen.file).is_file():
        raise InputError(f"The run's experiment file, {frozen.file}, is gone. {remedy}")
    fresh = load(Path(frozen.file))
    update = {name: getattr(fresh, name) for name in INSTRUMENTS}
    update["expectations"] = revised_expectations(frozen, fresh)
    changed = frozen.model_copy(update=update | {"prices": fresh.prices | frozen.prices})
    for _, fault in (
        *check_faults(changed),
        *analysis_faults(changed.analysis, checks_of(changed)),
    ):
        raise InputError(f"{frozen.file} does not fit the seeds of this run: {fault}")
    seeds = redact(fresh).seeds
    same = all(seeds.get(name, seed) == seed for name, seed in redact(frozen).seeds.items())
    note = "Seeds have changed since the run. Rules read them as they were, front matter included."
    return changed, [] if same else [note]


def revised(run: Run, changed: Experiment) -> Run:
    """The run with new instruments. It is post hoc if they bear on its verdict."""
    old = run.experiment
    update = {name: getattr(changed, name) for name in INSTRUMENTS}
    # How the trials were chosen is past changing, and a flag may have chosen it.
    chosen = {"until_decided": old.analysis.until_decided}
    if old.analysis.until_decided:
        chosen |= {"early_stop": False, "futility": False}
    new = old.model_copy(update=update | {"analysis": changed.analysis.model_copy(update=chosen)})
    before, after = _gated(redact(old)), _gated(redact(new))
    reasons = [
        f"the gated check {name} was changed"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if old.analysis != new.analysis:
        reasons.append("the analysis was changed")
    post_hoc = tuple(dict.fromkeys((*run.post_hoc, *reasons)))
    return run.model_copy(update={"experiment": new, "post_hoc": post_hoc})


def _gated(experiment: Experiment) -> dict[str, tuple[str, str]]:
    checks, analysis = checks_of(experiment), experiment.analysis
    names = [*roles(checks, analysis), *analysis.thresholds]
    return {n: (checks[n].instrument, checks[n].better) for n in names if n in checks}


MOVES_KEPT = 500


class ScoreMove(NamedTuple):
    """One score, before and after. A check that is new has none before."""

    trial_id: str
    before: Score | None
    after: Score


@dataclass
class Rescored:
    """What a re-scoring did. The counters are by check."""

    run: Run
    trials: int = 0
    redone: Counter[str] = field(default_factory=Counter)
    moved: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    failures: dict[str, str] = field(default_factory=dict)
    """The first error of each check."""
    moves: list[ScoreMove] = field(default_factory=list)
    """The first scores that moved; in a dry run, all that were tried."""
    notes: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    """Absent when nothing was saved."""


def rescore(
    lake: Lake,
    run_id: str,
    *,
    rules: Path | None = None,
    rubric: Path | None = None,
    experiment: Experiment | None = None,
    budget: Budget | None = None,
    dry_run: int = 0,
    bayes: Bayes = "auto",
    progress: Callable[[int, int], None] = lambda done, due: None,
    notify: Callable[[str], object] = lambda message: None,
) -> Rescored:
    """Redo the scores whose instrument changed, retry the judge's errors, and add a revision.

    The instruments are those of `rules` and `rubric`, or of `experiment`, or else of the run's
    experiment file. `dry_run` is a number of trials to try them on, saving no scores.
    """
    folder = RunFolder(lake.data, run_id)
    budget = None if budget is None else parse_budget(budget)
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(owning(folder))
        old = current_run(lake, run_id)
        changed, notes = (
            (experiment, []) if experiment else read_changes(old.experiment, rules, rubric)
        )
        file = Path(old.experiment.file)
        if not (experiment or rules or rubric or file.is_relative_to(lake.data.parent)):
            notes.append(f"The rules and rubric are those of {shortest(file)}.")
        result = Rescored(run := revised(old, changed), notes=notes)
        snapshot = lake.snapshot(run_id)
        scorer = stack.enter_context(Scorer(folder, run, None))
        trials = stack.enter_context(Spool(snapshot.rows(TrialRow)))
        scores = stack.enter_context(Spool(snapshot.rows(ScoreRow)))
        due = _stale(scorer, old, trials, scores)
        pool = stack.enter_context(ThreadPoolExecutor(run.experiment.limits.concurrency))
        gateway = scorer.gateway = _gateway(scorer, old, due, budget, result.notes)
        if gateway:  # it closes before the pool, so that waiting work stops at once
            stack.enter_context(gateway)
            if notice := budget_notice(gateway.run.experiment):
                notify(notice)
        if dry_run:
            due = {trial_id: due[trial_id] for trial_id in _spread(trials, due, dry_run)}
        elif not due and redact(run) == redact(old) and is_published(lake, old):
            if not folder.index.exists():  # its writing was cut off
                write_report(lake, run_id, folder.report)
            return result
        offers: Offers = {}
        jobs = (
            pool.submit(_redo, scorer, trials[trial_id][0], steps, due[trial_id], offers)
            for trial_id, steps in steps_by_trial(snapshot, due)
        )
        for row, fresh in _in_order(jobs, 2 * run.experiment.limits.concurrency):
            trials[row.trial_id] = [row]
            scores[row.trial_id] = _merged(result, row, scores[row.trial_id], fresh, bool(dry_run))
            progress(result.trials, len(due))
        if not dry_run:
            _save(lake, scorer, snapshot, trials, scores, result, bayes)
    return result


def _stale(
    scorer: Scorer, old: Run, trials: Iterable[TrialRow], scores: Spool[ScoreRow]
) -> dict[str, frozenset[str]]:
    """By trial, the checks whose stored score is not from today's instrument."""
    checks = {n: c for n, c in scorer.checks.items() if c.source in ("rule", "judge")}
    if scorer.experiment.judge and has_hidden_values(scorer.experiment.judge):
        # Its true hash is unknown in a pulled run, so compare the definitions instead.
        before = checks_of(old.experiment)
        checks = {n: c for n, c in checks.items() if c.source == "rule" or c != before.get(n)}
    due: dict[str, frozenset[str]] = {}
    shared: dict[frozenset[str], frozenset[str]] = {}
    for row in trials:
        retry = (
            scorer.experiment.judge and row.ending in SCORED_ENDINGS and "no_steps" not in row.flags
        )
        current = {
            score.check_name
            for score in scores[row.trial_id]
            if (check := checks.get(score.check_name))
            and (score.source, score.instrument) == (check.source, check.instrument)
            and not (retry and score.source == "judge" and score.status == "error")
        }
        if names := frozenset(checks.keys() - current):
            due[row.trial_id] = shared.setdefault(names, names)
    return due


def _gateway(
    scorer: Scorer,
    old: Run,
    due: dict[str, frozenset[str]],
    budget: Budget | None,
    notes: list[str],
) -> Gateway | None:
    """Only if the judge has work. Without its key, mere retries are taken out of `due`."""
    experiment = scorer.experiment
    judged = {name for name, check in scorer.checks.items() if check.source == "judge"}
    if not experiment.judge or all(judged.isdisjoint(names) for names in due.values()):
        return None
    capped = with_judging_cap(experiment, budget, len(due), SpendLedger(scorer.folder).total())
    try:
        run = scorer.run.model_copy(update={"experiment": capped})
        return Gateway(scorer.folder, run, roles=["judge"])
    except InputError as error:
        asked = ("rubric", "expectations", "judge")
        if any(getattr(old.experiment, part) != getattr(experiment, part) for part in asked):
            raise
        notes.append(f"The judge's earlier errors were not retried. {error}")
    for trial_id in list(due):
        due[trial_id] -= judged
        if not due[trial_id]:
            del due[trial_id]
    return None


def _spread(trials: Iterable[TrialRow], due: Mapping[str, object], count: int) -> list[str]:
    """A few trials, taking the variants in turn, on as many seeds as possible."""
    rows = (row for row in trials if row.trial_id in due and row.ending in SCORED_ENDINGS)
    listed = sorted((row.variant, row.repeat, row.seed, row.trial_id) for row in rows)
    arms = [[key[-1] for key in arm] for _, arm in groupby(listed, lambda key: key[0])]
    return list(islice(filter(None, chain.from_iterable(zip_longest(*arms))), count))


Redone = tuple[TrialRow, list[Score]]
Offers = dict[str, Offered | None]


def _in_order(jobs: Iterator[Future[Redone]], ahead: int) -> Iterator[Redone]:
    """Only so many trials are in memory at once."""
    waiting = deque(islice(jobs, ahead))
    while waiting:
        yield waiting.popleft().result()
        waiting.extend(islice(jobs, 1))


def _redo(
    scorer: Scorer, row: TrialRow, steps: list[StepRow], names: frozenset[str], offers: Offers
) -> Redone:
    evidence = saved_evidence(scorer.folder, scorer.run, row, steps)
    if scorer.named_tools:
        evidence = _with_offer(evidence, offers)
    scored, redone = extract_metrics(scorer, evidence, only=names), {"tool_not_offered"}
    if any(scorer.checks[name].source == "judge" for name in names):
        if scorer.gateway and evidence.scorable and not evidence.folder.record.exists():
            raise InputError(
                f"{evidence.folder.path} is gone, and the judge cannot be blinded without it. "
                "Restore the run's folder, or apply only rules with --rules."
            )
        scored = judge(scorer, scored)
        redone.add("shortened_for_judge")
        row = row.model_copy(update={"judge_spend_usd": scorer.spent(evidence, "judge")})
    flags = [flag for flag in row.flags if code_of(flag) not in redone]
    flags += [flag for flag in scored.flags if code_of(flag) in redone]
    return row.model_copy(update={"flags": tuple(flags)}), list(scored.scores)


def _with_offer(evidence: Evidence, offers: Offers) -> Evidence:
    """The lake does not hold what was offered, so one trial of each variant is read again."""
    variant = evidence.variant
    if variant.name not in offers:
        offered = read_attempt(evidence.folder, evidence.attempt, variant.agent).offered
        if offered or evidence.attempt.ending == "completed":
            offers[variant.name] = offered
    transcript = evidence.transcript.model_copy(update={"offered": offers.get(variant.name)})
    return replace(evidence, transcript=transcript)


def _merged(
    result: Rescored, row: TrialRow, old: list[ScoreRow], fresh: list[Score], keep_all: bool
) -> list[ScoreRow]:
    """A trial's scores with the fresh ones in place, and counted in the result."""
    result.trials += 1
    own = {score.check_name: score for score in old if score.source != "human"}
    for after in fresh:
        name, before = after.check_name, own.get(after.check_name)
        moved = before is not None and (before.status, before.value) != (after.status, after.value)
        result.redone[name] += 1
        result.moved[name] += moved
        if after.status == "error" and row.ending in SCORED_ENDINGS:
            result.failed[name] += 1
            result.failures.setdefault(name, f"{name}: {after.rationale}")
        if keep_all or (moved and len(result.moves) < MOVES_KEPT):
            result.moves.append(ScoreMove(row.trial_id, before, after))
        own[name] = ScoreRow(trial_id=row.trial_id, **vars(after))
    return [*own.values(), *(score for score in old if score.source == "human")]


def _save(
    lake: Lake,
    scorer: Scorer,
    snapshot: Snapshot,
    trials: Spool[TrialRow],
    scores: Spool[ScoreRow],
    result: Rescored,
    bayes: Bayes,
) -> None:
    experiment, sources = scorer.experiment, {n: c.source for n, c in scorer.checks.items()}
    dimensions = {dimension.name for dimension in experiment.rubric}
    dropped: Counter[str] = Counter()
    with Spool(row for row in snapshot.rows(FindingRow) if row.kind != "twin") as findings:
        for row in trials:
            old = scores[row.trial_id]
            live = [
                score
                for score in old
                if score.source not in ("rule", "judge")
                or sources.get(score.check_name) == score.source
            ]
            scores[row.trial_id] = new = with_reviews(experiment, live)
            dropped.update(
                s.check_name
                for s in old
                if s.source == "human" and s.check_name in dimensions and s not in new
            )
            twins = twin_findings(experiment.rubric, new)
            findings[row.trial_id] += [FindingRow(trial_id=row.trial_id, **vars(t)) for t in twins]
        result.comparison = analyze(
            lake,
            result.run,
            "rescore",
            trials=trials,
            scores=scores,
            findings=findings,
            bayes=bayes,
        )
    if scorer.folder.exists:  # a pulled run has no credentials, so it must not look resumable
        scorer.folder.write(result.run)
    result.notes += [
        f"{name} has changed, so its human scores ({count}) are left in the earlier revision."
        for name, count in dropped.items()
    ]
