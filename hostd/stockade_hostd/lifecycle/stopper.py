"""The one way in which a machine leaves this host, whatever the cause, so that it is reported once."""

import asyncio
import time
from contextlib import suppress

from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host import workspaces
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.lifecycle.metrics import measure, metrics_event
from stockade_hostd.state.records import Ending
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import together
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import Sample
from stockade_services.errors import Corrupt, NotFound, StockadeError, Unavailable
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

log = get_logger()


class Stopper:
    def __init__(self, registry: Registry, workspaces: Workspaces, volumes: Volumes, tasks: Tasks) -> None:
        self._registry = registry
        self._workspaces = workspaces
        self._volumes = volumes
        self._tasks = tasks

    async def destroy(self, caller: Caller, sandbox_id: str, reason: str) -> Sandbox | None:
        sandbox = self._registry.find(sandbox_id)
        if sandbox is None:
            self._registry.add_tombstone(sandbox_id)
            if not caller.tenant.org_id and sandbox_id in self._workspaces.strays():
                await self._workspaces.clear(self._workspaces.at(sandbox_id))
            return None
        if caller.tenant.org_id not in ("", sandbox.record.org_id):
            return None
        self.begin(sandbox, caller, reason)
        await self.finished(sandbox)
        if sandbox.record.state == "hibernated":
            self._registry.add_tombstone(sandbox_id)
        return sandbox

    def begin(self, sandbox: Sandbox, caller: Caller, reason: str, *, hibernated_as: str = "") -> None:
        """The first cause stands. A wake that fails leaves the sandbox hibernated."""
        record = sandbox.record
        if record.ending is None:
            if reason == "create_failed":
                hibernated_as = record.waking_from
            record.ending = Ending(
                reason=reason, caller=caller.SerializeToString(), hibernated_as=hibernated_as
            )
        self.carry_on(sandbox)

    def carry_on(self, sandbox: Sandbox) -> None:
        """Takes up an ending that is decided and not under way: a new one, or one that was cut short."""
        record = sandbox.record
        if record.ending and not record.ended and (sandbox.ending is None or sandbox.ending.done()):
            sandbox.ending = self._tasks.spawn(self._end(sandbox, record.ending), name="end")

    async def finished(self, sandbox: Sandbox) -> None:
        if sandbox.ending:
            await asyncio.wait([sandbox.ending])
        if not sandbox.record.ended:
            message = f"The host could not yet remove all of sandbox {sandbox.id}, and keeps trying."
            raise Unavailable(message, code="cleanup_pending", retry_after=5)

    def watch(self, sandbox: Sandbox) -> None:
        async def until_death() -> None:
            with suppress(NotFound):
                await sandbox.machine.wait()
            self.died(sandbox)

        self._tasks.spawn(until_death(), name="watch-machine")

    def died(self, sandbox: Sandbox) -> None:
        if sandbox.record.ending is None:
            starting = sandbox.record.state == "creating"
            if starting:
                sandbox.failure = StockadeError(
                    f"The VMM of {sandbox.id} ended as it started.", code="vmm_failed"
                )
            self.begin(sandbox, sandbox.host_caller, "create_failed" if starting else "crashed")

    async def _end(self, sandbox: Sandbox, ending: Ending) -> None:
        record, workspace = sandbox.record, sandbox.workspace
        if sandbox.starting and not sandbox.starting.done():
            sandbox.starting.cancel()
            await asyncio.wait([sandbox.starting])
        await self._registry.commit(sandbox, flush=False)
        sample = await self._stop(sandbox, ending)
        out_of_memory = _ran_out_of_memory(sandbox)
        counters, fault = await together(
            self._workspaces.release_network(workspace), self._release_bundles(sandbox)
        )
        await self._workspaces.clear(workspace)
        await self._volumes.park_all(sandbox)
        if fault and record.state == "creating":
            sandbox.failure = Corrupt(f"Sandbox {sandbox.id} could not be restored: {fault}")

        cause = "memory_unreadable" if fault else "out_of_memory" if out_of_memory else "vmm_ended"
        events = [_last_event(sandbox, ending, cause)]
        if sample:
            if counters:
                sample.network_sent_bytes, sample.network_received_bytes = (
                    counters.sent_bytes,
                    counters.received_bytes,
                )
            events.insert(0, metrics_event(sandbox, sample))
        record.state = "hibernated" if ending.hibernated_as else "destroyed"
        record.ended_at, record.hibernation_due = time.time(), ""
        sandbox.detach()
        log.info("a sandbox ended", sandbox=sandbox.id, reason=ending.reason, state=record.state)
        await self._registry.commit(sandbox, *events)

    async def _stop(self, sandbox: Sandbox, ending: Ending) -> Sample | None:
        if not sandbox.has_machine:
            return None
        if sandbox.record.state == "running" and ending.reason != "crashed" and not sandbox.hibernating:
            await self._volumes.flush(sandbox)
        sample = measure(sandbox) if sandbox.record.state != "creating" else None
        await sandbox.machine.kill()
        await sandbox.guest.close()
        return sample

    async def _release_bundles(self, sandbox: Sandbox) -> str:
        return (
            await self._workspaces.release_bundles(workspaces.holder(sandbox.workspace))
            if sandbox.record.holds_bundles
            else ""
        )


def _ran_out_of_memory(sandbox: Sandbox) -> bool:
    try:
        return sandbox.workspace.cgroup.out_of_memory_kills() > 0
    except OSError:
        return False


def _last_event(sandbox: Sandbox, ending: Ending, cause: str) -> Event:
    record, caller, reason = sandbox.record, Caller.FromString(ending.caller), ending.reason
    details: dict[str, object] = {"purpose": record.purpose, **record.deadlines.details()}
    if reason == "crashed":
        details["cause"] = cause
    if reason == "create_failed":
        details["cause"] = sandbox.failure.code if sandbox.failure else "interrupted"
    if ending.hibernated_as:
        # Its deadline stops here. How long it may sleep is for the gateway to say.
        details = {key: details[key] for key in ("purpose", "cause") if key in details}
        details["snapshot_id"] = ending.hibernated_as
        if record.waking_from:
            return sandbox.event(
                "sandbox.wake_failed",
                caller,
                action="sandbox.wake",
                status="failed",
                reason=reason,
                details=details,
            )
        event = sandbox.event(
            "sandbox.hibernated", caller, action="sandbox.hibernate", reason=reason, details=details
        )
        event.data_disposition = "guest_memory_and_disk_sealed"
        return event
    event = sandbox.event(
        "sandbox.destroyed",
        caller,
        action="sandbox.destroy",
        status="failed" if reason in ("crashed", "create_failed") else "completed",
        reason=reason,
        details=details,
    )
    event.lifetime_ms = max(0, round((time.time() - record.created_at) * 1000))
    event.data_disposition = "guest_memory_and_disk_reclaimed"
    return event
