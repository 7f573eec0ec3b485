"""Changing an org's named policies, its default and its ceiling."""

import asyncio
import re
from dataclasses import dataclass

from sqlalchemy import delete, func, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.egress.bindings import binding_of, stored
from stockade_gateway.egress.catalog import PolicyCatalog, settings_of
from stockade_gateway.egress.delivery import PolicyDelivery
from stockade_gateway.egress.drafts import draft_ceiling, draft_policy
from stockade_gateway.egress.events import (
    CeilingChanged,
    DefaultChanged,
    PolicyDeleted,
    PolicySaved,
)
from stockade_gateway.egress.mirrors import Mirrors, find_mirrors
from stockade_gateway.egress.model import (
    BUILT_IN,
    INLINE,
    PACKAGES,
    Approval,
    CeilingRequest,
    NewEntry,
    OrgEgress,
    Policy,
    PolicyRequest,
)
from stockade_gateway.egress.tables import OrgEgressRow, PolicyRow
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.secrets.vault import egress_lock
from stockade_services.errors import Conflict, Exhausted, InvalidArgument

MAX_POLICIES = 1000
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_RESERVED = {*BUILT_IN, INLINE, PACKAGES, "allow-list"}


@dataclass
class Policies:
    _store: Store
    _sandboxes: Catalog
    _delivery: PolicyDelivery
    _mirrors: asyncio.Future[Mirrors] | None = None

    async def mirrors(self) -> Mirrors:
        """Found when first needed, as asking the tools takes a second or two."""
        self._mirrors = self._mirrors or asyncio.ensure_future(asyncio.to_thread(find_mirrors))
        return await asyncio.shield(self._mirrors)

    async def settings(self, principal: Principal) -> OrgEgress:
        return settings_of(
            await self._store.look_up(lambda session: session.get(OrgEgressRow, principal.org_id))
        )

    async def latest(self, principal: Principal) -> list[Policy]:
        await self.provide(principal, PACKAGES)
        async with self._store.read() as session:
            saved = await PolicyCatalog(session, principal.org_id).versions()
        return [*BUILT_IN.values(), *{policy.name: policy for policy in saved}.values()]

    async def get(self, principal: Principal, reference: str) -> Policy:
        await self.provide(principal, reference)
        async with self._store.read() as session:
            return await PolicyCatalog(session, principal.org_id).get(reference)

    async def granted(self, principal: Principal, secrets: list[str]) -> list[str]:
        async with self._store.read() as session:
            return await PolicyCatalog(session, principal.org_id).granted(secrets, principal.grantee)

    async def versions(self, principal: Principal, name: str) -> list[Policy]:
        latest = await self.get(principal, name)
        async with self._store.read() as session:
            return await PolicyCatalog(session, principal.org_id).versions(latest.name) or [latest]

    async def provide(self, principal: Principal, reference: str) -> None:
        """Gives the org a new version of `packages` if it asks for it and the host's mirrors have changed."""
        if reference != PACKAGES:
            return
        wanted = (await self.mirrors()).destinations
        async with self._store.read() as session:
            known = await PolicyCatalog(session, principal.org_id).find(PACKAGES)
        if known is None or {approval.destination for approval in known.allow} != set(wanted):
            entries = [NewEntry(destination=destination, reason=why) for destination, why in wanted.items()]
            system = Principal.system(principal.org_id, principal.org_slug)
            await self._add_version(system, PACKAGES, PolicyRequest(allow=[*entries]))

    async def save(self, principal: Principal, name: str, request: PolicyRequest) -> Policy:
        """Makes the next version, unless nothing differs, and updates the sandboxes that follow it."""
        if not _NAME.fullmatch(name) or name in _RESERVED:
            raise InvalidArgument(
                "A policy's name is up to 63 lowercase letters, digits, hyphens and underscores, "
                f"and none of {', '.join(sorted(_RESERVED))}."
            )
        return await self._add_version(principal, name, request)

    async def delete(self, principal: Principal, name: str) -> None:
        if name in _RESERVED or "@" in name:
            raise InvalidArgument("A built-in policy, or a single version, cannot be deleted.")
        async with self._store.change(principal, lock=egress_lock(principal.org_id)) as change:
            catalog = PolicyCatalog(change, principal.org_id)
            await catalog.get(name)
            alive = await self._sandboxes.alive(change, org_id=principal.org_id)
            users = {f"sandbox {row.id}": binding_of(row.settings) for row in alive}
            users["the org's default"] = (await catalog.settings()).default_policy
            for user, binding in users.items():
                if isinstance(binding, str) and binding.partition("@")[0] == name:
                    raise Conflict(
                        f"{name} is the policy of {user}. Change that first.", code="policy_in_use"
                    )
            await catalog.delete(name)
            change.record(PolicyDeleted(name, policy=name, **await catalog.stance()))

    async def set_default(self, principal: Principal, reference: str) -> OrgEgress:
        """For sandboxes made from now on."""
        await self.provide(principal, reference)
        async with self._store.change(principal, lock=egress_lock(principal.org_id)) as change:
            catalog = PolicyCatalog(change, principal.org_id)
            await catalog.admit(await catalog.get(reference))
            (await catalog.settings_row()).default_policy = reference
            change.record(DefaultChanged(principal.org_id, **await catalog.stance()))
            return await catalog.settings()

    async def set_ceiling(self, operator: Principal, request: CeilingRequest) -> OrgEgress:
        """It holds for running sandboxes too. `operator` acts in the org."""
        async with self._store.change(operator, lock=egress_lock(operator.org_id)) as change:
            catalog = PolicyCatalog(change, operator.org_id)
            ceiling = draft_ceiling(operator, request, (await catalog.settings()).ceiling)
            (await catalog.settings_row()).ceiling = stored(ceiling)
            changed = CeilingChanged(
                operator.org_id,
                ceiling_allow=None if ceiling.allow is None else _recorded(ceiling.allow),
                private_ranges=_recorded(ceiling.private_ranges),
                limits=ceiling.limits.model_dump(),
                reason=request.reason,
                **await catalog.stance(),
            )
            change.record(changed)
            self._delivery.queue(change)
            settings = await catalog.settings()
        await self._delivery.deliver(operator, "ceiling_changed")
        return settings

    async def forget_org(self, principal: Principal) -> None:
        async with self._store.change(principal, lock=egress_lock(principal.org_id)) as change:
            for table in (PolicyRow, OrgEgressRow):
                await change.execute(delete(table).where(table.org_id == principal.org_id))

    async def _add_version(self, principal: Principal, name: str, request: PolicyRequest) -> Policy:
        ours = PolicyRow.org_id == principal.org_id
        async with self._store.change(principal, lock=egress_lock(principal.org_id)) as change:
            catalog = PolicyCatalog(change, principal.org_id)
            previous = await catalog.find(name)
            names = select(func.count(PolicyRow.name.distinct())).where(ours, PolicyRow.deleted_at.is_(None))
            if previous is None and (await change.scalar(names) or 0) >= MAX_POLICIES:
                raise Exhausted(f"An org can have {MAX_POLICIES} egress policies. Delete one first.")
            # Counting deleted versions too keeps each name@version in the log unambiguous.
            last = await change.scalar(
                select(func.max(PolicyRow.version)).where(ours, PolicyRow.name == name)
            )
            policy = draft_policy(
                principal, name, (last or 0) + 1, request, previous.allow if previous else ()
            )
            if name != PACKAGES:
                await catalog.admit(policy)
            if previous and previous.same_as(policy):
                return previous
            document = policy.model_dump(mode="json")
            change.add(
                PolicyRow(org_id=principal.org_id, name=name, version=policy.version, document=document)
            )
            details = {key: document[key] for key in ("mode", "secrets", "limits")} | await catalog.stance()
            allow = _recorded(policy.allow)
            change.record(
                PolicySaved(name, policy=name, policy_version=policy.version, allow=allow, **details)
            )
            self._delivery.queue(change)
        await self._delivery.deliver(principal, "policy_saved")
        return policy


def _recorded(approvals: list[Approval]) -> list[dict[str, object]]:
    return [approval.model_dump(exclude={"approved_at"}) for approval in approvals]
