"""Reads and writes Parquet with other engines."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import chdb
import datafusion
import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

# The column types in the engine's own notation, and the rows.
Contents = tuple[list[str], pa.Table]


@functools.cache
def start_spark() -> SparkSession:
    """Starts Spark in one process, on the loopback interface."""
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.hadoop.parquet.page.verify-checksum.enabled": "true",
        # Engines disagree on the type of the default, INT96.
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    }
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def read_with_pyarrow(path: Path) -> Contents:
    table = pq.read_table(path, page_checksum_verification=True)
    return [str(field.type) for field in table.schema], table


def read_with_polars(path: Path) -> Contents:
    frame = polars.read_parquet(path)
    return list(map(str, frame.dtypes)), frame.to_arrow()


def read_with_duckdb(path: Path) -> Contents:
    relation = duckdb.read_parquet(str(path))
    return list(map(str, relation.types)), relation.to_arrow_table()


def read_with_spark(path: Path) -> Contents:
    frame = start_spark().read.parquet(str(path))
    return [name for _, name in frame.dtypes], frame.toArrow()


def read_with_datafusion(path: Path) -> Contents:
    # pyarrow cannot reorder string views.
    settings = {"datafusion.execution.parquet.schema_force_view_types": "false"}
    context = datafusion.SessionContext(datafusion.SessionConfig(settings))
    table = context.read_parquet(path).to_arrow_table()
    return [str(field.type) for field in table.schema], table


def read_with_clickhouse(path: Path) -> Contents:
    table = chdb.query(f"SELECT * FROM file('{path}', Parquet)", "ArrowTable")
    return [str(field.type) for field in table.schema], table


def rewrite_with_pyarrow(source: Path, target: Path) -> None:
    pq.write_table(pq.read_table(source), target)


def rewrite_with_polars(source: Path, target: Path) -> None:
    polars.read_parquet(source).write_parquet(target)


def rewrite_with_duckdb(source: Path, target: Path) -> None:
    duckdb.read_parquet(str(source)).write_parquet(str(target))


def rewrite_with_spark(source: Path, target: Path) -> None:
    directory = target.with_suffix("")
    start_spark().read.parquet(str(source)).coalesce(1).write.parquet(str(directory))
    (part,) = directory.glob("*.parquet")
    part.rename(target)


READERS: dict[str, Callable[[Path], Contents]] = {
    "pyarrow": read_with_pyarrow,
    "polars": read_with_polars,
    "duckdb": read_with_duckdb,
    "spark": read_with_spark,
    "datafusion": read_with_datafusion,
    "clickhouse": read_with_clickhouse,
}
WRITERS: dict[str, Callable[[Path, Path], None]] = {
    "pyarrow": rewrite_with_pyarrow,
    "polars": rewrite_with_polars,
    "duckdb": rewrite_with_duckdb,
    "spark": rewrite_with_spark,
}
