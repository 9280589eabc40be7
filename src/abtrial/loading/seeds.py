"""Seeds from Markdown files, from a CSV, JSONL or plain list, or from other tools' tasks."""

import difflib
import glob
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from abtrial.errors import InputError
from abtrial.files.sheet import read_sheet
from abtrial.files.text import beside, missing, read_text, split_front_matter
from abtrial.files.yamlfile import YamlFile, describe
from abtrial.loading.environments import is_environment, read_environment
from abtrial.loading.expectations import is_expect, read_expect
from abtrial.loading.formats.eval_files import INPUT_FOLDERS
from abtrial.loading.formats.find import find_tasks, read_tasks, settle
from abtrial.loading.formats.foreign import foreign_task, refuse_foreign_tasks
from abtrial.loading.formats.task import Task, id_from_text
from abtrial.loading.schema import FrontMatter
from abtrial.loading.sources import Sources
from abtrial.loading.verify import read_verify
from abtrial.model.checks import Verify, check_name
from abtrial.model.expect import Expect
from abtrial.model.experiment import Environment, Seed
from abtrial.model.fingerprint import fingerprint
from abtrial.model.record import Bare, typed

MAX_SEED_MB = 5
MAX_LIST_MB = 100
_MARKDOWN = (".md", ".markdown")
_PROMPT_KEYS = ("prompt", "text", "task", "question", "instruction", "input", "seed")
_OUR_KEYS = re.compile(rb"(?s)\W*?---\s(?:(?!\n---).)*?^(?:verify|expect|environment):", re.M)
_DOCUMENTS = re.compile(
    "CONTRIBUTING|CHANGELOG|LICEN[CS]E|NOTICE|CODE_OF_CONDUCT|SECURITY|AGENTS|CLAUDE|SKILL"
)
_ID_KEYS = ("id", "seed_id", "task_id", "seed", "name")


class _Entry(NamedTuple):
    """A seed as written. `file` anchors its relative paths; `where` names it in messages."""

    file: Path
    where: str
    id: str
    text: str
    meta: dict[str, Any]
    front: YamlFile | None = None


class Suite(NamedTuple):
    """An experiment's seeds, and what came with them."""

    seeds: dict[str, Seed]
    expectations: dict[str, Expect]
    """By seed, for those that are written in our own formats."""
    tasks: dict[str, Task]
    """By seed, for the others."""
    skipped: list[str]


def read_suite(
    file: Path,
    sources: Iterable[str],
    where: str,
    trees: Sources,
    programs: str = "",
    skip_unsupported: bool = False,
) -> Suite:
    """The seeds that `file` names at `where`. `programs` holds the rules that will read them."""
    found = [entry for source in sources for entry in _entries(file, source, where)]
    fixtures: set[Path] = set()
    made = [(e, *_seed(e, programs, fixtures, trees)) for e in found if isinstance(e, _Entry)]
    tasks = [t for t in found if isinstance(t, Task) and not _is_fixture(t.file, fixtures)]
    made = [each for each in made if not _is_fixture(each[0].file, fixtures)]
    suite = Suite({}, {}, {}, settle(tasks, skip_unsupported))
    for path in {*(entry.file for entry, *_ in made), *(p for task in tasks for p in task.hidden)}:
        trees.hide(path)
    ids: dict[str, str] = {}
    contents: dict[str, str] = {}
    converted = [(task, _task_seed(task, trees), task.expect) for task in tasks if not task.refused]
    everything: list[tuple[_Entry | Task, Seed, Expect | None]] = [*made, *converted]
    for entry, seed, expect in everything:
        if not seed.text:
            raise InputError(f"{entry.where}: this seed is empty. Write its prompt, or remove it.")
        with _blaming(entry, "environment"):
            seed = trees.sealed(seed)
        content = fingerprint(seed.text.split(), seed.meta, seed.verify, seed.environment, expect)
        if content in contents:
            raise InputError(
                f"{entry.where}: this seed is a duplicate of {contents[content]}, and would count "
                "one task twice. Remove one; `repeats` runs a seed again."
            )
        if seed.id.casefold() in ids:
            raise InputError(
                f"{entry.where}: duplicate seed id `{seed.id}`, as in {ids[seed.id.casefold()]}. "
                "Rename one."
            )
        contents[content] = ids[seed.id.casefold()] = entry.where
        suite.seeds[seed.id] = seed
        if isinstance(entry, Task):
            suite.tasks[seed.id] = entry
        elif expect:
            suite.expectations[seed.id] = expect
    return suite


