import os
import subprocess

import pytest

from abtrial.errors import InputError
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from helpers.experiments import write_experiment, write_files, write_plugin


def loaded(folder, **keys):
    return load(write_experiment(folder, defaults=keys))


def frozen(folder, key, **keys):
    """The tree under `key`, and the folder of its copy."""
    tree = getattr(freeze(loaded(folder, **keys), folder / "inputs").variants["a"], key)
    return tree, folder / "inputs" / tree.digest


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def repository(tmp_path):
    folder = write_files(tmp_path / "repo", {"app/f": "old", ".gitattributes": "f export-ignore"})
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "one")
    git(folder, "tag", "1.10")
    write_files(folder, {"app/f": "new"})
    git(folder, "commit", "-am", "two")
    return write_files(folder, {"app/f": "not committed"})


def test_links_pull_in_nothing_from_outside(tmp_path):
    work = write_files(tmp_path, {"w/d/f": "x", "w/.git/HEAD": "", "private/key": "k"}) / "w"
    for name, target in {
        "file": tmp_path / "private/key",
        "folder": "../private",
        "chain": "folder/key",
        "inner": work / "d/f",
        "loop": "loop",
    }.items():
        (work / name).symlink_to(target)
    os.mkfifo(work / "pipe")
    tree, copy = frozen(tmp_path, "workspace", workspace="w")
    assert names(copy) == ["d", "d/f", "inner", "loop"]
    assert (copy / "inner").resolve() == copy / "d/f"
    assert tree.left_out == ("chain", "file", "folder")


def test_a_plugin_that_leans_on_an_outer_link_is_refused(tmp_path):
    (write_plugin(tmp_path / "p") / "standards").symlink_to(tmp_path)
    with pytest.raises(InputError, match="p/standards is a link that leads outside"):
        loaded(tmp_path, plugins="p")


def test_the_digest_follows_content_and_mode_but_not_place(tmp_path):
    write_files(tmp_path, {"a/f": "1", "b/f": "1", "c/f": "2", "d/f": "1"})
    (tmp_path / "d/f").chmod(0o700)
    a, b, c, d = (frozen(tmp_path, "overlay", overlay=name)[1] for name in "abcd")
    assert a == b and len({a, c, d}) == 3
    assert (d / "f").stat().st_mode & 0o777 == 0o755


def test_a_workspace_holds_neither_the_experiment_nor_the_data(tmp_path, data):
    write_files(tmp_path, {"main.py": ""})
    write_files(data, {"runs/old": ""})
    assert names(frozen(tmp_path / "trial", "workspace", workspace="..")[1]) == ["main.py"]


def test_an_edit_between_loading_and_freezing_is_refused(tmp_path):
    experiment = loaded(write_files(tmp_path, {"w/f": "1"}), workspace="w")
    write_files(tmp_path, {"w/f": "2"})
    with pytest.raises(InputError, match="changed while the run was starting"):
        freeze(experiment, tmp_path / "inputs")
    assert names(tmp_path / "inputs") == []


def test_a_huge_workspace_is_refused_unread(tmp_path):
    os.truncate(write_files(tmp_path, {"w/big": ""}) / "w/big", 3_000_000_000)
    with pytest.raises(InputError, match="over the limit of 2 GB"):
        loaded(tmp_path, workspace="w")


def test_the_chosen_dockerfile_takes_that_name(tmp_path):
    write_files(tmp_path, {"c/Dockerfile": "other", "c/dev.docker": "chosen"})
    _, copy = frozen(tmp_path, "dockerfile", dockerfile="c/dev.docker")
    assert (copy / "Dockerfile").read_text() == "chosen"


def test_a_git_source_is_taken_at_its_ref(tmp_path, repository):
    commit, url = git(repository, "rev-parse", "1.10"), repository.as_uri()
    for source in (
        {"git": "repo", "ref": "HEAD~1", "path": "app"},
        {"git": "repo/app", "ref": "1.10"},
        {"git": url, "ref": "1.10", "path": "app"},
        {"git": url, "ref": commit[:8], "path": "app"},
    ):
        tree, copy = frozen(tmp_path, "workspace", workspace=source)
        assert (tree.commit, names(copy), (copy / "f").read_text()) == (commit, ["f"], "old")
    _, copy = frozen(tmp_path, "workspace", workspace={"git": "repo"})
    assert ((copy / "app/f").read_text(), (copy / ".git").exists()) == ("new", False)
    assert (repository / "app/f").read_text() == "not committed"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"git": "repo", "ref": "--nope"}, "no branch, tag or commit `--nope`"),
        ({"git": "repo", "path": ".."}, "has no folder"),
        ({"path": "repo", "ref": "main"}, "Give a folder, or a repository"),
        ({"git": "https://me:token@localhost/r"}, "holds credentials"),
    ],
)
def test_a_fault_in_a_git_source_is_named(tmp_path, repository, source, message):
    with pytest.raises(InputError, match=rf"experiment\.yaml, line \d+: .*{message}"):
        loaded(tmp_path, workspace=source)
