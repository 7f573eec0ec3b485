"""The way in to a sandbox's guest, for every face."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.entry import Entry
from stockade_gateway.sandboxes.model import SandboxInfo, Status
from stockade_gateway.sandboxes.power import Power
from stockade_services.errors import Conflict

P = ParamSpec("P")
T = TypeVar("T")

ATTEMPTS = 20


def outlasts_hibernation(use_case: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Calls again when the sandbox went into hibernation between `reach` and the call to its host.

    The host gives these two codes only before anything has begun in the guest.
    """

    @wraps(use_case)
    async def persist(*arguments: P.args, **options: P.kwargs) -> T:
        for _ in range(ATTEMPTS - 1):
            try:
                return await use_case(*arguments, **options)
            except Conflict as error:
                if error.code not in ("sandbox_hibernated", "sandbox_hibernating"):
                    raise
            await asyncio.sleep(0.1)
        return await use_case(*arguments, **options)

    return persist


@dataclass
class Access:
    _catalog: Catalog
    _locks: Locks
    _power: Power
    _hosts: Hosts
    _entry: Entry

    async def reach(self, principal: Principal, sandbox_id: str) -> tuple[SandboxInfo, Host]:
        """Check that the principal may go in, wake it if it hibernates, and say where it runs."""
        row = await self._entry.admit(principal, sandbox_id)
        if row.status in (Status.HIBERNATED, Status.CREATING) or self._locks.is_taken(sandbox_id):
            row = await self._power.wake(principal, sandbox_id)
        return row, await self._hosts.wait_for(row.host_id)

    async def settled(self, principal: Principal, sandbox_id: str) -> SandboxInfo:
        """As it is once a hibernation or a wake that is under way has ended."""
        row = await self._catalog.get(principal, sandbox_id)
        if not self._locks.is_taken(sandbox_id):
            return row
        async with self._locks.take(sandbox_id):
            return await self._catalog.get(principal, sandbox_id)

    async def host_of(self, row: SandboxInfo) -> Host:
        """For a call that must wake nothing."""
        return await self._hosts.wait_for(row.host_id)
