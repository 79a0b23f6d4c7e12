"""Reading from S3: listings, the bytes that are fetched, faults, and credentials."""

import io
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import polars as pl
import pytest

from proxy import ErrorResponse, Fault, Proxy, Request
from s3_client import FAULTS, Client, get_url, inject_once, is_object_read, remove_headers
from seaweedfs import ACCESS_KEY, BUCKET, ENDPOINT, SECRET_KEY, Server

TABLE = "id,text\n" + "".join(f"{number},{'x' * 100}\n" for number in range(5000))
# An error that no retry can resolve must be reported within this time, even on a loaded machine.
ERROR_TIMEOUT_SECONDS = 20
SESSION_TOKEN = "loopback-only-token"


@pytest.fixture
def table(s3: Server, prefix: str) -> str:
    """The URL of a prefix that holds `TABLE`."""
    s3.put_object(f"{prefix}/table.csv", TABLE.encode())
    return get_url(prefix)


def test_a_listing_has_several_pages(mr: Client, s3: Server, proxy: Proxy, prefix: str) -> None:
    keys = [f"{prefix}/a b+%41é {number:04}.csv" for number in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(s3.put_object, keys, (b"id\n%d\n" % number for number in range(1100))))
    assert mr.run("select", get_url(prefix)).split() == ["id", *map(str, range(1100))]
    assert any("continuation-token" in request.target for request in proxy.requests)
    glob = get_url(f"{prefix}/a b+%41é 10?5.csv")
    assert mr.run("select", glob).split() == ["id", *map(str, range(1005, 1100, 10))]


def test_a_partition_filter_skips_objects(
    mr: Client, s3: Server, proxy: Proxy, prefix: str
) -> None:
    for day in range(5):
        s3.put_object(f"{prefix}/day={day}/rows.csv", b"id\n%d\n" % (day * 10))
    assert mr.run("select", get_url(prefix), "--where", "day = 3") == "id,day\n30,3\n"
    targets = {request.target for request in proxy.requests if is_object_read(request)}
    assert [target.replace("%3D", "=").split("/")[-2] for target in targets] == ["day=3"]


@pytest.mark.parametrize(
    ("condition", "max_fraction"),
    # Statistics exclude most row groups for the first condition, and none for the second.
    [("id < 8000", 0.05), ("tag = 7", 0.1)],
)
def test_two_parquet_columns_of_sixteen_fetch_few_bytes(
    mr: Client, s3: Server, proxy: Proxy, prefix: str, condition: str, max_fraction: float
) -> None:
    row_count, generator = 400_000, np.random.default_rng(1)
    values = {f"c{index}": generator.integers(1 << 62, size=row_count) for index in range(14)}
    tags = generator.integers(100, size=row_count)
    rows, content = pl.DataFrame({"id": range(row_count), "tag": tags, **values}), io.BytesIO()
    rows.write_parquet(content, row_group_size=100_000, compression="snappy")
    s3.put_object(f"{prefix}/wide.parquet", content.getvalue())
    columns = [condition.split()[0], "c5"]
    flags = ["--columns", ",".join(columns), "--where", condition]
    expected = rows.filter(pl.sql_expr(condition)).select(columns).write_csv()
    assert mr.run("select", get_url(prefix), *flags) == expected
    assert 0 < proxy.count_response_bytes() < max_fraction * content.tell()


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_each_read_is_retried(
    mr: Client, proxy: Proxy, table: str, fault: Fault | ErrorResponse
) -> None:
    inject_once(proxy, fault)
    assert mr.run("select", table, "--split-size", "200000") == TABLE
    faulty = [request for request in proxy.requests if request.fault]
    assert any(map(is_object_read, faulty))
    assert any("list-type" in request.target for request in faulty)


