"""Ending an operator's or a person's access, and with it every key that they stand behind or own."""

from sqlalchemy import select

from stockade_gateway.core.change import Change
from stockade_gateway.identity.api_keys import keys_of, revoke_keys, unended
from stockade_gateway.identity.events import OperatorRemoved, PersonRemoved
from stockade_gateway.identity.model import PersonInfo
from stockade_gateway.identity.tables import KeyRow, OperatorRow, PersonRow


async def remove_operator(change: Change, operator: OperatorRow, *, blocked: bool, reason: str = "") -> None:
    operator.removed_at = change.now
    change.record(OperatorRemoved(operator.id, name=operator.name), reason=reason)
    await change.flush()  # This takes the row's lock, for which the making of a key waits.
    await revoke_keys(change, keys_of(operator.id), "operator_removed")
    if person := await change.scalar(select(PersonRow).filter_by(operator_id=operator.id)):
        await _remove(change, person, blocked, reason)


async def remove_person(change: Change, person: PersonInfo, *, blocked: bool, reason: str = "") -> None:
    if person.operator_id and not person.removed_at:
        operator = await change.get_one(OperatorRow, person.operator_id)
        await remove_operator(change, operator, blocked=blocked, reason=reason)
    else:
        await _remove(change, person, blocked, reason)


async def _remove(change: Change, person: PersonInfo, blocked: bool, reason: str) -> None:
    person.removed_at, person.blocked = change.now, blocked
    removed = PersonRemoved(
        person.id, name=person.name, issuer=person.issuer, subject=person.subject, blocked=blocked
    )
    change.record(removed, reason=reason)
    await change.flush()
    await revoke_keys(change, (KeyRow.person_id == person.id) & unended(), "owner_removed")
