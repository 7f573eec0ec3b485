"""What is stored, on SQLite and on PostgreSQL."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event as sql_event
from sqlalchemy.exc import DBAPIError

from stockade_auditd import reading, tables
from stockade_auditd.reading import Filter
from stockade_evidence import merkle
from stockade_evidence.entry import Entry
from stockade_evidence.export import verify_export
from stockade_services.config import ConfigError
from stockade_services.errors import InvalidArgument, Unavailable
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, caller, event, open_logbook

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


async def test_the_tables_are_what_the_migrations_make(any_book):
    def differences(connection):
        ours = {"include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables}
        return compare_metadata(MigrationContext.configure(connection, opts=ours), tables.metadata)

    async with any_book.auditd.engine.connect() as connection:
        assert await connection.run_sync(differences) == []


async def test_an_event_comes_back_in_the_published_schema(book):
    made = event("sandbox.destroyed", request_id="req_1", at=NOON, reason="ttl_expired", details={"n": "é"})
    made.host, made.lifetime_ms, made.data_disposition = "host1", 0, "reclaimed"
    made.isolation.boundary, made.image.template, made.outcome.exit_code = "qemu-emulated", "base", 0
    await book.add(made)
    (stored,) = await book.events()
    header, retention = stored.pop("log")["header"], stored.pop("retention")
    assert stored == {
        "event": "sandbox.destroyed",
        "event_id": made.event_id,
        "occurred_at": "2026-03-01T12:00:00.000Z",
        "tenant": {"org_id": ORG, "org_slug": "acme"},
        "actor": {"type": "api_key", "id": "key_1", "subject": "runner", "source_ip": "203.0.113.4"},
        "action": "sandbox.destroyed",
        "resource": {"type": "sandbox", "id": "sbx1", "request_id": "req_1"},
        "outcome": {"status": "completed", "reason": "ttl_expired", "exit_code": 0},
        "host": "host1",
        "isolation": {
            "boundary": "qemu-emulated",
            "guest_kernel": "",
            "network": "",
            "egress_policy": "",
            "shared_with_other_tenants": False,
        },
        "image": {"template": "base", "generation": ""},
        "lifetime_ms": 0,
        "data_disposition": "reclaimed",
        "details": {"n": "é"},
    }
    kept = datetime.fromisoformat(retention["expires_at"]) - datetime.fromisoformat(header["recorded_at"])
    assert (retention["class"], kept) == ("security-audit", timedelta(days=365))


async def test_an_event_that_is_sent_again_is_stored_once(any_book):
    first, second = event(), event()
    submit = any_book.auditd.appender.submit
    await asyncio.gather(
        submit("hostd/1", [(1, first), (1, first)]), submit("hostd/1", [(1, first), (2, second)])
    )
    await submit("hostd/1", [(2, second)])
    assert [each["event_id"] for each in await any_book.events()] == [first.event_id, second.event_id]


async def test_an_event_that_two_producers_send_is_stored_once_and_leaves_neither_a_gap(any_book, tmp_path):
    shared, together = event(), event()
    submit = any_book.auditd.appender.submit
    await submit("gateway/1", [(1, shared)])
    second = [(1, shared), (2, together), (3, event())]
    await asyncio.gather(submit("gateway/1", [(2, together)]), submit("gateway/2", second))
    await submit("gateway/2", second)
    stored = await any_book.events()
    assert sorted(each["event"] for each in stored) == ["audit.repeated"] * 2 + ["sandbox.exec"] * 3
    assert [each["resource"]["id"] for each in stored[3:]] == [shared.event_id, together.event_id]
    assert (
        verify_export(await any_book.export(tmp_path / "out"), await any_book.trust()).verdict == "verified"
    )


async def test_batches_that_arrive_together_share_a_commit(book):
    await book.add(event())
    commits = []
    sql_event.listen(book.auditd.engine.sync_engine, "commit", commits.append)
    await asyncio.gather(*(book.add(event(), producer=f"hostd/p{n}") for n in range(50)))
    assert len(commits) == 1
    assert len(await book.events()) == 51


async def test_odd_events_are_kept_so_that_no_outbox_jams(any_book, tmp_path):
    odd = [event(resource="a\0b" + "x" * 9000) for _ in range(8)]
    texts = [
        "{",
        "[1]",
        '{"n": NaN}',
        '{"n": 1e999}',
        '{"a":' * 5000 + "1" + "}" * 5000,
        '{"s": "\\ud800\\u0000"}',
    ]
    for each, text in zip(odd, texts, strict=False):
        each.details_json = text
    odd[6].retention_class, odd[6].occurred_at.seconds = "permanent", 1 << 60
    odd[7].actor.subject = "é" * (1 << 20)
    await any_book.add(*odd)
    stored = await any_book.events(resource_id=odd[0].resource.id)
    assert [each["details"].get("details_dropped") for each in stored[:5]] == ["not_a_json_object"] * 5
    assert stored[6]["retention"]["class"] == "security-audit"
    assert (
        verify_export(await any_book.export(tmp_path / "out"), await any_book.trust()).verdict == "verified"
    )
    with pytest.raises(InvalidArgument):
        await any_book.add(event(org="../other"))


async def test_a_failed_commit_is_reported_and_leaves_the_tree_whole(any_book, tmp_path):
    await any_book.add(event())
    await any_book.sql("ALTER TABLE audit_bodies RENAME TO away")
    lost = event()
    with pytest.raises(Unavailable):
        await any_book.auditd.appender.submit("hostd/1", [(2, lost)])
    await any_book.sql("ALTER TABLE away RENAME TO audit_bodies")
    await any_book.add(lost)
    report = verify_export(await any_book.export(tmp_path / "out"), await any_book.trust())
    assert (report.verdict, report.facts["entries"]) == ("verified", 2)


async def test_the_database_refuses_updates_and_early_deletes(any_book):
    await any_book.add(*(event() for _ in range(40)))
    statements = [
        "UPDATE audit_headers SET header = '{}'",
        "UPDATE audit_bodies SET expires_ms = 0",
        "UPDATE audit_nodes SET node = node + 1",
        "UPDATE audit_logs SET size = 1",
        *(f"DELETE FROM audit_{table}" for table in ("headers", "bodies", "nodes", "logs")),
    ]
    if any_book.auditd.engine.dialect.name == "postgresql":
        statements += [f"TRUNCATE audit_{table}" for table in ("headers", "bodies", "nodes", "logs")]
    for statement in statements:
        with pytest.raises(DBAPIError, match="append-only"):
            await any_book.sql(statement)
    assert len(await any_book.events()) == 40


async def test_searches_match_what_they_name_across_pages(any_book, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_ENTRIES", 2)
    await any_book.add(
        event("sandbox.created", "a", request_id="req_1", at=NOON),
        event("sandbox.metrics", "a", retention=Retention.METRICS, at=NOON),
        event("sandbox.exec", "b", at=NOON + timedelta(hours=2)),
        event("key.created", "k%", at=NOON + timedelta(hours=1)),
        event("sandbox.exec", "a", at=NOON + timedelta(minutes=1)),
        event("sandbox.created", "a", org="org_other"),
    )

    async def found(after=None, limit=None, newest_first=False, **where):
        pages = any_book.auditd.reader.pages(
            ORG, Filter(**where), after=after, limit=limit, newest_first=newest_first
        )
        return [stored.idx async for page in pages for stored in page]

    assert await found() == [0, 2, 3, 4]
    assert await found(classes=["all"]) == [0, 1, 2, 3, 4]
    assert await found(classes=["metrics"]) == await found(events=["sandbox.metrics"]) == [1]
    assert await found(resource_id="a") == [0, 4]
    assert await found(resource_id="a", events=["sandbox.exec"]) == [4]
    assert await found(events=["key.*", "sandbox.created"]) == [0, 3]
    assert await found(events=["%*"]) == await found(resource_id="%") == await found(actor="x") == []
    for name in ("key_1", "runner", "Runner", "203.0.113.4"):
        assert await found(actor=name) == [0, 2, 3, 4]
    assert await found(actor="run") == await found(actor="req_1") == []
    assert await found(text="%") == [3]
    assert await found(actor="runner", newest_first=True, limit=2) == [4, 3]
    assert await found(text="REQ_1") == [0]
    assert await found(reason="completed") == await found(destination="runner") == []
    assert await found(request_id="req_1") == [0]
    assert await found(start=NOON + timedelta(minutes=1), end=NOON + timedelta(hours=2)) == [3, 4]
    assert await found(size=3) == [0, 2]
    assert await found(after=0, limit=2) == [2, 3]
    assert await found(newest_first=True, after=4, limit=3) == [3, 2, 0]


async def test_stored_nodes_prove_every_entry_and_every_earlier_size(any_book):
    for count in (1, 15, 1, 40, 14):
        await any_book.add(*(event() for _ in range(count)))
    trees, frontier = any_book.auditd.trees, merkle.Frontier()
    root, proofs = (await trees.head(ORG)).root(), await trees.inclusion(ORG, range(71), 71)
    for index, line in enumerate(await any_book.events()):
        leaf = Entry.check(line).leaf
        frontier.append(leaf)
        merkle.verify_inclusion(leaf, index, 71, proofs[index], root)
        merkle.verify_consistency(
            index + 1, 71, await trees.consistency(ORG, index + 1, 71), frontier.root(), root
        )
    with pytest.raises(InvalidArgument):
        await trees.consistency(ORG, 5, 72)


async def test_several_processes_share_one_tree_and_one_key(tmp_path, postgres_url):
    shared = {"database_url": postgres_url, "seal_key_file": tmp_path / "seal.key"}
    async with open_logbook(tmp_path / "a", **shared) as a, open_logbook(tmp_path / "b", **shared) as b:
        trust, seen = await a.trust(), []

        async def write(book, name, orgs):
            for _ in range(15):
                await book.add(*(event(org=org) for org in orgs), producer=name)
                seen.append((await book.auditd.notary.checkpoint(ORG)).note)

        await asyncio.gather(
            write(a, "hostd/a", [ORG, "org_z"]),
            write(b, "hostd/b", ["org_z", ORG]),
            b.auditd.notary.rotate(caller()),
        )
        assert await a.auditd.notary.chain() == await b.auditd.notary.chain()
        directory = await a.export(tmp_path / "out")
        for note in seen:
            report = verify_export(directory, trust, since=note)
            assert (report.verdict, report.facts["entries"]) == ("verified", 30)
        async with a.auditd.leases.hold("job") as first, b.auditd.leases.hold("job") as second:
            assert (first, second) == (True, False)


async def test_the_database_alone_cannot_sign(tmp_path):
    database = f"sqlite:///{tmp_path}/audit.db"
    async with open_logbook(tmp_path / "a", database_url=database):
        pass
    assert b"PRIVATE KEY" not in (tmp_path / "audit.db").read_bytes()
    with pytest.raises(ConfigError, match="seal key"):
        async with open_logbook(tmp_path / "b", database_url=database):
            pass
