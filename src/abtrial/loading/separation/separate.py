"""Keep what is under test out of every arm that is not meant to have it.

Copies are left out of the files that arms share, prompts stop pointing to them, and statements
that only an arm with the skill can meet get a check of their own. Where the experiment could mean
either of two things, it is refused, and `without` or `include` settles it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import Files, skill_name
from abtrial.errors import InputError
from abtrial.files.trees import Listing
from abtrial.loading.copies import Copies, CopyFinder, Searched, is_within, same_bytes
from abtrial.loading.prompts import mentions, without_inputs, without_pointers
from abtrial.loading.sources import Sources
from abtrial.loading.statements import set_statements_apart
from abtrial.loading.tested import INSTALLED, PartUnderTest, read_parts, sort_files
from abtrial.model.experiment import Environment, Experiment, Plugin, Seed, Variant
from abtrial.model.tree import Tree
from abtrial.text import pluralize, some

AnyTree = TypeVar("AnyTree", bound=Tree)

_LAYERS = ("workspace", "overlay", "dockerfile")


def separate(experiment: Experiment, sources: Sources) -> Experiment:
    """Return the experiment with its arms apart, and with notes on what that changed."""
    tested, shared = read_parts(experiment, sources)
    step = _Separation(experiment, sources, tested, shared)
    variants = {name: step.variant(variant) for name, variant in experiment.variants.items()}
    seeds = {name: step.seed(seed) for name, seed in experiment.seeds.items()}
    separated = experiment.model_copy(
        update={
            "variants": variants,
            "seeds": seeds,
            "tested_files": _files_that_some_arm_lacks(experiment, tested),
            "notes": (*experiment.notes, *step.notes()),
        }
    )
    return set_statements_apart(separated)


class _Separation:
    """Separates variants first and then seeds, whose prompts may name the variants' files."""

    def __init__(
        self,
        experiment: Experiment,
        sources: Sources,
        tested: list[PartUnderTest],
        shared: list[PartUnderTest],
    ) -> None:
        self._experiment = experiment
        self._sources = sources
        self._tested = tested
        self._finders = [self._finder(part) for part in tested]
        # A past commit often holds an older copy of what every arm is given under `plugins`.
        self._finders_of_shared = [
            self._finder(replace(part, guidance=(), bundled=()))
            for part in shared
            if part.layer == "plugins" or part.replaces_entry
        ]
        self._finders_by_origin: dict[str, list[CopyFinder]] = {}
        self._folders: dict[str, Searched] = {}
        self._gone_from_variants: dict[str, PartUnderTest] = {}
        self._left_out: dict[str, set[str]] = defaultdict(set)
        self._reworded: list[str] = []
        self._kept: set[str] = set()
        self._own_copies: set[str] = set()

    def notes(self) -> list[str]:
        notes = [
            f"Left out of {origin}, because it is under test: {some(sorted(names))}."
            for origin, names in self._left_out.items()
        ]
        if self._reworded:
            notes.append(
                f"The prompt of {pluralize(len(self._reworded), 'seed')} named such a file, and names "
                f"the skill instead: {some(self._reworded)}."
            )
        if self._kept:
            notes.append(
                f"The workspace has its own {some(sorted(self._kept))}, which variants keep unless "
                "their overlay replaces it. To compare with none, leave it out with `without`."
            )
        return [*notes, *sorted(self._own_copies)]

    # Variants

    def variant(self, variant: Variant) -> Variant:
        if not self._tested:
            return variant
        update: dict[str, object] = {}
        for layer in _LAYERS:
            if tree := getattr(variant, layer):
                copies = self._copies_in_layer(variant, layer, tree)
                update[layer] = self._without(tree, copies)
                if layer != "dockerfile":
                    self._gone_from_variants |= self._paths_in(tree, copies)
        update["plugins"] = tuple(self._plugin(variant, plugin) for plugin in variant.plugins)
        return self._read_again(variant, variant.model_copy(update=update))

    def _copies_in_layer(
        self, variant: Variant, layer: str, tree: Tree
    ) -> dict[str, PartUnderTest]:
        """Return the entries to leave out: copies that this variant shares with another."""
        listing = self._listing(tree)
        own = {p.entry for p in self._tested if (p.variant, p.layer) == (variant.name, layer)}
        own |= {listing.real(entry) for entry in own}
        where = f"The {layer} of variant `{variant.name}`"
        prompts = [seed.text for seed in self._experiment.seeds.values()]
        found = {}
        for finder in self._finders:
            part = finder.part
            copies = self._find(finder, tree, layer, prompts, where)
            for name in sorted(copies.entries | copies.quoting):
                if is_within(name, own) or any(is_within(entry, {name}) for entry in own):
                    if part.variant != variant.name and part.layer == "plugins":
                        self._own_copies.add(f"{where} has its own version of {part.title}.")
                    continue
                is_shared = self._is_shared(name, layer, variant, part)
                if is_shared and name in copies.entries:
                    found[name] = part
                elif part.variant != variant.name and (is_shared or not INSTALLED.match(name)):
                    raise _ambiguous(where, name, part)
        return found

    def _is_shared(self, name: str, layer: str, variant: Variant, part: PartUnderTest) -> bool:
        """Return whether the entry is common to an arm with the part and one without it."""
        others = [part.variant]
        if part.variant == variant.name:
            others = [other for other in self._experiment.variants if other != variant.name]
        trees = [getattr(self._experiment.variants[other], layer) for other in others]
        return any(tree and name in self._folder(tree).entries for tree in trees)

    def _plugin(self, variant: Variant, plugin: Plugin) -> Plugin:
        """Take out of a plugin any other arm's skill that lies in one of its folders."""
        listing = self._listing(plugin)
        offered = [listing.file(f"{folder}/SKILL.md") for folder in plugin.skill_folders]
        is_tested = any(part.digest == plugin.digest for part in self._tested)
        found = {}
        for name, path in listing.files.items():
            if posixpath.basename(name) != "SKILL.md" or is_within(name, set(plugin.include)):
                continue
            if is_tested and any(same_bytes(path, own) for own in offered if own):
                continue
            for part in self._tested:
                if not any(same_bytes(path, original) for _, original in part.guidance):
                    continue
                if path in offered:
                    where = f"The plugin `{plugin.name}` of variant `{variant.name}`"
                    raise _ambiguous(where, name, part)
                found[posixpath.dirname(name)] = part
        return self._without(plugin, found)

    def _read_again(self, before: Variant, after: Variant) -> Variant:
        """Update the skills and hooks that a variant's workspace and overlay declare."""
        if (before.workspace, before.overlay) == (after.workspace, after.overlay):
            return after
        agent = AGENTS.find(before.agent)
        file = self._experiment.file
        _, old_hooks = agent.declared(before, self._layers(before), file)
        skills, hooks = agent.declared(after, self._layers(after), file)
        plugins_hooks = before.hooks[len(old_hooks or ()) :]
        update: dict[str, object] = {
            "skills": tuple(skills),
            "hooks": (*(hooks or ()), *plugins_hooks),
        }
        if after.overlay:
            update["instructions"] = agent.instructions(self._layers(after)[-1])
        return after.model_copy(update=update)

    def _layers(self, variant: Variant) -> list[Files]:
        trees = filter(None, (variant.workspace, variant.overlay))
        return [Files(tree, self._listing(tree)) for tree in trees]

    # Seeds

    def seed(self, seed: Seed) -> Seed:
        environment = seed.environment or Environment()
        gone: dict[str, PartUnderTest] = {}
        text = seed.text
        update: dict[str, Tree | None] = {}
        if environment.dockerfile:
            copies = self._copies_in_seed(seed, "dockerfile", environment.dockerfile)
            update["dockerfile"] = self._without(environment.dockerfile, copies)
        if workspace := environment.workspace:
            copies = self._copies_in_seed(seed, "workspace", workspace)
            gone = self._paths_in(workspace, copies)
            update["workspace"] = self._without(workspace, copies)
            if copies and workspace.shape:
                left = self._listing(self._without(workspace, copies))
                text = without_inputs(text, self._listing(workspace).entries - left.entries)
                gone |= _by_last_name(gone, left)
                if not (left.files or left.links):
                    update["workspace"] = None  # the variant's applies, as if it listed no files
        if not update.get("workspace"):
            gone = self._gone_from_variants | gone
        changed = environment.model_copy(update=update)
        seed = seed.model_copy(update={"text": self._reword(seed, text, gone)})
        if changed == environment:
            return seed
        is_empty = changed == Environment()
        return seed.model_copy(update={"environment": None if is_empty else changed})

    def _copies_in_seed(self, seed: Seed, layer: str, tree: Tree) -> dict[str, PartUnderTest]:
        where = f"The {layer} of the seed `{seed.id}`"
        finders = list(self._finders)
        if tree.shape:
            finders += self._finders_for_origin(tree)
        elif layer == "workspace":
            finders += self._finders_of_shared
        found: dict[str, PartUnderTest] = {}
        quoting: dict[str, PartUnderTest] = {}
        for finder in finders:
            copies = self._find(finder, tree, layer, [without_inputs(seed.text)], where)
            found = dict.fromkeys(copies.entries, finder.part) | found
            quoting |= dict.fromkeys(copies.quoting, finder.part)
        for name, part in sorted(quoting.items()):
            if not is_within(name, set(found)):
                raise _ambiguous(where, name, part)
        return found

    def _finders_for_origin(self, tree: Tree) -> list[CopyFinder]:
        """Find the files of the version that an eval lies in, which may be no arm's version."""
        if tree.origin not in self._finders_by_origin:
            root = Path(tree.origin)
            names = {root.name.casefold(), skill_name(root).casefold()}
            parts = [part for part in self._tested if part.skills & names]
            finders = []
            if parts and (root / "SKILL.md").is_file():
                guidance, bundled = sort_files(self._sources.folder(root).files)
                finders.append(self._finder(replace(parts[0], guidance=guidance, bundled=bundled)))
            self._finders_by_origin[tree.origin] = finders
        return self._finders_by_origin[tree.origin]

    def _reword(self, seed: Seed, text: str, gone: dict[str, PartUnderTest]) -> str:
        """Return the prompt with the skill's name in place of any path that is left out."""
        shared = [finder.part for finder in self._finders_of_shared]
        gone = {name: part for name, part in gone.items() if part not in shared}
        titles = {name: part.title for name, part in gone.items() if part.kind}
        reworded = without_pointers(text, titles)
        if reworded != text:
            self._reworded.append(seed.id)
        for name, part in gone.items():
            if not part.kind and mentions(reworded, name):
                raise InputError(
                    f"The seed `{seed.id}` names {name}, which is under test, so some variant "
                    "would not find it. Reword the prompt. If every variant is meant to have the "
                    "file, add it to `include` on the workspace."
                )
        return reworded

    # Trees

    def _find(
        self, finder: CopyFinder, tree: Tree, layer: str, prompts: list[str], where: str
    ) -> Copies:
        """Return the copies of one part in a tree, other than those that the user asked for."""
        part = finder.part
        listing = self._listing(tree)
        if layer == "workspace" and _edits(part, listing):
            self._kept.add(part.entry)
            return Copies()

        def is_input(name: str) -> bool:
            return any(mentions(prompt, posixpath.basename(name)) for prompt in prompts)

        copies = finder.find(
            self._folder(tree), is_input, layer == "workspace" and bool(tree.shape)
        )
        if layer == "workspace" and part.replaces_entry and not tree.shape:
            copies.entries |= {part.entry} & self._folder(tree).entries
        # A folder that is included for its ignored files does not bring the copies in it.
        wanted = {name for name in _included(tree) if is_within(name, copies.entries)}
        copies.entries = _less_wanted(copies.entries, wanted, listing)
        copies.quoting -= _included(tree)
        if tree.history:
            self._require_clean_history(tree, part, copies.entries, where)
        return copies

    def _require_clean_history(
        self, tree: Tree, part: PartUnderTest, now: set[str], where: str
    ) -> None:
        names = set(now)
        for name in self._sources.past_names(tree) if part.skills else ():
            if not name.endswith("/SKILL.md"):
                continue
            folder = posixpath.dirname(name)
            is_skill = posixpath.basename(folder).casefold() in part.skills
            if is_skill and not is_within(name, _included(tree)):
                names.add(folder)
        if names:
            raise InputError(
                f"{where} holds {min(names)}, which is under test, and `history` would show that "
                "to every variant. Remove `history`."
            )

    def _without(self, tree: AnyTree, copies: dict[str, PartUnderTest]) -> AnyTree:
        if not copies:
            return tree
        names = {name for name in copies if not is_within(posixpath.dirname(name), set(copies))}
        self._left_out[tree.origin] |= names
        listing = replace(self._listing(tree))
        listing.drop(names)
        if tree.shape:
            emptied = _emptied_folders(names, listing)
            listing.drop(emptied)
            names |= emptied
        return tree.model_copy(
            update={"digest": listing.digest(), "separated": tuple(sorted(names))}
        )

    def _paths_in(self, tree: Tree, copies: dict[str, PartUnderTest]) -> dict[str, PartUnderTest]:
        """Return every path that goes with the copies, as a prompt might write it."""
        paths: dict[str, PartUnderTest] = {}
        listing = self._listing(tree)
        folders = set(listing.folders)
        for copy, part in sorted(copies.items(), key=lambda item: bool(item[1].kind)):
            for name in self._folder(tree).entries:
                if name == copy or name.startswith(f"{copy}/"):
                    # A folder's bare name is also an ordinary word.
                    paths[f"{name}/" if name in folders and "/" not in name else name] = part
        return paths

    def _folder(self, tree: Tree) -> Searched:
        if tree.digest not in self._folders:
            self._folders[tree.digest] = Searched(self._sources.listing(tree))
        return self._folders[tree.digest]

    def _listing(self, tree: Tree) -> Listing:
        return self._folder(tree).listing

    def _finder(self, part: PartUnderTest) -> CopyFinder:
        plugins = self._experiment.variants[part.variant].plugins
        return CopyFinder(part, {plugin.name for plugin in plugins if plugin.digest == part.digest})


