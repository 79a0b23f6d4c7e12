"""Publishing to S3: after any fault or kill, mr reads the old table or the new one."""

import glob
import itertools
import json
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from proxy import ErrorResponse, Fault, Proxy, Request
from s3_client import (
    FAULTS,
    TIMEOUT_SECONDS,
    Client,
    get_url,
    inject_once,
    remove_headers,
    wait_for_exit,
)
from seaweedfs import ENDPOINT, SECRET_KEY, Server

FIRST_PUBLICATION = ""
MODES = [FIRST_PUBLICATION, "--overwrite", "--append", "--overwrite-partitions"]
ACCESS_DENIED = ErrorResponse(403, "AccessDenied")
# Tasks upload a part of at least 1 MiB as a multipart upload. The commit puts a smaller one.
LARGE_PADDING = "x" * 400_000

# The version that wrote the row, its index in that version, and its partition.
Row = tuple[int, int, int]


@dataclass
class Table:
    """A partitioned table on S3, and the rows that it is expected to have."""

    mr: Client
    s3: Server
    key: str
    directory: Path
    rows: list[Row] | None = None
    versions: "itertools.count[int]" = field(default_factory=itertools.count)

    def prepare_run(self, flags: str, has_large_part: bool = True) -> tuple[list[str], list[Row]]:
        """The arguments of a run that writes two of three partitions, and the table after it."""
        version = next(self.versions)
        days = [version % 3] * 3 + [(version + 1) % 3]
        rows = [(version, index, day) for index, day in enumerate(days)]
        padding = LARGE_PADDING if has_large_part else "x"
        source = self.directory / f"{version}.csv"
        lines = (f"{version},{index},{day},{padding}\n" for _, index, day in rows)
        source.write_text("version,index,day,padding\n" + "".join(lines))
        if "--append" in flags:
            rows += self.rows or []
        elif "--overwrite-partitions" in flags:
            rows += [row for row in self.rows or [] if row[2] not in days]
        output = ["--partition-by", "day", *flags.split(), "-o", get_url(self.key)]
        return ["select", str(source), *output], sorted(rows)

    @property
    def direct_mr(self) -> Client:
        """A client that bypasses the proxy."""
        return self.mr.with_variables(AWS_ENDPOINT_URL=ENDPOINT)

    def publish(self, flags: str) -> None:
        arguments, self.rows = self.prepare_run(flags, has_large_part=False)
        self.direct_mr.run(*arguments)

    def read_rows(self) -> list[Row] | None:
        """The rows that mr reads, or `None` if it finds no table."""
        reader = self.direct_mr.start("select", get_url(self.key), "--columns", "version,index,day")
        outcome = wait_for_exit(reader)
        if outcome.exit_code:
            assert f"{self.key}/_SUCCESS" not in self.s3.list_objects(self.key), outcome.stderr
            return None
        fields = (map(int, line.split(",")) for line in outcome.stdout.splitlines()[1:])
        return sorted((version, index, day) for version, index, day in fields)

    def assert_clean(self) -> None:
        """The table has the expected rows, no unlisted object and no incomplete upload."""
        assert self.read_rows() == self.rows
        manifest = json.loads(self.s3.get_object(f"{self.key}/_SUCCESS"))
        names = {"_SUCCESS", "_report.json", *(part["file"] for part in manifest["parts"])}
        assert set(self.s3.list_objects(self.key)) == {f"{self.key}/{name}" for name in names}
        assert self.s3.list_incomplete_uploads(self.key) == []


@pytest.fixture
def table(mr: Client, s3: Server, prefix: str, tmp_path: Path) -> Table:
    return Table(mr, s3, f"{prefix}/table", tmp_path)


def is_manifest_swap(request: Request) -> bool:
    return request.method == "PUT" and request.target.endswith("/_SUCCESS")


