"""The sealed network's "internet": one more namespace, with a name server and the servers that tests start.

    site = internet.serve("api.good.test", lambda request: (200, {}, b"hello"), tls=True)
    site.url, site.requests

Every daemon that a test starts resolves names there and trusts its authority.
"""

import datetime
import hashlib
import http.server
import io
import itertools
import json
import os
import socket
import ssl
import subprocess
import threading
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stockade_services.guest_network import entered
from tests.harness import sealed_network

HOST_ADDRESS = "192.0.2.1"
"""The host's own address, as the internet sees it."""
NAMESERVER = "203.0.113.253"
PRIVATE_ADDRESS = "10.77.0.7"
LINK_LOCAL_ADDRESS = "169.254.77.7"
"""A stand-in for whatever a cloud keeps in the link-local range."""
IPV6_ADDRESS = "2001:db8:77::2"
_ROUTED = ("203.0.113.0/24", "198.51.100.0/24", "10.77.0.0/24", f"{LINK_LOCAL_ADDRESS}/32")


class Authority:
    def __init__(self, directory):
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=Test authority {directory.name}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), usage)
        self.file = directory / "authority.pem"
        self.file.write_bytes(self.pem)

    def issue(self, name):
        """A certificate and its key, as PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(x509.Name([]), key, x509.SubjectAlternativeName([x509.DNSName(name)]))
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return certificate, key.private_bytes(*form)

    def server_context(self, name):
        path = self._directory / f"{name}.pem"
        path.write_bytes(b"".join(self.issue(name)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context

    def _sign(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + 7 * day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        signed = builder.add_extension(issuer, False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass
class Site:
    name: str
    address: str
    port: int
    url: str
    requests: list[Request] = field(default_factory=list)


class Internet:
    def __init__(self, namespace, authority, directory):
        self.namespace = namespace
        self.authority = authority
        self.ca_file = authority.file
        self.names = {}
        """Name to address. Change it at will: answers are never cached."""
        self.queries = []
        """Every name that the name server was asked for."""
        self._directory = directory
        self._listeners = {}
        ranges = ("203.0.113", "198.51.100")
        self._free = (f"{prefix}.{last}" for prefix, last in itertools.product(ranges, range(1, 250)))
        self.serve_udp(NAMESERVER, 53, self._answer)

    def entered(self):
        """Sockets and programs that are made in this block are on the internet."""
        return entered(self.namespace)

    def new_address(self):
        return next(self._free)

    def address_of(self, name):
        """The name's address. A new name gets a public one of its own."""
        if name not in self.names:
            self.names[name] = self.new_address()
        return self.names[name]

    def serve(self, name, handler=None, *, tls=False, port=None, address=None, authority=None):
        """Serves HTTP/1.1. `handler(request)` gives (status, headers, body); the default says the name."""
        if address:
            self.names[name] = address
        scheme, usual = ("https", 443) if tls else ("http", 80)
        url = f"{scheme}://{name}" + (f":{port}" if port not in (None, usual) else "")
        site = Site(name, self.address_of(name), port or usual, url)
        context = (authority or self.authority).server_context(name) if tls else None
        web = _web_handler(site, handler or (lambda _: (200, {}, f"hello from {name}\n".encode())))

        def talk(connection):
            with context.wrap_socket(connection, server_side=True) if context else connection as stream:
                web(stream, ("", 0), None)

        self.serve_tcp(site.address, site.port, talk)
        return site

    def serve_git(self, name, files, **options):
        """Serves `files` as the one commit of /repo.git, by git's own smart HTTP backend."""
        root = self._directory / f"git-{name}"
        work = root / "repo.git"
        work.mkdir(parents=True)
        for path, text in files.items():
            (work / path).parent.mkdir(parents=True, exist_ok=True)
            (work / path).write_text(text)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
        for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "First"]):
            subprocess.run(["git", *identity, *command], cwd=work, check=True)

        def backend(request):
            path, _, query = request.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": request.method,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": request.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            }
            reply = subprocess.run(
                ["git", "http-backend"], env=variables, input=request.body, capture_output=True
            )
            head, _, body = reply.stdout.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            return int(headers.pop("Status", "200")[:3]), headers, body

        return self.serve(name, backend, **options)

    def serve_package(self, name, package, source, **options):
        """Serves a Python package index at /simple/ with one wheel, whose one module is `source`."""
        filename, wheel = f"{package}-1.0-py3-none-any.whl", _wheel(package, source)
        link = f'<a href="/{filename}#sha256={hashlib.sha256(wheel).hexdigest()}">{filename}</a>'
        pages = {
            f"/simple/{package}/": (200, {"Content-Type": "text/html"}, link.encode()),
            f"/{filename}": (200, {}, wheel),
        }
        return self.serve(name, lambda request: pages.get(request.path, (404, {}, b"")), **options)

    def serve_tcp(self, address, port, talk):
        """Calls `talk(connection)` in a thread for each connection."""

        def one(connection):
            with suppress(OSError), connection:
                talk(connection)

        def accept(listener):
            with suppress(OSError):
                while True:
                    _background(one, listener.accept()[0])

        listener = self._bind(address, port, socket.SOCK_STREAM)
        listener.listen(512)
        _background(accept, listener)

    def serve_udp(self, address, port, answer):
        def receive(listener):
            with suppress(OSError):
                while (received := listener.recvfrom(65535))[1]:
                    listener.sendto(answer(received[0]), received[1])

        _background(receive, self._bind(address, port, socket.SOCK_DGRAM))

    def stop(self, address, port, kind=socket.SOCK_STREAM):
        if listener := self._listeners.pop((address, port, kind), None):
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def close(self):
        for key in list(self._listeners):
            self.stop(*key)

    def _bind(self, address, port, kind):
        self.stop(address, port, kind)
        with self.entered():
            listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        self._listeners[address, port, kind] = listener
        return listener

    def _answer(self, wire):
        query = dns.message.from_wire(wire)
        question, response = query.question[0], dns.message.make_response(query)
        name = question.name.to_text(omit_final_dot=True).lower()
        self.queries.append(name)
        if name not in self.names:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            response.answer.append(dns.rrset.from_text(question.name, 0, "IN", "A", self.names[name]))
        return response.to_wire()


