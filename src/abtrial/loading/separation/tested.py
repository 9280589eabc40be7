"""Find what an experiment tests: the plugins, skills and instructions that only some arms get."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from abtrial.agents.plugins import skill_name
from abtrial.files.trees import Listing
from abtrial.loading.sources import Sources
from abtrial.model.experiment import Experiment, Plugin, Variant
from abtrial.model.tree import Tree

PROSE = (".md", ".markdown", ".mdc", ".mdx", ".rst", ".txt")
INSTALLED = re.compile(
    r"\.\w+/skills/[^/]+|\.\w+/(?:commands|agents|rules|hooks|output-styles)/.+"
    r"|(?:\.claude/)?(?:CLAUDE|AGENTS|GEMINI)\.md$"
)
"""The start of a workspace path at which an agent finds a skill, a command or instructions."""
EXAMPLE_FOLDERS = {"assets", "examples", "resources", "templates"}

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1", "")
_GUIDANCE_FOLDERS = {"references", "reference", "scripts", "rules"}
_PLUGIN_FOLDERS = {"commands", "agents", "hooks", "output-styles"}
_PLUGIN_SETTINGS = ("hooks/hooks.json", ".mcp.json")
_INPUT_FOLDERS = {"evals", "test", "tests", "testdata", "fixtures", "files", "inputs", "samples"}
_ABOUT_THE_PROJECT = re.compile(r"readme|changelog|contributing|security|code_of_conduct", re.I)
_COMMON = re.compile(r"licen[cs]e|notice|copying|__init__\.py|requirements|\.git", re.I)

NamedFiles = tuple[tuple[str, Path], ...]
"""Files, each with its path from the folder of its skill or plugin."""


@dataclass(frozen=True, eq=False)
class PartUnderTest:
    """One thing that a variant is given: a plugin, or a skill or file in one of its folders."""

    variant: str
    layer: str
    """`plugins`, `overlay` or `workspace`."""
    entry: str
    """Its path in an overlay or workspace; empty for a plugin."""
    digest: str
    name: str
    kind: str = ""
    """`skill` or `plugin`; empty for instructions and settings."""
    skills: frozenset[str] = frozenset()
    """Every name of its skills, in lower case."""
    guidance: NamedFiles = ()
    """What tells the agent how to work: instructions, references and scripts."""
    bundled: NamedFiles = ()
    """Its other files, such as examples and templates. A task may need one as its input."""
    replaces_entry: bool = False
    """It was given under `plugins`, and stands in for whatever a workspace has at `entry`."""
    overlay: Listing | None = field(default=None, repr=False)
    """The plain overlay that it belongs to."""

    @property
    def title(self) -> str:
        return f"the {self.name} {self.kind}" if self.kind else self.name


def read_parts(
    experiment: Experiment, sources: Sources
) -> tuple[list[PartUnderTest], list[PartUnderTest]]:
    """Return the parts that some variant lacks, and those that all variants have."""
    variants = list(experiment.variants.values())
    workspaces = {variant.workspace and variant.workspace.digest for variant in variants}
    parts = []
    for variant in variants:
        parts += [_plugin_part(variant, plugin, sources) for plugin in variant.plugins]
        if variant.overlay:
            parts += _overlay_parts(variant, variant.overlay, sources)
        if variant.workspace and len(workspaces) > 1:
            parts += _installed_parts(variant.name, "workspace", sources.listing(variant.workspace))
    holders: dict[tuple[str, str, str], set[str]] = {}
    for part in parts:
        holders.setdefault((part.layer, part.entry, part.digest), set()).add(part.variant)
    tested = []
    shared = []
    for part in parts:
        if len(holders[part.layer, part.entry, part.digest]) < len(variants):
            tested.append(part)
        else:
            shared.append(part)
    return tested, shared


def _plugin_part(variant: Variant, plugin: Plugin, sources: Sources) -> PartUnderTest:
    listing = sources.listing(plugin)
    names = {*plugin.skills}
    for folder in plugin.skill_folders:
        names |= {posixpath.basename(folder), skill_name(listing.root / folder)}
    guidance, bundled = sort_files(listing.files)
    is_one_skill = len(plugin.skills) == 1
    return PartUnderTest(
        variant=variant.name,
        layer="plugins",
        entry="",
        digest=plugin.digest,
        name=plugin.skills[0] if is_one_skill else plugin.name,
        kind="skill" if is_one_skill else "plugin",
        skills=frozenset(name.casefold() for name in names - {"", "."}),
        guidance=guidance,
        bundled=bundled,
    )


def _overlay_parts(variant: Variant, overlay: Tree, sources: Sources) -> Iterator[PartUnderTest]:
    listing = sources.listing(overlay)
    yield from _installed_parts(variant.name, "overlay", listing, is_plain=not overlay.shape)
    tree: Tree | None = overlay
    while tree and tree.shape:
        for place in sorted({*tree.shape.take, *tree.shape.take.values()} - {"."}):
            yield PartUnderTest(
                variant.name, "overlay", place, tree.digest, place, replaces_entry=True
            )
        tree = tree.shape.under


def _installed_parts(
    variant: str, layer: str, listing: Listing, is_plain: bool = False
) -> Iterator[PartUnderTest]:
    starts = (INSTALLED.match(name) for name in (*listing.files, *listing.links))
    for entry in sorted({start[0] for start in starts if start}):
        real = listing.real(entry)
        name = posixpath.basename(entry)
        guidance: NamedFiles
        bundled: NamedFiles = ()
        skills: set[str] = set()
        if real in listing.files:
            files = {name: listing.files[real]}
            guidance = ((entry.split("/", 1)[-1], listing.files[real]),)
        else:
            files = files_under(listing, real)
            guidance, bundled = sort_files(files)
            skills = {name, skill_name(listing.root / real)} - {""}
        yield PartUnderTest(
            variant=variant,
            layer=layer,
            entry=entry,
            digest=Listing(listing.root, files).digest(),
            name=name if skills else entry,
            kind="skill" if skills else "",
            skills=frozenset(map(str.casefold, skills)),
            guidance=guidance,
            bundled=bundled,
            overlay=listing if is_plain else None,
        )


def files_under(listing: Listing, folder: str) -> dict[str, Path]:
    """Return the files in one of the listing's folders, by their paths from it."""
    prefix = f"{folder}/"
    return {
        name.removeprefix(prefix): path
        for name, path in listing.files.items()
        if name.startswith(prefix)
    }


