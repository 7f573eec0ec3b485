import gzip
import json
import shutil
import zipfile
from datetime import UTC, datetime

import openpyxl
import pytest
from sqlalchemy import text

from stockade_auditd.auditd import MIGRATIONS
from stockade_auditd.evidence.filing import Filing
from stockade_auditd.tables import open_engine
from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.keys import Trust
from stockade_evidence.pack import verify_pack
from stockade_services import database
from tests.auditd.logbook import ORG, caller, event, open_logbook
from tests.evidence.story import (
    DAY,
    NOON,
    assessment,
    change,
    execution,
    good_day,
    make_pack,
    open_install,
    platform,
    unpacked,
)

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
async def logbook(tmp_path):
    async with open_install(tmp_path / "home") as opened:
        day = good_day()
        change(day["host"], name=FORMULA)
        private = event(
            "template.registered", "genprivate", org="org_other", at=NOON, details={"template": "theirs"}
        )
        made = platform("org.created", "org_other", slug="theirs")
        glass = platform("break_glass.opened", "key_9", NOON, org_id="org_other")
        await opened.live(*day.values(), *execution("sbxother", "org_other").values(), private, made, glass)
        yield opened


@pytest.fixture
async def pack(logbook, tmp_path):
    return await make_pack(logbook, tmp_path / "pack")


async def test_a_pack_verifies_only_under_a_key_from_elsewhere(logbook, pack, tmp_path):
    report = verify_pack(pack, await logbook.trust())
    assert (report.verdict, report.facts["traces"]) == ("verified", 1)
    assert verify_pack(pack, Trust()).verdict == "unauthenticated"
    async with open_logbook(tmp_path / "stranger") as stranger:
        assert verify_pack(pack, await stranger.trust()).verdict == "failed"


