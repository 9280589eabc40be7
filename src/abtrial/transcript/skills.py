"""A skill is loaded when its text reaches the model, whichever way the agent gets it there."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from abtrial.transcript.shell import effects_of
from abtrial.transcript.values import Event, string

_FILE = "SKILL.md"
_MAX_SKILLS_PER_CALL = 100
_FOLDER = re.compile(r"\w[\w.-]*")
_DECLARED = re.compile(r"""^[ \t\d→]{0,12}name: *["']?([\w.-]+)""", re.MULTILINE)
_NOT_READ = re.compile(r"/SKILL\.md'?(?: for reading)?: (?:No such file|Permission denied)")


def bare_skill(name: str) -> str:
    """Return a skill's name without its slash or plugin prefix."""
    return name.strip().lstrip("/").rpartition(":")[2]


def with_skill_reads(steps: Iterable[Event]) -> Iterator[Event]:
    """Yield the steps, marking each call that prints a `SKILL.md` with that skill.

    A step names one skill and has one outcome. So a second skill, or one whose outcome differs
    from that of its command, gets a `system` step after the call.
    """
    for step in steps:
        reads = _skill_reads(step)
        own_skill = _skill_with_outcome(reads, step.get("ok"))
        if own_skill:
            yield step | {"skill": own_skill}
        else:
            yield step
        for skill, ok in reads.items():
            if skill != own_skill:
                yield _read_step(step, skill, ok)


def _skill_with_outcome(reads: dict[str, bool | None], outcome: bool | None) -> str:
    for skill, ok in reads.items():
        if ok == outcome:
            return skill
    return ""


def _read_step(call: Event, skill: str, ok: bool | None) -> Event:
    verb = "printed" if ok else "could not read"
    return {
        "kind": "system",
        "text": f"That call {verb} {skill}/{_FILE}.",
        "skill": skill,
        "ok": ok,
        "message_id": call.get("message_id", ""),
        "subagent": call.get("subagent", ""),
    }


def _skill_reads(step: Event) -> dict[str, bool | None]:
    """Return whether each skill that a step asked to read was printed."""
    folders = _skill_folders(step)
    if not folders:
        return {}
    output = step["text"]
    declared = dict.fromkeys(_DECLARED.findall(output)[:_MAX_SKILLS_PER_CALL], True)
    unreadable = _unreadable_skills(output)
    reads: dict[str, bool | None] = {}
    for folder in dict.fromkeys(folders[:_MAX_SKILLS_PER_CALL]):
        if not _FOLDER.fullmatch(folder):
            # For a wildcard or the working directory, only the printed front matter has the name.
            reads |= declared
        elif folder in declared:
            reads[folder] = True
        elif folder in unreadable:
            reads[folder] = False
        else:
            reads[folder] = step.get("ok")
    return reads


def _skill_folders(step: Event) -> list[str]:
    """Return the name of the folder of each `SKILL.md` that a step asked to read."""
    paths = []
    if step.get("tool") == "Bash":
        command = string(step.get("input", {}).get("command"))
        if _FILE in command:
            paths = effects_of(command).shown
    elif step.get("tool") == "Read":
        file_path = string(step.get("input", {}).get("file_path"))
        if _FILE in file_path:
            paths = [file_path.replace("\\", "/")]
    folders = []
    for path in map(PurePosixPath, paths):
        if path.name == _FILE:
            folders.append(path.parent.name)
    return folders


def _unreadable_skills(output: str) -> set[str]:
    """Return the skills whose `SKILL.md` a command's output reports as missing or forbidden."""
    skills = set()
    for error in _NOT_READ.finditer(output):
        # Looking back a fixed distance keeps this linear in the length of the output.
        before = output[max(error.start() - 256, 0) : error.start()]
        skills.add(before.rpartition("/")[2].split(" ")[-1])
    return skills
