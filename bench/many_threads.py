"""Measures what many threads cost, on any number of cores: the CPU seconds at --threads against
those at two threads, the tasks that ran at once, and the serial share of the one-thread time.
"""

import argparse
import sys
from itertools import accumulate
from statistics import median

from measure import Bench, build_parser, parse_workload_name
from results import format_markdown
from threads import Report, Sample, compute_serial_seconds, run_once
from workloads import WORKLOADS, resolve_names

BASELINE_THREAD_COUNT = 2


def list_tasks(report: Report) -> list[Report]:
    return [task for step in report["steps"] for it in step["phases"] for task in it["tasks"]]


def count_concurrent_tasks(report: Report) -> int:
    """The largest number of tasks that had started and not ended. Samples do not count."""
    phases = [it for step in report["steps"] if step["name"] != "sample" for it in step["phases"]]
    tasks = [task for phase in phases if phase["name"] != "sample" for task in phase["tasks"]]
    starts = [(task["started"], 1) for task in tasks]
    ends = [(task["started"] + task["seconds"], -1) for task in tasks]
    return max(accumulate(change for _, change in sorted(starts + ends)))


def format_shuffled_mib(sample: Sample) -> str:
    return f"{sum(task['bytes_out'] for task in list_tasks(sample.report)) / 2**20:.0f}"


def measure_workload(name: str, args: argparse.Namespace) -> dict[str, str]:
    for dataset in WORKLOADS[name].inputs.values():
        Bench.of(args).store.ensure(dataset)
    alone = run_once(name, 1, args)
    baselines, samples = [], []
    for index in range(args.runs):
        baselines.append(run_once(name, BASELINE_THREAD_COUNT, args, check=False))
        samples.append(run_once(name, args.threads, args, check=index == 0))
    if samples[0].result.digest != alone.result.digest:
        sys.exit(f"{name}: the results of 1 and {args.threads} threads differ")
    few, many = (median(it.cpu_seconds for it in runs) for runs in (baselines, samples))
    serial_seconds = sum(compute_serial_seconds(alone.report, samples[0].report))
    print(f"{name:12} {few:7.2f} s {many:7.2f} s", flush=True)
    return {
        "Workload": name,
        f"CPU at {BASELINE_THREAD_COUNT} threads (s)": f"{few:.2f}",
        f"CPU at {args.threads} (s)": f"{many:.2f}",
        "Ratio": f"{many / few:.2f}",
        f"Shuffled at {BASELINE_THREAD_COUNT} (MiB)": format_shuffled_mib(baselines[0]),
        f"Shuffled at {args.threads} (MiB)": format_shuffled_mib(samples[0]),
        "Tasks at once": str(min(count_concurrent_tasks(it.report) for it in samples)),
        "Serial": f"{serial_seconds / alone.report['seconds']:.1%}",
    }


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("workloads", nargs="*", type=parse_workload_name, help="as for run.py")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.set_defaults(threads=64)
    args = parser.parse_args()
    rows = [measure_workload(name, args) for name in resolve_names(args.workloads)]
    print(f"\n{format_markdown(rows)}")


if __name__ == "__main__":
    main()
