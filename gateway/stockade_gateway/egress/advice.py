"""Explains what a policy decides for a destination, and drafts a policy from what was observed."""

import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Network
from typing import Any

from pydantic import BaseModel, Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.egress.bindings import GRANTEE, binding_of
from stockade_gateway.egress.catalog import PolicyCatalog
from stockade_gateway.egress.drafts import render_file
from stockade_gateway.egress.model import DENY_ALL, Destination, Effective, EgressChoice, Policy
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.remedies import REASONS, entry_for
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_protos.audit.v1 import log_pb2
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub
from stockade_services import fixed_rules
from stockade_services.destinations import Destinations, DestinationSettings, Forbidden, Unresolved
from stockade_services.egress_rules import MAX_ENTRIES, NO_ENTRY, BadEntry, Entry, Mode, Target
from stockade_services.errors import InvalidArgument
from stockade_services.home import Home

OBSERVED_BY_DEFAULT = timedelta(days=7)


class CheckRequest(Body):
    """With neither `egress` nor `sandbox_id`, the org's default policy is asked."""

    destination: Destination = Field(description="A name, an address or a URL. The port is 443 unless given.")
    egress: EgressChoice | None = None
    sandbox_id: str | None = Field(None, max_length=128)


class Verdict(BaseModel):
    destination: str
    allowed: bool
    rule: str
    explanation: str
    policy: str
    version: int
    mode: Mode


class Suggested(BaseModel):
    destination: str
    attempts: int
    sandboxes: int


class Suggestion(BaseModel):
    suggested: list[Suggested]
    unnamed_attempts: int = Field(
        description="Counted past the limits on records. If not 0, some are missing."
    )
    text: str = Field(description="A policy file: the entries that there are, and the suggested ones.")


