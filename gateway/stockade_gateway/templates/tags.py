"""Tags: `NAME:TAG` means the approved generation that has the tag, and `NAME` means `NAME:default`.

A generation stays approved while it has a tag. One that is not approved takes its tags when it rolls out.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import select

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.change import Change
from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.templates.approvals import move
from stockade_gateway.templates.events import Tagged
from stockade_gateway.templates.model import DEFAULT_TAG, State
from stockade_gateway.templates.registry import Registry, registry_lock, require_control
from stockade_gateway.templates.tables import GenerationRow
from stockade_services.errors import Conflict, InvalidArgument

MAX_TAGS = 50
"""Of one generation."""
Tag = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$")]


class Offer(Body):
    """What a build's generation is to be called, and the largest sandbox that may start from it."""

    tags: list[Tag] = Field([DEFAULT_TAG], min_length=1, max_length=MAX_TAGS)
    max_cpu: int | None = Field(None, ge=1, le=1 << 20)
    max_memory_mb: int | None = Field(None, ge=1, le=1 << 28)


def set_tags(change: Change, row: GenerationRow, tags: Iterable[str]) -> None:
    if (wanted := sorted(set(tags))) != row.tags:
        row.was_default, row.tags = row.was_default or DEFAULT_TAG in row.tags, wanted
        change.record(Tagged.of(row, tags=wanted))


def take_tags(change: Change, row: GenerationRow, tags: Collection[str], why: str, method: str) -> None:
    """From an approved generation. If they are its last, it retires with the ones to return with."""
    if kept := set(row.tags).difference(tags):
        set_tags(change, row, kept)
        return
    if row.was_default or DEFAULT_TAG in row.tags:
        set_tags(change, row, [DEFAULT_TAG])
    move(change, change.actor, row, State.RETIRED, why, method)


async def give_tags(change: Change, row: GenerationRow, tags: Collection[str]) -> None:
    """To an approved generation. Hold `registry_lock`."""
    if len(wanted := {*row.tags, *tags}) > MAX_TAGS:
        raise InvalidArgument(f"A generation can have {MAX_TAGS} tags. Remove one first.")
    set_tags(change, row, wanted)
    if row.serving_since:  # Otherwise its rollout takes them.
        for other in await _approved(change, row.org_id, row.template):
            if other is not row and other.serving_since:
                take_tags(change, other, tags, f"{row.id} replaced it.", "superseded")


async def _approved(change: Change, org_id: str, template: str) -> list[GenerationRow]:
    query = select(GenerationRow).filter_by(org_id=org_id, template=template, state=State.APPROVED)
    return list(await change.scalars(query))


@dataclass
class Tags:
    _store: Store
    _registry: Registry

    async def assign(
        self, principal: Principal, reference: str, tags: list[str], *also: Event
    ) -> GenerationRow:
        """Moves them to the generation that the reference means, which must be approved."""
        tags, found = Offer.parse(tags=tags).tags, await self._registry.resolve(principal, reference)
        _require_own(principal, found)
        async with self._store.change(principal, lock=registry_lock(found.org_id)) as change:
            row = await change.get_one(GenerationRow, found.id)
            if row.state != State.APPROVED:
                raise Conflict(f"Generation {row.id} has just been {row.state}.", code="generation_state")
            await give_tags(change, row, tags)
            for event in also:
                change.record(event)
        return row

    async def remove(self, principal: Principal, name: str, tags: Collection[str]) -> None:
        first = (await self._registry.generations(principal, name))[0]
        _require_own(principal, first)
        async with self._store.change(principal, lock=registry_lock(first.org_id)) as change:
            for row in await _approved(change, first.org_id, name):
                take_tags(change, row, tags, "Its last tag was removed.", "untagged")


def _require_own(principal: Principal, row: GenerationRow) -> None:
    """Whoever may build a template may tag it."""
    if not row.org_id:
        require_control(principal, row.org_id)
