"""Snapshot and hibernate. Whatever fails, the sandbox that is copied carries on."""

from stockade_hostd.copies.capture import Capture, new_capture
from stockade_hostd.copies.origins import SnapshotNote
from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.host.layout import Layout
from stockade_hostd.images.bakes import Bake, Bakes, compatibility
from stockade_hostd.images.generations import TRANSFER_SECONDS
from stockade_hostd.lifecycle.controls import Controls, correct_clock
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import Stopwatch
from stockade_hostd.vmm.pages import PAGE_BYTES
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Conflict, InvalidArgument, StockadeError
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks


class Snapshots:
    def __init__(
        self,
        layout: Layout,
        driver: Driver,
        registry: Registry,
        bakes: Bakes,
        volumes: Volumes,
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
        self._volumes = volumes
        self._controls = controls
        self._stopper = stopper
        self._store = store
        self._outbox = outbox
        self._tasks = tasks

    async def snapshot(self, request: host_pb2.SnapshotSandboxRequest) -> host_pb2.Snapshot:
        caller, about = request.caller, ("snapshot", request.snapshot.ref.id)
        sandbox = self._registry.owned(caller, request.sandbox_id)
        _check_target(caller, request.snapshot)
        try:
            async with new_capture(self._layout) as capture:
                async with self._controls.holding(caller, sandbox.id) as sandbox:
                    await self.capture_live(sandbox, capture)
                stored = await self.save(sandbox, capture, request.snapshot, request.image_key)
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
        async with self._controls.holding(caller, request.sandbox_id) as sandbox:
            if reason in ("idle", "ttl_expired") and not sandbox.record.hibernation_due:
                raise Conflict(f"Sandbox {sandbox.id} is in use again.", code="hibernation_not_due")
            try:
                stored = await self._freeze(sandbox, request)
            except StockadeError as error:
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
            sandbox.require_live()
            self._stopper.begin(sandbox, caller, reason, hibernated_as=name)
            await self._registry.commit(sandbox, event)
        await self._stopper.finished(sandbox)
        return sandbox, stored

    async def capture_live(self, sandbox: Sandbox, capture: Capture) -> None:
        if sandbox.record.volumes:
            message = f"Sandbox {sandbox.id} has a volume, which a copy cannot share. Detach it first."
            raise Conflict(message, code="sandbox_has_volumes")
        watch = Stopwatch()
        try:
            await sandbox.machine.pause()
            await capture.take(sandbox)
        finally:
            await self._carry_on(sandbox)
        capture.pause_ms = watch.elapsed_ms
        if sandbox.record.state == "running":
            self._tasks.spawn(correct_clock(sandbox), name="correct-clock")

    async def _freeze(self, sandbox: Sandbox, request: host_pb2.HibernateSandboxRequest) -> host_pb2.Snapshot:
        """Leaves the machine paused and equal to what is stored, or else as it was."""
        sandbox.hibernating = True
        try:
            if sandbox.record.state == "running":
                await self._volumes.flush(sandbox)
            async with new_capture(self._layout) as capture:
                watch = Stopwatch()
                await sandbox.machine.pause()
                await capture.take(sandbox, copy_disk=False)
                capture.pause_ms = watch.elapsed_ms
                return await self.save(sandbox, capture, request.snapshot, request.image_key)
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
        host_only: bool = False,
    ) -> host_pb2.Snapshot:
        record, bake = sandbox.record, self.bake_of(sandbox)
        await self._bakes.ensure_stored(bake)
        note = SnapshotNote(
            compatibility=compatibility(self._driver.identity),
            bake=bake,
            sandbox_id=record.id,
            created_at=record.created_at,
            from_snapshot=record.from_snapshot,
            parent_id=record.parent_id,
            volumes=[volume for volume in record.volumes if not volume.parked],
        )
        memory = store_pb2.Source(
            name="memory",
            path=str(capture.memory),
            base_file="memory",
            restored_from=record.memory_path,
            changed_runs=[edge // PAGE_BYTES for extent in capture.changed.extents() for edge in extent],
        )
        request = store_pb2.SaveRequest(
            bundle=bundle,
            base=bake.access(image_key),
            files=[
                store_pb2.Source(name="state", path=str(capture.state)),
                memory,
                store_pb2.Source(name="scratch", path=str(capture.scratch), base_file="scratch"),
            ],
            metadata=note.model_dump_json().encode(),
            host_only=host_only,
        )
        saved = await self._store.Save(request, timeout=TRANSFER_SECONDS)
        return host_pb2.Snapshot(
            id=bundle.ref.id,
            bake=request.base.ref,
            stored_bytes=saved.bundle.stored_bytes,
            dirty_bytes=capture.changed.size_bytes,
            pause_ms=capture.pause_ms,
            compatibility=note.compatibility,
        )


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
        "size_bytes": stored.stored_bytes,
        "dirty_bytes": stored.dirty_bytes,
        "pause_ms": stored.pause_ms,
    }
