"""A skill's `evals.json`, as skill-creator or benchflow writes it, and its trigger sets."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from abtrial.agents.plugins import skill_name
from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.files.text import nearest, read_text
from abtrial.loading.formats.assertions import as_list, as_text, read_assertion, read_keywords
from abtrial.loading.formats.eval_files import add_files
from abtrial.loading.formats.task import Task, id_from_text, tags_from
from abtrial.model.checks import check_name
from abtrial.model.expect import Expect, Grader
from abtrial.model.record import Bare
from abtrial.text import some, storable

MAX_MB = 20
_LISTS = ("evals", "cases", "queries", "tests", "test_cases", "triggers", "scenarios", "tasks")
_PROMPTS = ("prompt", "query", "question", "task", "user_prompt", "instruction", "input")
_STATEMENTS = (
    "expectations",
    "assertions",
    "expected_behavior",
    "expected_behaviors",
    "expected_behaviour",
    "success_criteria",
    "criteria",
    "checks",
    "must",
    "should",
)
_PROHIBITIONS = ("must_not", "should_not", "anti_expectations", "forbidden_behaviors")
_REFERENCES = (
    "expected_output",
    "ground_truth",
    "expected",
    "expected_answer",
    "expected_outcome",
    "expected_result",
)
_FILES = ("files", "file", "fixture", "fixtures", "input_file", "input_files", "attachments")
_TAGS = (
    "tags",
    "category",
    "difficulty",
    "kind",
    "type",
    "priority",
    "domain",
    "group",
    "language",
)
_DESCRIPTIVE = ("description", "title", "trap", "notes", "note", "comment", "rationale", "reason")
_ABOUT_THE_FILE = (*_DESCRIPTIVE, "name", "version", "schema", "schema_version", "author")
_NEIGHBOURS = ("config.yml", "config.yaml", "environment")
"""What sets up the evals in their own tool."""
_UNSUPPORTED = {
    "turns": "several turns",
    "messages": "several turns",
    "environment": "an environment of its own",
    "setup": "a set-up of its own",
}


def is_evals(path: Path) -> bool:
    """Whether a file met in a folder is one of these. Only the usual name is taken on trust."""
    name = path.name.lower()
    if name.endswith(".json") and ("trigger" in name or "eval" in name):
        with suppress(InputError):
            first = _items(path)[1][0]
            return name == "evals.json" or (isinstance(first, dict) and "should_trigger" in first)
    return name in ("evals.json", "trigger_eval.json", "trigger-evals.json")


def read(path: Path) -> Iterator[Task]:
    given, items = _items(path)
    home = next((f for f in path.parents[:3] if (f / "SKILL.md").is_file()), None)
    top = Keys(given)
    top.ignore(*_ABOUT_THE_FILE)
    is_benchflow = "cases" in top
    top.take(*_LISTS)
    skill_names = _skill_names(top.take("skill_name", "skill"), home)
    timeout_s = None
    if isinstance(top.rest.get("defaults"), dict):
        timeout_s = top.part("defaults", top.take("defaults")).take("timeout_sec")
    evals = {path, *filter(is_evals, path.parent.iterdir())}
    neighbours = [name for name in _NEIGHBOURS if home and path.with_name(name).exists()]
    tasks = []
    for number, item in enumerate(items, 1):
        task = Task(path, f"{path}, entry {number}", "", skill_names=skill_names, hidden=[path])
        if timeout_s is not None:
            task.environment["timeout_s"] = timeout_s
        try:
            _fill(task, item, home or path.parent.parent, evals)
        except InputError as error:
            task.refused.append(str(error))
        if is_benchflow and path.with_name("Dockerfile").is_file():
            task.environment["dockerfile"] = "Dockerfile"
        elif is_benchflow and path.with_name("requirements.txt").is_file():
            task.caveats.append("requirements.txt is not installed; use the variants' `setup`")
        task.unread += [*top.unread(), *(f"{path.parent.name}/{name}" for name in neighbours)]
        task.id = "/".join([*skill_names[:1], task.id or str(number)])
        if skill_names:
            task.tags["skill"] = skill_names[0]
        tasks.append(task)
    _state_references(tasks)
    yield from tasks


def _skill_names(given: Any, home: Path | None) -> tuple[str, ...]:
    """Return what the skill is called by the evals, by its front matter and by its folder."""
    names = [given.strip() if isinstance(given, str) else ""]
    if home:
        names += [skill_name(home), home.name]
    return tuple(dict.fromkeys(filter(None, names)))


def _state_references(tasks: list[Task]) -> None:
    """Make the expected output the statement of each eval that has no other.

    Where patterns alone grade the whole file, its author wants no judge.
    """
    expects = [task.expect for task in tasks if task.expect]
    if all(not e.statements and (e.graders or not e.reference) for e in expects):
        return
    for task in tasks:
        if task.expect and task.expect.reference and not task.expect.statements:
            statement = f"The result is as described here: {task.expect.reference}"
            task.expect = task.expect.model_copy(update={"statements": (statement,)})


def _items(path: Path) -> tuple[dict[str, Any], list[Any]]:
    """Return the keys that speak of the whole file, and its evals."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            is_path = "." in key or "/" in key
            if (name := key if is_path else check_name(key) or key) in found:
                raise InputError(f"{path}: the key `{key}` appears twice in one object. Keep one.")
            found[name] = value
        return found

    try:
        document = json.loads(read_text(path, MAX_MB), object_pairs_hook=mapping)
        document = json.loads(storable(json.dumps(document, ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it.") from None
    top = document if isinstance(document, dict) else {}
    items = next((top[key] for key in _LISTS if key in top), document)
    if isinstance(top.get("should_trigger"), list):
        items = []
        for key, should in (("should_trigger", True), ("should_not_trigger", False)):
            for query in as_list(top.pop(key, None)):
                item = query if isinstance(query, dict) else {"query": query}
                items.append(item | {"should_trigger": should})
    elif not isinstance(items, list) and any(isinstance(top.get(key), str) for key in _PROMPTS):
        items = [top]  # one bare eval
        top = {key: top.pop(key) for key in ("skill_name", "skill") if key in top}
    if not (isinstance(items, list) and items):
        raise InputError(
            f"{path} holds no evals. Give it a list, bare or under `evals`, of objects such as "
            '{"prompt": ..., "expectations": [...]} or {"query": ..., "should_trigger": true}.'
        )
    return top, items


def _fill(task: Task, item: Any, home: Path, evals: set[Path]) -> None:
    keys = Keys(item if isinstance(item, dict) else {})
    task.refused += [
        f"it needs {what} (`{key}`)" for key, what in _UNSUPPORTED.items() if keys.take(key)
    ]
    text = keys.take(*_PROMPTS)
    if not isinstance(text, str) or not text.strip():
        raise InputError("it has no `prompt` or `query`")
    task.text = text
    labels = map(str, keys.take_all("id", "name", "eval_name").values())
    task.id = "-".join(dict.fromkeys(labels)) or id_from_text(text)
    if timeout_s := keys.take("timeout_seconds", "timeout_sec", "timeout_s"):
        task.environment["timeout_s"] = timeout_s
    expect = _conditions(task, keys, home)
    task.expect = _with_skills(expect, task, keys, home)
    if "should_trigger" in task.tags and not (expect.conditions or expect.reference):
        task.id = f"trigger/{task.id}"
    listed = [file for value in keys.take_all(*_FILES).values() for file in _listed_files(value)]
    add_files(task, listed, home, evals)
    if task.expect == Expect() and task.should_trigger is None:
        raise InputError(f"it expects nothing. {_hint(keys)}".strip())
    # A short value can slice the results whatever its key, but only known keys go unremarked.
    words = {key: value for key, value in keys.rest.items() if key == "tags" or _is_word(value)}
    task.tags = tags_from(words) | task.tags
    keys.ignore(*_DESCRIPTIVE, *(key for key in _TAGS if key in task.tags))
    task.unread += keys.unread()


def _hint(keys: Keys) -> str:
    """Return a sentence on the keys that were perhaps meant to hold an eval's expectations."""
    keys.ignore(*_DESCRIPTIVE, *_TAGS)
    for key in keys.rest:
        if (hint := nearest(key, (*_STATEMENTS[:2], "should_trigger"))).startswith("Did"):
            return hint
    unread = some([f"`{key}`" for key in keys.unread()])
    return f"Give it `expectations`. These keys are not read: {unread}" if unread else ""


def _conditions(task: Task, keys: Keys, home: Path) -> Expect:
    found: list[str | Grader] = []
    for key, value in keys.take_all(*_STATEMENTS).items():
        for written in as_list(value):
            found += read_assertion(written, keys, key)
    for value in keys.take_all(*_PROHIBITIONS).values():
        found += [f"The agent avoids this: {as_text(written)}" for written in as_list(value)]
    found += read_keywords(keys)
    for script in _names(keys.take("expected_script")):
        if _is_answer(script, task.file.parent, home):
            task.unread.append("expected_script")
        else:
            found.append(f"The agent ran the script {script}.")
    described = [as_text(part) for part in keys.take_all(*_REFERENCES).values() if part != ""]
    distinct = list(dict.fromkeys(filter(None, found)))
    return Expect(
        statements=tuple(each for each in distinct if isinstance(each, str)),
        graders=tuple(each for each in distinct if isinstance(each, Grader)),
        reference="\n".join(described),
    )


def _is_answer(script: str, folder: Path, home: Path) -> bool:
    """Return whether a script lies with the evals, where it is a solution that no agent sees."""
    paths = [Path(os.path.normpath(base / script)) for base in (home, folder)]
    return folder != home and any(folder in p.parents and os.path.isfile(p) for p in paths)  # noqa: PTH113


def _with_skills(expect: Expect, task: Task, keys: Keys, home: Path) -> Expect:
    """Add which skills should load. An `expected_skill` of null means that this one should not."""
    is_stated = "expected_skill" in keys or "expected_skills" in keys
    skills = _names(keys.take("expected_skill", "expected_skills"))
    own = task.skill_names
    others = [skill for skill in skills if skill not in own]
    task.sibling_skills = tuple(s for s in others if os.path.isdir(home.parent / s))  # noqa: PTH112
    if not task.sibling_skills:
        # Publishing often adds a prefix to a skill's name, and leaves its evals as they were.
        others = [skill for skill in others if not any(n.endswith(f"-{skill}") for n in own)]
    should_trigger = keys.take("should_trigger")
    if should_trigger is not None:
        task.should_trigger = task.tags["should_trigger"] = _boolean(should_trigger)
        task.skill_names = own or tuple(skills[:1])
    elif own and is_stated and not others:
        task.should_trigger = bool(skills)
    elif is_stated:
        among = tuple(dict.fromkeys((*skills, *own)))
        return expect.model_copy(update={"skills": tuple(skills), "among": among})
    return expect


def _names(value: Any) -> list[str]:
    """Return the names in a value, in which `None` may be spelt out."""
    names = [str(name).strip() for name in as_list(value)]
    return [name for name in names if name.lower() not in ("", "none", "null", "n/a")]


def _listed_files(value: Any) -> list[Any]:
    """Return a list of paths and objects, also from a mapping of each path to its content."""
    if isinstance(value, dict) and all("." in key or "/" in key for key in value):
        return [{"path": path, "content": content} for path, content in value.items()]
    return as_list(value)


def _is_word(value: Any) -> bool:
    return isinstance(value, str | int | float) and len(str(value).split()) <= 3


def _boolean(value: Any) -> bool:
    meaning = Bare(str(value).strip()).meaning
    if meaning not in (True, False):
        raise InputError(f"`should_trigger` should be true or false, not `{value}`")
    return bool(meaning)
