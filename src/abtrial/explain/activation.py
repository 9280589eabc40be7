"""Skill activation: the skills that seeds expected, against those that each arm loaded."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from abtrial.model.catalog import expectation_checks
from abtrial.model.comparison import Activation
from abtrial.model.expect import RIGHT_SKILLS
from abtrial.model.experiment import Experiment

if TYPE_CHECKING:  # A results file needs no lake, which is slow to import.
    from abtrial.comparing.stored import StoredRun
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
    """By variant, seed and repeat. Steps are read only if seeds expect skills."""
    rows = snapshot.query(_LOADED).to_pylist() if _is_measured(experiment) else []
    return {(row["variant"], row["seed"], row["repeat"]): row["skills"] for row in rows}


def _is_measured(experiment: Experiment) -> bool:
    return any(check.name == RIGHT_SKILLS for check in expectation_checks(experiment))


def activation(stored: "StoredRun", variants: Sequence[str]) -> Iterator[Activation]:
    """A row for each arm and each skill that was expected or that triggered falsely."""
    experiment = stored.run.experiment
    if not _is_measured(experiment):
        return
    trials = [
        (trial, expect)
        for trial in stored.trials
        if (expect := experiment.expectations.get(trial.seed)) and expect.skills is not None
    ]
    names = {
        skill.casefold(): skill
        for trial, expect in trials
        for skill in (*expect.unwanted(trial.skills), *expect.among, *(expect.skills or ()))
    }
    for key, skill in sorted(names.items()):
        for variant in variants:
            own = [(t, e) for t, e in trials if t.variant == variant and e.speaks_of(skill)]
            known = [
                (key in map(str.casefold, e.skills or ()), key in map(str.casefold, t.skills))
                for t, e in own
                if RIGHT_SKILLS in t.measured
            ]
            yield Activation(
                skill=skill,
                variant=variant,
                expected=sum(wanted for wanted, _ in known),
                missed=known.count((True, False)) if known else None,
                not_expected=sum(not wanted for wanted, _ in known),
                false_triggers=known.count((False, True)) if known else None,
                unknown=len(own) - len(known),
            )


def activation_table(rows: Sequence[Activation]) -> tuple[list[list[str]], str]:
    """Cells under `HEADERS`, and a legend. Of many skills, those with the most mistakes."""
    mistakes: dict[str, int] = {}
    for row in rows:
        made = (row.missed or 0) + (row.false_triggers or 0)
        mistakes[row.skill] = mistakes.get(row.skill, 0) + made
    shown = sorted(mistakes, key=lambda skill: -mistakes[skill])[:MAX_SKILLS_SHOWN]
    cells = []
    for row in (row for row in rows if row.skill in shown):
        counts = ["-"] * 4
        if row.missed is not None:
            false = f"{row.false_triggers} of {row.not_expected}"
            counts = [str(row.expected), str(row.expected - row.missed), str(row.missed), false]
        cells.append([row.skill, row.variant, *counts, str(row.unknown)])
    more = len(mistakes) - len(shown)
    return cells, LEGEND + (f" `--json` has {more} more skills." if more else "")
