"""The text of the nftables tables. Only parsed addresses and numbers go into it, never a tenant's text."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from stockade_netd.topology import UPLINK
from stockade_services import fixed_rules
from stockade_services.egress_rules import NO_ENTRY, Mode, Rules
from stockade_services.fixed_rules import FixedRules
from stockade_services.guest_network import GUEST_ADDRESS, RESOLVER_ADDRESS, TAP_NAME

TABLE = "inet stockade"
LOG_GROUP = 1
PROXY_ADDRESS = ("127.0.0.1", 1)
RATE_RULE = "limit:rate"
PROTOCOL_RULE = "fixed:protocol"


def hub_ruleset() -> str:
    """Hands all that a slot sends to netd, once its source is known to be that slot's own."""
    return _replace(f"""
        chain intercept {{
            type filter hook prerouting priority mangle; policy accept;
            iif lo accept
            fib saddr . iif oif missing drop
            ip daddr {RESOLVER_ADDRESS} udp dport 53 accept
            meta l4proto {{ tcp, udp }} tproxy ip to {PROXY_ADDRESS[0]}:{PROXY_ADDRESS[1]}
        }}
        chain forward {{ type filter hook forward priority filter; policy drop; }}
    """)


def slot_ruleset(rules: Rules, fixed: FixedRules, resolved: Iterable[IPv4Address] = ()) -> str:
    """Refuses what can be refused from a first packet. netd decides again on all that this lets by."""
    screen = "\n".join([*_fixed(fixed), *_allowed(rules)])
    return _replace(f"""
        set resolved {{ type ipv4_addr; }}
        chain wire {{
            type filter hook ingress device "{TAP_NAME}" priority filter; policy accept;
            ip6 daddr != ff00::/8 meta l4proto {{ tcp, udp }} {_log(fixed_rules.IPV6)}
            meta nfproto ipv6 drop
            ip saddr != {GUEST_ADDRESS} {_log(fixed_rules.FORGED_SOURCE)} drop
        }}
        chain screen {{
            type filter hook prerouting priority filter; policy drop;
            iifname "{UPLINK}" ct state established,related accept
            iifname != "{TAP_NAME}" drop
            meta l4proto tcp ct state established accept
            tcp flags & (syn | ack) != syn goto refuse
            ct state new limit rate over 500/second burst 2000 packets {_deny(RATE_RULE)}
            ip daddr {RESOLVER_ADDRESS} udp dport 53 limit rate over 200/second burst 1000 packets \\
                {_deny(RATE_RULE)}
            ip daddr {RESOLVER_ADDRESS} meta l4proto {{ tcp, udp }} th dport 53 accept
            {screen}
        }}
        chain refuse {{
            meta l4proto tcp reject with tcp reset
            reject with icmp type admin-prohibited
        }}
        chain input {{ type filter hook input priority filter; policy drop; }}
        chain translate {{
            type nat hook postrouting priority srcnat; policy accept;
            oifname "{UPLINK}" masquerade
        }}
    """) + change_resolved("add", resolved)


def change_resolved(verb: str, addresses: Iterable[IPv4Address]) -> str:
    """Adds or deletes addresses that the resolver has given out, which entries by name may then reach."""
    elements = ", ".join(map(str, addresses))
    return f"{verb} element {TABLE} resolved {{ {elements} }}\n" if elements else ""


def _fixed(fixed: FixedRules) -> Iterator[str]:
    for rule, networks in fixed.closed().items():
        yield f"ip daddr {_set(networks)} {_deny(rule)}"
    unopened = f"ip daddr != {_set(fixed.opened)}" if fixed.opened else ""
    yield f"ip daddr {_set(fixed_rules.PRIVATE_NETWORKS)} {unopened} {_deny(fixed_rules.PRIVATE_RANGE)}"
    yield f"meta l4proto != {{ tcp, udp }} {_deny(PROTOCOL_RULE)}"
    ports = ", ".join(map(str, sorted(fixed_rules.MINING_PORTS)))
    yield f"meta l4proto {{ tcp, udp }} th dport {{ {ports} }} {_deny(fixed_rules.MINING_PORT)}"


def _allowed(rules: Rules) -> Iterator[str]:
    if rules.mode is Mode.DENY_ALL:
        yield _deny(rules.mode.value)
    elif rules.mode is Mode.ALLOW_LIST:
        yield from dict.fromkeys(
            f"ip daddr {entry.host if isinstance(entry.host, IPv4Network) else '@resolved'} "
            f"{protocol} dport {ports[0] if len(ports) == 1 else f'{ports[0]}-{ports[-1]}'} accept"
            for entry in rules.entries
            for protocol in ("tcp", "udp")
            for ports in entry.port_ranges(protocol)
        )
        yield _deny(NO_ENTRY)
    else:
        yield "accept"


def _replace(body: str) -> str:
    """nft applies a whole script as one transaction, so no packet meets a half-made table."""
    return f"add table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{{body}}}\n"


@lru_cache(256)
def _set(networks: tuple[IPv4Network, ...]) -> str:
    return "{ " + ", ".join(map(str, collapse_addresses(networks))) + " }"


def _log(rule: str) -> str:
    return f'log prefix "{rule}" group {LOG_GROUP}'


def _deny(rule: str) -> str:
    return f"{_log(rule)} goto refuse"
