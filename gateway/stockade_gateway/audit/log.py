"""Whose log a key may reach, and the calls to auditd that both faces share."""

import json
from collections.abc import AsyncIterable
from dataclasses import dataclass

from stockade_evidence.entry import Json
from stockade_gateway.audit.events import AuditExported
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.relay import Relay
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_protos.audit.v1 import log_pb2
from stockade_protos.audit.v1.ingest_pb2 import AppendRequest
from stockade_protos.audit.v1.ingest_pb2_grpc import IngestServiceStub
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub
from stockade_protos.audit.v1.poam_pb2_grpc import PoamServiceStub
from stockade_protos.audit.v1.retention_pb2_grpc import RetentionServiceStub
from stockade_protos.audit.v1.webhook_pb2_grpc import WebhookServiceStub
from stockade_protos.audit.v1.witness_pb2_grpc import WitnessServiceStub
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.errors import TimedOut, Unavailable
from stockade_services.outbox import APPEND_DEADLINE


@dataclass(frozen=True)
class Found:
    events: list[Json]
    next_after: int | None
    """Where the list goes on, if it does."""


class AuditLog:
    def __init__(self, peers: Peers, relay: Relay, authenticator: Authenticator, orgs: Orgs) -> None:
        self._relay, self._authenticator, self._orgs = relay, authenticator, orgs
        channel = peers.channel("auditd")
        self._ingest = IngestServiceStub(channel)
        self.entries = LogServiceStub(channel)
        self.retention = RetentionServiceStub(channel)
        self.webhooks = WebhookServiceStub(channel)
        self.witnesses = WitnessServiceStub(channel)
        self.poam = PoamServiceStub(channel)

    async def reader(self, principal: Principal) -> Principal:
        """An org's key reads that org's log. An operator's reads the platform's, and no org's."""
        principal = await self._authorize(principal, Scope.AUDIT)
        await self.catch_up()
        return principal

    async def catch_up(self) -> None:
        """What has just been done for a reader should be in what they read.

        A read can take long and has no short deadline, so this also finds out whether auditd answers at all.
        """
        try:
            await self._relay.flush()
            await self._ingest.Append(AppendRequest(producer="gateway/probe"), timeout=APPEND_DEADLINE)
        except (Unavailable, TimedOut):
            raise Unavailable(
                "The audit log cannot be read now, because auditd does not answer. Try again shortly; "
                "an operator can see why with `stockade status`.",
                code="audit_unavailable",
                retry_after=1,
            ) from None

    async def page(
        self,
        reader: Principal,
        where: log_pb2.EventFilter,
        most: int,
        after: int | None = None,
        *,
        newest_first: bool = True,
    ) -> Found:
        """For a principal that has been authorized to see these events."""
        request = log_pb2.ListEventsRequest(
            caller=reader.caller, filter=where, after=after, limit=most, newest_first=newest_first
        )
        replies = [reply async for reply in self.entries.ListEvents(request)]
        return Found(
            [json.loads(line) for reply in replies for line in reply.lines.splitlines()],
            next((reply.next_after for reply in replies if reply.HasField("next_after")), None),
        )

    async def administrator(self, principal: Principal, org: str | None = None) -> Caller:
        """As `reader`, with the scope `admin`. Only an operator can name an `org`."""
        if not org:
            return (await self._authorize(principal, Scope.ADMIN)).caller
        await self._authenticator.authorize(principal, None)
        found = await self._orgs.get(org)
        return principal.in_org(found.id, found.slug).caller

    async def export(self, reader: Principal) -> AsyncIterable[log_pb2.ExportResponse]:
        """Taking a copy of the log is itself recorded, and the copy holds that record."""
        await self._relay.record_first(reader, AuditExported(reader.org_id or "platform"))
        return self.entries.Export(log_pb2.ExportRequest(caller=reader.caller))

    async def _authorize(self, principal: Principal, scope: Scope) -> Principal:
        return await self._authenticator.authorize(principal, None if principal.is_operator else scope)
