"""Looking into trials: the live table, `show --follow` and `shell`."""

import io
import subprocess
import threading

import pytest
from rich.console import Console

from abtrial.cli.progress import showing_progress
from abtrial.loading.experiment import load
from abtrial.model.evidence import read_log
from abtrial.model.run import all_rounds
from abtrial.running.create import create_run
from abtrial.running.dispatch import Progress
from abtrial.running.request import RunRequest
from helpers.experiments import write_experiment
from helpers.model_server import KEY
from helpers.running import (
    ABTRIAL,
    ASK,
    SANDBOXES,
    complete,
    containers,
    run_one,
    shell,
    wait_until,
)

WORK = "echo edited >> kept.txt; rm gone.txt; mkdir d; echo new > d/made; head -c9 /dev/zero > blob"
PRICES = {"claude-sonnet-5-6": {"input": 1000, "output": 1000}}


def one_trial(tmp_path, command, **keys):
    setup = {"agent": "command", "command": command, "model": "claude-sonnet-5-6"}
    return load(write_experiment(tmp_path, seed_count=1, variants={"a": setup}, **keys))


def test_a_running_trial_is_shown_and_followed(tmp_path, data, model):
    script = (
        'python3 -Ic "$0" 1; printf "[red]waiting\\033[2J\\n"; '
        f"until test -e {tmp_path}/go; do sleep 0.1; done; echo finished"
    )
    experiment = one_trial(tmp_path, ["sh", "-c", script, ASK], sandbox="local", prices=PRICES)
    with create_run(experiment, data, RunRequest(), print) as folder:
        [[trial]] = all_rounds(folder.read())
        (running := threading.Thread(target=complete, args=[folder], daemon=True)).start()
        wait_until(lambda: [p for p in data.glob("runs/*/*/*/*/stdout") if "wait" in p.read_text()])
        console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=100)
        with showing_progress(console, folder) as watch:
            watch(Progress(1, 0, 1, under_way=(trial,)))
        [row] = {line for line in console.file.getvalue().splitlines() if "a-s1-1" in line}
        [exchange] = read_log(folder.attempts(trial)[0].gateway_log)
        assert exchange.cost_usd > 0.01
        assert row.split()[:3] == ["a-s1-1", f"${exchange.cost_usd:.2f}", "[red]waiting\\x1b[2J"]

        command = [*ABTRIAL, "show", "--follow", "latest"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
            assert any("waiting" in line for line in follower.stdout)
            (tmp_path / "go").touch()
            rest = follower.stdout.read()
        running.join()
    assert follower.returncode == 0 and "Ending    completed" in rest
    assert rest.count("finished") == 1 and "waiting" not in rest


def test_following_a_run_that_has_stopped_ends(tmp_path, data, model, abtrial):
    with create_run(one_trial(tmp_path, "true", sandbox="local"), data, RunRequest(), print):
        pass
    done = abtrial("show", "--follow", "latest.a-s1")
    assert done.exit_code == 2 and "abtrial resume" in done.output


@pytest.mark.docker
def test_a_container_is_named_after_its_trial(tmp_path, data, model):
    with create_run(one_trial(tmp_path, "hostname; sleep 2"), data, RunRequest(), print) as folder:
        (running := threading.Thread(target=complete, args=[folder], daemon=True)).start()
        [[trial]] = all_rounds(folder.read())
        wait_until(
            lambda: any(f"/abtrial-{trial.id}-" in c["Names"][0] for c in containers(trial.run_id))
        )
        running.join()
    assert folder.attempts(trial)[0].stdout.read_text() == "sandbox\n"


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_shell_has_the_changes_and_no_key(tmp_path, model, monkeypatch, sandbox):
    monkeypatch.setenv("TOKEN", "a-secret-value")
    files = {"w/kept.txt": "old\n", "w/gone.txt": "old\n"}
    setup = shell(WORK, workspace="w", secrets=["TOKEN"], env={"GIVEN": "7"})
    done = run_one(tmp_path, setup, sandbox, files=files)

    def opened(*command, typed=""):
        arguments = [*ABTRIAL, "shell", "latest.a-s1", *command]
        return subprocess.run(arguments, input=typed, capture_output=True, text=True)

    seen = opened(typed="ls; cat kept.txt d/made; env; exit 7")
    assert seen.returncode == 7 and seen.stdout.startswith("d\nkept.txt\nold\nedited\nnew\n")
    assert "GIVEN=7" in seen.stdout and "changes to blob" in seen.stderr
    assert KEY not in seen.stdout and "a-secret-value" not in seen.stdout
    assert opened("--", "grep", "-c", "e", "kept.txt").stdout == "1\n"
    assert sandbox == "local" or not containers(done.folder.run_id)
