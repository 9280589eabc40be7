"""Correct the scores of `verify` commands with what only all of a run's trials together show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from abtrial.model.catalog import checks_of
from abtrial.model.checks import Verify, label_of
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.flags import code_of
from abtrial.model.identity import content_of
from abtrial.model.results import ScoreRow
from abtrial.model.run import Run
from abtrial.model.upgrade import upgrade_score
from abtrial.scoring.verify import missing_programs, worst_value
from abtrial.store.lake import Lake
from abtrial.trial.touched import command_words

AGENTS_FAULT = "The same command works in other trials, so this counts against the agent."

_VERIFY_SCORES = """
    SELECT variant, seed, flags, trial_id, check_name, source, value, cause, reported_by,
        left(rationale, 300) AS rationale
    FROM scores JOIN trials USING (trial_id) WHERE source = 'verify'
"""
_UNDECIDED_CAUSES = ("not_run", "no_program", "no_number")
"""The causes for which either the command or the agent may be at fault."""


class _TrialFacts(NamedTuple):
    variant: str
    seed: str
    touched_tests: bool


class AcrossTrials:
    """The `verify` scores of a whole run, which show two things that one trial cannot.

    A command that hangs or cannot run is broken, unless it works in a similar environment. Then
    the agent is at fault. And the names in a score file, which are known only once it has been
    written, become checks of `run`.
    """

    def __init__(self, lake: Lake, run: Run) -> None:
        self.run = run
        self._lake = lake
        self._stored: list[ScoreRow] = []
        self._trials: dict[str, _TrialFacts] = {}
        self._replaced: set[tuple[str, str]] = set()
        """The seed and name of each check whose command reports other checks in its place."""
        if not run.imported and any(seed.verify for seed in run.experiment.seeds.values()):
            self._read_verify_scores()
        self._add_reported_checks()
        has_undecided = any(score.cause in _UNDECIDED_CAUSES for score in self._stored)
        self._needs_correcting = has_undecided or self.run is not run

    def scores(self, given: Iterable[ScoreRow] | None) -> Iterable[ScoreRow] | None:
        """Correct the given scores, or else the run's. Return None if the stored ones stand."""
        if not self._stored or (given is None and not self._needs_correcting):
            return given
        return self._corrected(given or self._lake.rows(ScoreRow, self.run.run_id))

    def _read_verify_scores(self) -> None:
        for row in self._lake.query(_VERIFY_SCORES, run_id=self.run.run_id).to_pylist():
            self._trials[row["trial_id"]] = _TrialFacts(
                variant=row.pop("variant"),
                seed=row.pop("seed"),
                touched_tests="touched_tests" in map(code_of, row.pop("flags")),
            )
            self._stored.append(upgrade_score(ScoreRow(**row)))

    def _add_reported_checks(self) -> None:
        """Add a check to a seed for each name that its score files hold and it does not list."""
        experiment = self.run.experiment
        analysis = experiment.analysis
        gated = {analysis.primary, *analysis.thresholds}
        gated.update(guardrail.check for guardrail in analysis.guardrails)
        has_value = set()
        reported = set()
        for score in self._stored:
            seed = self._trials[score.trial_id].seed
            if score.value is not None:
                has_value.add((seed, score.check_name))
            if score.reported_by is not None:
                reported.add((seed, score.check_name, score.reported_by))

        seeds = dict(experiment.seeds)
        for seed, name, reporter_name in sorted(reported):
            checks = {check.name: check for check in seeds[seed].verify}
            reporter = _find_check(experiment, seed, reporter_name)
            if name in checks or reporter is None:
                continue
            checks[name] = _plain_score_check(reporter, name)
            if reporter_name not in gated and (seed, reporter_name) not in has_value:
                # The reporting check only stood for its command.
                checks.pop(reporter_name, None)
                self._replaced.add((seed, reporter_name))
            seeds[seed] = seeds[seed].model_copy(update={"verify": tuple(checks.values())})
        if seeds != experiment.seeds:
            changed = experiment.model_copy(update={"seeds": seeds})
            self.run = self.run.model_copy(update={"experiment": changed})

    def _corrected(self, scores: Iterable[ScoreRow]) -> Iterator[ScoreRow]:
        experiment = self.run.experiment
        catalog = checks_of(experiment)
        values_by_setting = self._values_by_setting()
        for score in scores:
            trial = self._trials.get(score.trial_id)
            if score.source != "verify" or trial is None:
                yield score
                continue
            name = score.check_name
            if (trial.seed, name) in self._replaced:
                continue
            check = _find_check(experiment, trial.seed, name)
            if check is None:
                yield score
                continue
            corrected = upgrade_score(score)
            if corrected.cause in _UNDECIDED_CAUSES:
                setting = _setting_key(experiment, trial.variant, trial.seed, name)
                value = _value_if_agents_fault(check, corrected, values_by_setting[setting])
                if value is not None:
                    corrected = _count_against_agent(corrected, check, value, trial.touched_tests)
            yield corrected.model_copy(update={"instrument": catalog[name].instrument})

    def _values_by_setting(self) -> defaultdict[str, set[float]]:
        """Return the values that each command itself gave, by its `_setting_key`."""
        values_by_check: dict[tuple[str, str, str], set[float]] = defaultdict(set)
        for score in self._stored:
            if score.value is not None and score.cause != "agents_fault":
                trial = self._trials[score.trial_id]
                values_by_check[trial.variant, trial.seed, score.check_name].add(score.value)
        values_by_setting: defaultdict[str, set[float]] = defaultdict(set)
        for (variant, seed, name), values in values_by_check.items():
            values_by_setting[_setting_key(self.run.experiment, variant, seed, name)] |= values
        return values_by_setting


def _plain_score_check(reporter: Verify, name: str) -> Verify:
    """Return a check of the reporter's command, for a number about which nothing is declared."""
    return reporter.model_copy(
        update={"name": name, "type": "score", "better": "higher", "levels": (), "description": ""}
    )


def _value_if_agents_fault(check: Verify, score: ScoreRow, others: set[float]) -> float | None:
    """Return the value for a score that has none, or None if the command may be at fault.

    `others` holds the values that the command gave in similar trials.
    """
    if not others:
        return None
    if score.cause == "no_program" and not any(others):
        # In `test -f made && pytest`, a failure elsewhere does not show that pytest is installed.
        # The rationale ends with the command's output, where the shell names what it lacks.
        missing = missing_programs(score.rationale)
        if command_words(check).intersection(missing):
            return None
    return worst_value(check, min(others))


def _count_against_agent(
    score: ScoreRow, check: Verify, value: float, touched_tests: bool
) -> ScoreRow:
    update = {
        "status": "scored",
        "value": value,
        "label": label_of(check, value),
        "cause": "agents_fault",
        "rationale": f"{AGENTS_FAULT} {score.rationale}",
    }
    if touched_tests:
        update["second_reading"] = value
    return score.model_copy(update=update)


def _find_check(experiment: Experiment, seed: str, name: str) -> Verify | None:
    for check in experiment.seeds[seed].verify:
        if check.name == name:
            return check
    return None


def _setting_key(experiment: Experiment, variant: str, seed: str, name: str) -> str:
    """Return a hash that is equal for trials that ran one command with the same means to run it."""
    used = experiment.variant_on(variant, seed)
    check = _find_check(experiment, seed, name)
    trees = [tree and tree.digest for tree in (used.dockerfile, used.workspace)]
    means = (used.image, trees, used.setup, used.network, used.env.get("PATH"))
    environment = content_of(experiment.seeds[seed].environment)
    return fingerprint(name, check and check.command, environment, means)
