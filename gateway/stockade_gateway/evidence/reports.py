"""An org's key gets that org's evidence. An operator's gets the whole platform's."""

from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from stockade_gateway.audit.log import AuditLog
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.principal import Principal
from stockade_protos.audit.v1 import evidence_pb2 as pb
from stockade_protos.audit.v1.evidence_pb2_grpc import EvidenceServiceStub
from stockade_protos.common.v1.common_pb2 import Caller

DEFAULT_WINDOW = timedelta(days=30)
DEADLINE_SECONDS = 3600
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def window(start: datetime | None, end: datetime | None) -> tuple[Timestamp, Timestamp]:
    # auditd ends a window at its own present, so an open end only has to be later than that.
    default_start = max(end or datetime.now(UTC), _EPOCH) - DEFAULT_WINDOW
    first, last = Timestamp(), Timestamp()
    first.FromDatetime(max(start or default_start, _EPOCH))
    last.FromDatetime(end or datetime.now(UTC) + timedelta(days=1))
    return first, last


class EvidenceReports:
    def __init__(self, log: AuditLog, peers: Peers) -> None:
        self._log = log
        self._auditd = EvidenceServiceStub(peers.channel("auditd"))

    async def _caller(self, principal: Principal) -> Caller:
        return (await self._log.reader(principal)).caller

    async def assessment(
        self, principal: Principal, start: datetime | None, end: datetime | None, skip: int = 0
    ) -> bytes:
        """`skip` of each control's exceptions are left out, which makes room for later ones."""
        first, last = window(start, end)
        request = pb.AssessRequest(
            caller=await self._caller(principal), start=first, end=last, skip_exceptions=skip
        )
        return b"".join([part.chunk async for part in self._auditd.Assess(request, timeout=DEADLINE_SECONDS)])

    async def pack(
        self,
        principal: Principal,
        start: datetime | None,
        end: datetime | None,
        count: int = 0,
        seed: str = "",
    ) -> bytes:
        first, last = window(start, end)
        caller = await self._caller(principal)
        request = pb.MakePackRequest(caller=caller, start=first, end=last, sample_size=count, seed=seed)
        return b"".join(
            [part.chunk async for part in self._auditd.MakePack(request, timeout=DEADLINE_SECONDS)]
        )

    async def filed(self, principal: Principal) -> list[pb.FiledPack]:
        request = pb.ListFiledPacksRequest(caller=await self._caller(principal))
        return list((await self._auditd.ListFiledPacks(request)).packs)

    async def filed_pack(self, principal: Principal, month: str) -> bytes:
        request = pb.ReadFiledPackRequest(caller=await self._caller(principal), month=month)
        return b"".join([part.chunk async for part in self._auditd.ReadFiledPack(request)])
