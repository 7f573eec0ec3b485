"""E2B's calls on sandboxes and snapshots."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, ClassVar, Literal
from urllib.parse import parse_qsl, unquote

from fastapi import Header, Query, Request, Response
from pydantic import Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.e2b import options, views
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.options import Kept, NetworkUpdate, NewSandbox, Seconds
from stockade_gateway.e2b.visits import ASLEEP
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.dependencies import GatewayDep, SandboxUser
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.lifecycle import Filter, LifecycleChange, Sandboxes, SandboxRequest
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import ForkRequest, Name
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.tables import SandboxRow, SnapshotRow
from stockade_gateway.volumes.requests import Mount
from stockade_protos.host.v1.guest_pb2 import GetUsageRequest
from stockade_services.errors import Conflict, InvalidArgument

_STATES = {"running": (Status.RUNNING,), "paused": ASLEEP}
_METRIC_BUCKET_SECONDS = 5

Limit = Annotated[int, Query(ge=1, le=1000)]
NextToken = Annotated[str | None, Query(alias="nextToken")]
router = new_router()


class Connect(Message):
    unsupported: ClassVar[Mapping[str, str]] = options.FIXED_SIZE

    timeout: Seconds = 300
    memory: bool = True


class Timeout(Message):
    timeout: Seconds


class Pause(Message):
    memory: bool = True
    require_healthy_guest: bool = False


class Fork(Message):
    count: int = 1
    timeout: Seconds = 300


class NewSnapshot(Message):
    name: Name | None = None
    memory: bool = True


class Listing(Message):
    metadata: str = ""
    state: list[str] = Field(default_factory=list)
    template: str | None = None
    started_after: datetime | None = None
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(100, ge=1, le=1000)
    next_token: str | None = None


@router.post("/sandboxes", status_code=201)
@router.post("/v2/sandboxes", status_code=201)
async def create(
    gateway: GatewayDep,
    principal: SandboxUser,
    http: Request,
    body: NewSandbox,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> dict[str, object]:
    body.check()
    snapshot = await find_snapshot(gateway, principal, body.template)
    request = SandboxRequest.parse(
        template=options.template_name(body.template),
        from_snapshot=snapshot and snapshot.id,
        ttl_seconds=max(1, body.timeout),
        on_expiry="hibernate" if body.auto_pause else "destroy",
        metadata=body.metadata,
        env=body.env_vars,
    )
    kept = Kept(
        auto_resume=body.auto_resume.enabled,
        public=body.network.allow_public_traffic,
        allow_internet_access=body.allow_internet_access,
        allow_out=body.network.allow_out,
        deny_out=body.network.deny_out,
    )
    row = await gateway.use(Sandboxes).create(
        principal,
        request,
        options={
            "egress": await options.egress_for(
                gateway, principal, body.network, internet=body.allow_internet_access
            ),
            "volumes": [Mount.parse(name=mount.name, mount_path=mount.path) for mount in body.volume_mounts],
        },
        settings={options.SETTINGS_KEY: kept.model_dump()},
        idempotency_key=idempotency_key,
    )
    return await views.with_tokens(gateway, principal, row, http)


@router.post("/sandboxes/{sandbox_id}/connect")
@router.post("/v2/sandboxes/{sandbox_id}/connect")
async def connect(
    gateway: GatewayDep,
    principal: SandboxUser,
    sandbox_id: str,
    http: Request,
    response: Response,
    body: Connect | None = None,
) -> dict[str, object]:
    """Wakes it if need be. The deadline may move later, never sooner."""
    body = body or Connect()
    options.require_memory("memory", body.memory)
    sandboxes, seconds = gateway.use(Sandboxes), max(1, body.timeout)
    row = await sandboxes.get(principal, sandbox_id)
    if row.status in ASLEEP:
        response.status_code = 201
    if row.status == Status.HIBERNATED:
        row = await gateway.use(Power).wake(
            principal, sandbox_id, ttl_seconds=None if row.persistent else seconds
        )
    elif row.expires_at and row.expires_at < now() + timedelta(seconds=seconds):
        row = await sandboxes.change(principal, sandbox_id, LifecycleChange.parse(ttl_seconds=seconds))
    if row.status == Status.PAUSED:
        row = await gateway.use(Power).resume(principal, sandbox_id)
    return await views.with_tokens(gateway, principal, row, http)


@router.get("/v2/sandboxes")
async def list_sandboxes(
    gateway: GatewayDep, principal: SandboxUser, response: Response, query: Annotated[Listing, Query()]
) -> list[dict[str, object]]:
    states = [state for joined in query.state for state in joined.split(",")] or list(_STATES)
    if not set(states) <= _STATES.keys():
        raise InvalidArgument("A state is running or paused.")
    since = query.started_after
    wanted = Filter(
        statuses=[status for state in states for status in _STATES[state]],
        template=query.template and options.template_name(query.template),
        metadata={unquote(name): unquote(value) for name, value in parse_qsl(query.metadata, True)},
        created_since=since and since.replace(tzinfo=since.tzinfo or UTC),
        newest_first=query.order == "desc",
        after=query.next_token,
        limit=query.limit + 1,
    )
    rows = await gateway.use(Sandboxes).find(principal, wanted)
    if len(rows) > query.limit:
        response.headers["X-Next-Token"] = rows[query.limit - 1].id
    return [views.detail(row) for row in rows[: query.limit]]


@router.get("/sandboxes/{sandbox_id}")
async def describe(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> dict[str, object]:
    return views.detail(await gateway.use(Sandboxes).get(principal, sandbox_id))


@router.delete("/sandboxes/{sandbox_id}", status_code=204)
async def kill(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str) -> None:
    await gateway.use(Sandboxes).get(principal, sandbox_id)
    await gateway.use(Sandboxes).delete(principal, sandbox_id, keep_snapshots=True)


@router.post("/sandboxes/{sandbox_id}/timeout", status_code=204)
async def set_timeout(gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: Timeout) -> None:
    await _awake(gateway, principal, sandbox_id)
    change = LifecycleChange.parse(ttl_seconds=max(1, body.timeout))
    await gateway.use(Sandboxes).change(principal, sandbox_id, change)


@router.post("/sandboxes/{sandbox_id}/pause", status_code=204)
async def pause(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: Pause | None = None
) -> None:
    body = body or Pause()
    options.require_memory("memory", body.memory)
    await _awake(gateway, principal, sandbox_id)
    if body.require_healthy_guest:
        _, host = await gateway.use(Access).reach(principal, sandbox_id)
        await host.guest.GetUsage(GetUsageRequest(caller=principal.caller, sandbox_id=sandbox_id))
    await gateway.use(Power).hibernate(principal, sandbox_id, stop_clock=True)


@router.post("/sandboxes/{sandbox_id}/fork", status_code=201)
async def fork(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, http: Request, body: Fork | None = None
) -> list[dict[str, object]]:
    body = body or Fork()
    await _awake(gateway, principal, sandbox_id)
    request = ForkRequest.parse(count=body.count, ttl_seconds=max(1, body.timeout))
    children = await gateway.use(Copies).fork(principal, sandbox_id, request)
    return [{"sandbox": await views.with_tokens(gateway, principal, child, http)} for child in children]


@router.put("/sandboxes/{sandbox_id}/network", status_code=204)
async def update_network(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: NetworkUpdate
) -> None:
    row = await gateway.use(Sandboxes).get(principal, sandbox_id)
    choice = await options.egress_for(gateway, principal, body, internet=body.allow_internet_access)
    await gateway.use(SandboxEgress).change(principal, sandbox_id, choice)
    kept = Kept.of(row).model_copy(update=body.model_dump())
    async with gateway.write() as change:
        await gateway.use(Sandboxes).remember(change, sandbox_id, options.SETTINGS_KEY, kept.model_dump())


@router.get("/sandboxes/{sandbox_id}/metrics")
async def metrics(
    gateway: GatewayDep,
    principal: SandboxUser,
    sandbox_id: str,
    start: int | None = None,
    end: int | None = None,
) -> list[dict[str, object]]:
    """One reading, taken now, if now is in the range."""
    row, moment = await gateway.use(Sandboxes).get(principal, sandbox_id), now()
    too_early = end is not None and end < moment.timestamp() - _METRIC_BUCKET_SECONDS
    if row.status in ASLEEP or too_early or (start or 0) > moment.timestamp():
        return []
    _, host = await gateway.use(Access).reach(principal, sandbox_id)
    usage = await host.guest.GetUsage(GetUsageRequest(caller=principal.caller, sandbox_id=sandbox_id))
    reading = {
        "timestamp": moment.isoformat(),
        "timestampUnix": int(moment.timestamp()),
        "cpuCount": usage.cpu_count,
        "cpuUsedPct": usage.cpu_used_percent,
        "memUsed": usage.memory_used_bytes,
        "memTotal": usage.memory_total_bytes,
        "memCache": usage.memory_cache_bytes,
        "diskUsed": usage.disk_used_bytes,
        "diskTotal": usage.disk_total_bytes,
    }
    return [reading]


@router.post("/sandboxes/{sandbox_id}/snapshots", status_code=201)
async def create_snapshot(
    gateway: GatewayDep, principal: SandboxUser, sandbox_id: str, body: NewSnapshot | None = None
) -> dict[str, object]:
    body = body or NewSnapshot()
    options.require_memory("memory", body.memory)
    await _awake(gateway, principal, sandbox_id)
    return _snapshot(await gateway.use(Copies).snapshot(principal, sandbox_id, body.name))


@router.get("/snapshots")
async def list_snapshots(
    gateway: GatewayDep,
    principal: SandboxUser,
    response: Response,
    sandbox_id: Annotated[str | None, Query(alias="sandboxID")] = None,
    name: str | None = None,
    limit: Limit = 100,
    next_token: NextToken = None,
) -> list[dict[str, object]]:
    """Newest first. The token is a place in that order, so it outlives the snapshot that it came from."""
    placed = [
        (f"{row.created_at:%Y%m%d%H%M%S%f}{row.id}", row)
        for row in reversed(await gateway.use(Snapshots).find(principal, sandbox_id))
        if not name or name in (row.name, row.id)
    ]
    rest = [(place, row) for place, row in placed if not next_token or place < next_token]
    if len(rest) > limit:
        response.headers["X-Next-Token"] = rest[limit - 1][0]
    return [_snapshot(row) for _, row in rest[:limit]]


async def find_snapshot(gateway: Gateway, principal: Principal, reference: str) -> SnapshotRow | None:
    """At E2B a snapshot's id or name stands wherever a template's may. The newest of a name is meant."""
    if reference == "base" or reference in options.TEMPLATE_ALIASES:
        return None
    rows = reversed(await gateway.use(Snapshots).find(principal))
    return next((row for row in rows if reference in (row.id, row.name)), None)


def _snapshot(row: SnapshotRow) -> dict[str, object]:
    return {"snapshotID": row.id, "names": [row.name] if row.name else []}


async def _awake(gateway: Gateway, principal: Principal, sandbox_id: str) -> SandboxRow:
    row = await gateway.use(Sandboxes).get(principal, sandbox_id)
    if row.status in ASLEEP:
        raise Conflict(f"The sandbox {sandbox_id} is paused. Connect to it first.", code="sandbox_paused")
    return row
