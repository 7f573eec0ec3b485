"""Signing in, in Chromium, against npm's oidc-provider. An org's is on the tests' internet, behind TLS."""

import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.http import server
from stockade_gateway.wiring.faces import app_of
from tests.gateway.inprocess.rig import ok, running_rig, until
from tests.harness.programs import PATIENCE, eventually, free_port, program, running
from tests.sign_in.stand_in import GROUPS, ISSUER, JWKS

HERE = Path(__file__).parent
SECRET = "s3cret: +/%="
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
pytestmark = pytest.mark.asyncio(loop_scope="module")


@contextmanager
def provider(folder, redirect_uri, where, **settings):
    """Yields a function that changes its `accounts`, or what it will `spoil` in ID tokens."""
    node = program(str(HERE.parents[1] / ".frameworks/node/bin/node"), "run `make frameworks`")
    client = {"client_id": "stockade", "client_secret": SECRET, "redirect_uris": [redirect_uri]}
    state, log = {"client": client, "accounts": {}, **settings}, folder / "log"

    def tell(spoil=None, **accounts):
        state["accounts"] |= accounts
        (folder / "new").write_text(json.dumps(state | {"spoil": spoil}))
        (folder / "new").replace(folder / "state.json")

    tell()
    process = running([node, HERE / "provider/serve.mjs", folder / "state.json"], log)
    with where:
        started = process.__enter__()
    try:
        eventually(lambda: "listening" in log.read_text() or started.poll(), "the provider")
        assert started.poll() is None, log.read_text()
        yield tell
    finally:
        process.__exit__(None, None, None)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(internet, tmp_path_factory):
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(server.bind(GatewaySettings.model_construct(port=0)))
        url, port = f"http://127.0.0.1:{listener.getsockname()[1]}", free_port()
        local = {"issuer": f"http://localhost:{port}", "address": "127.0.0.1", "port": port}
        pem, address = b"".join(internet.authority.issue("id.test")).decode(), internet.address_of("id.test")
        remote = {"issuer": ISSUER, "address": address, "port": 443, "pem": pem}
        operators, members = (
            stack.enter_context(
                provider(
                    tmp_path_factory.mktemp("provider"), f"{url}/console/sign-in/{path}", where, **settings
                )
            )
            for path, where, settings in (
                ("operators", nullcontext(), local),
                ("orgs/acme", internet.entered(), remote),
            )
        )
        client = {"client_id": "stockade", "client_secret": SECRET}
        sign_in = {"check_seconds": 1, "operators": {"issuer": local["issuer"], "groups": ["sre"], **client}}
        rig = await stack.enter_async_context(running_rig(sign_in=sign_in))
        await stack.enter_async_context(server.serve(app_of(rig.gateway), listener, rig.settings))
        first = ok(await rig.operator.post("/v1/orgs", json={"name": "acme"}))["api_key"]
        org = rig.caller(ok(await rig.caller(first).post("/v1/keys/claim"))["api_key"])
        ok(await org.put("/v1/identity-provider", json={"issuer": ISSUER, "groups": GROUPS, **client}))
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(
            executable_path=program("chromium", "apt-get install chromium"),
            args=[*QUIET, f"--host-resolver-rules=MAP id.test {address}"],
            chromium_sandbox=os.geteuid() != 0,
        )
        stack.push_async_callback(browser.close)
        yield SimpleNamespace(
            url=url, rig=rig, org=org, operators=operators, members=members, browser=browser
        )


@pytest_asyncio.fixture(loop_scope="module")
async def page(world):
    async with await world.browser.new_context(base_url=world.url, ignore_https_errors=True) as context:
        context.set_default_timeout(30_000 * PATIENCE)
        yield await context.new_page()


async def sign_in(page, user, *, org="acme", otp=False):
    """From the gateway's form, by way of the provider's."""
    if org:
        await page.fill("[name=org]", org)
    await page.click("text=Use single sign-on" if org else "text=Continue as an operator")
    await page.fill("[name=user]", user)
    await page.set_checked("[name=otp]", otp)
    await page.click("text=Go on")
    await page.wait_for_selector("h1")


async def use_key(page, key):
    await page.fill("[name=key]", key)
    async with page.expect_navigation():
        await page.press("[name=key]", "Enter")


async def is_signed_in(world, cookie):
    headers = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    reply = await world.rig.caller("none").get("/console", headers=headers)
    return "sign-in" not in reply.headers.get("location", "")


async def session_cookie(page):
    return next((c for c in await page.context.cookies() if c["name"] == "stockade_console"), None)


async def test_a_member_signs_in_and_the_session_ends_when_the_provider_drops_them(world, page):
    world.members(ada=["engineers", "unknown here"])
    await page.goto("/console/apps?from=a%20link")
    await sign_in(page, "ada")
    assert page.url == f"{world.url}/console/apps?from=a%20link"
    assert "ada@corp.test" in await page.inner_text("header")
    assert (await page.goto("/console/controls")).status == 403
    event = (await world.rig.events("console.signed_in"))[-1]
    assert (event["actor"]["person"], event["actor"]["authentication"]) == ("ada@corp.test", "oidc")

    async def confirmed():
        return next(one for one in ok(await world.org.get("/v1/people")) if one["subject"] == "ada")

    world.members(ada=["admins"])  # Twice, so the second asks with a rotated refresh token.
    await until(lambda: world.rig.events("person.changed"), "the new groups")
    assert (await confirmed())["scopes"] == GROUPS["admins"]
    world.members(ada=["engineers"])
    await until(
        lambda: world.rig.sql("SELECT 1 FROM people WHERE subject = 'ada' AND scopes NOT LIKE '%admin%'")
    )
    assert await is_signed_in(world, await session_cookie(page))
    world.members(ada=None)
    (suspended,) = await until(lambda: world.rig.events("person.suspended"), "the suspension")
    assert suspended["outcome"]["reason"] == "provider_refused"
    await page.goto("/console/apps")
    assert "/console/sign-in" in page.url