def run_until_killed(mr: Client, proxy: Proxy, arguments: list[str], request_number: int) -> bool:
    """Kills the run once the server has executed this request, and no later one.

    Requests count from the one that starts the first upload. Returns false if the run had fewer.
    """
    proxy.reset()
    forwarded: list[Request] = []
    responses = threading.Semaphore(0)

    def select_request(request: Request) -> None:
        with proxy.lock:
            if len(forwarded) > request_number:
                request.fault = Fault.RESET
            elif forwarded or request.method == "POST":
                forwarded.append(request)

    def kill_after_last_request(request: Request) -> None:
        if any(request is each for each in forwarded):
            if forwarded[request_number:] and forwarded[request_number] is request:
                process.kill()
            responses.release()

    proxy.before_forwarding, proxy.after_forwarding = select_request, kill_after_last_request
    process = mr.start(*arguments)
    outcome = wait_for_exit(process)
    # Earlier requests may still be in progress.
    assert all(responses.acquire(timeout=TIMEOUT_SECONDS) for _ in forwarded)
    is_killed = len(forwarded) > request_number
    assert outcome.exit_code == (-signal.SIGKILL if is_killed else 0), outcome.stderr
    return is_killed


@pytest.mark.parametrize("flags", [*MODES, "--append --resume"])
def test_a_kill_at_each_request_leaves_the_old_or_new_table(
    table: Table, proxy: Proxy, flags: str
) -> None:
    base_key, was_published = table.key, []
    for request_number in itertools.count():
        table.key, table.rows = f"{base_key}-{request_number:03}", None
        if flags != FIRST_PUBLICATION:
            table.publish(FIRST_PUBLICATION)
        arguments, new_rows = table.prepare_run(flags)
        if not run_until_killed(table.mr, proxy, arguments, request_number):
            break
        rows = table.read_rows()
        assert rows in (table.rows, new_rows), f"killed at request {request_number}"
        was_published.append(rows == new_rows)
        if "--resume" in flags:
            table.direct_mr.run(*arguments)
            table.rows = new_rows
        else:
            table.rows = rows
            table.publish(flags or ("--overwrite" if rows else FIRST_PUBLICATION))
        table.assert_clean()
    assert was_published.count(False) >= 4 and was_published.count(True) >= 2


@pytest.mark.parametrize("fault", FAULTS, ids=str)
@pytest.mark.parametrize("flags", MODES)
def test_a_fault_at_each_request_is_retried(
    table: Table, proxy: Proxy, flags: str, fault: Fault | ErrorResponse
) -> None:
    if flags != FIRST_PUBLICATION:
        table.publish(FIRST_PUBLICATION)
    arguments, table.rows = table.prepare_run(flags)
    inject_once(proxy, fault)
    table.mr.run(*arguments)
    faulty = [request for request in proxy.requests if request.fault]
    assert any(map(is_manifest_swap, faulty))
    assert any(request.method == "POST" and "uploadId" in request.target for request in faulty)
    table.assert_clean()


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.LOST_REPLY], ids=str)
def test_a_swap_with_an_unknown_outcome_loses_no_rows(
    table: Table, proxy: Proxy, fault: Fault
) -> None:
    """The run cannot read the manifest to learn the outcome, but it could delete its parts."""

    def deny_manifest_after_swap(request: Request) -> None:
        if request.target.endswith("/_SUCCESS") and any(each.fault for each in proxy.requests):
            request.fault = ACCESS_DENIED
        elif is_manifest_swap(request):
            request.fault = fault

    table.publish(FIRST_PUBLICATION)
    arguments, new_rows = table.prepare_run("--overwrite")
    proxy.before_forwarding = deny_manifest_after_swap
    table.mr.run_failing(*arguments)
    assert any(request.fault is ACCESS_DENIED for request in proxy.requests)
    table.rows = new_rows if fault is Fault.LOST_REPLY else table.rows
    table.publish("--append")
    table.assert_clean()


@pytest.mark.parametrize("flags", MODES)
def test_one_of_two_concurrent_runs_publishes(table: Table, proxy: Proxy, flags: str) -> None:
    if flags != FIRST_PUBLICATION:
        table.publish(FIRST_PUBLICATION)
    have_met = threading.Event()
    barrier = threading.Barrier(2, have_met.set, TIMEOUT_SECONDS)

    def wait_for_both_swaps(request: Request) -> None:
        # The cleanup after a commit may rewrite the manifest too.
        if is_manifest_swap(request) and not have_met.is_set():
            barrier.wait()

    proxy.before_forwarding = wait_for_both_swaps
    runs = []
    for machine in ("a", "b"):
        # Runs that share a scratch directory would exclude each other by a local lease.
        (scratch := table.directory / machine).mkdir()
        arguments, rows = table.prepare_run(flags)
        runs.append((table.mr.with_variables(TMPDIR=str(scratch)).start(*arguments), rows))
    outcomes = [(wait_for_exit(process), rows) for process, rows in runs]
    (winner, table.rows), (loser, _) = sorted(outcomes, key=lambda pair: pair[0].exit_code)
    assert (winner.exit_code, loser.exit_code) == (0, 1), winner.stderr
    assert "another run" in loser.stderr
    assert have_met.is_set()
    table.assert_clean()


