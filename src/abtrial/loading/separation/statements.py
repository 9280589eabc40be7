"""Set apart the statements that speak of a skill which some arm does not have.

"The agent read the skill" is met by having the skill, whatever it is worth. Such a statement is
still judged, under a check of its own that decides nothing.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import permutations

from abtrial.files.text import nearest
from abtrial.loading.prompts import mentions
from abtrial.model.expect import (
    GRADERS_PASSED,
    PLUGIN_GRADERS_PASSED,
    SKILL_STATEMENTS_MET,
    STATEMENTS_MET,
    Expect,
    Grader,
)
from abtrial.model.experiment import Experiment, Seed
from abtrial.text import pluralize

_TOOLING = r"(?:skill|plugin)"
_ANY_SKILL = re.compile(
    r"SKILL\.md|\bskills/"
    r"|(?<![\w-])(?:sub-?)?skill\b(?![ -](?:like|level|set|gap|tree|point|score|check))"
    r"|\b(?:load|invok|activat|trigger|consult|rout)\w* (?:\S+ ){0,5}skills\b",
    re.IGNORECASE,
)
_ABOUT_SKILLS = re.compile(
    r"\b(?:creat|writ|mak|build|draft|review|improv|edit|fix|author|packag|audit)\w* "
    r"(?:(?:me|us|an?|my|our|this|new) )+(?:[\w-]+ )?(?:skill\b|SKILL\.md)"
    r"|\b(?:resume|résumé|CV|job (?:description|posting)|interview|curriculum)\b",
    re.IGNORECASE,
)
"""A prompt whose subject is a skill, so that the word in a statement means the agent's work."""
_LOADS = r"(?:load|invok|activat|trigger|consult|select|rout\w* to)\w*"
_USES = rf"(?:{_LOADS}|(?:us|read|follow|appl|identif|call|ran|run|chos|choos|pick)\w*)"
_COMMON_FILES = {"main.py", "setup.py", "run.sh", "build.sh", "test.py", "utils.py", "index.js"}


def set_statements_apart(experiment: Experiment) -> Experiment:
    """Return the experiment with each statement under the check that suits its variants."""
    wording = Wording(experiment)
    expectations = dict(experiment.expectations)
    for name, expect in experiment.expectations.items():
        if name in experiment.seeds:
            expectations[name] = _sorted(expect, experiment.seeds[name], wording)
    return experiment.model_copy(update={"expectations": expectations})


def _sorted(expect: Expect, seed: Seed, wording: "Wording") -> Expect:
    everything = (*expect.statements, *expect.skill_statements)
    apart = tuple(text for text in everything if wording.needs_skill(text, seed.text))
    graders = []
    for grader in expect.graders:
        needs_skill = wording.ruling(grader.name)
        if needs_skill is None:
            needs_skill = wording.needs_skill(_text_of(grader), seed.text)
        if needs_skill and grader.check == GRADERS_PASSED:
            grader = grader.model_copy(update={"check": PLUGIN_GRADERS_PASSED})
        graders.append(grader)
    return expect.model_copy(
        update={
            "statements": tuple(text for text in everything if text not in apart),
            "skill_statements": apart,
            "graders": tuple(graders),
        }
    )


def _text_of(grader: Grader) -> str:
    """Return what a grader looks for. A case says itself which arms a `Skill` grader is for."""
    if grader.type == "llm":
        return grader.text
    patterns = [calls.input_match for calls in grader.calls if calls.tool != "Skill"]
    if grader.type == "regex":
        patterns.append(grader.text)
    return " ".join(patterns).replace("\\", "")


class Wording:
    """Tells whether a check's words name a skill, a plugin or a file that some arm lacks."""

    def __init__(self, experiment: Experiment) -> None:
        self._overruled = experiment.skill_statements
        offered = [
            {*variant.skill_names, *(plugin.name.casefold() for plugin in variant.plugins)}
            for variant in experiment.variants.values()
        ]
        uneven = set.union(*offered) - set.intersection(*offered)
        self._names = [_name_pattern(name) for name in sorted(uneven)]
        skills = [variant.skill_names for variant in experiment.variants.values()]
        self._has_bare_arm = any(fewer < more for fewer, more in permutations(skills, 2))
        self._shared_skills = set.intersection(*offered)
        paths = set(experiment.tested_files)
        bare = {posixpath.basename(path) for path in paths if not path.startswith("examples/")}
        self._files = (paths | {name for name in bare if _is_distinctive(name)}) - {"SKILL.md"}

    def ruling(self, text: str) -> bool | None:
        """Return what the user's `skill_statements` says of this text, if anything."""
        for pattern, needs_skill in self._overruled.items():
            if _matches(pattern, text):
                return needs_skill
        return None

    def needs_skill(self, text: str, prompt: str = "") -> bool:
        if (ruling := self.ruling(text)) is not None:
            return ruling
        if any(name.search(text) for name in self._names):
            return True
        for file in self._files:
            if file in text and mentions(text, file) and not mentions(prompt, file):
                return True
        if not self._has_bare_arm or _ABOUT_SKILLS.search(prompt):
            return False
        for name in self._shared_skills:
            text = re.sub(rf"(?i){re.escape(name)}\W{{1,3}}skill(\.md)?", "", text)
        return bool(_ANY_SKILL.search(text))


