"""Spells a Polars type as each SQL peer does."""

import polars as pl

# Each type for DuckDB, DataFusion and ClickHouse.
PEER_ORDER = ("duckdb", "datafusion", "chdb")
FLAT_TYPES: dict[object, tuple[str, str, str]] = {
    pl.Int32: ("INTEGER", "INTEGER", "Int32"),
    pl.Int64: ("BIGINT", "BIGINT", "Int64"),
    pl.Float64: ("DOUBLE", "DOUBLE", "Float64"),
    pl.String: ("VARCHAR", "VARCHAR", "String"),
    pl.Date: ("DATE", "DATE", "Date32"),
}
LIST_TEMPLATES = ("{}[]", "{}[]", "Array({})")
STRUCT_TEMPLATES = ("STRUCT({})", "STRUCT<{}>", "Tuple({})")


def format_type(data_type: object, peer: str) -> str:
    index = PEER_ORDER.index(peer)
    match data_type:
        case pl.List(inner=inner):
            return LIST_TEMPLATES[index].format(format_type(inner, peer))
        case pl.Struct(fields=fields):
            members = (f"{field.name} {format_type(field.dtype, peer)}" for field in fields)
            return STRUCT_TEMPLATES[index].format(", ".join(members))
        case pl.Decimal(precision=precision, scale=scale):
            return f"DECIMAL({precision}, {scale})"
    return FLAT_TYPES[data_type][index]


def format_schema(schema: pl.Schema, peer: str) -> str:
    return ", ".join(f'"{name}" {format_type(kind, peer)}' for name, kind in schema.items())
