"""The destinations that no sandbox and no tenant's URL may reach, whatever a policy says."""

import ipaddress
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address

import psutil

FORGED_SOURCE = "fixed:forged-source"
HOST_ADDRESS = "fixed:host-address"
IPV6 = "fixed:ipv6"
LINK_LOCAL = "fixed:link-local"
MINING_PORT = "fixed:mining-port"
PRIVATE_RANGE = "fixed:private-range"
RESERVED = "fixed:reserved"
SANDBOX_NETWORK = "fixed:sandbox-network"

REASONS = {
    FORGED_SOURCE: "the packet's source is not the guest's address",
    HOST_ADDRESS: "it is one of the host's own addresses",
    IPV6: "only IPv4 is carried",
    LINK_LOCAL: "it is a link-local address",
    MINING_PORT: "the port is a well-known mining pool's",
    PRIVATE_RANGE: "it is in a private range that no operator has opened",
    RESERVED: "it is a multicast, broadcast or reserved address",
    SANDBOX_NETWORK: "it is in the network that joins sandboxes to their host",
}


def networks(cidrs: Iterable[str]) -> tuple[IPv4Network, ...]:
    return tuple(IPv4Network(cidr) for cidr in cidrs)


MINING_PORTS = frozenset({3333, 4444, 5555, 7777, 14433, 14444, 45560, 45700})
# The last looks public, but GKE gives it to the services inside each cluster.
PRIVATE_NETWORKS = networks(
    ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "34.118.224.0/20"]
)
# Azure's platform address is routed like a link-local one, though it lies outside that range.
_LINK_LOCAL_NETWORKS = networks(["169.254.0.0/16", "168.63.129.16/32"])
_RESERVED_NETWORKS = networks(["192.0.0.0/24", "224.0.0.0/3"])
_LOOPBACK_NETWORKS = networks(["0.0.0.0/8", "127.0.0.0/8"])
_SANDBOX_NETWORKS = networks(["198.18.0.0/15"])


def host_addresses() -> tuple[IPv4Network, ...]:
    """Read afresh each time, as an interface can gain an address at any moment."""
    found = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    return networks(entry.address for entry in found if entry.family == socket.AF_INET)


@dataclass(frozen=True)
class FixedRules:
    opened: tuple[IPv4Network, ...] = ()
    """Private ranges that an operator has opened. They lift the private-range rule and no other."""
    sandbox_networks: tuple[IPv4Network, ...] = ()
    host_aliases: tuple[IPv4Network, ...] = ()
    """Addresses that lead to this host without being on an interface, such as a cloud's public one."""

    def closed(self) -> dict[str, tuple[IPv4Network, ...]]:
        """The networks that nothing can open, by rule, in the order in which the rules apply."""
        return {
            LINK_LOCAL: _LINK_LOCAL_NETWORKS,
            SANDBOX_NETWORK: _SANDBOX_NETWORKS + self.sandbox_networks,
            HOST_ADDRESS: _LOOPBACK_NETWORKS + self.host_aliases + host_addresses(),
            RESERVED: _RESERVED_NETWORKS,
        }

    def broken_by(self, address: IPv4Address | IPv6Address, port: int | None = None) -> str | None:
        """The rule that forbids the destination, if one does."""
        if isinstance(address, IPv6Address):
            return IPV6
        for rule, closed in self.closed().items():
            if _within(address, closed):
                return rule
        if _within(address, PRIVATE_NETWORKS) and not _within(address, self.opened):
            return PRIVATE_RANGE
        return MINING_PORT if port in MINING_PORTS else None


def address_literal(host: str) -> IPv4Address | IPv6Address | None:
    """The address that `host` spells, or None if it is a name."""
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None


def _within(address: IPv4Address, ranges: Iterable[IPv4Network]) -> bool:
    return any(address in network for network in ranges)
