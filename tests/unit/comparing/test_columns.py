"""What a results file's columns and rows are taken to mean."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtrial
from helpers.results import write_plan, write_rows


def compare(tmp_path, names, values, extra=(), **options):
    """`values` gives a row's cells from whether its arm is the new one, and its seed's number."""
    rows = [
        (arm, f"s{seed}", 1, *values(arm == "new", seed))
        for arm in ("old", "new")
        for seed in range(10)
    ]
    file = write_rows(tmp_path / "r.csv", [*rows, *extra], ("variant", "seed", "repeat", *names))
    return abtrial.compare(file, control="old", bayes="closed-form", **options)


def rising(is_new, seed):
    return [2 + seed + is_new * (3 + seed % 2)]


@pytest.mark.parametrize(
    ("name", "kind", "verdict"),
    [
        ("no_of_errors", "positive", "regression"),
        ("wall_s", "positive", "regression"),
        ("retries", "positive", "regression"),
        ("cost_per_task", "positive", "regression"),
        ("tool_calls", "positive", "regression"),
        ("error_rate", "score", "regression"),
        ("judge_score", "score", "ship"),
        ("unit_tests_passed", "score", "ship"),
    ],
)
def test_a_plain_name_gives_the_type_and_direction(tmp_path, name, kind, verdict):
    found = compare(tmp_path, [name], rising, primary=name)
    assert (found.row("new", name).type, found.verdicts["new"]) == (kind, verdict)


@pytest.mark.parametrize(
    "name",
    [
        "wer",
        "steps",
        "toxicity_score",
        "attack_success_rate",
        "errors_found",
        "no_errors",
        "time_saved",
        "tokens_per_s",
        "time_to_pass",
    ],
)
def test_a_gated_column_with_no_plain_name_needs_a_direction(tmp_path, name):
    with pytest.raises(abtrial.InputError, match=f"--higher {name} or --lower {name}"):
        compare(tmp_path, [name], rising, primary=name)


def test_each_way_to_gate_a_column_needs_its_direction(tmp_path):
    def gated(**options):
        return compare(
            tmp_path, ["passed", "wer"], lambda new, n: [int(new), *rising(new, n)], **options
        )

    untold = write_plan(tmp_path / "untold.yaml", {"wer": {"type": "score"}})
    for options in ({"primary": "passed", "guardrails": "wer"}, {"plan": untold}):
        with pytest.raises(abtrial.InputError, match="--lower wer"):
            gated(**options)
    assert gated(primary="passed").verdicts == {"new": "ship"}
    assert gated(primary="wer", lower="wer").verdicts == {"new": "regression"}
    told = write_plan(tmp_path / "told.yaml", {"wer": {"better": "higher"}}, primary="wer")
    assert gated(plan=told).verdicts == {"new": "ship"}


def test_a_column_that_names_the_set_up_is_no_check(tmp_path):
    names = ["skill", "max_tokens", "temperature", "passed", "words"]

    def values(is_new, seed):
        return [is_new, 100 + 100 * is_new, 0.7, int(is_new), seed]

    found = compare(tmp_path, names, values)
    assert {row.check for row in found.rows} == {"passed", "words"}
    assert "each variant: max_tokens, skill, temperature." in found.warnings[0]
    assert compare(tmp_path, names, values, higher="skill").row("new", "skill").diff == 1


@pytest.mark.parametrize(
    "extra",
    [
        [("old", "Total", 1, 0, 65), ("new", "Total", 1, 10, 100)],
        [("old", "mean", 1, 0, 6.5), ("new", "mean", 1, 1, 10.0)],
        [("new", "Grand total:", 1, 10, "")],
        [("old", "s1", "avg", 0, 3), ("new", "s1", "avg", 1, 7)],
    ],
)
def test_rows_that_sum_up_the_others_are_left_out(tmp_path, extra):
    def values(is_new, seed):
        return [int(is_new), *rising(is_new, seed)]

    clean = compare(tmp_path, ["passed", "cost"], values)
    assert compare(tmp_path, ["passed", "cost"], values, extra).rows == clean.rows


def test_a_typo_cannot_hide_the_quality_that_a_saving_gave_up(tmp_path):
    def values(is_new, seed):
        return ["fial" if is_new and seed == 3 else int(not is_new), 9 + seed - 5 * is_new]

    with pytest.raises(abtrial.InputError, match="line 15: `fial` under `passed`"):
        compare(tmp_path, ["passed", "cost"], values, primary="cost")


def test_a_task_may_be_called_sum(tmp_path):
    extra = [("old", "sum", 1, 3), ("new", "sum", 1, 8)]
    assert compare(tmp_path, ["cost"], rising, extra).row("new", "cost").paired_seeds == 11


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "float32", "long"])
def test_a_typed_number_is_never_read_as_text(tmp_path, kind):
    rows = [
        {"variant": arm, "seed": f"s{n}", "seconds": value, "cited": f"3,{n}"}
        for arm, value in (("a", 1.234), ("b", 1.236))
        for n in range(6)
    ]
    source = tmp_path / f"r.{kind}"
    table = pa.Table.from_pylist(rows)
    columns = {}
    if kind == "jsonl":
        source.write_text("\n".join(map(json.dumps, rows)))
    elif kind == "parquet":
        pq.write_table(table, source)
    elif kind == "float32":
        source = table.set_column(2, "seconds", table["seconds"].cast("float32"))
    else:
        source = table.append_column("check", [["seconds"] * len(rows)])
        columns = {"value": "seconds"}
    found = abtrial.compare(source, control="a", columns=columns, bayes="closed-form")
    assert found.arm("a", "seconds").mean == pytest.approx(1.234, abs=1e-12)


def test_a_list_in_another_column_does_not_make_a_point_a_thousands_mark(tmp_path):
    with pytest.raises(abtrial.InputError, match="decimals or thousands"):
        compare(tmp_path, ["seconds", "cited"], lambda new, n: [1.234, f"3,{n}"])
    found = compare(tmp_path, ["seconds", "cited"], lambda new, n: [1.25 if n else 1.234, "3,4"])
    assert found.arm("old", "seconds").mean == pytest.approx(1.2484)
