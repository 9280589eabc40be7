"""Run an example against real models on this computer's CPU.

    python examples/run.py support-bot|speech|voices|barge-in [options of `abtrial run`]

The first call installs requirements.txt into examples/.venv and downloads the models. To use an
environment that already has those libraries, set EXAMPLES_PYTHON to its interpreter.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import yaml

HERE = Path(__file__).resolve().parent
PATIENCE_S = 600
DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
for model in sys.argv[1:]:
    snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
"""


def models_python() -> str:
    if given := os.environ.get("EXAMPLES_PYTHON"):
        return given
    folder, wanted = HERE / ".venv", HERE / "requirements.txt"
    python, installed = folder / "bin" / "python", folder / wanted.name
    if not (installed.exists() and installed.read_text() == wanted.read_text()):
        print(f"Installing {wanted} into {folder}. This takes several GB.", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", wanted], check=True)
        installed.write_text(wanted.read_text())
    return str(python)


def serve(stack: ExitStack, *command: str) -> str:
    """Start a server on a free port, which goes last in its command. Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    server = stack.enter_context(subprocess.Popen([*command, str(port)], stdout=log, stderr=log))
    stack.callback(server.terminate)
    address, due = f"http://127.0.0.1:{port}", time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < due:
        with suppress(httpx2.HTTPError):
            httpx2.get(f"{address}/health", trust_env=False).raise_for_status()
            return address
        time.sleep(0.5)
    log.seek(0)
    sys.exit(f"A model server did not start:\n{log.read()[-3000:].decode(errors='replace')}")


def warm_up(address: str, model: str) -> None:
    """Have the server load the model, so that no trial's latency includes that."""
    body = {"model": model, "max_tokens": 1, "messages": [{"role": "user", "content": "Hello"}]}
    url = f"{address}/v1/chat/completions"
    httpx2.post(url, json=body, timeout=PATIENCE_S, trust_env=False).raise_for_status()


def main() -> int:
    name, *options = sys.argv[1:] or [""]
    if name not in ("support-bot", "speech", "voices", "barge-in"):
        sys.exit(__doc__)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    experiment = yaml.safe_load((HERE / name / "experiment.yaml").read_text())
    setups = [experiment["defaults"], *experiment["variants"].values()]
    models = sorted({setup["model"] for setup in setups if "model" in setup})
    env = {}
    with ExitStack() as stack:
        if "augment" in experiment["defaults"]:
            env["SPEECH_URL"] = serve(stack, models_python(), str(HERE / "speech/server.py"))
        if "--rehearse" not in options:
            python = models_python()
            subprocess.run([python, "-c", DOWNLOAD, *models], check=True)
            program = str(Path(python).with_name("transformers"))
            address = serve(stack, program, "serve", "--device=cpu", "--host=127.0.0.1", "--port")
            for model in models:
                warm_up(address, model)
            env |= {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "none"}
        command = [sys.executable, "-m", "abtrial", "run", str(HERE / name), *options]
        run = stack.enter_context(subprocess.Popen(command, env=os.environ | env))
        while True:
            with suppress(KeyboardInterrupt):  # abtrial gets it too, and saves what it has
                return run.wait()


if __name__ == "__main__":
    sys.exit(main())
