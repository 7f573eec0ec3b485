"""/healthz, /readyz and /v1/hosts."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stockade_gateway.hosts.administration import HostAdministration, HostTerms, NewHost
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.hosts.tables import HostState
from stockade_gateway.http.bodies import View
from stockade_gateway.http.dependencies import GatewayDep, Operator
from stockade_services.errors import Unavailable

router = APIRouter(tags=["hosts"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class HostFacts(View):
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
    id: str = Field(description="Empty until a configured host has first answered.")
    address: str
    state: HostState
    region: str
    dedicated_org_id: str | None
    connected: bool = Field(description="When false, the other fields are what it last said.")
    warnings: list[str]


def _status(host: Host) -> HostStatus:
    return HostStatus(
        **dict(HostFacts.model_validate(host.info)),
        id=host.id,
        address=host.addresses.hostd,
        state=HostState(host.state),
        region=host.region,
        dedicated_org_id=host.dedicated_org_id,
        connected=host.connected,
        warnings=list(host.info.warnings),
    )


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
    await gateway.use(Hosts).refresh()
    return [_status(host) for host in gateway.use(Hosts).all()]


@router.post("/v1/hosts", status_code=201)
async def add_host(gateway: GatewayDep, operator: Operator, body: NewHost) -> HostStatus:
    """Its hostd and snapshotd must answer."""
    return _status(await gateway.use(HostAdministration).add(operator, body))


@router.patch("/v1/hosts/{host_id}")
async def change_host(gateway: GatewayDep, operator: Operator, host_id: str, body: HostTerms) -> HostStatus:
    return _status(await gateway.use(HostAdministration).change(operator, host_id, body))


@router.put("/v1/hosts/{host_id}/drain")
async def drain_host(gateway: GatewayDep, operator: Operator, host_id: str) -> HostStatus:
    """Close it to new machines, and move its sandboxes. It is done when `sandboxes` is 0."""
    return _status(await gateway.use(HostAdministration).set_draining(operator, host_id, True))


@router.delete("/v1/hosts/{host_id}/drain")
async def reopen_host(gateway: GatewayDep, operator: Operator, host_id: str) -> HostStatus:
    return _status(await gateway.use(HostAdministration).set_draining(operator, host_id, False))


@router.delete("/v1/hosts/{host_id}", status_code=204)
async def remove_host(gateway: GatewayDep, operator: Operator, host_id: str) -> None:
    """It must have been drained."""
    await gateway.use(HostAdministration).remove(operator, host_id)
