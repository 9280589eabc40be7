"""What differs between two set-ups."""

from abtrial.explain.changes import changes_between, changes_section, input_changes
from abtrial.explain.setups import SetupFiles
from abtrial.loading.experiment import load
from abtrial.loading.sources import freeze
from abtrial.model.checks import Analysis
from abtrial.model.comparison import Comparison
from abtrial.model.tree import Tree
from abtrial.model.variant import Variant
from helpers.experiments import write_experiment, write_files
from helpers.lakes import make_run


def test_a_file_in_brackets_is_not_taken_for_a_setting(tmp_path):
    write_files(tmp_path, {"old/(auth)/page.md": "old", "new/(auth)/page.md": "new"})
    variants = {"a": {"overlay": "old"}, "b": {"overlay": "new", "system_prompt": "Hurry."}}
    defaults = {"agent": "claude-code", "model": "claude-sonnet-5-6"}
    path = write_experiment(tmp_path, defaults=defaults, variants=variants)
    inputs = tmp_path / "inputs"
    setups = [SetupFiles(each, inputs) for each in freeze(load(path), inputs).variants.values()]
    changes = {"b": changes_between(*setups, max_chars=10_000)}
    comparison = Comparison(
        control="a", variants=("b",), checks={}, analysis=Analysis(), changes=changes
    )
    assert [line.text for line in changes_section(comparison, "b").lines] == [
        "changed (auth)/page.md",
        "system_prompt: not set → Hurry.",
    ]


def test_the_same_files_from_another_commit_are_no_change_of_set_up():
    def run_with(digest, commit):
        overlay = Tree(digest=digest, origin="/repository", commit=commit)
        return make_run(variants={"old": Variant(name="old", overlay=overlay)})

    def row(run_id):
        unchanged = ("model", "version", "seeds_hash", "rules_hash", "rubric_hash")
        return dict.fromkeys(unchanged, "") | {"run_id": run_id, "variant_hashes": {"old": run_id}}

    runs = {"r1": run_with("a", "1"), "r2": run_with("a", "2"), "r3": run_with("b", "3")}
    assert input_changes(row("r1"), row("r2"), runs.get) == []
    assert input_changes(row("r2"), row("r3"), runs.get) == ["set-up of old"]
