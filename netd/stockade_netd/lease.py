"""One sandbox's slot, the policy in force on it, and what it has open."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from typing import Any

from stockade_netd import rulesets
from stockade_netd.denial_log import DenialLog, Packet
from stockade_netd.firewall import Firewall
from stockade_netd.policy import Injection, Policy
from stockade_netd.records import Attempt, Recorder
from stockade_netd.settings import Settings
from stockade_netd.throttle import Throttle
from stockade_netd.topology import Slot
from stockade_protos.net.v1.net_pb2 import LeaseRequest
from stockade_services.egress_rules import Decision, Mode, Target
from stockade_services.logs import get_logger
from stockade_services.tasks import to_completion

CONNECTIONS_RULE = "limit:connections"
_MAX_REMEMBERED_ADDRESSES = 2048
_MAX_NAMES_PER_ADDRESS = 16
log = get_logger()


@dataclass
class Connection:
    """What a connection was allowed as, kept so that a new policy can judge it again."""

    target: Target | None = None
    injection: Injection | None = None


class Lease:
    def __init__(
        self,
        machine_id: str,
        request: LeaseRequest,
        policy: Policy,
        slot: Slot,
        firewall: Firewall,
        settings: Settings,
        noted: asyncio.Event,
    ) -> None:
        self.id = machine_id
        """What hostd names it by. Records name the request's sandbox, which differs once it is assigned."""
        self.request = request
        self.policy = policy
        self.slot = slot
        self.firewall = firewall
        self.records = Recorder(
            request.sandbox_id, request.caller.tenant, request.host_id, policy, settings, noted
        )
        self.sending = Throttle(policy.bytes_per_second)
        self.receiving = Throttle(policy.bytes_per_second)
        self.lock = asyncio.Lock()
        """Held while the firewall is read or changed."""
        self.connections: dict[asyncio.Task[None], Connection] = {}
        self.lookups: set[asyncio.Task[None]] = set()
        self.closed = False
        self._names: dict[IPv4Address, list[str]] = {}
        self._denials = DenialLog(slot.path, self._refused, self.records.note_unnamed)

    async def assign(self, request: LeaseRequest, policy: Policy) -> None:
        """Under the lock. Its guest has not run, so there is nothing to cut and nothing to record."""
        if rulesets.slot_ruleset(policy.rules, policy.fixed) != self.firewall.ruleset:
            await self.enforce(policy)
        self.request, self.policy = request, policy
        self.sending.rate = self.receiving.rate = policy.bytes_per_second
        self.records.follow(policy)
        self.records.attribute(request.sandbox_id, request.caller.tenant)

    def decide(self, target: Target) -> Decision:
        """The fixed rules, and then the policy."""
        broken = target.address and self.policy.fixed.broken_by(target.address, target.port)
        return Decision(False, broken) if broken else self.policy.rules.decide(target)

    def note(self, target: Target, decision: Decision, injection: Injection | None = None) -> None:
        secrets = tuple(credential.name for credential in injection.credentials) if injection else ()
        self.records.note(replace(Attempt.of(target, decision), secrets=secrets))

    def injection_for(self, target: Target) -> Injection | None:
        return self.policy.injections.get((target.name or "", target.port or 0))

    def names_at(self, address: IPv4Address) -> list[str]:
        """The names for which the guest was given this address, the latest first."""
        return self._names.get(address, [])

    def named(self, target: Target) -> Target:
        """Names a connection that does not say where it is going, by what the guest looked up."""
        names = self.names_at(target.address) if target.address else []
        candidates = [replace(target, name=name) for name in names]
        listed = (candidate for candidate in candidates if self.policy.rules.decide(candidate).entry)
        return next(listed, candidates[0] if candidates else target)

    async def remember(self, name: str, addresses: list[IPv4Address]) -> None:
        """Opens the firewall to addresses that the guest is about to be given."""
        async with self.lock:
            if self.closed:
                return
            new = [address for address in addresses if address not in self._names]
            excess = max(0, len(self._names) + len(new) - _MAX_REMEMBERED_ADDRESSES)
            stale = [address for address in self._names if address not in addresses][:excess]
            if new and self.policy.rules.mode is Mode.ALLOW_LIST:
                script = rulesets.change_resolved("add", new + stale)
                await _in_thread(self.firewall.change, script + rulesets.change_resolved("delete", stale))
            for address in stale:
                del self._names[address]
            for address in addresses:
                others = [other for other in self._names.pop(address, []) if other != name]
                self._names[address] = [name, *others][:_MAX_NAMES_PER_ADDRESS]

    def open(
        self, target: Target, serve: Callable[[Connection], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None] | None:
        """Serves a connection in a task of its own, unless the sandbox has too many."""
        if len(self.connections) >= self.policy.connections:
            self.note(self.named(target), Decision(False, CONNECTIONS_RULE))
            return None
        connection = Connection()
        task = asyncio.create_task(serve(connection))
        self.connections[task] = connection
        task.add_done_callback(self._finished)
        return task

    async def enforce(self, policy: Policy) -> int:
        """Puts a policy in force, under the lock. Returns how many connections that cut."""
        allowed = {
            address: [name for name in names if policy.rules.decide(Target(name)).allowed]
            for address, names in self._names.items()
        }
        kept = {address: names for address, names in allowed.items() if names}
        await _in_thread(self.firewall.replace, rulesets.slot_ruleset(policy.rules, policy.fixed, kept))
        if policy is not self.policy:
            self._denials.drain()
            self.records.follow(policy)
        self.policy, self._names = policy, kept
        self.sending.rate = self.receiving.rate = policy.bytes_per_second
        doomed = [task for task, connection in self.connections.items() if not self._may_stay(connection)]
        await _cancel(doomed)
        return len(doomed)

    async def close(self) -> None:
        self.closed = True
        await _cancel([*self.connections, *self.lookups])
        self._denials.close()
        self.records.end_window()

    def _may_stay(self, connection: Connection) -> bool:
        if connection.target is None:  # Yet to be judged, which the new policy will do.
            return True
        decision = self.decide(connection.target)
        if not decision.allowed:
            self.note(connection.target, decision)
        return decision.allowed and connection.injection == self.injection_for(connection.target)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self.connections[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("a connection failed", sandbox_id=self.request.sandbox_id, exc_info=error)

    def _refused(self, rule: str, packet: Packet) -> None:
        names = self.names_at(packet.address) if isinstance(packet.address, IPv4Address) else []
        address = str(packet.address)
        destination = names[0] if names else address
        self.records.note(Attempt(False, destination, packet.port, packet.protocol, rule, address=address))


def _in_thread(work: Callable[[str], None], script: str) -> Awaitable[None]:
    # A thread cannot be cancelled, so the lock must be held until it has finished.
    return to_completion(asyncio.to_thread(work, script))


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    cancelled = [task for task in tasks if task.cancel()]
    if cancelled:
        await asyncio.wait(cancelled)
