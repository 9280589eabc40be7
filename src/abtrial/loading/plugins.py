"""What an entry of `plugins` is: a plugin, skills, a marketplace, a project or instructions."""

import json
import os
import posixpath
import re
from pathlib import Path, PurePosixPath

from abtrial.agents.agent import Agent
from abtrial.agents.plugins import MANIFEST, Files
from abtrial.errors import InputError
from abtrial.files.text import read_text
from abtrial.files.trees import Listing
from abtrial.loading.marketplace import MARKETPLACE, choose, defined_by
from abtrial.loading.schema import Source
from abtrial.loading.sources import Sources
from abtrial.model.tree import Shape, Tree

MAX_INSTRUCTIONS_MB = 5
_EVALS = re.compile(r"evals([-_.].*)?|.*(trigger.*eval|eval.*trigger).*\.json", re.IGNORECASE)
_PERSONAL = ("settings.local.json", ".credentials.json", "worktrees")


def find_plugin(source: Source, sources: Sources) -> Files:
    """The plugin's files, without its evals."""
    files = _unsealed(source, sources)
    shape = None
    is_market = files.listing.file(MARKETPLACE)
    if source.plugin and not is_market:
        raise InputError(f"{files.label()} has no {MARKETPLACE}. Remove `plugin`.")
    if is_market and (source.plugin or not files.listing.file(MANIFEST)):
        entry, source = choose(files, source)
        files = _unsealed(source, sources)
        shape = defined_by(entry, files)
    elif _holds_skills(files.listing, ".") and not _is_plugin(files.listing):
        folder = PurePosixPath(files.tree.origin, files.tree.path)
        name = re.sub(r"\s+", "-", folder.name.removesuffix(".git"))
        if not {"commands", "agents", "hooks"} & set(files.listing.children(".")):
            shape = Shape(take={"skills": "."}, write={MANIFEST: json.dumps({"name": name})})
    return _without_evals(source, sources, shape)


def find_overlay(
    source: Source, sources: Sources, agent: type[Agent], under: Tree | None
) -> Files | None:
    """If `source` belongs in the workspace, and is no plugin: its files, laid over `under`."""
    if source.plugin:
        return None
    if agent.instruction_file and source.path.lower().endswith(".md"):
        return _instructions(source, sources, agent.instruction_file, under)
    return _settings(source, sources, agent, under) if agent.project_folder else None


def _instructions(source: Source, sources: Sources, place: str, under: Tree | None) -> Files | None:
    folder, name = posixpath.split(source.path)
    parent = source.model_copy(update={"path": folder or ".", "without": (), "include": ()})
    tree = sources.locate(parent)
    if tree.commit is None:
        file = Path(tree.origin, name).resolve()
        tree, name = Tree(digest="", origin=str(file.parent), file=file.name), file.name
    root = sources.root(tree)
    found = Path(os.path.realpath(root / name))
    if found.is_dir():
        return None
    label = Files(tree, Listing(root)).label(name)
    if name.lower() == "skill.md":
        raise InputError(f"{label} is part of a skill. Name its folder.")
    if not (found.is_file() and found.is_relative_to(root)):
        raise InputError(f"{label} does not exist. Correct `path`, or commit the file.")
    if source.without:
        raise InputError(
            f"`without` leaves out files and folders, and cannot cut `{source.without[0]}` from "
            f"{label}. Make a copy of the file without that part, and name the copy."
        )
    read_text(found, MAX_INSTRUCTIONS_MB)  # the agent would take another encoding for noise
    return Files(*sources.shaped(tree, Shape(take={place: name}, under=under)))


