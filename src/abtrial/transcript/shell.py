"""What a shell command visibly reads and writes.

This reads only the command line, so it misses the files that a program opens by itself.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_LENGTH = 20_000
_MAX_HERE_DOCUMENTS = 50
"""Each one that is never closed costs a scan to the end of the command."""
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-?\s*['"]?(\w++)['"]?(.*+)\n(?:.*+\n)*?\t*+\1$""", re.MULTILINE
)
_TOKEN = re.compile(
    r"""\#.*|(?P<end>&&|[;|()`\n]|&(?!>))|(?P<to>[\d&]?>[>|&]?|<+)"""
    r"""|(?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\[\s\S]|[^\s;&|()<>`'"\\])+)"""
)
_PREFIX = re.compile(r"sudo|env|time|xargs|do|then|else|if|\{|!|\w+=.*|\\\n")
_VIEWERS = {"cat", "head", "tail", "less", "more", "nl", "bat", "sed"}
_WRITERS = {"cp", "mv", "touch", "patch", "apply_patch", "truncate"}
_WITH_SUBCOMMANDS = {"git", "gh", "npm", "npx", "pnpm", "yarn", "pip", "uv", "cargo", "go", "make"}
_IN_PLACE = re.compile(r"-[Enprl0]*i|--in-place")


class Effects(NamedTuple):
    shown: list[str]
    """The arguments of programs that print a file."""
    writes: bool
    programs: list[str]
    """The programs that it runs, each with its subcommand, such as `git commit`."""


@dataclass
class _SimpleCommand:
    """One program with its arguments and redirections."""

    words: list[str] = field(default_factory=list)
    redirects_to_file: bool = False
    redirects_stdout: bool = False

    def add_word(self, word: str, redirect: str) -> None:
        """Add a word. `redirect` is the operator before it, or empty if there is none."""
        if ">" in redirect and not redirect.endswith("&"):
            if not word.startswith("/dev/"):
                self.redirects_to_file = True
            if not redirect.startswith("2"):
                self.redirects_stdout = True
        elif redirect in ("", "<") and (self.words or not _PREFIX.fullmatch(word)):
            self.words.append(word)


def effects_of(command: str) -> Effects:
    """Return what a shell command prints, whether it writes a file, and which programs it runs.

    Only the start of a very long command is read.
    """
    script = command[:_MAX_LENGTH]
    if script.count("<<") < _MAX_HERE_DOCUMENTS:
        script = _HERE_DOCUMENT.sub(r"\2", script)
    shown: list[str] = []
    programs: list[str] = []
    writes = False
    for simple in _simple_commands(script):
        if simple.redirects_to_file:
            writes = True
        if not simple.words:
            continue
        program = simple.words[0].rpartition("/")[2]
        arguments = simple.words[1:]
        programs.append(_with_subcommand(program, arguments))
        if _changes_files(program, arguments):
            writes = True
        elif program in _VIEWERS and not simple.redirects_stdout:
            shown += [word for word in arguments if not word.startswith("-")]
    return Effects(shown, writes, programs)


def _simple_commands(script: str) -> Iterator[_SimpleCommand]:
    """Split a script at its pipes, semicolons and other separators."""
    simple = _SimpleCommand()
    redirect = ""
    for token in _TOKEN.finditer(f"{script}\n"):
        if token.lastgroup == "to":
            redirect = token[0]
        elif token.lastgroup == "word":
            simple.add_word(token[0].replace("'", "").replace('"', ""), redirect)
            redirect = ""
        elif token.lastgroup == "end":
            yield simple
            simple = _SimpleCommand()
            redirect = ""
    # A final backslash escapes the newline, so that command never ends.
    # Only its redirection counts.
    if simple.redirects_to_file:
        yield _SimpleCommand(redirects_to_file=True)


def _with_subcommand(program: str, arguments: list[str]) -> str:
    if program.startswith("python") and arguments[:1] == ["-m"]:
        return " ".join(["python", *arguments[:2]])
    if program in _WITH_SUBCOMMANDS and arguments and arguments[0][:1].isalpha():
        return f"{program} {arguments[0]}"
    return program


def _changes_files(program: str, arguments: list[str]) -> bool:
    if program in ("sed", "perl"):
        return any(map(_IN_PLACE.match, arguments))
    if program == "tee":
        return any(not word.startswith(("-", "/dev/")) for word in arguments)
    if program == "git":
        return arguments[:1] == ["apply"]
    return program in _WRITERS
