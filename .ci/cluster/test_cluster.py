"""Jobs on Slurm and Spark give what they give on one machine. `.ci/run cluster` runs this."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from rigs import Rig, Slurm, Spark, list_ancestors, wait_for_driver, wait_until

MR = os.environ["MR_BINARY"]
OUTSIDE = os.environ["OUTSIDE_BINARY"]
COUNT = [OUTSIDE, "text", "--split-size", "2000"]
JOIN = [MR, "join", "events.csv", "users.csv", "--on", "user", "--split-size", "12000"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Slurm]:
    slurm = Slurm(tmp_path_factory.mktemp("slurm"))
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.stop()


@pytest.fixture
def slurm(servers: Slurm) -> Slurm:
    servers.restore_nodes()
    return servers


@pytest.fixture
def spark(tmp_path_factory: pytest.TempPathFactory) -> Spark:
    return Spark(tmp_path_factory.mktemp("spark"))


@pytest.fixture(params=["slurm", "spark"])
def rig(request: pytest.FixtureRequest) -> Rig:
    chosen: Rig = request.getfixturevalue(request.param)
    return chosen


@pytest.fixture(autouse=True)
def inputs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Every test works in a directory whose name would trip a shell, a URI or sbatch."""
    directory = tmp_path / 'it\'s "$HOME" %j #1, \\ é'
    (directory / "text").mkdir(parents=True)
    monkeypatch.chdir(directory)
    Path("text/m.txt").write_text("".join(f"w{n % 97} x{n % 7}\n" for n in range(2000)))
    users = (f"{n},name {n}\n" for n in range(300))
    events = (f"{n},{7 if n % 2 else n % 400}\n" for n in range(20_000))
    Path("users.csv").write_text("user,name\n" + "".join(users))
    Path("events.csv").write_text("event,user\n" + "".join(events))


def start_driver(rig: Rig, job: list[str], output: str = "out") -> subprocess.Popen[str]:
    command = [*job, *rig.flags, "-o", output]
    return subprocess.Popen(command, env=rig.environment, stderr=subprocess.PIPE, text=True)


def read_rows(output: str) -> list[bytes]:
    return sorted(subprocess.check_output([MR, "cat", output]).splitlines())


def read_report(output: str) -> dict[str, Any]:
    return dict(json.loads(Path(output, "_report.json").read_text()))


def assert_matches_local_run(job: list[str]) -> None:
    subprocess.run([*job, "--quiet", "-o", "expected"], check=True)
    assert len(read_rows("expected")) > 100
    assert read_rows("out") == read_rows("expected")
    assert read_report("out")["counters"] == read_report("expected")["counters"]
    assert not Path(".out.mr-work").exists()


def add_holds(*names: str) -> None:
    """Makes the last map tasks of COUNT wait. Each has a file too large to share a task."""
    for name in names:
        Path(f"text/z{name}.txt").write_text("y\n" * 1000 + f"hold {name}\n")


def wait_for_blocked_worker(name: str) -> int:
    """The worker that waits at this hold."""
    wait_until(f"a task at {name}", lambda: Path(name).exists() and Path(name).read_text())
    return int(Path(name).read_text())


def has_ended(process: int) -> bool:
    return not Path(f"/proc/{process}/exe").exists()


def test_word_count(rig: Rig) -> None:
    job = [MR, "wordcount", "text", "--split-size", "1000"]
    assert "wordcount: reduce" in wait_for_driver(start_driver(rig, job))
    assert_matches_local_run(job)


def test_a_replicated_join_leaves_one_table_on_each_node(rig: Rig) -> None:
    job = [*JOIN, "--using", "replicated", "--how", "full", "--cache-dir", str(rig.local / "join")]
    wait_for_driver(start_driver(rig, job))
    assert len(read_report("out")["steps"][-1]["phases"][0]["tasks"]) > 10
    # A node whose worker starts late may get no task.
    assert max(len(list(disk.glob("join/*/*/"))) for disk in rig.disks()) == 1
    assert_matches_local_run(job)


def test_a_sample_and_then_a_skewed_join(rig: Rig) -> None:
    job = [*JOIN, "--using", "skewed", "--how", "left", "--reducers", "6"]
    wait_for_driver(start_driver(rig, job))
    assert len(read_report("out")["steps"]) > 1
    assert [hot["key"] for hot in read_report("out")["notes"]["join"]["hot_keys"]] == ["7"]
    assert_matches_local_run(job)


