"""A project that was copied or moved with its data."""

import shutil

import pytest

from abtrial.loading.experiment import load
from abtrial.review.rescore import rescore
from abtrial.running.create import create_run
from abtrial.running.request import RunRequest
from abtrial.store.lake import Lake
from abtrial.trial.saved import current_run
from helpers.experiments import write_experiment, write_files
from helpers.running import conduct


def rules(jq):
    return {"rules.yaml": [{"name": "solved", "jq": jq}]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    keys = {"sandbox": "local", "rules": "rules.yaml", "files": rules("true")}
    file = write_experiment(root / "e", seed_count=1, **keys)
    return root, conduct(create_run(load(file), root / "data", RunRequest(), print)).run_id


def test_a_copy_is_rescored_by_its_own_rules(original, tmp_path):
    root, run_id = original
    copy = shutil.copytree(root, tmp_path / "copy")
    lake = Lake(copy / "data")
    assert rescore(lake, run_id).comparison is None
    write_files(copy / "e", rules("false"))
    rescore(lake, run_id, bayes="closed-form")
    assert lake.query("SELECT DISTINCT solved FROM results").to_pylist() == [{"solved": 0}]


def test_a_moved_project_finds_its_file(original, tmp_path):
    root, run_id = original
    moved = root.rename(tmp_path / "moved")
    try:
        file = current_run(Lake(moved / "data"), run_id).experiment.file
    finally:
        moved.rename(root)
    assert file == str(moved / "e/experiment.yaml")


def test_a_copy_that_lacks_the_file_does_not_borrow_the_originals(original, tmp_path, monkeypatch):
    root, run_id = original
    lake = Lake(shutil.copytree(root / "data", tmp_path / "copy/data"))
    monkeypatch.chdir(tmp_path / "copy")
    assert current_run(lake, run_id).experiment.file == str(tmp_path / "copy/e/experiment.yaml")
    monkeypatch.chdir(root)  # from here, it is only a copy of the data
    assert current_run(lake, run_id).experiment.file == str(root / "e/experiment.yaml")
