"""The product as it is installed, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import abtrial as api
from abtrial.loading.starter import starter_path

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def second_python():
    """Python 3.12 and later get PyMC 6, where 3.11 gets PyMC 5."""
    named = [os.environ.get("SECOND_PYTHON"), *(f"python3.{minor}" for minor in range(12, 16))]
    differs = f"import sys; sys.exit(sys.version_info[:2] == {sys.version_info[:2]})"
    for program in filter(None, map(shutil.which, filter(None, named))):
        if subprocess.run([program, "-c", differs], capture_output=True).returncode == 0:
            return program
    pytest.skip("no second Python on PATH; set SECOND_PYTHON to one")


def installed(python, requirement, folder):
    """Gives a way to run `abtrial` from a new environment, with the newest dependencies."""
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", "-q", requirement], check=True)
    env = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    return lambda *arguments: json.loads(
        subprocess.check_output([folder / "env/bin/abtrial", *arguments], env=env, cwd=folder)
    )


def assert_the_demo_finds_its_regression(abtrial):
    result = abtrial("demo", "--json")
    assert result["trials"] == {"planned": 90, "finished": 90}
    assert result["verdicts"] == {"domain": "regression"}
    rows = abtrial("compare", "latest", "--bayes", "pymc", "--json")["comparisons"]
    assert any(row["bayes_method"] == "pymc" for row in rows)


def test_the_wheel_holds_flows_and_starter_under_one_name(wheel, tmp_path):
    target = tmp_path / "site"
    install = ["install", "--no-deps", "--no-compile", "--target", target, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.name.split("-")[0] for path in target.iterdir()} == {"abtrial", "bin"}
    probe = (
        "import abtrial, abtrial.flows.experiment as flow, abtrial.files.places as places\n"
        "from abtrial.loading.starter import starter_path\n"
        "assert (places.CONTAINERS / 'relay.py').exists()\n"
        "loaded = abtrial.load(starter_path())\n"
        "print(flow.__file__, [v.plugins[0].digest for v in loaded.variants.values()])"
    )
    env = os.environ | {"PYTHONPATH": str(target)}
    said = subprocess.check_output([sys.executable, "-c", probe], env=env, cwd=tmp_path, text=True)
    digests = [variant.plugins[0].digest for variant in api.load(starter_path()).variants.values()]
    assert said == f"{target}/abtrial/flows/experiment.py {digests}\n"


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_wheel_runs_the_demo_on_a_second_python(second_python, wheel, tmp_path):
    assert_the_demo_finds_its_regression(installed(second_python, wheel, tmp_path))


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_an_install_from_git_runs_the_demo(tmp_path):
    assert_the_demo_finds_its_regression(
        installed(sys.executable, f"git+{ROOT.as_uri()}", tmp_path)
    )


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_uv_tool_install_with_no_constraints_fits_with_pymc(second_python, wheel, tmp_path):
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if not uv:
        pytest.skip("uv is not installed")
    env = os.environ | {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path)}
    install = [uv, "tool", "install", "--system-certs", "--python", second_python, wheel]
    subprocess.run(install, env=env, cwd=tmp_path, check=True)
    rows = ["variant,seed,repeat,solved"]
    for seed in range(20):
        for repeat in (1, 2, 3):
            rows.append(f"old,s{seed},{repeat},{int((seed + repeat) % 3 == 0)}")
            rows.append(f"new,s{seed},{repeat},{int(seed * repeat % 4 > 0)}")
    (tmp_path / "results.csv").write_text("\n".join(rows))
    compare = "./abtrial compare results.csv --control old --primary solved --bayes pymc --json"
    result = json.loads(subprocess.check_output(compare.split(), cwd=tmp_path))
    assert [row["bayes_method"] for row in result["comparisons"]] == ["pymc"]
