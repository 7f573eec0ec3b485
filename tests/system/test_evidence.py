"""The controls, the pack and the console, on the records of real guests and in a real browser."""

import gzip
import json
import os
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import sync_playwright

from tests.harness.programs import eventually, program

MARKUP = '<img src=x onerror="document.title=1"><b>{{7*7}}</b>\''
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="module")
def tenant(stack):
    """An org with one deleted execution, and one that lives on under labels and a key full of markup."""
    org, admin = stack.new_org()
    key = admin.keys.create(MARKUP, scopes=["sandboxes", "audit"])
    client = stack.client_for(key.api_key)
    client.transport.json("POST", "/v1/apps", json={"name": "site", "git_url": "https://git.test/site.git"})
    with stack.sandbox(client=client, metadata={"note": MARKUP}) as ended:
        ended.exec("getent hosts denied.example")
        ended.snapshot()
        stack.wait_for_event("egress.denied", org.api_key)
    stack.wait_for_event("deletion.completed", org.api_key, resource=ended.id)
    with stack.sandbox(client=client, metadata={"note": MARKUP}) as living:
        stack.wait_for_event("sandbox.ready", org.api_key, resource=living.id)
        env = {"STOCKADE_API_KEY": key.api_key}
        yield SimpleNamespace(
            org=org, admin=admin, key=key, client=client, ended=ended, living=living, env=env
        )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = program("chromium", "apt-get install chromium")
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        opened = context.new_page()
        opened.set_default_timeout(120_000)
        opened.requested = []
        opened.on("request", lambda request: opened.requested.append(request.url))
        yield opened


def assert_markup_is_text(page):
    assert page.locator("img, b, script").count() == 0
    assert MARKUP in page.locator("body").text_content()


def test_the_controls_judge_real_records_truthfully(stack, tenant):
    controls = {control["id"]: control for control in tenant.client.evidence.assessment()["controls"]}
    for name in ("complete-logging", "ttl", "deletion", "approved-images", "egress", "access"):
        assert (name, controls[name]["result"], controls[name]["exceptions"]) == (name, "pass", [])
    emulated = {tenant.ended.id, tenant.living.id} if stack.host().boundary == "qemu-emulated" else set()
    assert {exception["culprit"] for exception in controls["isolation"]["exceptions"]} == emulated
    host = stack.wait_for_event("host.started", stack.access.operator_key)
    hosts = {host["host"]}
    unencrypted = hosts if host["details"]["disk_encryption"]["status"] == "unknown" else set()
    assert {exception["culprit"] for exception in controls["encryption"]["exceptions"]} == unencrypted
    assert controls["deletion"]["reported_apart"] == {}
    assert controls["clock-integrity"]["population"] == 2


def test_a_pack_verifies_reads_in_a_browser_and_holds_no_other_org(
    stack, tenant, shared_sandbox, page, tmp_path
):
    out = tmp_path / "pack"
    made = stack.cli("evidence", "pack", "--from", "2020-01-01", "--out", out, env=tenant.env)
    assert made.returncode == 0, made.stderr
    assert stack.cli("audit", "export", "--out", tmp_path / "export", env=tenant.env).returncode == 0
    verified = stack.cli("audit", "verify", out, "--export", tmp_path / "export")
    assert (verified.returncode, "egress: pass" in verified.stdout) == (0, True), verified.stdout
    content = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file()).decode(
        errors="replace"
    )
    content += gzip.decompress((out / "records.jsonl.gz").read_bytes()).decode()
    assert shared_sandbox.id not in content and stack.access.org_id not in content
    assert {
        service["service"]
        for service in json.loads((out / "assessment.json").read_text())["inventory"]["services"]
    } == {"auditd", "gateway", "hostd", "netd", "snapshotd"}

    assert "not recorded" not in (out / "index.html").read_text().partition("<h2>Boundary")[2]

    page.goto((out / "index.html").as_uri())
    assert_markup_is_text(page)
    assert page.locator("#controls tbody tr").count() >= 10
    page.locator("summary", has_text=tenant.ended.id).first.click()
    assert page.get_by_text("sandbox.destroyed", exact=True).is_visible()
    assert page.requested == [page.url]
    links = page.eval_on_selector_all("a", "all => all.map(link => link.getAttribute('href'))")
    assert [link for link in links if not link.startswith("#") and not (out / link).exists()] == []

    (out / "index.html").write_text((out / "index.html").read_text().replace(">fail<", ">pass<") + " ")
    refused = stack.cli("audit", "verify", out)
    assert (refused.returncode, "index.html was changed" in refused.stdout) == (1, True)


