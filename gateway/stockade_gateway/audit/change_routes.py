"""/v1/audit: an operator puts the change gate's results and the branch's protection in the platform's log."""

import re
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from stockade_gateway.audit.events import BranchProtectionRecorded, ChangeGated
from stockade_gateway.core.bodies import Body
from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.dependencies import Operator
from stockade_services.errors import Conflict, InvalidArgument
from stockade_services.provenance import provenance

Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Name = Annotated[str, Field(max_length=200)]
_PROTECTION_URL = re.compile(
    r"https?://(?P<host>[^/:]+)(?::\d+)?(?:/api/v3)?"
    r"/repos/(?P<path>[^/]+/[^/]+)/branches/(?P<branch>.+)/protection"
)


class Imported(Body):
    """Another program's output, of which only some fields are kept."""

    model_config = ConfigDict(extra="ignore")


class ImpactRecord(Imported):
    approvers: list[Name] = Field(max_length=50)


class GateResult(Imported):
    """What `stockade gate --json` prints."""

    format: Literal["stockade-gate/1"]
    base: Commit
    head: Commit
    diff: Digest
    classification: Literal["routine", "significant"]
    passed: bool
    boundary: dict[Name, Annotated[list[str], Field(max_length=10_000)]] = Field(max_length=100)
    services: list[Name] = Field(max_length=100)
    records: list[ImpactRecord] = Field(max_length=1000)
    emergencies: list[Digest] = Field(max_length=100)
    tickets: dict[Digest, Annotated[str, Field(max_length=500)]] = Field(max_length=100)


class Switch(Imported):
    enabled: bool


class Check(Imported):
    context: Name


class Checks(Imported):
    contexts: list[Name] = Field([], max_length=200)
    checks: list[Check] = Field([], max_length=200)


class Reviews(Imported):
    required_approving_review_count: int = Field(0, ge=0, le=100)
    require_code_owner_reviews: bool = False


class BranchProtection(Imported):
    """What GitHub's API gives for `repos/OWNER/REPO/branches/BRANCH/protection`."""

    url: str = Field(max_length=500, pattern=r"/branches/.+/protection$")
    required_status_checks: Checks | None = None
    required_pull_request_reviews: Reviews | None = None
    enforce_admins: Switch
    allow_force_pushes: Switch


class Recorded(BaseModel):
    event_id: str


def _deployed_branch(url: str) -> str:
    """As `OWNER/NAME/branches/BRANCH`, if the URL is of the branch that this install's code came from."""
    repository, branch = provenance()["repository"], provenance()["branch"]
    if not repository:
        raise Conflict(
            "This install does not know which repository its code came from. Start its services with "
            "STOCKADE_REPOSITORY set to that repository's URL.",
            code="repository_unknown",
        )
    host, _, path = str(repository).partition("/")
    named = _PROTECTION_URL.fullmatch(unquote(url))
    ours = named and named["host"].lower() in (host, f"api.{host}") and named["path"].lower() == path
    if not (named and ours and named["branch"] == branch):
        raise InvalidArgument(
            f"This install runs the branch {branch} of {repository}, and that is another branch's "
            "protection. STOCKADE_REPOSITORY and STOCKADE_BRANCH say what it runs.",
            code="unrelated_repository",
        )
    return f"{path}/branches/{branch}"


def routes(store: Store) -> APIRouter:
    router = APIRouter(prefix="/v1/audit", tags=["audit"])

    async def record(operator: Principal, event: Event) -> Recorded:
        async with store.change(operator) as change:
            change.record(event)
        return Recorded(event_id=change.events[0].event_id)

    @router.post("/changes", status_code=201)
    async def record_change(operator: Operator, body: GateResult) -> Recorded:
        """Record what the gate said of a commit."""
        kept = body.model_dump(exclude={"format", "head", "boundary", "records"})
        # Only a gate that passed has confirmed them.
        approvers = sorted({name for each in body.records for name in each.approvers if body.passed})
        return await record(
            operator, ChangeGated(body.head, areas=sorted(body.boundary), approvers=approvers, **kept)
        )

    @router.post("/branch-protection", status_code=201)
    async def record_branch_protection(operator: Operator, body: BranchProtection) -> Recorded:
        """Record how the branch that is deployed from is protected."""
        branch = _deployed_branch(body.url)
        checks, reviews = (
            body.required_status_checks or Checks(),
            body.required_pull_request_reviews or Reviews(),
        )
        protection = BranchProtectionRecorded(
            branch,
            required_checks=sorted({*checks.contexts, *(check.context for check in checks.checks)}),
            approving_reviews=reviews.required_approving_review_count,
            code_owner_reviews=reviews.require_code_owner_reviews,
            binds_admins=body.enforce_admins.enabled,
            force_pushes=body.allow_force_pushes.enabled,
        )
        return await record(operator, protection)

    return router
