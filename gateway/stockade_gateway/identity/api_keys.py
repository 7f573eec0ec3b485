"""An org's API keys: stored as a hash, shown once."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, or_, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.events import KeyCreated, KeyRevoked
from stockade_gateway.identity.model import KeyInfo
from stockade_gateway.identity.tables import KeyRow, OrgRow
from stockade_services import disk
from stockade_services.errors import Exhausted, InvalidArgument, NotFound
from stockade_services.ids import new_id

MAX_KEYS = 1000
MAX_NAME = 100
MAX_DAYS = 3650
# Older E2B SDKs refuse a key that does not begin with e2b_, so a key answers to both spellings.
_TOKEN = re.compile(r"(?:stk|e2b)_([0-9a-f]{48})")


@dataclass(frozen=True)
class MintedKey:
    row: KeyInfo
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


def add_key(change: Change, by: Principal, key: KeyInfo) -> None:
    change.add(key)
    created = KeyCreated(
        key.id,
        name=key.name,
        scopes=key.scopes,
        expires_at=key.expires_at,
        minted_by_operator=by.actor_type == "operator",
    )
    change.record(created, by=by)


async def revoke_keys(change: Change, which: ColumnElement[bool], reason: str = "") -> None:
    """Each is recorded in its own org's log. An operator's own key is in the platform's."""
    disk.make_room(urgent=True)
    usable = select(KeyRow, OrgRow.slug).outerjoin(OrgRow).where(which, KeyRow.revoked_at.is_(None))
    for key, slug in (await change.execute(usable.order_by(KeyRow.id).with_for_update(of=KeyRow))).all():
        key.revoked_at = change.now
        by = change.actor.in_org(key.org_id or "", slug or "")
        change.record(KeyRevoked(key.id, name=key.name), reason=reason, by=by)


@dataclass
class ApiKeys:
    """The keys of the principal's org."""

    _store: Store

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
        async with self._store.change(principal, lock=f"keys {principal.org_id}") as change:
            usable = select(func.count()).where(
                KeyRow.org_id == principal.org_id,
                KeyRow.revoked_at.is_(None),
                or_(KeyRow.expires_at.is_(None), KeyRow.expires_at > now()),
            )
            if (await change.execute(usable)).scalar_one() >= MAX_KEYS:
                raise Exhausted(f"An org can have {MAX_KEYS} usable keys. Revoke one first.")
            add_key(change, principal, key.row)
        return key

    async def get(self, key_id: str) -> KeyInfo | None:
        """Whoever owns it. For the gateway's own work only."""
        return await self._store.look_up(lambda session: session.get(KeyRow, key_id))

    async def find(self, principal: Principal) -> Sequence[KeyInfo]:
        """Break-glass keys are among them, so that the org can see and revoke those too."""
        query = select(KeyRow).where(KeyRow.org_id == principal.org_id).order_by(KeyRow.created_at, KeyRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def revoke(self, principal: Principal, id_or_prefix: str, reason: str = "") -> None:
        named = (KeyRow.org_id == principal.org_id) & or_(
            KeyRow.id == id_or_prefix, KeyRow.prefix == id_or_prefix
        )
        async with self._store.change(principal) as change:
            key_id = await change.scalar(select(KeyRow.id).where(named))
            if key_id is None:
                raise NotFound("This org has no key with that id or prefix.", code="key_not_found")
            await revoke_keys(change, KeyRow.id == key_id, reason)
