"""Each trial in a Docker container of its own."""

import itertools
import shutil
import socket
import struct
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.types import LogConfig, Ulimit

from abtrial.errors import InputError, RunStopped
from abtrial.model.experiment import Experiment, Limits
from abtrial.sandbox.builds import Builds
from abtrial.sandbox.disk import DiskWatch
from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.bases import Bases
from abtrial.sandbox.docker.engine import ENGINE_ERRORS, OWNER_LABEL, RUN_LABEL
from abtrial.sandbox.docker.images import Image, Images
from abtrial.sandbox.docker.scripts import LENT, ORIGINAL_HOME, OURS, PYTHON, RELAY_UID
from abtrial.sandbox.layout import Recipe, plugin_roots
from abtrial.sandbox.proxy import loopback_targets
from abtrial.sandbox.relay import Pipe, RelayConnection, SandboxLost
from abtrial.sandbox.session import Sandbox, SandboxPaths, SandboxSession

GATEWAY_PORT = 17317
ROOT_SERVER_CAPABILITIES = ["DAC_OVERRIDE", "FOWNER"]
"""For reaching the agent's files. Given only where the agent, not being root, gets none."""


class DockerSandbox(Sandbox):
    takes_images = True

    def __init__(self, inputs: Path, run_id: str, limits: Limits) -> None:
        self._limits = limits
        self._client = engine.connect()
        info = self._client.info()
        self._cpus = min(limits.cpus, info["NCPU"]) if info.get("CpuCfsQuota") else 0
        self._labels = {RUN_LABEL: run_id, OWNER_LABEL: uuid.uuid4().hex}
        self._janitor = engine.start_janitor(self._labels[OWNER_LABEL])
        self._builds = Builds()
        bases = Bases(self._client, pins=inputs / "images", closed=self._builds.closed)
        self._images = Images(self._client, self._labels, bases, inputs)

    @classmethod
    def versions(cls, experiment: Experiment) -> dict[str, str]:
        client = engine.connect()
        images = set()
        for name, seed in itertools.product(experiment.variants, experiment.seeds):
            variant = experiment.variant_on(name, seed)
            if not variant.dockerfile:
                images.add(variant.image)
        for image in images:
            Bases(client).named(image)
        return {"docker": str(client.version()["Version"])}

    def prepare(self, recipe: Recipe) -> None:
        self._image_and_mounts(recipe)

    def image(self, recipe: Recipe) -> str:
        image, _ = self._image_and_mounts(recipe)
        return image.id

    def _image_and_mounts(self, recipe: Recipe) -> tuple[Image, list[str]]:
        """Return the recipe's image and the volumes to mount, building each on first use."""
        mounts = []
        try:
            image = self._builds.once(recipe.key, partial(self._images.build, recipe))
            if recipe.program:
                fill_volume = partial(self._images.program_volume, recipe.program, image)
                volume = self._builds.once((recipe.program, image.machine), fill_volume)
                mounts.append(f"{volume}:{OURS}/agent:ro")
            if image.lacks_python:
                volume = self._builds.once(LENT, self._images.python_volume)
                mounts.append(f"{volume}:{LENT}:ro")
        except ENGINE_ERRORS as error:
            raise RunStopped(f"Docker could not build {recipe.owner}'s image: {error}") from None
        return image, mounts

    @contextmanager
    def open(
        self, recipe: Recipe, serve: Callable[[socket.socket], None]
    ) -> Iterator[SandboxSession]:
        image, mounts = self._image_and_mounts(recipe)
        api = self._client.api
        needs_root_server = recipe.verifies_as_root and image.uid != 0
        container = None
        session = None
        try:
            with _engine_call():
                container = self._create(recipe, image.id, mounts, needs_root_server)
                streams = {"stdin": 1, "stdout": 1, "stream": 1}
                relay = RelayConnection(_pipe(api.attach_socket(container, streams)), serve)
                if self._builds.closed.is_set():
                    raise SandboxLost("the run is stopping")
                api.start(container)
            place = SandboxPaths(
                workspace=image.workspace,
                home=image.home,
                plugins=plugin_roots(recipe.variant, OURS),
                program=f"{OURS}/agent",
                python=PYTHON,
                original_home=ORIGINAL_HOME,
            )
            start_server = partial(self._start_exec_server, container, image)
            session = SandboxSession(
                place,
                image=image.id,
                relay=relay,
                disk=DiskWatch(self._limits.disk_mb, partial(self._written_bytes, container)),
                start_server=partial(start_server, user=f"{image.uid}:{image.gid}"),
                start_root_server=partial(start_server, user="0:0") if needs_root_server else None,
                enter=partial(_enter, container, image),
            )
            yield session
        finally:
            if session:
                session.close()  # The relay exits, and the engine removes the container.
            elif container:
                with suppress(*ENGINE_ERRORS):
                    api.remove_container(container, force=True, v=True)

    def _start_exec_server(self, container: str, image: Image, user: str) -> Pipe:
        api = self._client.api
        command = [PYTHON, "-ISB", f"{OURS}/exec_server.py", "container", "/"]
        with _engine_call():
            created = api.exec_create(
                container, command, stdin=True, user=user, environment={"HOME": image.home}
            )
            return _pipe(api.exec_start(created["Id"], socket=True))

    def _written_bytes(self, container: str) -> int:
        with _engine_call():
            listed = self._client.api.containers(size=True, filters={"id": container})
            return sum(entry.get("SizeRw", 0) for entry in listed)

    def _create(
        self, recipe: Recipe, image: str, mounts: list[str], needs_root_server: bool
    ) -> str:
        """Create a trial's container, whose main process is the relay, and return its id."""
        api = self._client.api
        limits = self._limits
        largest_file = (limits.disk_mb + 1) << 20
        targets = []
        ports = set()
        for host, port in loopback_targets(recipe.variant.network):
            targets.append(f"{host}:{port}")
            ports.add(port)
        gateway_port = GATEWAY_PORT
        while gateway_port in ports:
            gateway_port += 1
        # The relay is not root, and some engines keep the low ports from it.
        sysctls = None
        if any(port < 1024 for port in ports):
            sysctls = {"net.ipv4.ip_unprivileged_port_start": "0"}
        host_config = api.create_host_config(
            sysctls=sysctls,
            auto_remove=True,
            init=True,
            binds=mounts,
            cap_drop=["ALL"],
            cap_add=ROOT_SERVER_CAPABILITIES if needs_root_server else None,
            ulimits=[Ulimit(name="fsize", soft=largest_file, hard=largest_file)],
            security_opt=["no-new-privileges"],
            network_mode="bridge" if recipe.variant.network == "open" else "none",
            mem_limit=limits.memory_mb << 20,
            memswap_limit=limits.memory_mb << 20,
            nano_cpus=int(self._cpus * 1e9),
            pids_limit=limits.pids,
            log_config=LogConfig(type="none"),
        )
        created = api.create_container(
            image,
            [f"{OURS}/relay.py", str(gateway_port), *targets],
            entrypoint=[PYTHON, "-ISB"],
            user=f"{RELAY_UID}:{RELAY_UID}",
            # The engine may still be removing the container of an earlier attempt.
            name=f"abtrial-{recipe.trial or 'box'}-{uuid.uuid4().hex[:6]}",
            hostname="sandbox",
            working_dir="/",
            stdin_open=True,  # With `detach` off, stdin closes when our connection does.
            labels=self._labels,
            healthcheck={"test": ["NONE"]},
            host_config=host_config,
            use_config_proxy=False,
        )
        return str(created["Id"])

    def check(self) -> None:
        try:
            self._client.api.version()
        except ENGINE_ERRORS:
            raise RunStopped("The Docker engine stopped answering. Start it again.") from None

    def close(self) -> None:
        self._builds.close()
        with suppress(*ENGINE_ERRORS):
            engine.remove_all(self._client, f"{OWNER_LABEL}={self._labels[OWNER_LABEL]}")
        with self._janitor:
            self._janitor.kill()