@contextmanager
def serving_locally(handler, port):
    """As `Internet.serve`, on the loopback address of the tests' own network."""
    site = Site("localhost", "127.0.0.1", port, f"http://localhost:{port}")
    with http.server.ThreadingHTTPServer((site.address, port), _web_handler(site, handler)) as server:
        _background(server.serve_forever)
        try:
            yield site
        finally:
            server.shutdown()


def _web_handler(site, handler):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            request = Request(self.command, self.path, self.headers, self.read_body())
            site.requests.append(request)
            status, headers, body = handler(request)
            self.send_response(status)
            for header, value in {"Content-Length": str(len(body)), **headers}.items():
                self.send_header(header, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def read_body(self):
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b""
            while size := int(self.rfile.readline() or b"0", 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_TRACE = answer

        def log_message(self, *_):
            pass

    return Handler


def _wheel(package, source):
    info = f"{package}-1.0.dist-info"
    files = {
        f"{package}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def _background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def ip(*commands):
    """Runs `ip` commands in the calling thread's namespace."""
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Namespace:
    """A network namespace that lasts as long as the process that holds it."""

    def __enter__(self):
        sealed_network.require()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
        assert self._holder.stdout.readline(), "unshare could not make a namespace"
        self.pid = self._holder.pid
        self.path = f"/proc/{self.pid}/ns/net"
        return self

    def __exit__(self, *_):
        self._holder.communicate()


@pytest.fixture(scope="session", autouse=True)
def internet_authority(tmp_path_factory):
    """Comes before any daemon, since daemons read these settings once."""
    authority = Authority(tmp_path_factory.mktemp("authority"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOCKADE_DESTINATIONS_NAMESERVERS", json.dumps([NAMESERVER]))
        patch.setenv("STOCKADE_DESTINATIONS_CA_FILE", str(authority.file))
        yield authority


@pytest.fixture(scope="session")
def internet(internet_authority, tmp_path_factory):
    with Namespace() as namespace:
        ip(
            f"link add internet0 type veth peer name host0 netns {namespace.pid}",
            f"address add {HOST_ADDRESS}/30 dev internet0",
            "address add 2001:db8:77::1/64 dev internet0 nodad",
            "link set internet0 up",
            *(f"route add {network} via 192.0.2.2" for network in _ROUTED),
        )
        with entered(namespace.path):
            ip(
                "address add 192.0.2.2/30 dev host0",
                f"address add {IPV6_ADDRESS}/64 dev host0 nodad",
                "link set host0 up",
                "link set lo up",
                *(f"route add local {network} dev lo" for network in _ROUTED),
            )
        world = Internet(namespace.path, internet_authority, tmp_path_factory.mktemp("internet"))
        yield world
        world.close()
