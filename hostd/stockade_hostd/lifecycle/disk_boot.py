"""Booting a guest from the disk that it had, where its memory is gone."""

import asyncio
import os
from collections.abc import Mapping

from stockade_guest.images.manifest import Manifest
from stockade_hostd.copies.capture import Capture
from stockade_hostd.copies.snapshots import Snapshots
from stockade_hostd.guest.client import Guest, GuestSetup
from stockade_hostd.host import workspaces
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.baker import boot_source
from stockade_hostd.images.bakes import Bakes
from stockade_hostd.steps import in_thread
from stockade_hostd.vmm.protocol import Driver, Machine, MachineSpec, RestoreSource
from stockade_services.errors import Conflict
from stockade_services.tasks import to_completion


class DiskBoot:
    def __init__(
        self, timeout: float, driver: Driver, workspaces: Workspaces, bakes: Bakes, snapshots: Snapshots
    ) -> None:
        self._snapshots = snapshots
        self._timeout = timeout
        self._driver = driver
        self._workspaces = workspaces
        self._bakes = bakes
        # After a host's crash all boot together, and would each run out of time.
        self._turns = asyncio.Semaphore(len(os.sched_getaffinity(0)))

    async def boot(self, spec: MachineSpec) -> RestoreSource:
        """Boots the machine and saves it, as for a bake, since only a restored one can be copied later."""
        async with self._turns, self._snapshots.new_capture() as saved:
            return await self._boot(spec, saved)

    async def _boot(self, spec: MachineSpec, saved: Capture) -> RestoreSource:
        workspace = spec.workspace
        machine = await self._driver.boot(
            spec, await boot_source(self._driver, await self._bakes.boot_artifacts())
        )
        try:
            workspaces.exclude_from_core_dumps(machine)
            await machine.resume()
            await self._until_agent_answers(machine)
            await machine.pause()
            await machine.save_all(saved.state, saved.memory)
        finally:
            await to_completion(machine.kill())
        await self._workspaces.clear_but_scratch(workspace)
        await in_thread(self._workspaces.build, workspace, spec.vcpus, spec.memory_mib)
        state = saved.state.rename(workspace.run_directory / "booted-state")
        memory = saved.memory.rename(workspace.run_directory / "booted-memory")
        os.chown(memory, workspace.uid, workspace.uid)
        return RestoreSource(state, memory, lazy=True)

    async def _until_agent_answers(self, machine: Machine) -> None:
        guest = Guest(machine.connect_agent)

        async def answer() -> None:
            await guest.wait_ready(self._timeout)
            await guest.settle()

        answered, death = asyncio.create_task(answer()), asyncio.create_task(machine.wait())
        try:
            await asyncio.wait([answered, death], return_when=asyncio.FIRST_COMPLETED)
            if not answered.done():
                message = "The guest stopped as it booted from its disk, which is kept as it was."
                raise Conflict(message, code="boot_failed")
            answered.result()
        finally:
            answered.cancel()
            death.cancel()
            await guest.close()


def first_setup(sandbox_id: str, manifest: Manifest, env: Mapping[str, str]) -> GuestSetup:
    """What a restored guest already has from its bake and its earlier starts."""
    return GuestSetup(sandbox_id, {**manifest.env, **env}, manifest.user, manifest.workdir)
