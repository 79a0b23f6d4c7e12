"""The `pagerank` workload: its graph, and its rounds as SQL and for Polars.

A page's rank is BASE_RANK plus its total of contributions, and it contributes 85% of that to its
links in equal shares. All engines use integers, so their results are equal.
"""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from headline_data import FILES

ROUND_COUNT = 30
BASE_RANK = 150_000_000
# At scale 1. The CSV has about 210 MB.
PAGE_COUNT = 1_000_000
LINK_COUNT = 10_000_000
# Limits the highest degree, to about 0.3% of the links.
RANK_OFFSET = 20


def write_links(directory: Path, scale: float, rng: Generator) -> None:
    """A Chung-Lu graph with sparse IDs and the web's degree exponents: 2.7 out, and 2.1 in."""
    ids = rng.choice(1 << 31, max(int(PAGE_COUNT * scale), 2), replace=False)

    def draw_pages(exponent: float) -> NDArray[np.int64]:
        # Page i has the weight (i + RANK_OFFSET) ** (-1 / (exponent - 1)). This inverts that CDF.
        power, end = (exponent - 1) / (exponent - 2), len(ids) + RANK_OFFSET
        quantiles = rng.uniform((RANK_OFFSET / end) ** (1 / power), 1, int(LINK_COUNT * scale))
        return rng.permutation(ids)[(quantiles**power * end - RANK_OFFSET).astype(np.int64)]

    links = pl.DataFrame({"source": draw_pages(2.7), "target": draw_pages(2.1)})
    links = links.unique(maintain_order=True)
    for index, part in enumerate(links.iter_slices(len(links) // FILES + 1)):
        part.write_csv(directory / f"{index}.csv")


def list_tables(peer: str) -> list[tuple[str, str]]:
    """The name and query of each table to create, in order. The last is `totals0`."""
    rank = f"({BASE_RANK} + coalesce(total, 0)) * 85"
    share = {
        "duckdb": f"{rank} // (100 * degree)",
        "datafusion": f"{rank} / (100 * degree)",
        "chdb": f"intDiv({rank}, 100 * degree)",
    }[peer]
    tables = [
        # The aggregation is faster if equal targets are adjacent.
        ("edges", "SELECT source, target FROM links ORDER BY target"),
        ("degrees", "SELECT source, count(*) AS degree FROM edges GROUP BY source"),
        (f"totals{ROUND_COUNT % 2}", "SELECT target AS page, target AS total FROM edges LIMIT 0"),
    ]
    for remaining in range(ROUND_COUNT, 0, -1):
        shares = (
            f"(SELECT source, {share} AS share FROM degrees"
            f" LEFT JOIN totals{remaining % 2} ON source = page) s"
        )
        # DataFusion builds its hash table from the left side, and ClickHouse from the right.
        sides = f"{shares} JOIN edges e" if peer == "datafusion" else f"edges e JOIN {shares}"
        query = (
            "SELECT target AS page, CAST(sum(share) AS BIGINT) AS total"
            f" FROM {sides} ON e.source = s.source GROUP BY target"
        )
        tables.append((f"totals{(remaining - 1) % 2}", query))
    return tables


def compute_totals(links: pl.LazyFrame) -> pl.LazyFrame:
    """Joins only once, to build a sparse matrix. A round is then two gathers and a prefix sum,
    which takes a sixth of the time of a join and a group-by."""
    edges = links.sort("target").collect()
    targets = edges["target"].rle().struct.unnest().rename({"value": "page"})
    sources = (
        edges.group_by("source")
        .len("degree")
        .join(targets.with_row_index("slot"), left_on="source", right_on="page", how="left")
    )
    indexed_sources = sources.select("source").with_row_index()
    indices = edges.join(indexed_sources, on="source", maintain_order="left")["index"]
    ends, divisors = targets["len"].cum_sum() - 1, sources["degree"].cast(pl.Int64) * 100
    totals = pl.zeros(len(targets), pl.Int64, eager=True)
    for _ in range(ROUND_COUNT):
        shares = (totals.gather(sources["slot"]).fill_null(0) + BASE_RANK) * 85 // divisors
        prefix_sums = shares.gather(indices).cum_sum().gather(ends)
        totals = prefix_sums - prefix_sums.shift(1, fill_value=0)
    return pl.LazyFrame({"page": targets["page"], "total": totals})
