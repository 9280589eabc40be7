"""What a trial can reach, and what can come out of it."""

import json
import re
import subprocess

import pytest

from abtrial.errors import InputError
from abtrial.files.places import CONTAINERS
from abtrial.model.script import Move
from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.bases import default_image
from helpers.experiments import write_files
from helpers.model_server import KEY, ModelServer
from helpers.running import SANDBOXES, files_holding, run_one, shell

FETCH = """
import http.client, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY") or os.environ["ANTHROPIC_BASE_URL"])
for target in sys.argv[1:]:
    for tunnel in (True, False):
        connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
        if tunnel:
            connection.set_tunnel(target)
        try:
            connection.request("GET", "/package" if tunnel else f"http://{target}/package")
            print(connection.getresponse().status)
        except OSError:
            print(403)
"""


@pytest.mark.docker
def test_the_container_is_confined(tmp_path, model):
    script = (
        "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net; "
        "touch /opt/abtrial/x /opt/abtrial/exec_server.py 2>&1 | wc -l; "
        "kill -0 1 2>/dev/null; echo $?"
    )
    done = run_one(tmp_path, shell(script), "docker")
    wanted = ["1000", "CapBnd:", "0" * 16, "NoNewPrivs:", "1", "lo", "2", "1"]
    assert done.stdout.split() == wanted
    image = engine.connect().images.get(done.trial.image)
    assert KEY not in json.dumps(image.attrs) and not image.labels[engine.RUN_LABEL]


@pytest.mark.docker
@pytest.mark.bridge
def test_an_open_network_has_an_interface(tmp_path):
    done = run_one(tmp_path, shell("ls /sys/class/net", network="open"), "docker")
    assert "eth0" in done.stdout


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize("listed", [True, False])
def test_only_listed_hosts_are_reached_and_each_connection_is_logged(
    listed, sandbox, tmp_path, model
):
    ours, other_name = f"localhost:{model.server_port}", f"127.0.0.1:{model.server_port}"
    command = ["python3", "-Ic", FETCH, ours, other_name]
    setup = {"agent": "command", "command": command, "network": [ours] if listed else "none"}
    done = run_one(tmp_path, setup, sandbox)
    status = 200 if listed else 403
    assert done.stdout.split() == [str(status)] * 2 + ["403"] * 2
    logged = [(exchange.target, exchange.status) for exchange in done.exchanges]
    assert logged == [(ours, status)] * 2 + [(other_name, 403)] * 2
    assert [request["path"] for request in model.requests] == ["/package"] * 2 * listed


