"""On a real filesystem that is filled and then freed."""

import json
import os
import subprocess
import sys

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from stockade_protos.audit.v1.ingest_pb2 import AppendRequest
from stockade_protos.audit.v1.ingest_pb2_grpc import (
    IngestServiceServicer,
    IngestServiceStub,
    add_IngestServiceServicer_to_server,
)
from stockade_services import database, disk, health, rpc
from stockade_services.errors import DiskFull
from stockade_services.home import Home
from stockade_services.outbox import Outbox
from stockade_services.serving import Server
from tests.auditd import logbook
from tests.harness.small_disk import small_disk
from tests.services.test_outbox import Settings, auditd, event


@pytest.fixture
def small():
    with small_disk(96) as made:
        yield made


@pytest.fixture
def settings(small, tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_AUDITD_ADDRESS", f"unix:{tmp_path}/auditd")
    return Settings.load(Home(small.path))


def test_logging_survives_a_full_disk_and_a_value_that_json_cannot_hold(small):
    program = """
import logging, sys
from stockade_services import logs
logs.configure("netd")
log = logs.get_logger()
log.info("before")
print(flush=True)
input()
for _ in range(100):
    log.info("during", padding="x" * 1000)
    logging.getLogger("library").error("during")
print(flush=True)
input()
log.info("after", odd={(1, 2): 3})
log.info("last")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        (small.path / "log").open("ab") as log,
        subprocess.Popen([sys.executable, "-c", program], stderr=log, **pipes) as child,
    ):
        for change in (small.fill, small.free):
            assert child.stdout.readline()
            change()
            child.stdin.write(b"\n")
    assert child.returncode == 0
    after, last = map(json.loads, (small.path / "log").read_text().splitlines()[-2:])
    assert (after["event"], last["event"], "lines_lost" in last) == ("after", "last", False)
    assert after["lines_lost"] > 150


async def test_the_outbox_refuses_while_it_cannot_write_and_then_goes_on_without_a_gap(small, settings):
    async with auditd(settings) as received, Outbox.open(settings) as outbox:
        await outbox.record(event())
        small.fill()
        for _ in range(3):
            with pytest.raises(DiskFull):
                await outbox.record(event())
        small.free()
        await outbox.record(event())
    assert sorted({number for *_, number in received}) == [1, 2]


async def test_auditd_refuses_while_it_cannot_write_and_then_goes_on(small):
    async with logbook.open_logbook(small.path / "home") as book:
        submit = book.auditd.appender.submit
        await submit("hostd/1", [(1, logbook.event())])
        small.fill()
        with pytest.raises(DiskFull):
            await submit("hostd/1", [(2, logbook.event())])
        small.free()
        before = (await book.auditd.trees.sizes())[logbook.ORG]
        await submit("hostd/1", [(2, logbook.event())])
        assert (await book.auditd.trees.sizes())[logbook.ORG] == before + 1


async def test_the_reserve_keeps_records_going_and_is_made_again(small, settings):
    with disk.reserving(small.path):
        async with auditd(settings) as received, Outbox.open(settings) as outbox:
            assert health.problems() == []
            small.fill()
            for _ in range(20):
                await outbox.record(event())
            assert len(received) == 20
            disk.refill()
            assert health.problems() == [health.DISK_FULL]
            with pytest.raises(DiskFull):
                disk.require_space()
            small.free()
            disk.require_space()
            disk.refill()
            assert (small.path / "reserve").stat().st_blocks * 512 >= disk.RESERVE_BYTES


async def test_a_writer_that_takes_all_that_is_freed_leaves_room_for_what_is_urgent(small):
    async def write():
        async with engine.begin() as connection:
            await connection.execute(text("INSERT INTO notes VALUES (randomblob(20000))"))

    with disk.reserving(small.path):
        async with database.open_engine(f"sqlite:///{small.path}/test.db") as engine:
            async with engine.begin() as connection:
                await connection.execute(text("CREATE TABLE notes (body BLOB)"))
            written = 0
            with pytest.raises(DBAPIError) as caught:
                for written in range(100):  # noqa: B007
                    small.fill()
                    await write()
            assert written > 1 and disk.is_full_error(caught.value)
            disk.make_room(urgent=True)
            await write()


async def test_any_call_that_finds_the_disk_full_says_so(small, tmp_path):
    class Writing(IngestServiceServicer):
        async def Append(self, request, context):
            (small.path / "file").write_bytes(os.urandom(1 << 20))

    small.fill()
    server, address = Server(), f"unix:{tmp_path}/s"
    add_IngestServiceServicer_to_server(Writing(), server.grpc)
    async with server.listen(address), rpc.connect(address, "auditd") as channel:
        with pytest.raises(DiskFull):
            await IngestServiceStub(channel).Append(AppendRequest())


async def test_a_database_tells_a_full_disk_from_other_errors(postgres_url):
    async with database.open_engine(postgres_url) as engine:
        for condition in ("disk_full", "out_of_memory"):
            with pytest.raises(DBAPIError) as caught:
                async with engine.connect() as connection:
                    await connection.execute(text(f"DO $$ BEGIN RAISE {condition}; END $$"))
            assert disk.is_full_error(caught.value) == (condition == "disk_full")
