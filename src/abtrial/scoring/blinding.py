"""A transcript as the judge and reviewers see it: nothing in it labels the variant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from abtrial.model.experiment import Experiment
from abtrial.model.run import Attempt
from abtrial.model.transcript import Step
from abtrial.sandbox.layout import plugin_folder_name
from abtrial.transcript.render import render_step

_LEAST_STEP = 300
_SKILL_HOME = re.compile(r"Base directory for this skill: (/.+)/skills/[^/\n]+$", re.MULTILINE)


class Blinder:
    """Replaces labels, by the same patterns in every arm. Words, skills and relative paths stay."""

    def __init__(self, experiment: Experiment, attempt: Attempt, steps: Sequence[Step]) -> None:
        variants = experiment.variants.values()
        plugins = {plugin.name for variant in variants for plugin in variant.plugins}
        roots = set(attempt.plugin_roots)
        for step in steps:  # an imported transcript's set-up is known only from its steps
            if step.skill and step.kind == "call":
                plugins.add(str(step.input.get("skill", "")).strip("/ ").rpartition(":")[0])
            elif step.kind == "system" and (home := _SKILL_HOME.match(step.text)):
                roots |= set() if home[1].endswith("/.claude") else {home[1]}
        models = {variant.model or "" for variant in variants} | {step.model for step in steps}
        name = _any_of(plugins)
        self._changes = [
            (re.compile(pattern), replacement)
            for pattern, replacement in (
                (rf"(?<![\w.]){_any_of(roots)}(?![\w-])", "/plugin"),
                (rf"(?<![\w.]){_any_of({attempt.workspace})}(?![\w-])", "/workspace"),
                (rf"(?<![\w.-]){name}(?=:[^\W\d]|@inline)|(?<=mcp__plugin_){name}(?=_)", "plugin"),
                (_label(_telling_folders(experiment)), "plugin"),
                (_label(models), "MODEL"),
                (_label({attempt.token}), "TOKEN"),
                (_label({attempt.session_id or ""}), "SESSION"),
            )
            if "(?!)" not in pattern
        ]

    def __call__(self, text: str) -> str:
        for pattern, replacement in self._changes:
            text = pattern.sub(replacement, text)
        return text


def _telling_folders(experiment: Experiment) -> set[str]:
    """Return the names of plugins' folders that could label an arm, such as `style-v2`.

    Plain words are left out, and so are the names of plugins and skills.
    """
    folders: set[str] = set()
    names: set[str] = set()
    for variant in experiment.variants.values():
        for plugin in variant.plugins:
            folders.add(plugin_folder_name(plugin))
            names.update((plugin.name, *plugin.skills))
    return {folder for folder in folders - names if not folder.isalpha()}


def _any_of(texts: set[str]) -> str:
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"


def _label(texts: set[str]) -> str:
    """Whole labels only, and none that could be a word or a number, such as `opus` or `12`."""
    labels = {t for t in texts if len(t) >= 8 or not (t.isalpha() or t.isdigit())}
    return rf"(?<![^\W_]){_any_of(labels)}(?![^\W_])"


@dataclass(frozen=True)
class Excerpt:
    """A numbered transcript that fits the judge."""

    text: str
    steps: frozenset[int]
    """Those that it shows."""
    shortened: bool


def blinded(experiment: Experiment, attempt: Attempt, steps: Sequence[Step]) -> dict[int, str]:
    """Each step's text, by its number."""
    blind = Blinder(experiment, attempt, steps)
    return {step.step: blind(render_step(step)) for step in steps}


def fit(steps: dict[int, str], max_chars: int) -> Excerpt:
    """Cut the longest steps in their middles, all to one length; then drop the middle steps."""
    sizes = sorted(len(text) + 1 for text in steps.values())
    if sum(sizes) <= max_chars:
        return Excerpt("\n".join(steps.values()), frozenset(steps), shortened=False)
    room = max_chars
    for done, size in enumerate(sizes):
        cap = room // (len(sizes) - done)
        if size > cap:
            break
        room -= size
    cut = {number: _clip(text, max(cap, _LEAST_STEP) - 1) for number, text in steps.items()}
    if sum(len(text) + 1 for text in cut.values()) <= max_chars:
        return Excerpt("\n".join(cut.values()), frozenset(cut), shortened=True)
    kept: list[int] = []
    room = max_chars - 60
    for number in chain.from_iterable(zip(cut, reversed(cut), strict=True)):
        if (room := room - len(cut[number]) - 1) < 0:
            break
        kept.append(number)
    first, last = kept[::2], kept[1::2][::-1]
    gap = f"({len(cut) - len(kept)} steps left out)"
    lines = [*(cut[n] for n in first), gap, *(cut[n] for n in last)]
    return Excerpt("\n".join(lines), frozenset(kept), shortened=True)


def _clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    side = (limit - 50) // 2
    return f"{text[:side]}\n    ({len(text) - 2 * side} characters left out)\n    {text[-side:]}"
