"""Other engines read the same rows from a partitioned table that several runs have written.

The calls are those in docs/outputs.md. `.ci/run cluster` runs this.
"""

import os
import subprocess
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from engines import start_spark

MR = os.environ["MR_BINARY"]
# The later inputs differ from the first in column order, and in the types that they would infer.
RUNS = [
    ("--append", "day,name,amount\n1,a,1.49\n2,b,2.5\n3,old,0.5\n"),
    ("--append", "amount,day,name\n10,2,7\n20,4,8\n"),
    ("--overwrite-partitions", "name,amount,day\nnew,,3\n"),
]
EXPECTED_ROWS = [(1, "a", 1.49), (2, "7", 10.0), (2, "b", 2.5), (3, "new", None), (4, "8", 20.0)]
TABLE_READERS: dict[str, Callable[[Path], pa.Table]] = {
    "spark": lambda table: start_spark().read.parquet(str(table)).toArrow(),
    "duckdb": lambda table: duckdb.read_parquet(
        f"{table}/**/*.parquet", hive_partitioning=True
    ).to_arrow_table(),
    "polars": lambda table: polars.read_parquet(
        f"{table}/**/*.parquet", hive_partitioning=True
    ).to_arrow(),
    "pyarrow": pq.read_table,
}


@pytest.mark.parametrize("engine", TABLE_READERS)
def test_an_updated_table_has_the_same_rows(engine: str, tmp_path: Path) -> None:
    source, table = tmp_path / "input.csv", tmp_path / "table"
    for flag, text in RUNS:
        source.write_text(text)
        options = ["--output-format", "parquet", "--partition-by", "day", flag]
        subprocess.run([MR, "select", source, *options, "-o", table], check=True)
    rows = TABLE_READERS[engine](table).to_pylist()
    assert sorted((row["day"], row["name"], row["amount"]) for row in rows) == EXPECTED_ROWS


# pyarrow infers no dates from directory names.
@pytest.mark.parametrize("engine", ["spark", "duckdb", "polars"])
def test_truncated_times_are_read_as_dates(engine: str, tmp_path: Path) -> None:
    source, table = tmp_path / "input.csv", tmp_path / "table"
    source.write_text("id,ts\n1,2027-02-01T00:30:00+01:00\n2,\n")
    units = [f"--partition-by=ts:{unit}" for unit in ("month", "day", "hour")]
    subprocess.run(
        [MR, "select", source, "--output-format=parquet", *units, "-o", table], check=True
    )
    first, second = TABLE_READERS[engine](table).sort_by("id").to_pylist()
    assert (first["ts_month"], first["ts_day"]) == (date(2027, 1, 1), date(2027, 1, 31))
    # DuckDB infers a type before it decodes the colons.
    assert isinstance(first["ts_hour"], str if engine == "duckdb" else datetime)
    assert str(first["ts_hour"]).startswith("2027-01-31 23:00:00")
    assert (second["ts_month"], second["ts_day"], second["ts_hour"]) == (None, None, None)
