"""/v1/hosts."""

from fastapi import APIRouter
from pydantic import Field

from stockade_gateway.core.bodies import View
from stockade_gateway.hosts.administration import HostAdministration, HostTerms, NewHost
from stockade_gateway.hosts.host import HostState
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.identity.dependencies import Operator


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


def routes(hosts: Hosts, administration: HostAdministration) -> APIRouter:
    router = APIRouter(tags=["hosts"])

    @router.get("/v1/hosts")
    async def list_hosts(_: Operator) -> list[HostStatus]:
        await hosts.refresh()
        return [_status(host) for host in hosts.all()]

    @router.post("/v1/hosts", status_code=201)
    async def add_host(operator: Operator, body: NewHost) -> HostStatus:
        """Its hostd and snapshotd must answer."""
        return _status(await administration.add(operator, body))

    @router.patch("/v1/hosts/{host_id}")
    async def change_host(operator: Operator, host_id: str, body: HostTerms) -> HostStatus:
        return _status(await administration.change(operator, host_id, body))

    @router.put("/v1/hosts/{host_id}/drain")
    async def drain_host(operator: Operator, host_id: str) -> HostStatus:
        """Close it to new machines, and move its sandboxes. It is done when `sandboxes` is 0."""
        return _status(await administration.set_draining(operator, host_id, True))

    @router.delete("/v1/hosts/{host_id}/drain")
    async def reopen_host(operator: Operator, host_id: str) -> HostStatus:
        return _status(await administration.set_draining(operator, host_id, False))

    @router.delete("/v1/hosts/{host_id}", status_code=204)
    async def remove_host(operator: Operator, host_id: str) -> None:
        """It must have been drained."""
        await administration.remove(operator, host_id)

    return router
