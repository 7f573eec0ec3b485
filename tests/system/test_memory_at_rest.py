"""Guest RAM never rests in plaintext."""

import gzip
import hashlib
import os
import time
from pathlib import Path

import pytest
import zstandard

from tests.harness import leaks
from tests.harness.markers import files_holding
from tests.harness.programs import eventually


@pytest.mark.parametrize(
    "store", [bytes, zstandard.compress, gzip.compress, lambda data: data.hex().encode()]
)
def test_the_search_finds_a_marker_however_it_is_stored(tmp_path, store):
    marker = os.urandom(16).hex().encode()
    (tmp_path / "object").write_bytes(b"header" + store(b"0123456789abcdef" * 9000 + marker * 9) + b"trailer")
    (tmp_path / "other").write_bytes(store(os.urandom(5000)))
    assert files_holding(marker, tmp_path) == [str(tmp_path / "object")]


def test_a_marker_in_guest_ram_is_in_no_file_after_snapshot_fork_or_hibernate(stack, sandbox, new_sandbox):
    began = time.time() - 1
    marker, on_disk = os.urandom(16).hex().encode(), os.urandom(16).hex().encode()
    content = marker * 8192
    sandbox.files.write("/dev/shm/secret", content)

    def resting():
        return files_holding(marker, stack.home.path, stack.home.run, changed_since=began)

    def remembers(guest):
        return (
            guest.exec("sha256sum /dev/shm/secret").stdout.split()[0] == hashlib.sha256(content).hexdigest()
        )

    # The search does see a working disk, which is the one place where plaintext is allowed.
    sandbox.exec(f"echo {on_disk.decode()} > /tmp/on-disk; sync")
    assert [Path(path).name for path in files_holding(on_disk, stack.home.path, changed_since=began)] == [
        "scratch"
    ]

    snapshot = sandbox.snapshot()
    assert resting() == []
    restored = new_sandbox(from_snapshot=snapshot.id)
    assert remembers(restored)
    for parent in (sandbox, restored):
        (child,) = parent.fork()
        assert remembers(child)
        assert resting() == []
        child.delete()
    restored.delete()

    sandbox.hibernate()
    assert resting() == []
    eventually(
        lambda: not files_holding(on_disk, stack.home.path, changed_since=began), "the disks to be sealed"
    )
    assert remembers(sandbox)


def test_a_vmm_can_neither_swap_nor_dump_core(sandbox):
    pid = leaks.vmm_pids(sandbox.id)[0]
    process = Path(f"/proc/{pid}")
    limit = next(line for line in (process / "limits").read_text().splitlines() if "core file" in line)
    assert limit.split()[4:6] == ["0", "0"]
    assert int((process / "coredump_filter").read_text(), 16) == 0
    groups = {line.split(":")[1]: line.split(":")[2][1:] for line in (process / "cgroup").read_text().split()}
    if "memory" in groups:
        assert (leaks.CGROUPS / "memory" / groups["memory"] / "memory.swappiness").read_text() == "0\n"
    else:
        assert (leaks.CGROUPS / groups[""] / "memory.swap.max").read_text() == "0\n"
