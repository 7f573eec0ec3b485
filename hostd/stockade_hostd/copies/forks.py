"""Forking a live sandbox: by patching its pages into each child, or through a short-lived sealed image."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from stockade_hostd.copies.origins import Origin, Origins
from stockade_hostd.copies.snapshots import Snapshots
from stockade_hostd.images.generations import TRANSFER_SECONDS, Images
from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.lifecycle.specs import check_spec
from stockade_hostd.lifecycle.starter import Starter
from stockade_hostd.lifecycle.stopper import Stopper
from stockade_hostd.peers import Snapshotd
from stockade_hostd.state.database import Database
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.steps import Stopwatch
from stockade_hostd.vmm.protocol import Driver
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import InvalidArgument, StockadeError
from stockade_services.ids import new_id
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks

MAX_FORKS = 64
# A patch is copied into every child. Beyond this, children share one served image instead.
_MAX_PATCHED_BYTES = 512 << 20


class Forks:
    def __init__(
        self,
        origins: Origins,
        driver: Driver,
        database: Database,
        images: Images,
        controls: Controls,
        snapshots: Snapshots,
        starter: Starter,
        stopper: Stopper,
        store: Snapshotd,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._origins = origins
        self._driver = driver
        self._database = database
        self._images = images
        self._controls = controls
        self._snapshots = snapshots
        self._starter = starter
        self._stopper = stopper
        self._store = store
        self._outbox = outbox
        self._tasks = tasks
        self._forking: set[str] = set()

    async def fork(self, request: host_pb2.ForkSandboxRequest) -> tuple[list[Sandbox], float]:
        caller, specs, watch = request.caller, request.children, Stopwatch()
        _check_children(caller, specs)
        image = await self._images.verified(caller, request.image)
        async with self._snapshots.new_capture() as capture:
            async with self._controls.holding(caller, request.sandbox_id) as parent:
                if image.generation != parent.record.generation:
                    raise InvalidArgument(f"Sandbox {parent.id} does not run generation {image.generation}.")
                vmm = self._origins.vmm_for_fork(self._snapshots.vmm_of(parent))
                await watch.time("capture", self._snapshots.capture_live(parent, capture))
            origin = Origin(
                image.sized(self._snapshots.size_of(parent)),
                self._snapshots.bake_of(parent),
                vmm,
                from_snapshot=parent.record.from_snapshot,
                parent_id=parent.id,
                sealed_env=parent.record.sealed_env,
            )
            patchable = self._driver.accepts_patch and parent.record.memory_is_bake
            if patchable and capture.changed.size_bytes * len(specs) <= _MAX_PATCHED_BYTES:
                origin = replace(origin, capture=capture)
                children = await self._start_all(caller, specs, origin, watch)
            else:
                bundle = await self._new_fork_image(caller)
                try:
                    await watch.time(
                        "seal", self._snapshots.save(parent, capture, bundle, image.key, host_only=True)
                    )
                    origin = replace(origin, bundle=bundle)
                    children = await self._start_all(caller, specs, origin, watch)
                finally:
                    self._forking.discard(bundle.ref.id)
                    self._tasks.spawn(self._evict_now(), name="evict-fork")
        details = {"children": [child.id for child in children], "pause_ms": capture.pause_ms}
        await self._outbox.post(
            parent.event("sandbox.forked", caller, action="sandbox.fork", details=details)
        )
        return children, capture.pause_ms

    async def evict_images(self) -> None:
        """A fork's image leaves the disk once its children have it open. Its key was never written down."""
        for name, ref in (await self._database.jobs("evict")).items():
            if name not in self._forking:
                request = store_pb2.EvictRequest(ref=store_pb2.Ref.FromString(ref))
                await self._store.Evict(request, timeout=TRANSFER_SECONDS)
                await self._database.drop_job(name)

    async def _evict_now(self) -> None:
        with suppress(StockadeError):  # The sweep tries again.
            await self.evict_images()

    async def _new_fork_image(self, caller: Caller) -> store_pb2.Access:
        ref = store_pb2.Ref(kind=store_pb2.KIND_SNAPSHOT, org_id=caller.tenant.org_id, id=new_id("fork"))
        self._forking.add(ref.id)
        await self._database.add_job(ref.id, "evict", ref.SerializeToString())
        return store_pb2.Access(ref=ref, key=secrets.token_bytes(32))

    async def _start_all(
        self, caller: Caller, specs: Sequence[host_pb2.SandboxSpec], origin: Origin, watch: Stopwatch
    ) -> list[Sandbox]:
        children = self._starter.begin(caller, specs, origin, watch)
        outcomes = await asyncio.gather(*map(self._starter.outcome, children), return_exceptions=True)
        if failure := next(filter(None, outcomes), None):
            for child in children:
                self._stopper.begin(child, caller, "create_failed")
            await asyncio.gather(*map(self._stopper.finished, children), return_exceptions=True)
            raise failure
        return children


def _check_children(caller: Caller, specs: Sequence[host_pb2.SandboxSpec]) -> None:
    if not 1 <= len(specs) <= MAX_FORKS:
        raise InvalidArgument(f"One fork makes 1 to {MAX_FORKS} sandboxes.")
    if len({spec.id for spec in specs}) < len(specs):
        raise InvalidArgument("Each child needs an id of its own.")
    for spec in specs:
        check_spec(caller, spec)
