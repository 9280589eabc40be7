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
ROOT_STEWARD_CAPABILITIES = ["DAC_OVERRIDE", "FOWNER"]
"""For reaching the agent's files. Given only where the agent, not being root, gets none."""


class DockerSandbox(Sandbox):
    takes_images = True

    def __init__(self, inputs: Path, run_id: str, limits: Limits) -> None:
        self._inputs, self._limits = inputs, limits
        self._client = engine.connect()
        info = self._client.info()
        self._cpus = min(limits.cpus, info["NCPU"]) if info.get("CpuCfsQuota") else 0
        self._labels = {RUN_LABEL: run_id, OWNER_LABEL: uuid.uuid4().hex}
        self._janitor = engine.start_janitor(self._labels[OWNER_LABEL])
        self._builds = Builds()
        bases = Bases(self._client, inputs / "images", self._builds.closed)
        self._images = Images(self._client, self._labels, bases, inputs)

    @classmethod
    def versions(cls, experiment: Experiment) -> dict[str, str]:
        client = engine.connect()
        used = (experiment.variant_on(v, s) for v in experiment.variants for s in experiment.seeds)
        for image in {variant.image for variant in used if not variant.dockerfile}:
            Bases(client).named(image)
        return {"docker": str(client.version()["Version"])}

    def prepare(self, recipe: Recipe) -> None:
        self._prepared(recipe)

    def image(self, recipe: Recipe) -> str:
        return self._prepared(recipe)[0].id

    def _prepared(self, recipe: Recipe) -> tuple[Image, list[str]]:
        """The image, and the volumes that its containers mount."""
        once, images, mounts = self._builds.once, self._images, []
        try:
            image = once(recipe.key, lambda: images.of(recipe))
            if program := recipe.program:
                name = once((program, image.machine), lambda: images.volume(program, image))
                mounts.append(f"{name}:{OURS}/agent:ro")
            if image.lacks_python:
                mounts.append(f"{once(LENT, images.python_volume)}:{LENT}:ro")
        except ENGINE_ERRORS as error:
            raise RunStopped(f"Docker could not build {recipe.owner}'s image: {error}") from None
        return image, mounts

    @contextmanager
    def open(
        self, recipe: Recipe, serve: Callable[[socket.socket], None]
    ) -> Iterator[SandboxSession]:
        image, mounts = self._prepared(recipe)
        api, container, box = self._client.api, None, None
        second_steward = recipe.verifies_as_root and image.uid != 0

        def steward(user: str = f"{image.uid}:{image.gid}") -> Pipe:
            with _engine_call():
                command = [PYTHON, "-ISB", f"{OURS}/exec_server.py", "container", "/"]
                env = {"HOME": image.home}
                made = api.exec_create(container, command, stdin=True, user=user, environment=env)
                return _pipe(api.exec_start(made["Id"], socket=True))

        def enter(argv: Sequence[str], env: Mapping[str, str]) -> int:
            if not shutil.which("docker"):
                raise InputError("A shell in a container needs the `docker` command. Install it.")
            command = ["docker", "exec", "-it" if sys.stdin.isatty() else "-i"]
            command += ["--user", f"{image.uid}:{image.gid}", "--workdir", image.workspace]
            command += [f"--env={k}={v}" for k, v in {"HOME": image.home, **env}.items()]
            return subprocess.call([*command, str(container), *argv])

        def written() -> int:
            with _engine_call():
                found = api.containers(size=True, filters={"id": container})
                return sum(each.get("SizeRw", 0) for each in found)

        try:
            with _engine_call():
                container = self._create(recipe, image.id, mounts, second_steward)
                streams = {"stdin": 1, "stdout": 1, "stream": 1}
                tether = RelayConnection(_pipe(api.attach_socket(container, streams)), serve)
                if self._builds.closed.is_set():
                    raise SandboxLost("the run is stopping")
                api.start(container)
            plugins = plugin_roots(recipe.variant, OURS)
            place = SandboxPaths(
                image.workspace, image.home, plugins, f"{OURS}/agent", PYTHON, ORIGINAL_HOME
            )
            disk = DiskWatch(self._limits.disk_mb, written)
            root = partial(steward, "0:0") if second_steward else None
            box = SandboxSession(place, image.id, tether, disk, steward, root, enter)
            yield box
        finally:
            if box:
                box.close()  # the relay exits, and the engine removes the container
            elif container:
                with suppress(*ENGINE_ERRORS):
                    api.remove_container(container, force=True, v=True)

    def _create(self, recipe: Recipe, image: str, mounts: list[str], second_steward: bool) -> str:
        api, limits = self._client.api, self._limits
        largest_file = (limits.disk_mb + 1) << 20
        forwarded = loopback_targets(recipe.variant.network)
        ports = {port for _, port in forwarded}
        gateway_port = next(port for port in itertools.count(GATEWAY_PORT) if port not in ports)
        # The relay is not root, and some engines keep the low ports from it.
        low_ports = any(port < 1024 for port in ports)
        host = api.create_host_config(
            sysctls={"net.ipv4.ip_unprivileged_port_start": "0"} if low_ports else None,
            auto_remove=True,
            init=True,
            binds=mounts,
            cap_drop=["ALL"],
            cap_add=ROOT_STEWARD_CAPABILITIES if second_steward else None,
            ulimits=[Ulimit(name="fsize", soft=largest_file, hard=largest_file)],
            security_opt=["no-new-privileges"],
            network_mode="bridge" if recipe.variant.network == "open" else "none",
            mem_limit=limits.memory_mb << 20,
            memswap_limit=limits.memory_mb << 20,
            nano_cpus=int(self._cpus * 1e9),
            pids_limit=limits.pids,
            log_config=LogConfig(type="none"),
        )
        made = api.create_container(
            image,
            [f"{OURS}/relay.py", str(gateway_port), *(f"{h}:{p}" for h, p in forwarded)],
            entrypoint=[PYTHON, "-ISB"],
            user=f"{RELAY_UID}:{RELAY_UID}",
            # The engine may still be removing the container of an earlier attempt.
            name=f"abtrial-{recipe.trial or 'box'}-{uuid.uuid4().hex[:6]}",
            hostname="sandbox",
            working_dir="/",
            stdin_open=True,  # with `detach` off, stdin closes when our connection does
            labels=self._labels,
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )
        return str(made["Id"])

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


@contextmanager
def _engine_call() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise SandboxLost(f"Docker failed: {error}") from None


def _pipe(attached: Any) -> Pipe:
    """The only use of docker-py's private parts: it has no public way to write to a stream."""
    raw = getattr(attached, "_sock", attached)
    raw.settimeout(None)

    def chunks() -> Iterator[bytes]:
        """Stdout, out of the engine's frames. docker-py's own reader polls, and so hangs on TLS."""
        try:
            with raw.makefile("rb") as frames:
                while len(head := frames.read(8)) == 8:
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
