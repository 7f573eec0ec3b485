"""One browser and one install for the whole folder. The install's event loop runs in a thread."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import sync_playwright

from stockade_services.home import Home
from tests.console import seed
from tests.console.install import Install
from tests.gateway.inprocess.conftest import only_the_base_image, plain_tracebacks  # noqa: F401
from tests.harness.programs import PATIENCE, program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="package")
def site():
    """What `seed.fill` made, with the `install`, its `url`, and `run` for a coroutine function."""
    with ExitStack() as stack:
        home = Home(
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stockade-", dir="/dev/shm")))
        )
        portal, install = stack.enter_context(start_blocking_portal()), Install(home)
        portal.call(seed.write_the_past, home.path)
        stack.callback(install.stop_auditd)
        portal.call(install.start_auditd)
        stack.callback(portal.call, install.stop)
        portal.call(install.start)
        made = portal.call(seed.fill, install)
        made.install, made.portal, made.run = install, portal, portal.call
        made.url = stack.enter_context(portal.wrap_async_context_manager(install.listening()))
        made.operator_key = install.operator.headers["X-API-Key"]
        yield made


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        chromium = program("chromium", "apt-get install chromium")
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture(scope="package")
def visit(site, browser):
    """Opens an address of the console, by default as the admin of the org `acme`. Gives the page."""
    pages = {}

    def open_as(address, key=None):
        if (key := key or site.acme.key) not in pages:
            pages[key] = page = browser.new_context(base_url=site.url).new_page()
            page.set_default_timeout(30_000 * PATIENCE)
            page.request.post("/console/sign-in", form={"key": key}, max_redirects=0)
        page = pages[key]
        page.status = page.goto(address if address.startswith("/") else f"/console/{address}").status
        return page

    yield open_as
    for page in pages.values():
        page.context.close()
