"""A real two-node Slurm and a real two-executor Spark, on the loopback interface.

The nodes are processes of one machine. Each has a mount namespace in which `local` is a directory
of its own, so that it has a disk that the others cannot see.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyspark

TIMEOUT_SECONDS = 300
ON_NODE = """#!/bin/sh
# on-node NODE COMMAND...
disk={root}/disks/$1; shift; mkdir -p "$disk"
exec unshare --mount sh -c 'mount --bind "$0" {root}/local && exec "$@"' "$disk" "$@"
"""
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={root}/munge.sock,cred_expire=60
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdTimeout=10
KillWait=2
MaxArraySize=4
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=1 RealMemory=2000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=1 RealMemory=2000
PartitionName=p Nodes=n1,n2 Default=YES State=UP
"""
# Small and quick to start, which matters more here than peak speed.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


def wait_for_driver(driver: subprocess.Popen[str], status: int = 0) -> str:
    """Returns the standard error of `driver`, which must exit with `status`."""
    try:
        messages = driver.communicate(timeout=TIMEOUT_SECONDS)[1]
    finally:
        driver.kill()
    assert driver.returncode == status, messages
    return messages


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.1)


def write_script(path: Path, text: str) -> Path:
    path.write_text(text)
    path.chmod(0o755)
    return path


def list_ancestors(process: int) -> list[tuple[int, str]]:
    """A process and its ancestors, each with its name."""
    text = Path(f"/proc/{process}/status").read_text()
    status = dict(line.split(":\t", 1) for line in text.splitlines() if ":\t" in line)
    parent = int(status["PPid"])
    return [(process, status["Name"]), *(list_ancestors(parent) if parent else [])]


def kill_with_ancestors(name: str, process: int) -> None:
    """Kills a process and its ancestors up to the nearest of that name, ancestors first."""
    line = list_ancestors(process)
    for member, _ in line[[each for _, each in line].index(name) :: -1]:
        try:
            os.kill(member, signal.SIGKILL)
        except ProcessLookupError:
            pass


class Rig:
    """What the tests need from either engine."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.local = root / "local"
        self.local.mkdir()
        self.on_node = write_script(root / "on-node", ON_NODE.format(root=root))
        (root / "tmp").mkdir()
        self.environment = dict(os.environ, TMPDIR=str(root / "tmp"))
        self.flags: list[str] = []

    def disks(self) -> list[Path]:
        """What each node has under `local`."""
        return sorted((self.root / "disks").iterdir())

    def kill_node_of(self, worker: int) -> None:
        raise NotImplementedError

    def restore_nodes(self) -> None:
        """Brings killed nodes back."""


class Slurm(Rig):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.flags = ["--executor", "slurm", "--workers", "2"]
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        config = root / "slurm.conf"
        config.write_text(SLURM_CONF.format(root=root, host=socket.gethostname().split(".")[0]))
        self.environment["SLURM_CONF"] = str(config)

    def start(self) -> None:
        root = self.root
        self.run_command("mungekey", "--create", f"--keyfile={root}/munge.key")
        files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start_daemon(
            "munged", "munged", "-F", "--force", f"--socket={root}/munge.sock", *files
        )
        wait_until("munged", (root / "munge.sock").exists)
        self.start_daemon("slurmctld", "slurmctld", "-D", "-c")
        self.restore_nodes()

    def restore_nodes(self) -> None:
        for node in ("n1", "n2"):
            if node not in self.servers:
                self.start_daemon(node, str(self.on_node), node, "slurmd", "-D", "-c", "-N", node)
        wait_until(
            "two idle nodes", lambda: self.run_command("sinfo", "-hNo%t").split() == ["idle"] * 2
        )

    def kill_node_of(self, worker: int) -> None:
        variables = Path(f"/proc/{worker}/environ").read_bytes().split(b"\0")
        server = self.servers.pop("n1" if b"SLURMD_NODENAME=n1" in variables else "n2")
        server.kill()
        server.wait()
        kill_with_ancestors("slurmstepd", worker)

    def stop(self) -> None:
        for server in reversed(self.servers.values()):
            server.kill()
            server.wait()

    def start_daemon(self, name: str, *command: str) -> None:
        with (self.root / f"{name}.log").open("ab") as log:
            server = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.servers[name] = server

    def run_command(self, *command: str) -> str:
        answer = subprocess.run(command, env=self.environment, capture_output=True, check=False)
        return answer.stdout.decode()


class Spark(Rig):
    """Each application brings its own master and executors, and takes them away again."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        # An executor works in a directory that is named by its number.
        text = f'#!/bin/sh\nexec {self.on_node} "$(basename "$(pwd -P)")" {sys.executable} "$@"\n'
        home = Path(pyspark.__file__).parent
        self.environment |= {
            "PATH": f"{home}/bin:{os.environ['PATH']}",
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.13",
            "PYSPARK_DRIVER_PYTHON": sys.executable,
            "PYSPARK_PYTHON": str(write_script(root / "python", text)),
            "JAVA_TOOL_OPTIONS": JAVA_OPTIONS,
        }
        settings = [
            "ui.enabled=false",
            "driver.host=127.0.0.1",
            "driver.bindAddress=127.0.0.1",
            # Tasks wait for both executors, so that both get some.
            "cores.max=2",
            "scheduler.minRegisteredResourcesRatio=1",
            f"scheduler.maxRegisteredResourcesWaitingTime={TIMEOUT_SECONDS}s",
        ]
        options = " ".join(f"--conf spark.{setting}" for setting in settings)
        self.flags = ["--executor", "spark", "--workers", "2"]
        self.flags += ["--executor-args", f"--master local-cluster[2,1,1024] {options}"]

    def kill_node_of(self, worker: int) -> None:
        kill_with_ancestors("java", worker)
