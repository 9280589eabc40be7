"""Run a seed's `verify` commands in a way that the agent cannot have rigged."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from abtrial.gateway.secrets import Redactor
from abtrial.model.checks import Verify, check_name
from abtrial.model.run import Verified
from abtrial.model.tree import Tree
from abtrial.sandbox.layout import folder_files
from abtrial.sandbox.pauses import awake_time
from abtrial.sandbox.session import (
    CleanEnvironment,
    Entry,
    ExecFailed,
    ExecServerDied,
    SandboxSession,
    entries_of,
)
from abtrial.trial.collect import Change, Listing, list_workspace
from abtrial.trial.score_file import MAX_SCORE_BYTES, read_scores
from abtrial.trial.touched import added_tests, command_words, replaced_by, touched_by, undo_entries

MAX_TOUCHED = 20
MAX_OUTPUT_BYTES = 8000

_File = tuple[str, str | Path | None]
"""A path in the sandbox, with its text or its frozen file, or None to remove it."""


class _Execution(NamedTuple):
    """One run of a command."""

    outcome: Verified
    swayed_by: list[Change] | None
    """The agent's changes that could have swayed it. None if one of them cannot be undone."""


class _Tail:
    """The end of a command's output."""

    def __init__(self) -> None:
        self._kept = bytearray()

    def write(self, chunk: bytes) -> None:
        self._kept.extend(chunk)
        del self._kept[:-MAX_OUTPUT_BYTES]

    def add(self, text: str) -> None:
        self.write(text.encode(errors="replace"))

    @property
    def text(self) -> str:
        return self._kept.decode(errors="replace")


