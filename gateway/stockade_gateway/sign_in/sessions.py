"""From a provider's answer to a session: a short-lived key that names the person."""

from dataclasses import dataclass, replace
from datetime import timedelta

from sqlalchemy import delete

from stockade_gateway.core.principal import Authentication, Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.api_keys import MintedKey
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.people import People, Vouched, people_lock
from stockade_gateway.sign_in.issuers import BadToken
from stockade_gateway.sign_in.oidc import Attempt, Disowned
from stockade_gateway.sign_in.policy import Settings
from stockade_gateway.sign_in.providers import Provider, Providers, no_provider
from stockade_gateway.sign_in.tables import TokenRow
from stockade_gateway.sign_in.vouching import CheckPerson
from stockade_services.errors import NotFound, PermissionDenied, Unauthenticated

LONGEST_UNCHECKED = timedelta(hours=1)
"""For a session whose provider gave no refresh token, and so cannot be asked again."""


@dataclass(frozen=True)
class Answer:
    """What the provider sent the browser back with."""

    code: str
    issuer: str = ""
    error: str = ""


@dataclass
class SignIns:
    _store: Store
    _settings: Settings
    _authenticator: Authenticator
    _orgs: Orgs
    _people: People
    _providers: Providers

    async def visitor(self, org: str, source_ip: str) -> Principal:
        """Someone at the door of an org or, with no name, of the operators."""
        if not org:
            return Principal(source_ip=source_ip)
        try:
            found = await self._orgs.get(org)
        except NotFound:
            raise no_provider() from None
        return Principal(found.id, found.slug, source_ip=source_ip)

    async def finish(self, visitor: Principal, attempt: Attempt, answer: Answer) -> MintedKey:
        provider = await self._providers.open(visitor.org_id)
        try:
            if answer.error:
                raise Disowned(f"The identity provider did not sign you in ({answer.error[:64]}).")
            if answer.issuer not in ("", provider.client.policy.issuer):
                raise BadToken("Another provider answered than the one that was asked.", code="wrong_iss")
            who, refresh_token = await provider.client.redeem(attempt, answer.code)
            method = Authentication.SECOND_FACTOR if who.second_factor else Authentication.OIDC
            visitor = replace(visitor, person=who.name, authentication=method)
            await self._require_welcome(visitor, provider, who)
            return await self._admit(visitor, provider, who, refresh_token)
        except (Unauthenticated, PermissionDenied) as error:
            await self._authenticator.refuse(visitor, error.code, error.message)

    async def _require_welcome(self, visitor: Principal, provider: Provider, who: Vouched) -> None:
        policy = provider.client.policy
        if not who.scopes:
            system = Principal.system(visitor.org_id, visitor.org_slug)
            async with self._store.change(system, lock=people_lock(visitor.org_id)) as change:
                if person := await self._people.known_as(change, who.issuer, who.subject):
                    await self._people.suspend(change, person, "no_group")
            raise PermissionDenied(
                f"{who.name} is in no group that may sign in here, by the claim `{policy.groups_claim}`.",
                code="no_group",
            )
        if policy.second_factor and not who.second_factor:
            raise PermissionDenied(
                "Signing in here takes a second factor, and the identity provider did not say that you used "
                "one. Sign out there, and sign in again with it.",
                code="second_factor_required",
            )

    async def _admit(
        self, visitor: Principal, provider: Provider, who: Vouched, token: str | None
    ) -> MintedKey:
        lifetime = timedelta(minutes=provider.client.policy.session_minutes)
        async with self._store.change(visitor, lock=people_lock(visitor.org_id)) as change:
            await provider.require_unchanged(change)
            person, key = await self._people.sign_in(
                change,
                who if visitor.org_id else replace(who, scopes=frozenset()),
                lifetime if token else min(lifetime, LONGEST_UNCHECKED),
                is_checked=token is not None,
            )
            if token:
                await change.execute(delete(TokenRow).filter_by(person_id=person.id))
                sealed = provider.seal_token(person.id, token)
                change.add(TokenRow(person_id=person.id, org_id=person.org_id, sealed=sealed))
            soon = change.now + timedelta(seconds=self._settings.check_seconds)
            change.enqueue(CheckPerson(person_id=person.id), at=soon)
        return key
