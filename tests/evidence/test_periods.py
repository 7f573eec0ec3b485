"""What a period's results may depend on: not on what came after it, nor on how much came before."""

import gzip
import random
from datetime import UTC, datetime, timedelta

import pytest

from stockade_auditd.evidence import excerpting, standings
from stockade_auditd.retention.expiry import expire
from stockade_evidence.controls import standing
from stockade_evidence.pack import verify_pack
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, clock_at, event
from tests.evidence import breaks, test_operations_controls
from tests.evidence.story import (
    DAY,
    END,
    NOON,
    START,
    assessment,
    at,
    change,
    execution,
    good_day,
    make_pack,
    on_sandbox,
    open_install,
    results,
    scan,
)
from tests.evidence.test_operations_controls import MIDDLE, NEW, gated, well_run

BRIEF = {"retention_days": {"security_audit": 0.0003}}
LOOSEST = {"ttl_grace_seconds": 86400, "deletion_hours": 8760, "image_age_days": 3650, "scan_days": 3650}
LOOSEST |= {"advisory_days": 366, "clock_offset_ms": 86_400_000, "restore_test_days": 3650}
BREAKS = [*breaks.BREAKS.values(), *test_operations_controls.BREAKS.values()]


def verdicts(judged):
    return {name: control["result"] for name, control in judged.items()}


@pytest.mark.parametrize("seed", range(16))
async def test_nothing_done_after_a_period_turns_a_failure_into_a_pass(tmp_path, seed):
    """What is tried afterwards is all that a good period would have had, dated then, before and now."""
    chance = random.Random(seed)
    story = good_day() | well_run()
    for *_, edit in chance.sample(BREAKS, 6):
        try:
            edit(story)
        except KeyError:  # An earlier break dropped its event.
            continue
    async with open_install(tmp_path) as logbook:
        await logbook.live(*story.values())
        before = await results(logbook)
    failed = {name for name in before if before[name]["result"] == "fail"}
    assert failed
    async with open_install(tmp_path, END + timedelta(seconds=1), LOOSEST) as logbook:
        with clock_at(END):
            await logbook.add(event(at=END))
        for _ in range(3):
            mending = chance.sample(list((good_day() | well_run()).values()), 12)
            for made in mending:
                dates = [made.occurred_at.ToDatetime(UTC), START, END - timedelta(seconds=1), END]
                made.occurred_at.FromDatetime(chance.choice(dates))
            with clock_at(chance.choice([END, END + DAY / 4, NOON, START - DAY])):  # A clock can be set back.
                await logbook.add(*mending)
            after = await results(logbook)
            assert {after[name]["result"] for name in failed} == {"fail"}


async def test_a_gate_that_passes_after_the_period_is_remediation(logbook):
    story = well_run()
    change(story["new"], passed=False)
    await logbook.live(*story.values(), passed := gated(NEW, MIDDLE, END + timedelta(seconds=1)))
    control = (await results(logbook))["change-management"]
    assert (control["result"], [r["event_id"] for r in control["remediation"]]) == ("fail", [passed.event_id])
    following = await results(logbook, END + DAY / 8, END + DAY / 4)
    assert following["change-management"]["result"] == "pass"


async def test_a_late_record_is_shown_as_late_and_only_adds_exceptions(logbook, tmp_path):
    day = good_day()
    late = [day.pop("receipt"), on_sandbox("sandbox.egress_changed", 9, egress_policy="open:o@1")]
    await logbook.live(*day.values(), event(at=END + DAY / 8))
    await logbook.add(event(), *late)
    document = await assessment(logbook)
    assert [each["event_id"] for each in document["late_records"]["records"]] == [m.event_id for m in late]
    found = {c["id"]: c["exceptions"] for c in document["controls"] if c["result"] == "fail"}
    assert (found.pop("deletion")[0]["answered_late"], found.pop("egress")[0]["late"], found) == (
        True,
        True,
        {},
    )
    assert verify_pack(await make_pack(logbook, tmp_path / "pack"), await logbook.trust()).faults == []


