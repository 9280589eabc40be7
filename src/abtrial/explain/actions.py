"""What a step did, in words that are the same for every trial and arm."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from abtrial.explain.changes import plugin_label
from abtrial.model.run import Run
from abtrial.model.transcript import Step
from abtrial.sandbox.layout import plugin_roots
from abtrial.transcript.shell import effects_of
from abtrial.transcript.tools import WRITE_TOOLS

MAX_COMMAND, MAX_NAME = 2000, 200
KINDS = ("read", "wrote", "loaded", "ran", "used")
"""The most telling first."""
_WORKSPACE = re.compile(r"^(?:(?:.*/abtrial-[^/]+)?/workspace|\.)/")
_NO_PROGRAM = {"cd", "echo", "printf", "true", "export", "set", "done", "fi", "for", "}", "[", "[["}


class Action(NamedTuple):
    kind: Literal["read", "wrote", "loaded", "ran", "used"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {'the skill ' if self.kind == 'loaded' else ''}{self.name}"


class Actions:
    """Knows where the run's sandboxes kept their plugins."""

    def __init__(self, run: Run) -> None:
        variants = run.experiment.variants.values()
        roots = {root for variant in variants for root in plugin_roots(variant, "")}
        known = [*map(re.escape, sorted(roots, key=len, reverse=True)), r"/plugins/\d+"]
        self._plugin = re.compile(
            rf"^.*/abtrial(?:-[^/]+)?(?=/plugins/(\d+))(?:{'|'.join(known)})/"
        )
        self.of = lru_cache(maxsize=100_000)(self._of)

    def of_step(self, step: Step) -> tuple[Action, ...]:
        path, command = (str(step.input.get(key) or "") for key in ("file_path", "command"))
        tool = step.tool if step.kind == "call" else ""
        return self.of(tool, step.skill if step.ok else "", path, command[:MAX_COMMAND])

    def _of(self, tool: str, skill: str, path: str, command: str) -> tuple[Action, ...]:
        found = [Action("used", tool), Action("loaded", skill)]
        if tool in ("Read", *WRITE_TOOLS):
            found.append(Action("read" if tool == "Read" else "wrote", self._file(path)))
        elif tool == "Bash":
            effects = effects_of(command)
            found += [Action("read", self._file(n)) for n in effects.shown if not n[:1].isdigit()]
            found += [Action("ran", name) for name in effects.programs if name not in _NO_PROGRAM]
        return tuple(
            action._replace(name=action.name[:MAX_NAME])
            for action in found
            if action.name and not (action.kind == "read" and action.name.endswith("SKILL.md"))
        )

    def _file(self, path: str) -> str:
        """In a folder that we do not know, which may differ by arm, only the file's name counts."""
        path = self._plugin.sub(lambda found: f"{plugin_label(int(found[1]))}/", path)
        path = _WORKSPACE.sub("", path)
        return re.split(r"[/\\]", path)[-1] if re.match(r"[/~$]|\w:", path) else path
