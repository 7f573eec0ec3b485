"""A sandbox's recent use of CPU, memory, disk and network, as its host measures it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import Field

from stockade_gateway.core.bodies import View
from stockade_gateway.core.principal import Principal
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import Status
from stockade_protos.host.v1 import host_pb2
from stockade_services.errors import Conflict


class Counters(View):
    cpu_ms: int
    memory_bytes: int = Field(description="Without the clean pages that it shares with other guests.")
    disk_bytes: int
    disk_read_bytes: int
    disk_written_bytes: int
    network_sent_bytes: int
    network_received_bytes: int


class Sample(Counters):
    at: datetime
    cpu_percent: float | None = Field(description="Of all its vCPUs, since the reading before this one.")


@dataclass
class Metrics:
    _catalog: Catalog
    _hosts: Hosts

    async def history(self, principal: Principal, sandbox_id: str) -> list[Sample]:
        """Oldest first. A hibernated sandbox has none, and is not woken."""
        row = await self._catalog.get(principal, sandbox_id)
        if row.status in (Status.HIBERNATED, Status.CREATING):
            return []
        host = await self._hosts.wait_for(row.host_id)
        call = host_pb2.GetMetricsRequest(caller=principal.caller, sandbox_id=sandbox_id)
        try:
            readings = (await host.machines.GetMetrics(call)).samples
        except Conflict as error:
            if error.code not in ("sandbox_hibernated", "sandbox_hibernating"):
                raise
            return []
        samples: list[Sample] = []
        for one in readings:
            at, percent = one.at.ToDatetime(UTC), None
            if samples and (elapsed_ms := (at - samples[-1].at).total_seconds() * 1000) > 0:
                share = (one.cpu_ms - samples[-1].cpu_ms) / elapsed_ms / row.cpu
                percent = round(100 * min(max(share, 0), 1), 1)  # The VMM's own threads count too.
            samples.append(Sample(**dict(Counters.model_validate(one)), at=at, cpu_percent=percent))
        return samples
