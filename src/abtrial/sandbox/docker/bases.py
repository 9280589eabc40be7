"""Base images: named ones and those of Dockerfiles. A run keeps the ones that it began with."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import docker
from docker.credentials.errors import StoreError
from docker.errors import APIError, BuildError, DockerException, NotFound
from filelock import FileLock

from abtrial.files.places import CONTAINERS, cache_folder, write_whole
from abtrial.model.fingerprint import fingerprint
from abtrial.sandbox import proxy
from abtrial.sandbox.docker.engine import is_podman
from abtrial.sandbox.session import BuildFailed, Unavailable

LOCAL_BASE = "abtrial-base:local"
REPOSITORY = "abtrial-cache"
BUILD_TIMEOUT_S = 3600

_FROM = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*(\w[\w.:/@-]*)(?!\S)", re.IGNORECASE | re.MULTILINE)
_STAGE = re.compile(r"^[ \t]*FROM[ \t]+(--\S+[ \t]+)*\S+([ \t]+AS[ \t]+\S+)?[ \t]*$", re.I | re.M)
_COLOUR = re.compile(r"\x1b\[\d*m")
"""The classic builder puts one around each write to stderr, also in the middle of a word."""
_QUOTED = re.compile(r"""(?<![<-])("(\\.|[^"\\\n])*"|'[^'\n]*')|\$\(\(.*?\)\)""")
_NEEDS_BUILDKIT = re.compile(
    r"^\s*((RUN|COPY|ADD)(\s.*)?\s\d*<<-?[\"']?\w+[\"']?"
    r"|(RUN|COPY|ADD)(\s+--\S+)*\s+--(mount|network|security|chmod|link|parents|exclude|checksum))",
    re.IGNORECASE | re.MULTILINE,
)


def default_image(client: docker.DockerClient) -> str | None:
    """The image of a variant that names none, or `None` when the bundled one is to be built."""
    if named := os.environ.get("ABTRIAL_BASE_IMAGE"):
        return named
    return LOCAL_BASE if client.api.images(LOCAL_BASE, quiet=True) else None


def last_used(name: str) -> Path:
    """A file whose time tells `clean` when an image or volume was last wanted."""
    return cache_folder("used") / name.replace(":", "-")


@contextmanager
def building(name: str) -> Iterator[None]:
    with FileLock(f"{last_used(name)}.lock"):
        last_used(name).touch()
        yield


