"""Hidden tests, solutions and seeds enter no workspace, however that is named."""

import subprocess

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from helpers.experiments import commit, seed_file, write_experiment
from helpers.running import files_holding, shell


def project(folder, workspace, inside=""):
    """A repository with an application and, in its folder `inside`, an experiment on it."""
    verify = {"run": "sh check.sh", "files": ["check.sh"], "solution": "git apply fix.patch"}
    files = {
        "seeds/s.md": seed_file("SECRET prompt", verify=verify),
        "seeds/check.sh": "SECRET test",
        "seeds/fix.patch": "SECRET solution",
        "rules.yaml": [{"name": "secret", "jq": 'said("SECRET")'}],
    }
    defaults = shell("true", workspace=workspace)
    file = write_experiment(
        folder / inside, seeds="seeds", files=files, defaults=defaults, rules="rules.yaml"
    )
    commit(folder, {"app.py": "ordinary code"})
    return file


@pytest.mark.parametrize(
    ("workspace", "inside"),
    [
        (".", ""),
        ("..", "evals"),
        ({"git": "."}, ""),
        ({"git": "file://{root}/project"}, "evals"),
        ("../../clone", "evals"),
        ("../../link", "evals"),
    ],
)
def test_the_experiments_own_files_are_left_out(tmp_path, workspace, inside):
    if isinstance(workspace, dict):
        workspace = {"git": workspace["git"].format(root=tmp_path)}
    file = project(tmp_path / "project", workspace, inside)
    subprocess.run(["git", "clone", "-q", "project", "clone"], cwd=tmp_path, check=True)
    (tmp_path / "link").symlink_to("project")
    experiment = freeze(load(file), tmp_path / "inputs")
    given = tmp_path / "inputs" / experiment.variants["a"].workspace.digest
    assert (given / "app.py").exists() and not files_holding("SECRET", given)


def test_a_history_that_holds_them_is_refused(tmp_path):
    with pytest.raises(InputError, match="which an agent must not see"):
        load(project(tmp_path, {"git": "..", "history": True}, "evals"))
