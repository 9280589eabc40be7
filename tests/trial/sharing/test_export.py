"""`export`, the views after a review, and what happens to raw witnesses."""

import json
from datetime import UTC, date, datetime
from itertools import count, product

import duckdb
import pandas as pd
import polars as pl
import pytest
import yaml

from abtrial.files.places import data_folder
from abtrial.loading.experiment import load
from abtrial.model.results import ScoreRow
from abtrial.running.create import create_run
from abtrial.running.publish import analyze
from abtrial.running.request import RunRequest
from abtrial.store.destination import RECORD, deliver
from abtrial.store.lake import Lake
from abtrial.store.remote import RemoteFolder, local_folder
from helpers.experiments import write_experiment, write_files
from helpers.lakes import publish_rich, rich_run
from helpers.running import conduct, shell

JOIN = "SELECT count(*) AS n FROM steps JOIN trials USING (run_id, revision, trial_id)"


@pytest.fixture
def reviewed(data):
    """12 trials of 8 steps, and a reviewer who overrode one score."""
    lake, run = Lake(data), rich_run(seeds=3, repeats=2)
    publish_rich(lake, run)
    scores = list(lake.rows(ScoreRow, "r1"))
    judged = next(s for s in scores if s.check_name == "followed" and s.value == 1)
    said = {
        "source": "human",
        "value": 0,
        "reviewer": "r",
        "reviewed_at": "2026-01-02T01:00:00+00:00",
    }
    analyze(
        lake, run, "review", scores=[*scores, judged.model_copy(update=said)], bayes="closed-form"
    )
    return lake


def test_the_obvious_join_works_after_a_review(reviewed):
    plain = duckdb.connect().execute((reviewed.data / "lake/views.sql").read_text())
    by_column = "SELECT count(*) AS n FROM steps s JOIN trials t ON s.trial_id = t.trial_id AND s.revision = t.steps_revision"  # noqa: E501
    for sql in (JOIN, by_column):
        assert (reviewed.query(sql)["n"].to_pylist(), plain.sql(sql).fetchall()) == ([96], [(96,)])


def test_a_bare_read_of_each_exported_file_is_right(reviewed, abtrial, tmp_path):
    out = tmp_path / "out"
    assert abtrial("export", "--out", out).exit_code == 0
    manifest = json.loads((out / "manifest.json").read_text())
    for table in manifest["tables"].values():
        frame = pd.read_parquet(out / table["file"])
        assert len(frame) == len(pl.read_parquet(out / table["file"])) == table["rows"]
        assert not (table["key"] and frame.duplicated(table["key"]).any())
        assert list(frame) == [column["name"] for column in table["columns"]]
        assert all(column["description"] for column in table["columns"])
        assert "rehearsal" in frame and not (frame.astype(str) == "").any(axis=None)
    assert (manifest["revisions"], manifest["tables"]["trials"]["rows"]) == ({"r1": 2}, 12)
    [source] = yaml.safe_load((out / "sources.yml").read_text())["sources"]
    assert [table["name"] for table in source["tables"]] == list(manifest["tables"])

    db = duckdb.connect().execute(
        f"SET TimeZone = 'America/Los_Angeles'; SET file_search_path = '{out}'"
    )
    assert db.sql("SELECT count(*), count(skill) FROM 'steps.parquet'").fetchall() == [(96, 11)]
    assert db.sql("SELECT started_on FROM 'runs.parquet'").fetchall() == [(date(2026, 1, 1),)]
    means = "SELECT (SELECT avg(value) FROM 'scores.parquet' WHERE check_name = 'followed'), avg(followed) FROM 'results.parquet'"  # noqa: E501
    assert db.sql(means).fetchall() == [(11 / 12, 11 / 12)]
    [human] = pl.read_parquet(out / "scores.parquet").filter(source="human").to_dicts()
    assert (human["instrument_value"], human["reviewed_at"]) == (
        1,
        datetime(2026, 1, 2, 1, tzinfo=UTC),
    )
    assert abtrial("export", "--out", reviewed.data / "lake/x").exit_code == 2


def test_an_export_cut_off_anywhere_leaves_no_mix_of_old_and_new(tmp_path, monkeypatch):
    source, out = tmp_path / "source", tmp_path / "out"
    names = ["runs.parquet", "scores.parquet", "manifest.json"]

    def export(content):
        deliver(write_files(source, dict.fromkeys(names, content)), names, local_folder(out))

    for method, allowed in product(("delete", "copy_from"), range(3)):
        export("old")
        calls, real = count(), getattr(RemoteFolder, method)

        def cut(*args, calls=calls, real=real, allowed=allowed):
            if next(calls) == allowed:
                raise KeyboardInterrupt
            real(*args)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(RemoteFolder, method, cut)
            export("new")
        left = [(out / name).read_text() for name in names if (out / name).exists()]
        assert len(set(left)) <= 1
        assert len(left) == 3 or not (out / "manifest.json").exists()


def test_an_export_of_an_earlier_release_is_replaced(reviewed, abtrial, tmp_path):
    abtrial("export", "--out", tmp_path / "out")
    (tmp_path / "out" / RECORD).unlink()
    assert abtrial("export", "--out", tmp_path / "out").exit_code == 0


def test_witnesses_are_compressed_still_serve_and_can_be_pruned(data, tmp_path, abtrial):
    file = write_experiment(tmp_path, seed_count=1, sandbox="local", defaults=shell("seq 9000"))

    def run(**options):
        return conduct(create_run(load(file), data_folder(), RunRequest(**options), print)).run_id

    def reused(run_id):
        sql = "SELECT count(*) AS n FROM trials WHERE flags::VARCHAR LIKE '%reused%'"
        return Lake(data).query(sql, run_id=run_id)["n"][0].as_py()

    first = run()
    assert {path.name for path in data.glob("runs/*/trials/*/*/stdout*")} == {"stdout.zst"}
    assert reused(second := run(reuse=first)) == 2
    assert (
        "\n9000"
        in Lake(data)
        .query("SELECT max(text) AS t FROM steps WHERE kind = 'assistant'", run_id=second)["t"][0]
        .as_py()
    )

    lake = {path: path.read_bytes() for path in data.glob("lake/*/*.parquet")}
    assert abtrial("prune", "--older-than", 1).stdout == "Nothing to prune.\n"
    assert f"Would prune {first}" in abtrial("prune", "--older-than", 0, "--dry-run").stdout
    assert abtrial("prune", "--older-than", 0).stdout.count("Pruned") == 2
    assert not list(data.glob("runs/*/trials/*/*/stdout*"))
    assert lake == {path: path.read_bytes() for path in lake}
    assert abtrial("report", first, "--bayes", "closed-form").exit_code == 0
    assert reused(run(reuse=first)) == 0
