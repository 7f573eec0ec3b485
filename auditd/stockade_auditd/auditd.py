"""The parts that auditd's features are built from."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from sqlalchemy.ext.asyncio import AsyncEngine

from stockade.verify.keys import LOCAL_KEY_FILE
from stockade_auditd.appending import Appender
from stockade_auditd.reading import Reader
from stockade_auditd.records import RecordMaker
from stockade_auditd.sealing import Seal
from stockade_auditd.settings import Settings
from stockade_auditd.signing import Notary
from stockade_auditd.tree import Trees
from stockade_services import database
from stockade_services.config import ConfigError
from stockade_services.errors import Corrupt
from stockade_services.tasks import Tasks

PACKAGE = Path(__file__).parent


class Auditd:
    """A log is named by its org's id, or is `entry.PLATFORM_LOG`."""

    def __init__(self, settings: Settings, engine: AsyncEngine, tasks: Tasks) -> None:
        self.settings = settings
        self.engine = engine
        self.tasks = tasks
        self.seal = Seal(settings.seal_key_file or settings.state / "seal.key")
        self.appender = Appender(engine, RecordMaker(settings.retention_days.periods()))
        self.reader = Reader(engine)
        self.trees = Trees(engine)
        self.notary = Notary(engine, self.appender, self.seal, settings.home.path / LOCAL_KEY_FILE)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        """Ready to append, read and sign. It serves nothing and runs no feature's loop."""
        async with database.open_engine(settings.database) as engine, Tasks() as tasks:
            await database.migrate(engine, settings.service, sorted(PACKAGE.glob("**/migrations")))
            auditd = cls(settings, engine, tasks)
            try:
                await auditd.notary.start(settings.log_name)
            except Corrupt as error:
                raise ConfigError(error.message) from None
            tasks.spawn(auditd.appender.run(), name="append")
            yield auditd
