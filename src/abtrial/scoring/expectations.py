"""A trial against its seed's own expectations: the skills that loaded, statements and graders."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace

import httpx2

from abtrial.model.checks import Measured, label_of
from abtrial.model.evidence import Evidence
from abtrial.model.expect import RIGHT_SKILLS, UNSEEN, Expect, Grader, Produced, questions, share
from abtrial.model.experiment import Experiment
from abtrial.model.flags import code_of, sentence
from abtrial.model.results import Score
from abtrial.scoring.blinding import Blinder, Excerpt, blinded, fit
from abtrial.scoring.graders import GraderResult, grade
from abtrial.scoring.judge import JudgeClient

NO_JUDGE = "No judge is configured. Add `judge` to the experiment, and use `abtrial rescore`."

HIDE_SKILLS = ("mention_unseen", "subagent_missing")
"""Flags of a transcript that may lack the loading of a skill."""
_WORDS = {True: "upheld", False: "rejected", None: "unknown"}
_FILE_START = re.compile(
    r"^(?=--- .*\n\+\+\+ |Binary or large files .* differ$|[\d,]+ more files differ$)", re.MULTILINE
)
_MAX_NAMED = 50


def expected_score(
    check: Measured, expect: Expect, evidence: Evidence, rulings: Mapping[Grader, GraderResult]
) -> Score:
    """`rulings` are the judge's. One condition that cannot be told leaves the share unknown."""
    if check.name == RIGHT_SKILLS:
        return _right_skills(check, expect, evidence)
    conditions = [condition for condition in expect.conditions if condition.check == check.name]
    outcomes = [
        rulings.get(c, GraderResult(None, NO_JUDGE)) if c.type == "llm" else grade(c, evidence)
        for c in conditions
    ]
    pairs = list(zip(conditions, outcomes, strict=True))
    known = all(outcome.passed is not None for outcome in outcomes)
    value = share((c.weight for c, o in pairs if o.passed), (c.weight for c in conditions))
    return _score(
        check,
        value if known else None,
        "\n".join(_line(condition, outcome) for condition, outcome in pairs),
        sorted({step for outcome in outcomes for step in outcome.steps}),
    )


def _score(check: Measured, value: float | None, why: str, steps: Sequence[int] = ()) -> Score:
    assert check.source
    return Score(
        check_name=check.name,
        source=check.source,
        status="error" if value is None else "scored",
        value=value,
        label="" if value is None else label_of(check, value),
        rationale=why,
        cited_steps=tuple(steps),
        instrument=check.instrument,
    )


def _line(condition: Grader, outcome: GraderResult) -> str:
    cited = f" [steps {', '.join(map(str, outcome.steps))}]" if outcome.steps else ""
    return " ".join(f"{_WORDS[outcome.passed]}{cited}: {condition.name} => {outcome.why}".split())


def _right_skills(check: Measured, expect: Expect, evidence: Evidence) -> Score:
    transcript = evidence.transcript
    loaded = transcript.skills
    if loaded is None or evidence.variant.http:
        return _score(check, None, "This agent's transcript cannot show which skills it loaded.")
    if not (loaded or transcript.replies):
        return _score(check, None, "The model never replied, so it made no choice of skills.")
    for flag in transcript.flags:
        if code_of(flag) in HIDE_SKILLS:
            return _score(check, None, sentence(flag))
    missed, unwanted = expect.missed(loaded), expect.unwanted(loaded)
    lists = {"Expected": expect.skills or ["none"], "Loaded": loaded or ["none"]}
    lists |= {"Missed": missed, "False triggers": unwanted}
    why = " ".join(f"{title}: {', '.join(names)}." for title, names in lists.items() if names)
    steps = [step.step for step in transcript.steps if step.skill and step.ok]
    return _score(check, float(not (missed or unwanted)), why, steps[:100])


def _purpose(expect: Expect) -> str:
    """In place of the experiment's hypothesis, which has no bearing on a statement."""
    text = "Each dimension is a statement about this session, written by the task's author."
    return (
        f"{text} A good result, in their words:\n{expect.reference}" if expect.reference else text
    )


def material(
    experiment: Experiment, expect: Expect, evidence: Evidence, max_chars: int
) -> tuple[Excerpt, bool]:
    """The blinded steps, then the agent's files as one more; and whether any file is unseen."""
    attempt, steps = evidence.attempt, evidence.transcript.steps
    if attempt.imported:
        files, unseen = "unseen: any file that the agent made, since none was recorded", True
    else:
        path = evidence.folder.diff
        diff = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        blind = Blinder(experiment, attempt, steps)
        files, unseen = _files(blind(diff + _in_focus(expect, evidence)), max_chars // 2)
    number = max((step.step for step in steps), default=0) + 1
    shown = textwrap.indent("\n".join(files.splitlines()), "    ")
    last = f"[{number}] the agent's changes to its workspace, as a diff\n{shown}"
    excerpt = fit(blinded(experiment, attempt, steps), max(max_chars - len(last), max_chars // 4))
    return Excerpt(f"{excerpt.text}\n{last}", excerpt.steps | {number}, excerpt.shortened), unseen


def _in_focus(expect: Expect, evidence: Evidence) -> str:
    """The whole of each file that a grader asks about, in the form of a diff with no change."""
    contents, parts = (evidence.folder.read_produced() or Produced()).contents, []
    for path in dict.fromkeys(c.path for c in expect.judged if c.target == "file"):
        if path not in contents:
            parts.append(f"Binary or large files a/{path} and b/{path} differ\n")
        elif (text := contents[path]) is not None:
            parts += [f"--- a/{path}\n+++ b/{path}\n(in full)\n"]
            parts += [f" {line}\n" for line in text.splitlines()]
    return "".join(parts)


def _files(diff: str, room: int) -> tuple[str, bool]:
    """Each file is shown whole, the smallest first, or else is named."""
    shown, unseen = [], []
    for part in sorted(filter(None, _FILE_START.split(diff)), key=len):
        size = len(part) + 4 * part.count("\n")
        if not part.startswith("--- "):
            unseen.append(part.partition("\n")[0])
        elif size <= room:
            shown.append(part.rstrip("\n"))
            room -= size
        else:
            old, new, *_ = part.split("\n", 2)
            unseen.append(f"{(old if new.endswith(' /dev/null') else new)[6:]}, which is too long")
    if len(unseen) > _MAX_NAMED:
        unseen[_MAX_NAMED:] = [f"{len(unseen) - _MAX_NAMED} more files"]
    lines = [*sorted(shown), *(f"unseen: {name[:300]}" for name in unseen)]
    return "\n".join(lines) or "No file was changed.", bool(unseen)


def rule_on(
    expect: Expect, panel: JudgeClient, excerpt: Excerpt, some_unseen: bool, http: httpx2.Client
) -> dict[Grader, GraderResult]:
    """Put all of a trial's statements to the judge at once. `excerpt` is its `material`."""
    panel = replace(panel, hypothesis=_purpose(expect))
    files, rulings = max(excerpt.steps), {}
    scores = panel.scores(questions(expect.judged, some_unseen), excerpt, http)
    for condition, score in zip(expect.judged, scores, strict=True):
        why = score.rationale + (" (From the files.)" if files in score.cited_steps else "")
        if score.value == UNSEEN:
            why = f"It rests on a file that the judge cannot see. {score.rationale}"
        passed = None if score.value in (None, UNSEEN) else bool(score.value)
        steps = tuple(step for step in score.cited_steps if step != files)
        rulings[condition] = GraderResult(passed, why, steps)
    return rulings
