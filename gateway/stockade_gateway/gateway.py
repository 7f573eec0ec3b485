"""What the gateway's features share, and where they register what they add."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import grpc.aio
from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
from starlette.types import ASGIApp

from stockade_gateway.identity.principal import Principal
from stockade_gateway.locks import SharedLocks
from stockade_gateway.lookups import Lookups
from stockade_gateway.settings import GatewaySettings
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_services import database, rpc
from stockade_services.events import Retention, Status, new_event
from stockade_services.outbox import Outbox
from stockade_services.tasks import Tasks

if TYPE_CHECKING:
    from stockade_gateway.sandboxes.hooks import SandboxHook

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_IRREGULAR_VERBS = {"lost": "lose", "woken": "wake", "built": "build"}
_SILENT_E = ("at", "et", "ov", "ok", "ng", "ut", "ir", "us", "um", "os", "ur", "iv", "rg", "ot", "ak", "bl")


class Gateway:
    def __init__(self, settings: GatewaySettings, engine: AsyncEngine, outbox: Outbox, tasks: Tasks) -> None:
        self.settings = settings
        self.home = settings.home
        self.engine = engine
        self.outbox = outbox
        self.tasks = tasks
        self.locks = SharedLocks(engine)
        self.url = ""
        """Where the HTTP face listens. Set before any lifespan is entered."""

        self.routers: list[APIRouter] = []
        self.middleware: list[Callable[[ASGIApp], ASGIApp]] = []
        self.servicers: dict[str, Callable[[grpc.aio.Server], object]] = {}
        self.loops: list[tuple[str, float, Callable[[], Awaitable[object]]]] = []
        self.lifespans: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        self.hooks: list[SandboxHook] = []
        self.create_options: dict[str, tuple[Any, str]] = {}

        self._lookups = Lookups(engine)
        self.look_up = self._lookups.run
        """For a few rows that an index finds. Anything longer goes through `read`."""

        self._use_cases: dict[object, Any] = {}
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._sqlite_writer = asyncio.Lock()
        self._writing_task: asyncio.Task[Any] | None = None

    def add_router(self, router: APIRouter) -> None:
        self.routers.append(router)

    def add_middleware(self, wrap: Callable[[ASGIApp], ASGIApp]) -> None:
        """It sees each request before routing, and what it raises is answered like a route's error."""
        self.middleware.append(wrap)

    def add_servicer(self, name: str, add: Callable[[grpc.aio.Server], object]) -> None:
        self.servicers[name] = add

    def add_loop(
        self, name: str, seconds: float, step: Callable[[], Awaitable[object]], *, alone: bool = False
    ) -> None:
        """With `alone`, only one of the gateways runs it, and another takes over when that one goes."""

        async def step_if_leading() -> None:
            if await self.locks.attempt(f"loop {name}"):
                await step()

        self.loops.append((name, seconds, step_if_leading if alone else step))

    def add_lifespan(self, enter: Callable[[], AbstractAsyncContextManager[object]]) -> None:
        """It is entered after the migrations and before the first request."""
        self.lifespans.append(enter)

    def add_hook(self, hook: "SandboxHook") -> None:
        self.hooks.append(hook)

    def add_create_option(self, name: str, annotation: Any, description: str) -> None:
        """Accept another field when a sandbox is created. Hooks find it in `launch.options`."""
        self.create_options[name] = (annotation, description)

    def use(self, use_case: Callable[["Gateway"], T]) -> T:
        """The one instance of a class that is constructed from the gateway."""
        if use_case not in self._use_cases:
            self._use_cases[use_case] = use_case(self)
        instance: T = self._use_cases[use_case]
        return instance

    def configured(self, model: type[M]) -> M:
        """The settings that a plugin declared."""
        return next(value for _, value in self.settings if isinstance(value, model))

    def channel(self, service: str, address: str = "") -> grpc.aio.Channel:
        address = address or self.settings.peer(service)
        if address not in self._channels:
            self._channels[address] = rpc.connect(address, service)
        return self._channels[address]

    async def close(self) -> None:
        self._lookups.close()
        await self.locks.close()
        for channel in self._channels.values():
            await channel.close()

    def read(self) -> AsyncSession:
        return AsyncSession(self.engine, expire_on_commit=False)

    @asynccontextmanager
    async def write(self, lock: str = "") -> AsyncIterator[AsyncSession]:
        """One transaction. On every gateway, those that name the same `lock` take turns."""
        if self.engine.dialect.name != "sqlite":
            async with self.read() as session, session.begin():
                if lock:
                    await database.lock(await session.connection(), lock)
                yield session
            return
        if self._writing_task is asyncio.current_task():
            raise RuntimeError("A write inside a write would wait for itself.")
        # SQLite has one writer. Queueing here is fair, and spares its sleeping busy handler.
        async with self._sqlite_writer:
            self._writing_task = asyncio.current_task()
            try:
                async with self.read() as session, session.begin():
                    yield session
            finally:
                self._writing_task = None

    async def post(
        self,
        principal: Principal,
        name: str,
        *,
        resource: tuple[str, str],
        details: Mapping[str, object] | None = None,
        status: Status = "completed",
        reason: str = "",
        action: str = "",
        retention: Retention = Retention.SECURITY,
    ) -> Event:
        """Return once the event is safe on this host."""
        event = new_event(
            name,
            principal.caller,
            action=action or _action_of(name),
            resource=resource,
            status=status,
            reason=reason,
            details=details,
            retention=retention,
        )
        await self.outbox.post(event)
        return event

    async def record(self, principal: Principal, name: str, **fields: Any) -> Event:
        """As `post`, but return only once auditd has the event, or raise `Unavailable`."""
        event = await self.post(principal, name, **fields)
        await self.outbox.flush()
        return event


def _action_of(event: str) -> str:
    """`key.created` was the action `key.create`. Pass `action` where this guess is wrong."""
    past = event.replace(".", "_").rpartition("_")[2]
    stem = past.removesuffix("ed")
    if stem.endswith("i"):
        stem = stem[:-1] + "y"
    elif stem[-2:] in ("nn", "pp", "tt"):
        stem = stem[:-1]
    elif stem != past and stem.endswith(_SILENT_E):
        stem += "e"
    return event.removesuffix(past) + _IRREGULAR_VERBS.get(past, stem)
