"""Booting an image once, so that every sandbox can be restored from the result."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from stockade_guest.images import BootArtifacts, kernel_arguments, make_scratch
from stockade_guest.images.manifest import Manifest
from stockade_hostd.guest.client import Guest, GuestSetup
from stockade_hostd.host import workspaces
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.images.generations import Image, Images
from stockade_hostd.settings import HostdSettings
from stockade_hostd.steps import in_thread, together
from stockade_hostd.vmm.protocol import BootSource, Driver, Machine, MachineSpec, Workspace
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.net.v1.policy_pb2 import EgressPolicy
from stockade_services.errors import Conflict, StockadeError
from stockade_services.tasks import to_completion

_INTERPRETER_TEMPLATE = "code-interpreter"
_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Boot:
    """The files of a finished boot. Memory and state are on tmpfs."""

    memory: Path
    state: Path
    scratch: Path


class Baker:
    def __init__(
        self, settings: HostdSettings, driver: Driver, workspaces: Workspaces, images: Images
    ) -> None:
        self._timeout = settings.boot_timeout_seconds
        self._driver = driver
        self._workspaces = workspaces
        self._images = images

    @asynccontextmanager
    async def boot(
        self, machine_id: str, caller: Caller, image: Image, artifacts: BootArtifacts
    ) -> AsyncIterator[Boot]:
        """The caller has recorded this. The files last until the block ends."""
        workspace = self._workspaces.reserve(machine_id)
        try:
            machine = await self._start(workspace, caller, image, artifacts)
            boot = Boot(
                workspace.run_directory / "baked-memory",
                workspace.run_directory / "baked-state",
                workspaces.scratch(workspace),
            )
            try:
                await self._run(machine, image.manifest)
                await machine.pause()
                await machine.save_all(boot.state, boot.memory)
            finally:
                await to_completion(machine.kill())
            yield boot
        finally:
            await to_completion(self._clean(workspace, image))

    async def _start(
        self, workspace: Workspace, caller: Caller, image: Image, artifacts: BootArtifacts
    ) -> Machine:
        manifest = image.manifest
        await in_thread(self._workspaces.build, workspace, manifest.cpu, manifest.memory_mb)
        network, _ = await together(
            self._workspaces.lease(workspace, caller, EgressPolicy()),
            in_thread(make_scratch, workspaces.scratch(workspace), manifest.disk_mb),
        )
        disks = workspaces.disks(workspace, await self._images.rootfs(image, workspace), artifacts.agent_disk)
        machine = await self._driver.boot(
            MachineSpec(workspace, manifest.cpu, manifest.memory_mb, disks, network),
            await boot_source(self._driver, artifacts),
        )
        workspaces.exclude_from_core_dumps(machine)
        return machine

    async def _run(self, machine: Machine, manifest: Manifest) -> None:
        await machine.resume()
        guest = Guest(machine.connect_agent)
        warming, death = asyncio.create_task(self._warm(guest, manifest)), asyncio.create_task(machine.wait())
        try:
            await asyncio.wait([warming, death], return_when=asyncio.FIRST_COMPLETED)
            if not warming.done():
                raise StockadeError("The guest stopped.")
            warming.result()
        except StockadeError as error:
            said = (
                ""
                if error.code == "template_not_ready"
                else _quote("Its console", (await machine.console()).decode(errors="replace"))
            )
            message = f"Template {manifest.template} did not start. {error.message}{said}"
            raise Conflict(message, code="bake_failed") from error
        finally:
            warming.cancel()
            death.cancel()
            await guest.close()

    async def _warm(self, guest: Guest, manifest: Manifest) -> None:
        await guest.wait_ready(self._timeout)
        setup = GuestSetup("sandbox", env=manifest.env, user=manifest.user, cwd=manifest.workdir)
        await guest.prepare(setup, timeout=self._timeout)
        await run_start_command(guest, manifest)
        await guest.warm_up(interpreter=manifest.template == _INTERPRETER_TEMPLATE)
        await guest.expect_name()

    async def _clean(self, workspace: Workspace, image: Image) -> None:
        await self._workspaces.release_network(workspace)
        if image.private:
            await self._workspaces.release_bundles(workspaces.holder(workspace))
        await self._workspaces.clear(workspace)


async def run_start_command(guest: Guest, manifest: Manifest) -> None:
    if manifest.start_command:
        await guest.start(manifest.start_command)
    if manifest.ready_command:
        await _wait_until_ready(guest, manifest)


async def boot_source(driver: Driver, artifacts: BootArtifacts) -> BootSource:
    arguments = await in_thread(kernel_arguments, emulated=driver.identity.boundary == "qemu-emulated")
    return BootSource(artifacts.kernel, artifacts.initramfs, arguments)


async def _wait_until_ready(guest: Guest, manifest: Manifest) -> None:
    deadline = time.monotonic() + manifest.ready_timeout_seconds
    while True:
        result = await guest.run(manifest.ready_command, timeout=max(1, deadline - time.monotonic()))
        if result.exit_code == 0:
            return
        if time.monotonic() >= deadline:
            raise Conflict(
                f"Its readiness check still exits with {result.exit_code} after "
                f"{manifest.ready_timeout_seconds} s.{_quote('Its output', result.output)}",
                code="template_not_ready",
            )
        await asyncio.sleep(0.25)


def _quote(source: str, output: str) -> str:
    text = output[-_QUOTED_CHARACTERS:].strip()
    return f" {source} ends: {text}" if text else ""
