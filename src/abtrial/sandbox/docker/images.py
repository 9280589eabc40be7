"""A recipe's image, built once and found again by the hash of what went into it."""

import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import LogConfig

from abtrial.files.places import CONTAINERS
from abtrial.model.experiment import FROM_IMAGE
from abtrial.model.fingerprint import fingerprint
from abtrial.sandbox import proxy
from abtrial.sandbox.docker import scripts
from abtrial.sandbox.docker.bases import BUILD_TIMEOUT_S, REPOSITORY, Bases, building, last_used
from abtrial.sandbox.docker.engine import ENGINE_ERRORS
from abtrial.sandbox.docker.scripts import AGENT_UID, HOME, OURS, WORKSPACE
from abtrial.sandbox.layout import (
    Program,
    Recipe,
    fetch,
    folder_files,
    plugin_files,
    plugin_roots,
    workspace_files,
)
from abtrial.sandbox.session import BuildFailed, Unavailable

VOLUME_LABEL = "abtrial.program"
VOLUME = "/volume/"
FOUND_LABEL = "abtrial.found"
"""Holds the last line that a layer's script printed."""


@dataclass(frozen=True)
class Image:
    """One that is ready for trials."""

    id: str
    machine: str
    workspace: str
    uid: int
    gid: int
    home: str
    lacks_python: bool


