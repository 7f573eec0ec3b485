"""Volumes' part in a sandbox's start and end."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.custody import Custody
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.requests import Mount
from stockade_gateway.volumes.tables import VolumeRow
from stockade_protos.host.v1.host_pb2 import GetSandboxRequest
from stockade_services.errors import StockadeError


class VolumeHook(SandboxHook):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._catalog = gateway.use(VolumeCatalog)
        self._custody = gateway.use(Custody)

    async def prepare(self, launch: Launch) -> None:
        launch.settings.pop("volumes", None)
        if launch.origin == "wake":
            held = await self._catalog.of_sandbox(launch.sandbox_id)
            volumes = [await self._custody.renew(volume, launch.sandbox_id) for volume in held]
        else:
            volumes = [await self._reserve(launch, mount) for mount in launch.options.get("volumes", ())]
        # No face passes this option on: it is for the use cases that are built on sandboxes.
        if owned := launch.options.get("owned_volume"):
            owner_id, volume_id, mount_path = owned
            mount = Mount.parse(name=volume_id, mount_path=mount_path)
            volumes.append(await self._reserve(launch, mount, owner_id))
        for volume in volumes:
            launch.spec.volumes.append(await self._custody.message(volume, launch.sandbox_id))
        if volumes:
            launch.settings["volumes"] = await self._gateway.use(Volumes).mounts(launch.sandbox_id)

    async def started(self, launch: Launch, host: Host) -> None:
        if not launch.spec.volumes:
            return
        call = GetSandboxRequest(caller=launch.principal.caller, sandbox_id=launch.sandbox_id)
        devices = {v.id: v.device for v in (await host.machines.GetSandbox(call)).sandbox.volumes}
        for volume in await self._catalog.of_sandbox(launch.sandbox_id):
            await self._custody.confirm(volume, launch.sandbox_id, host, devices.get(volume.id, ""))

    async def released(self, sandbox: SandboxRow) -> None:
        for volume in await self._catalog.of_sandbox(sandbox.id):
            system = await self._gateway.use(Orgs).system(sandbox.org_id)
            if sandbox.end_reason == "host_decommissioned":
                await self._custody.fence(system, volume, sandbox.id)
            else:
                await self._custody.take_back(system, volume, sandbox.id, hibernating=not sandbox.ended)

    def describe(self, sandbox: SandboxRow) -> Mapping[str, Any]:
        return {"volumes": [] if sandbox.ended else sandbox.settings.get("volumes", [])}

    async def _reserve(self, launch: Launch, mount: Mount, owner_id: str | None = None) -> VolumeRow:
        volume = await self._catalog.get(launch.principal.org_id, mount.name, owner_id)
        volume = await self._custody.reserve(launch.principal, volume, launch.sandbox_id, mount)

        async def undo() -> None:
            with suppress(StockadeError):  # The sweeper tries again.
                await self._custody.take_back(launch.principal, volume, launch.sandbox_id)

        launch.undo.push_async_callback(undo)
        return volume
