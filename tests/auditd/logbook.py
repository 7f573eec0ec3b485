"""auditd inside the test's own process, and events to feed it."""

import json
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from unittest.mock import patch

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_auditd.export import export
from stockade_auditd.reading import Filter
from stockade_auditd.records import log_of
from stockade_auditd.settings import Settings
from stockade_evidence.keys import Trust
from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_services.events import new_event
from stockade_services.home import Home

ORG = "org_acme"
SECOND = 1 / 86400
"""In days, the unit of retention."""


def caller(org=ORG, actor_type="api_key", request_id=""):
    actor = Actor(type=actor_type, id="key_1", subject="runner", source_ip="203.0.113.4")
    return Caller(tenant=Tenant(org_id=org, org_slug=org[4:]), actor=actor, request_id=request_id)


def event(name="sandbox.exec", resource="sbx1", *, org=ORG, kind="sandbox", request_id="", at=None, **fields):
    made = new_event(
        name, caller(org, request_id=request_id), action=name, resource=(kind, resource), **fields
    )
    if at:
        made.occurred_at.FromDatetime(at)
    return made


@contextmanager
def clock_at(when):
    """What auditd stores meanwhile, it stores at this time."""
    with patch.object(clock, "now_ms", lambda: clock.to_ms(when)):
        yield


class Logbook:
    def __init__(self, auditd):
        self.auditd = auditd
        self._numbers = Counter()

    async def add(self, *events, producer="hostd/1"):
        """Store events, numbered as an outbox would."""
        numbered = []
        for each in events:
            self._numbers[producer, log_of(each.tenant)] += 1
            numbered.append((self._numbers[producer, log_of(each.tenant)], each))
        await self.auditd.appender.submit(producer, numbered)
        return events

    async def live(self, *events, producer="hostd/1"):
        """Store events in the order of their dates, each when it happened."""
        for each in sorted(events, key=lambda made: made.occurred_at.ToNanoseconds()):
            with clock_at(clock.from_ms(each.occurred_at.ToMilliseconds())):
                await self.add(each, producer=producer)

    async def events(self, log=ORG, **where):
        return [each async for each in self.auditd.reader.events(log, Filter(**where))]

    async def export(self, directory, log=ORG):
        directory.mkdir(exist_ok=True)
        *pages, head = [part async for part in export(self.auditd, log)]
        (directory / "events.jsonl").write_bytes(b"".join(stored.line() for page in pages for stored in page))
        for name, text in (head.chain.files() | {"checkpoint": head.note}).items():
            (directory / name).write_text(text)
        return directory

    async def trust(self):
        return Trust((await self.auditd.notary.chain()).keys, required=True)

    async def sql(self, statement):
        async with self.auditd.engine.begin() as connection:
            result = await connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    async def drop_trigger(self, table, verb):
        """What the database's owner can always do."""
        on = f" ON {table}" if self.auditd.engine.dialect.name == "postgresql" else ""
        await self.sql(f"DROP TRIGGER {table}_refuse_{verb}{on}")


@asynccontextmanager
async def open_logbook(home, **settings):
    async with Auditd.open(Settings(home=Home(home), **settings)) as auditd:
        yield Logbook(auditd)


def read_lines(directory):
    return [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]


def write_lines(directory, lines):
    (directory / "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
