"""With `--work-dir s3://`, workers need no directory of the driver or of each other.

The driver's binary, current directory and TMPDIR are all in `Rig.local`. Every node has its own
disk mounted over that path.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import pytest

from proxy import Fault, Proxy, Request
from rigs import (
    TIMEOUT_SECONDS,
    Rig,
    Spark,
    kill_with_ancestors,
    wait_for_driver,
    wait_until,
    write_script,
)
from seaweedfs import BUCKET, SECRET_KEY, Server, build_environment

MR = os.environ["MR_BINARY"]
JOIN = ["join", "{}/events.csv", "{}/users.csv", "--on", "user", "--split-size", "40000"]
SKEWED_JOIN = [*JOIN, "--using", "skewed", "--how", "left", "--reducers", "6"]
REPLICATED_JOIN = [*JOIN, "--using", "replicated", "--how", "full"]
SORT = ["sort", "{}/events.csv", "--key", "user", "--split-size", "10000", "--reducers", "5"]
LAUNCHER = """#!/bin/sh
disk={root}/disks/$2; mkdir -p "$disk"
cp "$1" "$disk/worker"; ln "${{1%/*}}/bin/mr" "$disk/binary"
MR_WORKER_BINARY={local}/binary exec env {variables} {root}/on-node "$2" {local}/worker "$2"
"""


@dataclass
class Deployment:
    """A driver's machine, its nodes, and a key prefix with the inputs."""

    rig: Rig
    s3: Server
    prefix: str
    proxy: Proxy

    def __post_init__(self) -> None:
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.inputs = self.rig.local / "in"
        self.inputs.mkdir()
        users = (f"{n},name {n}\n" for n in range(300))
        events = (f"{n},{7 if n % 2 else n % 400}\n" for n in range(20_000))
        (self.inputs / "users.csv").write_text("user,name\n" + "".join(users))
        (self.inputs / "events.csv").write_text("event,user\n" + "".join(events))
        self.s3.upload_directory(self.inputs, f"{self.prefix}/in")
        self.binary = shutil.copy(MR, self.rig.local / "mr")
        store_variables = build_environment(self.proxy.endpoint).items()
        self.environment = {
            **{name: it for name, it in self.rig.environment.items() if name[:4] != "AWS_"},
            **{name: it for name, it in store_variables if name[:4] == "AWS_"},
            # A process without keys would otherwise ask the instance metadata address.
            "AWS_METADATA_ENDPOINT": self.proxy.endpoint,
            "TMPDIR": str(self.rig.local),
        }

    def use_launcher(self, variables: str = "") -> None:
        """Selects the `command` executor. Its workers get `variables`, as arguments of `env`."""
        text = LAUNCHER.format(root=self.rig.root, local=self.rig.local, variables=variables)
        launcher = write_script(self.rig.root / "launch", text)
        self.rig.flags = ["--executor=command", "--workers=2", f"--executor-args={launcher}"]

    def start_driver(self, job: list[str], stdin: TextIO | None = None) -> subprocess.Popen[str]:
        arguments = [it.replace("{}", f"{self.url}/in") for it in job]
        locations = ["--work-dir", f"{self.url}/work", "-o", f"{self.url}/out"]
        return subprocess.Popen(
            [self.binary, *arguments, *self.rig.flags, *locations],
            env=self.environment,
            cwd=self.rig.local,
            stdin=stdin,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_driver(self, job: list[str], status: int = 0, stdin: TextIO | None = None) -> str:
        """Returns the driver's standard error."""
        return wait_for_driver(self.start_driver(job, stdin), status)

    def read_report(self) -> dict[str, Any]:
        return dict(json.loads(self.s3.get_object(f"{self.prefix}/out/_report.json")))

    def assert_matches_local_run(self, job: list[str], is_ordered: bool = False) -> None:
        """Also checks that the run left no scratch, and sent its secret key in no request."""
        local_output = self.rig.root / "expected"
        arguments = [it.replace("{}", str(self.inputs)) for it in job]
        subprocess.run([MR, *arguments, "-q", "-o", local_output], check=True, cwd=self.rig.local)
        actual, expected = (
            subprocess.check_output([MR, "cat", it], env=self.environment).splitlines()
            for it in (f"{self.url}/out", str(local_output))
        )
        assert len(expected) > 100
        assert actual == expected if is_ordered else sorted(actual) == sorted(expected)
        expected_counters = json.loads((local_output / "_report.json").read_text())["counters"]
        assert self.read_report()["counters"].items() >= expected_counters.items()
        assert not self.s3.list_objects(f"{self.prefix}/work")
        assert not self.s3.list_incomplete_uploads(self.prefix)
        assert not list(self.rig.local.glob("_mr-*"))
        assert not any(SECRET_KEY.encode() in request.body for request in self.proxy.requests)


@pytest.fixture
def nodes(
    tmp_path_factory: pytest.TempPathFactory, s3: Server, prefix: str, proxy: Proxy
) -> Deployment:
    deployment = Deployment(Rig(tmp_path_factory.mktemp("nodes")), s3, prefix, proxy)
    deployment.use_launcher()
    return deployment


@pytest.fixture
def spark(
    tmp_path_factory: pytest.TempPathFactory, s3: Server, prefix: str, proxy: Proxy
) -> Deployment:
    rig = Spark(tmp_path_factory.mktemp("spark"))
    # Executors of a local cluster inherit the driver's environment, which real ones do not.
    python = rig.environment["PYSPARK_PYTHON"]
    text = f'#!/bin/sh\nunset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY\nexec {python} "$@"\n'
    rig.environment["PYSPARK_PYTHON"] = str(write_script(rig.root / "keyless-python", text))
    return Deployment(rig, s3, prefix, proxy)


def find_worker_process(url: str, worker: int) -> int:
    """The ID of the process of `worker`, in the run whose work directory is below `url`."""
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            variables = path.read_bytes()
        except OSError:
            continue
        if f"MR_WORKER={path.parent.name} {worker} {url}/".encode() in variables:
            return int(path.parent.name)
    raise ProcessLookupError(f"worker {worker}")


@pytest.mark.parametrize("kills_executor", [False, True], ids=["intact", "killed"])
@pytest.mark.parametrize("job", [SKEWED_JOIN, REPLICATED_JOIN], ids=["skewed", "replicated"])
def test_a_join_on_spark_gives_the_local_rows(
    spark: Deployment, job: list[str], kills_executor: bool
) -> None:
    visible_names: dict[tuple[int, int], set[str]] = {}
    command_lines: list[bytes] = []
    kill_once = threading.Lock()

    def inspect_worker(worker: int) -> None:
        process = find_worker_process(spark.url, worker)
        directory = Path(f"/proc/{process}/root{spark.rig.local}")
        visible_names[directory.stat().st_dev, directory.stat().st_ino] = set(os.listdir(directory))
        command_lines.append(Path(f"/proc/{process}/cmdline").read_bytes())

    def inspect_sender(request: Request) -> None:
        """Runs while a worker waits to send a heartbeat or a message to the driver."""
        match = re.search(r"/inbox/(\d+)", request.target)
        if not match or request.method != "PUT":
            return
        # The worker may be exiting.
        with suppress(OSError):
            inspect_worker(int(match[1]))
        # This message commits a part of the output, so the sample or the cached table exists.
        if b".csv" in request.body:
            wait_until("workers on two executors", lambda: len(visible_names) >= 2)
            if kills_executor and kill_once.acquire(blocking=False):
                request.fault = Fault.RESET
                kill_with_ancestors("java", find_worker_process(spark.url, int(match[1])))

    spark.proxy.before_forwarding = inspect_sender
    spark.run_driver(job)
    assert kill_once.locked() == kills_executor
    # The executors have different directories at the driver's path, and none of its files.
    assert len(visible_names) >= 2
    assert not any(names & {"mr", "in"} for names in visible_names.values())
    assert any(b"/mr-binary\0" in it for it in command_lines)
    assert not any(SECRET_KEY.encode() in it for it in command_lines)
    report = spark.read_report()
    assert len(report["steps"]) > 1
    if job is SKEWED_JOIN:
        assert [hot["key"] for hot in report["notes"]["join"]["hot_keys"]] == ["7"]
    spark.assert_matches_local_run(job)


@pytest.mark.parametrize(
    "job",
    [
        SKEWED_JOIN,
        REPLICATED_JOIN,
        ["aggregate", "{}/events.csv", "--by", "event", "--by", "user", "--count"],
        ["select", "{}/users.csv", "--where", "user < 120", "--partition-by", "user"],
        ["stream", "{}/users.csv", "--mapper", "cat users.csv -", "--file", "in/users.csv"],
    ],
    ids=["skewed", "replicated", "aggregate", "regroup", "stream"],
)
def test_a_job_on_separate_nodes_gives_the_local_rows(nodes: Deployment, job: list[str]) -> None:
    nodes.run_driver(job)
    nodes.assert_matches_local_run(job)


def test_a_pipe_reaches_the_nodes(nodes: Deployment) -> None:
    with (nodes.inputs / "users.csv").open() as file:
        nodes.run_driver(["wordcount", "-"], stdin=file)
    nodes.assert_matches_local_run(["wordcount", "{}/users.csv"])


def test_each_reducer_makes_two_requests_for_each_shard(nodes: Deployment) -> None:
    job = ["wordcount", "{}/events.csv", "--split-size", "10000", "--reducers", "5"]
    nodes.run_driver([*job, "--no-speculation"])
    phases = {it["name"]: it["tasks"] for it in nodes.read_report()["steps"][-1]["phases"]}
    requests = [it for it in nodes.proxy.requests if re.search(r"/map-[^/]*\.spill$", it.target)]
    request_counts = Counter(request.method for request in requests)
    shard_count, reducer_count = 2 * 4, 5
    assert len(phases["map"]) >= 2 * shard_count
    assert request_counts["PUT"] == shard_count
    assert request_counts["GET"] == 2 * shard_count * reducer_count
    nodes.assert_matches_local_run(job)


def test_a_killed_driver_resumes_from_the_store(nodes: Deployment) -> None:
    reached, killed = threading.Event(), threading.Event()

    def block_reduce_commit(request: Request) -> None:
        if request.method == "PUT" and re.search(r"/reduce\.\d+\.json$", request.target):
            reached.set()
            killed.wait(TIMEOUT_SECONDS)

    nodes.proxy.before_forwarding = block_reduce_commit
    driver = nodes.start_driver(SORT)
    wait_until("a reduce task's commit", lambda: reached.is_set() or driver.poll() is not None)
    driver.kill()
    assert "sort: reduce" in driver.communicate()[1]
    killed.set()
    for disk in nodes.rig.disks():
        disk.rename(nodes.rig.root / f"old-disk-{disk.name}")
    messages = nodes.run_driver([*SORT, "--resume"])
    assert "sort: reduce" in messages
    assert "sort: map" not in messages
    assert "waiting up to" not in messages
    nodes.assert_matches_local_run(SORT, is_ordered=True)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY=wrong", "403"),
        ("AWS_ENDPOINT_URL=http://127.0.0.1:{closed_port}", "refused"),
        ("TMPDIR=/dev/null/scratch", "cannot create /dev/null/scratch"),
    ],
)
def test_a_worker_without_store_or_scratch_ends_the_run(
    nodes: Deployment, variables: str, cause: str
) -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nodes.use_launcher(variables.format(closed_port=closed.getsockname()[1]))
        messages = nodes.run_driver(SORT, status=1)
    assert re.search(rf"worker \d on {re.escape(socket.gethostname())}", messages)
    assert cause in messages
    assert "trying again" not in messages
    assert not nodes.s3.list_objects(f"{nodes.prefix}/work")
