"""/v1/databases."""

from fastapi import APIRouter, Response

from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.databases.requests import (
    Clone,
    Connection,
    Database,
    DatabaseChange,
    Grant,
    NewDatabase,
    NewGrant,
)
from stockade_gateway.http.paging import PageDep, by_age
from stockade_gateway.identity.dependencies import SandboxUser


def routes(databases: Databases, grants: Grants) -> APIRouter:
    router = APIRouter(prefix="/v1/databases", tags=["databases"])

    @router.post("", status_code=202)
    async def create_database(user: SandboxUser, request: NewDatabase | None = None) -> Database:
        """Poll it until its status is `running` or `failed`."""
        return await databases.create(user, request or NewDatabase.parse())

    @router.get("")
    async def list_databases(user: SandboxUser, page: PageDep) -> list[Database]:
        return page.respond(await databases.find(user), by_age)

    @router.get("/{database_id}")
    async def get_database(user: SandboxUser, database_id: str) -> Database:
        return await databases.get(user, database_id)

    @router.patch("/{database_id}")
    async def change_database(user: SandboxUser, database_id: str, change: DatabaseChange) -> Database:
        if change.always_on is None:
            return await databases.get(user, database_id)
        return await databases.set_always_on(user, database_id, change.always_on)

    @router.delete("/{database_id}", status_code=204)
    async def delete_database(user: SandboxUser, database_id: str, response: Response) -> None:
        """Its volume, base backups and WAL go too. The header `Deletion-Id` names the receipt."""
        response.headers["Deletion-Id"] = await databases.delete(user, database_id)

    @router.get("/{database_id}/connection")
    async def get_database_connection(user: SandboxUser, database_id: str) -> Connection:
        return await databases.connection(user, database_id)

    @router.post("/{database_id}/wake")
    async def wake_database(user: SandboxUser, database_id: str) -> Database:
        """A connection wakes it too. For a failed database, this is another try."""
        return await databases.wake(user, database_id)

    @router.post("/{database_id}/reset-credentials")
    async def reset_database_credentials(user: SandboxUser, database_id: str) -> Database:
        """Returns once the old password is refused and its sessions have ended."""
        return await databases.reset_credentials(user, database_id)

    @router.post("/{database_id}/clone", status_code=202)
    async def clone_database(user: SandboxUser, database_id: str, request: Clone | None = None) -> Database:
        """A new database from this one's archive, as of now or of a point in time."""
        return await databases.clone(user, database_id, request or Clone.parse())

    @router.post("/{database_id}/failover")
    async def fail_database_over(user: SandboxUser, database_id: str, wait: bool = True) -> Database:
        """Rebuild it from its archive. If its host is gone, what was not archived is lost."""
        return await databases.fail_over(user, database_id, wait=wait)

    @router.post("/{database_id}/restore-test", status_code=202)
    async def test_database_restore(user: SandboxUser, database_id: str) -> Database:
        """Run the scheduled restore test now."""
        return await databases.test_restore(user, database_id)

    @router.post("/{database_id}/grants", status_code=201)
    async def grant_database(user: SandboxUser, database_id: str, request: NewGrant) -> Grant:
        """Make the database appear on a port of a sandbox's or an app's own loopback."""
        return await grants.give(user, database_id, request)

    @router.get("/{database_id}/grants")
    async def list_database_grants(user: SandboxUser, database_id: str) -> list[Grant]:
        return await grants.find(user, database_id)

    @router.delete("/{database_id}/grants/{grantee_id}", status_code=204)
    async def revoke_database_grant(user: SandboxUser, database_id: str, grantee_id: str) -> None:
        await grants.revoke(user, database_id, grantee_id)

    return router