class Images:
    def __init__(
        self, client: docker.DockerClient, labels: dict[str, str], bases: Bases, inputs: Path
    ) -> None:
        self._client, self._labels, self._bases, self._inputs = client, labels, bases, inputs

    def of(self, recipe: Recipe) -> Image:
        variant, inputs, owner = recipe.variant, self._inputs, recipe.owner
        if variant.dockerfile:
            image = self._bases.built(inputs / variant.dockerfile.digest, owner)
        else:
            image = self._bases.named(variant.image)
        workspace, user = self._workspace_and_user(recipe, image)

        def files_of(trees: list[str]) -> dict[str, Path]:
            return {f"{workspace}/{k}": v for k, v in workspace_files(trees, inputs).items()}

        trees: list[str] = []
        for layer in recipe.layers:
            trees += layer.trees
            if layer.setup:  # a layer of its own, shared by all that differ only after it
                script = scripts.setup(workspace, user, layer.setup)
                image = self._layer(layer.owner, image, trees, files_of(trees), script, True)
                trees = []
        programs = {f"{OURS}/{path.name}": path for path in sorted(CONTAINERS.glob("*.py"))}
        files = files_of(trees) | programs
        contents = trees + [path.read_text() for path in programs.values()]
        if not recipe.own:
            roots = plugin_roots(variant, OURS)
            files |= plugin_files(variant, inputs, roots)
            contents += [*roots, *(plugin.digest for plugin in variant.plugins)]
        image = self._layer(owner, image, contents, files, scripts.finish(workspace, user), False)
        made = self._client.images.get(image)
        uid, gid, python, home = made.labels[FOUND_LABEL].split(" ", 3)
        architecture = made.attrs["Architecture"]
        machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(architecture, architecture)
        return Image(image, machine, workspace, int(uid), int(gid), home, python == "lent")

    def _workspace_and_user(self, recipe: Recipe, base: str) -> tuple[str, str]:
        """The user is empty for our own."""
        config = self._client.images.get(base).attrs.get("Config") or {}
        workspace, user = (recipe.own.workdir, recipe.own.user) if recipe.own else (None, None)
        if workspace == FROM_IMAGE:
            workspace = (config.get("WorkingDir") or "").rstrip("/")
        if user == FROM_IMAGE:
            user = (config.get("User") or "root").partition(":")[0]
        workspace = workspace or WORKSPACE
        if Path(OURS).is_relative_to(workspace) or Path(workspace).is_relative_to(OURS):
            raise BuildFailed(
                f"The `workdir` of {recipe.owner} overlaps {OURS}, which is ours. Choose another."
            )
        for volume in config.get("Volumes") or ():
            if any(Path(ours).is_relative_to(volume) for ours in (workspace, HOME, OURS)):
                raise BuildFailed(
                    f"The image of {recipe.owner} declares `VOLUME {volume}`, where "
                    "Docker would drop the trial's files. Remove that line from its Dockerfile."
                )
        return workspace, user or ""

    def python_volume(self) -> str:
        """A volume with the default image's Python and its libraries, for images that have none."""
        donor, program = self._bases.named(None), (CONTAINERS / "lend_python.py").read_text()
        name = f"abtrial-python-{fingerprint(donor, program)}"
        with building(name):
            self._client.volumes.create(name, labels={VOLUME_LABEL: "python"})
            script, mount = scripts.lend_python(program), f"{name}:/volume"
            with self._container(donor, script, "none", [mount]) as container:
                container.start()
                if container.wait(timeout=BUILD_TIMEOUT_S)["StatusCode"]:
                    raise Unavailable(
                        "An image has no complete python3, and the default image could not lend "
                        f"its own. Install python3 in either.\n{_log(container)}"
                    )
        return name

    def volume(self, program: Program, image: Image) -> str:
        """A volume with the agent's executable, which trials mount read-only.

        In an image layer its 300 MB would be stored and paged in once per variant.
        """
        name = f"abtrial-{program.package}-{program.version}-{image.machine}"
        with building(name):
            self._client.volumes.create(name, labels={VOLUME_LABEL: program.package})
            with self._container(image.id, "true", volumes=[f"{name}:/volume"]) as container:
                try:
                    list(container.get_archive("/volume/ready")[0])
                except NotFound:
                    found = folder_files(fetch(program, image.machine))
                    _copy_in(container, {f"/volume/{k}": v for k, v in found.items()})
                    _copy_in(container, {"/volume/ready": last_used(name)})
        return name

    def _layer(
        self,
        owner: str,
        parent: str,
        contents: object,
        files: Mapping[str, Path],
        script: str,
        network: bool,
    ) -> str:
        key = fingerprint(parent, contents, script)
        tag = f"{REPOSITORY}:{key}"
        with building(tag):
            if not self._client.api.images(tag, quiet=True):
                mode = None if network else "none"
                script = scripts.behind_proxy(script) if network else script
                with self._container(parent, script, network_mode=mode) as container:
                    _copy_in(container, files)
                    if network:
                        _copy_proxy_in(container)
                    try:
                        container.start()
                    except APIError as error:
                        if "executable file" not in str(error):
                            raise
                        raise BuildFailed(
                            f"The image of {owner} has no `sh`. Add a shell."
                        ) from None
                    if container.wait(timeout=BUILD_TIMEOUT_S)["StatusCode"]:
                        raise BuildFailed(
                            f"Setting up {owner} failed. Mend its image or `setup`:\n"
                            + _log(container)
                        )
                    found = container.logs(stderr=False, tail=1).decode(errors="replace").strip()
                    labels = dict.fromkeys(self._labels, "") | {FOUND_LABEL: found}
                    container.commit(REPOSITORY, key, conf={"Labels": labels})
            return str(self._client.images.get(tag).id)

    @contextmanager
    def _container(
        self,
        image: str,
        script: str,
        network_mode: str | None = None,
        volumes: list[str] | None = None,
    ) -> Iterator[Container]:
        container = self._client.containers.create(
            image,
            [script],
            entrypoint=["sh", "-ec"],
            user="0",
            labels=self._labels,
            network_mode=network_mode,
            volumes=volumes,
            use_config_proxy=False,
            log_config=LogConfig(type="json-file"),
        )
        try:
            yield container
        finally:
            with suppress(*ENGINE_ERRORS):
                container.remove(force=True, v=True)


def _log(container: Container) -> str:
    return proxy.without_password(container.logs(tail=30).decode(errors="replace"))[-4000:]


def _copy_proxy_in(container: Container) -> None:
    """As files, which the script removes: a container's variables would stay in its image."""
    env, trusted = proxy.build_env(), proxy.authority()
    env |= proxy.authority_env(f"{scripts.PROXY}/authority.pem") if trusted else {}
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in env.items())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "env").write_text(exports, encoding="utf-8")
        Path(folder, "authority.pem").write_text(trusted, encoding="utf-8")
        _copy_in(container, {f"{scripts.PROXY}/{f.name}": f for f in Path(folder).iterdir()})


def _copy_in(container: Container, files: Mapping[str, Path]) -> None:
    """Links stay links. The agent owns workspace and plugins, and can only read the rest."""

    def own(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        path = f"/{entry.name}"
        theirs = path.startswith(f"{OURS}/plugins") or not path.startswith((f"{OURS}/", VOLUME))
        entry.uid = entry.gid = AGENT_UID if theirs else 0
        entry.uname = entry.gname = ""
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        return entry

    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, path in files.items():
                archive.add(path, name.lstrip("/"), recursive=False, filter=own)
        packed.seek(0)
        container.put_archive("/", packed)