def reject_conditions(request: Request) -> None:
    if request.method == "PUT" and request.headers.keys() & {"if-match", "if-none-match"}:
        request.fault = ErrorResponse(501, "NotImplemented")


def deny_writes(request: Request) -> None:
    if request.method not in ("GET", "HEAD"):
        request.fault = ACCESS_DENIED


# For each kind of server: the hook that simulates it, and the text that the error must have.
UNWRITABLE_SERVERS = {
    "ignores-conditions": (
        lambda request: remove_headers(request, "if-match", "if-none-match"),
        "conditional writes",
    ),
    "ignores-if-match": (lambda request: remove_headers(request, "if-match"), "conditional writes"),
    "rejects-conditions": (reject_conditions, "conditional writes"),
    "read-only": (deny_writes, "AccessDenied"),
}


def run_unwritable(mr: Client, directory: Path, url: str) -> str:
    """Returns the error of a run that must fail before its mapper starts."""
    source, marker = directory / "input.txt", directory / "mapper-started"
    source.write_text("a\n")
    error = mr.run_failing("stream", source, "--mapper", f"touch '{marker}'; cat", "-o", url)
    assert not marker.exists()
    assert url in error
    assert len(error.splitlines()) == 1
    return error


@pytest.mark.parametrize("server", UNWRITABLE_SERVERS)
def test_an_unsuitable_server_fails_before_the_map_phase(
    table: Table, proxy: Proxy, server: str
) -> None:
    proxy.before_forwarding, expected = UNWRITABLE_SERVERS[server]
    assert expected in run_unwritable(table.mr, table.directory, get_url(table.key))
    assert table.s3.list_objects(table.key) == {}


def test_a_bad_destination_fails_before_the_map_phase(table: Table) -> None:
    mr, directory, url = table.mr, table.directory, get_url(table.key)
    assert "NoSuchBucket" in run_unwritable(mr, directory, "s3://missing-bucket/table")
    wrong_keys = mr.with_variables(AWS_SECRET_ACCESS_KEY="wrong-secret")
    assert "SignatureDoesNotMatch" in run_unwritable(wrong_keys, directory, url)
    table.publish(FIRST_PUBLICATION)
    assert "--overwrite" in run_unwritable(mr, directory, url)
    table.assert_clean()


def test_overwrite_keeps_an_object_that_no_job_wrote(table: Table) -> None:
    table.publish(FIRST_PUBLICATION)
    table.s3.put_object(f"{table.key}/notes.txt", b"keep")
    objects = table.s3.list_objects(table.key)
    assert "notes.txt" in table.mr.run_failing(*table.prepare_run("--overwrite")[0])
    assert table.s3.list_objects(table.key) == objects


def test_no_file_or_message_has_the_secret_key(table: Table, proxy: Proxy) -> None:
    """Worker processes copy one table to another. Their scratch is read at each request."""
    contents: dict[str, bytes] = {}
    scratch, copy = table.directory / "scratch", f"{table.key}-copy"

    def read_scratch(request: Request) -> None:
        # Unlike `Path.rglob`, this tolerates directories that are being deleted.
        for path in map(Path, glob.glob(f"{scratch}/**", recursive=True, include_hidden=True)):
            with suppress(FileNotFoundError):
                # Only the workers' copy of the binary is larger.
                if path.is_file() and path.stat().st_size < 1 << 20:
                    contents[str(path)] = path.read_bytes()

    scratch.mkdir()
    table.publish(FIRST_PUBLICATION)
    proxy.before_forwarding = read_scratch
    job = ["sort", get_url(table.key), "--executor", "command", "--workers", "2"]
    job += ["--work-dir", str(scratch), "-o", get_url(copy)]
    messages = [table.mr.run_expecting(0, *job, *flags) for flags in (["--explain"], [])]
    assert any(content.startswith(b"#!") for content in contents.values()), "no worker script"
    contents |= {key: table.s3.get_object(key) for key in table.s3.list_objects(copy)}
    contents["messages"] = f"{messages} {table.mr.run('report', get_url(copy))}".encode()
    assert not [name for name, content in contents.items() if SECRET_KEY.encode() in content]
