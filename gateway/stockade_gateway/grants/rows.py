"""Reading and changing grants within another package's transaction."""

import hashlib
from collections.abc import Collection

from sqlalchemy import Select, delete, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Scope
from stockade_gateway.grants.events import GrantAdded, GrantRemoved
from stockade_gateway.grants.tables import AccessGrantRow
from stockade_gateway.identity.grantees import keys_named
from stockade_gateway.identity.model import KeyInfo

EVERYONE = "everyone"


def grant_id(org_id: str, resource: str, grantee: str) -> str:
    return "grant_" + hashlib.sha256(f"{org_id} {resource} {grantee}".encode()).hexdigest()[:24]


def granted(org_id: str, grantee: str, resources: Collection[str]) -> Select[str]:
    """Those of the resources that the grantee may use."""
    return select(AccessGrantRow.resource).where(
        AccessGrantRow.org_id == org_id,
        AccessGrantRow.resource.in_(resources),
        AccessGrantRow.grantee.in_((grantee, EVERYONE)),
    )


async def give(change: Change, resource: str, grantee: str, name: str, reason: str = "") -> bool:
    """False if it was there already."""
    org_id, facts = change.actor.org_id, {"resource": resource, "grantee": grantee, "grantee_name": name}
    new = change.upsert(AccessGrantRow).values(
        id=grant_id(org_id, resource, grantee), org_id=org_id, created_at=change.now, **facts
    )
    if added := await change.scalar(new.on_conflict_do_nothing().returning(AccessGrantRow.id)):
        change.record(GrantAdded(added, **facts), reason=reason)
    return bool(added)


async def give_to_maker(change: Change, resource: str) -> None:
    """A new resource starts with this one grant, or with none if its maker cannot run anything."""
    await take(change, "resource_deleted", resource=resource)  # A secret's name can be used again.
    maker = change.actor
    if maker.grantee and Scope.SANDBOXES in maker.scopes:
        keys = await keys_named(change, maker.org_id, key_id := maker.grantee.removeprefix("key:"))
        await give(change, resource, maker.grantee, keys.get(key_id, maker.subject), "maker")


async def hand_over(change: Change, heir: KeyInfo) -> None:
    """A claim trades one key for another, which gets its grants."""
    held = select(AccessGrantRow.resource).filter_by(org_id=change.actor.org_id, grantee=change.actor.grantee)
    for resource in (await change.scalars(held)).all():
        await give(change, resource, f"key:{heir.id}", heir.name, "claimed")


async def take(change: Change, reason: str, **equal: str) -> list[str]:
    """Removes the matching grants of the actor's org, and returns their resources."""
    doomed = delete(AccessGrantRow).filter_by(org_id=change.actor.org_id, **equal)
    rows = (await change.execute(doomed.returning(*AccessGrantRow.__table__.c))).all()
    for row in rows:
        removed = GrantRemoved(
            row.id, resource=row.resource, grantee=row.grantee, grantee_name=row.grantee_name
        )
        change.record(removed, reason=reason)
    return [row.resource for row in rows]
