"""An install that is run as the manual says, and whose tenant uses every feature, raises no false alarm."""

import json
import os
import signal
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import e2b
import httpx
import pytest

from stockade_evidence.keys import Trust
from stockade_evidence.pack import verify_pack
from stockade_gateway.sign_in.oidc import challenge_of
from tests.harness import leaks
from tests.harness.images import require_image
from tests.harness.internet import serving_locally
from tests.harness.programs import PATIENCE, eventually, free_port, program
from tests.harness.stack import running_stack
from tests.sign_in.stand_in import GROUPS, JWKS, RULE, VERIFIER, token
from tests.storage.databases import TEMPLATE, psql
from tests.templates import samples

pytestmark = pytest.mark.timeout(900 * PATIENCE)
SITE = {"Procfile": "web: exec /.stockade/agent/busybox httpd -f -p $PORT", "index.html": "served"}
PROTECTION = {
    "url": "https://forge.test/repos/acme/stockade/branches/main/protection",
    "required_status_checks": {"contexts": ["gate"]},
    "required_pull_request_reviews": {
        "require_code_owner_reviews": True,
        "required_approving_review_count": 1,
    },
    "enforce_admins": {"enabled": True},
    "allow_force_pushes": {"enabled": False},
}


def command(stack, *arguments, key=None):
    done = stack.cli(*arguments, env={"STOCKADE_API_KEY": key} if key else {})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def do_the_operators_duties(stack, commit, folder):
    samples.publish(stack, "Debian", samples.advisory("0", "bash", "1"))
    samples.publish(stack, "PyPI", samples.advisory("1", "other", "2", ecosystem="PyPI"))
    result = {"format": "stockade-gate/1", "base": "0" * 40, "head": commit, "diff": "sha256:" + "0" * 64}
    result |= {"classification": "routine", "passed": True, "boundary": {}, "services": [], "records": []}
    (folder / "gate.jsonl").write_text(json.dumps(result | {"emergencies": [], "tickets": {}}))
    command(stack, "audit", "record-change", folder / "gate.jsonl")
    stack.operator.audit.record_branch_protection(PROTECTION)


class Provider:
    """An identity provider that says its one person used a second factor."""

    def __init__(self, issuer):
        self.issuer, self.nonce = issuer, ""

    def answer(self, _):
        person = {"sub": "dev", "email": "dev@corp.test", "groups": ["admins"], "amr": ["mfa"]}
        signed = token(iss=self.issuer, aud="stockade", nonce=self.nonce, **person)
        urls = dict.fromkeys(("authorization_endpoint", "token_endpoint", "jwks_uri"), f"{self.issuer}/any")
        return 200, {}, json.dumps({"issuer": self.issuer, "id_token": signed, **JWKS, **urls}).encode()


def sign_in(stack, provider, org=""):
    with httpx.Client(base_url=stack.url, timeout=60 * PATIENCE) as browser:
        form = {"org": org, "terminal": challenge_of(VERIFIER)}
        onward = browser.post("/console/sign-in/provider", data=form).headers["refresh"]
        sent = dict(parse_qsl(urlsplit(onward.partition("url=")[2]).query))
        provider.nonce = sent["nonce"]
        page = browser.get(sent["redirect_uri"], params={"state": sent["state"], "code": "any"})
        code = page.text.partition('id="code">')[2].partition("<")[0]
        session = browser.post("/v1/sessions/terminal", json={"code": code, "verifier": VERIFIER})
    return session.raise_for_status().json()["api_key"]


def use_sandboxes(stack, org, client, key):
    client.secrets.set("token", "s3cret", host="api.example.com")
    client.egress.save("narrow", allow=["example.com", "192.0.2.0/24"], secrets=["token"], reason="a test")
    volume = client.volumes.create("data", size_mb=64)
    mounts = [{"name": "data", "mount_path": "/data"}]
    with stack.sandbox(client=client, egress="narrow", volumes=mounts) as stored:
        stored.files.write("/data/note", "kept")
        stored.exec("getent hosts denied.example")
        stored.egress.set({"allow": ["*.example.com"]})
        assert command(stack, "ssh", stored.id, "--", "cat /data/note", key=key) == "kept"
    client.volumes.delete(volume.id)
    expiring = client.sandboxes.create(ttl_seconds=2)
    with stack.sandbox(client=client, egress={"allow": ["example.com"]}) as first:
        first.set_ttl(600)
        first.start("exec /.stockade/agent/busybox httpd -f -p 8000")
        url = first.ports.url(8000).url
        eventually(lambda: httpx.get(url, follow_redirects=True, trust_env=False).status_code == 404)
        snapshot = first.snapshot()
        (child,) = first.fork()
        child.delete()
        first.pause()
        first.resume()
        first.hibernate()
        first.exec("true")
        glass = stack.operator.operators.break_glass(org.slug, reason="a test")
        stack.client_for(glass.api_key).sandboxes.get(first.id).exec("true")
        with stack.sandbox(client=client, from_snapshot=snapshot.id) as restored:
            restored.set_lifecycle(persistent=True)
    client.snapshots.delete(snapshot.id)
    stack.wait_for_event("sandbox.destroyed", org.api_key, resource=expiring.id)


