"""Operators: named people who run the install, and reach a tenant's sandboxes only on the record."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select, update

from stockade_gateway.gateway import Gateway
from stockade_gateway.identity.api_keys import MintedKey, mint
from stockade_gateway.identity.principal import Principal, Scope
from stockade_gateway.identity.tables import KeyRow, OperatorRow, OrgRow
from stockade_gateway.sandboxes.tables import SandboxRow
from stockade_gateway.tables import now
from stockade_services.errors import AlreadyExists, Conflict, InvalidArgument, NotFound
from stockade_services.ids import new_id

MAX_BREAK_GLASS_SECONDS = 4 * 3600


def draft_operator(by: Principal, name: str) -> tuple[OperatorRow, MintedKey]:
    operator = OperatorRow(id=new_id("op_"), name=name, created_at=now())
    return operator, mint(by, name, operator_id=operator.id)


class Operators:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def create(self, by: Principal, name: str) -> tuple[OperatorRow, MintedKey]:
        operator, key = draft_operator(by, name)
        async with self._gateway.write(lock="operators") as session:
            if await session.scalar(select(OperatorRow.id).where(OperatorRow.name == name)):
                raise AlreadyExists(
                    f"An operator is or was called '{name}'. Names are never reused, so choose another."
                )
            session.add(operator)
            await session.flush()
            session.add(key.row)
        await self.announce(by, operator)
        return operator, key

    async def announce(self, by: Principal, operator: OperatorRow) -> None:
        await self._gateway.post(
            by, "operator.created", resource=("operator", operator.id), details={"name": operator.name}
        )

    async def all(self) -> Sequence[OperatorRow]:
        query = select(OperatorRow).where(OperatorRow.removed_at.is_(None)).order_by(OperatorRow.name)
        async with self._gateway.read() as session:
            return (await session.scalars(query)).all()

    async def remove(self, by: Principal, name: str) -> None:
        """Their break-glass keys end with them."""
        async with self._gateway.write(lock="operators") as session:
            active = (
                await session.scalars(select(OperatorRow).where(OperatorRow.removed_at.is_(None)))
            ).all()
            operator = next((row for row in active if name in (row.name, row.id)), None)
            if operator is None:
                raise NotFound("There is no such operator.", code="operator_not_found")
            if len(active) == 1:
                raise Conflict("This is the last operator. Add another first.", code="last_operator")
            operator.removed_at = now()
            theirs = update(KeyRow).where(KeyRow.operator_id == operator.id, KeyRow.revoked_at.is_(None))
            await session.execute(theirs.values(revoked_at=now()))
        await self._gateway.post(
            by, "operator.removed", resource=("operator", operator.id), details={"name": operator.name}
        )

    async def break_glass(
        self, operator: Principal, org: OrgRow, reason: str, seconds: float, sandbox_id: str | None
    ) -> MintedKey:
        """A key to the org's sandboxes that acts under the operator's own name."""
        if not reason.strip():
            raise InvalidArgument("Give a reason. The org will read it in its own log.")
        if sandbox_id is not None:
            async with self._gateway.read() as session:
                sandbox = await session.get(SandboxRow, sandbox_id)
            if sandbox is None or sandbox.org_id != org.id:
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
        key.row.sandbox_id = sandbox_id
        details = {"reason": reason, "expires_at": expires_at.isoformat(), "sandbox_id": sandbox_id}
        resource = ("break_glass", key.row.id)
        await self._gateway.outbox.flush()
        async with self._gateway.write() as session:
            session.add(key.row)
        await self._gateway.post(
            operator, "break_glass.opened", resource=resource, details={**details, "org_id": org.id}
        )
        await self._gateway.record(
            operator.in_org(org.id, org.slug), "break_glass.opened", resource=resource, details=details
        )
        return key