def _ambiguous(where: str, name: str, part: PartUnderTest) -> InputError:
    return InputError(
        f"{where} holds {name}, which repeats {part.title} of variant `{part.variant}`. That is "
        "under test, so no other variant should get it. Remove the copy, or leave the file out "
        "with `without`. If it is meant to be there, add it to `include`."
    )


def _edits(part: PartUnderTest, workspace: Listing) -> bool:
    """Return whether a plain overlay changes a workspace that has its own version of the part.

    The experiment then compares the two versions, and the workspace's is the control's.
    """
    if not part.overlay or part.entry not in workspace.entries:
        return False
    for name, path in part.overlay.files.items():
        own = workspace.file(name)
        if not (own and same_bytes(own, path)):
            return True
    return False


def _included(tree: Tree) -> set[str]:
    under = tree.shape.under if tree.shape else None
    return {*tree.include, *(_included(under) if under else ())}


def _less_wanted(entries: Iterable[str], wanted: set[str], listing: Listing) -> set[str]:
    """Return the entries without what the user asked for. A folder may be split to that end."""
    found = set()
    for entry in entries:
        if is_within(entry, wanted):
            continue
        if any(is_within(name, {entry}) for name in wanted):
            children = [name for name in listing.entries if posixpath.dirname(name) == entry]
            found |= _less_wanted(children, wanted, listing)
        else:
            found.add(entry)
    return found


