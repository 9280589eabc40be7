"""A marker in every place where a user may keep a secret, and none outside the run's folder."""

import json
import re
import shutil
import stat

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from abtrial.model.results import RunRow
from abtrial.store.lake import Lake
from helpers.experiments import commit, seed_file, write_experiment, write_files, write_plugin
from helpers.running import ASK
from helpers.serving import RULES, Api, Webhook

MARKER = re.compile(rb"MARKER_\w+")
PRIVATE = re.compile(r"data/runs/[^/]+/(run\.json|inputs/.*)")
RUBRIC = [{"name": "kind", "description": "Kind?", "type": "binary", "rubric": "Is it kind?"}]


def markers(folder):
    """Return the markers by file, with Parquet and zstd unpacked."""
    found = {}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content = repr(pq.read_table(path).to_pylist()).encode()
        elif path.suffix == ".zst":
            content = pa.input_stream(path, "zstd").read()
        if held := set(MARKER.findall(content)):
            found[str(path.relative_to(folder))] = held
    return found


def write_project(folder, model):
    server = {"command": "serve", "args": ["MARKER_file_args"], "env": {"A": "MARKER_file_env"}}
    commit(write_plugin(folder / "plugin", hook=None), {".gitignore": "local.txt\n"})
    write_files(folder / "plugin", {"local.txt": "MARKER_ignored"})
    files = {
        "overlay/.envrc": "export A=MARKER_envrc",
        "overlay/secrets.yaml": "a: MARKER_secrets_file",
        "overlay/.mcp.json": {"mcpServers": {"db": server}},
        "overlay/config.toml": '[env]\nA = "MARKER_toml"',
        "overlay/login.sh": "login --token MARKER_script",
        "seeds/s1.md": seed_file("Go.", verify="API_KEY=MARKER_verify true"),
        "rules.yaml": RULES,
        "rubric.yaml": RUBRIC,
    }
    endpoint = {"model": "claude-sonnet-5-6", "key_env": "ANTHROPIC_API_KEY"}
    risky = {
        **endpoint,
        "base_url": f"{model.url}/?key=MARKER_query",
        "headers": {"X-Team": "MARKER_header", "X-Other": "${OTHER}"},
        "env": {"ANYTHING": "MARKER_env"},
        "secrets": ["MY_TOKEN"],
        "command": ["python3", "-Ic", ASK, "1", "--password", "MARKER_argument"],
        "setup": ["NPM_TOKEN=MARKER_setup true"],
        "overlay": "overlay",
        "workspace": "../plugin",
    }
    judge = {
        **endpoint,
        "base_url": f"{model.url}/?key=MARKER_judge_query",
        "headers": {"X-Team": "MARKER_judge_header"},
    }
    return write_experiment(
        folder / "x",
        files=files,
        seeds="seeds",
        variants={"a": {}, "b": risky},
        sandbox="local",
        rules="rules.yaml",
        rubric="rubric.yaml",
        judge=judge,
        analysis={"primary": "good", "thresholds": {"good": {"min": 0.5}}},
    )


def test_no_marker_leaves_the_runs_private_folder(abtrial, prefect, model, tmp_path, monkeypatch):
    file = write_project(tmp_path / "project", model)
    out = tmp_path / "out"
    out.mkdir()
    monkeypatch.chdir(out)
    monkeypatch.setenv("MY_TOKEN", "MARKER_secrets_0123456789")
    monkeypatch.setenv("OTHER", "MARKER_header_variable_0123")
    printed = []

    def command(*args, data="data", codes=(0,)):
        done = abtrial(*args, env={"ABTRIAL_DATA": data})
        assert done.exit_code in codes, done.output
        printed.append(done.output)
        return done.stdout

    with Webhook() as hook:
        monkeypatch.setenv("ABTRIAL_WEBHOOK_URL", f"{hook.url}/MARKER_webhook")
        command("nightly", file, "--markdown", "night.md", codes=(1, 2, 3))
    assert hook.posts and any("MARKER_query" in each["path"] for each in model.requests)
    [run] = Lake("data").runs()
    assert run.finished == 2
    fast = ("--bayes", "closed-form")
    command("plan", file, "--json")
    command("gate", "latest", "--markdown", "gate.md", "--junit", "gate.xml", codes=(1, 2, 3))
    command("compare", "latest", *fast, "--json", "--out", "compared")
    for kind in ("html", "markdown", "csv"):
        command("report", *fast, "--format", kind, "--out", "report")
    command("review", "latest", "--export", "sheet.csv")
    command("query", "FROM runs", "--out", "runs.json")
    command("show", "latest.b-s1")
    command("export", "--out", "export")
    command("push", "mirror")

    # Another machine has only the hashes. They must neither look like a change nor be sent.
    command("pull", "mirror", data="pulled")
    asked = len(model.requests)
    assert not json.loads(command("rescore", "latest", "--json", data="pulled"))["saved"]
    write_files(out, {"more.yaml": [*RULES["rules"], {"name": "more", "jq": "true"}]})
    rescored = json.loads(
        command("rescore", "latest", "--rules", "more.yaml", "--json", data="pulled")
    )
    assert list(rescored["rescored"]) == ["more"] and len(model.requests) == asked
    first, second = (next(Lake(data).rows(RunRow, run.run_id)) for data in ("data", "pulled"))
    for name in ("variant_hashes", "seeds_hash", "rubric_hash", "post_hoc"):
        assert getattr(first, name) == getattr(second, name)
    command("resume", "latest", data="pulled", codes=(2,))

    api = Api(prefect)
    recorded = [api.post(f"/{kind}/filter") for kind in ("flow_runs", "artifacts", "logs")]
    write_files(out, {"said.json": [printed, hook.posts, recorded]})
    found = markers(out)
    private = {name for name in found if PRIVATE.fullmatch(name)}
    assert {name: found[name] for name in found.keys() - private} == {}
    kept = set().union(*found.values())
    assert {b"MARKER_env", b"MARKER_envrc", b"MARKER_judge_header"} <= kept
    assert b"MARKER_ignored" not in kept
    for name in ("run.json", "inputs"):
        mode = (out / "data/runs" / run.run_id / name).stat().st_mode
        assert not mode & (stat.S_IRWXG | stat.S_IRWXO)


@pytest.fixture
def released(request, tmp_path):
    """A released data folder, with a credential in its definitions as that release stored it."""
    data = shutil.copytree(request.config.rootpath / "tests/unit/store/format-1", tmp_path / "data")
    for path in data.glob("lake/runs/*.parquet"):
        table = pq.read_table(path)
        [row] = table.to_pylist()
        definition = json.loads(row["definition"])
        for variant in definition["experiment"]["variants"].values():
            variant["env"] = {"TOKEN": "MARKER_released"}
        row["definition"] = json.dumps(definition)
        pq.write_table(pa.Table.from_pylist([row], table.schema), path)
    return data


def test_what_an_earlier_release_stored_is_hidden_on_the_way_out(released, abtrial, tmp_path):
    out = tmp_path / "out"
    assert abtrial("export", "--out", out / "export").exit_code == 0
    pushes = [abtrial("push", out / "mirror") for _ in range(2)]
    assert [push.output for push in pushes] == ["Pushed 1 run.\n", "Pushed 0 runs.\n"]
    assert abtrial("pull", out / "mirror").exit_code == 0
    assert markers(released) and not markers(out)
