"""Ports into a real guest, whose servers listen on its loopback alone."""

import hashlib
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import sync_playwright
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.harness.programs import eventually, program

SERVER = r"""
import base64, hashlib, http.server, json, socketserver, threading

PAGE = b'''<script>
const attempt = async (work) => { try { return await work() } catch (error) { return "refused" } };
window.report = async (api) => ({
  origin: window.origin,
  cookie: await attempt(() => document.cookie),
  storage: await attempt(() => localStorage.getItem("key")),
  api: await attempt(async () => (await fetch(api + "/healthz", {credentials: "include"})).status),
  own: await attempt(async () => (await (await fetch("echo")).json()).headers.cookie || "none"),
});
</script>'''

SCRIPT = b'''fetch("echo", {method: "POST"}).then(r => r.json())
  .then(s => parent.postMessage(s.headers, "*"))'''

class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers.get("Upgrade") == "websocket":
            return self.socket()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"path": self.path, "headers": {name.lower(): value for name, value in self.headers.items()}}
        pages = {"/": PAGE, "/body": body, "/there": b'<script src="app.js"></script>', "/app.js": SCRIPT}
        answer = pages.get(self.path, json.dumps(seen).encode())
        self.send_response(302 if self.path == "/away" else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Location", "/there")
        self.send_header("Set-Cookie", "guest=1; Domain=localhost; Path=/")
        self.send_header("Content-Length", str(len(answer) + (self.path == "/short")))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def socket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Protocol", "echo")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.send_header("Sec-WebSocket-Accept", accept.decode())
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(6):
            masked = self.rfile.read(head[1] & 127)
            data = bytes(byte ^ head[2 + index % 4] for index, byte in enumerate(masked))
            echo = bytes([head[0], len(data)]) + data
            self.wfile.write(b"\x88\x05\x0f\xa1bye" if data == b"close" else echo)

class Digest(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"\x00ready\n")
        self.wfile.write(hashlib.sha256(self.rfile.read()).digest())

threading.Thread(target=socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Digest).serve_forever).start()
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Web).serve_forever()
"""


@pytest.fixture(scope="module")
def served(shared_sandbox):
    shared_sandbox.files.write("server.py", SERVER)
    shared_sandbox.start("python server.py 2>/dev/null")
    eventually(lambda: len(shared_sandbox.ports.list()) == 2)
    return shared_sandbox


def visit(url, path="", **headers):
    """As a browser would, which resolves every name under localhost to itself."""
    parts = urlsplit(url)
    local = parts._replace(netloc=f"127.0.0.1:{parts.port}", path=parts.path + path).geturl()
    return httpx.get(local, headers={"Host": parts.netloc, **headers}, timeout=120)


def test_listening_ports_are_listed(served):
    assert [(each.port, each.address) for each in served.ports.list()] == [
        (7000, "127.0.0.1"),
        (8000, "127.0.0.1"),
    ]


def test_a_key_reaches_the_port_and_the_guest_never_sees_it(served, stack):
    base, data = served.ports.list()[1].proxy_url, os.urandom(1 << 20)
    response = stack.request("GET", base + "a%2Fb?x=1&y", headers={"Cookie": "console=1", "X-Mine": "1"})
    seen = response.json()
    assert seen["path"] == "/a%2Fb?x=1&y" and seen["headers"]["x-mine"] == "1"
    assert (
        not {"authorization", "cookie"} & set(seen["headers"]) and stack.access.api_key not in response.text
    )
    assert "set-cookie" not in response.headers and response.headers["content-security-policy"].startswith(
        "sandbox "
    )
    assert stack.request("POST", base + "body", content=data).content == data
    assert stack.request("GET", base + "away").headers["location"] == base + "there"
    with pytest.raises(httpx.RemoteProtocolError):
        stack.request("GET", base + "short")
    assert stack.wait_for_event("ingress.opened", resource=served.id)["details"]["port"] == 8000


def test_no_one_else_reaches_the_port(served, stack):
    stranger, port = stack.new_org()[0].api_key, urlsplit(stack.url).port
    own_origin = f"http://8000-{served.id}.localhost:{port}/"
    for method, path in (
        ("GET", "proxy/8000/"),
        ("GET", "ports"),
        ("POST", "ports/8000/url"),
        ("GET", "egress"),
    ):
        assert stack.request(method, f"{served.path}/{path}", stranger).status_code == 404
    assert (
        stack.request("PUT", f"{served.path}/egress", stranger, json={"egress": "deny-all"}).status_code
        == 404
    )
    assert visit(own_origin).status_code == visit(f"{stack.url}{served.path}/proxy/8000/").status_code == 401
    assert visit(own_origin, Authorization=f"Bearer {stranger}").status_code == 404
    assert (
        visit(own_origin, "v1/me", Authorization=f"Bearer {stack.access.api_key}").json()["path"] == "/v1/me"
    )
    with pytest.raises(InvalidStatus, match="404"):
        tunnel = f"ws{stack.url[4:]}{served.path}/ports/7000/tunnel"
        connect(tunnel, additional_headers={"Authorization": f"Bearer {stranger}"})


