"""The graders of `claude plugin eval` that need no judge."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import regex

from abtrial.model.evidence import Evidence
from abtrial.model.expect import Calls, Grader, Produced
from abtrial.model.transcript import Step
from abtrial.scoring.javascript import javascript
from abtrial.scoring.unseen import calls_are_unseen
from abtrial.store.witnesses import has_output, read_output
from abtrial.transcript.tools import canonical

MATCH_S = 5
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_ALWAYS_OFFERED = ("Task", "Read", "Glob", "Grep", "Skill", "TaskStop", "ToolSearch")
"""The tools that `claude plugin eval` offers to a case that asks for none."""


class GraderResult(NamedTuple):
    """How one condition fared."""

    passed: bool | None
    """Absent when it cannot be told."""
    why: str
    steps: tuple[int, ...] = ()


class _Unknown(Exception):
    """What the grader looks at was not recorded."""


def grade(grader: Grader, evidence: Evidence) -> GraderResult:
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
        return GraderResult(None, str(why))
    except TimeoutError:
        return GraderResult(None, f"Its pattern ran for more than {MATCH_S} s.")


def _counted(grader: Grader, count: int, what: str, steps: Sequence[int] = ()) -> GraderResult:
    passed = count >= grader.least and (grader.most is None or count <= grader.most)
    return GraderResult(passed, f"{what}: {count}.", tuple(steps))


def _regex(grader: Grader, evidence: Evidence) -> GraderResult:
    steps: list[int] = []
    if grader.target == "last_message":
        text = evidence.transcript.final
        said = [s.step for s in evidence.transcript.replies if s.kind == "assistant"]
        steps = said[-1:]
    elif grader.target == "trace":
        if grader.most is not None and calls_are_unseen(evidence):
            raise _Unknown("This agent's output does not show its tool calls.")
        if not has_output(evidence.folder):
            raise _Unknown("The agent's output is no longer stored.")
        text = _trace(evidence)
    elif grader.target == "files":
        text = "\n".join(_produced(evidence).created)
    elif grader.path not in (contents := _produced(evidence).contents):
        raise _Unknown(f"{grader.path} was not kept from this trial, or is too large.")
    elif (content := contents[grader.path]) is None:
        return GraderResult(False, f"There is no file {grader.path}.")
    else:
        text = content
    matches = javascript(grader.text, grader.flags).finditer(text, timeout=MATCH_S)
    return _counted(grader, sum(1 for _ in islice(matches, 1_000_000)), "Matches", steps)


def _trace(evidence: Evidence) -> str:
    """Return the agent's output without what only abtrial's way of running it puts there.

    A pattern written for `claude plugin eval` meets no hook's output after the session's start,
    and no name of a tool that the case does not use.
    """
    used = {*map(canonical, _ALWAYS_OFFERED), *(call.tool for call in evidence.transcript.calls)}
    lines = []
    for line in read_output(evidence.folder).decode(errors="replace").split("\n"):
        event = _system_event(line)
        if event.get("hook_event") not in (None, "SessionStart", "Setup"):
            continue
        if event.get("subtype") == "init" and isinstance(event.get("tools"), list):
            tools = map(str, event["tools"])
            event["tools"] = [t for t in tools if canonical(t) in used or t.startswith("mcp__")]
            lines.append(_as_javascript_writes(event))
        else:
            lines.append(line)
    return "\n".join(lines)


def _system_event(line: str) -> dict[str, Any]:
    """Return the line's event if it is one of Claude Code's own, and otherwise an empty one."""
    if line.startswith('{"type":"system"'):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(line))
    return {}


def _as_javascript_writes(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _order(grader: Grader, evidence: Evidence) -> GraderResult:
    earlier, later = (_calls(calls, evidence)[:1] for calls in grader.calls)
    steps = tuple(call.step for call in (*earlier, *later))
    if not (earlier and later):
        return GraderResult(False, f"No call of {grader.calls[bool(earlier)].tool} matches.", steps)
    return GraderResult(
        steps[0] < steps[1], f"They come at steps {steps[0]} and {steps[1]}.", steps
    )


def _calls(wanted: Calls, evidence: Evidence) -> list[Step]:
    """Reading a skill's file counts as calling `Skill`, for agents that have no such tool."""
    if calls_are_unseen(evidence):
        raise _Unknown("This agent's transcript does not show its tool calls.")
    tool, pattern, found = canonical(wanted.tool), javascript(wanted.input_match), []

    for call in evidence.transcript.calls:
        if call.tool == tool or (tool == "Skill" and call.skill):
            given = call.input if call.tool == tool else {"skill": call.skill}
            if pattern.search(_as_javascript_writes(given), timeout=MATCH_S):
                found.append(call)
    return found


def _produced(evidence: Evidence) -> Produced:
    if (produced := evidence.folder.read_produced()) is None:
        raise _Unknown("The files that this trial made were not recorded.")
    return produced
