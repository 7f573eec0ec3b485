"""Expiry erases bodies and nothing else, on time and never before."""

import asyncio

import pytest
from sqlalchemy.exc import DBAPIError

from stockade_auditd import reading
from stockade_auditd.export import export
from stockade_auditd.records import PERMANENT
from stockade_auditd.retention import expiry
from stockade_auditd.retention.holds import Holds
from stockade_evidence.export import verify_export
from stockade_services.errors import NotFound, PermissionDenied
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, SECOND, caller, event, open_logbook, read_lines, write_lines

BRIEF = {"retention_days": {"egress": SECOND / 1000}}


@pytest.fixture
async def book(tmp_path, database_url):
    async with open_logbook(tmp_path / "home", database_url=database_url, **BRIEF) as opened:
        yield opened


def brief(resource="sbx1", **details):
    return event("egress.denied", resource, retention=Retention.EGRESS, details=details)


async def expire(book):
    await asyncio.sleep(0.01)
    return await expiry.expire(book.auditd)


async def faults(book, directory):
    report = verify_export(await book.export(directory), await book.trust())
    return [(fault.code, fault.event_id) for fault in report.faults]


async def claim_expiry(book, *indexes):
    """Record an expiry as auditd would, whether or not it was due."""
    record = event("audit.expired", details={"ranges": [[index, index] for index in indexes]})
    record.retention_class = PERMANENT
    await book.auditd.appender.record(record)


async def test_a_lawful_expiry_erases_bodies_is_recorded_and_still_verifies(book, tmp_path, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH_ENTRIES", 2)
    await book.add(brief(destination="private.example"), brief(), event(), brief())
    earlier = (await book.auditd.notary.checkpoint(ORG)).note
    assert (await expire(book), await expire(book)) == (3, 0)
    assert [each["event"] for each in await book.events()] == [
        "sandbox.exec",
        "audit.expired",
        "audit.expired",
    ]
    report = verify_export(await book.export(tmp_path / "out"), await book.trust(), since=earlier)
    assert (report.verdict, report.facts["erased"]) == ("verified", 3)
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"private.example" in path.read_bytes()
    ]


async def test_an_erasure_before_its_time_is_reported_with_or_without_a_record(book, tmp_path):
    _, victim = await book.add(event(), event())
    await book.drop_trigger("audit_bodies", "delete")
    await book.sql(f"DELETE FROM audit_bodies WHERE log = '{ORG}' AND idx = 1")
    assert await faults(book, tmp_path / "out") == [("erased_early", victim.event_id)]
    await claim_expiry(book, 1)
    assert await faults(book, tmp_path / "out") == [("erased_early", victim.event_id)]


async def test_a_body_taken_out_of_an_export_is_reported_even_when_it_was_due(book, tmp_path):
    (victim,) = await book.add(brief())
    # Only auditd's own record counts, not a service's event of the same name.
    await book.add(event("audit.expired", details={"ranges": [[0, 0]]}))
    lines = read_lines(await book.export(tmp_path / "out"))
    del lines[0]["log"]["salt"]
    write_lines(tmp_path / "out", [{"log": lines[0]["log"] | {"erased": True}}, lines[1]])
    (fault,) = verify_export(tmp_path / "out", await book.trust()).faults
    assert (fault.code, fault.event_id) == ("erasure_unrecorded", victim.event_id)


async def test_a_hold_keeps_what_it_covers_until_it_is_released(book, tmp_path):
    holds = Holds(book.auditd)
    await book.add(brief("held"), brief("snap1", sandbox_id="held"), brief("free"))
    whole = await holds.place(caller(actor_type="operator"), "", "subpoena")
    one = await holds.place(caller(), "held", "dispute")
    assert await expire(book) == 0
    with pytest.raises(DBAPIError, match="append-only"):
        await book.sql("DELETE FROM audit_bodies WHERE resource_id = 'free'")
    with pytest.raises(PermissionDenied):
        await holds.release(caller(), whole.id)
    with pytest.raises(NotFound):
        await holds.release(caller("org_other"), one.id)
    with pytest.raises(NotFound):
        await holds.place(caller(), "mistyped", "dispute")
    assert await holds.in_force(ORG) == [whole, one]
    await holds.release(caller(actor_type="operator"), whole.id)
    assert await expire(book) == 1
    await holds.release(caller(), one.id)
    assert await expire(book) == 2
    assert await faults(book, tmp_path / "out") == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_an_erasure_under_a_hold_is_reported(book, tmp_path):
    (victim,) = await book.add(brief())
    await Holds(book.auditd).place(caller(), "", "subpoena")
    await book.drop_trigger("audit_bodies", "delete")
    await book.sql(f"DELETE FROM audit_bodies WHERE log = '{ORG}' AND idx = 0")
    await claim_expiry(book, 0)
    assert await faults(book, tmp_path / "out") == [("erased_under_hold", victim.event_id)]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_an_export_that_an_expiry_overtakes_still_verifies(book, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_ENTRIES", 2)
    await book.add(*(brief() for _ in range(5)))
    parts = export(book.auditd, ORG)
    first = await anext(parts)
    assert await expire(book) == 5
    *pages, head = [first, *[part async for part in parts]]
    directory = await book.export(tmp_path / "out")
    (directory / "events.jsonl").write_bytes(b"".join(stored.line() for page in pages for stored in page))
    (directory / "checkpoint").write_text(head.note)
    report = verify_export(directory, await book.trust())
    assert (report.verdict, report.facts["erased"]) == ("verified", 3)
