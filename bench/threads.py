"""Times `mr` on one thread and on --threads, and shows how much of a run cannot be spread.

Put --root on a tmpfs, or the disk is measured too.
"""

import argparse
import json
import resource
import sys
from typing import Any, NamedTuple

from measure import Bench, Result, build_parser, parse_workload_name
from results import format_markdown
from workloads import resolve_names

Report = dict[str, Any]


class Sample(NamedTuple):
    result: Result
    report: Report
    # User and system time.
    cpu_seconds: float


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def get_task_seconds(report: Report) -> list[list[float]]:
    """The seconds of each phase's tasks."""
    every = [phase for step in report["steps"] for phase in step["phases"]]
    return [[task["seconds"] for task in phase["tasks"]] for phase in every]


def run_once(name: str, threads: int, args: argparse.Namespace, check: bool = True) -> Sample:
    bench = Bench.of(argparse.Namespace(**{**vars(args), "threads": threads}))
    start = get_child_cpu_seconds()
    result = bench.measure("mr", name, check)
    cpu_seconds = get_child_cpu_seconds() - start
    report = json.loads((bench.out / "_report.json").read_text())
    bench.clean()
    return Sample(result, report, cpu_seconds)


def get_freeing_seconds(report: Report) -> float:
    return float(sum(step["freeing_seconds"] for step in report["steps"]))


def compute_serial_seconds(alone: Report, spread: Report) -> tuple[float, float]:
    """The seconds outside tasks on one thread, and those in phases of one task on many."""
    task_seconds = sum(map(sum, get_task_seconds(alone)))
    # A plan for one thread has no reason to cut a phase up, so ask the other plan.
    lone = sum(tasks[0] for tasks in get_task_seconds(spread) if len(tasks) == 1)
    return alone["seconds"] - task_seconds - get_freeing_seconds(alone), lone


def compare_thread_counts(name: str, args: argparse.Namespace) -> dict[str, str]:
    turns = [
        (run_once(name, 1, args), run_once(name, args.threads, args)) for _ in range(args.runs)
    ]
    if len({sample.result.digest for turn in turns for sample in turn}) > 1:
        sys.exit(f"{name}: the results differ")
    (one, alone, _), (many, spread, _) = (
        sorted(runs, key=lambda run: run[0].seconds)[len(runs) // 2]
        for runs in zip(*turns, strict=True)
    )
    freeing = get_freeing_seconds(alone)
    outside, lone = compute_serial_seconds(alone, spread)
    print(f"{name:12} {one.seconds:7.2f} s {many.seconds:7.2f} s", flush=True)
    return {
        "Workload": name,
        "1 thread (s)": f"{one.seconds:.2f}",
        f"{args.threads} threads (s)": f"{many.seconds:.2f}",
        "Speed-up": f"{one.seconds / many.seconds:.2f}x",
        "Deleting spills": f"{freeing / alone['seconds']:.1%}",
        "Otherwise outside tasks": f"{outside / alone['seconds']:.1%}",
        "In phases of one task": f"{lone / alone['seconds']:.1%}",
    }


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("workloads", nargs="*", type=parse_workload_name, help="as for run.py")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    args = parser.parse_args()
    print(
        f"\n{format_markdown([compare_thread_counts(name, args) for name in resolve_names(args.workloads)])}"
    )


if __name__ == "__main__":
    main()
