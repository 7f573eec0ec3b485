"""An org's API keys: stored as a hash, shown once."""

import hashlib
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, func, or_, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Authentication, Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.events import KeyClaimed, KeyCreated, KeyRevoked
from stockade_gateway.identity.model import KeyInfo
from stockade_gateway.identity.tables import KeyRow, OperatorRow, OrgRow, PersonRow
from stockade_services import disk
from stockade_services.errors import (
    Conflict,
    Exhausted,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Unauthenticated,
)
from stockade_services.ids import new_id

MAX_KEYS = 1000
MAX_NAME = 100
MAX_DAYS = 3650
OWNED_KEY_GRACE = timedelta(hours=24)
"""How long a person's keys outlast the provider's last word, so that an outage of it stops no program."""
SESSIONS_KEPT = timedelta(days=7)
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
    is_session: bool = False,
) -> MintedKey:
    token = f"stk_{secrets.token_hex(24)}"
    row = KeyRow(
        id=new_id("ses_" if is_session else "key_"),
        is_session=is_session,
        org_id=org_id,
        operator_id=operator_id,
        backer_id=None if operator_id else by.actor_id if by.is_operator else by.backer_id,
        name=name,
        prefix=token[:14],
        digest=digest_of(token),
        scopes=sorted({scope.value for scope in scopes}),
        created_by=f"{by.actor_type}:{by.subject}",
        created_at=now(),
        expires_at=expires_at,
        person_id=by.person_id,
        authentication=Authentication.API_KEY if by.person_id else None,
    )
    return MintedKey(row, token)


async def bind_to_owner(change: Change, key: KeyInfo) -> None:
    """The row's lock keeps a new key from slipping past its owner's suspension or removal."""
    if key.person_id and not key.is_session:
        owner = await change.get_one(PersonRow, key.person_id, with_for_update=True)
        if owner.removed_at or owner.suspended_at:
            raise Unauthenticated("This key's owner has to sign in again.", code="owner_suspended")
        key.vouched_until = owner.confirmed_at + OWNED_KEY_GRACE


async def add_key(change: Change, by: Principal, key: KeyInfo, reason: str = "") -> None:
    await bind_to_owner(change, key)
    change.add(key)
    created = KeyCreated(
        key.id,
        name=key.name,
        scopes=key.scopes,
        expires_at=key.expires_at,
        minted_by_operator=by.actor_type == "operator",
        operator_id=key.backer_id,
        person_id=key.person_id,
        workload_id=key.workload_id,
    )
    change.record(created, reason=reason, by=by)


async def revoke_keys(change: Change, which: ColumnElement[bool], reason: str = "") -> None:
    """Each is recorded in its own org's log. An operator's own key is in the platform's."""
    disk.make_room(urgent=True)
    usable = select(KeyRow, OrgRow.slug).outerjoin(OrgRow).where(which, KeyRow.revoked_at.is_(None))
    for key, slug in (await change.execute(usable.order_by(KeyRow.id).with_for_update(of=KeyRow))).all():
        key.revoked_at = change.now
        by = change.actor.in_org(key.org_id or "", slug or "")
        change.record(KeyRevoked(key.id, name=key.name), reason=reason, by=by)


def keys_of(operator_id: str) -> ColumnElement[bool]:
    return (KeyRow.operator_id == operator_id) | (KeyRow.backer_id == operator_id)


def _check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InvalidArgument(f"A key's name is 1 to {MAX_NAME} printable characters.")


def unended() -> ColumnElement[bool]:
    return KeyRow.revoked_at.is_(None) & or_(KeyRow.expires_at.is_(None), KeyRow.expires_at > now())


def _usable(org_id: str) -> ColumnElement[bool]:
    return (KeyRow.org_id == org_id) & unended()


async def _require_backer(change: Change, operator_id: str) -> None:
    """The row's lock keeps a new key from slipping past its operator's removal."""
    if (await change.get_one(OperatorRow, operator_id, with_for_update=True)).removed_at:
        raise Unauthenticated("The operator behind this key has been removed.", code="key_revoked")


async def _require_usable(change: Change, principal: Principal) -> None:
    """A claim may have ended the key since it was let in."""
    if principal.backer_id and (await change.get_one(KeyRow, principal.actor_id)).revoked_at:
        raise Unauthenticated("This API key has been revoked. Ask for a new one.", code="key_revoked")


