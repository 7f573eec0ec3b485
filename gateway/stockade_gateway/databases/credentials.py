"""A database's password: made after its machine has been restored, and sealed to its row."""

import base64
import hashlib
import hmac
import secrets
from dataclasses import dataclass

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.databases.catalog import DatabaseCatalog, SuperviseDatabase
from stockade_gateway.databases.events import CredentialsReset
from stockade_gateway.databases.server import Server
from stockade_gateway.databases.tables import DatabaseRow
from stockade_gateway.keys.keyring import Keyring
from stockade_services.keys import seal, unseal

ROLE, DATABASE = "owner", "main"
_ITERATIONS = 4096


def scram_verifier(password: str, salt: bytes) -> str:
    """What PostgreSQL keeps in place of a password, by RFC 5802 and RFC 7677."""
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, _ITERATIONS)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (
        base64.b64encode(part).decode()
        for part in (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    )
    return "SCRAM-SHA-256${}:{}${}:{}".format(_ITERATIONS, *parts)


@dataclass
class Credentials:
    _locks: Locks
    _keyring: Keyring
    _catalog: DatabaseCatalog

    async def password(self, database: DatabaseRow) -> str | None:
        if database.sealed_password is None:
            return None
        key = await self._keyring.open(database.org_id, database.id)
        return unseal(
            key, database.sealed_password, "database-password", database.org_id, database.id
        ).decode()

    async def renew(self, principal: Principal, database: DatabaseRow, *, reset: bool = False) -> None:
        """It is stored before the server has it, so that a crash cannot lose the one that works."""
        key = await self._keyring.open(database.org_id, database.id)
        sealed = seal(key, secrets.token_hex(24).encode(), "database-password", database.org_id, database.id)
        async with self._catalog.editing(database.id, principal) as (change, row):
            row.sealed_password, row.password_applied = sealed, False
            if reset:
                change.record(CredentialsReset(row.id))
                change.enqueue(SuperviseDatabase(database_id=row.id))
                row.last_used_at = row.password_reset_at = now()

    async def apply(self, database_id: str, server: Server) -> None:
        """Give the server the stored password, unless it has it, and end the owner's sessions."""
        async with self._locks.take(f"password of {database_id}"):
            while not (database := await self._catalog.row(database_id)).password_applied:
                await server.set_password(
                    scram_verifier(await self.password(database) or "", secrets.token_bytes(16))
                )
                async with self._catalog.editing(database_id) as (_, current):
                    current.password_applied = current.sealed_password == database.sealed_password
