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

    mapped: PageSet
    written: PageSet

    @classmethod
    def of(cls, pid: int, regions: Sequence[RamRegion]) -> Self:
        return cls(pages.mapped_pages(pid, regions), pages.private_pages(pid, regions))

    def fault_in(self, pid: int, regions: Sequence[RamRegion]) -> None:
        """Blocks. The guest must be paused. Writing a byte back as it is gives the process its own copy."""
        with open(f"/proc/{pid}/mem", "r+b", 0) as file:
            memory = file.fileno()
            for region in regions:
                for start, _, length in region.addresses(self.written):
                    for address in range(start + PAGE_BYTES - 1, start + length, PAGE_BYTES):
                        os.pwrite(memory, os.pread(memory, 1, address), address)
                only_read = region.addresses(PageSet(self.mapped.bits & ~self.written.bits))
                one_in_each = {
                    address // _FAULT_AROUND_BYTES: address
                    for start, _, length in only_read
                    for address in range(start, start + length, PAGE_BYTES)
                }
                for address in one_in_each.values():
                    os.pread(memory, 1, address)
