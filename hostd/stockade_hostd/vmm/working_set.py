"""The pages that a bake's guest touches as it wakes, and faulting them in for one that has yet to run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stockade_hostd.vmm import pages
from stockade_hostd.vmm.pages import PAGE_BYTES, PageSet, RamRegion

# A read fault maps whatever the file has cached in this much around it.
_FAULT_AROUND_BYTES = 64 << 10


@dataclass(frozen=True)
class WorkingSet:
    """Page numbers only. No content passes from one machine to another."""

    # Offsets in the memory file: a byte of each page that is written, and one of each stretch that is read.
    written: Sequence[int]
    read: Sequence[int]

    @classmethod
    def of(cls, pid: int, regions: Sequence[RamRegion]) -> Self:
        written, mapped = pages.private_pages(pid, regions), pages.mapped_pages(pid, regions)
        only_read = _last_bytes(PageSet(mapped.bits & ~written.bits))
        return cls(_last_bytes(written), list({at // _FAULT_AROUND_BYTES: at for at in only_read}.values()))

    def fault_in(self, pid: int, regions: Sequence[RamRegion]) -> None:
        """Blocks. The guest must be paused. Writing a byte back as it is gives the process its own copy."""
        with open(f"/proc/{pid}/mem", "r+b", 0) as file:
            memory = file.fileno()
            for address in _addresses(self.read, regions):
                os.pread(memory, 1, address)
            for address in _addresses(self.written, regions):
                os.pwrite(memory, os.pread(memory, 1, address), address)


def _last_bytes(chosen: PageSet) -> list[int]:
    return [
        at
        for start, size in chosen.extents()
        for at in range(start + PAGE_BYTES - 1, start + size, PAGE_BYTES)
    ]


def _addresses(offsets: Sequence[int], regions: Sequence[RamRegion]) -> list[int]:
    return [
        region.address + at - region.offset
        for region in regions
        for at in offsets
        if region.offset <= at < region.offset + region.length
    ]
