"""Turns what people write, such as `key:ci` or `app:shop`, into what a grant stores."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncSession

from stockade_gateway.grants.rows import EVERYONE
from stockade_services.errors import Conflict, InvalidArgument, NotFound

Finder = Callable[[AsyncSession, str, str], Awaitable[Mapping[str, str]]]
"""Given an org's id and a name or id, it returns the names of what matches, by id."""


@dataclass
class Directory:
    _resources: Mapping[str, Finder]
    _grantees: Mapping[str, Finder]

    async def resource(self, session: AsyncSession, org_id: str, text: str) -> str:
        return (await _one(session, org_id, text, self._resources, "A resource is"))[0]

    async def grantee(self, session: AsyncSession, org_id: str, text: str) -> tuple[str, str]:
        """As it is stored, and its name."""
        if text == EVERYONE:
            return EVERYONE, EVERYONE
        return await _one(session, org_id, text, self._grantees, f"A grantee is {EVERYONE}, or")

    async def exists(self, session: AsyncSession, org_id: str, resource: str) -> bool:
        kind, _, wanted = resource.partition(":")
        return wanted in await self._resources[kind](session, org_id, wanted)


async def _one(
    session: AsyncSession, org_id: str, text: str, finders: Mapping[str, Finder], opening: str
) -> tuple[str, str]:
    kind, _, wanted = text.partition(":")
    if kind not in finders or not wanted or not wanted.isprintable():
        forms = ", ".join(f"{one}:" for one in finders)
        raise InvalidArgument(f"{opening} one of {forms} with its name or id, and not {text[:80]!r}.")
    found = await finders[kind](session, org_id, wanted)
    if not found:
        raise NotFound(f"This org has no {kind} {wanted[:80]!r}.", code=f"{kind}_not_found")
    if wanted not in found:  # A name must not stand in for another's id.
        if len(found) > 1:
            ids = ", ".join(sorted(found)[:10])
            raise Conflict(f"Several have the name {wanted!r}. Give one's id: {ids}.", code="ambiguous_name")
        (wanted,) = found
    return f"{kind}:{wanted}", found[wanted]
