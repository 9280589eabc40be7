"""Stages 3 to 5: from a trial's saved evidence to its rows. Run, rescore and import share them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Self

from abtrial.agents.transcripts import read_attempt
from abtrial.gateway.gateway import Gateway
from abtrial.gateway.session import ModelSession
from abtrial.model.catalog import applies, built_in, checks_of
from abtrial.model.checks import FIRST_TOKEN, CheckSource, Measured
from abtrial.model.evidence import AttemptFolder, Evidence, Lost, Scored, read_log
from abtrial.model.expect import Expect, Expected
from abtrial.model.flags import flag, sentence
from abtrial.model.results import Score, ScoreRow, TrialResult, TrialRow
from abtrial.model.run import Attempt, Exchange, Role, Run, Trial
from abtrial.providers.provider import provider_of
from abtrial.scoring.blinding import Excerpt, blinded, fit
from abtrial.scoring.expectations import expected_score, material, rule_on
from abtrial.scoring.judge import JudgeClient
from abtrial.scoring.metrics import metric_scores, spend
from abtrial.scoring.reviews import with_reviews
from abtrial.scoring.rules import RuleRunner
from abtrial.scoring.unseen import NOTE_FOR_JUDGE, calls_are_unseen, unseen_in
from abtrial.scoring.verify import unlisted_scores, verify_findings, verify_flags, verify_score
from abtrial.scoring.witnesses.cross_checks import twin_findings, witness_findings
from abtrial.scoring.witnesses.offered import named_tools, tool_flags
from abtrial.store.folder import RunFolder
from abtrial.store.witnesses import decompress
from abtrial.trial.reuse import EarlierReviews

NO_JUDGE = "No judge is configured. Score it with `abtrial review`."


class Scorer:
    """What scoring a run needs. Threads may share it. Closing it ends the rules' processes."""

    def __init__(self, folder: RunFolder, run: Run, gateway: Gateway | None) -> None:
        """Only a judge that has work needs the gateway."""
        self.folder, self.run, self.gateway = folder, run, gateway
        self.experiment = experiment = run.experiment
        self.checks = checks_of(experiment)
        self.times_first_token = FIRST_TOKEN in built_in(experiment)
        self.named_tools = named_tools(experiment.definitions, experiment.rules)
        self.rules = RuleRunner(experiment.definitions, experiment.rules)
        self.reviews = EarlierReviews(folder.data, run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rules.close()

    def evidence(self, trial: Trial) -> Evidence:
        folder = self.folder.attempts(trial)[-1]
        decompress(folder)
        attempt = folder.read() or Attempt(ending="interrupted", format="text")
        variant = self.experiment.variant_on(trial.variant, trial.seed)
        return Evidence(
            trial=trial,
            variant=variant,
            seed=self.experiment.seeds[trial.seed],
            folder=folder,
            attempt=attempt,
            transcript=read_attempt(folder, attempt, variant.agent),
            exchanges=_of_agent(folder),
            lost=tuple(
                Lost(earlier.turns, _of_agent(each))
                for each in self.folder.attempts(trial)[:-1]
                if (earlier := each.read()) and earlier.ending == "infra_error"
            ),
        )

    def spent(self, evidence: Evidence, role: Role) -> float | None:
        """US dollars, over all the trial's attempts. A reused one was paid for by another run."""
        trial = evidence.trial
        if evidence.attempt.reused_from and role != "judge":
            return 0
        logs = (read_log(folder.gateway_log) for folder in self.folder.attempts(trial))
        return spend(exchange for log in logs for exchange in log if exchange.role == role)

    def due(
        self, evidence: Evidence, source: CheckSource, only: Collection[str] | None = None
    ) -> tuple[list[Measured], list[Score]]:
        """The source's checks that can be scored, and the scores of those that cannot."""
        due, absent = [], []
        for check in self.checks.values():
            if check.source != source or (only is not None and check.name not in only):
                continue
            if not applies(check, evidence.seed, self.experiment):
                score = _absent(check, "The check does not apply to this seed.")
                absent.append(score.model_copy(update={"status": "not_applicable"}))
            elif not evidence.scorable:
                absent.append(_absent(check, f"The trial ended as {evidence.attempt.ending}."))
            elif evidence.transcript.steps_missing and source in ("rule", "judge"):
                absent.append(_absent(check, sentence("no_steps")))
            else:
                due.append(check)
        return due, absent


def extract_metrics(
    scorer: Scorer, evidence: Evidence, only: Collection[str] | None = None
) -> Scored:
    """Stage 3: rules, verify commands and metrics. `only` names the rules to apply alone."""
    transcript = evidence.transcript
    rules, scores = scorer.due(evidence, "rule", only)
    expect = scorer.experiment.expectations.get(evidence.seed.id, Expect())
    scores += [expected_score(c, expect, evidence, {}) for c in rules if isinstance(c, Expected)]
    wanted = {check.name: check.instrument for check in rules}
    scores = scorer.rules.score(transcript, evidence.seed, wanted, unseen_in(evidence)) + scores
    if only is None:
        verify, absent = scorer.due(evidence, "verify")
        scores += absent + [verify_score(evidence, check) for check in verify]
        scores += unlisted_scores(evidence, scorer.checks)
        metrics, absent = scorer.due(evidence, "metric")
        scores += absent
        if evidence.scorable:
            taken = {score.check_name for score in scores if score.source != "rule"}
            measured = metric_scores(
                evidence, metrics, scorer.run.prices | scorer.experiment.prices
            )
            scores += [score for score in measured if score.check_name not in taken]
    flags = [
        *evidence.attempt.flags,
        *transcript.flags,
        *tool_flags(scorer.named_tools, transcript),
    ]
    flags += verify_flags(evidence)
    if evidence.attempt.reused_from:
        flags.append(flag("reused", evidence.attempt.reused_from))
    if transcript.steps_missing:
        flags.append(flag("no_steps"))
    return Scored(evidence, tuple(scores), tuple(flags))


def judge(scorer: Scorer, measured: Scored) -> Scored:
    """Stage 4: a model scores the rubric and the seed's statements from the blinded transcript."""
    evidence, experiment, flags = measured.evidence, scorer.experiment, measured.flags
    due, absent = scorer.due(evidence, "judge")
    rubric = [d for d in experiment.rubric if scorer.checks[d.name] in due]
    expected = [check for check in due if isinstance(check, Expected)]
    expect = experiment.expectations.get(evidence.seed.id, Expect())
    scores = [_absent(scorer.checks[dimension.name], NO_JUDGE) for dimension in rubric]
    rulings, shortened = {}, False
    if due and experiment.judge and scorer.gateway:
        real, room = not scorer.run.rehearsal, experiment.judge.max_chars
        panel = JudgeClient(
            judge=experiment.judge,
            hypothesis=experiment.hypothesis,
            instrument=due[0].instrument,
            cache=scorer.folder.data / "cache" / "judge" if real else None,
            endpoint=provider_of(experiment.judge).url_of(experiment.judge) if real else "",
        )
        model = ModelSession(scorer.gateway, evidence.trial, evidence.folder, "judge")
        with model.client() as http:
            if rubric:
                steps = blinded(experiment, evidence.attempt, evidence.transcript.steps)
                excerpt = _with_caveat(fit(steps, room), evidence)
                scores, shortened = panel.scores(rubric, excerpt, http), excerpt.shortened
            if expected and expect.judged:
                excerpt, some_unseen = material(experiment, expect, evidence, room)
                excerpt = _with_caveat(excerpt, evidence)
                rulings = rule_on(expect, panel, excerpt, some_unseen, http)
                shortened |= excerpt.shortened
    scores += [expected_score(check, expect, evidence, rulings) for check in expected]
    if shortened:
        flags += (flag("shortened_for_judge"),)
    return Scored(evidence, (*measured.scores, *scores, *absent), flags)


def reconcile(scorer: Scorer, judged: Scored) -> TrialResult:
    """Stage 5: the witnesses are compared, and the trial becomes rows for the lake."""
    evidence = judged.evidence
    trial, attempt, transcript = evidence.trial, evidence.attempt, evidence.transcript
    offered, diff = transcript.offered, evidence.folder.diff
    models = [step.model for step in transcript.steps if not step.subagent]
    models += [offered.model if offered else "", *(e.model for e in evidence.exchanges)]
    main = [exchange for exchange in evidence.exchanges if not exchange.subagent]
    row = TrialRow(
        trial_id=trial.id,
        variant=trial.variant,
        seed=trial.seed,
        repeat=trial.repeat,
        chase=trial.chase,
        ending=attempt.ending,
        reason=attempt.reason,
        tags=evidence.seed.tags,
        prompt=next((step.text for step in transcript.steps if step.kind == "user"), ""),
        session_id=transcript.session_id or attempt.session_id,
        attempts=len(scorer.folder.attempts(trial)),
        started_at=attempt.started_at,
        model=next(filter(None, models), evidence.variant.model),
        agent_version=attempt.agent_version,
        cli_version=transcript.agent_version,
        image=attempt.image,
        agent_spend_usd=transcript.cost_usd
        if attempt.imported
        else scorer.spent(evidence, "agent"),
        judge_spend_usd=scorer.spent(evidence, "judge"),
        driver_spend_usd=scorer.spent(evidence, "driver"),
        flags=judged.flags,
        first_request=next((e.request for e in main if e.request), None),
        turn_latencies_s=tuple(
            t.seconds or 0 for t in attempt.turns if "turn_latency_s" in scorer.checks
        ),
        first_tokens_s=evidence.first_tokens_s if scorer.times_first_token else (),
        diff=diff.read_bytes().decode(errors="replace") if diff.is_file() else "",
    )
    findings = twin_findings(scorer.experiment.rubric, judged.scores)
    if evidence.scorable:
        findings += witness_findings(evidence) + verify_findings(evidence)
    scores = (*judged.scores, *_reviews_kept(scorer, judged))
    return TrialResult(trial=row, steps=transcript.steps, scores=scores, findings=tuple(findings))


def _reviews_kept(scorer: Scorer, judged: Scored) -> list[Score]:
    """Return the scores that reviewers gave a reused trial, on dimensions that are unchanged."""
    trial = judged.evidence.trial
    earlier = scorer.reviews.of(trial, judged.evidence.attempt)
    if not earlier:
        return []
    own = [ScoreRow(trial_id=trial.id, **vars(score)) for score in judged.scores]
    rows = with_reviews(scorer.experiment, own, earlier)
    return [Score(**row.model_dump(exclude={"trial_id"})) for row in rows if row.source == "human"]


def _with_caveat(excerpt: Excerpt, evidence: Evidence) -> Excerpt:
    """Tell the judge when it must not take a lack of calls for restraint."""
    if not calls_are_unseen(evidence):
        return excerpt
    return replace(excerpt, text=f"{NOTE_FOR_JUDGE}\n{excerpt.text}")


def _of_agent(folder: AttemptFolder) -> tuple[Exchange, ...]:
    return tuple(e for e in read_log(folder.gateway_log) if e.role == "agent" and e.kind == "model")


def _absent(check: Measured, why: str) -> Score:
    assert check.source
    return Score(
        check_name=check.name,
        source=check.source,
        status="error",
        rationale=why,
        instrument=check.instrument,
    )
