"""Machines made ahead of the creates that will want them: all but the guest, which has run no instruction.

Each is an official bake, restored and paused, in a workspace and a closed network slot of its own. It belongs
to no org and has no record. One sandbox takes it, or else it is destroyed. No hostd inherits one.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stockade_hostd.copies.origins import Origin, Origins
from stockade_hostd.host import workspaces
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.bakes import Bake
from stockade_hostd.lifecycle.turns import Turns
from stockade_hostd.settings import HostdSettings
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import in_thread
from stockade_hostd.vmm.protocol import Driver, Machine, MachineSpec, Workspace
from stockade_hostd.vmm.working_set import WorkingSet
from stockade_services.errors import StockadeError
from stockade_services.ids import new_id
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks, to_completion, wait

_FIRST_CALL_SECONDS = 1.0
# For an answer to pass through the gateway.
_REPLY_SECONDS = 0.02
log = get_logger()


@dataclass(eq=False)
class PreparedMachine:
    origin: Origin
    workspace: Workspace
    machine: Machine
    memory: Path
    # A guest's monotonic clock jumps by the time that it has waited, so that is bounded too.
    expires_at: float
    death: asyncio.Task[None]


class PreparedMachines:
    def __init__(
        self,
        settings: HostdSettings,
        driver: Driver,
        workspaces: Workspaces,
        origins: Origins,
        admission: Admission,
        turns: Turns,
        tasks: Tasks,
    ) -> None:
        self._each, self._most_bakes = settings.prepared_machines, settings.prepared_bakes
        self._seconds = settings.prepared_seconds
        self._driver = driver
        self._workspaces = workspaces
        self._origins = origins
        self._admission = admission
        self._turns = turns
        self._tasks = tasks
        # By bake, the one used longest ago first: how to restore it, and until when that is worth doing.
        self._wanted: dict[str, tuple[Origin, float]] = {}
        self._working_sets: dict[str, WorkingSet] = {}
        self._ready: list[PreparedMachine] = []
        self._changed = asyncio.Event()
        self._working = asyncio.Lock()

    def take(self, origin: Origin) -> PreparedMachine | None:
        """The caller now owns the machine and its workspace."""
        if _can_be_prepared(origin):
            for found in self._ready:
                if found.origin.bake.id == origin.bake.id and not found.death.done():
                    self._ready.remove(found)
                    found.death.cancel()
                    return found
        return None

    async def learn(self, sandbox: Sandbox, origin: Origin) -> None:
        """Notes the pages that a bake's first guest has touched. Nothing of its org's may have reached it."""
        if self._each and _can_be_prepared(origin) and origin.bake.id not in self._working_sets:
            machine = sandbox.machine
            with suppress(OSError):  # It has died, which its own start reports.
                found = await in_thread(lambda: WorkingSet.of(machine.pid, machine.ram()))
                latest = list(self._working_sets.items())[-self._most_bakes :]
                self._working_sets = dict([*latest, (origin.bake.id, found)])

    def follow(self, sandbox: Sandbox, origin: Origin) -> None:
        """After a start. The next machine is made once this one has answered, so as not to slow it."""
        if _can_be_prepared(origin) and self._each:
            self._wanted.pop(origin.bake.id, None)
            self._wanted[origin.bake.id] = origin, time.monotonic() + self._seconds
        if self._wanted:
            self._tasks.spawn(self._review_after_first_call(sandbox), name="await-first-call")

    async def drop(self, which: Callable[[Bake], bool] = lambda _: True) -> None:
        """Destroys the machines of those bakes, and makes no more until a create asks for one."""
        async with self._working:
            self._wanted = {name: want for name, want in self._wanted.items() if not which(want[0].bake)}
            await self._discard_unwanted()

    async def close(self) -> None:
        self._each = 0
        await self.drop()

    async def keep_ready(self) -> None:
        while True:
            ends = [until for _, until in self._wanted.values()] + [one.expires_at for one in self._ready]
            await wait(self._changed, min(ends) - time.monotonic() if ends else None)
            await self._turns.spare()
            self._changed.clear()
            async with self._working:
                await self._discard_unwanted()
                if origin := self._lacking():
                    await self._add(origin)

    async def _review_after_first_call(self, sandbox: Sandbox) -> None:
        await wait(sandbox.has_answered, _FIRST_CALL_SECONDS)
        await asyncio.sleep(_REPLY_SECONDS)
        self._changed.set()

    def _lacking(self) -> Origin | None:
        for name, (origin, _) in reversed(self._wanted.items()):
            if sum(one.origin.bake.id == name for one in self._ready) < self._each and self._fit(origin):
                return origin
        return None

    def _fit(self, *more: Origin) -> bool:
        """Whether the host could admit them all. They never take the room of a sandbox: they make way."""
        sizes = [origin.image.manifest for origin in (*(one.origin for one in self._ready), *more)]
        return self._admission.has_room([(size.cpu, size.memory_mb) for size in sizes])

    async def _discard_unwanted(self) -> None:
        now = time.monotonic()
        current = [(name, want) for name, want in self._wanted.items() if want[1] > now]
        self._wanted = dict(current[-self._most_bakes :])

        def unwanted(one: PreparedMachine) -> bool:
            return one.origin.bake.id not in self._wanted or one.expires_at <= now or one.death.done()

        while self._ready:
            doomed = next(filter(unwanted, self._ready), None)
            if doomed is None and self._fit():
                return
            self._ready.remove(doomed := doomed or self._ready[0])
            doomed.death.cancel()
            await to_completion(self._destroy(doomed.workspace, doomed.machine))

    async def _add(self, origin: Origin) -> None:
        workspace = self._workspaces.reserve(new_id("pre"))
        try:
            self._ready.append(await self._prepare(origin, workspace))
            self._changed.set()
        except BaseException as error:
            await to_completion(self._destroy(workspace))
            if not isinstance(error, StockadeError | OSError):
                raise
            # The next create meets the same fault and reports it, or succeeds and has this tried again.
            log.warning("a machine could not be prepared", bake=origin.bake.id, exc_info=error)
            self._wanted.pop(origin.bake.id, None)

    async def _prepare(self, origin: Origin, workspace: Workspace) -> PreparedMachine:
        size = origin.image.manifest
        await in_thread(self._workspaces.build, workspace, size.cpu, size.memory_mb)
        files = await self._origins.prepare_files(origin, workspace)
        assert files.source
        network = await self._workspaces.lease_ahead(workspace)
        disks = workspaces.disks(workspace, files.rootfs, files.agent)
        machine = await self._driver.restore(
            MachineSpec(workspace, size.cpu, size.memory_mb, disks, network), files.source
        )
        workspaces.exclude_from_core_dumps(machine)
        workspace.cgroup.detach(machine.pid)
        if working_set := self._working_sets.get(origin.bake.id):
            await machine.pause()  # Firecracker's devices run, and could write, until it is told this.
            await in_thread(lambda: working_set.fault_in(machine.pid, machine.ram()))
        death = self._tasks.spawn(self._await_death(machine), name="watch-prepared")
        expires_at = time.monotonic() + self._seconds
        return PreparedMachine(origin, workspace, machine, files.source.memory, expires_at, death)

    async def _await_death(self, machine: Machine) -> None:
        await machine.wait()
        # Whatever killed it may kill the next, so that waits for a create.
        for name in [one.origin.bake.id for one in self._ready if one.machine is machine]:
            self._wanted.pop(name, None)
        self._changed.set()

    async def _destroy(self, workspace: Workspace, machine: Machine | None = None) -> None:
        if machine:
            await machine.kill()
        await self._workspaces.release_network(workspace)
        await self._workspaces.clear(workspace)


def _can_be_prepared(origin: Origin) -> bool:
    """An org's own image, a snapshot and a fork all hold what is an org's, and need its keys."""
    return origin.bake.directory is not None and origin.bundle is None and origin.capture is None