def _is_fixture(file: Path, fixtures: set[Path]) -> bool:
    """A Markdown file among a seed's tests, workspace or build context is no seed itself."""
    return bool(fixtures) and not fixtures.isdisjoint((real := file.resolve(), *real.parents))


def _entries(file: Path, source: str, where: str) -> list[_Entry | Task]:
    path = root = beside(file, source)
    entries: list[_Entry | Task]
    if path.is_dir():
        entries = _folder(path)
    elif path.exists():
        entries = [*read_tasks(find_tasks(path), root)] or [*_read(path, path.parent)]
    elif fixed := re.match(r"([^*?[]*/)?[^/]*[*?[]", source):
        root = beside(file, fixed[1] or ".")
        names = glob.glob(source[len(fixed[1] or "") :], root_dir=root, recursive=True)  # noqa: PTH207
        paths = [root / name for name in sorted(names)]
        tasks = {task for path in paths for task in find_tasks(path, search=False)}
        entries = [*read_tasks(sorted(tasks), root)]
        for found in paths:
            is_free = tasks.isdisjoint((found, *found.parents))
            if is_free and found.is_file() and found.stem.lower() != "readme":
                entries += (
                    [_markdown(found, root)] if found.suffix == ".txt" else _read(found, root)
                )
    else:
        raise InputError(f"{where}: {missing(path)}")
    if not entries:
        raise InputError(
            f"{where}: there are no seeds in {path}. Write each prompt in a .md file, "
            "or name a .csv, .jsonl or .txt list of prompts."
        )
    return entries


def _folder(root: Path) -> list[_Entry | Task]:
    """Beside other tools' tasks, Markdown is documentation unless some has keys of ours."""
    found = find_tasks(root)
    tasks, owned = list(read_tasks(found, root)), set(found)
    visible = [
        path
        for path in sorted(root.rglob("*"))
        if not re.search(r"(^|/)\.|(^|/)readme\.\w+$", path.relative_to(root).as_posix(), re.I)
        and not path.is_dir()
        and owned.isdisjoint(path.parents)
    ]
    paths = [path for path in visible if path.suffix.lower() in _MARKDOWN]
    if any(map(_has_our_keys, paths)):
        return [*(_markdown(path, root) for path in _without_documents(paths)), *tasks]
    if tasks:
        for path in [path for path in paths if path.parent == root][:1]:
            tasks[0].caveats.append(
                f"its neighbours such as {path.name} are not read. To make them seeds, name them "
                "with a glob: `*.md`"
            )
        near = [path for path in visible if set(INPUT_FOLDERS).isdisjoint(path.parts)]
        if foreign := foreign_task(near):
            tasks[0].caveats.append(f"its neighbour {foreign[0]}, {foreign[1]}, is not read")
        return [*tasks]
    refuse_foreign_tasks(visible)
    paths = paths or [path for path in visible if path.suffix.lower() == ".txt"]
    return [_markdown(path, root) for path in _without_documents(paths)]


def _has_our_keys(path: Path) -> bool:
    return bool(_OUR_KEYS.match(path.read_bytes()[:100_000]))


def _without_documents(paths: list[Path]) -> list[Path]:
    """Leave out a project's usual documents and a skill's own files, unless they have our keys."""
    skills = {path.parent for path in paths if path.name == "SKILL.md"}
    kept = []
    for path in paths:
        is_document = _DOCUMENTS.fullmatch(path.stem) or not skills.isdisjoint(path.parents)
        if not is_document or _has_our_keys(path):
            kept.append(path)
    return kept


def _read(path: Path, root: Path) -> Iterator[_Entry]:
    suffix = path.suffix.lower()
    if suffix in _MARKDOWN:
        yield _markdown(path, root)
    elif suffix in (".csv", ".tsv"):
        for line, cells in read_sheet(path, dict.fromkeys((*_PROMPT_KEYS, *_ID_KEYS))):
            yield _record(path, line, {key: Bare(cell) for key, cell in cells.items()})
    elif suffix in (".jsonl", ".ndjson", ".txt", ""):
        for line, text in enumerate(read_text(path, MAX_LIST_MB).split("\n"), 1):
            if text.strip():
                record = _json(path, line, text) if "json" in suffix else {"prompt": text}
                yield _record(path, line, record)
    else:
        refuse_foreign_tasks([path])
        raise InputError(f"{path} is no kind of seed file. Save it as .md, .csv, .jsonl or .txt.")


def _markdown(path: Path, root: Path) -> _Entry:
    block, line, text = split_front_matter(path, read_text(path, MAX_SEED_MB))
    front = YamlFile(path, block or "", line)
    if not isinstance(front.data, dict | None):
        raise front.error((), "front matter should be `key: value` lines, such as `kind: nudge`.")
    name = path.relative_to(root).with_suffix("").as_posix()
    return _Entry(path, str(path), name, text, front.data or {}, front)


