"""What an operator does to hosts: add, set their terms, drain, remove."""

from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import Field
from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.settings import GatewaySettings, HostAddresses
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.events import HostAdded, HostChanged, HostDecommissioned, HostRemoved
from stockade_gateway.hosts.host import HostState
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.hosts.tables import HostRow
from stockade_gateway.identity.orgs import Orgs, Region
from stockade_protos.host.v1 import host_pb2
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services.errors import AlreadyExists, Conflict, NotFound, StockadeError

Port = Annotated[int, Field(ge=1, le=65535, strict=True)]


class HostTerms(Body):
    """What is left out stays as it is, and an empty text clears it."""

    region: Region | None = None
    dedicated_org: Annotated[str, Field(max_length=100)] | None = Field(
        None, description="An org's id or slug."
    )


class NewHost(HostTerms):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$", description="The name in its certificates.")
    address: str = Field(pattern=r"^[A-Za-z0-9.:-]{1,253}$", description="Its IP address or DNS name.")
    hostd_port: Port = 8472
    snapshotd_port: Port = 8473

    def addresses(self) -> HostAddresses:
        """The name before the @ is the only identity that a channel will accept there."""
        where = f"{self.id}@[{self.address}]" if ":" in self.address else f"{self.id}@{self.address}"
        return HostAddresses(hostd=f"{where}:{self.hostd_port}", snapshotd=f"{where}:{self.snapshotd_port}")


class DrainHost(Job, name="drain"):
    host_id: str


class Occupancy(Protocol):
    async def count_on(self, session: AsyncSession, host_id: str, but_org: str | None = None) -> int: ...


