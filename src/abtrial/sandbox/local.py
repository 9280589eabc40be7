"""Trials as processes on this computer, in temporary folders. This is no security boundary."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from abtrial.files.places import CONTAINERS
from abtrial.model.experiment import Limits
from abtrial.sandbox.builds import Builds
from abtrial.sandbox.disk import DiskWatch, size_of
from abtrial.sandbox.layout import Layer, Recipe, fetch, plugin_roots, workspace_files
from abtrial.sandbox.relay import Pipe, RelayConnection
from abtrial.sandbox.session import BuildFailed, Sandbox, SandboxPaths, SandboxSession


class LocalSandbox(Sandbox):
    def __init__(self, inputs: Path, run_id: str, limits: Limits) -> None:
        self._inputs, self._limits = inputs, limits
        self._templates = tempfile.TemporaryDirectory(prefix="abtrial-", ignore_cleanup_errors=True)
        self._builds = Builds()
        self._open: set[SandboxSession] = set()

    def prepare(self, recipe: Recipe) -> None:
        self._program(recipe)
        self._template(recipe.layers)

    def _program(self, recipe: Recipe) -> str:
        program = recipe.program
        return str(self._builds.once(program, lambda: fetch(program))) if program else ""

    def _template(self, layers: list[Layer]) -> Path:
        return self._builds.once(tuple(layer.key for layer in layers), lambda: self._build(layers))

    def _build(self, layers: list[Layer]) -> Path:
        *earlier, layer = layers
        root = Path(tempfile.mkdtemp(dir=self._templates.name))
        if earlier:
            shutil.copytree(self._template(earlier), root, symlinks=True, dirs_exist_ok=True)
        for name in ("home", "tmp", "workspace"):
            (root / name).mkdir(exist_ok=True)
        for name, source in workspace_files(layer.trees, self._inputs).items():
            target, folder = root / "workspace" / name, source.is_dir() and not source.is_symlink()
            if target.is_symlink() or target.is_file():
                target.unlink()
            if folder:
                target.mkdir(exist_ok=True)
            else:
                shutil.rmtree(target, ignore_errors=True)
                shutil.copy2(source, target, follow_symlinks=False)
        for command in layer.setup:
            done = subprocess.run(
                ["sh", "-c", command],
                cwd=root / "workspace",
                env=_environment(root),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            if done.returncode:
                raise BuildFailed(
                    f"Setting up {layer.owner} failed. Mend `setup`:\n"
                    f"+ {command}\n{done.stdout[-2000:]}"
                )
        return root

    @contextmanager
    def open(
        self, recipe: Recipe, serve: Callable[[socket.socket], None]
    ) -> Iterator[SandboxSession]:
        template, unpacked = self._template(recipe.layers), self._program(recipe)
        with ExitStack() as stack:
            # Unlike `rmtree`, this also removes the folders that the agent made read-only.
            scratch = tempfile.TemporaryDirectory(prefix="abtrial-", ignore_cleanup_errors=True)
            root = Path(stack.enter_context(scratch)).resolve()
            shutil.copytree(template, root, symlinks=True, dirs_exist_ok=True)

            def start(script: str, *arguments: str) -> Pipe:
                process = subprocess.Popen(
                    [sys.executable, "-IS", CONTAINERS / script, *arguments],
                    env=_environment(root),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
                stack.callback(_reap, process)
                stdin, stdout = process.stdin, process.stdout
                assert stdin and stdout
                return Pipe(iter(lambda: stdout.read(1 << 16), b""), stdin.write, stdin.close)

            plugins = plugin_roots(recipe.variant, str(root))
            for plugin, path in zip(recipe.variant.plugins, plugins, strict=True):
                if not recipe.own:
                    shutil.copytree(self._inputs / plugin.digest, path, symlinks=True)
            folders = f"{root}/workspace", f"{root}/home"
            place = SandboxPaths(*folders, plugins, unpacked, sys.executable, f"{template}/home")
            tether = RelayConnection(start("relay.py", "0"), serve)
            disk = DiskWatch(self._limits.disk_mb, lambda: size_of(root) - size_of(template))
            steward = partial(start, "exec_server.py", "local", str(root))
            box = SandboxSession(place, "", tether, disk, steward, enter=partial(_enter, root))
            self._open.add(box)
            try:
                yield box
            finally:
                self._open.discard(box)
                box.close()

    def close(self) -> None:
        self._builds.close()
        for box in list(self._open):
            box.close()
        self._templates.cleanup()


def _environment(root: Path) -> dict[str, str]:
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "LANG": "C.UTF-8",
    }


def _enter(root: Path, argv: Sequence[str], env: Mapping[str, str]) -> int:
    return subprocess.call(argv, cwd=root / "workspace", env={**_environment(root), **env})


def _reap(process: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
