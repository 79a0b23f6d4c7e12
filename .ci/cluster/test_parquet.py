"""Other engines read the same types and values from mr's Parquet output as from its input.

`.ci/run cluster` runs this.
"""

import os
import random
import subprocess
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from engines import READERS, WRITERS

MR = os.environ["MR_BINARY"]
# More than one page, so that a column's encoding changes within its chunk.
ROW_COUNT = 30_000
COMMANDS = {
    "select": ["select"],
    "sort": ["sort", "--key", "id", "--compress", "zstd"],
}
RANDOM = random.Random(1)
POINT = pa.struct([("x", pa.float64()), ("tags", pa.list_(pa.string()))])

# Each column's type, and the function from a row's index to its value.
Columns = dict[str, tuple[pa.DataType, Callable[[int], object]]]

COMMON_COLUMNS: Columns = {
    "bool": (pa.bool_(), lambda i: i % 3 == 0),
    "int8": (pa.int8(), lambda i: i % 256 - 128),
    "int32": (pa.int32(), lambda i: RANDOM.randrange(-50_000, 50_000)),
    "runs": (pa.int32(), lambda i: i // 100),
    "dictionary_then_delta": (pa.int64(), lambda i: i % 3 if i < 23_000 else i),
    "delta_then_plain": (pa.int64(), lambda i: i if i < 25_000 else RANDOM.getrandbits(63)),
    "all_null": (pa.int64(), lambda i: None),
    "float32": (pa.float32(), lambda i: RANDOM.random()),
    "float64": (pa.float64(), lambda i: [0.0, -0.0, float("nan"), float("inf"), 0.1][i % 5]),
    "decimal9": (pa.decimal128(9, 2), lambda i: Decimal(i - 99).scaleb(-2)),
    "decimal18": (pa.decimal128(18, 4), lambda i: Decimal(i * 10**9).scaleb(-4)),
    "decimal38": (pa.decimal128(38, 1), lambda i: Decimal(-(10**20) * (i % 90))),
    "date": (pa.date32(), lambda i: i % 2000),
    "local_timestamp": (pa.timestamp("us"), lambda i: i * 1_000_001),
    "utc_timestamp": (pa.timestamp("us", "UTC"), lambda i: i * 1_000_001),
    "text": (pa.string(), lambda i: f"é{i}"),
    "dictionary_then_plain": (pa.string(), lambda i: f"{i // 3:0>400}"),
    "bytes": (pa.binary(), lambda i: bytes([i % 128]) * (i % 4)),
    "list": (pa.list_(pa.int64()), lambda i: [i, None, -i][: i % 4]),
    "struct": (POINT, lambda i: {"x": i / 4, "tags": ["a", str(i % 9)][: i % 3]}),
    "map": (pa.map_(pa.string(), pa.int32()), lambda i: [("a", i), ("b", None)][: i % 3]),
}
# Types that Spark does not have.
ARROW_COLUMNS: Columns = {
    "uint8": (pa.uint8(), lambda i: i % 256),
    "uint32": (pa.uint32(), lambda i: 2**31 - 9000 + i),
    "uint64": (pa.uint64(), lambda i: 2**63 - 9000 + i),
    "time": (pa.time64("us"), lambda i: i * 1_000_001),
    "nanoseconds": (pa.timestamp("ns"), lambda i: i),
    "zoned_timestamp": (pa.timestamp("ms", "Asia/Tokyo"), lambda i: i),
    "duration": (pa.duration("us"), lambda i: i),
    "large_text": (pa.large_string(), str),
    "fixed_bytes": (pa.binary(2), lambda i: b"%02d" % (i % 100)),
    "uuid": (pa.uuid(), lambda i: RANDOM.randbytes(16)),
    "json": (pa.json_(), lambda i: f'{{"a": {i}}}'),
    "null": (pa.null(), lambda i: None),
    "large_list": (pa.large_list(pa.int16()), lambda i: [i % 7] * (i % 3)),
}
TABLES = {"common": COMMON_COLUMNS, "arrow": ARROW_COLUMNS}
# Other writers store these types in the Parquet schema or in the Arrow metadata, and mr in both. A
# reader that consults only one of them then finds a more specific type in mr's file.
PYARROW_ONLY_COLUMNS = ["uuid", "json", "null"]


def is_supported(table_name: str, engine: str) -> bool:
    return (table_name, engine) != ("arrow", "spark")


def create_table(columns: Columns) -> pa.Table:
    """Returns rows with a distinct `id`, which descends, and some NULLs in each other column."""
    arrays = {"id": pa.array(range(ROW_COUNT, 0, -1))}
    for name, (data_type, create_value) in columns.items():
        values = [None if i % 11 == 5 else create_value(i) for i in range(ROW_COUNT)]
        storage_type = getattr(data_type, "storage_type", data_type)
        arrays[name] = pa.array(values, storage_type).cast(data_type)
    return pa.table(arrays)


def normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Formats floats, so that NaN equals NaN, and -0.0 differs from 0.0."""
    return column.cast(pa.string()) if pa.types.is_floating(column.type) else column


def run_mr(command: list[str], source: Path) -> Path:
    """Returns the one file that `command` writes."""
    output_directory = source.with_name(f"{command[0]}.parquet")
    subprocess.run([MR, *command, source, "--threads", "1", "-o", output_directory], check=True)
    (part,) = output_directory.glob("*.parquet")
    return part


@pytest.mark.parametrize(
    ("table_name", "writer"),
    [(name, writer) for name in TABLES for writer in WRITERS if is_supported(name, writer)],
)
def test_types_and_values_are_preserved(
    table_name: str, writer: str, tmp_path: Path, subtests: pytest.Subtests
) -> None:
    generated, source = tmp_path / "generated.parquet", tmp_path / "source.parquet"
    columns = TABLES[table_name].items()
    omitted_names = [] if writer == "pyarrow" else PYARROW_ONLY_COLUMNS
    table = create_table({name: column for name, column in columns if name not in omitted_names})
    pq.write_table(table, generated)
    WRITERS[writer](generated, source)
    outputs = {name: run_mr(command, source) for name, command in COMMANDS.items()}
    for reader, read_file in READERS.items():
        if not is_supported(table_name, reader):
            continue
        expected_types, rows = read_file(source)
        expected_rows = {"select": rows, "sort": rows.take(list(range(ROW_COUNT))[::-1])}
        for command, output in outputs.items():
            with subtests.test(reader=reader, command=command):
                types, actual = read_file(output)
                assert (actual.column_names, types) == (rows.column_names, expected_types)
                for name in rows.column_names:
                    expected = normalize_column(expected_rows[command][name])
                    assert normalize_column(actual[name]).equals(expected), name
