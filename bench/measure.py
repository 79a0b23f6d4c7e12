"""One timed run of one engine, and the digest of what it wrote."""

import argparse
import hashlib
import mmap
import os
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import polars as pl

from datasets import Store
from peers import UNUSED_DELIMITER, get_resident_mib
from s3_inputs import S3Inputs
from workloads import GROUPS, WORKLOADS, Workload

WARM_BYTES = 4 << 30
# From Linux's mman-common.h; Python has no name for it.
MADV_POPULATE_WRITE = 23
# The engines that are ours. Where "mr" is a program in library/, the other is the `mr` binary.
MR_ENGINES = ("mr", "ready-made")


@dataclass(frozen=True)
class Result:
    seconds: float
    memory_mib: int
    digest: str
    # The requests and bytes, if the inputs were read from S3.
    traffic: str = ""


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """The flags that `Bench` needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--mr", default="target/release/mr", help="the binary under test")
    parser.add_argument("--library", type=Path, default=Path("bench/library/target/release"))
    parser.add_argument("--memory", type=int, default=0, metavar="MIB", help="budget for everyone")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scale", type=float, default=1.0, help="1 is about 1 GB of input")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=300.0, help="seconds for one run")
    parser.add_argument("--root", type=Path, default=Path(tempfile.gettempdir()) / "mr-bench")
    return parser


def parse_workload_name(name: str) -> str:
    if name not in GROUPS and name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name} is none of {', '.join([*GROUPS, *WORKLOADS])}")
    return name


def _scan_lines(parts: list[Path], work: Workload) -> pl.LazyFrame:
    lines = pl.scan_csv(
        parts,
        separator=UNUSED_DELIMITER,
        quote_char=None,
        has_header=False,
        skip_rows=int(work.header),
        schema={"line": pl.String},
    )
    line = pl.col("line")
    if work.quoted:
        line = line.str.replace_all('"', "", literal=True)
    if work.partition_by and work.partition_by not in pl.scan_csv(parts[0]).collect_schema():
        line = pl.lit(parts[0].parent.name.split("=")[1] + ",") + line
    return lines.select(line=line)


def _scan_values(parts: list[Path], format: str) -> pl.LazyFrame:
    """The rows, with the same names and types whichever engine wrote them."""
    match format:
        case "parquet":
            rows = pl.scan_parquet(parts, hive_partitioning=False)
        case "jsonl":
            rows = pl.scan_ndjson(parts)
        case _:
            rows = pl.scan_csv(parts, infer_schema_length=10_000)
    nested = (pl.col(name) for name, kind in rows.collect_schema().items() if kind.is_nested())
    as_json = (
        pl.struct(value=it).struct.json_encode().alias(it.meta.output_name()) for it in nested
    )
    return rows.with_columns(pl.selectors.numeric().cast(pl.Float64), *as_json)


def _hash_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
    columns = (pl.col(name).alias(str(index)) for index, name in enumerate(rows.collect_schema()))
    return rows.select(line=pl.struct(columns).hash())


def compute_digest(parts: list[Path], work: Workload) -> str:
    """Identifies the output's rows; their order counts only where the workload sorts."""
    if work.ordered and not work.order_by:
        whole = hashlib.sha1()
        for part in parts:
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    whole.update(block)
        return whole.hexdigest()
    parts = [part for part in parts if part.stat().st_size]
    if not parts:
        return "nothing"
    directories = groupby(parts, lambda part: part.parent)
    if work.typed_output:
        table = _scan_values(parts, work.typed_output)
        rows = [_hash_rows(table)]
    else:
        table = pl.scan_csv(parts, infer_schema=False)
        rows = [pl.concat(_scan_lines(list(files), work) for _, files in directories)]
    if work.order_by:
        rows.append(_hash_rows(table.select(work.order_by).with_row_index()))
    totals = (each.select(pl.len(), pl.col("line").hash().cast(pl.Int128).sum()) for each in rows)
    return str([total.collect(engine="streaming").row(0) for total in totals])


