"""Redoes revocations, removals and limits after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import update

from stockade_gateway.core.home_files import write_home_file
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import keys_of
from stockade_gateway.identity.operators import Operators, add_operator
from stockade_gateway.identity.orgs import OrgLimits
from stockade_gateway.identity.tables import KeyRow, OperatorRow, OrgRow

OPERATOR_FILE = "restored-operator.json"


@dataclass
class IdentityReplay(Replayer):
    _store: Store
    _operators: Operators
    _settings: GatewaySettings

    def handlers(self) -> Mapping[str, Handler]:
        return {"key.revoked": self._key, "operator.removed": self._operator, "org.changed": self._limits}

    async def finish(self) -> list[Lost]:
        """Operators who were added after the backup are lost, and all who are in it may have left since."""
        if await self._operators.all():
            return []
        path = self._settings.home.path / OPERATOR_FILE
        async with self._store.change(lock="operators") as change:
            operator, key = await add_operator(change, f"restored-{change.now:%Y%m%d%H%M%S}")
            write_home_file(path, operator=operator.name, operator_key=key.token)
        return [Lost(f"Every operator in the backup has been removed since. A new one's key is in {path}.")]

    async def _key(self, _: Principal, event: Logged) -> bool:
        usable = update(KeyRow).filter_by(id=event["resource"]["id"], revoked_at=None)
        async with self._store.change() as change:
            return bool(
                await change.scalar(usable.values(revoked_at=occurred_at(event)).returning(KeyRow.id))
            )

    async def _operator(self, _: Principal, event: Logged) -> bool:
        operator_id, at = event["resource"]["id"], occurred_at(event)
        keys = update(KeyRow).where(keys_of(operator_id)).filter_by(revoked_at=None).values(revoked_at=at)
        remove = update(OperatorRow).filter_by(id=operator_id, removed_at=None).values(removed_at=at)
        async with self._store.change() as change:
            await change.execute(keys)
            return bool(await change.scalar(remove.returning(OperatorRow.id)))

    async def _limits(self, system: Principal, event: Logged) -> bool:
        async with self._store.change() as change:
            org = await change.get_one(OrgRow, system.org_id)
            for name in OrgLimits.model_fields.keys() & event["details"].keys():
                setattr(org, name, event["details"][name])
            return change.is_modified(org)
