"""What holds on every page, at a desk and on a phone. `STOCKADE_SCREENSHOTS=DIR` keeps a picture of each."""

import os
import re
import subprocess

import pytest

from stockade_services.tls import Tls
from tests.console.reading import text
from tests.harness.programs import program

LISTS = ("sandboxes", "apps", "databases", "usage", "egress", "images", "findings", "events", "controls")
OVERFLOWING = """() => [...document.querySelectorAll('html, .card, .notice, input, select')].filter(one =>
    one.getBoundingClientRect().right > innerWidth + 1 || (!one.form && one.scrollWidth > one.clientWidth + 1)
).map(one => one.outerHTML.slice(0, 120))"""
UNLINKED = """() => [...document.querySelectorAll('main td code:not(.command), main dd code:not(.command)')]
    .filter(one => !one.closest('a, small') && !location.href.includes(one.innerText))
    .map(one => one.innerText)"""


def check(page, name):
    shown = text(page)
    assert page.locator("img, b, script, pre").count() == 0, name
    assert not re.search(r'`|\{"|\{\'|\bNone\b(?! (yet|has|in)\b)|Undefined', shown), name
    for device, width in (("desk", 1280), ("phone", 360)):
        page.set_viewport_size({"width": width, "height": 800})
        if folder := os.environ.get("STOCKADE_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{device}.png", full_page=True)
        assert page.evaluate(OVERFLOWING) == [], (name, device)
    page.set_viewport_size({"width": 1280, "height": 800})


def test_an_orgs_pages_fit_show_no_markup_and_link_their_ids(site, visit):
    record = visit("events?event=egress_policy.saved").locator("td a").first.get_attribute("href")
    text(page := visit("controls"))
    exception = page.locator("#change-management .exception").first.get_attribute("href")
    addresses = dict(zip(LISTS, LISTS, strict=True)) | {
        "sandbox-ended": f"sandboxes/{site.ended}",
        "sandbox-living": f"sandboxes/{site.living}",
        "sandbox-crashed": f"sandboxes/{site.crashed}",
        "database": f"databases/{site.database}",
        "trace": f"trace?id={site.ended}",
        "record": record,
        "control": "controls/encryption",
        "exception": exception,
    }
    for name, address in addresses.items():
        page = visit(address)
        assert page.status == 200, name
        check(page, name)
        assert page.evaluate(UNLINKED) == [], name
    check(visit("trace?id=" + "x" * 200), "trace-mistyped")
    check(visit("events?from=2026-11-02&to=2026-11-01"), "events-reversed")


def test_a_new_orgs_pages_and_an_operators_do_too(site, visit):
    for name in LISTS:
        check(visit(name, site.empty.key), f"empty-{name}")
    for name in ("hosts", "usage", "egress", "events", "controls", f"trace?id={site.ended}"):
        check(visit(name, site.operator_key), f"operator-{name.partition('?')[0]}")


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/console/nothing", 404),
        ("/console/controls/nothing", 404),
        ("/console/controls/ttl/99999", 404),
        ("/console/packs/1999-01", 404),
        ("/console/packs/soon", 404),
        ("/console/events?actor=%00", 400),
        ("/console/sandboxes?before=nothing&state=asleep", 400),
        ("/console/sign-out", 405),
        ("/console/hosts", 403),
    ],
)
def test_a_wrong_address_gets_a_page_with_the_menu(visit, address, status):
    page = visit(address)
    assert page.status == status and page.get_by_role("alert").is_visible()
    assert page.get_by_role("navigation").get_by_role("link", name="Sandboxes").is_visible()
    check(page, f"error-{status}")


def test_outside_the_console_a_browser_gets_a_page_and_a_program_gets_json(site, visit):
    assert "no page at this address" in text(visit("/consoel"))
    assert site.run(site.acme.get, "/nothing").json()["code"] == "not_found"
    assert '"not_found"' in visit("/v1/nothing").content()


def test_over_https_the_cookie_is_secure_and_out_of_a_scripts_reach(site, browser, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = [
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-subj",
        "/CN=a",
    ]
    openssl = program("openssl", "apt-get install openssl")
    subprocess.run([openssl, *making, "-out", cert, "-keyout", key], check=True, capture_output=True)
    listening = site.portal.wrap_async_context_manager(site.install.listening(Tls(cert=cert, key=key)))
    with listening as url, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(url)
        check(page, "sign-in")
        page.get_by_label("API key").fill(site.runner_key)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("**/console/sandboxes")
        (cookie,) = context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/console")
        assert site.runner_key not in cookie["value"] and page.evaluate("document.cookie") == ""
