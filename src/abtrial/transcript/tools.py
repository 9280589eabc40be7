"""One name for each tool, whichever agent called it. The canonical names are Claude Code's."""

import re
import shlex

from abtrial.model.transcript import Step
from abtrial.transcript.values import Event, mapping, mappings, parse, sequence, string

WRITE_TOOLS = ("Write", "Edit", "NotebookEdit")

_ALIASES = {
    "Agent": "Task spawn_agent",
    "Bash": "command_execution shell shell_command local_shell exec_command container.exec "
    "execute_bash bash_command run_shell_command run_terminal_cmd execute_command terminal "
    "execute",
    "Edit": "MultiEdit file_change apply_patch str_replace_editor str_replace_based_edit_tool "
    "file_editor edit_file replace replace_in_file",
    "Glob": "",
    "Grep": "search_file_content grep_search",
    "NotebookEdit": "",
    "Read": "read_file view_image",
    "Skill": "activate_skill invoke_skill",
    "TodoWrite": "todo_list update_plan write_todos",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search google_web_search",
    "Write": "write_file create_file write_to_file",
}
"""Other agents' names for each canonical tool, separated by spaces."""
EDITORS = ("str_replace_editor", "str_replace_based_edit_tool", "file_editor")
_PATH_KEYS = ("path", "filePath", "absolute_path", "notebook_path")
_KEYS: dict[str, dict[str, tuple[str, ...]]] = {
    "Bash": {"command": ("cmd", "keystrokes")},
    "Read": {"file_path": _PATH_KEYS},
    "Write": {"file_path": _PATH_KEYS, "content": ("file_text",)},
    "Edit": {
        "file_path": _PATH_KEYS,
        "old_string": ("old_str", "oldString"),
        "new_string": ("new_str", "newString"),
    },
    "NotebookEdit": {"file_path": _PATH_KEYS},
    "Skill": {"skill": ("command", "name")},
}
"""What other agents call each argument, by canonical tool and canonical key."""
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)$", re.MULTILINE)
_WRAPPED = re.compile(r"(?:[\w/]*/)?(?:ba|z|da)?sh -l?c ")
_MAX_WRAPPED_LENGTH = 100_000
"""A longer command is not unwrapped, because shlex takes quadratic time on one long word."""
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
_FAILURE_PREFIXES = (
    "apply_patch verification failed",
    "unsupported call",
    "failed to parse function",
    "Script failed",
    "aborted by user",
    "exec command rejected",
    "patch rejected",
    "exec_command failed",
    "write_stdin failed",
    "failed in sandbox",
    "execution error",
)


def _index_aliases() -> dict[str, str]:
    """Map each name of a tool, in lower case, to its canonical name."""
    index = {}
    for name, aliases in _ALIASES.items():
        for alias in (name, *aliases.split()):
            index[alias.lower()] = name
    return index


_CANONICAL = _index_aliases()


def canonical(name: str) -> str:
    """Return the canonical name of a tool, or its own name if it has none."""
    return _CANONICAL.get(name.lower(), name)


def is_write(step: Step) -> bool:
    """Tell whether the step called a file-writing tool. Failed calls count; shell writes do not."""
    return step.kind == "call" and step.tool in WRITE_TOOLS


def canonical_call(name: str, given: Event) -> tuple[str, Event]:
    """Return a call's canonical tool, and its arguments with the canonical keys added."""
    tool = canonical(name)
    arguments = dict(given)
    if name in EDITORS:
        tool = {"view": "Read", "create": "Write"}.get(string(arguments.get("command")), "Edit")
    elif name in ("file_change", "apply_patch"):
        _add_changed_files(arguments)
        tool = _tool_for_changes(mappings(arguments["changes"]))
    _add_canonical_keys(tool, arguments)
    if tool == "Bash" and name != "Bash" and "command" in arguments:
        raw_command = arguments["command"]
        command = _unwrap_command(raw_command)
        if command != raw_command:
            arguments |= {"command": command, "raw_command": raw_command}
    if tool == "TodoWrite" and "todos" not in arguments:
        items = mappings(arguments.get("items") or arguments.get("plan"))
        arguments["todos"] = [_canonical_todo(item) for item in items]
    return tool, arguments


def _add_canonical_keys(tool: str, arguments: Event) -> None:
    """Copy each argument that has another agent's name to its canonical key."""
    for key, aliases in _KEYS.get(tool, {}).items():
        if key in arguments:
            continue
        for alias in aliases:
            if alias in arguments:
                if arguments[alias] is not None:
                    arguments[key] = arguments[alias]
                break


def spellings(tool: str, key: str) -> tuple[str, ...]:
    """Return every name that agents give to this argument of a canonical tool."""
    return (key, *_KEYS.get(tool, {}).get(key, ()))


def duplicate_keys(tool: str, arguments: Event) -> list[str]:
    """Return the keys that only repeat a canonical argument under another name."""
    duplicates = []
    for key, aliases in _KEYS.get(tool, {}).items():
        for alias in aliases:
            if arguments.get(alias) == arguments.get(key):
                duplicates.append(alias)
    return duplicates


def _add_changed_files(arguments: Event) -> None:
    """Set a patch's `changes` to a list of paths and kinds, and `file_path` to the first path."""
    given = arguments.get("changes")
    if given is None:
        patch = arguments.get("input") or arguments.get("patch") or arguments.get("patchText")
        arguments["changes"] = []
        for kind, path in _PATCHED.findall(string(patch)):
            arguments["changes"].append({"path": path.strip(), "kind": kind.lower()})
    elif isinstance(given, dict):
        # Codex has written both `{path: {type: kind}}` and `{path: {kind: details}}`.
        arguments["changes"] = []
        for path, change in given.items():
            fields = mapping(change)
            kind = fields.get("type") or next(iter(fields), "update")
            arguments["changes"].append({"path": path, "kind": kind})
    changes = mappings(arguments["changes"])
    if changes:
        arguments.setdefault("file_path", string(changes[0].get("path")))


def _tool_for_changes(changes: list[Event]) -> str:
    """Return `Write` for a patch that only adds files, and `Edit` for any other."""
    if changes and all(change.get("kind") == "add" for change in changes):
        return "Write"
    return "Edit"


def _unwrap_command(command: object) -> str:
    """Return a command as the model typed it, without the `bash -lc` that the harness added."""
    if not isinstance(command, str):
        words = list(map(string, sequence(command)))
        if len(words) == 3 and _WRAPPED.fullmatch(f"{words[0]} {words[1]} "):
            return words[2]
        return shlex.join(words)
    if len(command) > _MAX_WRAPPED_LENGTH or not _WRAPPED.match(command):
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    if len(words) == 3:
        return words[2]
    return command


def _canonical_todo(item: Event) -> Event:
    status = item.get("status")
    if not status:
        status = "completed" if item.get("completed") else "pending"
    return {"content": item.get("text") or item.get("step"), "status": status}


def output_failed(output: str) -> bool:
    """Tell whether the output that Codex gave its model for a call reports a failure."""
    # The command's own output follows the header, and may mention an exit code too.
    header = output[:500].partition("\nOutput:")[0]
    exit_code = _EXIT_CODE.search(header)
    if exit_code:
        return exit_code[1] != "0"
    if output.startswith('{"output"'):
        metadata = mapping(mapping(parse(output)).get("metadata"))
        return bool(metadata.get("exit_code"))
    return output.startswith(_FAILURE_PREFIXES)
