"""Events, traces, controls and packs."""

import asyncio
import json
import zipfile
from datetime import timedelta

import pytest

from stockade_gateway.console import loading
from tests.auditd.logbook import event
from tests.console.reading import fault, follow, rows, submit, text
from tests.console.seed import EMULATED, LAST_MONTH, LOST_DAY, THIS_MONTH
from tests.evidence.story import END, NOON, START
from tests.harness.programs import PATIENCE, eventually

ID = "A sandbox, snapshot, request or event id"
GOOD_DAYS = f"from={START:%Y-%m-%d}&to={END:%Y-%m-%dT%H:%M}"


def test_events_are_found_by_a_list_of_types_an_actors_name_and_a_time_of_day(site, visit):
    page = visit("events")
    submit(page, {"Event": "sandbox.created, sandbox.destroyed", "Resource id": site.ended})
    assert [row.split()[2] for row in rows(page)] == ["sandbox.destroyed", "sandbox.created"]
    submit(page, {"Event": "sandbox.created", "Resource id": "", "Actor": "Nightly CI"})
    assert len(rows(page)) == 3
    submit(
        page, {"Event": "", "Actor": "", "From (UTC)": f"{NOON:%F} 12:03", "To": f"{NOON:%F} 12:03:21 UTC"}
    )
    (row,) = rows(page)
    follow(page, "sandbox.destroyed")
    assert "client_kill" in row and "guest_memory_and_disk_reclaimed" in text(page)


def test_an_event_names_the_person_behind_it_and_is_found_by_that_name(site, visit):
    made = event("secret.saved", "sec_1", kind="secret")
    made.actor.person, made.actor.authentication = "ada@corp.test", "oidc+second_factor"
    site.run(site.install.deliver, made)
    page = visit("events?event=secret.saved")
    follow(page, "ada@corp.test")
    (row,) = rows(page)
    assert "ada@corp.test runner · single sign-on with a second factor" in row


@pytest.mark.parametrize("name", ["events", "egress", "controls"])
def test_a_wrong_time_is_explained_beside_its_field_and_stays_in_it(visit, name):
    page = visit(f"{name}?from=yesterday")
    assert (page.status, page.get_by_label("From (UTC)").input_value()) == (400, "yesterday")
    assert "such as 2026-11-30" in fault(page, "From (UTC)")
    assert submit(page, {"From (UTC)": "2026-11-02", "To": "2026-11-01"}) == 400
    assert (fault(page, "To"), rows(page)) == ("This must be later than From.", [])


def test_the_api_takes_the_same_searches(site):
    def search(**params):
        return site.run(lambda: site.acme.get("/v1/audit/events", params=params))

    both = search(event="sandbox.created, sandbox.destroyed", resource=site.ended, actor="nightly ci")
    assert [json.loads(line)["event"] for line in both.iter_lines()] == [
        "sandbox.created",
        "sandbox.destroyed",
    ]
    for extra in ({}, {"limit": 5}):
        reversed_range = search(**{"from": "2026-11-02", "to": "2026-11-01"}, **extra)
        assert reversed_range.status_code == 400 and "start before it ends" in reversed_range.text


@pytest.mark.parametrize("who", ["org", "operator"])
def test_each_exception_opens_its_fact_and_its_record_or_says_who_can(site, visit, who):
    key = site.acme.key if who == "org" else site.operator_key
    page = visit("controls", key)
    text(page)
    links = page.eval_on_selector_all(
        "section tr:first-child .exception", "all => all.map(a => [a.getAttribute('href'), a.innerText])"
    )
    seen = {}
    for address, reason in links:
        page = visit(address, key)
        assert page.status == 200 and reason in text(page, "#fact")
        seen[address.split("/")[3]] = text(page)
    assert "Kept until" in seen["change-management"]
    assert ("Kept until" if who == "org" else "in the log of the org acme") in seen["isolation"]
    assert all(
        any(way in one for way in ("Kept until", "can open it", "none to open")) for one in seen.values()
    )


def test_trace_says_where_a_record_of_another_log_is_and_tells_no_org_of_another(site, visit):
    def newest(caller, event):
        return json.loads(site.run(caller.get, f"/v1/audit/events?event={event}&order=newest&limit=1").text)

    operator = site.install.operator
    page = visit(f"trace?id={newest(operator, 'service.started')['event_id']}")
    assert page.status == 200 and "service.started" in text(page) and "platform's log" in text(page)
    created = newest(site.acme, "sandbox.created")["event_id"]
    for wanted in (created, site.ended):
        page = visit(f"trace?id={wanted}", site.operator_key)
        assert "in the log of the org acme" in text(page) and "sandbox.created" not in text(page)
    assert site.run(operator.get, f"/v1/audit/traces/{created}").json()["code"] == "in_another_log"
    for hidden in (
        created,
        newest(operator, "org.created")["event_id"],
        newest(operator, "alert.*")["event_id"],
    ):
        for address in (f"trace?id={hidden}", f"events/{hidden}"):
            page = visit(address, site.empty.key)
            assert page.status == 404 and "The log has no" in text(page)


