"""Stragglers, allocations and request rates on real Slurm, and the worker limit on real Spark."""

import os
import re
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from rigs import Slurm, Spark, wait_for_driver, wait_until, write_script
from test_cluster import (
    COUNT,
    JOIN,
    add_holds,
    assert_matches_local_run,
    inputs,
    read_report,
    start_driver,
    wait_for_blocked_worker,
)

# Importing the fixture applies it to this module's tests.
__all__ = ["inputs"]

ALLOCATE = ["salloc", "--nodes=2", "--exclusive", "--mem=2000"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Slurm]:
    """Two nodes, each with two CPUs and one generic resource."""
    rig = Slurm(tmp_path_factory.mktemp("slurm"))
    config = rig.root / "slurm.conf"
    nodes = config.read_text().replace("CPUs=1", "CPUs=2 Gres=widget:1")
    config.write_text(f"GresTypes=widget\n{nodes}")
    (rig.root / "gres.conf").write_text("Name=widget Count=1 Flags=CountOnly\n")
    try:
        rig.start()
        yield rig
    finally:
        rig.stop()


@pytest.fixture
def calls(slurm: Slurm, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A log of the calls of Slurm's commands, one line each. The commands themselves still run."""
    log, directory = tmp_path / "calls", tmp_path / "bin"
    directory.mkdir()
    for name in ("sbatch", "squeue", "srun"):
        record = f'printf "%s\\n" "{name} $*" >>{log}'
        write_script(directory / name, f'#!/bin/sh\n{record}\nexec {shutil.which(name)} "$@"\n')
    monkeypatch.setitem(slurm.environment, "PATH", f"{directory}:{os.environ['PATH']}")
    return log


def list_map_tasks() -> list[dict[str, Any]]:
    return list(read_report("out")["steps"][-1]["phases"][0]["tasks"])


def read_node_name(process: int) -> bytes:
    variables = Path(f"/proc/{process}/environ").read_bytes()
    return bytes(re.findall(rb"SLURMD_NODENAME=(\w+)", variables)[0])


def release_holds(*names: str) -> None:
    for name in names:
        Path(name).unlink()


def assert_matches_local_run_past_holds(*names: str) -> None:
    for name in names:
        Path(name).touch()
    assert_matches_local_run(COUNT)


@pytest.mark.parametrize("prefix", [[], ALLOCATE], ids=["array", "allocation"])
def test_a_run_finishes_while_a_worker_is_stopped(slurm: Slurm, prefix: list[str]) -> None:
    add_holds("task")
    driver = start_driver(slurm, [*prefix, *COUNT])
    os.kill(wait_for_blocked_worker("task"), signal.SIGSTOP)
    assert "speculative attempt, as worker" in wait_for_driver(driver)
    assert list_map_tasks()[-1]["speculative"]
    assert_matches_local_run(COUNT)
    wait_until("an empty queue", lambda: not slurm.run_command("squeue", "-h"))


def test_a_dead_worker_is_replaced_while_the_other_is_busy(slurm: Slurm) -> None:
    add_holds("busy", "dead")
    driver = start_driver(slurm, [*COUNT, "--no-speculation"])
    wait_for_blocked_worker("busy")
    os.kill(wait_for_blocked_worker("dead"), signal.SIGKILL)
    started_count = len(Path("copies").read_text().split())
    wait_until("a new attempt", lambda: len(Path("copies").read_text().split()) > started_count)
    release_holds("busy")
    assert "trying again" in wait_for_driver(driver)
    assert_matches_local_run_past_holds("busy")


def test_the_workers_of_an_allocation_stay_for_all_phases_and_steps(
    slurm: Slurm, calls: Path
) -> None:
    job = [*JOIN, "--using", "skewed", "--how", "left", "--reducers", "6"]
    wait_for_driver(start_driver(slurm, [*ALLOCATE, *job]))
    assert len(read_report("out")["steps"]) > 1
    assert calls.read_text().count("srun --exact") == 2
    assert_matches_local_run(job)


def test_a_driver_inside_a_step_gets_workers_on_each_node(slurm: Slurm) -> None:
    add_holds("a", "b")
    # The step takes all CPUs and memory of the first node.
    step = ["srun", "--nodes=1", "--ntasks=1", "--cpus-per-task=2", "--cpu-bind=none"]
    driver = start_driver(slurm, [*ALLOCATE, *step, *COUNT, "--no-speculation"])
    assert {read_node_name(wait_for_blocked_worker(name)) for name in "ab"} == {b"n1", b"n2"}
    release_holds("a", "b")
    wait_for_driver(driver)
    assert_matches_local_run_past_holds("a", "b")


def test_the_workers_of_a_node_with_generic_resources_run_together(slurm: Slurm) -> None:
    add_holds("a", "b")
    allocate = ["salloc", "--nodes=1", "--exclusive", "--mem=2000", "--gres=widget:1"]
    driver = start_driver(slurm, [*allocate, *COUNT, "--memory", "400MiB"])
    assert len({wait_for_blocked_worker(name) for name in "ab"}) == 2
    release_holds("a", "b")
    wait_for_driver(driver)
    assert_matches_local_run_past_holds("a", "b")


def test_an_array_has_one_element_for_each_worker(slurm: Slurm, calls: Path) -> None:
    wait_for_driver(start_driver(slurm, COUNT))
    assert len(list_map_tasks()) > 4
    assert re.findall(r"--array=(\S+)", calls.read_text())[0] == "0-1"


def test_a_pending_array_is_explained_polled_rarely_and_cancelled_despite_the_environment(
    slurm: Slurm, calls: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(slurm.environment, "SCANCEL_STATE", "RUNNING")
    monkeypatch.setitem(slurm.environment, "SQUEUE_PARTITION", "p")
    options = ["--executor-args", "--hold", "--worker-timeout", "3"]
    driver, started = start_driver(slurm, [*COUNT, *options]), time.monotonic()
    wait_until("three polls", lambda: calls.exists() and calls.read_text().count("squeue") >= 3)
    assert time.monotonic() - started > 10
    assert calls.read_text().count("--array=") == 1
    driver.send_signal(signal.SIGINT)
    assert "is pending (JobHeldUser)" in wait_for_driver(driver, 130)
    assert not slurm.run_command("squeue", "-h")


@pytest.mark.parametrize("options", ["", "--comment=own"])
def test_an_array_whose_reply_is_lost_is_found_in_the_queue(
    slurm: Slurm, calls: Path, options: str
) -> None:
    lose_first_reply = f"""#!/bin/sh
        case $* in *--array=*) mkdir lost 2>/dev/null && {{
            {shutil.which("sbatch")} "$@" >lost/id
            echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1
        }}; esac
        exec {shutil.which("sbatch")} "$@"
    """
    write_script(calls.with_name("bin") / "sbatch", lose_first_reply)
    messages = wait_for_driver(start_driver(slurm, [*COUNT, "--executor-args", options]))
    assert f"sent to Slurm job {Path('lost/id').read_text()}" in messages
    assert_matches_local_run(COUNT)


def test_standalone_spark_grants_one_executor_for_one_worker(
    tmp_path_factory: pytest.TempPathFactory,
) -> None:
    spark = Spark(tmp_path_factory.mktemp("spark"))
    spark.flags = [flag.replace("--conf spark.cores.max=2", "") for flag in spark.flags]
    spark.flags[spark.flags.index("--workers") + 1] = "1"
    add_holds("task")
    driver = start_driver(spark, COUNT)
    wait_for_blocked_worker("task")
    [log] = Path(".out.mr-work").glob("cluster-*/spark.log")
    executor_count = log.read_text().count("Granted executor ID")
    release_holds("task")
    wait_for_driver(driver)
    assert executor_count == 1
    assert_matches_local_run_past_holds("task")
