"""Times the library programs that have no peer: closures against traits, and deduplicate.rs.

Build first: cargo build --release --example deduplicate, and the programs in library/.
Exits 1 if a closure version's result differs, or if deduplicate.rs exceeds its budget.
"""

import json
import statistics
import sys
from pathlib import Path

import polars as pl

from measure import Bench, Result, build_parser, run_command
from workloads import WORKLOADS

DEDUPLICATE_MEMORY_MIB = 256


def measure_program(bench: Bench, name: str, command: list[object]) -> Result:
    """Run `command` with the output and the checks of the workload `name`."""
    command = [*command, "-o", bench.out, "--threads", bench.args.threads]
    return bench.timed(name, lambda: run_command(command, "VmHWM", bench.args.timeout)[:2])


def compare_closures(bench: Bench, name: str) -> bool:
    """Print the time of a workload's program and of its closure version. Return if they agree."""
    program, *arguments = bench.command("mr", WORKLOADS[name])
    runs = [
        [measure_program(bench, name, [program + it, *arguments]) for it in ("", "_closures")]
        for _ in range(bench.args.runs)
    ]
    traits, closures = (statistics.median(run[side].seconds for run in runs) for side in (0, 1))
    print(f"{name}: traits {traits:.2f} s, closures {closures:.2f} s, {closures / traits:.2f}x")
    return len({result.digest for run in runs for result in run}) == 1


def write_corpus(bench: Bench) -> Path:
    """The documents, and a copy of two thirds of them with one more word: 1 GB at scale 1."""
    source, corpus = bench.store.ensure("documents"), bench.store.directory / "corpus"
    corpus.mkdir(exist_ok=True)
    for path in source.iterdir():
        if not (corpus / path.name).exists():
            documents = pl.read_ndjson(path)
            copies = documents.filter(pl.col("id") % 3 > 0).with_columns(pl.col("text") + " again")
            pl.concat([documents, copies]).write_ndjson(corpus / path.name)
    return corpus


def measure_deduplication(bench: Bench) -> bool:
    """Print the throughput of deduplicate.rs. Return if it stayed within its budget."""
    corpus = write_corpus(bench)
    megabytes = sum(path.stat().st_size for path in corpus.iterdir()) / 1e6
    program = Path(bench.args.mr).parent / "examples/deduplicate"
    command: list[object] = [program, corpus, "--memory", f"{DEDUPLICATE_MEMORY_MIB}MiB"]
    runs = [measure_program(bench, "json-filter", command) for _ in range(bench.args.runs)]
    seconds, peak = statistics.median(it.seconds for it in runs), max(it.memory_mib for it in runs)
    print(f"deduplicate: {megabytes:.0f} MB, {megabytes / seconds:.0f} MB/s, {peak} MiB")
    for step in json.loads((bench.out / "_report.json").read_text())["steps"]:
        print(f"  {step['name']}: {step['seconds']:.2f} s")
    return peak <= DEDUPLICATE_MEMORY_MIB


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    bench = Bench.of(parser.parse_args())
    checks = [compare_closures(bench, name) for name in ("library-wordcount", "library-aggregate")]
    checks.append(measure_deduplication(bench))
    bench.clean()
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
