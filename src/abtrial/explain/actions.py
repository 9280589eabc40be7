"""What each step did, in words that are the same for every trial and arm."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from abtrial.explain.setups import plugin_label
from abtrial.model.run import Run
from abtrial.model.transcript import Step
from abtrial.sandbox.layout import plugin_roots
from abtrial.transcript.shell import effects_of
from abtrial.transcript.tools import WRITE_TOOLS

if TYPE_CHECKING:  # A results file needs no lake, which is slow to import.
    from abtrial.store.snapshot import Snapshot

MAX_COMMAND = 2000
MAX_NAME = 200
KINDS = ("read", "wrote", "loaded", "ran", "used")
"""The kinds of action, the most informative first."""

_WORKSPACE = re.compile(r"^(?:(?:.*/abtrial-[^/]+)?/workspace|\.)/")
_OUTSIDE_WORKSPACE = re.compile(r"[/~$]|\w:")
_NO_PROGRAM = {"cd", "echo", "printf", "true", "export", "set", "done", "fi", "for", "}", "[", "[["}
_FIRST_STEPS = f"""
    SELECT variant, seed, repeat, tool, skill, path, command, first
    FROM trials JOIN (
        SELECT trial_id, if(kind = 'call', tool, '') AS tool, if(ok, skill, '') AS skill,
            coalesce(try(input ->> 'file_path'), '') AS path,
            left(coalesce(try(input ->> 'command'), ''), {MAX_COMMAND}) AS command,
            min(step) AS first
        FROM steps WHERE kind = 'call' OR skill != '' GROUP BY ALL
    ) USING (trial_id)
"""


class Action(NamedTuple):
    kind: Literal["read", "wrote", "loaded", "ran", "used"]
    name: str

    def __str__(self) -> str:
        if self.kind == "loaded":
            return f"loaded the skill {self.name}"
        return f"{self.kind} {self.name}"


ActionsByTrial = Mapping[tuple[str, str, int], Mapping[Action, int]]
"""By variant, seed and repeat: the first step at which the trial took each action."""


class Actions:
    """Names the actions in a run's steps. It knows where the run's sandboxes kept their plugins."""

    def __init__(self, run: Run) -> None:
        roots: set[str] = set()
        for variant in run.experiment.variants.values():
            roots.update(plugin_roots(variant, ""))
        patterns = [re.escape(root) for root in sorted(roots, key=len, reverse=True)]
        patterns.append(r"/plugins/\d+")
        self._plugin_folder = re.compile(
            rf"^.*/abtrial(?:-[^/]+)?(?=/plugins/(\d+))(?:{'|'.join(patterns)})/"
        )
        self.of = lru_cache(maxsize=100_000)(self._of_call)

    def of_step(self, step: Step) -> tuple[Action, ...]:
        tool = step.tool if step.kind == "call" else ""
        skill = step.skill if step.ok else ""
        path = str(step.input.get("file_path") or "")
        command = str(step.input.get("command") or "")
        return self.of(tool, skill, path, command[:MAX_COMMAND])

    def _of_call(self, tool: str, skill: str, path: str, command: str) -> tuple[Action, ...]:
        candidates = [Action("used", tool), Action("loaded", skill)]
        if tool == "Read":
            candidates.append(Action("read", self._file_name(path)))
        elif tool in WRITE_TOOLS:
            candidates.append(Action("wrote", self._file_name(path)))
        elif tool == "Bash":
            candidates += self._of_command(command)

        actions = []
        for kind, name in candidates:
            reads_a_skill = kind == "read" and name.endswith("SKILL.md")
            if name and not reads_a_skill:
                actions.append(Action(kind, name[:MAX_NAME]))
        return tuple(actions)

    def _of_command(self, command: str) -> list[Action]:
        effects = effects_of(command)
        actions = []
        for path in effects.shown:
            if not path[:1].isdigit():
                actions.append(Action("read", self._file_name(path)))
        for program in effects.programs:
            if program not in _NO_PROGRAM:
                actions.append(Action("ran", program))
        return actions

    def _file_name(self, path: str) -> str:
        """Return the path within the workspace or a plugin.

        Any other folder may differ by arm, so only the file's name is kept there.
        """
        plugin = self._plugin_folder.match(path)
        if plugin:
            path = f"{plugin_label(int(plugin[1]))}/{path[plugin.end() :]}"
        path = _WORKSPACE.sub("", path)
        if _OUTSIDE_WORKSPACE.match(path):
            return re.split(r"[/\\]", path)[-1]
        return path


def read_actions(snapshot: "Snapshot", actions: Actions) -> ActionsByTrial:
    """Read the first step at which each trial took each of its actions."""
    by_trial: dict[tuple[str, str, int], dict[Action, int]] = {}
    for batch in snapshot.query(_FIRST_STEPS).to_batches(10_000):
        for variant, seed, repeat, *call, step in zip(*batch.to_pydict().values(), strict=True):
            first_steps = by_trial.setdefault((variant, seed, repeat), {})
            for action in actions.of(*call):
                first_steps[action] = min(step, first_steps.get(action, step))
    return by_trial
