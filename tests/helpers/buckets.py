"""A real S3 server on loopback: SeaweedFS, which checks signatures."""

import json
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from helpers.running import wait_until
from helpers.serving import free_port, started

KEY, SECRET = "made-up-key", "made-up-secret"
WEED = shutil.which("weed")


@contextmanager
def s3_server():
    """Gives the variables that lead a client to it. It has the bucket `results`."""
    with tempfile.TemporaryDirectory() as name:
        folder, ports = Path(name), {}
        while len(set(ports.values())) < 8:
            parts = ("master", "volume", "filer", "s3")
            ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        identity = {"credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"name": "tests"}]}))
        command = [
            *(WEED, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=100", "-s3.port.iceberg=0"),
            *(f"-s3.config={folder}/s3.json", "-volume.preStopSeconds=0"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        url = f"http://127.0.0.1:{ports['s3.port']}"
        client = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=url,
            allow_bucket_creation=True,
        )

        def ready():
            with suppress(OSError):
                client.create_dir("results")
                return True

        with started(command, folder / "log", cwd=folder) as process:
            wait_until(ready, 90)
            yield {
                "AWS_ENDPOINT_URL": url,
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            process.kill()
