"""Writes a corpus of JSON documents, the table of their sites, and the corpus in other formats."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from headline_data import FILES, draw_zipf, generate_words
from wide_data import Writer

DOCUMENT_COUNT = 400_000
SITE_COUNT = 50_000
SENTENCE_COUNT = 200_000
LANGUAGES = ["en", "en", "en", "en", "de", "de", "fr", "es", "ja", "nb"]
DOCUMENT_COLUMNS: dict[str, type | pl.DataType] = {
    "id": int,
    "site": int,
    "url": str,
    "text": str,
    "meta": pl.Struct({"lang": pl.String, "score": pl.Float64, "words": pl.Int64}),
    "tags": pl.List(pl.String),
}


def _draw_lists(rng: Generator, choices: pl.Series, lengths: list[int], is_zipf: bool) -> pl.Series:
    """One list of each length, with elements drawn from `choices`."""
    total = sum(lengths)
    indices = draw_zipf(rng, len(choices), total) if is_zipf else rng.choice(len(choices), total)
    table = pl.DataFrame(
        {
            "list": np.repeat(np.arange(len(lengths)), lengths),
            "element": choices.gather(indices),
        }
    )
    return table.group_by("list", maintain_order=True).agg("element")["element"]


def _generate_sentences(rng: Generator, vocabulary: pl.Series) -> pl.Series:
    """Some sentences end in a line break or have quotes, which JSON escapes."""
    words = _draw_lists(rng, vocabulary, rng.integers(5, 25, SENTENCE_COUNT).tolist(), True)
    endings = pl.Series([".", ".", ".", "?", ".\n", ".\n\n", ' "quoted".', " café – 東京."])
    return words.list.join(" ") + endings.gather(rng.choice(len(endings), SENTENCE_COUNT))


def write_documents(directory: Path, scale: float, rng: Generator) -> None:
    """Documents of 1.5 kB on average, 600 MB at scale 1."""
    vocabulary = generate_words(rng, rng.integers(2, 11, 100_000))
    sentences, row_count = (
        _generate_sentences(rng, vocabulary),
        int(DOCUMENT_COUNT * scale / FILES),
    )
    for i, ids in enumerate(rng.permutation(row_count * FILES).reshape(FILES, -1)):
        sites = pl.Series(draw_zipf(rng, SITE_COUNT, row_count))
        texts = _draw_lists(rng, sentences, rng.geometric(1 / 12, row_count).tolist(), False)
        meta = {
            "lang": rng.choice(LANGUAGES, row_count),
            "score": rng.random(row_count).round(4),
            "words": rng.integers(10, 5000, row_count),
        }
        columns = {
            "id": ids,
            "site": sites,
            "url": "https://" + vocabulary.gather(sites) + ".example/" + pl.Series(ids).cast(str),
            "text": texts.list.join(" "),
            "meta": pl.DataFrame(meta).to_struct(),
            "tags": _draw_lists(rng, vocabulary, rng.integers(1, 6, row_count).tolist(), True),
        }
        pl.DataFrame(columns).write_ndjson(directory / f"{i}.jsonl")


def write_sites(directory: Path, _scale: float, rng: Generator) -> None:
    columns = {
        "site": rng.permutation(SITE_COUNT),
        "owner": generate_words(rng, rng.integers(5, 20, SITE_COUNT)),
        "visits": rng.integers(0, 10_000_000, SITE_COUNT),
    }
    pl.DataFrame(columns).write_ndjson(directory / "0.jsonl")


def create_document_converter(format: str) -> Writer:
    """The same documents as Parquet, or as JSON Lines compressed with zstd."""

    def write(directory: Path, _scale: float, _rng: Generator) -> None:
        for source in (directory.parent / "documents").iterdir():
            documents, target = pl.scan_ndjson(source), directory / source.stem
            if format == "parquet":
                documents.sink_parquet(f"{target}.parquet", compression="snappy")
            else:
                documents.sink_ndjson(f"{target}.jsonl.zst", compression="zstd")

    return write