class EgressAdvice:
    def __init__(
        self,
        store: Store,
        home: Home,
        peers: Peers,
        sandboxes: Catalog,
        policies: Policies,
        egress: SandboxEgress,
    ) -> None:
        self._store, self._sandboxes, self._policies, self._egress = store, sandboxes, policies, egress
        self._destinations = Destinations(DestinationSettings.load(home))
        self._log = LogServiceStub(peers.channel("auditd"))

    async def check(self, principal: Principal, request: CheckRequest) -> Verdict:
        target = _target(request.destination)
        effective = await self._effective(principal, request)
        decision = effective.rules.decide(target)
        allowed, rule, aside = decision.allowed, decision.rule, ""
        host_rules = self._destinations.rules
        rules = replace(host_rules, opened=host_rules.opened + fixed_rules.networks(effective.private_ranges))
        try:
            if allowed or target.address:  # As in netd, a name that is not allowed is not looked up.
                await self._destinations.resolve(target.name or str(target.address), target.port, rules)
        except Forbidden as refusal:
            allowed, rule = False, refusal.rule
        except Unresolved as failure:
            aside = f" But {failure.message}"
        if allowed and target.port in fixed_rules.MINING_PORTS:
            allowed, rule, aside = False, fixed_rules.MINING_PORT, ""
        because = REASONS.get(rule) or f"the entry {decision.entry} matches it"
        return Verdict(
            destination=f"{target.name or target.address}:{target.port}/{target.protocol}",
            allowed=allowed,
            rule=rule,
            explanation=f"{'Allowed' if allowed else 'Denied'}: {because}.{aside}",
            policy=effective.policy,
            version=effective.version,
            mode=effective.mode,
        )

    async def suggest(
        self,
        principal: Principal,
        sandbox_id: str | None,
        policy: str | None,
        since: datetime | None,
        denied: bool,
    ) -> Suggestion:
        """With `denied`, what an enforced policy refused counts too, unless a fixed rule refused it."""
        base = await self._base(principal, sandbox_id, policy)
        known = [Entry.parse(approval.destination) for approval in base.allow]
        attempts: Counter[str] = Counter()
        sandboxes: defaultdict[str, set[str]] = defaultdict(set)
        looked_up, connected, unnamed = Counter[str](), set[str](), 0
        async for event in self._records(principal, sandbox_id, since):
            facts = event["details"]
            refused = denied and facts["rule"] in (NO_ENTRY, Mode.DENY_ALL.value, "overflow")
            refused = refused and event["event"] == "egress.denied"
            if not (facts.get("would_deny") or refused) or (policy and facts["policy"] != base.name):
                continue
            destination = entry_for(facts)
            if destination is None or (destination not in sandboxes and len(sandboxes) >= MAX_ENTRIES):
                unnamed += facts["count"]
                continue
            sandboxes[destination].add(event["resource"]["id"])
            if facts["protocol"] == "dns":
                looked_up[destination] += facts["count"]
            else:
                attempts[destination] += facts["count"]
                connected.add(facts["destination"])
        # Programs look up names of their own, such as the machine's, and those have no dot.
        attempts.update({name: n for name, n in looked_up.items() if name not in connected and "." in name})
        suggested = [
            Suggested(destination=destination, attempts=count, sandboxes=len(sandboxes[destination]))
            for destination, count in sorted(attempts.items())
            if not any(entry.covers(Entry.parse(destination)) for entry in known)
        ]
        entries = [(approval.destination, approval.reason) for approval in base.allow]
        entries += [
            (s.destination, f"Observed: attempts {s.attempts}, sandboxes {s.sandboxes}.") for s in suggested
        ]
        return Suggestion(
            suggested=suggested, unnamed_attempts=unnamed, text=render_file(entries, base.secrets)
        )

    async def _effective(self, principal: Principal, request: CheckRequest) -> Effective:
        binding: str | Policy
        grantee = principal.grantee if Scope.SANDBOXES in principal.scopes else None
        if request.sandbox_id and request.egress is not None:
            raise InvalidArgument("Give egress or sandbox_id, not both.")
        if request.sandbox_id:
            settings = (await self._sandboxes.get(principal, request.sandbox_id)).settings
            binding, grantee = binding_of(settings), settings.get(GRANTEE)
        elif isinstance(request.egress, str):
            binding = await self._policies.get(principal, request.egress)
        elif request.egress:
            binding = await self._egress.choose(principal, request.egress)
        else:
            binding = (await self._policies.settings(principal)).default_policy
        async with self._store.read() as session:
            catalog = PolicyCatalog(session, principal.org_id)
            return (await catalog.resolve_binding(binding, grantee)).effective

    async def _base(self, principal: Principal, sandbox_id: str | None, policy: str | None) -> Policy:
        """The policy that the suggestions add to. The sandbox may have ended."""
        binding: str | Policy = DENY_ALL
        if sandbox_id:
            binding = binding_of((await self._sandboxes.get(principal, sandbox_id, ended=True)).settings)
        if policy:
            return await self._policies.get(principal, policy)
        async with self._store.read() as session:
            return await PolicyCatalog(session, principal.org_id).bound(binding)

    async def _records(
        self, principal: Principal, sandbox_id: str | None, since: datetime | None
    ) -> AsyncIterator[dict[str, Any]]:
        wanted = log_pb2.EventFilter(resource_id=sandbox_id or "", events=["egress.allowed", "egress.denied"])
        since = since or now() - OBSERVED_BY_DEFAULT
        wanted.from_time.FromSeconds(max(0, int(since.replace(tzinfo=since.tzinfo or UTC).timestamp())))
        request = log_pb2.ListEventsRequest(caller=principal.caller, filter=wanted)
        async for batch in self._log.ListEvents(request):
            for line in batch.lines.splitlines():
                yield json.loads(line)


def _target(destination: str) -> Target:
    try:
        entry = Entry.parse(destination)
    except BadEntry as error:
        raise InvalidArgument(f"The destination cannot be checked: {error}.") from None
    host, ports = entry.host, entry.ports
    many_hosts = host.num_addresses > 1 if isinstance(host, IPv4Network) else host.startswith("*")
    if many_hosts or (ports and len(ports) > 1):
        raise InvalidArgument("Check one name or address, and one port, at a time.")
    port = ports[0] if ports else 80 if destination.strip().lower().startswith(("http:", "ws:")) else 443
    name, address = (None, host[0]) if isinstance(host, IPv4Network) else (host, None)
    return Target(name, address, port, "udp" if entry.udp else "tcp")
