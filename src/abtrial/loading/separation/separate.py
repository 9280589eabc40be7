"""Separate an experiment's arms, and say what that changed."""

import re

from abtrial.loading.separation.seeds import SeedSeparator
from abtrial.loading.separation.statements import set_statements_apart
from abtrial.loading.separation.tested import PartUnderTest, read_parts
from abtrial.loading.separation.trees import TreeSeparator
from abtrial.loading.separation.variants import VariantSeparator
from abtrial.loading.sources import Sources
from abtrial.model.experiment import Experiment


def separate(experiment: Experiment, sources: Sources) -> Experiment:
    """Return the experiment with its arms apart, and with notes on what that changed."""
    tested, shared = read_parts(experiment, sources)
    trees = TreeSeparator(experiment, sources)

    # Variants come first, because a seed's prompt may name a file that they lose.
    variant_separator = VariantSeparator(experiment, trees, tested)
    variants = {}
    for name, variant in experiment.variants.items():
        variants[name] = variant_separator.separate(variant)

    seed_separator = SeedSeparator(
        trees,
        sources,
        tested_finders=variant_separator.finders,
        shared=shared,
        removed_from_variants=variant_separator.removed_paths,
    )
    seeds = {}
    for seed_id, seed in experiment.seeds.items():
        seeds[seed_id] = seed_separator.separate(seed)

    notes = (
        *experiment.notes,
        *trees.removal_notes(),
        *seed_separator.notes(),
        *trees.kept_version_notes(),
        *variant_separator.notes(),
    )
    update = {
        "variants": variants,
        "seeds": seeds,
        "tested_files": _files_that_some_arm_lacks(experiment, tested),
        "notes": notes,
    }
    return set_statements_apart(experiment.model_copy(update=update))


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
