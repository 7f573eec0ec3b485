"""People, whom an identity provider vouches for. Their keys work for as long as it does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, func, or_, select, update

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Authentication, Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import OWNED_KEY_GRACE, MintedKey, add_key, mint, revoke_keys, unended
from stockade_gateway.identity.events import (
    OperatorCreated,
    PersonChanged,
    PersonReadmitted,
    PersonSignedIn,
    PersonSuspended,
)
from stockade_gateway.identity.model import PersonInfo
from stockade_gateway.identity.removal import remove_person
from stockade_gateway.identity.tables import KeyRow, OperatorRow, PersonRow
from stockade_services.errors import Conflict, Exhausted, NotFound, PermissionDenied
from stockade_services.ids import new_id

MAX_PEOPLE = 10_000
MAX_SESSIONS = 50
"""Of one person. One more ends the oldest."""
SESSION_GRACE = timedelta(minutes=15)
"""How long a session outlasts the provider's last word."""


def people_lock(org_id: str) -> str:
    """Held by each change to an org's people or its provider, or to the operators'."""
    return f"people of {org_id}" if org_id else "operators"


@dataclass(frozen=True)
class Vouched:
    """What a provider said of someone as they signed in."""

    issuer: str
    subject: str
    name: str
    scopes: frozenset[Scope]
    second_factor: bool
    amr: list[str]
    acr: str | None


def _keys(person: PersonInfo) -> ColumnElement[bool]:
    return (KeyRow.person_id == person.id) & unended()


