"""Changing a live sandbox without copying it: pause, resume, deadlines and egress."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stockade_hostd.host import workspaces
from stockade_hostd.peers import Netd
from stockade_hostd.state.records import Deadlines
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import BRIEF_SYNC_SECONDS, LAST_SYNC_SECONDS, Sandbox
from stockade_hostd.steps import in_thread
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import Lifetime
from stockade_protos.net.v1.net_pb2 import SetPolicyRequest
from stockade_protos.net.v1.policy_pb2 import EgressPolicy
from stockade_services.errors import StockadeError


class Controls:
    def __init__(self, registry: Registry, net: Netd) -> None:
        self._registry = registry
        self._net = net

    @asynccontextmanager
    async def holding(
        self, caller: Caller, sandbox_id: str, *, stopped_too: bool = False
    ) -> AsyncIterator[Sandbox]:
        """The caller's live sandbox, which nothing else changes meanwhile except by stopping it."""
        sandbox = self._registry.owned(caller, sandbox_id)

        def require_usable() -> None:
            if not (stopped_too and sandbox.stopped):
                sandbox.require_live()

        if busy := [task for task in (sandbox.starting, sandbox.stopping) if task and not task.done()]:
            await asyncio.wait(busy)
        require_usable()
        async with sandbox.lock:
            require_usable()
            sandbox.users += 1
            try:
                yield sandbox
            except (StockadeError, OSError):
                require_usable()  # Its end explains the failure better than the broken step does.
                raise
            finally:
                sandbox.users -= 1
                sandbox.touch()

    async def pause(self, sandbox: Sandbox, caller: Caller, reason: str = "client_request") -> None:
        if sandbox.record.state == "running":
            # Its memory may not be kept, so a write that is answered must be covered by a sync.
            sandbox.pausing, used = True, sandbox.last_used
            try:
                await sandbox.sync(LAST_SYNC_SECONDS if reason == "host_shutdown" else BRIEF_SYNC_SECONDS)
                if sandbox.last_used != used:  # A call that had begun before has ended meanwhile.
                    await sandbox.sync()
                await sandbox.machine.pause()
            finally:
                sandbox.pausing = False
            sandbox.require_live()
            sandbox.record.state = "paused"
            await self._registry.commit(
                sandbox, sandbox.event("sandbox.paused", caller, action="sandbox.pause", reason=reason)
            )

    async def resume(self, sandbox: Sandbox, caller: Caller) -> None:
        record = sandbox.record
        if record.hibernation_due not in ("", "idle"):
            raise sandbox.about_to_hibernate()
        if record.out_of_disk:
            raise sandbox.paused()
        if record.state == "paused":
            await sandbox.machine.resume()
            sandbox.require_live()
            record.state, record.hibernation_due = "running", ""
            await self._registry.commit(
                sandbox, sandbox.event("sandbox.resumed", caller, action="sandbox.resume")
            )
            await correct_clock(sandbox)

    async def await_hibernation(self, sandbox: Sandbox, reason: str) -> None:
        """Stops the guest until the gateway brings a key to hibernate it with."""
        await self.pause(sandbox, sandbox.host_caller, reason)
        sandbox.require_live()
        sandbox.record.hibernation_due = reason
        await self._registry.commit(sandbox)

    async def set_lifetime(
        self, sandbox: Sandbox, caller: Caller, lifetime: Lifetime, keep_deadline: bool
    ) -> None:
        record = sandbox.record
        old, new = record.deadlines, Deadlines.from_now(lifetime)
        if keep_deadline:
            new.ttl_ms, new.expires_at = old.ttl_ms, old.expires_at
        if new.lasting and not old.lasting:
            await in_thread(workspaces.make_durable, sandbox.workspace)
        record.deadlines = new
        details = new.details() | {"previous_expires_at": old.details()["expires_at"]}
        event = sandbox.event(
            "sandbox.deadline_changed", caller, action="sandbox.set_deadline", details=details
        )
        await self._registry.commit(sandbox, event)
        if record.hibernation_due == "idle" or (
            record.hibernation_due == "ttl_expired" and not keep_deadline
        ):
            record.hibernation_due = ""
            if not record.out_of_disk:
                await self.resume(sandbox, caller)

    async def set_egress(self, sandbox: Sandbox, caller: Caller, policy: EgressPolicy) -> int:
        reply = await self._net.SetPolicy(
            SetPolicyRequest(caller=caller, sandbox_id=sandbox.workspace.id, policy=policy)
        )
        sandbox.record.egress_policy = policy.label or "deny-all"
        await self._registry.commit(sandbox)
        return reply.connections_cut


async def correct_clock(sandbox: Sandbox) -> None:
    """A guest's clock stands still while it is paused. One that will not listen keeps the wrong time."""
    with suppress(StockadeError):
        await sandbox.guest.set_clock()
