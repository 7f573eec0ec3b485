"""Replays revocations: of keys, operators, images and whole orgs."""

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.gateway import Gateway
from stockade_gateway.restores.replay import REASON, Event
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.model import State
from stockade_gateway.templates.tables import GenerationRow


class Revocations:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def generation(self, system: Principal, event: Event) -> bool:
        named = select(GenerationRow).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._gateway.read() as session:
            row = await session.scalar(named.where(GenerationRow.state != State.REVOKED))
        if row is None:
            return False
        return await self._gateway.use(Approvals).move(
            system, row, State.REVOKED, event["details"].get("note", ""), method=REASON
        )