@dataclass
class People:
    """A method that is given a change needs it to hold `people_lock`, and to have an actor in that org."""

    _store: Store

    async def all(self, org_id: str) -> Sequence[PersonInfo]:
        query = select(PersonRow).filter_by(org_id=org_id).order_by(PersonRow.created_at, PersonRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def get(self, person_id: str, change: Change | None = None) -> PersonInfo | None:
        if change:
            return await change.get(PersonRow, person_id)
        return await self._store.look_up(lambda session: session.get(PersonRow, person_id))

    async def known_as(self, change: Change, issuer: str, subject: str) -> PersonInfo | None:
        """Never by name, which a provider may give to someone else."""
        query = select(PersonRow).filter_by(org_id=change.actor.org_id, issuer=issuer, subject=subject)
        return await change.scalar(query)

    async def sign_in(
        self, change: Change, who: Vouched, lifetime: timedelta, *, is_checked: bool
    ) -> tuple[PersonInfo, MintedKey]:
        """`is_checked` says whether the provider can be asked again while the session lasts."""
        person = await self.known_as(change, who.issuer, who.subject) or await self._add(change, who)
        if person.blocked:
            raise PermissionDenied(
                "You were removed here. An admin can let you back with `stockade person readmit`.",
                code="person_removed",
            )
        if not person.org_id and (person.removed_at or not person.operator_id):
            person.operator_id = await _add_operator(change, who.name, person.id)
        person.name, person.second_factor, person.signed_in_at = who.name, who.second_factor, change.now
        person.suspended_at = person.removed_at = None
        await self.confirm(change, person, who.scopes, recorded=True)
        method = Authentication.SECOND_FACTOR if who.second_factor else Authentication.OIDC
        by = replace(change.actor, subject=who.name, person_id=person.id, person=who.name)
        by = replace(by, actor_type="person", actor_id=person.id, authentication=method)
        key = mint(
            by,
            who.name,
            who.scopes,
            org_id=person.org_id or None,
            operator_id=person.operator_id,
            expires_at=change.now + lifetime,
            is_session=True,
        )
        key.row.authentication = method
        key.row.vouched_until = change.now + (SESSION_GRACE if is_checked else lifetime)
        newest = select(KeyRow.id).where(_keys(person), KeyRow.is_session).order_by(KeyRow.created_at.desc())
        if surplus := (await change.scalars(newest.offset(MAX_SESSIONS - 1))).all():
            await revoke_keys(change, KeyRow.id.in_(surplus), "too_many_sessions")
        signed_in = PersonSignedIn(
            person.id,
            name=who.name,
            issuer=who.issuer,
            scopes=person.scopes,
            operator_id=person.operator_id,
            second_factor=who.second_factor,
            amr=who.amr,
            acr=who.acr,
            key_id=key.row.id,
        )
        change.record(signed_in, by=by)
        await add_key(change, by, key.row, "session")
        return person, key

    async def confirm(
        self, change: Change, person: PersonInfo, scopes: frozenset[Scope], *, recorded: bool = False
    ) -> bool:
        """The provider vouches for them, with these scopes. Returns whether they have any key or session."""
        granted = sorted(map(str, scopes))
        if granted != person.scopes and not recorded:
            change.record(
                PersonChanged(person.id, name=person.name, scopes=granted, previous_scopes=person.scopes)
            )
        person.scopes, person.confirmed_at = granted, change.now
        await change.flush()
        keys = (await change.scalars(select(KeyRow).where(_keys(person)))).all()
        for key in keys:
            # An admin makes keys of any scope, and so does an operator.
            may_make = not person.org_id or (Scope.ADMIN in scopes and not key.is_session)
            within = may_make or set(key.scopes) <= scopes
            if not key.is_session:
                key.vouched_until = change.now + OWNED_KEY_GRACE if within else change.now
            elif not within:
                await revoke_keys(change, KeyRow.id == key.id, "groups_changed")
            elif key.vouched_until and key.vouched_until > change.now:
                key.vouched_until = max(key.vouched_until, change.now + SESSION_GRACE)
        return bool(keys)

    async def suspend(self, change: Change, person: PersonInfo, reason: str) -> None:
        """Their sessions end, and their keys stop until they sign in again."""
        if person.suspended_at or person.removed_at:
            return
        person.suspended_at = change.now
        change.record(PersonSuspended(person.id, name=person.name), reason=reason)
        await change.flush()
        await revoke_keys(change, _keys(person) & KeyRow.is_session, "owner_suspended")
        await change.execute(update(KeyRow).where(_keys(person)).values(vouched_until=change.now))

    async def suspend_all(self, change: Change, reason: str) -> None:
        for person in (await change.scalars(select(PersonRow).filter_by(org_id=change.actor.org_id))).all():
            await self.suspend(change, person, reason)

    async def end_all_sessions(self, change: Change, reason: str) -> None:
        members = select(PersonRow.id).filter_by(org_id=change.actor.org_id)
        await revoke_keys(change, KeyRow.person_id.in_(members) & KeyRow.is_session & unended(), reason)

    async def end_session(self, change: Change, principal: Principal) -> None:
        """It needs no lock, and leaves a key that no sign-in or token gave."""
        if principal.session_id:
            await revoke_keys(change, KeyRow.id == principal.session_id, "signed_out")

    async def sign_out(self, principal: Principal) -> None:
        if not principal.session_id:
            raise Conflict("This is an API key, not a session. Revoke it instead.", code="not_a_session")
        async with self._store.change(principal) as change:
            await self.end_session(change, principal)

    async def remove(self, admin: Principal, id_or_name: str) -> None:
        """Every key that they own ends, and they cannot sign in until they are readmitted."""
        async with self._store.change(admin, lock=people_lock(admin.org_id)) as change:
            person = await _named(change, id_or_name)
            others = select(OperatorRow.id).where(OperatorRow.id != person.operator_id)
            if person.operator_id and not await change.scalar(others.filter_by(removed_at=None).limit(1)):
                raise Conflict("This is the last operator. Add another first.", code="last_operator")
            if not person.blocked:
                await remove_person(change, person, blocked=True)

    async def readmit(self, admin: Principal, id_or_name: str) -> None:
        """They may sign in again. Their keys stay revoked."""
        async with self._store.change(admin, lock=people_lock(admin.org_id)) as change:
            person = await _named(change, id_or_name)
            if person.blocked:
                person.blocked = False
                change.record(PersonReadmitted(person.id, name=person.name))

    async def forget_org(self, change: Change, org_id: str) -> None:
        await change.execute(delete(PersonRow).filter_by(org_id=org_id))

    async def _add(self, change: Change, who: Vouched) -> PersonInfo:
        org_id = change.actor.org_id
        present = select(func.count()).where(PersonRow.org_id == org_id, PersonRow.removed_at.is_(None))
        if (await change.execute(present)).scalar_one() >= MAX_PEOPLE:
            raise Exhausted(f"An org can have {MAX_PEOPLE:,} people. Ask an admin to remove some.")
        person = new_person(change, new_id("usr_"), who.issuer, who.subject, who.name)
        change.add(person)
        return person


def new_person(change: Change, person_id: str, issuer: str, subject: str, name: str) -> PersonRow:
    return PersonRow(
        id=person_id,
        org_id=change.actor.org_id,
        issuer=issuer,
        subject=subject,
        name=name,
        scopes=[],
        second_factor=False,
        created_at=change.now,
        signed_in_at=change.now,
        confirmed_at=change.now,
        blocked=False,
    )


async def _add_operator(change: Change, name: str, person_id: str) -> str:
    """An operator's name is never reused, so a second holder of one gets a suffix."""
    operator = OperatorRow(id=new_id("op_"), name=name, created_at=change.now)
    if await change.scalar(select(OperatorRow.id).filter_by(name=name)):
        operator.name = f"{name}+{operator.id[-6:]}"
    change.add(operator)
    await change.flush()
    created = OperatorCreated(operator.id, name=operator.name, person_id=person_id)
    change.record(created, reason="signed_in", by=Principal.system())
    return operator.id


async def _named(change: Change, id_or_name: str) -> PersonInfo:
    named = or_(PersonRow.id == id_or_name, PersonRow.name == id_or_name)
    found = (await change.scalars(select(PersonRow).filter_by(org_id=change.actor.org_id).where(named))).all()
    if not found:
        raise NotFound("There is no such person. `stockade person ls` shows them.", code="person_not_found")
    if len(found) > 1:
        ids = ", ".join(person.id for person in found[:10])
        raise Conflict(f"Several people have that name. Give one of their ids: {ids}.", code="ambiguous_name")
    return found[0]
