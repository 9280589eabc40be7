"""Runs made of invented rows, for tests that need a lake and no agent."""

import random
from datetime import UTC, datetime, timedelta

from abtrial.model.checks import METRICS, Analysis, Dimension, Rule
from abtrial.model.experiment import Experiment, Judge
from abtrial.model.results import Finding, Score, TrialResult, TrialRow
from abtrial.model.run import Night, Run, plan_rounds
from abtrial.model.seed import Seed
from abtrial.model.transcript import Step
from abtrial.model.variant import Variant
from abtrial.store.folder import RunFolder

START = datetime(2026, 1, 1, 2, tzinfo=UTC)


def make_run(run_id="r1", seeds=3, repeats=2, checks=("passed",), day=0, rehearsal=False, **fields):
    """Variants `old` and `new`, and a binary rule for each check. `fields` are the experiment's."""
    names = [f"s{n:02}" for n in range(seeds)] if isinstance(seeds, int) else seeds
    defaults = {
        "name": "example",
        "hypothesis": "The new set-up passes more often.",
        "control": "old",
        "variants": {name: Variant(name=name) for name in ("old", "new")},
        "seeds": {
            name: Seed(id=name, text=f"Do {name}.", meta={"domain": ("forms", "tables")[n % 2]})
            for n, name in enumerate(names)
        },
        "repeats": repeats,
        "rules": tuple(Rule(name=check, jq="true") for check in checks),
        "analysis": Analysis(primary=checks[0]),
    }
    return Run(
        run_id=run_id,
        experiment=Experiment(**defaults | fields),
        started_at=START + timedelta(days=day),
        rehearsal=rehearsal,
        sandbox="local",
    )


def trials_of(run):
    return [trial for round_ in plan_rounds(run.run_id, run.experiment) for trial in round_]


def make_result(run, trial, value=1.0, steps=2, scores=None, findings=(), **fields):
    """Every rule scores `value`, unless `scores` are given. `fields` are the trial row's."""
    seed = run.experiment.seeds[trial.seed]
    if isinstance(steps, int):
        steps = [Step(step=n + 1, kind="assistant", text=f"Step {n + 1}") for n in range(steps)]
    if scores is None:
        scores = [
            Score(check_name=r.name, source="rule", value=value) for r in run.experiment.rules
        ]
    row = {"ending": "completed", "tags": seed.tags, "prompt": seed.text, **fields}
    return TrialResult(
        trial=TrialRow(
            trial_id=trial.id, variant=trial.variant, seed=trial.seed, repeat=trial.repeat, **row
        ),
        steps=steps,
        scores=scores,
        findings=findings,
    )


def stage_run(lake, run, value=lambda trial: 1.0, trials=None, **result):
    """Begin the run and stage its trials, all of them unless `trials` are given."""
    RunFolder(lake.data, run.run_id).write(run)
    for trial in trials_of(run) if trials is None else trials:
        lake.stage(run.run_id, make_result(run, trial, value(trial), **result))
    return run


def commit(lake, run, comparisons=(), **replaced):
    """Publish with no statistics."""
    with lake.revise(run, "test", **replaced) as revision:
        revision.commit(comparisons)
    return run


def rich_run(run_id="r1", seeds=15, repeats=3, day=0, rehearsal=True, **fields):
    """A rule, its twin in the rubric, an ordinal dimension, and a margin."""
    levels = (1, 2, 3, 4, 5)
    defaults = {
        "hypothesis": "One skill per domain loads the standards as reliably as a single skill.",
        "file": "experiments/example/experiment.yaml",
        "variants": {
            "old": Variant(name="old", model="scripted"),
            "new": Variant(name="new", model="scripted", system_prompt="Load a skill first."),
        },
        "rubric": (
            Dimension(name="followed", type="three_level", rubric="Followed?", twin="passed"),
            Dimension(name="quality", type="ordinal", levels=levels, rubric="How good?"),
        ),
        "judge": Judge(model="scripted"),
        "analysis": Analysis(
            primary="passed", goal="non_inferior", margin=0.1, guardrails=[{"check": "followed"}]
        ),
    }
    return make_run(run_id, seeds, repeats, day=day, rehearsal=rehearsal, **defaults | fields)


