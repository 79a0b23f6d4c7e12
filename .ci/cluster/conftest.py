"""Fixtures for tests that use an S3 server."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from proxy import Proxy
from s3_client import Client
from seaweedfs import PORT, Server, build_environment, run_server


@pytest.fixture(scope="session")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """A SeaweedFS server. `seaweedfs.build_environment` has the variables that a client needs."""
    with run_server(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def prefix(s3: Server) -> str:
    """A key prefix that no other test uses, without a trailing slash."""
    return uuid.uuid4().hex[:12]


@pytest.fixture
def proxy(s3: Server) -> Iterator[Proxy]:
    with Proxy(PORT) as running:
        yield running


@pytest.fixture
def mr(proxy: Proxy, tmp_path: Path) -> Client:
    """A client of the proxy, with its scratch under `tmp_path`."""
    return Client(build_environment(proxy.endpoint)).with_variables(TMPDIR=str(tmp_path))
