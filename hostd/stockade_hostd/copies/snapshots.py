"""Snapshot and hibernate. Whatever fails, the sandbox that is copied carries on."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext

from stockade_hostd.copies.capture import Capture, new_capture
from stockade_hostd.copies.origins import SnapshotNote
from stockade_hostd.host.admission import Admission
from stockade_hostd.host.layout import Layout
from stockade_hostd.images.bakes import Bake, Bakes
from stockade_hostd.images.generations import TRANSFER_SECONDS
from stockade_hostd.images.sizes import Size
from stockade_hostd.lifecycle.controls import Controls, correct_clock
from stockade_hostd.lifecycle.reaper import overdue
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import BRIEF_SYNC_SECONDS, LAST_SYNC_SECONDS, Sandbox
from stockade_hostd.steps import Stopwatch
from stockade_hostd.vmm import compatibility
from stockade_hostd.vmm.pages import PAGE_BYTES
from stockade_hostd.vmm.protocol import Driver, VmmIdentity
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Conflict, InvalidArgument, StockadeError
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks

# A whole host's sandboxes may fall due together, and each capture is a copy in memory.
_DUE_AT_ONCE = 4


class Snapshots:
    def __init__(
        self,
        layout: Layout,
        driver: Driver,
        registry: Registry,
        bakes: Bakes,
        admission: Admission,
        controls: Controls,
        stopper: Stopper,
        store: Snapshotd,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._layout = layout
        self._driver = driver
        self._registry = registry
        self._bakes = bakes
        self._admission = admission
        self._controls = controls
        self._stopper = stopper
        self._store = store
        self._outbox = outbox
        self._tasks = tasks
        self._due = asyncio.Semaphore(_DUE_AT_ONCE)

    async def snapshot(self, request: host_pb2.SnapshotSandboxRequest) -> host_pb2.Snapshot:
        caller, about = request.caller, ("snapshot", request.snapshot.ref.id)
        sandbox = self._registry.owned(caller, request.sandbox_id)
        _check_target(caller, request.snapshot)
        try:
            async with self.new_capture() as capture:
                async with self._controls.holding(caller, sandbox.id) as sandbox:
                    # Its files must be on its disk, for the day that its memory cannot be restored.
                    await sandbox.sync(LAST_SYNC_SECONDS if request.disk_only else BRIEF_SYNC_SECONDS)
                    await self.capture_live(sandbox, capture, disk_only=request.disk_only)
                lost = "not_kept" if request.disk_only else ""
                stored = await self.save(
                    sandbox, capture, request.snapshot, request.image_key, memory_lost=lost
                )
        except StockadeError as error:
            await self._outbox.post(
                sandbox.event(
                    "snapshot.failed",
                    caller,
                    action="snapshot.create",
                    status="failed",
                    reason=error.code,
                    about=about,
                )
            )
            raise
        details = _details(sandbox, stored, "snapshot")
        await self._outbox.post(
            sandbox.event("snapshot.created", caller, action="snapshot.create", details=details, about=about)
        )
        return stored

    async def hibernate(self, request: host_pb2.HibernateSandboxRequest) -> tuple[Sandbox, host_pb2.Snapshot]:
        caller, reason, name = request.caller, request.reason or "client_request", request.snapshot.ref.id
        _check_target(caller, request.snapshot)
        async with self._controls.holding(caller, request.sandbox_id, stopped_too=True) as sandbox:
            if reason in ("idle", "ttl_expired") and not sandbox.record.hibernation_due:
                raise Conflict(f"Sandbox {sandbox.id} is in use again.", code="hibernation_not_due")
            lost = sandbox.record.stopped_for or ("not_kept" if request.disk_only else "")
            try:
                async with self._due if sandbox.record.hibernation_due else nullcontext():
                    stored = await self._freeze(sandbox, request, lost)
            except StockadeError as error:
                sandbox.failed_hibernations += 1
                await self._outbox.post(
                    sandbox.event(
                        "sandbox.hibernate_failed",
                        caller,
                        action="sandbox.hibernate",
                        status="failed",
                        reason=error.code,
                    )
                )
                raise
            details, about = _details(sandbox, stored, "hibernation"), ("snapshot", name)
            event = sandbox.event(
                "snapshot.created", caller, action="sandbox.hibernate", details=details, about=about
            )
            if not (sandbox.stopped and lost):
                sandbox.require_live()
            sandbox.record.memory_lost = lost
            restart = sandbox.record.restart and reason == "crashed" and not overdue(sandbox)
            self._stopper.begin(
                sandbox, caller, reason, hibernated_as=name, disk_only=bool(lost), restart=restart
            )
            await self._registry.commit(sandbox, event)
        await self._stopper.finished(sandbox)
        return sandbox, stored

    def new_capture(self) -> AbstractAsyncContextManager[Capture]:
        return new_capture(self._layout, self._admission)

    async def capture_live(self, sandbox: Sandbox, capture: Capture, *, disk_only: bool = False) -> None:
        if sandbox.record.volumes:
            message = f"Sandbox {sandbox.id} has a volume, which a copy cannot share. Detach it first."
            raise Conflict(message, code="sandbox_has_volumes")
        watch = Stopwatch()
        try:
            await sandbox.machine.pause()
            await capture.take(sandbox, disk_only=disk_only)
        finally:
            await self._carry_on(sandbox)
        capture.pause_ms = watch.elapsed_ms
        if sandbox.record.state == "running":
            self._tasks.spawn(correct_clock(sandbox), name="correct-clock")

    async def _freeze(
        self, sandbox: Sandbox, request: host_pb2.HibernateSandboxRequest, memory_lost: str
    ) -> host_pb2.Snapshot:
        """Leaves the machine paused and equal to what is stored, or else as it was."""
        sandbox.hibernating = True
        try:
            await sandbox.sync(LAST_SYNC_SECONDS if memory_lost else BRIEF_SYNC_SECONDS)
            async with self.new_capture() as capture:
                watch = Stopwatch()
                if not sandbox.stopped:
                    await sandbox.machine.pause()
                await capture.take(sandbox, copy_disk=False, disk_only=bool(memory_lost))
                capture.pause_ms = watch.elapsed_ms
                return await self.save(
                    sandbox, capture, request.snapshot, request.image_key, memory_lost=memory_lost
                )
        except BaseException:
            sandbox.hibernating = False
            await self._carry_on(sandbox)
            if sandbox.live and sandbox.record.state == "running":
                await correct_clock(sandbox)
            raise

    async def _carry_on(self, sandbox: Sandbox) -> None:
        if sandbox.live:
            if sandbox.record.boundary == "firecracker-microvm":  # Saving it cut every vsock connection.
                sandbox.guest.reset()
            if sandbox.record.state == "running":
                await sandbox.machine.resume()

    def vmm_of(self, sandbox: Sandbox) -> VmmIdentity:
        return sandbox.record.vmm or self._driver.identity

    def size_of(self, sandbox: Sandbox) -> Size:
        record = sandbox.record
        return Size(cpu=record.vcpus, memory_mb=record.memory_mib, disk_mb=record.disk_mib)

    def bake_of(self, sandbox: Sandbox) -> Bake:
        record = sandbox.record
        return self._bakes.local(
            Bake(
                id=record.bake,
                generation=record.generation,
                org_id=record.image_org_id,
                guest_kernel=record.guest_kernel,
            )
        )

    async def save(
        self,
        sandbox: Sandbox,
        capture: Capture,
        bundle: store_pb2.Access,
        image_key: bytes,
        *,
        host_only: bool = False,
        memory_lost: str = "",
    ) -> host_pb2.Snapshot:
        record, bake, vmm = sandbox.record, self.bake_of(sandbox), self.vmm_of(sandbox)
        note = SnapshotNote(
            format=2 if memory_lost else 1,
            compatibility=compatibility.exact(vmm),
            cpu_features=vmm.cpu_features,
            bake=bake,
            sandbox_id=record.id,
            created_at=record.created_at,
            from_snapshot=record.from_snapshot,
            parent_id=record.parent_id,
            volumes=[volume for volume in record.volumes if not volume.parked],
            memory_lost=memory_lost,
            sealed_env=record.sealed_env,
            history=record.history,
            size=self.size_of(sandbox),
        )
        request = store_pb2.SaveRequest(
            bundle=bundle,
            metadata=note.model_dump_json().encode(),
            host_only=host_only,
            keep_free_bytes=self._admission.reserved_disk_bytes,
        )
        stored = host_pb2.Snapshot(
            id=bundle.ref.id, dirty_bytes=capture.changed.size_bytes, pause_ms=capture.pause_ms
        )
        if memory_lost:
            request.files.add(name="scratch", path=str(capture.scratch))
        else:
            await self._bakes.ensure_stored(bake)
            request.base.CopyFrom(bake.access(image_key))
            request.files.add(name="state", path=str(capture.state))
            request.files.add(
                name="memory",
                path=str(capture.memory),
                base_file="memory",
                restored_from=record.memory_path,
                changed_runs=[edge // PAGE_BYTES for extent in capture.changed.extents() for edge in extent],
            )
            request.files.add(name="scratch", path=str(capture.scratch), base_file="scratch")
            stored.bake.CopyFrom(request.base.ref)
            stored.compatibility = compatibility.family(vmm)
        stored.stored_bytes = (await self._store.Save(request, timeout=TRANSFER_SECONDS)).bundle.stored_bytes
        return stored


def _check_target(caller: Caller, bundle: store_pb2.Access) -> None:
    ref = bundle.ref
    if (
        ref.kind != store_pb2.KIND_SNAPSHOT
        or not ref.org_id
        or ref.org_id != caller.tenant.org_id
        or not bundle.key
    ):
        raise InvalidArgument("Guest memory is stored only as a sealed snapshot of the org that owns it.")


def _details(sandbox: Sandbox, stored: host_pb2.Snapshot, kind: str) -> dict[str, object]:
    return {
        "kind": kind,
        "from_snapshot": sandbox.record.from_snapshot,
        "bake": sandbox.record.bake,
        "sealed": True,
        "has_memory": stored.HasField("bake"),
        "size_bytes": stored.stored_bytes,
        "dirty_bytes": stored.dirty_bytes,
        "pause_ms": stored.pause_ms,
    }
