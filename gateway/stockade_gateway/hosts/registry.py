"""The hosts that this gateway follows, kept in step with the table that all gateways share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import bindparam, select, update

from stockade_gateway.core.change import Change
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.settings import GatewaySettings, HostAddresses
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.hosts.events import HostAdded, HostRemoved
from stockade_gateway.hosts.host import Host, HostState
from stockade_gateway.hosts.placement import Need, choose
from stockade_gateway.hosts.tables import HostRow
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict, StockadeError, Unavailable
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

__all__ = ["Host", "Hosts"]

PATIENCE_SECONDS = 3.0
"""How long a request waits for a host that may only be restarting."""
REFRESH_SECONDS = 2.0
RETRY_SECONDS = 0.2
_TERMS = (
    select(HostRow.state, HostRow.dedicated_org_id).filter_by(id=bindparam("host")).with_for_update(read=True)
)
log = get_logger()

Listener = Callable[[Host, Sequence[host_pb2.Sandbox]], Awaitable[object]]


class Hosts:
    def __init__(
        self, store: Store, settings: GatewaySettings, peers: Peers, tasks: Tasks, orgs: Orgs
    ) -> None:
        local = HostAddresses(hostd=settings.peer("hostd"), snapshotd=settings.peer("snapshotd"))
        self._store, self._settings, self._peers, self._tasks, self._orgs = (
            store,
            settings,
            peers,
            tasks,
            orgs,
        )
        self._configured = {one.hostd: one for one in settings.hosts or ([] if settings.fleet else [local])}
        self._by_address = {address: Host(peers, one) for address, one in self._configured.items()}
        self._by_id: dict[str, Host] = {}
        self._dedicated_orgs: set[str | None] = set()
        self._watchers: dict[Host, asyncio.Task[None]] = {}
        self._listener: Listener | None = None
        self._refreshing = asyncio.Lock()
        self._news = asyncio.Condition()
        self._started_at = now()

    def all(self) -> list[Host]:
        """Every host that has not been removed, whether or not it answers."""
        return [host for host in self._by_address.values() if host.state != HostState.REMOVED]

    def get(self, host_id: str | None) -> Host:
        if host := self._by_id.get(host_id or ""):
            return host
        raise Unavailable(
            f"The host {host_id} cannot be reached. Try again shortly, or see `stockade host ls`.",
            code="hostd_unavailable",
            retry_after=1,
        )

    async def wait_for(self, host_id: str | None) -> Host:
        """As `get`, but also finds a host that another gateway has only just added."""
        if host_id not in self._by_id:
            await self.refresh()
        return self.get(host_id)

    def is_silent(self, host_id: str) -> bool:
        """Whether no gateway has heard from it for too long."""
        heard_at = self._by_id[host_id].heard_at if host_id in self._by_id else self._started_at
        return now() - heard_at > timedelta(seconds=self._settings.lost_after_seconds)

    async def any(self) -> Host:
        """Some host that answers. `place` is for machines."""
        await self._until(lambda: any(host.connected for host in self.all()))
        for host in self.all():
            if host.connected:
                return host
        raise Unavailable(
            "No host can be reached. Try again shortly; `stockade status` shows whether hostd runs.",
            code="hostd_unavailable",
            retry_after=1,
        )

    async def open_to(self, org_id: str) -> list[Host]:
        """The hosts that answer and may run this org's machines. With no org, all that answer."""
        if not org_id:
            return [host for host in self.all() if host.connected]
        return self._open_to(await self._orgs.get(org_id, terminated=True))

    async def place(self, org: OrgInfo, need: Need) -> Host:
        if hosts := self._open_to(org):
            host = choose(hosts, need)
            if await self._is_current(host):
                return host
        await self.refresh()
        await self.any()
        await self._until(lambda: bool(self._open_to(org)))
        if hosts := self._open_to(org):
            return choose(hosts, need)
        raise self._none_open(org)

    async def claim(self, change: Change, host: Host, org_id: str) -> bool:
        """Keeps a host's terms as they are until this transaction has put a sandbox on it.

        Returns whether the host is dedicated to the org.
        """
        state, dedicated_org_id = (await change.run(_TERMS, {"host": host.id})).one()
        if state != HostState.ACTIVE or dedicated_org_id not in (None, org_id):
            raise Unavailable(
                "The chosen host has just closed. Try again.", code="no_open_host", retry_after=1
            )
        return dedicated_org_id is not None

    async def follow(self, listener: Listener) -> None:
        """From now on, watch every host and hand on what it says about its sandboxes."""
        self._listener = listener
        await self.refresh()

    async def refresh(self) -> None:
        async with self._refreshing:
            async with self._store.read() as session:
                rows = (await session.scalars(select(HostRow))).all()
            # Removed ones first, so that an address goes to the host that has it now.
            for row in sorted(rows, key=lambda row: row.state != HostState.REMOVED):
                if not row.configured or row.hostd in self._configured:
                    self._adopt(row)
            current = self.all()
            self._dedicated_orgs = {host.dedicated_org_id for host in current} - {None}
            for host in self._watchers.keys() - set(current):
                self._watchers.pop(host).cancel()
                host.connected = False
            for host in current:
                if self._listener and host not in self._watchers:
                    self._watchers[host] = self._tasks.spawn(self._watch(host, self._listener), name="watch")

    async def share(self) -> None:
        """Tell the other gateways which hosts this one hears, and learn what has changed."""
        heard = [host.id for host in self.all() if host.connected and not self.is_silent(host.id)]
        if heard and self._store.shared:
            # A row that is locked is being refreshed by another gateway already.
            free = select(HostRow.id).where(HostRow.id.in_(heard)).with_for_update(skip_locked=True)
            async with self._store.change() as change:
                await change.execute(update(HostRow).where(HostRow.id.in_(free)).values(heard_at=now()))
        await self.refresh()

    def _adopt(self, row: HostRow) -> None:
        addresses = HostAddresses(hostd=row.hostd, snapshotd=row.snapshotd)
        addresses = self._configured.get(row.hostd, addresses)
        host = self._by_id.get(row.id) or self._by_address.get(row.hostd)
        if host is None or host.id not in ("", row.id) or host.addresses != addresses:
            if host and host.id == row.id and self._by_address.get(host.addresses.hostd) is host:
                del self._by_address[host.addresses.hostd]
            host = Host(self._peers, addresses)
        host.adopt(row)
        self._by_id[row.id] = self._by_address[row.hostd] = host

    def _open_to(self, org: OrgInfo) -> list[Host]:
        """An org that has hosts of its own never spills onto shared ones."""
        owner = org.id if org.id in self._dedicated_orgs else None
        region, emulation, active = org.region, self._settings.emulation_allowed, HostState.ACTIVE
        return [
            host
            for host in self._by_address.values()
            if host.connected
            and host.state == active
            and host.dedicated_org_id == owner
            and (not region or host.region == region)
            and (emulation or host.info.boundary != "qemu-emulated")
        ]

    def _none_open(self, org: OrgInfo) -> StockadeError:
        boundaries = {host.info.boundary for host in self.all() if host.connected}
        if boundaries == {"qemu-emulated"} and not self._settings.emulation_allowed:
            return Conflict(
                "Every host emulates its guests, which is not a security boundary. "
                "An operator can add a host with KVM, or set allow_emulation in [gateway].",
                code="emulation_refused",
            )
        which = "host of this org's own" if org.id in self._dedicated_orgs else "shared host"
        where = f" in the region {org.region}" if org.region else ""
        message = f"No {which}{where} takes new sandboxes now."
        return Unavailable(
            f"{message} An operator can see why in `stockade host ls`.", code="no_open_host", retry_after=5
        )

    async def _is_current(self, host: Host) -> bool:
        if not self._store.shared:
            return True
        return host.matches(await self._store.look_up(lambda session: session.get_one(HostRow, host.id)))

    async def _watch(self, host: Host, listener: Listener) -> None:
        while True:
            try:
                await self._listen(host, listener)
            except (StockadeError, TimeoutError) as error:
                if host.connected:
                    log.warning("a host has stopped answering", host=host.id, exc_info=error)
            except Exception:
                log.exception("a host's report could not be applied", host=host.id)
                await asyncio.sleep(1)
            host.connected = False
            await asyncio.sleep(RETRY_SECONDS)

    async def _listen(self, host: Host, listener: Listener) -> None:
        patience = min(self._settings.lost_after_seconds, 20)
        async with asyncio.timeout(patience) as silence:
            async for message in host.machines.Watch(host_pb2.WatchRequest(heartbeat_seconds=patience / 3)):
                silence.reschedule(None)
                first = message.HasField("inventory")
                info = message.inventory.host if first else message.host
                if info.id != host.id and not await self._meet(host, info.id):
                    return
                host.info, host.heard_at = info, now()
                await listener(host, message.inventory.sandboxes if first else message.changed)
                if not host.connected:
                    host.connected = True
                    async with self._news:
                        self._news.notify_all()
                silence.reschedule(asyncio.get_running_loop().time() + patience)

    async def _meet(self, host: Host, host_id: str) -> bool:
        """Enrol a configured host. One whose address pins a name cannot claim any other id."""
        addresses = host.addresses
        certified, pinned, _ = addresses.hostd.partition("@")
        if host_id != certified if pinned else addresses.hostd not in self._configured:
            log.error("another host answers at this host's address", host=host.id, found=host_id)
            await asyncio.sleep(10)
            return False
        async with self._store.change(lock="hosts") as change:
            replaced = select(HostRow).where(HostRow.hostd == addresses.hostd, HostRow.id != host_id)
            for old in await change.scalars(replaced.where(HostRow.state != HostState.REMOVED)):
                old.state = HostState.REMOVED
                change.record(HostRemoved.of(old), reason="replaced")
            if (row := await change.get(HostRow, host_id)) is None:
                change.add(row := HostRow(id=host_id, state=HostState.ACTIVE, region=""))
                change.record(HostAdded.of(row), reason="configured")
            row.hostd, row.snapshotd = addresses.hostd, addresses.snapshotd
            row.configured, row.heard_at = True, change.now
        await self.refresh()
        return host.id == host_id

    async def _until(self, condition: Callable[[], bool]) -> None:
        if not condition():
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS), self._news:
                    await self._news.wait_for(condition)
