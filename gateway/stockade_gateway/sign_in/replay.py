"""Redoes changes to providers and rules after a restore, and has each provider asked about its people."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, select

from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer
from stockade_gateway.core.store import Store
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.sign_in.tables import CodeRow, ProviderRow, RuleRow, TokenRow
from stockade_gateway.sign_in.vouching import CheckPerson


@dataclass
class SignInReplay(Replayer):
    _store: Store
    _orgs: Orgs

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "identity_provider.saved": self._provider_saved,
            "identity_provider.deleted": self._provider_deleted,
            "workload.saved": self._rule_saved,
            "workload.deleted": self._rule_deleted,
        }

    async def finish(self) -> list[Lost]:
        secretless = select(ProviderRow.org_id).where(ProviderRow.org_id != "").filter_by(sealed_secret=None)
        async with self._store.change() as change:
            await change.execute(delete(CodeRow))
            for token in (await change.scalars(select(TokenRow))).all():
                change.enqueue(CheckPerson(person_id=token.person_id), org_id=token.org_id)
            orgs = [
                await self._orgs.within(change, org_id) for org_id in (await change.scalars(secretless)).all()
            ]
        return [
            Lost(
                f"The client secret of {org.slug}'s identity provider. Its admin must run `stockade sso set`."
            )
            for org in orgs
            if not org.terminated_at
        ]

    async def _provider_saved(self, system: Principal, event: Logged) -> bool:
        details, provider_id = event["details"], event["resource"]["id"]
        saved_at = datetime.fromisoformat(details["saved_at"])
        async with self._store.change() as change:
            row = await change.get(ProviderRow, system.org_id)
            if row and row.saved_at >= saved_at:
                return False
            row = row or ProviderRow(org_id=system.org_id)
            if details["secret_changed"] or row.id != provider_id:
                row.sealed_secret = None
            row.id, row.policy, row.saved_at = provider_id, details["policy"], saved_at
            change.add(row)
        return True

    async def _provider_deleted(self, system: Principal, event: Logged) -> bool:
        named = delete(ProviderRow).filter_by(org_id=system.org_id, id=event["resource"]["id"])
        async with self._store.change() as change:
            if found := await change.scalar(named.returning(ProviderRow.id)):
                await change.execute(delete(TokenRow).filter_by(org_id=system.org_id))
        return bool(found)

    async def _rule_saved(self, system: Principal, event: Logged) -> bool:
        details = event["details"]
        saved_at = datetime.fromisoformat(details["saved_at"])
        async with self._store.change() as change:
            row = await change.scalar(select(RuleRow).filter_by(org_id=system.org_id, name=details["name"]))
            if row and row.saved_at >= saved_at:
                return False
            row = row or RuleRow(org_id=system.org_id, name=details["name"], created_at=saved_at)
            row.id, row.rule, row.saved_at = event["resource"]["id"], details["rule"], saved_at
            change.add(row)
        return True

    async def _rule_deleted(self, _: Principal, event: Logged) -> bool:
        named = delete(RuleRow).filter_by(id=event["resource"]["id"]).returning(RuleRow.id)
        async with self._store.change() as change:
            return bool(await change.scalar(named))
