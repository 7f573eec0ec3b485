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
from stockade_gateway.core.principal import Authentication, Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.people import People
from stockade_gateway.sign_in.providers import Providers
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
    _people: People
    _providers: Providers

    async def open(self, key: str, source_ip: str, earlier: str) -> str:
        """Returns the cookie's value. The session of the browser's `earlier` cookie ends."""
        principal = await self._authenticator.authenticate(key, source_ip)
        if principal.authentication != Authentication.SECOND_FACTOR:
            policy = await self._providers.policy(principal.org_id)
            if policy and policy.second_factor:
                message = "Signing in here takes a second factor. Use single sign-on in place of a key."
                await self._authenticator.refuse(principal, "second_factor_required", message)
        token, nonce = secrets.token_urlsafe(32), secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + AESGCM(_derived(token, "seal")).encrypt(nonce, key.encode(), None)
        await self.close(earlier, source_ip, keep=principal.session_id)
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

    async def close(self, token: str, source_ip: str, *, keep: str | None = None) -> None:
        """It works also when the key has been revoked, or the org is over its rate.

        A key that a sign-in gave ends too, unless it is `keep`.
        """
        if row := await self._row(token):
            principal = await self._authenticator.holder_of(_key_in(row, token), source_ip)
            async with self._store.change(principal) as change:
                if await change.scalar(
                    delete(SessionRow).filter_by(digest=row.digest).returning(SessionRow.digest)
                ):
                    change.record(SignedOut(principal.actor_id))
                    if principal.session_id != keep:
                        await self._people.end_session(change, principal)

    async def _row(self, token: str) -> SessionRow | None:
        return await self._store.look_up(lambda session: session.get(SessionRow, _derived(token, "id").hex()))
