"""Serves the inputs of the `s3` workloads from SeaweedFS, through a proxy that adds latency."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from proxy import Proxy
from seaweedfs import BUCKET, PORT, Server, build_environment, is_network_isolated, run_server

ISOLATED = Path(__file__).parent.parent / ".ci/cluster/isolated"


@dataclass(frozen=True)
class S3Inputs:
    server: Server
    proxy: Proxy
    uploaded: set[Path] = field(default_factory=set)

    def upload_dataset(self, directory: Path) -> None:
        if directory not in self.uploaded:
            self.server.upload_directory(directory, f"{directory.parent.name}/{directory.name}")
            self.uploaded.add(directory)

    def describe_traffic(self) -> str:
        megabytes = self.proxy.count_response_bytes() / 1e6
        return f"{len(self.proxy.requests)} requests, {megabytes:.0f} MB"

    def get_url(self, data_directory: Path) -> str:
        """The URL under which `upload_dataset` puts the datasets of `data_directory`."""
        return f"s3://{BUCKET}/{data_directory.name}"


@contextmanager
def serve_inputs(root: Path, latency_seconds: float) -> Iterator[S3Inputs]:
    """Starts the server, and puts its endpoint and keys in this process's environment.

    The program first restarts itself in a loopback-only network namespace, unless it is in one.
    """
    if not is_network_isolated():
        os.execv(ISOLATED, [str(ISOLATED), sys.executable, *sys.argv])
    with run_server(root / "seaweedfs") as server, Proxy(PORT, latency_seconds) as proxy:
        environment = build_environment(proxy.endpoint)
        os.environ.clear()
        os.environ.update(environment, AWS_EC2_METADATA_DISABLED="true")
        yield S3Inputs(server, proxy)
