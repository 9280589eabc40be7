"""Opening a trial's environment again, with the agent's changes and without a model or a key."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath

from abtrial.agents.agent import AGENTS
from abtrial.errors import InputError, RunStopped
from abtrial.files.patch import patches
from abtrial.model.results import TrialRow
from abtrial.report.show import find_trial
from abtrial.sandbox.layout import Recipe, workspace_files
from abtrial.sandbox.relay import SandboxLost
from abtrial.sandbox.session import (
    SANDBOXES,
    Entry,
    ExecFailed,
    ExecServerDied,
    SandboxSession,
    entries_of,
)
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.text import some
from abtrial.trial.collect import MAX_DIFF_FILES, MAX_DIFF_MB
from abtrial.trial.saved import current_run

SHELL = ("sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")


def open_shell(
    data: Path, wanted: str, command: Sequence[str], notify: Callable[[str], object]
) -> int:
    """Run the command, or a shell, and give its exit code. The sandbox then goes."""
    run_id, trial_id = find_trial(data, wanted)
    lake, folder = Lake(data), RunFolder(data, run_id)
    run = current_run(lake, run_id)
    row = next(lake.rows(TrialRow, run_id, trial_id=trial_id))
    if run.imported or not folder.exists:
        why = "was imported" if run.imported else f"has lost its folder {folder.path}"
        raise InputError(f"Run {run_id} {why}, so its environment is unknown. Try `abtrial show`.")
    experiment = run.experiment
    variant = experiment.variant_on(row.variant, row.seed)
    program = AGENTS.find(variant.agent).program_for(variant)
    recipe = replace(Recipe.of(experiment, row.variant, row.seed, program), trial=trial_id)
    layers = (tree.digest for tree in (variant.workspace, variant.overlay) if tree)
    kind = SANDBOXES.find(run.sandbox)
    try:
        with (
            closing(kind(folder.inputs, run_id, experiment.limits)) as sandbox,
            sandbox.open(recipe, socket.socket.close) as box,
        ):
            if not box.enter:
                raise InputError(f"The {run.sandbox} sandbox has no shell. Try `abtrial show`.")
            box.put(entries_of(recipe.late(folder.inputs, box.place.workspace, box.place.plugins)))
            if missed := _restore(box, row.diff, workspace_files(layers, folder.inputs)):
                notify(f"The run kept too little to restore the agent's changes to {some(missed)}.")
            if row.diff.endswith(" more files differ\n"):
                notify(f"Only the first {MAX_DIFF_FILES:,} changed files were kept.")
            if (row.image or "") != box.image:
                notify("The image has been built again since the trial, so it may differ.")
            notify(f"In the {run.sandbox} sandbox of {trial_id}. Nothing done here is kept.")
            env = {"LANG": "C.UTF-8", "TERM": os.environ.get("TERM", "dumb"), **variant.env}
            # Through `sh`, so that a missing program ends alike in every sandbox.
            return box.enter(("sh", "-c", 'exec "$@"', "sh", *command) if command else SHELL, env)
    except (SandboxLost, ExecServerDied, ExecFailed) as error:
        raise RunStopped(f"The sandbox failed: {error}. Try `abtrial doctor`.") from None


def _restore(box: SandboxSession, diff: str, frozen: Mapping[str, Path]) -> list[str]:
    """Apply the diff. Gives the files that it could not restore."""
    root, missed = box.place.workspace, []
    changed = list(patches(diff))
    wanted = [f"{root}/{patch.name}" for patch in changed if patch.existed and patch.kept]
    before = box.read(wanted, 2 * MAX_DIFF_MB << 20)

    def entries() -> Iterator[Entry]:
        for patch in sorted(changed, key=lambda patch: patch.exists):
            path = f"{root}/{patch.name}"
            old = before.get(path) if patch.existed else b""
            new = patch.applied_to(old) if patch.kept and old is not None else None
            if ".." in PurePosixPath(patch.name).parts or (patch.exists and new is None):
                missed.append(patch.name)
            elif not patch.exists or new is None:
                yield Entry("absent", path)
            else:
                source = frozen.get(patch.name)
                runs = os.access(source, os.X_OK) if source else new.startswith(b"#!")
                yield Entry.file(path, new, 0o755 if runs else 0o644)

    box.put(entries())
    return missed
