"""The record of a firewall that someone else changed, and the watch on the hub's own."""

import asyncio
from pathlib import Path

from stockade_netd import rulesets
from stockade_netd.firewall import Firewall
from stockade_protos.audit.v1.ingest_pb2 import Event
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_services.events import new_event, system_caller
from stockade_services.outbox import Outbox


def drift_events(resource: tuple[str, str], tenant: Tenant | None = None, host: str = "") -> list[Event]:
    caller, action, reason = system_caller("netd", tenant), "firewall.repair", "firewall_drift"
    events = [
        new_event("firewall.repaired", caller, action=action, resource=resource, reason=reason),
        new_event("alert.raised", caller, action=action, resource=resource, status="failed", reason=reason),
    ]
    for event in events:
        event.host = host
    return events


class HubFirewall:
    def __init__(self, hub: Path, digest_file: Path, instance: str, outbox: Outbox) -> None:
        """`digest_file` must go when the hub does: it says what an earlier netd left there."""
        self._digest_file = digest_file
        self._instance = instance
        self._outbox = outbox
        self._firewall = Firewall(hub, digest_file.read_text() if digest_file.exists() else "")

    async def start(self) -> None:
        if self._firewall.digest:
            await self.repair_drift()
        await self._apply()

    async def repair_drift(self) -> None:
        if await self._firewall.has_drifted():
            await self._apply()
            await self._outbox.post(*drift_events(("firewall", self._instance)))

    async def _apply(self) -> None:
        await asyncio.to_thread(self._firewall.replace, rulesets.hub_ruleset())
        self._digest_file.write_text(self._firewall.digest)
