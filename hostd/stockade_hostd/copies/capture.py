"""Copying a live machine: its device state, the pages that it has changed, and its scratch disk."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stockade_hostd.host import sparse, workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout, remove_tree
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import in_thread, needing_space, together
from stockade_hostd.vmm import pages
from stockade_hostd.vmm.pages import PageSet
from stockade_hostd.vmm.protocol import Machine
from stockade_services.errors import StockadeError
from stockade_services.ids import new_id


@dataclass
class Capture:
    """Memory and disk at one instant. `state` and `memory` are plaintext, so they lie on tmpfs."""

    state: Path
    memory: Path
    scratch: Path
    check_room: Callable[[int], None]
    changed: PageSet = field(default_factory=PageSet)
    pause_ms: float = 0

    async def take(self, sandbox: Sandbox, *, copy_disk: bool = True, disk_only: bool = False) -> None:
        """The machine is paused. One that is to stay so needs no copy of its disk."""
        with needing_space("copy the sandbox"):
            if disk_only:
                await self._take_disk(sandbox, copy_disk)
            else:
                await together(self._take_memory(sandbox.machine), self._take_disk(sandbox, copy_disk))

    async def _take_disk(self, sandbox: Sandbox, copy: bool) -> None:
        own = workspaces.scratch(sandbox.workspace)
        if copy:
            await in_thread(sparse.clone, own, self.scratch, self.check_room)
        else:
            self.scratch = own

    async def _take_memory(self, machine: Machine) -> None:
        # In this order, because saving the devices can itself write to guest memory.
        await machine.save_state(self.state)
        await in_thread(self._copy_changed_pages, machine)

    def _copy_changed_pages(self, machine: Machine) -> None:
        regions = machine.ram()
        if not regions:
            raise StockadeError("The guest's memory was not found in its VMM.")
        self.changed = pages.private_pages(machine.pid, regions)
        pages.copy_out(machine.pid, regions, self.changed, self.memory)


@asynccontextmanager
async def new_capture(layout: Layout, admission: Admission) -> AsyncIterator[Capture]:
    name = new_id("")
    in_memory, on_disk = layout.run_captures / name, layout.captures / name
    try:
        with needing_space("copy the sandbox"):
            in_memory.mkdir()
            on_disk.mkdir()
        yield Capture(in_memory / "state", in_memory / "memory", on_disk / "scratch", admission.check_disk)
    finally:
        await in_thread(_remove, in_memory, on_disk)


def _remove(*directories: Path) -> None:
    for directory in directories:
        remove_tree(directory)
