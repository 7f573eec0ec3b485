"""Removes the working copies that hosts keep of volumes that were fenced off or deleted."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from stockade_gateway.core.principal import Principal
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.deletions.removers import ask_hosts
from stockade_gateway.hosts.host import Host
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.volumes.attachments import Attachments
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, StockadeError
from stockade_services.tasks import Tasks


@dataclass
class HostCopies:
    _tasks: Tasks
    _orgs: Orgs
    _hosts: Hosts
    _volumes: VolumeCatalog
    _attachments: Attachments
    _checks: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    async def check_hosts(self) -> None:
        """Each by itself, so that a host which hangs holds up no other."""
        self._checks = {host_id: check for host_id, check in self._checks.items() if not check.done()}
        for host in await self._hosts.open_to(""):
            if host.id not in self._checks:
                self._checks[host.id] = self._tasks.spawn(self._check(host), name="fenced volumes")

    async def _check(self, host: Host) -> None:
        with suppress(StockadeError):  # The next round tries again.
            await self._discard_fenced(host)

    async def _discard_fenced(self, host: Host) -> None:
        """A copy with no attachment was fenced off. One of an unknown volume is left for an operator."""
        for volume_id, sandbox_id in await _copies(host):
            if (volume := await self._volumes.row(volume_id)) and not volume.attachment(sandbox_id):
                async with self._attachments.turn(volume, sandbox_id):
                    if (volume := await self._volumes.row(volume_id)) and not volume.attachment(sandbox_id):
                        await _discard(host, await self._orgs.system(volume.org_id), volume_id, sandbox_id)

    async def remove(self, principal: Principal, artifact: Artifact) -> str:
        """A deleted volume has no attachment, but a host that was fenced off may still have a copy."""

        async def clear(host: Host, seconds: float) -> int:
            found = [copy for copy in await _copies(host, seconds) if copy[0] == artifact.id]
            for copy in found:
                await _discard(host, principal, *copy)
            if artifact.id in dict(await _copies(host, seconds)):
                raise Conflict(f"The host {host.id} still has a copy of the volume.")
            return len(found)

        removed = await ask_hosts(self._hosts, artifact, clear)
        return f"Asked hosts ({len(removed)}) for working copies, removed {sum(removed)}, then found none."


async def _copies(host: Host, seconds: float = 60) -> list[tuple[str, str]]:
    """The ids of the volume and the sandbox of each."""
    inventory = (
        await host.machines.ListSandboxes(host_pb2.ListSandboxesRequest(), timeout=seconds)
    ).inventory
    running = (sandbox for sandbox in inventory.sandboxes if not sandbox.HasField("ended_at"))
    parked = [(copy.volume_id, copy.sandbox_id) for copy in inventory.parked_volumes]
    return parked + [(volume.id, sandbox.id) for sandbox in running for volume in sandbox.volumes]


async def _discard(host: Host, principal: Principal, volume_id: str, sandbox_id: str) -> None:
    call = host_pb2.DetachVolumeRequest(caller=principal.caller, sandbox_id=sandbox_id, volume_id=volume_id)
    await host.machines.DetachVolume(call)
