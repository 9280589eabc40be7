"""Take other arms' parts out of a variant's workspace, overlay, build context and plugins."""

import posixpath

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import Files
from abtrial.loading.separation.copies import is_within, same_bytes
from abtrial.loading.separation.tested import INSTALLED, PartUnderTest
from abtrial.loading.separation.trees import PartsByPath, TreeSeparator, ambiguous_copy_error
from abtrial.model.experiment import Experiment
from abtrial.model.tree import Tree
from abtrial.model.variant import Plugin, Variant

_LAYERS = ("workspace", "overlay", "dockerfile")


class VariantSeparator:
    """Separates an experiment's variants, one at a time."""

    def __init__(
        self, experiment: Experiment, trees: TreeSeparator, tested: list[PartUnderTest]
    ) -> None:
        self._experiment = experiment
        self._trees = trees
        self._tested = tested
        self._own_version_notes: set[str] = set()
        self.finders = [trees.finder_for(part) for part in tested]
        self.removed_paths: PartsByPath = {}
        """What has been left out of any workspace or overlay, which a prompt may still name."""

    def separate(self, variant: Variant) -> Variant:
        """Return the variant without the copies that it shares with another arm."""
        if not self._tested:
            return variant
        update: dict[str, object] = {}
        for layer in _LAYERS:
            tree = getattr(variant, layer)
            if not tree:
                continue
            copies = self._copies_in_layer(variant, layer, tree)
            update[layer] = self._trees.without(tree, copies)
            if layer != "dockerfile":
                self.removed_paths |= self._trees.removed_paths(tree, copies)
        plugins = [self._separate_plugin(variant, plugin) for plugin in variant.plugins]
        update["plugins"] = tuple(plugins)
        return self._refresh_declarations(variant, variant.model_copy(update=update))

    def notes(self) -> list[str]:
        return sorted(self._own_version_notes)

    def _copies_in_layer(self, variant: Variant, layer: str, tree: Tree) -> PartsByPath:
        """Return the entries to leave out: copies that this variant shares with another."""
        own_entries = self._own_entries(variant, layer, tree)
        where = f"The {layer} of variant `{variant.name}`"
        prompts = [seed.text for seed in self._experiment.seeds.values()]
        found = {}
        for finder in self.finders:
            part = finder.part
            is_other_arms = part.variant != variant.name
            copies = self._trees.find_copies(
                finder, tree, layer=layer, prompts=prompts, where=where
            )
            for name in sorted(copies.entries | copies.quoting):
                if _overlaps(name, own_entries):
                    if is_other_arms and part.layer == "plugins":
                        self._own_version_notes.add(f"{where} has its own version of {part.title}.")
                    continue
                is_shared = self._is_shared(name, layer, variant, part)
                if is_shared and name in copies.entries:
                    found[name] = part
                elif is_other_arms and (is_shared or not INSTALLED.match(name)):
                    raise ambiguous_copy_error(where, name, part)
        return found

    def _own_entries(self, variant: Variant, layer: str, tree: Tree) -> set[str]:
        """Return the paths of the variant's own parts in a layer, and where they link to."""
        listing = self._trees.listing(tree)
        entries = set()
        for part in self._tested:
            if part.variant == variant.name and part.layer == layer:
                entries |= {part.entry, listing.real(part.entry)}
        return entries

    def _is_shared(self, name: str, layer: str, variant: Variant, part: PartUnderTest) -> bool:
        """Return whether the entry is common to an arm with the part and one without it."""
        others = [part.variant]
        if part.variant == variant.name:
            others = [other for other in self._experiment.variants if other != variant.name]
        for other in others:
            tree = getattr(self._experiment.variants[other], layer)
            if tree and name in self._trees.index(tree).entries:
                return True
        return False

    def _separate_plugin(self, variant: Variant, plugin: Plugin) -> Plugin:
        """Take out of a plugin any other arm's skill that lies in one of its folders."""
        listing = self._trees.listing(plugin)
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
                    raise ambiguous_copy_error(where, name, part)
                found[posixpath.dirname(name)] = part
        return self._trees.without(plugin, found)

    def _refresh_declarations(self, before: Variant, after: Variant) -> Variant:
        """Read again the skills, hooks and instructions of a workspace or overlay that changed."""
        if before.workspace == after.workspace and before.overlay == after.overlay:
            return after
        agent = AGENTS.find(before.agent)
        file = self._experiment.file
        layers = self._layer_files(after)
        _, old_hooks = agent.declared(before, self._layer_files(before), file)
        skills, hooks = agent.declared(after, layers, file)
        # A variant lists the hooks of its layers first, and then those of its plugins.
        plugin_hooks = before.hooks[len(old_hooks or ()) :]
        update: dict[str, object] = {
            "skills": tuple(skills),
            "hooks": (*(hooks or ()), *plugin_hooks),
        }
        if after.overlay:
            update["instructions"] = agent.instructions(layers[-1])
        return after.model_copy(update=update)

    def _layer_files(self, variant: Variant) -> list[Files]:
        trees = (variant.workspace, variant.overlay)
        return [Files(tree, self._trees.listing(tree)) for tree in trees if tree]


def _overlaps(name: str, entries: set[str]) -> bool:
    """Return whether a path is one of the entries, lies in one or holds one."""
    return is_within(name, entries) or any(is_within(entry, {name}) for entry in entries)
