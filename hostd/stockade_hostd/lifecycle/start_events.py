"""The records of a start."""

from functools import partial

from stockade_hostd.copies.origins import Origin
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import SandboxSpec
from stockade_services.events import Retention


def first_event(sandbox: Sandbox, caller: Caller, spec: SandboxSpec, origin: Origin) -> Event:
    record = sandbox.record
    details = record.deadlines.details() | {
        "purpose": record.purpose,
        "vcpus": record.vcpus,
        "memory_mib": record.memory_mib,
        "disk_mib": record.disk_mib,
        "bake": record.bake,
        "vmm_version": origin.vmm.version,
        "volumes": [volume.id for volume in spec.volumes],
        "metadata": dict(spec.metadata),
        "from_snapshot": record.from_snapshot,
        "parent_id": record.parent_id,
        "memory_lost": record.memory_lost or None,
    }
    if origin.woken:
        details["snapshot_id"] = record.waking_from
        return sandbox.event(
            "sandbox.woken", caller, action="sandbox.wake", status="started", details=details
        )
    action = "sandbox.fork" if record.parent_id else "sandbox.create"
    return sandbox.event("sandbox.created", caller, action=action, status="started", details=details)


def ready_events(sandbox: Sandbox, caller: Caller, clock_offset_ms: float) -> tuple[Event, Event]:
    stages, event = sandbox.record.stage_ms, partial(sandbox.event, caller=caller, action="sandbox.start")
    return (
        event(
            "sandbox.ready",
            details={"boot_ms": stages["total"], "clock_offset_ms": round(clock_offset_ms, 1)},
        ),
        event("sandbox.timings", details={"stage_ms": stages}, retention=Retention.METRICS),
    )
