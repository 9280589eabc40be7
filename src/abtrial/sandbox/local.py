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
from abtrial.sandbox.layout import Layer, Recipe, fetch_program, plugin_roots, workspace_files
from abtrial.sandbox.relay import Pipe, RelayConnection
from abtrial.sandbox.session import BuildFailed, Sandbox, SandboxPaths, SandboxSession


class LocalSandbox(Sandbox):
    def __init__(self, inputs: Path, run_id: str, limits: Limits) -> None:
        self._inputs = inputs
        self._limits = limits
        self._templates = tempfile.TemporaryDirectory(prefix="abtrial-", ignore_cleanup_errors=True)
        self._builds = Builds()
        self._sessions: set[SandboxSession] = set()

    def prepare(self, recipe: Recipe) -> None:
        self._program_folder(recipe)
        self._template(recipe.layers)

    def _program_folder(self, recipe: Recipe) -> str:
        if not recipe.program:
            return ""
        return str(self._builds.once(recipe.program, partial(fetch_program, recipe.program)))

    def _template(self, layers: list[Layer]) -> Path:
        """Return the folder that each trial with these layers starts from a copy of."""
        key = tuple(layer.key for layer in layers)
        return self._builds.once(key, partial(self._build_template, layers))

    def _build_template(self, layers: list[Layer]) -> Path:
        *earlier, layer = layers
        root = Path(tempfile.mkdtemp(dir=self._templates.name))
        if earlier:
            shutil.copytree(self._template(earlier), root, symlinks=True, dirs_exist_ok=True)
        for name in ("home", "tmp", "workspace"):
            (root / name).mkdir(exist_ok=True)
        for name, source in workspace_files(layer.trees, self._inputs).items():
            _copy_over(source, root / "workspace" / name)
        for command in layer.setup:
            _run_setup(command, root, layer.owner)
        return root

    @contextmanager
    def open(
        self, recipe: Recipe, serve: Callable[[socket.socket], None]
    ) -> Iterator[SandboxSession]:
        template = self._template(recipe.layers)
        program_folder = self._program_folder(recipe)
        with ExitStack() as stack:
            # Unlike `rmtree`, this also removes the folders that the agent made read-only.
            scratch = tempfile.TemporaryDirectory(prefix="abtrial-", ignore_cleanup_errors=True)
            root = Path(stack.enter_context(scratch)).resolve()
            shutil.copytree(template, root, symlinks=True, dirs_exist_ok=True)
            plugins = plugin_roots(recipe.variant, str(root))
            if not recipe.own:
                for plugin, path in zip(recipe.variant.plugins, plugins, strict=True):
                    shutil.copytree(self._inputs / plugin.digest, path, symlinks=True)
            place = SandboxPaths(
                workspace=f"{root}/workspace",
                home=f"{root}/home",
                plugins=plugins,
                program=program_folder,
                python=sys.executable,
                original_home=f"{template}/home",
            )
            session = SandboxSession(
                place,
                image="",
                relay=RelayConnection(_start_script(stack, root, "relay.py", "0"), serve),
                disk=DiskWatch(self._limits.disk_mb, lambda: size_of(root) - size_of(template)),
                start_server=partial(
                    _start_script, stack, root, "exec_server.py", "local", str(root)
                ),
                enter=partial(_enter, root),
            )
            self._sessions.add(session)
            try:
                yield session
            finally:
                self._sessions.discard(session)
                session.close()

    def close(self) -> None:
        self._builds.close()
        for session in list(self._sessions):
            session.close()
        self._templates.cleanup()


def _copy_over(source: Path, target: Path) -> None:
    """Copy one file or link, or make one folder, in place of whatever is at `target`."""
    if target.is_symlink() or target.is_file():
        target.unlink()
    if source.is_dir() and not source.is_symlink():
        target.mkdir(exist_ok=True)
    else:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copy2(source, target, follow_symlinks=False)


def _run_setup(command: str, root: Path, owner: str) -> None:
    result = subprocess.run(
        ["sh", "-c", command],
        cwd=root / "workspace",
        env=_environment(root),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if result.returncode:
        raise BuildFailed(
            f"Setting up {owner} failed. Fix `setup`:\n+ {command}\n{result.stdout[-2000:]}"
        )


def _start_script(stack: ExitStack, root: Path, script: str, *arguments: str) -> Pipe:
    """Start a program of `containers/`. It is ended when the stack closes."""
    process = subprocess.Popen(
        [sys.executable, "-IS", CONTAINERS / script, *arguments],
        env=_environment(root),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,  # Ctrl-C is ours to handle.
    )
    stack.callback(_reap, process)
    assert process.stdin and process.stdout
    chunks = iter(partial(process.stdout.read, 1 << 16), b"")
    return Pipe(chunks, write=process.stdin.write, close=process.stdin.close)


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
