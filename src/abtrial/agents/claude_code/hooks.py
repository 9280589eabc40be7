"""Telling a hook that broke from one that did its job.

Many hooks catch their own errors and exit with 0, so as not to block the user. Many others print
errors on purpose, such as a linter's, and exit with 2.
"""

import json
import re

from abtrial.model.transcript import Step

BLOCKING_EXIT = 2
MAX_LINE = 200

_NO_SCRIPT = re.compile(r"\S*(sh: \d+|python[\d.]*): can(no|')t open", re.IGNORECASE)
_NO_PROGRAM = re.compile(r"^\S+: (line )?\d+: \S+: (command )?not found$|: command not found$")
_BAD_SCRIPT = re.compile(r"^\S+: (-c: )?(line )?\d+: (syntax error|illegal option)", re.IGNORECASE)
_ERROR_LINE = re.compile(
    r"^([\w.]+(Error|Exception)(: | \[)|(\S+:? )?(?i:error|fatal)(:| \()|\[(?i:error|fatal)\])"
    r"|No module named|Cannot find (module|package)"
    r"|: (No such file or directory|Permission denied|unbound variable)"
)
_ERROR_WORDS = re.compile(
    r"\b(error|exception)\b|\b(failed to|unable to|could not|cannot import) ", re.IGNORECASE
)
_DECISIONS = ("decision", "hookSpecificOutput", "stopReason")
"""A hook whose JSON has one of these got as far as an answer."""


def could_not_start(hook: Step) -> bool:
    """Return whether the hook's program or script is absent, or cannot be run."""
    code = hook.input.get("exit_code")
    if code == BLOCKING_EXIT:
        # `sh` and Python also exit with this code when their script is missing.
        return bool(_NO_SCRIPT.match(hook.text))
    return code in (126, 127)


def hook_error(hook: Step) -> str | None:
    """Return the line that shows that a hook failed, or `None` if nothing does."""
    answer, rest = _split_answer(hook.text)
    lines = _lines(rest)
    # A session record has no exit codes, so there only the text can tell.
    code = hook.input.get("exit_code", BLOCKING_EXIT)
    if hook.ok is False and code == BLOCKING_EXIT:
        return _first_match(lines, _NO_SCRIPT, _NO_PROGRAM, _BAD_SCRIPT)
    error = _first_match(lines, _NO_SCRIPT, _NO_PROGRAM, _BAD_SCRIPT, _ERROR_LINE)
    if error:
        return error
    if hook.ok is False:
        return lines[-1] if lines else "it failed or timed out, and printed nothing"
    if any(map(answer.get, _DECISIONS)):
        return None
    message = str(answer.get("systemMessage", ""))
    return _first_match(_lines(message), _NO_PROGRAM, _ERROR_LINE, _ERROR_WORDS)


def _split_answer(output: str) -> tuple[dict[str, object], str]:
    """Return the JSON object that a hook's output begins with, if any, and the text after it."""
    output = output.lstrip()
    if not output.startswith("{"):
        return {}, output
    try:
        answer, end = json.JSONDecoder().raw_decode(output)
    except (ValueError, RecursionError):
        return {}, output
    return answer, output[end:]


def _lines(text: str) -> list[str]:
    return [line.strip()[:MAX_LINE] for line in text.splitlines() if line.strip()]


def _first_match(lines: list[str], *patterns: re.Pattern[str]) -> str | None:
    for line in lines:
        for pattern in patterns:
            if pattern.search(line):
                return line
    return None
