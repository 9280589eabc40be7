"""A plugin keeps its folder's name in a trial, and that name may label its arm."""

from datetime import UTC, datetime

from abtrial.explain.actions import Action, Actions
from abtrial.loading.experiment import load
from abtrial.model.run import Attempt
from abtrial.model.transcript import Step
from abtrial.running.create import create_run
from abtrial.running.request import RunRequest
from abtrial.sandbox.layout import plugin_roots
from abtrial.scoring.blinding import Blinder
from helpers.experiments import write_experiment, write_plugin


def test_plugins_folders_are_hidden_from_the_judge_and_compare_across_arms(tmp_path, data):
    variants = {"a": {"plugins": ["house-v1"]}, "b": {"plugins": ["house-v2"]}}
    write_plugin(tmp_path / "house-v1")
    write_plugin(tmp_path / "house-v2")
    experiment = load(write_experiment(tmp_path, defaults={}, variants=variants, sandbox="local"))
    with create_run(experiment, data, RunRequest(rehearse=True), print) as folder:
        actions = Actions(folder.read())
    for name, variant in experiment.variants.items():
        [root] = plugin_roots(variant, "/opt/abtrial")
        [folder_name] = variants[name]["plugins"]
        assert root == f"/opt/abtrial/plugins/1/{folder_name}"

        now = datetime.now(UTC)
        attempt = Attempt(ending="completed", format="text", started_at=now, plugin_roots=(root,))
        blind = Blinder(experiment, attempt, [])
        assert blind(f"{root}/a.md and ../{folder_name}/b.md") == "/plugin/a.md and ../plugin/b.md"

        read = Step(step=1, kind="call", tool="Read", input={"file_path": f"{root}/docs/a.md"})
        assert Action("read", "plugin/docs/a.md") in actions.of_step(read)
