"""The cases of `claude plugin eval`: `case.yaml`, or `prompt.md` with `graders/`, or both."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import regex
from pydantic import BeforeValidator, Field, ValidationError

from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.files.text import read_text, split_front_matter
from abtrial.files.yamlfile import MAX_MB, YamlFile, describe
from abtrial.loading.formats.task import Task, tags_from
from abtrial.model.expect import GRADERS_PASSED, PLUGIN_GRADERS_PASSED, Calls, Expect, Grader
from abtrial.model.record import Record, Texts
from abtrial.model.tree import Shape, Tree
from abtrial.scoring.javascript import javascript

_OWN = ("case.yaml", "prompt.md", "graders")
_DESCRIPTIVE = ("schema_version", "name", "description", "expected_outcome")
_UNSUPPORTED = {
    "history_file": "a session to resume",
    "append_system_prompt": "a system prompt of its own",
    "env": "variables for the agent",
}
_THE_VARIANTS = ("model", "max_turns", "plugins", "runs")
_STAGED = ".abtrial-case"
_AUTHOR = "GIT_AUTHOR_NAME=eval GIT_COMMITTER_NAME=eval EMAIL=eval@example.invalid"


class _File(Record):
    source: Literal["file"]
    path: str


_Tool = Annotated[Calls, BeforeValidator(lambda v: {"tool": v} if isinstance(v, str) else v)]
_Target = Literal["last_message", "trace", "files", "mock_calls"] | _File


class _GraderFile(Record):
    name: str
    type: Literal["regex", "tool_used", "tool_order", "file_exists", "llm", "baseline"]
    weight: float = Field(1, gt=0, lt=1e6)
    arm: Literal["both", "with-only"] | None = None
    pattern: str = ""
    flags: str = Field("", pattern="^[dgimsuvy]*$")
    match: str = Field("contains", pattern=r"^(contains|not_contains|count:\d{1,6})$")
    target: _Target = "last_message"
    tool: str = ""
    input_match: str = ""
    min: int = Field(1, ge=0)
    max: int | None = None
    before: _Tool | None = None
    after: _Tool | None = None
    path: str = ""
    exists: bool = True
    criteria: str = ""
    focus: _Target = "last_message"
    baseline_file: str = ""


class _Case(Record):
    prompt: str = ""
    timeout_seconds: float = Field(300, gt=0)
    allowed_tools: Texts = ()
    scaffold_script: str = ""
    add_dirs: Texts = ()
    graders: tuple[_GraderFile, ...] = ()


def definition(folder: Path) -> Path | None:
    """The file that makes a folder a case. An emptied one counts, so that its loss is told."""
    if (folder / "prompt.md").is_file() and (folder / "graders").is_dir():
        return folder / "prompt.md"
    case = folder / "case.yaml"
    if not case.is_file():
        return None
    content = case.read_bytes().strip()
    return case if b"schema_version" in content or b"graders" in content or not content else None


def read(task: Task) -> None:
    """Fill in a task whose `file` is its definition."""
    folder = task.file.parent
    task.hidden = [folder / name for name in _OWN if (folder / name).exists()]
    keys = Keys(_keys(folder))
    task.tags = tags_from(keys.take_all("tags"))
    keys.ignore(*_DESCRIPTIVE)
    task.refused += [
        f"it needs {what} (`{key}`)" for key, what in _UNSUPPORTED.items() if keys.take(key)
    ]
    depth = task.id.count("/") + 2
    suite = [f for f in task.file.parents[:depth] if (f / "mocks").is_dir()]
    suite += [f for f in task.file.parents if f.name == "evals" and (f / "mocks").is_dir()]
    task.refused += [f"it needs mocks of MCP tools ({f.name}/mocks)" for f in suite[:1]]
    for key in _THE_VARIANTS:
        if keys.take(key):
            task.caveats.append(f"the experiment's setting replaces `{key}`")
    given = keys.take_all(*_Case.model_fields)
    task.unread = keys.unread()
    try:
        case = _Case.model_validate(given)
    except ValidationError as error:
        raise InputError(describe(error.errors()[0], _Case)) from None
    if not case.graders:
        raise InputError("it has no grader")
    task.text, task.environment["timeout_s"] = case.prompt, case.timeout_seconds
    task.asks = {"tools": case.allowed_tools} if case.allowed_tools else {}
    task.expect = Expect(graders=tuple(map(_grader, case.graders)))
    _workspace(task, case)


def _keys(folder: Path) -> dict[str, Any]:
    """All of a case's keys in one mapping. Those of `prompt.md` win."""
    given: dict[str, Any] = {}
    if (file := folder / "case.yaml").is_file():
        given = _mapping(YamlFile(file).data, file)
        for part in ("context", "execution"):
            given |= _mapping(given.pop(part, None), file)
    if (file := folder / "prompt.md").is_file():
        front, body = _markdown(file)
        given |= (front or {}) | ({"prompt": body} if body else {})
    graders = given.get("graders", [])
    if not isinstance(graders, list):
        raise InputError("`graders` should be a list")
    graders = [_mapping(grader, folder / "case.yaml") for grader in graders]
    for file in sorted(folder.glob("graders/*.md")):
        front, body = _markdown(file)
        if front is None and file.stem.lower() != "readme":
            raise InputError(f"{file} has no front matter. Give it one, with `type`.")
        if front is not None:
            key = "pattern" if front.get("type") == "regex" else "criteria"
            graders.append({"name": file.stem, key: body} | front)
    return given | {"graders": graders}


