"""The Spark application of a run: one Spark job, of one task, for each worker.

spark.rs starts it, and describes the queue directory that is its one argument.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

from pyspark import SparkContext, SparkFiles

NOT_FOUND = "no script for the worker on"
EXIT_COMMAND_NOT_FOUND = 127
# Spark does not forward the environment, so this variable travels with each task.
SECRETS_VARIABLE = b"MR_SECRET_ARGUMENTS"
# The names under which Spark ships the script and the binary, which must be valid in a URI.
SHIPPED_NAMES = ("mr-worker", "mr-binary")
# With shipped files these travel too, unless the executor sets a variable of the same group. Other
# credentials name files or services of the driver's machine.
STORE_VARIABLE_GROUPS = (
    (b"AWS_ACCESS_KEY_ID", b"AWS_SECRET_ACCESS_KEY", b"AWS_SESSION_TOKEN"),
    (b"AWS_ENDPOINT_URL", b"AWS_ENDPOINT_URL_S3", b"AWS_ENDPOINT"),
    (b"AWS_REGION", b"AWS_DEFAULT_REGION"),
    (b"AWS_ALLOW_HTTP",),
)
MAX_OUTPUT_BYTES = 16 << 10
SHIPPING_LOCK = threading.Lock()


def run_worker(script: bytes | None, worker: int, variables: dict[bytes, bytes]) -> tuple[int, str]:
    """Runs `script`, or else the shipped one, on an executor. Returns its status and output."""
    environment = {**os.environb, SECRETS_VARIABLE: variables.get(SECRETS_VARIABLE, b"")}
    for group in STORE_VARIABLE_GROUPS:
        if not any(name in os.environb for name in group):
            environment.update((name, variables[name]) for name in group if name in variables)
    if script is None:
        script, binary = (os.fsencode(os.path.abspath(SparkFiles.get(it))) for it in SHIPPED_NAMES)
        environment[b"MR_WORKER_BINARY"] = binary
    if not os.path.exists(script):
        raise FileNotFoundError(f"{NOT_FOUND} {socket.gethostname()}")
    with tempfile.TemporaryFile() as output:
        command = [script, os.fsencode(str(worker))]
        process = subprocess.run(
            command, env=environment, stdout=output, stderr=output, check=False
        )
        output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        return process.returncode, output.read().decode(errors="replace")


def ship_files(spark: SparkContext, paths: list[bytes], queue: Path) -> None:
    """Has Spark copy the script and the binary to each executor, once."""
    with SHIPPING_LOCK:
        for path, name in zip(paths, SHIPPED_NAMES, strict=True):
            if not (queue / name).exists():
                shutil.copy(os.fsdecode(path), queue / name)
                spark.addFile(str(queue / name))


def run_request(spark: SparkContext, request: Path) -> None:
    """Runs one worker, and writes its exit status."""
    status, output = None, ""
    try:
        paths = request.read_bytes().split(b"\0")
        script, names = paths[0] if len(paths) == 1 else None, [SECRETS_VARIABLE]
        if script is None:
            ship_files(spark, paths, request.parent)
            names += [name for group in STORE_VARIABLE_GROUPS for name in group]
        variables = {name: os.environb[name] for name in names if name in os.environb}
        spark.setJobGroup(request.name, f"worker {request.stem}")
        workers = spark.parallelize([int(request.stem)], 1)
        [(status, output)] = workers.map(lambda it: run_worker(script, it, variables)).collect()
        reason = f"signal {-status}" if status < 0 else f"exit status {status}"
    except Exception as error:  # noqa: BLE001 - the driver needs a response after any error
        causes = [line for line in str(error).splitlines() if "Error: " in line]
        reason = causes[0] if causes else "\n".join(str(error).splitlines()[:2])
        if NOT_FOUND in reason:
            status = EXIT_COMMAND_NOT_FOUND
    if request.exists():
        temporary_path = request.with_suffix(".answer")
        temporary_path.write_text(json.dumps([status, reason, output]))
        temporary_path.rename(request.with_suffix(".ended"))


def main() -> None:
    """Serves the queue for as long as it exists."""
    queue = Path(os.fsdecode(unquote_to_bytes(sys.argv[1])))
    if not queue.is_dir():
        sys.exit(f"Error: Spark's driver cannot see {queue}, which must be on a shared filesystem")
    with SparkContext() as spark:
        started: set[str] = set()
        while True:
            try:
                requested = {name for name in os.listdir(queue) if name.endswith(".request")}
            except OSError:
                return
            for name in started - requested:
                spark.cancelJobGroup(name)
            for name in requested - started:
                arguments = (spark, queue / name)
                threading.Thread(target=run_request, args=arguments, daemon=True).start()
            started = requested
            time.sleep(0.05)


if __name__ == "__main__":
    main()
