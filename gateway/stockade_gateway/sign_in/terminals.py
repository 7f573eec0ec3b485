"""Hands a session to the terminal that asked for it, by a code that the person copies from any browser.

The terminal puts a challenge in the address that it prints. The code opens the session only together with
that challenge's secret, so whoever sees the code gains nothing, and nor does someone who sent the address.
"""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.sign_in.oidc import challenge_of
from stockade_gateway.sign_in.tables import CodeRow
from stockade_services.keys import seal, unseal

LIFETIME = timedelta(minutes=5)


def _derived(purpose: str, code: str, challenge: str) -> bytes:
    return hashlib.sha256(f"{purpose} {challenge} {code}".encode()).digest()


@dataclass
class Terminals:
    _store: Store
    _authenticator: Authenticator

    async def offer(self, key: str, challenge: str) -> str:
        """Returns the code."""
        code = secrets.token_hex(16)
        async with self._store.change() as change:
            await change.execute(delete(CodeRow).where(CodeRow.expires_at < change.now))
            row = CodeRow(
                digest=_derived("id", code, challenge).hex(),
                sealed_key=seal(_derived("seal", code, challenge), key.encode(), "session"),
                expires_at=change.now + LIFETIME,
            )
            change.add(row)
        return code

    async def collect(self, code: str, verifier: str, source_ip: str) -> str:
        """The session's key, once."""
        code, challenge = code.strip().lower(), challenge_of(verifier)
        digest, sealed = _derived("id", code, challenge).hex(), None
        if await self._store.look_up(lambda session: session.get(CodeRow, digest)):
            async with self._store.change() as change:
                waiting = delete(CodeRow).where(CodeRow.digest == digest, CodeRow.expires_at > change.now)
                sealed = await change.scalar(waiting.returning(CodeRow.sealed_key))
        if sealed is None:
            message = "This code is wrong, used, or over 5 minutes old. Run `stockade login` again."
            await self._authenticator.refuse(Principal(source_ip=source_ip), "invalid_code", message)
        return unseal(_derived("seal", code, challenge), sealed, "session").decode()
