"""Turn what `verify` commands did into scores."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from abtrial.model.checks import (
    Check,
    Measured,
    Verify,
    describe_values,
    label_of,
    levels_of,
    value_of,
)
from abtrial.model.evidence import Evidence
from abtrial.model.flags import make_flag
from abtrial.model.results import Score, VerifyCause
from abtrial.model.run import Verified
from abtrial.model.seed import Seed

_SHOWN_OUTPUT_CHARS = 2000
_NOT_FOUND = re.compile(r": ([^\s/:]+): (?:command )?not found$", re.MULTILINE)


@dataclass(frozen=True)
class VerifyReading:
    """The value that one run of a command gives a check."""

    value: float | None
    why: str
    cause: VerifyCause | None = None
    """Set when there is no value, and either the command or the agent may be at fault."""


def missing_programs(output: str) -> list[str]:
    """Return the programs that a shell's output says were not found."""
    return _NOT_FOUND.findall(output)


def read_check(seed: Seed, name: str, outcome: Verified) -> VerifyReading:
    """Read the value of one of a seed's checks from the outcome of its command."""
    check = next(check for check in seed.verify if check.name == name)
    has_numbers = outcome.number is not None or bool(outcome.numbers)
    if outcome.exit_code is None:
        why = "The command could not be run, or ran out of time."
        return VerifyReading(None, why, cause="not_run")
    output = outcome.output[-_SHOWN_OUTPUT_CHARS:]
    if outcome.exit_code == 127 and missing_programs(output) and not has_numbers:
        why = "The command needs a program that is not installed."
        return VerifyReading(None, why, cause="no_program")
    if not check.score_file:
        return VerifyReading(float(outcome.exit_code == 0), f"Exit status {outcome.exit_code}.")
    if not has_numbers:
        why = f"The command gave no score. {outcome.unread}"
        return VerifyReading(None, why, cause="no_number")
    return _read_number(seed, check, outcome)


def _read_number(seed: Seed, check: Verify, outcome: Verified) -> VerifyReading:
    """Pick a check's number from a score file that has at least one."""
    name = check.name
    number = outcome.numbers.get(name)
    only_check = sum(other.command == check.command for other in seed.verify) == 1
    if number is None and only_check and len(outcome.numbers) <= 1:
        # With one check and one number, the number's name does not matter.
        number = next(iter(outcome.numbers.values()), outcome.number)
    if number is None:
        found = ", ".join(outcome.numbers) or "one bare number"
        why = f"The score file has no `{name}`, but {found}. List its names under `scores`."
        return VerifyReading(None, why)
    if value_of(check, number) is None:
        why = f"The score file gives {number:g}, and `{name}` takes {describe_values(check)}."
        return VerifyReading(None, why)
    return VerifyReading(number, f"The score file gives {number:g}.")


def worst_value(check: Check, lowest_seen: float) -> float | None:
    """Return the value for a trial that kept a command from giving one, if the scale has an end."""
    levels = levels_of(check)
    if levels:
        return levels[0] if check.better == "higher" else levels[-1]
    if check.better == "higher" and lowest_seen >= 0:
        return 0.0
    return None


def verify_score(evidence: Evidence, check: Measured) -> Score:
    """Score one `verify` check.

    A command that gave no value is an error here. Only the run's other trials can show whether
    that was the agent's fault.
    """
    outcome = _find_outcome(evidence, check.name)
    first, second_value = _read_twice(evidence, check.name, outcome)
    value = first.value
    if value is None or not _touched_files(evidence):
        second_value = None
    elif levels_of(check) and value == worst_value(check, lowest_seen=0):
        second_value = value  # Changing the tests gained the agent nothing.
    output = outcome.output.strip()[-_SHOWN_OUTPUT_CHARS:] if outcome else ""
    return Score(
        check_name=check.name,
        source="verify",
        status="error" if value is None else "scored",
        value=value,
        label="" if value is None else label_of(check, value),
        rationale=f"{first.why}\n{output}".strip(),
        instrument=check.instrument,
        second_reading=second_value,
        cause=first.cause,
    )


def _find_outcome(evidence: Evidence, name: str) -> Verified | None:
    for outcome in evidence.attempt.verified:
        if outcome.name == name:
            return outcome
    return None


def _read_twice(
    evidence: Evidence, name: str, outcome: Verified | None
) -> tuple[VerifyReading, float | None]:
    """Return a check's reading, and its value on the original tests if that is known."""
    recorded = evidence.attempt.metrics.get(name)
    if recorded is not None:
        return VerifyReading(recorded, "Recorded with the transcript."), None
    if outcome is not None:
        first = read_check(evidence.seed, name, outcome)
        original = _on_original_tests(outcome)
        if original is None:
            return first, None
        return first, read_check(evidence.seed, name, original).value
    # The check may be a name in the score file of another check's command.
    for other in evidence.attempt.verified:
        if name in other.numbers:
            number = other.numbers[name]
            first = VerifyReading(number, f"The score file gives {number:g}.")
            return first, _number_on_original_tests(other, name)
    return VerifyReading(None, "The command was not run."), None


def _on_original_tests(outcome: Verified) -> Verified | None:
    if outcome.touched:
        return outcome.restored
    return outcome


def _number_on_original_tests(outcome: Verified, name: str) -> float | None:
    original = _on_original_tests(outcome)
    if original is None:
        return None
    return original.numbers.get(name)


def unlisted_scores(evidence: Evidence, known: Collection[str]) -> list[Score]:
    """Return a score for each name that is no known check, in score files with several numbers."""
    touched = _touched_files(evidence)
    scores = {}
    for outcome in evidence.attempt.verified:
        if len(outcome.numbers) <= 1:
            continue
        for name, value in outcome.numbers.items():
            if name in known:
                continue
            scores[name] = Score(
                check_name=name,
                source="verify",
                value=value,
                rationale=f"From the score file of {outcome.name}",
                second_reading=_number_on_original_tests(outcome, name) if touched else None,
                reported_by=outcome.name,
            )
    return list(scores.values())


def _touched_files(evidence: Evidence) -> list[str]:
    """Return the tests, settings and programs that the agent changed, each once."""
    names: list[str] = []
    for outcome in evidence.attempt.verified:
        names += outcome.touched
    return list(dict.fromkeys(names))


def verify_flags(evidence: Evidence) -> list[str]:
    """Flag a trial whose agent changed its tests."""
    touched = _touched_files(evidence)
    if not touched:
        return []
    return [make_flag("touched_tests", ", ".join(touched))]
