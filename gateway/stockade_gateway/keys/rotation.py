"""Rotation by re-wrapping: no object is read or written, and no data key changes."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import select

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.change import Job
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.store import Store
from stockade_gateway.core.tables import now
from stockade_gateway.keys.events import KeysConfigured, OrgKeyChanged, OrgKeyRotated, RootKeyRotated
from stockade_gateway.keys.keyring import ROOT_LOCK, Keyring, org_lock, unwrap_data_key, wrap_data_key
from stockade_gateway.keys.roots import Roots
from stockade_gateway.keys.tables import DataKeyRow, OrgKeyRow
from stockade_services.config import ConfigError
from stockade_services.errors import StockadeError
from stockade_services.keys import new_key

CIPHER: Literal["AES-256-GCM"] = "AES-256-GCM"
_PLATFORM = ""
_LIVE = OrgKeyRow.wrapped.is_not(None)
_KMS_KEY = r"^(arn:aws[a-z-]*:kms:[a-z][a-z0-9-]{1,30}[0-9]:[0-9]{12}:)?[A-Za-z0-9][A-Za-z0-9/_-]{0,255}$"


class KmsKey(Body):
    kms_key_id: str = Field(pattern=_KMS_KEY, description="The ARN, id or alias of a symmetric KMS key.")


class Encryption(BaseModel):
    cipher: Literal["AES-256-GCM"] = CIPHER
    root_kind: str = Field(description="`file` or `kms`.")
    root_key_id: str
    customer_managed: bool
    org_key_version: int
    org_key_created_at: datetime
    data_keys: int


class RootRotation(BaseModel):
    root_kind: str
    root_key_id: str
    org_keys_rewrapped: int


class FinishRootRotation(Job, name="root_rotation"):
    pass


@dataclass
class Rotation:
    _store: Store
    _keyring: Keyring
    _roots: Roots

    async def announce(self) -> None:
        """Checks the root key at a start, and records which it is."""
        try:
            root = await asyncio.to_thread(self._roots.platform)
            key_id = root.key_id
        except (StockadeError, OSError) as error:
            raise ConfigError(f"The root key cannot be used. {error}") from None
        async with self._store.change() as change:
            kinds = {root.kind, *await change.scalars(select(OrgKeyRow.root_kind).where(_LIVE).distinct())}
            change.record(
                KeysConfigured(
                    key_id, root_kind=root.kind, root_id=key_id, kinds_in_use=sorted(kinds), cipher=CIPHER
                )
            )

    async def describe(self, org_id: str) -> Encryption:
        row = await self._keyring.org_key(org_id)
        return Encryption(
            root_kind=row.root_kind,
            root_key_id=row.root_key_id,
            customer_managed=row.customer_managed,
            org_key_version=row.version,
            org_key_created_at=row.created_at,
            data_keys=await self._keyring.count(org_id),
        )

    async def rotate_org_key(self, admin: Principal) -> Encryption:
        return await self._rotate(admin, None)

    async def change_root(self, admin: Principal, key: KmsKey | None) -> Encryption:
        """This replaces the org's key too, so that the old root opens nothing that is sealed later."""
        return await self._rotate(admin, key.kms_key_id if key else _PLATFORM)

    async def _rotate(self, admin: Principal, new_root: str | None) -> Encryption:
        while not await self._replace_org_key(admin, new_root):
            pass
        await self._keyring.scrub()
        return await self.describe(admin.org_id)

    async def rotate_root(self, operator: Principal) -> RootRotation:
        """Re-wrap every org's key under a new key in the root file, or under the KMS key now configured.

        If it is cut short, all keys still open, and a job finishes the work.
        """
        root = await asyncio.to_thread(self._roots.platform)
        async with self._store.change(operator, lock=ROOT_LOCK) as change:
            if root is self._roots.file:
                await asyncio.to_thread(self._roots.file.rotate)
            change.record(
                RootKeyRotated(root.key_id, root_kind=root.kind, root_key_id=root.key_id), status="started"
            )
            change.enqueue(FinishRootRotation(), at=change.now + timedelta(minutes=1))
        return await self._rewrap_all(operator)

    async def finish_root_rotation(self, _: FinishRootRotation) -> None:
        await self._rewrap_all(Principal.system())

    async def _rewrap_all(self, actor: Principal) -> RootRotation:
        root = await asyncio.to_thread(self._roots.platform)
        async with self._store.read() as session:
            org_ids = list(
                await session.scalars(select(OrgKeyRow.org_id).where(_LIVE, ~OrgKeyRow.customer_managed))
            )
        for org_id in org_ids:
            while not await self._rewrap_org_key(org_id):
                pass
        result = RootRotation(root_kind=root.kind, root_key_id=root.key_id, org_keys_rewrapped=len(org_ids))
        async with self._store.change(actor, lock=ROOT_LOCK) as change:
            if root is self._roots.file:
                in_use = set(await change.scalars(select(OrgKeyRow.root_key_id).where(_LIVE).distinct()))
                await asyncio.to_thread(self._roots.file.retire, in_use)
            change.record(RootKeyRotated(root.key_id, **result.model_dump()))
            change.cancel(FinishRootRotation())
        await self._keyring.scrub()
        return result

    async def _replace_org_key(self, admin: Principal, new_root: str | None) -> bool:
        """False if the keys changed meanwhile. The root, which may be slow, is asked before the write."""
        org_id = admin.org_id
        row = await self._keyring.org_key(org_id)
        old, new, version = await asyncio.to_thread(self._roots.unwrap, row), new_key(), row.version
        if new_root is not None:
            row.customer_managed, row.root_key_id = new_root != _PLATFORM, new_root
        row.version, row.created_at = version + 1, now()
        await asyncio.to_thread(self._keyring.wrap_org_key, row, new)
        # A KMS key that allows Encrypt and not Decrypt would lock the org out of all that it has.
        await asyncio.to_thread(self._roots.unwrap, row)
        async with self._store.change(admin, lock=org_lock(org_id)) as change:
            stored = await change.get_one(OrgKeyRow, org_id)
            if stored.version != version or not await self._keyring.root_is_current(change, row):
                return False
            count = 0
            for key in await change.scalars(select(DataKeyRow).where(DataKeyRow.org_id == org_id)):
                if key.wrapped is not None:
                    plain = unwrap_data_key(old, key.wrapped, org_id, key.owner_id)
                    key.wrapped, count = wrap_data_key(new, plain, org_id, key.owner_id), count + 1
            await change.merge(row)
            change.record(
                (OrgKeyRotated if new_root is None else OrgKeyChanged)(
                    org_id,
                    cipher=CIPHER,
                    root_kind="customer-kms" if row.customer_managed else row.root_kind,
                    root_id=row.root_key_id,
                    customer_managed=row.customer_managed,
                    org_key_version=row.version,
                    org_key_created_at=row.created_at,
                    data_keys=count,
                )
            )
        return True

    async def _rewrap_org_key(self, org_id: str) -> bool:
        row = await self._keyring.org_key(org_id)
        if row.wrapped is None or row.customer_managed:
            return True
        key = await asyncio.to_thread(self._roots.unwrap, row)
        await asyncio.to_thread(self._keyring.wrap_org_key, row, key)
        await asyncio.to_thread(self._roots.unwrap, row)
        async with self._store.change(lock=org_lock(org_id)) as change:
            stored = await change.get_one(OrgKeyRow, org_id)
            if stored.version != row.version or not await self._keyring.root_is_current(change, row):
                return False
            await change.merge(row)
        return True
