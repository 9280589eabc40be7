"""What a run's report says about where its numbers came from."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from abtrial.files.places import shortest
from abtrial.model.experiment import DEFAULT_SANDBOX, Experiment
from abtrial.model.flags import sentence
from abtrial.model.results import TrialResult
from abtrial.model.run import Run
from abtrial.model.tree import Tree

MAX_NAMED_SEEDS = 30
_SPENDERS = {"agent": "agent_spend_usd", "judge": "judge_spend_usd", "driver": "driver_spend_usd"}


@dataclass
class RunTotals:
    """Totals over a run's trials."""

    spend: dict[str, float] = field(default_factory=dict)
    unpriced: int = 0
    """Trials whose agent's spend is unknown."""
    retried: int = 0
    cross_checks: Counter[str] = field(default_factory=Counter)
    """By kind, like `disagreements`."""
    disagreements: Counter[str] = field(default_factory=Counter)
    flags: Counter[str] = field(default_factory=Counter)
    seen: dict[str, set[str]] = field(default_factory=dict)
    """The models, versions and images that trials recorded."""

    def add(self, result: TrialResult) -> None:
        trial = result.trial
        for spender, column in _SPENDERS.items():
            if (spent := getattr(trial, column)) is not None:
                self.spend[spender] = self.spend.get(spender, 0) + spent
        self.unpriced += trial.agent_spend_usd is None
        self.retried += trial.attempts > 1
        self.cross_checks.update(finding.kind for finding in result.findings)
        self.disagreements.update(f.kind for f in result.findings if not f.agree)
        self.flags.update(map(sentence, trial.flags))
        version = trial.cli_version or trial.agent_version
        for label, value in (("Model", trial.model), ("Agent", version), ("Image", trial.image)):
            if value:
                self.seen.setdefault(label, set()).add(value)


def trees(experiment: Experiment) -> list[Tree]:
    """Every folder of inputs, once."""
    found = (
        tree
        for variant in experiment.variants.values()
        for tree in (variant.workspace, variant.overlay, variant.dockerfile, *variant.plugins)
    )
    return list({(tree.digest, tree.commit): tree for tree in found if tree}.values())


def rerun_command(run: Run) -> str | None:
    """The command that runs the experiment's file again with this run's design."""
    experiment = run.experiment
    if run.imported or not experiment.file:
        return None
    repeats = (
        run.planned_repeats if run.stopped_early and run.planned_repeats else experiment.repeats
    )
    words = ["abtrial", "run", shortest(Path(experiment.file)), "--repeats", str(repeats)]
    if run.sandbox != DEFAULT_SANDBOX:
        words += ["--sandbox", run.sandbox]
    if len(experiment.seeds) <= MAX_NAMED_SEEDS:  # the run may have had only some of the file's
        words += [f"--seeds={seed}" for seed in experiment.seeds]
    if run.rehearsal:
        words.append("--rehearse")
    return shlex.join(words)
