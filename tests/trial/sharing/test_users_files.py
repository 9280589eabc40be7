"""Every command that writes into a folder of the user's leaves the user's files as they were."""

import pytest

from helpers.experiments import commit, write_files

OWN = "the user's own\n"
TABLES = [f"{name}.parquet" for name in ("results", "runs", "trials", "scores")]
COPIES = ["index.html", "results.parquet", "lake/views.sql", "cache/catalog.json", ".gitignore"]
FAST = ("--bayes", "closed-form")
REFUSED = {
    ("export", "--out"): [*TABLES, "sources.yml", "manifest.json"],
    ("report", *FAST, "--out"): ["index.html", "report.css", "report.js"],
    ("report", *FAST, "--format", "markdown", "--out"): ["report.md"],
    ("report", *FAST, "--format", "csv", "--out"): ["report.csv"],
    ("compare", "latest", *FAST, "--out"): ["index.html"],
    ("init",): ["rubrics/standards.yaml"],
}
"""By command, the files of the user's that stop it."""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def imported(abtrial, tmp_path, monkeypatch):
    """A run, made with no options in a project that has its own `data`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ABTRIAL_DATA")
    answers = {f"answers/{arm}/t{n}.txt": f"Done {n}." for arm in ("old", "new") for n in (1, 2)}
    rubric = [{"name": "good", "description": "Good?", "type": "binary", "rubric": "Is it?"}]
    write_files(tmp_path, answers | {"rubric.yaml": rubric})
    before = contents(write_files(tmp_path / "data", dict.fromkeys(COPIES, OWN)))
    options = ("--format", "text", "--control", "old", "--rubric", "rubric.yaml")
    done = abtrial("import", "answers", *options)
    assert done.exit_code == 0 and "./abtrial-data" in done.stderr, done.output
    assert contents(tmp_path / "data") == before


def test_no_command_changes_the_users_files(imported, abtrial, tmp_path):
    for number, (command, names) in enumerate(REFUSED.items()):
        # Its own output is replaced, beside other files, until the user edits it.
        out = write_files(tmp_path / f"out-{number}", {"notes.txt": OWN})
        assert [abtrial(*command, out).exit_code for _ in range(2)] == [0, 0], command
        assert (out / "notes.txt").read_text() == OWN
        with (out / names[0]).open("a") as file:
            file.write(OWN)
        taken = write_files(tmp_path / f"taken-{number}", dict.fromkeys(names, OWN))
        for folder, named in ((out, names[0]), (taken, names[-1])):
            before = contents(folder)
            refused = abtrial(*command, folder)
            assert refused.exit_code == 2 and named in refused.stderr, (command, refused.output)
            assert contents(folder) == before

    mine = dict.fromkeys(COPIES, OWN)
    sheet = write_files(tmp_path, {"sheet.csv": OWN}) / "sheet.csv"
    kept = {sheet: OWN.encode()}
    assert abtrial("review", "latest", "--export", sheet).exit_code == 2
    kept |= contents(write_files(tmp_path / "site", mine))
    assert abtrial("push", "site").stdout == "Pushed 1 run.\n"
    kept |= contents(write_files(tmp_path / "named", mine))
    named = {"ABTRIAL_DATA": "named"}
    assert abtrial("pull", "site", env=named).stdout == "Pulled 1 run.\n"
    counted = abtrial("query", "SELECT count(*) AS n FROM results", "--format", "csv", env=named)
    assert counted.stdout.split()[-1] == "4"
    assert abtrial("push", "elsewhere", env=named).exit_code == 0
    assert not (tmp_path / "elsewhere/index.html").exists()

    commit(tmp_path / "app", {"app.py": ""})
    fix = commit(tmp_path / "app", {"app.py": "X = 1", "test_x.py": "from app import X"}, "Add X")
    seeds = {f"add-x-{fix[:length]}/notes.txt": OWN for length in range(7, 13)}
    kept |= contents(write_files(tmp_path / "seeds", seeds))
    drafted = abtrial("seeds", "from-git", "app", "--test", "true", "--out", "seeds", "--json")
    assert "name taken" in drafted.stdout
    assert {path: path.read_bytes() for path in kept} == kept
