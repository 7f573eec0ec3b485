"""HostService. Work that changes a machine runs to its end even if the caller hangs up."""

import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from stockade_hostd.lifecycle.specs import check_lifetime
from stockade_hostd.state.sandbox import Sandbox
from stockade_hostd.wiring import Components
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1 import host_pb2 as pb
from stockade_protos.host.v1.host_pb2_grpc import HostServiceServicer
from stockade_services.errors import Conflict, InvalidArgument
from stockade_services.serving import Context
from stockade_services.tasks import to_completion

T = TypeVar("T")

_LOOK_SECONDS = 2.0
_REASON = re.compile(r"[a-z_]{0,64}")
_GENERATION = re.compile(r"[a-z0-9]{1,64}")


def _for_placement(host: pb.Host) -> object:
    """What can change while no sandbox does. Free memory and disk always move a little."""
    free = (host.memory_available_mib, host.disk_available_mib)
    return list(host.baked_generations), [-(-mib // 256) for mib in free]


class HostServicer(HostServiceServicer):
    def __init__(self, components: Components) -> None:
        self._components = components

    async def CreateSandbox(
        self, request: pb.CreateSandboxRequest, context: Context
    ) -> pb.CreateSandboxResponse:
        sandbox = await to_completion(self._components.starter.create(request))
        return pb.CreateSandboxResponse(sandbox=sandbox.message())

    async def DestroySandbox(
        self, request: pb.DestroySandboxRequest, context: Context
    ) -> pb.DestroySandboxResponse:
        reason = _slug(request.reason) or "client_kill"
        sandbox = await self._components.stopper.destroy(request.caller, request.sandbox_id, reason)
        return pb.DestroySandboxResponse(sandbox=sandbox.message() if sandbox else None)

    async def GetSandbox(self, request: pb.GetSandboxRequest, context: Context) -> pb.GetSandboxResponse:
        return pb.GetSandboxResponse(
            sandbox=self._components.registry.owned(request.caller, request.sandbox_id).message()
        )

    async def ListSandboxes(
        self, request: pb.ListSandboxesRequest, context: Context
    ) -> pb.ListSandboxesResponse:
        return pb.ListSandboxesResponse(inventory=self._inventory())

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchResponse]:
        with self._components.registry.watch() as changes:
            yield pb.WatchResponse(inventory=self._inventory())
            told, told_at = None, time.monotonic()
            while True:
                changed = [sandbox.message() for sandbox in await changes.take(_LOOK_SECONDS)]
                host = self._components.host.describe()
                due = time.monotonic() + _LOOK_SECONDS > told_at + request.heartbeat_seconds
                if changed or due or _for_placement(host) != told:
                    told, told_at = _for_placement(host), time.monotonic()
                    yield pb.WatchResponse(host=host, changed=changed)

    async def ForgetSandboxes(
        self, request: pb.ForgetSandboxesRequest, context: Context
    ) -> pb.ForgetSandboxesResponse:
        for sandbox in filter(None, map(self._components.registry.find, request.sandbox_ids)):
            await self._components.registry.forget(sandbox)
        return pb.ForgetSandboxesResponse()

    async def SetLifetime(self, request: pb.SetLifetimeRequest, context: Context) -> pb.SetLifetimeResponse:
        check_lifetime(request.lifetime)
        caller, controls = request.caller, self._components.controls
        sandbox, _ = await self._change(
            caller,
            request.sandbox_id,
            lambda sandbox: controls.set_lifetime(sandbox, caller, request.lifetime, request.keep_deadline),
        )
        return pb.SetLifetimeResponse(sandbox=sandbox.message())

    async def SetEgress(self, request: pb.SetEgressRequest, context: Context) -> pb.SetEgressResponse:
        caller, controls = request.caller, self._components.controls
        _, cut = await self._change(
            caller, request.sandbox_id, lambda sandbox: controls.set_egress(sandbox, caller, request.policy)
        )
        return pb.SetEgressResponse(connections_cut=cut)

    async def PauseSandbox(
        self, request: pb.PauseSandboxRequest, context: Context
    ) -> pb.PauseSandboxResponse:
        caller, controls = request.caller, self._components.controls
        sandbox, _ = await self._change(
            caller, request.sandbox_id, lambda sandbox: controls.pause(sandbox, caller)
        )
        return pb.PauseSandboxResponse(sandbox=sandbox.message())

    async def ResumeSandbox(
        self, request: pb.ResumeSandboxRequest, context: Context
    ) -> pb.ResumeSandboxResponse:
        caller, controls = request.caller, self._components.controls
        sandbox, _ = await self._change(
            caller, request.sandbox_id, lambda sandbox: controls.resume(sandbox, caller)
        )
        return pb.ResumeSandboxResponse(sandbox=sandbox.message())

    async def SnapshotSandbox(
        self, request: pb.SnapshotSandboxRequest, context: Context
    ) -> pb.SnapshotSandboxResponse:
        return pb.SnapshotSandboxResponse(
            snapshot=await to_completion(self._components.snapshots.snapshot(request))
        )

    async def HibernateSandbox(
        self, request: pb.HibernateSandboxRequest, context: Context
    ) -> pb.HibernateSandboxResponse:
        _slug(request.reason)
        sandbox, snapshot = await to_completion(self._components.snapshots.hibernate(request))
        return pb.HibernateSandboxResponse(sandbox=sandbox.message(), snapshot=snapshot)

    async def ForkSandbox(self, request: pb.ForkSandboxRequest, context: Context) -> pb.ForkSandboxResponse:
        children, pause_ms = await to_completion(self._components.forks.fork(request))
        return pb.ForkSandboxResponse(children=[child.message() for child in children], pause_ms=pause_ms)

    async def AttachVolume(
        self, request: pb.AttachVolumeRequest, context: Context
    ) -> pb.AttachVolumeResponse:
        caller, volumes = request.caller, self._components.volumes
        _, volume = await self._change(
            caller, request.sandbox_id, lambda sandbox: volumes.attach(sandbox, caller, request.volume)
        )
        return pb.AttachVolumeResponse(volume=volume.message())

    async def DetachVolume(
        self, request: pb.DetachVolumeRequest, context: Context
    ) -> pb.DetachVolumeResponse:
        return await to_completion(self._components.volumes.detach(request))

    async def StoreVolume(self, request: pb.StoreVolumeRequest, context: Context) -> pb.StoreVolumeResponse:
        return await to_completion(self._components.checkpoints.store(request))

    async def SaveSandboxes(
        self, request: pb.SaveSandboxesRequest, context: Context
    ) -> AsyncIterator[pb.SaveSandboxesResponse]:
        async with aclosing(self._components.shutdown.save()) as progress:
            async for step in progress:
                yield step

    async def GetConsoleLog(
        self, request: pb.GetConsoleLogRequest, context: Context
    ) -> pb.GetConsoleLogResponse:
        sandbox = await self._components.registry.started(request.caller, request.sandbox_id)
        return pb.GetConsoleLogResponse(output=await sandbox.machine.console())

    async def GetMetrics(self, request: pb.GetMetricsRequest, context: Context) -> pb.GetMetricsResponse:
        sandbox = await self._components.registry.started(request.caller, request.sandbox_id)
        await self._components.metrics.sample([sandbox])
        return pb.GetMetricsResponse(samples=sandbox.samples)

    async def PrepareImage(
        self, request: pb.PrepareImageRequest, context: Context
    ) -> pb.PrepareImageResponse:
        image = await self._components.images.verified(request.caller, request.image)
        return pb.PrepareImageResponse(bake=(await self._components.bakes.current(request.caller, image)).id)

    async def ListBootPackages(
        self, request: pb.ListBootPackagesRequest, context: Context
    ) -> pb.ListBootPackagesResponse:
        boot = await self._components.bakes.boot_artifacts()
        inventory = boot.inventory.model_dump_json()
        return pb.ListBootPackagesResponse(guest_kernel=boot.kernel_version, inventory_json=inventory)

    async def RemoveImage(self, request: pb.RemoveImageRequest, context: Context) -> pb.RemoveImageResponse:
        generation = request.generation
        if not _GENERATION.fullmatch(generation):
            raise InvalidArgument("A generation's id is lowercase letters and digits.")
        await self._components.bakes.settled(generation)
        if any(sandbox.record.generation == generation for sandbox in self._components.registry.present()):
            raise Conflict(f"A sandbox still runs on generation {generation}.", code="generation_in_use")
        self._components.bakes.drop(generation)
        await self._components.prepared.drop(lambda bake: bake.generation == generation)
        await self._components.images.remove(generation)
        return pb.RemoveImageResponse()

    async def DropPrepared(
        self, request: pb.DropPreparedRequest, context: Context
    ) -> pb.DropPreparedResponse:
        await to_completion(self._components.prepared.drop())
        return pb.DropPreparedResponse()

    async def GetHost(self, request: pb.GetHostRequest, context: Context) -> pb.GetHostResponse:
        return pb.GetHostResponse(host=self._components.host.describe())

    async def _change(
        self, caller: Caller, sandbox_id: str, change: Callable[[Sandbox], Awaitable[T]]
    ) -> tuple[Sandbox, T]:
        async def held() -> tuple[Sandbox, T]:
            async with self._components.controls.holding(caller, sandbox_id) as sandbox:
                return sandbox, await change(sandbox)

        return await to_completion(held())

    def _inventory(self) -> pb.Inventory:
        components = self._components
        return pb.Inventory(
            host=components.host.describe(),
            sandboxes=[sandbox.message() for sandbox in components.registry.all()],
            strays=[
                pb.Stray(id=name, pids=sorted(pids)) for name, pids in components.workspaces.strays().items()
            ],
            parked_volumes=components.volumes.parked(),
        )


def _slug(reason: str) -> str:
    if not _REASON.fullmatch(reason):
        raise InvalidArgument("A reason is up to 64 lowercase letters and underscores.")
    return reason
