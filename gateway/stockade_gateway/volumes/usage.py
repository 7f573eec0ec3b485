"""What volumes count towards their org's limits, and whether the hosts have room for one more."""

from dataclasses import dataclass

from sqlalchemy import func, select

from stockade_gateway.core.change import Change
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import ORG_ID, Meter, Resource, Usage
from stockade_gateway.volumes.tables import VolumeRow
from stockade_services.errors import Exhausted

METER: Meter = {
    Resource.DISK: [select(func.sum(VolumeRow.size_mb)).where(VolumeRow.org_id == ORG_ID)],
    Resource.STORED: [select(func.sum(VolumeRow.stored_bytes)).where(VolumeRow.org_id == ORG_ID)],
}
_UNFILLED_MB = select(
    VolumeRow.org_id, func.sum(VolumeRow.size_mb - VolumeRow.stored_bytes // (1 << 20))
).group_by(VolumeRow.org_id)


@dataclass(frozen=True)
class FreeDisk:
    """In MiB, as the hosts last reported it."""

    on_one_host: int
    """The most on any host that the org may use."""
    on_all_hosts: int
    is_shared: bool
    """Whether the install has another org."""


@dataclass
class Room:
    _orgs: Orgs
    _hosts: Hosts
    _usage: Usage

    async def free_disk(self, org_id: str) -> FreeDisk:
        await self._hosts.any()
        everywhere = [host.info.disk_available_mib for host in self._hosts.all()]
        # With no host open to it yet, the org will get one of these, or one like them.
        own = [host.info.disk_available_mib for host in await self._hosts.open_to(org_id)] or everywhere
        return FreeDisk(max(own), sum(everywhere), len(await self._orgs.all()) > 1)

    async def require(self, change: Change, free: FreeDisk, size_mb: int) -> None:
        """All volumes could be filled, and an org leaves the others as much room as it takes."""
        org_id = change.actor.org_id
        await self._usage.require_storage(change, org_id, size_mb)
        await change.lock("volumes' room")
        unfilled = {owner: max(0, int(mb)) for owner, mb in await change.execute(_UNFILLED_MB)}
        own = unfilled.pop(org_id, 0)
        share = (free.on_all_hosts - sum(unfilled.values())) // (2 if free.is_shared else 1)
        if size_mb > (room := max(0, min(free.on_one_host, share - own))):
            raise Exhausted(
                f"The hosts' disks have room for {room} MiB more of this org's volumes, and this needs "
                f"{size_mb}. Ask for less, delete a volume, or ask an operator to add disk.",
                code="no_room_for_volume",
            )
