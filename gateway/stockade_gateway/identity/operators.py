"""Operators: named people who run the install, and reach a tenant's sandboxes only on the record."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from sqlalchemy import select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.core.relay import Relay
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.identity.api_keys import MintedKey, bind_to_owner, mint
from stockade_gateway.identity.events import BreakGlassOpened, OperatorCreated
from stockade_gateway.identity.model import OrgInfo
from stockade_gateway.identity.removal import remove_operator
from stockade_gateway.identity.tables import OperatorRow
from stockade_services.errors import AlreadyExists, Conflict, InvalidArgument, NotFound, Unauthenticated
from stockade_services.ids import new_id

MAX_BREAK_GLASS_SECONDS = 4 * 3600


class SandboxOwners(Protocol):
    async def owner_of(self, sandbox_id: str) -> str | None: ...


async def add_operator(change: Change, name: str) -> tuple[OperatorRow, MintedKey]:
    if await change.scalar(select(OperatorRow.id).where(OperatorRow.name == name)):
        raise AlreadyExists(
            f"An operator is or was called '{name}'. Names are never reused, so choose another."
        )
    operator = OperatorRow(id=new_id("op_"), name=name, created_at=change.now)
    key = mint(change.actor, name, operator_id=operator.id)
    key.row.person_id = key.row.authentication = None  # It is the new operator's, whoever named them.
    change.add(operator)
    await change.flush()
    change.add(key.row)
    change.record(OperatorCreated(operator.id, name=name))
    return operator, key


@dataclass
class Operators:
    _store: Store
    _relay: Relay
    _sandboxes: SandboxOwners

    async def create(self, by: Principal, name: str) -> tuple[OperatorRow, MintedKey]:
        async with self._store.change(by, lock="operators") as change:
            return await add_operator(change, name)

    async def all(self) -> Sequence[OperatorRow]:
        query = select(OperatorRow).where(OperatorRow.removed_at.is_(None)).order_by(OperatorRow.name)
        async with self._store.read() as session:
            return (await session.scalars(query)).all()

    async def remove(self, by: Principal, name: str) -> None:
        """Every key that they stand behind ends with them."""
        async with self._store.change(by, lock="operators") as change:
            active = (await change.scalars(select(OperatorRow).filter_by(removed_at=None))).all()
            operator = next((row for row in active if name in (row.name, row.id)), None)
            if operator is None:
                raise NotFound("There is no such operator.", code="operator_not_found")
            if len(active) == 1:
                raise Conflict("This is the last operator. Add another first.", code="last_operator")
            await remove_operator(change, operator, blocked=True)

    async def break_glass(
        self, operator: Principal, org: OrgInfo, reason: str, seconds: float, sandbox_id: str | None
    ) -> MintedKey:
        """A key to the org's sandboxes that acts under the operator's own name."""
        if not reason.strip():
            raise InvalidArgument("Give a reason. The org will read it in its own log.")
        if sandbox_id is not None and await self._sandboxes.owner_of(sandbox_id) != org.id:
            raise NotFound(f"The org {org.slug} has no such sandbox.", code="sandbox_not_found")
        expires_at = now() + timedelta(seconds=seconds)
        key = mint(
            operator,
            f"break-glass by {operator.subject}",
            [Scope.SANDBOXES],
            org_id=org.id,
            operator_id=operator.actor_id,
            expires_at=expires_at,
        )
        key.row.sandbox_id, key.row.authentication = sandbox_id, operator.authentication or None
        opened = BreakGlassOpened(
            key.row.id, reason=reason, expires_at=expires_at, sandbox_id=sandbox_id, org_id=org.id
        )
        # The key commits with its record, and is shown only once auditd has that.
        logs = (operator.in_org(org.id, org.slug),)
        async with self._relay.logged_first(operator, opened, *logs, lock="operators") as change:
            if (await change.get_one(OperatorRow, operator.actor_id)).removed_at:
                raise Unauthenticated("This operator has been removed.", code="key_revoked")
            await bind_to_owner(change, key.row)
            change.add(key.row)
        return key
