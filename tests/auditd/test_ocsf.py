from stockade_auditd.ocsf import to_ocsf
from stockade_evidence.entry import Entry
from stockade_protos.audit.v1.ingest_pb2 import Event
from tests.auditd.logbook import ORG, event
from tests.auditd.ocsf_schema import ocsf_faults


async def test_each_kind_of_event_validates_against_the_published_schema(book):
    expected = {
        600301: event("sandbox.created", status="started", request_id="req_1"),
        600302: event("http.request", details={"method": "GET"}),
        600303: event("sandbox.ttl_changed"),
        600304: event("sandbox.destroyed", reason="ttl_expired"),
        600399: Event(
            event="bare", event_id="1", tenant={"org_id": ORG}, actor={"source_ip": "not an address"}
        ),
        300201: event("auth.failed", status="denied", reason="unknown_key"),
        400105: event(
            "egress.denied", status="denied", details={"destination": "a b\n(other)", "port": None}
        ),
        400101: event("egress.allowed", details={"destination": "2001:db8::1", "port": 443}),
        200401: event("alert.raised", status="failed", reason="ttl_overrun"),
    }
    await book.add(*expected.values())
    mapped = [to_ocsf(each) for each in await book.events(classes=["all"])]
    assert [item["type_uid"] for item in mapped] == list(expected)
    assert [fault for item in mapped for fault in ocsf_faults(item)] == []
    assert all(Entry.check(item["unmapped"]).event for item in mapped)
    assert (mapped[6]["action_id"], mapped[6]["disposition_id"], mapped[6]["status_id"]) == (2, 2, 2)
    assert ocsf_faults(mapped[0] | {"activity_id": 42}) and ocsf_faults(mapped[0] | {"stray": 1})