def test_a_closed_port_and_another_protocol_are_told_apart(served, stack):
    codes = [stack.request("GET", f"{served.path}/proxy/{port}/").json()["code"] for port in (8001, 7000, 0)]
    assert codes == ["port_closed", "bad_guest_response", "invalid_argument"]


@pytest.mark.parametrize("style", ["path", "host"])
def test_a_signed_url_opens_one_port_until_it_expires_or_its_key_is_revoked(served, stack, style):
    key = stack.client.keys.create("signer")
    ports = stack.client_for(key.api_key).sandboxes.get(served.id).ports
    url, brief = ports.url(8000, style=style).url, ports.url(8000, style=style, expires_in_seconds=1).url
    seen = visit(url, "echo", Authorization="Basic app").json()
    assert (seen["path"], seen["headers"]["authorization"]) == ("/echo", "Basic app")
    assert visit(url.replace(".8000.", ".7000.")).json()["code"] == "invalid_url"
    if style == "host":
        assert visit(url.replace("//8000-", "//7000-")).json()["code"] == "invalid_url"
    eventually(lambda: visit(brief).status_code == 401)
    stack.client.keys.revoke(key.id)
    assert (visit(brief).json()["code"], visit(url).json()["code"]) == ("url_expired", "url_revoked")


def test_a_websocket_carries_text_bytes_and_its_close(served):
    url = "ws" + served.ports.url(8000).url[4:]
    with connect(url, subprotocols=["other", "echo"], open_timeout=120) as socket_:
        assert socket_.subprotocol == "echo"
        for message in ("héllo", b"\0\xff"):
            socket_.send(message)
            assert socket_.recv(60) == message
        socket_.send("close")
        with pytest.raises(ConnectionClosed, match=r"4001 .* bye"):
            socket_.recv(60)


@pytest.fixture
def page():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "Install chromium."), args=flags
        )
        yield browser.new_page()


def test_in_a_browser_a_guests_page_has_nothing_of_the_apis_origin_or_another_ports(served, stack, page):
    page.goto(f"{stack.url}/healthz")
    page.evaluate("document.cookie = 'console=1'; localStorage.setItem('key', 'kept')")
    page.goto(served.ports.url(8000, style="path").url)
    nothing = {
        "origin": "null",
        "cookie": "refused",
        "storage": "refused",
        "api": "refused",
        "own": "none",
    }
    assert page.evaluate("api => report(api)", stack.url) == nothing

    url = served.ports.url(8000, style="host").url
    origin = url.partition("/?")[0]
    page.goto(url)
    own = {"origin": origin, "cookie": "guest=1", "storage": None, "api": "refused", "own": "guest=1"}
    assert page.evaluate("api => report(api)", stack.url) == own
    cookie = url.partition("?")[2]
    assert visit(origin + "/", Cookie=cookie).status_code == 200
    assert visit(origin + "/", Cookie=cookie, Origin=origin.replace("8000-", "9000-")).status_code == 403


def test_a_preview_works_in_another_sites_frame_and_that_site_cannot_use_its_cookie(served, stack, page):
    origin, _, token = served.ports.url(8000, style="host").url.partition("/?")
    page.goto(f"{stack.url}/healthz")
    frame = """src => new Promise((resolve, reject) => {
      onmessage = event => resolve(event.data);
      setTimeout(reject, 60000, "the frame's script did not run");
      document.body.append(Object.assign(document.createElement("iframe"), {src}));
    })"""
    seen = page.evaluate(frame, f"{origin}/away?{token}")
    assert seen["origin"] == f"http://{seen['host']}" == f"http://{seen['x-forwarded-host']}"
    borrow = """src => new Promise(resolve => document.body.append(Object.assign(
      document.createElement("script"), {src, onload: () => resolve("ran"), onerror: () => resolve("refused")}
    )))"""
    assert page.evaluate(borrow, f"{origin}/app.js") == "refused"
    assert page.evaluate(borrow, f"{origin}/app.js?{token}") == "ran"


def test_forward_carries_tcp_both_ways_and_says_when_a_port_is_closed(served, stack):
    command = [sys.executable, "-m", "stockade", "forward", served.id, "0:7000", "0:7001"]
    environment = {**os.environ, "STOCKADE_HOME": str(stack.home.path)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            works, closed = [
                int(process.stdout.readline().split()[1].replace("LOCAL_PORT", "0")) for _ in range(3)
            ][1:]
            with socket.create_connection(("127.0.0.1", works), 120) as connection:
                reader, data = connection.makefile("rb"), os.urandom(2 << 20)
                assert reader.readline() == b"\0ready\n"
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                assert reader.read() == hashlib.sha256(data).digest()
            with (
                socket.create_connection(("127.0.0.1", closed), 120) as connection,
                pytest.raises(ConnectionResetError),
            ):
                connection.recv(1)
            assert "7001" in process.stderr.readline()
        finally:
            process.terminate()


def test_a_request_wakes_a_hibernated_sandbox(served):
    url = served.ports.url(8000).url
    served.hibernate()
    assert visit(url, "echo").json()["path"] == "/echo"
