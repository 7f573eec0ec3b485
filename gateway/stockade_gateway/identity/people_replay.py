"""After a restore every session ends, people's keys wait for their provider's word, and leavers stay out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import update

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import REASON, Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import revoke_keys, unended
from stockade_gateway.identity.events import KeyRevoked
from stockade_gateway.identity.people import People, new_person
from stockade_gateway.identity.tables import KeyRow, PersonRow


@dataclass
class PeopleReplay(Replayer):
    _store: Store
    _people: People
    _owned: dict[str, tuple[Principal, str]] = field(default_factory=dict)

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "person.suspended": self._suspended,
            "person.removed": self._removed,
            "person.readmitted": self._readmitted,
            "key.created": self._note_key,
            "key.revoked": self._note_key,
        }

    async def begin(self) -> None:
        async with self._store.change() as change:
            await revoke_keys(change, KeyRow.is_session & unended(), REASON)
            owned = update(KeyRow).where(KeyRow.person_id.is_not(None))
            await change.execute(owned.values(vouched_until=change.now))

    async def finish(self) -> list[Lost]:
        """A key that the backup lacks would seem, in the log, to outlive its owner's removal."""
        async with self._store.change() as change:
            for key_id, (system, name) in self._owned.items():
                if not await change.get(KeyRow, key_id):
                    change.record(KeyRevoked(key_id, name=name), reason=REASON, by=system)
        return []

    async def _note_key(self, system: Principal, event: Logged) -> bool:
        if event["details"].get("person_id") or event["details"].get("operator_id"):
            self._owned[event["resource"]["id"]] = (system, event["details"]["name"])
        else:
            self._owned.pop(event["resource"]["id"], None)
        return False

    async def _suspended(self, system: Principal, event: Logged) -> bool:
        async with self._store.change(system) as change:
            person = await change.get(PersonRow, event["resource"]["id"])
            if not person or person.suspended_at or person.signed_in_at > occurred_at(event):
                return False
            person.suspended_at = occurred_at(event)
        return True

    async def _removed(self, system: Principal, event: Logged) -> bool:
        """Someone who came and went since the backup gets a row, so that they stay blocked."""
        at, details = occurred_at(event), event["details"]
        async with self._store.change(system) as change:
            person = await self._people.known_as(change, details["issuer"], details["subject"])
            if person is None:
                person = new_person(
                    change, event["resource"]["id"], details["issuer"], details["subject"], details["name"]
                )
                change.add(person)
                person.signed_in_at = person.confirmed_at = at
            elif person.signed_in_at > at:
                return False
            changed = not person.removed_at or person.blocked != details["blocked"]
            person.removed_at, person.blocked = person.removed_at or at, details["blocked"]
            await _end_keys(change, person.id)
        return changed

    async def _readmitted(self, _: Principal, event: Logged) -> bool:
        blocked = update(PersonRow).filter_by(id=event["resource"]["id"], blocked=True)
        async with self._store.change() as change:
            return bool(await change.scalar(blocked.values(blocked=False).returning(PersonRow.id)))


async def _end_keys(change: Change, person_id: str) -> None:
    usable = update(KeyRow).filter_by(person_id=person_id, revoked_at=None)
    await change.execute(usable.values(revoked_at=change.now))
