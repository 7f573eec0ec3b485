"""Managed PostgreSQL."""

import asyncio
import builtins
import time
from datetime import datetime
from typing import Any

from stockade import errors
from stockade.aio.transport import AsyncTransport, segment
from stockade.resources.databases import Database, DatabaseConnection, Grant


class AsyncDatabases:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        label: str | None = None,
        *,
        size: str | None = None,
        storage_mb: int | None = None,
        always_on: bool | None = None,
        wait: bool = True,
    ) -> Database:
        """Without `always_on` it hibernates while nobody is connected, and a connection wakes it."""
        body = {"label": label, "size": size, "storage_mb": storage_mb, "always_on": always_on}
        made = Database.model_validate(await self._transport.json("POST", "/v1/databases", json=body))
        return await self.wait(made.id) if wait else made

    async def clone(
        self,
        database_id: str,
        *,
        target_time: datetime | None = None,
        label: str | None = None,
        size: str | None = None,
        wait: bool = True,
    ) -> Database:
        """A new database with the commits up to `target_time`, or up to now."""
        body = {"label": label, "size": size, "target_time": target_time and target_time.isoformat()}
        made = Database.model_validate(await self._call("POST", database_id, "/clone", json=body))
        return await self.wait(made.id) if wait else made

    async def wait(self, database_id: str, timeout: float = 1800) -> Database:
        """The database once clients can connect to it."""
        deadline = time.monotonic() + timeout
        while (database := await self.get(database_id)).status not in ("running", "hibernated"):
            if database.status == "failed" or time.monotonic() >= deadline:
                message = f"The database {database_id} is {database.status}. {database.error or ''}"
                raise errors.StockadeError(message.strip(), code="database_not_running")
            await asyncio.sleep(0.5)
        return database

    async def get(self, database_id: str) -> Database:
        return Database.model_validate(await self._call("GET", database_id))

    async def list(self) -> builtins.list[Database]:
        """Without their passwords."""
        return [Database.model_validate(item) for item in await self._transport.json("GET", "/v1/databases")]

    async def connection(self, database_id: str) -> DatabaseConnection:
        return DatabaseConnection.model_validate(await self._call("GET", database_id, "/connection"))

    async def set_always_on(self, database_id: str, always_on: bool) -> Database:
        return Database.model_validate(await self._call("PATCH", database_id, json={"always_on": always_on}))

    async def wake(self, database_id: str) -> Database:
        """Also gives a failed database another try."""
        return Database.model_validate(await self._call("POST", database_id, "/wake"))

    async def reset_credentials(self, database_id: str) -> Database:
        """Returns once the old password is refused and its sessions have ended."""
        return Database.model_validate(await self._call("POST", database_id, "/reset-credentials"))

    async def fail_over(self, database_id: str) -> Database:
        """Rebuild it from its archive. If its host is gone, what was not archived is lost."""
        await self._call("POST", database_id, "/failover", params={"wait": False})
        database = await self.wait(database_id)
        if database.error_code == "failover_failed":
            raise errors.Conflict(database.error or "", code=database.error_code)
        return database

    async def test_restore(self, database_id: str, timeout: float = 1800) -> Database:
        """Run the restore test now. Its result is in `restore_test_passed`."""
        before = Database.model_validate(await self._call("POST", database_id, "/restore-test"))
        deadline = time.monotonic() + timeout
        while (database := await self.get(database_id)).restore_tested_at == before.restore_tested_at:
            if time.monotonic() >= deadline:
                raise errors.StockadeError(
                    f"The restore test still runs after {timeout:g} s.", code="test_pending"
                )
            await asyncio.sleep(0.5)
        return database

    async def grant(
        self, database_id: str, *, sandbox_id: str | None = None, app_id: str | None = None, port: int = 5432
    ) -> Grant:
        """Make it appear on a port of that guest's own loopback. The reply has the URL to use there."""
        body = {"sandbox_id": sandbox_id, "app_id": app_id, "port": port}
        return Grant.model_validate(await self._call("POST", database_id, "/grants", json=body))

    async def grants(self, database_id: str) -> builtins.list[Grant]:
        return [Grant.model_validate(item) for item in await self._call("GET", database_id, "/grants")]

    async def revoke(self, database_id: str, grantee_id: str) -> None:
        await self._call("DELETE", database_id, f"/grants/{segment(grantee_id)}")

    async def delete(self, database_id: str) -> str:
        """Its volume, base backups and WAL go too. Returns the id of the deletion's receipt."""
        response = await self._transport.request("DELETE", f"/v1/databases/{segment(database_id)}")
        return str(response.headers["Deletion-Id"])

    async def _call(self, method: str, database_id: str, suffix: str = "", **options: Any) -> Any:
        return await self._transport.json(method, f"/v1/databases/{segment(database_id)}{suffix}", **options)
