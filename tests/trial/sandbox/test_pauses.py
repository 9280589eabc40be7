"""Ctrl-Z or a paused machine. Each run is a process of its own, which its trial stops a while."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.experiments import seed_file, write_experiment
from helpers.running import shell

RUNNER = """
import json, os, sys
from pathlib import Path
from abtrial.conversation import session
from helpers.running import run
session.LONG_PAUSE_S = float(sys.argv[2])
Path(sys.argv[3]).write_text(str(os.getpid()))
done = run(Path(sys.argv[1]))
print(json.dumps(done.scores | {"ending": done.trial.ending, "attempts": done.trial.attempts}))
"""
PAUSE = "read pid < $PID_FILE; kill -STOP $pid; sleep 2.2; kill -CONT $pid; sleep 0.2"


def paused_run(tmp_path, agent, verify, long_pause_s=30):
    check = {"name": "passes", "run": verify, "timeout_s": 2}
    path = write_experiment(
        tmp_path / "experiment",
        sandbox="local",
        defaults=shell(agent, env={"PID_FILE": str(tmp_path / "pid")}),
        variants={"a": {}},
        limits={"timeout_s": 2, "idle_s": 2},
        seeds="seeds",
        files={"seeds/s.md": seed_file(verify=[check])},
    )
    command = [sys.executable, "-c", RUNNER, path, str(long_pause_s), tmp_path / "pid"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return json.loads(subprocess.check_output(command, env=env, timeout=120))


def test_a_pause_counts_toward_no_limit_and_no_duration(tmp_path):
    found = paused_run(tmp_path, agent=PAUSE, verify=PAUSE)
    assert (found["ending"], found["attempts"], found["passes"]) == ("completed", 1, 1)
    assert found["duration_s"] < 2


@pytest.mark.full
@pytest.mark.parametrize("during", ["agent", "verify"])
def test_after_a_long_pause_the_trial_is_run_again(during, tmp_path):
    once = f"if mkdir {tmp_path}/paused; then {PAUSE}; exit 1; fi"
    commands = {"agent": "true", "verify": "true"} | {during: once}
    found = paused_run(tmp_path, **commands, long_pause_s=2)
    assert (found["ending"], found["attempts"], found["passes"]) == ("completed", 2, 1)
