"""The guest kernel and the agent. Hosts supply them to every image, so each scan covers them too."""

import asyncio
from dataclasses import dataclass, field

from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.templates.scanner import Subject, subject_of
from stockade_guest.images.packages import Inventory
from stockade_protos.host.v1.host_pb2 import ListBootPackagesRequest, ListBootPackagesResponse
from stockade_services.errors import StockadeError

NO_HOST = "No host said which kernel and agent it supplies."
_DEADLINE_SECONDS = 30


@dataclass
class BootPackages:
    subjects: set[Subject] = field(default_factory=set)
    kernels: set[str] = field(default_factory=set)
    gaps: set[str] = field(default_factory=set)


async def boot_packages(hosts: Hosts) -> BootPackages:
    """A host that does not answer is passed over. The control finds any kernel that no scan named."""
    found = BootPackages()
    for reply in filter(None, await asyncio.gather(*map(_ask, await hosts.open_to("")))):
        inventory = Inventory.model_validate_json(reply.inventory_json)
        found.subjects.update(filter(None, (subject_of(inventory, each) for each in inventory.packages)))
        found.kernels.add(reply.guest_kernel)
        found.gaps.update(
            f"A host has no list of the packages of its guests' {part}. Remove `{part}.*` from its image "
            "cache, and run `make setup` there."
            for part in inventory.unread
        )
    if not found.kernels:
        found.gaps.add(NO_HOST)
    return found


async def _ask(host: Host) -> ListBootPackagesResponse | None:
    try:
        return await host.machines.ListBootPackages(ListBootPackagesRequest(), timeout=_DEADLINE_SECONDS)
    except StockadeError:
        return None
