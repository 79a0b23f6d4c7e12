"""Writes the inputs of the wide cases. A writer fills an empty directory that lies beside events/."""

import gzip
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from headline_data import ALPHANUMERIC, FILES, draw_zipf, generate_words

Writer = Callable[[Path, float, Generator], None]
# Makes a column of this many keys.
Keys = Callable[[Generator, int], pl.Series]
Compression = Literal["uncompressed", "gzip", "zstd"]

GB = 1_000_000_000
SUFFIXES = {"uncompressed": "", "gzip": ".gz", "zstd": ".zst"}
HUNDRED_COLUMNS = [{9: "user_id", 49: "amount", 89: "ts"}.get(i, f"c{i}") for i in range(100)]


def _generate_letters(rng: Generator, rows: int, width: int, kinds: int = 62) -> NDArray[np.uint8]:
    return ALPHANUMERIC[rng.integers(0, kinds, (rows, width), dtype=np.uint8)]


def _to_strings(letters: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(letters.view(f"S{letters.shape[1]}").ravel()).cast(pl.String)


def _draw(rng: Generator, choices: pl.Series, rows: int) -> pl.Series:
    return choices.gather(rng.integers(0, len(choices), rows, dtype=np.uint32))


def _write_parts(directory: Path, table: pl.DataFrame) -> None:
    for i, part in enumerate(table.iter_slices(len(table) // FILES + 1)):
        part.write_csv(directory / f"{i}.csv")


def create_keyed_writer(keys: Keys, width: int) -> Writer:
    """A key of about this many bytes, a time and an amount."""

    def write(directory: Path, scale: float, rng: Generator) -> None:
        rows = int(GB * scale / (width + 18))
        columns = {
            "key": keys(rng, rows),
            "ts": rng.integers(1_700_000_000, 1_700_020_000, rows, dtype=np.int32),
            "amount": rng.integers(-500, 50_000, rows, dtype=np.int32),
        }
        _write_parts(directory, pl.DataFrame(columns))

    return write


def urls(rng: Generator, rows: int) -> pl.Series:
    """Zipf pages of one site, whose first 68 bytes agree."""
    pages = rows // 5
    sections = generate_words(rng, rng.integers(6, 16, 40)).gather(draw_zipf(rng, 40, pages))
    prefix = "https://www.example.com/catalogue/en-gb/departments/home-and-garden"
    addresses = prefix + "/" + sections + "/" + _to_strings(_generate_letters(rng, pages, 11))
    return addresses.gather(draw_zipf(rng, pages, rows))


def long_keys(rng: Generator, rows: int) -> pl.Series:
    return _draw(rng, _to_strings(_generate_letters(rng, rows // 5, 200)), rows)


def uuids(rng: Generator, rows: int) -> pl.Series:
    letters = _generate_letters(rng, rows // 5, 36, kinds=16)
    letters[:, [8, 13, 18, 23]] = ord("-")
    return _draw(rng, _to_strings(letters), rows)


def days(count: int) -> Keys:
    dates = pl.Series([f"2026-01-{day + 1:02}" for day in range(count)])
    return lambda rng, rows: _draw(rng, dates, rows)


def serials(rng: Generator, rows: int) -> pl.Series:
    """No two alike: an odd multiplier permutes the 64-bit integers."""
    return "s" + pl.Series(np.arange(rows, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)).cast(
        str
    )


def sorted_records(directory: Path, scale: float, rng: Generator) -> None:
    """100-byte lines whose first eight bytes rise, through all files."""
    rows = int(10_000_000 * scale / FILES)
    stride = 62**8 // (rows * FILES)
    for i in range(FILES):
        lines = _generate_letters(rng, rows, 100)
        rank = np.arange(i * rows, (i + 1) * rows) * stride
        for place in range(8):
            lines[:, 7 - place] = ALPHANUMERIC[rank // 62**place % 62]
        lines[:, -1] = ord("\n")
        lines.tofile(directory / f"{i}.txt")


def _list_event_files(directory: Path) -> list[Path]:
    return sorted((directory.parent / "events").iterdir())


def _scan_events(directory: Path) -> Iterator[tuple[int, pl.LazyFrame]]:
    return enumerate(map(pl.scan_csv, _list_event_files(directory)))


def events_as_csv(
    files: int = FILES, quoted: bool = False, compression: Compression = "uncompressed"
) -> Writer:
    def write(directory: Path, _scale: float, _rng: Generator) -> None:
        sources = _list_event_files(directory)
        for i in range(files):
            pl.scan_csv(sources[i::files], infer_schema=False).sink_csv(
                directory / f"{i}.csv{SUFFIXES[compression]}",
                quote_style="always" if quoted else "necessary",
                compression=compression,
                compression_level={"gzip": 2, "zstd": 3}.get(compression),
            )

    return write


def events_as_jsonl(directory: Path, _scale: float, _rng: Generator) -> None:
    """The first 45% of each file's events, which make as many bytes."""
    for i, events in _scan_events(directory):
        table = events.collect()
        table.head(len(table) * 45 // 100).write_ndjson(directory / f"{i}.jsonl")


def events_as_parquet(directory: Path, _scale: float, _rng: Generator) -> None:
    for i, events in _scan_events(directory):
        events.sink_parquet(directory / f"{i}.parquet", compression="snappy")


def events_as_small_files(directory: Path, scale: float, _rng: Generator) -> None:
    """20,000 files of 50 kB at scale 1."""
    count = max(int(20_000 * scale / FILES), 1)
    for i, source in enumerate(_list_event_files(directory)):
        with source.open("rb") as file:
            header, size = file.readline(), source.stat().st_size // count
            for piece in range(count):
                end = (piece + 1) * size if piece + 1 < count else source.stat().st_size
                rows = file.read(end - file.tell()) + file.readline()
                (directory / f"{i}-{piece:05}.csv").write_bytes(header + rows)


def events_as_100_columns(directory: Path, scale: float, rng: Generator) -> None:
    rows = int(1_500_000 * scale / FILES)
    filler = _draw(rng, generate_words(rng, rng.integers(2, 10, 10_000)), rows + 100)
    for i, events in _scan_events(directory):
        known = events.head(rows).collect()
        columns = {
            name: known[name] if name in known else filler.slice(place, rows)
            for place, name in enumerate(HUNDRED_COLUMNS)
        }
        pl.DataFrame(columns).write_csv(directory / f"{i}.csv")


def _load_gcide(root: Path) -> bytes:
    """The GCIDE dictionary as UTF-8. It is fetched from Debian once."""
    kept = root / "gcide.dict.dz"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(["apt-get", "-qq", "download", "dict-gcide"], cwd=directory, check=True)
            subprocess.run(
                ["dpkg-deb", "-x", next(Path(directory).iterdir()), directory],
                check=True,
            )
            shutil.move(Path(directory, "usr/share/dictd", kept.name), kept)
    return gzip.decompress(kept.read_bytes()).decode("cp1252").encode()


def english(directory: Path, scale: float, _rng: Generator) -> None:
    """The dictionary's 40 MB, repeated as often as the scale takes."""
    size, book = int(GB * scale / FILES), _load_gcide(directory.parent.parent)
    text, start = book * (size // len(book) + 3), 0
    for i in range(FILES):
        end = text.index(b"\n", start + size) + 1
        (directory / f"{i}.txt").write_bytes(text[start:end])
        start = end % len(book)


def create_join_side_writer(name: str, repeats: int, row_count: int = 8_000_000) -> Writer:
    """Half of a join's input: shuffled ids, each this many times."""

    def write(directory: Path, scale: float, rng: Generator) -> None:
        rows = int(row_count * scale)
        columns = {
            "id": 100_000_000 + rng.permutation(rows) // repeats,
            name: rng.integers(0, 1_000_000, rows),
            f"{name}_note": _draw(rng, generate_words(rng, rng.integers(30, 60, 10_000)), rows),
        }
        _write_parts(directory, pl.DataFrame(columns))

    return write


def create_tpch_writer(table: str, format: str = "csv") -> Writer:
    """A TPC-H table whose scale factor is the scale. The standard fixes its seed."""

    def write(directory: Path, scale: float, _rng: Generator) -> None:
        program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
        options = f"{format} --quiet --scale-factor {scale} --tables {table} --parts {FILES}"
        subprocess.run([program, *options.split(), "--output-dir", directory], check=True)
        for part in list((directory / table).iterdir()):
            part.rename(directory / part.name)
        (directory / table).rmdir()

    return write