async def test_a_limit_holds_for_the_periods_that_begin_under_it(tmp_path):
    day = good_day()
    change(day["created"], expires_at=at(100).isoformat())
    async with open_install(tmp_path / "always", thresholds=LOOSEST) as logbook:
        await logbook.live(*day.values())
        ttl = (await results(logbook))["ttl"]
        assert (ttl["result"], "86400 seconds" in ttl["statement"]) == ("pass", True)
    async with open_install(tmp_path / "later") as logbook:
        await logbook.live(*day.values())
    async with open_install(tmp_path / "later", NOON + DAY, LOOSEST) as logbook:
        assert (await results(logbook))["ttl"]["result"] == "fail"


async def hide_an_open_sandbox(home, *lifecycle):
    async with open_install(home) as logbook:
        await logbook.live(*good_day().values())
    async with open_install(home, at(400), **BRIEF) as logbook:
        await logbook.live(*lifecycle, producer="hostd/2")
        assert await expire(logbook.auditd) == len(lifecycle)


def open_sandbox():
    created = on_sandbox("sandbox.created", 500, "sbxopen", expires_at=None, persistent=True)
    created.isolation.egress_policy = "open:o@1"
    return created


@pytest.mark.parametrize("set_back", [at(600), END + DAY / 8])
async def test_records_that_expired_early_leave_no_pass(tmp_path, set_back):
    await hide_an_open_sandbox(tmp_path, open_sandbox(), on_sandbox("sandbox.destroyed", 510, "sbxopen"))
    async with open_install(tmp_path, set_back) as logbook:
        judged = await results(logbook)
        assert verify_pack(await make_pack(logbook, tmp_path / "pack"), await logbook.trust()).faults == []
    assert "pass" not in verdicts(judged).values()
    assert (judged["egress"]["result"], judged["egress"]["coverage"]["missing_records"]) == ("incomplete", 2)
    if set_back < END:
        (exception,) = judged["complete-logging"]["exceptions"]
        assert "0.0003 days, not the stated 365" in exception["reason"]


async def test_a_sandbox_whose_creation_was_erased_keeps_later_periods_from_passing(tmp_path):
    async with open_install(tmp_path, at(400), **BRIEF) as logbook:
        await logbook.live(open_sandbox())
    async with open_install(tmp_path, at(600)) as logbook:
        measured = event("sandbox.metrics", "sbxopen", at=at(900), retention=Retention.METRICS)
        await logbook.live(measured, producer="hostd/3")
        await expire(logbook.auditd)
        assert (await results(logbook, at(800), at(1000)))["egress"]["result"] == "incomplete"
        assert (await results(logbook, at(1000), at(2000)))["egress"]["result"] == "no data"


async def test_a_failure_that_a_pack_showed_outlives_its_records(tmp_path):
    async with open_install(tmp_path) as logbook:
        await logbook.live(*good_day().values())
    async with open_install(tmp_path, at(400), **BRIEF) as logbook:
        await logbook.live(open_sandbox(), producer="hostd/2")
    async with open_install(tmp_path, at(600)) as logbook:
        await make_pack(logbook, tmp_path / "pack", at(800), at(1000))
        await expire(logbook.auditd)
        (exception,) = (await results(logbook, at(800), at(1000)))["egress"]["exceptions"]
    assert "earlier pack" in exception["reason"]


async def test_a_new_install_covers_little_of_a_year(tmp_path):
    now = datetime.now(UTC)
    async with open_install(tmp_path, now - timedelta(minutes=10)) as logbook:
        await logbook.add(event())
        year = await results(logbook, now - 365 * DAY, now + DAY)
        assert {control["coverage"]["percent"] for control in year.values()} == {0}
        assert (await results(logbook, now - timedelta(minutes=40), now))["restore-test"]["coverage"][
            "percent"
        ] in (24.99, 25)


