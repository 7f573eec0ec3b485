"""Keeps what netd enforces on each sandbox equal to what its policy and its org's ceiling now say.

The request that makes a change delivers it before it answers. A job that commits with the change delivers
whatever that request could not.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from weakref import WeakValueDictionary

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.egress.bindings import (
    APPLIED,
    BINDING,
    GRANTEE,
    Applied,
    applied_of,
    binding_of,
    stored,
)
from stockade_gateway.egress.catalog import PolicyCatalog, Resolved
from stockade_gateway.egress.events import EgressChanged
from stockade_gateway.egress.model import Policy
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.secrets.injection import Injection
from stockade_gateway.secrets.own import OWN_SECRETS, own_secrets
from stockade_protos.host.v1.host_pb2 import SetEgressRequest
from stockade_protos.net.v1 import policy_pb2
from stockade_services.errors import StockadeError
from stockade_services.logs import get_logger

_PUSHES_AT_ONCE = 16
_HEAD_START = timedelta(seconds=2)
"""For the request, so that the log names its actor."""
log = get_logger()


class DeliverOrgEgress(Job, name="deliver_org_egress"):
    org_id: str


class DeliverEgress(Job, name="deliver_egress"):
    sandbox_id: str


@dataclass
class PolicyDelivery:
    _store: Store
    _orgs: Orgs
    _hosts: Hosts
    _catalog: Catalog
    _sandboxes: Sandboxes
    _injection: Injection
    _turns: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def queue(self, change: Change) -> None:
        """For a change that could alter what the running sandboxes of the actor's org may reach."""
        change.enqueue(DeliverOrgEgress(org_id=change.actor.org_id), at=change.now + _HEAD_START)

    async def deliver(self, principal: Principal, cause: str) -> None:
        """To all of an org's sandboxes that can be told now."""
        turns = asyncio.Semaphore(_PUSHES_AT_ONCE)

        async def attempt(sandbox_id: str) -> None:
            try:
                async with turns:
                    await self.apply(principal, sandbox_id, cause)
            except StockadeError as error:
                log.warning("an egress policy is not yet in force", sandbox_id=sandbox_id, code=error.code)

        await asyncio.gather(*map(attempt, await self._stale(principal.org_id)))

    async def run_for_org(self, job: DeliverOrgEgress) -> None:
        stale = await self._stale(job.org_id)
        async with self._store.change() as change:
            for sandbox_id in stale:
                change.enqueue(DeliverEgress(sandbox_id=sandbox_id), org_id=job.org_id)

    async def run(self, job: DeliverEgress) -> None:
        if org_id := await self._catalog.owner_of(job.sandbox_id):
            await self.apply(await self._orgs.system(org_id), job.sandbox_id, "catch_up")

    async def assign(
        self,
        principal: Principal,
        sandbox_id: str,
        cause: str,
        binding: str | Policy | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        """Records what a sandbox is to have, by a new binding or by the one that it has."""
        async with self._store.change(principal, lock=f"egress of {sandbox_id}") as change:
            for row in await self._catalog.alive(change, id=sandbox_id):
                grantee = principal.grantee if binding else row.settings.get(GRANTEE)
                for name, value in {**(settings or {}), GRANTEE: grantee}.items():
                    await self._sandboxes.remember(change, row.id, name, value)
                policies, applied = PolicyCatalog(change, row.org_id), applied_of(row.settings)
                before = binding_of(row.settings)
                resolved = await policies.resolve_binding(after := binding or before, grantee)
                resolved = resolved.with_own(own_secrets(row.org_id, row.settings))
                if after == before and applied.fingerprint == resolved.fingerprint:
                    return
                await self._sandboxes.remember(change, row.id, BINDING, stored(after))
                leaving = {*applied.leaving, *applied.effective.secrets} if row.host_id else ()
                pending = Applied.of(resolved, in_force=False, leaving=leaving)
                await self._sandboxes.remember(change, row.id, APPLIED, pending)
                details = resolved.details(after) | await policies.stance()
                change.record(EgressChanged(row.id, previous=applied.effective.label, cause=cause, **details))
                change.enqueue(DeliverEgress(sandbox_id=row.id), at=change.now + _HEAD_START)

    async def apply(self, principal: Principal, sandbox_id: str, cause: str) -> int:
        """Brings one sandbox up to date, and returns how many connections that cut."""
        cut, pushed = 0, ""
        async with self._turns.setdefault(sandbox_id, asyncio.Lock()):
            # Reading again after each push means that, of two gateways that race, the later one wins.
            while (row := await self._catalog.row(sandbox_id)) and not row.ended:
                applied, resolved = applied_of(row.settings), await self._resolve(row)
                if applied.fingerprint != resolved.fingerprint:
                    await self.assign(principal, row.id, cause)
                elif row.host_id is None or (applied.in_force and pushed in ("", resolved.fingerprint)):
                    break  # One that has no host gets it when it wakes.
                else:
                    cut += await self._push(principal, row, resolved)
                    pushed = resolved.fingerprint
        return cut

    async def message(self, org_id: str, resolved: Resolved) -> policy_pb2.EgressPolicy:
        """What netd is told. It holds the secrets' values."""
        effective = resolved.effective
        return policy_pb2.EgressPolicy(
            label=effective.label,
            name=effective.policy,
            version=effective.version,
            mode=policy_pb2.EgressMode.Value(f"EGRESS_MODE_{effective.mode.name}"),
            allow=[policy_pb2.AllowEntry(destination=destination) for destination in effective.allow],
            private_ranges=effective.private_ranges,
            limits=policy_pb2.Limits(**effective.limits.model_dump()),
            credentials=await self._injection.credentials(org_id, resolved.secrets),
        )

    async def _resolve(self, row: SandboxInfo) -> Resolved:
        async with self._store.read() as session:
            catalog = PolicyCatalog(session, row.org_id)
            resolved = await catalog.resolve_binding(binding_of(row.settings), row.settings.get(GRANTEE))
        return resolved.with_own(own_secrets(row.org_id, row.settings))

    async def _stale(self, org_id: str) -> list[str]:
        stale, wanted = [], {}
        for row in await self._catalog.alive(org_id=org_id):
            key = str([row.settings.get(name) for name in (BINDING, GRANTEE, OWN_SECRETS)])
            applied = applied_of(row.settings)
            if key not in wanted:
                wanted[key] = (await self._resolve(row)).fingerprint
            if applied.fingerprint != wanted[key] or (row.host_id and not applied.in_force):
                stale.append(row.id)
        return stale

    async def _push(self, principal: Principal, row: SandboxInfo, resolved: Resolved) -> int:
        host, policy = self._hosts.get(row.host_id), await self.message(row.org_id, resolved)
        reply = await host.machines.SetEgress(
            SetEgressRequest(caller=principal.caller, sandbox_id=row.id, policy=policy)
        )
        if resolved.secrets:
            await self._injection.install_authority(principal, host, row.id)
        async with self._store.change(lock=f"egress of {row.id}") as change:
            for latest in await self._catalog.alive(change, id=row.id):
                if applied_of(latest.settings).fingerprint == resolved.fingerprint:
                    await self._sandboxes.remember(change, row.id, APPLIED, Applied.of(resolved))
        return reply.connections_cut
