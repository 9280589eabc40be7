"""The data folder that make_format_1.py wrote must open in every later version."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

from abtrial.running.publish import analyze
from abtrial.store.lake import Lake

RUN = "r20260101-020000-0001"
MEANS = f"""SELECT variant, count(*), sum(passed), sum(followed) FROM results
            WHERE run_id = '{RUN}' GROUP BY ALL ORDER BY ALL"""
EXPECTED = [("new", 12, 10, 10), ("old", 12, 12, 12)]


@pytest.fixture
def lake(data):
    shutil.copytree(Path(__file__).parent / "format-1", data)
    return Lake(data)


def means(lake):
    return [tuple(row.values()) for row in lake.query(MEANS).to_pylist()]


def test_its_runs_are_listed_queried_and_reported(lake, abtrial, tmp_path):
    runs = json.loads(abtrial("runs", "--json").stdout)
    assert [(run["revision"], run["finished"], run["state"]) for run in runs] == [
        (2, 24, "finished"),
        (0, 1, "unfinished"),
    ]
    assert means(lake) == EXPECTED
    assert lake.query("SELECT count(*) AS n FROM steps")["n"].to_pylist() == [25 * 8]
    assert abtrial("report", RUN, "--out", tmp_path, "--bayes", "closed-form").exit_code == 0
    assert len(list(tmp_path.glob("trials/*.html"))) == 24


def test_its_views_load_from_wherever_it_now_lies(lake):
    db = duckdb.connect()
    db.execute("SET VARIABLE lake = ?", [str(lake.data / "lake")])
    db.execute((lake.data / "lake/views.sql").read_text())
    assert db.sql(MEANS).fetchall() == EXPECTED


def test_its_runs_take_further_revisions(lake):
    for run in lake.runs():
        analyze(lake, lake.run(run.run_id), "again", bayes="closed-form")
    assert [run.revision for run in lake.runs()] == [3, 1]
    assert means(lake) == EXPECTED
