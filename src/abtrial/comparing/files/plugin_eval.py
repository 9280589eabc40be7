"""The results of `claude plugin eval`: its `aggregate-result.json`, or the file of `--json`."""

import re
from pathlib import Path
from typing import Any

from abtrial.comparing.files.rows import MAX_ROWS, Rows
from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.transcript.values import Event, mapping, mappings, parse_number, string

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
        reason = string(document.get("partialReason")) or "partial"
        raise InputError(
            f"{path} is of a suite that was cut short ({reason}), and does not say which "
            "cases it lacks. Run the suite again to its end."
        )
    table = Rows([], control="without")
    for case in mappings(suite.take("cases")):
        _add_case(table, suite.part("cases", case), path)
    unscored = sum(row.get("score") is None for row in table.rows)
    table.note_missing(unscored, "run", "they were not run or not graded")
    table.note_unread(suite.unread())
    return table


def _add_case(table: Rows, case: Keys, path: Path) -> None:
    """Add a row for each run of each arm, and an empty one for each run that is absent."""
    case.ignore(*_KNOWN_OF_CASE.split())
    seed = string(case.take("name"))
    table.tasks[seed] = string(case.take("promptMarkdown"))
    planned = int(parse_number(case.take("runsPerCase")) or 0)
    for arm, listed_runs in mapping(case.take("arms")).items():
        runs = [_values_of(case.part("arms", run)) for run in mappings(listed_runs)]
        if len(table.rows) + planned > MAX_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} runs. Split it.")
        if runs:
            runs += [{}] * (planned - len(runs))
        for repeat, values in enumerate(runs, 1):
            table.rows.append(values | {"variant": arm, "seed": seed, "repeat": repeat})


def _values_of(run: Keys) -> Event:
    """Return a run's scores and usage, with None for the scores of one that was not graded."""
    run.ignore(*_KNOWN_OF_RUN.split())
    scores = {"score": run.take("score"), "passed": run.take("passed")}
    usage = {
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
    if is_ungraded or any(map(_grader_failed, graders)):
        return dict.fromkeys(scores) | usage
    return scores | usage


def _grader_failed(grader: Event) -> bool:
    """Tell whether a grader that counts gave no ruling, as when its judge was down."""
    explanation = string(grader.get("explanation"))
    return grader.get("scored") is not False and explanation.startswith("grader threw: judge")