def sort_files(files: Mapping[str, Path]) -> tuple[NamedFiles, NamedFiles]:
    """Return the guidance and the bundled files of a skill or plugin.

    The rest, such as a licence, test data or unrelated code, gives nothing away.
    """
    homes = {PurePosixPath(name).parent for name in files if name.endswith("SKILL.md")}
    guidance = []
    others = []
    for name, path in files.items():
        whole = PurePosixPath(name)
        if _COMMON.match(whole.name) or not _INPUT_FOLDERS.isdisjoint(whole.parts[:1]):
            continue
        home = next((parent for parent in whole.parents if parent in homes), ".")
        inner = whole.relative_to(home)
        if _is_guidance(inner):
            guidance.append((str(inner), path))
        elif inner.parts[0] not in _INPUT_FOLDERS:
            others.append((str(inner), path))
    return _sort_by_mention(guidance, others)


def _is_guidance(path: PurePosixPath) -> bool:
    if str(path) in ("SKILL.md", *_PLUGIN_SETTINGS):
        return True
    in_folder = len(path.parts) > 1 and path.parts[0] in _GUIDANCE_FOLDERS | _PLUGIN_FOLDERS
    return in_folder and path.suffix.lower() in (*PROSE, *_SCRIPTS)


def _sort_by_mention(
    guidance: list[tuple[str, Path]], others: list[tuple[str, Path]]
) -> tuple[NamedFiles, NamedFiles]:
    """Count as guidance, too, each document that the guidance points to."""
    text = "\n".join(path.read_text("utf-8", errors="replace") for _, path in guidance)
    words = set(re.findall(r"[\w.-]*\w/?", text))
    bundled = []
    for name, path in others:
        inner = PurePosixPath(name)
        suffix = inner.suffix.lower()
        is_mentioned = inner.name in words or f"{inner.parent.name}/" in words
        is_document = suffix in PROSE and suffix != ".txt"
        if inner.parts[0] in EXAMPLE_FOLDERS | _GUIDANCE_FOLDERS:
            bundled.append((name, path))
        elif is_document and is_mentioned and not _ABOUT_THE_PROJECT.match(inner.name):
            guidance.append((name, path))
        elif is_document or (is_mentioned and suffix in _SCRIPTS):
            bundled.append((name, path))
    return tuple(guidance), tuple(bundled)
