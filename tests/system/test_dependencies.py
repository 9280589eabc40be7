"""What we take from other libraries."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def normal(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-").replace(".", "-")


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "dev"]
    declared = {normal(need) for needs in (project["dependencies"], *extras) for need in needs}
    imported = set()
    for path in (p for top in ("src", "flows", "tasks") for p in (ROOT / top).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    owners = packages_distributions()
    others = imported - sys.stdlib_module_names - {"abtrial", "compression"}  # of Python 3.14
    assert [name for name in others if declared.isdisjoint(map(normal, owners[name]))] == []


@pytest.mark.parametrize(
    ("package", "checked", "place"),
    [("docker", "7.2", "sandbox/docker/sandbox.py"), ("prefect", "3.9", "flows/server.py")],
)
def test_an_upgrade_has_us_check_our_use_of_private_parts(package, checked, place):
    assert version(package).startswith(f"{checked}."), f"check {place}, then raise the version here"
