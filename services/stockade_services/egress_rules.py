"""Allow entries and the decision that they lead to. The gateway explains with the code that netd enforces."""

import re
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import urlsplit

import idna

MAX_ENTRIES = 1000
MAX_ENTRY_LENGTH = 2048
WEB_PORTS = (80, 443)
NO_ENTRY = "no-entry"

_WIDEST_PREFIX = 8
_ALL_PORTS = range(1, 65536)
_SCHEME_PORTS = {"http": None, "https": None, "ws": None, "wss": None, "ssh": 22, "git": 9418}
_SCHEME_PORTS |= {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379}
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+\Z)[a-z0-9_-]{1,63}")
_ENTRY = re.compile(
    r"(?P<host>[^:/]+(?:/[0-9]{1,3})?)(?::(?P<ports>[^:/]*))?(?:/(?P<protocol>tcp|udp)|/)?", re.IGNORECASE
)
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_GIT_REMOTE = re.compile(r"[\w.-]+@(?P<host>[^:/@]+):(?![0-9]+\Z).+")


class Mode(StrEnum):
    """From the strictest to the most open."""

    DENY_ALL = "deny-all"
    ALLOW_LIST = "allow-list"
    OBSERVE = "observe"
    OPEN = "open"

    def exceeds(self, other: "Mode") -> bool:
        order = list(Mode)
        return order.index(self) > order.index(other)


class BadEntry(ValueError):
    """Says what is wrong without quoting the text, which may be a URL with a password in it."""


def host_name(text: str) -> str | None:
    """The name in lower-case ASCII without a trailing dot, or None if it is not a host name."""
    name = text.lower().removesuffix(".")
    if not name.isascii():
        try:
            name = idna.encode(name, uts46=True).decode()
        except UnicodeError:
            return None
    return name if len(name) <= 253 and _NAME.fullmatch(name) else None


@dataclass(frozen=True)
class Entry:
    """A name means TCP to the web ports, and a network means everything, unless ports are given."""

    host: str | IPv4Network
    ports: range | None = None
    udp: bool = False

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Takes `host[:ports][/udp]`, or a URL or git remote as people paste them."""
        text = text.strip()
        if len(text) > MAX_ENTRY_LENGTH:
            raise BadEntry(f"it is longer than {MAX_ENTRY_LENGTH} characters")
        if any(character.isspace() for character in text):
            raise BadEntry("it has a space in it; give one destination for each entry")
        if "://" in text:
            text = _from_url(text)
        elif remote := _GIT_REMOTE.fullmatch(text):
            text = f"{remote['host']}:22"
        if text.startswith("[") or text.count(":") > 1:
            raise BadEntry("IPv6 is never carried; give a name or an IPv4 address")
        parts = _ENTRY.fullmatch(text)
        if parts is None:
            raise BadEntry("it is not of the form example.com, *.example.com:8443 or 192.0.2.0/24")
        protocol = (parts["protocol"] or "").lower()
        if protocol and parts["ports"] is None:
            raise BadEntry("a protocol needs a port, as in example.com:123/udp")
        ports = None if parts["ports"] is None else _ports(parts["ports"])
        return cls(_host(parts["host"]), ports, protocol == "udp")

    def __str__(self) -> str:
        text = str(self.host).removesuffix("/32")
        if self.ports is None:
            return text
        first, last = self.ports[0], self.ports[-1]
        ports = "*" if self.ports == _ALL_PORTS else str(first) if first == last else f"{first}-{last}"
        return f"{text}:{ports}{'/udp' if self.udp else ''}"

    def port_ranges(self, protocol: str) -> list[range]:
        if self.ports is not None:
            return [self.ports] if protocol == ("udp" if self.udp else "tcp") else []
        if isinstance(self.host, IPv4Network):
            return [_ALL_PORTS] if protocol in ("tcp", "udp") else []
        return [range(port, port + 1) for port in WEB_PORTS] if protocol == "tcp" else []

    def matches(self, target: "Target") -> bool:
        if isinstance(self.host, IPv4Network):
            found = target.address is not None and target.address in self.host
        else:
            found = target.name is not None and _name_matches(self.host, target.name)
        if not found or target.port is None:
            return found
        return any(target.port in ports for ports in self.port_ranges(target.protocol))

    def covers(self, other: "Entry") -> bool:
        """Whether all that `other` allows is allowed by this entry too."""
        if isinstance(self.host, IPv4Network):
            hosts = isinstance(other.host, IPv4Network) and other.host.subnet_of(self.host)
        else:
            hosts = isinstance(other.host, str) and _name_matches(self.host, other.host)
        return hosts and all(
            any(theirs[0] in ours and theirs[-1] in ours for ours in self.port_ranges(protocol))
            for protocol in ("tcp", "udp")
            for theirs in other.port_ranges(protocol)
        )


@dataclass(frozen=True)
class Target:
    """Where a guest is going. A look-up has a name and no port."""

    name: str | None = None
    address: IPv4Address | None = None
    port: int | None = None
    protocol: str = "tcp"


@dataclass(frozen=True)
class Decision:
    allowed: bool
    rule: str
    entry: Entry | None = None
    would_deny: bool = False
    """Allowed only because the policy is being observed."""


@dataclass(frozen=True)
class Rules:
    """A policy's mode and entries. The fixed rules come before these."""

    mode: Mode = Mode.DENY_ALL
    entries: tuple[Entry, ...] = ()

    def decide(self, target: Target) -> Decision:
        if self.mode is Mode.DENY_ALL:
            return Decision(False, self.mode.value)
        for entry in self.entries:
            if entry.matches(target):
                return Decision(True, f"allow:{entry}", entry)
        if self.mode is Mode.ALLOW_LIST:
            return Decision(False, NO_ENTRY)
        return Decision(True, self.mode.value, would_deny=self.mode is Mode.OBSERVE)


