"""Asks each person's provider, every few minutes, whether it still vouches for them."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, update

from stockade_gateway.core.change import Change, Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.model import PersonInfo
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.people import People, people_lock
from stockade_gateway.identity.removal import remove_person
from stockade_gateway.sign_in.oidc import Disowned, refresh_token_in
from stockade_gateway.sign_in.policy import Settings
from stockade_gateway.sign_in.providers import Providers
from stockade_gateway.sign_in.tables import TokenRow
from stockade_services.errors import Corrupt

REMOVED_AFTER = timedelta(days=90)
"""Since the provider last vouched for someone. Until then a sign-in gives them back their keys."""


class CheckPerson(Job, name="check_person"):
    person_id: str


@dataclass
class Vouching:
    _store: Store
    _settings: Settings
    _orgs: Orgs
    _people: People
    _providers: Providers

    async def check(self, job: CheckPerson) -> float | None:
        """While a provider does not answer this fails and is retried, and its people's access runs out."""
        if not (known := await self._people.get(job.person_id)):
            return None
        system = await self._orgs.system(known.org_id)
        token = await self._store.look_up(lambda session: session.get(TokenRow, job.person_id))
        if token and not (known.removed_at or known.suspended_at) and await self._ask(system, known, token):
            return self._settings.check_seconds
        async with self._change(system) as change:
            person = await self._people.get(job.person_id, change)
            if person is None or person.signed_in_at != known.signed_in_at:
                return None  # That sign-in has queued this job again.
            await change.execute(delete(TokenRow).filter_by(person_id=person.id))
            if person.removed_at:
                return None
            if (left := person.confirmed_at + REMOVED_AFTER - change.now) > timedelta(0):
                return left.total_seconds()
            await remove_person(change, person, blocked=False, reason="inactive")
        return None

    async def _ask(self, system: Principal, known: PersonInfo, token: TokenRow) -> bool:
        """Returns whether there is a reason to ask again."""
        provider = await self._providers.open(known.org_id)
        try:
            tokens = await provider.client.refresh(provider.open_token(token))
        except (Disowned, Corrupt):
            scopes, reason = None, "provider_refused"
        else:
            if rotated := refresh_token_in(tokens):  # At once: the old one is spent, whatever fails next.
                spent = update(TokenRow).filter_by(person_id=known.id, sealed=token.sealed)
                async with self._store.change() as change:
                    await change.execute(spent.values(sealed=provider.seal_token(known.id, rotated)))
            scopes, reason = await provider.client.scopes_now(tokens, known.subject), "no_group"
        async with self._change(system) as change:
            await provider.require_unchanged(change)
            person = await self._people.get(known.id, change)
            if not person or person.removed_at or person.suspended_at:
                return False
            if person.signed_in_at != known.signed_in_at:
                return True
            if scopes:
                return await self._people.confirm(change, person, scopes if person.org_id else frozenset())
            await self._people.suspend(change, person, reason)
        return False

    def _change(self, system: Principal) -> AbstractAsyncContextManager[Change]:
        return self._store.change(system, lock=people_lock(system.org_id))