def test_an_outside_job_survives_a_killed_task_and_a_killed_node(rig: Rig) -> None:
    add_holds("task", "node")
    driver = start_driver(rig, [*COUNT, "--cache-dir", str(rig.local / "count")])
    # In the order of their files.
    rig.kill_node_of(wait_for_blocked_worker("node"))
    os.kill(wait_for_blocked_worker("task"), signal.SIGKILL)
    said = wait_for_driver(driver)
    assert re.search("trying again|speculative attempt", said)
    assert "lines 4,002" in said
    # No task made its own copy. A Spark executor that replaces the killed one is a third node.
    held = [[it.stat() for it in disk.glob("count/*/*/users")] for disk in rig.disks()]
    held = [copies for copies in held if copies]
    assert [len(copies) for copies in held] in ([1, 1], [1, 1, 1])
    used = Path("copies").read_text().split()
    assert len(used) > 10
    assert set(used) <= {f"{copy.st_ino}-{copy.st_mtime_ns}" for [copy] in held}
    assert_matches_local_run(COUNT)


def test_steps_in_an_allocation_survive_a_killed_task_and_a_killed_node(slurm: Slurm) -> None:
    add_holds("task", "node")
    driver = start_driver(slurm, ["salloc", "--no-kill", "--nodes=2", "--mem=2000", *COUNT])
    slurm.kill_node_of(wait_for_blocked_worker("node"))
    os.kill(wait_for_blocked_worker("task"), signal.SIGKILL)
    said = wait_for_driver(driver)
    assert "sent to srun" in said
    assert "trying again" in said
    assert_matches_local_run(COUNT)


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_array_ends_with_its_driver_and_resumes(
    slurm: Slurm, signal_number: int, status: int
) -> None:
    add_holds("task")
    options = ["--memory", "400MiB", "--executor-args", "--time=7 --comment 'a $b'"]
    driver = start_driver(slurm, [*COUNT, *options])
    worker = wait_for_blocked_worker("task")
    assert slurm.run_command("squeue", "-ho%c %m %l %k").startswith("1 500M 7:00 a $b\n")
    wait_until("a commit", lambda: list(Path(".out.mr-work").glob("*/map.0.json")))
    driver.send_signal(signal_number)
    wait_for_driver(driver, status)
    wait_until(
        "an empty queue", lambda: not slurm.run_command("squeue", "-h") and has_ended(worker)
    )
    said = wait_for_driver(start_driver(slurm, [*COUNT, "--resume"]))
    left, total = re.findall(r"map: (\d+) of (\d+) tasks left", said)[0]
    assert 0 < int(left) < int(total)
    assert_matches_local_run(COUNT)


def test_ctrl_c_ends_the_spark_application(spark: Spark) -> None:
    add_holds("task")
    driver = start_driver(spark, COUNT)
    line = list_ancestors(wait_for_blocked_worker("task"))
    started = [process for process, _ in line[: line.index((driver.pid, "outside"))]]
    driver.send_signal(signal.SIGINT)
    wait_for_driver(driver, 130)
    wait_until("the end of Spark", lambda: all(map(has_ended, started)))


def test_a_task_error_reaches_the_driver(slurm: Slurm) -> None:
    Path("text/z.txt").write_text("fine\npanic no such luck\n")
    said = wait_for_driver(start_driver(slurm, COUNT), 1)
    assert "z.txt, line 2" in said
    assert "no such luck" in said
    assert "trying again" not in said


def test_a_nondeterministic_main_is_refused(slurm: Slurm) -> None:
    Path("fickle").touch()
    assert "did not start the same jobs" in wait_for_driver(start_driver(slurm, COUNT), 1)


def test_an_output_that_is_not_shared_is_named(rig: Rig) -> None:
    said = wait_for_driver(start_driver(rig, COUNT, str(rig.local / "out")), 1)
    assert f"a node cannot see {rig.local}" in said
    assert "trying again" not in said


def test_a_scheduler_error_is_reported(slurm: Slurm, spark: Spark) -> None:
    for rig, flags, words in [
        (slurm, ["--executor-args", "--partition=none"], "invalid partition"),
        (slurm, ["--memory", "1TiB"], "configuration is not available"),
        (spark, ["--executor-args", "--no-such-option"], "Unrecognized option"),
        (spark, ["--executor-args", "--properties-file none"], "Invalid properties file"),
    ]:
        assert words in wait_for_driver(start_driver(rig, [*COUNT, *flags]), 1)
        assert not Path(".out.mr-work").exists()


def test_a_secret_reaches_the_workers_and_is_not_stored(rig: Rig) -> None:
    secret = "s3cr3t 'value'"
    mapper = 'cat > /dev/null; printf %s "$TOKEN" | wc -c'
    job = [MR, "stream", "text", "--mapper", mapper, "--cmdenv", f"TOKEN={secret}"]
    messages = wait_for_driver(start_driver(rig, job))
    assert [int(row) for row in read_rows("out")] == [len(secret)]
    assert "s3cr3t" not in messages + Path("out/_report.json").read_text()