def rich_result(run, trial, text="The form is labelled.", model="scripted", more_steps=0):
    """`new` fails its first repeat of every third seed; on one of those the judge disagrees."""
    rng = random.Random(trial.id)
    place = list(run.experiment.seeds).index(trial.seed)
    passed = not (trial.variant == "new" and trial.repeat == 1 and place % 3 == 0)
    disputed = not passed and place == 0
    skill = {"tool": "Skill", "skill": "standards", "input": {"skill": "standards"}}
    look = {"tool": "Glob", "input": {"pattern": "src/**"}}
    steps = [
        {"kind": "user", "text": f"Do {trial.seed}. {text}"},
        {"kind": "hook", "tool": "SessionStart", "text": "Standards are on offer.", "ok": True},
        {"kind": "call", "text": "Done.", "ok": True, **(skill if passed else look)},
        {"kind": "call", "tool": "Agent", "call_id": "c1", "input": {"prompt": text}, "ok": True},
        {"kind": "call", "tool": "Read", "input": {"path": "a.ts"}, "ok": False, "subagent": "c1"},
        {"kind": "assistant", "text": "There is no such file.", "subagent": "c1"},
        {"kind": "call", "tool": "Write", "input": {"content": text}, "text": text, "ok": True},
        *({"kind": "call", "text": f"{rng.random()} " * 10, **look} for _ in range(more_steps)),
        {"kind": "assistant", "text": text},
    ]
    judged = {"source": "judge", "rationale": f"It wrote at step 7. {text}", "cited_steps": (7,)}
    cost = rng.uniform(0.2, 0.6) * (0.7 if trial.variant == "new" else 1)
    metrics = {metric.name: rng.randint(5, 40) for metric in METRICS} | {"cost_usd": cost}
    return make_result(
        run,
        trial,
        steps=[Step(step=number, **step) for number, step in enumerate(steps, 1)],
        scores=[
            Score(check_name="passed", source="rule", value=passed),
            Score(check_name="followed", value=passed or disputed, **judged),
            Score(check_name="quality", value=rng.randint(3, 5) - 2 * (not passed), **judged),
            *(Score(check_name=name, source="metric", value=n) for name, n in metrics.items()),
        ],
        findings=[
            Finding(
                kind="twin",
                subject="followed",
                witness_a="rule",
                said_a=str(passed).lower(),
                witness_b="judge",
                said_b=text if disputed else str(passed).lower(),
                agree=not disputed,
            )
        ],
        model=model,
        agent_spend_usd=cost,
        judge_spend_usd=0.02,
        diff=f"diff --git a/a.ts b/a.ts\n--- a/a.ts\n+++ b/a.ts\n@@ -1 +1 @@\n-old\n+{text}\n",
    )


def publish_rich(lake, run, result=rich_result, **options):
    """Stage and publish every trial, with statistics. Returns the comparison."""
    from abtrial.running.publish import analyze

    RunFolder(lake.data, run.run_id).write(run)
    for trial in trials_of(run):
        lake.stage(run.run_id, result(run, trial, **options))
    return analyze(lake, run, "run", bayes="closed-form")


def publish_night(lake, day, failing=(), run_id=None, afresh=False, **fields):
    """15 seeds × 3, in which the last variant fails its first repeat of the `failing` seeds."""
    from abtrial.running.publish import analyze

    run = make_run(run_id or f"r{day:03}", seeds=15, repeats=3, day=day, **fields)
    run = run.model_copy(update={"night": Night(repeats=3, afresh=afresh)})
    last, seeds = list(run.experiment.variants)[-1], [f"s{n:02}" for n in failing]
    stage_run(lake, run, lambda t: float((t.variant, t.repeat) != (last, 1) or t.seed not in seeds))
    return analyze(lake, run, "run", bayes="closed-form").night