def _settings(
    source: Source, sources: Sources, agent: type[Agent], under: Tree | None
) -> Files | None:
    """A project's folder of settings, such as `.claude`. A whole project adds its instructions."""
    name = agent.project_folder
    take = {name: name}
    files = _unsealed(source, sources)
    if files.listing.file(MANIFEST) or files.listing.file(MARKETPLACE):
        return None
    if PurePosixPath(files.tree.origin, files.tree.path).name == name:
        if not files.listing.left_out:
            shape = Shape(take={name: "."}, drop=_PERSONAL, under=under)
            return _without_evals(source, sources, shape)
        project = posixpath.dirname(files.tree.path if source.git else files.tree.origin)
        origin = files.tree.origin if source.git else None  # its links may stay in the project
        source = source.model_copy(
            update={
                "git": origin,
                "path": project,
                "without": tuple(f"{name}/{entry}" for entry in source.without),
                "include": tuple(f"{name}/{entry}" for entry in source.include),
            }
        )
    elif not is_project(files.listing, name):
        if f"{name}/" in files.listing.ignored and not _is_marked(files.listing):
            raise InputError(f"git ignores {files.label(name)}. To test it, name that folder.")
        return None
    elif files.listing.file(agent.instruction_file):
        take[agent.instruction_file] = agent.instruction_file
    drop = tuple(f"{name}/{entry}" for entry in _PERSONAL)
    return _without_evals(source, sources, Shape(take=take, drop=drop, under=under))


def is_project(listing: Listing, name: str) -> bool:
    return name in listing.folders and not _is_marked(listing)


def _is_marked(listing: Listing) -> bool:
    """Return whether the folder is a plugin, a marketplace or a folder of skills."""
    return _is_plugin(listing) or bool(listing.file(MARKETPLACE)) or _holds_skills(listing, ".")


def _is_plugin(listing: Listing) -> bool:
    marked = listing.file(MANIFEST) or listing.file("SKILL.md") or listing.file("hooks/hooks.json")
    return bool(marked) or _holds_skills(listing, "skills")


def _holds_skills(listing: Listing, folder: str) -> bool:
    return any(listing.file(f"{folder}/{child}/SKILL.md") for child in listing.children(folder))


def _unsealed(source: Source, sources: Sources) -> Files:
    """List a source to see what kind it is. A marketplace's `include` is its plugin's."""
    if source.plugin:
        source = source.model_copy(update={"plugin": None, "include": ()})
    tree = sources.locate(source)
    return Files(tree, sources.listing(tree))


def find_layer(source: Source, sources: Sources) -> Files:
    """A workspace or overlay, without the evals of the skills that it offers the agent."""
    names = evals_in(_unsealed(source, sources).listing, is_plugin=False)
    offered = [name for name in names if re.match(r"\.\w+/skills/", name) and not source.history]
    return Files(*sources.find(source.model_copy(update={"without": (*source.without, *offered)})))


def _without_evals(source: Source, sources: Sources, shape: Shape | None) -> Files:
    listing = _unsealed(source, sources).listing
    listing.drop(shape.drop if shape else ())
    without = (*source.without, *evals_in(listing, is_plugin=True))
    tree, listing = sources.find(source.model_copy(update={"without": without}))
    return Files(*sources.shaped(tree, shape)) if shape else Files(tree, listing)


def evals_in(listing: Listing, is_plugin: bool) -> list[str]:
    """Evals at the top of a skill or plugin, or of its tests; and skill-creator's saved results."""
    skills = {posixpath.dirname(n) for n in listing.files if posixpath.basename(n) == "SKILL.md"}
    homes = skills | ({""} if is_plugin else set())
    homes |= {posixpath.join(home, tests) for home in homes for tests in ("test", "tests")}
    found = {f"{skill}-workspace" for skill in skills}.intersection(listing.folders)
    for name in (*listing.folders, *listing.files, *listing.links, *listing.left_out):
        parent, _, last = name.rpartition("/")
        is_data = name not in listing.files or last.endswith((".json", ".jsonl", ".yaml"))
        if parent in homes and is_data and _EVALS.fullmatch(last):
            found.add(name)
    return sorted(found - skills)
