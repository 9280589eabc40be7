"""Finding tasks in a folder, and saying what of them cannot be honoured."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from abtrial.errors import InputError
from abtrial.loading.formats import cases, evals, harbor
from abtrial.loading.formats.eval_files import INPUT_FOLDERS
from abtrial.loading.formats.task import Task
from abtrial.model.experiment import Experiment, Variant

_FOLDERS = (harbor, cases)
_SKIPPED = ("node_modules", "__pycache__", "results")
_AGENTS_FOLDERS = (".claude", ".agents")
MAX_NAMED = 30


def definition(folder: Path) -> Path | None:
    return next(filter(None, (module.definition(folder) for module in _FOLDERS)), None)


def find_tasks(path: Path, search: bool = True) -> list[Path]:
    """The task folders and files of evals at a path or, with `search`, under it."""
    if not path.is_dir():
        if path.suffix.lower() == ".json":
            return [path]
        named = path.name in ("task.toml", "task.md", "instruction.md", "case.yaml", "prompt.md")
        return [path.parent] if named and definition(path.parent) else []
    if not search:
        return [path] if definition(path) else []
    found = []
    for parent, folders, files in os.walk(path):
        folder = Path(parent)
        if definition(folder):
            found.append(folder)
            folders.clear()
            continue
        own = [folder / name for name in files if evals.is_evals(folder / name)]
        found += own
        folders[:] = [
            name
            for name in folders
            if (name in _AGENTS_FOLDERS or not name.startswith("."))
            and name not in (*_SKIPPED, *(INPUT_FOLDERS if own else ()))
        ]
    return sorted(found)


def read_tasks(found: Sequence[Path], root: Path) -> Iterator[Task]:
    """A task's id is its folder's path from `root`. One that cannot be read is `refused`."""
    for path in found:
        if not path.is_dir():
            yield from evals.read(path)
            continue
        module = next(module for module in _FOLDERS if module.definition(path))
        name = path.relative_to(root).as_posix() if root in path.parents else path.name
        task = Task(module.definition(path), str(path), name)
        try:
            module.read(task)
        except InputError as error:
            task.refused.append(str(error))
        yield task


def settle(tasks: Sequence[Task], skip: bool) -> list[str]:
    """Refuse the tasks that cannot be honoured or, if told to `skip` them, name them."""
    for task in tasks:
        if not (task.text.strip() or task.refused):
            task.refused.append("it has no prompt")
    refused = [f"{t.where}: {'; '.join(t.refused).rstrip('.')}." for t in tasks if t.refused]
    if refused and (not skip or len(refused) == len(tasks)):
        more = [f"And {len(refused) - MAX_NAMED} more."] if refused[MAX_NAMED:] else []
        remedy = "To run the others, add `skip_unsupported: true`, or `init --skip-unsupported`."
        lines = [f"  {line}" for line in (*refused[:MAX_NAMED], *more)]
        head = f"{len(refused)} of {len(tasks)} tasks cannot be run as they are written:"
        raise InputError("\n".join([head, *lines, *([remedy] if tasks[len(refused) :] else [])]))
    rewarded = [task.verify for task in tasks if task.verify]
    if any(verify["type"] != "binary" for verify in rewarded):  # a check has one type
        for verify in rewarded:
            verify["type"] = "score"
    return [f"Skipped {line}" for line in refused]


def caveats(tasks: Sequence[Task], experiment: Experiment) -> list[str]:
    """How the tasks run otherwise than in their own tools, a sentence for each way."""
    found = defaultdict(list)
    for task in tasks:
        unread = [f"`{key}` is not read" for key in task.unread]
        for caveat in dict.fromkeys((*task.caveats, *unread, *_ungranted(task, experiment))):
            found[caveat].append(task.id)
    return [
        f"In {ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}, {caveat}."
        for caveat, ids in found.items()
    ]


def _ungranted(task: Task, experiment: Experiment) -> Iterator[str]:
    variants = experiment.variants.values()
    for key, wanted in task.asks.items():
        if key == "network":
            if not all(_reaches(variant, wanted) for variant in variants):
                hosts = wanted if wanted == "open" else f"[{', '.join(wanted)}]"
                yield (
                    f"the task expects `network: {hosts}`, which only the experiment can grant. "
                    "`abtrial seeds validate` shows whether its tests work without"
                )
            elif wanted != "open" and any(variant.network == "open" for variant in variants):
                yield "the variants' open network replaces the task's list of hosts"
        elif key == "tools":
            if any({*(variant.tools or ())} != {*wanted} for variant in variants):
                yield "the variants' `tools` replace `allowed_tools`"
        elif wanted > getattr(experiment.limits, key):
            yield f"the task asks for more than `limits.{key}`"


def _reaches(variant: Variant, wanted: str | tuple[str, ...]) -> bool:
    return variant.network == "open" or (wanted != "open" and {*wanted} <= {*variant.network})
