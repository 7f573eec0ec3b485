"""Proof that an archive restores: a hidden clone that is read from end to end, recorded and deleted."""

from datetime import timedelta

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog
from stockade_gateway.databases.removal import DatabaseRemoval
from stockade_gateway.databases.settings import Settings
from stockade_gateway.databases.tables import DatabaseRow, Phase, new_database
from stockade_gateway.gateway import Gateway

_LONGEST = timedelta(hours=12)


class RestoreTests:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def begin(self, source: DatabaseRow) -> None:
        """Nothing happens while one is under way."""
        interval = timedelta(seconds=self._gateway.configured(Settings).restore_test_seconds)
        under_way = (
            select(DatabaseRow.id)
            .filter_by(restore_from=source.id, is_restore_test=True)
            .where(DatabaseRow.phase == Phase.PROVISIONING)
        )
        async with self._gateway.use(DatabaseCatalog).editing(source.id) as (session, source):
            source.restore_test_due_at = now() + interval
            if not await session.scalar(under_way):
                test = new_database(source.org_id, source.size, source.template, source.storage_mb, interval)
                test.restore_from, test.is_restore_test, test.always_on = source.id, True, True
                session.add(test)

    async def conclude(self, principal: Principal, test: DatabaseRow) -> bool:
        """Record and delete a test that has come to an end, and say whether this one has."""
        passed, took = test.phase == Phase.RUNNING, now() - test.created_at
        if not (passed or test.phase == Phase.FAILED or took > _LONGEST):
            return False
        async with self._gateway.write() as session:
            source = await session.get_one(DatabaseRow, test.restore_from)
            source.restore_tested_at, source.restore_test_passed = now(), passed
        await self._gateway.post(
            principal,
            "database.restore_tested",
            action="database.test_restore",
            resource=("database", source.id),
            status="completed" if passed else "failed",
            reason="" if passed else test.error_code or "timeout",
            details={
                "passed": passed,
                "duration_ms": round(took.total_seconds() * 1000),
                "sandbox_id": test.sandbox_id,
            },
        )
        await self._gateway.use(DatabaseRemoval).delete(principal, test.id)
        return True
