"""/healthz, /readyz and /v1/hosts."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.http.bodies import View
from stockade_gateway.http.dependencies import GatewayDep, Operator
from stockade_services.errors import Unavailable

router = APIRouter(tags=["hosts"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class HostFacts(View):
    id: str = Field(description="Empty until the host has first answered.")
    name: str
    boundary: str
    vmm_version: str
    vcpus: int
    vcpus_committed: int
    memory_mib: int
    memory_committed_mib: int
    memory_available_mib: int
    disk_available_mib: int
    sandboxes: int
    disk_encryption: str


class HostStatus(HostFacts):
    address: str
    connected: bool = Field(description="When false, the other fields are what it last said.")
    warnings: list[str]


@router.get("/healthz")
async def health() -> Health:
    """The gateway runs."""
    return Health()


@router.get("/readyz")
async def readiness(gateway: GatewayDep) -> Health:
    """A host has reported in."""
    if not any(host.connected for host in gateway.use(Hosts).all()):
        raise Unavailable("No host has reported in.", code="hostd_unavailable", retry_after=1)
    return Health()


@router.get("/v1/hosts")
async def list_hosts(gateway: GatewayDep, _: Operator) -> list[HostStatus]:
    return [
        HostStatus(
            **dict(HostFacts.model_validate(host.info)),
            address=host.address,
            connected=host.connected,
            warnings=list(host.info.warnings),
        )
        for host in gateway.use(Hosts).all()
    ]
