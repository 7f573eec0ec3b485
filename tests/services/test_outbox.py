import asyncio
import sqlite3
from contextlib import asynccontextmanager

import pytest

from stockade_protos.audit.v1 import ingest_pb2, ingest_pb2_grpc
from stockade_protos.common.v1.common_pb2 import Tenant
from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.errors import Unavailable
from stockade_services.events import new_event, system_caller
from stockade_services.home import Home
from stockade_services.outbox import Outbox
from stockade_services.serving import Server
from stockade_services.spool import Spool


class Settings(ServiceSettings):
    service = "hostd"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_AUDITD_ADDRESS", f"unix:{tmp_path}/auditd")
    return Settings.load(Home(tmp_path))


@asynccontextmanager
async def auditd(settings, before=None):
    received = []

    class Ingest(ingest_pb2_grpc.IngestServiceServicer):
        async def Append(self, request, context):
            if before:
                await before()
            received.extend((request.producer, e.event.tenant.org_id, e.sequence) for e in request.events)
            return ingest_pb2.AppendResponse()

    server = Server()
    ingest_pb2_grpc.add_IngestServiceServicer_to_server(Ingest(), server.grpc)
    async with server.listen(settings.peer("auditd")):
        yield received


def event(org="a"):
    return new_event("t.done", system_caller("t", Tenant(org_id=org)), action="t.do", resource=("t", "1"))


async def test_events_are_numbered_for_each_org_without_gaps(settings):
    async with auditd(settings) as received, Outbox.open(settings) as outbox:
        await asyncio.gather(*(outbox.record(event("ab"[n % 2])) for n in range(200)))
        for org in "ab":
            assert [number for _, owner, number in received if owner == org] == list(range(1, 101))


async def test_events_outlive_an_outage_and_a_restart(settings):
    async with Outbox.open(settings) as outbox:
        await outbox.post(event())
        with pytest.raises(Unavailable, match="audit log cannot be written"):
            await outbox.record(event())
    async with auditd(settings) as received, Outbox.open(settings) as reopened:
        await reopened.record(event())
        assert received == [(outbox.producer, "a", number) for number in (1, 2, 3)]


async def test_a_record_is_not_failed_by_an_attempt_that_began_before_it(settings):
    arrived, released = asyncio.Event(), asyncio.Event()

    async def fail_once():
        if not arrived.is_set():
            arrived.set()
            await released.wait()
            raise Unavailable("Still starting.")

    async with auditd(settings, fail_once) as received, Outbox.open(settings) as outbox:
        await outbox.post(event())
        await arrived.wait()
        recording = asyncio.create_task(outbox.record(event()))
        await outbox.post(event())
        await outbox.post(event())
        released.set()
        await recording
        assert len(received) == 4


async def test_a_repeated_event_takes_no_new_number(settings):
    first = event()
    async with auditd(settings) as received:
        for events in ([first], [first, event()]):
            async with Outbox.open(settings) as outbox:
                await outbox.record(*events)
    assert [number for *_, number in received] == [1, 2]


def test_a_later_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "outbox.db").execute("PRAGMA user_version=2").connection.close()
    with pytest.raises(ConfigError, match="later release"):
        Spool(tmp_path / "outbox.db")
