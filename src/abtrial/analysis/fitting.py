"""Posteriors for a table: from stored fits, from PyMC in a child process, or in closed form.

PyMC takes longer to load and compile than all the rest of a comparison. It therefore lives in a
child, which a run starts at low priority while its trials go on, and which dies with its parent.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abtrial.files.places import write_whole
from abtrial.model.comparison import Bayes
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.posterior import MIN_DIFFERING, Posterior, closed_form

MAX_SEEDS = 64
"""Beyond this the closed forms give the same answer."""
MODEL_VERSION = 1
"""Part of every stored fit's key: raise it when a model or the sampler's settings change."""
WARM_FIT_S = 10
COLD_FIT_S = 300
_warm: list["SamplerProcess"] = []


class Fit(NamedTuple):
    posterior: Posterior | None
    method: str


class SamplerProcess:
    """The child process. It reads a job and writes an answer, each as one line of JSON."""

    def __init__(self, background: bool):
        inherited = ("PATH", "HOME", "TMPDIR", "LANG", "LD_", "PYTHON", "PYTENSOR_", "NUMBA_")
        env = {name: value for name, value in os.environ.items() if name.startswith(inherited)}
        env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        env["PYTENSOR_FLAGS"] = f"cxx=,{env.get('PYTENSOR_FLAGS', '')}"  # Numba needs no compiler.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "background" if background else "foreground"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            process_group=0,  # Ctrl-C is for the parent to handle.
        )
        self.compiled = threading.Event()
        self._answers: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._turn = threading.Lock()
        self._fault: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for answer in map(json.loads, lines):
                if answer == "compiled":
                    self.compiled.set()
                else:
                    self._answers.put(answer)
        self._answers.put({"fault": "PyMC's process ended"})

    def fit(self, job: object, seconds: float) -> dict[str, Any]:
        """One of `posterior`; `rejected` by the diagnostics; or `fault`, which may pass."""
        assert self._process.stdin
        with self._turn:
            if self._fault:
                return {"fault": self._fault}
            with contextlib.suppress(OSError):  # Its last words are among the answers.
                self._process.stdin.write(json.dumps(job).encode() + b"\n")
                self._process.stdin.flush()
            try:
                answer = self._answers.get(timeout=seconds)
            except queue.Empty:
                answer = {"fault": "PyMC took too long"}
            self._fault = answer.get("fault")
            return answer

    def close(self) -> None:
        assert self._process.stdin
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._process.wait()


@contextlib.contextmanager
def warm_up(experiment: Experiment) -> Iterator[None]:
    """Compile the models in the background, unless this design will have no use for them."""
    fits = MIN_DIFFERING <= len(experiment.seeds) <= MAX_SEEDS and experiment.repeats > 1
    if not fits or len(experiment.variants) < 2:
        yield
        return
    with contextlib.closing(SamplerProcess(background=True)) as child:
        _warm.append(child)
        try:
            yield
        finally:
            _warm.remove(child)


def fit_all(pairs: Sequence[Paired], bayes: Bayes, folder: Path | None) -> list[Fit]:
    """`auto` never waits for compilation, and `pymc` does. Fits are kept in the data `folder`."""
    with contextlib.ExitStack() as stack:
        child = next((warm for warm in _warm if warm.compiled.is_set()), None)
        idle = "PyMC was still compiling" if _warm else "PyMC has not been run on these scores"
        fits = []
        for paired in pairs:
            if bayes == "closed-form" or not suits_pymc(paired):
                fits.append(Fit(closed_form(paired), "closed-form"))
                continue
            job, swapped = _job(paired)
            file = (
                folder
                and folder / "cache" / "posteriors" / f"{fingerprint(MODEL_VERSION, job)}.json"
            )
            answer = _stored(file)
            if not answer and bayes == "pymc" and not child:
                child = stack.enter_context(contextlib.closing(SamplerProcess(background=False)))
            if not answer and child:
                answer = child.fit(job, COLD_FIT_S if bayes == "pymc" else WARM_FIT_S)
                if file and "fault" not in answer:
                    with contextlib.suppress(OSError):  # A read-only data folder can be compared.
                        write_whole(file, json.dumps(answer))
            if "posterior" in answer:
                fits.append(Fit(_oriented(answer["posterior"], swapped), "pymc"))
            else:
                reason = answer.get("rejected") or answer.get("fault") or idle
                fits.append(Fit(closed_form(paired), f"closed-form ({reason})"))
        return fits


def suits_pymc(paired: Paired) -> bool:
    return paired.repeated and paired.seeds <= MAX_SEEDS and paired.scale.type != "score"


def _job(paired: Paired) -> tuple[object, bool]:
    """The same for any order of seeds or arms, so that neither can change a draw."""
    control, variant = (
        [row[:n] for row, n in zip(arm.values.tolist(), arm.n, strict=True)]
        for arm in (paired.control, paired.variant)
    )
    forward = sorted(zip(control, variant, strict=True))
    backward = sorted(zip(variant, control, strict=True))
    levels = [float(level) for level in paired.scale.levels]
    return {"levels": levels, "seeds": min(forward, backward)}, backward < forward


def _stored(file: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file else {}
    except (OSError, ValueError, TypeError):
        return {}


def _oriented(fields: list[Any], swapped: bool) -> Posterior:
    above, (low, high), shortfall, excess, dots = fields
    if swapped:
        return Posterior(1 - above, (-high, -low), excess, shortfall, tuple(-x for x in dots[::-1]))
    return Posterior(above, (low, high), shortfall, excess, tuple(dots))


def main() -> None:
    """The child's side."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no answer.
    jobs: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            jobs.put(line)
        os._exit(0)  # The parent is gone, perhaps in the middle of a compilation.

    def answer(document: object) -> None:
        print(json.dumps(document), file=answers, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    background = sys.argv[1] == "background"
    if background:
        os.nice(19)
    try:
        from abtrial.stats.hierarchical import Sampler

        sampler = Sampler()
        if background:
            _ = sampler.levels, sampler.amounts
            answer("compiled")
        while True:
            answer(_fit(sampler, **json.loads(jobs.get())))
    except Exception as error:
        answer({"fault": f"PyMC failed with {type(error).__name__}"})
        os._exit(1)


def _fit(sampler: Any, levels: list[float], seeds: list[list[list[float]]]) -> dict[str, object]:
    control, variant = (Cells.of(arm) for arm in zip(*seeds, strict=True))
    scale = Scale("ordinal" if levels else "positive", ordinal_levels=tuple(levels))
    sampled = sampler.fit(Paired(control, variant, scale))
    return {"rejected": sampled.fault} if sampled.fault else {"posterior": sampled.posterior}


if __name__ == "__main__":
    main()
