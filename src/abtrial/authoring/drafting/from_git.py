"""Validated seeds from the commits that changed both code and tests."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from abtrial.authoring.drafting import later_code, messages
from abtrial.authoring.drafting.commits import Fix, Repository, find_fixes
from abtrial.authoring.drafting.drafts import (
    Drafted,
    Outcome,
    Skip,
    Skipped,
    publish,
    seed_text,
    slug,
    writing_to,
)
from abtrial.authoring.validate import TIMES, Finding, Tried, finding_of, idle_worker, try_seed
from abtrial.errors import InputError
from abtrial.files.git import git, is_remote
from abtrial.files.text import missing
from abtrial.loading.experiment import load
from abtrial.model.checks import Verify
from abtrial.model.experiment import DEFAULT_SANDBOX
from abtrial.sandbox.session import SANDBOXES
from abtrial.scoring.verify import missing_programs

GIVE_UP_AFTER = 8
"""Commits whose tests fail with their own change, before any has passed."""

_REASONS: dict[Finding, str] = {
    "always_passes": "the tests pass without the change",
    "cannot_pass": "the tests fail with the change",
    "broken": "the tests or the set-up could not run",
    "flaky": "the tests flake",
}
_HOPELESS = (_REASONS["cannot_pass"], _REASONS["broken"])


@dataclass(frozen=True)
class GitOptions:
    """The flags of `abtrial seeds from-git`."""

    test: str
    image: str | None
    setup: Sequence[str]
    history: bool
    ref: str
    test_files: Sequence[str]
    limit: int
    max_lines: int
    timeout_s: int
    sandbox: str | None


def from_git(
    address: str, out: Path, options: GitOptions, progress: Callable[[str], object]
) -> Iterator[Outcome]:
    """Write a seed for each commit that validates, newest first, and yield what came of all."""
    with _opened(address) as repository, writing_to(out):
        origin = (
            address if is_remote(address) else os.path.relpath(repository.folder, out.resolve())
        )
        commits, made, failed = repository.log(options.ref), 0, 0
        for fix in find_fixes(repository, commits, options.test_files, options.max_lines):
            outcome: Outcome
            if isinstance(fix, Skipped):
                outcome = fix
            elif earlier := next(out.glob(f"[!.]*-{fix.commit.short}.md"), None):
                outcome = Drafted(fix.commit.title, earlier, new=False)
            else:
                progress(fix.commit.title)
                try:
                    outcome = _draft(repository, origin, fix, out, options)
                except Skip as skip:
                    outcome = Skipped(fix.commit.title, *skip.args)
            yield outcome
            if isinstance(outcome, Drafted):
                made += 1
            elif outcome.reason in _HOPELESS:
                failed += 1
            if made == options.limit:
                return
            if failed == GIVE_UP_AFTER and not made:
                raise InputError(
                    f"The tests of {failed} commits fail with their own change, and none passes. "
                    "Check --test, and give the tests what they need with --image or --setup."
                )


@contextmanager
def _opened(address: str) -> Iterator[Repository]:
    if is_remote(address):
        with tempfile.TemporaryDirectory(prefix="abtrial-git-") as clone:
            git(Path(clone), "clone", "--quiet", "--bare", "--", address, ".")
            yield Repository(Path(clone))
    elif Path(address).is_dir():
        yield Repository(Path(address).resolve())
    else:
        raise InputError(missing(Path(address)))


def _draft(
    repository: Repository, origin: str, fix: Fix, out: Path, options: GitOptions
) -> Drafted:
    """The seed's folder comes first. Its file, which makes it a seed, is named only once valid."""
    if "{tests}" in options.test and not fix.runnable:
        raise Skip("no test change", "it changed only the tests' helpers or data")
    name = f"{slug(messages.description(fix.commit.message))}-{fix.commit.short}"
    folder, draft = out / name, out / f".{name}.md"
    review = messages.review(repository, fix)
    workspace = {"git": origin, "ref": fix.commit.parents[0], "history": options.history}
    environment = {"workspace": workspace, "image": options.image, "setup": list(options.setup)}
    verify = {
        "run": options.test.replace("{tests}", shlex.join(fix.runnable)),
        "timeout_s": options.timeout_s,
        "files": {".": f"{name}/hidden"},
        "solution": "git apply --whitespace=nowarn .fix.patch && rm .fix.patch",
        "solution_files": {".fix.patch": f"{name}/fix.patch"},
    }
    front = {
        "commit": fix.commit.short,
        "review": review,
        "environment": {key: value for key, value in environment.items() if value},
        "verify": verify,
    }
    if folder.exists() and not draft.exists():
        raise Skip("name taken", f"{folder} exists")
    try:
        draft.write_text(seed_text(front, messages.prompt_of(fix)), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted call left
        _write_files(repository, fix, folder)
        _require_valid(repository, fix, draft, options.sandbox or DEFAULT_SANDBOX)
        publish(draft, out / f"{name}.md")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        draft.unlink(missing_ok=True)
        raise
    return Drafted(fix.commit.title, out / f"{name}.md", tuple(review))


def _write_files(repository: Repository, fix: Fix, folder: Path) -> None:
    for change in fix.tests:
        if not change.deleted:
            file = folder / "hidden" / change.path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(repository.content(change))
            file.chmod(int(change.mode[-3:], 8))
    (folder / "fix.patch").write_bytes(fix.patch)


def _require_valid(repository: Repository, fix: Fix, draft: Path, sandbox: str) -> None:
    """Most commits that are no good show it at the first try, so the second waits for that."""
    with tempfile.TemporaryDirectory(prefix="abtrial-") as scratch:
        file = Path(scratch, "experiment.yaml")
        idle = {"idle": {"agent": "command", "command": ["true"]}}
        keys = {"seeds": str(draft.resolve()), "variants": idle, "sandbox": sandbox}
        file.write_text(json.dumps(keys))
        experiment = load(file)
        [seed] = experiment.seeds.values()
        untouched: list[Tried] = []
        solved: list[Tried] = []
        with idle_worker(experiment, lambda _: None) as worker, ThreadPoolExecutor(2) as pool:
            for _ in range(TIMES):
                before, after = pool.map(lambda solve: try_seed(worker, seed, solve), (False, True))
                untouched.append(before)
                solved.append(after)
                if reason := _REASONS.get(finding_of(seed.verify, untouched, solved)):
                    last = after.output.strip().rpartition("\n")[2][:200]
                    if lacking := missing_programs(after.output):
                        last = f"`{lacking[-1]}` is not installed"
                    raise Skip(reason, last if reason in _HOPELESS else "")
            search = later_code.search_command(
                repository, fix, SANDBOXES.find(sandbox).takes_images
            )
            searched = try_seed(
                worker, seed.model_copy(update={"verify": (Verify(run=search),)}), False
            )
    if found := later_code.found_in(searched.output):
        raise Skip("the sandbox already holds the change", found)