@pytest.mark.docker
def test_a_listed_port_of_this_machine_is_reached_with_no_proxy(tmp_path, model, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")  # a company's, which must be bypassed
    monkeypatch.setenv("no_proxy", "")
    with ModelServer() as unlisted:
        port = model.server_port
        script = (
            f"curl -s 127.0.0.1:{port}/a; echo; curl -s --noproxy '*' localhost:{port}/b; echo; "
            f"curl -s 127.0.0.1:{unlisted.server_port}/c; echo $?"
        )
        done = run_one(tmp_path, shell(script, network=[f"127.0.0.1:{port}"]), "docker")
    assert done.stdout == "a package\na package\n7\n"
    assert [(e.target, e.status) for e in done.exchanges] == [(f"127.0.0.1:{port}", 200)] * 2


@pytest.mark.docker
@pytest.mark.full
def test_the_default_image_has_python_and_venv(tmp_path):
    done = run_one(tmp_path, shell("python -m venv env && env/bin/pip --version"), "docker")
    assert done.stdout.startswith("pip ")


@pytest.mark.parametrize("recipe", ["Dockerfile", "base-image.sh"])
def test_both_recipes_of_the_default_image_install_python_and_venv(recipe):
    packages = set(re.findall(r"[\w-]+", (CONTAINERS / recipe).read_text()))
    assert {"python-is-python3", "python3-venv"} <= packages


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_secrets_reach_the_trial_and_are_redacted(sandbox, tmp_path, monkeypatch, data):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    script = (
        "echo ${#TOKEN}; printf hunter2; sleep 0.3; echo $TOKEN | cut -c8-; "
        "echo $TOKEN | tee saved.txt >&2; exit 1"
    )
    files = {"seeds/s.md": "---\nverify: echo $TOKEN\n---\nGo."}
    done = run_one(tmp_path, shell(script, secrets=["TOKEN"]), sandbox, seeds="seeds", files=files)
    assert done.stdout == "15\n[redacted]\n" and "+[redacted]" in done.trial.diff
    assert not files_holding("hunter2-hunter2", data)


def test_an_unset_secret_or_key_is_named_before_anything_runs(tmp_path, data):
    with pytest.raises(InputError, match=r"experiment\.yaml: `secrets` names NOT_SET_ANYWHERE"):
        run_one(tmp_path, shell("true", secrets=["NOT_SET_ANYWHERE"]))
    with pytest.raises(InputError, match=r"ANTHROPIC_API_KEY is not set.*--rehearse"):
        run_one(tmp_path, {"agent": "claude-code", "model": "claude-sonnet-5-6"})
    assert not data.exists()


def test_a_subscription_token_serves_claude_code(tmp_path, model, monkeypatch, data):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", KEY)
    done = run_one(tmp_path, {"agent": "claude-code", "model": "claude-sonnet-5-6"})
    headers = model.requests[0]["headers"]
    assert (done.trial.ending, headers["authorization"]) == ("completed", f"Bearer {KEY}")
    assert "oauth" in headers["anthropic-beta"] and not files_holding(KEY, data)


def test_links_and_odd_files_that_the_agent_leaves_bring_nothing_out(tmp_path, model, data):
    outside = write_files(tmp_path / "outside", {"private.txt": "OUTSIDE-MARKER"})
    plant = (
        f"ln -s {outside}/private.txt file; ln -s {outside} folder; mkfifo pipe; "
        "touch \"$(printf 'odd\\377\\nname')\"; for record in ~/.claude/projects/*/*.jsonl; do "
        f"mkdir -p ${{record%.jsonl}}/subagents; ln -s {outside}/private.txt "
        "${record%.jsonl}/subagents/agent-1.jsonl; done"
    )
    model.moves = [Move(tool="Bash", input={"command": plant})]
    done = run_one(tmp_path, {"agent": "claude-code", "model": "claude-sonnet-5-6"})
    assert done.trial.ending == "completed" and "b/pipe" in done.trial.diff
    assert not files_holding("OUTSIDE-MARKER", data)
    assert not [path for path in data.rglob("*") if path.is_symlink()]


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_git_ref_is_set_up_once_for_all_trials(sandbox, tmp_path):
    repository = write_files(tmp_path / "repository", {"file": "released\n"})
    git = "git -c user.name=t -c user.email=t@example.com"
    script = f"git init -q; git add .; {git} commit -qm 1; git tag v1; echo later > file"
    subprocess.run(["sh", "-ec", f"{script}; {git} commit -qam 2"], cwd=repository, check=True)
    workspace = {"git": str(repository), "ref": "v1"}
    setup = shell(
        "cat file stamp; echo x >> stamp", workspace=workspace, setup=["date +%N > stamp"]
    )
    done = run_one(tmp_path, setup, sandbox, repeats=2)
    [output] = {attempt.stdout.read_text() for attempt in done.attempts}
    assert output.startswith("released\n") and done.endings == ["completed"] * 2
    assert sandbox == "local" or run_one(tmp_path, setup, sandbox).stdout == output


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_failing_setup_shows_its_output(sandbox, tmp_path):
    with pytest.raises(InputError, match=r"(?s)Fix.*`setup`.*no-space"):
        run_one(tmp_path, shell("true", setup=["echo no-space | tr a a; exit 1"]), sandbox)


@pytest.mark.docker
def test_a_dockerfile_gives_its_files_and_variables_but_not_its_entrypoint(tmp_path):
    dockerfile = f'FROM {default_image(engine.connect())}\nENV MINE=7\nENTRYPOINT ["false"]\n'
    dockerfile += "COPY Dockerfile /workspace/roots\n"
    setup = shell("echo $MINE > roots; cat roots", dockerfile="image/Dockerfile")
    assert (
        run_one(tmp_path, setup, "docker", files={"image/Dockerfile": dockerfile}).stdout == "7\n"
    )


@pytest.mark.docker
def test_an_image_whose_workspace_is_a_volume_is_refused(tmp_path):
    files = {"image/Dockerfile": f"FROM {default_image(engine.connect())}\nVOLUME /workspace\n"}
    with pytest.raises(InputError, match="VOLUME /workspace"):
        run_one(tmp_path, shell("true", dockerfile="image/Dockerfile"), "docker", files=files)


@pytest.mark.docker
def test_an_absent_image_is_named_and_not_pulled(tmp_path):
    with pytest.raises(InputError, match="Docker has no image abtrial-absent:1"):
        run_one(tmp_path, shell("true", image="abtrial-absent:1"), "docker")
