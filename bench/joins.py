"""Times every join strategy on the same inputs, and prints the tables of docs/joins.md.

Build first: cargo build --release --bins --example buyers
Exits 1 if strategies disagree on a result, if `auto` is far from the best, or if `balance` fails.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from measure import compute_digest, prefault_memory
from workloads import WORKLOADS

Json = dict[str, Any]

STRATEGIES = ["auto", "replicated", "reducer-replicated", "repartition", "skewed", "salted"]
EVENTS, FILES, MB = 3_000_000, 10, 1e6
SMALL, MEDIUM, LARGE = 10_000, 400_000, 2_000_000
SECTIONS = ["alone", "reducers", "filter", "group", "three", "balance"]


@dataclass(frozen=True)
class Case:
    section: str
    users: int
    hot: bool
    flags: str = "--reducers 32"


CASES = [
    *(Case("alone", users, hot) for users in (SMALL, MEDIUM, LARGE) for hot in (False, True)),
    Case("reducers", MEDIUM, True, "--reducers 4"),
    Case("reducers", MEDIUM, True, "--reducers 128"),
    Case("reducers", MEDIUM, True, ""),
    Case("reducers", LARGE, True, "--reducers 32 --memory 96MiB"),
    *(Case(name, users, True) for name in SECTIONS[2:5] for users in (SMALL, LARGE)),
]


def to_user_ids(ranks: pl.Series) -> pl.Series:
    return "u" + (ranks + 10_000_000).cast(pl.String)


def write_users(root: Path, count: int) -> Path:
    path = root / f"users-{count}.csv"
    if not path.exists():
        rng = np.random.default_rng(count)
        columns = {
            "user_id": to_user_ids(pl.Series(rng.permutation(count))),
            "name": "name" + pl.Series(rng.integers(0, 10**12, count)).cast(pl.String),
            "city": "city" + pl.Series(rng.integers(0, 1000, count)).cast(pl.String),
            "joined": pl.Series(rng.integers(1_500_000_000, 1_700_000_000, count)),
        }
        pl.DataFrame(columns).write_csv(path)
    return path


def write_events(root: Path, rows: int, users: int, skew: str) -> Path:
    """With skew, 20% have no user and 30% have one: "spread" over all files, or in the "last"."""
    directory = root / f"events-{rows}-{users}-{skew}"
    if (directory / f"{FILES - 1}.csv").exists():
        return directory
    directory.mkdir(exist_ok=True)
    rng, size = np.random.default_rng(users), rows // FILES
    for file in range(FILES):
        last = (1.0, 0.0) if file >= 0.7 * FILES else (0.0, 2 / 7)
        hot, null = {"none": (0.0, 0.0), "spread": (0.3, 0.2), "last": last}[skew]
        kind = rng.random(size)
        ranks = pl.Series(np.where(kind < hot, 0, rng.integers(1, users, size)))
        columns = {
            "user_id": to_user_ids(ranks).set(pl.Series(kind >= 1 - null), None),
            "ts": pl.Series(rng.integers(1_700_000_000, 1_700_020_000, size)),
            "product_id": pl.Series(rng.integers(0, 100_000, size)),
            "page": "/pages/" + pl.Series(rng.integers(10**7, 10**8, size)).cast(pl.String),
        }
        pl.DataFrame(columns).write_csv(directory / f"{file}.csv")
    return directory


def build_command(case: Case, args: argparse.Namespace) -> list[object]:
    events = write_events(args.root, EVENTS, case.users, "spread" if case.hot else "none")
    inputs = [events, write_users(args.root, case.users)]
    if case.section in ("filter", "group"):
        city = ["--city", "city7"] if case.section == "filter" else []
        return [args.build / "examples/buyers", *inputs, *city, *case.flags.split()]
    inputs += [write_users(args.root, MEDIUM)] if case.section == "three" else []
    return [args.build / "mr", "join", *inputs, "--on=user_id", "--how=left", *case.flags.split()]


def run_join(words: list[object], out: Path) -> tuple[float, Json]:
    """Seconds and the report, which is empty if the job refuses to cache a table."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    line = [*map(str, words), "-q", "-o", str(out)]
    done = subprocess.run(line, check=False, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode and "too much to cache" not in done.stderr:
        sys.exit(done.stderr)
    return seconds, {} if done.returncode else json.loads((out / "_report.json").read_text())


def get_task_metrics(steps: list[Json], phase: str, name: str) -> list[int]:
    phases = (it for step in steps for it in step["phases"] if it["name"] == phase)
    return [task[name] for it in phases for task in it["tasks"]]


def compute_imbalance(step: Json) -> float:
    """The largest reducer's rows over the mean."""
    rows = get_task_metrics([step], "reduce", "records_in")
    return max(rows) / statistics.mean(rows)


def format_cell(seconds: float, report: Json, is_best: bool) -> str:
    """Seconds, then MB shuffled / MB replicated / the largest reducer over the mean."""
    steps = [step for step in report["steps"] if not step["name"].startswith(("cache", "sample"))]
    phases = [phase for step in steps for phase in step["phases"] if phase["name"] == "reduce"]
    shuffled = [sum(task["bytes_in"] for task in phase["tasks"]) / MB for phase in phases]
    ratios = [
        compute_imbalance({"phases": [phase]})
        for phase, size in zip(phases, shuffled, strict=True)
        if size > 5
    ]
    fullest = f"{max(ratios):.1f}" if ratios else "-"
    cached = report["counters"].get("cache.bytes", 0) / MB
    shown = f"**{seconds:.2f}**" if is_best else f"{seconds:.2f}"
    return f"{shown}<br>{sum(shuffled):.0f} / {cached:.0f} / {fullest}"


def compare_strategies(case: Case, args: argparse.Namespace) -> bool:
    """Print one row. Strategies take turns, so a drift in the machine's speed touches them all."""
    words, out = build_command(case, args), args.root / "out"
    times: dict[str, list[float]] = {strategy: [] for strategy in STRATEGIES}
    reports, results = {}, set()
    prefault_memory(0.25)
    for turn in range(args.runs):
        for strategy in STRATEGIES:
            seconds, reports[strategy] = run_join([*words, "--using", strategy], out)
            times[strategy].append(seconds)
            if reports[strategy] and turn == 0:
                results.add(compute_digest(sorted(out.glob("part-*")), WORKLOADS["join-large"]))
    medians = {name: statistics.median(times[name]) for name in STRATEGIES if reports[name]}
    best = min(medians[name] for name in medians if name != "auto")
    cells = [
        format_cell(medians[name], reports[name], medians[name] == best)
        if reports[name]
        else "refuses"
        for name in STRATEGIES
    ]
    size = write_users(args.root, case.users).stat().st_size / MB
    flags = f"`{case.flags}`" if case.flags else "no flags"
    label = f"{size:.1f} MB, {'hot' if case.hot else 'even'}"
    label += f", {flags}" if case.section == "reducers" else ""
    print("|", " | ".join([label, *cells]), "|", flush=True)
    is_close = medians["auto"] <= max(1.2 * best, best + 0.2)
    return len(results) == 1 and (is_close or case.section not in ("alone", "reducers"))


def measure_balance(args: argparse.Namespace) -> bool:
    """25 million rows over 32 reducers, with the hot key in different places."""
    users, held = write_users(args.root, LARGE), True
    print("| Hot key | Join | `repartition` | `skewed` | Sampled |\n|---|---|---|---|---|")
    for skew, side, how in [
        ("spread", "left", "inner"),
        ("spread", "right", "inner"),
        ("last", "left", "inner"),
        ("spread", "left", "full"),
        ("last", "right", "full"),
    ]:
        events = write_events(args.root, 25_000_000, LARGE, skew)
        inputs = [events, users] if side == "left" else [users, events]
        words = [args.build / "mr", "join", *inputs, "--on=user_id", "--how", how, "--reducers=32"]
        plain, skewed = (
            run_join([*words, "--using", strategy], args.root / "out")[1]["steps"]
            for strategy in ("repartition", "skewed")
        )
        stored = sum(path.stat().st_size for path in [users, *events.iterdir()])
        share = sum(get_task_metrics(skewed[:-1], "map", "bytes_in")) / stored
        where = f"{side}, in {'the last' if skew == 'last' else 'all'} files"
        ratios = f"{compute_imbalance(plain[-1]):.2f} | {compute_imbalance(skewed[-1]):.2f}"
        print(f"| {where} | {how} | {ratios} | {share:.1%} |", flush=True)
        held &= compute_imbalance(skewed[-1]) <= 1.25 and share < 0.02
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.add_argument("--root", type=Path, default=Path(tempfile.gettempdir()) / "mr-bench/joins")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()}")
    args.root.mkdir(parents=True, exist_ok=True)
    held = []
    for section in args.sections or SECTIONS:
        print(f"\n{section}\n")
        if section == "balance":
            held.append(measure_balance(args))
            continue
        print("| Users |", " | ".join(f"`{name}`" for name in STRATEGIES), "|")
        print("|---" * (1 + len(STRATEGIES)) + "|")
        held += [compare_strategies(case, args) for case in CASES if case.section == section]
    shutil.rmtree(args.root / "out", ignore_errors=True)
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