def _enter(container: str, image: Image, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Run a command in the container on our terminal, and return its exit code."""
    if not shutil.which("docker"):
        raise InputError("A shell in a container needs the `docker` command. Install it.")
    command = ["docker", "exec", "-it" if sys.stdin.isatty() else "-i"]
    command += ["--user", f"{image.uid}:{image.gid}", "--workdir", image.workspace]
    for name, value in {"HOME": image.home, **env}.items():
        command.append(f"--env={name}={value}")
    return subprocess.call([*command, container, *argv])


@contextmanager
def _engine_call() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise SandboxLost(f"Docker failed: {error}") from None


def _pipe(attached: Any) -> Pipe:
    """Wrap an attached stream.

    This is our only use of docker-py's private parts: it has no public way to write to a stream.
    """
    raw = getattr(attached, "_sock", attached)
    raw.settimeout(None)

    def chunks() -> Iterator[bytes]:
        """Yield stdout from the engine's frames. docker-py's reader polls, and so hangs on TLS."""
        try:
            with raw.makefile("rb") as frames:
                while True:
                    head = frames.read(8)
                    if len(head) < 8:
                        return
                    stream, size = struct.unpack(">BxxxI", head)
                    data = frames.read(size)
                    yield data if stream == 1 else b""
        finally:
            attached._response.close()
            raw.close()

    def close() -> None:
        with suppress(OSError):
            raw.shutdown(socket.SHUT_RDWR)

    return Pipe(chunks(), raw.sendall, close)
