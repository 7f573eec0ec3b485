"""One sandbox's egress events, aggregated so that it cannot flood the log.

In each window, the first attempt at a destination is recorded at once and the rest as one count at the
window's end. Past a number of destinations, attempts are only counted.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from stockade_netd.policy import Policy
from stockade_netd.settings import Settings
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_services.egress_rules import Decision, Mode, Target
from stockade_services.events import Retention, new_event, system_caller

OVERFLOW_DESTINATION = "(other)"
OVERFLOW_RULE = "overflow"


@dataclass(frozen=True)
class Attempt:
    allowed: bool
    destination: str
    port: int | None
    protocol: str
    rule: str
    would_deny: bool = False
    secrets: tuple[str, ...] = ()
    address: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, target: Target, decision: Decision) -> "Attempt":
        return cls(
            decision.allowed,
            target.name or str(target.address),
            target.port,
            target.protocol,
            decision.rule,
            decision.would_deny,
            address=None if target.address is None else str(target.address),
        )


class Recorder:
    def __init__(
        self,
        sandbox_id: str,
        tenant: Tenant,
        host: str,
        policy: Policy,
        settings: Settings,
        noted: asyncio.Event,
    ) -> None:
        self._noted = noted
        self._sandbox_id = sandbox_id
        self._caller = system_caller("netd", tenant)
        self._host = host
        self._policy = policy
        self._settings = settings
        self._events: list[Event] = []
        self._repeats: dict[Attempt, int] = {}
        self._named: Counter[bool] = Counter()
        self._window_began = time.monotonic()

    @property
    def pending(self) -> bool:
        """Whether `take` has anything to give, now or at the end of the window."""
        return bool(self._events or self._repeats)

    def note(self, attempt: Attempt) -> None:
        self._open_window()
        if attempt in self._repeats:
            self._repeats[attempt] += 1
        elif self._named[attempt.allowed] < self._settings.records_per_window:
            self._named[attempt.allowed] += 1
            self._repeats[attempt] = 0
            self._emit(attempt, 1)
        else:
            self.note_unnamed(1, allowed=attempt.allowed, would_deny=attempt.would_deny)

    def note_unnamed(self, count: int, *, allowed: bool = False, would_deny: bool = False) -> None:
        self._open_window()
        other = Attempt(allowed, OVERFLOW_DESTINATION, None, "other", OVERFLOW_RULE)
        other = replace(other, would_deny=would_deny)
        self._repeats[other] = self._repeats.get(other, 0) + count

    def attribute(self, sandbox_id: str, tenant: Tenant) -> None:
        self._sandbox_id, self._caller = sandbox_id, system_caller("netd", tenant)

    def follow(self, policy: Policy) -> None:
        """What was counted so far stays under the policy that decided it."""
        self.end_window()
        self._policy = policy

    def end_window(self) -> None:
        for attempt, count in self._repeats.items():
            if count:
                self._emit(attempt, count)
        self._repeats.clear()
        self._named.clear()
        self._window_began = time.monotonic()

    def take(self) -> list[Event]:
        """The events that are due."""
        if time.monotonic() - self._window_began >= self._settings.record_window_seconds:
            self.end_window()
        events, self._events = self._events, []
        return events

    def _open_window(self) -> None:
        if not self._repeats:
            self._window_began = time.monotonic()
            self._noted.set()

    def _emit(self, attempt: Attempt, count: int) -> None:
        details: dict[str, object] = {
            "destination": attempt.destination,
            "address": attempt.address,
            "port": attempt.port,
            "protocol": attempt.protocol,
            "rule": attempt.rule,
            "policy": self._policy.name,
            "policy_version": self._policy.version,
            "mode": self._policy.rules.mode.value,
            "count": count,
        }
        if self._policy.rules.mode is Mode.OBSERVE and attempt.allowed:
            details["would_deny"] = attempt.would_deny
        if attempt.secrets:
            details["secrets"] = attempt.secrets
        event = new_event(
            "egress.allowed" if attempt.allowed else "egress.denied",
            self._caller,
            action="egress.resolve" if attempt.protocol == "dns" else "egress.connect",
            resource=("sandbox", self._sandbox_id),
            status="completed" if attempt.allowed else "denied",
            reason="" if attempt.allowed else attempt.rule,
            details=details,
            retention=Retention.EGRESS,
        )
        event.host = self._host
        self._events.append(event)