async def test_an_operator_needs_a_second_factor_by_default(world, page):
    world.operators(grace=["sre"])
    await page.goto("/console/images")
    await sign_in(page, "grace", org=None)
    assert "second factor" in await page.inner_text("[role=alert]") and not await session_cookie(page)
    assert len(ok(await world.rig.operator.get("/v1/operators"))) == 1
    await sign_in(page, "grace", org=None, otp=True)
    assert page.url == f"{world.url}/console/images"
    details = (await world.rig.events("person.signed_in", ""))[-1]["details"]
    assert (details["second_factor"], details["amr"]) == (True, ["pwd", "otp"])
    await page.goto("/console/sign-in")
    await use_key(page, world.rig.operator.headers["X-API-Key"])
    assert "second factor" in await page.inner_text("[role=alert]")


async def test_a_token_that_is_wrong_in_any_way_signs_nobody_in(world, page):
    await page.goto("/console/sign-in")
    for reason, spoil in {
        "wrong_iss": {"iss": "https://other.test"},
        "wrong_aud": {"aud": "another-client"},
        "wrong_nonce": {"nonce": "another-sign-in"},
        "token_expired": {"exp": 1_700_000_000},
    }.items():
        world.members(spoil, eve=["admins"])
        await sign_in(page, "eve", otp=True)
        assert "token" in await page.inner_text("[role=alert]") and not await session_cookie(page)
        assert (await world.rig.events("auth.failed"))[-1]["outcome"]["reason"] == reason
    world.members({"harmless": "claim"})
    await sign_in(page, "eve")
    assert await session_cookie(page), "signing the token again is not what made the others fail"
    world.members()


async def test_the_command_signs_in_with_no_browser_of_its_own(world, page, tmp_path):
    world.members(lin=["admins"])
    environment = {
        **os.environ,
        "STOCKADE_LOGINS": str(tmp_path / "logins.json"),
        "STOCKADE_HOME": str(tmp_path),
    }

    def stockade(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        return asyncio.create_subprocess_exec(
            sys.executable, "-m", "stockade", *arguments, env=environment, **pipes
        )

    login = await stockade("login", "acme", "--url", world.url)
    await page.goto(re.search(r"http\S+", (await login.stderr.readuntil(b"Then paste")).decode())[0])
    await sign_in(page, "lin", otp=True)
    _, said = await login.communicate(f" {await page.inner_text('#code')}\r\n".encode())
    assert b"as lin@corp.test, in acme" in said and not await session_cookie(page)
    assert (tmp_path / "logins.json").stat().st_mode & 0o777 == 0o600
    key = json.loads((tmp_path / "logins.json").read_text())[world.url]["api_key"]
    (tmp_path / "jwks.json").write_text(json.dumps(JWKS), encoding="utf-16")
    groups = "--group admins=admin,audit,sandboxes --group engineers=sandboxes"
    for command, printed in {
        "person ls": "lin@corp.test",
        f"sso set {ISSUER} --client-id stockade {groups}": "/console/sign-in/orgs/acme",
        f"workload set ci --issuer {ISSUER} --claim repository=acme/* --jwks {tmp_path}/jwks.json": "=wl_",
    }.items():
        said = await (await stockade(*command.split())).communicate(f"{SECRET}\n".encode())
        assert printed in b"".join(said).decode()
    assert b"Signed out" in (await (await stockade("logout")).communicate())[1]
    assert (await world.rig.caller(key).get("/v1/me")).json()["code"] == "session_ended"


async def test_a_link_keeps_its_destination_and_signing_in_again_ends_the_earlier_session(
    world, page, internet
):
    key, wanted = (await world.rig.new_org()).headers["X-API-Key"], f"{world.url}/console/apps?x=1"
    links = f'<a href="{wanted}">apps</a> <a href="{world.url}/console/pack">pack</a>'
    internet.serve("id.test", lambda _: (200, {"Content-Type": "text/html"}, links.encode()), port=8080)

    async def follow(link):
        await page.goto("http://id.test:8080/")
        await page.click(f"text={link}")
        await page.wait_for_selector("h1")

    await follow("apps")
    await use_key(page, "a wrong key")
    await use_key(page, key)
    assert page.url == wanted
    await follow("apps")
    assert page.url == wanted
    await follow("pack")
    assert "Another site" in await page.inner_text("[role=alert]")

    earlier = await session_cookie(page)
    assert await is_signed_in(world, earlier)
    await page.goto(f"/console/sign-in?next={quote('//id.test:8080/console')}")
    await use_key(page, key)
    assert page.url.startswith(f"{world.url}/console") and not await is_signed_in(world, earlier)
    later = await session_cookie(page)
    async with page.expect_navigation():
        await page.click("text=Sign out")
    assert not await is_signed_in(world, later)
