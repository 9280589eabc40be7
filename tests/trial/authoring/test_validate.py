import json

from helpers.experiments import seed_file, write_experiment


def test_each_kind_of_unfit_seed_is_named(tmp_path, abtrial, data):
    flip = f"mkdir {tmp_path}/mark || ! rmdir {tmp_path}/mark"
    commands = {
        "valid": {"run": "test -f made", "solution": "sh make.sh"},
        "always_passes": {"run": "true", "solution": "true"},
        "cannot_pass": {"run": "test -f made", "solution": "echo no network; false"},
        "flaky": {"run": flip, "solution": "true"},
        "broken": {"run": "no-such-runner", "solution": "true"},
        "no_solution": {"run": "false"},
    }
    files = {f"seeds/{name}.md": seed_file(verify=verify) for name, verify in commands.items()}
    files |= {"seeds/make.sh": "touch made", "seeds/plain.md": "Go."}
    path = write_experiment(tmp_path, seeds="seeds", files=files, sandbox="local")
    done = abtrial("seeds", "validate", path, "--json")
    findings = {seed["seed"]: seed["finding"] for seed in json.loads(done.stdout)["seeds"]}
    assert findings == {name: name for name in commands} and done.exit_code == 1
    assert "| no network" in done.stderr and "1 of the seeds have no `verify`" in done.stderr

    good = abtrial("seeds", "validate", path, "--seeds", "valid")
    assert good.exit_code == 0 and "(untouched 0, 0; solved 1, 1)" in good.stdout
    assert not data.exists()
    assert "abtrial seeds validate" in " ".join(abtrial("plan", path).stdout.split())


def test_with_nothing_to_validate_nothing_passes(tmp_path, abtrial):
    done = abtrial("seeds", "validate", write_experiment(tmp_path))
    assert done.exit_code == 2 and "nothing to validate" in done.stderr


def test_one_seed_is_enough_for_a_control_that_runs_many_trials_at_once(tmp_path, abtrial):
    verify = {"run": "test -f made", "solution": "touch made"}
    files = {"seeds/checked.md": seed_file(verify=verify), "seeds/plain.md": "Go."}
    variants = {"busy": {"agent": "command", "command": ["true"], "concurrency": 2}}
    settings = {"variants": variants, "control": "busy", "defaults": {}, "repeats": 1}
    path = write_experiment(tmp_path, seeds="seeds", files=files, sandbox="local", **settings)
    done = abtrial("seeds", "validate", path)
    assert done.exit_code == 0, done.output