def _mapping(data: Any, file: Path) -> dict[str, Any]:
    if not isinstance(data, dict | None):
        raise InputError(f"{file} should hold `key: value` pairs.")
    return {key: value for key, value in (data or {}).items() if value is not None}


def _markdown(file: Path) -> tuple[dict[str, Any] | None, str]:
    block, line, body = split_front_matter(file, read_text(file, MAX_MB))
    return None if block is None else _mapping(YamlFile(file, block, line).data, file), body.strip()


def _grader(written: _GraderFile) -> Grader:
    """One that only the plugin can pass is kept out of the share that compares the arms."""
    kind, name = written.type, f"the grader `{written.name}`"
    target = written.focus if kind == "llm" else written.target
    if kind == "baseline" or target == "mock_calls":
        needs = "a baseline transcript" if kind == "baseline" else "mocks of MCP tools"
        raise InputError(f"{name} needs {needs}")
    needed = {"regex": "pattern", "tool_used": "tool", "file_exists": "path", "llm": "criteria"}
    for key in needed.get(kind, "before after").split():
        if not getattr(written, key):
            raise InputError(f"{name} has no `{key}`")
    fields: dict[str, Any] = {"text": written.criteria}
    if kind == "regex":
        wanted = {"contains": "", "not_contains": "0"}.get(written.match, written.match[6:])
        bounds = {"least": wanted, "most": wanted} if wanted else {}
        fields = {"text": written.pattern, "flags": written.flags, **bounds}
    elif kind == "tool_used":
        calls = Calls(tool=written.tool, input_match=written.input_match)
        fields = {"calls": [calls], "least": written.min, "most": written.max}
        if written.max is not None and written.max < written.min:
            raise InputError(f"{name} can never pass: `min` is above `max`. Add `min: 0`.")
    elif kind == "tool_order":
        fields = {"calls": [written.before, written.after]}
    elif kind == "file_exists":
        fields = {"text": written.path} | ({} if written.exists else {"least": 0, "most": 0})
    if isinstance(target, _File):
        fields |= {"target": "file", "path": _inside(target.path)}
    else:
        fields |= {"target": target}
    arm = written.arm or ("with-only" if written.tool == "Skill" else "both")
    check = GRADERS_PASSED if arm == "both" else PLUGIN_GRADERS_PASSED
    grader = Grader(name=written.name, type=kind, check=check, weight=written.weight, **fields)
    try:
        for pattern in (written.pattern, *(calls.input_match for calls in grader.calls)):
            javascript(pattern, grader.flags)
    except (regex.error, RecursionError) as error:
        raise InputError(f"{name} has a pattern that cannot be read: {error}") from None
    return grader


def _inside(written: str) -> str:
    path = os.path.normpath(written)
    if path.startswith(("/", "..")) or path == "." or not path.isprintable():
        raise InputError(f"`{written}` lies outside the case")
    return path


def _workspace(task: Task, case: _Case) -> None:
    """The script finds the case's other files beside it, and they are gone before any trial."""
    root = folder = task.file.parent
    paths = {path: path for path in map(_inside, case.add_dirs)}
    for path in filter(lambda path: not (folder / path).is_dir(), paths):
        raise InputError(f"`add_dirs` names `{path}`, which is no folder of the case")
    if "\n" in (script := case.scaffold_script):
        task.environment["setup"] = f"{_AUTHOR} bash -c {shlex.quote(script)}"
    elif script:
        script = _inside(script)
        shared = re.search(r"/\.\.\B|\.\./", read_text(folder / script, MAX_MB))
        if shared or (folder / script).is_symlink():
            root = folder.parent
        own = folder.relative_to(root)
        paths = {place: str(own / place) for place in paths} | {_STAGED: "."}
        task.environment["setup"] = (
            f'staged=$(mktemp -d) && mv {_STAGED} "$staged/case" && '
            f'{_AUTHOR} bash "$staged/case/"{shlex.quote(str(own / script))} && rm -rf "$staged"'
        )
    if paths:
        cases = [folder] if root == folder else filter(definition, root.iterdir())
        answers = sorted(str((f / name).relative_to(root)) for f in cases for name in _OWN)
        shape = Shape(take=paths, drop=tuple(answers))
        task.workspace = Tree(digest="", origin=str(root), shape=shape)
