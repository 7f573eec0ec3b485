"""Redoes what the log records and a restored database has not seen, and says what cannot be redone.

It ends before the gateway listens, so a revoked key never works and a deleted snapshot is never listed.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from stockade_gateway.core.events import Alert, Event
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.relay import Relay
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer
from stockade_gateway.core.store import PLATFORM, Store
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.restores.made_since import MadeSince
from stockade_gateway.restores.marker import Restored
from stockade_protos.audit.v1.log_pb2 import ListEventsRequest
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub
from stockade_services.errors import StockadeError
from stockade_services.home import Home
from stockade_services.logs import get_logger

CLOCK_MARGIN = timedelta(hours=1)
_MOST_RECORDED = 500
log = get_logger()


class BackupRestored(Event, name="backup.restored", action="backup.restore", about="backup"):
    taken_at: datetime | None
    replayed: Mapping[str, int]
    lost: list[str]


@dataclass
class Replay:
    _store: Store
    _relay: Relay
    _peers: Peers
    _home: Home
    _orgs: Orgs
    _replayers: Sequence[Replayer]

    async def run_if_restored(self) -> list[str]:
        """Returns what could not be brought back. Call it before anything is recorded."""
        path = Restored.path(self._home)
        if not path.exists():
            return []
        restored = Restored.model_validate_json(path.read_text())
        async with self._store.change() as change:
            await change.renumber()
            for producer, entry in restored.unsent:
                change.resend(producer, bytes.fromhex(entry))
        while not await self._auditd_has_everything():
            await asyncio.sleep(1)
        handlers = defaultdict[str, list[Handler]](list)
        for replayer in self._replayers:
            await replayer.begin()
            for name, handler in replayer.handlers().items():
                handlers[name].append(handler)
        orgs = [Principal.system(org.id, org.slug) for org in await self._orgs.all(terminated=True)]
        replayed = Counter[str]()
        losses = {
            system: await self._replay(system, handlers, restored.taken_at, replayed)
            for system in (*orgs, PLATFORM)
        }
        everything = [sentence for sentences in losses.values() for sentence in sentences]
        for replayer in self._replayers:
            everything += [lost.sentence for lost in await replayer.finish()]
        async with self._store.change() as change:
            for system, sentences in losses.items():
                if sentences:
                    change.record(
                        _alert(system, restored.taken_at, sentences), reason="settings_rolled_back", by=system
                    )
            backup_id, lost = restored.backup_id or "external", everything[:_MOST_RECORDED]
            change.record(BackupRestored(backup_id, taken_at=restored.taken_at, replayed=replayed, lost=lost))
        await self._relay.flush()
        path.unlink()
        return everything

    async def _auditd_has_everything(self) -> bool:
        try:
            await self._relay.flush()
        except StockadeError:
            log.warning("the restored database is not served until auditd answers")
            return False
        return True

    async def _replay(
        self,
        system: Principal,
        handlers: Mapping[str, list[Handler]],
        taken_at: datetime | None,
        replayed: Counter[str],
    ) -> list[str]:
        lost, newer = [], MadeSince(taken_at)
        async for event in self._events(system, {*handlers, *newer.events}, taken_at):
            newer.note(event)
            for handler in handlers.get(event["event"], ()):
                if isinstance(outcome := await handler(system, event), Lost):
                    lost.append(outcome.sentence)
                elif outcome:
                    replayed[event["event"]] += 1
        return [*dict.fromkeys(lost), *newer.sentences(system.org_slug or "the platform")]

    async def _events(
        self, system: Principal, names: Iterable[str], since: datetime | None
    ) -> AsyncIterator[Logged]:
        always = {name for replayer in self._replayers for name in replayer.of_any_status}
        request = ListEventsRequest(caller=system.caller)
        request.filter.events.extend(sorted(names))
        if since:
            request.filter.from_time.FromDatetime(since - CLOCK_MARGIN)
        async for reply in LogServiceStub(self._peers.channel("auditd")).ListEvents(request):
            for event in map(json.loads, reply.lines.splitlines()):
                if event["outcome"]["status"] == "completed" or event["event"] in always:
                    yield event


def _alert(system: Principal, taken_at: datetime | None, lost: list[str]) -> Alert:
    facts = {"to": taken_at and taken_at.isoformat(), "lost": lost[:_MOST_RECORDED]}
    about = "org" if system.org_id else "service"
    return Alert(system.org_id or "gateway", about=about, facts=facts, action="backup.restore")
