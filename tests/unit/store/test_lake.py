import json
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abtrial.errors import InputError
from abtrial.model.results import RunRow, Score, ScoreRow, StepRow, TrialRow
from abtrial.model.transcript import Step
from abtrial.store import files
from abtrial.store.lake import Lake
from abtrial.store.schema import TABLES
from abtrial.store.views import check_column
from abtrial.text import storable
from helpers.lakes import commit, make_result, make_run, stage_run, trials_of


@pytest.fixture
def lake(data):
    return Lake(data)


def plain(lake, sql):
    """What someone without abtrial gets."""
    db = duckdb.connect()
    db.execute((lake.data / "lake/views.sql").read_text())
    return db.sql(sql).fetchall()


def ours(lake, sql):
    return [tuple(row.values()) for row in lake.query(sql).to_pylist()]


def rewrite(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def test_an_empty_folder_has_every_view_with_columns_that_need_no_quotes(lake):
    for table in TABLES:
        names = [column.name for column in table.columns]
        assert {"run_id", "revision", "format_version"} <= set(names)
        assert lake.query(f"SELECT {', '.join(names)} FROM {table.name}").column_names == names
    assert ours(lake, "FROM results") == lake.runs() == []
    assert not lake.data.exists()


def test_publishing_gives_every_table_a_file_and_clears_the_stage(lake):
    run = stage_run(lake, make_run())
    ids = {trial.id for trial in trials_of(run)}
    assert lake.staged("r1") == lake.trial_ids("r1") == ids
    commit(lake, run)
    assert (lake.staged("r1"), lake.trial_ids("r1"), lake.run("r1")) == (set(), ids, run)
    for table in TABLES:
        (path,) = (lake.data / "lake" / table.name).iterdir()
        assert pq.read_schema(path).equals(table.schema)
    assert plain(lake, "SELECT count(*) FROM findings") == [(0,)]


def test_a_revision_rewrites_nothing_and_keeps_steps_once(lake):
    run = commit(lake, stage_run(lake, make_run()))
    before = {path: path.read_bytes() for path in lake.data.glob("lake/**/*.parquet")}
    commit(lake, run, scores=(s.model_copy(update={"value": 0}) for s in lake.rows(ScoreRow, "r1")))
    assert all(path.read_bytes() == content for path, content in before.items())
    for ask in (ours, plain):
        assert ask(lake, "SELECT revision, count(*), sum(passed) FROM results GROUP BY 1") == [
            (2, 12, 0)
        ]
        assert ask(lake, "SELECT count(*) FROM steps") == [(24,)]
    assert pq.read_table(lake.data / "lake/steps").num_rows == 24


def test_a_trial_that_runs_again_replaces_itself_in_every_reader(lake, monkeypatch):
    monkeypatch.setattr(files, "GROUP_BYTES", 40_000)  # several row groups
    run = commit(lake, stage_run(lake, make_run()))
    again = trials_of(run)[0]
    stage_run(lake, run, trials=[again], steps=9)
    stage_run(lake, run, lambda trial: 0, trials=[again], steps=5)
    for _ in ("staged", "published"):
        assert ours(lake, "SELECT count(*), sum(passed) FROM results") == [(12, 11)]
        assert ours(lake, "SELECT count(*) FROM steps") == [(27,)]
        assert len(list(lake.rows(StepRow, "r1"))) == 27
        assert [s.step for s in lake.rows(StepRow, "r1", trial_id=again.id)] == [1, 2, 3, 4, 5]
        whole = {each.trial.trial_id: len(each.steps) for each in lake.snapshot("r1").results()}
        assert whole == {trial.id: 5 if trial == again else 2 for trial in trials_of(run)}
        commit(lake, run, trials=lake.rows(TrialRow, "r1"))
    assert plain(lake, "SELECT count(*) FROM steps") == [(27,)]
    assert not any((lake.data / "runs/r1/staged").iterdir())


def test_a_draft_is_private_and_leaves_nothing_behind(lake):
    run = stage_run(lake, make_run())
    with lake.revise(run, "look", scores=[]) as revision:
        assert revision.query("SELECT count(*) AS n FROM trials")["n"].to_pylist() == [12]
        assert list(revision.rows(ScoreRow)) == []
        assert ours(lake, "SELECT DISTINCT revision, passed FROM results") == [(0, 1)]
    assert not [path for path in (lake.data / "lake").rglob("*") if path.is_file()]
    assert len(lake.staged("r1")) == 12


def test_a_trial_staged_during_a_publish_waits_for_the_next(lake):
    run = make_run()
    *early, late = trials_of(run)
    stage_run(lake, run, trials=early)
    with lake.revise(run, "run") as revision:
        lake.stage("r1", make_result(run, late))
        revision.commit([])
    assert lake.staged("r1") == {late.id}
    assert [(r.finished, r.state) for r in lake.runs()] == [(12, "unpublished")]


def test_an_interrupted_trial_leaves_its_run_unfinished(lake):
    run = stage_run(lake, make_run())
    stage_run(lake, run, trials=trials_of(run)[:1], ending="interrupted")
    for _ in ("staged", "published"):
        assert [(r.finished, r.state) for r in lake.runs()] == [(11, "unfinished")]
        assert ours(lake, "SELECT finished_trials FROM runs") == [(11,)]
        commit(lake, run)


def test_a_human_overrides_and_an_error_is_null(lake):
    scores = [
        Score(check_name="tidy", source="human", value=0),
        Score(check_name="tidy", source="judge", value=1),
        Score(check_name="passed", source="rule", status="error"),
    ]
    commit(lake, stage_run(lake, make_run(), scores=scores))
    for ask in (ours, plain):
        assert ask(lake, "SELECT DISTINCT tidy, passed FROM results") == [(0, None)]


def test_checks_named_like_columns_or_keywords_get_columns_of_their_own(lake):
    names = ["order", "check", "interval", "left", "seed", "check_seed", "source", "t", "точность"]
    values = {name: n for n, name in enumerate(names)}
    scores = [Score(check_name=name, source="rule", value=n) for name, n in values.items()]
    run = make_run()
    commit(lake, stage_run(lake, run, trials=trials_of(run)[:1], scores=scores))
    columns = lake.query("FROM results").column_names
    (row,) = plain(lake, f"SELECT {', '.join(columns)} FROM results")
    assert sorted(value for value in row if type(value) is float) == list(values.values())
    assert ours(lake, "SELECT check_order, check_seed, check_check_seed FROM results") == [
        (values["order"], values["seed"], values["check_seed"])
    ]


def test_no_keyword_needs_quotes_as_a_column():
    db = duckdb.connect()
    columns = list({check_column(row[0]) for row in db.sql("FROM duckdb_keywords()").fetchall()})
    row = ", ".join(f'{n} AS "{column}"' for n, column in enumerate(columns))
    assert db.sql(f"SELECT {', '.join(columns)} FROM (SELECT {row})").fetchall() == [
        tuple(range(len(columns)))
    ]


def test_the_flat_copy_never_answers_for_a_run_that_changed(lake):
    sql = "SELECT run_id, count(*), sum(passed) FROM results GROUP BY ALL ORDER BY ALL"
    first, second = (commit(lake, stage_run(lake, make_run(name))) for name in ("r1", "r2"))
    flat = lake.data / "results.parquet"
    stale = flat.read_bytes()
    commit(lake, stage_run(lake, first, lambda trial: 0))
    assert ours(lake, sql) == duckdb.sql(sql.replace("results", f"'{flat}'")).fetchall()
    flat.write_bytes(stale)
    stage_run(lake, second, lambda trial: 0, trials=trials_of(second)[:1])
    assert ours(lake, sql) == [("r1", 12, 0), ("r2", 12, 11)]
    commit(lake, second)
    for path in lake.data.glob("lake/*/r1.*"):
        path.unlink()
    assert ours(lake, sql) == [("r2", 12, 11)]
    flat.write_bytes(b"damaged")
    assert ours(lake, sql) == [("r2", 12, 11)]


def test_an_awkward_folder_name_is_only_a_name(tmp_path):
    decoy, lake = (Lake(tmp_path / name / "seed=7/it's ü") for name in ("m1", "m[1]"))
    commit(decoy, stage_run(decoy, make_run(seeds=["decoy"])))
    run = stage_run(lake, make_run(seeds=["a/b"]))
    assert ours(lake, "SELECT DISTINCT seed FROM results") == [("a/b",)]
    commit(lake, run)
    for ask in (ours, plain):
        assert ask(lake, "SELECT DISTINCT seed FROM results") == [("a/b",)]
    assert pq.ParquetFile(lake.data / "results.parquet").read()["seed"][0].as_py() == "a/b"


@settings(max_examples=8)
@given(text=st.text(st.characters() | st.sampled_from("\0\ud800\udfff\"'\\")))
def test_any_text_comes_back(tmp_path_factory, text):
    lake, run = Lake(tmp_path_factory.mktemp("data")), make_run()
    step = Step(step=1, kind="call", text=text, input={"path": text, "n": [2**70]})
    stage_run(lake, run, trials=trials_of(run)[:1], steps=[step], tags={"tag": text})
    kept = storable(text)
    (stored,) = lake.rows(StepRow, "r1")
    assert (stored.text, stored.input) == (kept, {"path": kept, "n": [2**70]})
    sql = "SELECT text, input ->> 'path', tags['tag'] FROM steps JOIN trials USING (trial_id)"
    assert ours(lake, sql) == [(kept, kept, kept)]


def test_a_file_from_before_a_column_was_added_still_reads(lake):
    run = commit(lake, stage_run(lake, make_run()))
    rewrite(lake.data / "lake/trials/r1.0001.parquet", lambda table: table.drop_columns("flags"))
    assert ours(lake, "SELECT DISTINCT flags FROM trials") == [(None,)]
    commit(lake, run)
    assert {trial.flags for trial in lake.rows(TrialRow, "r1")} == {()}


@pytest.mark.parametrize("table", ["runs", "scores"])
def test_a_newer_format_is_refused(lake, abtrial, table):
    run = commit(lake, stage_run(lake, make_run()))
    rewrite(
        lake.data / f"lake/{table}/r1.0001.parquet",
        lambda t: t.drop_columns("format_version").append_column(
            "format_version", pa.repeat(2, len(t))
        ),
    )
    for command in (["query", "FROM results"], ["report"], *[["runs"]] * (table == "runs")):
        result = abtrial(*command)
        assert (result.exit_code, "Upgrade abtrial" in result.stderr) == (2, True)
    with pytest.raises(InputError, match="newer"):
        commit(lake, run)
    with pytest.raises(duckdb.Error, match="newer"):
        plain(lake, "FROM results")


@pytest.mark.parametrize("table", ["runs", "scores"])
@pytest.mark.parametrize("harm", [lambda path: path.write_text("cut"), lambda path: path.unlink()])
def test_a_damaged_or_missing_file_is_named(lake, abtrial, table, harm):
    commit(lake, stage_run(lake, make_run()))
    shutil.rmtree(lake.data / "runs")
    harm(path := lake.data / f"lake/{table}/r1.0001.parquet")
    result = abtrial("report")
    assert result.exit_code == 2
    assert path.name in result.stderr or (table == "runs" and "no runs" in result.stderr)


def test_a_damaged_run_record_is_named(lake, abtrial):
    stage_run(lake, make_run(), trials=[])
    (lake.data / "runs/r1/run.json").write_text("{")
    assert "run.json is damaged" in abtrial("runs").stderr


def test_resolving_ids_prefixes_and_latest(lake):
    commit(lake, stage_run(lake, make_run("r10", day=2)))
    stage_run(lake, make_run("r1", day=1), trials=[])
    stage_run(lake, make_run("r2", day=3, name="other"), trials=[])
    assert [lake.resolve(text) for text in ("r1", "r10", "latest")] == ["r1", "r10", "r2"]
    assert lake.resolve("latest", "example") == "r10"
    assert lake.resolve("r", "other") == "r2"
    for text, experiment, cause in [
        ("r", None, "matches 3 runs"),
        ("", None, "No run matches"),
        ("r2", "example", "No run of experiment 'example'"),
        ("latest", "absent", "no runs of experiment 'absent'"),
    ]:
        with pytest.raises(InputError, match=cause):
            lake.resolve(text, experiment)


def test_the_runs_row_describes_the_run(lake):
    run = commit(lake, stage_run(lake, make_run(rehearsal=True)))
    (row,) = lake.rows(RunRow, "r1")
    assert (row.rehearsal, row.planned_trials, row.checks) == (True, 12, ("passed",))
    assert row.variant_hashes["old"] == row.variant_hashes["new"]
    assert json.loads(ours(lake, "SELECT definition FROM runs")[0][0]) == run.model_dump(
        mode="json"
    )


def test_an_interrupt_during_a_query_stays_an_interrupt(lake):
    stage_run(lake, make_run())
    with pytest.raises(KeyboardInterrupt), lake.snapshot().connect("runs"):
        raise RuntimeError("Query interrupted")  # what DuckDB makes of one
