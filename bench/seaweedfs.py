"""A SeaweedFS S3 server on the loopback interface, for the benchmark and the tests in .ci/cluster.

`.ci/cluster/isolated python bench/seaweedfs.py COMMAND...` runs a command beside an empty server,
with the endpoint and keys in its environment. The bucket is s3://test. `weed` must be on the PATH.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

PORT = 8333
ENDPOINT = f"http://127.0.0.1:{PORT}"
BUCKET = "test"
REGION = "us-east-1"
ACCESS_KEY = "test"
SECRET_KEY = "loopback-only-secret"
STARTUP_TIMEOUT_SECONDS = 120
# The server's components connect through sockets at fixed paths in /tmp, so two servers would
# share them. Each therefore gets its data directory as /tmp. The binary may lie under the old one.
WITH_PRIVATE_TMP = 'exec 3<"$0"; mount --bind "$1" /tmp; shift; exec /proc/self/fd/3 "$@"'
SERVER_FLAGS = f"""
    -dir=/tmp -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
    -master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0
    -s3 -s3.port={PORT} -s3.port.iceberg=0
"""


def is_network_isolated() -> bool:
    """Whether this process's network namespace has no interface but loopback."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def build_environment(endpoint: str = ENDPOINT) -> dict[str, str]:
    """This process's environment, with `endpoint` and the test keys as its only S3 settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.upper().endswith("_PROXY")
    }
    return inherited | {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class Server:
    """A running server, and a boto3 client that connects to it directly."""

    def __init__(self) -> None:
        self.client: Any = boto3.client(
            "s3",
            endpoint_url=ENDPOINT,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(
                signature_version="s3v4",
                proxies={},
                # The server occasionally responds 500 to concurrent puts.
                retries={"mode": "standard", "total_max_attempts": 4},
                request_checksum_calculation="when_required",
            ),
        )

    def put_object(self, key: str, content: bytes) -> None:
        # With the default type, the server compresses text, and decompresses it for every read.
        content_type = "binary/octet-stream"
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content, ContentType=content_type)

    def get_object(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())

    def list_objects(self, prefix: str) -> dict[str, int]:
        """The size of each object whose key starts with `prefix`."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", [])}

    def list_incomplete_uploads(self, prefix: str) -> list[str]:
        """The keys of the multipart uploads under `prefix` that are neither complete nor aborted."""
        pages = self.client.get_paginator("list_multipart_uploads").paginate(Bucket=BUCKET)
        keys = (upload["Key"] for page in pages for upload in page.get("Uploads", []))
        return [key for key in keys if key.startswith(prefix)]

    def upload_directory(self, directory: Path, prefix: str) -> None:
        """Copies the files under `directory` to `prefix`/, except those there with the same size."""
        sizes = self.list_objects(f"{prefix}/")
        for path in directory.rglob("*"):
            key = f"{prefix}/{path.relative_to(directory)}"
            if path.is_file() and sizes.get(key) != path.stat().st_size:
                self.put_object(key, path.read_bytes())

    def is_writable(self) -> bool:
        """Creates the bucket if it is missing, and stores an object in it."""
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.put_object("ready", bytes(1 << 16))
        except (BotoCoreError, ClientError):
            return False
        return True


@contextmanager
def run_server(data_directory: Path) -> Iterator[Server]:
    """Serves the objects in `data_directory`, which also receives the server's log."""
    if not is_network_isolated():
        # A client that lacks its endpoint or keys would contact Amazon or a metadata service.
        raise RuntimeError("the network has interfaces besides lo: use .ci/cluster/isolated")
    binary = shutil.which("weed")
    if not binary:
        raise RuntimeError("weed is not on the PATH: install seaweedfs from conda-forge")
    data_directory.mkdir(parents=True, exist_ok=True)
    command = ["unshare", "--mount", "sh", "-ec", WITH_PRIVATE_TMP, binary, str(data_directory)]
    log_path = data_directory / "server.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [*command, "server", *SERVER_FLAGS.split()],
            env=build_environment() | {"TMPDIR": "/tmp"},
            stdout=log,
            stderr=log,
        )
    try:
        server, deadline = Server(), time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not server.is_writable():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log_path.read_text()[-2000:]}")
            time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, run_server(Path(temporary)):
        sys.exit(subprocess.call(sys.argv[1:], env=build_environment()))
