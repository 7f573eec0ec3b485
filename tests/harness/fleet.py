"""A fleet on one machine: two gateways and auditd on PostgreSQL, and two hosts on S3, over mutual TLS.

Each host has a home and a network namespace of its own, joined to the sealed network by one link.

    with running_fleet(postgres_url, s3) as fleet:
        with fleet.sandbox() as sandbox:
            fleet.host_of(sandbox).kill("hostd")
"""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from stockade import NotFound
from stockade_deploy.authority import Authority
from stockade_deploy.daemon import Daemon
from stockade_guest.images.signing import TRUSTED_KEYS_FILE
from stockade_services.fleet.identity import HOST_SERVICES
from stockade_services.guest_network import entered
from tests.harness import leaks, stack
from tests.harness.images import offer_only
from tests.harness.internet import Namespace, ip
from tests.harness.programs import PATIENCE, eventually, free_port

_links = itertools.count(1)


class _DaemonIn(Daemon):
    namespace = None

    def spawn(self, environment):
        with entered(self.namespace) if self.namespace else nullcontext():
            super().spawn(environment)


class Machine(stack.Stack):
    """One home, running only `services`. It has all that a Stack has: start, stop, kill, client, events..."""

    def __init__(self, path, name, services, environment, namespace=None):
        super().__init__(path, environment=environment)
        self.name = name
        self.services = services
        self.namespace = namespace
        self.identity = self.home.path / "identity"

    def daemon(self, name):
        daemon = _DaemonIn(self.home, name, PATIENCE)
        daemon.namespace = self.namespace
        return daemon

    def launch(self):
        """Starts its daemons, without waiting for them."""
        for name in ("logs", *self.services):  # Tells `down` what runs here, even if it never starts.
            self.home.state(name)
        self._start(self.services, 0, wait_for=())

    def wait_until_ready(self, templates=()):
        self._start((), None, wait_for=self.services)


