"""How much an allow-list opens. The gateway's ceiling and the egress control both judge by this."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Network, collapse_addresses
from typing import Self

MOST_ADDRESSES = 1 << 22
"""A /10: more than a large content network announces, and a thousandth of the internet."""

# No list reaches these unless an operator names them in the org's ceiling.
_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")))
_PRIVATE_DOMAINS = frozenset("corp example home internal invalid lan local localhost test".split())  # noqa: SIM905
# Under a country's domain, as in co.uk and com.au, anyone can register a name below these.
_REGISTRIES = frozenset(
    "ac biz co com edu firm gen go gob gov gv in ind info ltd me mil ne net nom or org plc sch web".split()  # noqa: SIM905
)
# These answer for any address that is spelled out in the name.
_ANY_ADDRESS = ("nip.io", "sslip.io", "xip.io", "traefik.me", "1u.ms", "rbndr.us", "backname.io")


@dataclass(frozen=True)
class Breadth:
    addresses: int
    """Public IPv4 addresses, each counted once."""
    names: int
    open_names: tuple[str, ...]
    """Wildcards under which anyone can get a name for a server of their choice."""

    @classmethod
    def of(cls, entries: Iterable[str]) -> Self:
        """`entries` are as a saved policy has them: `host[:ports][/udp]`."""
        networks, names = [], set()
        for host in (entry.partition(":")[0] for entry in entries):
            try:
                networks.append(IPv4Network(host))
            except ValueError:
                names.add(host)
        addresses = sum(map(_public_addresses, collapse_addresses(networks)))
        return cls(addresses, len(names), tuple(sorted(filter(_is_open, names))))

    @property
    def excess(self) -> str | None:
        """Why the list is open in effect, or None if it is not."""
        if self.addresses > MOST_ADDRESSES:
            return f"it allows {self.addresses:,} public addresses, and the most is {MOST_ADDRESSES:,}"
        if self.open_names:
            return f"anyone can get a name under {', '.join(self.open_names[:3])}"
        return None


@lru_cache(maxsize=256)
def too_open(entries: tuple[str, ...]) -> tuple[str, ...]:
    """The entries without which a list is not open in effect: open names, and its widest networks."""
    breadth, wide = Breadth.of(entries), set()
    if breadth.addresses > MOST_ADDRESSES:
        by_size = sorted(entries, key=lambda entry: Breadth.of([entry]).addresses)
        kept = bisect_right(
            range(len(by_size)), MOST_ADDRESSES, key=lambda n: Breadth.of(by_size[: n + 1]).addresses
        )
        wide = set(by_size[kept:])
    return tuple(entry for entry in entries if entry in wide or entry.partition(":")[0] in breadth.open_names)


def _public_addresses(network: IPv4Network) -> int:
    private = (min(network.num_addresses, each.num_addresses) for each in _PRIVATE if network.overlaps(each))
    return network.num_addresses - sum(private)


def _is_open(name: str) -> bool:
    if not name.startswith("*."):
        return False
    match name[2:].split("."):
        case [top]:
            return top not in _PRIVATE_DOMAINS
        case [second, top] if len(top) == 2 and second in _REGISTRIES:
            return True
    return name[2:] in _ANY_ADDRESS
