"""A policy message, parsed into what netd enforces."""

import os
import ssl
from dataclasses import dataclass, field, replace

from stockade_netd.settings import Settings
from stockade_protos.net.v1 import policy_pb2
from stockade_services.egress_rules import MAX_ENTRIES, Entry, Mode, Rules
from stockade_services.errors import InvalidArgument
from stockade_services.fixed_rules import FixedRules, networks

_MODES = {
    policy_pb2.EGRESS_MODE_ALLOW_LIST: Mode.ALLOW_LIST,
    policy_pb2.EGRESS_MODE_OBSERVE: Mode.OBSERVE,
    policy_pb2.EGRESS_MODE_OPEN: Mode.OPEN,
}


@dataclass(frozen=True)
class Credential:
    name: str
    header: bytes
    value: bytes = field(repr=False)


@dataclass(frozen=True)
class Injection:
    """The headers for one host and port, and the certificate that the guest is shown there."""

    credentials: tuple[Credential, ...]
    context: ssl.SSLContext = field(compare=False)


@dataclass(frozen=True)
class Policy:
    label: str
    name: str
    version: int
    rules: Rules
    fixed: FixedRules
    bytes_per_second: int
    connections: int
    injections: dict[tuple[str, int], Injection]


def parse_policy(message: policy_pb2.EgressPolicy, settings: Settings, host_rules: FixedRules) -> Policy:
    if len(message.allow) > MAX_ENTRIES:
        raise InvalidArgument(f"An egress policy has at most {MAX_ENTRIES} entries.")
    try:
        entries = tuple(Entry.parse(entry.destination) for entry in message.allow)
        opened = networks(message.private_ranges)
        injections = _injections(message)
    except (ValueError, ssl.SSLError) as error:
        raise InvalidArgument(f"The egress policy cannot be used: {error}.") from None
    mode = _MODES.get(message.mode, Mode.DENY_ALL)
    limits = message.limits
    return Policy(
        label=message.label or mode.value,
        name=message.name or mode.value,
        version=message.version,
        rules=Rules(mode, entries),
        fixed=replace(host_rules, opened=host_rules.opened + opened, sandbox_networks=(settings.subnet,)),
        bytes_per_second=min(limits.bytes_per_second or settings.bytes_per_second, settings.bytes_per_second),
        connections=min(limits.connections or settings.connections, settings.connections),
        injections=injections,
    )


def _injections(message: policy_pb2.EgressPolicy) -> dict[tuple[str, int], Injection]:
    injections: dict[tuple[str, int], Injection] = {}
    for given in message.credentials:
        endpoint = (given.host, given.port)
        known = injections.get(endpoint) or Injection((), _server_context(given))
        credential = Credential(given.name, given.header.encode(), given.value.encode())
        injections[endpoint] = replace(known, credentials=(*known.credentials, credential))
    return injections


def _server_context(credential: policy_pb2.Credential) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    # OpenSSL reads keys only from files, and this one must not touch a disk.
    with open(os.memfd_create("certificate"), "w") as pem:
        pem.write(credential.certificate_pem + credential.private_key_pem)
        pem.flush()
        context.load_cert_chain(f"/proc/self/fd/{pem.fileno()}")
    return context
