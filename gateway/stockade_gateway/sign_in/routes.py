"""/v1/identity-provider, /v1/people, /v1/workloads and /v1/sessions."""

from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body, View
from stockade_gateway.core.principal import Scope
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import AdminOrOperator, AnyKey, OrgAdmin, source_ip
from stockade_gateway.identity.people import People
from stockade_gateway.sign_in.issuers import MAX_TOKEN
from stockade_gateway.sign_in.policy import NewProvider
from stockade_gateway.sign_in.providers import Providers, ProviderView, require_own_admin
from stockade_gateway.sign_in.rules import Rule
from stockade_gateway.sign_in.terminals import Terminals
from stockade_gateway.sign_in.workloads import Workload, Workloads


class Person(View):
    id: str
    name: str
    issuer: str
    subject: str
    scopes: list[Scope]
    operator_id: str | None
    second_factor: bool = Field(description="At their last sign-in.")
    created_at: datetime
    signed_in_at: datetime
    confirmed_at: datetime = Field(description="When the provider last vouched for them.")
    suspended_at: datetime | None
    removed_at: datetime | None
    blocked: bool = Field(description="They cannot sign in until they are readmitted.")


class TerminalCode(Body):
    code: str = Field(max_length=100, description="What the browser showed.")
    verifier: str = Field(min_length=43, max_length=128, description="Its SHA-256 was the page's `terminal`.")


class WorkloadToken(Body):
    rule: str = Field(max_length=100, description="The rule's id, which is also the token's audience.")
    token: str = Field(max_length=MAX_TOKEN)


class Session(BaseModel):
    api_key: str = Field(description="Shown this once.")


class WorkloadSession(Session):
    expires_in_seconds: int


def routes(providers: Providers, people: People, terminals: Terminals, workloads: Workloads) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["sign-in"])

    @router.get("/identity-provider")
    async def get_identity_provider(admin: AdminOrOperator) -> ProviderView:
        return await providers.describe(admin)

    @router.put("/identity-provider")
    async def set_identity_provider(admin: OrgAdmin, body: NewProvider) -> ProviderView:
        """A change ends every session. Another issuer or client id also suspends people's keys."""
        return await providers.save(admin, body)

    @router.delete("/identity-provider", status_code=204)
    async def delete_identity_provider(admin: OrgAdmin) -> None:
        """Every session ends, and the keys that people own are suspended."""
        await providers.delete(admin)

    @router.get("/people")
    async def list_people(admin: AdminOrOperator, page: PageDep) -> list[Person]:
        """The org's members who have signed in or, for an operator, the operators."""
        return [Person.model_validate(row) for row in page.respond(await people.all(admin.org_id), by_age)]

    @router.delete("/people/{person}", status_code=204)
    async def remove_person(admin: AdminOrOperator, person: str) -> None:
        """By id or name. Their sessions and the keys that they own end."""
        await people.remove(admin, person)

    @router.post("/people/{person}/readmit", status_code=204)
    async def readmit_person(admin: AdminOrOperator, person: str) -> None:
        require_own_admin(admin)
        await people.readmit(admin, person)

    @router.get("/workloads")
    async def list_workloads(admin: OrgAdmin, page: PageDep) -> list[Workload]:
        return list(page.respond(await workloads.all(admin), by_age))

    @router.put("/workloads/{name}")
    async def save_workload(admin: OrgAdmin, name: str, body: Rule) -> Workload:
        return await workloads.save(admin, name, body)

    @router.delete("/workloads/{name}", status_code=204)
    async def delete_workload(admin: OrgAdmin, name: str) -> None:
        await workloads.delete(admin, name)

    @router.post("/sessions/terminal", status_code=201)
    async def collect_session(request: Request, body: TerminalCode) -> Session:
        """The last step of `stockade login`. It needs no key."""
        return Session(api_key=await terminals.collect(body.code, body.verifier, source_ip(request)))

    @router.post("/sessions/workload", status_code=201)
    async def exchange_workload_token(request: Request, body: WorkloadToken) -> WorkloadSession:
        """A short-lived key for a CI job's or a pod's OpenID token. It needs no key."""
        key = await workloads.exchange(body.rule, body.token, source_ip(request))
        lifetime = (key.row.expires_at or key.row.created_at) - key.row.created_at
        return WorkloadSession(api_key=key.token, expires_in_seconds=round(lifetime.total_seconds()))

    @router.delete("/sessions/current", status_code=204)
    async def end_session(principal: AnyKey) -> None:
        await people.sign_out(principal)

    return router
