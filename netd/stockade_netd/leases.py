"""The host's leases: granting, changing, releasing, and adopting them after a restart."""

import asyncio
import re
from collections.abc import Iterator
from ipaddress import IPv4Address
from weakref import WeakValueDictionary

from stockade_netd import namespaces, rulesets
from stockade_netd.drift import drift_events
from stockade_netd.firewall import Firewall
from stockade_netd.lease import Lease
from stockade_netd.lease_store import LeaseStore, StoredLease
from stockade_netd.policy import Policy, parse_policy
from stockade_netd.pool import Pool
from stockade_netd.settings import Settings
from stockade_netd.topology import Topology
from stockade_protos.net.v1.net_pb2 import Counters, LeaseRequest
from stockade_protos.net.v1.policy_pb2 import EgressPolicy
from stockade_services.config import ConfigError
from stockade_services.errors import Conflict, InvalidArgument, NotFound
from stockade_services.fixed_rules import FixedRules
from stockade_services.logs import get_logger
from stockade_services.outbox import Outbox

_SANDBOX_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
log = get_logger()


class Leases:
    """Its changes must not be cancelled midway; the servicer sees to that."""

    def __init__(
        self, settings: Settings, topology: Topology, store: LeaseStore, rules: FixedRules, outbox: Outbox
    ) -> None:
        self._settings = settings
        self._topology = topology
        self._store = store
        self._rules = rules
        self._outbox = outbox
        self._by_id: dict[str, Lease] = {}
        self._by_address: dict[IPv4Address, Lease] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._noted = asyncio.Event()
        self.pool = Pool(topology, settings.pool_size, lambda: _ruleset(self._parse(EgressPolicy())))

    def __iter__(self) -> Iterator[Lease]:
        return iter(list(self._by_id.values()))

    def at(self, address: str) -> Lease | None:
        """The lease whose traffic reaches the hub from this source."""
        return self._by_address.get(IPv4Address(address))

    async def adopt(self) -> None:
        """Takes over the leases of an earlier netd, and destroys the slots that it had not leased."""
        unleased = self._topology.found()
        for sandbox_id, stored in list(self._store.load()):
            if stored.subnet != str(self._settings.subnet):
                raise ConfigError(f"Sandboxes still use netd's subnet {stored.subnet}. Delete them first.")
            slot = self._topology.slot(stored.slot)
            if not namespaces.exists(slot.path):
                self._store.remove(sandbox_id)
                continue
            unleased.remove(slot.number)
            self.pool.reserve(slot.number)
            request = LeaseRequest.FromString(stored.request)
            firewall = Firewall(slot.path, stored.digest)
            lease = Lease(
                sandbox_id, request, self._parse(request.policy), slot, firewall, self._settings, self._noted
            )
            if not await self._repair(lease):
                await lease.enforce(lease.policy)  # The settings, or netd itself, may have changed.
            self._add(lease)
        for number in unleased:
            await self.pool.destroy(self._topology.slot(number))

    async def grant(self, request: LeaseRequest) -> Lease:
        _check_id(request.sandbox_id)
        async with self._turn(request.sandbox_id):
            if known := self._by_id.get(request.sandbox_id):
                return known
            policy = self._parse(request.policy)
            ready = await self.pool.take()
            lease = None
            try:
                lease = Lease(
                    request.sandbox_id,
                    request,
                    policy,
                    ready.slot,
                    ready.firewall,
                    self._settings,
                    self._noted,
                )
                if not await self._repair(lease) and _ruleset(policy) != ready.firewall.ruleset:
                    await lease.enforce(policy)
                self._add(lease)
            except Exception:
                if lease:
                    await lease.close()
                await self.pool.destroy(ready.slot, ready.firewall)
                raise
            return lease

    async def assign(self, machine_id: str, request: LeaseRequest) -> None:
        _check_id(request.sandbox_id)
        async with self._turn(machine_id):
            lease = self._leased(machine_id)
            if lease.request.sandbox_id == request.sandbox_id:
                return
            if lease.request.caller.tenant.org_id or lease.request.sandbox_id != machine_id:
                raise Conflict(f"The network slot of {machine_id} is in use already.", code="lease_assigned")
            policy = self._parse(request.policy)
            async with lease.lock:
                await self._repair(lease)
                await lease.assign(request, policy)
                self._save(lease)

    async def set_policy(self, sandbox_id: str, message: EgressPolicy) -> int:
        async with self._turn(sandbox_id):
            lease, policy = self._leased(sandbox_id), self._parse(message)
            async with lease.lock:
                await self._repair(lease)  # So that the new table does not paper over a change unrecorded.
                cut = await lease.enforce(policy)
                lease.request.policy.CopyFrom(message)
                self._save(lease)
            return cut

    async def release(self, sandbox_id: str) -> Counters | None:
        async with self._turn(sandbox_id):
            lease = self._by_id.get(sandbox_id)
            if lease is None:
                return None
            counters = self.counters([sandbox_id]).get(sandbox_id)
            del self._by_id[sandbox_id], self._by_address[lease.slot.address]
            await lease.close()
            async with lease.lock:
                await self.pool.destroy(lease.slot, lease.firewall)
            self._store.remove(sandbox_id)
            if events := lease.records.take():
                await self._outbox.post(*events)
            return counters

    def counters(self, sandbox_ids: list[str]) -> dict[str, Counters]:
        readings, found = self._topology.counters(), {}
        for sandbox_id in sandbox_ids or self._by_id:
            if (lease := self._by_id.get(sandbox_id)) and lease.slot.link in readings:
                found[sandbox_id] = readings[lease.slot.link]
                found[sandbox_id].open_connections = len(lease.connections)
        return found

    async def await_records(self) -> None:
        """Posts what is due, and then waits for as long as no lease has anything to record."""
        await self.post_records()
        if not any(lease.records.pending for lease in self):
            self._noted.clear()
            await self._noted.wait()

    async def post_records(self) -> None:
        if events := [event for lease in self for event in lease.records.take()]:
            await self._outbox.post(*events)

    async def repair_drift(self) -> None:
        for lease in self:
            try:
                async with lease.lock:
                    if not lease.closed and await self._repair(lease) and not lease.closed:
                        self._save(lease)
            except OSError:
                log.exception("a firewall cannot be checked", sandbox_id=lease.request.sandbox_id)

    async def stop(self) -> None:
        """Leaves every slot as it is, for the next netd."""
        for lease in self:
            await lease.close()
        await self.post_records()

    async def _repair(self, lease: Lease) -> bool:
        if not await lease.firewall.has_drifted():
            return False
        await lease.enforce(lease.policy)
        request = lease.request
        resource = ("sandbox", request.sandbox_id)
        await self._outbox.post(*drift_events(resource, request.caller.tenant, request.host_id))
        return True

    def _leased(self, sandbox_id: str) -> Lease:
        if lease := self._by_id.get(sandbox_id):
            return lease
        raise NotFound(f"Sandbox {sandbox_id} has no network on this host.", code="lease_not_found")

    def _add(self, lease: Lease) -> None:
        self._save(lease)
        self._by_id[lease.id] = self._by_address[lease.slot.address] = lease

    def _save(self, lease: Lease) -> None:
        stored = StoredLease(
            slot=lease.slot.number,
            subnet=str(self._settings.subnet),
            request=lease.request.SerializeToString(),
            digest=lease.firewall.digest,
        )
        self._store.save(lease.id, stored)

    def _parse(self, message: EgressPolicy) -> Policy:
        return parse_policy(message, self._settings, self._rules)

    def _turn(self, sandbox_id: str) -> asyncio.Lock:
        return self._turns.setdefault(sandbox_id, asyncio.Lock())


def _check_id(sandbox_id: str) -> None:
    if not _SANDBOX_ID.fullmatch(sandbox_id):
        raise InvalidArgument("A sandbox id is 1 to 128 letters, digits, hyphens and underscores.")


def _ruleset(policy: Policy) -> str:
    return rulesets.slot_ruleset(policy.rules, policy.fixed)
