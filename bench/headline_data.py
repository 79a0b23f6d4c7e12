"""Writes the headline inputs. At scale 1, text/, records/ and events/ hold about 1 GB each."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

FILES = 8
LETTERS = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz", dtype=np.uint8)
ALPHANUMERIC = np.frombuffer(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", dtype=np.uint8
)


def create_file_path(directory: Path, name: str) -> Path:
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def draw_zipf(rng: Generator, ranks: int, size: int) -> NDArray[np.int64]:
    """Ranks in 0..ranks, drawn with probability about 1 / (rank + 1)."""
    draws: NDArray[np.float64] = np.exp(rng.random(size) * np.log(ranks + 1))
    return draws.astype(np.int64) - 1


def generate_words(rng: Generator, lengths: NDArray[np.int64]) -> pl.Series:
    width = int(lengths.max())
    letters = rng.choice(LETTERS, (len(lengths), width))
    letters[np.arange(width) >= lengths[:, None]] = 0
    return pl.Series(letters.view(f"S{width}").ravel().astype(str))


def write_text(directory: Path, scale: float, rng: Generator) -> None:
    """Lines of 12 words from a Zipf vocabulary of a million; frequent words are short."""
    ranks = 1_000_000
    typical = 2 + np.log10(np.arange(1, ranks + 1)).astype(np.int64)
    vocabulary = generate_words(rng, typical + rng.geometric(0.4, ranks).clip(max=16) - 1)
    lines = int(12_000_000 * scale / FILES)
    for i in range(FILES):
        columns = {f"w{c}": vocabulary.gather(draw_zipf(rng, ranks, lines)) for c in range(12)}
        path = create_file_path(directory, f"text/{i}.txt")
        pl.DataFrame(columns).write_csv(path, separator=" ", include_header=False)


def write_records(directory: Path, scale: float, rng: Generator) -> None:
    """Random 100-byte lines, the shape that sortbenchmark.org uses."""
    for i in range(FILES):
        picks = rng.integers(0, 62, (int(10_000_000 * scale / FILES), 100), dtype=np.uint8)
        lines = ALPHANUMERIC[picks]
        lines[:, -1] = ord("\n")
        lines.tofile(create_file_path(directory, f"records/{i}.txt"))


def write_shop(directory: Path, scale: float, rng: Generator) -> None:
    """Events of users on products. 5% have no user, 20% share one, 25% are Zipf, 50% uniform."""
    users, products = max(int(4_000_000 * scale), 100), 100_000
    user_ids = "u" + pl.Series(rng.permutation(users) + 10_000_000).cast(pl.String)
    pages = "/" + generate_words(rng, rng.integers(4, 14, 500))
    pl.DataFrame(
        {
            "product_id": np.arange(products),
            "title": generate_words(rng, rng.integers(6, 20, products)),
            "category": generate_words(rng, rng.integers(4, 10, 50)).gather(
                rng.integers(0, 50, products)
            ),
        }
    ).write_csv(create_file_path(directory, "products/0.csv"))
    known = users * 19 // 20
    pl.DataFrame(
        {
            "user_id": user_ids.head(known).shuffle(seed=int(rng.integers(1 << 31))),
            "name": generate_words(rng, rng.integers(8, 24, known)),
            "city": generate_words(rng, rng.integers(4, 14, 5000)).gather(
                draw_zipf(rng, 5000, known)
            ),
            "joined": rng.integers(1_500_000_000, 1_700_000_000, known),
        }
    ).write_csv(create_file_path(directory, "users/0.csv"))
    rows = int(25_000_000 * scale / FILES)
    for i in range(FILES):
        kind = rng.random(rows)
        rank = np.select(
            [kind < 0.25, kind < 0.5],
            [0, draw_zipf(rng, users, rows)],
            rng.integers(0, users, rows),
        )
        pl.DataFrame(
            {
                "user_id": user_ids.gather(rank).set(pl.Series(kind < 0.05), None),
                "ts": rng.integers(1_700_000_000, 1_700_020_000, rows),
                "product_id": draw_zipf(rng, products, rows),
                "amount": rng.integers(-500, 50_000, rows),
                "page": pages.gather(draw_zipf(rng, 500, rows)),
            }
        ).write_csv(create_file_path(directory, f"events/{i}.csv"))
