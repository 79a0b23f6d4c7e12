"""The inputs: each a directory of seeded files, about 1 GB at scale 1, written when first needed."""

import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

import document_data as documents
import headline_data as headline
import pagerank
import wide_data as wide

Columns = dict[str, type | pl.DataType]
BUCKET_COUNT = 32


@dataclass(frozen=True)
class Dataset:
    write: wide.Writer
    # Every peer is told the types, so none spends time guessing.
    columns: Columns = field(default_factory=lambda: {"line": str})
    # csv, jsonl, parquet, lines, or prose: lines that may hold commas and quotes.
    format: str = "csv"
    compression: str | None = None
    # The dataset that this one is made from.
    source: str | None = None
    # The column by which mr rewrites the files into buckets.
    bucket_by: str | None = None

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.columns)


def _describe_events(
    write: wide.Writer, format: str = "csv", compression: str | None = None
) -> Dataset:
    return Dataset(write, EVENTS, format, compression, source="events")


def _describe_tpch(table: str, names: str) -> Dataset:
    """All but the key is text, which spares the peers parsing what they only pass on."""
    columns: Columns = {f"{table[0]}_{name}": str for name in names.split()}
    return Dataset(wide.create_tpch_writer(table), {f"{table[0]}_orderkey": int, **columns})


EVENTS: Columns = {
    "user_id": str,
    "ts": int,
    "product_id": int,
    "amount": int,
    "page": str,
}
LINEITEM: Columns = {
    **dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey", "l_linenumber"], int),
    **dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], pl.Decimal(15, 2)),
    **dict.fromkeys(["l_returnflag", "l_linestatus"], str),
    **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], pl.Date()),
    **dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], str),
}
KEYED: Columns = {"key": str, "ts": int, "amount": int}