def sign_in(stack, page, key):
    page.goto(stack.url)
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def test_the_console_shows_each_page_with_markup_as_text(stack, tenant, shared_sandbox, page):
    sign_in(stack, page, "stk_wrong")
    assert "not known" in page.get_by_role("alert").text_content()
    sign_in(stack, page, tenant.key.api_key)
    assert MARKUP in page.get_by_role("row").filter(has_text=tenant.living.id).text_content()
    assert shared_sandbox.id not in page.content()
    page.get_by_role("link", name=tenant.ended.id).click()
    page.wait_for_load_state()
    shown = page.locator("main").inner_text()
    for fact in ("Deleted on request", "exit code 2", "--allow denied.example", "Nothing", "Processor time"):
        assert fact in shown
    page.get_by_role("link", name="Its whole trace").click()
    assert "sandbox.created" in page.locator(".timeline").text_content()
    for name, expected in [
        ("Egress", "denied.example"),
        ("Apps", "site"),
        ("Images", "base"),
        ("Controls", "Clock integrity"),
        ("Events", "key.created"),
    ]:
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        page.locator("main", has_text=expected).wait_for()
        assert_markup_is_text(page)
    page.get_by_label("Event", exact=True).fill("sandbox.destroyed")
    page.get_by_role("button", name="Search").click()
    assert page.locator("tbody tr").count() == 1
    assert page.goto(f"{stack.url}/console/trace?id={shared_sandbox.id}").status == 404
    assert [url for url in page.requested if not url.startswith(stack.url)] == []
    page.get_by_role("button", name="Sign out").click()
    page.goto(f"{stack.url}/console/events")
    assert "/console/sign-in?next=" in page.url


def test_the_console_lists_an_orgs_own_databases(stack, tenant, page, new_sandbox):
    org, client = stack.new_org(max_sandboxes=1, allow_persistent=True)
    new_sandbox(client=client)  # It fills the quota, so the database never starts.
    database = client.databases.create(MARKUP, size="unstarted", storage_mb=256, wait=False)
    try:
        for key, shown in ((org.api_key, 1), (tenant.key.api_key, 0)):
            sign_in(stack, page, key)
            page.get_by_role("navigation").get_by_role("link", name="Databases").click()
            assert (
                page.get_by_role("row").filter(has_text=database.id).filter(has_text=MARKUP).count() == shown
            )
            assert page.locator("img, b, script").count() == 0
            page.get_by_role("button", name="Sign out").click()
    finally:
        client.databases.delete(database.id)


def test_a_console_session_is_no_wider_and_no_longer_than_its_key(stack, tenant):
    key = tenant.admin.keys.create("narrow")
    with httpx.Client(base_url=stack.url) as visitor:
        forged = visitor.post(
            "/console/sign-in", data={"key": key.api_key}, headers={"Origin": "http://localhost:1"}
        )
        assert forged.status_code == 403
        visitor.post("/console/sign-in", data={"key": key.api_key})
        (cookie,) = visitor.cookies.values()
        assert visitor.get("/console/sandboxes").status_code == 200
        for path in ("events", "trace", "hosts", "controls", "pack", "packs/2026-01"):
            assert visitor.get(f"/console/{path}").status_code == 403
        assert stack.request("GET", "/v1/sandboxes", cookie).status_code == 401
        tenant.admin.keys.revoke(key.id)
        assert visitor.get("/console/sandboxes").headers["location"].startswith("/console/sign-in?next=")


def test_opening_an_orgs_egress_makes_its_answer_false_and_keeps_it_off_the_sheet(stack, tenant, tmp_path):
    sheet = tmp_path / "q.csv"
    sheet.write_text("Question;Answer\nIs outbound network traffic denied by default?;\n")

    def verdict():
        answers = json.loads(
            stack.cli("answers", "verify", "--json", "--stale-days", 36500, env=tenant.env).stdout
        )
        return next(answer for answer in answers if answer["id"] == "egress")

    assert verdict()["status"] == "holds"
    opened = stack.cli("egress", "ceiling", tenant.org.slug, "open", "--reason", "a test")
    assert opened.returncode == 0, opened.stderr
    assert "ceiling mode" in eventually(lambda: (now := verdict())["status"] == "false" and now)["why"]
    filled = json.loads(stack.cli("answers", "fill", sheet, "--json", env=tenant.env).stdout)
    assert filled["rows"][0]["outcome"].startswith("false here")
    assert (tmp_path / "q-filled.csv").read_text() == sheet.read_text()
    closed = stack.cli("egress", "ceiling", tenant.org.slug, "allow-list", "--reason", "a test")
    assert closed.returncode == 0, closed.stderr
    assert verdict()["status"] == "false"  # It was open for part of the period.
