"""The one way in which a machine leaves this host, whatever the cause, so that it is reported once."""

import asyncio
import time
from contextlib import suppress

from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host import workspaces
from stockade_hostd.host.workspaces import Workspaces
from stockade_hostd.lifecycle.metrics import measure, metrics_event
from stockade_hostd.state.records import Ending, History
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import LAST_SYNC_SECONDS, Sandbox
from stockade_hostd.steps import in_thread, together
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Corrupt, NotFound, StockadeError, Unavailable
from stockade_services.logs import get_logger
from stockade_services.tasks import Tasks

_RESTART_WINDOW_SECONDS = 600.0
log = get_logger()


class Stopper:
    def __init__(
        self, max_restarts: int, registry: Registry, workspaces: Workspaces, volumes: Volumes, tasks: Tasks
    ) -> None:
        self._max_restarts = max_restarts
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

    def begin(
        self,
        sandbox: Sandbox,
        caller: Caller,
        reason: str,
        *,
        hibernated_as: str = "",
        disk_only: bool = False,
        restart: bool = False,
    ) -> None:
        """The first cause stands. A wake that fails leaves the sandbox hibernated."""
        record = sandbox.record
        if record.ending is None:
            if reason == "create_failed":
                hibernated_as = record.waking_from
            record.ending = Ending(
                reason=reason,
                caller=caller.SerializeToString(),
                hibernated_as=hibernated_as,
                disk_only=disk_only,
                restart=restart,
            )
        self.carry_on(sandbox)

    def stop(self, sandbox: Sandbox, reason: str) -> None:
        """Frees its machine and keeps its disks, until a gateway brings a key to hibernate it with."""
        record = sandbox.record
        if sandbox.live:
            record.stopped_for = reason
            if reason == "crashed":
                now = time.time()
                recent = [at for at in record.history.crashes if at > now - _RESTART_WINDOW_SECONDS]
                record.restart = record.state == "running" and len(recent) < self._max_restarts
                record.history = History(
                    reboots=record.history.reboots, crashes=[*recent, now][-self._max_restarts - 1 :]
                )
            self.carry_on(sandbox)

    def carry_on(self, sandbox: Sandbox) -> None:
        """Takes up a stop or an ending that is decided and not under way: a new one, or one cut short."""
        record = sandbox.record
        if record.ending:
            if not record.ended and (sandbox.ending is None or sandbox.ending.done()):
                sandbox.ending = self._tasks.spawn(self._end(sandbox, record.ending), name="end")
        elif (
            record.stopped_for
            and not sandbox.stopped
            and (sandbox.stopping is None or sandbox.stopping.done())
        ):
            sandbox.stopping = self._tasks.spawn(self._keep_disks(sandbox), name="stop")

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
        record = sandbox.record
        if record.ending or record.stopped_for:
            return
        if record.state == "creating":
            sandbox.failure = StockadeError(
                f"The VMM of {sandbox.id} ended as it started.", code="vmm_failed"
            )
            self.begin(sandbox, sandbox.host_caller, "create_failed")
        elif record.deadlines.lasting and workspaces.scratch(sandbox.workspace).exists():
            self.stop(sandbox, "crashed")
        else:
            self.begin(sandbox, sandbox.host_caller, "crashed")

    async def _keep_disks(self, sandbox: Sandbox) -> None:
        record, reason = sandbox.record, sandbox.record.stopped_for
        await _cancel_start(sandbox)
        await self._registry.commit(sandbox, flush=False)
        if sandbox.has_machine and reason == "host_shutdown":
            await sandbox.sync(LAST_SYNC_SECONDS)
        cause, events = await self._free_machine(sandbox)
        await self._workspaces.clear_but_scratch(sandbox.workspace)
        with suppress(StockadeError):  # On a full disk, what it has flushed itself is still there.
            await in_thread(workspaces.make_durable, sandbox.workspace)
        details = {"purpose": record.purpose, "memory_lost": True, "restart": record.restart}
        crashed = reason == "crashed"
        stopped = sandbox.event(
            "sandbox.stopped",
            sandbox.host_caller,
            action="sandbox.stop",
            status="failed" if crashed else "completed",
            reason=reason,
            details=details | ({"cause": cause} if crashed else {}),
        )
        record.state, record.hibernation_due, record.out_of_disk = "stopped", reason, False
        sandbox.detach()
        log.info("a sandbox stopped", sandbox=sandbox.id, reason=reason)
        await self._registry.commit(sandbox, *events, stopped)

    async def _end(self, sandbox: Sandbox, ending: Ending) -> None:
        record = sandbox.record
        await _cancel_start(sandbox)
        if sandbox.stopping:
            await asyncio.wait([sandbox.stopping])
        await self._registry.commit(sandbox, flush=False)
        writes_volumes = any(not (volume.read_only or volume.parked) for volume in record.volumes)
        if writes_volumes and sandbox.has_machine and ending.reason != "crashed" and not sandbox.hibernating:
            await sandbox.sync()
        cause, events = await self._free_machine(sandbox)
        await self._workspaces.clear(sandbox.workspace)
        await self._volumes.park_all(sandbox)
        events.append(_last_event(sandbox, ending, cause))
        record.state = "hibernated" if ending.hibernated_as else "destroyed"
        record.ended_at, record.hibernation_due = time.time(), ""
        record.sealed_env, record.out_of_disk = b"", False
        sandbox.detach()
        log.info("a sandbox ended", sandbox=sandbox.id, reason=ending.reason, state=record.state)
        await self._registry.commit(sandbox, *events)

    async def _free_machine(self, sandbox: Sandbox) -> tuple[str, list[Event]]:
        """Returns what killed it, if it had died by itself, and the record of its last counters."""
        record, workspace, sample = sandbox.record, sandbox.workspace, None
        if sandbox.has_machine:
            sample = measure(sandbox) if record.state != "creating" else None
            await sandbox.machine.kill()
            await sandbox.guest.close()
        # The run directory is on tmpfs, and so does not outlive the host.
        cause = "vmm_ended" if workspace.run_directory.exists() else "host_crashed"
        if _ran_out_of_memory(sandbox):
            cause = "out_of_memory"
        counters, fault = await together(
            self._workspaces.release_network(workspace), self._release_bundles(sandbox)
        )
        if fault and record.state == "creating":
            sandbox.failure = Corrupt(f"Sandbox {sandbox.id} could not be restored: {fault}")
        if sample and counters:
            sample.network_sent_bytes = counters.sent_bytes
            sample.network_received_bytes = counters.received_bytes
        return "memory_unreadable" if fault else cause, [metrics_event(sandbox, sample)] if sample else []

    async def _release_bundles(self, sandbox: Sandbox) -> str:
        return (
            await self._workspaces.release_bundles(workspaces.holder(sandbox.workspace))
            if sandbox.record.holds_bundles
            else ""
        )


async def _cancel_start(sandbox: Sandbox) -> None:
    if sandbox.starting and not sandbox.starting.done():
        sandbox.starting.cancel()
        await asyncio.wait([sandbox.starting])


def _ran_out_of_memory(sandbox: Sandbox) -> bool:
    try:
        return sandbox.workspace.cgroup.out_of_memory_kills() > 0
    except OSError:
        return False


def _last_event(sandbox: Sandbox, ending: Ending, cause: str) -> Event:
    record, caller, reason = sandbox.record, Caller.FromString(ending.caller), ending.reason
    details: dict[str, object] = {"purpose": record.purpose, **record.deadlines.details()}
    if reason == "crashed" and not record.stopped_for:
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
        event.data_disposition = "guest_disk_sealed" if ending.disk_only else "guest_memory_and_disk_sealed"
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
