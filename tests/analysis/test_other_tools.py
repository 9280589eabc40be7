"""Results as JSON lines, Inspect's logs and promptfoo's output; and comparing in a notebook."""

import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abtrial
from abtrial.analysis.formats.inspect_log import zipfile

SEEDS = range(1, 9)
ROWS = [
    {"arm": arm, "case": n, "result": {"passed": arm == "new"}, "answer": "Hm.", "calls": [1]}
    for arm in ("old", "new")
    for n in SEEDS
]
COLUMNS = {"variant": "arm", "seed": "case"}


def means(*sources, check, **options):
    found = abtrial.compare(*sources, bayes="closed-form", **options)
    return {arm.variant: (arm.mean, arm.missing) for arm in found.arms if arm.check == check}


def saved(path, document):
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("R.JSON", "\ufeff" + "\n".join(map(json.dumps, ROWS))),
        ("r.ndjson", json.dumps(ROWS, indent=1)),
        ("r.json", json.dumps({"version": 1, "runs": ROWS})),
    ],
    ids=range(4),
)
def test_json_records_in_any_wrapping(tmp_path, name, text):
    (file := tmp_path / name).write_text(text)
    with pytest.raises(abtrial.InputError, match="--column variant=arm --column seed=case"):
        abtrial.compare(file)
    found = means(file, check="result_passed", columns=COLUMNS, control="old")
    assert found == {"old": (0, 0), "new": (1, 0)}


def test_a_line_that_was_cut_is_named(tmp_path):
    (file := tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, ROWS))[:-9])
    with pytest.raises(abtrial.InputError, match="line 16 is not valid JSON"):
        abtrial.compare(file, columns=COLUMNS)


def inspect_log(model, grades, status="success", asked="Question"):
    samples = [
        {"id": n, "epoch": 1, "input": f"{asked} {n}", "scores": {"match": {"value": grade}}}
        | ({"error": "It broke."} if grade == "!" else {})
        for n, grade in enumerate(grades, 1)
    ]
    spec = {"task": "quiz", "model": model, "dataset": {"sample_ids": list(SEEDS)}, "config": {}}
    return {"status": status, "eval": spec, "samples": samples}


def archived(path, log):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("summaries.json", json.dumps(log.pop("samples")))
        archive.writestr("header.json", json.dumps(log))
    return path


def test_inspect_logs_as_a_pair_or_a_folder(tmp_path):
    old = saved(tmp_path / "old.json", inspect_log("a/one", "CCPPIINN"))
    new = archived(tmp_path / "new.eval", inspect_log("b/two", "CCCCC!", status="error"))
    expected = {"a/one": (3 / 8, 0), "b/two": (1, 3)}
    assert (
        means(old, new, check="match")
        == means(tmp_path, check="match", control="a/one")
        == expected
    )
    assert abtrial.compare(old, new, primary="match", bayes="closed-form").verdicts == {
        "b/two": "invalid"
    }

    again = archived(tmp_path / "again.eval", inspect_log("a/one", "C" * 8))
    assert means(old, again, check="match") == {"old": (3 / 8, 0), "again": (1, 0)}
    with pytest.raises(abtrial.InputError, match="both have a/one"):
        abtrial.compare(tmp_path)
    other = saved(tmp_path / "other.json", inspect_log("mockllm/model", "C" * 8, asked="Riddle"))
    with pytest.raises(abtrial.InputError, match="another task"):
        abtrial.compare(old, other)
    assert abtrial.compare(other).rehearsal


def promptfoo_results():
    """Two prompts, four tests, two repeats. `terse` fails one test, and once cannot be run."""
    return [
        {
            "provider": {"id": "echo", "label": ""},
            "prompt": {"label": label},
            "promptIdx": column,
            "testIdx": 2 * test + repeat,
            "testCase": {"description": "A sum", "vars": {"n": test}},
            "success": (
                passed := not (column and test == 0) and (column, test, repeat) != (1, 3, 1)
            ),
            "score": float(passed),
            "failureReason": 2 if (column, test, repeat) == (1, 3, 1) else int(not passed),
            "namedScores": {"Polite": 1},
            "latencyMs": 5,
            "response": {"cached": bool(repeat)},
        }
        for test in range(4)
        for repeat in range(2)
        for column, label in enumerate(("plain", "terse"))
    ]


def test_promptfoo_repeats_are_one_seed_and_its_errors_are_missing(tmp_path):
    whole = saved(tmp_path / "r.json", {"results": {"version": 3, "results": promptfoo_results()}})
    (lines := tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, promptfoo_results())))
    for file in (whole, lines):
        assert means(file, check="success", control="plain") == {
            "plain": (1, 0),
            "terse": (0.75, 1),
        }
    found = abtrial.compare(whole, control="plain", bayes="closed-form")
    assert found.row("terse", "polite").paired_seeds == 4
    with pytest.raises(abtrial.InputError, match="duplicate"):
        abtrial.compare(saved(whole, promptfoo_results() * 2), control="plain")


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "id", "value"]), inner)
    ),
    max_leaves=4,
)


@given(st.data(), JSON)
def test_a_value_of_another_type_anywhere_gives_a_result_or_a_message(
    tmp_path_factory, draws, junk
):
    document = draws.draw(st.sampled_from([inspect_log("m", "CI"), promptfoo_results()[:4]]))
    node = document = json.loads(json.dumps(document))
    while True:
        key = draws.draw(
            st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
        )
        if not (node[key] and isinstance(node[key], dict | list)) or not draws.draw(
            st.integers(0, 4)
        ):
            break
        node = node[key]
    node[key] = junk
    with suppress(abtrial.InputError):
        file = saved(tmp_path_factory.mktemp("junk") / "r.json", document)
        control = "plain" if isinstance(document, list) else None
        assert abtrial.compare(file, control=control, bayes="closed-form").arms


def test_a_frame_goes_in_a_table_is_shown_and_a_frame_comes_back():
    frame = pd.json_normalize(ROWS).replace({"arm": {"new": "<b>new</b>"}})
    found = abtrial.compare(
        frame, columns=COLUMNS, control="old", primary="result.passed", bayes="closed-form"
    )
    assert "<td>result_passed</td>" in found._repr_html_() and "<b>new" not in found._repr_html_()
    assert found.to_pandas()[["check", "diff", "verdict"]].values.tolist() == [
        ["result_passed", 1, "ship"]
    ]
    assert found.to_polars()["diff"].to_list() == [1] and "SHIP" in str(found)
