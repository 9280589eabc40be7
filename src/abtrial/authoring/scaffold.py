"""A new experiment that compares plugins or models, on prompts or evals that are on disk."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import Files
from abtrial.authoring.starter import write_new
from abtrial.errors import InputError
from abtrial.files.git import is_remote
from abtrial.files.ignored import list_source
from abtrial.files.text import missing
from abtrial.loading.experiment import load
from abtrial.loading.formats.find import find_tasks
from abtrial.loading.marketplace import choose_plugin
from abtrial.loading.plugins import is_project
from abtrial.loading.schema import Source
from abtrial.model.catalog import checks_of, lacking_skills
from abtrial.model.endpoint import DEFAULT_MODEL
from abtrial.model.expect import GRADERS_PASSED, RIGHT_SKILLS, STATEMENTS_MET
from abtrial.model.experiment import DEFAULT_AGENT, Experiment
from abtrial.model.tree import Tree

JUDGED = "task_completed"
TRIGGER_TURNS = 4

_EXPERIMENT = """\
# Relative paths start from this file. `abtrial plan` checks it, and says what it can detect.
name: {name}
hypothesis: A change of {changed} changes how often the agent {aim}.
control: {control}
seeds: {seeds}
{skip}repeats: 3

defaults:
  agent: claude-code
  model: {model}
{shared}  {workspace}
  network: none  # or `open`, or a list of hosts

variants:
{variants}

rules: rules.yaml
rubric: rubric.yaml
judge: {{model: {judge}}}

# Decide this before you see results. The primary check is one that every variant can pass:
# `skill_used` would favour any plugin over none, whatever its skills are worth.
analysis:
  primary: {primary}
  goal: superior  # or `non_inferior`, with `margin: 0.10`
  {guardrails}

limits: {{concurrency: 4, timeout_s: 1200, budget_usd: 50{trigger_turns}}}
"""
_RULES = """\
# Each rule is a jq program over one trial's transcript. Time, tokens and cost are built in.
rules:
  - name: skill_used
    description: The agent loaded a skill.
    jq: ever(is_skill)

  - name: skill_before_write
    description: It loaded a skill before its first change to a file.
    jq: before(is_skill; is_any_write)

  - name: changed_files
    description: It changed a file.
    jq: ever(is_any_write and .ok == true)

  - name: any_tool_error
    description: A tool call failed.
    better: lower
    jq: ever(.ok == false)
"""
_RUBRIC = """\
# The judge gets this text unchanged. Say here what good work looks like to you.
- name: task_completed
  description: Did the agent do what was asked?
  type: three_level
  better: higher
  rubric: |
    Score what the tool calls and their results show, and not the agent's account of them.
    true: Every part of the request was met, and nothing in the transcript shows a fault.
    partial: The main part was met, but another is missing or shown to be faulty.
    false: The main part was not met.
"""


@dataclass(frozen=True)
class Given:
    """A `--plugin`: `PLACE`, `PLACE@REF`, and either with `#NAME` for a marketplace's plugin."""

    place: str
    ref: str | None = None
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Given":
        """A folder that exists is taken as it is spelled."""
        name = ref = None
        if not os.path.exists(text) and "#" in text:  # noqa: PTH110 (it may be too long for a name)
            text, _, name = text.rpartition("#")
        if not os.path.exists(text) and (at := re.fullmatch(r"(.+)@([^@:]+)", text)):  # noqa: PTH110
            text, ref = at.groups()
        if is_remote(text):
            return cls(text, ref or "HEAD", name)
        if not Path(text).exists():
            raise InputError(missing(Path(text)))
        path = Path(text).resolve()
        return cls(str(path.parent if path.name == "SKILL.md" else path), ref, name)

    @property
    def folder(self) -> Path | None:
        """The plugin's own, or the file of instructions, as it is on disk now."""
        if is_remote(self.place):
            return None
        if not self.name:
            return Path(self.place)
        market = Files(Tree(digest="", origin=self.place), list_source(Path(self.place)))
        _, source = choose_plugin(market, Source(path=self.place, plugin=self.name))
        return None if source.git else Path(source.path)

    def written(self, base: Path) -> str:
        place = self.place if is_remote(self.place) else os.path.relpath(self.place, base)
        if self.ref and Path(self.place).is_file():
            folder, name = os.path.split(place)
            return _mapping({"git": folder or ".", "ref": self.ref, "path": name})
        keys = {"git" if self.ref else "path": place, "ref": self.ref, "plugin": self.name}
        return _mapping(keys) if self.ref or self.name else _scalar(place)


