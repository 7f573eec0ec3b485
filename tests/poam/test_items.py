"""Items are carried from month to month, and only records close them."""

import asyncio
from datetime import timedelta

import pytest

from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.pack import verify_pack
from stockade_evidence.scan_findings import grouped
from stockade_services.errors import Conflict, InvalidArgument, NotFound
from tests.auditd.logbook import ORG, caller, event
from tests.evidence.story import DAY, make_pack, platform, results
from tests.poam.months import (
    APPROVER,
    OPERATOR,
    day,
    finding,
    install,
    on,
    operator,
    plan,
    ran,
    scanned,
    today,
)

HIGH, LOW = finding("CVE-1", "high", 5), finding("CVE-2", "low", 5)


def some(item, *names):
    return tuple(item[name] for name in names)


async def test_a_finding_keeps_its_dates_and_owner_through_a_rebuild_until_a_fresh_scan_lacks_it(book):
    await book.live(*install(), scanned(5, HIGH, LOW, finding("CVE-3", "unknown", 5)))
    with today(6):
        listed = (await book.poam.of(OPERATOR, day(0), day(6)))["items"]
        ids = [item["id"] for item in listed if item["kind"] == "finding"]
        await book.poam.edit(OPERATOR, ids, {"owner": "Ada", "status": "in-progress"})
        await book.poam.edit(OPERATOR, ids[:1], {"plan": "Rebuild"})
    first = (await plan(book, 0))["items"]
    assert [first[f"CVE-{n}"]["due_at"] for n in (1, 2, 3)] == [on(35), on(185), on(95)]
    assert not first["CVE-1"]["overdue"]

    await book.live(
        platform("template.registered", "gen2", day(31), template="base"),
        platform("template.approved", "gen2", day(32)),
        scanned(32, HIGH, LOW, generation="gen2"),
        platform("template.retired", "gen1", day(33)),
        scanned(40, generation="gen2", database_at=on(-2000)),
        scanned(41, LOW, generation="gen2", counts={"high": 1, "low": 1}, result="partial"),
    )
    second = await plan(book, 1)
    carried = some(
        second["items"]["CVE-1"], "id", "first_seen", "owner", "plan", "status", "overdue", "assets"
    )
    assert carried == (first["CVE-1"]["id"], on(5), "Ada", "Rebuild", "in-progress", True, ["gen2"])
    assert some(second["items"]["CVE-3"], "status", "closed_at") == ("closed", on(33))
    assert second["findings_not_listed"] == 1

    await book.live(scanned(65, LOW, generation="gen2"))
    third = (await plan(book, 2))["items"]
    assert some(third["CVE-1"], "status", "closed_at", "overdue") == ("closed", on(65), False)
    assert "CVE-3" not in third
    assert (await plan(book, 3))["items"].keys() & {"CVE-1", "CVE-2"} == {"CVE-2"}


async def test_one_record_names_thousands_of_findings_and_the_plan_counts_the_rest(book):
    def summary(number):
        seen = day(5) + timedelta(microseconds=number)
        dates = {
            "first_seen": seen.isoformat(),
            "due_at": (seen + 30 * DAY).isoformat(),
            "accepted_until": None,
        }
        return finding(f"DEBIAN-CVE-2026-{number:05}", "high", 5) | dates | {"id": "fnd_" + "x" * 20}

    every = [summary(number) for number in range(9000)]
    more = grouped(every[500:], beside=every[:500])
    await book.live(*install(), scanned(5, *every[:500], more_findings=more, counts={"high": 9000}))
    found = await plan(book, 0)
    named = [item for item in found["items"].values() if item["kind"] == "finding"]
    assert len(named) > 4000 and len(named) + found["findings_not_listed"] == 9000
    assert {item["due_at"][:16] for item in named} == {on(35)[:16]}


async def test_a_failed_control_is_carried_until_it_passes_for_a_month_and_starts_anew_after_that(
    book, tmp_path
):
    async def isolation(month):
        return (await plan(book, month, ORG))["items"].get("isolation")

    await book.live(*install(), *ran(10, emulated=True))
    with today(30.25):
        await make_pack(book, tmp_path / "filed", day(0), day(30))
    await book.live(*ran(35))
    with today(37):
        quiet = await book.poam.of(caller(), day(34), day(36))
    assert [some(each, "result", "status") for each in quiet["items"] if each["id"] == "C-isolation"] == [
        ("pass", "open")
    ]
    await book.live(*ran(50, emulated=True))
    assert some(await isolation(1), "first_seen", "due_at", "overdue") == (on(10), on(40), True)
    await book.live(*ran(70))
    assert some(await isolation(2), "first_seen", "status", "closed_at") == (on(10), "closed", on(90))
    with today(91):
        await book.poam.of(caller(), day(0), day(30))  # Looking at the old failure does not reopen it.
    await book.live(*ran(100, emulated=True))
    assert some(await isolation(3), "first_seen", "status") == (on(100), "open")
    assert some(await isolation(4), "first_seen", "result", "status") == (on(100), "no data", "open")


