"""Scores and findings from what `verify` commands did."""

import re
from collections.abc import Collection

from abtrial.model.checks import Check, Measured, choices, label_of, levels_of, value_of
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import Seed
from abtrial.model.flags import flag
from abtrial.model.results import Finding, Score
from abtrial.model.run import Verified

NOT_RUN = "The command could not be run, or ran out of time."
NO_PROGRAM = "The command needs a program that is not installed."
NO_NUMBER = "The command gave no score."
"""Rationales begin with these where either the command or the agent may be at fault."""
REPORTED_BY = "From the score file of "

_NOT_FOUND = re.compile(r": ([^\s/:]+): (?:command )?not found$", re.MULTILINE)


def missing_programs(output: str) -> list[str]:
    return _NOT_FOUND.findall(output)


def reading(seed: Seed, name: str, ran: Verified) -> tuple[float | None, str]:
    """The value of the seed's check of that name, or `None`, and why."""
    check = next(check for check in seed.verify if check.name == name)
    if ran.exit_code is None:
        return None, NOT_RUN
    if ran.exit_code == 127 and missing_programs(ran.output[-2000:]) and not _has_numbers(ran):
        return None, NO_PROGRAM
    if not check.score_file:
        return float(ran.exit_code == 0), f"Exit status {ran.exit_code}."
    if not _has_numbers(ran):
        return None, f"{NO_NUMBER} {ran.unread}"
    number = ran.numbers.get(name)
    alone = sum(other.command == check.command for other in seed.verify) == 1
    if number is None and alone and len(ran.numbers) <= 1:
        number = next(iter(ran.numbers.values()), ran.number)
    if number is None:
        has = ", ".join(ran.numbers) or "one bare number"
        return None, f"The score file has no `{name}`, but {has}. List its names under `scores`."
    if value_of(check, number) is None:
        return None, f"The score file gives {number:g}, and `{name}` takes {choices(check)}."
    return number, f"The score file gives {number:g}."


def _has_numbers(ran: Verified) -> bool:
    return ran.number is not None or bool(ran.numbers)


def worst_value(check: Check, lowest_seen: float) -> float | None:
    """What a trial gets that kept the command from giving a value. Some scales have no worst."""
    if levels := levels_of(check):
        return levels[0] if check.better == "higher" else levels[-1]
    return 0.0 if check.better == "higher" and lowest_seen >= 0 else None


def verify_score(evidence: Evidence, check: Measured) -> Score:
    """A command that gave no value is an error here. Whose fault it was shows across trials."""
    ran = next((v for v in evidence.attempt.verified if v.name == check.name), None)
    output = ran.output.strip()[-2000:] if ran else ""
    value = evidence.attempt.metrics.get(check.name)
    again = None
    if value is not None:
        why = "Recorded with the transcript."
    elif ran is None:
        ran = next((v for v in evidence.attempt.verified if check.name in v.numbers), None)
        value = ran.numbers[check.name] if ran else None
        why = f"The score file gives {value:g}." if ran else "The command was not run."
        again = _restored_number(ran, check.name) if ran else None
    else:
        value, why = reading(evidence.seed, check.name, ran)
        original = _on_original_tests(ran)
        again = reading(evidence.seed, check.name, original)[0] if original else None
    if levels_of(check) and value == worst_value(check, 0):
        again = value  # changed tests gained it nothing
    return Score(
        check_name=check.name,
        source="verify",
        status="error" if value is None else "scored",
        value=value,
        label="" if value is None else label_of(check, value),
        rationale=f"{why}\n{output}".strip(),
        instrument=check.instrument,
        second_reading=again if value is not None and _touched(evidence) else None,
    )


def _on_original_tests(ran: Verified) -> Verified | None:
    return ran.restored if ran.touched else ran


def _restored_number(ran: Verified, name: str) -> float | None:
    original = _on_original_tests(ran)
    return original.numbers.get(name) if original else None


def unlisted_scores(evidence: Evidence, known: Collection[str]) -> list[Score]:
    """The numbers of a score file that has several, other than those of known checks."""
    numbers = {
        name: (value, ran)
        for ran in evidence.attempt.verified
        for name, value in ran.numbers.items()
        if len(ran.numbers) > 1 and name not in known
    }
    return [
        Score(
            check_name=name,
            source="verify",
            value=value,
            rationale=f"{REPORTED_BY}{ran.name}",
            second_reading=_restored_number(ran, name) if _touched(evidence) else None,
        )
        for name, (value, ran) in numbers.items()
    ]


def _touched(evidence: Evidence) -> str:
    names = (name for ran in evidence.attempt.verified for name in ran.touched)
    return ", ".join(dict.fromkeys(names))


def verify_flags(evidence: Evidence) -> list[str]:
    return [flag("touched_tests", names)] if (names := _touched(evidence)) else []


def verify_findings(evidence: Evidence) -> list[Finding]:
    return [
        Finding(
            kind="tests",
            subject=ran.name,
            witness_a="seed",
            said_a="its tests and their configuration",
            witness_b="workspace",
            said_b=f"the agent changed {', '.join(ran.touched)}",
            agree=False,
        )
        for ran in evidence.attempt.verified
        if ran.touched
    ]
