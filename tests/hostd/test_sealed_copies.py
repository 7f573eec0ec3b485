"""The copy of a bake's memory that QEMU is given."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import pytest

from stockade_hostd.vmm.sealed_memory import SealedMemory


@pytest.fixture
def bake(tmp_path):
    (tmp_path / "memory").write_bytes(b"baked" * 4096)
    return tmp_path / "memory"


def _is_held(inode):
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if "stockade-bake" in os.readlink(descriptor) and descriptor.stat().st_ino == inode:
                return True
    return False


async def _use(sealed, bake):
    with open(await sealed.open(bake), "r+b", buffering=0) as copy:
        assert os.pread(copy.fileno(), 1 << 20, 0) == bake.read_bytes()
        with pytest.raises(PermissionError):
            os.pwrite(copy.fileno(), b"changed", 0)
        return os.fstat(copy.fileno()).st_ino


def test_restores_share_one_copy_that_none_can_change_and_that_goes_with_the_loop(bake):
    async def restores():
        sealed = SealedMemory()
        (inode,) = set(await asyncio.gather(*(_use(sealed, bake) for _ in range(3))))
        assert _is_held(inode)
        return inode

    assert not _is_held(asyncio.run(restores()))


async def test_an_unused_copy_goes_and_the_next_restore_makes_another(bake):
    sealed = SealedMemory(keep_seconds=0.05)
    inode = await _use(sealed, bake)
    async with asyncio.timeout(30):
        while _is_held(inode):
            await asyncio.sleep(0.02)
    assert await _use(sealed, bake) != inode
