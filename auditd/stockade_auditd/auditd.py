"""The parts that auditd's features are built from."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_auditd.appending import Appender
from stockade_auditd.leases import Leases
from stockade_auditd.reading import Reader
from stockade_auditd.records import RecordMaker, tenant_of
from stockade_auditd.sealing import Seal
from stockade_auditd.settings import Settings
from stockade_auditd.signing import Notary
from stockade_auditd.tables import open_engine
from stockade_auditd.tree import Trees
from stockade_evidence.keys import LOCAL_KEY_FILE
from stockade_services import database
from stockade_services.config import ConfigError
from stockade_services.errors import Corrupt
from stockade_services.events import new_event, system_caller
from stockade_services.tasks import Tasks

MIGRATIONS = [Path(__file__).parent / folder / "migrations" for folder in ("", "evidence", "witnesses")]


class Auditd:
    """A log is named by its org's id, or is `entry.PLATFORM_LOG`."""

    def __init__(self, settings: Settings, engine: AsyncEngine, tasks: Tasks) -> None:
        self.settings = settings
        self.engine = engine
        self.tasks = tasks
        self.last_steps: list[Callable[[], Awaitable[object]]] = []
        """Run when the daemon stops, once no more events can come."""
        self.seal = Seal(settings.seal_key)
        self.appender = Appender(engine, RecordMaker(settings.retention_days.by_class()))
        self.leases = Leases(engine)
        self.reader = Reader(engine)
        self.trees = Trees(engine)
        self.notary = Notary(engine, self.appender, self.seal, settings.state.parent / LOCAL_KEY_FILE)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        """Ready to append, read and sign. It serves nothing and runs no feature's loop."""
        async with open_engine(settings.database) as engine, Tasks() as tasks:
            await database.migrate(engine, settings.service, MIGRATIONS)
            auditd = cls(settings, engine, tasks)
            try:
                await auditd.notary.start(settings.log_name)
            except Corrupt as error:
                raise ConfigError(error.message) from None
            tasks.keep(auditd.appender.run, name="append")
            yield auditd

    async def alert(self, log: str, kind: str, resource: tuple[str, str], **details: object) -> None:
        caller = system_caller("auditd", tenant_of(log))
        await self.appender.record(
            new_event(
                "alert.raised",
                caller,
                action="alert.raise",
                resource=resource,
                status="failed",
                reason=kind,
                details=details,
            )
        )
