"""The results of `claude plugin eval`: its `aggregate-result.json`, or the file of `--json`."""

import re
from pathlib import Path
from typing import Any

from abtrial.comparing.files.rows import MAX_ROWS, Rows
from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.text import pluralize
from abtrial.transcript.source import Event, mapping, mappings, parse_number, string

_AGENTS_OWN_ERROR = re.compile(r"timed out after|max(imum)?[ _](number of )?turns", re.IGNORECASE)
"""A run that ends so is graded on what it did. Any other error is not the variant's doing."""
_KNOWN_OF_SUITE = (
    "schemaVersion claudeVersion startedAt durationSeconds costUsd suite aggregates partialReason"
)
_KNOWN_OF_CASE = "dir source model timeoutSeconds maxTurns tags graders advisories aggregates"
_KNOWN_OF_RUN = "judgeCostUsd startedAt tracePath notes mocks"


def is_result(document: Any) -> bool:
    cases = mappings(mapping(document).get("cases"))
    return bool(cases) and "schemaVersion" in document and "arms" in cases[0]


def read_result(document: Event, path: Path) -> Rows:
    """Make a row of each planned run. The variants are `with` and `without`, the control."""
    suite = Keys(document)
    suite.ignore(*_KNOWN_OF_SUITE.split())
    if suite.take("partial"):
        raise InputError(
            f"{path} is of a suite that was cut short "
            f"({string(document.get('partialReason')) or 'partial'}), and does not say which "
            "cases it lacks. Run the suite again to its end."
        )
    found = Rows([], control="without")
    for case in mappings(suite.take("cases")):
        _read_case(suite.part("cases", case), found, path)
    if lost := sum(row.get("score") is None for row in found.rows):
        found.notes.append(
            f"Counted as missing, as they were not run or not graded: {pluralize(lost, 'run')}."
        )
    found.note_unread(suite.unread())
    return found


def _read_case(case: Keys, found: Rows, path: Path) -> None:
    case.ignore(*_KNOWN_OF_CASE.split())
    seed = string(case.take("name"))
    found.tasks[seed] = string(case.take("promptMarkdown"))
    planned = int(parse_number(case.take("runsPerCase")) or 0)
    for arm, listed in mapping(case.take("arms")).items():
        runs = [_values(case.part("arms", run)) for run in mappings(listed)]
        if len(found.rows) + planned > MAX_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} runs. Split it.")
        if runs:
            runs += [{}] * (planned - len(runs))
        for repeat, values in enumerate(runs, 1):
            found.rows.append(values | {"variant": arm, "seed": seed, "repeat": repeat})


def _values(run: Keys) -> Event:
    run.ignore(*_KNOWN_OF_RUN.split())
    scores = {"score": run.take("score"), "passed": run.take("passed")}
    spent = {
        "turns": run.take("turns"),
        "cost_usd": run.take("costUsd"),
        "duration_s": run.take("durationSeconds"),
    }
    error = run.take("error")
    stopped = run.take_all("endedOnApiError", "authRejected", "aborted")
    is_ungraded = run.take("skippedPaidGraders")
    graders = mappings(run.take("graders"))
    if any(stopped.values()) or (error and not _AGENTS_OWN_ERROR.search(str(error))):
        return dict.fromkeys(scores)
    if is_ungraded or any(map(_threw, graders)):
        return dict.fromkeys(scores) | spent
    return scores | spent


def _threw(grader: Event) -> bool:
    """Return whether a grader that counts gave no ruling, as when its judge was down."""
    explanation = string(grader.get("explanation"))
    return grader.get("scored") is not False and explanation.startswith("grader threw: judge")