def _name_matches(pattern: str, name: str) -> bool:
    return name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern


def _from_url(text: str) -> str:
    try:
        url = urlsplit(text)
        host, port = url.hostname or "", url.port
    except ValueError:
        raise BadEntry("it is not a valid URL") from None
    scheme = url.scheme.rpartition("+")[2]
    if port is None and scheme not in _SCHEME_PORTS:
        raise BadEntry("the URL has no port, and its scheme has no well-known one; add the port")
    port = _SCHEME_PORTS[scheme] if port is None else port
    return host if port is None else f"{host}:{port}"


def _host(text: str) -> str | IPv4Network:
    if text in ("*", "*.", "0.0.0.0/0"):
        raise BadEntry("it would allow everything; that is what the open mode is for")
    if re.fullmatch(r"[0-9./]+", text):
        return _network(text)
    wildcard = text.startswith("*.")
    name = host_name(text.removeprefix("*."))
    if name is None:
        if "*" in text[1:] or (text.startswith("*") and not wildcard):
            raise BadEntry("a wildcard must be the whole first label, as in *.example.com")
        raise BadEntry("it is not a valid host name")
    return f"*.{name}" if wildcard else name


def _network(text: str) -> IPv4Network:
    try:
        network = IPv4Network(text, strict=False)
    except ValueError:
        raise BadEntry("it is not a valid IPv4 address or CIDR") from None
    if network.prefixlen < _WIDEST_PREFIX:
        raise BadEntry(f"it is wider than /{_WIDEST_PREFIX}; that is what the open mode is for")
    if str(network.network_address) != text.partition("/")[0]:
        raise BadEntry(f"it has bits set past its prefix; write {network}, or the address alone")
    return network


def _ports(text: str) -> range:
    if text == "*":
        return _ALL_PORTS
    if found := _PORTS.fullmatch(text):
        first, last = int(found[1]), int(found[2] or found[1])
        if 1 <= first <= last <= 65535:
            return range(first, last + 1)
    raise BadEntry("its port must be a number from 1 to 65535, a range such as 8000-8100, or *")
