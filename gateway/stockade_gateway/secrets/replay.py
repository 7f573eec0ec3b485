"""After a restore, no value is used that had been replaced or deleted since the backup."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.secrets.tables import SecretRow
from stockade_gateway.secrets.vault import Vault, find_secrets


@dataclass
class SecretReplay(Replayer):
    _store: Store
    _orgs: Orgs
    _vault: Vault

    def handlers(self) -> Mapping[str, Handler]:
        return {"secret.saved": self._saved, "secret.deleted": self._deleted}

    async def finish(self) -> list[Lost]:
        async with self._store.read() as session:
            disabled = (await session.scalars(select(SecretRow).filter_by(sealed=b""))).all()
        return [
            Lost(
                f"The secret {row.name} of {(await self._orgs.system(row.org_id)).org_slug} was set after "
                "the backup. It is disabled until `stockade secret set` sets it again."
            )
            for row in disabled
        ]

    async def _saved(self, system: Principal, event: Logged) -> bool:
        details = {name: event["details"][name] for name in ("name", "host", "port", "header")}
        row = SecretRow(id=event["resource"]["id"], org_id=system.org_id, sealed=b"", **details)
        row.created_at = occurred_at(event)
        async with self._store.change(system) as change:
            if (await self._orgs.within(change, row.org_id)).terminated_at:
                return False
            for known in await find_secrets(change, row.org_id, [row.name]):
                if known.id == row.id or known.created_at > row.created_at:
                    return False
                await (change.delete(known) if known.disabled else self._vault.destroy(change, known))
            await change.flush()
            change.add(row)
        return True

    async def _deleted(self, system: Principal, event: Logged) -> bool:
        named = select(SecretRow).filter_by(id=event["resource"]["id"], org_id=system.org_id)
        async with self._store.change(system) as change:
            if row := await change.scalar(named):
                await (change.delete(row) if row.disabled else self._vault.destroy(change, row))
        return row is not None
