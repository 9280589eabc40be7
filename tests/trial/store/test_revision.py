"""Publishing, under crashes and beside other processes."""

import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from abtrial.store.lake import Lake
from helpers.lakes import commit, make_run, stage_run, trials_of

# Copies the data folder just before each rename and removal: what a kill there would leave.
FREEZE = """
import itertools, subprocess, sys
from abtrial.store.lake import Lake
lake, moments = Lake(sys.argv[1]), itertools.count()
def freeze(event, args):
    if event in ("os.rename", "os.remove", "os.rmdir"):
        subprocess.run(["cp", "-a", lake.data, f"{sys.argv[2]}/{next(moments):03}"], check=True)
sys.addaudithook(freeze)
with lake.revise(lake.run("r1"), "resume") as revision:
    revision.commit([])
"""
PUBLISH = """
import sys
from helpers.lakes import commit, make_run, stage_run
from abtrial.store.lake import Lake
lake, name = Lake(sys.argv[1]), sys.argv[2]
for number in range(2):
    commit(lake, stage_run(lake, make_run(f"{name}{number}", checks=("passed", name))))
    commit(lake, lake.run("r1"))
"""
COUNTS = """SELECT count(*), count(DISTINCT trial_id), count(passed) FROM results
            UNION ALL SELECT count(*) // 2, count(DISTINCT trial_id), count(*) // 2 FROM steps"""


def start(program, *args):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.Popen([sys.executable, "-c", program, *args], env=environment)


def plain(data):
    db = duckdb.connect()
    db.execute("SET VARIABLE lake = ?", [str(data / "lake")])
    return db.execute((data / "lake/views.sql").read_text())


def counts(lake):
    return [tuple(row.values()) for row in lake.query(COUNTS).to_pylist()]


def test_a_crash_at_any_point_loses_and_doubles_nothing(data, tmp_path):
    lake, run = Lake(data), make_run(seeds=1)
    commit(lake, stage_run(lake, run, trials=trials_of(run)[:2]))
    stage_run(lake, run, trials=trials_of(run)[2:])
    (tmp_path / "crashes").mkdir()
    assert start(FREEZE, data, tmp_path / "crashes").wait() == 0
    seen = set()
    for crashed in map(Lake, sorted((tmp_path / "crashes").iterdir())):
        seen.add(tuple(plain(crashed.data).sql(COUNTS).fetchall()))
        assert counts(crashed) == [(4, 4, 4)] * 2
        commit(crashed, run)
        assert crashed.staged("r1") == set()
        assert pq.read_table(crashed.data / "lake/steps").num_rows == 8
        assert pq.read_table(crashed.data / "results.parquet")["passed"].to_pylist() == [1] * 4
        names = {
            tuple(sorted(p.name for p in table.iterdir()))
            for table in crashed.data.glob("lake/[a-t]*")
        }
        assert len(names) == 1, "every revision has a file in every table"
    assert seen == {((2, 2, 2),) * 2, ((4, 4, 4),) * 2}


def test_readers_see_whole_runs_while_two_processes_publish(data):
    lake = Lake(data)
    commit(lake, stage_run(lake, make_run()))
    db = plain(data)
    writers = [start(PUBLISH, data, name) for name in ("left", "right")]
    most = 0
    while any(writer.poll() is None for writer in writers):
        for total, distinct, scored in db.sql(COUNTS).fetchall():
            assert total == distinct == scored and total % 12 == 0
        (total, distinct, _), _ = counts(lake)
        assert most <= total == distinct
        most = total
    assert [writer.returncode for writer in writers] == [0, 0]
    assert lake.revision("r1") == 5
    sql = "SELECT count(*), sum(check_left), sum(check_right) FROM "
    assert plain(data).sql(sql + "results").fetchall() == [(60, 24, 24)]
    assert db.sql(sql + f"'{data}/results.parquet'").fetchall() == [(60, 24, 24)]
