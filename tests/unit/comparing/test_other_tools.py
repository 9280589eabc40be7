"""Results as JSON lines, Inspect's logs and promptfoo's output; and comparing in a notebook."""

import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abtrial
from abtrial.comparing.files.inspect_log import zipfile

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


@pytest.mark.parametrize(
    "failure",
    [
        {"metadata": {"graderError": True}},
        {"componentResults": [{"metadata": {"graderError": True}}]},
        {"reason": "API error: 503", "assertion": {"type": "llm-rubric"}},
    ],
)
def test_a_promptfoo_result_whose_judge_was_down_is_missing(tmp_path, failure):
    results = promptfoo_results()
    for result in results[:8:2]:
        grading = {"componentResults": [{"pass": False} | failure]}
        result |= {"success": False, "failureReason": 1, "gradingResult": grading}
    file = saved(tmp_path / "r.json", results)
    assert means(file, check="success", control="plain")["plain"] == (1, 4)


def test_promptfoo_scores_are_better_when_higher_and_cached_copies_are_no_repeats(tmp_path):
    results = promptfoo_results()
    for result in results:
        result["response"]["output"] = "Four."
        result |= {"namedScores": {"Latency": result["testIdx"] / 10}, "mood": "calm"}
    file = saved(tmp_path / "r.json", results)
    found = abtrial.compare(file, control="plain", primary="latency", bayes="closed-form")
    row = found.row("terse", "latency")
    assert (row.better, row.control_trials) == ("higher", 4)
    assert "Keys that are not read: mood." in found.warnings


@pytest.mark.parametrize(
    "score",
    [
        {"value": "I", "explanation": "Grade not found in model output: Hm."},
        {"value": 0, "reason": "grader_failed"},
        {"value": {"part": "I"}, "reason": "scoring_failed"},
        {"value": float("nan")},
    ],
)
def test_an_inspect_score_whose_scorer_failed_is_missing(tmp_path, score):
    log = inspect_log("m", "C" * 8)
    log["samples"][0]["scores"]["match"] = score
    assert means(saved(tmp_path / "m.json", log), check="match") == {"m": (1, 1)}


def test_a_failed_judge_is_found_where_the_summary_omits_it(tmp_path):
    log = inspect_log("m", "ICCCCCCC")
    for sample in log["samples"]:
        sample["scores"] = {"model_graded_qa": sample["scores"]["match"]}
    file = archived(tmp_path / "m.eval", log)
    score = {"value": "I", "explanation": "Grade not found in model output: Hm."}
    with zipfile.ZipFile(file, "a") as archive:
        whole = {"scores": {"model_graded_qa": score}}
        archive.writestr("samples/1_epoch_1.json", json.dumps(whole))
    assert means(file, check="model_graded_qa") == {"m": (1, 1)}


def test_two_inspect_tasks_over_the_same_samples_pair_by_sample(tmp_path):
    def task(name, grades, **options):
        log = inspect_log("m", grades, **options)
        log["eval"]["task"] = name
        return saved(tmp_path / f"{name}.json", log)

    pair = (task("bare", "IIIIIIIC"), task("skilled", "C" * 8))
    expected = {"bare": (1 / 8, 0), "skilled": (1, 0)}
    assert means(*pair, check="match") == expected
    assert means(tmp_path, check="match", control="bare") == expected
    with pytest.raises(abtrial.InputError, match="another task"):
        abtrial.compare(pair[0], task("riddles", "C" * 8, asked="Riddle"))


def plugin_eval_result():
    def runs(score):
        return [{"score": score, "passed": score == 1, "costUsd": 0.01, "error": None}] * 2

    cases = [
        {"name": f"case-{n}", "runsPerCase": 2, "arms": {"with": runs(1), "without": runs(0.5)}}
        for n in range(7)
    ]
    return json.loads(json.dumps({"schemaVersion": 1, "partial": False, "cases": cases}))


def test_the_results_of_claude_plugin_eval(tmp_path):
    file = saved(tmp_path / "aggregate-result.json", plugin_eval_result())
    assert means(file, check="score") == {"without": (0.5, 0), "with": (1, 0)}
    assert abtrial.compare(file, primary="score", bayes="closed-form").verdicts == {"with": "ship"}
    with pytest.raises(abtrial.InputError, match="cut short"):
        abtrial.compare(saved(file, plugin_eval_result() | {"partial": True}))


@pytest.mark.parametrize(
    ("run", "missing"),
    [
        ({"error": "exit 1: API Error: 429"}, 1),
        ({"skippedPaidGraders": True}, 1),
        ({"graders": [{"explanation": "grader threw: judge call failed: API Error"}]}, 1),
        (None, 1),
        ({"error": "timed out after 300s"}, 0),
    ],
)
def test_a_plugin_eval_run_that_was_not_graded_is_missing(tmp_path, run, missing):
    result = plugin_eval_result()
    runs = result["cases"][0]["arms"]["without"]
    runs[1:] = [runs[1] | {"score": 0} | run] if run else []
    mean, gaps = means(saved(tmp_path / "r.json", result), check="score")["without"]
    assert (gaps, mean == 0.5) == (missing, bool(missing))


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
    documents = [inspect_log("m", "CI"), promptfoo_results()[:4], plugin_eval_result()]
    document = draws.draw(st.sampled_from(documents))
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
