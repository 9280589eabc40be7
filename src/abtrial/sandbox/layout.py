"""What goes into a sandbox, and where: an environment, a variant's files, an agent's program."""

import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock

from abtrial.errors import InputError
from abtrial.files.places import cache_folder
from abtrial.model.experiment import Environment, Experiment, Plugin, Variant
from abtrial.model.fingerprint import fingerprint
from abtrial.model.tree import Tree


def workspace_files(digests: Iterable[str], inputs: Path) -> dict[str, Path]:
    """Frozen entries by workspace path, parents first. A later tree's replace an earlier's."""
    entries: dict[str, Path] = {}
    for digest in digests:
        for name, path in folder_files(inputs / digest).items():
            if name in entries and (path.is_symlink() or not path.is_dir()):
                entries = {k: v for k, v in entries.items() if not k.startswith(name + "/")}
            entries[name] = path
    return dict(sorted(entries.items()))


def folder_files(root: Path) -> dict[str, Path]:
    return {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*"))}


def plugin_folder_name(plugin: Plugin) -> str:
    """Return the name of the folder that the plugin came from, which its hooks may import it by."""
    name = PurePosixPath(plugin.origin, plugin.path).name.removesuffix(".git")
    name = re.sub(r"\s+", "-", name)
    if name == plugin.name:  # a plugin with no manifest takes its name from this folder
        return name
    name = name.rpartition(":")[2]  # as in git@host:repository
    # Hooks often leave ${CLAUDE_PLUGIN_ROOT} unquoted.
    name = re.sub(r"[^\w.@+-]", "-", name)
    return name if name.strip(".") else plugin.name


def plugin_roots(variant: Variant, root: str) -> tuple[str, ...]:
    """Return each plugin's path in a sandbox. The number is what matches plugins across arms."""
    return tuple(
        f"{root}/plugins/{number}/{plugin_folder_name(plugin)}"
        for number, plugin in enumerate(variant.plugins, 1)
    )


def plugin_files(variant: Variant, inputs: Path, roots: Iterable[str]) -> dict[str, Path]:
    files = {}
    for plugin, root in zip(variant.plugins, roots, strict=True):
        files[root] = inputs / plugin.digest
        files |= {f"{root}/{k}": v for k, v in folder_files(inputs / plugin.digest).items()}
    return files


@dataclass(frozen=True)
class Program:
    """A wheel that holds an agent's executable."""

    package: str
    version: str
    folder: str
    """The part of the wheel that holds the executable."""


@dataclass(frozen=True)
class Layer:
    """Files laid in the workspace, and then commands run there."""

    owner: str
    """Whose it is, for messages."""
    trees: tuple[str, ...]
    """By their digests."""
    setup: tuple[str, ...]

    @property
    def key(self) -> str:
        return fingerprint(self.trees, self.setup)


@dataclass(frozen=True)
class Recipe:
    """All that makes the sandbox of a variant on a seed.

    A seed's own environment is built once for all variants, whose files are `late`: they arrive
    as each trial starts. Otherwise there is one build for each variant, which holds its files.
    """

    variant: Variant
    """With the seed's base, workspace and network."""
    program: Program | None
    own: Environment | None = None
    seed: str = ""
    verifies_as_root: bool = False
    trial: str = ""
    """The id to name a box after. The agent must not see it."""

    @classmethod
    def of(
        cls, experiment: Experiment, variant: str, seed: str, program: Program | None
    ) -> "Recipe":
        chosen = experiment.seeds[seed]
        own = chosen.environment and chosen.environment.model_copy(
            update={"network": None, "timeout_s": None}  # nothing is built for these
        )
        merged = experiment.variant_on(variant, seed)
        return cls(
            merged, program, None if own == Environment() else own, seed, chosen.verifies_as_root
        )

    @property
    def owner(self) -> str:
        return f"seed {self.seed}" if self.own else f"variant {self.variant.name}"

    @property
    def layers(self) -> list[Layer]:
        variant, name = self.variant, f"variant {self.variant.name}"
        workspace, overlay = _digests(variant.workspace), _digests(variant.overlay)
        if not self.own:
            return [Layer(name, workspace + overlay, variant.setup)]
        layers = [Layer(self.owner, workspace, self.own.setup)]
        if variant.setup:
            layers.append(Layer(f"{name} on {self.owner}", overlay, variant.setup))
        return layers

    @property
    def key(self) -> str:
        """Recipes that have this in common share one build."""
        variant, own = self.variant, self.own
        base = variant.image, variant.dockerfile and variant.dockerfile.digest
        rest = (own.user, own.workdir) if own else variant.name
        return fingerprint(base, [layer.key for layer in self.layers], rest)

    def late(self, inputs: Path, workspace: str, plugins: Iterable[str]) -> dict[str, Path]:
        if not self.own:
            return {}
        overlay = workspace_files(
            () if self.variant.setup else _digests(self.variant.overlay), inputs
        )
        files = {f"{workspace}/{name}": path for name, path in overlay.items()}
        return files | plugin_files(self.variant, inputs, plugins)


def _digests(tree: Tree | None) -> tuple[str, ...]:
    return (tree.digest,) if tree else ()


def fetch(program: Program, machine: str | None = None) -> Path:
    """The unpacked folder, for Linux on `machine` or else for this computer. Kept in the cache."""
    if machine is None and sys.platform == "linux":
        machine = platform.machine()
    name = f"{program.package}-{program.version}-{machine or sys.platform}"
    target = cache_folder("programs") / name
    with FileLock(f"{target}.lock"):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                _unpack(program, machine, Path(scratch)).rename(target)
    return target


def _unpack(program: Program, machine: str | None, scratch: Path) -> Path:
    wanted = f"{program.package}=={program.version}"
    tags = ("manylinux_2_17", "manylinux2014", "manylinux_2_28") if machine else ()
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    pip += [f"--platform={tag}_{machine}" for tag in tags]
    done = subprocess.run([*pip, "--dest", str(scratch), wanted], capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"pip could not download {wanted}: {done.stderr.strip()[-300:]}\n"
            "Check `agent_version`, which is the wheel's version, and pip's access to its index."
        )
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        for name in wheel.namelist():
            if name.startswith(program.folder + "/"):
                Path(wheel.extract(name, scratch)).chmod(0o755)
    if not (scratch / program.folder).is_dir():
        raise InputError(f"{wanted} holds no executable. Choose a later `agent_version`.")
    return scratch / program.folder
