"""TRANSITIONAL: builds objects from their constructors' annotations, until `wiring/` names them all."""

import asyncio
import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import grpc.aio
from fastapi import APIRouter
from pydantic import BaseModel
from starlette.types import ASGIApp

from stockade_gateway.core.advisory_locks import AdvisoryLocks
from stockade_gateway.core.change import Change
from stockade_gateway.core.jobs import Jobs
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.relay import Relay
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_services.events import Retention, Status, new_event
from stockade_services.home import Home
from stockade_services.tasks import Tasks

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_IRREGULAR_VERBS = {"lost": "lose", "woken": "wake", "built": "build"}
_SILENT_E = ("at", "et", "ov", "ok", "ng", "ut", "ir", "us", "um", "os", "ur", "iv", "rg", "ot", "ak", "bl")


class Gateway:
    def __init__(self, settings: GatewaySettings, store: Store, peers: Peers, tasks: Tasks, url: str) -> None:
        self.settings, self.home, self.url, self.store, self.tasks = (
            settings,
            settings.home,
            url,
            store,
            tasks,
        )
        self.locks = AdvisoryLocks(store.engine)
        self._made: dict[Any, Any] = {
            Gateway: self,
            GatewaySettings: settings,
            Home: settings.home,
            Store: store,
        }
        self._made |= {Peers: peers, Tasks: tasks, AdvisoryLocks: self.locks}
        self._made |= {type(value): value for _, value in settings if isinstance(value, BaseModel)}
        self.jobs, self.outbox = self.use(Jobs), self.use(Relay)
        self.engine, self.look_up, self.read, self.channel = (
            store.engine,
            store.look_up,
            store.read,
            peers.channel,
        )

        self.routers: list[APIRouter] = []
        self.middleware: list[Callable[[ASGIApp], ASGIApp]] = []
        self.servicers: dict[str, Callable[[grpc.aio.Server], object]] = {}
        self.loops: list[tuple[str, float, Callable[[], Awaitable[object]]]] = []
        self.lifespans: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        self.create_options: dict[str, tuple[Any, str]] = {}
        self.hooks: list[Any] = []
        self.removers: dict[str, Any] = {}
        self.termination_steps: list[Any] = []
        self.replayers: list[Any] = []
        self._open: dict[Any, Change] = {}
        self.pruners: list[Any] = []

    def use(self, factory: Callable[..., T], **given: Any) -> T:
        """The one result of a class or a function. `given` fills those that are a Protocol."""
        if factory not in self._made:
            hints = typing.get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
            needed = [p.name for p in inspect.signature(factory).parameters.values() if p.default is p.empty]
            self._made[factory] = factory(*[given[n] if n in given else self.use(hints[n]) for n in needed])
        made: T = self._made[factory]
        return made

    def add_router(self, router: APIRouter) -> None:
        self.routers.append(router)

    def add_middleware(self, wrap: Callable[[ASGIApp], ASGIApp]) -> None:
        self.middleware.append(wrap)

    def add_servicer(self, name: str, add: Callable[[grpc.aio.Server], object]) -> None:
        self.servicers[name] = add

    def add_loop(
        self, name: str, seconds: float, step: Callable[[], Awaitable[object]], *, alone: bool = False
    ) -> None:
        async def step_if_leading() -> None:
            if await self.locks.attempt(f"loop {name}"):
                await step()

        self.loops.append((name, seconds, step_if_leading if alone else step))

    def add_lifespan(self, enter: Callable[[], AbstractAsyncContextManager[object]]) -> None:
        self.lifespans.append(enter)

    def add_hook(self, hook: Any) -> None:
        self.hooks.append(hook)

    def add_create_option(self, name: str, annotation: Any, description: str) -> None:
        self.create_options[name] = (annotation, description)

    def configured(self, model: type[M]) -> M:
        return self.use(model)

    @asynccontextmanager
    async def write(self, lock: str = "") -> AsyncIterator[Change]:
        async with self.store.change(lock=lock) as change:
            self._open[asyncio.current_task()] = change
            try:
                yield change
            finally:
                del self._open[asyncio.current_task()]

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
    ) -> Any:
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
        if change := self._open.get(asyncio.current_task()):
            change.events.append(event)
        else:
            async with self.store.change() as change:
                change.events.append(event)
        return event

    async def record(self, principal: Principal, name: str, **fields: Any) -> Any:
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