@dataclass(frozen=True)
class Verifier:
    """Runs `verify` commands in a sandbox whose agent has stopped."""

    sandbox: SandboxSession
    env: Mapping[str, str]
    """The variant's variables."""
    inputs: Path
    since: int
    """The sandbox's clock before the agent began."""
    redact: Redactor

    def verify(self, checks: Iterable[Verify], changes: Sequence[Change] = ()) -> list[Verified]:
        """Run each command once, and again with the tests restored if the agent changed them."""
        checks = list(checks)
        guarded = [check for check in checks if not check.edits_tests]
        left_by_agent = None
        if any(touched_by(changes, check, self._hidden_files(check)) for check in guarded):
            left_by_agent = self._list_workspace()
        first_runs: dict[str, _Execution] = {}
        for check in checks:
            if check.command not in first_runs:
                first_runs[check.command] = self._execute(check, changes)
        restored = self._run_with_tests_restored(guarded, first_runs, changes, left_by_agent)

        outcomes = []
        for check in checks:
            outcome = first_runs[check.command].outcome
            update: dict[str, object] = {"name": check.name}
            if check.edits_tests:
                update["touched"] = ()
            elif outcome.touched and check.command in restored:
                brief = {"name": check.name, "output": "", "touched": ()}
                update["restored"] = restored[check.command].model_copy(update=brief)
            outcomes.append(outcome.model_copy(update=update))
        return outcomes

    def solve(self, check: Verify) -> Verified:
        """Run the check's solution as the agent would have run."""
        output = _Tail()
        try:
            self._put(list(self._files({}, check.solution_files)), as_root=False)
            exit_code = self._run(check.solution, self.env, check.timeout_s, output)
        except (ExecFailed, ExecServerDied) as error:
            output.add(f"It could not be run: {error}")
            exit_code = None
        return Verified(name=check.name, exit_code=exit_code, output=output.text)

    def _run_with_tests_restored(
        self,
        checks: Sequence[Verify],
        first_runs: Mapping[str, _Execution],
        changes: Sequence[Change],
        left_by_agent: Listing | None,
    ) -> dict[str, Verified]:
        """Return each command's outcome on the original tests, where that can be known."""
        outcomes = {}
        to_repeat = {}
        to_undo: dict[str, Change] = {}
        for check in checks:
            outcome, swayed_by = first_runs[check.command]
            if swayed_by == []:
                outcomes[check.command] = outcome
            elif swayed_by and _may_have_gained(check, outcome):
                to_repeat[check.command] = check
                for change in swayed_by:
                    to_undo[change.name] = change
        if not to_repeat:
            return outcomes
        # The agent's new tests go too, since they may need what it changed in the old ones.
        if self._undo([*added_tests(changes, checks), *to_undo.values()], left_by_agent):
            for command, check in to_repeat.items():
                outcomes[command] = self._execute(check, changes=()).outcome
        return outcomes

    def _undo(self, changes: Sequence[Change], left_by_agent: Listing | None) -> bool:
        """Undo the changes, and remove the files that the commands made. Return True on success."""
        workspace = self.sandbox.place.workspace
        current = self._list_workspace()
        if current is None or left_by_agent is None:
            return False
        entries = []
        for name in current:
            if name not in left_by_agent:
                entries.append(Entry("absent", f"{workspace}/{name}"))
        for change in changes:
            entries += undo_entries(change, workspace)
        try:
            self.sandbox.put(entries, self.since)
        except ExecFailed:
            return False
        except ExecServerDied:
            self.sandbox.restart_exec_server()
            return False
        return True

    def _list_workspace(self) -> Listing | None:
        try:
            return list_workspace(self.sandbox)
        except ExecFailed:
            return None
        except ExecServerDied:
            self.sandbox.restart_exec_server()
            return None

    def _hidden_files(self, check: Verify) -> list[str]:
        """Return the check's own files. Those in the workspace are relative to it."""
        hidden = []
        for path, source in self._files(check.files, check.trees):
            if source is None or (isinstance(source, Path) and source.is_dir()):
                continue
            hidden.append(path.removeprefix(f"{self.sandbox.place.workspace}/"))
        return hidden

    def _execute(self, check: Verify, changes: Sequence[Change]) -> _Execution:
        """Write the check's files, and run its command with a clean home and PATH."""
        hidden = self._hidden_files(check)
        touched = touched_by(changes, check, hidden)
        in_effect = set(touched) - replaced_by(hidden)
        swayed_by = [change for change in changes if change.name in in_effect]
        can_undo = all(change.original is not None for change in swayed_by if change.existed)
        score_paths = [self._absolute(path) for path in check.score_file]
        files = self._stale_files(hidden, score_paths)
        files += self._files(check.files, check.trees)

        output = _Tail()
        exit_code = None
        score_fields: dict[str, object] = {}
        try:
            self.sandbox.kill_processes()
            self._put(files, as_root=bool(check.user), writable=map(posixpath.dirname, score_paths))
            with self._as_root_if(bool(check.user)):
                clean = self.sandbox.clean_environment(self.env.get("PATH"), self.since)
                programs, all_bypassed = _changed_programs(check, clean)
                touched += programs
                can_undo = can_undo and all_bypassed
                exit_code = self._run(check.run, self._clean_env(clean), check.timeout_s, output)
                if score_paths and exit_code is not None:
                    score_fields = self._read_score_file(score_paths)
        except ExecFailed as error:
            output.add(f"It could not be run: {error}")
        except ExecServerDied:
            output.add("\nThe process that supervises it was killed.")
            self.sandbox.restart_exec_server()

        outcome = Verified(
            name=check.name,
            exit_code=exit_code,
            output=output.text,
            touched=self._storable_names(touched),
        )
        return _Execution(outcome.model_copy(update=score_fields), swayed_by if can_undo else None)

    def _stale_files(self, hidden: Sequence[str], score_paths: Sequence[str]) -> list[_File]:
        """List what must be removed before a command runs: score files and compiled tests."""
        # Python would trust a compiled file beside a test over the test itself.
        caches = set()
        for path in map(self._absolute, hidden):
            if path.endswith(".py"):
                caches.add(f"{posixpath.dirname(path)}/__pycache__")
        return [(path, None) for path in (*sorted(caches), *score_paths)]

    def _clean_env(self, clean: CleanEnvironment) -> dict[str, str]:
        agent_home = self.sandbox.place.home
        return {**self.env, "HOME": clean.home, "AGENT_HOME": agent_home, "PATH": clean.path}

    def _storable_names(self, names: Sequence[str]) -> tuple[str, ...]:
        storable = []
        for name in names[:MAX_TOUCHED]:
            storable.append(self.redact.text(name.encode(errors="replace").decode()[:200]))
        return tuple(storable)

    def _as_root_if(self, condition: bool) -> AbstractContextManager[None]:
        if condition:
            return self.sandbox.as_root()
        return nullcontext()

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.sandbox.place.workspace, path))

    def _is_outside(self, path: str) -> bool:
        """Return whether an absolute path lies outside the workspace."""
        return not f"{path}/".startswith(f"{self.sandbox.place.workspace}/")

    def _files(self, texts: Mapping[str, str], trees: Mapping[str, Tree]) -> Iterator[_File]:
        """Yield what to write for a check's inline files and its frozen files and folders."""
        for written, tree in sorted(trees.items()):
            path = self._absolute(written)
            frozen = self.inputs / tree.digest
            holds_workspace = self.sandbox.place.workspace.startswith(f"{path}/")
            if self._is_outside(path) and not holds_workspace:
                yield path, None
            yield path, frozen / tree.file
            if not tree.file:
                for name, file in folder_files(frozen).items():
                    yield f"{path}/{name}", file
        for written, text in texts.items():
            yield self._absolute(written), text

    def _put(self, files: Sequence[_File], as_root: bool, writable: Iterable[str] = ()) -> None:
        """Write files into the sandbox, always as root where they lie outside the workspace.

        Anyone can write in a `writable` folder that this creates.
        """
        folders = list(writable)
        if any(self._is_outside(path) for path, _ in files):
            with self.sandbox.as_root():
                self.sandbox.put(self._entries(files, folders, outside=True), self.since)
        with self._as_root_if(as_root):
            self.sandbox.put(self._entries(files, folders, outside=False), self.since)

    def _entries(
        self, files: Sequence[_File], folders: Sequence[str], outside: bool
    ) -> Iterator[Entry]:
        """Yield the entries for the paths that lie outside the workspace, or else inside it."""
        for folder in folders:
            if self._is_outside(folder) == outside:
                yield Entry("folder", folder, 0o777)
        for path, source in files:
            if self._is_outside(path) != outside:
                continue
            if source is None:
                yield Entry("absent", path)
            elif isinstance(source, str):
                yield Entry.file(path, source.encode())
            else:
                yield from entries_of({path: source})

    def _run(
        self, command: str, env: Mapping[str, str], timeout_s: float, output: _Tail
    ) -> int | None:
        """Run a command and return its exit code, or None if we had to stop it."""
        sandbox = self.sandbox
        deadline = awake_time() + timeout_s
        sandbox.disk.renew()
        write = self.redact.stream(output.write)
        exit_code = sandbox.run(
            ["/bin/sh", "-c", command],
            env=env,
            stdout=write,
            stderr=write,
            stop=lambda: awake_time() > deadline or sandbox.disk.full,
        )
        timed_out = awake_time() > deadline
        write(b"")  # An empty chunk flushes the redactor.
        sandbox.kill_processes()
        if timed_out:
            output.add(f"\nStopped after {timeout_s:g} s.")
            return None
        if sandbox.disk.full:
            output.add(f"\nStopped after writing {sandbox.disk.limit_mb} MB.")
            return None
        return exit_code

    def _read_score_file(self, paths: Sequence[str]) -> dict[str, object]:
        """Return the fields of `Verified` for the first of the score files that exists."""
        contents = self.sandbox.read(paths, MAX_SCORE_BYTES)
        existing = [path for path in paths if path in contents]
        if not existing:
            return {"unread": f"It left no ordinary file of scores at {' or '.join(paths)}."}
        path = existing[0]
        scores = read_scores(contents[path])
        if scores is None:
            return {"unread": f"{path} holds neither a number nor a JSON object of numbers."}
        if isinstance(scores, float):
            return {"number": scores}
        numbers = {check_name(self.redact.text(name)): value for name, value in scores.items()}
        return {"numbers": numbers}


def _changed_programs(check: Verify, clean: CleanEnvironment) -> tuple[list[str], bool]:
    """Return the agent's programs that the command may use, and whether PATH avoids them all.

    A program that hid an older one does not run. Any other cannot be put back as it was.
    """
    words = command_words(check)
    paths = []
    all_bypassed = True
    for name, path in clean.programs.items():
        if name in clean.hiding:
            paths.append(path)
        elif name in words:
            paths.append(path)
            all_bypassed = False
    return paths, all_bypassed


def _may_have_gained(check: Verify, outcome: Verified) -> bool:
    """Return whether changed tests could have made the outcome better than it should be."""
    if outcome.exit_code is None:
        return False
    if check.score_file:
        return True
    passed = outcome.exit_code == 0
    return passed == (check.better == "higher")