def _name_pattern(name: str) -> re.Pattern[str]:
    """Match a skill's name where it means the skill. `pdf` or `invoices` is also a plain word."""
    words = re.findall(r"[^\W_]+", name) or [name]
    exact = rf"(?<![\w-]){re.escape(name)}(?![\w-]|\.\w)"
    spoken = r"\b" + "[-_ ]".join(map(re.escape, words)) + r"\b"
    ways = [
        rf"{spoken}['’s`\"*/ ]{{1,4}}{_TOOLING}\b",
        rf"\b{_TOOLING}s?\W{{1,3}}{exact}",
        rf"(?<![\w/.>}}])[/$]{exact}(?!/)",
        rf"\b(?:invok|activat|trigger)\w* [`'\"]?{exact}[`'\"]?(?:[.,;]|$| and| first| before)",
    ]
    if len(words) == 2:
        ways.append(rf"\b{_USES} (?:\S+ ){{0,2}}[`'\"]?{exact}")
        ways.append(rf"{exact}[`'\"]? (?:is|was) (?:not )?{_USES}")
    if len(words) > 2:
        ways.append(exact)
    return re.compile("|".join(ways), re.IGNORECASE)


def _is_distinctive(file: str) -> bool:
    """Return whether a file's bare name is unlikely to be that of something the agent makes."""
    return file not in _COMMON_FILES and not file.lower().startswith(("readme", "config", "index"))


def _matches(pattern: str, text: str) -> bool:
    """Match a whole statement, with `*` for any text. Spacing and letter case do not count."""
    pieces = " ".join(pattern.split()).split("*")
    return bool(re.fullmatch(".*".join(map(re.escape, pieces)), " ".join(text.split()), re.I))


def statements_set_apart(experiment: Experiment) -> dict[str, list[str]]:
    """Return the seeds of each statement or grader that only some arms can meet."""
    seeds: dict[str, list[str]] = {}
    for name in experiment.seeds:
        for condition in experiment.expectations.get(name, Expect()).conditions:
            if condition.check in (SKILL_STATEMENTS_MET, PLUGIN_GRADERS_PASSED):
                text = condition.text if condition.type == "llm" else condition.name
                seeds.setdefault(text, []).append(name)
    return seeds


def statement_warnings(experiment: Experiment) -> Iterator[str]:
    expects = [experiment.expectations.get(name, Expect()) for name in experiment.seeds]
    apart = sum(len(expect.skill_statements) for expect in expects)
    if not apart:
        return
    total = apart + sum(len(expect.statements) for expect in expects)
    sentence = (
        f"{SKILL_STATEMENTS_MET} decides nothing. It holds the {apart} of "
        f"{pluralize(total, 'statement')} that name a skill which some variant lacks. "
        "`abtrial plan` lists them."
    )
    if emptied := sum(bool(e.skill_statements and not e.statements) for e in expects):
        sentence += f" That leaves {pluralize(emptied, 'seed')} without {STATEMENTS_MET}."
    yield sentence


def wording_faults(experiment: Experiment) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield a ruling that matches nothing, and a primary check that only some arms can pass."""
    expects = experiment.expectations.values()
    conditions = [condition for expect in expects for condition in expect.conditions]
    dimensions = {d.name: f"{d.description} {d.rubric}" for d in experiment.rubric}
    texts = [*map(_text_of, conditions), *(c.name for c in conditions), *dimensions]
    for pattern in experiment.skill_statements:
        if not any(_matches(pattern, text) for text in texts):
            yield (
                ("skill_statements", pattern),
                f"`skill_statements` names `{pattern}`, which matches no statement. Give its whole "
                f"text, with `*` for any part. {nearest(pattern, (t[:100] for t in texts))}",
            )
    primary = experiment.analysis.primary
    checks = {condition.check for condition in conditions}
    if primary == STATEMENTS_MET and SKILL_STATEMENTS_MET in checks and primary not in checks:
        yield (
            ("analysis", "primary"),
            f"every statement names the skill, which some variant lacks, so `{primary}` would have "
            "no value. Add statements about the result, or choose another primary check.",
        )
    if primary not in dimensions:
        return
    wording = Wording(experiment)
    if wording.ruling(primary) is None and wording.needs_skill(dimensions[primary]):
        yield (
            ("analysis", "primary"),
            f"the rubric's `{primary}` names a skill that some variant lacks, so it would favour "
            "the skill whatever that is worth. Describe the result instead. If every variant can "
            f"pass it, add `skill_statements: {{{primary}: false}}`.",
        )
