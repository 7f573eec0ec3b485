"""Looks after databases: starts and restarts them, archives them, and lets them sleep.

All that it must remember is in the rows, so any gateway can take a database over once its lease has run out.
"""

import asyncio
import socket
import time
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import or_, select, update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import LIVING, DatabaseCatalog
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.machines import FAILOVER_FAILED, Machines
from stockade_gateway.databases.restore_tests import RestoreTests
from stockade_gateway.databases.server import Server, StepFailed
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.model import Status
from stockade_gateway.sandboxes.power import Power
from stockade_services import errors
from stockade_services.logs import get_logger

_LEASE = timedelta(seconds=30)
_TICK_SECONDS = 1.0
_CHORES_SECONDS = 15.0
_DRAIN_SECONDS = 120.0
_ATTEMPTS = 3
_PASSING = (errors.Unavailable, errors.TimedOut, errors.Exhausted, errors.DiskFull)
_PASSING_CODES = ("volume_in_use", "key_refused", "sandbox_interrupted", "sandbox_not_found")
_HOPELESS_CODES = ("corrupt", "archive_broken", "not_in_archive", "key_not_found")
log = get_logger()


class Supervisor:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._name = f"{socket.gethostname()}/{gateway.home.instance}"
        self._keepers: dict[str, asyncio.Task[None]] = {}

    async def step(self) -> None:
        """Take and renew leases, and keep one task for each database that is ours."""
        ours = DatabaseRow.lease_owner == self._name
        due = or_(DatabaseRow.lease_until < now(), ours & (DatabaseRow.lease_until < now() + _LEASE / 2))
        async with self._gateway.read() as session:
            any_due = await session.scalar(select(DatabaseRow.id).where(LIVING, due).limit(1))
        if any_due:
            async with self._gateway.write(lock="database leases") as session:
                leased = {"lease_owner": self._name, "lease_until": now() + _LEASE}
                await session.execute(update(DatabaseRow).where(LIVING, due).values(leased))
        async with self._gateway.read() as session:
            held = set(await session.scalars(select(DatabaseRow.id).where(LIVING, ours)))
        for database_id, task in list(self._keepers.items()):
            if task.done():
                del self._keepers[database_id]
            elif database_id not in held:
                task.cancel()
        for database_id in held - set(self._keepers):
            keeper = _Keeper(self._gateway, database_id)
            self._keepers[database_id] = self._gateway.tasks.spawn(keeper.run(), name="database")

    def has_let_go(self, database: DatabaseRow) -> bool:
        """Whether no gateway is still working on a deleted database."""
        if database.lease_owner == self._name:
            return database.id not in self._keepers
        return database.lease_until < now()


