"""Independently computed statistics."""

import json
import random
from collections import Counter
from itertools import combinations
from pathlib import Path
from statistics import mean

import pytest
from scipy import stats

from helpers.results import rows_of, write_plan, write_rows

ORACLE = json.loads(Path(__file__).with_name("oracle.json").read_text())


def compared(abtrial, *args):
    result = abtrial("compare", *args, "--bayes", "closed-form", "--json")
    assert result.exit_code == 0, result.output
    document = json.loads(result.stdout)
    return document, {(row["variant"], row["check"]): row for row in document["comparisons"]}


@pytest.mark.parametrize("case", ORACLE["datasets"], ids=lambda case: case["name"])
def test_every_value_and_verdict(abtrial, tmp_path, case):
    file = write_rows(tmp_path / "results.csv", case["rows"])
    plan = write_plan(tmp_path / "plan.yaml", case["checks"], **case["plan"])
    document, rows = compared(abtrial, file, "--control", "control", "--plan", plan)
    assert document["verdicts"] == case["verdict"]
    assert len(rows) == sum(map(len, case["expected"].values()))
    for (variant, check), row in rows.items():
        expected = {"gate_q": None, "pass_k": None} | case["expected"][variant][check]
        reported, closed = expected.pop("bayes_reported"), expected.pop("closed_form", None)
        for name, value in expected.items():
            assert row[name] == pytest.approx(value, abs=1e-8), (variant, check, name)
        if reported and row["test"] != "zero_variance":
            assert row["bayes_method"] == "closed-form"
            for name, value in (closed or {}).items():
                assert row[name] == pytest.approx(value, abs=1e-6), (variant, check, name)
        else:
            assert row["chance_to_beat"] is None and "Bayesian" in row["note"]


def sign_flip_p(control, variant):
    """Two-sided, by counting in integers the sums that all choices of sign give."""
    differences = [sum(b) - sum(a) for a, b in zip(control, variant, strict=True)]
    sums = Counter([0])
    for d in differences:
        sums = sum((Counter({s + step: n for s, n in sums.items()}) for step in (d, -d)), Counter())
    return sum(n for s, n in sums.items() if abs(s) >= abs(sum(differences))) / sums.total()


def drawn(rng, chances, repeats):
    return [[int(rng.random() < chance) for _ in range(repeats)] for chance in chances]


def test_several_variants_with_one_at_the_ceiling(abtrial, tmp_path):
    arms = {
        "none": [[1, 1]] * 10 + [[1, 0]] * 4 + [[0, 0]] * 8,
        "nudged": [[1, 1]] * 9 + [[0, 1]] * 7 + [[0, 0]] * 6,
        "forced": [[1, 1]] * 22,
        "harmed": [[1, 1]] * 8 + [[0, 0]] * 14,
    }
    rows = rows_of("right_skill", **arms)
    rows += [(*row[:3], "latency_ms", 5000 + n * 7919 % 3000) for n, row in enumerate(rows)]
    file = write_rows(tmp_path / "results.csv", sorted(rows))  # the control does not come first
    document, found = compared(abtrial, file, "--control", "none", "--primary", "right_skill")
    for variant, passes in {"nudged": 25, "forced": 44, "harmed": 16}.items():
        row = found[variant, "right_skill"]
        assert [row["control_mean"], row["variant_mean"], row["diff"]] == pytest.approx(
            [24 / 44, passes / 44, (passes - 24) / 44]
        )
        assert row["p_value"] == pytest.approx(sign_flip_p(arms["none"], arms[variant]))
    assert document["verdicts"]["forced"] == "ship"
    assert document["verdicts"]["nudged"] == "inconclusive"


def test_a_large_benchmark_is_paired_by_question(abtrial, tmp_path):
    rng = random.Random(1)
    ease = [rng.random() for _ in range(200)]
    small, large = drawn(rng, ease, 4), drawn(rng, [chance + 0.02 for chance in ease], 4)
    rows = rows_of("correct", small=small, large=large)
    rng.shuffle(rows)
    file = write_rows(tmp_path / "results.csv", rows)
    (binary,) = compared(abtrial, file, "--control", "small")[1].values()
    assert binary["p_value"] == pytest.approx(sign_flip_p(small, large))

    plan = write_plan(tmp_path / "plan.yaml", {"correct": {"type": "score"}})
    (row,) = compared(abtrial, file, "--control", "small", "--plan", plan)[1].values()
    before, after = list(map(mean, small)), list(map(mean, large))
    paired = stats.ttest_rel(after, before)
    assert [row["diff"], *row["interval"], row["p_value"]] == pytest.approx(
        [mean(after) - mean(before), *paired.confidence_interval(), paired.pvalue]
    )
    assert row["p_value"] < 0.05 < stats.ttest_ind(after, before).pvalue


def test_one_arm_gives_pass_k_and_its_own_halves_do_not_differ(abtrial, tmp_path):
    rng = random.Random(2)
    seeds = drawn(rng, [rng.random() for _ in range(50)], 4)
    file = write_rows(tmp_path / "results.csv", rows_of("success", only=seeds))
    pass_k = [mean(all(some) for s in seeds for some in combinations(s, k)) for k in (1, 2, 3, 4)]
    (arm,) = compared(abtrial, file)[0]["arms"]
    assert arm["pass_k"] == pytest.approx(pass_k)
    assert " ".join(f"{share:.3f}" for share in pass_k) in abtrial("compare", file, "--all").output

    halves = rows_of("success", a=[s[:2] for s in seeds], b=[s[2:] for s in seeds])
    file = write_rows(tmp_path / "halves.csv", halves)
    document, _ = compared(abtrial, file, "--control", "a", "--primary", "success")
    assert document["verdicts"] == {"b": "inconclusive"}
