"""Running a seed's `verify` commands where the agent cannot have prepared the ground."""

import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from abtrial.gateway.secrets import Redactor
from abtrial.model.checks import Verify, check_name
from abtrial.model.run import Verified
from abtrial.model.tree import Tree
from abtrial.sandbox.layout import folder_files
from abtrial.sandbox.pauses import awake_time
from abtrial.sandbox.session import Entry, ExecFailed, ExecServerDied, SandboxSession, entries_of
from abtrial.trial.collect import Change, Listing, list_workspace
from abtrial.trial.touched import added_tests, replaced_by, touched_by, undoing

MAX_SCORE_BYTES, MAX_NUMBERS, MAX_TOUCHED = 100_000, 50, 20


class _Execution(NamedTuple):
    """One run of a command."""

    outcome: Verified
    swayed_by: list[Change] | None
    """The agent's changes that could have swayed it. None if one of them cannot be undone."""


@dataclass(frozen=True)
class Verifier:
    """For a box whose agent has stopped."""

    box: SandboxSession
    env: Mapping[str, str]
    """The variant's variables."""
    inputs: Path
    since: int
    """The box's clock before the agent began."""
    redact: Redactor

    def verify(self, checks: Iterable[Verify], changes: Sequence[Change] = ()) -> list[Verified]:
        """Run each command once, and again with the tests restored if the agent changed them."""
        checks = list(checks)
        guarded = [check for check in checks if not check.edits_tests]
        left_by_agent = self._listing() if self._any_touched(guarded, changes) else None
        first: dict[str, _Execution] = {}
        for check in checks:
            if check.command not in first:
                first[check.command] = self._execute(check, changes)
        second = self._with_tests_restored(guarded, first, changes, left_by_agent)
        outcomes = []
        for check in checks:
            outcome = first[check.command].outcome
            update: dict[str, object] = {"name": check.name}
            if check.edits_tests:
                update["touched"] = ()
            elif outcome.touched and check.command in second:
                brief = {"name": check.name, "output": "", "touched": ()}
                update["restored"] = second[check.command].model_copy(update=brief)
            outcomes.append(outcome.model_copy(update=update))
        return outcomes

    def solve(self, check: Verify) -> Verified:
        """Run the check's solution as the agent would have run."""
        output = _Tail()
        try:
            self._put(list(self._entries({}, check.solution_files)), as_root=False)
            code = self._run(check.solution, self.env, check.timeout_s, output)
        except (ExecFailed, ExecServerDied) as error:
            output.add(f"It could not be run: {error}")
            code = None
        return Verified(name=check.name, exit_code=code, output=output.text)

    def _with_tests_restored(
        self,
        checks: Sequence[Verify],
        first: Mapping[str, _Execution],
        changes: Sequence[Change],
        left_by_agent: Listing | None,
    ) -> dict[str, Verified]:
        """Return each command's outcome on the original tests, where that can be known."""
        outcomes = {}
        due = {}
        undone: dict[str, Change] = {}
        for check in checks:
            outcome, swayed_by = first[check.command]
            if swayed_by == []:
                outcomes[check.command] = outcome
            elif swayed_by and _may_have_gained(check, outcome):
                due[check.command] = check
                undone |= {change.name: change for change in swayed_by}
        # The agent's new tests go too, since they may need what it changed in the old ones.
        if due and self._undo([*added_tests(changes, checks), *undone.values()], left_by_agent):
            for command, check in due.items():
                outcomes[command] = self._execute(check, ()).outcome
        return outcomes

    def _undo(self, changes: Sequence[Change], left_by_agent: Listing | None) -> bool:
        """Undo the changes, and remove the files that the commands made. Tell whether it worked."""
        workspace = self.box.place.workspace
        now = self._listing()
        if now is None or left_by_agent is None:
            return False
        entries = [Entry("absent", f"{workspace}/{n}") for n in now if n not in left_by_agent]
        for change in changes:
            entries += undoing(change, workspace)
        try:
            self.box.put(entries, self.since)
        except ExecFailed:
            return False
        except ExecServerDied:
            self.box.revive()
            return False
        return True

    def _listing(self) -> Listing | None:
        try:
            return list_workspace(self.box)
        except ExecFailed:
            return None
        except ExecServerDied:
            self.box.revive()
            return None

    def _any_touched(self, checks: Iterable[Verify], changes: Sequence[Change]) -> bool:
        return any(touched_by(changes, check, self._hidden(check)) for check in checks)

    def _hidden(self, check: Verify) -> list[str]:
        """Return the check's own files. Those in the workspace are relative to it."""
        hidden = []
        for path, source in self._entries(check.files, check.trees):
            if isinstance(source, str) or _is_file(source):
                hidden.append(path.removeprefix(f"{self.box.place.workspace}/"))
        return hidden

    def _execute(self, check: Verify, changes: Sequence[Change]) -> _Execution:
        box = self.box
        output = _Tail()
        entries = list(self._entries(check.files, check.trees))
        hidden = self._hidden(check)
        files = [self._path(name) for name in hidden]
        touched = touched_by(changes, check, hidden)
        in_effect = set(touched) - replaced_by(hidden)
        swayed_by = [change for change in changes if change.name in in_effect]
        can_undo = all(change.original is not None for change in swayed_by if change.existed)
        scores = [self._path(path) for path in check.score_file]
        # Python would trust a compiled file beside a test over the test itself.
        caches = {f"{posixpath.dirname(p)}/__pycache__" for p in files if p.endswith(".py")}
        entries = [*((path, None) for path in (*sorted(caches), *scores)), *entries]
        code, read = None, {}
        try:
            box.sweep()
            self._put(entries, bool(check.user), writable=map(posixpath.dirname, scores))
            with box.as_root() if check.user else nullcontext():
                shelter = box.shelter(self.env.get("PATH"), self.since)
                words = {*re.findall(r"[\w.+-]+", check.run), *shelter.hiding}
                touched += [path for name, path in shelter.programs.items() if name in words]
                # A program that hid an older one does not run. Any other cannot be put back.
                if (words & shelter.programs.keys()) - set(shelter.hiding):
                    can_undo = False
                homes = {"HOME": shelter.home, "AGENT_HOME": box.place.home}
                env = {**self.env, **homes, "PATH": shelter.path}
                code = self._run(check.run, env, check.timeout_s, output)
                if scores and code is not None:
                    read = self._numbers(scores)
        except ExecFailed as error:
            output.add(f"It could not be run: {error}")
        except ExecServerDied:
            output.add("\nThe process that supervises it was killed.")
            box.revive()
        names = [name.encode(errors="replace").decode()[:200] for name in touched[:MAX_TOUCHED]]
        outcome = Verified(
            name=check.name,
            exit_code=code,
            output=output.text,
            touched=tuple(map(self.redact.text, names)),
        )
        return _Execution(outcome.model_copy(update=read), swayed_by if can_undo else None)

    def _path(self, written: str) -> str:
        return posixpath.normpath(posixpath.join(self.box.place.workspace, written))

    def _is_outside(self, path: str) -> bool:
        return not f"{path}/".startswith(f"{self.box.place.workspace}/")

    def _entries(
        self, texts: Mapping[str, str], trees: Mapping[str, Tree]
    ) -> Iterator[tuple[str, str | Path | None]]:
        """Paths in the box, each with its text or frozen file, or `None` to remove it."""
        for written, tree in sorted(trees.items()):
            path, frozen = self._path(written), self.inputs / tree.digest
            holds_workspace = self.box.place.workspace.startswith(f"{path}/")
            if self._is_outside(path) and not holds_workspace:
                yield path, None
            yield path, frozen / tree.file
            if not tree.file:
                yield from ((f"{path}/{name}", file) for name, file in folder_files(frozen).items())
        yield from ((self._path(written), text) for written, text in texts.items())

    def _put(
        self,
        entries: Sequence[tuple[str, str | Path | None]],
        as_root: bool,
        writable: Iterable[str] = (),
    ) -> None:
        """Outside the workspace root does it. Anyone can write in a new `writable` folder."""
        folders = list(writable)

        def orders(outside: bool) -> Iterator[Entry]:
            for folder in folders:
                if self._is_outside(folder) == outside:
                    yield Entry("folder", folder, 0o777)
            for path, source in entries:
                if self._is_outside(path) != outside:
                    continue
                if source is None:
                    yield Entry("absent", path)
                elif isinstance(source, str):
                    yield Entry.file(path, source.encode())
                else:
                    yield from entries_of({path: source})

        if any(self._is_outside(path) for path, _ in entries):
            with self.box.as_root():
                self.box.put(orders(outside=True), self.since)
        with self.box.as_root() if as_root else nullcontext():
            self.box.put(orders(outside=False), self.since)

    def _run(
        self, command: str, env: Mapping[str, str], timeout_s: float, output: "_Tail"
    ) -> int | None:
        """The exit code, or `None` if we had to stop it."""
        box, due = self.box, awake_time() + timeout_s
        box.disk.renew()
        sink = self.redact.stream(output.write)
        code = box.run(
            ["/bin/sh", "-c", command],
            env=env,
            stdout=sink,
            stderr=sink,
            stop=lambda: awake_time() > due or box.disk.full,
        )
        late = awake_time() > due
        sink(b"")
        box.sweep()
        if late:
            output.add(f"\nStopped after {timeout_s:g} s.")
        elif box.disk.full:
            output.add(f"\nStopped after writing {box.disk.limit_mb} MB.")
        return None if late or box.disk.full else code

    def _numbers(self, paths: Sequence[str]) -> dict[str, object]:
        """The fields of `Verified` for the first of the score files that exists."""
        found = self.box.read(paths, MAX_SCORE_BYTES)
        path = next((path for path in paths if path in found), None)
        if path is None:
            return {"unread": f"It left no ordinary file of scores at {' or '.join(paths)}."}
        content = read_scores(found[path])
        if content is None:
            return {"unread": f"{path} holds neither a number nor a JSON object of numbers."}
        if isinstance(content, float):
            return {"number": content}
        return {"numbers": {check_name(self.redact.text(k)): v for k, v in content.items()}}


