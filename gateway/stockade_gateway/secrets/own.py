"""A sandbox's own secrets. No policy can name them, no copy inherits them, and they end with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from stockade_gateway.core.locks import Locks
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.replay import Handler, Logged, Lost, Replayer, occurred_at
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.grants.administration import Delivery
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.entry import Entry
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.secrets.events import OwnSecretsChanged
from stockade_gateway.secrets.model import SecretInfo
from stockade_gateway.secrets.tables import SecretRow
from stockade_gateway.secrets.vault import NewSecret, draft_secret
from stockade_services.errors import InvalidArgument
from stockade_services.keys import seal

OWN_SECRETS = "own_secrets"
"""The key in a launch's options, and in a sandbox's settings."""
MAX_OWN_SECRETS = 32

Wanted = Sequence[Mapping[str, str]]
"""Each has the fields of a `NewSecret`."""


class _Stored(BaseModel):
    id: str
    name: str
    host: str
    port: int
    header: str
    created_at: datetime


def own_secrets(org_id: str, settings: Mapping[str, Any]) -> list[SecretInfo]:
    return [
        SecretRow(org_id=org_id, sealed=bytes.fromhex(each["sealed"]), **dict(_Stored.model_validate(each)))
        for each in settings.get(OWN_SECRETS, ())
    ]


def is_own(name: str) -> bool:
    """An org's secret cannot have such a name, so no policy or grant can mean one of these."""
    return "@" in name


def _stored(secrets: Sequence[SecretInfo]) -> list[dict[str, Any]]:
    return [
        _Stored.model_validate(secret, from_attributes=True).model_dump(mode="json")
        | {"sealed": secret.sealed.hex()}
        for secret in secrets
    ]


@dataclass
class OwnSecrets(SandboxHook, Replayer):
    _store: Store
    _locks: Locks
    _orgs: Orgs
    _keyring: Keyring
    _deletions: Deletions
    _catalog: Catalog
    _entry: Entry
    _sandboxes: Sandboxes
    _delivery: Delivery

    async def replace(self, principal: Principal, sandbox_id: str, wanted: Wanted) -> None:
        """The earlier ones' keys are destroyed. A job tells the host, unless the caller does so first."""
        if (await self._entry.admit(principal, sandbox_id)).settings.get(OWN_SECRETS) or wanted:
            secrets = await self._seal(principal, wanted)
            async with self._locks.take(sandbox_id):  # A wake writes back the settings that it read.
                if not await self._keep(principal, sandbox_id, secrets):
                    await self._discard(secrets)

    async def prepare(self, launch: Launch) -> None:
        if launch.origin != "wake":
            launch.settings.pop(OWN_SECRETS, None)
        if secrets := await self._seal(launch.principal, launch.options.get(OWN_SECRETS, ())):
            launch.settings[OWN_SECRETS] = _stored(secrets)
            launch.undo.push_async_callback(self._discard, secrets)

    async def ended(self, sandbox: SandboxInfo) -> None:
        if sandbox.settings.get(OWN_SECRETS):
            await self._keep(await self._orgs.system(sandbox.org_id), sandbox.id, [])

    def handlers(self) -> Mapping[str, Handler]:
        return {OwnSecretsChanged.kind.name: self._changed}

    async def _changed(self, system: Principal, event: Logged) -> bool | Lost:
        """After a restore, no value is used that had been replaced since the backup."""
        for row in await self._catalog.alive(id=event["resource"]["id"], org_id=system.org_id):
            held, ids = own_secrets(row.org_id, row.settings), event["details"]["secret_ids"]
            if held and held[0].id not in ids and held[0].created_at < occurred_at(event):
                await self._keep(system, row.id, [])
                return Lost(f"The header rules of {row.id} changed after the backup. It now has none.")
        return False

    async def _seal(self, principal: Principal, wanted: Wanted) -> list[SecretInfo]:
        if len(wanted) > MAX_OWN_SECRETS:
            raise InvalidArgument(f"A sandbox's rules can set {MAX_OWN_SECRETS} headers in all.")
        drafts = {}
        for fields in wanted:
            secret, value = draft_secret(principal, "own", NewSecret.parse(**fields))
            secret.name, secret.created_at = f"{secret.header.lower()}@{secret.endpoint}", now()
            drafts[secret.name] = secret, value
        for secret, value in drafts.values():
            secret.sealed = seal(await self._keyring.create(secret.org_id, secret.id), value, *secret.context)
        return [secret for secret, _ in drafts.values()]

    async def _keep(self, principal: Principal, sandbox_id: str, secrets: list[SecretInfo]) -> bool:
        """False if the sandbox has ended, and so cannot take them."""
        async with self._store.change(principal, lock=f"egress of {sandbox_id}") as change:
            row = await self._sandboxes.locked(change, sandbox_id)
            if earlier := own_secrets(row.org_id, row.settings):
                keys = [artifacts.data_key(secret.id) for secret in earlier]
                await self._deletions.begin(
                    change, principal, resource=("secret", earlier[0].id), artifacts=keys
                )
            await self._sandboxes.remember(change, row.id, OWN_SECRETS, [] if row.ended else _stored(secrets))
            if not row.ended:
                names, ids = [secret.name for secret in secrets], [secret.id for secret in secrets]
                change.record(OwnSecretsChanged(row.id, secrets=names, secret_ids=ids))
                self._delivery.queue(change)
        return not row.ended

    async def _discard(self, secrets: list[SecretInfo]) -> None:
        async with self._store.change() as change:
            for secret in secrets:
                await self._keyring.destroy(change, secret.org_id, secret.id)
                await self._keyring.forget(change, secret.org_id, [secret.id])
