"""The second copy, in a directory and on a real S3 server."""

import asyncio
import gzip
import json
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from stockade_auditd.archive.publishing import FAILURES_BEFORE_ALERT, Archive
from stockade_auditd.retention.expiry import expire
from stockade_auditd.retention.holds import Holds
from stockade_evidence.export import verify_export
from stockade_services.errors import Unavailable
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, SECOND, caller, event, open_logbook, write_lines


def on_s3(s3, bucket):
    access = {"endpoint": s3.endpoint, "access_key_id": s3.access_key, "secret_access_key": s3.secret_key}
    return {
        "archive": f"s3://{bucket}",
        "archive_s3": access,
        "archive_object_lock": True,
        "log_name": "log.test",
    }


async def test_the_archive_alone_rebuilds_a_log_that_verifies_and_follows_retention(tmp_path, database_url):
    settings = {"archive": str(tmp_path / "bucket"), "log_name": "log.test", "segment_entries": 3}
    brief = {"retention_days": {"egress": SECOND / 1000}, "database_url": database_url}
    async with open_logbook(tmp_path / "home", **settings, **brief) as book:
        archive, stored = Archive(book.auditd), tmp_path / "bucket/log.test" / ORG
        await book.add(event(), event("egress.denied", retention=Retention.EGRESS), event(), event())
        await archive.update()
        assert [path.name for path in stored.glob("segments/*")] == ["000000000000"]
        hold = await Holds(book.auditd).place(caller(), "sbx1", "dispute")
        await book.add(event())
        await expire(book.auditd)
        await archive.update()

        rebuilt = tmp_path / "rebuilt"
        rebuilt.mkdir()
        shutil.copy(stored.parent / "newest" / ORG, rebuilt / "checkpoint")
        shutil.copy(stored.parent / "log.pub", rebuilt)
        parts = sorted(stored.glob("segments/*/*"), key=lambda path: not path.name.startswith("headers"))
        lines = [
            json.loads(line) for part in parts for line in gzip.decompress(part.read_bytes()).splitlines()
        ]
        write_lines(
            rebuilt,
            {line["log"]["index"]: line for line in sorted(lines, key=lambda e: e["log"]["index"])}.values(),
        )
        report = verify_export(
            rebuilt, await book.trust(), since=(stored / "checkpoints/000000000004").read_text()
        )
        assert (report.verdict, report.facts["entries"], report.facts["erased"]) == ("verified", 6, 0)

        await Holds(book.auditd).release(caller(), hold.id)
        await expire(book.auditd)
        await archive.update()
        left = {path.name for path in stored.glob("segments/000000000000/*")}
        assert left == {"headers.jsonl.gz", "security-audit.jsonl.gz"}


async def test_object_lock_keeps_each_object_for_its_own_class(tmp_path, s3):
    bucket, client = s3.bucket(object_lock=True), s3.client()
    settings = on_s3(s3, bucket) | {"segment_seconds": 0.001, "retention_days": {"egress": SECOND}}
    async with open_logbook(tmp_path / "home", **settings) as book:
        archive = Archive(book.auditd)
        await book.add(event(), event(retention=Retention.METRICS), event(retention=Retention.EGRESS))
        await archive.update()
        segment = f"log.test/{ORG}/segments/000000000000"
        days = {f"log.test/{ORG}/checkpoints/000000000003": 365, f"{segment}/metrics.jsonl.gz": 90}
        for key, period in (days | {f"{segment}/headers.jsonl.gz": 365}).items():
            head = client.head_object(Bucket=bucket, Key=key)
            assert head["ObjectLockMode"] == "COMPLIANCE"
            assert abs(head["ObjectLockRetainUntilDate"] - datetime.now(UTC) - timedelta(period)) < timedelta(
                hours=1
            )
            with pytest.raises(ClientError):
                client.delete_object(Bucket=bucket, Key=key, VersionId=head["VersionId"])

        def egress_versions():
            return client.list_object_versions(Bucket=bucket, Prefix=f"{segment}/egress").get("Versions")

        assert egress_versions()
        async with asyncio.timeout(60):
            while egress_versions():
                await asyncio.sleep(0.5)
                await expire(book.auditd)
                with suppress(Unavailable):  # The lock may outlast the expiry by a moment.
                    await archive.update()


async def test_a_versioned_bucket_keeps_no_old_version_that_nothing_would_expire(tmp_path, s3):
    bucket = s3.bucket(object_lock=True)
    async with open_logbook(tmp_path / "home", **on_s3(s3, bucket)) as book:
        archive = Archive(book.auditd)
        for _ in range(3):
            await book.add(event())
            await archive.update()
    versions = s3.client().list_object_versions(Bucket=bucket)["Versions"]
    assert versions and [version["Key"] for version in versions if not version["IsLatest"]] == []


async def test_a_bucket_that_cannot_lock_raises_an_alert_and_stops_no_event(tmp_path, s3):
    async with open_logbook(tmp_path / "home", **on_s3(s3, s3.bucket())) as book:
        archive = Archive(book.auditd)
        for _ in range(FAILURES_BEFORE_ALERT + 1):
            await book.add(event())
            with pytest.raises(Unavailable):
                await archive.update()
        alerts = await book.events("platform", events=["alert.raised"])
        assert [alert["outcome"]["reason"] for alert in alerts] == ["archive_failing"]


async def test_a_database_that_was_rolled_back_raises_an_alert_and_overwrites_nothing(tmp_path):
    settings = {"archive": str(tmp_path / "bucket"), "log_name": "log.test"}
    async with open_logbook(tmp_path / "home", **settings) as book:
        await book.add(event())
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with open_logbook(tmp_path / "home", **settings) as book:
        await book.add(event())
        await Archive(book.auditd).update()
    newest = tmp_path / "bucket/log.test/newest" / ORG
    published = newest.read_text()
    async with open_logbook(tmp_path / "backup", **settings) as book:
        await book.add(event(), event())
        await Archive(book.auditd).update()
        (alert,) = await book.events("platform", events=["alert.raised"])
    assert (alert["outcome"]["reason"], alert["resource"]["id"]) == ("log_diverged", ORG)
    assert newest.read_text() == published
