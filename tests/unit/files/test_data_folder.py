"""Which folder the runs go to, when nobody has named one."""

import subprocess

import pytest

from abtrial.errors import InputError
from abtrial.files.data_folder import claim_data_folder, own_paths
from abtrial.files.places import data_folder
from helpers.experiments import commit, write_files

RUN = "r20260101-020000-0a1b"


@pytest.fixture(autouse=True)
def project(data, tmp_path, monkeypatch):
    monkeypatch.delenv("ABTRIAL_DATA")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ([], "data"),
        (["data"], "abtrial-data"),
        (["data/rates.csv"], "abtrial-data"),
        (["data/.gitignore"], "abtrial-data"),
        (["data/results.parquet", "data/index.html"], "abtrial-data"),
        (["data/runs/1/run.json", "data/lake/runs/sales.2024.parquet"], "abtrial-data"),
        (["data/rates.csv", f"data/runs/{RUN}/run.json"], "data"),
        (["data/rates.csv", f"data/lake/runs/{RUN}.0001.parquet"], "data"),
        ([f"abtrial-data/runs/{RUN}/run.json"], "abtrial-data"),
    ],
)
def test_data_is_used_only_if_it_is_new_or_ours(tmp_path, files, chosen):
    write_files(tmp_path, dict.fromkeys(files, "x"))
    assert data_folder() == tmp_path / chosen


def test_an_empty_folder_is_used_and_two_taken_ones_are_refused(tmp_path):
    (tmp_path / "data/runs").mkdir(parents=True)
    assert data_folder() == tmp_path / "data"
    write_files(tmp_path, {"data/a": "", "abtrial-data/a": ""})
    with pytest.raises(InputError, match="Set ABTRIAL_DATA"):
        data_folder()


def test_the_other_folder_is_announced_once(tmp_path, capsys):
    write_files(tmp_path, {"data/rates.csv": "x"})
    claim_data_folder(data_folder())
    claim_data_folder(data_folder())
    assert capsys.readouterr().err.count("./abtrial-data") == 1


@pytest.mark.parametrize("own", [{}, {"data/.gitignore": "*.bak\n"}])
def test_git_ignores_our_runs_and_not_the_users_files(tmp_path, own):
    commit(tmp_path, {"README.md": "", **own})
    write_files(tmp_path, {f"data/runs/{RUN}/run.json": "x", "data/rates.csv": "x"})
    claim_data_folder(data_folder())
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)
    assert status == "?? data/rates.csv\n"
    assert tmp_path / "data/runs" in own_paths(data_folder())
    assert tmp_path / "data" not in own_paths(data_folder())


def test_this_repository_uses_its_own_data_folder(request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    assert data_folder() == request.config.rootpath / "data"
