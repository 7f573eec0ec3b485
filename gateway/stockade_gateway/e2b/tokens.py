"""The tokens that E2B's SDKs send in place of an API key.

A token is an HMAC, under a key of the org's, of its purpose, one resource, and the API key that
asked for it. It acts as that API key, so it is recorded as that key and ends when that key does.
"""

import base64
import hashlib
import hmac
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from sqlalchemy import select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.e2b.events import TokenIssued
from stockade_gateway.e2b.tables import GrantRow
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.keyring import Keyring
from stockade_services.errors import Exhausted, StockadeError, Unauthenticated

_KEY_OWNER = "e2b-tokens"
_KEY_CACHE_SECONDS = 300
_WRONG_SIGNATURES_A_SECOND = 10


class Purpose(StrEnum):
    ACCESS = "access"
    """Commands, files and code."""
    TRAFFIC = "traffic"
    """The sandbox's ports, and its list of code contexts."""
    HOST_NAME = "host-name"
    """The sandbox's ports, as a label in their host names."""
    VOLUME = "volume"
    UPLOAD = "upload"


@dataclass
class Tokens:
    _store: Store
    _keyring: Keyring
    _orgs: Orgs
    _authenticator: Authenticator
    _secrets: dict[str, tuple[float, bytes]] = field(default_factory=dict)
    _wrong_signatures: Counter[str] = field(default_factory=Counter)
    _second: int = 0

    async def issue(self, principal: Principal, kind: str, resource_id: str) -> Callable[[Purpose], str]:
        """The caller has checked that the resource is the principal's."""
        tokens = await self.of(principal, resource_id)
        async with self._store.change(principal) as change:
            await grant(change, kind, resource_id)
        return tokens

    async def of(self, principal: Principal, resource_id: str) -> Callable[[Purpose], str]:
        """They open nothing without a `grant`."""
        return partial(_token, await self._secret(principal.org_id), resource_id, principal.actor_id)

    async def holder(
        self, resource_id: str, purpose: Purpose, token: str, source_ip: str
    ) -> Principal | None:
        """None for a wrong token and for an unknown resource alike."""
        grants = await self._grants(resource_id=resource_id)
        for row in grants:
            if hmac.compare_digest((await self._expected(row, purpose)).encode(), token.encode()):
                return await self._principal(row, source_ip)
        org = await self._orgs.system(grants[0].org_id if grants else "")
        with suppress(Unauthenticated):
            stranger = Principal(org.org_id, org.org_slug, source_ip=source_ip)
            await self._authenticator.refuse(stranger, "invalid_token", "The token is wrong.")
        return None

    async def signer(
        self, signature: str, signed: Callable[[str], str], source_ip: str
    ) -> tuple[Principal, str]:
        """Who signed a URL, and for which sandbox. The URL does not say, so each grant is tried."""
        self._hold_back(source_ip)
        for row in await self._grants():
            with suppress(StockadeError):  # One org's disabled key must not stop the others' URLs.
                token = await self._expected(row, Purpose.ACCESS)
                digest = base64.b64encode(hashlib.sha256(signed(token).encode()).digest()).rstrip(b"=")
                if hmac.compare_digest(b"v1_" + digest, signature.encode()):
                    break
        else:
            self._wrong_signatures[source_ip] += 1
            await self._authenticator.refuse(
                Principal(source_ip=source_ip), "invalid_signature", "invalid signature"
            )
        return await self._principal(row, source_ip), row.resource_id

    async def _grants(self, **equal: str) -> Sequence[GrantRow]:
        async with self._store.read() as session:
            return (await session.scalars(select(GrantRow).filter_by(**equal))).all()

    async def _expected(self, row: GrantRow, purpose: Purpose) -> str:
        return _token(await self._secret(row.org_id), row.resource_id, row.key_id, purpose)

    def _hold_back(self, source_ip: str) -> None:
        if self._second != (second := int(time.monotonic())):
            self._second, self._wrong_signatures = second, Counter()
        if self._wrong_signatures[source_ip] >= _WRONG_SIGNATURES_A_SECOND:
            raise Exhausted(
                "Too many wrong signatures came from this address.", code="rate_limited", retry_after=1
            )

    async def _principal(self, row: GrantRow, source_ip: str) -> Principal:
        principal = await self._authenticator.authenticate_key_id(row.key_id, source_ip)
        return await self._authenticator.authorize(principal, Scope.SANDBOXES)

    async def _secret(self, org_id: str) -> bytes:
        if self._secrets.get(org_id, (0, b""))[0] <= time.monotonic():
            secret = await self._keyring.create(org_id, _KEY_OWNER)
            self._secrets = {org: held for org, held in self._secrets.items() if held[0] > time.monotonic()}
            self._secrets[org_id] = time.monotonic() + _KEY_CACHE_SECONDS, secret
        return self._secrets[org_id][1]


async def grant(change: Change, kind: str, resource_id: str) -> None:
    """Makes the actor's tokens for a resource valid. Only the first time is a change."""
    row = {"resource_id": resource_id, "key_id": change.actor.actor_id, "org_id": change.actor.org_id}
    if await change.scalar(
        change.upsert(GrantRow).values(row).on_conflict_do_nothing().returning(GrantRow.key_id)
    ):
        change.record(TokenIssued(resource_id, about=kind))


def _token(secret: bytes, resource_id: str, key_id: str, purpose: Purpose) -> str:
    """Lowercase letters and digits, so that it fits a host name."""
    return hmac.digest(secret, f"{purpose} {resource_id} {key_id}".encode(), "sha256")[:20].hex()