async def test_changing_removing_or_adding_any_file_fails(logbook, pack):
    trust = await logbook.trust()
    files = [path for path in pack.rglob("*") if path.is_file()]
    assert len(files) >= 11
    for path in files:
        content = path.read_bytes()
        without_last_line = b"".join(content.splitlines(keepends=True)[:-1])
        flipped = [
            content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
            for at in range(0, len(content), len(content) // 5)
        ]
        for changed in (content + b"\n", without_last_line, *flipped):
            path.write_bytes(changed)
            assert verify_pack(pack, trust).verdict == "failed", path
        path.unlink()
        assert verify_pack(pack, trust).verdict == "failed", path
        path.write_bytes(content)
    assert verify_pack(pack, trust).verdict == "verified"
    shutil.copy(pack / "index.html", pack / "traces/extra.html")
    assert [fault.code for fault in verify_pack(pack, trust).faults] == ["added"]


def everything(directory):
    workbook = zipfile.ZipFile(directory / "inventory.xlsx")
    parts = [workbook.read(name) for name in workbook.namelist()]
    parts.append(gzip.decompress((directory / "records.jsonl.gz").read_bytes()))
    return b"".join([*parts, *(path.read_bytes() for path in directory.rglob("*") if path.is_file())])


async def test_only_the_platforms_pack_holds_another_org_and_that_org_is_told(logbook, pack, tmp_path):
    theirs = (b"sbxother", b"org_other", b"genprivate", b"theirs")
    assert [word for word in theirs if word in everything(pack)] == []
    assert await logbook.events("org_other", events=["evidence.*"]) == []
    whole = await make_pack(logbook, tmp_path / "whole", log=PLATFORM_LOG)
    assert all(word in everything(whole) for word in theirs)
    report = verify_pack(whole, await logbook.trust())
    assert (report.faults, report.facts["traces"]) == ([], 2)
    told = await logbook.events("org_other", events=["evidence.*"])
    assert [each["event"] for each in told] == ["evidence.disclosed", "evidence.sampled"]


async def test_an_app_is_inventoried_until_it_is_deleted(logbook):
    await logbook.live(
        event("app.created", "kept", kind="app", at=NOON - 9 * DAY),
        event("app.created", "gone", kind="app", at=NOON - 9 * DAY),
        event("app.deleted", "gone", kind="app", at=NOON - 8 * DAY),
    )
    inventory = (await assessment(logbook))["inventory"]
    assert [row["id"] for row in inventory["apps"]] == ["kept"]


async def test_a_database_is_inventoried_with_its_last_restore_test(logbook, tmp_path):
    def of(database, name, days_ago, **details):
        return event(f"database.{name}", database, kind="database", at=NOON - days_ago * DAY, details=details)

    failed = of("dbrotten", "restore_tested", 2)
    failed.outcome.status = "failed"
    await logbook.live(
        *(of(name, "created", 9, storage_mb=256) for name in ("dbsound", "dbrotten", "dbnew", "dbgone")),
        *(of(name, "restore_tested", 8) for name in ("dbsound", "dbrotten")),
        of("dbgone", "deleted", 8),
        failed,
    )
    pack = await make_pack(logbook, tmp_path / "pack")
    header, *rows = openpyxl.load_workbook(pack / "inventory.xlsx")["Databases"].values
    results = {row[header.index("id")]: row[header.index("restore test")] for row in rows}
    assert results == {"dbsound": "pass", "dbrotten": "fail", "dbnew": "none"}
    assert "Databases (3)" in (page := (pack / "index.html").read_text()) and "dbrotten" in page


def test_the_workbook_holds_the_inventory_as_text(pack):
    book = openpyxl.load_workbook(pack / "inventory.xlsx")
    assert book.sheetnames[:5] == ["Hosts", "Services", "Images", "Snapshots", "Volumes"]
    assert (book["Hosts"]["B2"].value, book["Hosts"]["B2"].data_type) == (FORMULA, "s")
    guests = dict(zip(*book["Guests"].values, strict=True))
    assert (guests["created"], guests["lifetimes: 1 to 5 min"], guests["mean lifetime seconds"]) == (
        1,
        1,
        200,
    )


async def test_machine_formats_never_turn_no_data_into_a_finding(logbook, pack, tmp_path):
    def findings(directory):
        document = json.loads((directory / "oscal-assessment-results.json").read_text())
        found = document["assessment-results"]["results"][0].get("findings", [])
        return {finding["target"]["target-id"]: finding["target"]["status"]["state"] for finding in found}

    assert findings(pack)["stockade-isolation"] == "satisfied"
    empty = await make_pack(logbook, tmp_path / "empty", NOON - 90 * DAY, NOON - 89 * DAY)
    assert findings(empty) == {}
    indicators = json.loads((empty / "fedramp-ksi.json").read_text())["keySecurityIndicators"]
    assert {said.rpartition("Result: ")[2] for item in indicators for said in item["ksiValidation"]} == {
        "no data."
    }


async def test_each_finished_month_is_filed_once_and_later_expires(tmp_path, database_url):
    now = datetime.now(UTC).replace(day=15)
    async with open_install(tmp_path, now - 61 * DAY, database_url=database_url) as logbook:
        await logbook.live(event(at=now - 61 * DAY))
        filing = Filing(logbook.auditd, logbook.evidence)
        for _ in range(2):
            await filing.file_due(now)
        months = [row["month"] for row in await filing.filed(caller())]
        assert months == [f"{now - 61 * DAY:%Y-%m}", f"{now - 30 * DAY:%Y-%m}"]
        assert len(await logbook.events(ORG, events=["evidence.packed"])) == 2
        filed = unpacked(await read(filing, months[0]), tmp_path / "filed")
        assert verify_pack(filed, await logbook.trust()).verdict == "verified"
    async with open_install(
        tmp_path, now, database_url=database_url, retention_days={"security_audit": 1}
    ) as logbook:
        filing = Filing(logbook.auditd, logbook.evidence)
        await filing.file_due(now)
        assert len(await filing.filed(caller())) == 2
        await filing.file_due(now + 800 * DAY)
        assert await filing.filed(caller()) == []
        assert await logbook.sql("SELECT id FROM audit_filed_parts") == []


async def read(filing, month):
    return b"".join([part async for part in filing.read(caller(), month)])


async def test_a_pack_that_the_first_release_filed_is_read_whole(tmp_path, database_url):
    archive = bytes(range(256)) * 5000
    async with open_engine(database_url) as engine:
        await database.migrate(engine, "auditd", MIGRATIONS, "evidence_0001")
        async with engine.begin() as connection:
            row = f"'{ORG}', '2026-01', '2026-02-01 06:00:00', :archive"
            await connection.execute(
                text(f"INSERT INTO audit_filed_packs VALUES ({row})"), {"archive": archive}
            )
    async with open_install(tmp_path, database_url=database_url) as logbook:
        assert await read(Filing(logbook.auditd, logbook.evidence), "2026-01") == archive
