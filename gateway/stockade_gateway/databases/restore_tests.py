"""Proof that an archive restores: a hidden clone that is read from end to end, recorded and deleted."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.events import RestoreTested, RestoreTestStarted
from stockade_gateway.databases.removal import DatabaseRemoval
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase, new_database
from stockade_gateway.deletions.requests import Deletions

_LONGEST = timedelta(hours=12)


@dataclass
class RestoreTests:
    _settings: Settings
    _deletions: Deletions
    _catalog: DatabaseCatalog
    _removal: DatabaseRemoval

    async def begin(self, principal: Principal, source_id: str) -> None:
        """No second one starts while one is under way."""
        interval = timedelta(seconds=self._settings.restore_test_seconds)
        tests = select(DatabaseRow.id).filter_by(restore_from=source_id, is_restore_test=True)
        async with self._catalog.editing(source_id, principal) as (change, source):
            source.restore_test_due_at = now() + interval
            change.record(RestoreTestStarted(source.id), status="started")
            if not await change.scalar(tests.filter_by(phase=Phase.PROVISIONING)):
                test = new_database(source.org_id, source.size, source.template, source.storage_mb, interval)
                test.restore_from, test.is_restore_test, test.always_on = source.id, True, True
                change.add(test)
                change.enqueue(SuperviseDatabase(database_id=test.id))

    async def conclude(self, principal: Principal, test: DatabaseRow) -> bool:
        """Record and delete a test that has come to an end, and say whether this one has."""
        passed, took = test.phase == Phase.RUNNING, now() - test.created_at
        if not (passed or test.phase == Phase.FAILED or took > _LONGEST):
            return False
        async with self._catalog.editing(test.restore_from or "", principal) as (change, source):
            source.restore_tested_at, source.restore_test_passed = now(), passed
            milliseconds = round(took.total_seconds() * 1000)
            change.record(
                RestoreTested(source.id, passed=passed, duration_ms=milliseconds, sandbox_id=test.sandbox_id),
                status="completed" if passed else "failed",
                reason="" if passed else test.error_code or "timeout",
            )
            parts = await self._removal.erase(change, await change.get_one(DatabaseRow, test.id))
            await self._deletions.begin(
                change, principal, resource=("restore_test", test.id), artifacts=parts
            )
        return True
