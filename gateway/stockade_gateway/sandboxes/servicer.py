"""SandboxService."""

from google.protobuf.json_format import MessageToDict
from pydantic_core import to_jsonable_python

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal, Scope
from stockade_gateway.rpc.authentication import authenticate
from stockade_gateway.rpc.messages import given, message_of
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import Filter, ForkRequest, LifecycleChange
from stockade_gateway.sandboxes.routes import options_of, request_model
from stockade_gateway.sandboxes.snapshot_routes import NewSnapshot
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import ALIVE, SandboxRow, Status
from stockade_protos.gateway.v1 import sandbox_pb2 as pb
from stockade_protos.gateway.v1.sandbox_pb2_grpc import SandboxServiceServicer
from stockade_services.errors import InvalidArgument
from stockade_services.serving import Context

PAGE_SIZE = 1000


class SandboxServicer(SandboxServiceServicer):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sandboxes = gateway.use(Sandboxes)
        self._snapshots = gateway.use(Snapshots)
        self._power = gateway.use(Power)
        self._copies = gateway.use(Copies)

    async def _user(self, context: Context) -> Principal:
        return await authenticate(self._gateway, context, Scope.SANDBOXES)

    def _message(self, row: SandboxRow) -> pb.Sandbox:
        options = {name: value for hook in self._gateway.hooks for name, value in hook.describe(row).items()}
        return message_of(
            pb.Sandbox,
            row,
            metadata=row.labels,
            host=row.host_id,
            lifecycle=message_of(pb.Lifecycle, row),
            options=to_jsonable_python(options),
        )

    async def CreateSandbox(
        self, request: pb.CreateSandboxRequest, context: Context
    ) -> pb.CreateSandboxResponse:
        principal = await self._user(context)
        options = MessageToDict(request.options)
        if unknown := sorted(options.keys() - self._gateway.create_options.keys()):
            raise InvalidArgument(f"These options are not known: {', '.join(unknown)}.")
        wanted = self._gateway.use(request_model).parse(
            template=request.template or "base",
            from_snapshot=request.from_snapshot or None,
            metadata=dict(request.metadata) or None,
            env=dict(request.env) or None,
            **given(request.lifecycle),
            **options,
        )
        row = await self._sandboxes.create(
            principal,
            wanted,
            options=options_of(self._gateway, wanted),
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
        if not set(request.statuses) <= set(Status):
            raise InvalidArgument(f"A status is one of {', '.join(Status)}.")
        size = min(request.page_size or PAGE_SIZE, PAGE_SIZE)
        wanted = Filter(
            list(request.statuses) or ALIVE,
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
        row = await self._power.resume(await self._user(context), request.sandbox_id)
        return pb.ResumeSandboxResponse(sandbox=self._message(row))

    async def HibernateSandbox(
        self, request: pb.HibernateSandboxRequest, context: Context
    ) -> pb.HibernateSandboxResponse:
        row = await self._power.hibernate(await self._user(context), request.sandbox_id)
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
            principal, request.sandbox_id, NewSnapshot.parse(name=request.name or None).name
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
