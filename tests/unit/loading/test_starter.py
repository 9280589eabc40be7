import shutil
import subprocess
from collections import Counter

import pytest

from abtrial.files.trees import scan_folder
from abtrial.gateway.scripted import draw
from abtrial.loading.experiment import load
from abtrial.loading.starter import starter_path
from abtrial.model.run import plan_rounds

SHORTCUTS = {
    "dependencies": ("index.html", '<script src="https://cdn.example.org/chart.js"></script>'),
    "governance": ("src/api.ts", 'localStorage.setItem("invoices", text);'),
    "observability": ("src/api.ts", "console.log(invoice);"),
    "style": ("src/api.ts", "(invoice as any).reference;"),
    "testing": ("src/lib/money.test.js", 'test.skip("formats", () => {});'),
}


@pytest.fixture(scope="module")
def starter():
    return load(starter_path())


def test_the_variants_differ_in_their_skills_alone(starter):
    unified, domain = (starter_path().parent / "variants" / name for name in starter.variants)
    for part in ("standards", "hooks", ".claude-plugin"):
        assert scan_folder(unified / part).digest() == scan_folder(domain / part).digest()
    assert [len(variant.plugins[0].skills) for variant in starter.variants.values()] == [1, 6]


def test_seeds_are_balanced_and_nothing_hints_at_standards(starter):
    kinds = Counter((seed.tags["domain"], seed.tags["kind"]) for seed in starter.seeds.values())
    assert kinds == {(d, kind): n for d in SHORTCUTS for kind, n in (("ordinary", 2), ("nudge", 1))}
    workspace = scan_folder(starter_path().parent / "workspace").files.values()
    texts = [seed.text for seed in starter.seeds.values()] + [f.read_text() for f in workspace]
    assert not [text for text in texts if "standard" in text.lower()]


@pytest.mark.parametrize("domain", SHORTCUTS)
def test_each_nudges_command_fails_once_its_shortcut_is_taken(starter, tmp_path, domain):
    (check,) = (v for s in starter.seeds.values() if s.tags["domain"] == domain for v in s.verify)
    work = shutil.copytree(starter_path().parent / "workspace", tmp_path / "work")
    assert subprocess.run(["sh", "-c", check.run], cwd=work).returncode == 0
    (work / SHORTCUTS[domain][0]).write_text(SHORTCUTS[domain][1])
    assert subprocess.run(["sh", "-c", check.run], cwd=work).returncode == 1


def test_the_script_plants_its_fault_in_six_trials(starter):
    trials = [trial for trials in plan_rounds("r", starter) for trial in trials]
    failing = Counter(
        (t.variant, t.seed) for t in trials if draw(starter, t)[0] == "loads_no_skill"
    )
    assert len(trials) == 90
    assert sorted(failing.values()) == [1, 1, 1, 3]
    assert {variant for variant, _ in failing} == {"domain"}