@dataclass
class ApiKeys:
    """The keys of the principal's org."""

    _store: Store
    _on_claim: Callable[[Change, KeyInfo], Awaitable[None]]

    async def create(
        self, principal: Principal, name: str, scopes: Sequence[Scope], expires_in_days: float | None = None
    ) -> MintedKey:
        _check_name(name)
        if principal.workload_id:
            raise PermissionDenied(
                "A workload's key makes no keys, which would outlast it.", code="workload_not_allowed"
            )
        if not scopes:
            raise InvalidArgument(f"Give the key at least one of the scopes {', '.join(Scope)}.")
        if expires_in_days is not None and not 0 < expires_in_days <= MAX_DAYS:
            raise InvalidArgument(f"expires_in_days must be above 0 and at most {MAX_DAYS}.")
        expires_at = now() + timedelta(days=expires_in_days) if expires_in_days else None
        key = mint(principal, name, scopes, org_id=principal.org_id, expires_at=expires_at)
        async with self._store.change(principal, lock=f"keys {principal.org_id}") as change:
            await _require_usable(change, principal)
            if key.row.backer_id:
                await _require_backer(change, key.row.backer_id)
            usable = select(func.count()).where(_usable(principal.org_id), ~KeyRow.is_session)
            if (await change.execute(usable)).scalar_one() >= MAX_KEYS:
                raise Exhausted(f"An org can have {MAX_KEYS} usable keys. Revoke one first.")
            await add_key(change, principal, key.row)
        return key

    async def claim(self, principal: Principal, name: str) -> MintedKey:
        """Trade an operator's key for the org's own. Every key that an operator stands behind then ends."""
        _check_name(name)
        org_id = principal.org_id
        own = select(KeyRow).filter_by(org_id=org_id, operator_id=None, backer_id=None)
        async with self._store.change(principal, lock=f"keys {org_id}") as change:
            await _require_usable(change, principal)
            # Otherwise an operator could make a key for any org, and claim that.
            working = _usable(org_id) & or_(KeyRow.vouched_until.is_(None), KeyRow.vouched_until > now())
            if any(Scope.ADMIN in key.scopes for key in await change.scalars(own.where(working))):
                raise Conflict(
                    "This org has an admin key of its own, so there is nothing to claim. If that key is not "
                    "yours, `stockade audit events --event key.claimed` shows who claimed it.",
                    code="already_claimed",
                )
            again = await change.scalar(own.where(~KeyRow.created_by.startswith("api_key:")).limit(1))
            key = mint(principal, name, Scope, org_id=org_id)
            key.row.backer_id, key.row.created_by = None, f"claim:{principal.subject}"
            key.row.person_id = key.row.authentication = None
            await revoke_keys(change, (KeyRow.org_id == org_id) & KeyRow.backer_id.is_not(None), "claimed")
            await add_key(change, principal, key.row)
            change.record(KeyClaimed(key.row.id, again=again is not None))
            await self._on_claim(change, key.row)
        return key

    async def get(self, key_id: str) -> KeyInfo | None:
        """Whoever owns it. For the gateway's own work only."""
        return await self._store.look_up(lambda session: session.get(KeyRow, key_id))

    async def find(self, principal: Principal) -> Sequence[KeyInfo]:
        """Break-glass keys and open sessions are among them, so that the org can see and revoke those too."""
        listed = (KeyRow.org_id == principal.org_id) & (~KeyRow.is_session | unended())
        query = select(KeyRow).where(listed).order_by(KeyRow.created_at, KeyRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def prune_sessions(self) -> None:
        old = KeyRow.is_session & (KeyRow.expires_at < now() - SESSIONS_KEPT)
        async with self._store.change() as change:
            await change.execute(delete(KeyRow).where(old))

    async def revoke(self, principal: Principal, id_or_prefix: str, reason: str = "") -> None:
        named = (KeyRow.org_id == principal.org_id) & or_(
            KeyRow.id == id_or_prefix, KeyRow.prefix == id_or_prefix
        )
        async with self._store.change(principal) as change:
            key_id = await change.scalar(select(KeyRow.id).where(named))
            if key_id is None:
                raise NotFound("This org has no key with that id or prefix.", code="key_not_found")
            await revoke_keys(change, KeyRow.id == key_id, reason)
