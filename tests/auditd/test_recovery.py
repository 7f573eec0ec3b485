"""A restored log either reaches every checkpoint that was handed out, or goes on under another name."""

import gzip
import shutil
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from stockade_auditd.archive.publishing import Archive
from stockade_auditd.recovery import check, recover
from stockade_auditd.retention.expiry import expire
from stockade_auditd.retention.holds import Holds
from stockade_evidence.export import verify_export
from stockade_services.errors import Corrupt
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, SECOND, caller, event, open_logbook


@pytest.fixture
async def site(tmp_path):
    """A log of 3 entries that was backed up. `site.open(name)` opens the live copy or a backup."""
    bucket = tmp_path / "bucket"

    @asynccontextmanager
    async def opened(name):
        if not (tmp_path / name).exists() and name != "live":
            shutil.copytree(tmp_path / "backup", tmp_path / name)
        settings = {"archive": str(bucket), "log_name": "log.test", "segment_entries": 4}
        async with open_logbook(
            tmp_path / name, retention_days={"egress": SECOND / 1000}, **settings
        ) as book:
            book.archive = Archive(book.auditd)
            book.auditd.notary.on_release = book.archive.note_release
            yield book

    async with opened("live") as book:
        await book.add(event(), event(), event(), producer="hostd/before")
        await book.archive.update()
        before, trust = (await book.auditd.notary.checkpoint(ORG)).note, await book.trust()
    shutil.copytree(tmp_path / "live", tmp_path / "backup")

    async def verify(book, since=None):
        return verify_export(await book.export(tmp_path / "out"), trust, since=since)

    return SimpleNamespace(open=opened, bucket=bucket / "log.test", before=before, verify=verify)


async def outcome(book, **options):
    return next(result for result in await recover(book.auditd, **options) if result.log == ORG)


async def test_it_catches_up_and_verifies_against_checkpoints_from_before_and_after(site):
    async with site.open("live") as book:
        await book.add(event(retention=Retention.EGRESS), event(resource="held", retention=Retention.EGRESS))
        released = await Holds(book.auditd).place(caller(), "held", "first")
        hold = await Holds(book.auditd).place(caller(), "held", "dispute")
        await Holds(book.auditd).release(caller(), released.id)
        await book.archive.update()
        assert await expire(book.auditd) == 1
        for _ in range(2):
            await book.add(event(), event(org="org_new"))
            await book.archive.update()
        await book.auditd.notary.rotate(caller())
        after, events = (await book.auditd.notary.checkpoint(ORG)).note, await book.events()
        retired = (await book.auditd.notary.chain()).keys
        await book.archive.update()
    async with site.open("restored") as book:
        result = await outcome(book)
        assert (result.restored, result.caught_up, result.loss) == (3, 8, None)
        assert (await book.events())[:-1] == events
        assert len(await book.events("org_new", resource_id="sbx1")) == 2
        assert [each.id for each in await Holds(book.auditd).in_force(ORG)] == [hold.id]
        assert await expire(book.auditd) == 0
        chain = await book.auditd.notary.chain()
        assert len(chain.rotations) == 1 and chain.keys != retired
        for since in (site.before, after):
            assert (await site.verify(book, since)).verdict == "verified"
        await book.archive.update()
        assert await book.events("platform", events=["alert.raised"]) == []


async def test_a_checkpoint_that_it_cannot_reach_ends_the_origin_and_the_loss_is_recorded(site):
    async with site.open("live") as book:
        await book.add(event(), event())
        await book.archive.update()
        await book.add(event())
        held_by_a_customer = (await book.auditd.notary.checkpoint(ORG)).note
    async with site.open("restored") as book:
        result = await outcome(book)
        (record,) = await book.events(events=["audit.loss_recorded"])
        assert (result.caught_up, result.loss, record["details"]["published_size"]) == (2, "entries_lost", 6)
        assert record["details"]["previous_origin"] == f"log.test/{ORG}" != result.origin
        assert (await site.verify(book)).facts["losses_recorded_by"] == [record["event_id"]]
        assert (await site.verify(book, held_by_a_customer)).faults[0].code == "other_log"
        await book.add(event(), producer="hostd/after")
        await book.archive.update()
        alerts = await book.events("platform", events=["alert.raised"])
        assert [alert["outcome"]["reason"] for alert in alerts] == ["log_restarted"]
        under_new_origin = (await book.auditd.notary.checkpoint(ORG)).note
    async with site.open("restored again") as book:
        again = await outcome(book)
        assert (again.origin, again.loss) == (result.origin, None)
        assert (await site.verify(book, under_new_origin)).verdict == "verified"
    async with site.open("restored again") as book:
        assert book.auditd.notary.origin(ORG) == result.origin


@pytest.mark.parametrize("harm", ["entries_lost", "archive_damaged", "archive_missing"])
async def test_it_takes_nothing_unproved_from_an_archive_that_is_damaged_or_gone(site, harm):
    async with site.open("live") as book:
        await book.add(event(resource="true"), event(resource="true"))
        await book.archive.update()
    if harm == "entries_lost":
        (piece,) = site.bucket.glob(f"open/{ORG}/*.gz")
        piece.write_bytes(gzip.compress(gzip.decompress(piece.read_bytes()).replace(b'"true"', b'"false"')))
    elif harm == "archive_damaged":
        (site.bucket / "newest" / ORG).write_text(
            (site.bucket / "newest" / ORG).read_text().replace("\n5\n", "\n3\n")
        )
    else:
        shutil.rmtree(site.bucket)
    async with site.open("restored") as book:
        result = await outcome(book)
        # The copy in checkpoints/ still proves the entries when only `newest` is damaged.
        assert (result.caught_up, result.loss) == (2 * (harm == "archive_damaged"), harm)
        assert (await site.verify(book)).origin == result.origin != f"log.test/{ORG}"


async def test_the_check_of_a_restored_database_finds_a_changed_or_missing_entry(any_book):
    await any_book.add(*(event() for _ in range(20)))
    assert await check(any_book.auditd) == 21
    await any_book.drop_trigger("audit_headers", "delete")
    await any_book.sql("DELETE FROM audit_headers WHERE idx = 9")
    with pytest.raises(Corrupt, match="not those of its tree"):
        await check(any_book.auditd)
    await any_book.drop_trigger("audit_bodies", "update")
    await any_book.sql("UPDATE audit_bodies SET body = replace(body, 'runner', 'other') WHERE idx = 5")
    with pytest.raises(Corrupt, match="Entry 5"):
        await check(any_book.auditd)