def use_a_workload_and_a_grant(stack, client):
    rule = client.workloads.save("deploy", **RULE)
    client.grants.add("secret:token", "workload:deploy")
    body = {"rule": rule.id, "token": token(aud=rule.id, repository="acme/shop")}
    job = stack.client_for(httpx.post(f"{stack.url}/v1/sessions/workload", json=body).json()["api_key"])
    with stack.sandbox(client=job, egress="narrow") as sandbox:
        sandbox.exec("true")
    client.workloads.delete("deploy")


def use_e2b(stack, key):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in stack.access.environment().items():
            patch.setenv(name, value.replace(stack.access.api_key.partition("_")[2], key.partition("_")[2]))
        with e2b.Sandbox.create() as sandbox:
            sandbox.files.write("/tmp/note", "kept")
            sandbox.pause()
            assert sandbox.connect().commands.run("cat /tmp/note").stdout == "kept"
            assert httpx.get(sandbox.download_url("/tmp/note"), trust_env=False).text == "kept"


def use_builds(stack, client, folder):
    package = samples.entry("usr/lib/python3/site-packages/a-1.dist-info/METADATA", b"Name: a\nVersion: 1\n")
    (folder / "image.tar").write_bytes(samples.busybox(package))
    (folder / "Dockerfile").write_text("FROM scratch\nADD image.tar /\nRUN touch /built\n")
    build = client.templates.build("own", context=folder, memory_mb=192)
    with stack.sandbox("own", client=client) as sandbox:
        sandbox.exec("test -e /built").check()
    client.templates.retire(build.generation, "Replaced.")


def use_an_app_and_a_database(client, internet):
    database = client.databases.create("shop", storage_mb=256, always_on=True)
    psql(database.connection_url, "CREATE TABLE kept AS SELECT 7")
    app = client.apps.create("site", f"{internet.serve_git('honest-git.test', SITE).url}/repo.git")
    client.databases.grant(database.id, app_id="site")
    client.apps.deploy("site")
    assert httpx.get(app.url, timeout=120 * PATIENCE, trust_env=False).text == "served"
    client.sandboxes.get(client.apps.get("site").sandbox_id).hibernate()
    assert httpx.get(app.url, timeout=120 * PATIENCE, trust_env=False).text == "served"
    client.databases.set_always_on(database.id, False)
    eventually(lambda: client.databases.get(database.id).status == "hibernated", "it to hibernate", 120)
    assert psql(database.connection_url, "TABLE kept") == "7"
    client.databases.set_always_on(database.id, True)
    assert client.databases.test_restore(database.id).restore_test_passed
    assert psql(client.databases.reset_credentials(database.id).connection_url, "TABLE kept") == "7"
    client.apps.delete("site")
    client.databases.delete(database.id)


