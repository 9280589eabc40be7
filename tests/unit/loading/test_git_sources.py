"""A git source is whole or refused, and says how far it is behind."""

import hashlib
import shutil
import subprocess

import pytest

from abtrial.errors import InputError
from abtrial.files.git import commits_behind
from abtrial.loading.environments import environment_warnings
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from helpers.experiments import commit, write_experiment, write_files


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "protocol.file.allow=always", *arguments]
    subprocess.run(command, check=True, capture_output=True)


def workspace(folder, **source):
    experiment = load(write_experiment(folder, defaults={"workspace": source}))
    tree = freeze(experiment, folder / "inputs").variants["a"].workspace
    return folder / "inputs" / tree.digest


@pytest.fixture
def projects(tmp_path):
    """`app` has the submodule `lib` at its first commit. `clone` has not fetched it."""
    commit(tmp_path / "lib", {"src/lib.py": "pinned"})
    commit(tmp_path / "app", {"main.py": ""})
    git(tmp_path / "app", "submodule", "add", "../lib", "vendor/lib")
    commit(tmp_path / "app", {})
    commit(tmp_path / "lib", {"src/lib.py": "later"})
    git(tmp_path, "clone", "app", "clone")
    return tmp_path


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ({"git": "clone"}, "vendor/lib/src/lib.py"),
        ({"git": "app", "history": True}, "vendor/lib/src/lib.py"),
        ({"git": "app", "path": "vendor/lib/src"}, "lib.py"),
    ],
)
def test_a_submodule_is_included_at_its_pinned_commit(projects, source, file):
    assert (workspace(projects, **source) / file).read_text() == "pinned"


def test_a_submodule_that_cannot_be_fetched_is_refused_unless_left_out(projects):
    shutil.rmtree(projects / "lib")
    with pytest.raises(InputError, match=r"submodule `vendor/lib` .* cannot be fetched"):
        workspace(projects, git="clone")
    assert (workspace(projects, git="clone", without="vendor") / "main.py").exists()


def test_a_projects_own_data_folder_reaches_its_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("ABTRIAL_DATA", str(tmp_path / "app/data"))
    commit(tmp_path / "app", {"data/rates.csv": "1"})
    write_files(tmp_path / "app", {"data/runs/old": "answers"})
    assert [path.name for path in workspace(tmp_path, path="app").glob("data/*")] == ["rates.csv"]
    (tmp_path / "app/data/rates.csv").unlink()
    assert (workspace(tmp_path / "app/trial", git="..") / "data/rates.csv").exists()


def test_an_lfs_file_has_its_content_or_is_refused(tmp_path):
    oid = hashlib.sha256(b"content").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"
    commit(tmp_path / "app", {".gitattributes": "*.bin filter=lfs", "a.bin": pointer})
    with pytest.raises(InputError, match=r"`a\.bin` .* is in Git LFS"):
        workspace(tmp_path, git="app")
    write_files(tmp_path / "app/.git/lfs/objects", {f"{oid[:2]}/{oid[2:4]}/{oid}": "content"})
    assert (workspace(tmp_path, git="app") / "a.bin").read_text() == "content"


def test_a_branch_behind_its_upstream_is_reported(tmp_path):
    first = commit(tmp_path / "app", {"a": "1"})
    git(tmp_path, "clone", "app", "clone")
    commit(tmp_path / "app", {"a": "2"})
    commit(tmp_path / "app", {"a": "3"})
    git(tmp_path / "clone", "fetch")
    assert commits_behind(tmp_path / "clone", "HEAD") == ("origin/main", 2)
    assert commits_behind(tmp_path / "clone", first) == ("", 0)
    file = write_experiment(tmp_path, defaults={"workspace": {"git": "clone", "ref": "main"}})
    (warning,) = environment_warnings(load(file))
    assert "is 2 commits behind origin/main" in warning
