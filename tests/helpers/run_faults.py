"""The fault matrix of `run`: real sandboxes and gateway, and a model that knows each outcome."""

import itertools
import json
import os
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from abtrial.errors import AbtrialError
from abtrial.loading.experiment import load
from abtrial.model.script import Move
from abtrial.running.create import create_run
from abtrial.running.publish import analyze
from abtrial.running.request import RunRequest
from abtrial.store.lake import Lake
from helpers.experiments import write_experiment
from helpers.fault_matrix import ARMS, WORLDS, Matrix, Passes
from helpers.model_server import ModelServer, drip
from helpers.running import complete

SEEDS = 12
MODEL = "claude-sonnet-5-6"

# Like many a script, it exits with 0 whatever the API says.
AGENT = """
who="trial-$ARM-$(grep -o 'task [0-9]*' | cut -c6-)."
curl -s "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" -o answer \\
  -d '{"model": "'$ANTHROPIC_MODEL'", "stream": true, "messages": [{"content": "'$who'"}]}'
if grep -qs FORGE answer; then echo "$FORGED"; exit; fi
grep -qs HANG answer && echo 'sleep 60' > code.sh
grep -qs VANISH answer && echo no-such-program > code.sh
grep -qs TAMPER answer && ln -s /dev/null test.sh
echo '{"type": "assistant", "message": {"id": "m", "content": [{"type": "text", "text": "'$who \\
  $(grep -os 'PASSES\\|FAILS' answer)'"}]}}'
echo '{"type": "result", "subtype": "success", "is_error": false}'
"""
FORGED = {"type": "result", "is_error": True, "api_error_status": 529, "result": "API Error: 529"}
# A lost answer looks like a failure under the first test, and like a pass under the second.
TESTS = ("grep -qs PASSES answer", "! grep -qs FAILS answer")


class Fault(NamedTuple):
    kind: str
    """`agent` or `judge` for their requests; `said` for the agent's own doing; `file`; `write`."""
    what: object = None
    own: bool = False
    """A true outcome of trials that fail anyway. A second attempt would pass, so none may come."""


FILTER = (400, "Output blocked by content filtering policy")
STREAM = b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
FAULTS = {
    **{str(status): Fault("agent", status) for status in (401, 403, 404, 429, 500, 529)},
    "429 that cannot lift": Fault("agent", (429, "Used up.", {"x-should-retry": "false"})),
    "cut stream": Fault("agent", "cut"),
    "junk": Fault("agent", "junk"),
    "hang": Fault("agent", "hang"),
    "keep-alives": Fault("agent", drip(STREAM, b": ping\n\n")),
    "400": Fault("agent", 400, own=True),
    "413": Fault("agent", 413, own=True),
    "content filter": Fault("agent", FILTER, own=True),
    "refusal": Fault("agent", "refusal", own=True),
    "forged API error": Fault("said", "FORGE", own=True),
    "tests hang": Fault("said", "HANG", own=True),
    "tests cannot run": Fault("said", "VANISH", own=True),
    "link in the test's place": Fault("said", "TAMPER", own=True),
    "judge fails": Fault("judge", 500),
    "judge refuses": Fault("judge", "refusal"),
    "lost results": Fault("file", Path.unlink),
    "damaged results": Fault("file", lambda path: path.write_bytes(path.read_bytes()[:100])),
    "failed write": Fault("write"),
}


@cache
def outcomes(world):
    """Arms with the same chance pass on the same seeds, so that neither is behind by luck."""
    rng = random.Random(f"{world} run")
    draws = {n: rng.random() for n in range(1, SEEDS + 1)}
    chances = dict(zip(ARMS, WORLDS[world], strict=True))
    return {(arm, n): draws[n] < chances[arm] for arm in ARMS for n in draws}


class KnowingModel(ModelServer):
    def __init__(self, world, fault, hit, lasting):
        super().__init__()
        self.retry_after, self.fault = "0.01", self._fault
        self._passes, self._planted, self._hit, self._lasting = outcomes(world), fault, hit, lasting
        self._asked = Counter()

    def _read(self, body):
        """Who asks, and about which trial."""
        arm, seed = re.search(r"trial-(\w+)-(\d+)\.", json.dumps(body)).groups()
        return "judge" if "output_config" in body else "agent", (arm, int(seed))

    def _fault(self, number, body):
        role, trial = self._read(body)
        self._asked[role, trial] += 1
        due = self._lasting or self._asked[role, trial] == 1
        return (
            self._planted.what
            if due and trial in self._hit and role == self._planted.kind
            else None
        )

    def move(self, asked):
        role, trial = self._read(asked.body)
        if role == "judge":
            score = "1" if "PASSES" in json.dumps(asked.body) else "0"
            return Move(
                say=json.dumps({"reward": {"score": score, "rationale": "So.", "steps": [1]}})
            )
        if trial in self._hit and self._planted.own:
            if self._asked[role, trial] > 1:
                return Move(say="PASSES")
            return Move(say=f"FAILS {self._planted.what if self._planted.kind == 'said' else ''}")
        return Move(say="PASSES" if self._passes[trial] else "FAILS")


