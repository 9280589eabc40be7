"""What a reader is given: an agent's output, and the files that belong with it."""

from dataclasses import dataclass, field
from pathlib import Path

from abtrial.model.run import Turn

MAX_BYTES = 128 * 2**20


def decode(data: bytes) -> str:
    """Decode UTF-8, dropping a byte order mark and replacing invalid bytes."""
    return data.decode("utf-8-sig", errors="replace")


@dataclass
class TranscriptSource:
    """An agent's output, in pieces that each follow a user turn that the output may not record."""

    pieces: list[tuple[Turn | None, str]]
    path: Path | None = None
    """Where the output lies, or is taken to lie. It can refer only to files in that folder."""
    nearby: dict[Path, int] = field(default_factory=dict)
    """The sizes of the other files that were read, by path within the transcript's folder."""

    def read_nearby(self, path: Path) -> str:
        """Read a file that the output refers to, such as a subagent's transcript.

        Return an empty string if the file is absent, lies outside the transcript's folder, was
        read before, or would take the total past `MAX_BYTES`.
        """
        if self.path is None:
            return ""
        try:
            path = path.resolve()
            name = path.relative_to(self.path.parent.resolve())
            size = path.stat().st_size
            if name in self.nearby or path == self.path.resolve() or not path.is_file():
                return ""
            if size + sum(self.nearby.values()) > MAX_BYTES:
                return ""
            text = decode(path.read_bytes())
        except (OSError, ValueError, RuntimeError):
            return ""
        self.nearby[name] = size
        return text