def _json(path: Path, line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
        json.dumps(record, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}, line {line}: this is not valid JSON ({getattr(error, 'msg', error)}). "
            "Write one object on each line."
        ) from None
    return record if isinstance(record, dict) else {"prompt": record}


def _record(path: Path, line: int, record: dict[str, Any]) -> _Entry:
    where = f"{path}, line {line}"

    def take(keys: tuple[str, ...]) -> Any:
        written = {check_name(key): key for key in record}
        return next((record.pop(written[key]) for key in keys if key in written), None)

    text, name = take(_PROMPT_KEYS), take(_ID_KEYS)
    if not isinstance(text, str):
        raise InputError(f"{where}: there is no prompt. Give its text under the name `prompt`.")
    if name in (None, ""):
        name = id_from_text(text)
    return _Entry(path, where, str(name), text, {k: v for k, v in record.items() if v != ""})


@contextmanager
def _blaming(entry: _Entry | Task, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{entry.where}: `{key}`: {error}") from None


def _seed(
    entry: _Entry, programs: str, fixtures: set[Path], trees: Sources
) -> tuple[Seed, Expect | None]:
    meta = {key: value for key, value in entry.meta.items() if value is not None}
    commands = {"verify": meta.pop("verify")} if "verify" in meta else {}
    if is_environment(meta.get("environment")):
        commands["environment"] = meta.pop("environment")
    if is_expect(meta.get("expect")):
        commands["expect"] = meta["expect"]  # it also stays in `meta`, where rules may read it
    for key, value in meta.items():
        if difflib.get_close_matches(key.lower(), ["verify"], cutoff=0.82):
            raise InputError(f"{entry.where}: unknown key `{key}`. Did you mean `verify`?")
        is_read = re.search(rf'[."]{re.escape(key)}\b', programs)
        if is_read and isinstance(value, Bare):
            _require_one_meaning(entry, key, value)
    try:
        front = (
            entry.front.validate(FrontMatter, commands) if entry.front else FrontMatter(**commands)
        )
    except ValidationError as error:
        raise InputError(f"{entry.where}: {describe(error.errors()[0], FrontMatter)}") from None
    verify: dict[str, Verify] = {}
    with _blaming(entry, "verify"):
        for written in front.verify:
            for check in read_verify(written, entry.file, trees, fixtures):
                if check.name in verify:
                    raise InputError(f"two commands are named `{check.name}`. Rename one.")
                verify[check.name] = check
    with _blaming(entry, "environment"):
        environment = front.environment and read_environment(front.environment, entry.file, trees)
    for tree in (environment.workspace, environment.dockerfile) if environment else ():
        if tree and entry.file.resolve().parent in Path(tree.origin).resolve().parents:
            fixtures.add(Path(tree.origin).resolve())
    if not entry.id.isprintable() or len(entry.id) > 300:
        raise InputError(f"{entry.where}: a seed's id should be one short line. Rename it.")
    seed = Seed(
        id=unicodedata.normalize("NFC", entry.id.strip()),
        text=entry.text.strip(),
        meta=typed(meta, keep_spelling=True),
        verify=tuple(verify.values()),
        environment=environment,
    )
    return seed, read_expect(front.expect) if front.expect else None


def _task_seed(task: Task, trees: Sources) -> Seed:
    """As if its environment and `verify` had been written in front matter."""
    parts = {"verify": task.verify, "environment": task.environment}
    entry = _Entry(task.file, task.where, task.id, task.text, {k: v for k, v in parts.items() if v})
    seed, _ = _seed(entry, "", set(), trees)
    environment = seed.environment
    if task.workspace:
        environment = (environment or Environment()).model_copy(
            update={"workspace": task.workspace}
        )
    return seed.model_copy(update={"meta": task.tags, "environment": environment})


def _require_one_meaning(entry: _Entry, key: str, value: Bare) -> None:
    """To jq, the text "no" is true and the text "0.50" is above every number."""
    pointed = Bare(value.replace(",", "."))
    if value.ambiguous or (pointed != value and not isinstance(pointed.meaning, str)):
        where = entry.front.where((key,)) if entry.front else entry.where
        as_text = f'"{value}"' + ("" if entry.front else " in a JSONL file")
        raise InputError(
            f"{where}: a rule reads `{key}`, and `{value}` has two meanings. "
            f"Write it like {json.dumps(pointed.meaning)}, or as {as_text} if you mean the text."
        )
