"""Redoes what operators have said about hosts after a restore."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import update

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.core.store import Store
from stockade_gateway.hosts.administration import DrainHost
from stockade_gateway.hosts.host import HostState
from stockade_gateway.hosts.tables import HostRow
from stockade_gateway.identity.orgs import Orgs


@dataclass
class HostReplay(Replayer):
    _store: Store
    _settings: GatewaySettings
    _orgs: Orgs

    def handlers(self) -> Mapping[str, Handler]:
        terms = dict.fromkeys(("host.added", "host.changed", "host.removed"), self._terms)
        return {**terms, "host.decommissioned": self._decommissioned}

    async def _terms(self, _: Principal, event: Logged) -> bool | Lost:
        terms, known = event["details"], {None, *(org.id for org in await self._orgs.all(terminated=True))}
        async with self._store.change() as change:
            row = await change.get(HostRow, event["resource"]["id"])
            if row is None or event["outcome"]["reason"]:  # The settings name it, and it is met again.
                return False
            row.state, row.region = terms["state"], terms["region"]
            if terms["dedicated_org_id"] not in known:
                row.state = HostState.DRAINING
                return Lost(
                    f"The host {row.id} was given to an org that is lost. It is drained until you reopen it."
                )
            row.dedicated_org_id = terms["dedicated_org_id"]
            if row.state == HostState.DRAINING:
                change.enqueue(DrainHost(host_id=row.id))
            return change.is_modified(row)

    async def _decommissioned(self, _: Principal, event: Logged) -> bool:
        present = update(HostRow).where(
            HostRow.id == event["resource"]["id"], HostRow.state != HostState.REMOVED
        )
        remove = present.values(state=HostState.REMOVED).returning(HostRow.id)
        async with self._store.change() as change:
            return self._settings.fleet and bool(await change.scalar(remove))
