"""Simulated nights, for the monitor's tests and its calibration."""

import numpy as np

from abtrial.nightly.monitor import HISTORY, LEVEL, WINDOWS, Monitor
from abtrial.stats.frequentist import suite_harm
from abtrial.stats.paired import Cells, Paired, Scale
from abtrial.stats.verdict import GATE_Q

BINARY = Scale("binary")


def draw(rng, rates, repeats=3):
    passes = rng.random((len(rates), repeats)) < np.asarray(rates)[:, None]
    return {str(seed): row.astype(float).tolist() for seed, row in enumerate(passes)}


def watched(rng, control_rates, rates_by_night, checks=4, fresh=True):
    """The monitor's evidence in each night, kept as the product keeps it."""
    monitor, state = Monitor(BINARY, LEVEL / checks), None
    arm, control, failed, kept = [], [], [], WINDOWS[-1] + (0 if fresh else HISTORY)
    for rates in rates_by_night:
        arm.append(draw(rng, rates))
        control.append(draw(rng, control_rates))
        tonight = Paired(*(Cells.of([*each[-1].values()]) for each in (control, arm)), BINARY)
        failed.append(fresh and suite_harm(tonight) <= GATE_Q / checks)
        found = monitor.watch(arm, control if fresh else None, failed, state)
        state, keep = found.state, 1 if found.state == "mended" else kept - 1
        arm, control, failed = arm[-keep:], control[-keep:], failed[-keep:]
        yield found


def first_alarm_alone(rng, rates_by_night, checks=1):
    """Return the first night, from 1, that an only variant's history fails; or None."""
    monitor = Monitor(BINARY, LEVEL / checks, anchored=True)
    arm = []
    for rates in rates_by_night:
        arm.append(draw(rng, rates))
        if monitor.evidence(arm, None).onset:
            return len(arm)
    return None
