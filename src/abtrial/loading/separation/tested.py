"""Find what an experiment tests: the plugins, skills and instructions that only some arms get."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from abtrial.agents.plugins import skill_name
from abtrial.files.trees import Listing
from abtrial.loading.sources import Sources
from abtrial.model.experiment import Experiment
from abtrial.model.tree import Tree
from abtrial.model.variant import Plugin, Variant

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
_PROJECT_DOCUMENT = re.compile(r"readme|changelog|contributing|security|code_of_conduct", re.I)
_BOILERPLATE = re.compile(r"licen[cs]e|notice|copying|__init__\.py|requirements|\.git", re.I)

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
    def identity(self) -> tuple[str, str, str]:
        """Return a key that is equal for variants that are given the same thing the same way."""
        return self.layer, self.entry, self.digest

    @property
    def title(self) -> str:
        """Name the part in a sentence, as in "the pdf skill" or "CLAUDE.md"."""
        if self.kind:
            return f"the {self.name} {self.kind}"
        return self.name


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
        holders.setdefault(part.identity, set()).add(part.variant)
    tested = []
    shared = []
    for part in parts:
        if len(holders[part.identity]) < len(variants):
            tested.append(part)
        else:
            shared.append(part)
    return tested, shared


def _plugin_part(variant: Variant, plugin: Plugin, sources: Sources) -> PartUnderTest:
    listing = sources.listing(plugin)
    skill_names = set(plugin.skills)
    for folder in plugin.skill_folders:
        skill_names |= {posixpath.basename(folder), skill_name(listing.root / folder)}
    guidance, bundled = classify_files(listing.files)
    if len(plugin.skills) == 1:
        kind = "skill"
        name = plugin.skills[0]
    else:
        kind = "plugin"
        name = plugin.name
    return PartUnderTest(
        variant=variant.name,
        layer="plugins",
        entry="",
        digest=plugin.digest,
        name=name,
        kind=kind,
        skills=frozenset(map(str.casefold, skill_names - {"", "."})),
        guidance=guidance,
        bundled=bundled,
    )


def _overlay_parts(variant: Variant, overlay: Tree, sources: Sources) -> Iterator[PartUnderTest]:
    """Yield what an overlay installs, and each path that an entry of `plugins` put into it."""
    listing = sources.listing(overlay)
    for part in _installed_parts(variant.name, "overlay", listing):
        if overlay.shape:
            yield part
        else:
            yield replace(part, overlay=listing)

    tree: Tree | None = overlay
    while tree and tree.shape:
        paths = {*tree.shape.take, *tree.shape.take.values()} - {"."}
        for path in sorted(paths):
            yield PartUnderTest(
                variant=variant.name,
                layer="overlay",
                entry=path,
                digest=tree.digest,
                name=path,
                replaces_entry=True,
            )
        tree = tree.shape.under


def _installed_parts(variant: str, layer: str, listing: Listing) -> Iterator[PartUnderTest]:
    """Yield the skills, commands and instructions that an agent would find in a folder."""
    entries = set()
    for name in (*listing.files, *listing.links):
        match = INSTALLED.match(name)
        if match:
            entries.add(match[0])

    for entry in sorted(entries):
        real = listing.real(entry)
        base_name = posixpath.basename(entry)
        guidance: NamedFiles
        bundled: NamedFiles = ()
        skills: set[str] = set()
        if real in listing.files:
            files = {base_name: listing.files[real]}
            guidance = ((entry.split("/", 1)[-1], listing.files[real]),)
        else:
            files = _files_under(listing, real)
            guidance, bundled = classify_files(files)
            skills = {base_name, skill_name(listing.root / real)} - {""}
        yield PartUnderTest(
            variant=variant,
            layer=layer,
            entry=entry,
            digest=Listing(listing.root, files).digest(),
            name=base_name if skills else entry,
            kind="skill" if skills else "",
            skills=frozenset(map(str.casefold, skills)),
            guidance=guidance,
            bundled=bundled,
        )


def _files_under(listing: Listing, folder: str) -> dict[str, Path]:
    """Return the files in one of the listing's folders, by their paths from it."""
    prefix = f"{folder}/"
    files = {}
    for name, path in listing.files.items():
        if name.startswith(prefix):
            files[name.removeprefix(prefix)] = path
    return files


def classify_files(files: Mapping[str, Path]) -> tuple[NamedFiles, NamedFiles]:
    """Return the guidance and the bundled files of a skill or plugin.

    The rest, such as a licence, test data or unrelated code, gives nothing away.
    """
    skill_folders = {PurePosixPath(name).parent for name in files if name.endswith("SKILL.md")}
    guidance = []
    others = []
    for name, path in files.items():
        full_path = PurePosixPath(name)
        if _BOILERPLATE.match(full_path.name) or full_path.parts[0] in _INPUT_FOLDERS:
            continue
        inner = _path_in_skill(full_path, skill_folders)
        if _is_guidance(inner):
            guidance.append((str(inner), path))
        elif inner.parts[0] not in _INPUT_FOLDERS:
            others.append((str(inner), path))
    return _classify_by_mention(guidance, others)


def _path_in_skill(path: PurePosixPath, skill_folders: set[PurePosixPath]) -> PurePosixPath:
    """Return a path from the nearest skill's folder above it, or unchanged if there is none."""
    for parent in path.parents:
        if parent in skill_folders:
            return path.relative_to(parent)
    return path


def _is_guidance(path: PurePosixPath) -> bool:
    if str(path) in ("SKILL.md", *_PLUGIN_SETTINGS):
        return True
    in_folder = len(path.parts) > 1 and path.parts[0] in _GUIDANCE_FOLDERS | _PLUGIN_FOLDERS
    return in_folder and path.suffix.lower() in (*PROSE, *_SCRIPTS)


def _classify_by_mention(
    guidance: list[tuple[str, Path]], others: list[tuple[str, Path]]
) -> tuple[NamedFiles, NamedFiles]:
    """Return the guidance with each document that it points to, and the bundled files."""
    text = "\n".join(path.read_text("utf-8", errors="replace") for _, path in guidance)
    words = set(re.findall(r"[\w.-]*\w/?", text))
    mentioned_documents = []
    bundled = []
    for name, path in others:
        inner = PurePosixPath(name)
        suffix = inner.suffix.lower()
        is_mentioned = inner.name in words or f"{inner.parent.name}/" in words
        is_document = suffix in PROSE and suffix != ".txt"
        if inner.parts[0] in EXAMPLE_FOLDERS | _GUIDANCE_FOLDERS:
            bundled.append((name, path))
        elif is_document and is_mentioned and not _PROJECT_DOCUMENT.match(inner.name):
            mentioned_documents.append((name, path))
        elif is_document or (is_mentioned and suffix in _SCRIPTS):
            bundled.append((name, path))
    return (*guidance, *mentioned_documents), tuple(bundled)
