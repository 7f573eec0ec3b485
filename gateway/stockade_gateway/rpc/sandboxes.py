"""SandboxService."""

from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.messages import as_json, given, message_of
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import (
    Filter,
    ForkRequest,
    LifecycleChange,
    SandboxRequest,
    statuses_named,
)
from stockade_gateway.sandboxes.snapshot_routes import NewSnapshot
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_protos.gateway.v1 import sandbox_pb2 as pb
from stockade_protos.gateway.v1.sandbox_pb2_grpc import SandboxServiceServicer
from stockade_services.errors import InvalidArgument
from stockade_services.serving import Context

PAGE_SIZE = 1000


@dataclass
class SandboxServicer(SandboxServiceServicer):
    _callers: Callers
    _sandboxes: Sandboxes
    _snapshots: Snapshots
    _power: Power
    _copies: Copies
    _hooks: Hooks
    _new_sandbox: type[SandboxRequest]

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)

    def _message(self, row: SandboxInfo) -> pb.Sandbox:
        return message_of(
            pb.Sandbox,
            row,
            metadata=row.labels,
            host=row.host_id,
            lifecycle=message_of(pb.Lifecycle, row),
            options=to_jsonable_python(self._hooks.describe(row)),
        )

    async def CreateSandbox(
        self, request: pb.CreateSandboxRequest, context: Context
    ) -> pb.CreateSandboxResponse:
        principal = await self._user(context)
        options = as_json(request.options)
        if unknown := sorted(options.keys() - self._new_sandbox.option_names()):
            raise InvalidArgument(f"These options are not known: {', '.join(unknown)}.")
        wanted = self._new_sandbox.parse(
            template=request.template or "base",
            from_snapshot=request.from_snapshot or None,
            metadata=dict(request.metadata) or None,
            env=dict(request.env) or None,
            keep_memory=given(request).get("keep_memory"),
            **given(request.lifecycle),
            **options,
        )
        row = await self._sandboxes.create(
            principal,
            wanted,
            options=wanted.options(),
            idempotency_key=request.idempotency_key or None,
        )
        return pb.CreateSandboxResponse(sandbox=self._message(row))

    async def GetSandbox(self, request: pb.GetSandboxRequest, context: Context) -> pb.GetSandboxResponse:
        row = await self._sandboxes.get(await self._user(context), request.sandbox_id)
        return pb.GetSandboxResponse(sandbox=self._message(row))

    async def ListSandboxes(
        self, request: pb.ListSandboxesRequest, context: Context
    ) -> pb.ListSandboxesResponse:
        principal = await self._user(context)
        size = min(request.page_size or PAGE_SIZE, PAGE_SIZE)
        wanted = Filter(
            statuses_named(request.statuses),
            request.template,
            dict(request.metadata),
            request.from_snapshot,
            request.parent_id,
            after=request.page_token,
            limit=size + 1,
        )
        rows = await self._sandboxes.find(principal, wanted)
        return pb.ListSandboxesResponse(
            sandboxes=map(self._message, rows[:size]),
            next_page_token=rows[size - 1].id if len(rows) > size else "",
        )

    async def DeleteSandbox(
        self, request: pb.DeleteSandboxRequest, context: Context
    ) -> pb.DeleteSandboxResponse:
        row = await self._sandboxes.delete(
            await self._user(context),
            request.sandbox_id,
            keep_snapshots=request.keep_snapshots,
            forks=request.forks,
        )
        return pb.DeleteSandboxResponse(deletion_id=row.deletion_id or "")

    async def ChangeLifecycle(
        self, request: pb.ChangeLifecycleRequest, context: Context
    ) -> pb.ChangeLifecycleResponse:
        principal = await self._user(context)
        row = await self._sandboxes.change(
            principal, request.sandbox_id, LifecycleChange.parse(**given(request.lifecycle))
        )
        return pb.ChangeLifecycleResponse(sandbox=self._message(row))

    async def PauseSandbox(
        self, request: pb.PauseSandboxRequest, context: Context
    ) -> pb.PauseSandboxResponse:
        row = await self._power.pause(await self._user(context), request.sandbox_id)
        return pb.PauseSandboxResponse(sandbox=self._message(row))

    async def ResumeSandbox(
        self, request: pb.ResumeSandboxRequest, context: Context
    ) -> pb.ResumeSandboxResponse:
        row = await self._power.resume(
            await self._user(context), request.sandbox_id, keep_memory=given(request).get("keep_memory", True)
        )
        return pb.ResumeSandboxResponse(sandbox=self._message(row))

    async def HibernateSandbox(
        self, request: pb.HibernateSandboxRequest, context: Context
    ) -> pb.HibernateSandboxResponse:
        row = await self._power.hibernate(
            await self._user(context), request.sandbox_id, keep_memory=given(request).get("keep_memory", True)
        )
        return pb.HibernateSandboxResponse(sandbox=self._message(row))

    async def ForkSandbox(self, request: pb.ForkSandboxRequest, context: Context) -> pb.ForkSandboxResponse:
        principal = await self._user(context)
        wanted = ForkRequest.parse(
            count=request.count or 1,
            metadata=dict(request.metadata),
            ttl_seconds=given(request).get("ttl_seconds"),
        )
        rows = await self._copies.fork(principal, request.sandbox_id, wanted)
        return pb.ForkSandboxResponse(children=map(self._message, rows))

    async def CreateSnapshot(
        self, request: pb.CreateSnapshotRequest, context: Context
    ) -> pb.CreateSnapshotResponse:
        principal = await self._user(context)
        row = await self._copies.snapshot(
            principal,
            request.sandbox_id,
            NewSnapshot.parse(name=request.name or None).name,
            keep_memory=given(request).get("keep_memory", True),
        )
        return pb.CreateSnapshotResponse(snapshot=message_of(pb.Snapshot, row))

    async def ListSnapshots(
        self, request: pb.ListSnapshotsRequest, context: Context
    ) -> pb.ListSnapshotsResponse:
        rows = await self._snapshots.find(await self._user(context), request.sandbox_id)
        return pb.ListSnapshotsResponse(snapshots=[message_of(pb.Snapshot, row) for row in rows])

    async def DeleteSnapshot(
        self, request: pb.DeleteSnapshotRequest, context: Context
    ) -> pb.DeleteSnapshotResponse:
        row = await self._snapshots.delete(await self._user(context), request.snapshot_id)
        return pb.DeleteSnapshotResponse(deletion_id=row.deletion_id or "")
