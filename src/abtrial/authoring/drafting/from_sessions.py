"""Draft seeds from the opening requests of saved sessions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from abtrial.agents.transcripts import detect, read_source
from abtrial.authoring.drafting.drafts import (
    Drafted,
    Outcome,
    Skip,
    Skipped,
    publish,
    seed_text,
    slug,
    words,
    writing_to,
)
from abtrial.authoring.drafting.secrets import find_secret
from abtrial.errors import InputError
from abtrial.files.places import write_whole
from abtrial.files.text import missing, read_text, split_front_matter
from abtrial.loading.seed_files import MAX_SEED_MB
from abtrial.model.fingerprint import fingerprint
from abtrial.model.transcript import Step
from abtrial.transcript.source import Event, TranscriptSource, decode, mapping, parse, string

HEAD_LINES, HEAD_BYTES = 200, 32 << 20
"""How much of a session is searched for its opening request."""
MIN_WORDS, MAX_CHARS = 3, 20_000
ALIKE = 0.8
"""Two requests are one when they share this much of the words that either has."""

_HARNESS_BLOCK = re.compile(
    r"<(system[-_](?:reminder|instructions?)|ide_\w{1,30}|local-command-\w{1,30}"
    r"|command-(?:name|message|args)|bash-(?:input|stdout|stderr)|user-prompt-submit-hook"
    r"|user-memory-input|teammate-message|environment_context|recommended_plugins"
    r"|user_(?:instructions|action|shell_command))(?: [^>\n]{0,500})?>.*?(?:(</\1>)|\Z)",
    re.DOTALL,
)
_HARNESS_LINE = re.compile(r"\ACaveat: The messages below .*|\n\[ref \w+\]\s*\Z")
_AFTER_EDITOR_CONTEXT = re.compile(r"^## My request(?: for \w+)?:", re.MULTILINE)
_CONTINUED = ("This session is being continued from", "Conversation compacted")
_SLASH_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+|$)")
_MEDIA = re.compile(r"^\[(input_image|image|audio|document)(: .*)?\]$|\[Image #\d+\]", re.MULTILINE)
_OUTSIDE = re.compile(
    r"https?://[\w.-]+|(?:/Users|/home|[A-Z]:\\Users)[/\\]|~/|\b(?:PRs?|pull requests?)\b"
    r"|\b(?:this|the|my|our) (?:branch|rebase|last (?:change|commit))\b|\[Pasted text #\d+",
    re.IGNORECASE,
)


def from_sessions(paths: Sequence[Path], out: Path) -> Iterator[Outcome]:
    """Write a seed for each distinct opening request, and yield what came of every file."""
    files = list(dict.fromkeys(file for path in paths for file in _session_files(path)))
    with writing_to(out):
        known = _prompts_in(out)
        earlier = set(known)
        for file in files:
            try:
                yield _draft(file, out, known, earlier)
            except Skip as skip:
                yield Skipped(str(file), *skip.args)


def _session_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(missing(path))
    found = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
    if not (files := [file for file in found if file.is_file()]):
        raise InputError(
            f"There are no .jsonl sessions in {path}. Claude Code keeps them in "
            "~/.claude/projects, and Codex in ~/.codex/sessions."
        )
    return files


def _prompts_in(out: Path) -> dict[Path, set[str]]:
    known = {}
    for file in sorted(out.rglob("[!.]*.md")):
        with suppress(InputError):  # loading the seeds will say what is wrong with it
            known[file] = set(words(split_front_matter(file, read_text(file, MAX_SEED_MB))[2]))
    return known


def _draft(file: Path, out: Path, known: dict[Path, set[str]], earlier: set[Path]) -> Drafted:
    """`known` has the words of every seed; `earlier`, those that no session has matched yet."""
    head = _head(file)
    if not detect(head):
        raise Skip("not a session")
    rows = [mapping(parse(line)) for line in head.split("\n")]
    if _is_subagent(rows):
        raise Skip("a subagent's session")
    try:
        transcript = read_source(TranscriptSource([(None, head)]))
    except InputError:
        raise Skip("not a session") from None
    request, command = _opening(transcript.steps)
    _require_fit(request)
    if folder := _working_folder(rows):
        request = re.sub(rf"(?<![\w/.-]){re.escape(folder)}[/\\](?=\S)", "", request)
    target = out / f"{slug(request)}-{fingerprint(words(request))[:6]}.md"
    own = set(words(request))
    twin = target if target in known else _twin(own, known)
    if twin and twin in earlier:
        earlier.remove(twin)
        return Drafted(str(file), twin, new=False)
    if twin:
        raise Skip("duplicate", f"of {twin.name}")
    review = []
    if command:
        review.append(f"It was given to the command {command}, which is left out.")
    if outside := _OUTSIDE.search(request):
        review.append(f"It points to something that a trial may not have: {outside[0]}")
    draft = out / f".{target.name}.draft"
    write_whole(draft, seed_text({"session": file.stem, "review": review}, request))
    try:
        publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    known[target] = own
    return Drafted(str(file), target, tuple(review))


def _head(file: Path) -> str:
    head = bytearray()
    try:
        with file.open("rb") as lines:
            for _ in range(HEAD_LINES):
                head += lines.readline(HEAD_BYTES - len(head))
    except OSError as error:
        raise Skip("unreadable", error.strerror) from None
    return decode(bytes(head))


def _is_subagent(rows: list[Event]) -> bool:
    """Its first request was written by another agent, though it is recorded as the user's."""
    spoken = [row for row in rows if row.get("type") in ("user", "assistant")]
    if spoken and all(row.get("isSidechain") for row in spoken):
        return True
    return any("subagent" in mapping(mapping(row.get("payload")).get("source")) for row in rows)


