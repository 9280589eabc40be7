"""Stage 1: a fresh sandbox for a trial, from what one process holds for the whole run."""

import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

from abtrial.agents.agent import AGENTS
from abtrial.conversation.session import AgentSession
from abtrial.errors import AbtrialError
from abtrial.files.places import write_whole
from abtrial.gateway.gateway import Gateway
from abtrial.gateway.server import serve
from abtrial.gateway.session import ModelSession
from abtrial.gateway.token import RandomToken
from abtrial.model.experiment import Variant
from abtrial.model.fingerprint import fingerprint
from abtrial.model.run import Trial, plan_rounds
from abtrial.sandbox.layout import Recipe, workspace_files
from abtrial.sandbox.open_files import raise_open_file_limit
from abtrial.sandbox.relay import SandboxLost
from abtrial.sandbox.session import SANDBOXES, BuildFailed, ExecFailed, entries_of
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.trial.block import BlockBarrier
from abtrial.trial.collect import Listing, list_workspace
from abtrial.trial.produced import names_for_graders
from abtrial.trial.reuse import ReuseSource
from abtrial.trial.score import Scorer

INTERRUPTED = "The run was interrupted."

_workers: dict[RunFolder, "RunContext"] = {}
_opening = threading.Lock()


class RunContext:
    """Tasks get plain data and find their worker by the run's folder, so they can run anywhere."""

    def __init__(self, folder: RunFolder) -> None:
        raise_open_file_limit()
        self.folder, self.lake, self.run = folder, Lake(folder.data), folder.read()
        limits = self.run.experiment.limits
        self.slots = threading.Semaphore(self.run.experiment.most_at_once)
        self.aborted = False
        source = RunFolder(folder.data, self.run.reuse) if self.run.reuse else None
        self.earlier = ReuseSource.at(source) if source and source.exists else None
        self._listed = lru_cache(16)(lambda *digests: workspace_files(digests, folder.inputs))
        with ExitStack() as stack:
            self.gateway = stack.enter_context(Gateway(folder, self.run))
            self.block = BlockBarrier(self.gateway)
            self.scorer = stack.enter_context(Scorer(folder, self.run, self.gateway))
            self.sandbox = SANDBOXES.find(self.run.sandbox)(folder.inputs, folder.run_id, limits)
            stack.callback(self.sandbox.close)
            self._stack = stack.pop_all()

    @classmethod
    def of(cls, folder: RunFolder) -> "RunContext":
        with _opening:
            if folder not in _workers:
                _workers[folder] = cls(folder)
            return _workers[folder]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.abort()
        _workers.pop(self.folder, None)
        self._stack.close()

    def abort(self) -> None:
        """End the running trials now, and start no more. They count as interrupted."""
        self.aborted = True
        self.gateway.interrupt(INTERRUPTED)
        self.sandbox.close()

    def frozen_files(self, variant: Variant) -> dict[str, Path]:
        """Those of the workspace as a trial finds it, but for what `setup` did."""
        return self._listed(*(tree.digest for tree in (variant.workspace, variant.overlay) if tree))

    def recipe(self, variant: str, seed: str) -> Recipe:
        experiment = self.run.experiment
        chosen = experiment.variants[variant]
        return Recipe.of(experiment, variant, seed, AGENTS.find(chosen.agent).program_for(chosen))

    def reuse(self, trial: Trial) -> None:
        """Take the trial from the earlier run, if that has it."""
        if self.earlier and self.earlier.attempts_for(self.run, trial):
            with suppress(BuildFailed):  # provisioning it will say so
                image = self.sandbox.image(self.recipe(trial.variant, trial.seed))
                self.earlier.copy(self.run, trial, image, self.folder)

    def prepare(self) -> None:
        """Build the variants' environments now, and the seeds' own while trials already run."""
        experiment = self.run.experiment
        plain = [seed for seed in experiment.seeds if not self.recipe(experiment.control, seed).own]
        for variant in experiment.variants if plain else ():
            if not self.aborted:
                self.sandbox.prepare(self.recipe(variant, plain[0]))
        if len(plain) < len(experiment.seeds):
            threading.Thread(target=self._build_ahead, daemon=True).start()

    def _build_ahead(self) -> None:
        one_round = self.run.experiment.model_copy(update={"repeats": 1})
        for trial in plan_rounds(self.run.run_id, one_round)[0]:
            if not self.aborted and not self.folder.attempts(trial):
                with suppress(AbtrialError, OSError):  # the trial that needs it will say so
                    self.sandbox.prepare(self.recipe(trial.variant, trial.seed))


@dataclass(frozen=True)
class Provisioned:
    """An attempt that is ready to start."""

    trial: Trial
    session: AgentSession
    token: RandomToken
    started_at: datetime
    files_before: Listing
    names_before: set[str]
    """All the workspace's files, if the seed's graders look at which are new."""
    since: int
    """The box's clock before the agent began, if the seed has a `verify`."""
    resources: ExitStack
    """Leaving it destroys the sandbox."""


def provision(worker: RunContext, trial: Trial) -> Provisioned:
    folder, recipe = worker.folder.new_attempt(trial), worker.recipe(trial.variant, trial.seed)
    try:
        worker.sandbox.prepare(recipe)
    except BuildFailed as error:
        if not recipe.own:
            raise
        raise SandboxLost(str(error)) from None  # the other seeds go on
    started_at, recipe = datetime.now(UTC), replace(recipe, trial=trial.id)
    token = RandomToken()
    with ExitStack() as stack:
        model = stack.enter_context(closing(ModelSession(worker.gateway, trial, folder)))
        box = stack.enter_context(worker.sandbox.open(recipe, partial(serve, model, token)))
        try:
            late = recipe.late(worker.folder.inputs, box.place.workspace, box.place.plugins)
            box.put(entries_of(late))
            before = list_workspace(box)
            names = names_for_graders(box, worker.run.experiment.expectations.get(trial.seed))
            since = box.clock() if worker.run.experiment.seeds[trial.seed].verify else 0
        except ExecFailed as error:
            raise SandboxLost(f"the sandbox of {recipe.owner} is unusable: {error}") from None
        session = AgentSession(box, model, worker.gateway, folder)
        return Provisioned(trial, session, token, started_at, before, names, since, stack.pop_all())


def is_proven(folder: RunFolder, variant: str) -> bool:
    """Whether the variant has had a healthy trial."""
    return (folder.path / "proven" / fingerprint(variant)).exists()


def mark_proven(folder: RunFolder, variant: str) -> None:
    write_whole(folder.path / "proven" / fingerprint(variant), variant)
