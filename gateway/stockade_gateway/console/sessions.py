"""Signing in to the console.

The cookie is not the API key: it opens only these read-only pages. The database holds the key sealed under
the cookie, so that each page checks the key afresh and neither the cookie nor the row gives it away alone.
"""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import timedelta

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import delete

from stockade_gateway.console.events import SignedIn, SignedOut
from stockade_gateway.console.tables import SessionRow
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.authentication import Authenticator
from stockade_services.errors import Unauthenticated

LIFETIME = timedelta(hours=8)
_NONCE_BYTES = 12


def _derived(token: str, purpose: str) -> bytes:
    return hashlib.sha256(f"{purpose}:{token}".encode(errors="replace")).digest()


def _key_in(row: SessionRow, token: str) -> str:
    nonce, sealed = row.sealed_key[:_NONCE_BYTES], row.sealed_key[_NONCE_BYTES:]
    return AESGCM(_derived(token, "seal")).decrypt(nonce, sealed, None).decode()


@dataclass
class ConsoleSessions:
    _store: Store
    _authenticator: Authenticator

    async def open(self, key: str, source_ip: str) -> str:
        """Returns the cookie's value."""
        principal = await self._authenticator.authenticate(key, source_ip)
        token, nonce = secrets.token_urlsafe(32), secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + AESGCM(_derived(token, "seal")).encrypt(nonce, key.encode(), None)
        async with self._store.change(principal) as change:
            await change.execute(delete(SessionRow).where(SessionRow.expires_at < change.now))
            change.add(
                SessionRow(
                    digest=_derived(token, "id").hex(), sealed_key=sealed, expires_at=change.now + LIFETIME
                )
            )
            change.record(SignedIn(principal.actor_id))
        return token

    async def principal(self, token: str, source_ip: str) -> Principal:
        row = await self._row(token)
        if row is None or row.expires_at <= now():
            raise Unauthenticated("Sign in first.", code="no_session")
        return await self._authenticator.authenticate(_key_in(row, token), source_ip)

    async def close(self, token: str, source_ip: str) -> None:
        """It works also when the key has been revoked, or the org is over its rate."""
        if row := await self._row(token):
            principal = await self._authenticator.holder_of(_key_in(row, token), source_ip)
            async with self._store.change(principal) as change:
                if await change.scalar(
                    delete(SessionRow).filter_by(digest=row.digest).returning(SessionRow.digest)
                ):
                    change.record(SignedOut(principal.actor_id))

    async def _row(self, token: str) -> SessionRow | None:
        return await self._store.look_up(lambda session: session.get(SessionRow, _derived(token, "id").hex()))
