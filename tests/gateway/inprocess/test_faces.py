"""The console's sessions, signed URLs and the log's own routes."""

import itertools

import pytest

from tests.gateway.inprocess.cases_faces import GATE, sign_in
from tests.gateway.inprocess.faults import killed_at
from tests.gateway.inprocess.rig import ok

OFF = {"enabled": False}
PROTECTION = {
    "url": "https://api.forge.test/repos/a/b/branches/main/protection",
    "enforce_admins": OFF,
    "allow_force_pushes": OFF,
}


async def revoke_own_key(org):
    ok(await org.delete(f"/v1/keys/{ok(await org.get('/v1/keys'))[0]['id']}"))


async def test_a_session_that_was_ended_stays_ended_after_a_restore(rig, org):
    await sign_in(org)
    cookie = {"Cookie": f"stockade_console={org.cookies['stockade_console']}"}
    for page in ("sandboxes", "apps", "databases", "images", "egress"):
        assert (await org.get(f"/console/{page}", headers=cookie)).status_code == 200
    backup = rig.backup()
    await org.post("/console/sign-out")
    await rig.restore(backup)
    assert (
        (await org.get("/console/sandboxes", headers=cookie))
        .headers["location"]
        .startswith("/console/sign-in")
    )


async def test_signing_out_with_a_revoked_key_ends_the_session_in_its_orgs_log(rig, org):
    await sign_in(org)
    await revoke_own_key(org)
    await org.post("/console/sign-out")
    assert len(await rig.events("console.signed_out", org)) == 1
    assert await rig.sql("SELECT digest FROM console_sessions") == []


async def test_a_revoked_keys_urls_and_tokens_stay_ended_after_a_restore(rig, org):
    made = ok(await org.post("/sandboxes", json={}))
    url = ok(await org.post(f"/v1/sandboxes/{made['sandboxID']}/ports/80/url"))["url"]
    token = {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": made["envdAccessToken"]}
    backup = rig.backup()
    await revoke_own_key(org)
    await rig.restore(backup)
    assert (await org.get(url)).json()["code"] == "url_revoked"
    assert "revoked" in (await org.get("/health", headers=token)).json()["message"]


@pytest.mark.parametrize("event", ["ingress.url_signed", "change.gated", "branch_protection.recorded"])
async def test_there_is_no_answer_without_its_event(rig, org, event):
    caller, path, body = {
        "ingress.url_signed": (org, f"/v1/sandboxes/{await org.sandbox()}/ports/80/url", {}),
        "change.gated": (rig.operator, "/v1/audit/changes", GATE),
        "branch_protection.recorded": (rig.operator, "/v1/audit/branch-protection", PROTECTION),
    }[event]
    for commit in itertools.count(1):
        answer = None
        with killed_at(rig.store.engine, commit, after=False):
            answer = ok(await caller.post(path, json=body))
        assert len(await rig.events(event)) == bool(answer)
        if answer:
            break
    assert commit > 1


async def test_a_gates_result_is_taken_while_auditd_is_down(rig):
    rig.auditd.down = True
    recorded = ok(await rig.operator.post("/v1/audit/changes", json=GATE))
    rig.auditd.down = False
    assert [one["event_id"] for one in await rig.events("change.gated")] == [recorded["event_id"]]


async def test_an_export_that_is_refused_is_not_logged_as_completed(rig, org):
    rig.auditd.down = True
    assert (await org.get("/v1/audit/export")).status_code == 503
    rig.auditd.down = False
    assert "completed" not in [one["outcome"]["status"] for one in await rig.events("audit.exported")]