def test_a_replaced_object_stops_the_run(
    mr: Client, s3: Server, proxy: Proxy, prefix: str, table: str, tmp_path: Path
) -> None:
    def replace_object(request: Request) -> None:
        if is_object_read(request):
            s3.put_object(f"{prefix}/table.csv", TABLE.replace("x", "y").encode())

    proxy.before_forwarding = replace_object
    error = mr.run_failing("select", table, "-o", tmp_path / "out")
    assert f"{table}/table.csv" in error
    assert "was replaced" in error
    assert s3.get_object(f"{prefix}/table.csv") != TABLE.encode()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("{table}", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "SignatureDoesNotMatch"),
        ("{table}/table.csv", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "SignatureDoesNotMatch"),
        ("{table}", {"AWS_ACCESS_KEY_ID": "unknown"}, "InvalidAccessKeyId"),
        ("s3://missing-bucket/table", {}, "NoSuchBucket"),
        ("{table}/empty/", {}, "no such object"),
        ("{table}/*.parquet", {}, "match"),
    ],
)
def test_a_bad_input_gives_one_error(
    mr: Client, table: str, url: str, variables: dict[str, str], expected: str
) -> None:
    url, start = url.format(table=table), time.monotonic()
    error = mr.with_variables(**variables).run_failing("select", url)
    assert time.monotonic() - start < ERROR_TIMEOUT_SECONDS
    assert expected.lower() in error.lower()
    assert url.rstrip("/") in error
    assert len(error.splitlines()) == 1
    assert "wrong-secret" not in error


class MetadataHandler(BaseHTTPRequestHandler):
    """A mock of the EC2 instance metadata service, version 2."""

    def do_PUT(self) -> None:
        self.send_text("metadata-token")

    def do_GET(self) -> None:
        credentials = {
            "AccessKeyId": "role-key",
            "SecretAccessKey": SECRET_KEY,
            "Token": SESSION_TOKEN,
            "Expiration": "2100-01-01T00:00:00Z",
        }
        self.send_text(json.dumps(credentials) if self.path.endswith("/role") else "role")

    def send_text(self, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def mr_without_keys(mr: Client) -> Iterator[Client]:
    """A client that has no keys in its environment, and a mock as its metadata service."""
    with HTTPServer(("127.0.0.1", 0), MetadataHandler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.05]).start()
        yield mr.with_variables(
            AWS_ACCESS_KEY_ID=None,
            AWS_SECRET_ACCESS_KEY=None,
            AWS_METADATA_ENDPOINT=f"http://127.0.0.1:{mock.server_port}",
        )
        mock.shutdown()


def test_credentials_come_from_instance_metadata(
    mr_without_keys: Client, proxy: Proxy, table: str
) -> None:
    credentials = set()

    def substitute_test_keys(request: Request) -> None:
        key = request.headers["authorization"].split("Credential=")[1].split("/")[0]
        credentials.add((key, request.headers["x-amz-security-token"]))
        remove_headers(request, "x-amz-security-token")

    proxy.before_forwarding = substitute_test_keys
    assert mr_without_keys.run("select", table) == TABLE
    assert credentials == {("role-key", SESSION_TOKEN)}


def test_a_named_profile_is_not_ignored(
    mr_without_keys: Client, proxy: Proxy, table: str, tmp_path: Path
) -> None:
    path = tmp_path / "credentials"
    path.write_text(f"[work]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n")
    client = mr_without_keys.with_variables(AWS_SHARED_CREDENTIALS_FILE=str(path))
    error = client.with_variables(AWS_PROFILE="missing").run_failing("select", table)
    assert "missing" in error
    assert not proxy.requests
    assert client.with_variables(AWS_PROFILE="work").run("select", table) == TABLE


def test_a_presigned_url_is_read_and_its_signature_is_hidden(
    mr_without_keys: Client, s3: Server, prefix: str, table: str, tmp_path: Path
) -> None:
    mr, key = mr_without_keys, f"{prefix}/table.csv"
    url = s3.client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key})
    assert url.startswith(ENDPOINT)
    [signature] = parse_qs(urlsplit(url).query)["X-Amz-Signature"]
    output = tmp_path / "out"
    texts = [str(mr.run_expecting(0, "select", url, "--split-size", "200000", "-o", output))]
    assert mr.run("cat", output) == TABLE
    texts += [str(mr.run_expecting(0, "select", url, "--explain")), mr.run("report", output)]
    texts += [path.read_text() for path in output.iterdir()]
    texts.append(mr.run_failing("select", url, "--columns", "missing"))
    texts.append(mr.run_failing("aggregate", url, "--sum", "text"))
    s3.client.delete_object(Bucket=BUCKET, Key=key)
    texts.append(mr.run_failing("select", url))
    assert key in texts[-1]
    assert not [text for text in texts if signature in text]
