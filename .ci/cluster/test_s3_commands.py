"""Each command gives the same rows from S3 to S3 as from disk to disk."""

import shlex
from pathlib import Path

import polars as pl
import pytest

from s3_client import Client, get_url
from seaweedfs import Server

# `%41` must not be decoded, and `+` must not become a space.
SPECIAL_NAME = "a b+c%41 100% é日本"
EXTENSIONS = ["csv", "jsonl.gz", "parquet"]
JOIN = "join {events} {users} --on user"
COMMANDS = {
    "select": "select {events} --columns user,amount --where 'amount > 40'",
    "sort": "sort {events} --key amount:num:desc --key ts:num",
    "aggregate": "aggregate {events} --by user --count --sum amount --max ts",
    "top": "top {events} --by user --key ts:num:desc --limit 2",
    "sample": "sample {events} --on user --full",
    "sessionize": "sessionize {events} --by user --time ts --gap 100 --time-format epoch-s",
    "wordcount": "wordcount {events}",
    "stream": "stream {events} --mapper cat --reducer 'uniq -c'",
    **{
        strategy: f"{JOIN} --how left --using {strategy}"
        for strategy in ("repartition", "replicated", "skewed", "salted", "reducer-replicated")
    },
}
ORDERED_COMMANDS = {"select", "sort"}
TEXT_COMMANDS = {"wordcount", "stream"}


def write_table(rows: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".csv":
            rows.write_csv(path)
        case ".gz":
            rows.write_ndjson(path, compression="gzip")
        case _:
            rows.write_parquet(path, row_group_size=500)


@pytest.fixture(scope="module")
def input_roots(s3: Server, tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    """A directory and a URL that hold the same tables."""
    root, index = tmp_path_factory.mktemp("inputs"), pl.int_range(6000)
    user = pl.when(index % 2 == 0).then(7).otherwise(index % 331)
    events = pl.select(user=user, ts=1_800_000_000 + index, amount=index * 7 % 101)
    users = pl.select(user=pl.int_range(300), name=pl.format("name {}", pl.int_range(300)))
    for extension in EXTENSIONS:
        for table, rows in {"events": events, "users": users}.items():
            for number, chunk in enumerate(rows.iter_slices(2000)):
                write_table(chunk, root / extension / table / f"{SPECIAL_NAME}{number}.{extension}")
    s3.upload_directory(root, f"inputs/{SPECIAL_NAME}")
    return [str(root), get_url(f"inputs/{SPECIAL_NAME}")]


@pytest.fixture
def roots(input_roots: list[str], prefix: str, tmp_path: Path) -> list[tuple[str, str]]:
    """The input root and an output root on disk, and then the same on S3."""
    return list(zip(input_roots, [str(tmp_path), get_url(f"{prefix}/{SPECIAL_NAME}")], strict=True))


def run_job(mr: Client, command: str, inputs: str, output: str, **paths: str) -> list[str]:
    """Runs `command` over the tables under `inputs`, and returns the lines of its output."""
    paths = {"events": f"{inputs}/events", "users": f"{inputs}/users"} | paths
    arguments = [word.format(**paths) for word in shlex.split(command)]
    mr.run(*arguments, "--split-size", "20000", "-o", output)
    lines = mr.run("cat", output).splitlines()
    assert len(lines) > 3
    return lines


@pytest.mark.parametrize(
    ("name", "extension"),
    [
        (name, extension)
        for name in COMMANDS
        for extension in EXTENSIONS
        if name not in TEXT_COMMANDS or extension != "parquet"
    ],
)
def test_a_command_gives_the_same_rows(
    mr: Client, roots: list[tuple[str, str]], name: str, extension: str
) -> None:
    local, remote = (
        run_job(mr, COMMANDS[name], f"{inputs}/{extension}", f"{outputs}/out")
        for inputs, outputs in roots
    )
    assert remote == local if name in ORDERED_COMMANDS else sorted(remote) == sorted(local)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_joins_read_a_plan_and_buckets_that_mr_published(
    mr: Client, roots: list[tuple[str, str]], extension: str
) -> None:
    (local, _), (remote, outputs) = ((f"{inputs}/{extension}", out) for inputs, out in roots)
    expected = sorted(run_job(mr, JOIN, local, f"{roots[0][1]}/out"))

    run_job(mr, COMMANDS["sample"], remote, f"{outputs}/plan")
    planned = f"{JOIN} --using skewed --plan {{plan}}"
    lines = run_job(mr, planned, remote, f"{outputs}/planned", plan=f"{outputs}/plan")
    assert sorted(lines) == expected

    for table in ("events", "users"):
        bucket = f"select {{{table}}} --bucket-by user --buckets 3"
        run_job(mr, bucket, remote, f"{outputs}/{table}")
    assert sorted(run_job(mr, f"{JOIN} --using merge", outputs, f"{outputs}/merged")) == expected


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_published_table_can_be_downloaded(
    mr: Client, s3: Server, prefix: str, tmp_path: Path, extension: str
) -> None:
    rows = [f"{number},{city}" for number, city in enumerate([SPECIAL_NAME, "x/y=z", "Oslo"] * 2)]
    source, table = tmp_path / "input.csv", f"{prefix}/table.{extension}"
    source.write_text("\n".join(["id,city", *rows, ""]))
    mr.run("select", source, "--partition-by", "city", "-o", get_url(table))
    for key in s3.list_objects(f"{table}/"):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(s3.get_object(key))
    for location in (get_url(table), tmp_path / table):
        lines = mr.run("select", location, "--output-format", "csv").splitlines()
        assert sorted(lines[1:]) == rows
    remote, local = (mr.run("report", each) for each in (get_url(table), tmp_path / table))
    assert "<html" in remote
    assert remote == local


def test_a_single_file_is_one_object(
    mr: Client, s3: Server, prefix: str, input_roots: list[str]
) -> None:
    key = f"{prefix}/{SPECIAL_NAME}.csv"
    mr.run("select", f"{input_roots[1]}/csv/events", "--single-file", "-o", get_url(key))
    assert list(s3.list_objects(prefix)) == [key]
    assert s3.get_object(key).decode() == mr.run("select", f"{input_roots[0]}/csv/events")
