"""/v1/usage and /v1/orgs/{org}/usage."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stockade_gateway.identity.dependencies import Operator, OrgMember
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.usage import Usage, Use


class OrgUsage(BaseModel):
    sandboxes: Use
    vcpus: Use = Field(description="Of the sandboxes that are on a host.")
    memory_mb: Use = Field(description="Of the sandboxes that are on a host.")
    disk_mb: Use = Field(description="The sizes of sandboxes' disks and of volumes, however full they are.")
    stored_mb: Use = Field(description="Snapshots, hibernated sandboxes, volumes, images and backups.")


def routes(orgs: Orgs, usage: Usage) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["identity"])

    @router.get("/usage")
    async def get_usage(member: OrgMember) -> OrgUsage:
        """What this key's org uses, against its limits."""
        return OrgUsage.model_validate(await usage.of(member.org_id))

    @router.get("/orgs/{org}/usage")
    async def get_org_usage(_: Operator, org: str) -> OrgUsage:
        return OrgUsage.model_validate(await usage.of((await orgs.get(org)).id))

    return router
