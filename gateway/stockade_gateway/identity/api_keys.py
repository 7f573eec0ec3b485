"""An org's API keys: stored as a hash, shown once."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import func, or_, select

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.principal import Principal, Scope
from stockade_gateway.identity.tables import KeyRow
from stockade_gateway.tables import now
from stockade_services.errors import Exhausted, InvalidArgument, NotFound
from stockade_services.ids import new_id

MAX_KEYS = 1000
MAX_NAME = 100
MAX_DAYS = 3650
# Older E2B SDKs refuse a key that does not begin with e2b_, so a key answers to both spellings.
_TOKEN = re.compile(r"(?:stk|e2b)_([0-9a-f]{48})")


@dataclass(frozen=True)
class MintedKey:
    row: KeyRow
    token: str = field(repr=False)


def digest_of(token: str) -> str | None:
    """A plain hash is enough: a key is 192 random bits, not a password."""
    match = _TOKEN.fullmatch(token.strip())
    return hashlib.sha256(match[1].encode()).hexdigest() if match else None


def mint(
    by: Principal,
    name: str,
    scopes: Iterable[Scope] = (),
    *,
    org_id: str | None = None,
    operator_id: str | None = None,
    expires_at: datetime | None = None,
) -> MintedKey:
    token = f"stk_{secrets.token_hex(24)}"
    row = KeyRow(
        id=new_id("key_"),
        org_id=org_id,
        operator_id=operator_id,
        name=name,
        prefix=token[:14],
        digest=digest_of(token),
        scopes=sorted({scope.value for scope in scopes}),
        created_by=f"{by.actor_type}:{by.subject}",
        created_at=now(),
        expires_at=expires_at,
    )
    return MintedKey(row, token)


class ApiKeys:
    """The keys of the principal's org."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def create(
        self, principal: Principal, name: str, scopes: Sequence[Scope], expires_in_days: float | None = None
    ) -> MintedKey:
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise InvalidArgument(f"A key's name is 1 to {MAX_NAME} printable characters.")
        if not scopes:
            raise InvalidArgument(f"Give the key at least one of the scopes {', '.join(Scope)}.")
        if expires_in_days is not None and not 0 < expires_in_days <= MAX_DAYS:
            raise InvalidArgument(f"expires_in_days must be above 0 and at most {MAX_DAYS}.")
        expires_at = now() + timedelta(days=expires_in_days) if expires_in_days else None
        key = mint(principal, name, scopes, org_id=principal.org_id, expires_at=expires_at)
        async with self._gateway.write(lock=f"keys {principal.org_id}") as session:
            usable = select(func.count()).where(
                KeyRow.org_id == principal.org_id,
                KeyRow.revoked_at.is_(None),
                or_(KeyRow.expires_at.is_(None), KeyRow.expires_at > now()),
            )
            if (await session.execute(usable)).scalar_one() >= MAX_KEYS:
                raise Exhausted(f"An org can have {MAX_KEYS} usable keys. Revoke one first.")
            session.add(key.row)
        await self.announce(principal, key.row)
        return key

    async def announce(self, principal: Principal, key: KeyRow) -> None:
        """Call this before the key is shown, so that no key works without a record."""
        details = {
            "name": key.name,
            "scopes": key.scopes,
            "expires_at": key.expires_at and key.expires_at.isoformat(),
            "minted_by_operator": principal.actor_type == "operator",
        }
        await self._gateway.post(principal, "key.created", resource=("api_key", key.id), details=details)

    async def find(self, principal: Principal) -> Sequence[KeyRow]:
        """Break-glass keys are among them, so that the org can see and revoke those too."""
        query = select(KeyRow).where(KeyRow.org_id == principal.org_id).order_by(KeyRow.created_at, KeyRow.id)
        async with self._gateway.read() as session:
            return (await session.scalars(query)).all()

    async def revoke(self, principal: Principal, id_or_prefix: str, reason: str = "") -> None:
        query = select(KeyRow).where(
            KeyRow.org_id == principal.org_id, or_(KeyRow.id == id_or_prefix, KeyRow.prefix == id_or_prefix)
        )
        async with self._gateway.write() as session:
            key = await session.scalar(query.with_for_update())
            if key is None:
                raise NotFound("This org has no key with that id or prefix.", code="key_not_found")
            if key.revoked_at:
                return
            key.revoked_at = now()
        await self._gateway.post(
            principal, "key.revoked", resource=("api_key", key.id), reason=reason, details={"name": key.name}
        )
