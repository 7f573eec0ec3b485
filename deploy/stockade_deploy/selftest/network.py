"""Checks the firewall from inside a guest. Every target is a listener that the check itself has opened."""

import json
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
from pyroute2 import IPRoute

from stockade import Sandbox
from stockade_deploy.selftest import jail
from stockade_deploy.selftest.subject import Failed, Subject, expect, output
from stockade_netd.topology import UPLINK
from stockade_services.guest_network import GATEWAY_ADDRESS, entered

# These are for documentation, so unless the host has one, only the sandbox's policy decides on it.
_STAND_INS = [f"192.0.2.{number}" for number in range(254, 0, -1)]
_LOOPBACK_INDEX = 1
_GUEST_PORT = 8123
_RECORD_SECONDS = 60
_LISTEN = f"import socket, time; server = socket.create_server(('', {_GUEST_PORT})); print(); time.sleep(600)"
_PROBE = """
import json, socket, sys
def outcome(host, port):
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        return type(error).__name__
    return "connected"
print(json.dumps([outcome(*target) for target in json.loads(sys.argv[1])]))
"""


def denied_egress(subject: Subject) -> str:
    sandbox = subject.first
    address = next(each for each in _STAND_INS if each not in _addresses())
    with _stand_in(_namespace(subject, sandbox), address) as port:
        _expect_refusal(sandbox, [(address, port)])
    deadline = time.monotonic() + _RECORD_SECONDS
    while not any(
        (event["details"].get("rule"), event["details"].get("port")) == ("deny-all", port)
        for event in subject.client.audit.events(resource=sandbox.id, event="egress.denied")
    ):
        if time.monotonic() > deadline:
            raise Failed("The connection was refused, but the log has no egress.denied for it.")
        time.sleep(0.2)
    return "The policy refused a connection, and the log has it."


def no_path_to_host(subject: Subject) -> str:
    sandbox = subject.first
    with entered(_namespace(subject, sandbox)):
        near = socket.create_server((GATEWAY_ADDRESS, 0))
    with near, socket.create_server(("", 0)) as far:
        targets = [(address, far.getsockname()[1]) for address in _addresses()]
        _expect_refusal(sandbox, [near.getsockname(), *targets])
    return f"The guest was refused at the host's end of its link, and at {len(targets)} other addresses."


def no_path_to_guest(subject: Subject) -> str:
    listener = subject.second.start(["python", "-u", "-c", _LISTEN])
    with listener.output() as printed:
        next(iter(printed))
    expect("Its own connection", _probe(subject.second, [("127.0.0.1", _GUEST_PORT)]), ["connected"])
    with entered(_namespace(subject, subject.second)), IPRoute() as routes:
        (uplink,) = (address.get("IFA_ADDRESS") for address in routes.get_addr(socket.AF_INET, label=UPLINK))
    _expect_refusal(subject.first, [(uplink, _GUEST_PORT)])
    return "One guest was refused at the address of another, which was listening."


def _namespace(subject: Subject, sandbox: Sandbox) -> Path:
    namespace = jail.process(subject, sandbox) / "ns/net"
    if namespace.readlink() == Path("/proc/self/ns/net").readlink():
        raise Failed(f"The VMM of {sandbox.id} is on the host's own network.")
    return namespace


@contextmanager
def _stand_in(namespace: Path, address: str) -> Iterator[int]:
    """The port of a server just behind the firewall, so that nothing leaves even if that is broken."""

    def change(verb: str) -> None:
        with entered(namespace), IPRoute() as routes:
            routes.addr(verb, index=_LOOPBACK_INDEX, address=address, prefixlen=32)

    change("add")
    try:
        with entered(namespace):
            server = socket.create_server((address, 0))
        with server:
            yield server.getsockname()[1]
    finally:
        change("del")


def _addresses() -> list[str]:
    found = (each for link in psutil.net_if_addrs().values() for each in link)
    own = {each.address for each in found if each.family == socket.AF_INET}
    return sorted(address for address in own if not address.startswith("127."))


def _probe(sandbox: Sandbox, targets: Sequence[tuple[str, int]]) -> list[str]:
    return list(json.loads(output(sandbox, ["python", "-c", _PROBE, json.dumps(targets)])))


def _expect_refusal(sandbox: Sandbox, targets: Sequence[tuple[str, int]]) -> None:
    """Silence does not count: a guest whose network is simply dead would show that too."""
    for (host, port), outcome in zip(targets, _probe(sandbox, targets), strict=True):
        if outcome != "ConnectionRefusedError":
            raise Failed(f"The firewall did not refuse {host}:{port}. The guest's result: {outcome}.")
