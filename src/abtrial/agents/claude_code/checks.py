"""The witnesses that only Claude Code has: its hook log and its own record of the session."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from abtrial.agents.claude_code.hooks import could_not_start, hook_error
from abtrial.agents.transcripts import read_transcript
from abtrial.errors import InputError
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import DeclaredHook, Variant
from abtrial.model.results import Checked, Finding
from abtrial.model.transcript import Step, Transcript, Usage

_AT_START = ("SessionStart", "UserPromptSubmit")
_SESSION = "session record"


def undeclared_plugins(variant: Variant, transcript: Transcript) -> Iterator[Checked]:
    if transcript.offered and (variant.plugins or variant.workspace):
        for name in sorted(set(transcript.offered.plugins) - {p.name for p in variant.plugins}):
            subject = f"plugin {name}"
            yield Checked(
                Finding.of_variant(
                    "offered", subject, "not declared", "transcript", "offered", False
                )
            )


def server_checks(variant: Variant, transcript: Transcript) -> Iterator[Checked]:
    """A plugin whose MCP server is down is not the plugin that was to be tested."""
    statuses = transcript.offered.mcp if transcript.offered else {}
    listed = [name.removeprefix("plugin:") for name in statuses if name.startswith("plugin:")]
    for name in dict.fromkeys([*variant.plugin_servers, *listed]):
        status = statuses.get(f"plugin:{name}", "not offered")
        where = variant.plugin_servers.get(name, f"variant {variant.name}")
        agree = status in ("connected", "disabled")
        finding = Finding.of_variant(
            "offered", f"mcp {name}", "declared", "transcript", status, agree
        )
        fault = (
            f"{where}: the MCP server {name} did not start "
            f"({status}). Give the image what its command needs, or its host a place in `network`."
        )
        if status == "not offered" and variant.mcp:  # Claude Code drops one that `mcp` repeats
            fault += f" If an entry of `mcp` is meant to replace it, name that entry {name}."
        yield Checked(finding, "" if agree else fault)


def hook_checks(hooks: Sequence[DeclaredHook], transcript: Transcript) -> Iterator[Checked]:
    """One check for each event that should have fired, or did."""
    log = [step for step in transcript.steps if step.kind == "hook"]
    for event in dict.fromkeys(hook.event for hook in hooks):
        declared = [hook for hook in hooks if hook.event == event]
        files = ", ".join(dict.fromkeys(hook.file for hook in declared))
        fired = [step for step in log if step.tool == event]
        if (due := _due(event, [hook for hook in declared if hook.logged], transcript)) or fired:
            yield _counted(event, files, due, fired)


def _due(event: str, hooks: Sequence[DeclaredHook], transcript: Transcript) -> int:
    """The fewest firings that the transcript implies. One file's equal hooks may be merged."""

    def files(*names: str) -> int:
        return len({h.file for h in hooks if any(_matches(h.matcher, name) for name in names)})

    if event == "SessionStart":
        return files("startup")
    if event == "UserPromptSubmit" or (event == "Stop" and transcript.ending == "completed"):
        return len({hook.file for hook in hooks})
    if event in ("PreToolUse", "PostToolUse"):
        ran = Counter(c.raw_tool or c.tool for c in transcript.calls if c.ok and not c.subagent)
        return sum(times * files(name) for name, times in ran.items())
    return 0


def _matches(matcher: str, name: str) -> bool:
    if matcher in ("", "*"):
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return name in re.split(r"[|, ]+", matcher)
    try:
        return bool(re.search(matcher, name))
    except re.error:
        return False


def _counted(event: str, files: str, due: int, fired: Sequence[Step]) -> Checked:
    missing = [step for step in fired if could_not_start(step)]
    broken = missing or [step for step in fired if hook_error(step)]
    logged = f"fired {len(fired)}"
    if broken:
        logged += f"; failed at step {broken[0].step}: {broken[0].text.strip()[:200]}"
    declared, agree = f"at least {due} due, declared in {files}", len(fired) >= due and not broken
    finding = Finding.of_variant("hook", event, declared, "hook log", logged, agree)
    if event in _AT_START and missing:
        return Checked(finding, f"{files}: the {event} hook could not run: {missing[0].text[:200]}")
    if event in _AT_START and len(fired) < due:
        how = f"fired only {len(fired)} of {due} times" if fired else "never fired"
        return Checked(finding, f"{files}: the {event} hook {how}. Check that the file is valid.")
    return Checked(finding)


def session_findings(evidence: Evidence) -> Iterator[Finding]:
    ours, whole = evidence.transcript, evidence.attempt.whole
    if not ours.replies:
        return
    try:
        record = read_transcript(evidence.folder.session, "claude-session")
    except InputError:
        if whole:
            theirs = "unreadable" if evidence.folder.session.exists() else "missing"
            yield Finding.against(_SESSION, "calls", f"{len(ours.replies)} steps", theirs, False)
        return
    if ours.session_id and record.session_id:
        same = ours.session_id == record.session_id
        yield Finding.against(_SESSION, "session_id", ours.session_id, record.session_id, same)
    yield _session_steps(ours.replies, record.replies, whole)
    if whole and ours.usage and record.usage:
        # Without its closing totals, the record leaves out compaction.
        least = Usage() if record.cost_usd is None else ours.usage
        agree = record.usage.within(least, ours.usage)
        yield Finding.against(_SESSION, "tokens", str(ours.usage), str(record.usage), agree)


def _session_steps(ours: Sequence[Step], theirs: Sequence[Step], whole: bool) -> Finding:
    """An agent that was stopped may not have saved its last steps."""
    differs = next((a for a, b in zip(ours, theirs, strict=False) if not _alike(a, b)), None)
    said = f"{len(theirs)} steps" + (f"; step {differs.step} differs" if differs else "")
    agree = differs is None and (len(ours) == len(theirs) or not whole)
    return Finding.against(_SESSION, "calls", f"{len(ours)} steps", said, agree)


def _alike(ours: Step, theirs: Step) -> bool:
    """The stream adds default arguments, and a result may have reached only one of the two."""
    return (
        (ours.call_id, ours.tool, ours.model) == (theirs.call_id, theirs.tool, theirs.model)
        and all(ours.input.get(key, value) == value for key, value in theirs.input.items())
        and (
            (ours.kind == "call" and None in (ours.ok, theirs.ok))
            or (ours.ok, ours.text) == (theirs.ok, theirs.text)
        )
    )
