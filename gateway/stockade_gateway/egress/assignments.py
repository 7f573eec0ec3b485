"""Keeps what netd enforces on each sandbox equal to what its policy and its org's ceiling now say.

A sandbox's settings hold its binding, which only a caller changes, and what was last applied. A change
is committed before it is pushed, so one that a host misses is pushed again by `catch_up`.
"""

import asyncio
from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel
from sqlalchemy import select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.egress.catalog import Catalog, Resolved
from stockade_gateway.egress.models import DENY_ALL, Effective, Policy
from stockade_gateway.egress.tables import OrgEgressRow
from stockade_gateway.gateway import Gateway
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import ALIVE, Status
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.secrets.injection import Injection
from stockade_protos.host.v1.host_pb2 import SetEgressRequest
from stockade_protos.net.v1 import policy_pb2
from stockade_services.errors import StockadeError, Unavailable
from stockade_services.logs import get_logger

BINDING, APPLIED = "egress", "egress_applied"
_PUSHES_AT_ONCE = 16
log = get_logger()


class Applied(BaseModel):
    effective: Effective = Effective(policy=DENY_ALL.name, version=DENY_ALL.version, mode=DENY_ALL.mode)
    fingerprint: str = ""
    in_force: bool = True
    """False from when a change is recorded until the host has confirmed it."""


def binding_of(settings: Mapping[str, Any]) -> str | Policy:
    binding = settings.get(BINDING, DENY_ALL.name)
    return binding if isinstance(binding, str) else Policy.model_validate(binding)


def applied_of(settings: Mapping[str, Any]) -> Applied:
    return Applied.model_validate(settings.get(APPLIED, {}))


async def resolve_binding(catalog: Catalog, binding: str | Policy) -> Resolved:
    """A snapshot can outlive its policy, and then wakes with nothing allowed."""
    policy = (await catalog.find(binding) or DENY_ALL) if isinstance(binding, str) else binding
    return await catalog.resolve(policy, (await catalog.settings()).ceiling)


def event_details(effective: Effective) -> dict[str, object]:
    return {
        "egress_policy": effective.label,
        "policy": effective.policy,
        "policy_version": effective.version,
        "mode": effective.mode,
        "allow": effective.allow,
        "secrets": effective.secrets,
    }


class Assignments:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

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
            credentials=await self._gateway.use(Injection).credentials(org_id, resolved.secrets),
        )

    async def apply(self, principal: Principal, sandbox_id: str, cause: str) -> int:
        """Brings one sandbox up to date, and returns how many connections that cut."""
        cut, pushed = 0, ""
        async with self._turns.setdefault(sandbox_id, asyncio.Lock()):
            # Reading again after each push means that, of two gateways that race, the later one wins.
            while True:
                async with self._gateway.read() as session:
                    row = await session.get_one(SandboxRow, sandbox_id)
                    catalog, applied = Catalog(session, row.org_id), applied_of(row.settings)
                    resolved = await resolve_binding(catalog, binding_of(row.settings))
                    stance = await catalog.stance()
                current = applied.fingerprint == resolved.fingerprint
                if row.ended or (current and applied.in_force and pushed in ("", resolved.fingerprint)):
                    return cut
                if not current:
                    details = {"previous": applied.effective.label, "cause": cause, **stance}
                    await self._gateway.post(
                        principal,
                        "sandbox.egress_changed",
                        action="sandbox.change_egress",
                        resource=("sandbox", row.id),
                        details=event_details(resolved.effective) | details,
                    )
                    await self._remember(row, resolved, in_force=False)
                if row.status == Status.HIBERNATED and row.host_id is None:
                    return cut  # Waking applies it.
                cut += await self._push(principal, row, resolved)
                await self._remember(row, resolved, in_force=True)
                pushed = resolved.fingerprint

    async def spread(self, principal: Principal, cause: str) -> None:
        """Applies a change to all of an org's sandboxes. Those that cannot be told now are told later."""
        org_id, turns = principal.org_id, asyncio.Semaphore(_PUSHES_AT_ONCE)
        async with self._gateway.read() as session:
            catalog = Catalog(session, org_id)
            revision = (await catalog.settings()).revision
            alive = select(SandboxRow.id, SandboxRow.settings, SandboxRow.host_id)
            rows = await session.execute(
                alive.where(SandboxRow.org_id == org_id, SandboxRow.status.in_(ALIVE))
            )
            stale, wanted = [], {}
            for sandbox_id, settings, host_id in rows.all():
                key, applied = str(settings.get(BINDING)), applied_of(settings)
                if key not in wanted:
                    wanted[key] = (await resolve_binding(catalog, binding_of(settings))).fingerprint
                if applied.fingerprint != wanted[key] or (host_id and not applied.in_force):
                    stale.append(sandbox_id)

        async def succeeds(sandbox_id: str) -> bool:
            try:
                async with turns:
                    await self.apply(principal, sandbox_id, cause)
            except StockadeError as error:
                log.warning("an egress policy is not yet in force", sandbox_id=sandbox_id, code=error.code)
                return False
            return True

        if all(await asyncio.gather(*map(succeeds, stale))):
            async with self._gateway.write() as session:
                settled = update(OrgEgressRow).values(settled_revision=revision)
                await session.execute(settled.where(OrgEgressRow.org_id == org_id))

    async def catch_up(self) -> None:
        behind = select(OrgRow.id, OrgRow.slug).join(OrgEgressRow, OrgEgressRow.org_id == OrgRow.id)
        async with self._gateway.read() as session:
            orgs = (
                await session.execute(behind.where(OrgEgressRow.revision != OrgEgressRow.settled_revision))
            ).all()
        for org_id, slug in orgs:
            await self.spread(Principal.system(org_id, slug), "catch_up")

    async def _push(self, principal: Principal, row: SandboxRow, resolved: Resolved) -> int:
        if row.host_id is None:
            raise Unavailable(f"Sandbox {row.id} is still starting.", code="sandbox_starting", retry_after=1)
        host = self._gateway.use(Hosts).get(row.host_id)
        policy = await self.message(row.org_id, resolved)
        reply = await host.machines.SetEgress(
            SetEgressRequest(caller=principal.caller, sandbox_id=row.id, policy=policy)
        )
        if resolved.secrets:
            await self._gateway.use(Injection).install_authority(principal, host, row.id)
        return reply.connections_cut

    async def _remember(self, row: SandboxRow, resolved: Resolved, *, in_force: bool) -> None:
        applied = Applied(effective=resolved.effective, fingerprint=resolved.fingerprint, in_force=in_force)
        async with self._gateway.write() as change:
            await self._gateway.use(Sandboxes).remember(
                change, row.id, APPLIED, applied.model_dump(mode="json")
            )
