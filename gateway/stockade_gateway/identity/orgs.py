"""Orgs: the tenants."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from sqlalchemy import or_, select

from stockade_gateway.gateway import Gateway
from stockade_gateway.http.bodies import Body
from stockade_gateway.identity.api_keys import ApiKeys, MintedKey, mint
from stockade_gateway.identity.principal import Principal, Scope
from stockade_gateway.identity.tables import OrgRow
from stockade_gateway.tables import now
from stockade_services.errors import AlreadyExists, NotFound
from stockade_services.ids import new_id

LONGEST_TTL_SECONDS = 366 * 86_400
Region = Annotated[str, Field(pattern=r"^([a-z0-9][a-z0-9-]{0,62})?$")]


class OrgLimits(Body):
    """What is left out stays as it is."""

    max_ttl_seconds: Annotated[int, Field(ge=1, le=LONGEST_TTL_SECONDS, strict=True)] | None = None
    max_sandboxes: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] | None = None
    allow_persistent: Annotated[bool, Field(strict=True)] | None = None
    requests_per_second: Annotated[float, Field(ge=0.1, le=1_000_000, strict=True)] | None = None
    region: Region | None = Field(None, description="Its machines start only there. Empty for anywhere.")


class NewOrg(OrgLimits):
    name: str = Field(min_length=1, max_length=100)


def _slug(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9]+", "-", letters)[:63].strip("-") or new_id("org-")[:12]


def _limits(org: OrgRow) -> dict[str, object]:
    return {name: getattr(org, name) for name in OrgLimits.model_fields}


class Orgs:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def draft(self, operator: Principal, request: NewOrg) -> tuple[OrgRow, MintedKey]:
        """An org and its first key, not yet stored."""
        settings = self._gateway.settings
        org = OrgRow(
            id=new_id("org_"),
            slug=_slug(request.name),
            name=request.name,
            max_ttl_seconds=request.max_ttl_seconds or settings.max_ttl_seconds,
            max_sandboxes=settings.max_sandboxes if request.max_sandboxes is None else request.max_sandboxes,
            allow_persistent=bool(request.allow_persistent),
            requests_per_second=request.requests_per_second or settings.requests_per_second,
            region=request.region or "",
            created_at=now(),
        )
        return org, mint(operator, "first", Scope, org_id=org.id)

    async def create(self, operator: Principal, request: NewOrg) -> tuple[OrgRow, MintedKey]:
        org, key = self.draft(operator, request)
        async with self._gateway.write(lock="orgs") as session:
            if await session.scalar(select(OrgRow.id).where(OrgRow.slug == org.slug)):
                raise AlreadyExists(f"An org is or was called '{org.slug}'. Choose another name.")
            session.add(org)
            await session.flush()
            session.add(key.row)
        await self.announce(operator, org, key)
        return org, key

    async def announce(self, operator: Principal, org: OrgRow, key: MintedKey) -> None:
        inside = operator.in_org(org.id, org.slug)
        details = {"slug": org.slug, **_limits(org)}
        for log in (operator, inside):
            await self._gateway.post(log, "org.created", resource=("org", org.id), details=details)
        await self._gateway.use(ApiKeys).announce(inside, key.row)

    async def get(self, id_or_slug: str, *, terminated: bool = False) -> OrgRow:
        """A terminated org is found only when `terminated` allows it."""
        query = select(OrgRow).where(or_(OrgRow.id == id_or_slug, OrgRow.slug == id_or_slug))
        org = await self._gateway.look_up(lambda session: session.scalar(query))
        if org is None or (org.terminated_at and not terminated):
            raise NotFound("There is no such org. `stockade org ls` shows them.", code="org_not_found")
        return org

    async def all(self) -> Sequence[OrgRow]:
        query = select(OrgRow).where(OrgRow.terminated_at.is_(None)).order_by(OrgRow.created_at, OrgRow.id)
        async with self._gateway.read() as session:
            return (await session.scalars(query)).all()

    async def system(self, org_id: str) -> Principal:
        """The gateway acting by itself in an org."""
        org = await self.get(org_id, terminated=True)
        return Principal.system(org.id, org.slug)

    async def change(self, operator: Principal, id_or_slug: str, limits: OrgLimits) -> OrgRow:
        org_id = (await self.get(id_or_slug)).id
        async with self._gateway.write() as session:
            org = await session.get_one(OrgRow, org_id, with_for_update=True)
            previous = _limits(org)
            for name, value in limits.model_dump(exclude_none=True).items():
                setattr(org, name, value)
        if _limits(org) != previous:
            await self._gateway.post(
                operator.in_org(org.id, org.slug),
                "org.changed",
                resource=("org", org.id),
                details={**_limits(org), "previous": previous},
            )
        return org