def test_a_mistyped_id_stays_in_the_form(site, visit):
    page = visit("trace")
    assert submit(page, {ID: site.ended[:-1]}) == 404
    assert page.get_by_label(ID).input_value() == site.ended[:-1] and "has no sandbox" in fault(page, ID)
    assert submit(page, {ID: f" {site.ended} "}) == 200
    assert "sandbox.created" in text(page, ".timeline")


def test_every_exception_can_be_paged_to_also_past_the_thousand_that_an_assessment_lists(site, visit):
    page = visit(f"controls?{GOOD_DAYS}", site.busy.key)
    follow(page, f"All {EMULATED:,}", "#isolation")
    assert len(rows(page, "exceptions")) == 50
    follow(page, "Last")
    assert [row.split()[0] for row in rows(page, "exceptions")] == [
        f"sbx{n:020}" for n in range(1000, EMULATED)
    ]
    page.locator(".exception").last.click()
    page.wait_for_url(f"**/{EMULATED}?*")
    assert f"sbx{EMULATED - 1:020}" in text(page, "#fact") and "boundary qemu-emulated" in text(page)


def test_attested_and_incomplete_results_are_told_apart_from_a_pass(visit):
    page = visit(f"controls?{GOOD_DAYS}")
    assert "attested 1 It rests on a named person's word" in text(page, "#results")
    follow(page, "Encryption")
    assert "attested" in text(page, "h1") and "the data centre" in text(page)
    page = visit(f"controls?from={LOST_DAY:%F}&to={LOST_DAY:%F}")
    assert "pass 0" in text(page, "#results")
    assert any("incomplete records missing: 1" in row for row in rows(page))


def test_a_months_pack_is_titled_with_its_last_day_whether_filed_or_asked_for(visit, browser, tmp_path):
    first, last = f"{LAST_MONTH:%F}", f"{THIS_MONTH - timedelta(days=1):%F}"
    page = visit(f"controls?from={first}&to={last}")
    assert f"{first} to {last} UTC" in text(page)
    for name, control in [
        (f"evidence-{first[:7]}.zip", page.get_by_role("link", name=first[:7])),
        (f"evidence-{first}-to-{last}.zip", page.get_by_role("button", name="Download the signed pack")),
    ]:
        with page.expect_download() as download:
            control.click()
        assert download.value.suggested_filename == name
        with zipfile.ZipFile(download.value.path()) as pack, browser.new_page() as reader:
            reader.goto(f"file://{pack.extract('index.html', tmp_path)}")
            assert reader.title() == f"Evidence for acme, {first} to {last}"


def test_a_slow_evaluation_keeps_no_page_waiting_and_arrives_by_itself(site, visit, monkeypatch):
    reports, go_on = site.install.gateway.evidence_reports, asyncio.Event()
    assess = reports.assessment

    async def slowly(*arguments):
        await go_on.wait()
        return await assess(*arguments)

    monkeypatch.setattr(reports, "assessment", slowly)
    monkeypatch.setattr(loading, "DEADLINE_SECONDS", PATIENCE)
    page = visit("controls", site.empty.key)
    assert "is being tested" in page.content()
    site.run(go_on.set)
    assert "One exception is enough" in text(page)


def test_pages_say_that_the_log_cannot_be_read_while_auditd_hangs_or_is_stopped(site, visit, monkeypatch):
    def check(status):
        for address in ("events?actor=x", "controls", "pack", "egress", f"trace?id={site.ended}"):
            page = visit(address)
            said = text(page, "[role=alert]")
            assert page.status in status and "cannot be read" in said and "writ" not in said
            assert page.locator("main form").count() == 1 and "on record" not in text(page)
        page = visit(f"sandboxes/{site.ended}")
        assert "Deleted on request" in text(page) and "cannot be read" in text(page)
        assert "on record" not in text(page)
        assert "host-001" in rows(visit("hosts", site.operator_key))[0]

    monkeypatch.setattr(loading, "DEADLINE_SECONDS", 0.1)
    with site.install.auditd_hung():
        check([504])
    site.install.stop_auditd()
    try:
        check([503, 504])
        assert "cannot be read" in site.run(site.acme.get, "/v1/audit/events").json()["error"]
    finally:
        site.run(site.install.start_auditd)
    monkeypatch.undo()
    eventually(lambda: visit("events").status == 200, "the log to be read again")
