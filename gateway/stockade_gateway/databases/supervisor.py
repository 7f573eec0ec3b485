"""Looks after databases: starts and restarts them, archives them, and lets them sleep.

A database has one job, so its start, backups and failover never overlap. Each run takes one step.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Alert
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.events import DatabaseFailed, FailoverFailed
from stockade_gateway.databases.machines import FAILOVER_FAILED, Machines
from stockade_gateway.databases.restore_tests import RestoreTests
from stockade_gateway.databases.server import Server, Servers, StepFailed
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.sandboxes.power import Power
from stockade_services import errors

_CHORES_SECONDS = 15.0
_DRAIN_SECONDS = 120.0
_ATTEMPTS = 3
_PASSING = (errors.Unavailable, errors.TimedOut, errors.Exhausted, errors.DiskFull)
_PASSING_CODES = ("volume_in_use", "key_refused", "sandbox_interrupted", "sandbox_not_found")
_HOPELESS_CODES = ("corrupt", "archive_broken", "not_in_archive", "key_not_found")


@dataclass
class DatabaseSupervisor:
    _settings: Settings
    _orgs: Orgs
    _sandboxes: Catalog
    _power: Power
    _catalog: DatabaseCatalog
    _servers: Servers
    _archive: Archive
    _credentials: Credentials
    _machines: Machines
    _restore_tests: RestoreTests
    _chores_at: dict[str, float] = field(default_factory=dict)

    async def supervise(self, job: SuperviseDatabase) -> float | None:
        try:
            database = await self._catalog.row(job.database_id)
        except errors.NotFound:
            self._chores_at.pop(job.database_id, None)
            return None
        system = await self._orgs.system(database.org_id)
        try:
            return await self._step(system, database)
        except errors.StockadeError as error:
            async with self._catalog.editing(database.id, system) as (change, row):
                _note_setback(change, row, error)
            raise

    async def _step(self, principal: Principal, database: DatabaseRow) -> float | None:
        if database.is_restore_test and await self._restore_tests.conclude(principal, database):
            return None
        sandbox = await self._sandboxes.row(database.sandbox_id or "")
        if database.phase == Phase.FAILING_OVER:
            await self._leave_volume(principal, database, drain=bool(sandbox and not sandbox.ended))
        elif database.phase == Phase.FAILED:
            await self._machines.tidy(principal, database.id, *database.in_use)
            return None
        elif sandbox is None:
            await self._machines.bring_up(principal, database)
            self._chores_at.pop(database.id, None)
        elif sandbox.ended or sandbox.memory_lost or sandbox.reboots:  # Its server has gone with its memory.
            async with self._catalog.editing(database.id) as (_, row):
                row.sandbox_id = None
                row.phase = Phase.RECOVERING if row.phase == Phase.RUNNING else row.phase
        elif sandbox.status == Status.HIBERNATED and not self._is_idle(database):
            await self._power.wake(principal, sandbox.id)
        elif sandbox.status == Status.HIBERNATED:
            await self._do_chores(principal, database)
            return _CHORES_SECONDS
        else:
            if sandbox.status == Status.RUNNING:
                await self._keep_running(principal, database, self._servers.of(principal, sandbox.id))
            return min(max(self._settings.archive_seconds / 15, 1), 5)
        return 0

    async def _keep_running(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        await self._ship(principal, database, server)
        if not database.password_applied:
            await self._credentials.apply(database.id, server)
        if await self._do_chores(principal, database) and await self._archive.backup_is_due(database):
            await self._archive.back_up(principal, database, server)
        if database.error and (database.behind_since or database.error_code != FAILOVER_FAILED):
            await self._catalog.update(database.id, error=None, error_code=None)
        if self._is_idle(database):
            await self._archive.flush(database, server)
            if self._is_idle(await self._catalog.row(database.id)):
                await self._power.hibernate(principal, database.sandbox_id or "")

    async def _ship(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        since = database.behind_since or now()
        try:
            await self._archive.ship(database, server)
        except errors.StockadeError as error:
            async with self._catalog.editing(database.id, principal) as (change, row):
                row.behind_since = since
                if (
                    not row.behind_alerted
                    and (now() - since).total_seconds() > self._settings.archive_alert_seconds
                ):
                    row.behind_alerted = True
                    change.record(
                        Alert(row.id, about="database", facts={"cause": error.code}), reason="archive_behind"
                    )
            raise
        if database.behind_since:
            await self._catalog.update(database.id, behind_since=None, behind_alerted=False)

    async def _do_chores(self, principal: Principal, database: DatabaseRow) -> bool:
        """Says whether they were due."""
        if time.monotonic() < self._chores_at.get(database.id, 0):
            return False
        self._chores_at[database.id] = time.monotonic() + min(_CHORES_SECONDS, self._settings.backup_seconds)
        await self._archive.prune(principal, database)
        if database.restore_test_due_at <= now():
            await self._restore_tests.begin(principal, database.id)
        with suppress(*_PASSING):  # Its former host may stay silent for long.
            await self._machines.tidy(principal, database.id, *database.in_use)
        return True

    async def _leave_volume(self, principal: Principal, database: DatabaseRow, *, drain: bool) -> None:
        """The first half of a failover. A server that still answers hands over all its commits."""
        if drain:
            await self._drain(database, self._servers.of(principal, database.sandbox_id))
        async with self._catalog.editing(database.id) as (_, row):
            row.fallback_volume_id = row.volume_id if row.initialised else row.fallback_volume_id
            row.phase, row.initialised, row.restore_from = Phase.RECOVERING, False, row.id
            row.sandbox_id = row.volume_id = row.target_time = None
            row.start_failures = 0

    async def _drain(self, database: DatabaseRow, server: Server) -> None:
        """Only a fault of the guest or its host excuses lost commits. One of the archive is waited out."""
        try:
            async with asyncio.timeout(_DRAIN_SECONDS):
                with suppress(StepFailed):
                    await server.stop()
                await server.spooled()
        except (errors.StockadeError, TimeoutError):
            return
        with suppress(StepFailed):
            await self._archive.ship(database, server)

    def _is_idle(self, database: DatabaseRow) -> bool:
        unused = (now() - database.last_used_at).total_seconds()
        return not database.always_on and unused > self._settings.idle_seconds


def _note_setback(change: Change, row: DatabaseRow, error: errors.StockadeError) -> None:
    """A fault that may pass is retried for ever. Any other ends a start after a few attempts."""
    if row.error_code != FAILOVER_FAILED:
        row.error, row.error_code = error.message, error.code
    starting = row.phase in (Phase.PROVISIONING, Phase.RECOVERING)
    if not starting or isinstance(error, _PASSING) or error.code in _PASSING_CODES:
        return
    row.start_failures += 1
    if row.start_failures < _ATTEMPTS and error.code not in _HOPELESS_CODES:
        return
    row.start_failures = 0
    if fallback := row.fallback_volume_id:
        row.volume_id, row.fallback_volume_id, row.initialised = fallback, None, True
        row.error = f"The failover failed, so the database went back to its volume. {error.message}"
        row.error_code = FAILOVER_FAILED
    else:
        row.phase = Phase.FAILED
    if not row.is_restore_test:
        change.record(
            (FailoverFailed if fallback else DatabaseFailed)(row.id), status="failed", reason=error.code
        )