def _working_folder(rows: list[Event]) -> str:
    folders = (string(row.get("cwd") or mapping(row.get("payload")).get("cwd")) for row in rows)
    return next(filter(None, folders), "").rstrip("/\\")


def _opening(steps: Sequence[Step]) -> tuple[str, str]:
    """The first request typed before the agent did any work, and the command it was given to."""
    reason = "no request"
    for position, step in enumerate(steps):
        if step.text.lstrip().startswith(_CONTINUED):
            raise Skip("continues an earlier session")
        if step.kind == "call":
            break
        if step.kind != "user" or not (text := _as_typed(step.text)):
            continue
        if command := _SLASH_COMMAND.match(text):
            text = text[command.end() :]
            # The harness's own commands, such as /model, never reach the model.
            reply = takewhile(lambda later: later.kind != "user", steps[position + 1 :])
            if any(later.kind in ("assistant", "call") for later in reply) and _says_enough(text):
                return text, command[1]
            reason = "only a slash command"
        elif _says_enough(text):
            return text, ""
        else:
            reason = "too short"
    raise Skip(reason)


def _as_typed(text: str) -> str:
    text = _AFTER_EDITOR_CONTEXT.split(text, maxsplit=1)[-1]
    # A tag that is never closed is one that the user mentions.
    text = _HARNESS_BLOCK.sub(lambda block: "" if block[2] else block[0], text)
    return _HARNESS_LINE.sub("", text.strip()).strip()


def _says_enough(text: str) -> bool:
    return len(words(re.sub(r"https?://\S+", "", text[:MAX_CHARS]))) >= MIN_WORDS


def _require_fit(request: str) -> None:
    if request.startswith("Implement the following plan:"):
        raise Skip("a plan that the agent wrote")
    if len(request) > MAX_CHARS:
        raise Skip("too long", f"over {MAX_CHARS:,} characters")
    if kind := find_secret(request):
        raise Skip("may hold a secret", kind)
    if _MEDIA.search(request):
        raise Skip("needs an attachment")


def _twin(own: set[str], known: dict[Path, set[str]]) -> Path | None:
    for file, other in known.items():
        if ALIKE * len(own) <= len(other) <= len(own) / ALIKE:
            shared = len(own & other)
            if shared >= ALIKE * (len(own) + len(other) - shared):
                return file
    return None
