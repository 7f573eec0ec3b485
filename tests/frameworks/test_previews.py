"""Real web frameworks in real guests, seen in Chromium through a gateway that has TLS."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.apps.test_apps import Repository
from tests.gateway.core.test_listening import self_signed
from tests.harness.programs import PATIENCE, eventually, program
from tests.harness.stack import running_stack

pytestmark = pytest.mark.soak
HERE, INSTALLED = Path(__file__).with_name("previews"), Path(__file__).parents[2] / ".frameworks"
WAIT_MS = 120_000 * PATIENCE


@pytest.fixture(scope="module")
def tls(internet, tmp_path_factory):
    cert, key = self_signed(tmp_path_factory.mktemp("tls"))
    settings = {"STOCKADE_GATEWAY_TLS__CERT": str(cert), "STOCKADE_GATEWAY_TLS__KEY": str(key)}
    with pytest.MonkeyPatch.context() as patch, running_stack(settings) as stack:
        patch.setenv("STOCKADE_CA_FILE", str(cert))
        yield stack


@pytest.fixture(scope="module")
def node():
    return Path(program(str(INSTALLED / "node/bin/node"), "run `make frameworks`")).resolve()


@pytest.fixture(scope="module")
def guest(tls, node, tmp_path_factory):
    """It has Node 22, with the libraries that come with it."""
    copy = tmp_path_factory.mktemp("node")
    libraries = re.findall(r"=> (\S+/\.\./lib/\S+)", subprocess.check_output(["ldd", node], text=True))
    for folder, files in (("bin", [node]), ("lib", libraries)):
        (copy / folder).mkdir()
        for file in files:
            shutil.copy(file, copy / folder)
    with tls.sandbox() as sandbox:
        sandbox.files.upload(copy, "node")
        yield sandbox


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    """The form's folder, with Django and Gunicorn in it."""
    program(str(INSTALLED / "django/bin/gunicorn"), "run `make previews`")
    copy = tmp_path_factory.mktemp("django")
    unused = shutil.ignore_patterns("contrib", "LC_MESSAGES")
    for source in (INSTALLED / "django", HERE / "django"):
        shutil.copytree(source, copy, ignore=unused, dirs_exist_ok=True)
    return copy


@pytest.fixture
def page():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = program("chromium", "Install chromium.")
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(ignore_https_errors=True)
        page.set_default_timeout(WAIT_MS)
        yield page


@pytest.fixture
def preview(guest, page):
    """Uploads a folder, starts its server and opens it."""
    servers = []

    def open_(folder, port, command):
        guest.files.upload(folder, str(port))
        servers.append(guest.start(f"PATH=$PWD/node/bin:$PATH; cd {port}; exec {command} >log 2>&1"))
        try:
            eventually(lambda: port in [each.port for each in guest.ports.list()], "the server", 180)
        finally:
            print(guest.exec(f"cat {port}/log").stdout)
        page.goto(guest.ports.url(port, style="host").url)

    yield open_
    for server in servers:
        server.kill()


def shows(page, text):
    expect(page.locator("h1")).to_have_text(text, timeout=WAIT_MS)


def submitted(page):
    with page.expect_response(lambda response: response.request.method == "POST") as posted:
        page.click("button")
    return posted.value


def test_vite_reloads_a_module_without_reloading_the_page(guest, page, preview, tmp_path):
    shutil.copytree(HERE / "vite", tmp_path, dirs_exist_ok=True)
    for_next = shutil.ignore_patterns("next", "@next", "@img", "@swc", "react*", "caniuse-lite", ".bin")
    shutil.copytree(HERE / "node_modules", tmp_path / "node_modules", ignore=for_next)
    with page.expect_console_message(lambda message: "[vite] connected" in message.text):
        preview(tmp_path, 5173, "node node_modules/vite/bin/vite.js --host 127.0.0.1")
    shows(page, "before")
    page.evaluate("window.kept = true")
    guest.files.write("5173/word.js", 'export const word = "after";')
    shows(page, "after")
    assert page.evaluate("window.kept")


def test_a_server_action_of_next_runs(node, page, preview, tmp_path):
    """It is built on the host, which under emulation is far faster."""
    shutil.copytree(HERE / "next", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "package.json", tmp_path)
    shutil.copytree(HERE / "node_modules", tmp_path / "node_modules", symlinks=True)
    env = {**os.environ, "PATH": f"{node.parent}:{os.environ['PATH']}", "NEXT_TELEMETRY_DISABLED": "1"}
    subprocess.run([node, "node_modules/next/dist/bin/next", "build"], cwd=tmp_path, env=env, check=True)
    built = tmp_path / ".next/standalone"
    shutil.copytree(tmp_path / ".next/static", built / ".next/static")
    shutil.rmtree(built / "node_modules/@img", ignore_errors=True)
    preview(built, 3000, "env HOSTNAME=127.0.0.1 NEXT_TELEMETRY_DISABLED=1 node server.js")
    shows(page, "empty")
    page.wait_for_function("Object.keys(document.forms[0]).some(key => key.startsWith('__react'))")
    page.fill("[name=word]", "this")
    assert "next-action" in submitted(page).request.headers
    shows(page, "saved this")


def test_djangos_development_server_takes_a_form(django, page, preview):
    preview(django, 8000, "python -m django runserver --settings form --noreload --skip-checks")
    assert submitted(page).status == 302
    shows(page, "saved by http")


def test_a_deployed_django_app_takes_a_form_and_knows_of_tls(tls, internet, django, page):
    repository = Repository(internet, "django-git.test", {"README": "A form."})
    shutil.make_archive(repository._directory / "site", "gztar", django)
    repository.commit({})
    app = tls.client.apps.create(
        "form",
        repository.url,
        framework="python",
        build_command="tar xzf site.tar.gz",
        start_command="python -m gunicorn --timeout 300 --bind 127.0.0.1:$PORT form",
        health_timeout_seconds=600,
    )
    try:
        tls.client.apps.deploy(app.id)
        page.goto(tls.url.replace("127.0.0.1", f"{app.id}.localhost"))
        assert submitted(page).status == 302
        shows(page, "saved by https")
    finally:
        tls.client.apps.delete(app.id)
