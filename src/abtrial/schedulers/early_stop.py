"""Run a fixed design one repeat at a time, and drop the rest once the answer is clear."""

from dataclasses import replace

from abtrial.analysis.claims import claims_of
from abtrial.analysis.run_data import dataset_of
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run
from abtrial.model.stored import StoredRun
from abtrial.schedulers.fixed import Replanned, Scheduler
from abtrial.stats.stopping import interim_alpha, reason_to_stop
from abtrial.stats.verdict import Criteria

_FUTILE = "no difference was in sight"
"""How the stored `Run.stopped_early` begins after a stop for futility."""


class EarlyStopping(Scheduler):
    def looks_after(self, run: Run, rounds_done: int) -> bool:
        # A post hoc run has had its scores seen already, and the levels do not allow for that.
        if run.post_hoc or run.stopped_early:
            return False
        return 0 < rounds_done < run.experiment.repeats

    def next_round(self, run: Run, stored: StoredRun, rounds_done: int, spent: float) -> Replanned:
        reason = why_stop(stored, rounds_done)
        if reason is None:
            return Replanned(run)
        update = {
            "experiment": run.experiment.model_copy(update={"repeats": rounds_done}),
            "stopped_early": reason,
            "planned_repeats": run.experiment.repeats,
        }
        return Replanned(run.model_copy(update=update))

    def alpha(self, experiment: Experiment, planned_repeats: int | None = None) -> float:
        return interim_alpha(experiment.repeats, max(experiment.repeats, planned_repeats or 0))


def stopped_for_futility(run: Run) -> bool:
    return (run.stopped_early or "").startswith(_FUTILE)


def why_stop(stored: StoredRun, rounds_done: int) -> str | None:
    """Return why to drop the remaining rounds, once every variant has a reason to.

    Futility never stops a scheduled experiment, which is a regression gate, nor one that aims
    at non-inferiority, where no difference is the hoped-for result.
    """
    experiment = stored.run.experiment
    plan = experiment.analysis
    later = [trial for trial in stored.trials if trial.repeat > rounds_done]
    if not plan.primary or any(trial.ending for trial in later):
        return None
    stored = replace(stored, trials=[t for t in stored.trials if t.repeat <= rounds_done])
    data = dataset_of(stored)
    futility = plan.futility and plan.goal == "superior" and experiment.schedule is None
    criteria = Criteria(len(data.treatments), plan.scope)
    reasons = set()
    for variant in data.treatments:
        claims = claims_of(data, plan, variant)
        reasons.add(reason_to_stop(claims, rounds_done, experiment.repeats, criteria, futility))
    if not reasons or None in reasons or stored.unfinished:
        return None
    found = _FUTILE if "futility" in reasons else "the difference was clear"
    return f"{found} at {plan.primary} after round {rounds_done} of {experiment.repeats}"
