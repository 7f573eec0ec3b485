"""Finishing what a crash or an outage left half done."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import and_, or_, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.deletions.removers import every_host
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.volumes.custody import Custody
from stockade_gateway.volumes.lifecycle import Volumes
from stockade_gateway.volumes.model import State
from stockade_gateway.volumes.tables import AttachmentRow, VolumeRow
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import StockadeError, Unavailable
from stockade_services.logs import get_logger

# A create makes its sandbox's row moments after it reserves volumes, unless the gateway dies in between.
_ABANDONED_AFTER = timedelta(minutes=2)
log = get_logger()


class Sweeper:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def finish_detaches(self) -> None:
        abandoned = and_(SandboxRow.id.is_(None), AttachmentRow.created_at < now() - _ABANDONED_AFTER)
        query = (
            select(VolumeRow, AttachmentRow.sandbox_id)
            .join(AttachmentRow)
            .outerjoin(SandboxRow, SandboxRow.id == AttachmentRow.sandbox_id)
            .where(or_(AttachmentRow.state == State.DETACHING, abandoned))
        )
        async with self._gateway.read() as session:
            unfinished = (await session.execute(query)).all()
        for volume, sandbox_id in unfinished:
            system = await self._gateway.use(Orgs).system(volume.org_id)
            try:
                await self._gateway.use(Volumes).finish_detaching(system, volume, sandbox_id)
            except StockadeError as error:
                log.warning("a volume is not stored yet", volume=volume.id, code=error.code)

    async def discard_fenced_copies(self) -> None:
        """A copy with no attachment was fenced off. One of an unknown volume is left for an operator."""
        for host in self._gateway.use(Hosts).all():
            with suppress(StockadeError):
                async for volume_id, sandbox_id in _copies(host):
                    async with self._gateway.read() as session:
                        volume = await session.get(VolumeRow, volume_id)
                    if volume and volume.attachment(sandbox_id) is None:
                        await self._discard_unless_attached(host, volume, sandbox_id)

    async def remove_host_copies(self, principal: Principal, artifact: Artifact) -> str:
        """A deleted volume has no attachment, but a host that was fenced off may still have a copy."""
        hosts, removed = await every_host(self._gateway), 0
        for host in hosts:
            for volume_id, sandbox_id in [copy async for copy in _copies(host)]:
                if volume_id == artifact.id:
                    await _discard(host, principal, volume_id, sandbox_id)
                    removed += 1
            if artifact.id in [volume_id async for volume_id, _ in _copies(host)]:
                raise Unavailable(f"The host {host.id} still has a copy of the volume.")
        return f"Asked every host ({len(hosts)}) for working copies, removed {removed}, then found none."

    async def _discard_unless_attached(self, host: Host, volume: VolumeRow, sandbox_id: str) -> None:
        system = await self._gateway.use(Orgs).system(volume.org_id)
        async with self._gateway.use(Custody).turn(volume, sandbox_id):
            async with self._gateway.read() as session:
                if await session.get(AttachmentRow, (volume.id, sandbox_id)):
                    return
            await _discard(host, system, volume.id, sandbox_id)


async def _copies(host: Host) -> AsyncIterator[tuple[str, str]]:
    inventory = (await host.machines.ListSandboxes(host_pb2.ListSandboxesRequest())).inventory
    for parked in inventory.parked_volumes:
        yield parked.volume_id, parked.sandbox_id
    for sandbox in inventory.sandboxes:
        if not sandbox.HasField("ended_at"):
            for volume in sandbox.volumes:
                yield volume.id, sandbox.id


async def _discard(host: Host, principal: Principal, volume_id: str, sandbox_id: str) -> None:
    call = host_pb2.DetachVolumeRequest(caller=principal.caller, sandbox_id=sandbox_id, volume_id=volume_id)
    await host.machines.DetachVolume(call)
