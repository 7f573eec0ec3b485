"""Whose log a key may reach, and the calls to auditd that both faces share."""

from collections.abc import AsyncIterable

from stockade_gateway.audit.events import AuditExported
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.relay import Relay
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_protos.audit.v1 import log_pb2
from stockade_protos.audit.v1.log_pb2_grpc import LogServiceStub
from stockade_protos.audit.v1.poam_pb2_grpc import PoamServiceStub
from stockade_protos.audit.v1.retention_pb2_grpc import RetentionServiceStub
from stockade_protos.audit.v1.webhook_pb2_grpc import WebhookServiceStub
from stockade_protos.audit.v1.witness_pb2_grpc import WitnessServiceStub
from stockade_protos.common.v1.common_pb2 import Caller


class AuditLog:
    def __init__(self, peers: Peers, relay: Relay, authenticator: Authenticator, orgs: Orgs) -> None:
        self._relay, self._authenticator, self._orgs = relay, authenticator, orgs
        channel = peers.channel("auditd")
        self.entries = LogServiceStub(channel)
        self.retention = RetentionServiceStub(channel)
        self.webhooks = WebhookServiceStub(channel)
        self.witnesses = WitnessServiceStub(channel)
        self.poam = PoamServiceStub(channel)

    async def reader(self, principal: Principal) -> Principal:
        """An org's key reads that org's log. An operator's reads the platform's, and no org's."""
        principal = await self._authorize(principal, Scope.AUDIT)
        # What has just been done for the reader should be in what they read.
        await self._relay.flush()
        return principal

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