class _Keeper:
    def __init__(self, gateway: Gateway, database_id: str) -> None:
        self._gateway = gateway
        self._id = database_id
        self._settings = gateway.configured(Settings)
        self._catalog = gateway.use(DatabaseCatalog)
        self._archive = gateway.use(Archive)
        self._machines = gateway.use(Machines)
        self._failures = self._setbacks = 0
        self._chores_at = 0.0
        self._archived_at: float | None = time.monotonic()

    async def run(self) -> None:
        with suppress(errors.NotFound):
            principal = await self._gateway.use(Orgs).system((await self._catalog.row(self._id)).org_id)
            while True:
                database = await self._catalog.row(self._id)
                try:
                    await self._tend(principal, database)
                    self._setbacks = 0
                except errors.StockadeError as error:
                    await self._note(principal, database, error)
                await asyncio.sleep(min(_TICK_SECONDS * 2 ** min(self._setbacks, 4), 10))

    async def _tend(self, principal: Principal, database: DatabaseRow) -> None:
        if database.is_restore_test and await self._gateway.use(RestoreTests).conclude(principal, database):
            return
        sandbox = await self._gateway.use(Catalog).row(database.sandbox_id) if database.sandbox_id else None
        if database.phase == Phase.FAILING_OVER:
            await self._leave_volume(principal, database, drain=bool(sandbox and not sandbox.ended))
        elif database.phase == Phase.FAILED:
            await self._machines.tidy(principal, database)
        elif sandbox is None:
            await self._machines.bring_up(principal, database)
            self._failures, self._chores_at = 0, 0
        elif sandbox.ended:
            async with self._catalog.editing(self._id) as (_, row):
                row.sandbox_id, row.phase = (
                    None,
                    Phase.RECOVERING if row.phase == Phase.RUNNING else row.phase,
                )
        elif sandbox.status == Status.RUNNING:
            await self._keep_running(principal, database, Server(self._gateway, principal, sandbox.id))
        elif sandbox.status == Status.HIBERNATED:
            self._archived_at = time.monotonic()
            if not self._is_idle(database):
                await self._gateway.use(Power).wake(principal, sandbox.id)
            elif time.monotonic() >= self._chores_at:
                await self._do_chores(principal, database)

    async def _keep_running(self, principal: Principal, database: DatabaseRow, server: Server) -> None:
        await self._archive.ship(database, server)
        self._archived_at = time.monotonic()
        if not database.password_applied:
            await self._gateway.use(Credentials).apply(self._id, server)
        if time.monotonic() >= self._chores_at:
            await self._do_chores(principal, database)
            if await self._archive.backup_is_due(database):
                await self._archive.back_up(principal, database, server)
        if database.error and (self._setbacks or database.error_code != FAILOVER_FAILED):
            await self._catalog.update(self._id, error=None, error_code=None)
        if self._is_idle(database):
            await self._archive.flush(database, server)
            if self._is_idle(await self._catalog.row(self._id)):
                await self._gateway.use(Power).hibernate(principal, database.sandbox_id or "")

    async def _do_chores(self, principal: Principal, database: DatabaseRow) -> None:
        self._chores_at = time.monotonic() + min(_CHORES_SECONDS, self._settings.backup_seconds)
        await self._archive.prune(principal, database)
        if database.restore_test_due_at <= now():
            await self._gateway.use(RestoreTests).begin(database)
        with suppress(*_PASSING):  # Its former host may stay silent for long.
            await self._machines.tidy(principal, database)

    async def _leave_volume(self, principal: Principal, database: DatabaseRow, *, drain: bool) -> None:
        """The first half of a failover. A server that still answers hands over all its commits."""
        sandbox_id = database.sandbox_id
        if drain and sandbox_id:
            await self._drain(database, Server(self._gateway, principal, sandbox_id))
        self._failures = 0
        await self._catalog.update(
            self._id,
            phase=Phase.RECOVERING,
            sandbox_id=None,
            volume_id=None,
            initialised=False,
            fallback_volume_id=database.volume_id if database.initialised else database.fallback_volume_id,
            restore_from=self._id,
            target_time=None,
        )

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

    async def _note(self, principal: Principal, database: DatabaseRow, error: errors.StockadeError) -> None:
        """A fault that may pass is retried for ever. Any other ends a start after a few attempts."""
        log.warning("a database had a setback", database=self._id, code=error.code)
        self._setbacks += 1
        if database.error != error.message and database.error_code != FAILOVER_FAILED:
            await self._catalog.update(self._id, error=error.message, error_code=error.code)
        if database.phase == Phase.RUNNING:
            await self._alert_if_behind(principal, error)
        starting = database.phase in (Phase.PROVISIONING, Phase.RECOVERING)
        if not starting or isinstance(error, _PASSING) or error.code in _PASSING_CODES:
            return
        self._failures += 1
        if self._failures >= _ATTEMPTS or error.code in _HOPELESS_CODES:
            self._failures = 0
            await self._machines.give_up(principal, database.id, error)

    async def _alert_if_behind(self, principal: Principal, error: errors.StockadeError) -> None:
        patience = self._settings.archive_alert_seconds
        if self._archived_at is not None and time.monotonic() - self._archived_at > patience:
            self._archived_at = None
            await self._gateway.post(
                principal,
                "alert.raised",
                action="alert.raise",
                resource=("database", self._id),
                status="failed",
                reason="archive_behind",
                details={"cause": error.code},
            )

    def _is_idle(self, database: DatabaseRow) -> bool:
        unused = (now() - database.last_used_at).total_seconds()
        return not database.always_on and unused > self._settings.idle_seconds