@dataclass(frozen=True)
class _Design:
    plugins: Sequence[Given]
    models: Sequence[str]
    seeds: Sequence[Path]
    workspace: Path | None
    skip_unsupported: bool

    def files(self, folder: Path, name: str, draft: Experiment | None) -> dict[Path, bytes]:
        """The checks are chosen from the `draft`, which is this design before that choice."""
        plugins, shared = [plugin.written(folder) for plugin in self.plugins], ""
        if by_model := len(self.models) > 1:
            variants = {_label(model): _mapping({"model": model}) for model in self.models}
            shared = f"  plugins: [{', '.join(plugins)}]\n" if plugins else ""
        else:
            variants = {"no-plugin": "{}"} if len(plugins) == 1 else {}
            for label, plugin in zip(_names(self.plugins), plugins, strict=True):
                variants[label] = f"{{plugins: [{plugin}]}}"
        seeds = [_scalar(os.path.relpath(path, folder)) for path in self.seeds]
        primary, triggers = _fair_checks(draft) if draft else (JUDGED, False)
        guarded = [RIGHT_SKILLS] if triggers and primary != RIGHT_SKILLS else []
        if draft and primary == STATEMENTS_MET and GRADERS_PASSED in checks_of(draft):
            guarded.append(GRADERS_PASSED)
        guardrails = "# guardrails: [{check: cost_usd, margin: 0.25}]"
        text = _EXPERIMENT.format(
            name=_scalar(name),
            aim="loads the right skills" if primary == RIGHT_SKILLS else "completes the task",
            control=_scalar(next(iter(variants))),
            seeds=seeds[0] if len(seeds) == 1 else f"[{', '.join(seeds)}]",
            skip="skip_unsupported: true\n" if self.skip_unsupported else "",
            changed="model" if by_model else "plugin",
            model=_scalar(self.models[0]),
            shared=shared,
            judge=DEFAULT_MODEL,
            workspace=self._workspace(folder),
            variants="\n".join(f"  {_scalar(label)}: {body}" for label, body in variants.items()),
            primary=primary,
            guardrails=f"guardrails: [{', '.join(guarded)}]" if guarded else guardrails,
            trigger_turns=f", trigger_turns: {TRIGGER_TURNS}" if triggers else "",
        )
        texts = {"experiment.yaml": text, "rules.yaml": _RULES, "rubric.yaml": _RUBRIC}
        return {folder / file: content.encode() for file, content in texts.items()}

    def _workspace(self, base: Path) -> str:
        """A project is its own workspace. No arm finds there what another is given to test."""
        agent = AGENTS.find(DEFAULT_AGENT)
        settings, instructions = agent.project_folder, agent.instruction_file
        workspace, tested, inside = self.workspace, [], set()
        for path in filter(None, (plugin.folder for plugin in self.plugins)):
            if path.is_file():
                inside.add(instructions)
            elif (path / settings).is_dir() and is_project(list_source(path), settings):
                workspace, path = self.workspace or path, path / settings
                inside |= {settings, instructions}
            tested.append(path)
        if workspace is None:
            return "# workspace: FOLDER  # without one, each trial starts in an empty folder"
        inside |= {str(path.relative_to(workspace)) for path in tested if workspace in path.parents}
        inside = {name for name in inside if os.path.lexists(workspace / name)}
        place = _scalar(os.path.relpath(workspace, base))
        if inside:
            place = f"{{path: {place}, without: [{', '.join(map(_scalar, sorted(inside)))}]}}"
        return f"workspace: {place}"


