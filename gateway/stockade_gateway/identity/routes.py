"""/v1/me, /v1/keys, /v1/orgs and /v1/operators."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body, View
from stockade_gateway.core.principal import Authentication, Scope
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.api_keys import MAX_DAYS, MAX_NAME, ApiKeys, MintedKey
from stockade_gateway.identity.dependencies import AnyKey, Operator, OrgAdmin
from stockade_gateway.identity.operators import MAX_BREAK_GLASS_SECONDS, Operators
from stockade_gateway.identity.orgs import NewOrg, OrgLimits, Orgs

KeyName = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Days = Annotated[float, Field(gt=0, le=MAX_DAYS, strict=True)]


class OrgName(BaseModel):
    id: str
    slug: str


class Me(BaseModel):
    type: str
    id: str
    name: str
    scopes: list[Scope]
    org: OrgName | None
    person: str | None = Field(description="Who signed in, or owns the key.")
    authentication: str


class NewKey(Body):
    name: KeyName
    scopes: list[Scope] = Field([Scope.SANDBOXES], min_length=1, max_length=16)
    expires_in_days: Days | None = None


class Claim(Body):
    name: KeyName = "owner"


class NewToken(Body):
    label: KeyName
    expires_in_days: Days | None = None


class Key(View):
    id: str
    prefix: str
    name: str
    scopes: list[Scope]
    created_by: str
    backer_id: str | None = Field(description="The operator who stands behind it, if one does.")
    person_id: str | None = Field(description="Its owner, if someone who signed in made it.")
    workload_id: str | None = Field(description="The rule under which a workload got it.")
    vouched_until: datetime | None = Field(description="Past this it is suspended. It moves on by itself.")
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class ShownKey(Key):
    api_key: str = Field(description="Shown this once.")


class ShownToken(Key):
    token: str = Field(description="Shown this once.")


class Org(View):
    id: str
    slug: str
    name: str
    created_at: datetime
    max_ttl_seconds: int
    max_sandboxes: int
    max_vcpus: int
    max_memory_mb: int
    max_disk_mb: int
    max_stored_mb: int
    allow_persistent: bool
    requests_per_second: float
    region: str


class OrgWithKey(Org):
    api_key: str = Field(description="A first key, with every scope, for the tenant to claim. Shown once.")
    key_id: str


class NewOperator(Body):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@+-]*$", max_length=100)


class NamedOperator(View):
    id: str
    name: str
    created_at: datetime


class OperatorWithKey(NamedOperator):
    api_key: str = Field(description="Shown this once.")


class NewBreakGlass(Body):
    reason: str = Field(min_length=1, max_length=1000, description="The org reads it in its own log.")
    sandbox_id: str | None = Field(None, max_length=100, description="By default, all the org's sandboxes.")
    expires_in_seconds: float = Field(900, gt=0, le=MAX_BREAK_GLASS_SECONDS, strict=True)


def _shown(key: MintedKey) -> ShownKey:
    return ShownKey(**dict(Key.model_validate(key.row)), api_key=key.token)


def routes(keys: ApiKeys, orgs: Orgs, operators: Operators) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["identity"])

    @router.get("/me")
    async def who_am_i(principal: AnyKey) -> Me:
        return Me(
            type=principal.actor_type,
            id=principal.actor_id,
            name=principal.subject,
            scopes=sorted(principal.scopes),
            org=OrgName(id=principal.org_id, slug=principal.org_slug) if principal.org_id else None,
            person=principal.person or None,
            authentication=principal.authentication or Authentication.API_KEY,
        )

    @router.post("/keys", status_code=201)
    async def create_key(admin: OrgAdmin, body: NewKey) -> ShownKey:
        return _shown(await keys.create(admin, body.name, body.scopes, body.expires_in_days))

    @router.post("/keys/claim", status_code=201)
    async def claim_key(admin: OrgAdmin, body: Claim | None = None) -> ShownKey:
        """Trade the key that an operator gave you for one that no operator has seen. Theirs then end."""
        return _shown(await keys.claim(admin, body.name if body else "owner"))

    @router.get("/keys")
    async def list_keys(admin: OrgAdmin, page: PageDep) -> list[Key]:
        return [Key.model_validate(row) for row in page.respond(await keys.find(admin), by_age)]

    @router.delete("/keys/{key}", status_code=204)
    async def revoke_key(admin: OrgAdmin, key: str) -> None:
        """`key` is the key's id or prefix."""
        await keys.revoke(admin, key)

    @router.post("/me/tokens", status_code=201)
    async def create_token(admin: OrgAdmin, body: NewToken) -> ShownToken:
        """A key with the scope `sandboxes`, in PandaStack's shape."""
        key = await keys.create(admin, body.label, [Scope.SANDBOXES], body.expires_in_days)
        return ShownToken(**dict(Key.model_validate(key.row)), token=key.token)

    @router.get("/me/tokens")
    async def list_tokens(admin: OrgAdmin, page: PageDep) -> list[Key]:
        """The keys that have not been revoked."""
        rows = [row for row in await keys.find(admin) if not row.revoked_at]
        return [Key.model_validate(row) for row in page.respond(rows, by_age)]

    @router.delete("/me/tokens/{key}", status_code=204)
    async def revoke_token(admin: OrgAdmin, key: str) -> None:
        await keys.revoke(admin, key)

    @router.post("/orgs", status_code=201)
    async def create_org(operator: Operator, body: NewOrg) -> OrgWithKey:
        org, key = await orgs.create(operator, body)
        return OrgWithKey(**dict(Org.model_validate(org)), api_key=key.token, key_id=key.row.id)

    @router.get("/orgs")
    async def list_orgs(_: Operator, page: PageDep) -> list[Org]:
        return [Org.model_validate(row) for row in page.respond(await orgs.all(), by_age)]

    @router.get("/orgs/{org}")
    async def get_org(_: Operator, org: str) -> Org:
        return Org.model_validate(await orgs.get(org))

    @router.patch("/orgs/{org}")
    async def change_org(operator: Operator, org: str, body: OrgLimits) -> Org:
        return Org.model_validate(await orgs.change(operator, org, body))

    @router.post("/orgs/{org}/keys", status_code=201)
    async def mint_key_for_org(operator: Operator, org: str, body: NewKey) -> ShownKey:
        """The org's own log names the operator who minted it."""
        row = await orgs.get(org)
        inside = operator.in_org(row.id, row.slug)
        return _shown(await keys.create(inside, body.name, body.scopes, body.expires_in_days))

    @router.post("/orgs/{org}/break-glass", status_code=201)
    async def break_glass(operator: Operator, org: str, body: NewBreakGlass) -> ShownKey:
        """A passing key to an org's sandboxes. Each use is in the org's log under the operator's name."""
        row = await orgs.get(org)
        return _shown(
            await operators.break_glass(operator, row, body.reason, body.expires_in_seconds, body.sandbox_id)
        )

    @router.post("/operators", status_code=201)
    async def create_operator(operator: Operator, body: NewOperator) -> OperatorWithKey:
        row, key = await operators.create(operator, body.name)
        return OperatorWithKey(**dict(NamedOperator.model_validate(row)), api_key=key.token)

    @router.get("/operators")
    async def list_operators(_: Operator, page: PageDep) -> list[NamedOperator]:
        return [NamedOperator.model_validate(row) for row in page.respond(await operators.all(), by_age)]

    @router.delete("/operators/{name}", status_code=204)
    async def remove_operator(operator: Operator, name: str) -> None:
        await operators.remove(operator, name)

    return router
