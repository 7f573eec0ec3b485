"""A customer's witness, the POA&M and the access review, by the commands, on real daemons."""

import json
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import stockade
from stockade_evidence.witnessing.cosignature import WitnessKey
from tests.harness.programs import eventually, free_port, listening, running


def command(stack, key):
    def run(*arguments, status=0):
        done = stack.cli(*map(str, arguments), env={"STOCKADE_API_KEY": key})
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_customers_cosignature_comes_back_in_exports_and_packs(stack, tmp_path):
    org, client = stack.new_org()
    cli, state = command(stack, org.api_key), tmp_path / "state"
    cli("audit", "watch", "--once", "--state", state, "--witness", "acme.test/witness")
    (witness,) = client.audit.witnesses()["witnesses"]
    assert witness["key"] == (state / "witness.pub").read_text().strip() and witness["size"] > 0
    assert stack.new_org()[1].audit.witnesses()["witnesses"] == []
    client.audit.export(tmp_path / "export")
    client.evidence.pack(tmp_path / "pack")
    for evidence in ("export", "pack"):
        assert "is fixed up to" in cli(
            "audit", "verify", tmp_path / evidence, "--policy", state / "witness.policy"
        )


def test_watch_serves_the_witness_protocol(stack, tmp_path):
    head, port = stack.client.audit.checkpoint(), free_port()
    options = [
        "--state",
        tmp_path,
        "--key",
        head.keys[0],
        "--witness",
        "acme.test",
        "--listen",
        f"127.0.0.1:{port}",
    ]
    with running([sys.executable, "-m", "stockade", "audit", "watch", *options], tmp_path / "log"):
        eventually(lambda: listening(port), "the witness")
        answer = httpx.post(f"http://127.0.0.1:{port}/add-checkpoint", content=f"old 0\n\n{head.checkpoint}")
    assert WitnessKey.parse((tmp_path / "witness.pub").read_text()).cosigned_at(head.checkpoint + answer.text)


def test_an_admin_edits_the_poam_and_a_deviation_leaves_the_control_failed(stack):
    org, admin = stack.new_org()
    reader = admin.keys.create("auditor", scopes=["audit"])
    cli, item = command(stack, org.api_key), "C-change-management"
    assert item in cli("evidence", "poam")
    cli(
        "evidence",
        "poam",
        "edit",
        item,
        "--owner",
        "Ada",
        "--status",
        "in-progress",
        "--planned",
        "2030-01-31",
    )
    expires = f"{datetime.now(UTC) + timedelta(days=30):%Y-%m-%d}"
    asking = ["--kind", "operational-requirement", "--by", "Ada", "--reason", "A trial", "--expires", expires]
    asked = json.loads(cli("evidence", "poam", "request", item, *asking, "--json"))
    for client, refusal in (
        (stack.client_for(reader.api_key), stockade.PermissionDenied),
        (stack.client, stockade.NotFound),
    ):
        with pytest.raises(refusal):
            client.evidence.decide_deviation(asked["id"], "approved", by="Mo")
    approve = ("evidence", "poam", "approve", asked["id"], "--by", "Bo")
    cli(*approve, status=1)
    assert "approved" in command(stack, admin.keys.create("approver", scopes=["admin"]).api_key)(*approve)
    listed = next(each for each in admin.evidence.poam()["items"] if each["id"] == item)
    assert (listed["owner"], listed["status"], listed["result"]) == ("Ada", "operational-requirement", "fail")
    assert listed["planned_at"].startswith("2030-01-31")

    stack.wait_for_event("http.request", org.api_key, actor=reader.id)
    rows = {row["id"]: row for row in json.loads(cli("evidence", "access", "--json"))}
    assert rows[reader.id]["scopes"] == ["audit"] and rows[reader.id]["last_used_at"]
    # The operator's first key ended when the org claimed its own.
    standing = sorted((row["status"], bool(row["operator_behind"]), row["notes"]) for row in rows.values())
    assert standing == [*[("active", False, [])] * 3, ("revoked", True, [])]
