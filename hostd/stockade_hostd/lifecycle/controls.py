"""Changing a live sandbox without copying it: pause, resume, deadlines and egress."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stockade_hostd.copies.volumes import Volumes
from stockade_hostd.peers import Netd
from stockade_hostd.state.records import Deadlines
from stockade_hostd.state.registry import Registry
from stockade_hostd.state.sandbox import Sandbox
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import Lifetime
from stockade_protos.net.v1.net_pb2 import SetPolicyRequest
from stockade_protos.net.v1.policy_pb2 import EgressPolicy
from stockade_services.errors import Conflict, StockadeError


class Controls:
    def __init__(self, registry: Registry, volumes: Volumes, net: Netd) -> None:
        self._registry = registry
        self._volumes = volumes
        self._net = net

    @asynccontextmanager
    async def holding(self, caller: Caller, sandbox_id: str) -> AsyncIterator[Sandbox]:
        """The caller's live sandbox, which nothing else changes meanwhile except by destroying it."""
        sandbox = await self._registry.started(caller, sandbox_id)
        async with sandbox.lock:
            sandbox.require_live()
            sandbox.users += 1
            try:
                yield sandbox
            except (StockadeError, OSError):
                sandbox.require_live()  # Its end explains the failure better than the broken step does.
                raise
            finally:
                sandbox.users -= 1
                sandbox.touch()

    async def pause(self, sandbox: Sandbox, caller: Caller, reason: str = "client_request") -> None:
        if sandbox.record.state == "running":
            await self._volumes.flush(sandbox)
            await sandbox.machine.pause()
            sandbox.require_live()
            sandbox.record.state = "paused"
            await self._registry.commit(
                sandbox, sandbox.event("sandbox.paused", caller, action="sandbox.pause", reason=reason)
            )

    async def resume(self, sandbox: Sandbox, caller: Caller) -> None:
        record = sandbox.record
        if record.hibernation_due == "ttl_expired":
            message = f"Sandbox {sandbox.id} has expired and is about to hibernate. Try again shortly."
            raise Conflict(message, code="sandbox_hibernating", retry_after=1)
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
        sandbox.record.hibernation_due = reason
        await self._registry.commit(sandbox)

    async def set_lifetime(
        self, sandbox: Sandbox, caller: Caller, lifetime: Lifetime, keep_deadline: bool
    ) -> None:
        record = sandbox.record
        old, new = record.deadlines, Deadlines.from_now(lifetime)
        if keep_deadline:
            new.ttl_ms, new.expires_at = old.ttl_ms, old.expires_at
        record.deadlines = new
        details = new.details() | {"previous_expires_at": old.details()["expires_at"]}
        event = sandbox.event(
            "sandbox.deadline_changed", caller, action="sandbox.set_deadline", details=details
        )
        await self._registry.commit(sandbox, event)
        if record.hibernation_due == "idle" or (record.hibernation_due and not keep_deadline):
            record.hibernation_due = ""
            await self.resume(sandbox, caller)

    async def set_egress(self, sandbox: Sandbox, caller: Caller, policy: EgressPolicy) -> int:
        reply = await self._net.SetPolicy(
            SetPolicyRequest(caller=caller, sandbox_id=sandbox.id, policy=policy)
        )
        sandbox.record.egress_policy = policy.label or "deny-all"
        await self._registry.commit(sandbox)
        return reply.connections_cut


async def correct_clock(sandbox: Sandbox) -> None:
    """A guest's clock stands still while it is paused. One that will not listen keeps the wrong time."""
    with suppress(StockadeError):
        await sandbox.guest.set_clock()
