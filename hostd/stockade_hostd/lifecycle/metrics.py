"""Each sandbox's counters, as the host measures them. The guest is never asked."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stockade_hostd.host import workspaces
from stockade_hostd.peers import Netd
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.host.v1.host_pb2 import Sample
from stockade_protos.net.v1.net_pb2 import GetCountersRequest
from stockade_services.errors import StockadeError
from stockade_services.events import Retention
from stockade_services.outbox import Outbox


class Metrics:
    def __init__(self, registry: Registry, net: Netd, outbox: Outbox, sample_seconds: float) -> None:
        self._apart_ms = sample_seconds * 900
        self._registry = registry
        self._net = net
        self._outbox = outbox

    async def sample(self, sandboxes: Sequence[Sandbox]) -> None:
        if not sandboxes:
            return
        traffic = {}
        with suppress(StockadeError):  # With netd down, the last known traffic stands.
            request = GetCountersRequest(sandbox_ids=[sandbox.workspace.id for sandbox in sandboxes])
            traffic = dict((await self._net.GetCounters(request, timeout=5)).counters)
        for sandbox in sandboxes:
            if sandbox.live and (sample := measure(sandbox)):
                if counters := traffic.get(sandbox.workspace.id):
                    sample.network_sent_bytes = counters.sent_bytes
                    sample.network_received_bytes = counters.received_bytes
                keep(sandbox.samples, sample, self._apart_ms)
            await asyncio.sleep(0)

    async def sample_all(self) -> None:
        await self.sample([sandbox for sandbox in self._registry.present() if sandbox.live])

    async def report(self) -> None:
        sampled = [sandbox for sandbox in self._registry.present() if sandbox.live and sandbox.samples]
        if sampled:
            await self._outbox.post(*(metrics_event(sandbox, sandbox.samples[-1]) for sandbox in sampled))


def keep(samples: deque[Sample], sample: Sample, apart_ms: float) -> None:
    """Each call for metrics takes a sample. Frequent ones replace each other, and leave the history."""
    if len(samples) > 1 and samples[-1].at.ToMilliseconds() - samples[-2].at.ToMilliseconds() < apart_ms:
        samples.pop()
    samples.append(sample)


def measure(sandbox: Sandbox) -> Sample | None:
    """None if its workspace has gone. What can no longer be read keeps its last value."""
    sample = Sample()
    if sandbox.samples:
        sample.CopyFrom(sandbox.samples[-1])
    sample.at.FromNanoseconds(time.time_ns())
    try:
        sample.cpu_ms = sandbox.workspace.cgroup.cpu_microseconds() // 1000
        sample.memory_bytes = sandbox.workspace.cgroup.private_memory_bytes()
        sample.disk_bytes = workspaces.scratch(sandbox.workspace).stat().st_blocks * 512
    except OSError:
        return None
    with suppress(OSError):
        io = dict(
            line.split(": ") for line in Path(f"/proc/{sandbox.machine.pid}/io").read_text().splitlines()
        )
        sample.disk_read_bytes, sample.disk_written_bytes = int(io["read_bytes"]), int(io["write_bytes"])
    return sample


def metrics_event(sandbox: Sandbox, sample: Sample) -> Event:
    details = {
        field.name: getattr(sample, field.name) for field in Sample.DESCRIPTOR.fields if field.name != "at"
    }
    return sandbox.event(
        "sandbox.metrics",
        sandbox.host_caller,
        action="sandbox.measure",
        details=details,
        retention=Retention.METRICS,
    )
