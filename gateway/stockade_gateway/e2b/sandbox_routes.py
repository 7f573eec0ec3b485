"""E2B's calls on sandboxes."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, ClassVar, Literal
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.e2b import options, views
from stockade_gateway.e2b.face import Message, new_router
from stockade_gateway.e2b.metrics import readings
from stockade_gateway.e2b.options import Kept, NetworkUpdate, NewSandbox, Seconds
from stockade_gateway.e2b.ports import domain_of
from stockade_gateway.e2b.sessions import ASLEEP, require_awake
from stockade_gateway.e2b.snapshot_routes import find_snapshot
from stockade_gateway.e2b.tokens import Tokens
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.guests.metrics import Metrics
from stockade_gateway.identity.dependencies import SandboxUser
from stockade_gateway.ingress.ports import Settings as IngressSettings
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.requests import Filter, ForkRequest, LifecycleChange, SandboxRequest
from stockade_gateway.sandboxes.sizes import SizeRequest
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.secrets.own import OWN_SECRETS, OwnSecrets
from stockade_gateway.volumes.requests import Mount
from stockade_protos.host.v1.guest_pb2 import GetUsageRequest
from stockade_services.errors import InvalidArgument

_STATES = {"running": (Status.RUNNING,), "paused": ASLEEP}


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


class Listing(Message):
    metadata: str = ""
    state: list[str] = Field(default_factory=list, max_length=16)
    template: str | None = None
    started_after: datetime | None = None
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(100, ge=1, le=1000)
    next_token: str | None = None


def routes(
    sandboxes: Sandboxes,
    power: Power,
    copies: Copies,
    snapshots: Snapshots,
    access: Access,
    measured: Metrics,
    policies: Policies,
    egress: SandboxEgress,
    secrets: OwnSecrets,
    tokens: Tokens,
    ingress: IngressSettings,
) -> APIRouter:
    router = new_router()

    async def with_tokens(principal: Principal, row: SandboxInfo, http: Request) -> dict[str, object]:
        token = await tokens.issue(principal, "sandbox", row.id)
        return views.with_tokens(row, token, domain_of(ingress, http))

    @router.post("/sandboxes", status_code=201)
    @router.post("/v2/sandboxes", status_code=201)
    async def create(
        principal: SandboxUser,
        http: Request,
        body: NewSandbox,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> dict[str, object]:
        body.check()
        snapshot = await find_snapshot(snapshots, principal, body.template)
        request = SandboxRequest.parse(
            template=options.template_reference(body.template),
            from_snapshot=snapshot and snapshot.id,
            ttl_seconds=max(1, body.timeout),
            on_expiry="hibernate" if body.auto_pause else "destroy",
            metadata=body.metadata,
            env=body.env_vars,
            keep_memory=None if body.auto_pause_memory else False,
        )
        kept = Kept(
            auto_resume=body.auto_resume.enabled,
            public=body.network.allow_public_traffic,
            allow_internet_access=body.allow_internet_access,
            allow_out=body.network.allow_out,
            deny_out=body.network.deny_out,
        )
        policy = await options.egress_for(
            policies, principal, body.network, internet=body.allow_internet_access
        )
        size = SizeRequest.parse(cpu=body.cpu_count, memory_mb=body.memory_mb)
        mounts = [Mount.parse(name=mount.name, mount_path=mount.path) for mount in body.volume_mounts]
        given = {"egress": policy, "volumes": mounts, **size.model_dump(exclude_none=True)}
        if own := body.network.secrets():
            given[OWN_SECRETS] = own
        row = await sandboxes.create(
            principal,
            request,
            options=given,
            settings={options.SETTINGS_KEY: kept.model_dump()},
            idempotency_key=idempotency_key,
        )
        return await with_tokens(principal, row, http)

    @router.post("/sandboxes/{sandbox_id}/connect")
    @router.post("/v2/sandboxes/{sandbox_id}/connect")
    async def connect(
        principal: SandboxUser,
        sandbox_id: str,
        http: Request,
        response: Response,
        body: Connect | None = None,
    ) -> dict[str, object]:
        """Wakes it if need be. The deadline may move later, never sooner."""
        body = body or Connect()
        seconds = max(1, body.timeout)
        row = await sandboxes.get(principal, sandbox_id)
        if row.status in ASLEEP:
            response.status_code = 201
        if row.status == Status.HIBERNATED:
            row = await power.wake(
                principal,
                sandbox_id,
                ttl_seconds=None if row.persistent else seconds,
                keep_memory=body.memory,
            )
        elif row.expires_at and row.expires_at < now() + timedelta(seconds=seconds):
            row = await sandboxes.change(principal, sandbox_id, LifecycleChange.parse(ttl_seconds=seconds))
        if row.status == Status.PAUSED:
            row = await power.resume(principal, sandbox_id)
        return await with_tokens(principal, row, http)

    @router.get("/v2/sandboxes")
    async def list_sandboxes(
        principal: SandboxUser, response: Response, query: Annotated[Listing, Query()]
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
        rows = await sandboxes.find(principal, wanted)
        if len(rows) > query.limit:
            response.headers["X-Next-Token"] = rows[query.limit - 1].id
        return [views.detail(row) for row in rows[: query.limit]]

    @router.get("/sandboxes/{sandbox_id}")
    async def describe(principal: SandboxUser, sandbox_id: str) -> dict[str, object]:
        return views.detail(await sandboxes.get(principal, sandbox_id))

    @router.delete("/sandboxes/{sandbox_id}", status_code=204)
    async def kill(principal: SandboxUser, sandbox_id: str) -> None:
        await sandboxes.get(principal, sandbox_id)
        await sandboxes.delete(principal, sandbox_id, keep_snapshots=True)

    @router.post("/sandboxes/{sandbox_id}/timeout", status_code=204)
    async def set_timeout(principal: SandboxUser, sandbox_id: str, body: Timeout) -> None:
        require_awake(await sandboxes.get(principal, sandbox_id))
        change = LifecycleChange.parse(ttl_seconds=max(1, body.timeout))
        await sandboxes.change(principal, sandbox_id, change)

    @router.post("/sandboxes/{sandbox_id}/pause", status_code=204)
    async def pause(principal: SandboxUser, sandbox_id: str, body: Pause | None = None) -> None:
        body = body or Pause()
        require_awake(await sandboxes.get(principal, sandbox_id))
        if body.require_healthy_guest:
            _, host = await access.reach(principal, sandbox_id)
            await host.guest.GetUsage(GetUsageRequest(caller=principal.caller, sandbox_id=sandbox_id))
        await power.hibernate(principal, sandbox_id, stop_clock=True, keep_memory=body.memory)

    @router.post("/sandboxes/{sandbox_id}/fork", status_code=201)
    async def fork(
        principal: SandboxUser, sandbox_id: str, http: Request, body: Fork | None = None
    ) -> list[dict[str, object]]:
        body = body or Fork()
        require_awake(await sandboxes.get(principal, sandbox_id))
        request = ForkRequest.parse(count=body.count, ttl_seconds=max(1, body.timeout))
        children = await copies.fork(principal, sandbox_id, request)
        return [{"sandbox": await with_tokens(principal, child, http)} for child in children]

    @router.put("/sandboxes/{sandbox_id}/network", status_code=204)
    async def update_network(principal: SandboxUser, sandbox_id: str, body: NetworkUpdate) -> None:
        row = await sandboxes.get(principal, sandbox_id)
        choice = await options.egress_for(policies, principal, body, internet=body.allow_internet_access)
        kept = Kept.of(row).model_dump() | body.model_dump()
        await egress.choose(principal, choice)  # So that a refusal leaves the header rules as they are.
        await secrets.replace(principal, sandbox_id, body.secrets())
        await egress.change(principal, sandbox_id, choice, {options.SETTINGS_KEY: kept})

    @router.get("/sandboxes/{sandbox_id}/metrics")
    async def metrics(
        principal: SandboxUser, sandbox_id: str, start: int | None = None, end: int | None = None
    ) -> list[dict[str, object]]:
        """The recent readings that are in the range."""
        row, moment = await access.settled(principal, sandbox_id), now()
        if row.status in ASLEEP:
            return []
        host = await access.host_of(row)
        usage = await host.guest.GetUsage(GetUsageRequest(caller=principal.caller, sandbox_id=sandbox_id))
        return list(readings(await measured.history(principal, sandbox_id), usage, moment, start, end))

    return router
