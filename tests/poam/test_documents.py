"""The OSCAL, the workbooks, the system's description and the access review."""

import json

import openpyxl
import pytest
from pydantic import ValidationError

from stockade_evidence.controls.evaluation import CONTROLS
from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.system.duties import DUTIES
from stockade_services.events import Retention
from tests.auditd.logbook import ORG, event
from tests.evidence.story import assessment, make_pack, platform, results
from tests.poam.months import APPROVER, OPERATOR, day, finding, install, on, ran, scanned, today

HOSTILE = '=HYPERLINK("x") <script>[a](b)\n\x07 é'


def validate(path):
    """compliance-trestle's models, and its checks of duplicates, references and links."""
    from trestle.core.validator_factory import validator_factory
    from trestle.oscal import assessment_results, component, poam

    model = {
        "oscal-assessment-results.json": assessment_results.AssessmentResults,
        "oscal-component-definition.json": component.ComponentDefinition,
        "oscal-poam.json": poam.PlanOfActionAndMilestones,
    }[path.name]
    (document,) = json.loads(path.read_text()).values()
    for mode in ("duplicates", "refs", "links"):
        validator = validator_factory._objects[mode]
        assert validator.model_is_valid(model.model_validate(document), True, path.parent), mode
    return document


def rows(path, sheet):
    head, *cells = openpyxl.load_workbook(path)[sheet].iter_rows()
    assert not any(cell.data_type == "f" for row in cells for cell in row)
    return [{name.value: cell.value for name, cell in zip(head, row, strict=True)} for row in cells]


async def test_each_oscal_file_is_valid_and_what_people_wrote_stays_text(book, tmp_path):
    key = event(
        "key.created", "key_1", kind="api_key", at=day(1), details={"name": HOSTILE, "scopes": ["admin"]}
    )
    findings = finding("CVE-1", "high", 5), finding(HOSTILE, "low", 5)
    await book.live(*install(), key, scanned(5, *findings), scanned(6, findings[1]), *ran(10, emulated=True))
    with today(11):
        await book.poam.edit(
            OPERATOR, ["C-isolation"], {"owner": HOSTILE, "plan": HOSTILE, "planned_at": on(40)}
        )
        asked = await book.poam.request(
            OPERATOR, "C-isolation", "risk-adjustment", HOSTILE, HOSTILE, day(99), "low"
        )
        await book.poam.decide(APPROVER, asked["id"], "approved", "Bo")
    with today(31):
        pack = await make_pack(book, tmp_path / "pack", day(0), day(30), PLATFORM_LOG)
        empty = await make_pack(book, tmp_path / "empty", day(-90), day(-89))
    for directory in (empty, pack):
        found = {path.stem: validate(path) for path in directory.glob("oscal-*.json")}
        assert len(found) == 3
    risks = {risk["title"]: risk for risk in found["oscal-poam"]["risks"]}
    assert risks["CVE-1 in libc6 (base)"]["status"] == "closed"
    failed = risks["The control isolation failed"]
    assert failed["deadline"] == on(190) and failed["risk-log"]["entries"][1]["title"].endswith(
        "approved by Bo"
    )
    assert r"\<script\>\[a\](b)" in failed["remediations"][0]["description"]

    (row,) = (each for each in rows(pack / "poam.xlsx", "Open items") if each["POA&M ID"] == "C-isolation")
    assert row["Point of Contact"] == HOSTILE.replace("\x07", "\ufffd")
    assert (row["Original Detection Date"], row["Control Result"]) == (on(10), "fail")
    assert [each["Weakness Source Identifier"] for each in rows(pack / "poam.xlsx", "Closed items")] == [
        "CVE-1"
    ]
    assert rows(pack / "poam.xlsx", "Deviations")[0]["Approved By"] == "Bo"
    assert rows(pack / "access-review.xlsx", "Access")[0]["scopes"] == "admin"
    assert not any("<script" in (pack / name).read_text() for name in ("index.html", "ssp.html"))

    broken = (pack / "oscal-poam.json").read_text().replace('"collected"', '"gathered"')
    (pack / "oscal-poam.json").write_text(broken)
    with pytest.raises(ValidationError):
        validate(pack / "oscal-poam.json")


