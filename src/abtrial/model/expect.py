"""What a seed expects of its own trials."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field, FiniteFloat

from abtrial.model.checks import Dimension, Measured
from abtrial.model.record import Record

RIGHT_SKILLS = "right_skills"
STATEMENTS_MET = "statements_met"
SKILL_STATEMENTS_MET = "skill_statements_met"
GRADERS_PASSED = "graders_passed"
PLUGIN_GRADERS_PASSED = "plugin_graders_passed"

UNSEEN = -1.0
"""The judge's answer on a statement that rests on a file which it was not shown."""


class Calls(Record):
    """The calls of one tool."""

    tool: str
    input_match: str = ""
    """A JavaScript pattern over the call's arguments as JSON."""


class Grader(Record):
    """One condition on a trial. The types are those of `claude plugin eval`."""

    name: str
    type: Literal["regex", "tool_used", "tool_order", "file_exists", "llm"]
    check: str = GRADERS_PASSED
    """The share that it counts toward."""
    weight: FiniteFloat = Field(1, gt=0)
    text: str = ""
    """The JavaScript pattern, the glob, or what the judge is asked."""
    flags: str = ""
    target: Literal["last_message", "trace", "files", "file"] = "trace"
    path: str = ""
    """For the target `file`, its path in the workspace."""
    calls: tuple[Calls, ...] = ()
    """One for `tool_used`; the earlier and the later for `tool_order`."""
    least: int = 1
    most: int | None = None
    """With `least`, the number of matches that passes."""


class Expect(Record):
    """A seed's expectations. They are instruments, so `rescore` applies changed ones."""

    skills: tuple[str, ...] | None = None
    """Those that should load. No other should."""
    among: tuple[str, ...] = ()
    """If given, the only skills that `skills` speaks of."""
    statements: tuple[str, ...] = ()
    skill_statements: tuple[str, ...] = ()
    """Those that speak of a skill which some variant lacks. They count toward their own check."""
    reference: str = ""
    """A good result in its author's words, for the judge."""
    graders: tuple[Grader, ...] = ()

    @property
    def conditions(self) -> tuple[Grader, ...]:
        """Return statements and graders alike."""
        by_check = {STATEMENTS_MET: self.statements, SKILL_STATEMENTS_MET: self.skill_statements}
        said = []
        for check, texts in by_check.items():
            said += [Grader(name=text, type="llm", check=check, text=text) for text in texts]
        return (*said, *self.graders)

    @property
    def judged(self) -> tuple[Grader, ...]:
        return tuple(condition for condition in self.conditions if condition.type == "llm")

    def missed(self, loaded: Iterable[str]) -> list[str]:
        seen = set(map(str.casefold, loaded))
        return [skill for skill in self.skills or () if skill.casefold() not in seen]

    def unwanted(self, loaded: Iterable[str]) -> list[str]:
        wanted = {skill.casefold() for skill in self.skills or ()}
        return [s for s in loaded if self.speaks_of(s) and s.casefold() not in wanted]

    def speaks_of(self, skill: str) -> bool:
        return not self.among or skill.casefold() in map(str.casefold, self.among)


class Expected(Measured):
    """A check that exists because seeds have expectations."""


class Produced(Record):
    """What graders need of the finished workspace."""

    created: tuple[str, ...] = ()
    contents: dict[str, str | None] = {}
    """By path; `None` if there is no such file. One that was too large to read is left out."""


def share(passed: Iterable[float], weights: Iterable[float]) -> float:
    """Rounded, so that equal shares are one level whatever their weights."""
    return round(sum(passed) / sum(weights), 6)


_FOCUS = {
    "last_message": "Judge this by the agent's last message alone.",
    "files": "Judge this by the names of the files that the agent created.",
    "file": "Judge this by the content of the file {}.",
    "trace": "",
}
_BURDEN = (
    "Score 1 only if the transcript or the files show that this holds, and 0 otherwise. The "
    "agent's saying that it did something does not show that it did."
)
_IF_UNSEEN = "Score -1 if it rests on a file marked as unseen, and nothing shown settles it."


def questions(judged: Sequence[Grader], some_unseen: bool = False) -> list[Dimension]:
    """The conditions as a rubric for the judge."""
    scale = {"type": "ordinal", "levels": (UNSEEN, 0, 1)} if some_unseen else {}
    found = []
    for number, condition in enumerate(judged, 1):
        focus = _FOCUS[condition.target].format(condition.path)
        advice = " ".join(filter(None, (focus, _BURDEN, _IF_UNSEEN if some_unseen else "")))
        fields = {"name": f"statement_{number}", "description": condition.text, "rubric": advice}
        found.append(Dimension.model_validate(fields | scale))
    return found
