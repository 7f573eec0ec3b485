"""Finds those whom a grant can name."""

from sqlalchemy import or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.identity.tables import KeyRow, PersonRow


async def keys_named(session: AsyncSession, org_id: str, text: str) -> dict[str, str]:
    """By id, prefix or name, of those that are not revoked."""
    keys = select(KeyRow).filter_by(org_id=org_id, operator_id=None, revoked_at=None, is_session=False)
    named = or_(KeyRow.id == text, KeyRow.prefix == text, KeyRow.name == text)
    return {key.id: key.name for key in await session.scalars(keys.where(named))}


async def people_named(session: AsyncSession, org_id: str, text: str) -> dict[str, str]:
    """By id or name, of those who have signed in and have not been removed."""
    people = select(PersonRow).filter_by(org_id=org_id, removed_at=None)
    named = or_(PersonRow.id == text, PersonRow.name == text)
    return {person.id: person.name for person in await session.scalars(people.where(named))}