async def test_the_description_follows_the_recorded_configuration(book, tmp_path):
    assert DUTIES.keys() == {control.definition.id for control in CONTROLS}
    await book.live(
        platform("gateway.configured", "gateway", day(1), bind="0.0.0.0", tls=False),
        platform("host.started", "host1", day(1), boundary="qemu-emulated"),
        platform("gateway.configured", "gateway", day(31), bind="0.0.0.0", tls=True),
    )

    async def text(start):
        described = (await assessment(book, day(start), day(start + 30), PLATFORM_LOG))["system"]["controls"]
        return " ".join(sentence for control in described for sentence in control["as_configured"])

    assert "0.0.0.0, without TLS" in await text(0) and "0.0.0.0, with TLS" in await text(30)
    pack = await make_pack(book, tmp_path / "pack", day(0), day(30), PLATFORM_LOG)
    for said in (
        "not a security boundary",
        "without Object Lock",
        "No cipher is recorded",
        DUTIES["egress"].customer,
    ):
        assert all(
            said in (pack / name).read_text() for name in ("ssp.html", "oscal-component-definition.json")
        )


def by(actor_type, who, made):
    made.actor.type, made.actor.id, made.actor.subject = actor_type, who, who.partition("_")[2]
    return made


def key(name, number, kind="key.created", **details):
    return event(
        kind, name, kind="api_key", at=day(number), details={"name": name, "scopes": ["audit"]} | details
    )


def request(actor_type, who, number, org=ORG):
    return by(
        actor_type, who, event("http.request", org=org, at=day(number), retention=Retention.HTTP_REQUEST)
    )


async def test_the_access_review_shows_each_grant_of_the_period_after_its_record_has_expired(book):
    def grant(what, number, resource, grantee):
        details = {"resource": resource, "grantee": grantee, "grantee_name": "a name"}
        return event(f"grant.{what}", f"grant_{resource}_{grantee}", at=day(number), details=details)

    async def review(start, end):
        rows = (await assessment(book, day(start), day(end), ORG))["access_review"]
        return {row["id"]: row["grants"] for row in rows}

    await book.live(
        key("key_ci", 1),
        key("key_gone", 1),
        grant("added", 2, "secret:a", "key:key_ci"),
        grant("added", 2, "secret:b", "key:key_ci"),
        grant("added", 2, "secret:c", "key:key_ci"),
        grant("added", 2, "app:x", "key:key_gone"),
        grant("added", 2, "database:d", "everyone"),
        grant("removed", 3, "secret:b", "key:key_ci"),
        grant("removed", 3, "secret:c", "key:key_ci"),
        grant("added", 4, "secret:c", "key:key_ci"),
        key("key_gone", 4, "key.revoked"),
    )
    lasting = {"key_ci": ["secret:a", "secret:c"], "key_gone": ["app:x"], "everyone": ["database:d"]}
    assert (await review(0, 30))["key_ci"] == ["secret:a", f"secret:b (until {on(3)})", "secret:c"]
    assert await review(30, 60) == lasting
    with today(350):
        for _ in range(2):
            await book.evidence.key_use.record(PLATFORM_LOG)
    assert len(await book.events(events=["grant.carried"])) == 4
    with today(400):
        await book.drop_trigger("audit_bodies", "delete")  # It goes by the database's clock.
        await book.sql("DELETE FROM audit_bodies WHERE event IN ('grant.added', 'grant.removed')")
        assert await review(370, 399) == lasting