def prefault_memory(scale: float) -> None:
    """Give every run the same start: a virtual machine has a high cost for a page's first touch."""
    os.sync()
    half = int(WARM_BYTES * min(scale, 1)) // 2
    # Small pages come from fragments first, and would leave the free huge pages untouched.
    with ThreadPoolExecutor() as pool, mmap.mmap(-1, half, mmap.MAP_PRIVATE) as huge:
        small = pool.submit(mmap.mmap, -1, half, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        huge.madvise(mmap.MADV_HUGEPAGE)
        huge.madvise(MADV_POPULATE_WRITE)
        small.result().close()


def run_command(
    command: list[object], metric: str, timeout: float, **variables: str
) -> tuple[float, int, str]:
    """Return a command's seconds, its peak memory by that metric, and its standard output."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=stdout,
            stderr=stderr,
            env=os.environ | variables,
        )
        exited = os.pidfd_open(process.pid)
        while not select.select([exited], [], [], 0.02)[0]:
            peak = max(peak, get_resident_mib(process.pid, metric))
            if time.perf_counter() - start > timeout:
                process.kill()
        seconds = time.perf_counter() - start
        os.close(exited)
        stdout.seek(0)
        stderr.seek(0)
        if process.wait():
            lines = stderr.read().strip().splitlines() or ["killed"]
            raise RuntimeError(next((x for x in lines if "error" in x.lower()), lines[-1])[:120])
        return seconds, peak, stdout.read()


@dataclass(frozen=True)
class Bench:
    """Runs engines with the settings in `args`, on one store's datasets."""

    args: argparse.Namespace
    store: Store
    s3: S3Inputs | None = None

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Bench":
        return cls(args, Store(args.root.absolute(), args.scale, args.seed, args.mr))

    @property
    def scratch(self) -> Path:
        return self.store.root / "scratch"

    @property
    def out(self) -> Path:
        return self.scratch / "out"

    def clean(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def get_s3(self, work: Workload) -> S3Inputs | None:
        return self.s3 if work.s3_threads_per_core else None

    def locate_datasets(self, work: Workload) -> str:
        """The directory or URL that holds the datasets of `work`."""
        if work.s3_threads_per_core and not self.s3:
            sys.exit("only run.py serves the inputs of the s3 workloads")
        s3 = self.get_s3(work)
        return s3.get_url(self.store.directory) if s3 else str(self.store.directory)

    def prepare_inputs(self, work: Workload) -> None:
        for dataset in work.inputs.values():
            directory = self.store.ensure(dataset)
            if s3 := self.get_s3(work):
                s3.upload_dataset(directory)

    def command(self, engine: str, work: Workload) -> list[str]:
        """One of our programs, with the workload's arguments."""
        data = self.locate_datasets(work)
        inputs = {name: f"{data}/{directory}" for name, directory in work.inputs.items()}
        library = work.library if engine == "mr" else None
        words = [word.format(**inputs) for word in shlex.split(library or work.mr)]
        return (
            [str(self.args.library / words[0]), *words[1:]] if library else [self.args.mr, *words]
        )

    def timed(self, name: str, run: Callable[[], tuple[float, int]], check: bool = True) -> Result:
        """`run` writes the output, and returns its seconds and MiB. The flush is added to them."""
        work = WORKLOADS[name]
        self.prepare_inputs(work)
        self.clean()
        (self.scratch / "spill").mkdir(parents=True)
        prefault_memory(self.store.scale)
        if s3 := self.get_s3(work):
            s3.proxy.reset()
        seconds, peak = run()
        parts = sorted(path for path in self.out.rglob("[!_.]*") if path.is_file())
        start = time.perf_counter()
        for part in parts:
            with part.open("rb") as file:
                os.fsync(file.fileno())
        seconds += time.perf_counter() - start
        traffic = s3.describe_traffic() if s3 else ""
        return Result(seconds, peak, compute_digest(parts, work) if check else "", traffic)

    def measure(self, engine: str, name: str, check: bool = True) -> Result:
        if engine in MR_ENGINES:
            return self.timed(name, lambda: self._ours(engine, name), check)
        return self.timed(name, lambda: self._peer(engine, name, 1), check and engine != "floor")

    def trial(self, peer: str, name: str) -> float:
        """A peer's seconds when warm: on a small input, its first query's set-up would mislead."""
        return self.timed(name, lambda: self._peer(peer, name, 2), check=False).seconds

    def _ours(self, engine: str, name: str) -> tuple[float, int]:
        args = self.args
        command: list[object] = [*self.command(engine, WORKLOADS[name]), "-o", self.out]
        command += ["--threads", args.threads, "--work-dir", self.scratch / "spill"]
        command += ["--memory", f"{args.memory}MiB"] if args.memory else []
        return run_command(command, "VmHWM", args.timeout)[:2]

    def _peer(self, peer: str, name: str, repeats: int) -> tuple[float, int]:
        args, work = self.args, WORKLOADS[name]
        self.out.mkdir()
        python, thread_count = sys.executable, args.threads
        # No peer needs NumPy's threads, which spin for a while after they start.
        variables = {"POLARS_MAX_THREADS": str(args.threads), "OPENBLAS_NUM_THREADS": "1"}
        if self.get_s3(work):
            python = args.duckdb_python if peer == "duckdb" else python
            thread_count *= args.s3_threads_per_core or work.s3_threads_per_core
            variables |= {
                # Polars keeps its threads, and reads this many files at once.
                "POLARS_MAX_CONCURRENT_SCANS": str(thread_count),
                # Its cache of downloads must not outlast the run.
                "POLARS_TEMP_DIR": str(self.scratch / "spill"),
            }
        command: list[object] = [python, Path(__file__).with_name("peers.py"), peer, name]
        command += [self.locate_datasets(work), self.out, thread_count, args.memory, repeats]
        _, peak, report = run_command(command, "RssAnon", args.timeout, **variables)
        seconds, idle = report.split()[-2:]
        return float(seconds), max(peak - int(idle), 0)