class Bases:
    def __init__(
        self,
        client: docker.DockerClient,
        pins: Path | None = None,
        closed: threading.Event | None = None,
    ) -> None:
        """In `pins`, a run keeps the id that each name had when it was first used."""
        self._client, self._pins, self._closed = client, pins, closed or threading.Event()

    def named(self, name: str | None) -> str:
        """The id of an image that the engine has, or of the default. None is ever pulled."""
        if name:
            key, image = name, self._id(name)
        else:  # each machine builds its own
            key, name = f"default on {self._client.info()['Name']}", default_image(self._client)
            image = self._id(name) if name else self._bundled()
        pinned = self._pin(key, image) if image else self._pinned(key)
        if not pinned:
            raise Unavailable(f"Docker has no image {name}. Pull or build it, or name another.")
        if pinned != image and not self._id(pinned):
            raise _replaced(name or "the default image", pinned)
        return pinned

    def built(self, context: Path, owner: str) -> str:
        """The id of the image of a frozen build context, which is named by its digest."""
        if (pinned := self._pinned(context.name)) and self._id(pinned):
            return pinned
        dockerfile = (context / "Dockerfile").read_text(errors="replace")
        parents = {name: self._id(name) for name in _FROM.findall(dockerfile)}
        for name, now in parents.items():
            if now and (was := self._pin(name, now)) != now:
                raise _replaced(name, was)
        image = self._build(context, fingerprint(context.name, parents), owner)
        self._pin(context.name, image)
        return image

    def _bundled(self) -> str:
        key = fingerprint((CONTAINERS / "Dockerfile").read_text())
        try:
            return self._build(CONTAINERS, key, "the default image")
        except BuildFailed as error:
            raise Unavailable(
                f"{error}\nWith no image registry, `make base-image` in a checkout of abtrial "
                f"builds {LOCAL_BASE}."
            ) from None

    def _id(self, name: str) -> str | None:
        try:
            return str(self._client.images.get(name).id)
        except APIError as error:
            if isinstance(error, NotFound) or error.is_client_error():
                return None
            raise

    def _pinned(self, key: str) -> str | None:
        file = self._pins and self._pins / fingerprint(key)
        return file.read_text() if file and file.exists() else None

    def _pin(self, key: str, image: str) -> str:
        if not self._pins:
            return image
        self._pins.mkdir(parents=True, exist_ok=True)
        with FileLock(self._pins / "lock"):
            if not (pinned := self._pinned(key)):
                write_whole(self._pins / fingerprint(key), image)
        return pinned or image

    def _build(self, context: Path, key: str, owner: str) -> str:
        tag = f"{REPOSITORY}:{key}"
        with building(tag):
            if image := self._id(tag):
                return image
            if is_podman(self._client):  # its own builder knows all of the syntax
                build = self._with_engine
            elif _has_buildx():
                build = self._with_buildkit
            elif line := needs_buildkit((context / "Dockerfile").read_text(errors="replace")):
                raise BuildFailed(
                    f"The Dockerfile of {owner} needs BuildKit for `{line[:100]}`, which the "
                    "classic builder would get wrong. Install the docker command with its buildx "
                    "plugin, or build the image yourself and name it as `image`."
                )
            else:
                build = self._with_engine
            log = build(context, tag)
            if not self._id(tag) and "certificate" in log.lower() and proxy.authority():
                with _trusting(context) as changed:
                    log = build(changed, tag)
            if image := self._id(tag):
                return image
        log = proxy.without_password(log)
        if "docker-credential-" in log:
            log += "\nInstall that helper, or remove `credsStore` from Docker's config.json."
        raise BuildFailed(f"The Dockerfile of {owner} did not build:\n{log[-2000:].strip()}")

    def _with_buildkit(self, context: Path, tag: str) -> str:
        """The engine's API builds only with the classic builder, so this is `docker build`."""
        command = ["docker", "build", "--load", "--progress=plain", "--tag", tag, str(context)]
        command += [f"--build-arg={name}" for name in proxy.build_env()]  # values from `env`
        env = os.environ | proxy.build_env() | {"DOCKER_BUILDKIT": "1"}
        due = time.monotonic() + BUILD_TIMEOUT_S
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            ) as process:
                while process.poll() is None:
                    if self._closed.wait(0.1) or time.monotonic() > due:
                        process.kill()
                        return f"It was stopped. A build may take {BUILD_TIMEOUT_S} s."
            log.seek(0)
            return log.read().decode(errors="replace")

    def _with_engine(self, context: Path, tag: str) -> str:
        _drop_broken_credential_helpers(self._client)
        try:
            self._client.images.build(
                path=str(context),
                tag=tag,
                buildargs=proxy.build_env(),
                rm=True,
                forcerm=True,
                timeout=BUILD_TIMEOUT_S,
            )
        except BuildError as error:
            log = "".join(str(line.get("stream", "")) for line in error.build_log)
            return _COLOUR.sub("", log) + str(error)
        except APIError as error:
            return str(error.explanation)
        return ""


@contextmanager
def _trusting(context: Path) -> Iterator[Path]:
    """A copy of the context whose every stage trusts the host's certificates while it builds."""
    name, path = "abtrial-authority.pem", "/usr/local/share/abtrial-authority.pem"
    lines = [f"COPY {name} {path}", *(f"ARG {k}={v}" for k, v in proxy.authority_env(path).items())]
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(context, Path(folder, "context"), symlinks=True)
        dockerfile = (copy / "Dockerfile").read_text(errors="replace")
        written = {
            name: proxy.authority(),
            "Dockerfile": _STAGE.sub(lambda found: "\n".join([found[0], *lines]), dockerfile),
        }
        if (ignored := copy / ".dockerignore").exists():
            written[ignored.name] = f"{ignored.read_text(errors='replace')}\n!{name}\n"
        for file, text in written.items():
            write_whole(copy / file, text)
        yield copy


def needs_buildkit(dockerfile: str) -> str | None:
    """The start of the first instruction that the classic builder refuses or misreads."""
    joined = re.sub(r"\\[ \t]*\r?\n", " ", re.sub(r"(?m)^\s*#.*\n", "", dockerfile))
    found = _NEEDS_BUILDKIT.search(_QUOTED.sub("''", joined))
    return " ".join(found[1].split()) if found else None


@cache
def _has_buildx() -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        if shutil.which("docker"):
            asked = subprocess.run(["docker", "buildx", "version"], capture_output=True, timeout=60)
            return asked.returncode == 0
    return False


def _drop_broken_credential_helpers(client: docker.DockerClient) -> None:
    """docker-py asks every helper before any build, even one that Docker Desktop left behind."""
    api: Any = client.api
    try:
        with warnings.catch_warnings(action="ignore"):
            api._auth_configs.get_all_credentials()
    except (StoreError, DockerException):
        # With no entry at all, it would read the configuration again.
        auths = api._auth_configs.auths or {"localhost": {}}
        api._auth_configs = type(api._auth_configs)({"auths": auths})


def _replaced(name: str, was: str) -> Unavailable:
    return Unavailable(
        f"The run began with {name} as {was[:19]}, and that image has been replaced or removed. "
        "Going on would mix two images in one variant. Bring it back under that name, or start a "
        "new run."
    )
