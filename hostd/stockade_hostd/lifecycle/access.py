"""How calls into a guest find their sandbox."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from stockade_hostd.lifecycle.controls import Controls
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import Conflict, StockadeError
from stockade_services.events import Status
from stockade_services.outbox import Outbox


class GuestSession:
    """A call's way into the guest, and into the record. `post` still works once the sandbox has ended."""

    def __init__(self, sandbox: Sandbox, outbox: Outbox) -> None:
        self.guest = sandbox.guest
        self._sandbox = sandbox
        self._outbox = outbox

    async def post(
        self,
        caller: Caller,
        event: str,
        *,
        action: str,
        status: Status,
        reason: str = "",
        exit_code: int | None = None,
        details: Mapping[str, object] | None = None,
    ) -> None:
        made = self._sandbox.event(
            event, caller, action=action, status=status, reason=reason, details=details
        )
        if exit_code is not None:
            made.outcome.exit_code = exit_code
        await self._outbox.post(made, routine=True)


class Access:
    def __init__(self, registry: Registry, controls: Controls, outbox: Outbox) -> None:
        self._registry = registry
        self._controls = controls
        self._outbox = outbox

    @asynccontextmanager
    async def use(
        self, caller: Caller, sandbox_id: str, *, passive: bool = False
    ) -> AsyncIterator[GuestSession]:
        """Checks ownership and state. Unless the use is passive, the sandbox is not idle until it ends."""
        sandbox = await self._registry.started(caller, sandbox_id)
        stopped = sandbox.hibernating or sandbox.record.state == "paused"
        if stopped and passive:
            raise sandbox.paused()
        if stopped or (sandbox.pausing and not passive):
            async with self._controls.holding(caller, sandbox_id):
                if sandbox.record.hibernation_due:
                    await self._controls.resume(sandbox, caller)
                if sandbox.record.state == "paused":
                    raise sandbox.paused()
        sandbox.users += not passive
        try:
            yield GuestSession(sandbox, self._outbox)
        except StockadeError as error:
            if sandbox.live and sandbox.record.out_of_disk:
                raise sandbox.paused() from error
            if sandbox.live:
                raise
            # Not `absence()`, which invites a retry: the work may have begun.
            ending = sandbox.record.ending
            if sandbox.record.stopped_for:
                why = f"stopped ({sandbox.record.stopped_for}), keeping its files,"
            elif ending and ending.hibernated_as:
                why = "was hibernated"
            else:
                why = f"ended ({ending and ending.reason})"
            raise Conflict(
                f"Sandbox {sandbox_id} {why} during this call.", code="sandbox_interrupted"
            ) from error
        finally:
            if not passive:
                sandbox.users -= 1
                sandbox.touch()
                sandbox.has_answered.set()
