"""What only all of a run's trials together say of its `verify` commands."""

import re
from collections.abc import Iterable, Iterator

from abtrial.model.catalog import checks_of
from abtrial.model.checks import Verify, label_of
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.flags import code_of
from abtrial.model.identity import content_of
from abtrial.model.results import ScoreRow
from abtrial.model.run import Run
from abtrial.scoring.verify import (
    NO_NUMBER,
    NO_PROGRAM,
    NOT_RUN,
    REPORTED_BY,
    missing_programs,
    worst_value,
)
from abtrial.store.lake import Lake

AGENTS_FAULT = "The same command works in other trials, so this counts against the agent."

_SCORES = """
    SELECT trial_id, variant, seed, check_name, value, left(rationale, 300) AS rationale, flags
    FROM scores JOIN trials USING (trial_id) WHERE source = 'verify'
"""
_UNSURE = (NOT_RUN, NO_PROGRAM, NO_NUMBER)


class AcrossTrials:
    """A command that hangs or cannot run is broken, unless it works in a like environment.

    And the names in a score file, known only once it has been written, become checks.
    """

    def __init__(self, lake: Lake, run: Run) -> None:
        self._lake, self.run = lake, run
        verified = not run.imported and any(s.verify for s in run.experiment.seeds.values())
        self._rows = lake.query(_SCORES, run_id=run.run_id).to_pylist() if verified else []
        self._trials = {row["trial_id"]: (row["variant"], row["seed"]) for row in self._rows}
        self._replaced: set[tuple[str, str]] = set()
        self._add_reported_checks()
        self._changes = self.run is not run or any(
            row["rationale"].startswith(_UNSURE) for row in self._rows
        )

    def scores(self, given: Iterable[ScoreRow] | None) -> Iterable[ScoreRow] | None:
        """The run's scores, or those given, put right. `None` if the stored ones stand."""
        if not self._rows or (given is None and not self._changes):
            return given
        return self._put_right(given or self._lake.rows(ScoreRow, self.run.run_id))

    def _add_reported_checks(self) -> None:
        experiment = self.run.experiment
        analysis, seeds = experiment.analysis, dict(experiment.seeds)
        gated = {analysis.primary, *analysis.thresholds, *(g.check for g in analysis.guardrails)}
        valued = {(r["seed"], r["check_name"]) for r in self._rows if r["value"] is not None}
        reported = {
            (row["seed"], row["check_name"], row["rationale"].removeprefix(REPORTED_BY))
            for row in self._rows
            if row["rationale"].startswith(REPORTED_BY)
        }
        for seed, name, by in sorted(reported):
            checks = {check.name: check for check in seeds[seed].verify}
            if name in checks or not (command := _check(experiment, seed, by)):
                continue
            plain = {"type": "score", "better": "higher", "levels": (), "description": ""}
            checks[name] = command.model_copy(update=plain | {"name": name})
            if by not in gated and (seed, by) not in valued:  # it only stood for the command
                checks.pop(by, None)
                self._replaced.add((seed, by))
            seeds[seed] = seeds[seed].model_copy(update={"verify": tuple(checks.values())})
        if seeds != experiment.seeds:
            changed = experiment.model_copy(update={"seeds": seeds})
            self.run = self.run.model_copy(update={"experiment": changed})

    def _put_right(self, scores: Iterable[ScoreRow]) -> Iterator[ScoreRow]:
        experiment, checks = self.run.experiment, checks_of(self.run.experiment)
        valued = {
            (row["variant"], row["seed"], row["check_name"], row["value"])
            for row in self._rows
            if row["value"] is not None and not row["rationale"].startswith(AGENTS_FAULT)
        }
        seen: dict[str, set[float]] = {}
        for variant, seed, name, value in valued:
            seen.setdefault(_setting(experiment, variant, seed, name), set()).add(value)
        flagged = {
            row["trial_id"] for row in self._rows if "touched_tests" in map(code_of, row["flags"])
        }
        for score in scores:
            variant, seed = self._trials.get(score.trial_id, ("", ""))
            name, changes = score.check_name, dict[str, object]()
            if score.source == "verify" and (seed, name) in self._replaced:
                continue
            if score.source == "verify" and seed and (check := _check(experiment, seed, name)):
                changes["instrument"] = checks[name].instrument
                if score.rationale.startswith(_UNSURE):
                    values = seen.get(_setting(experiment, variant, seed, name), set())
                    changes |= _blame(check, score.rationale, values)
                if "value" in changes and score.trial_id in flagged:
                    changes["second_reading"] = changes["value"]
            yield score.model_copy(update=changes) if changes else score


def _blame(check: Verify, rationale: str, seen: set[float]) -> dict[str, object]:
    """`seen` are the values that the command gave in like trials."""
    # In `test -f made && pytest`, a failure elsewhere does not show that pytest is there.
    own_program = set(missing_programs(rationale)) & set(re.findall(r"[\w.+-]+", check.run))
    if not seen or (rationale.startswith(NO_PROGRAM) and own_program and not any(seen)):
        return {}
    if (value := worst_value(check, min(seen))) is None:
        return {}
    scored = {"status": "scored", "value": value, "label": label_of(check, value)}
    return scored | {"rationale": f"{AGENTS_FAULT} {rationale}"}


def _check(experiment: Experiment, seed: str, name: str) -> Verify | None:
    return next((check for check in experiment.seeds[seed].verify if check.name == name), None)


def _setting(experiment: Experiment, variant: str, seed: str, name: str) -> str:
    """Trials that have this in common ran the same command, with the same means to run it."""
    used, check = experiment.variant_on(variant, seed), _check(experiment, seed, name)
    trees = [tree and tree.digest for tree in (used.dockerfile, used.workspace)]
    means = used.image, trees, used.setup, used.network, used.env.get("PATH")
    environment = content_of(experiment.seeds[seed].environment)
    return fingerprint(name, check and check.command, environment, means)
