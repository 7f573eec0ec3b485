"""Listing, giving and removing grants, and doing so again after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Protocol

from pydantic import Field
from sqlalchemy import func, select

from stockade_gateway.core.bodies import Body, View
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.replay import REASON, Handler, Logged, Replayer
from stockade_gateway.core.store import Store
from stockade_gateway.grants.directory import Directory
from stockade_gateway.grants.rows import EVERYONE, give, grant_id, take
from stockade_gateway.grants.tables import AccessGrantRow
from stockade_services.errors import Exhausted, NotFound

MAX_PER_RESOURCE = 5000
UPGRADE = "upgrade"

Name = Annotated[str, Field(min_length=1, max_length=400)]


class NewAccessGrant(Body):
    resource: Name = Field(description="`secret:NAME`, `database:ID`, or `app:` and its name or id.")
    grantee: Name = Field(description="`key:`, `person:` or `workload:` and its name or id, or `everyone`.")


class GrantFilter(Body):
    resource: Name | None = None
    grantee: Name | None = None


class AccessGrant(View):
    id: str
    resource: str
    grantee: str
    grantee_name: str
    created_at: datetime


class Delivery(Protocol):
    """Tells an org's running sandboxes of a change: by a job that commits with it, and at once."""

    def queue(self, change: Change) -> None: ...

    async def deliver(self, principal: Principal, cause: str) -> None: ...


@dataclass
class AccessGrants(Replayer):
    _store: Store
    _directory: Directory
    _delivery: Delivery

    async def find(self, principal: Principal, wanted: GrantFilter) -> list[AccessGrant]:
        """With the scope `admin` or `audit`, the org's. Otherwise those that the principal has."""
        query = select(AccessGrantRow).filter_by(org_id=principal.org_id)
        if not principal.scopes & {Scope.ADMIN, Scope.AUDIT}:
            query = query.where(AccessGrantRow.grantee.in_((principal.grantee, EVERYONE)))
        async with self._store.read() as session:
            if wanted.resource:
                resource = await self._directory.resource(session, principal.org_id, wanted.resource)
                query = query.filter_by(resource=resource)
            rows = await session.scalars(query.order_by(AccessGrantRow.resource, AccessGrantRow.grantee))
            # By what is stored, since the grant of a key that has been revoked must be found too.
            return [
                AccessGrant.model_validate(row)
                for row in rows
                if wanted.grantee
                in (None, row.grantee, f"{row.grantee.partition(':')[0]}:{row.grantee_name}")
            ]

    async def add(self, admin: Principal, request: NewAccessGrant) -> AccessGrant:
        """A repeat is harmless."""
        async with self._store.change(admin) as change:
            resource = await self._directory.resource(change, admin.org_id, request.resource)
            grantee, name = await self._directory.grantee(change, admin.org_id, request.grantee)
            others = select(func.count(AccessGrantRow.id)).filter_by(org_id=admin.org_id, resource=resource)
            if await give(change, resource, grantee, name):
                if (await change.execute(others)).scalar_one() > MAX_PER_RESOURCE:
                    raise Exhausted(f"A resource can have {MAX_PER_RESOURCE} grants. Remove some first.")
                self._delivery.queue(change)
            row = await change.get_one(AccessGrantRow, grant_id(admin.org_id, resource, grantee))
        await self._delivery.deliver(admin, "grant_changed")
        return AccessGrant.model_validate(row)

    async def remove(self, admin: Principal, wanted: str) -> None:
        """Sandboxes that had a secret by this grant stop using it before this returns."""
        async with self._store.change(admin) as change:
            if "\0" in wanted or not await take(change, "", id=wanted):
                raise NotFound(
                    "There is no such grant. `stockade grant ls` shows them.", code="grant_not_found"
                )
            self._delivery.queue(change)
        await self._delivery.deliver(admin, "grant_changed")

    async def forget_org(self, principal: Principal) -> None:
        async with self._store.change(principal) as change:
            await take(change, "org_terminated")

    def handlers(self) -> Mapping[str, Handler]:
        return {"grant.added": self._replay, "grant.removed": self._replay}

    async def _replay(self, system: Principal, event: Logged) -> bool:
        # Restoring a backup from before there were grants upgrades it again, after the removals in the log.
        if event["outcome"]["reason"] in (UPGRADE, REASON):
            return False
        resource, grantee, name = (event["details"][one] for one in ("resource", "grantee", "grantee_name"))
        async with self._store.change(system) as change:
            self._delivery.queue(change)
            if event["event"] == "grant.removed":
                return bool(await take(change, REASON, resource=resource, grantee=grantee))
            exists = await self._directory.exists(change, system.org_id, resource)
            return exists and await give(change, resource, grantee, name, REASON)
