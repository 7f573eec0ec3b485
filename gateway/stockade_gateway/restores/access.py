"""Replays revocations: of keys, operators, images and whole orgs."""

from contextlib import suppress

from sqlalchemy import select, update

from stockade_gateway.deletions.termination import OrgTermination
from stockade_gateway.gateway import Gateway
from stockade_gateway.home_files import write_home_file
from stockade_gateway.identity.operators import Operators
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.principal import Principal
from stockade_gateway.identity.tables import KeyRow, OperatorRow
from stockade_gateway.restores.replay import REASON, Event
from stockade_gateway.tables import now
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.tables import GenerationRow, State
from stockade_services.errors import NotFound

OPERATOR_FILE = "restored-operator.json"


class Revocations:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def key(self, _: Principal, event: Event) -> bool:
        revoke = (
            update(KeyRow).filter_by(id=event["resource"]["id"], revoked_at=None).values(revoked_at=now())
        )
        async with self._gateway.write() as session:
            return bool(await session.scalar(revoke.returning(KeyRow.id)))

    async def operator(self, _: Principal, event: Event) -> bool:
        """Also the last one: see `leave_an_operator`."""
        operator_id = event["resource"]["id"]
        remove = update(OperatorRow).filter_by(id=operator_id, removed_at=None).values(removed_at=now())
        async with self._gateway.write() as session:
            await session.execute(
                update(KeyRow).filter_by(operator_id=operator_id, revoked_at=None).values(revoked_at=now())
            )
            return bool(await session.scalar(remove.returning(OperatorRow.id)))

    async def leave_an_operator(self) -> None:
        """Those who were added after the backup are lost, and all who are in it may have left since."""
        operators = self._gateway.use(Operators)
        if not await operators.all():
            operator, key = await operators.create(Principal.system(), f"restored-{now():%Y%m%d%H%M%S}")
            write_home_file(
                self._gateway.home.path / OPERATOR_FILE, operator=operator.name, operator_key=key.token
            )

    async def generation(self, system: Principal, event: Event) -> bool:
        named = select(GenerationRow).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._gateway.read() as session:
            row = await session.scalar(named.where(GenerationRow.state != State.REVOKED))
        if row is None:
            return False
        return await self._gateway.use(Approvals).move(
            system, row, State.REVOKED, event["details"].get("note", ""), method=REASON
        )

    async def org(self, system: Principal, _: Event) -> bool:
        if (
            not system.org_id
            or (await self._gateway.use(Orgs).get(system.org_id, terminated=True)).terminated_at
        ):
            return False
        with suppress(NotFound):  # It ends by reading the receipt, which only an operator may.
            await self._gateway.use(OrgTermination).terminate(Principal.system(), system.org_id)
        return True
