"""Runs on real exFAT, overlayfs and FUSE mounts, in the mount namespace of `isolated`."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

MR = os.environ["MR_BINARY"]
TEXT = "".join(f"w{n % 97}\n" for n in range(2000))
EXPECTED = sorted(f"w{n}\t{len(range(n, 2000, 97))}" for n in range(97))

Mount = Callable[..., Path]


@pytest.fixture
def mount(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Mount]:
    """A function that runs a mount command for a new directory, which is unmounted afterwards."""
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text(TEXT)
    mount_points = []

    def mount_directory(name: str, *command: str) -> Path:
        (tmp_path / name).mkdir()
        subprocess.run([*command, tmp_path / name], check=True)
        mount_points.append(tmp_path / name)
        return tmp_path / name

    yield mount_directory
    for path in mount_points:
        subprocess.run(["umount", "--lazy", path], check=True)


def count_words(output: Path, *flags: str, source: Path = Path("in.txt")) -> None:
    """Runs a word count, and checks its rows and that it leaves no hidden file."""
    command = [MR, "wordcount", str(source), "-q", "--split-size", "2000", "-o", str(output)]
    subprocess.run([*command, *flags], check=True)
    assert read_rows(output) == EXPECTED
    assert not list(output.parent.glob(".*"))


def read_rows(output: Path) -> list[str]:
    if output.is_file():
        return sorted(output.read_text().splitlines())
    return sorted(subprocess.check_output([MR, "cat", output], text=True).splitlines())


def mount_fuse(mount: Mount, name: str) -> Path:
    """Mounts `shared` without `use_ino`, so that each mount has inode numbers of its own."""
    Path("shared").mkdir(exist_ok=True)
    options = "entry_timeout=0,attr_timeout=0"
    return mount(name, "unionfs", "-o", options, f"{Path('shared').resolve()}=RW")


def test_exfat_has_no_links_and_takes_outputs(mount: Mount) -> None:
    Path("image").write_bytes(bytes(16 << 20))
    subprocess.run(["mkfs.exfat", "image"], check=True)
    root = mount("exfat", "mount", "-t", "exfat-fuse", "-o", "loop", "image")
    count_words(root / "out")
    with pytest.raises(PermissionError):
        (root / "link").hardlink_to(root / "out/_SUCCESS")
    count_words(root / "out", "--overwrite")
    count_words(root / "counts.txt", "--single-file")
    count_words(root / "table", "--append")


def test_overlayfs_output_in_a_lower_layer_is_overwritten(mount: Mount) -> None:
    for name in ("lower", "upper", "work"):
        Path(name).mkdir()
    Path("old.csv").write_text("k,v\na,1\nb,2\n")
    old_job = [MR, "select", "old.csv", "-q", "--partition-by", "k", "-o", "lower/out"]
    subprocess.run(old_job, check=True)
    Path("lower/out").chmod(0o750)
    options = "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off"
    root = mount("merged", "mount", "-t", "overlay", "-o", options, "overlay")
    with pytest.raises(OSError, match="cross-device"):
        (root / "out").rename(root / "moved")
    count_words(root / "out", "--overwrite")
    assert not list(root.glob("out/k=*"))
    assert (root / "out").stat().st_mode & 0o777 == 0o750


def test_fuse_keeps_no_work_directory(mount: Mount) -> None:
    root = mount_fuse(mount, "fuse")
    count_words(root / "out")
    count_words(root / "out", "--overwrite", "--top", "100", "--work-dir", str(root / "scratch"))
    assert not list((root / "scratch").iterdir())
    Path("bad.csv").write_text("v\nx\n")
    failing_job = [MR, "aggregate", "bad.csv", "--sum", "v", "-o", str(root / "failed")]
    assert subprocess.run(failing_job, check=False).returncode == 1
    assert sorted(path.name for path in root.iterdir()) == ["out", "scratch"]


def test_fuse_with_other_inode_numbers_on_a_node_is_shared(mount: Mount) -> None:
    root, node_root = mount_fuse(mount, "fuse"), mount_fuse(mount, "node")
    shutil.copy("in.txt", root)
    (node_root / "first").touch()
    assert (root / "in.txt").stat().st_ino != (node_root / "in.txt").stat().st_ino
    launcher = f"""unshare --mount sh -c 'mount --bind {node_root} {root} && exec "$@"' sh"""
    flags = ["--executor", "command", "--workers", "2", "--executor-args", launcher]
    count_words(root / "out", *flags, source=root / "in.txt")


@pytest.mark.usefixtures("mount")
def test_a_nodes_own_copy_of_an_input_is_not_shared() -> None:
    shutil.copy2("in.txt", "copy.txt")
    launcher = """unshare --mount sh -c 'mount --bind copy.txt in.txt && exec "$@"' sh"""
    command = [MR, "wordcount", "in.txt", "-o", "out", "--executor", "command"]
    result = subprocess.run(
        [*command, "--executor-args", launcher], capture_output=True, text=True, check=False
    )
    assert "in.txt is missing on this node, or is not the driver's file" in result.stderr
