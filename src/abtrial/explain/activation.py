"""Skill activation: the skills that seeds expected, against those that each arm loaded."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from abtrial.explain.compared_run import ComparedRun, ComparisonFields
from abtrial.model.catalog import expectation_checks
from abtrial.model.comparison import Activation
from abtrial.model.expect import RIGHT_SKILLS, Expect
from abtrial.model.experiment import Experiment
from abtrial.model.stored import StoredTrial

if TYPE_CHECKING:  # A results file needs no lake, which is slow to import.
    from abtrial.store.snapshot import Snapshot

_LOADED = """
    SELECT trials.variant, trials.seed, trials.repeat, skills
    FROM trials JOIN (
        SELECT trial_id, list(DISTINCT skill) AS skills
        FROM steps WHERE skill != '' AND ok GROUP BY trial_id
    ) USING (trial_id)
"""
HEADERS = ("Skill", "Variant", "Expected", "Loaded", "Missed", "False triggers", "Unknown")
LEGEND = (
    "Counts are of trials. A false trigger is a load where the seed did not expect it. Unknown "
    "trials were lost, or have a transcript that cannot show skills."
)
MAX_SKILLS_SHOWN = 12


def loaded_skills(
    snapshot: "Snapshot", experiment: Experiment
) -> dict[tuple[str, str, int], Sequence[str]]:
    """Read the skills that each trial loaded, by variant, seed and repeat.

    The steps are read only if some seed expects a skill.
    """
    if not _expects_skills(experiment):
        return {}
    rows = snapshot.query(_LOADED).to_pylist()
    return {(row["variant"], row["seed"], row["repeat"]): row["skills"] for row in rows}


def _expects_skills(experiment: Experiment) -> bool:
    return any(check.name == RIGHT_SKILLS for check in expectation_checks(experiment))


def explain_activation(compared: ComparedRun) -> ComparisonFields:
    """Count the loads, in each arm, of each skill that was expected or that triggered falsely."""
    experiment = compared.stored.run.experiment
    if not _expects_skills(experiment):
        return {"activation": ()}

    trials = []
    spellings = {}
    for trial in compared.stored.trials:
        expect = experiment.expectations.get(trial.seed)
        if not expect or expect.skills is None:
            continue
        trials.append((trial, expect))
        for skill in (*expect.unwanted(trial.skills), *expect.among, *expect.skills):
            spellings[skill.casefold()] = skill

    rows = []
    for _, skill in sorted(spellings.items()):
        for arm in compared.arms:
            rows.append(_count_loads(skill, arm, trials))
    return {"activation": tuple(rows)}


def _count_loads(skill: str, arm: str, trials: Sequence[tuple[StoredTrial, Expect]]) -> Activation:
    outcomes: Counter[tuple[bool, bool]] = Counter()
    unknown = 0
    for trial, expect in trials:
        if trial.variant != arm or not expect.speaks_of(skill):
            continue
        if RIGHT_SKILLS not in trial.measured:
            unknown += 1
            continue
        expected = _is_among(skill, expect.skills or ())
        loaded = _is_among(skill, trial.skills)
        outcomes[expected, loaded] += 1

    missed = outcomes[True, False]
    false_triggers = outcomes[False, True]
    return Activation(
        skill=skill,
        variant=arm,
        expected=outcomes[True, True] + missed,
        missed=missed if outcomes else None,
        not_expected=outcomes[False, False] + false_triggers,
        false_triggers=false_triggers if outcomes else None,
        unknown=unknown,
    )


def _is_among(skill: str, skills: Sequence[str]) -> bool:
    return skill.casefold() in map(str.casefold, skills)


def activation_table(rows: Sequence[Activation]) -> tuple[list[list[str]], str]:
    """Return the cells that go under `HEADERS`, and a legend.

    If there are many skills, only those with the most mistakes are shown.
    """
    mistakes: Counter[str] = Counter()
    for row in rows:
        mistakes[row.skill] += (row.missed or 0) + (row.false_triggers or 0)
    shown = dict(mistakes.most_common(MAX_SKILLS_SHOWN))
    cells = [_cells_of(row) for row in rows if row.skill in shown]
    hidden = len(mistakes) - len(shown)
    if hidden:
        return cells, f"{LEGEND} `--json` has {hidden} more skills."
    return cells, LEGEND


def _cells_of(row: Activation) -> list[str]:
    if row.missed is None:
        counts = ["-"] * 4
    else:
        counts = [
            str(row.expected),
            str(row.expected - row.missed),
            str(row.missed),
            f"{row.false_triggers} of {row.not_expected}",
        ]
    return [row.skill, row.variant, *counts, str(row.unknown)]
