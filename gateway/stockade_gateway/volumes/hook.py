"""Volumes' part in a sandbox's start and end."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stockade_gateway.hosts.registry import Host
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.volumes.attachments import Attachments, devices_of, mounts
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.model import VolumeInfo
from stockade_gateway.volumes.requests import Mount
from stockade_services.errors import StockadeError


@dataclass
class VolumeHook(SandboxHook):
    _orgs: Orgs
    _catalog: VolumeCatalog
    _attachments: Attachments

    async def prepare(self, launch: Launch) -> None:
        launch.settings.pop("volumes", None)
        if launch.origin == "wake":
            held = await self._catalog.of_sandbox(launch.sandbox_id)
            volumes = [await self._attachments.renew(volume, launch.sandbox_id) for volume in held]
        else:
            volumes = [await self._reserve(launch, mount) for mount in launch.options.get("volumes", ())]
        # No face passes this option on: it is for the use cases that are built on sandboxes.
        if owned := launch.options.get("owned_volume"):
            owner_id, volume_id, mount_path = owned
            mount = Mount.parse(name=volume_id, mount_path=mount_path)
            volumes.append(await self._reserve(launch, mount, owner_id))
        for volume in volumes:
            launch.spec.volumes.append(await self._attachments.message(volume, launch.sandbox_id))
        if volumes:
            launch.settings["volumes"] = mounts(volumes, launch.sandbox_id)

    async def started(self, launch: Launch, host: Host) -> None:
        if not launch.spec.volumes:
            return
        devices = await devices_of(launch.principal, host, launch.sandbox_id)
        for volume in await self._catalog.of_sandbox(launch.sandbox_id):
            await self._attachments.confirm(volume, launch.sandbox_id, host, devices.get(volume.id, ""))

    async def released(self, sandbox: SandboxInfo) -> None:
        for volume in await self._catalog.of_sandbox(sandbox.id):
            system = await self._orgs.system(sandbox.org_id)
            if sandbox.end_reason == "host_decommissioned":
                await self._attachments.fence(system, volume, sandbox.id)
            else:
                await self._attachments.take_back(system, volume, sandbox.id, hibernating=not sandbox.ended)

    def describe(self, sandbox: SandboxInfo) -> Mapping[str, Any]:
        return {"volumes": [] if sandbox.ended else sandbox.settings.get("volumes", [])}

    async def _reserve(self, launch: Launch, mount: Mount, owner_id: str | None = None) -> VolumeInfo:
        volume = await self._catalog.get(launch.principal.org_id, mount.name, owner_id)
        volume = await self._attachments.reserve(launch.principal, volume, launch.sandbox_id, mount)

        async def undo() -> None:
            with suppress(StockadeError):  # A job tries again.
                await self._attachments.take_back(launch.principal, volume, launch.sandbox_id)

        launch.undo.push_async_callback(undo)
        return volume
