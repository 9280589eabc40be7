"""The graders of `claude plugin eval` that need no judge."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import regex

from abtrial.model.evidence import Evidence
from abtrial.model.expect import Calls, Grader, Produced
from abtrial.model.transcript import Step
from abtrial.store.witnesses import has_output, read_output
from abtrial.transcript.tools import canonical

MATCH_S = 5
_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
_TOKEN = re.compile(r"\\k<\w+>|\\u\{\w+\}|\\.|\[\^?\]|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Outcome(NamedTuple):
    """How one condition fared."""

    passed: bool | None
    """Absent when it cannot be told."""
    why: str
    steps: tuple[int, ...] = ()


class _Unknown(Exception):
    """What the grader looks at was not recorded."""


def javascript(pattern: str, flags: str = "") -> "regex.Pattern[str]":
    """Compile a pattern as JavaScript reads it. Raises `regex.error`."""

    def translated(found: re.Match[str]) -> str:
        token = found[0]
        if token.startswith("\\k<"):
            return f"(?P={token[3:-1]})"
        if token.startswith("\\u{"):
            return f"\\U{token[3:-1]:0>8}"
        ends = {} if "m" in flags else {"$": r"\Z"}  # ours would also match before a last newline
        return {"[^]": r"[\s\S]", "[]": "(?!)", **ends}.get(token, token)

    options = sum(_FLAGS.get(letter, 0) for letter in set(flags))
    if pattern.isascii() and not {"u", "v"} & set(flags):
        options |= regex.ASCII
    text = _TOKEN.sub(translated, pattern)
    return regex.compile(rf"\A(?:{text})" if "y" in flags else text, options)


def grade(grader: Grader, evidence: Evidence) -> Outcome:
    try:
        if grader.type == "tool_order":
            return _order(grader, evidence)
        if grader.type == "tool_used":
            steps = [call.step for call in _calls(grader.calls[0], evidence)]
            return _counted(grader, len(steps), "Matching calls", steps[:100])
        if grader.type == "file_exists":
            glob = re.sub(r"\*\*/?|.", lambda m: _GLOB.get(m[0]) or re.escape(m[0]), grader.text)
            created = _produced(evidence).created
            found = sum(bool(regex.fullmatch(glob, name, timeout=MATCH_S)) for name in created)
            return _counted(grader, found, "Matching new files")
        return _regex(grader, evidence)
    except _Unknown as why:
        return Outcome(None, str(why))
    except TimeoutError:
        return Outcome(None, f"Its pattern ran for more than {MATCH_S} s.")


def _counted(grader: Grader, count: int, what: str, steps: Sequence[int] = ()) -> Outcome:
    passed = count >= grader.least and (grader.most is None or count <= grader.most)
    return Outcome(passed, f"{what}: {count}.", tuple(steps))


def _regex(grader: Grader, evidence: Evidence) -> Outcome:
    steps: list[int] = []
    if grader.target == "last_message":
        text = evidence.transcript.final
        said = [s.step for s in evidence.transcript.replies if s.kind == "assistant"]
        steps = said[-1:]
    elif grader.target == "trace":
        if not has_output(evidence.folder):
            raise _Unknown("The agent's output is no longer stored.")
        text = read_output(evidence.folder).decode(errors="replace")
    elif grader.target == "files":
        text = "\n".join(_produced(evidence).created)
    elif grader.path not in (contents := _produced(evidence).contents):
        raise _Unknown(f"{grader.path} was not kept from this trial, or is too large.")
    elif (content := contents[grader.path]) is None:
        return Outcome(False, f"There is no file {grader.path}.")
    else:
        text = content
    matches = javascript(grader.text, grader.flags).finditer(text, timeout=MATCH_S)
    return _counted(grader, sum(1 for _ in islice(matches, 1_000_000)), "Matches", steps)


def _order(grader: Grader, evidence: Evidence) -> Outcome:
    earlier, later = (_calls(calls, evidence)[:1] for calls in grader.calls)
    steps = tuple(call.step for call in (*earlier, *later))
    if not (earlier and later):
        return Outcome(False, f"No call of {grader.calls[bool(earlier)].tool} matches.", steps)
    return Outcome(steps[0] < steps[1], f"They come at steps {steps[0]} and {steps[1]}.", steps)


def _calls(wanted: Calls, evidence: Evidence) -> list[Step]:
    """Reading a skill's file counts as calling `Skill`, for agents that have no such tool."""
    if not evidence.transcript.shows_calls or evidence.variant.http:
        raise _Unknown("This agent's transcript does not show its tool calls.")
    tool, pattern, found = canonical(wanted.tool), javascript(wanted.input_match), []

    for call in evidence.transcript.calls:
        if call.tool == tool or (tool == "Skill" and call.skill):
            given = call.input if call.tool == tool else {"skill": call.skill}
            text = json.dumps(given, ensure_ascii=False, separators=(",", ":"))
            if pattern.search(text, timeout=MATCH_S):
                found.append(call)
    return found


def _produced(evidence: Evidence) -> Produced:
    if (produced := evidence.folder.read_produced()) is None:
        raise _Unknown("The files that this trial made were not recorded.")
    return produced
