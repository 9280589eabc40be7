"""A skill's `evals.json`, as skill-creator or benchflow writes it, and its trigger sets."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from abtrial.agents.plugins import skill_name
from abtrial.errors import InputError
from abtrial.files.text import nearest, read_text
from abtrial.loading.formats.task import Task, id_from_text, tags_from
from abtrial.model.checks import check_name
from abtrial.model.expect import Expect
from abtrial.model.record import Bare, listed
from abtrial.model.tree import Shape, Tree
from abtrial.text import storable

MAX_MB = 20
_LISTS = ("evals", "cases", "queries", "tests", "test_cases", "triggers")
_PROMPTS = ("prompt", "query", "question")
_STATEMENTS = ("expectations", "assertions", "expected_behavior", "expected_behaviors")
_WORDING = ("text", "description", "statement", "assertion", "check", "criteria")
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
    top, items = _items(path)
    home = next((f for f in path.parents[:3] if (f / "SKILL.md").is_file()), None)
    given = top.get("skill_name") or top.get("skill")
    names = [
        given.strip() if isinstance(given, str) else "",
        *((skill_name(home), home.name) if home else ()),
    ]
    skill_names = tuple(dict.fromkeys(filter(None, names)))
    for number, item in enumerate(items, 1):
        task = Task(path, f"{path}, entry {number}", "", skill_names=skill_names, hidden=[path])
        try:
            _fill(task, item, home or path.parent.parent)
        except InputError as error:
            task.refused.append(str(error))
        if isinstance(defaults := top.get("defaults"), dict) and "timeout_sec" in defaults:
            task.environment["timeout_s"] = defaults["timeout_sec"]
        if "cases" in top and path.with_name("Dockerfile").is_file():
            task.environment["dockerfile"] = "Dockerfile"
        elif "cases" in top and path.with_name("requirements.txt").is_file():
            task.caveats.append("requirements.txt is not installed; use the variants' `setup`")
        task.id = "/".join([*skill_names[:1], task.id or str(number)])
        if skill_names:
            task.tags["skill"] = skill_names[0]
        yield task


def _items(path: Path) -> tuple[dict[str, Any], list[Any]]:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if (name := check_name(key) or key) in found:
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
        items = [
            (query if isinstance(query, dict) else {"query": query}) | {"should_trigger": should}
            for key, should in (("should_trigger", True), ("should_not_trigger", False))
            for query in _many(top.get(key))
        ]
    if not (isinstance(items, list) and items):
        raise InputError(
            f"{path} holds no evals. Give it a list, bare or under `evals`, of objects such as "
            '{"prompt": ..., "expectations": [...]} or {"query": ..., "should_trigger": true}.'
        )
    return top, items


def _many(value: Any) -> list[Any]:
    items = listed(value or [])
    return items if isinstance(items, list) else [items]


def _fill(task: Task, item: Any, home: Path) -> None:
    """Each key is taken out as it is read, so that the rest can be named."""
    given = {k: v for k, v in item.items() if v is not None} if isinstance(item, dict) else {}
    task.refused += [
        f"it needs {what} (`{key}`)" for key, what in _UNSUPPORTED.items() if given.pop(key, None)
    ]
    text = next((given.pop(key) for key in _PROMPTS if key in given), None)
    if not isinstance(text, str) or not text.strip():
        raise InputError("it has no `prompt` or `query`")
    label = [str(given.pop(key)) for key in ("id", "name", "eval_name") if key in given]
    task.text, task.id = text, "-".join(dict.fromkeys(label)) or id_from_text(text)
    statements = [_statement(s) for key in _STATEMENTS for s in _many(given.pop(key, None))]
    statements = list(dict.fromkeys(filter(None, statements)))
    described = [given.pop(key, "") for key in ("expected_output", "ground_truth")]
    reference = "\n".join(_as_text(part) for part in described if part != "")
    if reference and not statements:
        statements = [f"The result is as described here: {reference}"]
    if script := given.pop("expected_script", None):
        statements.append(f"The agent ran the script {script}.")
    skills = tuple(map(str, _many(given.pop("expected_skill", None))))
    task.expect = Expect(
        skills=skills or None, among=skills, statements=tuple(statements), reference=reference
    )
    if "should_trigger" in given:
        task.should_trigger = _boolean(given.pop("should_trigger"))
        task.tags["should_trigger"] = task.should_trigger
        task.id = task.id if statements else f"trigger/{task.id}"
    _files(task, _many(given.pop("files", None)), home)
    if not (statements or skills) and task.should_trigger is None:
        hint = nearest(next(iter(given)), (*_STATEMENTS[:2], "should_trigger")) if given else ""
        raise InputError(f"it expects nothing. {hint if hint.startswith('Did') else ''}".strip())
    task.tags = (
        tags_from({k: v for k, v in given.items() if k == "tags" or _is_word(v)}) | task.tags
    )
    task.caveats += [f"`{key}` is not read" for key in given if given[key] and key not in task.tags]


def _is_word(value: Any) -> bool:
    return isinstance(value, str | int | float) and len(str(value).split()) <= 3


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _boolean(value: Any) -> bool:
    meaning = Bare(str(value).strip()).meaning
    if meaning not in (True, False):
        raise InputError(f"`should_trigger` should be true or false, not `{value}`")
    return bool(meaning)


def _statement(written: Any) -> str:
    """An assertion may be an object. Whatever it holds besides its wording goes to the judge."""
    if not isinstance(written, dict):
        return _as_text(written)
    key = next((k for k in (*_WORDING, "name") if isinstance(written.get(k), str)), None)
    if key is None or {"command", "script", "weight"} & written.keys():
        raise InputError(f"an assertion is not plain words: {_as_text(written)[:100]}")
    rest = {k: v for k, v in written.items() if k not in (key, "id", "name")}
    details = f" {_as_text(rest)}" if rest.keys() - {"type"} else ""
    return f"{written[key].strip()}{details}"


def _files(task: Task, written: list[Any], home: Path) -> None:
    """Each keeps its path in the workspace, and the prompt names those that it did not."""
    take, write = {}, {}
    for item in written:
        name = item.get("path") or item.get("name") if isinstance(item, dict) else item
        place = os.path.normpath(str(name).strip().replace("\\", "/"))
        if place.startswith(("/", "..")) or place == "." or not place.isprintable():
            raise InputError(f"its file `{name}` lies outside the skill's folder")
        if isinstance(item, dict) and isinstance(item.get("content"), str):
            write[place] = item["content"]
            continue
        bases = (home, task.file.parent, task.file.parent / "files")
        found = next((b / place for b in bases if os.path.exists(b / place)), None)  # noqa: PTH110 (it may be too long for a name)
        if found is None or not found.resolve().is_relative_to(home.resolve()):
            raise InputError(f"its file `{name}` is not in {home}")
        take[place] = found.relative_to(home).as_posix()
    if take or write:
        own = [path for path in task.file.parent.iterdir() if is_evals(path)]
        answers = tuple(path.relative_to(home).as_posix() for path in {task.file, *own})
        shape = Shape(take=take, write=write, drop=tuple(sorted(answers)))
        task.workspace = Tree(digest="", origin=str(home), shape=shape)
    if unnamed := [place for place in (*take, *write) if place not in task.text]:
        task.text = f"{task.text.rstrip()}\n\nInput files: {', '.join(unnamed)}"