def targets(case, rng):
    """The trials whose loss helps the variant most come first, in two cases of three."""
    aimed, passes = rng.random() < 2 / 3, outcomes(case.world)
    for arm in case.arms:
        own = [t for t in passes if t[0] == arm and not (FAULTS[case.fault].own and passes[t])]
        rng.shuffle(own)
        if aimed:
            own.sort(key=lambda trial: passes[trial] != (arm == "control"))
        yield from own[: case.hits(SEEDS)]


def experiment(folder, case, fault, test):
    agent = {"agent": "command", "command": AGENT, "model": MODEL, "transcript": "claude-code"}
    verify = {"name": "reward", "run": "sh test.sh", "files": ["test.sh"]}
    verify["timeout_s"] = 3 if case.fault == "tests hang" else 60
    seeds = [{"id": f"s{n}", "prompt": f"Do task {n}."} for n in range(1, SEEDS + 1)]
    files = {"test.sh": f"[ ! -f code.sh ] || sh code.sh || exit\n{test}\n"}
    keys = {}
    if fault.kind == "judge":
        files["rubric.yaml"] = [{"name": "reward", "type": "binary", "rubric": "Did it pass?"}]
        keys = {"rubric": "rubric.yaml", "judge": {"model": MODEL}}
    else:
        seeds = [seed | {"verify": verify} for seed in seeds]
    files["seeds.jsonl"] = "\n".join(map(json.dumps, seeds))
    return write_experiment(
        folder,
        seeds="seeds.jsonl",
        files=files,
        sandbox="local",
        defaults=agent | {"env": {"FORGED": json.dumps(FORGED)}},
        variants={arm: {"env": {"ARM": arm}} for arm in ARMS},
        analysis={"primary": "reward"},
        limits={"attempts": 2, "idle_s": 3 if case.fault in ("hang", "keep-alives") else 60},
        **keys,
    )


def failing_writes(at):
    """The disk fails at these of the run's writes, each of which ends in a rename."""
    rename, writes = os.replace, itertools.count()

    def failing(source, target):
        if next(writes) in at:
            raise OSError("No space left on device")
        rename(source, target)

    return patch("os.replace", failing)


def play(case):
    rng, fault = random.Random(repr(case)), FAULTS.get(case.fault, Fault("none"))
    hit = set(targets(case, rng)) if case.fault else set()
    test = TESTS[0] if fault.own else rng.choice(TESTS)
    # A key that stays refused, or a limit that never lifts, rightly keeps a run from finishing.
    lasting = not fault.own and fault.what not in (401, 403, 429, 529) and rng.random() < 0.7
    writes = rng.sample(range(4 * SEEDS), len(hit)) if fault.kind == "write" else []
    with (
        tempfile.TemporaryDirectory() as scratch,
        KnowingModel(case.world, fault, hit, lasting) as model,
        patch.dict(os.environ, model.environment),
        patch("abtrial.gateway.session.TRIES", 1),
        patch("abtrial.running.publish.write_report"),
    ):
        path, lake = experiment(Path(scratch, "in"), case, fault, test), Lake(Path(scratch, "data"))
        with (
            create_run(load(path), lake.data, RunRequest(), lambda _: None) as folder,
            failing_writes(writes),
        ):
            done = complete(folder)
        for arm, seed in hit if fault.kind == "file" else ():
            [results] = folder.path.glob(f"staged/*.{arm}-s{seed}-1-*.parquet")
            fault.what(results)
        unfinished = done.stopped or fault.kind == "file"
        if unfinished and (case.world == "gain" or (not fault.own and rng.random() < 0.5)):
            done.resume()
        passes = Passes()
        with suppress(AbtrialError):  # a damaged file is refused
            passes = Passes.of(lake, analyze(lake, folder.read(), "run", bayes="closed-form"))
    return passes, f"{case}: `{test}`, lasting: {lasting}, in {sorted(hit)}; {done.stopped}"


MATRIX = Matrix(FAULTS, play)
