"""The files that the seed's graders look at."""

from collections.abc import Collection

from abtrial.conversation.session import AgentSession
from abtrial.files.places import write_whole
from abtrial.gateway.secrets import Redactor
from abtrial.model.expect import Expect, Produced
from abtrial.sandbox.session import SandboxSession
from abtrial.text import storable

MAX_FILE_MB = 4


def names_for_graders(box: SandboxSession, expect: Expect | None) -> set[str]:
    """Return all the workspace's files, even those that no diff shows, if a grader needs them."""
    return set(box.scan(box.place.workspace)) if expect and _looks_at_files(expect) else set()


def _looks_at_files(expect: Expect) -> bool:
    return any(g.type == "file_exists" or g.target in ("file", "files") for g in expect.graders)


def save_produced(
    session: AgentSession, expect: Expect, before: Collection[str], redact: Redactor
) -> None:
    """Only if a grader asks for more than the diff holds."""
    if not _looks_at_files(expect):
        return
    root = session.box.place.workspace
    after = names_for_graders(session.box, expect)
    contents: dict[str, str | None] = {}
    for path in {grader.path for grader in expect.graders if grader.target == "file"}:
        content = session.box.read([f"{root}/{path}"], MAX_FILE_MB << 20).get(f"{root}/{path}")
        if content is not None and b"\0" not in content:
            contents[path] = redact(content).decode(errors="replace")
        elif content is None and path not in after:
            contents[path] = None
    created = tuple(redact.text(storable(name)) for name in sorted(after) if name not in before)
    produced = Produced(created=created, contents=contents)
    write_whole(session.folder.produced, produced.model_dump_json())
