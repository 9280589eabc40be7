"""A seed's own environment, and whether it goes with the variants and the sandbox."""

from collections.abc import Iterator
from pathlib import Path

from abtrial.agents.agent import AGENTS
from abtrial.agents.plugins import Files
from abtrial.errors import InputError
from abtrial.files.text import nearest
from abtrial.loading.schema import EnvironmentFile
from abtrial.loading.sources import Sources
from abtrial.model.experiment import Environment, EnvironmentSettings, Experiment, Seed, Variant
from abtrial.sandbox.session import SANDBOXES
from abtrial.text import pluralize, some

_KEYS = EnvironmentFile.model_fields.keys()
_MISTAKEN_TAGS = ("image", "workspace", "setup", "dockerfile")


def is_environment(value: object) -> bool:
    """Anything else under the key `environment` is a tag."""
    return isinstance(value, dict) and bool(value) and value.keys() <= _KEYS


def read_environment(written: EnvironmentFile, file: Path, sources: Sources) -> Environment:
    """Its paths start from `file`'s folder, and its trees wait for `Sources.sealed`."""
    if written.image and written.dockerfile:
        raise InputError("`image` and `dockerfile` both name a base image. Keep one.")
    return Environment(
        **written.model_dump(include=set(EnvironmentSettings.model_fields)),
        workspace=sources.locate(written.workspace, file) if written.workspace else None,
        dockerfile=sources.locate_context(written.dockerfile, file) if written.dockerfile else None,
    )


def environment_faults(experiment: Experiment, sources: Sources) -> Iterator[str]:
    variants = experiment.variants.values()
    differing = {
        "workspace": len({v.workspace and v.workspace.digest for v in variants}) > 1,
        "network": len({v.network for v in variants}) > 1,
    }
    bases = {(v.image, v.dockerfile and v.dockerfile.digest) for v in variants}
    differing |= dict.fromkeys(("image", "dockerfile"), len(bases) > 1)
    replacing = None
    for seed in experiment.seeds.values():
        for key, differs in differing.items():
            if differs and getattr(seed.environment, key, None):
                yield (
                    f"the seed `{seed.id}` sets `{key}`, which would undo a difference between "
                    "the variants. Remove it from the seed, or give all variants the same."
                )
        if seed.environment and seed.environment.workspace:
            replacing = replacing or seed
    for variant in variants:
        if replacing and _workspace_configures_agent(variant, sources):
            yield (
                f"the seed `{replacing.id}` replaces the workspace of variant `{variant.name}`, "
                "which holds skills or hooks. Move those to the variant's `overlay`."
            )
    yield from sandbox_faults(experiment, experiment.sandbox)


def sandbox_faults(experiment: Experiment, sandbox: str) -> Iterator[str]:
    for seed in () if SANDBOXES.find(sandbox).takes_images else experiment.seeds.values():
        keys = ("image", "dockerfile", "user", "workdir")
        needs = [f"`{key}`" for key in keys if getattr(seed.environment, key, None)]
        if seed.verifies_as_root:
            needs.append("root or an absolute path in `verify`")
        if needs:
            yield (
                f"the seed `{seed.id}` has {needs[0]}, which the {sandbox} sandbox cannot give. "
                "Run it in Docker."
            )


def _workspace_configures_agent(variant: Variant, sources: Sources) -> bool:
    if not variant.workspace:
        return False
    agent, files = AGENTS.find(variant.agent), sources.listing(variant.workspace)
    without = agent.declared(variant, [], "")
    return agent.declared(variant, [Files(variant.workspace, files)], "") != without


def environment_warnings(experiment: Experiment) -> list[str]:
    """What looks as if it should reach the trials, and does not. Each is said of one seed."""
    found: dict[str, str] = {}
    for seed in experiment.seeds.values():
        for key, warning in _mistaken_tags(seed):
            found.setdefault(key, warning)
    owners = [*experiment.variants.values(), *(s.environment for s in experiment.seeds.values())]
    trees = [tree for own in owners if own for tree in (own.workspace, own.dockerfile)]
    trees += [tree for v in experiment.variants.values() for tree in (v.overlay, *v.plugins)]
    for tree in trees:
        if tree and tree.withheld:
            names = some(tree.withheld, 5)
            warning = f"The agent cannot see these in {tree.origin}: {names}."
            found.setdefault(tree.origin, warning)
    return [*experiment.unreachable, *found.values(), *behind_warnings(experiment)]


def behind_warnings(experiment: Experiment) -> list[str]:
    """Return a sentence for each git source whose branch is behind its upstream."""
    sentences = []
    trees = list(experiment.trees)
    for tree in trees:
        if tree.shape and tree.shape.under:
            trees.append(tree.shape.under)
        if tree.behind:
            sentences.append(
                f"{tree.ref} of {tree.origin} is {pluralize(tree.behind, 'commit')} behind "
                f"{tree.upstream}. To test the newer commits, pull, or set `ref: {tree.upstream}`."
            )
    return list(dict.fromkeys(sentences))


def _mistaken_tags(seed: Seed) -> Iterator[tuple[str, str]]:
    for key in _MISTAKEN_TAGS:
        if key in seed.meta:
            remedy = f"To set up its trials, write `environment: {{{key}: ...}}`."
            yield key, f"In the seed {seed.id}, `{key}` is only a tag. {remedy}"
    written = seed.meta.get("environment")
    if isinstance(written, dict) and written.keys() & _KEYS:
        unknown = str(next(key for key in written if key not in _KEYS))
        remedy = f"since it has the unknown key `{unknown}`. {nearest(unknown, _KEYS)}"
        yield "environment", f"In the seed {seed.id}, `environment` is only a tag, {remedy}"
