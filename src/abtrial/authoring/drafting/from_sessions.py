"""Draft seeds from the opening requests of saved sessions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from abtrial.agents.transcripts import detect, read_source
from abtrial.authoring.drafting.drafts import (
    Drafted,
    Outcome,
    UnfitSource,
    publish,
    seed_text,
    slug,
    split_words,
    writing_to,
)
from abtrial.authoring.drafting.secrets import find_secret
from abtrial.errors import InputError
from abtrial.files.places import write_atomically
from abtrial.files.text import describe_missing, read_text, split_front_matter
from abtrial.loading.seed_files import MAX_SEED_MB
from abtrial.model.fingerprint import fingerprint
from abtrial.model.transcript import Step
from abtrial.transcript.source import TranscriptSource, decode
from abtrial.transcript.values import Event, mapping, parse, string

HEAD_LINES = 200
HEAD_BYTES = 32 << 20
"""How much of a session is searched for its opening request."""
MIN_WORDS = 3
MAX_CHARS = 20_000
DUPLICATE_SHARE = 0.8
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
    files: list[Path] = []
    for path in paths:
        files += _session_files(path)
    with writing_to(out):
        drafter = _Drafter(out)
        for file in dict.fromkeys(files):
            try:
                yield drafter.draft(file)
            except UnfitSource as unfit:
                yield unfit.outcome(str(file))


def _session_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(describe_missing(path))
    candidates = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
    files = [file for file in candidates if file.is_file()]
    if not files:
        raise InputError(
            f"There are no .jsonl sessions in {path}. Claude Code keeps them in "
            "~/.claude/projects, and Codex in ~/.codex/sessions."
        )
    return files


class _Drafter:
    """Writes seeds into one folder, and recognises the requests that it already has."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._words_by_seed: dict[Path, set[str]] = {}
        for file in sorted(out.rglob("[!.]*.md")):
            with suppress(InputError):  # Loading the seeds will say what is wrong with it.
                _, _, prompt = split_front_matter(file, read_text(file, MAX_SEED_MB))
                self._words_by_seed[file] = set(split_words(prompt))
        # A seed from an earlier call belongs to the first session that matches it.
        self._unclaimed = set(self._words_by_seed)

    def draft(self, file: Path) -> Drafted:
        """Write a seed for a session's opening request, or raise `UnfitSource`."""
        request, command = _read_request(file)
        words = split_words(request)
        target = self._out / f"{slug(request)}-{fingerprint(words)[:6]}.md"
        duplicate = self._find_duplicate(target, set(words))
        if duplicate:
            if duplicate not in self._unclaimed:
                raise UnfitSource("duplicate", f"of {duplicate.name}")
            self._unclaimed.remove(duplicate)
            return Drafted(str(file), duplicate, new=False)

        review = _review_notes(request, command)
        draft = self._out / f".{target.name}.draft"
        write_atomically(draft, seed_text({"session": file.stem, "review": review}, request))
        try:
            publish(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        self._words_by_seed[target] = set(words)
        return Drafted(str(file), target, review=tuple(review))

    def _find_duplicate(self, target: Path, words: set[str]) -> Path | None:
        """Return the seed that is already at `target`, or one with nearly the same words."""
        if target in self._words_by_seed:
            return target
        for file, other in self._words_by_seed.items():
            # Comparing sizes first is quick, and rules out most seeds.
            if DUPLICATE_SHARE * len(words) <= len(other) <= len(words) / DUPLICATE_SHARE:
                shared = len(words & other)
                if shared >= DUPLICATE_SHARE * (len(words) + len(other) - shared):
                    return file
        return None


def _review_notes(request: str, command: str) -> list[str]:
    notes = []
    if command:
        notes.append(f"It was given to the command {command}, which is left out.")
    outside = _OUTSIDE.search(request)
    if outside:
        notes.append(f"It points to something that a trial may not have: {outside[0]}")
    return notes


def _read_request(file: Path) -> tuple[str, str]:
    """Return a session's opening request with relative paths, and its slash command if any."""
    head = _read_head(file)
    if not detect(head):
        raise UnfitSource("not a session")
    events = [mapping(parse(line)) for line in head.split("\n")]
    if _is_subagent(events):
        raise UnfitSource("a subagent's session")
    try:
        transcript = read_source(TranscriptSource([(None, head)]))
    except InputError:
        raise UnfitSource("not a session") from None
    request, command = _opening_request(transcript.steps)
    _require_usable(request)
    folder = _working_folder(events)
    if folder:
        request = re.sub(rf"(?<![\w/.-]){re.escape(folder)}[/\\](?=\S)", "", request)
    return request, command


def _read_head(file: Path) -> str:
    head = bytearray()
    try:
        with file.open("rb") as lines:
            for _ in range(HEAD_LINES):
                head += lines.readline(HEAD_BYTES - len(head))
    except OSError as error:
        raise UnfitSource("unreadable", error.strerror or "") from None
    return decode(bytes(head))


def _is_subagent(events: list[Event]) -> bool:
    """Return whether another agent wrote the first request, though it is recorded as the user's."""
    messages = [event for event in events if event.get("type") in ("user", "assistant")]
    if messages and all(event.get("isSidechain") for event in messages):
        return True
    for event in events:
        payload = mapping(event.get("payload"))
        if "subagent" in mapping(payload.get("source")):
            return True
    return False


def _working_folder(events: list[Event]) -> str:
    for event in events:
        folder = string(event.get("cwd") or mapping(event.get("payload")).get("cwd"))
        if folder:
            return folder.rstrip("/\\")
    return ""


def _opening_request(steps: Sequence[Step]) -> tuple[str, str]:
    """Return the first request typed before the agent did any work, and its slash command."""
    reason = "no request"
    for position, step in enumerate(steps):
        if step.text.lstrip().startswith(_CONTINUED):
            raise UnfitSource("continues an earlier session")
        if step.kind == "call":
            break
        text = _typed_text(step.text) if step.kind == "user" else ""
        if not text:
            continue
        command = _SLASH_COMMAND.match(text)
        if command:
            text = text[command.end() :]
            # The harness's own commands, such as /model, never reach the model.
            if _agent_replies(steps[position + 1 :]) and _says_enough(text):
                return text, command[1]
            reason = "only a slash command"
        elif _says_enough(text):
            return text, ""
        else:
            reason = "too short"
    raise UnfitSource(reason)


def _agent_replies(later_steps: Sequence[Step]) -> bool:
    """Return whether the agent speaks or acts before the user speaks again."""
    for step in later_steps:
        if step.kind == "user":
            return False
        if step.kind in ("assistant", "call"):
            return True
    return False


def _typed_text(text: str) -> str:
    """Return what the user typed, without what the editor or the harness added."""

    def remove_if_closed(block: re.Match[str]) -> str:
        # A tag that is never closed is one that the user mentions.
        closing_tag = block[2]
        return "" if closing_tag else block[0]

    text = _AFTER_EDITOR_CONTEXT.split(text, maxsplit=1)[-1]
    text = _HARNESS_BLOCK.sub(remove_if_closed, text)
    return _HARNESS_LINE.sub("", text.strip()).strip()


def _says_enough(text: str) -> bool:
    without_urls = re.sub(r"https?://\S+", "", text[:MAX_CHARS])
    return len(split_words(without_urls)) >= MIN_WORDS


def _require_usable(request: str) -> None:
    if request.startswith("Implement the following plan:"):
        raise UnfitSource("a plan that the agent wrote")
    if len(request) > MAX_CHARS:
        raise UnfitSource("too long", f"over {MAX_CHARS:,} characters")
    secret_kind = find_secret(request)
    if secret_kind:
        raise UnfitSource("may hold a secret", secret_kind)
    if _MEDIA.search(request):
        raise UnfitSource("needs an attachment")
