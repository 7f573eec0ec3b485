"""`python -m stockade_auditd`"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stockade_auditd.auditd import Auditd
from stockade_auditd.settings import Settings
from stockade_auditd.wiring import wire
from stockade_services.config import ConfigError
from stockade_services.serving import Server, run_daemon


@asynccontextmanager
async def daemon(settings: Settings) -> AsyncIterator[Auditd]:
    if settings.restore_marker.exists():
        raise ConfigError(
            "A restore has not finished, so the log signs nothing. Run `stockade backup restore` again."
        )
    async with Auditd.open(settings) as auditd:
        server = Server()
        await wire(auditd, server)
        async with server.listen(settings.home.address(settings.service)):
            yield auditd
        for step in auditd.last_steps:
            await step()


if __name__ == "__main__":
    run_daemon(Settings.load(), daemon)