@pytest.fixture(scope="module")
def used(internet, tmp_path_factory):
    require_image(TEMPLATE)
    program("osv-scanner", "see docs/images.md")
    claim = {"encrypted": True, "by": "A test", "date": f"{datetime.now(UTC):%F}", "how": "It is not."}
    port = free_port()
    sign_on, members = Provider(f"http://localhost:{port}"), Provider("https://honest-id.test")
    operators = {
        "issuer": sign_on.issuer,
        "client_id": "stockade",
        "client_secret": "s",
        "groups": ["admins"],
    }
    internet.serve("honest-id.test", members.answer, tls=True)
    settings = {
        "STOCKADE_GATEWAY_SIGN_IN__OPERATORS": json.dumps(operators),
        "STOCKADE_GATEWAY_DATABASES__IDLE_SECONDS": "2",
        "STOCKADE_HOSTD_DISK_ENCRYPTION_ATTESTATION": json.dumps(claim),
        "STOCKADE_GATEWAY_TEMPLATES__UPKEEP_SECONDS": "2",
        "STOCKADE_REPOSITORY": "forge.test/acme/stockade",
        "STOCKADE_BRANCH": "main",
        "STOCKADE_COMMIT": "c" * 40,
    }
    with serving_locally(sign_on.answer, port), running_stack(settings, ("base", TEMPLATE)) as stack:
        operator = stack.access.operator_key
        started = stack.wait_for_event("service.started", operator)["details"]
        do_the_operators_duties(stack, started["commit"], tmp_path_factory.mktemp("gate"))
        stack.operator = stack.client_for(sign_in(stack, sign_on))
        org, admin = stack.new_org(allow_persistent=True)
        admin.identity_provider.set(members.issuer, "stockade", GROUPS, client_secret="a-client-secret")
        session = sign_in(stack, members, org.slug)
        owned = stack.client_for(session).keys.create("work", scopes=GROUPS["admins"]).api_key
        client = stack.client_for(owned)

        use_sandboxes(stack, org, client, owned)
        use_a_workload_and_a_grant(stack, client)
        use_builds(stack, client, tmp_path_factory.mktemp("context"))
        use_e2b(stack, owned)
        with stack.sandbox(client=client, persistent=True) as lasting:
            stack.stop("hostd")
            stack.start("hostd")
            stack.wait_until_ready()
            middle = datetime.now(UTC)
            os.kill(*leaks.vmm_pids(lasting.id), signal.SIGKILL)
            eventually(lambda: client.sandboxes.get(lasting.id).info.reboots, "a boot from its disk", 120)
        use_an_app_and_a_database(client, internet)
        admin.people.remove("dev@corp.test")
        command(stack, "backup", "daily", "--out", tmp_path_factory.mktemp("backups"))

        eventually(lambda: not admin.deletions.list(status="pending"), "the receipts")
        host = stack.wait_for_event("host.started", operator)["details"]
        true_alarms = {
            "ran under emulation": host["boundary"] == "qemu-emulated",
            "no record that its clock is synchronised": not host["clock_synchronized"],
            "with changes that were not committed": started["modified"],
        }
        yield SimpleNamespace(
            stack=stack,
            org=org,
            admin=admin,
            middle=middle,
            true_alarms=[reason for reason, holds in true_alarms.items() if holds],
        )


def false_alarms(used, controls):
    """Only what is really so of this machine may fail a control."""
    found = [
        f"{control['id']}: {each['culprit']} {each['reason']}"
        for control in controls
        for each in control["exceptions"]
        if not any(reason in each["reason"] for reason in used.true_alarms)
    ]
    return found + [control["id"] for control in controls if control["result"] == "incomplete"]


def test_every_control_has_something_to_judge_and_finds_nothing_wrong(used):
    for client in (used.admin, used.stack.operator):
        controls = client.evidence.assessment()["controls"]
        assert not (found := false_alarms(used, controls)), "\n".join(found)
        assert [control["id"] for control in controls if not control["population"]] == []


def test_no_alert_is_raised_and_the_access_review_has_no_note(used):
    for key in (used.org.api_key, used.stack.access.operator_key):
        assert used.stack.events(key, event="alert.raised") == []
    rows = json.loads(command(used.stack, "evidence", "access", "--json", key=used.org.api_key))
    assert len(rows) >= 5 and [row for row in rows if row["notes"]] == []


@pytest.mark.parametrize("part", ["whole", "earlier", "later"])
def test_the_packs_of_the_org_and_the_platform_are_recomputed(used, tmp_path, part):
    window = {"whole": (), "earlier": (None, used.middle), "later": (used.middle, None)}[part]
    readers = {"org": used.admin, "platform": used.stack.operator}
    packs = [client.evidence.pack(tmp_path / name, *window) for name, client in readers.items()]
    exports = [tmp_path / f"{name}-log" for name in readers]
    for client, export in zip(readers.values(), exports, strict=True):
        client.audit.export(export)
    for pack in packs:
        assert false_alarms(used, json.loads((pack / "assessment.json").read_text())["controls"]) == []
        report = verify_pack(pack, Trust.load(home=used.stack.home.path), exports)
        assert (report.verdict, report.faults) == ("verified", [])
