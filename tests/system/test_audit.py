"""The log as an auditor meets it: real guests, through the gateway and the command."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from stockade import NotFound, PermissionDenied
from stockade_evidence.checkpoint import Checkpoint, InclusionProof
from stockade_evidence.entry import Entry
from stockade_evidence.keys import Trust
from stockade_evidence.trace import verify_trace
from stockade_protos.gateway.v1 import audit_pb2
from stockade_protos.gateway.v1.audit_pb2_grpc import AuditServiceStub
from tests.auditd.ocsf_schema import ocsf_faults
from tests.harness import leaks
from tests.harness.programs import eventually


@pytest.fixture(scope="module")
def history(stack, tmp_path_factory):
    """An org in which sandboxes have ended in each way."""
    org, client = stack.new_org()
    with ThreadPoolExecutor() as pool:
        expired, crashed, deleted = pool.map(
            lambda _: client.sandboxes.create("base", ttl_seconds=900), range(3)
        )
    expired.set_ttl(1)
    for pid in leaks.vmm_pids(crashed.id):
        os.kill(pid, signal.SIGKILL)
    deleted.exec("true")
    deleted.files.write("/tmp/upload", "text")
    (child,) = deleted.fork()
    (grandchild,) = child.fork()
    snapshot = grandchild.snapshot()
    for sandbox in (grandchild, child, deleted):
        sandbox.delete()
    sandboxes = {
        "expired": expired,
        "crashed": crashed,
        "deleted": deleted,
        "child": child,
        "grandchild": grandchild,
    }
    for sandbox in sandboxes.values():
        stack.wait_for_event("deletion.completed", org.api_key, resource=sandbox.id)
        stack.assert_gone(sandbox.id)
    pins = {"STOCKADE_TRUSTED_KEYS": str(tmp_path_factory.mktemp("pins") / "keys")}

    def cli(*arguments, status=0, env=()):
        done = stack.cli("audit", *arguments, env={"STOCKADE_API_KEY": org.api_key, **pins, **dict(env)})
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    ids = {name: sandbox.id for name, sandbox in sandboxes.items()}
    return SimpleNamespace(org=org, client=client, audit=client.audit, cli=cli, snapshot=snapshot.id, **ids)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("deleted", "client_kill"),
        ("expired", "ttl_expired"),
        ("crashed", "crashed"),
        ("grandchild", "client_kill"),
    ],
)
def test_an_execution_traces_from_end_to_end(stack, history, name, reason):
    document = history.audit.trace(getattr(history, name))
    summary = document["summary"]
    assert verify_trace(document, Trust.load(home=stack.home.path)).verdict == "verified"
    assert (summary["actor"]["type"], summary["tenant"]["org_id"]) == ("api_key", history.org.id)
    assert summary["created_at"] <= summary["ended"]["at"] <= summary["deletion"]["at"]
    assert summary["ended"]["reason"] == reason
    assert summary["image"]["generation"] and summary["hosts"] and summary["isolation"]["boundary"]
    receipt = stack.request(
        "GET", f"/v1/deletions/{summary['deletion']['receipt']['deletion_id']}", history.org.api_key
    )
    assert receipt.json()["status"] == "complete"


def test_a_fork_of_a_fork_is_found_by_any_id_and_leads_to_its_first_ancestor(history, tmp_path):
    summary = history.audit.trace(history.grandchild)["summary"]
    assert [each["sandbox_id"] for each in summary["ancestors"]] == [history.child, history.deleted]
    (ended,) = history.audit.events(resource=history.grandchild, event="sandbox.destroyed")
    for other_id in (history.snapshot, summary["request_id"], ended["event_id"]):
        assert history.audit.trace(other_id)["summary"] == summary
    shown = history.cli("trace", history.grandchild)
    assert f"{history.child} <- {history.deleted}" in shown and "VERIFIED" in shown
    (tmp_path / "trace.json").write_text(history.cli("trace", history.grandchild, "--json"))
    history.cli("verify", tmp_path / "trace.json")


def test_an_export_lists_each_step_in_order_after_a_restart_and_verifies(stack, history, tmp_path):
    (tmp_path / "earlier").write_text(history.cli("checkpoint"))
    with stack.without("auditd", kill=True):
        assert stack.request("GET", "/v1/audit/events").status_code == 503
    out = tmp_path / "export"
    history.cli("export", "--out", out)
    events = [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]
    assert {event["tenant"]["org_id"] for event in events} == {history.org.id}
    steps = [
        ("sandbox.created", history.deleted),
        ("sandbox.exec", history.deleted),
        ("sandbox.file_written", history.deleted),
        ("sandbox.created", history.child),
        ("sandbox.destroyed", history.deleted),
    ]
    found = [event for event in events if (event["event"], event["resource"]["id"]) in steps]
    assert [(event["event"], event["resource"]["id"]) for event in found] == steps
    assert {event["actor"]["id"] for event in found} == {history.org.key_id}

    elsewhere = {"STOCKADE_HOME": str(tmp_path / "another machine")}
    assert "VERIFIED" in history.cli("verify", out, "--since", tmp_path / "earlier")
    assert "UNAUTHENTICATED" in history.cli("verify", out, status=3, env=elsewhere)
    history.cli("verify", out, "--key", stack.home.path / "log.pub", env=elsewhere)
    window = (
        "--from",
        found[0]["occurred_at"][:10],
        "--to",
        found[-1]["occurred_at"][:10],
        "-n",
        3,
        "--seed",
        "7",
    )
    offline = json.loads(history.cli("sample", *window, "--export", out, "--json"))
    assert json.loads(history.cli("sample", *window, "--checkpoint", out, "--json")) == offline
    assert (offline["population"], len(offline["sample"])) == (5, 3)

    (out / "events.jsonl").write_text(
        (out / "events.jsonl").read_text().replace('"ttl_expired"', '"idle"', 1)
    )
    changed = next(event for event in events if event["outcome"]["reason"] == "ttl_expired")
    assert changed["event_id"] in history.cli("verify", out, status=1)


def test_watch_keeps_checkpoints_and_raises_an_alarm_on_another_history(history, tmp_path):
    history.cli("watch", "--once", "--state", tmp_path)
    kept = (tmp_path / "checkpoint").read_text()
    assert "extends" in history.cli("watch", "--once", "--state", tmp_path)
    root = kept.split("\n")[2]
    (tmp_path / "checkpoint").write_text(kept.replace(root, "A" * 43 + "="))
    assert "does not extend" in history.cli("watch", "--state", tmp_path, status=1)


def test_all_that_the_services_record_validates_as_ocsf(stack, history):
    items = [
        item
        for audit in (history.audit, stack.operator.audit)
        for item in audit.events(retention="all", format="ocsf")
    ]
    one_of_each = {
        (item["metadata"]["event_code"], item["type_uid"], item["status_id"]): item for item in items
    }
    assert len(one_of_each) > 10
    assert [fault for item in one_of_each.values() for fault in ocsf_faults(item)] == []


def test_pages_follow_the_link_header_and_bad_searches_are_refused(stack, history):
    path, paged = "/v1/audit/events?event=sandbox.created&event=sandbox.destroyed&limit=4", []
    while path:
        response = stack.request("GET", path, history.org.api_key)
        paged.append([json.loads(line) for line in response.text.splitlines()])
        path = response.links.get("next", {}).get("url")
    assert [len(page) for page in paged] == [4, 4, 2]
    whole = list(history.audit.events(event=["sandbox.created", "sandbox.destroyed"]))
    assert [event for page in paged for event in page] == whole
    newest = history.cli(
        "events", "--event", "sandbox.created", "--event", "sandbox.destroyed", "-n", 2, "--json"
    )
    assert json.loads(newest) == whole[-2:]
    for query in ("from=yesterday", "limit=0", "resourse=x", "from=0001-01-01T00:00:00%2B23:00", "cursor=-1"):
        assert stack.request("GET", f"/v1/audit/events?{query}").status_code == 400, query
    proved = history.audit.prove_inclusion(whole[0]["event_id"])
    InclusionProof.parse(proved["proof"]).verify(Entry.check(proved["entry"]).leaf)


def test_each_key_reaches_only_its_own_log_and_only_with_its_scope(stack, history):
    (created,) = history.audit.events(resource=history.deleted, event="sandbox.created")
    hold = history.audit.place_hold("dispute", resource=history.deleted)
    for outsider in (stack.client.audit, stack.operator.audit):
        assert list(outsider.events(resource=history.deleted)) == []
        for call, wanted in (
            (outsider.trace, history.deleted),
            (outsider.prove_inclusion, created["event_id"]),
            (outsider.release_hold, hold.id),
        ):
            with pytest.raises(NotFound):
                call(wanted)
    runner, auditor = (
        stack.client_for(history.client.keys.create(scope, scopes=[scope]).api_key).audit
        for scope in ("sandboxes", "audit")
    )
    assert auditor.retention().holds == [hold]
    for refused in (
        runner.checkpoint,
        lambda: list(runner.events()),
        lambda: auditor.release_hold(hold.id),
        auditor.webhooks,
        history.audit.rotate_keys,
        lambda: stack.client.audit.place_hold("mine now", org=history.org.id),
    ):
        with pytest.raises(PermissionDenied):
            refused()
    by_operator = stack.operator.audit.place_hold("subpoena", org=history.org.slug)
    (record,) = history.audit.events(resource=by_operator.id)
    assert (record["event"], record["actor"]["type"]) == ("legal_hold.placed", "operator")


def test_a_key_pinned_before_a_rotation_verifies_what_is_signed_after(stack, history, tmp_path):
    before = history.audit.checkpoint()
    stack.operator.audit.rotate_keys()
    assert not set(history.audit.export(tmp_path).keys) & set(before.keys)
    history.cli("verify", tmp_path, "--key", before.keys[1])


def test_the_running_daemon_delivers_to_a_webhook(history, internet):
    site = internet.serve("siem-of-stack.test", tls=True)
    hook = history.audit.create_webhook(site.url, events="key.*")
    key = history.client.keys.create("watched")
    (request,) = eventually(lambda: site.requests, "a delivery")
    assert [item["resource"]["id"] for item in json.loads(request.body)["data"]] == [key.id]
    assert [(each.id, each.secret) for each in history.audit.webhooks()] == [(hook.id, None)]
    history.audit.delete_webhook(hook.id)
    assert history.audit.webhooks() == []


def test_the_grpc_face_serves_the_same_log(stack, history):
    address = json.loads((stack.home.path / "endpoints.json").read_text())["grpc"]
    key = [("authorization", f"Bearer {history.org.api_key}")]
    with grpc.insecure_channel(address) as channel:
        audit = AuditServiceStub(channel)
        search = audit_pb2.ListAuditEventsRequest(filter={"resource_id": history.deleted})
        lines = b"".join(reply.lines for reply in audit.ListAuditEvents(search, metadata=key)).splitlines()
        assert list(map(json.loads, lines)) == list(history.audit.events(resource=history.deleted))
        parts = list(audit.ExportLog(audit_pb2.ExportLogRequest(), metadata=key))
        exported = Checkpoint.of(parts[-1].head.checkpoint)
        assert sum(part.lines.count(b"\n") for part in parts) == exported.size
        head = audit.GetLogCheckpoint(audit_pb2.GetLogCheckpointRequest(), metadata=key).head
        assert Checkpoint.of(head.checkpoint).origin == exported.origin
        traced = audit.TraceExecution(audit_pb2.TraceExecutionRequest(id=history.crashed), metadata=key)
        assert json.loads(traced.document)["summary"]["ended"]["reason"] == "crashed"
        with pytest.raises(grpc.RpcError) as refusal:
            list(audit.ListAuditEvents(search))
        assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED
