"""Brings a restored gateway's database up to date with the log, while no daemon runs."""

import tempfile

import grpc.aio

from stockade_auditd.auditd import Auditd
from stockade_auditd.rpc.ingest import IngestServicer
from stockade_auditd.rpc.log import LogServicer
from stockade_deploy.backup.estate import Estate
from stockade_gateway.core.peers import Peers
from stockade_gateway.wiring.daemon import opened
from stockade_protos.audit.v1.ingest_pb2_grpc import add_IngestServiceServicer_to_server
from stockade_protos.audit.v1.log_pb2_grpc import add_LogServiceServicer_to_server
from stockade_services import rpc
from stockade_services.serving import Server


async def replay(estate: Estate) -> list[str]:
    """Returns what could not be brought back."""
    with tempfile.TemporaryDirectory(prefix="stockade-restore-") as sockets:

        def connect(_: str, peer: str) -> grpc.aio.Channel:
            """Only auditd answers there: no host may be called on the word of stale rows."""
            return rpc.connect(f"unix:{sockets}/{peer}", peer)

        async with Auditd.open(estate.audit) as auditd:
            server = Server()
            add_IngestServiceServicer_to_server(IngestServicer(auditd.appender), server.grpc)
            add_LogServiceServicer_to_server(LogServicer(auditd), server.grpc)
            async with (
                server.listen(f"unix:{sockets}/auditd"),
                opened(estate.gateway, Peers(estate.gateway, connect)) as gateway,
            ):
                return await gateway.replay.run_if_restored()