async def test_a_deviation_counts_from_its_approval_to_its_end_and_changes_no_result(book, tmp_path):
    await book.live(*install(), scanned(5, HIGH), *ran(10, emulated=True))
    with today(11):
        listed = {
            item["source"]: item["id"] for item in (await book.poam.of(OPERATOR, day(0), day(11)))["items"]
        }
        before = await results(book, day(0), day(11), PLATFORM_LOG)
        needed = await book.poam.request(
            OPERATOR, "c-isolation", "operational-requirement", "Ada", "No KVM", day(70)
        )
        lower = await book.poam.request(
            OPERATOR, listed["CVE-1"], "risk-adjustment", "Ada", "Local", day(200), "low"
        )
    with today(12):
        await book.poam.decide(APPROVER, needed["id"], "approved", "Bo")
    with today(31):
        await book.poam.decide(APPROVER, lower["id"], "approved", "Bo")
    first = await plan(book, 0)
    assert some(first["items"]["isolation"], "status", "result") == ("operational-requirement", "fail")
    assert some(first["items"]["CVE-1"], "due_at", "adjusted_severity") == (on(35), None)
    assert [some(each, "state", "approved_by") for each in first["deviations"]] == [
        ("approved", "Bo"),
        ("requested", None),
    ]
    assert (await plan(book, 0, ORG))["items"]["isolation"]["status"] == "open"

    await book.live(*ran(45, emulated=True))
    second = (await plan(book, 1))["items"]
    assert some(second["CVE-1"], "due_at", "original_due_at", "overdue") == (on(185), on(35), False)
    with today(61):
        await book.poam.decide(OPERATOR, lower["id"], "withdrawn", "Ada")
        pack = await make_pack(book, tmp_path / "pack", day(30), day(60), PLATFORM_LOG)
    report = verify_pack(pack, await book.trust(), [await book.export(tmp_path / "log", PLATFORM_LOG)])
    assert report.faults == [] and "oscal-poam.json" in report.facts["recomputed"]
    assert report.facts["results"]["isolation"] == before["isolation"]["result"] == "fail"
    overdue = (await results(book, day(30), day(60), PLATFORM_LOG))["image-freshness"]["exceptions"]
    assert any("CVE-1" in each["reason"] for each in overdue)
    third = await plan(book, 2)
    assert [some(third["items"][name], "status", "overdue") for name in ("isolation", "CVE-1")] == [
        ("open", True)
    ] * 2
    assert [each["state"] for each in third["deviations"]] == ["expired", "withdrawn"]


async def test_an_org_gets_its_own_images_and_the_official_ones_that_it_ran(book):
    theirs = [
        event(name, "gen9", org="org_other", at=day(1), details={"template": "own", "findings": [LOW]})
        for name in ("template.registered", "template.scanned")
    ]
    accepted = {"generation": "gen1", "advisory": "CVE-1", "package": "libc6", "until": on(50)}
    await book.live(
        *install(),
        scanned(5, HIGH),
        *theirs,
        *ran(10),
        platform("finding.accepted", "f", day(11), **accepted),
    )
    seen = {log: (await plan(book, 0, log))["items"] for log in (ORG, "org_other", PLATFORM_LOG)}
    assert [sorted(items.keys() & {"CVE-1", "CVE-2"}) for items in seen.values()] == [
        ["CVE-1"],
        ["CVE-2"],
        ["CVE-1", "CVE-2"],
    ]
    assert some(seen[ORG]["CVE-1"], "responsible", "status") == ("operator", "accepted")
    assert seen["org_other"]["CVE-2"]["responsible"] == "customer"


async def test_what_cannot_be_recorded_is_refused_with_the_cause(book):
    await book.live(*install(), *ran(10, emulated=True))
    poam, item = book.poam, "C-isolation"
    with today(11):
        asked = (await poam.request(OPERATOR, item, "false-positive", "Ada Byron", "Why", day(12)))["id"]
        for error, cause, call in [
            (InvalidArgument, "Only records close it", poam.edit(OPERATOR, [item], {"status": "closed"})),
            (NotFound, "no item 'C-TTL'", poam.edit(OPERATOR, [item, "C-ttl"], {"owner": "Ada"})),
            (
                InvalidArgument,
                "366 days",
                poam.request(OPERATOR, item, "false-positive", "A", "Why", day(400)),
            ),
            (
                InvalidArgument,
                "reason must be",
                poam.request(OPERATOR, item, "false-positive", "A", " ", day(12)),
            ),
            (
                InvalidArgument,
                "needs a severity",
                poam.request(OPERATOR, item, "risk-adjustment", "A", "Why", day(12)),
            ),
            (
                InvalidArgument,
                "must be lower",
                poam.request(OPERATOR, item, "risk-adjustment", "A", "Why", day(12), "high"),
            ),
            (InvalidArgument, "someone else", poam.decide(APPROVER, asked, "approved", " ada  BYRON.")),
            (InvalidArgument, "This key", poam.decide(operator("key_1", ""), asked, "approved", "Bo")),
            (InvalidArgument, "the person", poam.decide(operator("key_3", "per_1"), asked, "approved", "Bo")),
            (InvalidArgument, "name must be", poam.decide(APPROVER, asked, "approved", "\u200b")),
            (NotFound, "no such deviation", poam.decide(caller(), asked, "approved", "Bo")),
        ]:
            with pytest.raises(error, match=cause):
                await call
    assert await book.events(PLATFORM_LOG, events=["poam.edited", "deviation.approved"]) == []
    with today(13), pytest.raises(Conflict, match="is expired"):
        await poam.decide(APPROVER, asked, "approved", "Bo")
    with today(11.5):
        rivals = (poam.decide(APPROVER, asked, decision, "Bo") for decision in ("approved", "rejected"))
        assert sorted(
            type(each).__name__ for each in await asyncio.gather(*rivals, return_exceptions=True)
        ) == ["Conflict", "dict"]