async def test_the_access_review_has_every_key_and_operator_after_their_records_have_expired(book):
    async def review(start, end, log=ORG):
        return {
            row["id"]: row for row in (await assessment(book, day(start), day(end), log))["access_review"]
        }

    await book.live(
        event("operator.created", "op_ada", org="", kind="operator", at=day(1), details={"name": "ada"}),
        by("operator", "op_ada", key("key_first", 2)),
        by("api_key", "key_first", key("key_ci", 3)),
        key("key_gone", 3),
        key("key_brief", 3, expires_at=on(40)),
        key("key_gone", 4, "key.revoked"),
        event("key.created", "key_theirs", org="org_other", at=day(3)),
        request("api_key", "key_ci", 5),
        request("api_key", "key_ci", 6),
        request("api_key", "key_stray", 6),
        request("operator", "op_ada", 7, org=""),
        by("api_key", "key_gone", event("auth.failed", "key_gone", at=day(8), status="denied")),
    )
    with today(9):
        for _ in range(2):
            await book.evidence.key_use.record(PLATFORM_LOG)
    assert len(await book.events(events=["key.used"])) == 2
    first = await review(0, 30)
    assert first.keys() == {"key_first", "key_ci", "key_gone", "key_brief", "key_stray"}
    assert [first["key_ci"][name] for name in ("scopes", "created_by", "last_used_at")] == [
        ["audit"],
        "api_key first",
        on(6),
    ]
    assert (first["key_gone"]["status"], first["key_gone"]["last_used_at"]) == ("revoked", None)
    assert [first[name]["notes"] for name in ("key_first", "key_stray")] == [
        ["an operator stands behind it"],
        ["no record of its creation"],
    ]
    whole = await review(0, 30, PLATFORM_LOG)
    assert whole["op_ada"]["last_used_at"] == on(7) and "key_theirs" in whole

    with today(350):
        for _ in range(2):
            await book.evidence.key_use.record(PLATFORM_LOG)
    assert len(await book.events(events=["key.carried"])) == 2
    with today(400):
        await book.drop_trigger("audit_bodies", "delete")  # It goes by the database's clock.
        await book.sql("DELETE FROM audit_bodies WHERE event IN ('key.created', 'key.revoked', 'key.used')")
        later = await review(370, 399)
    assert later.keys() == {"key_first", "key_ci"} and later["key_ci"]["created_at"] == on(3)
    assert (later["key_ci"]["last_used_at"], later["key_ci"]["notes"]) == (on(6), ["not used for 90 days"])


async def test_the_access_control_knows_keys_and_public_apps_after_their_records_have_expired(book):
    def app(name, what, number, public=None):
        return event(f"app.{what}", name, kind="app", at=day(number), details={"public": public})

    await book.live(
        *(key(name, 1, scopes=["sandboxes"], operator_id=None) for name in ("key_own", "key_gone")),
        key("key_theirs", 1, scopes=["sandboxes"], operator_id="op_ada"),
        key("key_reader", 1),
        *(app(name, "created", 1, public=True) for name in ("open", "closed", "deleted")),
        key("key_gone", 2, "key.revoked"),
        app("closed", "changed", 2, public=False),
        app("deleted", "deleted", 2),
    )
    with today(350):
        await book.evidence.key_use.record(PLATFORM_LOG)
    keys, apps = ("key_own", "key_gone", "key_theirs", "key_reader"), ("open", "closed", "deleted")
    await book.live(
        *(by("api_key", name, event("sandbox.exec_started", at=day(380))) for name in keys),
        *(
            by("anonymous", name, event("ingress.opened", at=day(380), details={"via": "app"}))
            for name in apps
        ),
    )
    with today(400):
        await book.drop_trigger("audit_bodies", "delete")  # It goes by the database's clock.
        await book.sql("DELETE FROM audit_bodies WHERE occurred_ms < " + str(int(day(30).timestamp() * 1000)))
        access = (await results(book, day(370), day(399)))["access"]
    assert {each["culprit"] for each in access["exceptions"]} == {*keys[1:], *apps[1:]}