def scaffold(
    folder: Path,
    plugins: Sequence[str],
    prompts: Path | None,
    workspace: Path | None = None,
    skip_unsupported: bool = False,
    models: Sequence[str] = (),
) -> Experiment:
    """Write an experiment that compares the plugins with the first, or one plugin with none.

    With several models it compares those, and each has all the plugins.
    """
    if not plugins and len(models) < 2:
        raise InputError(
            "Say what to compare: --plugin with a plugin, skill or CLAUDE.md, or --model twice."
        )
    if len(set(map(_label, models))) < len(models):
        raise InputError("A --model is given twice. Name each once.")
    for path in filter(None, (prompts, workspace)):
        if not path.exists():
            raise InputError(missing(path))
    given, folder = [Given.parse(plugin) for plugin in plugins], folder.resolve()
    seeds = [prompts.resolve()] if prompts else _evals_beside(given)
    workspace = workspace and workspace.resolve()
    design = _Design(given, models or [DEFAULT_MODEL], seeds, workspace, skip_unsupported)
    with tempfile.TemporaryDirectory(prefix="abtrial-") as scratch:
        place = Path(scratch).resolve()
        draft = _written(place, design.files(place, folder.name, None))
    return _written(folder, design.files(folder, folder.name, draft))


def _written(folder: Path, files: dict[Path, bytes]) -> Experiment:
    file, written = folder / "experiment.yaml", write_new(files)
    try:
        return load(file)
    except InputError as error:
        for path in written:
            path.unlink()
        said = re.sub(rf"^{re.escape(str(file))}(, line \d+)?: ", "", str(error))
        raise InputError(said) from None


def _evals_beside(plugins: Sequence[Given]) -> list[Path]:
    """Those of the last plugin that has any, since the newest version has the newest evals."""
    folders = filter(None, (plugin.folder for plugin in reversed(plugins)))
    for folder in filter(Path.is_dir, folders):
        found = [
            path
            for path in find_tasks(folder)
            if path.is_file() or any("eval" in part for part in path.relative_to(folder).parts)
        ]
        cases = [path for path in found if path.is_dir()]
        if len(cases) > 1:
            suite = Path(os.path.commonpath(cases))
            found = [suite, *(path for path in found if suite not in path.parents)]
        if found:
            return found
    raise InputError(
        "No evals were found to run. Name your prompts or tasks with --prompts, or "
        "make some with `abtrial seeds from-git` or `abtrial seeds from-sessions`."
    )


def _fair_checks(experiment: Experiment) -> tuple[str, bool]:
    """The primary, and whether every arm is offered the skills that seeds expect."""
    checks = checks_of(experiment)
    triggers = RIGHT_SKILLS in checks and not any(lacking_skills(experiment).values())
    verified = [{check.name for check in seed.verify} for seed in experiment.seeds.values()]
    shares = [name for name in (STATEMENTS_MET, GRADERS_PASSED) if name in checks]
    candidates = [*sorted(set.intersection(*verified)), *shares]
    return next(iter(candidates), RIGHT_SKILLS if triggers else JUDGED), triggers


def _names(plugins: Sequence[Given]) -> list[str]:
    """The folders' names with their refs; if two are alike, their parents'; or else numbers."""
    paths = [Path(plugin.place.removesuffix(".git")) for plugin in plugins]
    own = [plugin.name or path.name for plugin, path in zip(plugins, paths, strict=True)]
    for names in (own, [path.parent.name for path in paths]):
        names = [
            _label(f"{name}-{plugin.ref}" if plugin.ref else name)
            for name, plugin in zip(names, plugins, strict=True)
        ]
        if all(names) and len({"no-plugin", *names}) == len(paths) + 1:
            return names
    return [f"plugin-{number}" for number, _ in enumerate(paths, 1)]


def _label(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)[:100]


def _mapping(keys: dict[str, str | None]) -> str:
    return f"{{{', '.join(f'{key}: {_scalar(value)}' for key, value in keys.items() if value)}}}"


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[\w./][\w./-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