# These writers are given the directory that holds all datasets, and `shop` writes three of them.
HEADLINE = {
    "text": Dataset(headline.write_text, format="lines"),
    "records": Dataset(headline.write_records, format="lines"),
    "events": Dataset(headline.write_shop, EVENTS),
    "products": Dataset(headline.write_shop, {"product_id": int, "title": str, "category": str}),
    "users": Dataset(
        headline.write_shop, {"user_id": str, "name": str, "city": str, "joined": int}
    ),
}
DATASETS = {
    **HEADLINE,
    "urls": Dataset(wide.create_keyed_writer(wide.urls, 90), KEYED),
    "long-keys": Dataset(wide.create_keyed_writer(wide.long_keys, 200), KEYED),
    "uuids": Dataset(wide.create_keyed_writer(wide.uuids, 36), KEYED),
    "ten-days": Dataset(wide.create_keyed_writer(wide.days(10), 10), KEYED),
    "one-day": Dataset(wide.create_keyed_writer(wide.days(1), 10), KEYED),
    "month": Dataset(wide.create_keyed_writer(wide.days(31), 10), KEYED),
    "serials": Dataset(wide.create_keyed_writer(wide.serials, 20), KEYED),
    "sorted-records": Dataset(wide.sorted_records, format="lines"),
    "events-one-file": _describe_events(wide.events_as_csv(files=1)),
    "events-quoted": _describe_events(wide.events_as_csv(quoted=True)),
    "events-gzip-one": _describe_events(
        wide.events_as_csv(files=1, compression="gzip"), "csv", "gzip"
    ),
    "events-gzip": _describe_events(wide.events_as_csv(compression="gzip"), "csv", "gzip"),
    "events-zstd": _describe_events(wide.events_as_csv(compression="zstd"), "csv", "zstd"),
    "events-jsonl": _describe_events(wide.events_as_jsonl, "jsonl"),
    "events-parquet": _describe_events(wide.events_as_parquet, "parquet"),
    "events-small-files": _describe_events(wide.events_as_small_files),
    "events-10000-files": _describe_events(
        lambda directory, scale, rng: wide.events_as_small_files(directory, scale / 2, rng)
    ),
    "events-100-columns": Dataset(
        wide.events_as_100_columns,
        {name: EVENTS.get(name, str) for name in wide.HUNDRED_COLUMNS},
        source="events",
    ),
    "english": Dataset(wide.english, format="prose"),
    "asks": Dataset(
        wide.create_join_side_writer("ask", repeats=1),
        {"id": int, "ask": int, "ask_note": str},
    ),
    "bids": Dataset(
        wide.create_join_side_writer("bid", repeats=1),
        {"id": int, "bid": int, "bid_note": str},
    ),
    **{
        f"bucketed-{name}s": Dataset(
            wide.create_join_side_writer(name, repeats=1, row_count=16_000_000),
            {"id": int, name: int, f"{name}_note": str},
            bucket_by="id",
        )
        for name in ("ask", "bid")
    },
    "many-asks": Dataset(
        wide.create_join_side_writer("ask", repeats=2),
        {"id": int, "ask": int, "ask_note": str},
    ),
    "many-bids": Dataset(
        wide.create_join_side_writer("bid", repeats=2),
        {"id": int, "bid": int, "bid_note": str},
    ),
    "lineitem": _describe_tpch(
        "lineitem",
        "partkey suppkey linenumber quantity extendedprice discount tax returnflag linestatus"
        " shipdate commitdate receiptdate shipinstruct shipmode comment",
    ),
    "orders": _describe_tpch(
        "orders",
        "custkey orderstatus totalprice orderdate orderpriority clerk shippriority comment",
    ),
    "lineitem-typed": Dataset(wide.create_tpch_writer("lineitem"), LINEITEM),
    # A Parquet file declares its own columns.
    "lineitem-parquet": Dataset(wide.create_tpch_writer("lineitem", "parquet"), {}, "parquet"),
    "orders-parquet": Dataset(wide.create_tpch_writer("orders", "parquet"), {}, "parquet"),
    "documents": Dataset(documents.write_documents, documents.DOCUMENT_COLUMNS, "jsonl"),
    "documents-zstd": Dataset(
        documents.create_document_converter("jsonl"),
        documents.DOCUMENT_COLUMNS,
        "jsonl",
        "zstd",
        source="documents",
    ),
    "documents-parquet": Dataset(
        documents.create_document_converter("parquet"),
        {},
        "parquet",
        source="documents",
    ),
    "links": Dataset(pagerank.write_links, {"source": int, "target": int}),
    "sites": Dataset(documents.write_sites, {"site": int, "owner": str, "visits": int}, "jsonl"),
}


@dataclass(frozen=True)
class Store:
    """The datasets of one scale and seed."""

    root: Path
    scale: float
    seed: int
    # The binary that writes bucketed datasets.
    mr: str

    @property
    def directory(self) -> Path:
        return self.root / f"scale-{self.scale:g}-seed-{self.seed}"

    def ensure(self, name: str) -> Path:
        """Return a dataset's directory, writing it if needed."""
        dataset, directory = DATASETS[name], self.directory / name
        if name in HEADLINE:
            self._ensure_headline()
        elif not directory.exists():
            if dataset.source:
                self.ensure(dataset.source)
            unfinished = self.directory / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            dataset.write(
                unfinished,
                self.scale,
                np.random.default_rng([self.seed, *name.encode()]),
            )
            if dataset.bucket_by:
                flags = ["--bucket-by", dataset.bucket_by, "--buckets", str(BUCKET_COUNT)]
                command = [self.mr, "select", str(unfinished), *flags, "-q", "-o", str(directory)]
                subprocess.run(command, check=True)
                shutil.rmtree(unfinished)
            else:
                unfinished.rename(directory)
        return directory

    def _ensure_headline(self) -> None:
        if not (self.directory / "complete").exists():
            for write in {dataset.write for dataset in HEADLINE.values()}:
                write(self.directory, self.scale, np.random.default_rng(self.seed))
            (self.directory / "complete").touch()

    def discard(self, names: set[str]) -> None:
        """Delete these datasets. The headline inputs stay, since others are made from them."""
        for name in names - HEADLINE.keys():
            shutil.rmtree(self.directory / name, ignore_errors=True)