@dataclass
class HostAdministration:
    _store: Store
    _settings: GatewaySettings
    _peers: Peers
    _hosts: Hosts
    _orgs: Orgs
    _sandboxes: Occupancy

    async def add(self, operator: Principal, request: NewHost) -> Host:
        """Its daemons must answer. A host that was removed can be added again."""
        org_id = await self._org_id(request.dedicated_org)
        self._require_fleet()
        addresses = request.addresses()
        try:
            # Channels of its own, so that a wrong address is not tried for ever.
            async with (
                self._peers.connect(addresses.hostd, "hostd") as hostd,
                self._peers.connect(addresses.snapshotd, "snapshotd") as snapshotd,
            ):
                info = (await HostServiceStub(hostd).GetHost(host_pb2.GetHostRequest())).host
                await StoreServiceStub(snapshotd).Status(store_pb2.StatusRequest())
        except StockadeError as error:
            message = f"The host did not answer ({error.code}). Check its address and certificates."
            raise Conflict(message, code="host_unreachable") from None
        if info.id != request.id:
            raise Conflict(
                "This host gives an id other than the name in its certificate.", code="host_unreachable"
            )
        if info.boundary == "qemu-emulated" and not self._settings.emulation_allowed:
            raise Conflict(
                "This host emulates its guests, which is not a security boundary. "
                "To use it all the same, set allow_emulation in [gateway].",
                code="emulation_refused",
            )
        async with self._store.change(operator, lock="hosts") as change:
            same = or_(HostRow.id == info.id, HostRow.hostd == addresses.hostd)
            if taken := await change.scalar(
                select(HostRow.id).where(same, HostRow.state != HostState.REMOVED)
            ):
                raise AlreadyExists(f"That host or address is in the fleet already, as {taken}.")
            row = await change.get(HostRow, info.id)
            if row is None and info.sandboxes:
                # They have no rows here, so reconciliation would destroy them.
                raise Conflict(
                    "This host runs another install's sandboxes. Empty it first.", code="host_in_use"
                )
            row = row or HostRow(id=info.id)
            row.hostd, row.snapshotd = addresses.hostd, addresses.snapshotd
            row.configured, row.heard_at = False, change.now
            row.state, row.region, row.dedicated_org_id = HostState.ACTIVE, request.region or "", org_id
            change.add(row)
            change.record(HostAdded.of(row))
        host = await self._fresh(row.id)
        host.info = info
        return host

    async def change(self, operator: Principal, host_id: str, terms: HostTerms) -> Host:
        """Refused while it would make the record or the region of a running sandbox untrue."""
        org_id = await self._org_id(terms.dedicated_org)
        async with self._store.change(operator) as change:
            row = await _locked(change, host_id)
            if terms.region is not None and terms.region != row.region:
                if row.region:
                    await self._require_empty(change, row, "change its region")
                row.region = terms.region
            if terms.dedicated_org is not None and org_id != row.dedicated_org_id:
                await self._require_empty(
                    change, row, "change whose it is", None if row.dedicated_org_id else org_id
                )
                row.dedicated_org_id = org_id
            change.record(HostChanged.of(row))
        return await self._fresh(host_id)

    async def set_draining(self, operator: Principal, host_id: str, draining: bool) -> Host:
        """A draining host takes no new machine, and its sandboxes are moved."""
        async with self._store.change(operator) as change:
            row = await _locked(change, host_id)
            row.state = HostState.DRAINING if draining else HostState.ACTIVE
            change.record(HostChanged.of(row))
            if draining:
                change.enqueue(DrainHost(host_id=host_id))
        return await self._fresh(host_id)

    async def remove(self, operator: Principal, host_id: str) -> None:
        """Its cache is emptied first, since later deletions will not reach it."""
        self._require_fleet()
        async with self._store.read() as session:
            await self._require_drained(session, await _locked(session, host_id))
        host = await self._hosts.wait_for(host_id)
        inventory = (await host.machines.ListSandboxes(host_pb2.ListSandboxesRequest())).inventory
        if inventory.host.sandboxes or inventory.parked_volumes:
            raise Conflict(
                "This host still has a machine or a volume. Try again shortly.", code="host_in_use"
            )
        await StoreServiceStub(host.snapshotd).DropCache(store_pb2.DropCacheRequest(), timeout=600)
        async with self._store.change(operator) as change:
            row = await _locked(change, host_id)
            await self._require_drained(change, row)
            row.state = HostState.REMOVED
            change.record(HostRemoved.of(row))
        await self._hosts.refresh()

    async def decommission(self, change: Change, host_id: str, reason: str, sandboxes: int) -> None:
        """Only a fleet drops the host, as only a fleet could add it again."""
        if self._settings.fleet and (row := await change.get(HostRow, host_id, with_for_update=True)):
            row.state = HostState.REMOVED
        change.record(HostDecommissioned(host_id, reason=reason, sandboxes=sandboxes))

    def _require_fleet(self) -> None:
        if not self._settings.fleet:
            raise Conflict(
                "Hosts are added and removed only in a fleet. See docs/fleet.md.", code="not_a_fleet"
            )

    async def _org_id(self, id_or_slug: str | None) -> str | None:
        return (await self._orgs.get(id_or_slug)).id if id_or_slug else None

    async def _fresh(self, host_id: str) -> Host:
        await self._hosts.refresh()
        return self._hosts.get(host_id)

    async def _require_empty(
        self, session: AsyncSession, row: HostRow, purpose: str, but: str | None = None
    ) -> None:
        if count := await self._sandboxes.count_on(session, row.id, but):
            raise Conflict(
                f"To {purpose}, first drain this host. Sandboxes in the way: {count}.", code="host_in_use"
            )

    async def _require_drained(self, session: AsyncSession, row: HostRow) -> None:
        if row.state != HostState.DRAINING:
            raise Conflict(
                "Drain this host first, or decommission it if it has gone for good.", code="host_in_use"
            )
        await self._require_empty(session, row, "remove it")


async def _locked(session: AsyncSession, host_id: str) -> HostRow:
    row = await session.get(HostRow, host_id, with_for_update=True)
    if row is None or row.state == HostState.REMOVED:
        raise NotFound("There is no such host. `stockade host ls` shows them.", code="host_not_found")
    return row