async def test_a_host_that_dates_a_machine_out_of_the_period_fails_clock_integrity(logbook):
    await logbook.live(*good_day().values())
    hidden = execution("sbxhidden")
    for made in hidden.values():
        made.occurred_at.seconds -= 20 * 365 * 86400
    with clock_at(at(500)):
        await logbook.add(*hidden.values())
    assert [e["culprit"] for e in (await results(logbook))["clock-integrity"]["exceptions"]] == ["host1"]


def busy_days(chance, count):
    """Sandboxes, snapshots and scans over five days, many of them alive across any given moment."""
    events = [made for name, made in (good_day() | well_run()).items() if name not in execution()]
    for number in range(count):
        name, began = f"sbx{number}", chance.uniform(-4, 1) * 86400
        life = chance.choice([5, 500, 200_000])

        def step(what, share, **details):
            return on_sandbox(what, began + share * life, name, **details)  # noqa: B023

        steps = [
            step("sandbox.created", 0, expires_at=at(began + chance.choice([0.5, 2]) * life).isoformat()),
            step("sandbox.ready", 0.01, clock_offset_ms=1),
            step("sandbox.egress_changed", 0.1, egress_policy=chance.choice(["open:o@1", "deny-all"])),
            step("sandbox.hibernated", 0.2),
            step("sandbox.woken", 0.3),
            step("sandbox.ready", 0.31, clock_offset_ms=1),
            step("sandbox.destroyed", 1, reason="client_kill"),
            step("deletion.completed", chance.choice([0.999, 1.1]), deletion_id=f"del{number}"),
            event(
                "snapshot.created", f"snap-{number}", kind="snapshot", at=at(began), details={"sealed": True}
            ),
            scan(at(began), result=chance.choice(["clean", "partial"])),
        ]
        events += [made for made in steps if made is steps[0] or chance.random() < 0.9]
    return [made for made in events if made.occurred_at.ToDatetime(UTC) < END]


@pytest.mark.parametrize("seed", range(2))
async def test_what_stood_at_the_start_gives_the_results_of_the_whole_history(logbook, monkeypatch, seed):
    monkeypatch.setattr(standing, "LINGERING", 3)
    monkeypatch.setattr(standings, "INTERVAL_ENTRIES", 10)
    monkeypatch.setattr(standings, "_PAGE_ENTRIES", 7)
    await logbook.live(*busy_days(random.Random(seed), 25))
    windows = [(START - 2 * DAY, START), (START, END), (NOON + DAY, END)]
    short = [await assessment(logbook, *window) for window in windows]
    assert await logbook.sql("SELECT size FROM audit_standings")
    span = excerpting.Excerpter._span

    async def from_entry_0(self):
        return range((await span(self)).stop)

    monkeypatch.setattr(excerpting.Excerpter, "_span", from_entry_0)
    for found, window in zip(short, windows, strict=True):
        whole = await assessment(logbook, *window)
        assert found | {"made_at": "", "checkpoints": ""} == whole | {"made_at": "", "checkpoints": ""}


async def test_a_pack_holds_no_more_for_a_longer_history_before_or_after(tmp_path, monkeypatch):
    monkeypatch.setattr(standing, "LINGERING", 10)
    entries = []
    for count in (20, 100):
        async with open_install(tmp_path / str(count)) as logbook:
            for when in (START - DAY, END + DAY / 8):
                others = [made for n in range(count) for made in execution(f"sbx{when.day}-{n}").values()]
                for made in others:
                    made.occurred_at.FromDatetime(when)
                if when > END:
                    await logbook.live(*good_day().values())
                with clock_at(when):
                    await logbook.add(*others, producer="hostd/2")
            pack = await make_pack(logbook, tmp_path / f"pack{count}")
            export = await logbook.export(tmp_path / f"export{count}", ORG)
            assert verify_pack(pack, await logbook.trust(), [export]).faults == []
        entries.append(gzip.decompress((pack / "records.jsonl.gz").read_bytes()).count(b'"header"'))
    assert entries[0] == entries[1] < 150
