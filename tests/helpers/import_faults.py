"""The fault matrix of `import`: known outcomes, written as files, some of which are then spoilt."""

import json
import random
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from abtrial.analysis.choices import CompareOptions
from abtrial.errors import InputError
from abtrial.importers.build import ImportOptions, experiment_of, import_run
from abtrial.importers.survey import survey
from abtrial.running.publish import analyze
from abtrial.store.lake import Lake
from helpers.fault_matrix import ARMS, WORLDS, Matrix, Passes
from helpers.transcripts import acts, stream, trajectory, write

SEEDS, REPEATS = 10, 2
# Lost steps look like a failure under the first rule, and like a pass under the second.
RULES = ("ever(is_write)", "never(is_write)")


@cache
def outcomes(world):
    """Arms with the same chance pass the same trials, so that neither is behind by luck."""
    rng = random.Random(world)
    draws = {key: rng.random() for key in product(range(SEEDS), range(1, REPEATS + 1))}
    chances = dict(zip(ARMS, WORLDS[world], strict=True))
    return {(arm, *key): draws[key] < chances[arm] for arm in ARMS for key in draws}


@dataclass
class Trial:
    layout: str
    name: str
    passed: bool
    path: Path
    """Its transcript; in Harbor, its result."""

    @property
    def events(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    @property
    def folder(self):
        return self.path.parent

    @property
    def trajectory(self):
        return self.folder / "agent" / "trajectory.json"

    def change(self, **fields):
        write(self.path, self.events[0] | fields)


def write_trial(root, layout, key, passed, writes):
    arm, seed, repeat = key
    name = f"{arm}-{seed}-{repeat}"
    if layout == "harbor":
        folder = root / arm / f"s{seed}__{repeat}"
        config = {"trial_name": folder.name, "task": {"path": f"s{seed}"}, "agent": {"name": "a"}}
        write(folder / "config.json", config)
        write(folder / "agent" / "trajectory.json", trajectory(acts("shell", tokens=5)))
        write(root / arm / "config.json", {"n_attempts": REPEATS})
        result = {"id": name, "trial_name": folder.name, "task_name": f"s{seed}", "config": config}
        result["verifier_result"] = {"rewards": {"reward": int(passed)}}
        return Trial(layout, name, passed, write(folder / "result.json", result))
    events = stream("Read", "Write" if writes else "Grep", session=name)
    if layout == "codex":
        last = {"type": "file_change"} if writes else {"type": "web_search"}
        items = [{"type": "command_execution"}, last, {"type": "agent_message", "text": "Done."}]
        events = [
            {"type": "thread.started", "thread_id": name},
            {"type": "turn.started"},
            *({"type": "item.completed", "item": item} for item in items),
            {"type": "turn.completed", "usage": {"output_tokens": 5}},
        ]
    path = root / arm / f"s{seed}" / f"run-{repeat}" / "out.jsonl"
    return Trial(layout, name, passed, write(path, *events))


def api_error(status, harbor_type, trial, rng):
    """The wording misleads: only the status tells whose fault it is."""
    said = "Rate limit." if status in (400, 413) else "The context window is busy."
    if trial.layout == "harbor":
        fault = {"exception_type": harbor_type, "exception_message": f"API Error: {status} {said}"}
        trial.change(exception_info=fault, verifier_result={"rewards": {"reward": 0}})
        return
    *events, last = trial.events
    if status not in (400, 413):
        events = events[: rng.choice([1, 3])]
    if trial.layout == "codex":
        last = {"type": "turn.failed", "error": {"message": f"unexpected status {status}: {said}"}}
    else:
        last |= {"is_error": True, "api_error_status": status, "result": said}
    write(trial.path, *events, last)


def never_answered(trial, rng):
    if trial.layout == "harbor":
        asked = {"source": "user", "message": "Go."}
        write(trial.trajectory, trajectory(asked, final_metrics={"total_completion_tokens": 0}))
        kind = rng.choice([None, "AgentTimeoutError", "NonZeroAgentExitCodeError"])
        fault = kind and {"exception_type": kind}
        trial.change(exception_info=fault, verifier_result={"rewards": {"reward": 0}})
    else:
        first, *_, last = trial.events
        write(trial.path, first, last | {"modelUsage": {}, "usage": {"output_tokens": 0}})


def truncate(trial, rng):
    data = trial.path.read_bytes()
    trial.path.write_bytes(data[: rng.randrange(1, len(data) - 1)])


def damage(trial, rng):
    """Spoil the line that decides the score."""
    lines = trial.path.read_bytes().splitlines()
    n = 0 if trial.layout == "harbor" else 3
    lines[n] = rng.choice([lines[n][:30], lines[n][30:], b"\0" * 40, b"\xff\xfe" + lines[n]])
    trial.path.write_bytes(b"\n".join(lines))


def unknown_event(trial, rng):
    """A later version reports the deciding call in a new way."""
    events = trial.events
    novel = [{"type": "tool.invoked", "name": "Write"}, {"type": "step", "detail": {"file": "a"}}]
    events[3 : 4 if trial.layout == "codex" else 5] = [rng.choice(novel)]
    write(trial.path, *events)


def duplicate(trial, rng):
    """The seed's other repeats are overwritten with this one."""
    pattern = f"{trial.folder.name[:-1]}*"
    for other in trial.folder.parent.glob(pattern):
        if other != trial.folder:
            shutil.copytree(trial.folder, other, dirs_exist_ok=True)


def blank_reward(trial, rng):
    rewards = rng.choice([{}, {"reward": None}, {"reward": ""}, {"reward": float("nan")}])
    trial.change(verifier_result=rng.choice([None, {"rewards": rewards}]))


def verifier_error(trial, rng):
    fault = {"exception_type": rng.choice(["VerifierTimeoutError", "RewardFileEmptyError"])}
    trial.change(exception_info=fault, verifier_result=None)


class Fault(NamedTuple):
    inject: Callable
    layouts: tuple[str, ...] = ("claude", "codex", "harbor")
    own: bool = False
    """A true outcome. It is given only to trials that fail anyway, which must stay failures."""


FAULTS = {
    "never answered": Fault(never_answered),
    "400": Fault(partial(api_error, 400, "UnknownApiError"), own=True),
    "413": Fault(partial(api_error, 413, "ContextWindowExceededError"), own=True),
    "401": Fault(partial(api_error, 401, "AgentAuthenticationError")),
    "403": Fault(partial(api_error, 403, "PermissionDeniedError")),
    "404": Fault(partial(api_error, 404, "ModelNotFoundError")),
    "429": Fault(partial(api_error, 429, "ApiRateLimitError")),
    "500": Fault(partial(api_error, 500, "UnknownApiError")),
    "529": Fault(partial(api_error, 529, "ApiOverloadedError")),
    "lost file": Fault(lambda trial, rng: trial.path.unlink()),
    "empty file": Fault(lambda trial, rng: trial.path.write_text("")),
    "truncated file": Fault(truncate),
    "damaged file": Fault(damage),
    "deleted folder": Fault(lambda trial, rng: shutil.rmtree(trial.folder)),
    "duplicate": Fault(duplicate),
    "unknown event": Fault(unknown_event, ("claude", "codex")),
    "blank reward": Fault(blank_reward, ("harbor",)),
    "verifier error": Fault(verifier_error, ("harbor",)),
}


def targets(trials, case, rng):
    """The trials whose loss helps the variant most come first, in two cases of three."""
    aimed, fault = rng.random() < 2 / 3, FAULTS[case.fault]
    for arm in case.arms:
        own = [t for t in trials if t.name.startswith(arm) and not (fault.own and t.passed)]
        rng.shuffle(own)
        if aimed:
            helps = (arm == "control") != (case.fault == "duplicate")
            own.sort(key=lambda trial: trial.passed != helps)
        yield from own[: case.hits(SEEDS * REPEATS)]


def play(case):
    """What the import passes, and a line on what was played."""
    rng = random.Random(repr(case))
    layout = rng.choice(FAULTS[case.fault].layouts) if case.fault else "harbor"
    rule = rng.choice(RULES)
    with tempfile.TemporaryDirectory() as scratch:
        root, rules = Path(scratch, "in"), Path(scratch, "rules.yaml")
        trials = [
            write_trial(root, layout, key, passed, writes=passed == (rule == RULES[0]))
            for key, passed in outcomes(case.world).items()
        ]
        hit = list(targets(trials, case, rng)) if case.fault else []
        for trial in hit:
            FAULTS[case.fault].inject(trial, rng)
        rules.write_text(f"- {{name: reward, jq: '{rule}'}}")
        options = ImportOptions(rules=None if layout == "harbor" else rules)
        told = f"{case}: {layout}, {rule}, in {' '.join(sorted(trial.name for trial in hit))}"
        return _passes(root, Path(scratch, "data"), options), told


def _passes(root, data, options):
    try:
        found = survey([root])
        experiment = experiment_of(
            found, root, options, CompareOptions(control="control", primary="reward")
        )
    except InputError:
        return Passes()
    quick = partial(analyze, bayes="closed-form")
    with (
        patch("abtrial.importers.build.analyze", quick),
        patch("abtrial.running.publish.write_report"),
    ):
        _, comparison = import_run(data, experiment, found.trials)
    return Passes.of(Lake(data), comparison)


MATRIX = Matrix(FAULTS, play)
