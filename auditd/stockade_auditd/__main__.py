"""`python -m stockade_auditd`"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from stockade_auditd.auditd import PACKAGE, Auditd
from stockade_auditd.configuration import record_configuration
from stockade_auditd.rpc.ingest import IngestServicer
from stockade_auditd.rpc.log import LogServicer
from stockade_auditd.settings import Settings
from stockade_protos.audit.v1.ingest_pb2_grpc import add_IngestServiceServicer_to_server
from stockade_protos.audit.v1.log_pb2_grpc import add_LogServiceServicer_to_server
from stockade_services.config import ConfigError
from stockade_services.serving import Server, run_daemon


@asynccontextmanager
async def daemon(settings: Settings) -> AsyncIterator[Auditd]:
    if settings.restore_marker.exists():
        raise ConfigError(
            "A restore has not finished, so the log signs nothing. Run `stockade backup restore` again."
        )
    async with Auditd.open(settings) as auditd:
        await record_configuration(auditd)
        server = Server()
        add_IngestServiceServicer_to_server(IngestServicer(auditd.appender), server.grpc)
        add_LogServiceServicer_to_server(LogServicer(auditd), server.grpc)
        for plugin in sorted(PACKAGE.glob("*/plugin.py")):
            import_module(f"stockade_auditd.{plugin.parent.name}.plugin").install(auditd, server)
        async with server.listen(settings.home.address(settings.service)):
            yield auditd
        for step in auditd.last_steps:
            await step()


if __name__ == "__main__":
    run_daemon(Settings.load(), daemon)