def _may_have_gained(check: Verify, outcome: Verified) -> bool:
    """Tell whether changed tests could have made the outcome better than it should be."""
    if outcome.exit_code is None:
        return False
    return bool(check.score_file) or (outcome.exit_code == 0) == (check.better == "higher")


def read_scores(content: bytes) -> float | dict[str, float] | None:
    """A finite number, or the finite numbers of a JSON object. True and false are 1 and 0."""
    with suppress(ValueError, RecursionError):
        text = content.decode("utf-8-sig").strip()
        if not text.startswith("{"):
            return _number(float(text))
        named = {
            name: number
            for name, value in json.loads(text).items()
            if (number := _number(value)) is not None and name.isprintable() and check_name(name)
        }
        return named if 0 < len(named) <= MAX_NUMBERS else None
    return None


def _number(value: object) -> float | None:
    if isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value):
        return float(value)
    return None


def _is_file(source: Path | None) -> bool:
    return source is not None and not source.is_dir()


class _Tail:
    """The end of a command's output."""

    def __init__(self) -> None:
        self._kept = bytearray()

    def write(self, chunk: bytes) -> None:
        self._kept.extend(chunk)
        del self._kept[:-8000]

    def add(self, text: str) -> None:
        self.write(text.encode(errors="replace"))

    @property
    def text(self) -> str:
        return self._kept.decode(errors="replace")
