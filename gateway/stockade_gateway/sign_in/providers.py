"""Each org's identity provider, and the operators'. No call returns a client secret."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field
from sqlalchemy import delete, select

from stockade_gateway.core.change import Change
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.identity.people import People, people_lock
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sign_in.events import ProviderDeleted, ProviderSaved
from stockade_gateway.sign_in.issuers import Issuers, unusable
from stockade_gateway.sign_in.oidc import Attempt, Client, authorization_url
from stockade_gateway.sign_in.policy import NewProvider, Policy, Settings
from stockade_gateway.sign_in.tables import ProviderRow, TokenRow
from stockade_services.errors import Conflict, InvalidArgument, NotFound, PermissionDenied
from stockade_services.ids import new_id
from stockade_services.keys import seal, unseal

_KEY_OWNER = "sign-in"


def callback_path(org_slug: str) -> str:
    """Each provider has its own, so that one cannot be handed a code that another gave out."""
    return f"/console/sign-in/orgs/{org_slug}" if org_slug else "/console/sign-in/operators"


def require_own_admin(admin: Principal) -> None:
    """Whoever says who may sign in could let themselves in, under another name and for good."""
    if admin.backer_id:
        raise PermissionDenied(
            "An operator stands behind this key. Trade it for the org's own with `stockade key claim` first.",
            code="unclaimed_key",
        )
    if admin.workload_id:
        raise PermissionDenied("A workload's key cannot change who signs in.", code="workload_not_allowed")


class ProviderView(Policy):
    id: str
    saved_at: datetime
    redirect_path: str = Field(description="Register it with the provider, after the gateway's public URL.")
    disabled: bool = Field(description="A restore lost its secret. Nobody signs in until that is set again.")


@dataclass(frozen=True)
class Provider:
    id: str
    org_id: str
    saved_at: datetime
    client: Client
    _key: bytes = field(repr=False)

    def seal_token(self, person_id: str, token: str) -> bytes:
        return seal(self._key, token.encode(), "refresh-token", self.id, person_id)

    def open_token(self, row: TokenRow) -> str:
        return unseal(self._key, row.sealed, "refresh-token", self.id, row.person_id).decode()

    async def require_unchanged(self, change: Change) -> None:
        row = await change.get(ProviderRow, self.org_id)
        if row is None or row.saved_at != self.saved_at:
            raise Conflict(
                "The rules for signing in have just changed. Sign in again.", code="provider_changed"
            )


def no_provider() -> NotFound:
    return NotFound(
        "No identity provider is set up for that. Check the org's name.", code="provider_not_found"
    )


@dataclass
class Providers:
    """An empty `org_id` stands for the operators."""

    _store: Store
    _settings: Settings
    _keyring: Keyring
    _issuers: Issuers
    _people: People

    async def policy(self, org_id: str) -> Policy | None:
        row = await self._row(org_id)
        return Policy(**row.policy) if row else None

    async def offered(self) -> tuple[bool, bool]:
        """Whether any org has a provider, and whether the operators do."""
        of_an_org = select(ProviderRow.id).where(ProviderRow.org_id != "").limit(1)
        found = await self._store.look_up(lambda session: session.scalar(of_an_org))
        return found is not None, self._settings.operators is not None

    async def describe(self, principal: Principal) -> ProviderView:
        if not (row := await self._row(principal.org_id)):
            raise NotFound(
                "No identity provider is set up. See `stockade sso set`.", code="provider_not_found"
            )
        return ProviderView(
            **row.policy,
            id=row.id,
            saved_at=row.saved_at,
            redirect_path=callback_path(principal.org_slug),
            disabled=bool(row.org_id and not row.sealed_secret),
        )

    async def door(self, org_id: str, attempt: Attempt) -> str:
        """Where a browser goes to sign in. Anyone can ask, so it unseals nothing."""
        policy = Policy(**(await self._usable_row(org_id)).policy)
        return await authorization_url(policy, self._issuers.of(org_id, policy.issuer), attempt)

    async def open(self, org_id: str) -> Provider:
        row = await self._usable_row(org_id)
        policy, operators = Policy(**row.policy), self._settings.operators
        if row.sealed_secret:
            key = await self._keyring.open(org_id, _KEY_OWNER)
            secret = unseal(key, row.sealed_secret, "client-secret", org_id).decode()
        elif operators and operators.issuer == policy.issuer:
            # The platform has no data keys. A refresh token is of no use without this secret in any case.
            secret = operators.client_secret.get_secret_value()
            key = hashlib.sha256(f"refresh tokens {secret}".encode()).digest()
        else:
            raise unusable("of the operators is not the same in the settings of every gateway")
        client = Client(policy, self._issuers.of(org_id, policy.issuer), secret)
        return Provider(row.id, org_id, row.saved_at, client, key)

    async def save(self, admin: Principal, request: NewProvider) -> ProviderView:
        require_own_admin(admin)
        org_id, policy = admin.org_id, Policy(**request.model_dump(exclude={"client_secret"}))
        issuer = self._issuers.of(org_id, policy.issuer)
        await issuer.published(max_age=1)
        for name in ("authorization_endpoint", "token_endpoint"):
            await issuer.endpoint(name)
        sealed = None
        if request.client_secret:
            secret = request.client_secret.get_secret_value().removeprefix("\ufeff").strip()
            if not (secret and secret.isprintable()):
                raise InvalidArgument("client_secret is one line of text.")
            key = await self._keyring.create(org_id, _KEY_OWNER)
            sealed = seal(key, secret.encode(), "client-secret", org_id)
        async with self._store.change(admin, lock=people_lock(org_id)) as change:
            if "second_factor" not in request.model_fields_set and (
                row := await change.get(ProviderRow, org_id)
            ):
                policy.second_factor = row.policy["second_factor"]
            await self._save(change, policy, sealed)
        return await self.describe(admin)

    async def delete(self, admin: Principal) -> None:
        require_own_admin(admin)
        async with self._store.change(admin, lock=people_lock(admin.org_id)) as change:
            if not (row := await change.get(ProviderRow, admin.org_id)):
                raise no_provider()
            await self._delete(change, row)

    async def adopt_settings(self) -> None:
        """At a start: the row of the operators' provider follows the settings, on the record."""
        async with self._store.change(lock=people_lock("")) as change:
            if self._settings.operators:
                await self._save(change, self._settings.operators.policy, None)
            elif row := await change.get(ProviderRow, ""):
                await self._delete(change, row)

    async def forget_org(self, principal: Principal) -> None:
        async with self._store.change() as change:
            for table in (ProviderRow, TokenRow):
                await change.execute(delete(table).filter_by(org_id=principal.org_id))
            await self._people.forget_org(change, principal.org_id)

    async def _row(self, org_id: str) -> ProviderRow | None:
        return await self._store.look_up(lambda session: session.get(ProviderRow, org_id))

    async def _usable_row(self, org_id: str) -> ProviderRow:
        if not (row := await self._row(org_id)):
            raise no_provider()
        if org_id and not row.sealed_secret:
            raise unusable("has lost its client secret in a restore. An admin must set it again")
        return row

    async def _save(self, change: Change, policy: Policy, sealed: bytes | None) -> None:
        org_id, described = change.actor.org_id, policy.model_dump(mode="json")
        row = await change.get(ProviderRow, org_id)
        if row and not is_same_client(row.policy, described):
            await self._delete(change, row)  # So its secret is never sent to another provider.
            row = None
        if org_id and not (sealed or (row and row.sealed_secret)):
            raise InvalidArgument("Give the client_secret that the provider made for this client_id.")
        if row is None:
            row = ProviderRow(org_id=org_id, id=new_id("idp_"))
            change.add(row)
        elif Policy(**row.policy) != policy:
            await self._people.end_all_sessions(change, "policy_changed")
        elif not sealed:
            return
        row.policy, row.sealed_secret, row.saved_at = described, sealed or row.sealed_secret, change.now
        change.record(
            ProviderSaved(row.id, policy=described, secret_changed=bool(sealed), saved_at=change.now)
        )

    async def _delete(self, change: Change, row: ProviderRow) -> None:
        change.record(ProviderDeleted(row.id, issuer=row.policy["issuer"]))
        await self._people.suspend_all(change, "provider_deleted")
        await change.execute(delete(TokenRow).filter_by(org_id=row.org_id))
        await change.delete(row)
        await change.flush()


def is_same_client(one: dict[str, object], other: dict[str, object]) -> bool:
    return all(one[name] == other[name] for name in ("issuer", "client_id"))
