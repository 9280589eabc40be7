"""Reading a Dockerfile, and making its build trust the host's certificates."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abtrial.sandbox import proxy

_CERTIFICATES_IN_CONTEXT = ".abtrial-authority.pem"
_CERTIFICATES_IN_IMAGE = "/usr/local/share/abtrial-authority.pem"

_FROM = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*(\w[\w.:/@-]*)(?!\S)", re.IGNORECASE | re.MULTILINE)
_STAGE = re.compile(r"\s*FROM\s", re.IGNORECASE)
_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?["']?(\w+)""")
_QUOTED = re.compile(r"""(?<![<-])("(\\.|[^"\\\n])*"|'[^'\n]*')|\$\(\(.*?\)\)""")
_NEEDS_BUILDKIT = re.compile(
    r"^\s*((RUN|COPY|ADD)(\s.*)?\s\d*<<-?[\"']?\w+[\"']?"
    r"|(RUN|COPY|ADD)(\s+--\S+)*\s+--(mount|network|security|chmod|link|parents|exclude|checksum))",
    re.IGNORECASE | re.MULTILINE,
)


def parent_images(dockerfile: str) -> list[str]:
    return _FROM.findall(dockerfile)


def needs_buildkit(dockerfile: str) -> str | None:
    """Return the start of the first instruction that the classic builder refuses or misreads."""
    without_comments = re.sub(r"(?m)^\s*#.*\n", "", dockerfile)
    joined = re.sub(r"\\[ \t]*\r?\n", " ", without_comments)
    match = _NEEDS_BUILDKIT.search(_QUOTED.sub("''", joined))
    if not match:
        return None
    return " ".join(match[1].split())


@contextmanager
def with_host_certificates(context: Path) -> Iterator[Path]:
    """Yield a copy of the build context that trusts `SSL_CERT_FILE`, or itself if that is unset."""
    certificates = proxy.authority()
    if not certificates:
        yield context
        return
    # Unlike ENV, ARG holds only while the image is built.
    instructions = f"COPY {_CERTIFICATES_IN_CONTEXT} {_CERTIFICATES_IN_IMAGE}\n"
    for name, value in proxy.authority_env(_CERTIFICATES_IN_IMAGE).items():
        instructions += f"ARG {name}={value}\n"
    changed = {
        _CERTIFICATES_IN_CONTEXT: certificates,
        "Dockerfile": add_to_each_stage(_read_exactly(context / "Dockerfile"), instructions),
    }
    for name in (".dockerignore", "Dockerfile.dockerignore"):
        if (context / name).exists():
            changed[name] = f"{_read_exactly(context / name)}\n!{_CERTIFICATES_IN_CONTEXT}\n"
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(context, Path(folder, "context"), symlinks=True)
        for name, text in changed.items():
            (copy / name).unlink(missing_ok=True)  # It may be a link.
            (copy / name).write_bytes(text.encode(errors="surrogateescape"))
        yield copy


def add_to_each_stage(dockerfile: str, instructions: str) -> str:
    """Return the Dockerfile with the instructions after each FROM.

    A line of a heredoc or of a continued command is no FROM, even if it reads like one.
    """
    output = []
    instruction = ""
    heredoc_ends: list[str] = []
    for line in dockerfile.split("\n"):
        output.append(line)
        text = line.strip()
        if heredoc_ends:
            if text == heredoc_ends[0]:
                heredoc_ends.pop(0)
        elif text and not text.startswith("#"):
            instruction += text.removesuffix("\\") + " "
            if text.endswith("\\"):
                continue
            if _STAGE.match(instruction):
                output += instructions.splitlines()
            heredoc_ends = _HEREDOC.findall(_QUOTED.sub("''", instruction))
            instruction = ""
    return "\n".join(output)


def _read_exactly(path: Path) -> str:
    """Read text that will be written back, with its line ends and any invalid bytes."""
    return path.read_bytes().decode("utf-8-sig", errors="surrogateescape")
