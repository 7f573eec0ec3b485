"""Signing in to the console.

The cookie is not the API key: it opens only these read-only pages. The database holds the key sealed under
the cookie, so that each page checks the key afresh and neither the cookie nor the row gives it away alone.
"""

import hashlib
import secrets
from datetime import timedelta

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import delete

from stockade_gateway.console.tables import SessionRow
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.authentication import Authenticator
from stockade_services.errors import Unauthenticated

LIFETIME = timedelta(hours=8)
_NONCE_BYTES = 12


def _derived(token: str, purpose: str) -> bytes:
    return hashlib.sha256(f"{purpose}:{token}".encode(errors="replace")).digest()


class Sessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def open(self, key: str, source_ip: str) -> str:
        """Returns the cookie's value."""
        principal = await self._gateway.use(Authenticator).authenticate(key, source_ip)
        token, nonce = secrets.token_urlsafe(32), secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + AESGCM(_derived(token, "seal")).encrypt(nonce, key.encode(), None)
        await self._gateway.post(
            principal, "console.signed_in", action="console.sign_in", resource=("api_key", principal.actor_id)
        )
        async with self._gateway.write() as session:
            await session.execute(delete(SessionRow).where(SessionRow.expires_at < now()))
            session.add(
                SessionRow(digest=_derived(token, "id").hex(), sealed_key=sealed, expires_at=now() + LIFETIME)
            )
        return token

    async def principal(self, token: str, source_ip: str) -> Principal:
        async with self._gateway.read() as session:
            row = await session.get(SessionRow, _derived(token, "id").hex())
        if row is None or row.expires_at <= now():
            raise Unauthenticated("Sign in first.", code="no_session")
        nonce, sealed = row.sealed_key[:_NONCE_BYTES], row.sealed_key[_NONCE_BYTES:]
        key = AESGCM(_derived(token, "seal")).decrypt(nonce, sealed, None).decode()
        return await self._gateway.use(Authenticator).authenticate(key, source_ip)

    async def close(self, token: str) -> None:
        async with self._gateway.write() as session:
            await session.execute(delete(SessionRow).where(SessionRow.digest == _derived(token, "id").hex()))
