"""The two ext4 disks of a guest. Its init finds them by their labels."""

from pathlib import Path

from stockade_guest.images.programs import run

_MIB = 1 << 20


def make_scratch(path: Path, disk_mb: int) -> None:
    """Make an empty, sparse disk for a guest's writes."""
    # The journal lets a guest boot from it after a crash. It is small because each snapshot holds it.
    journal = ("-J", f"size={min(16, max(4, disk_mb // 16))}")
    _make(path, disk_mb * _MIB, "stockade-scratch", "has_journal", "-i", "8192", *journal)


def make_agent_disk(path: Path, tree: Path) -> None:
    files = list(tree.rglob("*"))
    size = sum(file.lstat().st_size + 4096 for file in files) + 4 * _MIB
    _make(
        path,
        size + -size % _MIB,
        "stockade-agent",
        "^has_journal",
        "-N",
        str(len(files) + 64),
        "-d",
        str(tree),
    )


def _make(path: Path, size: int, label: str, journal: str, *options: str) -> None:
    with path.open("wb") as disk:
        disk.truncate(size)
    features = f"{journal},^resize_inode,sparse_super2"
    extended = "lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,root_owner=0:0"
    shape = ("-t", "ext4", "-b", "4096", "-I", "256", "-m", "0", "-O", features, "-E", extended)
    run("mke2fs", "-q", "-F", *shape, "-L", label, *options, path)
