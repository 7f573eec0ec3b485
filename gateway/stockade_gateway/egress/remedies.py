"""Why a destination was denied, in words, and the command that would allow it."""

import shlex
from dataclasses import dataclass

from stockade_evidence.entry import Json
from stockade_gateway.egress.model import BUILT_IN, INLINE, Ceiling
from stockade_services import fixed_rules
from stockade_services.egress_rules import NO_ENTRY, WEB_PORTS, BadEntry, Entry, Mode

REASONS = {
    Mode.DENY_ALL.value: "the policy denies everything",
    NO_ENTRY: "no entry of the policy matches it",
    Mode.OBSERVE.value: "the policy only observes; as an allow-list it would deny this",
    Mode.OPEN.value: "the policy is open",
    **fixed_rules.REASONS,
    "fixed:protocol": "only TCP and UDP are carried",
    "injection:method": "a request with this method could reveal the secret that is added to it",
    "injection:other-host": "the request named another host than the one that the secret is for",
    "injection:upstream-certificate": "the server's certificate is not trusted, so it got no secret",
    "limit:connections": "the sandbox had as many connections open as it may",
    "limit:lookups": "the sandbox looked up too many names at once",
    "limit:rate": "the sandbox opened connections too fast",
    "overflow": "it tried too many destinations in one minute for each to be recorded",
}
DENYING_RULES = {
    NO_ENTRY: "Not on the allow-list",
    Mode.DENY_ALL.value: "The policy denies all",
    fixed_rules.PRIVATE_RANGE: "A private range",
    fixed_rules.LINK_LOCAL: "A link-local address",
    fixed_rules.HOST_ADDRESS: "The host's own address",
    fixed_rules.SANDBOX_NETWORK: "The sandboxes' network",
    fixed_rules.RESERVED: "A reserved address",
    fixed_rules.MINING_PORT: "A mining pool's port",
    fixed_rules.FORGED_SOURCE: "A forged source",
    fixed_rules.IPV6: "IPv6",
    "fixed:protocol": "Neither TCP nor UDP",
    "injection:method": "A method that reveals a secret",
    "injection:other-host": "Not the secret's host",
    "injection:upstream-certificate": "An untrusted certificate",
    "limit:connections": "Too many connections",
    "limit:lookups": "Too many look-ups",
    "limit:rate": "Connecting too fast",
    "overflow": "Too many to name",
}
"""A short name for each."""
_WITHOUT_COMMAND = {
    "fixed": "No policy can allow this.",
    "injection": "No policy can allow this while a secret is injected for this host.",
    "limit": "The program must do less at once.",
}
_REASON = ("--reason", "Needed by a sandbox")


@dataclass(frozen=True)
class Remedy:
    why: str
    advice: str
    command: str = ""


def entry_for(facts: Json) -> str | None:
    """The entry of a policy that matches an egress event's details."""
    host, port, protocol = facts["destination"], facts["port"], facts["protocol"]
    by_name = fixed_rules.address_literal(host) is None
    if port is not None and not (by_name and protocol == "tcp" and port in WEB_PORTS):
        host = f"{host}:{port}/{protocol}"
    try:
        return str(Entry.parse(host))
    except BadEntry:
        return None


def remedy(facts: Json, org: str, ceiling: Ceiling, living_sandbox: str | None) -> Remedy:
    """For the details of an `egress.denied` event."""
    rule = facts["rule"]
    because = REASONS.get(rule, f"the rule {rule} matched")
    why = f"{because[0].upper()}{because[1:]}."
    if rule == fixed_rules.PRIVATE_RANGE:
        advice = "An operator must open it to the org, and the policy must list it."
        address = fixed_rules.address_literal(facts.get("address") or facts["destination"])
        return Remedy(why, advice, _opening(org, ceiling, str(address)) if address else "")
    if rule not in (NO_ENTRY, Mode.DENY_ALL):
        return Remedy(why, _WITHOUT_COMMAND.get(rule.partition(":")[0], ""))
    entry = entry_for(facts)
    # A guest chose this name, so it must not become a wildcard or an option of the command.
    if entry is None or entry.startswith(("*", "-")) or "/" in facts["destination"]:
        return Remedy(why, "This is not the name of one host, so no command is offered.")
    if ceiling.mode is Mode.DENY_ALL or ceiling.outside([entry]):
        return Remedy(why, "It is outside the org's ceiling, which only an operator can raise.")
    allow = ("stockade", "egress", "allow", entry)
    if facts["policy"] not in (INLINE, *BUILT_IN):
        command = shlex.join((*allow, "--policy", facts["policy"], *_REASON))
        return Remedy(why, "An admin can allow it for every sandbox under this policy:", command)
    if living_sandbox:
        return Remedy(why, "To allow it for this sandbox:", shlex.join((*allow, "--sandbox", living_sandbox)))
    return Remedy(why, "To allow it for a new sandbox:", shlex.join(("stockade", "create", "--allow", entry)))


def _opening(org: str, ceiling: Ceiling, address: str) -> str:
    """The command replaces the whole ceiling, so it repeats what is there."""
    words = ["stockade", "egress", "ceiling", org, ceiling.mode.value]
    for bound in ceiling.allow or ():
        words += ("--allow", bound.destination)
    for network in (*(one.destination for one in ceiling.private_ranges), f"{address}/32"):
        words += ("--private", network)
    for name, value in ceiling.limits:
        words += (f"--{name.replace('_', '-')}", str(value)) if value else ()
    return shlex.join((*words, *_REASON))
