from datetime import UTC, datetime, timedelta

import pytest

from stockade_evidence.entry import PLATFORM_LOG
from tests.auditd.logbook import ORG, clock_at, event
from tests.evidence.breaks import BREAKS, CLAIM, EVERY_EIGHT, LAWFUL, attested, inline_list
from tests.evidence.story import (
    DAY,
    NOON,
    START,
    at,
    change,
    execution,
    good_day,
    on_sandbox,
    results,
)


async def told(logbook, day):
    await logbook.live(*day.values())


def failing(judged):
    return {name: control["exceptions"] for name, control in judged.items() if control["result"] == "fail"}


@pytest.mark.parametrize("case", BREAKS)
async def test_each_break_fails_its_control_alone_and_names_the_culprit(logbook, case):
    control, culprit, edit = BREAKS[case]
    day = good_day()
    edit(day)
    await told(logbook, day)
    found = failing(await results(logbook))
    assert list(found) == [control]
    assert {exception["culprit"] for exception in found[control]} == {culprit}


@pytest.mark.parametrize("case", LAWFUL)
async def test_what_is_allowed_passes_every_control(logbook, case):
    day = good_day()
    LAWFUL[case](day)
    await told(logbook, day)
    judged = await results(logbook)
    broken = {control for control, *_ in BREAKS.values()}
    assert {name: judged[name]["result"] for name in broken} == dict.fromkeys(broken, "pass")


async def test_an_attestation_is_shown_in_full_and_is_never_a_pass(logbook):
    attested()(day := good_day())
    await told(logbook, day)
    encryption = (await results(logbook))["encryption"]
    assert (encryption["result"], encryption["attestations"]) == ("attested", [CLAIM | {"host": "host1"}])


async def test_the_result_shows_each_allow_list_with_what_it_opens(logbook):
    inline_list(*EVERY_EIGHT, "example.com")(day := good_day())
    await told(logbook, day)
    (policy,) = (await results(logbook))["egress"]["policies"]
    assert (policy["allow"], policy["names"]) == ([*EVERY_EIGHT, "example.com"], 1)
    assert policy["addresses"] == 221 * 2**24 - 2**22 - 2**20 - 2**16


async def test_an_empty_window_is_no_data_and_never_a_pass(logbook):
    await told(logbook, good_day())
    for start in (NOON - 400 * DAY, NOON + DAY):
        assert {c["result"] for c in (await results(logbook, start, start + DAY)).values()} == {"no data"}


async def test_a_sandbox_from_before_the_window_counts_while_it_runs(logbook):
    day = good_day()
    day["created"].isolation.boundary = "qemu-emulated"
    await told(logbook, day)
    assert list(failing(await results(logbook, at(100)))) == ["isolation"]
    assert (await results(logbook, at(250)))["isolation"]["result"] == "no data"


async def test_a_sandbox_does_not_count_while_it_is_stopped(logbook):
    await logbook.live(execution()["created"], on_sandbox("sandbox.stopped", 50, reason="crashed"))
    assert (await results(logbook, at(100), at(200)))["isolation"]["result"] == "no data"


async def test_a_persistent_sandbox_is_reported_apart(logbook):
    day = good_day()
    change(day["created"], expires_at=None, persistent=True)
    await told(logbook, day)
    ttl = (await results(logbook))["ttl"]
    assert (ttl["result"], ttl["reported_apart"]) == ("no data", {"persistent sandboxes": 1})


async def test_a_gap_in_a_producers_numbers_fails_logging(logbook):
    await told(logbook, good_day())
    with clock_at(at(300)):
        await logbook.auditd.appender.submit("netd/1", [(2, event(at=at(9)))])
    assert [e["culprit"] for e in failing(await results(logbook))["complete-logging"]] == ["netd/1"]


@pytest.mark.parametrize(
    ("verb", "statement"),
    [
        ("update", "UPDATE audit_bodies SET body = replace(body, 'qemu-emulated', 'firecracker-microvm')"),
        ("delete", "DELETE FROM audit_bodies WHERE event = 'sandbox.created'"),
    ],
)
async def test_doctoring_the_database_to_hide_an_exception_fails_logging(logbook, verb, statement):
    day = good_day()
    day["created"].isolation.boundary = "qemu-emulated"
    await told(logbook, day)
    await logbook.drop_trigger("audit_bodies", verb)
    await logbook.sql(statement)
    judged = await results(logbook)
    assert day["created"].event_id in {e["culprit"] for e in judged["complete-logging"]["exceptions"]}
    assert judged["isolation"]["result"] != "pass"


async def test_a_record_from_the_future_fails_clock_integrity(logbook):
    await logbook.add(on_sandbox("sandbox.exec", (5 * DAY).total_seconds()))
    found = failing(await results(logbook, START, datetime.now(UTC) + timedelta(minutes=1)))
    assert [exception["culprit"] for exception in found["clock-integrity"]] == ["host1"]


async def test_one_orgs_exception_shows_to_the_platform_and_not_to_another_org(logbook):
    other = execution("sbx2", "org_other")
    other["created"].isolation.boundary = "qemu-emulated"
    await told(logbook, good_day() | {f"other {name}": made for name, made in other.items()})
    assert failing(await results(logbook, log=ORG)) == {}
    whole = (await results(logbook, log=PLATFORM_LOG))["isolation"]
    assert (whole["population"], [(e["culprit"], e["org"]) for e in whole["exceptions"]]) == (
        2,
        [("sbx2", "other")],
    )
