"""Times `mr` beside Hadoop's local job runner and Spark, once, on word count and the skewed join.

Needs a JDK, and Spark's directory, whose jars hold Hadoop too. Neither's start-up is timed.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import Bench, build_parser, run_command
from results import format_markdown

JOBS = Path(__file__).with_name("jvm")
JARS = ("hadoop-client-api", "hadoop-client-runtime", "slf4j-api", "jcl-over-slf4j")
HEAP = "4g"


def build_commands(spark: Path, classes: str, threads: int) -> dict[str, list[object]]:
    """Compile Hadoop's jobs, and return each engine's command."""
    jars = [str(jar) for name in JARS for jar in spark.glob(f"jars/{name}-*.jar")]
    if not jars:
        sys.exit(f"{spark}/jars holds none of Hadoop's jars")
    path = os.pathsep.join([classes, *jars])
    subprocess.run(["javac", "-cp", path, "-d", classes, JOBS / "HadoopJobs.java"], check=True)
    submit = f"--master local[{threads}] --driver-memory {HEAP}".split()
    return {
        "Hadoop": ["java", f"-Xmx{HEAP}", "-cp", path, "HadoopJobs"],
        "Spark": [spark / "bin/spark-submit", *submit, JOBS / "spark_jobs.py"],
    }


def run_engine(command: list[object], name: str, bench: Bench) -> tuple[float, int]:
    args = bench.args
    job = [name, bench.store.directory, bench.out, bench.scratch / "spill", args.threads]
    variables = {
        "SPARK_HOME": str(args.spark_home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    _, peak, printed = run_command([*command, *job], "RssAnon", args.timeout, **variables)
    return float(printed.split()[-1]), peak


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("spark_home", type=Path, help="such as site-packages/pyspark")
    parser.set_defaults(timeout=1800.0)
    args = parser.parse_args()
    if args.memory:
        parser.error("--memory does not apply to Hadoop and Spark")
    bench, rows = Bench.of(args), []
    with tempfile.TemporaryDirectory() as classes:
        commands = build_commands(args.spark_home, classes, args.threads)
        for name in ("wordcount", "join-skewed"):
            ours = bench.measure("mr", name)
            row = {"Workload": name, "mr (s)": f"{ours.seconds:.2f}"}
            for engine, command in commands.items():
                result = bench.timed(name, partial(run_engine, command, name, bench))
                print(f"{name:12} {engine:11} {result.seconds:7.2f} s", flush=True)
                if result.digest != ours.digest:
                    sys.exit(f"{name}: the results of mr and {engine} differ")
                row[f"{engine} (s)"] = f"{result.seconds:.1f}"
                row[f"Ratio to {engine}"] = f"{result.seconds / ours.seconds:.0f}x"
            rows.append(row)
    bench.clean()
    print(f"\n{format_markdown(rows)}")


if __name__ == "__main__":
    main()
