"""Orgs: the tenants."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field
from sqlalchemy import bindparam, or_, select

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import MintedKey, add_key, mint, revoke_keys
from stockade_gateway.identity.events import OrgChanged, OrgCreated
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.tables import KeyRow, OrgRow
from stockade_services.errors import AlreadyExists, NotFound
from stockade_services.ids import new_id

LONGEST_TTL_SECONDS = 366 * 86_400
Amount = Annotated[int, Field(ge=0, le=1 << 40, strict=True)]
Region = Annotated[str, Field(pattern=r"^([a-z0-9][a-z0-9-]{0,62})?$")]


class OrgLimits(Body):
    """What is left out stays as it is."""

    max_ttl_seconds: Annotated[int, Field(ge=1, le=LONGEST_TTL_SECONDS, strict=True)] | None = None
    max_sandboxes: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] | None = None
    max_vcpus: Amount | None = Field(None, description="Of all its sandboxes that are on a host.")
    max_memory_mb: Amount | None = Field(None, description="Of all its sandboxes that are on a host.")
    max_disk_mb: Amount | None = Field(None, description="The sizes of all its disks and volumes.")
    max_stored_mb: Amount | None = Field(None, description="Its snapshots, volumes, images and backups.")
    allow_persistent: Annotated[bool, Field(strict=True)] | None = None
    requests_per_second: Annotated[float, Field(ge=0.1, le=1_000_000, strict=True)] | None = None
    region: Region | None = Field(None, description="Its machines start only there. Empty for anywhere.")


class NewOrg(OrgLimits):
    name: str = Field(min_length=1, max_length=100)


def _slug(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9]+", "-", letters)[:63].strip("-") or new_id("org-")[:12]


def _limits(org: OrgInfo) -> dict[str, object]:
    return {name: getattr(org, name) for name in OrgLimits.model_fields}


_NAMED = select(OrgRow).where(or_(OrgRow.id == bindparam("name"), OrgRow.slug == bindparam("name")))


@dataclass
class Orgs:
    _store: Store
    _settings: GatewaySettings
    _slugs: dict[str, str] = field(default_factory=dict)

    async def create(self, operator: Principal, request: NewOrg) -> tuple[OrgInfo, MintedKey]:
        async with self._store.change(operator, lock="orgs") as change:
            return await self.add(change, request)

    async def add(self, change: Change, request: NewOrg) -> tuple[OrgInfo, MintedKey]:
        """An org and its first key."""
        defaults = self._settings.model_dump(include=set(OrgLimits.model_fields))
        defaults |= {"allow_persistent": False, "region": ""}
        org = OrgRow(
            id=new_id("org_"),
            slug=_slug(request.name),
            name=request.name,
            created_at=change.now,
            **defaults | request.model_dump(exclude={"name"}, exclude_none=True),
        )
        if await change.scalar(select(OrgRow.id).where(OrgRow.slug == org.slug)):
            raise AlreadyExists(f"An org is or was called '{org.slug}'. Choose another name.")
        change.add(org)
        await change.flush()
        inside = change.actor.in_org(org.id, org.slug)
        for by in (change.actor, inside):
            change.record(OrgCreated(org.id, slug=org.slug, limits=_limits(org)), by=by)
        key = mint(change.actor, "first", Scope, org_id=org.id)
        await add_key(change, inside, key.row)
        return org, key

    async def get(self, id_or_slug: str, *, terminated: bool = False) -> OrgInfo:
        """A terminated org is found only when `terminated` allows it."""
        org = await self._store.look_up(lambda session: session.scalar(_NAMED, {"name": id_or_slug}))
        if org is None or (org.terminated_at and not terminated):
            raise NotFound("There is no such org. `stockade org ls` shows them.", code="org_not_found")
        return org

    async def within(self, change: Change, org_id: str) -> OrgInfo:
        """As that change sees it."""
        return await change.get_one(OrgRow, org_id)

    async def all(self, *, terminated: bool = False) -> Sequence[OrgInfo]:
        query = select(OrgRow).order_by(OrgRow.created_at, OrgRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query if terminated else query.filter_by(terminated_at=None))).all()

    async def system(self, org_id: str, change: Change | None = None) -> Principal:
        """The gateway acting by itself in an org, or on the platform. Pass any change that is open."""
        if org_id and org_id not in self._slugs:
            org = await (self.within(change, org_id) if change else self.get(org_id, terminated=True))
            self._slugs[org_id] = org.slug
        return Principal.system(org_id, self._slugs.get(org_id, ""))

    async def change(self, operator: Principal, id_or_slug: str, limits: OrgLimits) -> OrgInfo:
        found = await self.get(id_or_slug)
        async with self._store.change(operator.in_org(found.id, found.slug)) as change:
            org = await change.get_one(OrgRow, found.id, with_for_update=True)
            previous = _limits(org)
            for name, value in limits.model_dump(exclude_none=True).items():
                setattr(org, name, value)
            if _limits(org) != previous:
                change.record(OrgChanged(org.id, limits=_limits(org), previous=previous))
        return org

    async def shut_out(self, change: Change, org_id: str) -> bool:
        """Mark it terminated and revoke its keys. False if it was terminated already."""
        org = await change.get_one(OrgRow, org_id)
        if org.terminated_at:
            return False
        org.terminated_at = change.now
        await revoke_keys(change, KeyRow.org_id == org_id, "org_terminated")
        return True
