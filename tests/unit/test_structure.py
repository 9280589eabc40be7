"""Rules about the source as a whole. The order of its folders is import-linter's to check."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import abtrial


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("abtrial", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    ordered = list(TopologicalSorter(imports).static_order())  # Raises, naming the cycle.
    assert ordered.index("abtrial.tasks.trial") < ordered.index("abtrial.flows.trial")


def test_no_two_public_classes_have_the_same_name():
    package = Path(abtrial.__file__).parent
    files = {
        path.resolve()
        for folder in (package, package / "flows", package / "tasks")
        for path in folder.rglob("*.py")
        if "bundled" not in path.parts
    }
    homes = defaultdict(list)
    for path in files:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(path)
    assert "Experiment" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
