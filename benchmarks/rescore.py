"""CPU and memory of re-scoring the starter's eleven rules over 200-step transcripts.

    python benchmarks/rescore.py                 250 and 2,500 transcripts
    python benchmarks/rescore.py 1000 10000      any two sizes

Each size is re-scored in a process of its own. CPU time includes the rules' child processes,
reading the lake and publishing the revision, and leaves out imports.
"""

import random
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

from abtrial.loading.instruments import read_rules
from abtrial.model.checks import Analysis
from abtrial.model.experiment import Experiment
from abtrial.model.results import TrialResult, TrialRow
from abtrial.model.run import Run, plan_rounds
from abtrial.model.seed import Seed
from abtrial.model.transcript import Step
from abtrial.model.variant import Variant
from abtrial.review.rescore import rescore
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake

RULES = Path(__file__).parents[1] / "experiments/skill-topology/rules.yaml"
CPU_MS, TIME_GROWTH, MEMORY_GROWTH = 40, 1.2, 1.25
WORDS = ["const", "return", "import", "props", "state", "test", "error", "value", "from", "=>"]


def transcript(rng: random.Random) -> list[Step]:
    """100 calls and 100 remarks, about 100 kB. The first write comes after 20 calls."""

    def text(words: int) -> str:
        return " ".join(rng.choices(WORDS, k=words))

    path = {"file_path": "/workspace/src/components/Form.tsx"}
    looks = [("Read", path), ("Bash", {"command": "grep -rn 'useState' src | head -20"})]
    acts = [("Edit", path | {"old_string": text(20), "new_string": text(30)})]
    acts += [("Bash", {"command": "cd /workspace && npm test 2>&1 | tail -30"}), looks[0]]
    calls = [*rng.choices(looks, k=20), *rng.choices(acts, k=80)]
    if rng.random() < 0.8:
        calls[2] = "Skill", {"skill": "standards"}
        calls[4] = "Read", {"file_path": "/plugin/skills/standards/frontend-standard.md"}
        calls[6] = "TaskCreate", {"subject": "Verify against the checklist"}
        calls[96] = "Read", {"file_path": "/plugin/skills/standards/verification-checklist.md"}
        calls[98] = "TaskUpdate", {"taskId": "1", "status": "completed"}
    steps = []
    for n, (tool, given) in enumerate(calls):
        steps.append(Step(step=2 * n + 1, kind="assistant", text=text(20), message_id=f"m{n}"))
        steps.append(
            Step(
                step=2 * n + 2,
                kind="call",
                tool=tool,
                raw_tool=tool,
                input=given,
                skill=given.get("skill", ""),
                text=f"#1 {text(130)}",
                ok=True,
                message_id=f"m{n}",
            )
        )
    return steps


def build(data: Path, count: int) -> None:
    seeds = [Seed(id=f"s{n}", text="Do it.", meta={"domain": "frontend"}) for n in range(25)]
    experiment = Experiment(
        name="benchmark",
        control="a",
        variants={name: Variant(name=name) for name in "ab"},
        seeds={seed.id: seed for seed in seeds},
        repeats=count // 50,
        analysis=Analysis(),
    )
    now = datetime.now(UTC)
    run = Run(run_id="r1", experiment=experiment, started_at=now, rehearsal=True, sandbox="local")
    RunFolder(data, "r1").write(run)
    lake, rng = Lake(data), random.Random(0)
    transcripts = [transcript(rng) for _ in range(40)]
    for trial in (trial for trials in plan_rounds("r1", experiment) for trial in trials):
        fields = trial.model_dump(exclude={"run_id"})
        row = TrialRow(trial_id=trial.id, ending="completed", **fields)
        lake.stage("r1", TrialResult(trial=row, steps=rng.choice(transcripts)))
    with lake.revise(run, "benchmark") as revision:
        revision.commit([])


def measure(data: Path) -> tuple[float, float]:
    """Milliseconds of CPU per transcript, and peak megabytes."""

    def cpu() -> float:
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(used.ru_utime + used.ru_stime for used in map(resource.getrusage, whose))

    began = cpu()
    result = rescore(Lake(data), "r1", rules=RULES, bayes="closed-form")
    seconds = cpu() - began
    assert result.redone.total() == 11 * result.trials and not result.failed.total()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1000 * seconds / result.trials, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> int:
    sizes = [int(size) for size in sys.argv[1:]] or [250, 2500]
    assert len(read_rules(RULES).rules) == 11
    figures = []
    for size in sizes:
        pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, pool:
            pool.submit(build, Path(folder), size).result()
            figures.append(pool.submit(measure, Path(folder)).result())
        print(f"{size:>6} transcripts: {figures[-1][0]:.1f} ms each, peak {figures[-1][1]:.0f} MB")
    (small_ms, small_mb), (large_ms, large_mb) = figures[0], figures[-1]
    rows = [
        ("CPU per transcript, ms", large_ms, CPU_MS),
        ("CPU per transcript, large run / small run", large_ms / small_ms, TIME_GROWTH),
        ("Peak memory, large run / small run", large_mb / small_mb, MEMORY_GROWTH),
    ]
    for name, value, target in rows:
        print(
            f"{name:<44}{value:7.2f}  target under {target}  {'ok' if value < target else 'MISS'}"
        )
    return int(any(value >= target for _, value, target in rows))


if __name__ == "__main__":
    sys.exit(main())
