"""The baseline: the install's own VMM restores the install's own bake of `base`, with no service involved.

It does the least that gives an answer. There is no record, no authentication, no clock or entropy, and its
cgroup and namespace are made beforehand. Its guests reach no network and run only the bench's commands.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from stockade_deploy.bench.figure import Bench, Series
from stockade_deploy.errors import DeployError
from stockade_hostd.guest.client import Guest
from stockade_hostd.host import sparse, workspaces
from stockade_hostd.host.cgroups import CgroupTree, Limits
from stockade_hostd.host.layout import Layout, remove_tree
from stockade_hostd.settings import HostdSettings
from stockade_hostd.vmm.firecracker.driver import FirecrackerDriver
from stockade_hostd.vmm.protocol import Driver, Machine, MachineSpec, RestoreSource, Workspace
from stockade_hostd.vmm.qemu import QemuDriver
from stockade_hostd.vmm.trial import isolated_network
from stockade_services.home import Home
from stockade_services.ids import new_id

COMMAND = "true"
_UID = 65533
_CHUNK_BYTES = 1 << 20


class BareGuest:
    def __init__(self, runner: asyncio.Runner, guest: Guest) -> None:
        self._runner = runner
        self._guest = guest

    def run(self, command: str = COMMAND) -> None:
        self._runner.run(_answer(self._guest, command))

    def write(self, path: str, source: Path) -> None:
        async def send() -> None:
            opening = {"path": path, "user": "", "metadata": {}}
            with await self._guest.channel.open("write", opening) as stream, source.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    await stream.send(chunk)
                stream.end()
                await stream.outcome()

        self._runner.run(send())

    def read(self, path: str) -> int:
        async def receive() -> int:
            size, opening = 0, {"path": path, "user": "", "offset": 0, "length": 0}
            with await self._guest.channel.open("read", opening) as stream:
                await stream.message()
                while (data := await stream.data()) is not None:
                    size += len(data)
            return size

        return self._runner.run(receive())


class Bare:
    def __init__(self, bench: Bench, runner: asyncio.Runner, layout: Layout) -> None:
        self._runner = runner
        self._layout = layout
        with bench.client.sandboxes.create("base") as model:
            self._info = info = model.refresh()
        bake = next(bench.client.audit.events(resource=info.id, event="sandbox.created"))["details"]["bake"]
        self._image = Layout(bench.home).images / str(info.generation)
        found = [index.parent for index in self._image.glob("*/bake.json") if bake in index.read_text()]
        if not found or info.isolation is None:
            raise DeployError(
                "The baseline needs the bake that sandboxes start from. Run this on their host."
            )
        self._bake = found[0]
        self._driver = runner.run(_driver(HostdSettings.load(bench.home), info.isolation.boundary))

    @contextmanager
    def guest(self, to_first_answer: Series | None = None) -> Iterator[BareGuest]:
        with ExitStack() as undo:
            spec = self._surroundings(undo)
            with (to_first_answer or Series()).timing():
                guest = self._runner.run(self._first_answer(spec, undo))
            yield BareGuest(self._runner, guest)

    def burst(self, count: int) -> list[float]:
        """Starts that many at once. Returns the milliseconds until each one's first answer."""

        async def timed(spec: MachineSpec) -> float:
            await self._first_answer(spec, undo)
            return (time.perf_counter() - began) * 1000

        async def all_at_once() -> list[float]:
            async with asyncio.TaskGroup() as group:
                starts = [group.create_task(timed(spec)) for spec in specs]
            return [start.result() for start in starts]

        with ExitStack() as undo:
            specs = [self._surroundings(undo) for _ in range(count)]
            began = time.perf_counter()
            return self._runner.run(all_at_once())

    def _surroundings(self, undo: ExitStack) -> MachineSpec:
        name, layout, info = new_id("bare"), self._layout, self._info
        group = CgroupTree(layout.cgroup_parent).group(name)
        workspace = Workspace(name, layout.workspaces / name, layout.run_workspaces / name, _UID, group)
        for directory in (workspace.directory, workspace.run_directory):
            directory.mkdir(mode=0o700)
            undo.callback(remove_tree, directory)
        undo.callback(lambda: self._runner.run(group.remove()))
        group.create(Limits(os.cpu_count() or 1, self._driver.memory_limit_mib(info.memory_mb), 256))
        sparse.blank(workspaces.placeholder(workspace), workspaces.PLACEHOLDER_BYTES)
        disks = workspaces.disks(workspace, self._image / "rootfs", self._bake / "agent")
        return MachineSpec(workspace, info.cpu, info.memory_mb, disks, undo.enter_context(isolated_network()))

    async def _first_answer(self, spec: MachineSpec, undo: ExitStack) -> Guest:
        machine, guest = await self._restore(spec)
        undo.callback(lambda: self._runner.run(_end(machine, guest)))
        await _answer(guest, COMMAND)
        return guest

    async def _restore(self, spec: MachineSpec) -> tuple[Machine, Guest]:
        sparse.clone(self._bake / "scratch", workspaces.scratch(spec.workspace))
        machine = await self._driver.restore(spec, RestoreSource(self._bake / "state", self._bake / "memory"))
        await machine.resume()
        return machine, Guest(machine.connect_agent)


@contextmanager
def bare_vmm(bench: Bench) -> Iterator[Bare]:
    """Its machines are in a home of their own, where hostd will not take them for strays."""
    home = Home(bench.home.path / new_id("bench-"))
    layout = Layout(home)
    with ExitStack() as undo:
        undo.callback(remove_tree, home.path)
        undo.callback(remove_tree, home.run)
        undo.callback(layout.unmount)
        layout.prepare()
        runner = undo.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        undo.callback(lambda: runner.run(CgroupTree(layout.cgroup_parent).remove()))
        yield Bare(bench, runner, layout)


async def _driver(settings: HostdSettings, boundary: str) -> Driver:
    if boundary == "firecracker-microvm":
        return await FirecrackerDriver.probe(settings.firecracker_dir, settings.firecracker_limits)
    return await QemuDriver.probe(settings.qemu, kvm=boundary == "qemu-kvm-microvm")


async def _answer(guest: Guest, command: str) -> None:
    if status := (await guest.run(command)).exit_code:
        raise DeployError(f"The baseline's command exited with {status}.")


async def _end(machine: Machine, guest: Guest) -> None:
    await guest.close()
    await machine.kill()
