"""Which generation a name means, and whether it may run."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import aliased

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.registry import Host
from stockade_gateway.templates.model import DEFAULT_TAG, GenerationInfo, State
from stockade_gateway.templates.storage import ImageStorage, generation_ref
from stockade_gateway.templates.tables import GenerationRow
from stockade_guest.images.manifest import Manifest
from stockade_guest.images.official import BUILDER
from stockade_guest.images.recipes import RECIPES
from stockade_protos.host.v1.host_pb2 import ImageRef
from stockade_services.errors import NotFound, PermissionDenied, StockadeError, Unavailable

G = TypeVar("G", bound=GenerationInfo)

UNRESERVED = ("docker",)
"""Official names that an org may also give to a template of its own, which then hides the official one."""

_NEXT_STEP = {
    State.PENDING: "It runs once it is approved: `stockade template approve {id}`.",
    State.RETIRED: "Its snapshots still restore, but nothing new starts from it.",
    State.REVOKED: "Nothing starts or restores from it.",
}


def is_official(name: str) -> bool:
    return name in RECIPES or name == BUILDER


def visible_to(principal: Principal) -> ColumnElement[bool]:
    return GenerationRow.org_id.in_({"", principal.org_id})


def registry_lock(org_id: str) -> str:
    """Held by each change of an org's generations, findings, builds or policy."""
    return f"templates of {org_id}"


def require_control(principal: Principal, org_id: str) -> None:
    """Official templates are the operator's to change, and an org's own are its admins'."""
    if org_id:
        principal.require(Scope.ADMIN)
    elif not principal.is_operator:
        raise PermissionDenied("Only an operator's key changes an official template.", code="operator_only")


def serving(generations: Iterable[G], tag: str = DEFAULT_TAG) -> G | None:
    """Of one template's generations, the one that a tag means. A successor waits until hosts have it."""
    approved = [row for row in generations if row.state == State.APPROVED and tag in row.tags]
    return max(approved, key=lambda row: (row.serving_since is not None, row.state_at), default=None)


def manifest_of(row: GenerationInfo) -> Manifest:
    with suppress(ValueError):
        manifest = Manifest.decode(row.manifest)
        if (manifest.generation, manifest.org_id, manifest.template) == (row.id, row.org_id, row.template):
            return manifest
    raise PermissionDenied(
        f"The manifest of generation {row.id} has been altered, so it does not run.", code="image_untrusted"
    )


def _named(org_id: str, name: str) -> tuple[ColumnElement[bool], ...]:
    owner: str | ColumnElement[str] = "" if is_official(name) else org_id
    if name in UNRESERVED:
        own = select(aliased(GenerationRow).org_id).filter_by(org_id=org_id, template=name, deleted_at=None)
        owner = func.coalesce(own.limit(1).scalar_subquery(), "")
    return (
        GenerationRow.org_id == owner,
        GenerationRow.template == name,
        GenerationRow.deleted_at.is_(None),
    )


@lru_cache(256)
def _approved(org_id: str, name: str) -> "Select[GenerationRow]":
    """Kept, since making the statement takes a create longer than running it."""
    return select(GenerationRow).where(*_named(org_id, name)).filter_by(state=State.APPROVED)


@dataclass
class Registry:
    _store: Store
    _storage: ImageStorage
    starting: bool = True
    """True until this machine's official images have been registered."""

    async def find(self, *conditions: ColumnElement[bool]) -> Sequence[GenerationRow]:
        """Oldest first."""
        query = select(GenerationRow).where(*conditions).order_by(GenerationRow.created_at, GenerationRow.id)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def generation(self, principal: Principal, generation: str) -> GenerationRow:
        for row in await self.find(visible_to(principal), GenerationRow.id == generation):
            return row
        raise NotFound(
            "There is no such generation. `stockade template generations NAME` lists a template's.",
            code="generation_not_found",
        )

    async def generations(self, principal: Principal, name: str) -> Sequence[GenerationRow]:
        """A template's generations, oldest first. There is at least one."""
        rows = await self.find(*_named(principal.org_id, name))
        if not rows:
            raise self._unknown(name)
        return rows

    async def templates(self, principal: Principal) -> dict[str, list[GenerationRow]]:
        by_name: dict[str, list[GenerationRow]] = {}
        for row in await self.find(visible_to(principal), GenerationRow.deleted_at.is_(None)):
            by_name.setdefault(row.template, []).append(row)
        return {name: [row for row in rows if row.org_id] or rows for name, rows in sorted(by_name.items())}

    async def is_own(self, principal: Principal, name: str) -> bool:
        return bool(await self.find(*_named(principal.org_id, name), GenerationRow.org_id != ""))

    async def resolve(self, principal: Principal, template: str) -> GenerationRow:
        """The generation that a new sandbox of `NAME`, `NAME:TAG` or `NAME@GENERATION` starts from."""
        named, _, pinned = template.partition("@")
        name, tagged, tag = named.partition(":")
        if pinned:
            rows = await self.find(*_named(principal.org_id, name), GenerationRow.id == pinned)
            if not rows:
                raise self._unknown(template)
            if rows[0].state == State.APPROVED:
                return rows[0]
        else:
            tag = tag if tagged else DEFAULT_TAG
            approved = _approved(principal.org_id, name)
            if row := serving(
                await self._store.look_up(lambda session: session.scalars(approved).all()), tag
            ):
                return row
            rows = [row for row in await self.generations(principal, name) if tag in row.tags]
            if row := serving(rows, tag):
                return row
            if not rows or (tagged and rows[-1].state == State.RETIRED):
                raise NotFound(
                    f"No generation of {name!r} has the tag {tag[:128]!r}. Name a tag as NAME:TAG.",
                    code="template_not_found",
                )
        if self.starting and is_official(name) and rows[-1].awaits_policy:
            raise self._unknown(name)
        raise _refusal(rows[-1])

    async def resolve_for_restore(self, principal: Principal, generation: str) -> GenerationRow:
        """The generation under a snapshot, a fork or a hibernated sandbox."""
        row = await self.generation(principal, generation)
        if row.state not in (State.APPROVED, State.RETIRED):
            raise _refusal(row)
        return row

    async def image(self, row: GenerationRow, hosts: Iterable[Host]) -> ImageRef:
        """What one of these hosts needs to verify and start it. Its deletion then waits for them."""
        if row.hosts is not None and (new := {host.id for host in hosts}.difference(row.hosts)):
            async with self._store.change(lock=registry_lock(row.org_id)) as change:
                stored = await change.get_one(GenerationRow, row.id)
                if stored.hosts is not None:
                    stored.hosts = sorted(new.union(stored.hosts))
        key = await self._storage.key(generation_ref(row.org_id, row.id))
        return ImageRef(manifest=row.manifest, signature=row.signature, data_key=key)

    def _unknown(self, name: str) -> StockadeError:
        if is_official(name) and self.starting:
            message = "The official templates are still being registered. Try again shortly."
            return Unavailable(message, code="templates_starting", retry_after=1)
        hint = "`stockade template list` shows those that are."
        if name in RECIPES:
            hint = f"An operator adds it with `stockade template build {name}`."
        return NotFound(
            f"The template {name[:100]!r} is not in the registry. {hint}", code="template_not_found"
        )


def _refusal(row: GenerationRow) -> PermissionDenied:
    state = State(row.state)
    return PermissionDenied(
        f"Generation {row.id} of {row.template!r} is {state}. {_NEXT_STEP[state].format(id=row.id)}",
        code=f"generation_{state}",
    )
