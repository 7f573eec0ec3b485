"""The authority for injected secrets, as this machine's Java and Chromium read it from a guest's files."""

import http.server
import json
import os
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from stockade_gateway.secrets import in_guest
from stockade_gateway.secrets.authority import Certified
from stockade_gateway.secrets.injection import described
from tests.harness.programs import program

FETCH = Path(__file__).parent.parent / "harness/Fetch.java"
AUTHORITY, EARLIER = Certified.authority("org_1"), Certified.authority("the image's own")


@pytest.fixture
def url(tmp_path):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nit is trusted")

    shown = AUTHORITY.issue("localhost")
    (tmp_path / "site.pem").write_text(shown.certificate + shown.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "site.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"https://localhost:{server.server_port}/"
        server.shutdown()


def trust(root, authority=AUTHORITY):
    in_guest.trust(root, json.loads(described(authority.certificate.encode())))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    return done.stdout + done.stderr


def test_java_trusts_it_and_all_that_it_trusted_before(tmp_path, url):
    java, keytool = (program(name, "apt-get install default-jdk-headless") for name in ("java", "keytool"))
    stores = {
        "JKS": tmp_path / "opt/java/openjdk",
        "PKCS12": tmp_path / "home/user/.sdkman/candidates/java/21",
    }
    for kind, home in stores.items():
        (home / "lib/security").mkdir(parents=True)
        (home / "bin").symlink_to(Path(keytool).resolve().parent)
        stores[kind] = store = home / "lib/security/cacerts"
        options = ("-noprompt", "-storetype", kind, "-keystore", store, "-storepass", "changeit")
        plain = ("-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE")
        run(keytool, "-importcert", *plain, *options, input=Certified.authority(kind).certificate)
    shutil.copy(stores["JKS"], before := tmp_path / "before")
    (tmp_path / in_guest.BUNDLE).parent.mkdir(parents=True)
    (tmp_path / in_guest.BUNDLE).write_text(EARLIER.certificate)
    trust(tmp_path)
    trust(tmp_path)
    said = run(java, FETCH, url, before, *stores.values(), tmp_path / in_guest.JAVA_STORE).splitlines()
    assert said[0].startswith("1 ") and "PKIX path building failed" in said[0]
    assert said[1:] == ["2 200", "2 200", "4 200"]


def test_chromium_trusts_it_in_a_new_store_and_in_one_that_it_made(tmp_path, url):
    def page(name):
        (home := tmp_path / "home" / name).mkdir(parents=True, exist_ok=True)
        options = (
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--dump-dom",
        )
        chromium = program("chromium", "apt-get install chromium")
        return run(chromium, *options, url, env={"HOME": str(home), "PATH": os.defpath})

    assert "it is trusted" not in page("used")
    assert list(tmp_path.glob("home/used/**/cert9.db"))
    (tmp_path / "home/new").mkdir()
    trust(tmp_path)
    assert "it is trusted" in page("used") and "it is trusted" in page("new")


def test_certifi_gains_it_once_and_a_damaged_store_stops_no_other(tmp_path):
    bundle = tmp_path / "usr/local/lib/python3.13/dist-packages/certifi/cacert.pem"
    for path in (
        bundle,
        tmp_path / "home/user/.pki/nssdb/cert9.db",
        tmp_path / "opt/jdk/lib/security/cacerts",
    ):
        path.parent.mkdir(parents=True)
        path.write_text(EARLIER.certificate)
    trust(tmp_path)
    trust(tmp_path)
    assert bundle.read_text() == f"{EARLIER.certificate}\n{AUTHORITY.certificate}"
