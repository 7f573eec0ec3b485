"""The archive's checkpoints, read back after someone has hidden them."""

import asyncio
import json
import shutil

from typer.testing import CliRunner

from stockade_auditd.archive.checking import ArchiveCheck
from stockade_auditd.archive.checkpoints import verify_against_archive
from stockade_auditd.archive.publishing import Archive
from stockade_auditd.recovery import recover
from stockade_deploy.commands.archive import app
from stockade_services.objects import open_store
from tests.auditd.logbook import ORG, event, open_logbook
from tests.auditd.test_archive import on_s3
from tests.witnesses.rig import alerts


async def test_locked_checkpoints_expose_a_rewrite_though_they_were_deleted(tmp_path, s3):
    bucket, client = s3.bucket(object_lock=True), s3.client()
    settings = on_s3(s3, bucket)
    async with open_logbook(tmp_path / "home", **settings) as book:
        await book.add(event(), producer="hostd/0")
        await Archive(book.auditd).update()
    for copy in ("rewritten", "restored"):
        shutil.copytree(tmp_path / "home", tmp_path / copy)
    async with open_logbook(tmp_path / "home", **settings) as book:
        await book.add(event(), event())
        await Archive(book.auditd).update()
        await ArchiveCheck(book.auditd).run()
        (checked,) = await book.events(events=["audit.archive_checked"])
        assert (checked["outcome"]["status"], checked["details"]["locked"]) == ("completed", 2)
        trust, store = await book.trust(), open_store(f"s3://{bucket}", book.auditd.settings.archive_s3)
        report = verify_against_archive(await book.export(tmp_path / "true"), trust, store)
        assert (report.verdict, report.facts["witnessed"][report.origin]["fixed_entries"]) == ("verified", 3)
        assert await alerts(book) == []

    for key in (f"log.test/newest/{ORG}", f"log.test/{ORG}/checkpoints/{3:012}"):
        await asyncio.to_thread(client.delete_object, Bucket=bucket, Key=key)
    async with open_logbook(tmp_path / "restored", **settings) as book:
        result = next(each for each in await recover(book.auditd) if each.log == ORG)
        assert (result.caught_up, result.loss) == (2, None)
    async with open_logbook(tmp_path / "rewritten", **settings) as book:
        await book.add(event(), event(), event())
        await Archive(book.auditd).update()
        assert await alerts(book) == []
        await ArchiveCheck(book.auditd).run()
        assert await alerts(book) == ["log_diverged"]
        report = verify_against_archive(await book.export(tmp_path / "false"), trust, store)
        assert ([fault.code for fault in report.faults], report.facts["hidden"]) == (["rewritten"], 1)


async def test_the_command_says_that_a_directory_locks_nothing_and_fails_on_a_damaged_or_empty_one(
    book, tmp_path, monkeypatch
):
    await book.add(event())
    await Archive(book.auditd).update()
    out = await book.export(tmp_path / "out")
    monkeypatch.setenv("STOCKADE_HOME", str(tmp_path / "home"))

    def faults(*options):
        done = CliRunner().invoke(app, ["verify", str(out), "--json", *options])
        return [fault["code"] for fault in json.loads(done.output)["faults"]]

    done = CliRunner().invoke(app, ["verify", str(out)])
    assert (
        done.exit_code == 0 and "No checkpoint there is locked" in done.output and "fixed" not in done.output
    )
    assert faults("--archive", str(out)) == ["archive_missing"]
    (stored,) = (tmp_path / "home").glob(f"**/{ORG}/checkpoints/*")
    stored.with_name(f"{2:012}").write_bytes(stored.read_bytes())
    assert faults() == ["archive_damaged"]
    await ArchiveCheck(book.auditd).run()
    assert await alerts(book) == ["archive_damaged"]