class Fleet:
    def __init__(self, directory, database_url, s3, environment):
        self.directory = directory
        self.database_url = database_url
        self.s3 = s3
        self.bucket = s3.bucket()
        self.authority_directory = directory / "authority"
        self.authority = Authority.create(self.authority_directory)
        form = (Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (directory / "image-signing.key").write_bytes(Ed25519PrivateKey.generate().private_bytes(*form))
        self.auditds, self.gateways, self.hosts = [], [], []
        self.undo = ExitStack()
        self._environment = environment
        self._audit_ports = []

    @property
    def machines(self):
        return [*self.auditds, *self.hosts, *self.gateways]

    @property
    def gateway(self):
        return self.gateways[0]

    def host_of(self, sandbox):
        name = sandbox.refresh().host
        return next(host for host in self.hosts if host.name == name)

    @contextmanager
    def sandbox(self, template="base", *, client=None, **options):
        """A sandbox that is deleted afterwards, and must then have left nothing on any host."""
        sandbox = (client or self.gateway.client).sandboxes.create(
            template, **{"ttl_seconds": 900, **options}
        )
        try:
            yield sandbox
        finally:
            with suppress(NotFound):
                sandbox.delete()
        for host in self.hosts:
            host.assert_gone(sandbox.id)

    def wait_until_ready(self):
        """Until every gateway hears from every host, and a create would succeed."""
        for machine in self.machines:
            machine.wait_until_ready()
        for gateway in self.gateways:

            def connected(gateway=gateway):
                hosts = gateway.request("GET", "/v1/hosts", gateway.access.operator_key).json()
                return {host["id"] for host in hosts if host["connected"]} >= {
                    host.name for host in self.hosts
                }

            eventually(connected, f"{gateway.name} to meet the hosts")
        eventually(lambda: self.gateway.request("GET", "/v1/templates/base").json().get("ready"), "base", 300)

    def add_auditd(self):
        self._audit_ports.append(free_port())
        settings = {
            "FLEET_BIND": "127.0.0.1",
            "FLEET_AUDITD_PORT": self._audit_ports[-1],
            "AUDITD_DATABASE_URL": self.database_url,
            "AUDITD_SEAL_KEY_FILE": self.directory / "audit-seal.key",
            "AUDITD_ARCHIVE": self.directory / "archive",
        }
        return self._add(self.auditds, "auditd", ("auditd",), settings)

    def add_host(self):
        """Its link's near end leads to the sealed network's loopback, where S3 and auditd listen."""
        number, namespace = next(_links), self.undo.enter_context(Namespace())
        link, near, far = f"fleet{number}", f"10.88.{number}.1", f"10.88.{number}.2"
        ip(
            f"link add {link} type veth peer name eth0 netns {namespace.pid}",
            f"address add {near}/30 dev {link}",
            f"link set {link} up",
        )
        with entered(namespace.path):
            ip("link set lo up", f"address add {far}/30 dev eth0", "link set eth0 up")
        Path(f"/proc/sys/net/ipv4/conf/{link}/route_localnet").write_text("1")
        _nft(f"""table ip fleet_{link} {{
            chain loopback {{ type nat hook prerouting priority dstnat; iifname {link} dnat to 127.0.0.1; }}
        }}""")
        self.undo.callback(_nft, f"delete table ip fleet_{link}")
        access = {"access_key_id": self.s3.access_key, "secret_access_key": self.s3.secret_key}
        settings = {
            "FLEET_BIND": far,
            "FLEET_AUDITD": self._auditd_at(near),
            "HOSTD_TRUSTED_KEYS": self.directory / "gateway-1" / TRUSTED_KEYS_FILE,
            "SNAPSHOTD_OBJECTS": f"s3://{self.bucket}/objects",
            "SNAPSHOTD_S3": json.dumps({"endpoint": f"http://{near}:{self.s3.port}", **access}),
            "SNAPSHOTD_S3__ALLOW_PLAINTEXT": True,
        }
        host = self._add(self.hosts, "host", HOST_SERVICES, settings, namespace.path)
        host.address, host.link = far, link
        return host

    @contextmanager
    def partitioned(self, host):
        """Run the block with every packet to and from the host dropped, unanswered, where it arrives."""
        rule = """table ip cut_{0} {{
            chain cut {{ type filter hook prerouting priority raw; iifname {0} drop; }}
        }}"""
        _nft(rule.format(host.link))
        with entered(host.namespace):
            _nft(rule.format("eth0"))
        try:
            yield
        finally:
            _nft(f"delete table ip cut_{host.link}")
            with entered(host.namespace):
                _nft("delete table ip cut_eth0")

    def add_gateway(self):
        hosts = [
            {"hostd": f"{host.name}@{host.address}:8472", "snapshotd": f"{host.name}@{host.address}:8473"}
            for host in self.hosts
        ]
        settings = {
            "FLEET_AUDITD": self._auditd_at("127.0.0.1"),
            "FLEET_SNAPSHOTD": "ipv4:" + ",".join(f"{host.address}:8473" for host in self.hosts),
            "IMAGE_CACHE": self.directory / "images",
            "GATEWAY_FLEET": True,
            "GATEWAY_ALLOW_EMULATION": True,
            "GATEWAY_DATABASE_URL": self.database_url,
            "GATEWAY_HOSTS": json.dumps(hosts),
            "GATEWAY_KEYS__ROOT_FILE": self.directory / "root.key",
            "GATEWAY_TEMPLATES__SIGNING_KEY_FILE": self.directory / "image-signing.key",
        }
        return self._add(self.gateways, "gateway", ("gateway",), settings)

    def _auditd_at(self, address):
        return "ipv4:" + ",".join(f"{address}:{port}" for port in self._audit_ports)

    def _add(self, group, role, services, settings, namespace=None):
        name = f"{role}-{len(group) + 1}"
        environment = {f"STOCKADE_{key}": str(value) for key, value in settings.items()} | self._environment
        machine = Machine(self.directory / name, name, services, environment, namespace)
        self.authority.issue(role, name, machine.identity)
        os.chmod(machine.home.path, 0o711)
        group.append(machine)
        stack._running.append(machine)
        self.undo.callback(_take_down, machine)
        return machine


def _take_down(machine):
    stack._running.remove(machine)
    machine.down()
    stack._assert_none(lambda: leaks.install_traces(machine.home))


def _nft(script):
    subprocess.run(["nft", script], check=True)


@contextmanager
def running_fleet(
    database_url, s3, environment=None, *, hosts=2, gateways=2, auditds=1, templates=("base",), parent=None
):
    """`environment` holds settings for every machine, such as `STOCKADE_GATEWAY_LOST_AFTER_SECONDS`."""
    directory = Path(tempfile.mkdtemp(prefix="stockade-fleet-", dir=parent))
    directory.chmod(0o711)
    fleet = Fleet(directory, database_url, s3, dict(environment or {}))
    try:
        with fleet.undo:
            for add, count in (
                (fleet.add_auditd, auditds),
                (fleet.add_host, hosts),
                (fleet.add_gateway, gateways),
            ):
                for _ in range(count):
                    add()
            first = fleet.gateway
            offer_only(templates, directory / "images")
            for machine in (*fleet.auditds, *fleet.hosts, first):
                machine.launch()
            first.wait_until_ready()
            for other in fleet.gateways[1:]:
                shutil.copy(first.home.path / "credentials.json", other.home.path)
                other.launch()
            fleet.wait_until_ready()
            yield fleet
    finally:
        shutil.rmtree(directory)