def _emptied_folders(removed: set[str], listing: Listing) -> set[str]:
    parents = {str(parent) for name in removed for parent in Path(name).parents[:-1]}
    used = {
        str(parent) for name in (*listing.files, *listing.links) for parent in Path(name).parents
    }
    return parents - used


def _by_last_name(gone: dict[str, PartUnderTest], left: Listing) -> dict[str, PartUnderTest]:
    """Return the files that are gone by their bare names, unless a file that stays has one."""
    staying = {posixpath.basename(name) for name in left.entries}
    found = {posixpath.basename(name): part for name, part in gone.items()}
    return {name: part for name, part in found.items() if "." in name and name not in staying}


def _files_that_some_arm_lacks(
    experiment: Experiment, tested: list[PartUnderTest]
) -> tuple[str, ...]:
    """Return the names of the skills' and plugins' own files, which a statement may mention."""
    by_variant: dict[str, set[str]] = {name: set() for name in experiment.variants}
    for part in tested:
        if part.kind:
            by_variant[part.variant].update(name for name, _ in part.guidance)
            by_variant[part.variant].update(name for name, _ in part.bundled if "/" in name)
    names = set.union(*by_variant.values()) - set.intersection(*by_variant.values())
    return tuple(sorted(name for name in names if re.search(r"\.\w+$", name)))
